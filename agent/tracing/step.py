"""Runs a model's forward and backward passes, the same way for the reference and for a candidate."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any, TypeVar

import torch
from torch import nn
from torch.autograd.graph import _engine_run_backward

from .pytree import argument_names, flatten_outputs, join_arguments, split_arguments

T = TypeVar("T")
Tensors = Mapping[str, torch.Tensor]


def gradient_path(name: str) -> str:
    """Returns what results call the gradient of an input, or of a `weight_path`."""
    return f"{name}.grad"


def weight_path(name: str) -> str:
    return f"self.{name}"


def is_gradient(path: str) -> bool:
    return path.endswith(".grad")


def without_gradients(results: Mapping[str, T]) -> dict[str, T]:
    return {path: each for path, each in results.items() if not is_gradient(path)}


def differentiable(
    problem: ModuleType, names: Sequence[str], tensors: Sequence[torch.Tensor]
) -> dict[int, str]:
    """Returns the name of each float input by its position, but for those in the problem's `NO_GRAD`."""
    left_out = getattr(problem, "NO_GRAD", ())
    if not isinstance(left_out, list | tuple) or set(left_out) - set(names):
        raise ValueError(f"NO_GRAD must be a list of names from {', '.join(names)}, not {left_out!r}")
    return {
        at: name
        for at, (name, x) in enumerate(zip(names, tensors, strict=True))
        if name not in left_out and (x.is_complex() or (x.is_floating_point() and x.itemsize > 1))
    }


class Step:
    """One call of a model, and its backward pass. `wanted` names the inputs to differentiate, by position.

    The parameters' gradients go to their `.grad`, as in any training loop.
    """

    def __init__(self, skeleton: Any, tensors: Sequence[torch.Tensor], wanted: Mapping[int, str]) -> None:
        self.outputs: dict[str, Any] = {}
        self._skeleton, self._wanted = skeleton, wanted
        self._gradients: dict[str, torch.Tensor] = {}
        # Inputs that are views of one buffer would share a version, and one's update would spoil the others.
        self._tensors = [x.data for x in tensors]
        with torch.enable_grad():
            for at, name in wanted.items():
                leaf = self._tensors[at].requires_grad_()
                self._tensors[at] = _Activation.apply(leaf, self._gradients, gradient_path(name))

    def forward(self, model: Callable[..., object], *, twice: bool = False) -> dict[str, Any]:
        """Returns the outputs by path. With `twice` a call on other values follows, as for a shared layer."""
        with torch.enable_grad():
            others = [
                x / 2 if at in self._wanted else x.clone() for at, x in enumerate(self._tensors) if twice
            ]
            result = model(*join_arguments(self._skeleton, self._tensors))
            if twice:
                model(*join_arguments(self._skeleton, others))
        self.outputs = dict(flatten_outputs(result))
        return self.outputs

    @property
    def differentiable_outputs(self) -> dict[str, torch.Tensor]:
        return {path: x for path, x in self.outputs.items() if getattr(x, "requires_grad", False)}

    def backward(self, upstream: Tensors) -> dict[str, torch.Tensor]:
        """Runs the backward pass from the outputs' `upstream` gradients, and returns the inputs'."""
        outputs, self.outputs = [self.outputs[path] for path in upstream], {}
        with torch.autograd.set_multithreading_enabled(False):  # another thread's waking would be timed
            # This is torch.autograd.backward, but that would hide the pass from every TorchFunctionMode.
            roots = tuple(outputs), tuple(upstream.values())
            _engine_run_backward(*roots, False, False, (), allow_unreachable=True, accumulate_grad=True)
        return dict(self._gradients)


def call_once(model: nn.Module, problem: ModuleType, arguments: list[Any]) -> object:
    """Calls the model, and if the problem has `BACKWARD`, runs the backward pass too. Returns all it gave."""
    if not getattr(problem, "BACKWARD", False):
        return model(*arguments)
    step = Step(*taken_apart(problem, arguments))
    outputs = step.forward(model)
    gradients = step.backward({path: torch.ones_like(x) for path, x in step.differentiable_outputs.items()})
    return outputs, gradients, take_gradients(dict(model.named_parameters()))


def taken_apart(problem: ModuleType, arguments: list[Any]) -> tuple[Any, list[torch.Tensor], dict[int, str]]:
    """Returns the arguments of the problem's `forward` as `Step` takes them."""
    tensors: list[torch.Tensor] = []
    skeleton = split_arguments(arguments, tensors)
    names, _ = argument_names(problem.Model.forward.__get__(object()), arguments)
    return skeleton, tensors, differentiable(problem, names, tensors)


def take_gradients(weights: Tensors) -> dict[str, torch.Tensor]:
    """Returns the gradient of each weight that has one, by its name, and clears it."""
    gradients = {name: x.grad for name, x in weights.items() if x.is_leaf and x.grad is not None}
    for name in gradients:
        weights[name].grad = None
    return {name: x.to_dense() if x.is_sparse else x for name, x in gradients.items()}


@contextmanager
def saved_tensors() -> Iterator[list[torch.Tensor]]:
    """Collects what autograd saves for the backward pass while it is entered: a tensor for each storage."""
    saved: list[torch.Tensor] = []
    storages: set[torch.UntypedStorage] = set()

    def note(x: torch.Tensor) -> torch.Tensor:
        x = x.detach()
        if x.layout == torch.strided and x.untyped_storage() not in storages:
            storages.add(x.untyped_storage())
            saved.append(x)
        return x

    with torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        yield saved


class _Activation(torch.autograd.Function):
    """Makes an input the result of an earlier layer, and keeps its gradient.

    A leaf could not be changed in place, and its `.grad` might cost a copy that no real model makes.
    """

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, gradients: dict[str, torch.Tensor], path: str) -> torch.Tensor:
        ctx.set_materialize_grads(False)
        ctx.gradients, ctx.path = gradients, path
        return x.data

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor | None) -> tuple[None, None, None]:
        if gradient is not None:
            earlier = ctx.gradients.get(ctx.path)  # reentrant checkpointing comes by more than once
            ctx.gradients[ctx.path] = gradient if earlier is None else earlier + gradient
        return None, None, None
