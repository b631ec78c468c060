"""Measures every curated CUDA kernel at full size, beside eager and torch.compile.

python benchmarks/curated.py [PROBLEM ...] [--publish leaderboard/results]
"""

import argparse
import copy
from pathlib import Path

import torch
from direct_timing import measure, truth_of, with_tf32
from reporting import require_gpu, run_benchmark, write_published

from warpsmith import Problem, Result, load_problem
from warpsmith.data.library import curated_candidate
from warpsmith.data.loading import bundled_problems
from warpsmith.evaluator import LocalEvaluator, Options

BOTH = ("float32", "bfloat16")
DTYPES = {  # the others are measured in float32
    "cross_entropy": BOTH,
    "decode_layer": ("bfloat16",),
    "layer_norm_gelu": BOTH,
    "residual_rms_norm": BOTH,
    "rms_norm": BOTH,
    "rotary_embedding": BOTH,
    "swiglu": BOTH,
    "wide_softmax": BOTH,
}
COLUMNS = (
    *("problem", "dtype", "ms", "vs eager", "vs compile", "of the floor"),
    *("rms error", "eager's", "eager with TF32: ms (error)", "badges"),
)


@torch.no_grad()
def eager_with_tf32(problem: Problem) -> str:
    module = problem.execute()
    with torch.device("cuda:0"):
        model, inputs = module.Model(*module.get_init_inputs()).eval(), module.get_inputs()
    truth = truth_of(copy.deepcopy(model).double(), inputs)
    with with_tf32():
        return str(measure(lambda: model(*inputs), truth))


def row(problem: Problem, result: Result) -> str:
    assert result.speedup and result.floor and result.time_ms
    cells = [
        f"`{result.problem}`",
        result.dtype,
        f"{result.time_ms:.3f}",
        *(f"{result.speedup[name]:.2f}×" for name in ("eager", "compile")),
        f"{result.floor.ms / result.time_ms:.0%}",
        *(f"{error:.1e}" for error in (result.trials[0].rms_error, result.trials[0].reference_rms_error)),
        eager_with_tf32(problem) if result.floor.flops and result.dtype == "float32" else "",
        f"{len(result.badges)} of {sum(not trial.required for trial in result.trials)}",
    ]
    return f"| {' | '.join(cells)} |"


def measured(problems: list[Problem]) -> list[Result]:
    with LocalEvaluator("cuda:0") as evaluator:
        futures = [
            evaluator.submit(problem, curated_candidate(problem, "cuda"), Options(("eager", "compile")))
            for problem in problems
        ]
        return [future.result() for future in futures]


def publish(results: list[Result], folder: Path | None, kind: str) -> None:
    """Writes the clean results to the folder, if there is one. Exits if any failed or has a note."""
    clean = [result for result in results if result.eligible and not result.notes]
    if folder and clean:
        lines = (f"{result.model_dump_json()}\n" for result in clean)
        write_published(folder, kind, clean[0].environment.device, lines)
    faults = [
        f"{result.problem}: {fault}"
        for result in results
        for fault in [result.reason] * (not result.eligible) + result.notes
    ]
    if faults:
        raise SystemExit("\n".join(["These were not measured cleanly, and are not published.", *faults]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--publish", type=Path, metavar="DIR", help="write the results there, named after the GPU"
    )
    parser.add_argument("problems", nargs="*", help="by default, all that have a curated kernel")
    arguments = parser.parse_args()
    require_gpu()

    names = [x for x in bundled_problems() if curated_candidate(load_problem(x, size="full"), "cuda")]
    if unknown := [name for name in arguments.problems if name not in names]:
        parser.error(f"There is no curated kernel for {', '.join(unknown)}.")

    problems = [
        load_problem(name, size="full", dtype=dtype)
        for name in arguments.problems or names
        for dtype in DTYPES.get(name, ("float32",))
    ]
    results = measured(problems)
    print(f"{results[0].environment.device}\n| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for problem, result in zip(problems, results, strict=True):
        if result.eligible:
            print(row(problem, result))
    publish(results, arguments.publish, "curated")


if __name__ == "__main__":
    run_benchmark(main)
