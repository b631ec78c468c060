"""Finds the kernels that the store holds for regions, and builds them for this process."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from ..data.attachments import detach
from ..data.library import library_headers
from ..data.result import HAZARDS, BaselineTiming, Result
from ..evaluator import LocalEvaluator, Options
from ..evaluator.build.fast.runtime import LIBRARY
from ..evaluator.ipc.messages import BuildRequest
from ..evaluator.runner.requests import with_architecture
from ..store import Store
from ..text import shorten
from .graph.signature import Signature
from .problems import signature_in
from .runtime.kernels import Kernel
from .runtime.libraries import Files, Libraries, file_name


@dataclass(frozen=True)
class Verified:
    """A kernel, and the result that allows it to run."""

    kernel: Kernel
    result: Result

    @property
    def speedup(self) -> float:
        """Its speedup over the best baseline."""
        return best.speedup if (best := self._best_baseline()) else 0

    @property
    def tie(self) -> bool:
        """Whether that speedup is a tie."""
        return best.tie if (best := self._best_baseline()) else False

    def _best_baseline(self) -> BaselineTiming | None:
        baselines = self.result.timing.baselines.values() if self.result.timing else ()
        return min(baselines, key=lambda each: each.speedup, default=None)


class StoredKernels:
    """The store's current results from one device, as they were when this was made."""

    def __init__(self, store: Store, device: str, *, allow_hazards: bool = False) -> None:
        self._store, self._allow_hazards = store, allow_hazards
        self._ids: dict[str, list[str]] = defaultdict(list)
        for each in store.summaries():
            if each.provenance == "here" and each.device == device and not each.has_older_rules:
                self._ids[each.problem_id].append(each.id)

    def results(self, problem_id: str) -> list[Result]:
        """Returns the latest verdict on each of a problem's candidates."""
        found = filter(None, map(self._store.result, self._ids.get(problem_id, ())))
        return list({result.candidate_id: result for result in found if result.is_current}.values())

    def best(self, problem_id: str) -> Verified | None:
        """Returns the fastest kernel that may run in a model, if the problem is a region's and has one."""
        usable = [result for result in self.results(problem_id) if not self.objection(result)]
        if not usable:
            return None
        result = min(usable, key=lambda each: each.merit)
        source, signature = self._store.source(result), self._signature(result)
        if source is None or signature is None:
            return None
        kernel = Kernel(
            name=result.problem,
            source=source,
            signature=signature,
            device=result.environment.device_type,
            renamed_weights=result.renamed_weights,
        )
        return Verified(kernel, result)

    def with_structures(self, structures: set[str]) -> Iterator[Verified]:
        """Yields the best kernel of each problem that has one of these structures."""
        for problem_id, (first, *_) in self._ids.items():
            signature = (result := self._store.result(first)) and self._signature(result)
            if signature and signature.structure in structures and (best := self.best(problem_id)):
                yield best

    def objection(self, result: Result) -> str | None:
        """Says why a result's kernel may not run in a model, if that is so."""
        if result.problem_flaw:
            return f"its problem is flawed. {result.problem_flaw}"
        if not result.eligible:
            verdict = "not eligible" if result.verdict == "correct" else result.verdict
            return f"{result.id} is {verdict}. {shorten(' '.join(result.reason.split()), 160)}"
        if result.precision != "full":
            return f"{result.id} is of reduced precision"
        if result.hazards and not self._allow_hazards:
            return f"{result.id} fails on {' and on '.join(HAZARDS[name] for name in result.hazards)}"
        if detach(self._store.source(result) or "")[1]:
            return f"{result.id} is in several files"
        return None

    def _signature(self, result: Result) -> Signature | None:
        signature = signature_in(self._store.problem_source(result) or "")
        return signature if signature and signature.dtype == result.dtype else None


def libraries_from(evaluator: LocalEvaluator, options: Options) -> Libraries:
    """Returns libraries that come from the evaluator's build cache, where judging a kernel has left them."""
    builder, target = evaluator.context.builder, evaluator.context.toolchain.architecture

    def build(request: BuildRequest) -> Files:
        built, _ = builder.build(with_architecture(request, target), options)
        if built.library is None:
            raise RuntimeError(shorten(built.diagnostics, 600))
        if built.path == "stock":
            return {file_name(request): built.library}
        # A fast build names its runtime by a path in the cache. The name is changed to one beside it.
        runtime, name = builder.runtime.folder / LIBRARY, f"runtime-{builder.runtime.folder.name[:8]}.so"
        old = bytes(runtime)
        library = built.library.replace(old, f"$ORIGIN/{name}".encode().ljust(len(old), b"\0"))
        return {file_name(request): library, name: runtime.read_bytes()}

    return Libraries(library_headers(), build=build)
