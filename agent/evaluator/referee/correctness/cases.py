"""Makes the case for each trial: its inputs and weights, and what is right for them."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import torch

from ....data.result import InputUse
from ....errors import ProblemError
from ....tracing.models import is_constant
from ...devices.tensors import same_bits
from . import trials, variations
from .comparison import Expectation
from .inputs import Inputs, secret_seed
from .reference import Instance, Reference, TooLarge
from .role_inference import Roles, infer_roles, varied
from .roles import MASKS, UNBOUNDED, Role
from .trials import OWN_INPUTS, RANDOM_WEIGHTS, REQUIRED, SPECS, STRESS, SkipTrial
from .truth import TRUSTED_GRADIENT_ERROR, GroundTruth

MANY_TO_ONE = 64  # from so many inputs to an output, a part of them may pass for the whole
SMALL_STATE_SCALE = 2.0**-12
# A spread, whether signs flip, and whether integers change.
WEIGHT_CHANGES = ((0.25, True, True), (0.25, False, True), (0.25, False, False), (0.02, False, False))


@dataclass(frozen=True)
class Case:
    """What a candidate is called with in one trial. `varied` has the positions of the changed inputs."""

    name: str
    instance: Instance
    inputs: Inputs
    expectation: Expectation
    varied: frozenset[int] = frozenset()


class Cases:
    """Makes one problem's cases. Each method raises SkipTrial if the reference is unsound on what it made."""

    def __init__(self, reference: Reference) -> None:
        self.reference = reference
        self.truth = GroundTruth(reference)
        self.inputs = infer_roles(reference)
        self._roles = {
            index: each.role for index, each in enumerate(self.inputs) if each.role.name != "fixed"
        }
        carried = self._roles.keys() & reference.carried_inputs
        self._states = {index for index in carried if self._roles[index].name in UNBOUNDED}

    def required_trials(self, instance: Instance) -> list[str]:
        reduces = self.reference.reduction >= MANY_TO_ONE
        applies = {
            trials.OUTLIERS: reduces,
            trials.OTHER_OUTLIERS: reduces and self.reference.smallest_output == 1,  # it may agree by chance
            trials.SMALL_STATE: bool(self._states),
            RANDOM_WEIGHTS: bool(instance.weights),
            trials.REDRAWN: any(role.redraw for role in self._roles.values()),
            trials.LOSS_GRADIENT: self.reference.problem.backward,
            trials.TWO_CALLS: self.reference.problem.backward,
        }
        return [name for name in REQUIRED if applies.get(name, True)]

    def stress_trials(self) -> list[str]:
        hazards = (trials.MASKED_ROWS, trials.IGNORED_LABELS)
        return [name for name in STRESS if name not in hazards or self._with_hazard(name)]

    def make(self, name: str, instance: Instance) -> Case:
        if name == OWN_INPUTS:
            inputs = self.reference.draw()
            return Case(name, instance, inputs, self.truth.expect(instance, inputs))
        if SPECS[name].variation:
            return self._varied_case(name, instance)
        if name == trials.LOSS_GRADIENT:
            return self.derived(name, instance, self._as_from_a_loss(instance))
        return self.derived(name, instance, self._rearranged(name, self.reference.draw()))

    def with_random_weights(self, seed: int, keep: frozenset[str] = frozenset()) -> Case:
        """Changes every weight but those to `keep`, and less boldly if the reference cannot take it."""
        for spread, flip_signs, integers in WEIGHT_CHANGES:
            instance = self.reference.instance(seed)
            torch.manual_seed(secret_seed())
            variations.randomise_weights(
                instance.model, spread, flip_signs=flip_signs, integers=integers, skip=keep
            )
            try:
                return self._attempt(RANDOM_WEIGHTS, instance, self._roles)
            except SkipTrial:
                with suppress(SkipTrial):
                    return self._attempt(RANDOM_WEIGHTS, instance, {})
        raise SkipTrial("With random weights the reference is unsound.")

    def derived(self, name: str, instance: Instance, inputs: Inputs, *, lenient: bool = False) -> Case:
        """Makes a case of inputs that the problem did not draw itself."""
        try:
            expectation = self.truth.expect(instance, inputs, lenient=lenient)
        except ProblemError as error:
            if isinstance(error, TooLarge) and name not in STRESS:
                raise
            raise SkipTrial(str(error)) from None
        if not expectation.is_defined:
            raise SkipTrial("The reference gives NaN.")
        if expectation.output_error > (1 if lenient else self.truth.trusted_error):
            raise SkipTrial(f"The reference's own rms error is {expectation.output_error:.2g}.")
        if expectation.gradient_error > TRUSTED_GRADIENT_ERROR[self.reference.dtype]:
            raise SkipTrial(
                f"The reference's gradients have an rms error of {expectation.gradient_error:.2g}."
            )
        return Case(name, instance, inputs, expectation)

    def revealing_inputs(self, instance: Instance) -> Inputs:
        """Returns inputs on which no kernel looks like a copy or a fill, as a ReLU can on `torch.rand`."""
        for variation in (variations.uneven, variations.signed, variations.extreme_scale):
            inputs = varied(self.reference.draw(), self._roles, variation)
            with suppress(ProblemError):
                outputs = self.reference.run(instance.model, inputs, guarded=True)
                are_filled = all(x.numel() > 1 and is_constant(x) for x in outputs.values())
                if self.reference.is_defined(outputs) and not are_filled:
                    return inputs
        return self.reference.draw()

    def describe_inputs(self, varied: Collection[int]) -> list[InputUse]:
        """Returns the record of each input, given the positions of those that trials have varied."""
        tensors = [
            InputUse(
                name=each.name,
                role=each.role.name,
                range=each.role.range,
                constant_start=each.role.constant,
                declared=each.role.declared,
                varied=index in varied,
            )
            for index, each in enumerate(self.inputs)
        ]
        return tensors + [
            InputUse(name=name, role="fixed", varied=False) for name in self.reference.plain_inputs
        ]

    def describe_roles(self, varied: Collection[int], *, gave_nan: bool) -> str:
        """Returns a sentence on what a failed trial did to inputs that their author may not have meant."""
        guessed = [each for at, each in enumerate(self.inputs) if at in varied and not each.role.declared]
        if names := ", ".join(each.name for each in guessed if each.unchanging):
            return f" The trial changed {names}, which get_inputs() never does; INPUTS can forbid that."
        signed = ", ".join(each.name for each in guessed if each.role.low < 0 <= each.low)
        return f" The trial let {signed} be negative; INPUTS can forbid that." if signed and gave_nan else ""

    def _varied_case(self, name: str, instance: Instance) -> Case:
        """Varies every input. If that is too much for the reference, it varies as many as it can take."""
        try:
            return self._attempt(name, instance, self._roles)
        except SkipTrial as skip:
            reason = str(skip)
        case: Case | None = None
        roles: dict[int, Role] = {}
        for index in self._roles if len(self._roles) > 1 or name not in STRESS else ():
            for role in self._retreats(name, index):
                with suppress(SkipTrial):
                    case = self._attempt(name, instance, roles | role)
                    roles |= role
                    break
        if case is None:
            raise SkipTrial(reason)
        return case

    def _retreats(self, name: str, index: int) -> Iterator[dict[int, Role]]:
        """Yields an input's role, and then that role with no larger values than its own draws have."""
        role = self._roles[index]
        if len(self._roles) > 1:
            yield {index: role}
        if name not in STRESS and (tamed := role.tamed(self.inputs[index].peak)) != role:
            yield {index: tamed}

    def _attempt(self, name: str, instance: Instance, roles: Roles) -> Case:
        spec, variation = SPECS[name], SPECS[name].variation
        assert variation is not None
        if name in trials.WITH_OUTLIERS:
            variation = partial(variations.outliers, averaged=self.reference.reduction)
        inputs = self.reference.draw()
        drawn = {at: x for at, x in enumerate(inputs.tensors) if at in roles and roles[at].redraw}
        inputs = varied(inputs, roles, variation, redrawing=name == trials.REDRAWN)
        for index in self._states & roles.keys() if name == trials.SMALL_STATE else ():
            inputs.tensors[index].mul_(SMALL_STATE_SCALE)
        changed = frozenset(roles) - {at for at, x in drawn.items() if same_bits(x, inputs.tensors[at])}
        return replace(self.derived(name, instance, inputs, lenient=spec.lenient), varied=changed)

    def _rearranged(self, name: str, inputs: Inputs) -> Inputs:
        if name == trials.NON_CONTIGUOUS:
            return inputs.map(variations.non_contiguous)
        if name == trials.OTHER_BATCH:
            fewer = inputs.rows(0, max(1, inputs.batch * 3 // 8 * 2 - 1), inputs.batched)
            try:
                return self.reference.with_upstream(fewer)
            except ProblemError as error:
                raise SkipTrial(str(error)) from None
        if name == trials.TWO_CALLS:
            return replace(inputs, twice=True)
        for index, role in self._with_hazard(name).items():
            inputs.tensors[index] = role.with_hazards(inputs.tensors[index], role.hazards)
        return inputs

    def _as_from_a_loss(self, instance: Instance) -> Inputs:
        inputs = self.reference.draw()
        outputs = self.reference.run(instance.model, inputs)
        upstream = {path: variations.like_a_loss(x, outputs[path]) for path, x in inputs.upstream.items()}
        return replace(inputs, upstream=upstream)

    def _with_hazard(self, name: str) -> Roles:
        of_masks = name == trials.MASKED_ROWS
        return {
            i: role for i, role in self._roles.items() if role.hazards and (role.name in MASKS) == of_masks
        }
