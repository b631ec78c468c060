"""Keeps OpenMP's workers off the main thread's core while a call is timed on a CPU.

In a virtual machine, Linux may wake a worker on the core of the thread that woke it, though another is idle.
The two then take turns at every barrier, and a call takes several times as long, for many calls on end.
"""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch

from ..sandbox.libc import call

PARALLEL_ELEMENTS = 1 << 17  # enough for torch to use its threads


def start_workers() -> list[int]:
    """Starts torch's threads and returns their ids. Call it before a candidate can start any of its own."""
    torch.ones(PARALLEL_ELEMENTS)
    threads = (int(task.name) for task in Path("/proc/self/task").iterdir())
    return [thread for thread in threads if thread != threading.get_native_id()]


def keep_apart(workers: Sequence[int]) -> None:
    """Lets the workers run on any of this thread's cores but the one that it is on."""
    if workers and (others := os.sched_getaffinity(0) - {call("sched_getcpu")}):
        for worker in workers:
            with suppress(ProcessLookupError):  # OpenMP ends those that a smaller team leaves over
                os.sched_setaffinity(worker, others)
