"""Takes from attention a mask that hides nothing, or only later keys. PyTorch's fastest kernels take none.

A module may look at its mask and leave it out. It cannot look while it is traced, so its graph has the mask.
"""

from functools import cache
from typing import Any, cast

import torch
from torch import fx
from torch.nn.functional import scaled_dot_product_attention

from ...integration.calls import generators_kept, random_state
from .listing import can_be_listed
from .nodes import is_ordinary, is_size, name_of, storages_of, value_of, writes

POSITIONAL = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")


def drop_plain_masks(module: fx.GraphModule) -> None:
    """Replaces each such mask that depends on no input with none, or with `is_causal`."""
    constant = cache(lambda mask: _constant(module, mask))
    for node in module.graph.find_nodes(op="call_function", target=scaled_dot_product_attention):
        if (mask := _mask_of(node)) is None or (values := constant(mask)) is None:
            continue
        given = _arguments(node)
        lengths = [value_of(given[name]).shape[-2] for name in ("query", "key")]
        if _hides_nothing(values):
            node.args, node.kwargs = (), given | {"attn_mask": None}
        elif _is_causal(values, lengths):
            node.args, node.kwargs = (), given | {"attn_mask": None, "is_causal": True}


def may_lose_mask(node: fx.Node) -> bool:
    """Says whether it is attention whose mask comes from sizes alone, be they fixed or not."""
    mask = _mask_of(node) if node.target is scaled_dot_product_attention else None
    return mask is not None and all(is_size(x) or _is_plain(x) for x in _made_from(mask))


def _arguments(attention: fx.Node) -> dict[str, Any]:
    return dict(zip(POSITIONAL, attention.args, strict=False)) | dict(attention.kwargs)


def _mask_of(attention: fx.Node) -> fx.Node | None:
    given = _arguments(attention)
    mask: Any = None if given.get("dropout_p") else given.get("attn_mask")  # or other values would be dropped
    while mask is not None and name_of(mask) == "expand":  # perhaps to a batch size that varies
        mask = mask.args[0]
    return cast(fx.Node | None, mask)


def _hides_nothing(mask: torch.Tensor) -> bool:
    return bool((mask == 0 if mask.is_floating_point() else mask).all())


def _is_causal(mask: torch.Tensor, lengths: list[Any]) -> bool:
    if not all(isinstance(length, int) for length in lengths):
        return False
    seen = torch.ones(lengths, dtype=torch.bool, device=mask.device).tril()
    hidden = mask <= torch.finfo(mask.dtype).min if mask.is_floating_point() else ~mask
    return _hides_nothing(mask.expand(*mask.shape[:-2], *lengths)[..., seen]) and bool((hidden | seen).all())


def _constant(module: fx.GraphModule, node: fx.Node) -> torch.Tensor | None:
    """Computes a node's value, if it is the same in every run and nothing can change it."""
    sources = _made_from(node)
    if not all(map(_is_plain, sources)):
        return None
    memory = set().union(*map(storages_of, sources))
    readers = [
        each
        for each in module.graph.nodes
        if each.op != "output" and any(storages_of(x) & memory for x in each.all_input_nodes)
    ]
    if not all(is_size(x) or _is_plain(x) for x in readers):
        return None
    interpreter, device = fx.Interpreter(module), value_of(node).device
    with generators_kept(device):
        before = random_state(device)
        for source in sorted(sources):
            interpreter.env[source] = interpreter.run_node(source)
        draws = not torch.equal(before, random_state(device))
    return None if draws else torch.as_tensor(interpreter.env[node])


def _made_from(node: fx.Node) -> set[fx.Node]:
    """Returns the node and all that it is computed from, but not the tensors that only give a size."""
    found, unvisited = {node}, [node]
    for each in unvisited:
        unvisited += (new := set(() if is_size(each) else each.all_input_nodes) - found)
        found |= new
    return found


def _is_plain(node: fx.Node) -> bool:
    """Says whether it calls one of torch's operators, and changes no argument."""
    return can_be_listed(node) and is_ordinary(node) and not writes(node)
