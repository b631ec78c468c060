"""Lowers attention, as an operator or written out, to the library's kernels or to PyTorch's."""

import math
from functools import partial, reduce
from itertools import zip_longest

import torch
from torch import fx

from ..buffers import Attention, ExternKernel, Pointwise
from ..frontend.aliases import owner_of
from ..frontend.nodes import arguments_of, dtype_of, shape_of
from ..ir import Buffer, Expr, apply, broadcast, buffers_in, converted, number, reshaped
from ..sizes import Shape, typical
from .attention_patterns import Mask, Scores, scores_behind, unrepeated
from .values import Values, arranged, row_major

LEAST_QUERIES = 32  # with fewer, splitting the keys costs more than it saves
HIDDEN = -1e30  # adding this leaves nothing of a score, as a fill does
HEADS_INSIDE = (0, 2, 1, 3)  # the order of [batch, heads, length, depth] in memory


def lower(values: Values, node: fx.Node) -> Expr:
    """Returns the expression for `scaled_dot_product_attention`."""
    arguments, shape = arguments_of(node), shape_of(node)
    query, key, value, mask = (arguments[name] for name in ("query", "key", "value", "attn_mask"))
    is_causal, scale, shared = (
        arguments["is_causal"],
        arguments["scale"],
        (unrepeated(key), unrepeated(value)),
    )
    if shape_of(shared[0]) == shape_of(shared[1]) and not values.has_write_between(min(shared), node):
        key, value = shared

    shapes = shape_of(query), shape_of(key), shape_of(value)
    is_cached = all(owner_of(x).op == "placeholder" for x in (key, value))  # so it can be fetched early
    takes_mask = mask and dtype_of(mask) in (torch.bool, dtype_of(node))
    decodes = (takes_mask if mask else is_cached) and not is_causal and _suits_decoding(values, node, *shapes)
    if arguments["dropout_p"] or not (decodes or _suits_tensor_cores(values, node, *shapes)):
        call = values.call(node)
        if len(shape) == 4 and not query.meta["val"].is_contiguous():
            call.order = HEADS_INSIDE  # as its fused kernels write it
        return call.whole
    tensors = [values.tensor(x) for x in (query, key, value, mask) if x]
    operands = list(map(row_major, tensors)) if decodes else _with_heads(tensors)
    return reshaped(_attention(operands, scale, is_causal=is_causal).whole, shape)


def written_out(values: Values, node: fx.Node) -> Expr | None:
    """Returns attention if the node is softmax(scale·q·kᵀ, with any masks)·v, and it is worth fusing."""
    scores = scores_behind(node)
    if not scores or values.has_write_between(scores.product, node):
        return None
    (query, keys), (_, value) = arguments_of(scores.product).values(), arguments_of(node).values()
    key_shape = (*shape_of(keys)[:-2], *shape_of(keys)[:-3:-1])
    is_ours = _suits_tensor_cores(values, node, shape_of(query), key_shape, shape_of(value))
    if not (is_ours or values.plan.ventures):
        return None

    key = arranged(values.tensor(keys), "key", "{}.mT", key_shape)
    masks = [_mask(values, scores)] if scores.masks else []
    operands = _with_heads([values.tensor(query), key, values.tensor(value), *masks])
    if is_ours:
        return reshaped(_attention(operands, scores.scale).whole, shape_of(node))
    name, shape = "scaled_dot_product_attention", (*operands[0].shape[:3], shape_of(node)[-1])
    code = f"aten.{name}({'{}, ' * len(operands)}scale={scores.scale!r})"
    return reshaped(ExternKernel(name, shape, dtype_of(node), code, operands).whole, shape_of(node))


def _mask(values: Values, scores: Scores) -> Buffer:
    """Returns the masks of some scores as one, as `scaled_dot_product_attention` takes it."""
    masks, dtype, shape = scores.masks, dtype_of(scores.product), shape_of(scores.product)
    are_regrouped = any(mask.shape != shape for mask in masks)
    if not are_regrouped:
        axes = zip_longest(*(shape_of(mask.node)[::-1] for mask in masks), fillvalue=1)
        shape = tuple(next((size for size in sizes if size != 1), 1) for sizes in axes)[::-1]

    def expr(mask: Mask) -> Expr:
        given = each if buffers_in(each := values.expr(mask.node)) else values.tensor(mask.node).whole
        return reshaped(broadcast(given, mask.shape), shape) if are_regrouped else broadcast(given, shape)

    match masks:
        case (Mask(node, filling=None),) if not are_regrouped and dtype_of(node) == dtype:
            return values.tensor(node)
        case _ if all(mask.filling == -math.inf for mask in masks):
            hides = reduce(partial(apply, "{} | {}", type="bool"), map(expr, masks))
            return Pointwise("mask", shape, torch.bool, apply("!{}", hides, type="bool"))
    added: Expr = number(0)
    for mask in masks:
        if mask.filling is None:
            added = apply("{} + {}", added, converted(expr(mask), "float"))
        else:
            added = apply("{} ? {} : {}", expr(mask), number(min(mask.filling, HIDDEN)), added)
    return Pointwise("mask", shape, dtype, added)


def _attention(operands: list[Buffer], scale: float | None, *, is_causal: bool = False) -> Attention:
    query, named = operands[0], dict(zip(("query", "key", "value", "mask"), operands, strict=False))
    return Attention("attention", query.shape, query.dtype, named, is_causal, scale, order=HEADS_INSIDE)


def _with_heads(operands: list[Buffer]) -> list[Buffer]:
    """Returns the operands with one head, if they have no axis for heads. A mask gets at least two axes."""
    is_headless = len(operands[0].shape) == 3

    def widened(x: Buffer) -> Buffer:
        if len(x.shape) < 2:
            return arranged(x, "mask", "{}.reshape(1, -1)", (1, x.size))
        if is_headless and len(x.shape) == 3:
            return arranged(x, "heads", "{}.unsqueeze(1)", (x.shape[0], 1, *x.shape[1:]))
        return x

    return [widened(x) for x in operands]


def _suits_tensor_cores(values: Values, node: fx.Node, query: Shape, key: Shape, value: Shape) -> bool:
    """Says whether attention.cuh takes it."""
    is_ours = values.plan.cuda and dtype_of(node) == torch.float32 and len(query) in (3, 4)
    return (
        is_ours and _fits(node, query, key, value, range(4, 129, 4)) and typical(query[-2]) >= LEAST_QUERIES
    )


def _suits_decoding(values: Values, node: fx.Node, query: Shape, key: Shape, value: Shape) -> bool:
    """Says whether decode_attention.cuh takes it."""
    is_ours = (
        values.plan.cuda and values.plan.ventures and dtype_of(node) != torch.float32 and len(query) == 4
    )
    return is_ours and _fits(node, query, key, value, range(8, 257, 8)) and query[-2] == 1


def _fits(node: fx.Node, query: Shape, key: Shape, value: Shape, depths: range) -> bool:
    """Says whether the depth is one of `depths`, and nothing but the keys' heads is broadcast."""
    are_alike = query == shape_of(node) and key == value and (len(key), key[0]) == (len(query), query[0])
    return are_alike and isinstance(query[-1], int) and query[-1] in depths
