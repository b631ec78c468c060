"""Shows how `optimize` is getting on, a line at a time."""

import sys
import time

from ..data.problem import Problem
from ..data.result import Result
from ..search.callbacks import SearchCallbacks
from ..text import ratio


class Progress(SearchCallbacks):
    """Prints each step on stderr with the time so far. It keeps the reasons that there are no drafts."""

    def __init__(self, *, shown: bool) -> None:
        self.undrafted_because: dict[str, str] = {}
        self._shown, self._start = shown, time.monotonic()

    @property
    def minutes(self) -> float:
        return (time.monotonic() - self._start) / 60

    def say(self, text: str) -> None:
        if self._shown:
            minutes, seconds = divmod(int(60 * self.minutes), 60)
            print(f"[warpsmith {minutes}:{seconds:02}] {text}", file=sys.stderr, flush=True)

    def undrafted(self, problem: Problem, reason: str) -> None:
        self.undrafted_because[problem.id] = reason

    def judged(self, result: Result) -> None:
        baselines = result.timing.baselines if result.timing else {}
        speedups = "".join(f", {ratio(each.speedup, each.tie)} {name}" for name, each in baselines.items())
        self.say(f"{result.problem}: {result.id} by {result.label} is {result.verdict}{speedups}")

    def warned(self, text: str) -> None:
        self.say(text)
