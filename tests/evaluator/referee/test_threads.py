"""On a CPU, torch's workers cannot share the main thread's core, and a candidate's own threads stay free."""

import os

import pytest
import torch

from warpsmith.data.candidate import Candidate
from warpsmith.evaluator import LocalEvaluator

from support import gallery

COUNTS_CORES = """
import os, threading

own = threading.Thread(target=threading.Event().wait, daemon=True)
own.start()

class ModelNew(Model):
    def forward(self, x):
        cores = {int(each): len(os.sched_getaffinity(int(each))) for each in os.listdir("/proc/self/task")}
        main = cores.pop(threading.get_native_id())
        raise ValueError((main, cores.pop(own.native_id), set(cores.values())))
"""


@pytest.mark.skipif(torch.get_num_threads() < 2, reason="torch has one thread.")
def test_only_torchs_workers_give_up_a_core():
    problem, cores = gallery.problem(), len(os.sched_getaffinity(0))
    with LocalEvaluator("cpu") as evaluator:
        result = gallery.judge_with(evaluator)(Candidate("counts", problem.source + COUNTS_CORES), problem)
    if "namespaces" not in result.environment.sandbox:
        pytest.skip("Without a PID namespace, the sandbox ignores a thread's affinity.")
    assert f"ValueError: {(cores, cores, {cores - 1})}" in result.reason
