"""Finds the kernels that fill a buffer as the epilogue of one of the library's products."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch

from ..buffers import GradientOperands, Matmul, Pointwise, Repacked, Split, weight_behind
from ..ir import (
    STORED,
    Buffer,
    Expr,
    Load,
    Scalar,
    is_whole,
    loads,
    number,
    parts,
    replaced,
    reshaped,
    sides_of,
)
from ..layouts import Layout, Unsupported
from ..sizes import Size, quotient, size_code
from .kernels import FusedKernel, LibraryKernel, Projection, run_of
from .norms import LOADED, row_norm

SUMS = Scalar("sum"), Scalar("second_sum")
MOST_MATRICES = 1  # that an epilogue loads besides its sums; with more, a separate pass is faster
GRADIENT_LANES = 4
LINEAR_GROUPS = (8, 16, 32, 64, 128, 256)


def as_epilogue(output: Buffer, flat: Expr, split: Split | None = None) -> Iterator[LibraryKernel]:
    """Yields the products that could compute `flat` for `output`, or for the `split` of that, best first."""
    found = _whole_products(flat)
    latest = sorted((x for x in found if x.dtype == output.dtype), key=lambda x: -x.serial)
    pairs = itertools.combinations(latest, 2)
    gates = [(gate, up) for up, gate in pairs if (gate.left, gate.columns) == (up.left, up.columns)]
    for matmuls in [*gates, *zip(latest)]:
        first = matmuls[0]
        if first.family == "product" and _matrices_in(flat) - len(matmuls) > MOST_MATRICES:
            continue
        if split and (first.family, split.shape) != ("product", (*first.left.shape[:2], first.columns)):
            continue
        with suppress(Unsupported):
            value = replaced(flat, dict(zip((found[x] for x in matmuls), SUMS, strict=False)))
            kernel = _call(split or output, matmuls, _matrix(value, first.rows, first.columns))
            yield replace(kernel, absorbed={output, *matmuls} - {kernel.output}, is_flat=not split)


def with_group_norm(norm: FusedKernel) -> Iterator[LibraryKernel]:
    """Yields a GroupNorm as the epilogue of a linear layer, which knows a value's column but not its row."""
    assert norm.reduction and norm.epilogue
    has_groups = norm.reduction.tally == "Moments" and norm.columns in LINEAR_GROUPS
    if not has_groups or LOADED in parts(norm.epilogue) or norm.output.dtype != torch.float32:
        return
    for matmul, load in _whole_products(norm.value).items():
        with suppress(Unsupported):
            source, weight = _linear_operands(matmul)
            value = _matrix(replaced(norm.value, {load: SUMS[0]}), matmul.rows, matmul.columns)
            finish = _matrix(norm.epilogue, matmul.rows, matmul.columns)
            strides = (mode.stride for x in loads(value, finish) for mode in x.layout.axes[0])
            if any(stride != 0 for stride in strides) or not quotient(matmul.columns, norm.columns):
                continue
            call = f"split_weight<Groups<{norm.columns}>>(source)"
            halves = Repacked("split", weight.shape, weight.dtype, weight, "draft_linear.cuh", call)
            yield LibraryKernel(
                norm.output,
                "draft_linear.cuh",
                "run_linear(kernel, operands, right)",
                {"left": source, "right": halves},
                {matmul, norm.reduction},
                {"value(float sum, Index column)": value, "finish(float normalised, Index column)": finish},
                declarations=[
                    "static constexpr bool kHasBias = false;",
                    f"static constexpr int kGroup = {norm.columns};",
                    f"static constexpr float kEps = {number(norm.reduction.eps or 0).code};",
                    f"Index rows() const {{ return {size_code(matmul.rows)}; }}",
                    f"Index columns() const {{ return {size_code(matmul.columns)}; }}",
                ],
                is_flat=True,
            )


def normalised_operand(split: Split) -> Iterator[LibraryKernel]:
    """Yields the kernel that splits an operand and applies the norm before it, if there is a plain one."""
    if norm := row_norm(split.source, split.shape[2]):
        weights = {"gain": norm.gain, "bias": norm.bias}
        kind = "kLayer" if norm.reduction.tally == "Moments" else "kRootMeanSquare"
        pointers = ", ".join(f"address<float>({name})" if x else "nullptr" for name, x in weights.items())
        settings = f"{{RowNorm::{kind}, {pointers}, {number(norm.reduction.eps or 0).code}}}"
        call = f"operand({_viewed('source', *split.shape)}, {settings}).tensors()"
        arguments = {"source": norm.source} | {name: x for name, x in weights.items() if x}
        yield LibraryKernel(split, split.header, call, arguments, {split.source, norm.reduction})


