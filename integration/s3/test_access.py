"""Keys, presigned URLs and public buckets."""

from conftest import Bucket, client, curl, refused


def test_keys_are_limited_to_their_buckets_and_to_reading(bucket, s3):
    bucket.put("x", b"private")
    Bucket(s3, "limited").create_bucket()
    limited, reader = client("limited"), Bucket(client("reader"), bucket.name)
    own = Bucket(limited, "limited")
    own.put("y", b"own")
    assert [item["Name"] for item in limited.list_buckets()["Buckets"]] == ["limited"]
    assert reader.get("x") == b"private" and reader.keys() == ["x"]
    upload = {"Key": "z", "UploadId": own.create_multipart_upload(Key="z")["UploadId"]}
    for forbidden in [lambda: Bucket(limited, bucket.name).get("x"), Bucket(limited, "another").create_bucket,
                      lambda: own.copy_object(Key="z", CopySource=f"{bucket.name}/x"),
                      lambda: own.upload_part_copy(PartNumber=1, CopySource=f"{bucket.name}/x", **upload),
                      lambda: reader.put("x"), lambda: reader.delete_object(Key="x"), reader.delete_bucket,
                      lambda: reader.delete_objects(Delete={"Objects": [{"Key": "x"}]})]:
        with refused("AccessDenied"):
            forbidden()
    with refused("InvalidArgument"):
        own.copy_object(Key="z", CopySource=f"limited/../{bucket.name}/x")
    for code, wrong in [("SignatureDoesNotMatch", client(secret="wrong")), ("InvalidAccessKeyId", client("unknown")),
                        ("InvalidRequest", client(signature_version="s3"))]:
        with refused(code):
            Bucket(wrong, bucket.name).get("x")


def test_presigned_urls(bucket, s3):
    def url(operation, seconds=60, signer=s3):
        return signer.generate_presigned_url(operation, {"Bucket": bucket.name, "Key": "a b"}, seconds)

    bucket.put("secret", b"secret")
    assert curl(url("put_object"), "-XPUT", "-d", "text")[0] == 200
    assert curl(url("put_object"), "-XPUT", "-H", f"x-amz-copy-source: {bucket.name}/secret")[0] == 403
    assert curl(url("put_object"), "-XPUT", "-H", "content-length: 6000000000", "-m", "30")[0] == 400
    assert curl(url("get_object"), "-XDELETE")[0] == 403
    assert curl(url("get_object"))[::2] == (200, b"text")
    assert curl(url("get_object", 8 * 86400))[0] == 400
    assert b"s3v4" in curl(url("get_object", signer=client(signature_version="s3")))[2]


def test_a_public_bucket_allows_get_and_head_and_nothing_else(bucket, s3):
    public = Bucket(s3, "public")
    public.create_bucket()
    tag = public.put("a.png", b"picture")
    public.put("typed.png", ContentType="text/plain")
    bucket.put("x", b"private")
    status, headers, body = curl("/public/a.png?v=2")
    assert (status, body, headers["etag"]) == (200, b"picture", tag)
    assert (headers["content-type"], headers["x-content-type-options"]) == ("image/png", "nosniff")
    assert curl("/public/typed.png", "-I")[1]["content-type"] == "text/plain"
    assert curl("/public/a.png", "-r", "1-2", "-H", f"If-Range: {tag}")[::2] == (206, b"ic")
    assert curl("/public/a.png", "-r", "1-2", "-H", 'If-Range: "old"')[::2] == (200, b"picture")
    assert curl("/public/a.png", "-r", "0-1,3-4")[::2] == (200, b"picture")
    assert curl("/public/a.png", "-H", f"If-None-Match: {tag}")[::2] == (304, b"")
    assert curl("/public/none")[0] == 404
    assert curl(f"/public/../{bucket.name}/x")[0] == curl(f"/public/%2e%2e/{bucket.name}/x")[0] == 400
    for request in [["/"], ["/public"], ["/public/"], ["/public", "-I"], ["/public/a.png?acl"], [f"/{bucket.name}/x"],
                    ["/public/a.png", "-XDELETE"], ["/public/b", "-XPUT", "-d", "x"], ["/public/b?uploads", "-XPOST"],
                    ["/public/a.png?response-content-type=text/html"]]:
        assert curl(*request)[0] == 403, request
    assert curl("/public", "-F", "key=b", "-F", "file=x")[0] == 501
    assert curl("/public/a.png", "-H", "x-long: " + "x" * 20000)[0] == 400
    assert public.keys() == ["a.png", "typed.png"]
