"""Clients for the gateway that the Rust tests start. They pass its endpoint and a mount of its root in the environment."""

import os
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

ENDPOINT = os.environ["GATEWAY"]
MIB = 1 << 20


def client(key="app", secret=None, endpoint=ENDPOINT, **config):
    config = Config(**{"signature_version": "s3v4", "retries": {"total_max_attempts": 1}} | config)
    return boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", config=config,
                        aws_access_key_id=key, aws_secret_access_key=secret or f"secret-of-{key}")


@contextmanager
def refused(code):
    with pytest.raises(ClientError) as caught:
        yield
    assert caught.value.response["Error"]["Code"] == code, caught.value.response


def curl(url, *arguments):
    """The status, the headers and the body."""
    line = ["curl", "-qsSi", "--path-as-is", "-H", "Expect:", *arguments, url if "://" in url else ENDPOINT + url]
    head, body = subprocess.check_output(line).split(b"\r\n\r\n", 1)
    status, *headers = head.decode().split("\r\n")
    return int(status.split()[1]), dict(header.split(": ", 1) for header in headers), body


class Bucket:
    """A client whose calls all name one bucket."""

    def __init__(self, s3, name):
        self.s3, self.name = s3, name

    def __getattr__(self, operation):
        return lambda **arguments: getattr(self.s3, operation)(Bucket=self.name, **arguments)

    @property
    def path(self):
        return Path(os.environ["BUCKETS"]) / self.name

    def put(self, key, body=b"", **arguments):
        return self.put_object(Key=key, Body=body, **arguments)["ETag"]

    def get(self, key, **arguments):
        return self.get_object(Key=key, **arguments)["Body"].read()

    def keys(self, **arguments):
        page = self.list_objects_v2(**arguments)
        return [item["Key"] for item in page.get("Contents", [])] + [p["Prefix"] for p in page.get("CommonPrefixes", [])]


@pytest.fixture(scope="session")
def s3():
    return client()


@pytest.fixture
def bucket(s3):
    made = Bucket(s3, f"b-{uuid.uuid4().hex}")
    made.create_bucket()
    return made
