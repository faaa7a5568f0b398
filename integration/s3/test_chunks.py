"""Bodies in signed chunks, as the Java and Go clients send them. boto3 never does, so these are framed by hand."""

import base64
import hashlib
import http.client
import os
import zlib
from urllib.parse import urlsplit

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from conftest import ENDPOINT

SIGNED = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"
CHUNK_BYTES = 65536


def sha256(content):
    return hashlib.sha256(content).hexdigest()


class Chunked:
    """A request whose headers are signed, and whose body is a list of frames that a test may spoil."""

    def __init__(self, method, path, content, trailer=False):
        headers = {"content-encoding": "aws-chunked", "x-amz-decoded-content-length": str(len(content)),
                   "x-amz-content-sha256": SIGNED + "-TRAILER" * trailer}
        headers |= {"x-amz-trailer": "x-amz-checksum-crc32"} if trailer else {}
        self.path, self.request = path, AWSRequest(method, ENDPOINT + path, headers)
        self.signer = SigV4Auth(Credentials("app", "secret-of-app"), "s3", "us-east-1")
        self.signer.add_auth(self.request)
        self.signature, self.frames = self.request.headers["Authorization"][-64:], []
        for chunk in [content[at:at + CHUNK_BYTES] for at in range(0, len(content), CHUNK_BYTES)] + [b""]:
            head = b"%x;chunk-signature=%s\r\n" % (len(chunk), self.sign("PAYLOAD", sha256(b""), sha256(chunk)))
            self.frames.append(head + chunk + b"\r\n" * bool(chunk))
        if trailer:
            line = b"x-amz-checksum-crc32:" + base64.b64encode(zlib.crc32(content).to_bytes(4, "big"))
            self.frames.append(b"%s\r\nx-amz-trailer-signature:%s\r\n" % (line, self.sign("TRAILER", sha256(line + b"\n"))))
        self.frames.append(b"\r\n")

    def sign(self, kind, *hashes):
        scope = [self.request.context["timestamp"], self.signer.credential_scope(self.request)]
        text = "\n".join([f"AWS4-HMAC-SHA256-{kind}", *scope, self.signature, *hashes])
        self.signature = self.signer.signature(text, self.request)
        return self.signature.encode()

    def send(self, *more_headers):
        """The status and the body of the answer."""
        body, connection = b"".join(self.frames), http.client.HTTPConnection(urlsplit(ENDPOINT).netloc)
        connection.putrequest(self.request.method, self.path)
        for name, value in [*more_headers, *self.request.headers.items(), ("content-length", len(body))]:
            connection.putheader(name, value)
        connection.endheaders(body)
        answer = connection.getresponse()
        return answer.status, answer.read()


@pytest.mark.parametrize("trailer", [False, True])
@pytest.mark.parametrize("size", [0, 10, 20 * CHUNK_BYTES + 1])
def test_signed_chunks_leave_no_framing(bucket, size, trailer):
    content = os.urandom(size)
    assert Chunked("PUT", f"/{bucket.name}/x", content, trailer).send() == (200, b"")
    got = bucket.get_object(Key="x")
    assert got["Body"].read() == content and "ContentEncoding" not in got


def test_chunks_that_are_changed_swapped_or_cut_off_store_nothing(bucket):
    def answer(spoil):
        request = Chunked("PUT", f"/{bucket.name}/x", b"a" * CHUNK_BYTES + b"b" * CHUNK_BYTES, trailer=True)
        request.frames = spoil(*request.frames)
        return request.send()[1]

    assert b"SignatureDoesNotMatch" in answer(lambda first, *rest: [first[:-3] + b"c\r\n", *rest])
    assert b"SignatureDoesNotMatch" in answer(lambda first, second, *rest: [second, first, *rest])
    assert b"IncompleteBody" in answer(lambda first, *_: [first])
    assert b"BadDigest" in answer(lambda *frames: frames[:3])
    assert bucket.keys() == []


def test_no_chunks_get_past_the_limit_on_their_size(bucket):
    status, text = Chunked("POST", f"/{bucket.name}?delete=", b"<Delete/>").send()
    assert status == 501 and b"aws-chunked" in text
    status, text = Chunked("PUT", f"/{bucket.name}/x", b"1").send(("x-amz-content-sha256", b"\xff"))
    assert status == 400 and b"not UTF-8" in text
