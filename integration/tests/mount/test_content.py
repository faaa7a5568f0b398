"""Reading and writing files."""

import ctypes
import errno
import fcntl
import mmap
import os
import random
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest
from driver import AT_FDCWD, MIB, Child, call, fails, opened

pytestmark = pytest.mark.usefixtures("home")
KEEP_SIZE, PUNCH_HOLE, COLLAPSE_RANGE, ZERO_RANGE, INSERT_RANGE = 1, 2, 8, 16, 32
AT_SYMLINK_FOLLOW, RWF_NOAPPEND = 0x400, 0x20
FILE = Path("file")


def noise(size):
    return random.Random(size).randbytes(size)


def fallocate(file, mode, offset, size):
    call("fallocate", file, mode, ctypes.c_int64(offset), ctypes.c_int64(size))


def test_files_of_every_size_survive_a_remount(mount):
    sizes = [0, 1, 4096, 256 * 1024 + 1, MIB, MIB + 1, 9 * MIB + 7]
    for size in sizes:
        Path(str(size)).write_bytes(noise(size))
    mount.remount()
    assert [size for size in sizes if Path(str(size)).read_bytes() != noise(size)] == []


def test_extending_a_truncated_file_gives_zeros(mount):
    FILE.write_bytes(b"x" * 8192)
    os.truncate(FILE, 100)
    os.truncate(FILE, 8192)
    assert FILE.read_bytes() == b"x" * 100 + bytes(8092)
    mount.remount()
    assert FILE.read_bytes() == b"x" * 100 + bytes(8092)


def test_a_read_across_extents_is_short_only_at_the_end(mount):
    content, draw = bytearray(noise(5 * MIB)), random.Random(1)
    FILE.write_bytes(content)
    for _ in range(100):
        at, patch = draw.randrange(3 * MIB, 5 * MIB - 900), draw.randbytes(900)
        content[at : at + 900] = patch
        with opened(FILE) as file:
            os.pwrite(file, patch, at)
    mount.remount()
    with opened(FILE, os.O_RDONLY | os.O_DIRECT) as file:
        for at in [0, 3 * MIB + 5, 4 * MIB - 1, 5 * MIB - 10, 5 * MIB]:
            assert os.pread(file, MIB, at) == content[at : at + MIB]


def test_holes_are_found_and_take_no_blocks(mount):
    with opened(FILE) as file:
        os.pwrite(file, b"a" * 4096, 0)
        os.pwrite(file, b"z" * 4096, 100 * MIB)
        assert os.lseek(file, 0, os.SEEK_HOLE) == 4096
        assert os.lseek(file, 4096, os.SEEK_DATA) == 100 * MIB
        with fails("ENXIO"):
            os.lseek(file, 101 * MIB, os.SEEK_DATA)
    Path("zeros").write_bytes(bytes(2 * MIB))
    Path("byte").write_bytes(b"x")
    mount.remount()
    assert [os.stat(name).st_blocks for name in [FILE, "zeros", "byte"]] == [16, 4096, 1]


def test_what_is_written_through_a_mapping_is_no_hole():
    page = mmap.PAGESIZE
    with opened(FILE) as file:
        os.ftruncate(file, 9 * page)
        with mmap.mmap(file, 0) as mapped:
            mapped[2 * page] = 1
            assert os.lseek(file, 0, os.SEEK_DATA) == 2 * page
            os.pwrite(file, b"x" * page, 4 * page)
            mapped[3 * page] = mapped[5 * page] = 1
            assert os.lseek(file, 2 * page, os.SEEK_HOLE) == 6 * page
            for offset, whence in [(6 * page, os.SEEK_DATA), (9 * page, os.SEEK_HOLE)]:
                with fails("ENXIO"):
                    os.lseek(file, offset, whence)


def test_fallocate_extends_and_punches_but_reserves_nothing():
    with opened(FILE) as file:
        os.write(file, b"x" * 10_000)
        fallocate(file, KEEP_SIZE, 0, MIB)
        fallocate(file, KEEP_SIZE | PUNCH_HOLE, 100, 5000)
        fallocate(file, ZERO_RANGE, 9000, 2000)
        assert FILE.read_bytes() == b"x" * 100 + bytes(5000) + b"x" * 3900 + bytes(2000)
        fallocate(file, 0, 0, 1 << 45)
        assert (os.fstat(file).st_size, os.fstat(file).st_blocks) == (1 << 45, 8)
        for mode in [COLLAPSE_RANGE, INSERT_RANGE]:
            with fails("EOPNOTSUPP"):
                fallocate(file, mode, 0, 4096)


def test_a_file_ends_at_one_pebibyte():
    with opened(FILE) as file:
        os.pwrite(file, b"x", (1 << 50) - 1)
        assert os.pread(file, 9, (1 << 50) - 2) == b"\0x"
        with fails("EFBIG"):
            os.pwrite(file, b"x", 1 << 50)
        with fails("EFBIG"):
            os.ftruncate(file, (1 << 50) + 1)


