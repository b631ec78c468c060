"""Submits each problem's reference as its own candidate. All should be correct at full precision.

python benchmarks/references.py PATH... [--size small] [--dtype bf16] [--backward] [--device cpu]
"""

import argparse
import time
from collections import Counter
from pathlib import Path

from reporting import run_benchmark

from warpsmith import WarpsmithError, load_problem
from warpsmith.data.candidate import Candidate
from warpsmith.data.loading import problem_paths
from warpsmith.evaluator import LocalEvaluator, Options


def outcome_of(path: Path, evaluator: LocalEvaluator, arguments: argparse.Namespace) -> tuple[str, str]:
    try:
        problem = load_problem(path, size=arguments.size, dtype=arguments.dtype, backward=arguments.backward)
        candidate = Candidate("itself", f"{problem.source}\nModelNew = Model\n")
        result = evaluator.submit(problem, candidate, Options(("eager",), arguments.timeout)).result()
    except WarpsmithError as error:
        return "not run", str(error)
    if (result.verdict, result.precision, result.weights_mapped) != ("correct", "full", True):
        return "FAILED", f"{result.verdict}: {result.reason}"
    skipped = [trial.name for trial in result.trials if trial.required and trial.outcome == "skipped"]
    detail = f"truth: {result.truth}" + (f"; skipped: {', '.join(skipped)}" if skipped else "")
    return ("marked", result.problem_flaw) if result.problem_flaw else ("correct", detail)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", help="problem files, or folders of them")
    parser.add_argument("--size", choices=["small", "full"], default="small")
    parser.add_argument("--dtype", default="fp32")
    parser.add_argument("--backward", action="store_true")
    parser.add_argument("--device")
    parser.add_argument("--timeout", type=float, default=600)
    arguments = parser.parse_args()

    counts: Counter[str] = Counter()
    with LocalEvaluator(arguments.device) as evaluator:
        for path in (path for name in arguments.paths for path in problem_paths(name)):
            start = time.monotonic()
            outcome, detail = outcome_of(path, evaluator, arguments)
            counts[outcome] += 1
            print(
                f"{outcome}\t{path.parent.name}/{path.stem}\t{time.monotonic() - start:.0f} s\t{detail!r}",
                flush=True,
            )
    print(f"{evaluator.target.name}, {arguments.size} size: {dict(counts)}")
    raise SystemExit(1 if counts["FAILED"] else 0)


if __name__ == "__main__":
    run_benchmark(main)
