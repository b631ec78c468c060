"""Traces the examples, and finds the regions that the time goes to."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from time import perf_counter
from typing import Any

import torch
from torch import fx

from .examples import Examples, Lengths, lengths_of
from .graph.nodes import hint, simplify
from .graph.region import Region
from .graph.signature import Signature, generality
from .graph.splitting import split
from .runtime.tracing import traced
from .runtime.training import Boxed, compile_passes

ROWS_IN_A_CALL = 16  # about so many rows of input cost as much as reading the weights
REPEATS = 16  # a graph that runs so many times as often as another is a step of a loop, such as decoding

Tensors = list[torch.Tensor]
Sizes = tuple[int, ...]  # in the order of a signature's dimensions


@dataclass(eq=False)
class Group:
    """Regions that one kernel would serve, with their share of the time and their `calls` at each size.

    With no `signature`, no kernel can.
    """

    regions: list[Region]
    signature: Signature | None
    share: float = 0
    calls: Counter[Sizes] = field(default_factory=Counter)

    @property
    def usual_sizes(self) -> Sizes:
        """The sizes with the most work. It is counted, not timed, so a resumed search finds the same."""
        return max(self.calls, key=lambda sizes: self.calls[sizes] * (ROWS_IN_A_CALL + math.prod(sizes)))

    @property
    def largest_sizes(self) -> Sizes:
        return max(self.calls, key=math.prod)


@dataclass
class Recording:
    """The real weights of one of a group's regions, and its inputs at some sizes."""

    weights: Tensors = field(default_factory=list)
    calls: dict[Sizes, Tensors] = field(default_factory=dict)


class _Run(fx.Interpreter):
    """One run of a graph, which notes each node's time and shape. `watch` sees the values before each."""

    def __init__(self, module: fx.GraphModule, survey: "Survey", lengths: Lengths) -> None:
        super().__init__(module)
        self.lengths, self._now, self._watchers = lengths, survey.now, survey.watchers
        self.seconds: dict[fx.Node, float] = {}
        self.shapes: dict[fx.Node, torch.Size] = {}

    def run_node(self, n: fx.Node) -> Any:
        if watch := self._watchers.get(n):
            watch(self.env)
        start, value = self._now(), super().run_node(n)
        if n.op.startswith("call"):
            self.seconds[n] = self._now() - start
        if isinstance(value, torch.Tensor) and not value.is_nested:
            self.shapes[n] = value.shape
        return value


