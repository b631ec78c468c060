"""Counts the least that any kernel must move and compute to do what one call of a model does."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.utils.flop_counter import flop_registry

from .dispatch import OpCall, OpMode, tensors_in
from .step import saved_tensors

MASKED = -9e3  # an additive mask hides entries with this or less: -1e4 in bf16 is -9984
GATHERS = {
    "embedding",
    "_embedding_bag",
    "_embedding_bag_forward_only",
    "gather",
    "index",
    "index_select",
    "take",
}
OVERWRITES = {"copy", "index_copy", "index_put", "scatter"}
COPIES = {"clone", "_to_copy", "_unsafe_view", "repeat"}
SOFTMAXES = {"_softmax", "_safe_softmax"}
RECURRENT = {"_cudnn_rnn", "mkldnn_rnn_layer"}


@dataclass
class Work:
    """`admits_tf32` says that the reference itself may use TF32, as cuDNN does by default."""

    bytes: int = 0
    flops: int = 0
    admits_tf32: bool = False


def work_of(call: Callable[[], object], sources: Iterable[torch.Tensor]) -> Work:
    """Runs `call`, whose inputs and weights are `sources`. What it ignores or masks is not counted."""
    counter = _Counter(sources)
    with counter, saved_tensors() as saved:
        outputs = tensors_in(call())
    counter.work.bytes += _read_again(saved, counter.sizes)
    made = {_place(x): min(x.nbytes, x.untyped_storage().nbytes()) for x in outputs}
    counter.work.bytes += sum(size for place, size in made.items() if place not in counter.sizes)
    counter.work.bytes += sum(
        min(counter.sizes[place], sum(map(_needed, views.values()))) for place, views in counter.read.items()
    )
    return counter.work


@dataclass
class _Reads:
    """The reads of one view of a source. `unseen` has the share that each of attention's can skip."""

    bytes: int = 0
    count: int = 0
    unseen: list[float] = field(default_factory=list)


def _needed(reads: _Reads) -> int:
    return round(reads.bytes * (1 - min(reads.unseen))) if len(reads.unseen) >= reads.count else reads.bytes


def _read_again(saved: list[torch.Tensor], sources: dict[int, int]) -> int:
    """Returns the least that a backward pass reads of the forward's: the saved sources, or one result."""
    direct = sum(x.nbytes for x in saved if _place(x) in sources)
    largest = max((x.nbytes for x in saved), default=0)
    return max(direct, min(largest, max(sources.values(), default=0)))


class _Product(NamedTuple):
    """A product's `size` in elements, and the source that is its `right` side, if one is."""

    size: int = 0
    flops: int = 0
    right: torch.Tensor | None = None


class _Scores(NamedTuple):
    """A softmax's `size` in elements, the share of it that is `masked`, and that of its keys `unseen`."""

    size: int = 0
    masked: float = 0
    unseen: float = 0


