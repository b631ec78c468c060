"""Calls a module's `forward` through Dynamo, apart from any other torch.compile of that module."""

import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch._dynamo
from torch import nn

Forward = Callable[..., Any]
Axes = Mapping[str, Sequence[int]]  # those that vary, by their tensor's place in a call

# Each range that a size leaves takes a graph of its own, so Dynamo's usual 8 would soon be spent.
SETTINGS: dict[str, Any] = {"recompile_limit": 64, "record_runtime_overhead": False}
apply_settings = torch._dynamo.config._make_closure_patcher(**SETTINGS)  # `patch` takes 0.1 ms a call


def traced(
    module: nn.Module, backend: Callable[..., Any], dynamic: Axes, name: str, *, for_kernels: bool
) -> Forward:
    """Returns `module.forward` compiled by `backend`, with the `dynamic` axes symbolic from the start.

    Dynamo keeps graphs on a function's code, so each gets a copy. It remembers by `name` what else varies.
    `for_kernels` turns off the fast path of torch's attention layers, whose one operator hides their work.
    """
    forward = module.forward

    def call(*args: Any, **kwargs: Any) -> Any:
        return forward(*args, **kwargs)

    function = types.FunctionType(
        call.__code__.replace(co_name=name), call.__globals__, name, None, call.__closure__
    )
    compiled = torch.compile(function, backend=backend)
    hides_attention = for_kernels and any(isinstance(x, nn.MultiheadAttention) for x in module.modules())
    keywords = {place.partition("[")[0] for place in dynamic}

    def run(*args: Any, **kwargs: Any) -> Any:
        own = _attributes(args, kwargs) if dynamic and torch.is_grad_enabled() else []
        if dynamic:
            aliases: dict[int, torch.Tensor] = {}
            args = _marked(args, "", dynamic, aliases)
            kwargs |= {key: _marked(kwargs[key], key, dynamic, aliases) for key in keywords if key in kwargs}
        if turns_off := hides_attention and torch.backends.mha.get_fastpath_enabled():
            torch.backends.mha.set_fastpath_enabled(False)
        revert = apply_settings()
        try:
            return compiled(*args, **kwargs)
        finally:
            revert()
            for x, attributes in own:
                x.__dict__ = attributes
            if turns_off:
                torch.backends.mha.set_fastpath_enabled(True)

    return run


def tensors_in(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """Returns a call's tensors by their place: those that are arguments, or in tuples that are."""

    def found(value: object, place: str) -> Iterator[tuple[str, torch.Tensor]]:
        if isinstance(value, torch.Tensor):
            yield place, value
        elif type(value) is tuple:
            for at, item in enumerate(value):
                yield from found(item, f"{place}[{at}]")

    return dict(pair for place, value in {"": args, **kwargs}.items() for pair in found(value, place))


def _attributes(
    args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> list[tuple[torch.Tensor, dict[str, Any]]]:
    """Returns each tensor that needs a gradient with its attributes, so that its marks can be taken off."""
    return [(x, dict(vars(x))) for x in tensors_in(args, kwargs).values() if x.requires_grad]


def _marked(value: Any, place: str, dynamic: Axes, aliases: dict[int, torch.Tensor]) -> Any:
    """Returns the value with marked aliases of its tensors: a mark would stay on the caller's own.

    One that needs a gradient is marked itself. Lists and other objects are left as they are, since the module
    may change them.
    """
    if type(value) is tuple:
        return tuple(_marked(item, f"{place}[{at}]", dynamic, aliases) for at, item in enumerate(value))
    if type(value) is not torch.Tensor or place not in dynamic:
        return value
    if not (axes := [axis for axis in dynamic[place] if axis < value.dim() and value.shape[axis] > 1]):
        return value  # Dynamo fixes a size of 1 anyway
    needs_gradient = value.requires_grad and torch.is_grad_enabled()
    alias = aliases.setdefault(id(value), value if needs_gradient else value.detach())
    torch._dynamo.maybe_mark_dynamic(alias, axes)
    return alias
