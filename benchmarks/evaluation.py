"""How long a new candidate takes from file to verdict, alone and in batches.

python benchmarks/evaluation.py [--batches 32] [--device cpu]
"""

import argparse
import os
import re
import secrets
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from reporting import run_benchmark

from warpsmith import load_problem
from warpsmith.data.candidate import Candidate
from warpsmith.data.extraction import read_candidate
from warpsmith.data.library import default_candidate
from warpsmith.evaluator import LocalEvaluator, Options
from warpsmith.store import Store
from warpsmith.store.batch import evaluate_all

BUSY_COLUMNS = (1, 2, 3, 6, 7)  # of /proc/stat: user, nice, system and interrupts
TYPICAL = Path(__file__).with_name("typical_candidate.py")
PROBLEMS = {"cuda": "linear_group_norm_leaky_relu", "cpu": "group_norm"}


def never_seen(candidate: Candidate) -> Candidate:
    """Another comment in its C++ misses every cache."""
    assert candidate.source
    return replace(
        candidate, source=candidate.source.replace("#include", f"// {secrets.token_hex(8)}\n#include", 1)
    )


def resident_mib() -> float:
    found = re.search(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) / 1024


def busy_seconds() -> float:
    """Of the cores that this process may use, whoever used them."""
    rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
    ours = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    ticks = sum(int(row[column]) for row in rows if row[0] in ours for column in BUSY_COLUMNS)
    return ticks / os.sysconf("SC_CLK_TCK")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[32], help="sizes, such as 20 200")
    parser.add_argument("--device")
    arguments = parser.parse_args()

    with (
        tempfile.TemporaryDirectory() as home,
        Store(home) as store,
        LocalEvaluator(arguments.device) as evaluator,
    ):
        problem = load_problem(PROBLEMS[evaluator.target.type], device=arguments.device)
        on_gpu = evaluator.target.type == "cuda"
        candidate = (
            read_candidate(TYPICAL) if on_gpu else default_candidate(problem, "cpu", None, library=True)
        )

        def seconds_each(count: int) -> float:
            entries = [(problem, never_seen(candidate)) for _ in range(count)]
            start = time.monotonic()
            for result in evaluate_all(entries, Options(), evaluator, store):
                if not result.eligible or any(build.cached for build in result.builds):
                    raise SystemExit(f"Not a new, eligible candidate: {result.reason}")
            return (time.monotonic() - start) / count

        print(f"{problem.name}, {problem.size} size, on {evaluator.target.name}")
        print(f"first candidate, with the problem cold: {seconds_each(1):.1f} s")
        alone = sorted(seconds_each(1) for _ in range(3))
        print(f"one new candidate, problem warm: {alone[1]:.2f} s (median of 3; at most {alone[2]:.2f})")
        batches = []
        for count in arguments.batches:
            before = busy_seconds()
            batches.append((count, seconds_each(count), (busy_seconds() - before) / count, resident_mib()))
    _, first_seconds, _, first_memory = batches[0]
    for count, seconds, cpu_seconds, memory in batches:
        print(
            f"batch of {count}: {seconds:.2f} s and {cpu_seconds:.1f} CPU seconds each, "
            f"coordinator at {memory:.0f} MiB "
            f"({seconds / first_seconds:.2f}× and {memory / first_memory:.2f}× the first batch's)"
        )


if __name__ == "__main__":
    run_benchmark(main)