class _Counter(OpMode):
    def __init__(self, sources: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self.work = Work()
        self.sizes = {_place(x): x.untyped_storage().nbytes() for x in sources}
        self.read: dict[int, dict[object, _Reads]] = defaultdict(dict)  # for each view of each source
        self._copied: dict[int, torch.Tensor] = {}  # the view of a source that a tensor is a copy of
        self._last_product, self._masked_scores = _Product(), _Scores()

    def intercept(self, op: OpCall) -> Any:
        result = op.run()
        if not (op.func.is_view or op.name.endswith("_like") or op.name.startswith("new_")):
            self._count_bytes(op, result)
            self.work.flops += self._flops(op, result)
            self._note_copies(op, result)
        if op.name in ("convolution", "_cudnn_rnn") and op.args[0].is_cuda:
            self.work.admits_tf32 = torch.backends.cudnn.allow_tf32
        return result

    def _count_bytes(self, op: OpCall, result: Any) -> None:
        for x in op.tensors:
            if _place(x) not in self.sizes:
                continue
            size = x.itemsize * math.prod(n for n, step in zip(x.shape, x.stride(), strict=True) if step)
            if x is op.args[0] and op.name in OVERWRITES and op.written:
                self.work.bytes += min(size, op.tensors[-1].nbytes)
                continue
            if x is op.args[0] and op.name in GATHERS:
                size = min(size, tensors_in(result)[0].nbytes)
            reads = self.read[_place(x)].setdefault(_view(x), _Reads())
            reads.bytes, reads.count = max(size, reads.bytes), reads.count + 1

    def _note_copies(self, op: OpCall, result: Any) -> None:
        source = self._source_of(op.args[0]) if op.name in COPIES else None
        for x in tensors_in(result):
            self._copied.pop(_place(x), None)
            if source is not None:
                self._copied[_place(x)] = source

    def _source_of(self, x: torch.Tensor) -> torch.Tensor | None:
        return x if _place(x) in self.sizes else self._copied.get(_place(x))

    def _spare(self, source: torch.Tensor | None, unseen: float) -> None:
        """Notes that a read of keys, or of their values, can skip those that no query sees."""
        if source is not None and (reads := self.read[_place(source)].get(_view(source))):
            reads.unseen.append(unseen)

    def _flops(self, op: OpCall, result: Any) -> int:
        if op.name.startswith("_scaled_dot_product"):
            flops, unseen = _attention_work(op.arguments)
            for name in ("key", "value"):
                self._spare(self._source_of(op.arguments[name]), unseen)
            return flops * (2 if op.name.endswith("backward") else 1)
        if op.name in RECURRENT:
            x, weights = op.args[0], tensors_in(op.args[1:3])
            return int(2 * x.numel() // x.shape[-1] * sum(w.numel() for w in weights if w.dim() == 2))
        if op.name in SOFTMAXES:  # of attention that is written out: neither product need do the masked part
            product = self._last_product
            scores = self._masked_scores = _Scores(result.numel(), *_masked_shares(op.args[0]))
            if product.size != scores.size:
                return 0
            self._spare(product.right, scores.unseen)
            return -int(product.flops * scores.masked)
        if (formula := flop_registry.get(op.func.overloadpacket)) is None:
            return 0
        flops, right = int(formula(*op.args, **op.kwargs, out_val=result)), self._source_of(op.tensors[-1])
        self._last_product = _Product(tensors_in(result)[0].numel(), flops, right)
        scores, self._masked_scores = self._masked_scores, _Scores()
        if all(x.numel() != scores.size for x in op.tensors):
            return flops
        self._spare(right, scores.unseen)
        return int(flops * (1 - scores.masked))


def _attention_work(given: dict[str, Any]) -> tuple[int, float]:
    """Returns the FLOPs of attention as an operator, and the share of its keys that no query sees."""
    query, value = given["query"], given["value"]
    queries, keys, masked, unseen = query.shape[-2], value.shape[-2], 0.0, 0.0
    if given.get("is_causal"):
        masked = 1 - sum(min(row + 1, keys) for row in range(queries)) / (queries * keys)
        unseen = max(1 - queries / keys, 0)
    elif (mask := given.get("attn_bias", given.get("attn_mask"))) is not None:
        masked, unseen = _masked_shares(mask)
    flops = 2 * math.prod(query.shape[:-1]) * keys * (query.shape[-1] + value.shape[-1])
    return int(flops * (1 - masked)), unseen


def _masked_shares(scores: torch.Tensor) -> tuple[float, float]:
    """Returns the share of the scores that is masked, and that of the keys which no query sees."""
    hidden = torch.atleast_2d(scores <= MASKED)
    masked, unseen = (int(x.count_nonzero()) / max(x.numel(), 1) for x in (hidden, hidden.all(-2)))
    return masked, unseen


def _view(x: torch.Tensor) -> object:
    return x.storage_offset(), x.shape, x.stride()


def _place(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0
