"""Runs verified kernels as one custom operator, `warpsmith::kernel`, on the module's own weights."""

import importlib.util
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import BaseModel
from torch import nn

from ...data.entry import runnable
from ...evaluator.runner.mapping import Link
from ...text import digest
from ...tracing.models import cast_model, weights_of
from ..graph.signature import Signature
from .libraries import Libraries, scratch

ALIGNMENT = 16  # bytes, as every tensor had when the kernel was verified

Tensors = list[torch.Tensor]


class Kernel(BaseModel, frozen=True):
    """A candidate that was verified for the regions that its `signature` admits."""

    name: str
    source: str
    signature: Signature
    device: Literal["cpu", "cuda"]
    renamed_weights: dict[str, tuple[str, tuple[int, ...]]] = {}

    @cached_property
    def id(self) -> str:
        return digest(self.source, self.signature.model_dump_json(), repr(self.renamed_weights))[:12]


class LoadedKernel:
    """A kernel's imported code, with an instance of its `ModelNew` for each layer that has called it."""

    def __init__(self, kernel: Kernel, libraries: Libraries) -> None:
        self.kernel, self.libraries = kernel, libraries
        self.revision = 0  # raising it has every instance made again
        with libraries.serving():
            self._model_class = _import(kernel)
        self._instances: dict[tuple[int, ...], tuple[object, nn.Module]] = {}
        self._left_alone: set[str] | None = None
        self._reuses_outputs = False

    def __call__(self, inputs: Tensors, weights: Tensors) -> Tensors:
        key, state = tuple(map(id, weights)), (self.revision, state_of(weights))
        known_state, model = self._instances.get(key, (None, None))
        if model is not None and state == known_state:
            outputs = _listed(model(*inputs))
        else:  # it may prepare its weights at its first call, so changed weights need another instance
            with self.libraries.serving(), torch.inference_mode(False), torch.no_grad():
                model = self._sharing_instance(inputs, weights)
                outputs = _listed(model(*inputs))
            for weight in () if key in self._instances else weights:
                weakref.finalize(weight, self._instances.pop, key, None)
            self._instances[key] = state, model
        return [x.clone() for x in outputs] if self._reuses_outputs else outputs

    def tensors_for(self, weights: Iterable[torch.Tensor]) -> Tensors:
        """Returns all that the instances on these weights hold."""
        return [x for key in self._keys(weights) for x in weights_of(self._instances[key][1]).values()]

    def release(self, weights: Iterable[torch.Tensor]) -> None:
        """Frees the instances on these weights. A later call makes them again."""
        for key in self._keys(weights):
            del self._instances[key]
            self.revision += 1  # or another module's CUDA graph might record the making of one

    def _keys(self, weights: Iterable[torch.Tensor]) -> list[tuple[int, ...]]:
        return list(filter(set(map(id, weights)).issuperset, self._instances))

    def _sharing_instance(self, inputs: Tensors, weights: Tensors) -> nn.Module:
        """Returns an instance that shares the weights which a trial on copies showed that it leaves alone."""
        if self._left_alone is None:
            trial, pairs = self._instance(inputs[0].device, weights)
            first, second = _listed(trial(*inputs)), _listed(trial(*inputs))
            self._reuses_outputs = bool({x.data_ptr() for x in first} & {x.data_ptr() for x in second})
            self._left_alone = {name for name, (own, values) in pairs.items() if _equal(own, values)}
        model, pairs = self._instance(inputs[0].device, weights)
        for own, values in map(pairs.__getitem__, self._left_alone):
            if _is_dense(values) and not values.is_inference():
                own.data = values.data
        return model

    def _instance(
        self, device: torch.device, weights: Tensors
    ) -> tuple[nn.Module, dict[str, tuple[torch.Tensor, torch.Tensor]]]:
        """Constructs it as the evaluator did. Returns it, and each of its tensors with its weight."""
        with torch.random.fork_rng([device] if device.type == "cuda" else []), device:
            model = self._model_class().to(device)
        if (dtype := self.kernel.signature.dtype) != "float32":
            cast_model(model, getattr(torch, dtype))
        given, tensors = {f"w{at}": x for at, x in enumerate(weights)}, weights_of(model)
        links = {
            name: (name, tuple(range(x.dim()))) for name, x in given.items()
        } | self.kernel.renamed_weights
        pairs = {
            name: (tensors[name], Link(*link).values(given, tensors[name]))
            for name, link in links.items()
            if name in tensors and tensors[name].numel() == given[link[0]].numel()
        }
        for own, values in pairs.values():
            own.copy_(values)
        return model, pairs


