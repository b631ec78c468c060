"""The problem on the referee's device: draws its inputs, constructs its model and runs it."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from unittest.mock import patch

import numpy
import torch
from torch import nn

from ....data.dynamic_shapes import Sizes
from ....data.problem import Problem
from ....errors import ProblemError
from ....tracing.dispatch import sample_of
from ....tracing.footprint import footprint_of
from ....tracing.models import construct, set_tf32, weights_of
from ....tracing.pytree import argument_names, flatten_outputs, split_arguments
from ....tracing.step import differentiable
from ....tracing.work import work_of
from ...devices.base import Device
from ...devices.tensors import chunks, same_bits
from .distance import OUTPUT_DTYPES, Outputs, agree, distance
from .float64 import DTypeAnswers, widened
from .guard import GUARDED, Guard
from .inputs import Inputs, secret_seed
from .operators import OperatorLog
from .training import Training

CALLS_AGREE = 1e-3
CARRIED = 0.1
NOT_DIFFERENTIABLE = re.compile("not differentiable|derivative for")  # in PyTorch's errors

Modes = Sequence[AbstractContextManager[Any]]


def _ignore_seed(seed: int) -> torch.Generator:
    return torch.default_generator


class TooLarge(ProblemError):
    """The problem does not fit in the device's memory."""


@dataclass
class Instance:
    """A model with one set of weights. A candidate constructed with `seed` starts from the same ones."""

    model: nn.Module
    seed: int

    @cached_property
    def float64(self) -> nn.Module:
        return widened(self.model)

    @property
    def weights(self) -> dict[str, torch.Tensor]:
        return weights_of(self.model)


