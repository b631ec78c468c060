"""A process tree's memory is not counted twice while it starts a program."""

import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from warpsmith.evaluator.sandbox import usage

from support.processes import eventually

MIB = 1 << 20
# Its child cannot start `true` until someone opens the pipe.
HOLDER = f"""
import os, sys, time
held = b"1" * {100 * MIB}
os.posix_spawnp("true", ["true"], {{}}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, sys.argv[1], os.O_RDONLY, 0)])
os.wait()
time.sleep(600)
"""


@pytest.fixture
def spawning(tmp_path):
    """The root of a tree that holds 100 MiB and is starting a program, and a function that lets it start."""
    os.mkfifo(pipe := tmp_path / "pipe")
    command = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", HOLDER, pipe]
    with subprocess.Popen(command, start_new_session=True) as root:

        def release(seconds):
            pipe.open("w").close()
            assert eventually(lambda: len(usage.descendants(root.pid)) == 1)

        try:
            assert eventually(lambda: len(usage.descendants(root.pid)) == 2)
            yield root.pid, release
        finally:
            os.killpg(root.pid, signal.SIGKILL)


@pytest.mark.parametrize(("limit", "is_over"), [(150 * MIB, False), (50 * MIB, True)])
def test_starting_a_program_does_not_double_the_memory(spawning, monkeypatch, limit, is_over):
    root, release = spawning
    monkeypatch.setattr(usage, "time", SimpleNamespace(sleep=release))
    assert usage.maps_more_than(root, limit) == is_over


def test_excess_that_lasts_counts_though_no_process_has_it_alone(spawning):
    root, _ = spawning
    assert usage.maps_more_than(root, 150 * MIB)
