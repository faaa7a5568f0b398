"""Names, renames and listings."""

import ctypes
import itertools
import os
import struct
from pathlib import Path

import pytest
from driver import AT_FDCWD, call, fails, opened

pytestmark = pytest.mark.usefixtures("home")
NOREPLACE, EXCHANGE, WHITEOUT = 1, 2, 4


def rename(old, new, flags):
    call("renameat2", AT_FDCWD, old.encode(), AT_FDCWD, new.encode(), flags)


def entries(folder, room=1024):
    """Each name from the descriptor's position on, with the offset that `telldir` would give after it."""
    buffer = ctypes.create_string_buffer(room)
    while size := call("getdents64", folder, buffer, room):
        at, batch = 0, buffer.raw
        while at < size:
            _, offset, length = struct.unpack_from("QqH", batch, at)
            yield batch[at + 19 : at + length].split(b"\0")[0].decode(), offset
            at += length


def listing(offset=0):
    with opened(".", os.O_RDONLY) as folder:
        os.lseek(folder, offset, os.SEEK_SET)
        return list(entries(folder))


def test_a_name_is_up_to_255_of_any_bytes(mount, home):
    names = [bytes(range(1, 47)), bytes(range(48, 256)), b"\xff" * 255, b"{x}1", b" ", b"a", b"A"]
    user = b"../\xff\n{}" + home.name.encode()
    for name in [*names, user]:
        Path(os.fsdecode(name)).write_bytes(name)
    mount.remount()
    assert os.listdir(b".") == sorted(names)
    assert all(Path(os.fsdecode(name)).read_bytes() == name for name in [*names, user])
    with fails("ENAMETOOLONG"):
        os.mkdir("x" * 256)


def test_a_link_target_is_up_to_4095_bytes(mount):
    os.symlink(b"\xff" * 4095, "link")
    mount.remount()
    assert os.readlink(b"link") == b"\xff" * 4095


def test_rename_takes_noreplace_and_exchange(mount):
    Path("file").write_text("content")
    os.makedirs("deep/folder")
    with fails("EEXIST"):
        rename("file", "deep/folder", NOREPLACE)
    with fails("ENOENT"):
        rename("file", "absent", EXCHANGE)
    with fails("EINVAL"):
        rename("file", "absent", WHITEOUT)
    rename("file", "deep/folder", EXCHANGE)
    rename("file", "moved", NOREPLACE)
    mount.remount()
    assert Path("deep/folder").read_text() == "content"
    assert [os.stat(name).st_nlink for name in [".", "deep", "moved"]] == [4, 2, 2]


def test_inode_numbers_last_and_hard_links_cross_users(mount, home):
    Path("file").write_text("one")
    os.mkdir(f"{home}.other")
    os.link("file", f"{home}.other/link")
    number = os.stat("file").st_ino
    os.rename(f"{home}.other", f"{home}.renamed")
    mount.remount()
    found = os.stat(f"{home}.renamed/link")
    assert (found.st_ino, found.st_nlink) == (number, 2)
    assert [entry.inode() for entry in os.scandir()] == [number]


def test_a_removed_directory_can_still_be_looked_at():
    os.mkdir("folder")
    with opened("folder", os.O_RDONLY) as folder:
        os.rmdir("folder")
        assert (os.fstat(folder).st_nlink, os.listdir(folder)) == (0, [])
        with fails("ENOENT"):
            os.mkdir("child", dir_fd=folder)


@pytest.mark.parametrize("make, remove", [(os.mkdir, os.rmdir), (os.mkfifo, os.unlink)])
def test_what_is_removed_but_open_takes_a_new_mode_owner_and_times(make, remove):
    make("doomed")
    with opened("doomed", os.O_RDONLY | os.O_NONBLOCK) as removed:
        remove("doomed")
        os.fchmod(removed, 0o710)
        os.fchown(removed, 5001, 6000)
        os.utime(removed, (1, 2))
        with fails("ESTALE"):
            os.setxattr(removed, "trusted.late", b"")
        found = os.fstat(removed)
    assert (found.st_mode & 0o7777, found.st_uid, found.st_gid, found.st_nlink) == (0o710, 5001, 6000, 0)
    assert (found.st_atime, found.st_mtime) == (1, 2)


def test_offsets_stay_valid_across_reopening_and_remounting(mount):
    for name in [*(f"file-{i}" for i in range(300)), "a", "ab", "z", "é"]:
        os.mknod(name)
    whole = listing()
    assert [name for name, _ in whole[:3]] == [".", "..", "a"]
    assert len({offset for _, offset in whole}) == len(whole) == 306
    for _ in range(2):
        for at in [0, 1, 2, 3, 150, 304, 305]:
            assert listing(whole[at][1]) == whole[at + 1 :]
        mount.remount()


def test_an_offset_after_a_removed_name_misses_nothing(mount):
    for i in range(50):
        os.mknod(f"file-{i}")
    whole = listing()
    os.unlink(whole[20][0])
    assert listing(whole[20][1]) == whole[21:]
    mount.remount()
    assert listing(whole[20][1])[-len(whole[21:]) :] == whole[21:]


def test_each_untouched_name_is_listed_once_among_changes():
    for i in range(600):
        os.mknod(f"file-{i:03}")
    seen = []
    with opened(".", os.O_RDONLY) as folder:
        for name, _ in itertools.islice(entries(folder), 2, None):
            seen.append(name)
            if name[-1] in "02468":
                os.rename(name, f"file-{599 - int(name[5:]):03}-moved")
    assert [name for name in seen if not name.endswith("moved")] == [f"file-{i:03}" for i in range(600)]


def test_a_large_listing_shows_changes_to_the_names_that_it_has_read_ahead():
    names = [f"file-{i:04}" for i in range(1100)]
    for name in names:
        os.mknod(name)
    with opened(".", os.O_RDONLY) as folder:
        listed = entries(folder, room=4096)
        # A lookup makes the kernel ask for attributes with the next names.
        seen = [name for name, _ in itertools.islice(listed, 3) if os.stat(name)][2:]
        for name in names[1:200]:
            os.truncate(name, 7)
        os.unlink(names.pop(35))
        seen += [name for name, _ in listed if os.stat(name)]
    assert seen == names
    assert {os.stat(name).st_size for name in names[1:199]} == {7}
