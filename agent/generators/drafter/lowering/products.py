"""Lowers linear layers and other matrix products to the library's, where those can beat cuBLAS."""

from math import ceil

import torch
from torch import fx

from ....tracing.export import name_of
from ..buffers import Matmul, Pointwise, Repacked, Split, weight_behind
from ..frontend.nodes import arguments_of, dtype_of, shape_of, source_of
from ..ir import Buffer, Expr, apply, main_layout, permuted, reshaped
from ..layouts import Unsupported
from ..sizes import Shape, Size, product, quotient, size_code, typical
from .rows import Rows
from .values import Values, arranged, only_views, row_major
from .views import untransposed

# An H100, after the measurements in docs/library.md. Rates are for a second, and times are in seconds.
MULTIPROCESSORS, BYTES, CUBLAS_FLOPS, TILE_STEP, LAUNCH = 132, 2.5e12, 50e12, 30e-9, 4e-6
SURE_SPEEDUP, VENTURED_SPEEDUP = 1.3, 0.7
MOST_PARTS, LEAST_PART, TILE_DEPTH = 32, 256, 32  # of a product's depth
LEAST_GAIN_OF_PARTS = 1.5  # for a weight, whose product then has no epilogue
DECODED_TOKENS, DECODED_DEPTH, HALF_PRODUCT_ROWS = 8, 32768, 1024


def lower(values: Values, node: fx.Node) -> Expr:
    """Returns the expression for a product and its bias."""
    name, arguments, shape = name_of(node), arguments_of(node), shape_of(node)
    if name == "addmm":
        bias, left, right = arguments["self"], arguments["mat1"], arguments["mat2"]
    else:
        left, right, bias, *_ = *arguments.values(), None
    is_scaled = arguments.get("alpha", 1) != 1 or arguments.get("beta", 1) != 1
    batches = shape_of(right)[:-2]
    are_matrices = min(len(shape_of(left)), len(shape_of(right))) > 1 and batches in ((), shape_of(left)[:-2])
    if not (values.plan.cuda and are_matrices) or is_scaled or dtype_of(node) != dtype_of(left):
        raise Unsupported

    sizes = (product(batches), product(shape[len(batches) : -1]), shape[-1], shape_of(left)[-1])
    is_float32 = dtype_of(node) == torch.float32
    if is_float32 and name != "linear" and not batches and not _is_a_weight(values, right):
        result = _product_of_inputs(values, left, right, sizes, shape)
    elif is_float32 and batches and _lies_by_depth(values, right):
        result = _batched_product(values, left, right, sizes, shape)
    else:
        matrices = values.tensor(right)
        if name == "linear":
            matrices = row_major(matrices)
        else:
            matrices = arranged(matrices, "transpose", "{}.mT", (*batches, *matrices.shape[:-3:-1]))
        if is_float32 and weight_behind(matrices) and (parts := _parts_for(values, sizes)) > 1:
            result = _product_in_parts(values, left, matrices, sizes, shape, parts)
        elif is_float32 and is_faster(
            values, sizes, 0 if weight_behind(matrices) else 1 + (name != "linear")
        ):
            result = split_product(values, values.rows(left), matrices, sizes, shape).whole
        elif not is_float32 and name == "linear" and values.plan.ventures and weight_behind(matrices):
            result = _half_product(values, left, matrices, sizes, shape).whole
        else:
            raise Unsupported
    return apply("{} + {}", result, values.expr(bias, shape)) if bias else result


def is_faster(
    values: Values, sizes: Shape, right_passes: float, left_passes: float = 1, parts: int = 1
) -> bool:
    """Says whether product.cuh is likely enough to beat cuBLAS for this plan.

    `sizes` are the batch, rows, columns and depth. A pass reads and writes a side, and the depth is cut
    into `parts`.
    """
    batch, rows, columns, depth = map(typical, sizes)
    left, right, out = batch * rows * depth, batch * columns * depth, batch * rows * columns
    memory = 4 * (left + right + out) / BYTES
    splitting = 8 * (left * left_passes + right * right_passes) / BYTES
    ours = max(_multiplying(sizes, parts), memory) + splitting + 2 * LAUNCH
    theirs = max(2 * out * depth / CUBLAS_FLOPS, memory) + LAUNCH
    return theirs / ours >= (VENTURED_SPEEDUP if values.plan.ventures else SURE_SPEEDUP)


def split_product(values: Values, left: Buffer, right: Buffer, sizes: Shape, shape: Shape) -> Matmul:
    """Returns left·rightᵀ in float32. A buffer is split once, however many products read it."""
    batch, rows, columns, depth = sizes
    operands = (
        _split(values, left, (batch, rows, depth), is_left=True),
        _split(values, right, (batch, columns, depth), is_left=False),
    )
    return Matmul("product", shape, torch.float32, *operands, product([batch, rows]), columns, "product")


