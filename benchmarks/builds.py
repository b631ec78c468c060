"""Measures the fast build path against the stock one, on folders of real candidates.

    python benchmarks/builds.py FOLDER... [--timed 20] [--surveyed 200] [--compared 30]

docs/builds.md gives the method and the results. It needs nvcc, but no GPU.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import chdir
from itertools import repeat
from multiprocessing import get_context
from pathlib import Path

from build_corpus import File, read_folder, sample
from reporting import run_benchmark

from warpsmith.evaluator import Options, limits
from warpsmith.evaluator.build.compiler import expose
from warpsmith.evaluator.build.fast.attempt import NeedsStock, fast_build
from warpsmith.evaluator.build.toolchain import Toolchain
from warpsmith.evaluator.context import EvaluatorContext
from warpsmith.evaluator.devices.discovery import targets
from warpsmith.evaluator.ipc.messages import BuildRequest, Built
from warpsmith.evaluator.sandbox.client import search_path
from warpsmith.text import digest

# nvcc names what is private to a file after the file's path and content.
FILE_HASH = re.compile(r"(_INTERNAL_|_GLOBAL__N__)\w+?_cu_[0-9a-f]{8}(_\d+)?")
FUNCTION = re.compile(r"^(?:\.\w+ )*\.(?:entry|func)\b[^;{]*\{.*?^\}$", re.MULTILINE | re.DOTALL)


class Benchmark:
    def __init__(self, context: EvaluatorContext, jobs: int, stock_results: Path) -> None:
        self._context, self._builder = context, context.builder
        self._jobs = jobs
        self._stock_results = stock_results

    def prepare(self) -> None:
        self._context.spawn_prebuild().close()  # the zygote's own start is no part of it
        start = time.monotonic()
        self._builder.runtime.ensure()
        if self._builder.runtime.failure:
            raise SystemExit(f"The fast path could not be prepared: {self._builder.runtime.failure}")
        print(f"One-time preparation: {time.monotonic() - start:.1f} s")

    def time_builds(self, files: list[File]) -> None:
        files = list(
            {file.requests[0].model_dump_json(): file for file in files}.values()
        )  # a twin is not cold

        def pair(file: File) -> tuple[float, float]:
            fast = self._builder.build(file.requests[0], Options())[1]
            built, stock = self._builder.build(file.requests[0], Options(stock_build=True))
            self._stock_result(file.requests[0]).write_text(built.model_dump_json())
            return fast.seconds, stock.seconds

        with ThreadPoolExecutor(max(1, self._jobs // 2)) as threads:  # a build runs two compilers
            fast, stock = zip(*threads.map(pair, files), strict=True)
        print(f"Cold build of {len(files)} CUDA candidates, median (range):")
        for name, seconds in (("fast", fast), ("stock", stock)):
            print(f"  {name} {statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})")
        print(f"  {statistics.median(stock) / statistics.median(fast):.1f} times faster")

    def survey(self, files: list[File]) -> None:
        outcomes = iter(self._attempts([request for file in files for request in file.requests]))
        reasons: Counter[str] = Counter()
        for file in files:
            own = [next(outcomes) for _ in file.requests]
            if not own:
                reasons["its arguments to load_inline cannot be read without running it"] += 1
            elif missed := [built for built in own if built.library is None]:
                reasons[missed[0].fallback or f"refused: {missed[0].diagnostics.splitlines()[0]}"] += 1
        fast = len(files) - reasons.total()
        print(f"Built by the fast path: {fast} of {len(files)} correct files ({fast / len(files):.1%})")
        for reason, count in reasons.most_common():
            print(f"  {count} {reason}")

    def compare(self, files: list[File]) -> None:
        requests = [file.requests[0] for file in files]
        with ThreadPoolExecutor(max(1, self._jobs // 2)) as threads:
            stock_builds = list(threads.map(self._stock, requests))
        counts: Counter[str] = Counter()
        for file, fast, stock in zip(files, self._attempts(requests), stock_builds, strict=True):
            counts[finding := self._finding(fast, stock)] += 1
            if finding.startswith("DISAGREE"):
                print(f"  {file.path}: {finding}")
        print(f"Both paths on {len(files)} files, {sum(not f.compiled for f in files)} recorded as failing:")
        for finding, count in counts.most_common():
            print(f"  {count} {finding}")

    def _finding(self, fast: Built, stock: Built) -> str:
        if fast.fallback:
            return f"left to the stock build, which {'succeeds' if stock.library else 'fails'}"
        if fast.library is None and stock.library is None:
            return "fail on both"
        if fast.library is None or stock.library is None:
            return "DISAGREE on whether they build"
        functions = self._ptx(fast.library)
        if functions != self._ptx(stock.library):
            return "DISAGREE on the PTX"
        return "build on both, with the same PTX" if functions else "build on both, with no PTX to compare"

    def _ptx(self, library: bytes) -> list[str]:
        toolchain = self._context.toolchain
        folders = [
            f"{toolchain.cuda_home}/bin",
            f"{toolchain.torch_folder.parent}/triton/backends/nvidia/bin",
        ]
        program = shutil.which("cuobjdump", path=os.pathsep.join(folders)) or "cuobjdump"
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(library)
            text = subprocess.run([program, "-ptx", file.name], capture_output=True, text=True).stdout
        return sorted(FUNCTION.findall(FILE_HASH.sub(r"\1", text)))

    def _stock_result(self, request: BuildRequest) -> Path:
        return self._stock_results / digest(request.model_dump_json())

    def _stock(self, request: BuildRequest) -> Built:
        if not (path := self._stock_result(request)).exists():
            path.write_text(self._builder.build(request, Options(stock_build=True))[0].model_dump_json())
        return Built.model_validate_json(path.read_bytes())

    def _attempts(self, requests: list[BuildRequest]) -> list[Built]:
        toolchain = self._context.toolchain
        os.environ.update(toolchain.environment, PATH=search_path())
        with ProcessPoolExecutor(self._jobs, get_context("spawn")) as processes:
            return list(
                processes.map(attempt, requests, repeat(toolchain), repeat(self._builder.runtime.folder))
            )


def attempt(request: BuildRequest, toolchain: Toolchain, runtime: Path) -> Built:
    """The fast half of a build alone, which saves the minute that each fallback would take."""
    environment = dict(os.environ)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        expose({}, toolchain)
        try:
            return fast_build(request, {}, runtime)
        except NeedsStock as reason:
            return Built(fallback=str(reason))
        finally:
            os.environ.clear()
            os.environ.update(environment)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--timed", type=int, default=20, help="files whose builds are timed both ways")
    parser.add_argument("--surveyed", type=int, default=200, help="correct files tried on the fast path")
    parser.add_argument("--compared", type=int, default=30, help="files built both ways, a third failing")
    parser.add_argument("--jobs", type=int, default=limits.usable_cores(), help="cores to use")
    parser.add_argument("--stock-results", type=Path, help="keeps stock builds for later comparisons")
    arguments = parser.parse_args()

    files = [file for folder in arguments.folders for file in read_folder(folder)]
    cuda = [file for file in files if len(file.requests) == 1 and file.requests[0].cuda_sources]
    correct, failing = [f for f in cuda if f.correct], [f for f in cuda if not f.compiled]
    if not correct:
        parser.error("these folders hold no correct CUDA candidate that calls load_inline")
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(WARPSMITH_CACHE=cache, TORCH_CUDA_ARCH_LIST="9.0+PTX")
        stock_results = arguments.stock_results or Path(cache, "stock")
        stock_results.mkdir(parents=True, exist_ok=True)
        context = EvaluatorContext(targets("cpu"), sandbox=True)
        tools = context.toolchain
        print(f"{arguments.jobs} cores, torch {tools.torch_version}, nvcc {tools.nvcc_version}")
        try:
            benchmark = Benchmark(context, arguments.jobs, stock_results)
            benchmark.prepare()
            if arguments.timed:
                benchmark.time_builds(sample(correct, arguments.timed))
            if arguments.surveyed:
                benchmark.survey(sample([file for file in files if file.correct], arguments.surveyed))
            if arguments.compared:
                chosen = sample(failing, arguments.compared // 3)
                benchmark.compare(sample(correct, arguments.compared - len(chosen)) + chosen)
        finally:
            context.zygote.close()


if __name__ == "__main__":
    run_benchmark(main)
