"""One candidate in its runner, tried on one case at a time."""

import math

from ....data.result import Trial, Verdict
from ...errors import CandidateError
from ...ipc.messages import Constructed, LoadModel, RefereeJob
from ...ipc.rpc import TimeBudget
from ..correctness.cases import Case
from ..correctness.comparison import Grade
from ..correctness.mismatch import (
    IMPRECISE,
    OVERFLOW,
    describe_signature,
    describe_values,
    looks_like_rounding,
    overflows,
)
from ..correctness.reference import Instance
from ..correctness.trials import (
    CHANGES_WEIGHTS,
    OWN_INPUTS,
    RANDOM_WEIGHTS,
    SPECS,
    STALE_WEIGHTS,
    STRESS,
    UNSTEADY,
    WITH_OUTLIERS,
    SkipTrial,
)
from .handle import LEFT_WORK_RUNNING, Buffers, RunnerHandle, check_inputs_unchanged
from .manager import RunnerManager

LEAST_SECONDS, CALLS_ALLOWED = 10.0, 20


class CandidateSession:
    """Keeps a candidate's runner going, and gives it the weights that each call needs."""

    def __init__(self, runners: RunnerManager, job: RefereeJob) -> None:
        self.reference = runners.reference
        self.time_budget = TimeBudget(job.timeout)
        self.slowest_ms, self.uses_torch_compile = 0.0, False
        self._runners, self._job = runners, job
        self._buffers = Buffers(self.reference.device)
        self._runner: RunnerHandle | None = None
        self._instance: Instance | None = None
        self._seed_of_mapping: int | None = None
        self._roughest_pass: float | None = None

    @property
    def runner(self) -> RunnerHandle:
        """Its runner, which is started when first needed, and again after `discard`."""
        if self._runner is None:
            self._runner = self._runners.start_candidate(self._job, self.time_budget, self._buffers)
        self._runner.rpc.time_budget = self.time_budget
        return self._runner

    @property
    def has_runner(self) -> bool:
        return self._runner is not None

    def switch_to(self, source: str) -> None:
        """Goes on with another source, in the same runner if there is one, and with a new time budget."""
        self._job = self._job.model_copy(update={"source": source})
        self.time_budget = TimeBudget(self._job.timeout)
        self._instance = self._seed_of_mapping = None
        if self.has_runner:
            self.runner.load(LoadModel(source=source))

    def map_weights(self, initial: Instance) -> Constructed:
        """Shows the runner a reference with untouched weights, from which it learns which is which."""
        self._instance, self._seed_of_mapping = initial, initial.seed
        return self.runner.construct(initial.seed, initial.weights)

    def take_weights(self, instance: Instance) -> RunnerHandle:
        if self._seed_of_mapping is None:
            self.map_weights(self.reference.instance(instance.seed))
        if self.reference.training and not self.reference.stateful:
            self.runner.place_weights(instance.weights)
        elif instance is not self._instance or self.reference.stateful:
            self.runner.construct(instance.seed, instance.weights)
            self._instance = instance
        return self.runner

    def start_as_written(self, seed: int) -> RunnerHandle:
        self._instance = None
        self.runner.construct(seed, None)
        return self.runner

    def attempt(self, case: Case) -> tuple[Trial, str]:
        """Calls the candidate on a case. Returns the trial, and if it failed, the likely cause.

        Raises SkipTrial if it overflows on outliers: that costs it only the badge for large values.
        """
        runner, expectation = self.take_weights(case.instance), case.expectation
        call = runner.call(case.inputs)
        self.slowest_ms = max(self.slowest_ms, call.observed_ms)
        self.uses_torch_compile |= call.returned.uses_torch_compile
        check_inputs_unchanged(call, case.inputs, self.reference.updated_inputs)
        required, cause = case.name not in STRESS, SPECS[case.name.partition(" ")[0]].cause
        if case.name == RANDOM_WEIGHTS and self.reference.training:
            cause = STALE_WEIGHTS
        if mismatch := describe_signature(call.signature, expectation.signature):
            return Trial(name=case.name, required=required, outcome="failed", detail=mismatch), cause
        grade, detail = expectation.grade(runner.read(call)), ""
        if grade.precision is None:
            self.reference.device.drain()
            grade = expectation.grade(runner.read(call))
            if grade.precision:
                raise CandidateError(Verdict.REJECTED, LEFT_WORK_RUNNING)
            if case.name in WITH_OUTLIERS and overflows(expectation, grade):
                raise SkipTrial("The candidate overflows on values that the problem's inputs do not reach.")
            cause, detail = self._numerical_cause(case, grade) or cause, describe_values(expectation, grade)
        elif not expectation.lenient:
            self._roughest_pass = max(self._roughest_pass or 0, grade.error.rms)
        trial = Trial(
            name=case.name,
            required=required,
            outcome="passed" if grade.precision else "failed",
            precision=None if expectation.lenient else grade.precision,
            rms_error=_finite(grade.error.rms),
            worst_error=_finite(grade.error.worst),
            reference_rms_error=_finite(expectation.reference_errors[grade.path].rms),
            reference_worst_error=_finite(expectation.reference_errors[grade.path].worst),
            rms_limit=_finite(grade.limit.rms),
            worst_limit=_finite(grade.limit.worst),
            detail=detail,
        )
        return trial, cause

    def cause_by_retrying(self, case: Case) -> str | None:
        """Repeats a failed case, to tell a race or a weight that __init__ changed from a wrong formula."""

        def passes(runner: RunnerHandle) -> bool:
            call = runner.call(case.inputs)
            is_alike = not describe_signature(call.signature, case.expectation.signature)
            return is_alike and case.expectation.grade(runner.read(call)).precision is not None

        has_initial_weights = (
            case.name == OWN_INPUTS and case.instance.weights and not self.reference.training
        )
        try:
            if passes(self.take_weights(case.instance)):
                return UNSTEADY
            if has_initial_weights and passes(self.start_as_written(case.instance.seed)):
                return CHANGES_WEIGHTS
        except CandidateError as fault:
            self.recover(fault)
        return None

    def allow_time_for_an_extra(self) -> None:
        """Gives it time for one check that cannot fail it. A hang there must not cost the whole limit."""
        seconds = max(LEAST_SECONDS, CALLS_ALLOWED * self.slowest_ms / 1000)
        self.time_budget = TimeBudget(min(seconds, self._job.timeout))

    def recover(self, fault: CandidateError) -> None:
        """Goes on after a fault that does not decide the verdict, with a new runner if CUDA may be spoilt."""
        if fault.verdict is not Verdict.INCORRECT:
            self.discard()

    def discard(self) -> None:
        if self._runner:
            self._runner.close()
        self._runner = self._instance = self._seed_of_mapping = None

    def close(self) -> None:
        self.discard()
        self._buffers.close()

    def _numerical_cause(self, case: Case, grade: Grade) -> str | None:
        """Names an overflow or a miss in precision. Any other failure is a wrong formula's."""
        if overflows(case.expectation, grade):
            return OVERFLOW
        # Coarse rounding would have shown in the trials that it passed.
        was_rough = self._roughest_pass is None or self._roughest_pass > grade.error.rms / 100
        return (
            IMPRECISE
            if was_rough and looks_like_rounding(case.expectation, grade, case.inputs.tensors)
            else None
        )


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
