"""Constructs a model the same way for the reference and for a candidate, and finds its weights."""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

FUNCTIONAL_DROPOUTS = {f"dropout{d}": getattr(nn.functional, f"dropout{d}") for d in ("", "1d", "2d", "3d")}
DROPOUT_RATE = re.compile(r"(\w+_)?(p_?drop|dropout|drop(out)?_?(p|prob|rate))")
MODULE_INTERNALS = frozenset(vars(nn.Module())) | {"_flat_weights"}  # an RNN lists its parameters again


def construct(
    model_class: Callable[..., nn.Module],
    problem: ModuleType,
    seed: int,
    device: torch.device,
    dtype: torch.dtype,
    *,
    as_written: bool = False,
) -> nn.Module:
    """Constructs a model. Under one seed, the same layers in the same order get the same weights.

    `as_written` also decides, for the whole process, whether functional dropout does anything.
    """
    with device:
        torch.manual_seed(seed)
        args, kwargs = init_arguments(problem)
        torch.manual_seed(seed)
        model = model_class(*args, **kwargs)
    if not isinstance(model, nn.Module):
        raise TypeError(f"{type(model).__name__} must be a torch.nn.Module")
    _restate_precision()
    model.to(device)
    if dtype != torch.float32:
        cast_model(model, dtype)
    for name, function in FUNCTIONAL_DROPOUTS.items():
        setattr(nn.functional, name, function if as_written else _no_dropout)
    if not as_written:
        if getattr(problem, "MODE", None) == "eval":
            model.eval()
        turn_off_dropout(model)
        # A candidate's kernel cannot tell that dropout is off. But a rate of the reference's may be a factor.
        if model_class is not problem.Model and (rates := _own_dropout_rates(model)):
            with device:
                shared = {name for _, name in _own_dropout_rates(problem.Model(*args, **kwargs))}
            for module, name in (rate for rate in rates if rate[1] not in shared):
                setattr(module, name, 0.0)
    return model


def init_arguments(problem: ModuleType) -> tuple[Sequence[Any], dict[str, Any]]:
    """Returns the constructor's arguments, from a list of them or from KernelBook's `[args, kwargs]`."""
    given = problem.get_init_inputs()

    def fit(*args: Any, **kwargs: Any) -> bool:
        with suppress(TypeError):
            return bool(inspect.signature(problem.Model.__init__).bind(None, *args, **kwargs))
        return False

    match given:
        case [[*args], dict(kwargs)] if all(isinstance(key, str) for key in kwargs) and fit(*args, **kwargs):
            if not (args and fit(*given)):  # or else the constructor takes a list and a dict
                return args, kwargs
    return given, {}


def cast_model(model: nn.Module, dtype: torch.dtype) -> nn.Module:
    model.to(dtype)
    for tensor in weights_of(model).values():  # `to` leaves out plain attributes
        if tensor.is_floating_point() and tensor.dtype != dtype:
            tensor.data = tensor.data.to(dtype)
    return model


def inputs_of(problem: ModuleType, dtype: torch.dtype) -> list[Any]:
    """Draws a problem's inputs in `dtype`. With a `FIXED_DTYPE`, each keeps the one that it was given."""
    inputs = list(problem.get_inputs())
    return inputs if hasattr(problem, "FIXED_DTYPE") else list(cast_inputs(inputs, dtype))


def cast_inputs(inputs: Any, dtype: torch.dtype) -> Any:
    return tree_map_only(torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, inputs)


def weights_of(model: nn.Module) -> dict[str, torch.Tensor]:
    """Returns parameters, buffers and tensors in plain attributes, each once, by name."""
    unique: dict[int, tuple[str, torch.Tensor]] = {}
    for name, tensor in _tensors(model, "", set()):
        if tensor.numel() and tensor.layout == torch.strided and not nn.parameter.is_lazy(tensor):
            unique.setdefault(id(tensor), (name.removeprefix("."), tensor))
    return dict(unique.values())


def is_constant(tensor: torch.Tensor) -> bool:
    return bool((tensor == tensor.flatten()[0]).all())


def set_tf32(enabled: bool) -> None:
    """Turns TF32 products on or off. Off is PyTorch's default, which leaves cuDNN free to use TF32."""
    torch.backends.cuda.matmul.allow_tf32 = enabled


def _restate_precision() -> None:
    """Says through `allow_tf32` what may have been set through `fp32_precision`. torch refuses a mix."""
    backends: Any = torch.backends
    products, convolutions = (x.fp32_precision == "tf32" for x in (backends.cuda.matmul, backends.cudnn.conv))
    backends.fp32_precision = backends.cudnn.fp32_precision = "none"
    backends.cuda.matmul.allow_tf32, backends.cudnn.allow_tf32 = products, convolutions


def turn_off_dropout(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, nn.modules.dropout._DropoutNd):
            module.p = 0.0
        elif isinstance(module, nn.MultiheadAttention | nn.RNNBase):
            module.dropout = 0.0


def _own_dropout_rates(model: nn.Module) -> list[tuple[nn.Module, str]]:
    """Returns the plain attributes that hold a rate of dropout, in modules that are in training mode."""
    attributes = ((each, *item) for each in model.modules() if each.training for item in vars(each).items())
    return [(each, name) for each, name, x in attributes if type(x) is float and DROPOUT_RATE.fullmatch(name)]


def _tensors(value: object, name: str, seen: set[int]) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif id(value) not in seen:
        seen.add(id(value))
        for key, member in _members(value):
            yield from _tensors(member, f"{name}.{key}", seen)


def _members(value: object) -> list[tuple[object, object]]:
    if isinstance(value, nn.Module):
        attributes = {key: item for key, item in vars(value).items() if key not in MODULE_INTERNALS}
        return [
            *value._parameters.items(),
            *value._buffers.items(),
            *value._modules.items(),
            *attributes.items(),
        ]
    if isinstance(value, dict):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, tuple | list) else []


def _no_dropout(input: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
    return input