class Survey:
    """The largest `regions` of the graphs that the examples run. Constructing it traces and times them."""

    def __init__(self, examples: Examples, name: str) -> None:
        self.examples = examples
        self.watchers: dict[fx.Node, Callable[[dict[fx.Node, Any]], None]] = {}
        self._regions: dict[fx.Graph, list[Region]] = {}
        self._lengths: Lengths = {}
        self._traced = traced(examples.module, self._backend, examples.dynamic, name, for_kernels=True)
        self._run()  # Dynamo learns which other sizes vary, and the caches warm
        self._runs, repeats = self._run(timed=True), self._run(timed=True)
        for run, again in zip(self._runs, repeats, strict=False):  # or one stall would decide the shares
            run.seconds = {node: min(x, again.seconds.get(node, x)) for node, x in run.seconds.items()}
        self._seconds = sum(sum(run.seconds.values()) for run in self._runs)
        self._uses = Counter(run.graph for run in self._runs)
        self.regions = [region for graph in self._uses for region in self._regions[graph]]

    def groups(self, regions: Iterable[Region]) -> list[Group]:
        """Gathers equal regions, the costliest first.

        One with fixed sizes joins one with symbolic sizes, unless it is a loop's step: a kernel for one token
        is not one for a prompt.
        """
        groups: list[Group] = []
        for region in sorted(regions, key=lambda each: 0 if each.objection else -generality(each)):
            fitting = (each for each in groups if _belongs(region, each) and not self._is_step(region, each))
            if group := next(fitting, None):
                group.regions.append(region)
            else:
                groups.append(Group([region], None if region.objection else Signature.of(region)))
        for group in groups:
            self._measure(group)
        return sorted(groups, key=lambda group: -group.share)

    def record(self, groups: Sequence[Group]) -> list[Recording]:
        """Runs the examples again, and copies what each group is given at its usual and its largest sizes."""
        recordings = [Recording() for _ in groups]
        for group, recording in zip(groups, recordings, strict=True):
            for region in group.regions:
                self.watchers[region.nodes[0]] = partial(_record, group, region, recording)
        try:
            self._run()
        finally:
            self.watchers.clear()
        return recordings

    def _is_step(self, region: Region, group: Group) -> bool:
        first = group.regions[0]
        is_repeated = self._uses[region.nodes[0].graph] >= REPEATS * self._uses[first.nodes[0].graph]
        return is_repeated and not region.objection and generality(region) < generality(first)

    def _measure(self, group: Group) -> None:
        """Sets a group's share and its calls, and the ranges in its signature."""
        runs = [
            (region, run) for region in group.regions for run in self._runs if region.nodes[0] in run.seconds
        ]
        group.share = sum(run.seconds[node] for region, run in runs for node in region.nodes) / self._seconds
        if group.signature is None:
            return
        shapes = [[run.shapes[node] for node in region.inputs] for region, run in runs]
        signature = _with_ties(group.signature, shapes)
        seen = [(_sizes(signature, each), run.lengths) for each, (_, run) in zip(shapes, runs, strict=True)]
        group.calls.update(sizes for sizes, _ in seen)
        dimensions = {}
        for at, (name, dimension) in enumerate(signature.dimensions.items()):
            low, high = self.examples.range_of([(sizes[at], lengths) for sizes, lengths in seen])
            dimensions[name] = dimension.model_copy(update={"low": low, "high": high})
        group.signature = signature.model_copy(update={"dimensions": dimensions})

    def _run(self, *, timed: bool = False) -> list[_Run]:
        """Runs the examples. Only if it is `timed` does each node wait for the device."""

        def forward(*args: Any, **kwargs: Any) -> Any:
            self._lengths = lengths_of(args, kwargs)
            return self._traced(*args, **kwargs)

        self._latest: list[_Run] = []
        self.now: Callable[[], float] = self.examples.now if timed else perf_counter
        self.examples.run(forward)
        return self._latest

    def _backend(self, module: fx.GraphModule, example_inputs: list[Any]) -> Callable[..., Any]:
        if self.examples.backward:
            simplify(module.graph)
            module.recompile()
            return compile_passes(module, example_inputs, {}, lambda each, found, _: self._noted(each, found))
        run = self._noted(module, split(module.graph))
        return lambda *args: run(list(args))

    def _noted(self, module: fx.GraphModule, regions: list[Region]) -> Boxed:
        """Keeps a graph's regions, and returns a function that runs it and keeps the run."""
        self._regions[module.graph] = regions

        def run(args: list[Any]) -> Any:
            self._latest.append(interpreter := _Run(module, self, self._lengths))
            outputs = interpreter.run(*args)
            interpreter.env.clear()
            return outputs

        return run


def _belongs(region: Region, group: Group) -> bool:
    first = group.regions[0]
    if group.signature:
        return group.signature.describes(region)
    return (region.structure, region.objection) == (first.structure, first.objection)


def _with_ties(signature: Signature, calls: list[list[torch.Size]]) -> Signature:
    """Ties two inputs' axes that moved in step. Dynamo may miss that keys are as many as values."""
    seen = [signature.read(shapes) for shapes in calls]
    for (first, one), (second, other) in combinations(signature.dimensions.items(), 2):
        offset, *others = {hint(sizes[second]) - hint(sizes[first]) for sizes in seen}
        is_evident = len({sizes[first] for sizes in seen}) > 1 or (one.axis == other.axis and not offset)
        if (
            is_evident
            and not others
            and one.input != other.input
            and {first, second} <= {*signature.dimensions}
        ):
            shorter, longer = (first, second) if offset >= 0 else (second, first)
            signature = signature.tied(longer, shorter, abs(offset))
    return signature


def _sizes(signature: Signature, shapes: Sequence[torch.Size]) -> Sizes:
    return tuple(map(hint, signature.read(shapes).values()))


def _record(group: Group, region: Region, recording: Recording, values: dict[fx.Node, Any]) -> None:
    """Keeps the first call at each size that is wanted, if it has the same weights as those before it."""
    assert group.signature is not None
    inputs, weights = [values[node] for node in region.inputs], [values[node] for node in region.weights]
    sizes = _sizes(group.signature, [x.shape for x in inputs])
    is_wanted = sizes in (group.usual_sizes, group.largest_sizes) and sizes not in recording.calls
    if is_wanted and (not recording.calls or list(map(id, weights)) == list(map(id, recording.weights))):
        recording.weights = weights
        recording.calls[sizes] = [x.detach().clone(memory_format=torch.contiguous_format) for x in inputs]
