"""Mounts, other processes, and the system calls that Python lacks."""

import contextlib
import ctypes
import errno
import os
import pathlib
import pickle
import signal
import subprocess
import sys
import tempfile
import time

import pytest

VASTFS = os.environ["VASTFS"]
REPOSITORY = pathlib.Path(__file__).resolve().parents[3]
FULL_SCALE = "FULL_SCALE" in os.environ
LIBC = ctypes.CDLL(None, use_errno=True)
CLONE_NEWNS, MNT_DETACH, AT_FDCWD = 0x20000, 2, -100
MIB = 1 << 20


def call(name, *arguments, check=True):
    result = getattr(LIBC, name)(*arguments)
    if check and result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def shell(script, status=0):
    """Runs bash, which stops at the first step that fails, and returns all that it printed."""
    line = ["bash", "-euo", "pipefail", "-c", script]
    done = subprocess.run(line, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    output = done.stdout.decode(errors="replace")
    assert done.returncode == status, f"{script}\n{output}"
    return output


@contextlib.contextmanager
def fails(*names):
    with pytest.raises(OSError) as caught:
        yield
    assert caught.value.errno in [getattr(errno, name) for name in names], caught.value


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


@contextlib.contextmanager
def opened(path, flags=os.O_RDWR | os.O_CREAT):
    descriptor = os.open(path, flags, 0o644)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def is_mounted(point):
    return f" {os.path.abspath(point)} fuse.vastfs " in pathlib.Path("/proc/self/mounts").read_text()


def wait_until_unused(folder):
    """Waits for the mounts in the background that have a file open there to end."""
    own = f"/proc/{os.getpid()}/*"
    eventually(lambda: not shell(f"find /proc/[0-9]*/fd -lname '{folder}/*' ! -path '{own}' 2>/dev/null || :"))


def disk_bytes(folder):
    return int(subprocess.run(["du", "-sB1", folder], capture_output=True, check=False).stdout.split()[0])


class Child:
    """Runs `work` in another process, as `user` if that is given."""

    def __init__(self, work, user=None, groups=()):
        self.reader, writer = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                if user is not None:
                    os.setgroups(groups)
                    os.setgid(user)
                    os.setuid(user)
                os.write(writer, pickle.dumps((work(), None)))
            except BaseException as error:  # noqa: BLE001
                os.write(writer, pickle.dumps((None, error if isinstance(error, OSError) else Exception(repr(error)))))
            finally:
                os._exit(0)
        os.close(writer)

    def result(self):
        with open(self.reader, "rb") as reader:
            value, error = pickle.load(reader)
        os.waitpid(self.pid, 0)
        if error:
            raise error
        return value

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        os.close(self.reader)


class Mount:
    """A `vastfs mount --foreground`."""

    running = []  # noqa: RUF012

    def __init__(self, volume, point, *arguments):
        self.volume, self.point, self.arguments = os.path.abspath(volume), pathlib.Path(point).absolute(), arguments
        self.output = tempfile.TemporaryFile("a+")  # noqa: SIM115
        Mount.running.append(self)
        self.start()

    def start(self):
        line = [VASTFS, "mount", "--foreground", self.volume, self.point, *self.arguments]
        self.process = subprocess.Popen(line, stderr=self.output, cwd="/")
        eventually(self.answers)

    def answers(self):
        assert self.process.poll() is None, self.log()
        with contextlib.suppress(OSError):
            return os.statvfs(self.point) and is_mounted(self.point)

    def log(self):
        self.output.seek(0)
        return self.output.read()

    def stop(self):
        """Ends it cleanly, and returns its log."""
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log()
        return self.log()

    def kill(self):
        self.process.kill()
        self.process.wait()
        print(self.log(), file=sys.stderr)

    def remount(self):
        folder = os.getcwd()
        os.chdir("/")
        self.stop()
        self.start()
        os.chdir(folder)

    def memory_bytes(self, field="VmRSS"):
        status = pathlib.Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024
