"""Puts a candidate through the required trials, and finds out whether its own kernel does any of the work."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ...data.result import InputUse, Trial, Verdict
from ...errors import ProblemError
from ...tracing.models import is_constant
from ..errors import CandidateError
from ..ipc.messages import Constructed
from .correctness.cases import Case, Cases
from .correctness.mismatch import OVERFLOW
from .correctness.real_use import real_use_cases
from .correctness.reference import Instance
from .correctness.trials import OWN_INPUTS, RANDOM_WEIGHTS, REAL_DATA, SkipTrial
from .runners.candidate import CandidateSession
from .timing.benchmark import Tolerances


class RequiredChecks:
    """One candidate's required trials. `unmapped` are the weights that matter, and that it hides."""

    def __init__(self, cases: Cases, session: CandidateSession) -> None:
        self.trials: list[Trial] = []
        self.unmapped: list[str] = []
        self._cases, self._session = cases, session
        self._varied: set[int] = set()
        self._hint = ""

    @property
    def inputs(self) -> list[InputUse]:
        """Each input's role, and whether any trial so far has varied it."""
        return self._cases.describe_inputs(self._varied)

    def run(self, initial: Instance, mapping: Constructed) -> Tolerances:
        """Returns the weights and limits that the timed calls are held to. Raises at the first failure."""
        self._hint = f" It has no tensor for {listed(mapping.unmapped)}." if mapping.unmapped else ""
        tolerances: Tolerances | None = None
        for name in self._cases.required_trials(initial):
            instance = tolerances.instance if tolerances else initial  # random weights, once they are tried
            if name == RANDOM_WEIGHTS:
                tolerances = self._with_random_weights(initial, mapping) or tolerances
            elif case := self._try(name, partial(self._cases.make, name, instance)):
                tolerances = tolerances or Tolerances.of(case)
            case = None  # its memory is needed for the next
        if tolerances is None:
            raise ProblemError(f"The problem {self._cases.reference.problem.name} gives only rounding error.")
        for name, make in real_use_cases(self._cases, tolerances.instance):
            if name.startswith(REAL_DATA) and self.unmapped:
                self._skip(name, "It hides weights, so the real ones cannot be loaded.")
            else:
                self._try(name, make)
        is_reduced = any(trial.precision == "reduced" for trial in self.trials)
        return tolerances.reduced() if is_reduced else tolerances

    def has_own_work(self, instance: Instance) -> bool:
        """Says whether its own code computes any of the output, by tracing two calls on different inputs."""
        session, draw = self._session, self._cases.reference.draw
        try:
            if not session.take_weights(instance).call(draw(), mode="trace").returned.has_own_code:
                return False
            revealing = self._cases.revealing_inputs(instance)
            return session.runner.call(revealing, mode="trace").returned.has_own_work
        except CandidateError as fault:  # some code cannot be traced
            if fault.verdict is Verdict.TIMEOUT:
                raise
            session.discard()
            return session.take_weights(instance).call(draw()).returned.has_own_code

    def _with_random_weights(self, initial: Instance, mapping: Constructed) -> Tolerances | None:
        """Tries random weights. One that the candidate lacks may not matter, or be ignored, or be hidden."""
        unmapped = {name: weight for name, weight in initial.weights.items() if name in mapping.unmapped}
        make = partial(self._cases.with_random_weights, initial.seed)
        try:
            case = self._try(RANDOM_WEIGHTS, make)
        except CandidateError as fault:
            # It passed with the initial values, so unless they are constants it holds them somewhere.
            hides = unmapped and (mapping.has_other_tensors or not all(map(is_constant, unmapped.values())))
            if not (hides and fault.verdict is Verdict.INCORRECT and self.trials[-1].outcome == "failed"):
                raise
            self.trials.pop()
            self.unmapped = list(unmapped)
            case = self._try(RANDOM_WEIGHTS, partial(make, frozenset(unmapped)))
        if case is None:  # then nothing shows that a weight it lacks does not matter
            self.unmapped = mapping.unmapped
            return None
        instance, case = case.instance, None
        with suppress(SkipTrial):  # timed calls have the problem's own inputs
            return Tolerances.of(self._cases.derived(OWN_INPUTS, instance, self._cases.reference.draw()))
        return None

    def _try(self, name: str, make: Callable[[], Case]) -> Case | None:
        """Records one trial, and returns its case unless it was skipped. Raises if it fails."""
        try:
            case = make()
            if case.expectation.is_noise and case.instance.weights:  # random weights may yet tell
                raise SkipTrial("The reference's output is only rounding error.")
            trial, cause = self._session.attempt(case)
        except SkipTrial as skip:
            self._skip(name, str(skip))
            return None
        except CandidateError as fault:
            if name == OWN_INPUTS:
                raise
            raise CandidateError(fault.verdict, f"{fault.reason} (Trial: {name}.)") from None
        self.trials.append(trial)
        self._varied |= case.varied
        if trial.outcome == "failed":
            cause = self._session.cause_by_retrying(case) or cause
            roles = self._cases.describe_roles(case.varied, gave_nan=cause == OVERFLOW)
            reason = f"{cause} {trial.detail}{self._hint}{roles} (Trial: {name}.)"
            raise CandidateError(Verdict.INCORRECT, reason)
        return case

    def _skip(self, name: str, why: str) -> None:
        self.trials.append(Trial(name=name, outcome="skipped", detail=why))


def listed(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
