"""POSIX, open file description and flock locks, within one mount and between two."""

import fcntl
import mmap
import os
import signal
import struct
import threading
import time
from pathlib import Path

import pytest
from driver import Child, Mount, eventually, fails, opened

FILE = Path("file")
RECORD = "hhqqi4x"


def record_lock(commands):
    def lock(file, kind=fcntl.F_WRLCK, waits=False, start=0, size=0):
        fcntl.fcntl(file, commands[waits], struct.pack(RECORD, kind, os.SEEK_SET, start, size, 0))

    return lock


def flock(file, kind=fcntl.F_WRLCK, waits=False):
    kinds = {fcntl.F_RDLCK: fcntl.LOCK_SH, fcntl.F_WRLCK: fcntl.LOCK_EX, fcntl.F_UNLCK: fcntl.LOCK_UN}
    fcntl.flock(file, kinds[kind] | (0 if waits else fcntl.LOCK_NB))


posix, ofd = (record_lock([fcntl.F_SETLK, fcntl.F_SETLKW]), record_lock([fcntl.F_OFD_SETLK, fcntl.F_OFD_SETLKW]))
each_family = pytest.mark.parametrize("lock", [posix, ofd, flock], ids=["posix", "ofd", "flock"])


@pytest.fixture(params=["home", "other"])
def rival(request, home):
    """The file, as the processes that compete for it reach it."""
    FILE.touch()
    return request.getfixturevalue(request.param) / FILE


def contend(path, lock, *arguments, inherited=None, **options):
    """Tries for a lock in another process, and gives it up again."""

    def work():
        if inherited is not None:
            os.close(inherited)
        with opened(path) as file:
            lock(file, *arguments, **options)
            lock(file, fcntl.F_UNLCK)

    return Child(work)


def wait_until_blocked(child):
    eventually(lambda: "request_wait_answer" in Path(f"/proc/{child.pid}/wchan").read_text())
    time.sleep(0.1)
    assert os.waitpid(child.pid, os.WNOHANG) == (0, 0)


@each_family
def test_locks_exclude_block_and_end_on_close(rival, lock):
    with opened(FILE) as file:
        lock(file, fcntl.F_RDLCK)
        contend(rival, lock, fcntl.F_RDLCK).result()
        with fails("EAGAIN"):
            contend(rival, lock).result()
        # There are more of them than the mount has threads.
        waiters = [contend(rival, lock, waits=True, inherited=file) for _ in range(18)]
        wait_until_blocked(waiters[-1])
        os.mkdir(rival.with_name("still-answers"))
    for waiter in waiters:
        waiter.result()


@each_family
@pytest.mark.parametrize("flags", [os.O_RDONLY, os.O_RDWR], ids=["reader", "writer"])
def test_a_lock_is_free_as_soon_as_close_returns(home, lock, flags):
    with opened(FILE) as next_holder:
        for _ in range(200):
            with opened(FILE, flags) as file:
                lock(file, fcntl.F_RDLCK)
            (flock if lock is flock else ofd)(next_holder)
            (flock if lock is flock else ofd)(next_holder, fcntl.F_UNLCK)


@pytest.mark.parametrize("flags", [os.O_RDONLY, os.O_RDWR], ids=["reader", "writer"])
def test_closing_any_descriptor_ends_posix_locks(home, flags):
    with opened(FILE) as file:
        with opened(FILE, flags):
            posix(file)
        contend(FILE, posix).result()
        posix(file)
        os.close(os.open(FILE, flags))
        contend(FILE, posix).result()


def test_a_reader_that_came_first_ends_posix_locks_only_on_a_file_that_was_locked_before(home):
    def lock_and_close_a_reader():
        reader = os.open(FILE, os.O_RDONLY)
        with opened(FILE) as file:
            posix(file)
            os.close(reader)
            contend(FILE, posix).result()

    os.mknod(FILE)
    with fails("EAGAIN"):
        lock_and_close_a_reader()
    lock_and_close_a_reader()


def probe(file, kind=fcntl.F_WRLCK, start=0):
    """The kind, start and size of the lock that F_OFD_GETLK finds."""
    found = struct.unpack(RECORD, fcntl.fcntl(file, fcntl.F_OFD_GETLK, struct.pack(RECORD, kind, 0, start, 1, 0)))
    return found[0], *found[2:4]


def test_a_late_close_neither_ends_the_next_descriptors_lock_nor_leaves_it_its_own(home):
    with opened(FILE) as onlooker:
        for turn in range(1000):
            with opened(FILE) as file:
                flock(file, waits=True)
                ofd(file, waits=True, start=turn % 2, size=1)
                assert probe(onlooker, start=turn % 2) == (fcntl.F_WRLCK, turn % 2, 1)
                assert probe(onlooker, start=1 - turn % 2)[0] == fcntl.F_UNLCK
                with fails("EAGAIN"):
                    flock(onlooker)


def test_a_description_can_ask_for_its_own_lock(home):
    with opened(FILE) as file, opened(FILE) as stranger:
        ofd(file, size=4)
        assert probe(file, fcntl.F_UNLCK) == (fcntl.F_WRLCK, 0, 4)
        assert probe(stranger, fcntl.F_UNLCK)[0] == fcntl.F_UNLCK