class Reference:
    """A problem's own model and inputs. It learns what they do from a few runs as it is made.

    An input that the model changes is one of its outputs: `updated_inputs` has the output's name by position.
    `reduction` is how many elements its largest input has for each of its `smallest_output`.
    `carried_inputs` are those that an output is, or nearly is, as a parameter is after an optimiser's step.
    With `training`, its outputs include the gradients and the buffers that it updates.
    """

    def __init__(self, problem: Problem, device: Device) -> None:
        self.problem, self.device = problem, device
        self.dtype: torch.dtype = getattr(torch, problem.dtype)
        self.module = self._drawing = problem.execute()
        self.updated_inputs: dict[int, str] = {}
        self.stateful = self.has_fixed_inputs = False
        self.training: Training | None = None
        self.operators = OperatorLog()
        self._global_inputs: list[int] = []
        self.footprint = footprint_of(self.module, self.dtype)
        self.memory = device.free_memory()  # before any of it went to this problem
        self._check_fit()
        self._compare_draws()
        model, inputs = self.instance().model, self.draw()
        self.input_names, self.plain_inputs = argument_names(model.forward, inputs.arguments)
        self._observe_changes(model, inputs)
        if problem.backward:
            self.training = self._training(inputs)
            inputs = self.with_upstream(inputs)
        self._observe_operators(model, inputs)
        with self.running():
            sources = [*inputs.tensors, *inputs.upstream.values(), *weights_of(model).values()]
            self.work = work_of(lambda: self._call(model, inputs), sources)

    def instance(self, seed: int | None = None, *, as_written: bool = False) -> Instance:
        seed, device = secret_seed() if seed is None else seed, self.device.torch_device
        with self.running():
            model = construct(self.module.Model, self.module, seed, device, self.dtype, as_written=as_written)
        return Instance(model, seed)

    def draw(self) -> Inputs:
        """Returns new inputs, whose tensors are the caller's to change."""
        inputs = self._get_inputs()
        tensors = [x.clone() if i in self._global_inputs else x for i, x in enumerate(inputs.tensors)]
        inputs = replace(inputs, tensors=tensors).map(lambda x: x.to(self.device.torch_device))
        inputs = inputs.map(lambda x: x.contiguous() if 0 in x.stride() else x)
        keeps_dtypes = self.dtype == torch.float32 or hasattr(self.module, "FIXED_DTYPE")
        return self.with_upstream(inputs if keeps_dtypes else inputs.cast(self.dtype))

    def with_upstream(self, inputs: Inputs) -> Inputs:
        """Returns the inputs with a new gradient for each output, if the problem has a backward pass."""
        with self.running():
            return self.training.with_upstream(inputs) if self.training else inputs

    @contextmanager
    def sized(self, sizes: Sizes) -> Iterator[None]:
        """Draws inputs at those sizes of the varying dimensions, while it is entered."""
        self._drawing = self.problem.at(sizes).execute()
        try:
            yield
        finally:
            self._drawing = self.module

    def run(
        self,
        model: nn.Module,
        inputs: Inputs,
        *,
        tf32: bool = False,
        guarded: bool = False,
        modes: Modes = (),
    ) -> Outputs:
        """Returns the model's outputs, and leaves `model` and `inputs` fit to give them again.

        Inputs that a trial has changed must be `guarded` at their first run. The last of `modes` acts first.
        """
        tensors = [x.clone() if i in self.updated_inputs else x for i, x in enumerate(inputs.tensors)]
        model = copy.deepcopy(model) if self.stateful else model
        guards = [Guard()] if guarded and self.operators.names & GUARDED else []
        set_tf32(tf32)
        torch.manual_seed(inputs.seed)
        with self.running():
            with ExitStack() as entered:
                for mode in (*guards, *modes):
                    entered.enter_context(mode)
                leaves = self._call(model, replace(inputs, tensors=tensors))
            device = self.device.torch_device
            outputs = {path: torch.as_tensor(leaf, device=device) for path, leaf in leaves.items()}
        return outputs | {path: tensors[index] for index, path in self.updated_inputs.items()}

    def is_defined(self, outputs: Outputs, *, finite: bool = False) -> bool:
        """Says whether they hold no more NaN, or with `finite` infinities, than its usual outputs do."""
        usual = self._usual_infinite if finite else self._usual_nan
        return _share(outputs, self.device.chunk_elements, finite=finite) <= (
            2 * usual + 0.05 if usual else 0
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        """Turns whatever the problem's code raises into a ProblemError."""
        with self.problem.blamed():
            try:
                yield
            except torch.OutOfMemoryError:
                raise self._too_large("it ran out") from None

    def _call(self, model: nn.Module, inputs: Inputs) -> Mapping[str, object]:
        if self.training:
            return self.training.run(model, inputs)
        return dict(flatten_outputs(model(*inputs.arguments)))

    def _training(self, example: Inputs) -> Training:
        try:
            with self.running():
                wanted = differentiable(self.module, self.input_names, example.tensors)
                return Training(wanted, example, lambda: self.instance().model, self.device.torch_device)
        except ProblemError as error:
            if not NOT_DIFFERENTIABLE.search(str(error)):
                raise
            raise ProblemError(f'{error} List an input that takes none, as NO_GRAD = ["mask"].') from None

    def _get_inputs(self) -> Inputs:
        """Calls `get_inputs`. Its own seed is ignored: with it, a candidate could answer from memory."""
        tensors: list[torch.Tensor] = []
        torch.manual_seed(secret_seed())
        numpy.random.seed(secret_seed() % 2**32)
        with self.running(), self.device.torch_device, patch.object(torch, "manual_seed", _ignore_seed):
            skeleton = split_arguments(list(self._drawing.get_inputs()), tensors)
        if any(x.layout != torch.strided for x in tensors):
            raise ProblemError(f"The problem {self.problem.name} has a sparse input: pass its dense parts.")
        return Inputs(skeleton, tensors, secret_seed())

    def _compare_draws(self) -> None:
        pairs = list(zip(self._get_inputs().tensors, self._get_inputs().tensors, strict=False))
        self._global_inputs = [i for i, (a, b) in enumerate(pairs) if a.data_ptr() == b.data_ptr()]
        self.has_fixed_inputs = all(a.shape == b.shape and same_bits(a, b) for a, b in pairs)

    def _too_large(self, evidence: str) -> TooLarge:
        advice = "--set NAME=VALUE" if self.problem.size == "small" else "--size small"
        return TooLarge(
            f"{self.problem.name} does not fit in this device's memory ({evidence}): pass {advice}."
        )

    def _check_fit(self) -> None:
        needed, free = self.footprint.evaluation, self.memory
        if needed > free:
            raise self._too_large(
                f"it needs {needed / 2**30:.0f} GiB or more, and {free / 2**30:.0f} are free"
            )

    def _observe_changes(self, model: nn.Module, inputs: Inputs) -> None:
        """Finds the inputs that a call changes, and whether it changes what the next call gives."""
        model, copies = copy.deepcopy(model), inputs.map(torch.clone)
        first = {path: output.clone() for path, output in self.run(model, copies).items()}
        for index, (after, before) in enumerate(zip(copies.tensors, inputs.tensors, strict=True)):
            if after._version or not same_bits(after, before):  # a write through `.data` has no version
                self.updated_inputs[index] = f"the input {self.input_names[index]}"
                first[self.updated_inputs[index]] = after
        del copies
        if not first:
            raise ProblemError(f"The problem {self.problem.name} returns no tensor.")
        for path, output in first.items():
            if str(output.dtype) not in OUTPUT_DTYPES:
                raise ProblemError(
                    f"{self.problem.name} gives {output.dtype} as {path}, which cannot be compared."
                )
        self.smallest_output = min(x.numel() or 1 for x in first.values())
        self.reduction = max((x.numel() for x in inputs.tensors), default=0) // self.smallest_output
        # A momentum that starts at zero ends as the gradient, which is no state for that.
        returned = [y for name, y in first.items() if name not in self.updated_inputs.values()]
        self.carried_inputs = self.updated_inputs.keys() | {
            index for index, x in enumerate(inputs.tensors) if any(self._is_near(x, y) for y in returned)
        }
        self.stateful = not agree(self.run(model, inputs), first, CALLS_AGREE, self.device.chunk_elements)

    def _observe_operators(self, model: nn.Module, inputs: Inputs) -> None:
        """Finds the operators and dtypes of a call, and how much of what it gives is not finite."""
        dtypes = DTypeAnswers(self.dtype)
        outputs = self.run(model, inputs, modes=[self.operators, dtypes])
        self.operators.finish(outputs)
        self.dtypes_seen = dtypes.given
        self._usual_nan, self._usual_infinite = (
            _share(outputs, self.device.chunk_elements, finite=finite) for finite in (False, True)
        )

    def _is_near(self, x: torch.Tensor, output: torch.Tensor) -> bool:
        is_alike = x.is_floating_point() and (x.shape, x.dtype) == (output.shape, output.dtype)
        return (
            is_alike and distance(sample_of(x), sample_of(output), self.device.chunk_elements).rms < CARRIED
        )


def _share(outputs: Outputs, chunk: int, *, finite: bool) -> float:
    """Returns the largest share of an output that is NaN, or with `finite`, not finite."""

    def count(output: torch.Tensor) -> int:
        flagged = (~x.isfinite() if finite else x.isnan() for (x,) in chunks(output, size=chunk))
        return int(sum(x.count_nonzero() for x in flagged))

    return max((count(x) / x.numel() for x in outputs.values() if x.numel()), default=0.0)
