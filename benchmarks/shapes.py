"""Sweeps the header library over the shapes of BERT, ViT, Llama and ResNet-50, beside eager PyTorch.

python benchmarks/shapes.py [attention product half_product convolution decode]
"""

import argparse
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from direct_timing import measure, truth_of, with_tf32
from reporting import one_of, require_gpu, run_benchmark
from torch import Tensor
from torch.nn import functional

from warpsmith.generated.bindings import extension

COLUMNS = ("shape", "ms (rms error)", "PyTorch", "speedup", "PyTorch with TF32")

ATTENTION = {  # batch, heads, key heads, length, depth, causal
    "BERT": (32, 12, 12, 512, 64, False),
    "BERT, one short text": (1, 12, 12, 128, 64, False),
    "ViT": (64, 12, 12, 197, 64, False),
    "Llama 1B": (4, 32, 8, 2048, 64, True),
    "Llama 8B": (1, 32, 8, 4096, 128, True),
}
PRODUCTS = {  # rows, features in, features out, gated
    "BERT, up": (16384, 768, 3072, False),
    "BERT, down": (16384, 3072, 768, False),
    "BERT, up, one short text": (128, 768, 3072, False),
    "BERT, down, one short text": (128, 3072, 768, False),
    "ViT, projection": (12608, 768, 768, False),
    "Llama 1B, gate and up": (8192, 2048, 8192, True),
    "Llama 8B, gate and up": (4096, 4096, 14336, True),
    "Llama 8B, down": (4096, 14336, 4096, False),
}
IMAGES = 64
CONVOLUTIONS = [  # channels, filters, side, size, stride
    (3, 64, 224, 7, 2),
    (64, 64, 56, 3, 1),
    (128, 128, 28, 3, 1),
    (256, 256, 14, 3, 1),
    (512, 512, 7, 3, 1),
    (128, 128, 56, 3, 2),
    (512, 512, 14, 3, 2),
    (64, 256, 56, 1, 1),
    (256, 64, 56, 1, 1),
    (256, 1024, 14, 1, 1),
    (2048, 512, 7, 1, 1),
    (256, 512, 56, 1, 2),
]


@dataclass(frozen=True)
class Case:
    """`reference` takes `inputs`, which have a batch axis, and then `weights`."""

    name: str
    ours: Callable[[], Tensor]
    reference: Callable[..., Tensor]
    inputs: tuple[Tensor, ...]
    weights: tuple[Tensor, ...] = ()


def normal(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype)


