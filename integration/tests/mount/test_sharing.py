"""Two mounts of one volume."""

import collections
import contextlib
import fcntl
import os
import subprocess
import time
from pathlib import Path

import pytest
from driver import MIB, Child, Mount, eventually, fails, opened, shell

FILE = Path("file")
STALE_SECONDS = 1
# Longer than a file without a name is kept when nobody has it open.
REAPED_SECONDS = 9


def describe(folder):
    return shell(
        f"cd {folder}; ls -lR --full-time; stat -c '%n %a' absent gone old new file 2>&1 || :; getfacl -n file"
    )


def change_everything(folder):
    shell(
        f"cd {folder}; touch absent; rm gone; mv old new; ln -sfn new link; echo more >> file; setfacl -m u:5001:r file"
    )


@pytest.mark.parametrize("second_mount_is_late", [False, True])
def test_nothing_is_stale_for_over_a_second(request, home, second_mount_is_late):
    if not second_mount_is_late:
        request.getfixturevalue("other")
    shell("touch gone file; mkdir old; ln -s old link")
    before = describe(home)
    other = request.getfixturevalue("other")
    change_everything(other)
    time.sleep(STALE_SECONDS)
    assert describe(home) == describe(other) != before


def test_a_read_only_mount_follows_a_writer(mount, home, scratch):
    reader = Mount(mount.volume, scratch / "reader", "-o", "ro").point / home.relative_to(mount.point)
    shell("touch gone file; mkdir old; ln -s old link")
    before = describe(reader)
    change_everything(home)
    time.sleep(STALE_SECONDS)
    assert describe(reader) == describe(home) != before


def test_open_sees_every_earlier_close(home, other):
    for turn, size in enumerate([10, 10, 5000, 3, 0, 2 * MIB, 2 * MIB, 70_000, 70_001] * 2):
        content = bytes([turn]) * size
        writer, reader = (home, other) if turn % 3 else (other, home)
        (writer / FILE).write_bytes(content)
        with opened(reader / FILE, os.O_RDONLY) as file:
            assert os.lseek(file, 0, os.SEEK_END) == size
            assert os.pread(file, 3 * MIB, 0) == content
        assert (writer / FILE).read_bytes() == content


def test_open_sees_every_earlier_close_while_others_read(home, other):
    def look():
        while not (other / "done").exists():
            (other / FILE).read_bytes()
            (other / FILE).stat()
            list(os.scandir(other))

    FILE.write_bytes(b"x")
    onlookers = [Child(look) for _ in range(2)]
    try:
        for turn in range(2, 150):
            with opened(FILE) as file:
                os.write(file, bytes([turn]) * turn)
            assert (other / FILE).read_bytes() == bytes([turn]) * turn
    finally:
        (other / "done").touch()
        for onlooker in onlookers:
            onlooker.result()