@each_family
def test_a_signal_ends_a_wait(home, lock):
    def interrupted():
        def give_up(*_):
            raise TimeoutError

        signal.signal(signal.SIGUSR1, give_up)
        with opened(FILE) as file:
            lock(file, waits=True)

    with opened(FILE) as file:
        lock(file)
        polite, killed = Child(interrupted), Child(interrupted)
        for child in [polite, killed]:
            wait_until_blocked(child)
        killed.kill()
        os.kill(polite.pid, signal.SIGUSR1)
        with pytest.raises(TimeoutError):
            polite.result()
        lock(file, fcntl.F_UNLCK)
        contend(FILE, lock).result()


def test_ranges_split_and_name_their_holder(rival, home):
    def blocker():
        with opened(rival) as file:
            return struct.unpack(
                RECORD, fcntl.fcntl(file, fcntl.F_GETLK, struct.pack(RECORD, fcntl.F_WRLCK, 0, 45, 0, 0))
            )

    with opened(FILE) as file:
        posix(file, start=0, size=100)
        posix(file, fcntl.F_UNLCK, start=40, size=20)
        contend(rival, posix, start=40, size=20).result()
        contend(rival, flock).result()
        assert Child(blocker).result() == (fcntl.F_WRLCK, 0, 60, 40, os.getpid() if rival.parent == home else 0)


def test_a_deadlock_within_a_mount_is_refused(home):
    def cross():
        with opened(FILE) as own:
            posix(own, start=1, size=1)
            os.mkdir("holding")
            posix(own, waits=True, start=0, size=1)

    with opened(FILE) as file:
        posix(file, start=0, size=1)
        child = Child(cross)
        eventually(Path("holding").exists)
        wait_until_blocked(child)
        with fails("EDEADLK"):
            posix(file, waits=True, start=1, size=1)
    child.result()


def test_passing_locks_hand_over_hand_is_no_deadlock(home):
    def chase(start):
        with opened(FILE) as file:
            posix(file, start=start, size=1)
            os.mkdir(str(start))
            eventually(Path(str(1 - start)).exists)
            for at in range(start, start + 150):
                posix(file, waits=True, start=(at + 1) % 3, size=1)
                posix(file, fcntl.F_UNLCK, start=at % 3, size=1)

    for child in [Child(lambda start=start: chase(start)) for start in range(2)]:
        child.result()


def test_locks_that_wait_for_dirty_pages_leave_threads_to_write_them(mount, home, other):
    # There are more of them than the mount has threads, and it finds all their requests at once.
    files = [os.open(str(number), os.O_RDWR | os.O_CREAT) for number in range(18)]
    mappings = []
    for number, file in enumerate(files):
        os.ftruncate(file, 2 * mmap.PAGESIZE)
        mappings.append(mmap.mmap(file, 0))
        mappings[-1][0] = 1
        with opened(other / str(number)) as far:
            os.pwrite(far, b"\2", mmap.PAGESIZE)
    lockers = [threading.Thread(target=flock, args=[file], daemon=True) for file in files]
    mount.process.send_signal(signal.SIGSTOP)
    for locker in lockers:
        locker.start()
    time.sleep(0.1)
    mount.process.send_signal(signal.SIGCONT)
    eventually(lambda: not any(locker.is_alive() for locker in lockers))
    for file, mapped in zip(files, mappings):
        assert (mapped[0], mapped[mmap.PAGESIZE]) == (1, 2)
        mapped.close()
        os.close(file)


@each_family
def test_a_lock_guards_a_counter_across_mounts(home, other, lock):
    def count(folder):
        with opened(folder / FILE) as file:
            for _ in range(25):
                lock(file, waits=True)
                os.pwrite(file, b"%d" % (int(os.pread(file, 9, 0) or 0) + 1), 0)
                lock(file, fcntl.F_UNLCK)

    for child in [Child(lambda folder=folder: count(folder)) for folder in [home, other] * 2]:
        child.result()
    assert FILE.read_text() == "100"


def test_locks_end_with_their_mount(mount, home, scratch):
    doomed = Mount(mount.volume, scratch / "doomed")
    file = os.open(doomed.point / home.relative_to(mount.point) / FILE, os.O_RDWR | os.O_CREAT)
    flock(file)
    posix(file)
    waiters = [contend(home / FILE, lock, waits=True) for lock in [flock, posix]]
    wait_until_blocked(waiters[-1])
    doomed.kill()
    for waiter in waiters:
        waiter.result()
    with fails("ENOTCONN"):
        os.close(file)


def test_a_lock_on_a_directory_holds_only_within_its_mount(home, other):
    with opened(home, os.O_RDONLY) as held, opened(home, os.O_RDONLY) as near, opened(other, os.O_RDONLY) as far:
        flock(held)
        with fails("EAGAIN"):
            flock(near)
        flock(far)


@each_family
def test_a_read_only_mount_takes_locks(mount, home, scratch, lock):
    FILE.touch()
    reader = Mount(mount.volume, scratch / "reader", "-o", "ro")
    with opened(reader.point / home.relative_to(mount.point) / FILE, os.O_RDONLY) as file:
        lock(file, fcntl.F_RDLCK)
        with fails("EAGAIN"):
            contend(FILE, lock).result()
    assert "ERROR" not in reader.stop()
