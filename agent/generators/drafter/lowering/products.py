"""Lowers linear layers and other matrix products to the library's, where those can beat cuBLAS."""

import torch
from torch import fx

from ....tracing.export import name_of
from ..buffers import Matmul, Pointwise, Repacked, Split, weight_behind
from ..frontend.nodes import arguments_of, dtype_of, shape_of, source_of
from ..ir import Buffer, Expr, apply, main_layout, permuted, reshaped
from ..layouts import Unsupported
from ..sizes import Shape, Size, product, quotient, size_code, typical
from . import gradients
from .product_costs import TILE_DEPTH, is_faster, parts_of_a_weight, parts_of_inputs
from .rows import Rows
from .values import Values, arranged, only_views, row_major
from .views import untransposed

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
    if dtype_of(node) != torch.float32:
        if not (name == "linear" and values.plan.ventures):
            raise Unsupported
        result: Expr = _half_product(values, left, row_major(values.tensor(right)), sizes, shape).whole
    elif name == "linear":
        result = _product_with_rows(values, left, row_major(values.tensor(right)), sizes, shape, passes=1)
    elif not batches and not _is_a_weight(values, right):
        result = _product_of_inputs(values, left, right, sizes, shape)
    elif batches and _lies_by_depth(values, right):
        result = _batched_product(values, left, right, sizes, shape)
    else:
        matrices = values.tensor(right)
        turned = arranged(matrices, "transpose", "{}.mT", (*batches, *matrices.shape[:-3:-1]))
        result = _product_with_rows(values, left, turned, sizes, shape, passes=2)
    return apply("{} + {}", result, values.expr(bias, shape)) if bias else result


def split_product(values: Values, left: Buffer, right: Buffer, sizes: Shape, shape: Shape) -> Matmul:
    """Returns left·rightᵀ in float32. A buffer is split once, however many products read it."""
    batch, rows, columns, depth = sizes
    operands = (
        _split(values, left, (batch, rows, depth), is_left=True),
        _split(values, right, (batch, columns, depth), is_left=False),
    )
    return _multiplied("product", *operands, shape)


def _product_with_rows(
    values: Values, left: fx.Node, right: Buffer, sizes: Shape, shape: Shape, *, passes: int
) -> Expr:
    """Returns left·rightᵀ in float32. Splitting `right` takes `passes`, unless it is a weight."""
    is_weight = weight_behind(right) is not None
    if is_weight and len(right.shape) == 2 and (parts := parts_of_a_weight(values, sizes)) > 1:
        return _product_in_parts(values, left, right, sizes, shape, parts)
    if not is_faster(values, sizes, 0 if is_weight else passes):
        raise Unsupported
    return split_product(values, values.rows(left), right, sizes, shape).whole


def _product_of_inputs(values: Values, left: fx.Node, right: fx.Node, sizes: Shape, shape: Shape) -> Expr:
    """Returns left·right in float32, with each side read as it lies in memory.

    These are training's products, whose weights are inputs: x·Wᵀ, dY·W and dYᵀ·x.
    """
    _, rows, columns, depth = sizes
    (left, turns_left), (right, is_transposed) = untransposed(values, left), untransposed(values, right)
    turns_right = not is_transposed  # the library takes left·rightᵀ
    parts = parts_of_inputs(sizes) if turns_left and turns_right else 1
    if not is_faster(values, sizes, 1 + turns_right / 2, 1 + turns_left / 2, parts):
        raise Unsupported

    def operand(node: fx.Node, count: Size, *, turns: bool, is_left: bool) -> Buffer:
        if is_left and (gradient := gradients.operand(values, node, parts, turns=turns)):
            return gradient
        if turns:
            return _transposed(values, values.rows(node), depth, count, parts)
        return _split(values, values.rows(node), (1, count, depth), is_left=is_left)

    operands = (
        operand(left, rows, turns=turns_left, is_left=True),
        operand(right, columns, turns=turns_right, is_left=False),
    )
    if parts == 1:
        return _multiplied("product", *operands, shape).whole
    return _summed(_multiplied("parts", *operands, (parts, *shape)))


def _batched_product(values: Values, left: fx.Node, right: fx.Node, sizes: Shape, shape: Shape) -> Expr:
    """Returns left·right in float32 for a batch of each. The right ones are parts of one tall matrix."""
    batch, rows, columns, depth = sizes
    if not is_faster(values, sizes, 1.5):
        raise Unsupported
    operands = (
        _split(values, values.rows(left), (batch, rows, depth), is_left=True),
        _transposed(values, values.rows(right), product([batch, depth]), columns, batch),
    )
    return _multiplied("product", *operands, shape).whole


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


def _multiplied(name: str, left: Buffer, right: Buffer, shape: Shape) -> Matmul:
    """Returns the product of two operands of [batch, rows, depth]."""
    return Matmul(name, shape, torch.float32, left, right, product(left.shape[:2]), right.shape[1], "product")


def _summed(parts: Matmul) -> Expr:
    return reshaped(Rows(parts.whole, parts.shape, [0]).reduced("sum"), parts.shape[1:])


def _lies_by_depth(values: Values, right: fx.Node) -> bool:
    """Says whether a product's right side changes with each call, and has whole steps of contiguous rows."""
    has_whole_steps = quotient(shape_of(right)[-2], TILE_DEPTH) is not None
    return (
        has_whole_steps and not _is_a_weight(values, right) and main_layout(values.expr(right)).step(-1) == 1
    )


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
    if not (weight_behind(weight) and isinstance(depth, int) and isinstance(columns, int)) or depth % 8:
        raise Unsupported
    if typical(rows) <= DECODED_TOKENS and depth <= DECODED_DEPTH:
        return Matmul("product", shape, weight.dtype, values.rows(left), weight, rows, columns, "decode")
    # It is no faster than cuBLAS, and wins only by a pass over a wide result.
    if typical(rows) >= HALF_PRODUCT_ROWS and columns > depth and columns % 8 == 0:
        return Matmul(
            "product", shape, weight.dtype, values.rows(left), weight, rows, columns, "half_product"
        )
    raise Unsupported
