"""Defines a region: a stretch of a graph that one kernel can stand in for."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import torch
from torch import fx

from ...text import digest
from .listing import listing
from .nodes import (
    BACKWARD,
    Size,
    is_alias,
    is_size,
    is_view,
    is_weight,
    name_of,
    scopes_of,
    storages_of,
    tensors_of,
    value_of,
    writes,
)

MOST_OPERATORS = 150
DTYPES = {torch.float32, torch.float16, torch.bfloat16}


class Region:
    """Consecutive nodes of a graph, with what they read and what the rest of the graph reads of them.

    The `views` that the rest reads are taken again after a kernel, so that its `outputs` are new tensors.
    `parts` are the smaller regions to try if it gets no kernel.
    """

    def __init__(self, nodes: Sequence[fx.Node], parts: Sequence["Region"], *, autocast: bool) -> None:
        self.nodes, self.parts, self._autocast = list(nodes), list(parts), autocast
        self._written = {storage for node in nodes if writes(node) for storage in storages_of(node)}
        self.views, self.outputs, self.body = self._sorted_nodes()
        inner = set(nodes)
        read = [x for node in self.body for x in node.all_input_nodes if x not in inner and not is_size(x)]
        self.weights = list(dict.fromkeys(filter(is_weight, read)))
        self.inputs = [node for node in dict.fromkeys(read) if node not in self.weights]
        shared = [scope for scope in scopes_of(nodes[0]) if scope in scopes_of(nodes[-1])]
        self.is_backward: bool = nodes[0].meta.get(BACKWARD, False)
        _, self.path, self.type = shared[-1] if shared else ("", "", "")

    @cached_property
    def objection(self) -> str | None:
        """Says why no kernel can stand in for it, if that is so."""
        ends = [value_of(node) for node in (*self.inputs, *self.weights, *self.outputs)]
        if not (self.inputs and self.outputs and all(isinstance(x, torch.Tensor) for x in ends)):
            return "it does not take tensors to new tensors"
        if len(self.body) > MOST_OPERATORS:
            return f"it has over {MOST_OPERATORS} operators"
        if self._autocast:
            return "it runs under autocast"
        if any(value_of(node).requires_grad for node in self.outputs):
            return "it needs gradients"
        if len(set().union(*map(storages_of, self.outputs))) < len(self.outputs):
            return "its outputs share memory"
        if len({x.device for x in ends}) > 1:
            return "it spans several devices"
        if not self._dtypes:
            return "it has no float input or weight"
        if len(self._dtypes) > 1 or not self._dtypes <= DTYPES:
            return "its inputs and weights do not share one of float32, float16 and bfloat16"
        return None

    @property
    def dtype(self) -> torch.dtype:
        return next(iter(self._dtypes))

    @cached_property
    def names(self) -> dict[fx.Node, str]:
        """The Python for each input and weight. The evaluator takes a hint from a mask's name."""
        masks = [value for node in self.body for key, value in node.kwargs.items() if "mask" in key]
        inputs = {node: f"{'mask' if node in masks else 'x'}{at}" for at, node in enumerate(self.inputs)}
        return inputs | {node: f"self.w{at}" for at, node in enumerate(self.weights)}

    def statements(self, number: Callable[[Size], str]) -> Iterator[str]:
        return listing(self.body, self.names, self.outputs, number)

    @cached_property
    def structure(self) -> str:
        """A hash of what it computes, but for its `sizes`. Equal layers have the same."""
        kinds = [(x.dim(), x.dtype, x.device.type) for node in self.names for x in tensors_of(node)]
        shapes = [tuple(value_of(node).shape) for node in self.weights]
        return digest(*self.statements(lambda _: "#"), repr(kinds), repr(shapes))[:16]

    @cached_property
    def sizes(self) -> list[Size]:
        """The axes of its inputs, those of its outputs, and then every whole number in its statements."""
        found = [size for node in (*self.inputs, *self.outputs) for size in value_of(node).shape]

        def noted(size: Size) -> str:
            found.append(size)
            return ""

        list(self.statements(noted))
        return found

    @cached_property
    def form(self) -> str:
        """A hash of its `structure` and its fixed sizes, which tells a loop's step from its prompt."""
        return digest(self.structure, repr([x if isinstance(x, int) else None for x in self.sizes]))[:16]

    @property
    def operators(self) -> list[str]:
        """The names of its operators, views aside."""
        return [name_of(node) for node in self.body if not is_view(node)]

    def walk(self) -> Iterator["Region"]:
        """Yields itself and its parts, at every depth."""
        yield self
        for part in self.parts:
            yield from part.walk()

    @property
    def _dtypes(self) -> set[torch.dtype]:
        return {x.dtype for node in self.names for x in tensors_of(node) if x.is_floating_point()}

    def _sorted_nodes(self) -> tuple[list[fx.Node], list[fx.Node], list[fx.Node]]:
        """Returns the views that the rest of the graph reads, the outputs, and the nodes to compute."""
        inner = set(self.nodes)
        views: dict[fx.Node, None] = {}
        body: dict[fx.Node, None] = {}
        outputs = []
        for node in reversed(self.nodes):
            readers = [user for user in node.users if not is_size(user)]
            if any(user not in inner or user in views for user in readers):
                if self._can_be_taken_later(node):
                    views[node] = None
                else:
                    outputs.append(node)
            if node in outputs or not is_view(node) or any(user in body for user in readers):
                body[node] = None
        return list(reversed(views)), outputs[::-1], list(reversed(body))

    def _can_be_taken_later(self, node: fx.Node) -> bool:
        """A copy cannot, if its source is written to."""
        return is_view(node) and (is_alias(node) or not self._written & storages_of(node.all_input_nodes[0]))