def _product_of_inputs(values: Values, left: fx.Node, right: fx.Node, sizes: Shape, shape: Shape) -> Expr:
    """Returns left·right in float32, with each side read as it lies in memory.

    These are training's products, whose weights are inputs: x·Wᵀ, dY·W and dYᵀ·x.
    """
    _, rows, columns, depth = sizes
    (left, turns_left), (right, is_transposed) = untransposed(values, left), untransposed(values, right)
    turns_right = not is_transposed  # the library takes left·rightᵀ
    counts = range(1, max(1, min(MOST_PARTS, typical(depth) // LEAST_PART)) + 1)
    parts = min(counts, key=lambda each: _multiplying(sizes, each)) if turns_left and turns_right else 1
    if not is_faster(values, sizes, 1 + turns_right / 2, 1 + turns_left / 2, parts):
        raise Unsupported

    def operand(node: fx.Node, count: Size, *, turns: bool, is_left: bool) -> Buffer:
        if turns:
            return _transposed(values, values.rows(node), depth, count, parts)
        return _split(values, values.rows(node), (1, count, depth), is_left=is_left)

    operands = (
        operand(left, rows, turns=turns_left, is_left=True),
        operand(right, columns, turns=turns_right, is_left=False),
    )
    if parts == 1:
        return Matmul("product", shape, torch.float32, *operands, rows, columns, "product").whole
    each = Matmul(
        "parts", (parts, *shape), torch.float32, *operands, product([parts, rows]), columns, "product"
    )
    return _summed(each)


def _batched_product(values: Values, left: fx.Node, right: fx.Node, sizes: Shape, shape: Shape) -> Expr:
    """Returns left·right in float32 for a batch of each. The right ones are parts of one tall matrix."""
    batch, rows, columns, depth = sizes
    if not is_faster(values, sizes, 1.5):
        raise Unsupported
    operands = (
        _split(values, values.rows(left), (batch, rows, depth), is_left=True),
        _transposed(values, values.rows(right), product([batch, depth]), columns, batch),
    )
    return Matmul(
        "product", shape, torch.float32, *operands, product([batch, rows]), columns, "product"
    ).whole


def _parts_for(values: Values, sizes: Shape) -> int:
    """Returns into how many parts to cut a weight's depth. Parts fill the GPU where rows are too few to."""
    batch, _, _, depth = sizes
    if batch != 1 or not isinstance(depth, int):
        return 1
    counts = [n for n in range(2, min(MOST_PARTS, depth // LEAST_PART) + 1) if depth % (n * TILE_DEPTH) == 0]
    parts = min(counts, key=lambda each: _multiplying(sizes, each), default=1)
    gains = _multiplying(sizes, 1) >= LEAST_GAIN_OF_PARTS * _multiplying(sizes, parts)
    return parts if gains and is_faster(values, sizes, 0, 2, parts) else 1


def _product_in_parts(
    values: Values, left: fx.Node, weight: Buffer, sizes: Shape, shape: Shape, parts: int
) -> Expr:
    """Returns left·weightᵀ in float32, as the sum of a batch of products over parts of the depth."""
    _, rows, columns, depth = sizes
    part = typical(depth) // parts
    cut = permuted(reshaped(values.rows(left).flat, (rows, parts, part)), (1, 0, 2))
    code = f"{{}}.unflatten(1, ({parts}, {part})).transpose(0, 1)"
    sides = (
        Pointwise("parts", (parts, rows, part), torch.float32, cut),
        arranged(weight, "parts", code, (parts, columns, part)),
    )
    return _summed(split_product(values, *sides, (parts, rows, columns, part), (parts, *shape)))


def _summed(parts: Matmul) -> Expr:
    return reshaped(Rows(parts.whole, parts.shape, [0]).reduced("sum"), parts.shape[1:])


def _lies_by_depth(values: Values, right: fx.Node) -> bool:
    """Says whether a product's right side changes with each call, and has whole steps of contiguous rows."""
    has_whole_steps = quotient(shape_of(right)[-2], TILE_DEPTH) is not None
    return (
        has_whole_steps and not _is_a_weight(values, right) and main_layout(values.expr(right)).step(-1) == 1
    )


def _multiplying(sizes: Shape, parts: int) -> float:
    """Returns the seconds that tensor cores take over a product whose depth is in `parts`, and their sum."""
    batch, rows, columns, depth = map(typical, sizes)
    waves = ceil(parts * batch * ceil(rows / 128) * ceil(columns / 256) / MULTIPROCESSORS)
    summing = 8 * parts * batch * rows * columns / BYTES + LAUNCH if parts > 1 else 0
    return waves * ceil(depth / parts) * TILE_STEP + summing


def _split(values: Values, source: Buffer, matrices: Shape, *, is_left: bool) -> Buffer:
    call = f"operand(source.view({{{', '.join(map(size_code, matrices))}}})).tensors()"
    made = Split("split", matrices, torch.float32, source, "product.cuh", call, is_left=is_left)
    return values.shared.setdefault((source, matrices, is_left), made)


def _transposed(values: Values, source: Buffer, depth: Size, count: Size, parts: Size) -> Buffer:
    matrix = f"source.view({{{size_code(depth)}, {size_code(count)}}})"
    call = f"transposed_operand({matrix}, {size_code(parts)}).tensors()"
    made = Repacked(
        "transposed", (parts, count, depth), torch.float32, source, "transposed_operand.cuh", call
    )
    return values.shared.setdefault((source, call), made)


def _is_a_weight(values: Values, node: fx.Node) -> bool:
    """Says whether it is a weight or a view of one, which is split once and kept."""
    while only_views(node) and node not in values.buffers:
        node = source_of(node)
    return node in values.buffers and weight_behind(values.buffers[node]) is not None


def _half_product(values: Values, left: fx.Node, weight: Buffer, sizes: Shape, shape: Shape) -> Matmul:
    _, rows, columns, depth = sizes
    if not isinstance(depth, int) or not isinstance(columns, int) or depth % 8:
        raise Unsupported
    if typical(rows) <= DECODED_TOKENS and depth <= DECODED_DEPTH:
        return Matmul("product", shape, weight.dtype, values.rows(left), weight, rows, columns, "decode")
    # It is no faster than cuBLAS, and wins only by a pass over a wide result.
    if typical(rows) >= HALF_PRODUCT_ROWS and columns > depth and columns % 8 == 0:
        return Matmul(
            "product", shape, weight.dtype, values.rows(left), weight, rows, columns, "half_product"
        )
    raise Unsupported
