"""Defines the report of `optimize`."""

from io import StringIO

from pydantic import BaseModel
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ..text import figure, ratio

WIDTH = 120
LEAST_SHARE = 0.02  # of the time, for a region to be worth a kernel and a row


class RegionReport(BaseModel, frozen=True):
    """What became of one region, in all the `modules` that have it.

    `share` is of the eager module's time. `kernel` is the id of the result that runs, or else `reason` says
    why there is none. `speedup` is over the better baseline, and with `tie` it may be only noise. `error` is
    the rms error against float64. A `backward` region is in a training step's backward pass.
    """

    name: str
    backward: bool = False
    modules: list[str]
    sizes: dict[str, tuple[int, int]] = {}
    share: float
    problem: str | None = None
    kernel: str | None = None
    author: str | None = None
    speedup: float | None = None
    tie: bool = False
    error: float | None = None
    reason: str = ""

    def cells(self) -> list[str]:
        name = self.name + f" ×{len(self.modules)}" * (len(self.modules) > 1)
        sizes = ", ".join(f"{key} {low}-{high}" for key, (low, high) in self.sizes.items())
        speedup = "" if self.speedup is None else ratio(self.speedup, self.tie)
        error = "" if self.error is None else f"{self.error:.1e}"
        kernel = f"{self.kernel} by {self.author}" if self.kernel else f"none: {self.reason}"
        return [name, f"{self.share:.0%}", sizes, speedup, error, kernel]


class Counts(BaseModel):
    """How often a kernel ran, and how often PyTorch ran where one should have."""

    kernel_calls: int = 0
    fallback_calls: int = 0


class Report(Counts):
    """What `optimize` found and chose. Times are for one pass over the examples, by the wall clock.

    `times_ms` has every way of running the module that was tried. `before_ms` is the `baseline`'s, the best
    without kernels, and `after_ms` is the `chosen` one's. `error` is the rms difference between its outputs
    and the module's, and for a training step `gradient_error` is that between the gradients. The two
    counts go up as the optimised module is called.
    """

    device: str
    regions: list[RegionReport]
    times_ms: dict[str, float]
    baseline: str
    chosen: str
    error: float = 0
    gradient_error: float | None = None
    extra_bytes: int = 0
    notes: list[str] = []

    @property
    def before_ms(self) -> float:
        return self.times_ms[self.baseline]

    @property
    def after_ms(self) -> float:
        return self.times_ms[self.chosen]

    @property
    def speedup(self) -> float:
        return self.before_ms / self.after_ms

    def __str__(self) -> str:
        times = ", ".join(f"{name} {figure(ms)} ms" for name, ms in self.times_ms.items())
        outcome = (
            f"Nothing beat {self.baseline}, so that is what runs: {figure(self.after_ms)} ms."
            if self.chosen == self.baseline
            else f"{figure(self.before_ms)} ms before ({self.baseline}), {figure(self.after_ms)} ms after "
            f"({self.chosen}): {self.speedup:.2f}×."
        )
        gradients = "" if self.gradient_error is None else f", and gradients by {self.gradient_error:.1e}"
        lines = [
            *self._table(),
            outcome,
            f"On {self.device}: {times}.",
            f"Outputs differ by {self.error:.1e}{gradients}. "
            f"Extra memory: {self.extra_bytes / 2**20:.1f} MiB. "
            f"Since then: {self.kernel_calls} kernel calls, {self.fallback_calls} fallbacks.",
            *self.notes,
        ]
        return "\n".join(lines)

    __repr__ = __str__

    def _table(self) -> list[str]:
        headers = ("region", "time", "sizes", "speedup", "error", "kernel")
        columns = (Column(name, overflow="fold", no_wrap=name not in ("sizes", "kernel")) for name in headers)
        table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for region in self.regions:
            if region.kernel or region.share >= LEAST_SHARE:
                table.add_row(*map(Text, region.cells()))
        Console(file=(text := StringIO()), width=WIDTH, color_system=None, force_jupyter=False).print(table)
        return [*map(str.rstrip, text.getvalue().splitlines()), ""] if table.rows else []
