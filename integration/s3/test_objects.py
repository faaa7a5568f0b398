"""Objects, through boto3."""

import base64
import hashlib
import os
import random
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from botocore.exceptions import ClientError
from conftest import MIB, Bucket, client, refused


def etag(content):
    return f'"{hashlib.md5(content).hexdigest()}"'


@pytest.mark.parametrize("size", [0, 1, 5000, 256 * 1024 + 1, MIB, MIB + 1, 5 * MIB])
def test_round_trip_and_ranges(bucket, size):
    content = random.Random(size).randbytes(size)
    assert bucket.put("a/b", content) == etag(content)
    assert bucket.get("a/b") == content == (bucket.path / "a/b").read_bytes()
    head = bucket.head_object(Key="a/b")
    assert (head["ContentLength"], head["ETag"]) == (size, etag(content))
    if size > 1:
        assert bucket.get("a/b", Range=f"bytes=1-{size - 2}") == content[1:-1]
        assert bucket.get("a/b", Range="bytes=-7") == content[-7:]
        assert bucket.head_object(Key="a/b", Range="bytes=2-")["ContentRange"] == f"bytes 2-{size - 1}/{size}"
    with refused("InvalidRange"):
        bucket.get("a/b", Range=f"bytes={size}-")


def chunking_client():
    """boto3 frames its bodies and sends checksums in trailers only over TLS, so this asks for it on plain HTTP."""
    s3 = client()

    def use_trailer(params, **_):
        params["context"]["checksum"]["request_algorithm"]["in"] = "trailer"

    s3.meta.events.register("before-call.s3.PutObject", use_trailer)
    return s3


@pytest.mark.parametrize("size", [10, 3 * MIB])
def test_chunked_bodies_with_trailing_checksums(bucket, size):
    chunking, content, sent = Bucket(chunking_client(), bucket.name), os.urandom(size), []
    chunking.s3.meta.events.register("before-send", lambda request, **_: sent.append(request.headers))
    chunking.put("good", content, ContentEncoding="gzip")
    assert sent[0]["X-Amz-Content-SHA256"] == b"STREAMING-UNSIGNED-PAYLOAD-TRAILER"
    assert (bucket.path / "good").read_bytes() == content
    assert bucket.head_object(Key="good")["ContentEncoding"] == "gzip"

    def damage(request, **_):
        framed = bytearray(request.body.read())
        framed[9] ^= 1
        request.body = iter([bytes(framed)])

    chunking.s3.meta.events.register("before-send", damage)
    with refused("BadDigest"):
        chunking.put("bad/x", content)
    assert bucket.keys() == ["good"]


def test_a_chunk_over_the_limit_is_refused(bucket):
    chunking = Bucket(chunking_client(), bucket.name)

    def one_chunk(request, **_):
        request.body = iter([b"%x\r\n" % (17 * MIB), bytes(17 * MIB), b"\r\n0\r\n\r\n"])

    chunking.s3.meta.events.register("before-send", one_chunk)
    with refused("EntityTooLarge"):
        chunking.put("x", bytes(17 * MIB))


@pytest.mark.parametrize("size", [10, 2 * MIB])
def test_a_wrong_digest_leaves_the_old_object(bucket, size):
    bucket.put("x", b"old")
    for name, digest in [("ContentMD5", hashlib.md5().digest()), ("ChecksumSHA256", hashlib.sha256().digest()),
                         ("ChecksumCRC32", zlib.crc32(b"other").to_bytes(4, "big"))]:
        with refused("BadDigest"):
            bucket.put("x", bytes(size), **{name: base64.b64encode(digest).decode()})
    assert bucket.get("x") == b"old"


