"""Prints and publishes the benchmarks' results."""

import json
import re
from collections.abc import Iterable
from operator import itemgetter
from pathlib import Path

from warpsmith import Result
from warpsmith.data.writing import write_files
from warpsmith.evaluator.devices.discovery import gpus

MEASURED = itemgetter("problem", "size", "dtype", "label")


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
