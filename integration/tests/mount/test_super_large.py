"""Super-large directories, as tools meet them."""

import os
from pathlib import Path

from driver import VASTFS, Mount, fails, opened, shell


def test_listing_fails_and_hides_nobody(mount, home):
    for _ in range(2):
        with fails("EOPNOTSUPP"):
            os.listdir(home.parent)
        assert "Operation not supported" in shell("ls ..", status=2)
        shell("echo text >> file; ls file")
        mount.remount()
    assert Path("file").read_text() == "text\ntext\n"
    assert "/big is super-large" in mount.log() and "vastfs scan" in mount.log()


def test_it_can_be_entered_opened_and_synced(home):
    before = home.parent.stat()
    with opened(home.parent, os.O_RDONLY) as big:
        os.mkdir(f"{home.name}.new", dir_fd=big)
        os.fsync(big)
    assert (home.parent.stat().st_nlink, home.parent.stat().st_mtime_ns) == (1, before.st_mtime_ns)


def test_mkdir_of_a_user_who_exists_changes_nothing(mount, home):
    shell("chown 5001:5001 .; chmod 700 .")
    os.chdir("/")
    mount.remount()
    with fails("EEXIST"):
        home.mkdir()
    assert shell(f"stat -c '%u %a' {home}") == "5001 700\n"


def test_rsync_deletes_no_user_from_a_copy(mount, home, scratch):
    shell(f"mkdir -p {scratch}/copy/big; cp -a {home} {scratch}/copy/big")
    assert "Operation not supported" in shell(f"rsync -a --delete {mount.point}/ {scratch}/copy/", status=23)
    assert (scratch / "copy/big" / home.name).is_dir()


def test_editors_work_on_a_file_directly_inside():
    mount = Mount("volume", "mount", "--super-large", "/")
    shell("""echo one > source; rsync source mount/file; cd mount; sed -i s/one/two/ file; echo three >> file
        vim.tiny -u NONE -i NONE -N -e -s -c 'set backupcopy=no' -c 's/three/four/' -c wq file""")
    assert Path("mount/file").read_text() == "two\nfour\n"
    assert shell(f"'{VASTFS}' scan {mount.volume} /") == "file\n"


def test_several_may_nest_and_none_can_be_moved():
    paths = ["/", "/a/b", "/a/b/c/d"]
    mount = Mount("volume", "mount", *(f"--super-large={path}" for path in paths))
    mount.arguments = []
    for path in paths:
        shell(f"mkdir mount{path}/user; touch mount{path}/user/file")
    mount.remount()
    for path in paths:
        assert os.listdir(f"mount{path}/user") == ["file"]
        with fails("EOPNOTSUPP"):
            os.listdir(f"mount{path}")
    assert os.listdir("mount/a/b/c") == ["d"]
    for refused in [lambda: os.rename("mount/a", "mount/z"), lambda: os.rmdir("mount/a/b/c/d")]:
        with fails("EBUSY"):
            refused()


def test_settings_that_disagree_stop_the_mount():
    mount = Mount("volume", "mount")
    shell("mkdir -p mount/full/user mount/empty")
    mount.stop()
    refusal = shell(f"'{VASTFS}' mount volume mount --super-large /full", status=1)
    assert "vastfs convert volume /full --to super-large" in refusal
    Mount("volume", "mount", "--super-large", "/empty")
    assert os.listdir("mount/full") == ["user"]
    with fails("EOPNOTSUPP"):
        os.listdir("mount/empty")