def test_headers_are_kept_copied_and_replaced(bucket):
    given = {"ContentType": "text/x-tei", "ContentEncoding": "gzip", "CacheControl": "max-age=5",
             "Metadata": {"origin": "a b" * 100}}
    tag = bucket.put("x", b"content", **given)
    assert bucket.copy_object(Key="d/y", CopySource=f"{bucket.name}/x")["CopyObjectResult"]["ETag"] == tag
    assert given.items() <= bucket.head_object(Key="d/y").items()
    with refused("InvalidRequest"):
        bucket.copy_object(Key="x", CopySource=f"{bucket.name}/x")
    with refused("PreconditionFailed"):
        bucket.copy_object(Key="z", CopySource=f"{bucket.name}/x", CopySourceIfNoneMatch=tag)
    bucket.copy_object(Key="x", CopySource=f"{bucket.name}/x", MetadataDirective="REPLACE", Metadata={"k": "v"})
    got = bucket.get_object(Key="x", ResponseContentType="a/b")
    assert (got["Metadata"], got["ETag"], got["ContentType"], got["Body"].read()) == ({"k": "v"}, tag, "a/b", b"content")
    with refused("MetadataTooLarge"):
        bucket.put("x", Metadata={"k": "v" * 3000})


def test_conditions(bucket):
    tag = bucket.put("x", b"1", IfNoneMatch="*")
    time = bucket.head_object(Key="x")["LastModified"]
    before = time - timedelta(seconds=1)
    for code, condition in [("304", {"IfNoneMatch": f'"other", {tag}'}), ("304", {"IfModifiedSince": time}),
                            ("PreconditionFailed", {"IfMatch": '"other"'}),
                            ("PreconditionFailed", {"IfUnmodifiedSince": before})]:
        with refused(code):
            bucket.get("x", **condition)
    assert bucket.get("x", IfMatch=tag, IfUnmodifiedSince=before, IfModifiedSince=before) == b"1"
    bucket.put("x", b"2", IfMatch=tag)
    for stale in [lambda: bucket.put("x", IfNoneMatch="*"), lambda: bucket.put("x", IfMatch=tag),
                  lambda: bucket.delete_object(Key="x", IfMatch=tag)]:
        with refused("PreconditionFailed"):
            stale()
    assert bucket.get("x") == b"2"


def test_of_racing_conditional_puts_one_wins_and_others_are_unharmed(bucket):
    def attempt(i):
        bucket.put(f"d/own-{i}", b"%d" % i)
        try:
            return bucket.put(f"d/shared-{i // 8}", b"%d" % i, IfNoneMatch="*") and i
        except ClientError as error:
            assert error.response["Error"]["Code"] == "PreconditionFailed"

    with ThreadPoolExecutor(8) as pool:
        winners = [i for i in pool.map(attempt, range(64)) if i is not None]
    assert [int(bucket.get(f"d/shared-{group}")) for group in range(8)] == winners
    assert len(bucket.keys(Prefix="d/own")) == 64


def test_a_get_outlives_a_put_but_never_mixes_versions(bucket):
    content = os.urandom(MIB) * 16
    bucket.put("x", content)
    reading = bucket.get_object(Key="x")["Body"]
    bucket.put("x", content)
    assert reading.read() == content
    reading = bucket.get_object(Key="x")["Body"]
    with (bucket.path / "x").open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(bytes([content[-1] ^ 1]))
    with pytest.raises(Exception, match="IncompleteRead"):
        reading.read()


def test_a_file_and_a_directory_cannot_share_a_name(bucket):
    bucket.put("a/x", b"1")
    for key in ["a", "a/x/y", "a/x/"]:
        with refused("KeyConflict"):
            bucket.put(key)
        with refused("NoSuchKey"):
            bucket.get(key)
        bucket.delete_object(Key=key)
    assert bucket.keys() == ["a/x"]


def test_odd_keys(bucket):
    keys = ["100%", "a+b", "a b", "é/日本", "%2e%2e/x", "<&>\"'", "a\\b", "q?x=1#y", "line\nbreak\x01", "...", "n" * 255]
    for key in keys:
        bucket.put(key, key.encode())
        assert bucket.get(key) == key.encode() == (bucket.path / key).read_bytes()
    assert bucket.keys() == sorted(keys)
    for key in ["../x", "a/../x", "a//b", "/a", "./a", "a\0b"]:
        with refused("InvalidArgument"):
            bucket.put(key)
    with refused("KeyTooLongError"):
        bucket.put("n" * 256)


