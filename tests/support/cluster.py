"""A real Ray cluster on loopback, whose nodes can be killed."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from warpsmith.cluster.connection import loopback_environment
from warpsmith.evaluator.sandbox.usage import descendants

from .processes import eventually

# Ray's Python processes load it at their start. It stops, and notes, whatever would leave this machine.
WATCHDOG = """
import sys

def watch(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto", "socket.bind") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", "localhost", "::1"):
        with open({log!r}, "a") as log:
            print(event, repr(host), sys.argv[:1], file=log)
        raise OSError("only loopback")

sys.addaudithook(watch)
"""
TWO_NODES = """
import sys
from ray.cluster_utils import Cluster

cluster = Cluster(True, head_node_args={"include_dashboard": False})
nodes = cluster.head_node, cluster.add_node()
print(cluster.address, *(node.all_processes["raylet"][0].process.pid for node in nodes), flush=True)
sys.stdin.read()
cluster.shutdown()
"""


def watched_variables(folder):
    """And the file in which addresses other than loopback are noted."""
    (folder / "sitecustomize.py").write_text(WATCHDOG.format(log=str(log := folder / "outside")))
    log.touch()
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}, log


def process_named(prefix, raylet):
    for pid in descendants(raylet):
        with suppress(OSError):
            if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(prefix):
                return pid
    return None


class Cluster:
    """A head and a worker, with a core each."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True)
        folder = Path(self._folder.name)
        watched, self.outside = watched_variables(folder)
        self.variables = loopback_environment(folder) | watched
        self._process = subprocess.Popen(
            [sys.executable, "-c", TWO_NODES],
            env=os.environ | self.variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.address, *raylets = self._process.stdout.readline().split()
        self._head, self._worker = map(int, raylets)

    @contextmanager
    def head_stalled(self):
        """Stops the task that holds the head's core, so that the rest must go to the worker."""
        task = eventually(lambda: process_named(b"ray::_on_", self._head))
        os.kill(task, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(task, signal.SIGCONT)

    def worker_is_evaluating(self):
        return process_named(b"ray::_on_device", self._worker) is not None

    def kill_worker(self):
        """As a power cut would."""
        for pid in [self._worker, *descendants(self._worker)]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()
        self._folder.cleanup()
