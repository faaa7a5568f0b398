#!/usr/bin/env python3
"""Overwrite and delete the files of a mounted folder for two minutes. `bench/space FOLDER churn` runs this."""

import json
import random
import subprocess
import sys
import time
from pathlib import Path

SECONDS = 120


def main(vastfs: str, volume: str, folder: Path, pid: str) -> None:
    def space() -> dict[str, int]:
        found: dict[str, int] = json.loads(subprocess.check_output([vastfs, "status", volume, "--json"]))["space"]
        return found

    def written() -> int:
        """What the mount has sent toward the disk, metadata included."""
        return int(Path("/proc", pid, "io").read_text().split("\nwrite_bytes:")[1].split()[0])

    sizes = {path: path.stat().st_size for path in sorted(folder.rglob("*")) if path.is_file()}
    paths, chance = list(sizes), random.Random(1)
    began, before, given, shares = time.monotonic(), written(), 0, []
    while time.monotonic() < began + SECONDS:
        until = time.monotonic() + 2
        while time.monotonic() < until:
            path = chance.choice(paths)
            if chance.random() < 0.3:
                path.unlink()
            # Random bytes, so that no saving hides garbage or writes.
            given += path.write_bytes(chance.randbytes(sizes[path]))
        now = space()
        shares.append(now["garbageBytes"] / max(now["storedBytes"], 1))
    print(
        f"churn: {given / 1e6:.0f} MB written over {sum(sizes.values()) / 1e6:.0f} MB; garbage {max(shares):.0%} at the"
        f" most, {sum(shares) / len(shares):.0%} on average; write amplification {(written() - before) / given:.1f}"
    )


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), sys.argv[4])
