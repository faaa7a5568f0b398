"""Times, permissions, extended attributes and ACLs."""

import fcntl
import os
import stat
from pathlib import Path

import pytest
from driver import MIB, Child, Mount, fails, opened, shell

pytestmark = pytest.mark.usefixtures("home")
ALICE, BOB, TEAM = 5001, 5002, 6000
FILE = Path("file")
FS_IOC_GETFLAGS, FS_IOC_FIEMAP, FICLONE = 0x80086601, 0xC020660B, 0x40049409


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_times_keep_nanoseconds_over_the_whole_range(mount):
    times = [0, -1, 1_234_567_890_123_456_789, -(2**31) * 10**9 - 1, 253_402_300_799 * 10**9 + 999_999_999]
    times += [(2**63 - 1) * 10**9, -(2**63) * 10**9]
    for time in times:
        with opened(str(time)) as file:
            os.write(file, b"written before the times are set")
            os.utime(file, ns=(time, time))
    mount.remount()
    assert [(os.stat(str(time)).st_atime_ns, os.stat(str(time)).st_mtime_ns) for time in times] == [*zip(times, times)]


def test_writing_changes_times_and_reading_does_not(mount):
    FILE.write_text("one")
    os.utime(FILE, (1, 1))
    with opened(FILE) as file:
        os.write(file, b"two")
        written = os.fstat(file)
    mount.remount()
    assert FILE.read_text() == "two"
    assert written.st_mtime > 1
    assert (FILE.stat().st_atime, FILE.stat().st_mtime_ns) == (1, written.st_mtime_ns)


def test_homes_are_private_and_a_group_folder_is_shared():
    shell(f"install -d -m 700 -o {ALICE} alice; install -d -m 700 -o {BOB} bob; install -d -m 2770 -g {TEAM} team")
    Child(lambda: Path("alice/diary").write_text("secret"), ALICE).result()
    for trespass in [lambda: Path("alice/diary").read_text(), lambda: os.listdir("alice"), lambda: os.mkdir("team/x")]:
        with fails("EACCES"):
            Child(trespass, BOB).result()
    Child(lambda: (os.umask(0o007), os.mkdir("team/plans")), ALICE, [TEAM]).result()
    Child(lambda: Path("team/plans/next").write_text("shared"), BOB, [TEAM]).result()
    made = os.stat("team/plans/next")
    assert (mode("team/plans"), made.st_uid, made.st_gid) == (0o2770, BOB, TEAM)


def test_a_sticky_directory_protects_its_files():
    os.chmod(".", 0o1777)
    Child(FILE.touch, ALICE).result()
    with fails("EPERM"):
        Child(FILE.unlink, BOB).result()
    Child(FILE.unlink, ALICE).result()


def change_through(flags, change):
    with opened(FILE, flags) as file:
        change(file)


