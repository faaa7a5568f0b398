"""Fixtures for the tests that use a mount as programs do. `mod.rs` runs them, with VASTFS and VOLUME set.

They run in a mount namespace with a /dev of its own, so nothing that they mount, open up or log reaches the host.
"""

import os
import pathlib
import stat
import tempfile
import uuid

import pytest
from driver import CLONE_NEWNS, MNT_DETACH, VASTFS, Mount, call, shell, wait_until_unused

DEVICES = {"null": (1, 3), "zero": (1, 5), "random": (1, 8), "urandom": (1, 9), "fuse": (10, 229)}
DEVICES |= {"loop-control": (10, 237)} | {f"loop{number}": (7, number) for number in range(64)}


@pytest.fixture(scope="session", autouse=True)
def namespace():
    call("unshare", CLONE_NEWNS)
    shell("mount --make-rprivate /")
    # The namespace's copies would keep the mounts of other tests alive.
    for line in pathlib.Path("/proc/self/mounts").read_bytes().splitlines():
        _, point, kind, *_ = line.split()
        if kind == b"fuse.vastfs":
            call("umount2", point, MNT_DETACH, check=False)
    shell("mount -t tmpfs -o mode=755 devices /dev")
    os.umask(0)
    for name, number in DEVICES.items():
        os.mknod(f"/dev/{name}", stat.S_IFBLK | 0o600 if number[0] == 7 else stat.S_IFCHR | 0o666, os.makedev(*number))
    os.umask(0o022)
    os.symlink("/proc/self/fd", "/dev/fd")
    os.environ.pop("NOTIFY_SOCKET", None)


@pytest.fixture(autouse=True)
def scratch():
    """An empty working directory that every user may enter."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        os.chdir(folder)
        yield pathlib.Path(folder)
        os.chdir("/")
        for mount in Mount.running:
            mount.kill()
        Mount.running.clear()
        for line in reversed(pathlib.Path("/proc/self/mounts").read_text().splitlines()):
            if (point := line.split()[1]).startswith(folder + "/"):
                call("umount2", point.encode(), MNT_DETACH)
        wait_until_unused(folder)


@pytest.fixture
def mount(scratch):
    """VOLUME, in which /big is super-large. A test that makes it log a fault must say so."""
    mount = Mount(os.environ["VOLUME"], scratch / "mount")
    yield mount
    os.chdir("/")
    assert "ERROR" not in mount.stop()


@pytest.fixture
def home(mount):
    """A new user's folder, as the working directory."""
    folder = mount.point / "big" / uuid.uuid4().hex
    folder.mkdir()
    os.chdir(folder)
    return folder


@pytest.fixture
def other(mount, home, scratch):
    """The same folder as `home`, through a second mount."""
    second = Mount(mount.volume, scratch / "second")
    yield second.point / home.relative_to(mount.point)
    assert "ERROR" not in second.stop()


@pytest.fixture
def program(scratch):
    """A copy of vastfs that every user may run, first on the path."""
    shell(f"install -D '{VASTFS}' bin/vastfs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(scratch / "bin"), prepend=":")
        yield scratch / "bin/vastfs"
