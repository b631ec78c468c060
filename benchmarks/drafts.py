"""Measures the drafter against its targets, and exits 1 if it misses one.

python benchmarks/drafts.py [KERNELBENCH] [--parts core,coverage,small,speed] [--levels 1,2,3] [--publish DIR]

core      each bundled problem but a training step has a draft, within 15% of any curated kernel
coverage  counts the problems with a CUDA draft, which all of level 2 must have; it needs no GPU
small     every draft is correct at the small size; with --device cpu, the C++ ones
speed     problems 3, 6, 9, … of each level at full size, as geometric means over torch.compile
"""

import argparse
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from statistics import geometric_mean

from reporting import outcome, run_benchmark, some_of, write_published

from warpsmith import Problem, Result, WarpsmithError, load_problem
from warpsmith.data.candidate import Candidate
from warpsmith.data.library import curated_candidate
from warpsmith.data.loading import bundled_problems, problem_paths
from warpsmith.data.result import Baseline, Verdict
from warpsmith.evaluator import LocalEvaluator, Options
from warpsmith.generators.drafter import Drafter
from warpsmith.prompts import choose_language
from warpsmith.search.callbacks import SearchCallbacks
from warpsmith.search.config import SearchConfig
from warpsmith.search.loop import search
from warpsmith.store import Store
from warpsmith.store.published import published_line

PARTS = ("core", "coverage", "small", "speed")
DTYPES = {"decode_layer": "bfloat16"}  # the others are measured in float32
BASELINES: tuple[Baseline, ...] = ("eager", "compile")
MOST_OVER_CURATED = 1.15
LEAST_SPEEDUP = {"level 1": 1.4, "level 2, convolution": 1.6, "level 2, linear": 4.58, "level 3": 1.4}


class Printer(SearchCallbacks):
    def judged(self, result: Result) -> None:
        print(f"  {result.problem} {result.candidate}: {outcome(result)}", *result.notes, flush=True)

    def warned(self, text: str) -> None:
        print(f"  {text}", flush=True)