def test_appends_land_at_the_true_end(home, other):
    def append(folder, mark):
        with opened(folder / FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as file:
            for i in range(100):
                os.write(file, f"{mark} {i}\n".encode())

    for child in [Child(lambda pair=pair: append(*pair)) for pair in [(home, "a"), (other, "b")]]:
        child.result()
    lines = FILE.read_text().splitlines()
    assert sorted(lines, key=lambda line: line[0]) == [f"{mark} {i}" for mark in "ab" for i in range(100)]


def test_an_append_from_before_a_mount_joined_is_not_overwritten(request, home):
    with opened(FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as file:
        os.write(file, b"first\n")
        shell(f"echo second >> {request.getfixturevalue('other')}/file")
        os.write(file, b"third\n")
    assert FILE.read_text() == "first\nsecond\nthird\n"


def test_a_growing_file_can_be_followed(home, other):
    FILE.write_text("one")
    with opened(other / FILE, os.O_RDONLY) as follower, opened(FILE, os.O_WRONLY | os.O_APPEND) as writer:
        assert os.read(follower, 99) == b"one"
        os.write(writer, b"two")
        time.sleep(STALE_SECONDS)
        assert os.read(follower, 99) == b"two"


def test_writes_to_a_file_that_stays_open_are_committed_unasked(home, other):
    with opened(FILE) as file:
        os.write(file, b"text")
        eventually(lambda: (other / FILE).exists() and (other / FILE).stat().st_size == 4)


def test_an_open_file_shows_an_overwrite_once_it_is_locked(home, other):
    FILE.write_text("old")
    with opened(other / FILE) as file:
        assert os.pread(file, 9, 0) == b"old"
        FILE.write_text("new")
        fcntl.flock(file, fcntl.LOCK_SH)
        assert os.pread(file, 9, 0) == b"new"


def test_a_lock_shows_an_overwrite_by_a_mount_that_has_gone(mount, home, scratch):
    FILE.write_text("old")
    with opened(FILE) as file:
        assert os.pread(file, 3, 0) == b"old"
        visitor = Mount(mount.volume, scratch / "visitor")
        (visitor.point / home.relative_to(mount.point) / FILE).write_text("new")
        visitor.stop()
        time.sleep(STALE_SECONDS / 2)
        fcntl.flock(file, fcntl.LOCK_SH)
        assert os.pread(file, 3, 0) == b"new"


def test_a_second_writer_is_seen_and_detaches_no_mount_inside_even_in_another_namespace(scratch):
    Mount("volume", "first")
    shell("mkdir -p first/user/inner")
    script = "mount -t tmpfs inner first/user/inner; echo; read -r _; mountpoint -q first/user/inner"
    with subprocess.Popen(["unshare", "--mount", "sh", "-ec", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as inside:
        inside.stdout.readline()
        assert not os.path.exists("first/user/new")
        Mount("volume", "second")
        os.mknod("second/user/new")
        assert os.path.exists("first/user/new")
        inside.communicate(b"\n")
    assert inside.returncode == 0


@pytest.mark.parametrize("folder", [".", ".."])
def test_readers_always_find_a_file_that_is_replaced_by_rename(home, other, folder):
    name = Path(folder, f"{home.name}.file")

    def read(base):
        while (content := (base / name).read_bytes()) != b"end":
            assert content == content[:1] * content[0]
            (base / name).stat()

    name.write_bytes(b"\1")
    readers = [Child(lambda base=base: read(base)) for base in [home, other, other]]
    for content in [*(bytes([turn]) * turn for turn in range(2, 150)), b"end"]:
        name.with_suffix(".new").write_bytes(content)
        name.with_suffix(".new").rename(name)
    for reader in readers:
        reader.result()


def take_flock(path):
    fcntl.flock(os.open(path, os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)


RACES = {
    "mkdir": os.mkdir,
    "O_EXCL": lambda path: os.close(os.open(path, os.O_CREAT | os.O_EXCL)),
    "rename": lambda path: os.rename(f"{path}.source", f"{path}.{os.getpid()}"),
    "flock": take_flock,
}


@pytest.mark.parametrize("race", RACES)
def test_a_race_has_one_winner(home, other, race):
    rounds = range(40)
    for turn in rounds if race == "rename" else []:
        os.mkdir(f"{home}.{turn}.source")
    (a_hears, b_says), (b_hears, a_says) = os.pipe(), os.pipe()

    def run(folder, says, hears):
        won = []
        for turn in [*rounds, None]:
            os.write(says, b"x")
            os.read(hears, 1)
            with contextlib.suppress(FileExistsError, BlockingIOError, *[FileNotFoundError] * (race == "rename")):
                if turn is not None:
                    RACES[race](f"{folder}.{turn}")
                    won.append(turn)
        return won

    racers = [Child(lambda: run(home, a_says, a_hears)), Child(lambda: run(other, b_says, b_hears))]
    assert collections.Counter(racers[0].result() + racers[1].result()) == dict.fromkeys(rounds, 1)


def test_two_moves_cannot_make_a_cycle(home, other):
    shell(f"mkdir a b; ls -d {other}/a {other}/b")
    os.rename("a", "b/a")
    with fails("EINVAL", "ENOENT"):
        os.rename(other / "b", other / "a/b")
    assert os.listdir("b") == ["a"]


def test_a_file_unlinked_on_one_mount_stays_open_on_another(home, other):
    content = os.urandom(2 * MIB)
    FILE.write_bytes(content)
    with opened(other / FILE, os.O_RDWR | os.O_DIRECT) as file:
        FILE.unlink()
        time.sleep(REAPED_SECONDS)
        os.pwrite(file, b"more", 2 * MIB)
        os.fsync(file)
        assert (os.pread(file, 3 * MIB, 0), os.fstat(file).st_nlink) == (content + b"more", 0)


def test_making_and_removing_one_name_from_two_mounts_gives_only_posix_errors(home, other):
    def churn(path):
        errors = collections.Counter()
        steps = {
            "write": lambda: path.write_text("text"),
            "read": path.read_text,
            "stat": path.stat,
            "chmod": lambda: path.chmod(0o600),
            "unlink": path.unlink,
        }
        for _ in range(150):
            for name, step in steps.items():
                try:
                    step()
                except OSError as error:
                    errors[name, error.strerror] += 1
        return errors

    children = [Child(lambda folder=folder: churn(folder / FILE)) for folder in [home, other] * 2]
    errors = sum((child.result() for child in children), collections.Counter())
    assert [key for key in errors if key[0] == "write" or "No such file" not in key[1]] == [], errors


def test_an_open_that_found_nothing_does_not_blind_the_next(home, other):
    shell(f"echo old | tee {other}/gone {other}/file; cat {other}/gone {other}/file; stat {other}/* {other}")
    os.unlink("gone")
    FILE.write_text("longer")
    with fails("ENOENT"):
        os.open(other / "gone", os.O_RDONLY)
    with opened(other / FILE, os.O_RDONLY) as file:
        assert os.lseek(file, 0, os.SEEK_END) == 6
