"""Lowers each node of a trace to an expression, or else leaves it to PyTorch."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from torch import fx

from ....tracing.export import name_of
from ..buffers import Convolution, DirectConvolution, Matmul, Reduction
from ..frontend.nodes import dtype_of, shape_of, source_of
from ..frontend.trace import Trace
from ..ir import ELEMENTS, Buffer, Expr, buffers_in, loads
from ..layouts import Unsupported
from ..plans import Plan
from ..sizes import product
from . import attention, convolutions, indexing, ops, pointwise, pools, products, reductions, views
from .values import Values

MOST_REREAD = 2  # full-size tensors, for a value with several readers, before it is cheaper to write it out
WITH_EPILOGUE = Matmul, Convolution, DirectConvolution
INLINED = {*ops.POINTWISE, *ops.CASTS, *views.NAMES}


def _item(values: Values, node: fx.Node) -> Expr:
    source, index = source_of(node), node.args[1]
    assert isinstance(index, int)
    if source in values.exprs and index == 0:  # the values of max or min
        return values.exprs[source]
    if name_of(source) not in views.SPLITS:
        raise Unsupported
    return views.part(values, source, index)


def _product(values: Values, node: fx.Node) -> Expr:
    return attention.written_out(values, node) or products.lower(values, node)


def _pointwise(values: Values, node: fx.Node) -> Expr:
    return reductions.rms_norm_by_hand(values, node) or pointwise.lower(values, node)


def _left_to_pytorch(values: Values, node: fx.Node) -> Expr:
    raise Unsupported


_BY_OPERATOR: dict[str, Callable[[Values, fx.Node], Expr]] = {
    **dict.fromkeys(ops.POINTWISE, _pointwise),
    **dict.fromkeys([*ops.CASTS, "copy"], pointwise.cast),
    **dict.fromkeys(ops.FILLS, pointwise.fill),
    **dict.fromkeys(views.NAMES, views.lower),
    **dict.fromkeys(views.SPLITS, _left_to_pytorch),  # their parts are lowered
    **dict.fromkeys([*ops.REDUCTIONS, *ops.SOFTMAXES], reductions.lower),
    **dict.fromkeys(ops.NORMS, reductions.norm),
    **dict.fromkeys(ops.SCANS, reductions.scan),
    **dict.fromkeys(ops.POOLS, pools.lower),
    **dict.fromkeys(ops.CONVOLUTIONS, convolutions.lower),
    **dict.fromkeys(("linear", "addmm", "matmul", "mm", "bmm"), _product),
    **dict.fromkeys(("embedding", "index_select", "index"), indexing.lookup),
    "gather": indexing.gather,
    "cat": indexing.cat,
    "constant_pad_nd": indexing.pad,
    "flip": indexing.flip,
    "arange": pointwise.arange,
    "scaled_dot_product_attention": attention.lower,
    operator.getitem.__name__: _item,
}
KNOWN = {*_BY_OPERATOR, *ops.SYNONYMS, *ops.EXTREMES}


def lower(trace: Trace, plan: Plan) -> tuple[list[Any], list[Buffer]]:
    """Returns the outputs, with a buffer for each tensor, and the buffers of the writes in place."""
    values = Values(trace, plan)
    sinks = functools.cache(lambda node: _sinks(node, sinks))
    for node in reversed(trace.nodes):  # fills the cache without deep recursion
        sinks(node)
    for node in trace.nodes:
        try:
            if node in trace.pinned or not _gives_elements(node):
                raise Unsupported
            values.exprs[node] = _BY_OPERATOR.get(ops.operator_of(node), _left_to_pytorch)(values, node)
        except Unsupported:
            values.buffers[node] = values.call(node)
        else:
            if (
                dtype_of(node)
                and len(node.users) > 1
                and _is_worth_storing(values.exprs[node], node, sinks(node))
            ):
                values.tensor(node)
                views.reread(values, node)
    outputs = [_output(values, x) if isinstance(x, fx.Node) else x for x in trace.outputs]
    return outputs, [values.buffers[node] for node in values.writes]


def _gives_elements(node: fx.Node) -> bool:
    return (dtype_of(node) in ELEMENTS or reductions.gives_only_values(node)) and 0 not in shape_of(node)


def _sinks(node: fx.Node, sinks_of: Callable[[fx.Node], frozenset[fx.Node]]) -> frozenset[fx.Node]:
    """Returns the first nodes after this one that are more than pointwise work or a view."""
    readers = (user for user in node.users if "size" not in user.meta)
    return frozenset().union(*(sinks_of(x) if ops.operator_of(x) in INLINED else {x} for x in readers))


def _is_worth_storing(expr: Expr, node: fx.Node, sinks: frozenset[fx.Node]) -> bool:
    """Says whether a value with several readers is better written once than computed by each."""
    size = product(shape_of(node))
    full = [load.buffer for load in loads(expr) if load.layout.distinct == size and load.buffer.dtype]
    has_a_norm = any(isinstance(buffer, Reduction) for buffer in buffers_in(expr))
    producers = (Matmul,) if has_a_norm else WITH_EPILOGUE  # a convolution is stored before its statistics
    is_an_epilogue = any(isinstance(buffer, producers) for buffer in full)  # so it costs no pass
    is_written_anyway = any(user.op == "output" for user in node.users)
    return len(full) > (1 if is_written_anyway else MOST_REREAD) or (is_an_epilogue and len(sinks) > 1)


def _output(values: Values, node: fx.Node) -> Any:
    if "size" in node.meta:
        return node.meta["size"]
    # Our convolution writes either format at the same speed, so it gives the usual one. A norm comes later.
    kinds = set(map(type, buffers_in(values.exprs.get(node))))
    convolves = Convolution in kinds and Reduction not in kinds
    return values.tensor(node, tuple(range(len(shape_of(node)))) if convolves else None)