class Bench:
    """Each part returns whether it met its target."""

    def __init__(self, evaluator: LocalEvaluator, store: Store, levels: dict[int, list[Path]]) -> None:
        self.evaluator, self.store, self.levels = evaluator, store, levels
        self.language = choose_language(None, evaluator.target)
        self.measured: list[Result] = []

    def core(self) -> bool:
        problems = [load_problem(x, size="full", dtype=DTYPES.get(x, "float32")) for x in bundled_problems()]
        winners = self._winners(self._drafts("core", problems, (*BASELINES, "curated")))
        met = [self._meets_core(problem, winners.get(problem.id)) for problem in problems]
        return all(met)

    def coverage(self) -> bool:
        undrafted = Counter()
        with Drafter() as drafter:
            for level, paths in self.levels.items():
                for problem in (load_problem(path, size="full") for path in paths):
                    if reason := drafter.draft(problem, "cuda").reason:
                        print(f"  {problem.name}: {reason}", flush=True)
                        undrafted[level] += 1
                print(f"level {level}: {len(paths) - undrafted[level]} of {len(paths)} have a draft")
        return not undrafted[2]

    def small(self) -> bool:
        problems = [load_problem(path, size="small") for paths in self.levels.values() for path in paths]
        results = self._drafts("small", list(filter(self._is_sound, problems)), ("eager",))
        counts = Counter(f"{each.verdict} ({each.precision or 'no'} precision)" for each in results)
        print(f"{len(results)} drafts: " + ", ".join(f"{count} {kind}" for kind, count in counts.items()))
        print(f"{sum(any(build.fallback for build in each.builds) for each in results)} needed a stock build")
        return bool(results) and all(result.verdict is Verdict.CORRECT for result in results)

    def speed(self) -> bool:
        speedups: dict[str, list[float]] = defaultdict(list)
        for level, paths in self.levels.items():
            chosen = [load_problem(x, size="full") for x in paths if int(x.name.split("_")[0]) % 3 == 0]
            sound = list(filter(self._is_sound, chosen))
            winners = self._winners(self._drafts(f"speed-{level}", sound, BASELINES))
            for problem in sound:
                speedups[self._group(level, problem)].append(self._speedup(problem, winners.get(problem.id)))
        for group, ratios in speedups.items():
            spread = f"{len(ratios)} problems, {min(ratios):.2f}× to {max(ratios):.2f}×"
            print(f"{group}: {geometric_mean(ratios):.2f}× torch.compile ({spread})")
        return all(geometric_mean(ratios) >= LEAST_SPEEDUP[group] for group, ratios in speedups.items())

    def _meets_core(self, problem: Problem, result: Result | None) -> bool:
        if result is None or not result.speedup:
            print(f"{problem.name} has no draft at full precision")
            return problem.backward  # the drafter writes no backward pass
        if not curated_candidate(problem, self.evaluator.target.type):
            print(f"{problem.name} has no curated kernel, and is {result.speedup['eager']:.2f}× eager")
            return True
        if "curated" not in result.speedup:
            print(f"{problem.name} was not timed beside its curated kernel")
            return False
        share = 1 / result.speedup["curated"]
        print(f"{problem.name} takes {share:.1%} of the curated kernel's time")
        return share <= MOST_OVER_CURATED

    def _is_sound(self, problem: Problem) -> bool:
        try:
            flaw = self.evaluator.survey(problem, self.language).flaw
        except WarpsmithError as error:
            flaw = str(error)
        if flaw:
            print(f"  {problem.name} is left out: {flaw}", flush=True)
        return not flaw

    def _group(self, level: int, problem: Problem) -> str:
        convolves = any(
            x.name.startswith("conv") for x in self.evaluator.survey(problem, self.language).operators
        )
        return f"level {level}" + (", convolution" if convolves else ", linear") * (level == 2)

    def _speedup(self, problem: Problem, result: Result | None) -> float:
        if result is None:
            print(f"  {problem.name} has no draft at full precision, and counts at eager's speed")
            eager = Candidate("eager", f"{problem.source}\nModelNew = Model\n")
            result = self.evaluator.submit(problem, eager, Options(BASELINES)).result()
        if not result.speedup or "compile" not in result.speedup:
            raise WarpsmithError(f"{problem.name} was not timed beside torch.compile: {result.notes}")
        if result.speedup["compile"] < 1:
            print(f"  {problem.name} loses: {result.speedup['compile']:.2f}× torch.compile")
        return result.speedup["compile"]

    def _drafts(self, part: str, problems: list[Problem], baselines: tuple[Baseline, ...]) -> list[Result]:
        config = SearchConfig(self.language, run=f"drafts-{part}", options=Options(baselines))
        return search(problems, config, None, self.evaluator, self.store, Printer())

    def _winners(self, results: list[Result]) -> dict[str, Result]:
        """At full precision. Of several drafts, the one that won has been measured afresh."""
        full = [result for result in results if result.eligible and result.precision == "full"]
        full.sort(key=lambda result: bool(result.origin and result.origin.remeasures))
        winners = {result.problem_id: result for result in full}
        self.measured += winners.values()
        return winners


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kernelbench", nargs="?", type=Path, help="a checkout; without one, only `core` runs")
    parser.add_argument("--parts", type=some_of(PARTS), help="some of those above")
    parser.add_argument("--levels", type=lambda text: list(map(int, text.split(","))), default=[1, 2, 3])
    parser.add_argument("--device", help="by default, the GPU")
    parser.add_argument("--home", type=Path, metavar="DIR", help="keep a store there, and resume from it")
    parser.add_argument("--publish", type=Path, metavar="DIR", help="write the results of `core` and `speed`")
    arguments = parser.parse_args()
    parts = arguments.parts or (PARTS if arguments.kernelbench else ["core"])
    if parts != ["core"] and not arguments.kernelbench:
        parser.error("every part but `core` needs KERNELBENCH")
    folder = arguments.kernelbench
    for given in filter(None, (folder, arguments.publish)):
        if not given.is_dir():
            parser.error(f"{given} is not a folder")
    folders = (
        {level: next(folder.glob(f"**/level{level}"), None) for level in arguments.levels} if folder else {}
    )
    if None in folders.values():
        parser.error(f"{folder} lacks one of the levels {arguments.levels}")
    levels = {level: problem_paths(found) for level, found in folders.items()}

    with (
        tempfile.TemporaryDirectory() as scratch,
        Store(arguments.home or scratch) as store,
        LocalEvaluator(arguments.device) as evaluator,
    ):
        if evaluator.target.type == "cpu" and {"core", "speed"} & set(parts):
            raise WarpsmithError("The parts `core` and `speed` need a GPU.")
        print(evaluator.target.name)
        missed = []
        for part in parts:
            bench = Bench(evaluator, store, levels)
            if not getattr(bench, part)():
                missed.append(part)
            if arguments.publish and bench.measured:
                lines = (published_line(result, store) for result in bench.measured)
                write_published(arguments.publish, f"drafts-{part}", evaluator.target.name, lines)
    if missed:
        raise SystemExit(f"Missed: {', '.join(missed)}.")


if __name__ == "__main__":
    run_benchmark(main)