def test_links_lead_nowhere(bucket):
    bucket.put("d/x", b"1")
    (bucket.path / "link").symlink_to("d/x")
    (bucket.path / "up").symlink_to("d")
    for key in ["link", "up/x"]:
        with refused("NoSuchKey"):
            bucket.get(key)
    with refused("KeyConflict"):
        bucket.put("up/y")
    assert bucket.keys() == ["d/x"]
    bucket.put("link", b"2")
    assert (bucket.get("link"), bucket.get("d/x")) == (b"2", b"1")


def test_files_from_the_mount_have_etags_that_follow_their_content(bucket):
    bucket.put("x", b"first")
    with (bucket.path / "x").open("r+b") as file:
        file.write(b"other")
    (bucket.path / "y").write_bytes(b"new")
    assert bucket.head_object(Key="x")["ETag"] == etag(b"other")
    assert [item["ETag"] for item in bucket.list_objects_v2()["Contents"]] == [etag(b"other"), etag(b"new")]
    os.truncate(bucket.path / "y", 1 << 40)
    huge = bucket.head_object(Key="y")["ETag"]
    assert huge.endswith('-1"') and bucket.list_objects_v2(Prefix="y")["Contents"][0]["ETag"] == huge
    with (bucket.path / "y").open("r+b") as file:
        file.write(b"!")
    assert bucket.head_object(Key="y")["ETag"] != huge


def test_new_files_belong_to_the_owner_of_their_directory(bucket):
    os.chown(bucket.path, 1234, 5678)
    bucket.put("d/small", b"1")
    bucket.put("e/large", bytes(2 * MIB))
    found = [(bucket.path / name).stat() for name in ["d", "d/small", "e/large"]]
    assert [(s.st_uid, s.st_gid, s.st_mode & 0o7777) for s in found] == [(1234, 5678, m) for m in (0o755, 0o644, 0o644)]


def test_deletes_and_buckets(bucket, s3):
    for key in ["a/b/1", "a/b/2", "kept/", "kept/x"]:
        bucket.put(key)
    with refused("BucketNotEmpty"):
        bucket.delete_bucket()
    answer = bucket.delete_objects(Delete={"Objects": [{"Key": key} for key in ["a/b/1", "none", "a//b", "kept/x"]]})
    assert ([e["Key"] for e in answer["Errors"]], len(answer["Deleted"])) == (["a//b"], 3)
    with refused("BadDigest"):
        Bucket(miscounting_client(), bucket.name).delete_objects(Delete={"Objects": [{"Key": "a/b/2"}]})
    assert bucket.keys() == ["a/b/2", "kept/"]
    bucket.delete_object(Key="a/b/2")
    assert bucket.keys(Delimiter="/") == ["kept/"]
    bucket.delete_object(Key="kept/")
    pages = s3.get_paginator("list_buckets").paginate(PaginationConfig={"PageSize": 5})
    assert [item["Name"] for page in pages for item in page["Buckets"]].count(bucket.name) == 1
    bucket.delete_bucket()
    for gone in [lambda: bucket.put("x"), lambda: bucket.get("x"), bucket.keys, bucket.delete_bucket]:
        with refused("NoSuchBucket"):
            gone()


def miscounting_client():
    s3 = client()
    s3.meta.events.register("before-sign", lambda request, **_: request.headers.add_header("Content-MD5", "A" * 22 + "=="))
    return s3


def test_anything_else_is_not_implemented(bucket):
    bucket.put("x", b"1")
    for other in [bucket.get_bucket_versioning, bucket.delete_bucket_policy, lambda: bucket.get("x", VersionId="1"),
                  lambda: bucket.put("x", ServerSideEncryption="AES256"), lambda: bucket.put("x", ACL="public-read"),
                  lambda: bucket.put("x", WriteOffsetBytes=1), lambda: bucket.rename_object(Key="x", RenameSource="y")]:
        with refused("NotImplemented"):
            other()
    assert bucket.get("x") == b"1"
