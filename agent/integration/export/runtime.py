"""Decides when the kernel may run. It is copied into every exported file, so it needs nothing but torch."""

import inspect
import itertools
import os
import re
import sys
import sysconfig
import types
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils import cpp_extension


def module_of(name: str, source: str, file: str | None = None) -> Any:
    """Runs `source` as a module of its own, which keeps the reference's names apart from the kernel's."""
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update({"__file__": file} if file else {})
    exec(source, vars(module))
    return module


def building_with(headers: dict[str, str], suffix: str) -> Callable[..., Any]:
    """Returns a `load_inline` that writes our headers into the source where they are included."""

    def inlined(source: str, seen: set[str]) -> str:
        def text_of(include: re.Match[str]) -> str:
            is_new = include[1] not in seen
            seen.add(include[1])
            return inlined(headers[include[1]].replace("#pragma once\n", ""), seen) if is_new else ""

        return re.sub(r'(?m)^[ \t]*#[ \t]*include[ \t]*[<"](warpsmith/[\w.]+)[>"]', text_of, source)

    def load_inline(name: str, cpp_sources: Any, cuda_sources: Any = None, *args: Any, **kwargs: Any) -> Any:
        units = [
            unit if isinstance(unit, str) else "\n".join(unit or ()) for unit in (cpp_sources, cuda_sources)
        ]
        cpp, cuda = (inlined(unit, set()) for unit in units)
        if (
            not cpp_extension.is_ninja_available()
        ):  # pip puts it here, in an environment that may not be active
            os.environ["PATH"] += os.pathsep + sysconfig.get_path("scripts")
        own_name = name if "PYBIND11_MODULE" in cpp + cuda else f"{name}_{suffix}"
        return cpp_extension.load_inline(own_name, cpp, cuda or None, *args, **kwargs)

    return load_inline


class Verified(NamedTuple):
    """The conditions under which the kernel was verified.

    `sizes` reads the varying sizes from the input tensors' shapes. `inputs` and `outputs` take those, and
    give a tensor as (shape, dtype). `nest` turns the list of inputs into the arguments of `forward`.
    `gradients` has the positions, among the inputs and then the weights, of those with a verified gradient.
    """

    device: str
    constructor_arguments: Callable[[], Sequence[Any]]  # the positional ones, and the keywords
    dtype: torch.dtype
    training: bool
    depends_on_mode: bool
    gradients: tuple[int, ...]
    weights: dict[str, tuple[int, ...]]
    renamed_weights: dict[str, tuple[str, tuple[int, ...]]]
    ranges: dict[str, tuple[int, int]]
    sizes: Callable[[list[torch.Size]], list[int]]
    inputs: Callable[..., list[Any]]
    nest: Callable[[Sequence[Any]], list[Any]]
    outputs: Callable[..., list[Any]]
    unpack: Callable[[Any], list[torch.Tensor]]
    pack: Callable[[list[torch.Tensor]], Any]


