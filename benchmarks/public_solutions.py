"""Judges solutions that KernelBench's leaderboard lists as correct, with the reason for each verdict.

python benchmarks/public_solutions.py LEADERBOARD/docs/assets [--count 36]

LEADERBOARD is a checkout of ScalingIntelligence/KernelBenchLeaderboard, which has its own problem sizes.
"""

import argparse
import json
import random
import re
from collections import Counter
from concurrent.futures import as_completed
from pathlib import Path

from reporting import run_benchmark

from warpsmith import WarpsmithError, load_problem
from warpsmith.data.extraction import read_candidate
from warpsmith.evaluator import LocalEvaluator, Options


def drawn(assets: Path, count: int) -> list[tuple[Path, Path]]:
    """Problems and a solution to each, the same in every run."""
    chance, pairs = random.Random(0), []
    for title, solutions in json.loads((assets / "data.json").read_text(encoding="utf-8")).items():
        if solutions and (numbers := re.match(r"Level (\d+): (\d+)_", title)):
            problem, solution = f"l{numbers[1]}_p{numbers[2]}.py", f"{chance.choice(solutions)['file']}.py"
            pairs.append((assets / "problems" / problem, assets / "solutions" / solution))
    chance.shuffle(pairs)
    return pairs[:count]


def judge(pairs: list[tuple[Path, Path]], device: str | None) -> Counter[str]:
    counts: Counter[str] = Counter()
    with LocalEvaluator(device) as evaluator:
        futures = [
            evaluator.submit(load_problem(problem), read_candidate(solution), Options(("eager",)))
            for problem, solution in pairs
        ]
        for future in as_completed(futures):
            try:
                result = future.result()
            except WarpsmithError as error:
                print(f"not run\t{error}", flush=True)
                continue
            counts[result.verdict.value] += 1
            theirs = f"KernelBench's check: {result.kernelbench_correct}"
            name = Path(result.candidate).stem
            print(result.verdict, result.problem, name, theirs, repr(result.reason), sep="\t", flush=True)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("assets", type=Path)
    parser.add_argument("--count", type=int, default=36)
    parser.add_argument("--device")
    arguments = parser.parse_args()
    print(dict(judge(drawn(arguments.assets, arguments.count), arguments.device)))


if __name__ == "__main__":
    run_benchmark(main)
