"""`vastfs mount` itself: starting, ending, its options, and what it refuses."""

import mmap
import os
import resource
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from driver import MIB, Child, Mount, eventually, fails, is_mounted, opened, shell, wait_until_unused

pytestmark = pytest.mark.usefixtures("program")
ALICE, NOBODY = 5001, 65534


def test_the_first_mount_makes_a_private_volume_and_returns_when_it_answers(scratch):
    said = shell("vastfs mount volume deep/users --super-large /; mkdir deep/users/alice; echo hi > deep/users/alice/f")
    assert said == "vastfs: made a new volume at volume\n"
    assert shell("findmnt -rno SOURCE,FSTYPE deep/users") == f"{scratch}/volume fuse.vastfs\n"
    assert Child(Path("deep/users/alice/f").read_text, ALICE).result() == "hi\n"
    shell("umount deep/users")
    wait_until_unused(scratch)
    assert shell("find volume -perm /077") == ""
    assert shell("vastfs mount volume deep/users; cat deep/users/alice/f; umount deep/users") == "hi\n"


def test_a_background_mount_logs_to_syslog():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as log:
        log.bind("/dev/log")
        log.settimeout(60)
        shell("vastfs mount volume mount --super-large /; ! ls mount; umount mount")
        assert b"vastfs scan volume /" in log.recv(4096)
    os.unlink("/dev/log")


def test_more_large_files_can_be_written_at_once_than_the_soft_limit_on_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (48, limits[1]))
    try:
        mount = Mount("volume", "mount")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    files = [os.open(f"mount/{number}", os.O_WRONLY | os.O_CREAT) for number in range(48)]
    for file in files:
        os.write(file, bytes(MIB + 1))
    for file in files:
        os.close(file)
    assert "ERROR" not in mount.stop()


def test_umount_ends_it_cleanly():
    mount = Mount("volume", "mount")
    shell("echo text > mount/file; umount mount")
    assert mount.process.wait(60) == 0
    assert len(os.listdir("volume/packs")) == 1


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=lambda ending: ending.name)
def test_closed_files_survive_a_signal_with_a_file_open(ending):
    mount, large = Mount("volume", "mount"), os.urandom(3 * MIB)
    Path("mount/small").write_text("closed")
    Path("mount/large").write_bytes(large)
    still_open = os.open("mount/open", os.O_RDWR | os.O_CREAT)
    os.write(still_open, b"written")
    mount.process.send_signal(ending)
    is_clean = ending != signal.SIGKILL
    assert (mount.process.wait(60) == 0, is_mounted("mount")) == (is_clean, not is_clean)
    with fails("ENOTCONN"):
        os.close(still_open)
    mount.start()
    assert (Path("mount/small").read_text(), Path("mount/large").read_bytes()) == ("closed", large)
    assert Path("mount/open").read_text() in ["written"] + [""] * (not is_clean)


def test_sigterm_saves_what_was_written_through_a_mapping():
    mount = Mount("volume", "mount")
    Path("mount/file").write_bytes(b"old")
    file = os.open("mount/file", os.O_RDWR)
    mapped = mmap.mmap(file, 3)
    os.close(file)
    mapped[:] = b"new"
    mount.stop()
    mount.start()
    assert Path("mount/file").read_bytes() == b"new"
    mapped.close()


def test_sigterm_ends_it_while_a_bind_mount_remains():
    mount = Mount("volume", "mount")
    shell("mkdir bound; mount --bind mount bound; echo text > bound/file")
    mount.stop()
    mount.start()
    assert Path("mount/file").read_text() == "text\n"


def test_sigterm_after_a_lazy_umount_spares_the_next_mount():
    old = Mount("volume", "mount")
    with opened("mount", os.O_RDONLY):
        shell("umount -l mount")
        Mount("volume", "mount")
        old.stop()
    assert is_mounted("mount")