LOADED: dict[str, LoadedKernel] = {}  # compiled graphs name them by id, and so does Inductor's cache


def load_kernel(kernel: Kernel, libraries: Libraries) -> LoadedKernel:
    """Imports a kernel, unless this process already has. Raises whatever its code does."""
    if kernel.id not in LOADED:
        LOADED[kernel.id] = LoadedKernel(kernel, libraries)
    return LOADED[kernel.id]


def state_of(weights: Sequence[torch.Tensor]) -> list[int]:
    """Returns what changes when a weight does."""
    try:
        versions = [x._version for x in weights]
    except RuntimeError:  # one from inference mode has none; asking each first would slow every call
        versions = [x._version for x in weights if not x.is_inference()]
    return [*map(torch.Tensor.data_ptr, weights), *versions]


def _run(kernel: str, inputs: Tensors, weights: Tensors, orders: list[int]) -> Tensors:
    """Runs the operator. Its outputs are new tensors, whose axes lie in memory as `orders` lists them."""
    inputs = [x if _is_dense(x) else x.clone(memory_format=torch.contiguous_format) for x in inputs]
    with torch.cuda.device(inputs[0].get_device()):
        outputs = LOADED[kernel](inputs, weights)
    taken = {x.untyped_storage().data_ptr() for x in (*inputs, *weights)}
    for at, order in enumerate(_each_order(orders, [x.dim() for x in outputs])):
        x = outputs[at]
        if x.untyped_storage().data_ptr() in taken or x.storage_offset() or not _is_dense(x.permute(order)):
            outputs[at] = torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device).copy_(x)
        taken.add(x.untyped_storage().data_ptr())
    return outputs


def _shapes_only(kernel: str, inputs: Tensors, weights: Tensors, orders: list[int]) -> Tensors:
    signature = LOADED[kernel].kernel.signature
    shapes = signature.output_shapes([x.shape for x in inputs])
    layouts = zip(shapes, _each_order(orders, list(map(len, shapes))), signature.outputs, strict=True)
    return [
        torch.empty_permuted(shape, order, dtype=getattr(torch, dtype), device=inputs[0].device)
        for shape, order, (_, dtype) in layouts
    ]


SCHEMA = "(str kernel, Tensor[] inputs, Tensor[] weights, int[] orders) -> Tensor[]"
torch.library.define("warpsmith::kernel", SCHEMA)
torch.library.impl("warpsmith::kernel", "default", _run)
torch.library.register_fake("warpsmith::kernel", _shapes_only)
OPERATOR = torch.ops.warpsmith.kernel.default


def _each_order(orders: list[int], ranks: list[int]) -> list[list[int]]:
    rest = iter(orders)
    return [[next(rest) for _ in range(rank)] for rank in ranks]


def _import(kernel: Kernel) -> Callable[[], nn.Module]:
    """Returns its `ModelNew`. The source goes in a real file, which `triton.jit` needs."""
    path = Path(scratch().name, f"warpsmith_kernel_{kernel.id}.py")
    path.write_text(runnable(kernel.source, reference=""), encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    model_class: Callable[[], nn.Module] = module.ModelNew
    return model_class


def _listed(output: Any) -> Tensors:
    return [output] if isinstance(output, torch.Tensor) else list(output)


def _is_dense(x: torch.Tensor) -> bool:
    return x.is_contiguous() and x.data_ptr() % ALIGNMENT == 0


def _equal(own: torch.Tensor, values: torch.Tensor) -> bool:
    return own.dtype == values.dtype and own.is_contiguous() and torch.equal(own, values)
