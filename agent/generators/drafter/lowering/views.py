"""Lowers the operators that move no data to changes of layout."""

from collections.abc import Sequence
from contextlib import suppress

from torch import fx

from ....tracing.export import name_of
from ..frontend.nodes import Arguments, arguments_of, shape_of, source_of
from ..ir import Expr, broadcast, permuted, reshaped, viewed
from ..layouts import Unsupported
from ..sizes import Size, least, simplified
from .ops import COPIES, RESHAPES
from .values import Values

PERMUTATIONS = {"permute", "transpose", "t", "numpy_T"}
SPLITS = {"chunk", "split", "split_with_sizes"}
NAMES = {*PERMUTATIONS, *RESHAPES, *COPIES, "expand", "expand_as", "slice", "select"}


def lower(values: Values, node: fx.Node) -> Expr:
    """Returns the expression for one of the operators in NAMES."""
    name, arguments, shape = name_of(node), arguments_of(node), shape_of(node)
    if "dtype" in arguments:  # it reinterprets bits
        raise Unsupported
    source = values.expr(source_of(node))
    if name in PERMUTATIONS:
        return permuted(source, _order(arguments, len(shape)))
    if name in ("expand", "expand_as"):
        return broadcast(source, shape)
    if name in ("slice", "select") and shape != (before := shape_of(source_of(node))):
        axis = arguments["dim"]
        start = _start(arguments.get("start", arguments.get("index")) or 0, before[axis])
        count = shape[axis] if name == "slice" else 1
        source = _sliced(source, axis, before[axis], start, count, arguments.get("step", 1))
    return reshaped(source, shape)


def part(values: Values, split: fx.Node, index: int) -> Expr:
    """Returns the `index`th output of a split or a chunk."""
    axis, source = arguments_of(split)["dim"], source_of(split)
    *earlier, count = (shape_of(split, output)[axis] for output in range(index + 1))
    return _sliced(values.expr(source), axis, shape_of(source)[axis], simplified(sum(earlier)), count)


def untransposed(values: Values, node: fx.Node) -> tuple[fx.Node, bool]:
    """Returns the matrix behind a node's transposes, and whether the node is its transpose."""
    if not (node in values.exprs and name_of(node) in PERMUTATIONS and len(shape_of(node)) == 2):
        return node, False
    source, is_transposed = untransposed(values, source_of(node))
    return source, is_transposed != transposes(node)


def transposes(node: fx.Node) -> bool:
    """Says whether a node swaps the axes of a matrix."""
    is_permutation = name_of(node) in PERMUTATIONS and len(shape_of(node)) == 2
    return is_permutation and _order(arguments_of(node), 2)[0] % 2 == 1


def reread(values: Values, node: fx.Node) -> None:
    """Has a reshape read its source's buffer, now that there is one, and not compute the values again."""
    if node in values.exprs and name_of(node) in RESHAPES:
        reread(values, source_of(node))
        with suppress(Unsupported):
            values.exprs[node] = lower(values, node)


def _start(index: Size, extent: Size) -> Size:
    """Returns where a slice starts, counted from the front."""
    if isinstance(index, int) and isinstance(extent, int):
        return slice(index, None).indices(extent)[0]
    return simplified(index + extent) if least(index) < 0 else index


def _sliced(expr: Expr, axis: int, extent: Size, start: Size, count: Size, step: Size = 1) -> Expr:
    # Export assumes that no size is 1, so its slices may not fit the smallest call.
    if least(start) < 0 or least(simplified(extent - start - (count - 1) * step)) < 1:
        raise Unsupported
    return viewed(expr, lambda layout: layout.sliced(axis, start, count, step))


def _order(arguments: Arguments, rank: int) -> Sequence[int]:
    if "dim0" not in arguments or rank == 0:
        return list(arguments.get("dims", reversed(range(rank))))
    order, a, b = list(range(rank)), arguments["dim0"], arguments["dim1"]
    order[a], order[b] = order[b], order[a]
    return order
