"""Reports the benchmarks' results and errors, and publishes the results."""

import argparse
import json
import re
from collections.abc import Callable, Collection, Iterable
from operator import itemgetter
from pathlib import Path

from warpsmith import Result, WarpsmithError
from warpsmith.data.writing import write_files
from warpsmith.evaluator.devices.discovery import gpus

MEASURED = itemgetter("problem", "size", "dtype", "label")


def run_benchmark(main: Callable[[], None]) -> None:
    """Calls `main`. Bad input or a faulty set-up ends it with the cause, and no traceback."""
    try:
        main()
    except (WarpsmithError, FileNotFoundError) as error:
        raise SystemExit(str(error)) from None


def one_of(known: Collection[str]) -> Callable[[str], str]:
    """Returns an argument type for a known name, so that a typo is found before a long run."""

    def checked(name: str) -> str:
        if name not in known:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return name

    return checked


def some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    """Returns an argument type for known names joined by commas."""
    return lambda text: list(map(one_of(known), text.split(",")))


def require_gpu(what: str = "This benchmark") -> None:
    if not gpus():
        raise SystemExit(f"{what} needs an NVIDIA GPU.")


def outcome(result: Result) -> str:
    """Returns a verdict with its time and speedups, or else with its reason."""
    ratios = "".join(f", {ratio:.2f}× {name}" for name, ratio in (result.speedup or {}).items())
    found = f"{result.precision}, {result.time_ms:.4g} ms{ratios}" if result.timing else result.reason
    return f"{result.verdict}, {found}"


def write_published(folder: Path, kind: str, device: str, lines: Iterable[str]) -> None:
    """Publishes results of one kind on one device. Those that were not measured again are kept."""
    name = re.sub(r"\W+", "-", device.lower())
    path = folder / f"{kind}-{name}.jsonl"
    earlier = path.read_bytes().splitlines() if path.exists() else []
    latest = {MEASURED(json.loads(line)): line.rstrip() for line in (*earlier, *map(str.encode, lines))}
    write_files({path: b"".join(line + b"\n" for line in latest.values())})
