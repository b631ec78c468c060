"""Prints to the terminal.

Users' and candidates' text is never read as markup, and loses control characters.
"""

import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import box, progress
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ..data.result import RULES, Baseline, Result, Verdict
from ..text import figure, ratio

CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
BASELINE_NAMES: dict[Baseline, str] = {"eager": "eager", "compile": "torch.compile", "curated": "curated"}
VERDICT_STYLES = {Verdict.CORRECT: "green", Verdict.COMPILED: "cyan", Verdict.ERROR: "yellow"}
PIPE_WIDTH = 200

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)
if not out.is_terminal:
    out.width = PIPE_WIDTH


def printable(text: str) -> str:
    """Replaces the control characters and text-direction marks that a terminal would act on."""
    return CONTROL.sub("\ufffd", text)


def say(text: str = "", style: str = "") -> None:
    """Prints a line on stdout."""
    out.print(Text(printable(text), style), soft_wrap=True)


def note(text: str, style: str = "dim") -> None:
    """Prints a line on stderr."""
    err.print(Text(printable(text), style), soft_wrap=True)


def table(headers: list[str], rows: list[list[str]], *, numeric: range = range(0)) -> None:
    """Prints a table on stdout, with the `numeric` columns aligned right."""
    out.print(drawn_table(headers, rows, numeric=numeric))


def drawn_table(headers: list[str], rows: list[list[str]], *, numeric: range = range(0)) -> Table:
    """Returns the Rich table that `table` would print."""
    columns = [
        Column(header, justify="right" if index in numeric else "left", overflow="fold")
        for index, header in enumerate(headers)
    ]
    drawn = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        drawn.add_row(*(Text(printable(cell)) for cell in row))
    return drawn


def speedup(result: Result, baseline: Baseline) -> str:
    """Returns the speedup over a baseline as text, which is empty if it was not measured."""
    measured = result.timing.baselines.get(baseline) if result.timing else None
    return "" if measured is None else ratio(measured.speedup, measured.tie)


def report(result: Result, as_json: bool) -> None:
    """Prints a result, as a line of JSON or as a summary for people."""
    if as_json:
        print(result.model_dump_json(), flush=True)
        return
    verdict = Text(result.verdict, f"bold {VERDICT_STYLES.get(result.verdict, 'red')}")
    subject = printable(f"  {result.problem}  {result.candidate}  ")
    out.print(verdict + Text(subject) + Text(result.id, "dim"), soft_wrap=True)
    lines = [result.reason, *result.notes]
    if result.rules < RULES:
        lines.append("It was judged by older rules: evaluate it again for today's verdict.")
    if result.imported_from:
        lines.append(f"It was measured elsewhere, and merged from {result.imported_from}.")
    if result.origin and result.origin.duplicate_of:
        lines.append(f"It is the same as {result.origin.duplicate_of}, and was not evaluated again.")
    if result.origin and result.origin.remeasures:
        lines.append(f"This is {result.origin.remeasures}, which was winning, measured afresh.")
    if result.timing:
        ratios = (f"{BASELINE_NAMES[name]} {speedup(result, name)}" for name in result.timing.baselines)
        host = (
            "" if result.timing.host_ms is None else f" ({figure(result.timing.host_ms, 3)} ms on the host)"
        )
        lines.append(f"{figure(result.time_ms)} ms{host}; speedup over {', '.join(ratios)}")
    for shape in result.other_shapes:
        eager = shape.timing.baselines["eager"]
        gain = ratio(eager.speedup, eager.tie)
        lines.append(f"at {shape.place}: {figure(shape.timing.time_ms)} ms; speedup over eager {gain}")
    if result.workloads:
        statuses = Counter(check.status for check in result.workloads)
        lines.append(
            f"Its workloads, by their own check: {', '.join(f'{n} {x}' for x, n in statuses.items())}"
        )
    for found in result.sanitizer:
        lines.append(
            f"{found.tool}: " + ("clean" if found.clean else "\n" + textwrap.indent(found.findings, "  "))
        )
    say(textwrap.indent("\n".join(lines), "  "))


@contextmanager
def counting(total: int, what: str, as_json: bool) -> Iterator[Callable[[], None]]:
    """Shows a progress bar on a terminal, and yields a function to call as each item finishes."""
    bar = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn(what),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("elapsed,"),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
        console=out if out.is_terminal and not as_json else err,
        transient=True,
        redirect_stdout=out.is_terminal and as_json,
        refresh_per_second=2,
        speed_estimate_period=600,
        disable=not err.is_terminal,
    )
    task = bar.add_task(what, total=total)
    with bar:
        yield lambda: bar.advance(task)