class VerifiedKernel:
    """Runs the tuned model on the weights of any module that is like the reference.

    `tuned` is its class, or the error that kept that from loading. `arguments` are the reference's, with
    `...` in the place of each input.
    """

    def __init__(
        self,
        name: str,
        tuned: Callable[..., nn.Module] | Exception,
        reference: Callable[..., nn.Module],
        verified: Verified,
    ) -> None:
        self.name, self.verified, self._tuned, self._reference = name, verified, tuned, reference
        self._is_loaded = not isinstance(tuned, Exception)
        self._is_required = False
        self._instances: dict[int, tuple[object, Callable[..., Any]]] = {}
        self._handles, self._has_warned = itertools.count(), False
        self._last_accepted: list[Any] | None = None
        least = verified.inputs(*(low for low, _ in verified.ranges.values()))
        self.arguments = verified.nest([...] * len(least))
        self._first_tensor = [isinstance(x, tuple) for x in least].index(True)
        self._ranks = [len(x[0]) for x in least if isinstance(x, tuple)]
        schema = "(Tensor[] inputs, Tensor[] weights, int handle) -> Tensor[]"
        self._operator = torch.library.custom_op(
            f"warpsmith::{name}", self._opaque, mutates_args=(), schema=schema
        )
        self._operator.register_fake(self._shapes_only)
        if isinstance(tuned, Exception):
            self._give_up(tuned)

    def require(self) -> None:
        """Makes a kernel that does not build or load here an error, now and from now on."""
        self._is_required = True
        if isinstance(self._tuned, Exception):
            raise self._tuned

    def handle_for(self, owner: nn.Module) -> int:
        """Returns a key for `owner`'s instance of the tuned model, which is freed along with `owner`."""
        handle = next(self._handles)
        weakref.finalize(owner, self._instances.pop, handle, None)
        return handle

    def call(
        self, module: nn.Module, handle: int, inputs: Sequence[Any], otherwise: Callable[[], Any]
    ) -> Any:
        """Runs the kernel on `module`'s weights if it was verified for this call, or else `otherwise`."""
        if not self._is_loaded:
            return otherwise()
        weights = [member(module, name) for name in self.verified.weights]
        if objection := self._objection(module, inputs, weights):
            self.warn(objection)
            return otherwise()
        if torch.compiler.is_compiling():
            tensors = [x for x in inputs if isinstance(x, torch.Tensor)]
            return self.verified.pack(self._operator(tensors, weights, handle))
        return self._run(inputs, weights, handle)

    @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
    def warn(self, unverified: str) -> None:
        """Warns, only the first time, that the reference runs instead of the kernel."""
        if not self._has_warned:
            message = f"The kernel {self.name} was not verified {unverified}, so the reference runs instead."
            warnings.warn(message, stacklevel=2)
        self._has_warned = True

    def _give_up(self, error: Exception) -> None:
        if self._is_required:
            raise error
        self._tuned, self._is_loaded = error, False
        warnings.warn(
            f"The kernel {self.name} does not build or load here, so the reference runs instead. "
            f"{type(error).__name__}: {str(error)[:1500]}",
            stacklevel=3,
        )

    def _sizes(self, tensors: list[torch.Tensor]) -> list[int]:
        return self.verified.sizes([x.shape for x in tensors])

    def _objection(self, module: nn.Module, inputs: Sequence[Any], weights: list[torch.Tensor]) -> str | None:
        """Returns why the kernel may not run on this call, or None if it may.

        It runs at each call, where a small kernel has only microseconds to gain, so it must be quick.
        """
        verified, values = self.verified, [*inputs, *weights]
        looks = [(x.shape, x.dtype, x.device) if isinstance(x, torch.Tensor) else x for x in values]
        if torch.compiler.is_compiling() or looks != self._last_accepted:
            if objection := self._objection_to_tensors(inputs, weights):
                return objection
            if not torch.compiler.is_compiling():
                self._last_accepted = looks
        if torch.is_grad_enabled() and any(
            getattr(x, "requires_grad", False) and at not in verified.gradients for at, x in enumerate(values)
        ):
            return "for these gradients" if verified.gradients else "for gradients (use torch.no_grad())"
        if torch.is_autocast_enabled(verified.device):
            return "under autocast"
        if verified.depends_on_mode and (module.training != verified.training or _drops_out(module)):
            return "in this mode"
        return None

    def _objection_to_tensors(self, inputs: Sequence[Any], weights: list[torch.Tensor]) -> str | None:
        verified, tensors = self.verified, [x for x in inputs if isinstance(x, torch.Tensor)]
        given = [(tuple(x.shape), x.dtype) if isinstance(x, torch.Tensor) else x for x in inputs]
        sizes = self._sizes(tensors) if [x.dim() for x in tensors] == self._ranks else None
        if (
            sizes is None
            or not all(low <= sizes[at] <= high for at, (low, high) in enumerate(verified.ranges.values()))
            or given != verified.inputs(*sizes)
        ):
            return "on inputs of these shapes, dtypes or values"
        if not all(isinstance(x, torch.Tensor) for x in weights):
            return "without all of its weights"
        if any(x.device.type != verified.device or x.device != tensors[0].device for x in tensors + weights):
            return "on this device"
        if [tuple(x.shape) for x in weights] != list(verified.weights.values()) or any(
            x.is_floating_point() and x.dtype != verified.dtype for x in weights
        ):
            return "with weights of these shapes or dtypes"
        return None

    def _run(self, inputs: Sequence[Any], weights: list[torch.Tensor], handle: int) -> Any:
        first = inputs[self._first_tensor]
        if torch.is_grad_enabled() or (first.is_cuda and first.get_device() != torch.cuda.current_device()):
            with torch.no_grad(), torch.cuda.device(first.get_device()):
                return self._run(inputs, weights, handle)
        inputs = [dense_and_aligned(x) if isinstance(x, torch.Tensor) else x for x in inputs]
        # It may have prepared its weights at its first call, so other weights need another instance.
        state = [(x.data_ptr(), None if x.is_inference() else x._version) for x in weights]
        known_state, tuned = self._instances.get(handle, (None, None))
        if tuned is None or state != known_state:
            by_name = dict(zip(self.verified.weights, weights, strict=True))
            tuned = self._ready(by_name, inputs, first.device)
            self._instances[handle] = state, tuned
        return tuned(*self.verified.nest(inputs))

    def _ready(
        self, weights: dict[str, torch.Tensor], inputs: list[Any], device: torch.device
    ) -> Callable[..., Any]:
        """Returns the tuned model, or the reference if that fails: it may build only now, as Triton does."""
        try:
            if self._is_loaded:
                return self._probed(weights, inputs, device)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            self._give_up(error)
        return self._probed(weights, inputs, device)

    def _probed(
        self, weights: dict[str, torch.Tensor], inputs: list[Any], device: torch.device
    ) -> Callable[..., Any]:
        """Returns the tuned model, ready to call with these weights.

        A trial instance on copies shows which weights it leaves alone, and so can share, and whether it
        reuses its outputs, which must then be cloned.
        """
        unpack, pack, arguments = self.verified.unpack, self.verified.pack, self.verified.nest(inputs)
        with torch.inference_mode(False), torch.no_grad():
            probe, pairs = self._instance(weights, device)
            first, second = unpack(probe(*arguments)), unpack(probe(*arguments))
            reuses = any(a.data_ptr() == b.data_ptr() for a, b in zip(first, second, strict=True))
            left_alone = {name for name, (own, values) in pairs.items() if _can_be(own, values)}
            del probe, pairs, first, second
            tuned, pairs = self._instance(weights, device)
            for own, values in map(pairs.__getitem__, left_alone):
                own.data = values.data
        return (lambda *given: pack([x.clone() for x in unpack(tuned(*given))])) if reuses else tuned

    def _instance(
        self, weights: dict[str, torch.Tensor], device: torch.device
    ) -> tuple[nn.Module, dict[str, tuple[torch.Tensor, torch.Tensor]]]:
        """Builds the tuned model as the evaluator did, or else the reference, and copies the weights into it.

        Returns it, with each of its tensors paired with the weight that it is a copy of.
        """
        verified = self.verified
        model_class = self._reference if isinstance(self._tuned, Exception) else self._tuned
        with torch.random.fork_rng([device] if device.type == "cuda" else []), device:
            args, kwargs = verified.constructor_arguments()
            tuned = model_class(*args, **kwargs).to(device).train(verified.training)
            if rates := _own_dropout_rates(tuned):
                shared = {name for _, name in _own_dropout_rates(self._reference(*args, **kwargs))}
                for module, name in (each for each in rates if each[1] not in shared):
                    setattr(module, name, 0.0)
        for module in tuned.modules():
            if rate := _dropout_attribute(module):
                setattr(module, rate, 0.0)
            for x in [*module.parameters(False), *module.buffers(False), *vars(module).values()]:
                if verified.dtype != torch.float32 and isinstance(x, torch.Tensor) and x.is_floating_point():
                    x.data = x.data.to(verified.dtype)
        pairs = {}
        for name, (source, axes) in self._links(weights).items():
            own, values = member(tuned, name), weights[source].permute(axes)
            if isinstance(own, torch.Tensor) and own.numel() == values.numel():
                pairs[name] = own, values.reshape(own.shape)
                own.copy_(pairs[name][1])
        return tuned, pairs

    def _links(self, weights: dict[str, torch.Tensor]) -> dict[str, tuple[str, tuple[int, ...]]]:
        """Returns the weight that each name may stand for in the tuned model, and the order of its axes."""
        same_names = {name: (name, tuple(range(x.dim()))) for name, x in weights.items()}
        return same_names | (self.verified.renamed_weights if self._is_loaded else {})

    def _opaque(
        self, tensors: list[torch.Tensor], weights: list[torch.Tensor], handle: int
    ) -> list[torch.Tensor]:
        """Runs the kernel as the custom operator that `torch.compile` sees.

        An operator's outputs must be laid out as it promised, and must not alias its inputs.
        """
        remaining, described = iter(tensors), self.verified.inputs(*self._sizes(tensors))
        inputs = [next(remaining) if isinstance(x, tuple) else x for x in described]
        outputs = [x.contiguous() for x in self.verified.unpack(self._run(inputs, weights, handle))]
        taken = {x.untyped_storage().data_ptr() for x in tensors + weights}
        for number, output in enumerate(outputs):
            outputs[number] = output.clone() if output.untyped_storage().data_ptr() in taken else output
            taken.add(output.untyped_storage().data_ptr())
        return outputs

    def _shapes_only(self, tensors: list[torch.Tensor], *_: object) -> list[torch.Tensor]:
        outputs = self.verified.outputs(*self._sizes(tensors))
        return [tensors[0].new_empty(shape, dtype=dtype) for shape, dtype in outputs]