def weight(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return normal(*shape, dtype=dtype) / math.sqrt(math.prod(shape[1:]))


def swiglu(x: Tensor, gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(x @ gate.T) * (x @ up.T)


def attention_case(
    name: str, batch: int, heads: int, key_heads: int, length: int, depth: int, causal: bool
) -> Case:
    def reference(query: Tensor, *shared: Tensor) -> Tensor:
        # With enable_gqa, fp32 would get PyTorch's slowest path.
        key, value = (x if heads == key_heads else x.repeat_interleave(heads // key_heads, 1) for x in shared)
        return functional.scaled_dot_product_attention(query, key, value, is_causal=causal).transpose(1, 2)

    inputs = (normal(batch, heads, length, depth), *normal(2, batch, key_heads, length, depth))
    ours = partial(extension("attention").run, *inputs, None, causal, 0)
    return Case(f"{name}: {batch}×{heads}×{length}×{depth}", ours, reference, inputs)


def product_case(name: str, rows: int, features: int, columns: int, gated: bool) -> Case:
    kernels, x = extension("product"), normal(rows, features)
    weights = tuple(weight(columns, features) for _ in range(1 + gated))
    operands = [kernels.prepare(each) for each in weights]

    def ours() -> Tensor:
        a = kernels.prepare(x)
        return kernels.run_gated(a, *operands) if gated else kernels.run(a, *operands, None)

    return Case(
        f"{name}: {rows}×{features} to {columns}", ours, swiglu if gated else functional.linear, (x,), weights
    )


def half_product_case(name: str, rows: int, features: int, columns: int, gated: bool) -> Case:
    def linear_gelu(x: Tensor, matrix: Tensor, bias: Tensor) -> Tensor:
        return functional.gelu(functional.linear(x, matrix, bias))

    kernels, x = extension("half_product"), normal(rows, features, dtype=torch.bfloat16)
    first, second = (weight(columns, features, dtype=x.dtype) for _ in range(2))
    weights = (first, second if gated else normal(columns, dtype=x.dtype))
    ours = partial(kernels.run_gated if gated else kernels.run, x, *weights)
    return Case(
        f"{name}: {rows}×{features} to {columns}", ours, swiglu if gated else linear_gelu, (x,), weights
    )


def convolution_case(channels: int, filters: int, side: int, size: int, stride: int) -> Case:
    def reference(x: Tensor, matrix: Tensor) -> Tensor:
        return functional.conv2d(x, matrix, None, stride, size // 2).relu_()

    kernels, x = extension("convolution"), normal(IMAGES, channels, side, side)
    matrix, bias = weight(filters, channels, size, size), torch.zeros(filters, device="cuda")
    ours = partial(kernels.run, x, kernels.prepare(matrix, True), bias, stride, size // 2, False)
    name = f"ResNet-50, {size}×{size} by {stride}: {channels}×{side}×{side} to {filters}"
    return Case(name, ours, reference, (x,), (matrix,))


def patch_case(size: int = 16, side: int = 224, features: int = 768) -> Case:
    def reference(x: Tensor, matrix: Tensor) -> Tensor:
        return functional.conv2d(x, matrix, stride=size).permute(0, 2, 3, 1)

    def ours() -> Tensor:
        return kernels.run(kernels.prepare(extension("convolution").patches(x, size)), operand, None)

    kernels, x, matrix = extension("product"), normal(IMAGES, 3, side, side), weight(features, 3, size, size)
    operand = kernels.prepare(matrix.flatten(1))
    return Case(
        f"ViT, {size}×{size} patches: 3×{side}×{side} to {features}", ours, reference, (x,), (matrix,)
    )


def convolution_cases() -> Iterator[Case]:
    yield from (convolution_case(*shape) for shape in CONVOLUTIONS)
    yield patch_case()


def decode_cases(features: int = 4096, hidden: int = 14336) -> Iterator[Case]:
    def normalised_swiglu(x: Tensor, gain: Tensor, gate: Tensor, up: Tensor) -> Tensor:
        return swiglu(functional.rms_norm(x, [features], gain, 1e-5), gate, up)

    def attend(query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(query[:, :, None], keys, values, enable_gqa=True)

    kernels, half = extension("decode"), torch.bfloat16
    gain, down = normal(features, dtype=half), weight(features, hidden, dtype=half)
    gate, up = (weight(hidden, features, dtype=half) for _ in range(2))
    for tokens in (1, 8):
        x = normal(tokens, features, dtype=half)
        ours = partial(kernels.run_gated, x, gain, 1e-5, gate, up)
        yield Case(
            f"Llama 8B, norm, gate and up: {tokens}×{features}",
            ours,
            normalised_swiglu,
            (x,),
            (gain, gate, up),
        )
        x = normal(tokens, hidden, dtype=half)
        yield Case(
            f"Llama 8B, down: {tokens}×{hidden}",
            partial(kernels.run, x, down, None),
            functional.linear,
            (x,),
            (down,),
        )
    for sequences, keys in ((1, 1024), (1, 32768), (8, 8192)):
        inputs = (normal(sequences, 32, 128, dtype=half), *normal(2, sequences, 8, keys, 128, dtype=half))
        yield Case(
            f"Llama 8B, attention: {sequences}×{keys} keys",
            partial(kernels.run_attention, *inputs, None, None),
            attend,
            inputs,
        )


SWEEPS: dict[str, Callable[[], Iterator[Case]]] = {
    "attention": lambda: (attention_case(name, *shape) for name, shape in ATTENTION.items()),
    "product": lambda: (product_case(name, *shape) for name, shape in PRODUCTS.items()),
    "half_product": lambda: (half_product_case(name, *shape) for name, shape in PRODUCTS.items()),
    "convolution": convolution_cases,
    "decode": decode_cases,
}


def row(case: Case) -> str:
    truth = truth_of(case.reference, case.inputs, case.weights)
    reference = partial(case.reference, *case.inputs, *case.weights)
    ours, theirs = measure(case.ours, truth), measure(reference, truth)
    cells = [case.name, *map(str, (ours, theirs)), f"{theirs.ms / ours.ms:.2f}×", ""]
    if case.inputs[0].dtype == torch.float32:
        with with_tf32():
            cells[-1] = str(measure(reference, truth))
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweeps", nargs="*", type=one_of(SWEEPS), default=list(SWEEPS))
    names = parser.parse_args().sweeps
    require_gpu()
    print(torch.cuda.get_device_name())
    for name in names:
        print(f"\n{name}\n| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
        for case in SWEEPS[name]():
            print(row(case), flush=True)


if __name__ == "__main__":
    run_benchmark(main)
