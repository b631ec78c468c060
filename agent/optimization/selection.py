"""Chooses the kernels: for whole layers first, and where a layer gets none that helps, for its parts."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from ..data.paths import home_folder
from ..data.problem import Problem
from ..text import shorten
from .problems import Unsuitable, write_problem
from .progress import Progress
from .report import LEAST_SHARE, RegionReport
from .runtime.kernels import load_kernel
from .runtime.libraries import Libraries
from .settings import Settings
from .sourcing import Sourcing
from .stored import Verified
from .survey import Group, Recording, Survey

NAMED_OPERATORS = 3
TOO_SMALL = f"it takes under {LEAST_SHARE:.0%} of the time"
PLAIN_TRIALS = ("problem_inputs", "real_data")  # those whose error a user will meet


@dataclass(eq=False)
class Choice:
    """What was found for a group. Its kernel is kept unless there is a `reason` against it."""

    group: Group
    name: str
    problem: Problem | None = None
    verified: Verified | None = None
    reason: str = ""

    def report(self) -> RegionReport:
        signature, result = self.group.signature, self.verified.result if self.verified else None
        trials = [each for each in result.trials if each.name.startswith(PLAIN_TRIALS)] if result else []
        return RegionReport(
            name=self.name,
            backward=self.group.regions[0].is_backward,
            modules=list(dict.fromkeys(region.path for region in self.group.regions)),
            sizes={key: (d.low, d.high) for key, d in signature.dimensions.items()} if signature else {},
            share=self.group.share,
            problem=str(self.problem.path) if self.problem else None,
            kernel=result.id if result and not self.reason else None,
            author=result.label or result.candidate if result else None,
            speedup=self.verified.speedup if self.verified else None,
            tie=self.verified.tie if self.verified else False,
            error=max((each.rms_error for each in trials if each.rms_error is not None), default=None),
            reason=self.reason,
        )


class Selection:
    """Works down the regions a level at a time. `libraries` gives a kernel's, so that it can be loaded."""

    def __init__(
        self,
        survey: Survey,
        sourcing: Sourcing,
        libraries: Callable[[], Libraries],
        settings: Settings,
        progress: Progress,
    ) -> None:
        self._survey, self._sourcing, self._libraries = survey, sourcing, libraries
        self._settings, self._progress = settings, progress
        self._names: Counter[str] = Counter()

    def choose(self) -> list[Choice]:
        """Returns a choice for each group that was looked at. The kernels that are kept have been loaded."""
        choices: list[Choice] = []
        regions = self._survey.regions
        while regions:
            level = [
                Choice(group, self._name(group), reason=_objection(group))
                for group in self._survey.groups(regions)
            ]
            self._try([choice for choice in level if not choice.reason])
            choices += level
            failed = (choice.group for choice in level if choice.reason and choice.group.share >= LEAST_SHARE)
            regions = [part for group in failed for region in group.regions for part in region.parts]
        self._try(grown_in_share(choices))
        return choices

    def _try(self, choices: Sequence[Choice]) -> None:
        if not choices:
            return
        folder, posed = home_folder(self._settings.home) / "problems", []
        for choice, recording in zip(choices, self._survey.record([c.group for c in choices]), strict=True):
            try:
                choice.problem = write_problem(choice.group, recording, choice.name, folder)
                posed.append((choice, choice.problem, recording))
            except Unsuitable as reason:
                choice.reason = str(reason)
        if not posed:
            return
        listed = (f"{choice.name} ({choice.group.share:.0%})" for choice, _, _ in posed)
        self._progress.say(f"Looking for kernels for {', '.join(listed)}")
        found = self._sourcing.find([problem for _, problem, _ in posed])
        for (choice, _, recording), outcome in zip(posed, found, strict=True):
            if isinstance(outcome, str):
                choice.reason = outcome
            elif outcome.speedup < self._settings.min_speedup:
                choice.verified, choice.reason = outcome, f"{outcome.result.id} is not fast enough"
            else:
                choice.verified, choice.reason = outcome, self._load(outcome, recording)

    def _load(self, verified: Verified, recording: Recording) -> str:
        """Imports a kernel and calls it, while its builds are at hand. Returns what went wrong."""
        try:
            loaded = load_kernel(verified.kernel, self._libraries())
            with torch.no_grad():
                loaded(next(iter(recording.calls.values())), [x.detach() for x in recording.weights])
        except Exception as error:
            return (
                f"{verified.result.id} does not run here: {type(error).__name__}: {shorten(str(error), 200)}"
            )
        loaded.libraries.build = None
        return ""

    def _name(self, group: Group) -> str:
        """Names it after its submodule's type, or else its operators. That is only for people to read."""
        region = group.regions[0]
        stem = region.type or "_".join(list(dict.fromkeys(region.operators))[:NAMED_OPERATORS]) or "views"
        stem += "_backward" * region.is_backward
        self._names[stem] += 1
        return stem if self._names[stem] == 1 else f"{stem}_{self._names[stem]}"


def _objection(group: Group) -> str:
    if group.signature is None:
        return group.regions[0].objection or "a size in it does not follow from its inputs"
    if any(0 in sizes for sizes in group.calls):
        return "it is given empty tensors"
    return TOO_SMALL if group.share < LEAST_SHARE else ""


def grown_in_share(choices: Sequence[Choice]) -> list[Choice]:
    """Takes up again those that were too small, if they count in the time that the kernels leave."""
    kept = [
        (each.group.share, each.verified.speedup) for each in choices if each.verified and not each.reason
    ]
    left = 1 - sum(share * (1 - 1 / speedup) for share, speedup in kept if speedup > 1)
    grown = [each for each in choices if each.reason == TOO_SMALL and each.group.share >= LEAST_SHARE * left]
    for each in grown:
        each.reason = ""
    return grown
