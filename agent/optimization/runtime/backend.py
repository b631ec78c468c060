"""The torch.compile backend: kernels take the regions that they admit, and Inductor compiles the rest."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from ...text import shorten
from ..graph.masks import drop_plain_masks
from ..graph.region import Region
from ..graph.splitting import split
from .interface import Interface
from .kernels import Kernel
from .replay import Replay, pin_written_inputs
from .rewriting import match, rewrite
from .spot_check import SpotCheck
from .training import Boxed, compile_passes

Graph = Callable[..., Any]
# For each submodule that has a kernel, the structures or forms in it that are known to have none.
Places = Mapping[str, Sequence[str]]


class Backend:
    """Compiles graphs with the kernels that `kernels_for` gives for their regions.

    Each run of a graph tells `count` how many kernels ran, and where one was expected but could not. The
    backend `is_stale` once its CUDA graphs hold weights that have changed. With `backward`, it also looks
    for regions in the forward and the backward pass that AOTAutograd makes of a graph.
    """

    def __init__(
        self,
        kernels_for: Callable[[Sequence[Region]], Sequence[Kernel]],
        options: Mapping[str, Any],
        places: Places | None = None,
        count: Callable[[int, Sequence[str]], None] = lambda *_: None,
        *,
        backward: bool = False,
    ) -> None:
        self.is_stale, self._backward = False, backward
        self._kernels_for, self._places, self._count = kernels_for, places or {}, count
        self._options = {"fallback_random": True, **options}  # so that it draws the module's own numbers

    def __call__(self, module: fx.GraphModule, example_inputs: list[Any]) -> Graph:
        kernel_calls, misses = self._put_in_kernels(module, split(module.graph))
        interface = Interface.of(module.graph)
        if self._backward:
            graph, misses = compile_passes(module, example_inputs, self._options, self._compile_pass), []
        elif self._options.get("triton.cudagraphs"):
            pin_written_inputs(module.graph)
            graph = Replay(self._inductor(module, example_inputs), module.forward, interface, self._expire)
        else:
            graph = self._inductor(module, example_inputs)
        return self._counted(
            SpotCheck(graph, interface) if interface.weights else graph, kernel_calls, misses
        )

    def _compile_pass(
        self, module: fx.GraphModule, regions: list[Region], inductor: Callable[[], Boxed]
    ) -> Boxed:
        kernel_calls, misses = self._put_in_kernels(module, regions)
        plain = fx.GraphModule(module, copy.deepcopy(module.graph))  # Inductor changes its own
        compiled = _compiled_or(inductor, lambda args: fx.Interpreter(plain).boxed_run(args))
        return self._counted(compiled, kernel_calls, misses)

    def _put_in_kernels(self, module: fx.GraphModule, regions: list[Region]) -> tuple[int, list[str]]:
        """Returns how many it put in the graph, and where one is missing."""
        outcomes = list(match(regions, self._kernels_for(regions)))
        matches = [(region, kernel) for region, kernel in outcomes if kernel]
        misses = self._misses([region for region, kernel in outcomes if not kernel])
        if not self._backward:
            drop_plain_masks(module)  # after matching, so that a region is the same whichever sizes vary
        rewrite(module, matches)
        return len(matches), misses

    def _counted(self, compiled: Graph, kernel_calls: int, misses: list[str]) -> Graph:
        def run(*args: Any) -> Any:
            self._count(kernel_calls, misses)
            return compiled(*args)

        return run

    def _expire(self) -> None:
        self.is_stale = True

    def _misses(self, unmatched: list[Region]) -> list[str]:
        """Describes the regions that should have had a kernel. The parts of one do not count again."""
        misses, within = [], set[Region]()
        for region in unmatched:
            known = self._places.get(region.path)
            if (
                known is not None
                and region not in within
                and {region.structure, region.form}.isdisjoint(known)
            ):
                cause = region.objection or "its sizes or operators are not those that were verified"
                misses.append(f"in {region.path or 'the module'}, {cause}")
                within.update(region.walk())
        return misses

    def _inductor(self, module: fx.GraphModule, example_inputs: list[Any]) -> Graph:
        from torch import _inductor  # it takes seconds to import

        return _compiled_or(lambda: _inductor.compile(module, example_inputs, self._options), module.forward)


def _compiled_or(inductor: Callable[[], Graph], uncompiled: Graph) -> Graph:
    try:
        return inductor()
    except torch._dynamo.exc.RestartAnalysis:
        raise
    except Exception as error:  # such as a machine with no compiler
        cause = shorten(" ".join(str(error).split()), 300)
        warnings.warn(f"Inductor failed, so PyTorch runs what the kernels do not: {cause}", stacklevel=2)
        return uncompiled