def test_a_shared_mapping_agrees_with_reads_and_writes(mount):
    FILE.write_bytes(bytes(8192))
    with opened(FILE) as file, mmap.mmap(file, 8192) as mapped:
        mapped[:3] = b"map"
        assert FILE.read_bytes()[:3] == b"map"
        with opened(FILE, os.O_WRONLY) as writer:
            os.pwrite(writer, b"write", 3)
        assert mapped[:8] == b"mapwrite"
        mapped[5000:5004] = b"last"
    mount.remount()
    assert FILE.read_bytes() == b"mapwrite".ljust(5000, b"\0") + b"last".ljust(3192, b"\0")


def test_a_mapping_may_outlive_its_descriptor(mount):
    FILE.write_bytes(bytes(4096))
    with opened(FILE) as file:
        mapped = mmap.mmap(file, 4096)
    mapped[:4] = b"late"
    mapped.close()
    mount.remount()
    assert FILE.read_bytes()[:4] == b"late"


def test_appends_and_writes_through_several_descriptors_agree():
    with opened(FILE) as plain, opened(FILE, os.O_RDWR | os.O_APPEND) as appender:
        os.write(plain, b"one")
        assert os.pread(plain, 99, 0) == b"one"
        os.write(appender, b"two")
        assert os.pread(plain, 99, 0) == b"onetwo"
        os.ftruncate(plain, 2)
        os.write(appender, b"ly")
        assert (os.pread(appender, 99, 0), os.lseek(appender, 0, os.SEEK_CUR)) == (b"only", 4)


def test_a_write_cannot_opt_out_of_appending():
    with opened(FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as file:
        os.write(file, b"one")
        try:
            os.pwritev(file, [b"two"], 0, RWF_NOAPPEND)
        except OSError as refusal:  # Linux has the flag since 6.9.
            assert refusal.errno == errno.EOPNOTSUPP
        else:
            assert FILE.read_bytes() == b"onetwo"


def test_a_large_direct_append_stays_in_order():
    with opened(FILE) as file:
        fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND | os.O_DIRECT)
        os.write(file, noise(8 * MIB))
    assert FILE.read_bytes() == noise(8 * MIB)


def test_copy_file_range_copies():
    FILE.write_bytes(noise(2 * MIB))
    with opened(FILE) as source, opened("copy") as copy:
        assert os.copy_file_range(source, copy, 3 * MIB, 10, 5) == 2 * MIB - 10
    FILE.unlink()
    assert Path("copy").read_bytes() == bytes(5) + noise(2 * MIB)[10:]


@pytest.mark.parametrize("folder", [".", ".."])
def test_an_unnamed_file_can_be_given_a_name(mount, home, folder):
    name = Path(folder, f"{home.name}.named")
    with opened(folder, os.O_TMPFILE | os.O_RDWR) as file:
        os.write(file, b"complete")
        assert (os.fstat(file).st_nlink, os.listdir()) == (0, [])
        call("linkat", AT_FDCWD, f"/proc/self/fd/{file}".encode(), AT_FDCWD, bytes(name), AT_SYMLINK_FOLLOW)
    mount.remount()
    assert (name.read_bytes(), name.stat().st_nlink) == (b"complete", 1)


def test_an_unlinked_file_works_until_it_is_closed():
    FILE.write_bytes(noise(2 * MIB))
    with opened(FILE) as file:
        FILE.unlink()
        os.pwrite(file, b"more", 2 * MIB)
        os.fsync(file)
        os.fchmod(file, 0o600)
        assert (os.fstat(file).st_nlink, os.listdir()) == (0, [])
        assert Path(f"/proc/self/fd/{file}").read_bytes() == noise(2 * MIB) + b"more"


def test_a_sqlite_database_takes_two_writers_and_a_vacuum(mount):
    def query(*statements):
        database = sqlite3.connect("test.db", timeout=60, isolation_level=None)
        rows = [database.execute(statement).fetchall() for statement in statements]
        database.close()
        return rows[-1]

    assert query("CREATE TABLE rows (body)", "PRAGMA journal_mode = WAL") == [("wal",)]
    inserts = ["INSERT INTO rows VALUES (randomblob(3000))"] * 40
    for writer in [Child(lambda: query(*inserts, "VACUUM", *inserts)) for _ in range(2)]:
        writer.result()
    mount.remount()
    assert query("PRAGMA integrity_check") + query("SELECT count(*) FROM rows") == [("ok",), (160,)]


def test_a_running_program_cannot_be_truncated():
    program = Path(shutil.copy("/usr/bin/cat", "."))
    with subprocess.Popen(["./cat"], stdin=subprocess.PIPE):
        for flags in [os.O_WRONLY, os.O_RDONLY]:
            with fails("ETXTBSY"):
                os.open(program, flags | os.O_TRUNC)
    assert program.read_bytes() == Path("/usr/bin/cat").read_bytes()
