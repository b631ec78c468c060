"""The referee's handle on one runner: a candidate or a baseline."""

import math
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import torch

from ....data.result import Profile, Verdict
from ...devices.base import Device, SharedMemory, Unreadable
from ...devices.tensors import layout_of, same_bits, view
from ...errors import CandidateError
from ...ipc.messages import (
    Arm,
    Attach,
    Backward,
    CallMode,
    Construct,
    Constructed,
    Done,
    Go,
    LoadModel,
    Location,
    Profiled,
    Release,
    Repeat,
    Returned,
    TensorLayout,
)
from ...ipc.rpc import RpcClient
from ..correctness.distance import OUTPUT_DTYPES, Outputs, OutputSpecs, signature_of
from ..correctness.inputs import Inputs
from ..correctness.reference import Reference

ALIGNMENT = 512  # as torch's allocators give
SLACK_BYTES = 4 << 20  # a kernel that reads a little past its input gets away with it in torch too
MOST_ELEMENTS = 1 << 40
LEFT_WORK_RUNNING = "It left work running: its output changed after forward had returned."

BufferName = Literal["inputs", "weights"]
PositionSampler = Callable[[int], torch.Tensor]


class Buffers:
    """Memory shared with runners. The candidate has its own, so it never sees a baseline's input early."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._all: list[SharedMemory] = []
        self.current: dict[BufferName, SharedMemory] = {}
        self.last_inputs: list[TensorLayout] | None = None

    def lay_out(self, name: BufferName, tensors: list[torch.Tensor]) -> list[TensorLayout]:
        layouts, size = [], 0
        for tensor in tensors:
            layouts.append(layout_of(torch.empty_like(tensor, device="meta"), size))
            size += math.ceil(tensor.nbytes / ALIGNMENT) * ALIGNMENT
        if name not in self.current or len(self.current[name].bytes) < size + SLACK_BYTES:
            self.current[name] = self._device.share(size + SLACK_BYTES)
            self._all.append(self.current[name])
        return layouts

    def views(self, name: BufferName, layouts: list[TensorLayout]) -> list[torch.Tensor]:
        return [view(self.current[name].bytes, layout) for layout in layouts]

    def close(self) -> None:
        self.current.clear()
        while self._all:
            self._all.pop().free()


@dataclass(frozen=True)
class CallResult:
    """What a runner `returned` from one call, and what the referee saw of it.

    `observed_ms` is by the referee's own stopwatch. `updated` has the inputs that are outputs too.
    """

    returned: Returned
    observed_ms: float
    samples: Outputs
    shared_inputs: list[torch.Tensor]
    updated: Outputs
    backward_ms: float | None = None

    @property
    def reported_ms(self) -> float:
        return self.returned.ms

    @property
    def overhead_ms(self) -> float:
        return self.observed_ms - self.reported_ms

    @property
    def signature(self) -> OutputSpecs:
        claimed = {path: (at.layout.shape, at.layout.dtype) for path, at in self.returned.outputs.items()}
        return claimed | dict(signature_of(self.updated))


class RunnerHandle:
    """Commands one runner. Its processes are stopped between commands, so it cannot slow another's turn."""

    def __init__(self, rpc: RpcClient, reference: Reference, buffers: Buffers) -> None:
        device, self._updated_inputs = reference.device, reference.updated_inputs
        self._wanted = reference.training.wanted if reference.training else None
        self.rpc = rpc
        rpc.spin_seconds = device.spin_seconds
        self._device = device
        self._stopwatch = device.stopwatch()
        self._buffers = buffers
        self._attached: dict[BufferName, SharedMemory] = {}
        self._memory = device.runner_memory(rpc.process.pid, lambda: buffers.current["inputs"].bytes)

    def load(self, command: LoadModel) -> None:
        with self._turn("being imported"):
            self.rpc.ask(command, Done)

    def construct(
        self, seed: int, weights: Mapping[str, torch.Tensor] | None, *, tf32: bool = False
    ) -> Constructed:
        placed = None if weights is None else self.place_weights(weights)
        self._memory.close()
        with self._turn("constructing ModelNew"):
            return self.rpc.ask(Construct(seed=seed, weights=placed, tf32=tf32), Constructed)

    def place_weights(self, weights: Mapping[str, torch.Tensor]) -> dict[str, TensorLayout]:
        """Copies weights to the shared buffer. In training, a runner loads them from there at each call."""
        layouts = self._buffers.lay_out("weights", list(weights.values()))
        self._fill(self._buffers.views("weights", layouts), list(weights.values()))
        return dict(zip(weights, layouts, strict=True))

    def call(
        self,
        inputs: Inputs,
        *,
        mode: CallMode = "run",
        sampler: PositionSampler | None = None,
        idle_ms: float = 0,
    ) -> CallResult:
        """Makes one call, with its backward pass if the problem has one."""
        if sampler is None:  # timing makes its room beforehand
            self._device.make_room()
        count, layouts = len(inputs.tensors), self._buffers.lay_out("inputs", inputs.given)
        shared = self._buffers.views("inputs", layouts)
        is_timed = sampler is not None and self._device.counts_microseconds
        wanted, upstream = self._wanted, dict(zip(inputs.upstream, layouts[count:], strict=True))
        arm = Arm(
            seed=inputs.seed,
            arguments=inputs.skeleton,
            inputs=layouts[:count],
            mode=mode,
            rehearse=is_timed and self._buffers.last_inputs == layouts,
            idle_ms=idle_ms,
            backward=Backward(wanted=wanted, upstream=upstream, twice=inputs.twice) if wanted else None,
        )
        self._buffers.last_inputs = layouts
        updated = {path: shared[index] for index, path in self._updated_inputs.items()}
        with self._turn("running forward"):
            self.rpc.ask(arm, Done)
            self._stopwatch.start(self._buffers.current["inputs"].bytes)
            self._fill(shared[:count], inputs.tensors)
            passes, samples = [self._run_pass()], {}
            if sampler:
                samples = self._sample(passes[0].outputs, updated, sampler)
            if arm.backward:
                passes.append(self._run_backward(shared[count:], inputs.given[count:]))
                samples |= self._sample(passes[1].outputs, {}, sampler) if sampler else {}
            observed_ms = self._stopwatch.stop()
        backward_ms = passes[1].ms if arm.backward else None
        return CallResult(_joined(passes), observed_ms, samples, shared, updated, backward_ms)

    def sample_again(self, call: CallResult, sampler: PositionSampler) -> Outputs:
        return self._sample(call.returned.outputs, call.updated, sampler)

    def read(self, call: CallResult) -> Outputs:
        """Returns the call's outputs. Check its signature first: the shapes are the runner's claim."""
        with _readable():
            return {path: self._memory.read(at) for path, at in call.returned.outputs.items()} | call.updated

    def profile(self) -> Profile:
        with self._turn("being profiled"):
            profiled = self.rpc.ask(Repeat(), Profiled)
        return Profile(**profiled.model_dump(exclude={"kind"}))

    def release(self) -> None:
        self._memory.close()
        with self._turn("freeing its memory"):
            self.rpc.ask(Release(), Done)

    def close(self) -> None:
        self._memory.close()
        self.rpc.process.close()

    def _run_pass(self) -> Returned:
        with self._stopwatch.runners_turn():
            returned = self.rpc.ask(Go(), Returned)
        _check_layouts(returned.outputs)
        return returned

    def _run_backward(self, shared: list[torch.Tensor], upstream: list[torch.Tensor]) -> Returned:
        """Shows the upstream gradients only now, so that the two passes cannot be fused into one."""
        self.rpc.activity = "running backward"
        self._stopwatch.prepare_another_turn()
        if not self._device.counts_microseconds:  # on a GPU its work would delay ours, and so be seen
            self.rpc.process.pause()
        self._fill(shared, upstream)
        if not self._device.counts_microseconds:
            self.rpc.process.resume()
        return self._run_pass()

    def _sample(self, outputs: Mapping[str, Location], updated: Outputs, sampler: PositionSampler) -> Outputs:
        sizes = {path: math.prod(each.layout.shape) for path, each in outputs.items()}
        with _readable():
            samples = {path: self._memory.sample(outputs[path], sampler(n)) for path, n in sizes.items() if n}
        return samples | {path: x.take(sampler(x.numel())) for path, x in updated.items() if x.numel()}

    def _fill(self, shared: list[torch.Tensor], tensors: list[torch.Tensor]) -> None:
        for destination, tensor in zip(shared, tensors, strict=True):
            destination.copy_(tensor)
        self._device.settle()

    @contextmanager
    def _turn(self, activity: str) -> Iterator[None]:
        self.rpc.activity = activity
        self.rpc.process.resume()
        try:
            for name, memory in self._buffers.current.items():
                if self._attached.get(name) is not memory:
                    attach = Attach(buffer=name, handle=memory.handle, size=len(memory.bytes))
                    self.rpc.ask(attach, Done, memory.descriptor)
                    self._attached[name] = memory
            yield
        finally:
            self.rpc.process.pause()


