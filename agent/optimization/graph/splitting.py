"""Splits a graph into regions along the module tree: whole layers, and within them their submodules."""

from collections import Counter
from itertools import count, dropwhile, groupby

import torch
from torch import fx

from .listing import can_be_listed
from .masks import may_lose_mask
from .nodes import (
    is_alias,
    is_ordinary,
    is_size,
    is_view,
    is_weight,
    name_of,
    origin_of,
    reshapes_in_place,
    scopes_of,
    simplify,
    storages_of,
    tensors_of,
    value_of,
    writes,
)
from .passes import ready
from .region import MOST_OPERATORS, Region

HALVES = (torch.float16, torch.bfloat16)  # in fp32 a kernel's own attention wins, even with a mask

Nodes = list[fx.Node]


def split(graph: fx.Graph) -> list[Region]:
    """Returns a graph's largest regions, in order. Call it from a backend, where autocast is as it was."""
    simplify(graph)
    calls = _calls(graph)
    return _Splitter(calls, _attention_left_out(calls), _under_autocast(calls)).largest()


def split_pass(graph: fx.Graph, *, backward: bool, autocast: bool) -> list[Region]:
    """Does the same for a graph from AOTAutograd, in which the casts of `autocast` are written out."""
    kept = ready(graph, backward=backward, autocast=autocast)
    return _Splitter(_calls(graph), kept, set()).largest()


def uses_autocast(graph: fx.Graph) -> bool:
    return bool(_under_autocast(_calls(graph)))


class _Splitter:
    """Knows each call's submodules, and the barriers: the calls that no region may hold."""

    def __init__(self, calls: Nodes, barriers: set[fx.Node], under_autocast: set[fx.Node]) -> None:
        self._calls, self._under_autocast = calls, under_autocast
        self._scopes = {node: [scope.call for scope in scopes_of(node)] for node in calls}
        reshaped = set().union(*map(storages_of, filter(reshapes_in_place, calls)))
        self._barriers = barriers | {
            node
            for node in calls
            if not (is_ordinary(node) and can_be_listed(node))
            or any(storages_of(each) & reshaped for each in (node, *node.all_input_nodes) if reshaped)
        }

    def largest(self) -> list[Region]:
        return [region for layer in self.layers(self._calls) for region in self.regions(layer)]

    def layers(self, nodes: Nodes) -> list[Nodes]:
        """Takes stacks of layers apart. Lone operators stay together, as a convolution and its norm do."""
        if not self._is_stack(nodes):
            return [nodes]
        found: list[Nodes] = []
        for is_lone, group in groupby(self._children(nodes), lambda child: _length(child) == 1):
            children = list(group)
            if is_lone and len(children) <= MOST_OPERATORS:
                found.append([node for child in children for node in child])
            else:
                found += [layer for child in children for layer in self.layers(child)]
        return found

    def regions(self, nodes: Nodes) -> list[Region]:
        """Returns a region for each run that computes something."""
        return [
            Region(
                run,
                [part for child in self._children(run) for part in self.regions(child)],
                autocast=run[0] in self._under_autocast,
            )
            for run in map(_without_last_indices, self._runs(nodes))
            if not all(map(is_view, run))
        ]

    def _runs(self, nodes: Nodes) -> list[Nodes]:
        """Splits at each barrier, and at each write to a tensor that was made before, such as a cache."""
        runs: list[Nodes] = [[]]
        made: set[object] = set()
        for node in nodes:
            if node in self._barriers or (writes(node) and not storages_of(node) <= made):
                runs.append([])
                made.clear()
            else:
                runs[-1].append(node)
                made.update(() if is_alias(node) else storages_of(node))
        return runs

    def _children(self, nodes: Nodes) -> list[Nodes]:
        """Returns the calls of submodules and the stretches between them, at the first depth with several."""
        for depth in count():
            keys = {node: self._scopes[node][depth : depth + 1] for node in nodes}
            children = [list(child) for _, child in groupby(nodes, keys.__getitem__)]
            if len(children) > 1:
                return children
            if not any(keys.values()):
                break
        return []

    def _is_stack(self, nodes: Nodes) -> bool:
        """Says whether it is too long for one kernel, is mostly equal layers, or holds such a stack."""
        children = self._children(nodes)
        kinds = Counter((_length(child), tuple(map(_kind, child))) for child in children)
        repeated = sum(length * times for (length, _), times in kinds.items() if length > 1 and times > 1)
        is_large = _length(nodes) > MOST_OPERATORS or 2 * repeated > _length(nodes)
        return bool(children) and (is_large or any(map(self._is_stack, children)))


def _calls(graph: fx.Graph) -> Nodes:
    return [node for node in graph.nodes if node.op.startswith("call") and not is_size(node)]


def _attention_left_out(calls: Nodes) -> set[fx.Node]:
    """Finds attention in half precision that may lose its mask, which it would keep inside a kernel.

    The views of its result go with it, or the next kernel's input would be copied to be contiguous.
    """
    found = {node for node in filter(may_lose_mask, calls) if value_of(node).dtype in HALVES}
    for node in calls:
        if found.intersection(node.all_input_nodes) and is_view(node):
            found.add(node)
    return found


def _without_last_indices(run: Nodes) -> Nodes:
    """Leaves out the work on indices or masks that ends a run. Inductor fuses it into what reads them."""

    def has_no_floats(node: fx.Node) -> bool:
        return not any(
            x.is_floating_point() for each in (node, *node.all_input_nodes) for x in tensors_of(each)
        )

    return list(dropwhile(has_no_floats, reversed(run)))[::-1]


def _length(nodes: Nodes) -> int:
    """Counts the operators as the module wrote them."""
    return len(set(map(origin_of, nodes)))


def _kind(node: fx.Node) -> tuple[object, ...]:
    return name_of(node), *(value_of(source).shape for source in node.all_input_nodes if is_weight(source))


def _under_autocast(calls: Nodes) -> set[fx.Node]:
    blocks = [any(map(torch.is_autocast_enabled, ("cpu", "cuda")))]
    found = set()
    for node in calls:
        if name_of(node) == "_enter_autocast":
            blocks.append(node.args[2:3] != (False,))  # `enabled`
        elif name_of(node) == "_exit_autocast" and len(blocks) > 1:
            blocks.pop()
        if any(blocks):
            found.add(node)
    return found