def test_root_and_read_only():
    whole = Mount("volume", "whole")
    shell("mkdir -p whole/a/b; echo text > whole/a/b/file")
    Mount("volume", "part", "--root", "/a", "-o", "ro,noexec,nosuid,nodev")
    assert Path("part/b/file").read_text() == "text\n"
    assert "ro,nosuid,nodev,noexec" in shell("findmnt -no OPTIONS part")
    with fails("EROFS"):
        os.mkdir("part/c")
    Path("whole/a/b/file").unlink()
    assert "ERROR" not in whole.stop()
    for root, why in [("/absent", "no such file"), ("../a", "..")]:
        assert why in shell(f"! vastfs mount volume third --root {root}")
    assert not os.path.exists("third")


def test_an_ordinary_user_mounts_through_fusermount():
    shell(f"install -d -o {NOBODY} own")
    user = f"setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups"
    script = "vastfs mount volume mount --super-large /; mkdir mount/me; echo text > mount/me/file; ! ls mount"
    shell(f"cd own; {user} bash -ec '{script}'")
    with fails("EACCES"):
        Child(lambda: os.stat("own/mount/me"), ALICE).result()
    shell(f"{user} fusermount3 -u own/mount")
    for ending in [signal.SIGKILL, signal.SIGTERM]:
        process = subprocess.Popen([*user.split(), "vastfs", "mount", "-f", "own/volume", "own/mount"])
        eventually(lambda: subprocess.call([*user.split(), "grep", "-qs", "text", "own/mount/me/file"]) == 0)
        process.send_signal(ending)
        process.wait(60)
    assert (process.returncode, is_mounted("own/mount")) == (0, False)


def test_a_user_who_may_not_open_the_device_is_told_so():
    shell(f"install -d -o {NOBODY} own; mknod -m 600 /dev/closed c 10 229")
    mount = f"setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups vastfs mount own/volume own/mount"
    refusal = shell(f"unshare --mount bash -c 'mount --bind /dev/closed /dev/fuse; {mount}'", status=1)
    assert "/dev/fuse" in refusal and "Permission denied" in refusal and os.listdir("own") == []


REFUSALS = {
    "full mount": "full holds files but no vastfs.toml",
    "volume full": "full holds files, which a mount would hide",
    "mount/volume mount": "would hide mount/volume",
    "link/volume empty": "would hide link/volume",
    "inside.toml empty": "empty/data",
    "volume full/file": "full/file: Not a directory",
    "absent.toml mount": "there is no absent.toml",
    "volume mount -o ro": "volume is not a volume",
    "volume mount -o nonsense": 'unknown mount option "nonsense"',
    "typo.toml mount": "superLargeDirectories",
}


@pytest.mark.parametrize("arguments", REFUSALS)
def test_a_refusal_says_why_and_makes_nothing(arguments):
    shell("mkdir full empty; touch full/file; ln -s empty link")
    Path("inside.toml").write_text('[sqlite]\npath = "meta.db"\n[data]\nurl = "empty/data"')
    Path("typo.toml").write_text('[sqlite]\npath = "meta.db"\nsuperLargeDirectory = ["/"]\n[data]\nurl = "data"')
    before = shell("find . | sort")
    assert REFUSALS[arguments] in shell(f"vastfs mount {arguments}", status=1)
    assert shell("find . | sort") == before


def test_a_second_mount_at_one_point_is_refused():
    Mount("volume", "mount")
    assert "already has a vastfs mount" in shell("vastfs mount volume mount", status=1)


def test_an_ambiguous_path_is_refused_with_a_line_that_works(scratch):
    users = scratch / "our users"
    refusal = shell(f"vastfs mount volume '{users}' --super-large '{users}'", status=1)
    assert not os.path.exists("volume") and refusal.endswith(f" --root '{users}'\n")
    shell(refusal.splitlines()[-1])
    with fails("EOPNOTSUPP"):
        os.listdir(users)
    shell(f"umount '{users}'")
