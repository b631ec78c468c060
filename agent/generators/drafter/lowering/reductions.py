"""Lowers reductions, softmax, norms and scans to work along rows."""

from typing import Any

import torch
from torch import fx

from ....tracing.export import name_of
from ..buffers import Scan
from ..frontend.nodes import Arguments, arguments_of, dtype_of, shape_of, source_of
from ..ir import Expr, apply, broadcast, main_layout, number, reshaped, type_of
from ..layouts import Unsupported
from ..sizes import Shape, typical
from . import gradients
from .ops import EXTREMES, NORMS, SCANS, SOFTMAXES, operator_of
from .rows import Rows
from .values import Values

SCANNED_BY_A_BLOCK = range(64, 2**16)  # values in a row; with longer ones, there must be rows for every block
BLOCKS = 256


def lower(values: Values, node: fx.Node) -> Expr:
    """Returns the expression for a reduction or a softmax."""
    name, arguments = operator_of(node), arguments_of(node)
    x, shape = _operand(values, node)
    axes = _axes(arguments.get("dim"), shape)
    sums_columns = name == "sum" and len(shape) > 1 and sorted(axes) == list(range(len(shape) - 1))
    if sums_columns and (totals := gradients.column_totals(values, x, shape[-1], shape_of(node))):
        return totals.whole
    rows = Rows(x, shape, axes)
    if name in SOFTMAXES:
        return rows.normalised(SOFTMAXES[name])
    correction = arguments.get("correction", arguments.get("unbiased"))
    correction = 1 if correction is None else correction
    if name == "var" and _is_its_mean(node.next, node) and not values.writes:
        mean, variance = (reshaped(each, shape_of(node)) for each in rows.mean_and_variance(correction))
        values.exprs[node.next] = mean
        return variance
    return values.exprs.get(node) or reshaped(rows.reduced(name, correction), shape_of(node))


def norm(values: Values, node: fx.Node) -> Expr:
    """Returns the expression for a norm. Stored statistics fold into a scale and a shift for each channel."""
    arguments, tally = arguments_of(node), NORMS[name_of(node)]
    x, shape = _operand(values, node)
    rank, trailing = len(shape), len(arguments.get("normalized_shape", ()))
    eps = torch.finfo(torch.float32).eps if arguments["eps"] is None else arguments["eps"]

    def weight(key: str) -> Expr:
        own = shape[-trailing:] if trailing else (shape[1], *[1] * (rank - 2))
        return broadcast(reshaped(values.expr(arguments[key]), own), shape)

    if trailing:
        x = Rows(x, shape, range(rank - trailing, rank)).normalised(tally, eps)
    elif groups := arguments.get("num_groups"):
        grouped = (shape[0], groups, _fixed(shape[1]) // groups, *shape[2:])
        x = reshaped(Rows(reshaped(x, grouped), grouped, range(2, rank + 1)).normalised(tally, eps), shape)
    elif arguments.get("training"):
        x = Rows(x, shape, [0, *range(2, rank)]).normalised(tally, eps)
    elif arguments.get("use_input_stats"):
        x = Rows(x, shape, range(2, rank)).normalised(tally, eps)
    else:
        scale = apply("rsqrt({} + {})", weight("running_var"), number(eps))
        scale = apply("{} * {}", scale, weight("weight")) if arguments["weight"] else scale
        x = apply("({} - {}) * {}", x, weight("running_mean"), scale)
        return apply("{} + {}", x, weight("bias")) if arguments["bias"] else x
    for key, code in (("weight", "{} * {}"), ("bias", "{} + {}")):
        x = apply(code, x, weight(key)) if arguments.get(key) else x
    return x


def scan(values: Values, node: fx.Node) -> Expr:
    """Returns the expression for a cumulative sum or product along the axis that is innermost in memory."""
    x, shape = _operand(values, node)
    axis = arguments_of(node)["dim"] % len(shape)
    rows = Rows(x, shape, [axis])
    count, length = typical(rows.rows), typical(rows.columns)
    fills_a_gpu = length in SCANNED_BY_A_BLOCK or (length > SCANNED_BY_A_BLOCK.start and count >= BLOCKS)
    if abs(typical(main_layout(x).step(axis))) != 1 or (values.plan.cuda and not fills_a_gpu):
        raise Unsupported
    name = name_of(node)
    return Scan(
        name, shape, dtype_of(node), rows.matrix, rows.rows, rows.columns, SCANS[name], order=rows.order
    ).whole


def gives_only_values(node: fx.Node) -> bool:
    """Returns whether the node is a `max` or `min` whose indices go unused."""
    return name_of(node) in EXTREMES and all(user.args[1:] == (0,) for user in node.users)


def rms_norm_by_hand(values: Values, node: fx.Node) -> Expr | None:
    """Returns an RMS norm if the node is x * rsqrt(mean(x²) + eps) or x / sqrt(…), and otherwise None.

    Any other way of writing it becomes a reduction and a second pass.
    """

    def operands(node: Any, operator: str) -> Arguments:
        return arguments_of(node) if name_of(node) == operator else {}

    name, arguments = operator_of(node), arguments_of(node)
    if name not in ("mul", "div") or arguments.get("rounding_mode"):
        return None
    root = operands(arguments["other"], "rsqrt" if name == "mul" else "sqrt")
    shifted = operands(root.get("self"), "add")
    mean, eps = operands(shifted.get("self"), "mean"), shifted.get("other")
    if not (mean.get("keepdim") and isinstance(eps, float) and shifted["alpha"] == 1):
        return None
    x, shape = values.expr(arguments["self"]), shape_of(mean["self"])
    squares = apply("power({}, {})", x, number(2)), apply("{} * {}", x, x), apply("square({})", x)
    if values.expr(mean["self"]) not in squares:
        return None
    return Rows(x, shape, _axes(mean["dim"], shape)).normalised("Squares", eps)


def _is_its_mean(other: fx.Node, variance: fx.Node) -> bool:
    """Says whether two nodes are the halves of `var_mean`."""
    if name_of(other) != "mean":
        return False
    first, second = (
        (source_of(x), arguments_of(x).get("dim"), shape_of(x), dtype_of(x)) for x in (other, variance)
    )
    return first == second


def _operand(values: Values, node: fx.Node) -> tuple[Expr, Shape]:
    """Returns the expression and the shape of what a node reduces, if the result is a fraction."""
    source = source_of(node)
    is_narrowed = arguments_of(node).get("dtype") not in (None, torch.float32, dtype_of(source))
    if not shape_of(source) or is_narrowed or type_of(dtype_of(node) or dtype_of(source)) != "float":
        raise Unsupported
    return values.expr(source), shape_of(source)


def _axes(dim: int | list[int] | None, shape: Shape) -> set[int]:
    return {axis % len(shape) for axis in ([dim] if isinstance(dim, int) else dim or range(len(shape)))}


def _fixed(size: object) -> int:
    if not isinstance(size, int):
        raise Unsupported
    return size
