"""Measures a process tree against the limits.

Rlimits cannot do this, because CUDA reserves terabytes of addresses.
"""

import os
import re
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from .. import limits

SPAWN_SECONDS = 0.1  # enough for a child to start its program, even on a busy machine


def exceeded_limit(scratch: Path, output_bytes: int, memory: int) -> str | None:
    """Returns the limit that this process's descendants are over, in words, or None."""
    processes = descendants(os.getpid())
    if len(processes) > limits.PROCESSES:
        return f"{limits.PROCESSES} processes"
    if sum(_status(pid)["Threads"] for pid in processes) > limits.THREADS:
        return f"{limits.THREADS} threads"
    if output_bytes > limits.OUTPUT_BYTES:
        return f"{limits.OUTPUT_BYTES >> 20} MiB of printed output"
    if _unlinked_bytes(processes) > memory or maps_more_than(os.getpid(), memory):
        return f"{memory / 2**30:.1f} GiB of memory"
    if _disk_use(scratch) >= limits.DISK_BYTES:
        return f"{limits.DISK_BYTES >> 30} GiB of files"
    return None


def maps_more_than(root: int, memory: int) -> bool:
    """Returns whether a process's descendants have more than `memory` bytes in use.

    Until a new child starts its program, it shows all of its parent's memory as its own. So an excess
    counts only if one process has it alone, or if it lasts.
    """

    def sizes() -> list[int]:
        return [_mapped_bytes(_status(pid)) for pid in descendants(root)]

    first = sizes()
    if max(first, default=0) <= memory < sum(first):
        time.sleep(SPAWN_SECONDS)
        return sum(sizes()) > memory
    return sum(first) > memory


def is_starved(pid: int) -> bool:
    """Returns whether a process and its descendants wait for a core, and together get less than half of one.

    Neither sleeping nor starting busy processes of its own makes a candidate look so.
    """
    before = _scheduled_nanoseconds(pid)
    time.sleep(1)
    spent = _scheduled_nanoseconds(pid) - before
    ran, waited = (sum(x for (_, kind), x in spent.items() if kind == each) for each in ("ran", "waited"))
    return ran < 0.5e9 < waited


def _scheduled_nanoseconds(root: int) -> Counter[tuple[str, str]]:
    times: Counter[tuple[str, str]] = Counter()
    for pid in (root, *descendants(root)):
        for task in Path(f"/proc/{pid}/task").glob("*"):
            with suppress(OSError):
                ran, waited, _ = map(int, (task / "schedstat").read_text().split())
                times.update({(task.name, "ran"): ran, (task.name, "waited"): waited})
    return times


def descendants(root: int) -> list[int]:
    found = [root]
    for pid in found:
        with suppress(OSError):  # it may exit at any moment
            for task in Path(f"/proc/{pid}/task").iterdir():
                found += map(int, (task / "children").read_text().split())
    return found[1:]


def _status(pid: int) -> Counter[str]:
    with suppress(OSError):
        text = Path(f"/proc/{pid}/status").read_text(errors="replace")
        return Counter(
            {name: int(value) for name, value in re.findall(r"^(\w+):\s+(\d+)", text, re.MULTILINE)}
        )
    return Counter()


def _mapped_bytes(status: Counter[str]) -> int:
    """Returns the memory that a process has in use, without its libraries."""
    if "RssAnon" not in status:  # gVisor gives only the total, and the size of the private mappings
        return min(status["VmRSS"], status["VmData"]) << 10
    return (status["RssAnon"] + status["RssShmem"] + status["VmSwap"]) << 10


def _unlinked_bytes(processes: list[int]) -> int:
    """Returns the bytes in open memory files and deleted files, which no folder or mapping need show."""
    sizes = {}
    for pid in processes:
        with suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    if not (status := descriptor.stat()).st_nlink:
                        sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


def _disk_use(folder: Path) -> int:
    total = 0
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            with suppress(OSError):
                total += max(Path(parent, name).lstat().st_blocks * 512, 1 << 16)  # empty ones count too
        if total >= limits.DISK_BYTES:
            break
    return total
