"""Checks and times the ways of running a whole module, by the wall clock."""

import time
from statistics import median
from typing import Any

from ..errors import WarpsmithError
from ..text import shorten
from .examples import Examples
from .gradients import GradientCheck
from .outputs import difference, limit_for, observe
from .progress import Progress
from .runtime.plan import Plan, PlannedForward

EAGER = "eager"
LEAST_ROUNDS, MOST_ROUNDS, SECONDS_EACH = 5, 200, 2.0
WARM_UPS = {"compiled": 1, "cuda_graphs": 3}  # an uncompiled call, a warm-up, and the recording
HOST_SHARE = 0.1  # of a run, from which on a CUDA graph may gain something
DECISIVE = 2  # a gain from CUDA graphs, after which no other plan is compiled without them


class Race:
    """Holds the `ways` that give the module's outputs and gradients, and `notes` on those left out."""

    def __init__(self, examples: Examples, name: str, progress: Progress) -> None:
        self._examples, self._name, self._progress = examples, name, progress
        self.ways = {EAGER: PlannedForward(examples.module, Plan(mode="eager", backward=examples.backward))}
        self._expected = observe(examples, self.ways[EAGER])
        self._limit = limit_for(examples, self._expected)
        again = difference(observe(examples, self.ways[EAGER]), self._expected)
        if again is None or again > self._limit:
            cause = "inputs" if again is None else "outputs"
            raise WarpsmithError(
                f"The examples give the module other {cause} each time, so no faster one could be checked."
            )
        self._gradients = GradientCheck(examples, self._limit) if examples.backward else None
        self.errors, self.gradient_errors = {EAGER: 0.0}, {EAGER: 0.0}
        self.notes: list[str] = []
        self._needs_graphs = False

    def enter(self, name: str, plan: Plan) -> None:
        """Adds a plan, and the same with CUDA graphs if the host may be its limit. Training takes none."""
        twin, replayed = f"{name} with CUDA graphs", plan.model_copy(update={"mode": "cuda_graphs"})
        if self._needs_graphs:
            if not self._admit(twin, replayed):
                self._admit(name, plan)
            return
        can_replay = self._examples.device.type == "cuda" and not plan.backward
        if (
            self._admit(name, plan)
            and can_replay
            and self._waits_for_host(name)
            and self._admit(twin, replayed)
        ):
            plain_seconds, twin_seconds = (self._examples.run(self.ways[each]) for each in (name, twin))
            self._needs_graphs = plain_seconds > DECISIVE * twin_seconds

    def times_ms(self) -> dict[str, float]:
        """Returns each way's median. They take turns, so a change in the machine's speed affects them all."""
        self._progress.say(f"Timing {', '.join(self.ways)}")
        samples: dict[str, list[float]] = {name: [] for name in self.ways}
        end = time.monotonic() + SECONDS_EACH * len(self.ways)
        for number in range(MOST_ROUNDS):
            if number >= LEAST_ROUNDS and time.monotonic() > end:
                break
            for name in reversed(self.ways) if number % 2 else self.ways:
                samples[name].append(self._examples.run(self.ways[name]))
        return {name: 1e3 * median(seconds) for name, seconds in samples.items()}

    def _admit(self, name: str, plan: Plan) -> bool:
        self._progress.say(f"Compiling the module: {name}")
        forward = PlannedForward(self._examples.module, plan, self._name)
        try:
            for _ in range(WARM_UPS[plan.mode]):
                self._examples.run(forward)
            error = difference(observe(self._examples, forward), self._expected)
            gradient_error, wrong = self._gradients.compare(forward) if self._gradients else (0.0, None)
        except WarpsmithError as failure:
            fault = f"it failed. {shorten(' '.join(str(failure).split()), 300)}"
        else:
            if error is None or error > self._limit:
                fault = f"its outputs differ from the module's by {error or 0:.2g}, over {self._limit:g}."
            elif wrong:
                fault = f"the gradient of {wrong} differs from the module's."
            elif plan.kernels and not forward.counts.kernel_calls:
                fault = "none of them ran."
            else:
                self.ways[name] = forward
                self.errors[name], self.gradient_errors[name] = error, gradient_error
                return True
        self.notes.append(f"Left out {name}: {fault}")
        return False

    def _waits_for_host(self, name: str) -> bool:
        host = 0.0

        def clocked(*args: Any, **kwargs: Any) -> Any:
            nonlocal host
            start, output = time.perf_counter(), self.ways[name](*args, **kwargs)
            host += time.perf_counter() - start
            return output

        whole = self._examples.run(clocked)
        return host > HOST_SHARE * whole
