"""Finds the normalisations that a kernel can do in one pass over its rows."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from ..buffers import Pointwise, Reduction
from ..ir import (
    Buffer,
    Expr,
    Load,
    Op,
    Scalar,
    is_whole,
    main_layout,
    parts,
    permuted,
    replaced,
    reshaped,
    sides_of,
)
from ..layouts import Layout, Unsupported
from ..lowering.ops import NORMS
from ..sizes import Size, quotient, typical
from .kernels import FusedKernel, Step

NORMALISED, LOADED = Scalar("normalised"), Scalar("loaded")
LEAST_APART = 8  # neighbouring rows, which fill a sector of memory


@dataclass(frozen=True)
class RowNorm:
    """A plain LayerNorm or RMSNorm of a stored tensor, as the library can apply it before a product."""

    source: Buffer
    reduction: Reduction
    gain: Buffer | None
    bias: Buffer | None


def normalisations(buffer: Pointwise) -> Iterator[FusedKernel]:
    """Yields a fused kernel for each normalisation whose rows are the buffer's own, in order."""
    for reduction in (x for x in buffer.sources() if isinstance(x, Reduction)):
        with suppress(Unsupported):
            yield from _normalising(buffer, reduction, buffer.flat)


def strided_normalisations(buffer: Pointwise) -> Iterator[FusedKernel]:
    """Yields one for each normalisation along an outer axis of the buffer, such as an image's channels."""
    for reduction in (x for x in buffer.sources() if isinstance(x, Reduction)):
        with suppress(Unsupported):
            apart = main_layout(reduction.expr).stride(1)
            if typical(apart) >= LEAST_APART and (outer := quotient(reduction.rows, apart)) is not None:
                by_rows = permuted(reshaped(buffer.flat, (outer, reduction.columns, apart)), (0, 2, 1))
                for norm in _normalising(buffer, reduction, by_rows):
                    yield replace(norm, template="normalise_strided", apart=apart)


def row_norm(buffer: Buffer, width: Size) -> RowNorm | None:
    """Returns the norm over rows of `width` that fills a buffer, if it is a plain one."""
    for norm in normalisations(buffer) if isinstance(buffer, Pointwise) else ():
        assert norm.reduction and norm.epilogue
        scaled, bias = _without_weight(norm.epilogue, "{} + {}", norm)
        rest, gain = _without_weight(scaled, "{} * {}", norm)
        if isinstance(rest, Op) and rest.code.startswith("rounded"):
            (rest,) = rest.operands
        is_plain = rest == NORMALISED and norm.columns == width and norm.reduction.tally in NORMS.values()
        if is_plain and is_whole(norm.value) and norm.value.buffer.dtype == buffer.dtype:
            return RowNorm(norm.value.buffer, norm.reduction, gain, bias)
    return None


def with_kept_inputs(steps: list[Step]) -> list[Step]:
    """Returns the steps with each normalisation also writing its input, where a `map` would compute that."""
    steps = steps[:]
    for norm in _run_by("normalise", steps):
        for other in _run_by("map", steps):
            both, between = _keeping(norm, other), steps[steps.index(other) + 1 : steps.index(norm)]
            if both and not any(other.output in step.sources() for step in (*between, both)):
                steps[steps.index(norm)] = both
                steps.remove(other)
                break
    return steps


def _normalising(buffer: Pointwise, reduction: Reduction, by_rows: Expr) -> Iterator[FusedKernel]:
    """Yields the kernel that fills a buffer, if its elements `by_rows` are normalised by that reduction."""
    shape = (reduction.rows, reduction.columns)
    centre = Load(reduction, Layout.dense((reduction.rows, 1)).scaled(2).broadcast(shape))
    matrix = reshaped(by_rows, shape)
    for part in (x for x in parts(matrix) if isinstance(x, Op) and "::normalised" in x.code):
        if part.operands[:2] == (reduction.expr, centre):
            epilogue = replaced(matrix, {part: NORMALISED, reduction.expr: LOADED})
            yield FusedKernel(buffer, "normalise", *shape, reduction.expr, epilogue, reduction)


def _run_by(template: str, steps: list[Step]) -> list[FusedKernel]:
    return [step for step in steps if isinstance(step, FusedKernel) and step.template == template]


def _keeping(norm: FusedKernel, other: FusedKernel) -> FusedKernel | None:
    """Returns one kernel for a normalisation and the `map` of what it normalises, if `other` is that."""
    reads_it = is_whole(norm.value) and norm.value.buffer is other.output
    if other.output.size == norm.output.size and other.output.dtype == norm.output.dtype:
        with suppress(Unsupported):
            value = reshaped(other.value, (norm.rows, norm.columns))
            if reads_it or value == norm.value:
                return replace(norm, value=value, kept=other.output)
    return None


def _without_weight(expr: Expr, code: str, norm: FusedKernel) -> tuple[Expr, Buffer | None]:
    """Splits an operator into its one side, and on the other a weight with a value for each column."""
    by_column = Layout.dense((norm.columns,)).broadcast((norm.rows, norm.columns))
    for rest, weight in sides_of(expr, code):
        if isinstance(weight, Load) and weight == Load(weight.buffer, by_column):
            is_alike = (weight.buffer.size, weight.buffer.dtype) == (norm.columns, norm.output.dtype)
            return (rest, weight.buffer) if is_alike else (expr, None)
    return expr, None
