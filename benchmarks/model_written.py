"""Measures each bundled problem's model-written kernel at full size, beside eager and torch.compile.

python benchmarks/model_written.py [PROBLEM ...] [--publish leaderboard/results]
"""

import argparse
from pathlib import Path

from curated import DTYPES, publish
from reporting import outcome, require_gpu, run_benchmark

from warpsmith import load_problem
from warpsmith.data.candidate import Candidate
from warpsmith.data.library import MODEL_WRITTEN_LABEL, generated_folder
from warpsmith.data.loading import bundled_problems
from warpsmith.evaluator import LocalEvaluator, Options
from warpsmith.text import read_text


def kernel_for(name: str) -> Candidate:
    relative = f"model_written/{name}.py"
    return Candidate(f"generated/{relative}", read_text(generated_folder() / relative), MODEL_WRITTEN_LABEL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", nargs="*", help="by default, all the bundled ones")
    parser.add_argument("--publish", type=Path, metavar="DIR", help="write the results there")
    arguments = parser.parse_args()
    require_gpu()
    if unknown := set(arguments.problems) - set(bundled_problems()):
        parser.error(f"{min(unknown)} is not a bundled problem.")

    problems = [
        load_problem(name, size="full", dtype=DTYPES.get(name, ("float32",))[0])
        for name in arguments.problems or bundled_problems()
    ]
    results = []
    with LocalEvaluator("cuda:0") as evaluator:
        options = Options(("eager", "compile"))
        for future in [evaluator.submit(problem, kernel_for(problem.name), options) for problem in problems]:
            results.append(result := future.result())
            print(f"{result.problem}: {outcome(result)}", flush=True)
    publish(results, arguments.publish, MODEL_WRITTEN_LABEL)


if __name__ == "__main__":
    run_benchmark(main)
