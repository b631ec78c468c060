"""Reads a user's example inputs as calls to a module."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

from ..errors import WarpsmithError

LISTED_TENSORS = "A list of tensors is one call's arguments. For a call with each, write [(x,), (y,)]."


@dataclass(frozen=True)
class Call:
    """The arguments of one call to a module, and `advice` for a user if it fails."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    advice: str = ""

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [leaf for leaf in tree_leaves((self.args, self.kwargs)) if isinstance(leaf, torch.Tensor)]

    def copy(self) -> "Call":
        """Returns the same call with detached copies of its tensors."""
        return self.with_tensors(x.detach().clone() for x in self.tensors)

    def with_tensors(self, tensors: Iterable[object]) -> "Call":
        """Returns the same call with these values in the place of its tensors."""
        remaining = iter(tensors)
        args, kwargs = tree_map_only(torch.Tensor, lambda _: next(remaining), (self.args, self.kwargs))
        return Call(args, kwargs, self.advice)

    @property
    def is_flat(self) -> bool:
        """Whether it has nothing but tensors, given by position."""
        return not self.kwargs and all(isinstance(each, torch.Tensor) for each in self.args)

    def to(self, module: nn.Module) -> Any:
        """Calls `module` with these arguments, without gradients, and returns its output."""
        with self.blamed(module), torch.no_grad():
            return module(*self.args, **self.kwargs)

    @contextmanager
    def blamed(self, module: nn.Module) -> Iterator[None]:
        """Reports any exception as the module's failure on this call."""
        try:
            yield
        except Exception as error:
            cause = f"{type(error).__name__}: {error}\n{self.advice}".strip()
            raise WarpsmithError(f"{type(module).__name__} fails on the example inputs: {cause}") from error


def read_calls(example_inputs: object) -> list[Call]:
    """Returns the calls that `example_inputs` stands for.

    One call is a tensor, a tuple of arguments or a dict of keywords. A list holds several such calls, unless
    it has only tensors, or has a number or None: then it is one call's arguments, as `get_inputs` gives them.
    """
    if not isinstance(example_inputs, list):
        return [_read_call(example_inputs)]
    if not example_inputs:
        raise WarpsmithError("example_inputs is empty.")
    if any(isinstance(each, int | float | None) for each in example_inputs):
        return [Call(tuple(example_inputs), {})]
    if all(isinstance(each, torch.Tensor) for each in example_inputs):
        return [Call(tuple(example_inputs), {}, LISTED_TENSORS * (len(example_inputs) > 1))]
    return list(map(_read_call, example_inputs))


def _read_call(inputs: object) -> Call:
    match inputs:
        case Call():
            return inputs
        case torch.Tensor():
            return Call((inputs,), {})
        case tuple():
            return Call(inputs, {})
        case Mapping():
            return Call((), dict(inputs))
    raise WarpsmithError(f"An example call is a tensor, a tuple or a dict, not a {type(inputs).__name__}.")


def generators_kept(device: torch.device) -> AbstractContextManager[None]:
    """Returns a context that restores the random generators, so that our draws do not change the user's."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


def random_state(device: torch.device) -> torch.Tensor:
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()


def check_module(module: object) -> None:
    """Raises unless `module` is an `nn.Module` that is not TorchScript."""
    if isinstance(module, torch.jit.ScriptModule):
        raise WarpsmithError("A TorchScript module cannot be used: pass the module that it was made from.")
    if not isinstance(module, nn.Module):
        raise WarpsmithError(f"A torch.nn.Module is needed, not a {type(module).__name__}.")
