"""Judges five language models' public kernels for KernelBench level 2's problems 3, 6, … 99.

python benchmarks/public_kernels.py FORK ADAEXPLORE [--problems 6,9] [--home DIR] [--publish DIR]

FORK is a checkout of yenhao-huang/KernelBench at 62472a6, and ADAEXPLORE one of StigLidu/AdaExplore at
c36637c. Each kernel is judged on its own checkout's problem. What is published has none of their code.
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from reporting import require_gpu, run_benchmark, write_published

from warpsmith import Result, WarpsmithError, load_problem
from warpsmith.data.summary import Summary
from warpsmith.evaluator import LocalEvaluator, Options
from warpsmith.kernelbench.folders import KernelFile, RunFolder
from warpsmith.kernelbench.judging import Judging
from warpsmith.kernelbench.scores import differences
from warpsmith.leaderboard.attempts import attempts_by_track
from warpsmith.leaderboard.standings import THRESHOLDS, comparisons
from warpsmith.store import Store
from warpsmith.store.published import measurements_line

FORK_RUNS = {
    "GPT-5.5": "codex_gpt55_retime_l2",
    "DeepSeek V4 Pro": "openrouter_deepseek_v4_pro_leaderboard_l2",
    "Gemma 4 26B": "gemma4_retime_l2",
    "Qwen3.6 35B": "qwen36_retime_l2",
}
FORK_PROBLEMS = range(5, 100)  # the others are in none of its runs
ADAEXPLORE_STEPS = 200
SECONDS = 30  # for all of a kernel's calls, where the references take milliseconds
TRITON_SECONDS = 360  # Triton compiles and tunes within the first call


class PublicRun(NamedTuple):
    label: str
    checkout: Path
    folder: RunFolder
    steps: int = 1
    seconds: int = SECONDS


def public_runs(fork: Path, adaexplore: Path, numbers: list[int]) -> list[PublicRun]:
    def folder(path: Path, level: Path, name: str, tried: list[int]) -> RunFolder:
        if not (path.is_dir() and level.is_dir()):
            raise WarpsmithError(f"{path} or {level} is not a folder.")
        problems = {number: next(level.glob(f"{number}_*.py")) for number in tried}
        files = {KernelFile(number, 0): path / name.format(number) for number in tried}
        # A run has no file where the reply held no code, and an empty reply gets that verdict.
        kernels = {k: file if os.path.lexists(file) else Path(os.devnull) for k, file in files.items()}
        if broken := next((file for file in kernels.values() if not file.exists()), None):
            raise WarpsmithError(f"{broken} links to a file that is missing: check out all of runs/.")
        return RunFolder(path, 2, problems, kernels)

    name, tried = "level_2_problem_{}_sample_0_kernel.py", [n for n in numbers if n in FORK_PROBLEMS]
    runs = [
        PublicRun(label, fork, folder(fork / "runs" / run, fork / "KernelBench/level2", name, tried))
        for label, run in FORK_RUNS.items()
    ]
    saved, level = "results/saved_kernels/kernelbench/level2", "datasets/KernelBench/level2"
    best = folder(adaexplore / saved, adaexplore / level, "{}.py", numbers)
    return [*runs, PublicRun("AdaExplore", adaexplore, best, ADAEXPLORE_STEPS, TRITON_SECONDS)]


def judge(run: PublicRun, size: str, evaluator: LocalEvaluator, store: Store) -> list[Result]:
    """Judges a run, and prints each kernel on which the two checks differ."""
    problems = {number: load_problem(path, size=size) for number, path in run.folder.problems.items()}
    judging = Judging(run.folder, problems, run.label, Options(("eager",), run.seconds), evaluator, store)
    for _, result in judging.evaluate(lambda: None):
        print(f"{run.label}, {result.problem}: {result.verdict}", flush=True)
    for sample in judging.untimed():
        judging.time_unchecked(sample)
    judged = judging.finish()
    for sample, reason in differences(judged):
        print(f"  problem {sample.problem} ({judged[sample].result.id}): {reason}")
    return [as_published(each.result, run) for each in judged.values()]


def as_published(result: Result, run: PublicRun) -> Result:
    """Returns a result with its run's budget, and its file's path within the checkout."""
    assert result.origin
    path = Path(result.candidate)
    name = path.relative_to(run.checkout).as_posix() if path.is_relative_to(run.checkout) else "no file"
    origin = result.origin.model_copy(update={"round": run.steps, "rounds": run.steps})
    return result.model_copy(update={"candidate": name, "origin": origin})


def print_scores(results: list[Result]) -> None:
    at_0, at_1 = THRESHOLDS.index(0), THRESHOLDS.index(1)
    for track, attempts in attempts_by_track(list(map(Summary.of, results))).items():
        if track.precision == "full" and (comparison := next(comparisons(attempts, "full"), None)):
            print(f"{track.device}, {len(comparison.problems)} problems; KernelBench's check, and then ours")
            for each in comparison.standings:
                checks = each.kernelbench_fast or [], each.fast
                solved, fast = (" and ".join(f"{c[p].value:.0%}" for c in checks) for p in (at_0, at_1))
                print(f"  {each.generator.name}: solved {solved}; fast_1 {fast}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("fork", type=Path)
    parser.add_argument("adaexplore", type=Path)
    parser.add_argument("--problems", type=lambda text: list(map(int, text.split(","))), help="only these")
    parser.add_argument("--size", choices=("full", "small"), default="full")
    parser.add_argument("--device", help="by default, the GPU")
    parser.add_argument("--home", type=Path, metavar="DIR", help="keep a store there, and resume from it")
    parser.add_argument("--publish", type=Path, metavar="DIR", help="write the measurements there")
    arguments = parser.parse_args()
    if arguments.publish:
        require_gpu("--publish")
    numbers = arguments.problems or list(range(3, 100, 3))
    if not all(1 <= number <= 100 for number in numbers):
        parser.error("the problems are numbered from 1 to 100")
    runs = public_runs(arguments.fork, arguments.adaexplore, numbers)
    with (
        tempfile.TemporaryDirectory() as scratch,
        Store(arguments.home or scratch) as store,
        LocalEvaluator(arguments.device) as evaluator,
    ):
        results = [result for run in runs for result in judge(run, arguments.size, evaluator, store)]
        print_scores(results)
        if arguments.publish:
            lines = (measurements_line(result, store) for result in results if result.verdict.is_scored)
            write_published(arguments.publish, "public", evaluator.target.name, lines)


if __name__ == "__main__":
    run_benchmark(main)
