"""Memory and disk do not grow with the work. FULL_SCALE in the environment raises the counts."""

import os
import shutil
from pathlib import Path

from driver import FULL_SCALE, MIB, Mount, disk_bytes, eventually, fails, shell


def test_a_large_file_is_written_and_read_in_bounded_memory():
    mount = Mount("volume", "mount")
    blocks = os.sysconf("SC_PHYS_PAGES") * 4096 // MIB + 1024 if FULL_SCALE else 512
    # Half of each block is noise, except that a file larger than memory must still fit on the disk.
    block = os.urandom(4096 if FULL_SCALE else MIB // 2).ljust(MIB - 8, b"x")
    with open("mount/file", "wb") as file:
        file.writelines(i.to_bytes(8) + block for i in range(blocks))
    assert mount.memory_bytes("VmHWM") < 200 * MIB
    mount.remount()
    with open("mount/file", "rb") as file:
        assert all(file.read(MIB) == i.to_bytes(8) + block for i in range(blocks))
    assert mount.memory_bytes("VmHWM") < 200 * MIB


def test_one_file_and_the_first_names_of_a_huge_folder_cost_little():
    mount, count = Mount("volume", "mount"), 1_000_000 if FULL_SCALE else 15_000
    for i in range(count):
        os.mknod(f"mount/file-{i}")
    mount.remount()

    def read_bytes():
        return int(Path(f"/proc/{mount.process.pid}/io").read_text().split()[1])

    memory, read = mount.memory_bytes(), read_bytes()
    os.stat("mount/file-7777")
    with os.scandir("mount") as names:
        assert next(names).name == "file-0"
    assert read_bytes() - read < MIB
    assert mount.memory_bytes() - memory < 16 * MIB
    assert shell("ls -f mount | wc -l") == f"{count + 2}\n"
    assert mount.memory_bytes() - memory < 100 * MIB


def test_memory_and_disk_come_back_after_rounds_of_making_and_deleting():
    mount, count = Mount("volume", "mount", "--super-large", "/"), 100_000 if FULL_SCALE else 1500
    memory = []
    for turn in range(5):
        os.mkdir("mount/user")
        for i in range(count):
            Path(f"mount/user/{turn}-{i}").write_bytes(os.urandom(4000))
        shutil.rmtree("mount/user")
        memory.append(mount.memory_bytes())
    assert memory[-1] < min(memory[1] + 48 * MIB, 256 * MIB), memory
    eventually(lambda: disk_bytes("volume/packs") < count * 1000)
    mount.stop()
    assert disk_bytes("volume") < 20 * MIB


if FULL_SCALE:

    def test_a_file_has_up_to_65000_links():
        Mount("volume", "mount")
        os.mknod("mount/0")
        for i in range(1, 65_000):
            os.link("mount/0", f"mount/{i}")
        with fails("EMLINK"):
            os.link("mount/0", "mount/more")
