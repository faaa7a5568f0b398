"""A disk that fills up, loses power, or flips a bit."""

import errno
import itertools
import os
import random
from pathlib import Path

import pytest
from driver import MIB, Mount, disk_bytes, eventually, fails, opened, shell


def content(name, size):
    return random.Random(name).randbytes(size)


def fill(folder, size):
    """Writes files until the disk is full, and returns those that were closed without an error."""
    kept = []
    for name in (f"{folder}/{size}-{i}" for i in itertools.count()):
        try:
            Path(name).write_bytes(content(name, size))
        except OSError as error:
            assert error.errno == errno.ENOSPC
            return kept
        kept.append((name, size))


def assert_intact(files):
    assert [name for name, size in files if Path(name).read_bytes() != content(name, size)] == []


@pytest.mark.parametrize("size", [60_000, 3 * MIB], ids=["small", "large"])
def test_a_full_disk_loses_nothing_and_lets_users_delete(size):
    shell("mkdir disk; mount -t tmpfs -o size=96m disk disk")
    mount = Mount("disk/volume", "mount", "--super-large", "/")
    os.mkdir("mount/alice")
    files = fill("mount/alice", size)
    assert len(files) * size > 16 * MIB
    files += fill("mount/alice", 20_000)
    assert_intact(files)
    mount.kill()
    mount.start()
    assert_intact(files)
    kept = files[::8]
    for name, _ in set(files) - set(kept):
        os.unlink(name)
    eventually(lambda: os.statvfs("disk").f_bavail * 4096 > 32 * MIB)
    Path("mount/alice/again").write_bytes(content("mount/alice/again", 16 * MIB))
    mount.remount()
    assert_intact([*kept, ("mount/alice/again", 16 * MIB)])


def test_the_space_of_deleted_files_comes_back_unasked():
    mount = Mount("volume", "mount")
    for i in range(8):
        Path(f"mount/{i}").write_bytes(os.urandom(8 * MIB))
    assert disk_bytes("volume/packs") >= 64 * MIB
    shell("rm mount/*")
    eventually(lambda: disk_bytes("volume/packs") < 8 * MIB)
    assert "ERROR" not in mount.stop()


@pytest.mark.parametrize("sync", ["fsync", "O_SYNC"])
def test_what_was_synced_survives_a_power_cut(sync):
    shell("truncate -s 256M image; mkfs.ext4 -q image; mkdir disk; mount -o loop image disk")
    mount = Mount("disk/volume", "mount")
    files = [("mount/small", 5000), ("mount/large", 3 * MIB)]
    for name, size in files:
        with opened(name, os.O_RDWR | os.O_CREAT | os.O_SYNC * (sync == "O_SYNC")) as file:
            os.write(file, content(name, size))
            if sync == "fsync":
                os.fsync(file)
    if sync == "fsync":
        os.rename("mount/small", "mount/moved")
        with opened("mount", os.O_RDONLY) as folder:
            os.fsync(folder)
    shell("head -c 2M /dev/urandom > mount/unsynced; xfs_io -x -c shutdown disk")
    mount.kill()
    shell("umount disk; mount -o loop image disk")
    mount.start()
    if sync == "fsync":
        os.rename("mount/moved", "mount/small")
    assert_intact(files)
    shell("cat mount/* > /dev/null")


@pytest.mark.parametrize("size", [5000, 3 * MIB], ids=["small", "large"])
def test_a_flipped_bit_is_an_error_that_names_file_and_pack(size):
    mount = Mount("volume", "mount", "--super-large", "/")
    os.mkdir("mount/alice")
    Path("mount/alice/hurt").write_bytes(content("hurt", size))
    mount.stop()
    [pack] = Path("volume/packs").iterdir()
    stored = bytearray(pack.read_bytes())
    stored[stored.index(content("hurt", size)[size // 2 :][:16])] ^= 1
    pack.write_bytes(stored)
    mount.start()
    Path("mount/alice/whole").write_bytes(content("mount/alice/whole", size))
    with fails("EIO"):
        Path("mount/alice/hurt").read_bytes()
    assert_intact([("mount/alice/whole", size)])
    assert any("/alice/hurt" in line and pack.stem in line for line in mount.log().splitlines())
    os.unlink("mount/alice/hurt")