def are_same_arguments(model_class: Any, *calls: Sequence[Any]) -> bool:
    """Returns whether two calls of a constructor, each as (args, kwargs), mean the same."""
    signature = inspect.signature(model_class.__init__)
    given, verified = (signature.bind(None, *args, **kwargs) for args, kwargs in calls)
    given.apply_defaults()
    verified.apply_defaults()
    return repr(given) == repr(verified)


def member(module: Any, path: str) -> Any:
    """Returns the member of `module` at a dotted path, or None if there is none."""
    for name in path.split("."):
        if isinstance(module, nn.Module) and name in module._parameters:  # getattr finds it last
            module = module._parameters[name]
        elif isinstance(module, nn.Module) and name in module._modules:
            module = module._modules[name]
        elif isinstance(module, list | tuple):
            module = module[int(name)]
        else:
            module = module.get(name) if isinstance(module, dict) else getattr(module, name, None)
    return module


def dense_and_aligned(x: torch.Tensor) -> torch.Tensor:
    """Returns the tensor as every verified input was: contiguous, and aligned for vector loads."""
    return (
        x if x.is_contiguous() and x.data_ptr() % 16 == 0 else x.clone(memory_format=torch.contiguous_format)
    )


def _can_be(own: torch.Tensor, values: torch.Tensor) -> bool:
    """Returns whether `own` can share the memory of `values` instead of being a copy."""
    alike = (own.dtype, own.shape, own.stride()) == (values.dtype, values.shape, values.stride())
    return alike and not values.is_inference() and values.data_ptr() % 16 == 0 and torch.equal(own, values)


def _dropout_attribute(module: nn.Module) -> str | None:
    """Returns the name of the module's rate of dropout, if it has one. Verification sets those to zero."""
    if isinstance(module, nn.modules.dropout._DropoutNd):
        return "p"
    return "dropout" if isinstance(module, (nn.MultiheadAttention, nn.RNNBase)) else None


def _own_dropout_rates(model: nn.Module) -> list[tuple[nn.Module, str]]:
    """Returns the plain attributes that hold a rate. Those that the reference lacks were zero too."""
    named = re.compile(r"(\w+_)?(p_?drop|dropout|drop(out)?_?(p|prob|rate))")
    attributes = ((each, *item) for each in model.modules() if each.training for item in vars(each).items())
    return [(each, name) for each, name, x in attributes if type(x) is float and named.fullmatch(name)]


def _drops_out(module: nn.Module) -> bool:
    return any(m.training and (rate := _dropout_attribute(m)) and getattr(m, rate) for m in module.modules())