def check_inputs_unchanged(call: CallResult, inputs: Inputs, allowed: Container[int]) -> None:
    names = [f"its input {index}" for index in range(len(inputs.tensors))]
    names += [f"the upstream gradient of {path}" for path in inputs.upstream]
    for index, (shared, original) in enumerate(zip(call.shared_inputs, inputs.given, strict=True)):
        if index not in allowed and not same_bits(shared, original):
            reason = f"It changed {names[index]}, which the reference leaves alone."
            raise CandidateError(Verdict.REJECTED, reason)


def _joined(passes: list[Returned]) -> Returned:
    """Returns the passes of a call as one. Whether it has work of its own is for the last one to say."""
    together = {
        "outputs": {path: at for each in reversed(passes) for path, at in each.outputs.items()},
        "ms": sum(each.ms for each in passes),
        "host_ms": sum(each.host_ms for each in passes),
    }
    return passes[-1].model_copy(update=together)


def _check_layouts(outputs: Mapping[str, Location]) -> None:
    for path, location in outputs.items():
        layout = location.layout
        if layout.dtype not in OUTPUT_DTYPES:
            raise CandidateError(
                Verdict.INCORRECT, f"Its {path} has dtype {layout.dtype}, which no reference gives."
            )
        if len(layout.shape) != len(layout.strides) or math.prod(filter(None, layout.shape)) > MOST_ELEMENTS:
            raise CandidateError(
                Verdict.REJECTED, f"It tampered with the evaluator: its {path} is no real tensor."
            )


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except Unreadable:
        raise CandidateError(
            Verdict.RUNTIME_ERROR, "Its output lies in memory that it has freed or never had."
        ) from None