CHANGES = {
    "write": lambda: change_through(os.O_RDWR, lambda file: os.write(file, b"x")),
    "append": lambda: change_through(os.O_WRONLY | os.O_APPEND, lambda file: os.write(file, b"x")),
    "open": lambda: change_through(os.O_WRONLY | os.O_TRUNC, id),
    "truncate": lambda: os.truncate(FILE, 1),
    "fallocate": lambda: change_through(os.O_WRONLY, lambda file: os.posix_fallocate(file, 0, 99)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_users_change_takes_privileges_away(change):
    FILE.write_text("program")
    FILE.chmod(0o6777)
    CHANGES[change]()
    assert mode(FILE) == 0o6777
    shell("setcap cap_net_raw=p file")
    Child(CHANGES[change], ALICE).result()
    assert (mode(FILE), os.listxattr(FILE)) == (0o777, [])


def test_an_empty_chown_leaves_privileges_and_a_write_leaves_an_idle_setgid():
    shell("install -m 6755 /dev/null program; install -m 2666 /dev/null file")
    os.chown("program", -1, -1)
    Child(CHANGES["write"], ALICE).result()
    assert (mode("program"), mode(FILE)) == (0o6755, 0o2666)


def test_a_setuid_program_runs_as_its_owner():
    assert shell(f"install -o {ALICE} -m 4755 /usr/bin/id id; ./id -u") == f"{ALICE}\n"


def test_extended_attributes(mount):
    FILE.touch()
    values = {"user.empty": b"", "user.large": os.urandom(65536), "trusted.x": b"t", "security.x": b"s"}
    for name, value in values.items():
        os.setxattr(FILE, name, value, os.XATTR_CREATE)
    with fails("EEXIST"):
        os.setxattr(FILE, "user.empty", b"x", os.XATTR_CREATE)
    with fails("ENODATA"):
        os.setxattr(FILE, "user.absent", b"x", os.XATTR_REPLACE)
    for name, error in [("user.empty", "EEXIST"), ("user.absent", "ENODATA"), ("user.", "EINVAL")]:
        with fails(error):
            os.setxattr(FILE, name, b"x", os.XATTR_CREATE | os.XATTR_REPLACE)
    with fails("E2BIG"):
        os.setxattr(FILE, "user.larger", bytes(65537))
    for name in ["other.x", "system.vastfs.content"]:
        with fails("EOPNOTSUPP"):
            os.setxattr(FILE, name, b"x")
        with fails("EOPNOTSUPP"):
            os.getxattr(FILE, name)
    mount.remount()
    assert {name: os.getxattr(FILE, name) for name in os.listxattr(FILE)} == values
    assert "trusted.x" not in Child(lambda: os.listxattr(FILE), ALICE).result()
    os.removexattr(FILE, "user.large")
    with fails("ENODATA"):
        os.getxattr(FILE, "user.large")


def test_the_names_of_a_files_attributes_come_to_64_kib(scratch):
    file = Mount(scratch / "volume", scratch / "own").point / FILE
    file.touch()
    for i in range(256):
        os.setxattr(file, f"user.{i:0250}", b"")
    with fails("ENOSPC"):
        os.setxattr(file, "user.more", b"")
    assert len(os.listxattr(file)) == 256


def test_acls_are_enforced_inherited_and_masked(mount):
    shell(f"mkdir -m 700 folder; setfacl -m u:{ALICE}:rx,d:u:{ALICE}:rw folder; umask 077; echo text > folder/file")
    mount.remount()
    assert mode("folder/file") == 0o660
    Child(lambda: Path("folder/file").write_text("hers"), ALICE).result()
    with fails("EACCES"):
        Child(Path("folder/file").read_text, BOB).result()
    os.chmod("folder/file", 0o640)
    with fails("EACCES"):
        Child(lambda: Path("folder/file").write_text("hers"), ALICE).result()
    shell("setfacl -b folder/file")
    assert (mode("folder/file"), os.listxattr("folder/file")) == (0o600, [])


def test_setting_an_acl_from_outside_the_group_takes_setgid_away():
    shell(f"install -o {ALICE} -g {TEAM} -m 2755 /dev/null file")
    Child(lambda: shell(f"setfacl -m u:{BOB}:r file"), ALICE).result()
    assert mode(FILE) == 0o755


def test_setting_a_default_acl_leaves_setgid():
    shell(f"install -d -o {ALICE} -g {TEAM} -m 2775 folder")
    Child(lambda: shell(f"setfacl -d -m u:{BOB}:r folder"), ALICE).result()
    assert mode("folder") == 0o2775


def test_cp_keeps_modes_owners_times_and_links(mount, scratch):
    shell(f"""mkdir -p {scratch}/tree/sub; cd {scratch}/tree; seq 400000 > sub/large; ln sub/large hard; ln -s sub soft
        mkfifo fifo; mknod device b 259 70000; chown -h {ALICE}:{TEAM} soft hard; chmod 4751 hard; chmod 1750 sub
        setfacl -m u:{BOB}:r hard; touch -h -d '2001-02-03 04:05:06.123456789' soft sub""")
    shell(f"cp -a {scratch}/tree .")
    mount.remount()
    describe = "find . | sort | xargs stat -c '%N %A %u %g %h %y %t %T'; getfacl -n hard; cksum sub/large"
    assert shell(f"cd tree; {describe}") == shell(f"cd {scratch}/tree; {describe}")


def test_there_are_no_inode_flags_extent_maps_or_reflinks():
    with opened(FILE) as file:
        for request in [FS_IOC_GETFLAGS, FS_IOC_FIEMAP]:
            with fails("ENOTTY", "EOPNOTSUPP"):
                fcntl.ioctl(file, request, bytes(256))
        with opened("copy") as copy, fails("EOPNOTSUPP"):
            fcntl.ioctl(copy, FICLONE, file)
    assert shell("stat -c %w file; stat -c %s .") == "-\n4096\n"


def test_statfs_gives_the_room_of_the_data_root(mount):
    found, disk = os.statvfs("."), os.statvfs(mount.volume)
    assert abs(found.f_blocks * found.f_frsize - disk.f_blocks * disk.f_frsize) < MIB
    assert 0 < found.f_bavail <= found.f_blocks
    assert found.f_namemax == 255 and found.f_ffree > 0
