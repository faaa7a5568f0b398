"""rclone, with its own idea of checksums, times and multipart uploads."""

import os
import subprocess

from conftest import ENDPOINT, MIB

REMOTE = {"TYPE": "s3", "PROVIDER": "Other", "ENDPOINT": ENDPOINT, "ENV_AUTH": "false", "ACCESS_KEY_ID": "app",
          "SECRET_ACCESS_KEY": "secret-of-app", "UPLOAD_CUTOFF": "5M", "CHUNK_SIZE": "5M"}


def rclone(*arguments):
    environment = os.environ | {f"RCLONE_CONFIG_GATE_{name}": value for name, value in REMOTE.items()}
    line = ["rclone", "--config", "/dev/null", "--retries", "1", "--low-level-retries", "1", *map(str, arguments)]
    done = subprocess.run(line, env=environment, capture_output=True, text=True, check=False)
    return done.returncode, done.stderr


def test_sync_and_check(bucket, tmp_path):
    remote = f"gate:{bucket.name}"
    (tmp_path / "d é").mkdir()
    for name, size in [("empty", 0), ("d é/small+1", 5000), ("large", 6 * MIB)]:
        (tmp_path / name).write_bytes(os.urandom(size))

    def succeeds(*arguments):
        code, log = rclone(*arguments)
        assert code == 0 and "could not be checked" not in log, log

    succeeds("sync", tmp_path, remote)
    assert bucket.head_object(Key="large")["ETag"].endswith('-2"')
    succeeds("check", tmp_path, remote)
    for name in ["d é/small+1", "large"]:
        with (bucket.path / name).open("r+b") as file:
            file.write(b"changed through the mount")
    assert "2 differences found" in rclone("check", tmp_path, remote)[1]
    succeeds("check", bucket.path, remote)
    succeeds("purge", remote)