def preparing(gradient: GradientOperands) -> Iterator[LibraryKernel]:
    """Yields the kernels that make a gradient's operands. The first computes the gradient too, if it can."""
    source, sizes = gradient.source, ", ".join(map(size_code, (*gradient.shape, gradient.parts)))
    call = f"gradient_operands(kernel, {sizes}, operands[0].options()).tensors()"

    def reading(value: Expr, absorbed: set[Buffer]) -> LibraryKernel:
        methods = {"operator()(Index row, Index column, Index lane)": value}
        kernel = LibraryKernel(gradient, gradient.header, call, {}, absorbed, methods, lane_axis=1)
        is_linear = run_of(loads(value), 1, cuda=True) % GRADIENT_LANES == 0
        return kernel if is_linear else replace(kernel, indices=("row", "(column + lane)"), lane_axis=None)

    if isinstance(source, Pointwise):
        with suppress(Unsupported):
            yield reading(_matrix(source.flat, *gradient.shape), {source})
    yield reading(Load(source, Layout.dense(gradient.shape)), set())


def _call(output: Buffer, matmuls: tuple[Matmul, ...], value: Expr) -> LibraryKernel:
    first, gated = matmuls[0], "gated_" * (len(matmuls) == 2)
    rights = {name: matmul.right for name, matmul in zip(("right", "second_right"), matmuls, strict=False)}
    arguments, listed = {"left": first.left, **rights}, ", ".join(rights)
    left, element = _viewed("left", first.rows, first.right.shape[-1]), STORED[first.dtype or torch.float32]
    kind: Callable[..., LibraryKernel] = LibraryKernel
    if first.family == "half_product":
        header, call = "half_product.cuh", f"{gated}half_product<{element}>({left}, {listed}, kernel)"
    elif first.family == "decode":
        norm, before = row_norm(first.left, first.right.shape[-1]), "decode::NoNorm{}"
        if norm and norm.gain and not norm.bias and norm.reduction.tally == "Squares":
            arguments |= {"left": norm.source, "gain": norm.gain}
            eps = number(norm.reduction.eps or 0).code
            before = f"decode::RmsNorm<{element}>{{address<{element}>(gain), {eps}}}"
        header, call = "draft_decode.cuh", f"{gated}projection<{element}>({left}, {listed}, {before}, kernel)"
        kind = kind if gated else partial(Projection, tokens=f"{left}, {before}")
    elif isinstance(output, Split):
        header, call = "product.cuh", f"{gated}product<Operand>(left, {listed}, kernel).tensors()"
    elif not gated and (sides := _residual(value)):
        value, arguments["residual"] = sides
        header, call = "product.cuh", "add_product(residual, left, right, kernel)"
    else:
        header, call = "product.cuh", f"{gated}product(left, {listed}, kernel)"
    sums = ", ".join(f"float {name.code}" for name in SUMS[: len(matmuls)])
    return kind(
        output, header, call, arguments, methods={f"operator()({sums}, Index row, Index column)": value}
    )


def _matrices_in(expr: Expr) -> int:
    return len({x.buffer for x in loads(expr) if is_whole(x)})


def _whole_products(expr: Expr) -> dict[Matmul, Expr]:
    return {x.buffer: x for x in loads(expr) if isinstance(x.buffer, Matmul) and is_whole(x)}


def _linear_operands(matmul: Matmul) -> tuple[Buffer, Buffer]:
    """Returns the input and the weight of a linear layer in float32, or raises Unsupported."""
    if isinstance(matmul.left, Split) and isinstance(matmul.right, Split) and weight_behind(matmul.right):
        source, weight = matmul.left.source, matmul.right.source
        if source.is_row_major and len(weight.shape) == 2 and source.shape[-1] == weight.shape[1]:
            return source, weight
    raise Unsupported


def _residual(value: Expr) -> tuple[Expr, Buffer] | None:
    """Splits a sum into its one side, and a whole tensor of float32 on the other."""
    for rest, added in sides_of(value, "{} + {}"):
        if is_whole(added) and added.buffer.dtype == torch.float32:
            return rest, added.buffer
    return None


def _matrix(expr: Expr, *shape: Size) -> Expr:
    """Returns an expression as a matrix of this shape, unless an address would then divide by a dimension."""
    matrix = reshaped(expr, shape)
    inner = (mode for load in loads(matrix) for axis in load.layout.axes for mode in axis[1:])
    if not all(isinstance(mode.extent, int) for mode in inner):
        raise Unsupported
    return matrix


def _viewed(name: str, *sizes: Size) -> str:
    return f"{name}.view({{{', '.join(map(size_code, sizes))}}})"
