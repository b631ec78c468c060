"""The runner process, which holds one candidate or baseline and calls it on the referee's command."""

import gc
import socket
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from ...data.result import Verdict
from ...tracing.models import construct, set_tf32, weights_of
from ...tracing.pytree import flatten_outputs, join_arguments
from ...tracing.step import Tensors
from ..devices.base import SharedMemory
from ..devices.opening import open_device
from ..devices.tensors import view
from ..errors import CandidateError
from ..ipc.messages import (
    COMMAND,
    Arm,
    Attach,
    Command,
    Construct,
    Constructed,
    Done,
    Go,
    IpcMessage,
    LoadModel,
    Release,
    Repeat,
    Returned,
    Start,
)
from ..sandbox.channel import LARGE_MESSAGES, Channel, ChannelClosed
from .extensions import Extensions
from .loading import failure, import_model_class
from .mapping import Link, has_other_tensors, link_weights, load_weights
from .profiling import profile
from .provenance import Provenance
from .threads import keep_apart, start_workers
from .training import Trainer

INDUCTOR = "torch._inductor.compile_fx"  # it is imported when torch.compile first makes a kernel

Pass = Callable[[], Tensors]


class Runner:
    """Holds a model and the buffers shared with the referee, and carries out the referee's commands."""

    def __init__(self, channel: Channel, start: Start) -> None:
        self.extensions: Extensions | None = None
        self._channel = channel
        self._device = open_device(start.device_type)
        self._workers = start_workers() if start.device_type == "cpu" else []
        self._dtype: torch.dtype = getattr(torch, start.problem.dtype)
        self._problem = start.problem.execute()
        self._model_class: Callable[..., nn.Module] = self._problem.Model
        self._torch_compile = False
        self._buffers: dict[str, SharedMemory] = {}
        self._links: dict[str, Link] | None = None
        self._model: Callable[..., object] = nn.Identity()
        self._provenance: Provenance | None = None
        self._trainer: Trainer | None = None
        self._is_training = start.problem.backward
        self._last: list[Pass] = []  # the passes of the last call
        self._due: list[Pass] = []  # those of them that wait for Go
        self._outputs: list[Tensors] = []  # of each one so far

    def handle(self, command: Command) -> IpcMessage:
        """Carries out one command and returns the answer to send."""
        match command:
            case LoadModel():
                self._load(command)
            case Attach():
                self._attach(command)
            case Construct():
                return self._construct(command)
            case Arm():
                self._arm(command)
            case Go():
                return self._timed_call(self._due.pop(0))
            case Repeat():
                self._outputs.clear()
                resources = self.extensions.resources() if self.extensions else {}
                return profile(lambda: [each() for each in self._last], self._device.torch_device, resources)
            case Release():
                self._release()
                gc.collect()
                self._device.release_cached_memory()
        return Done()

    def receive(self) -> Command:
        """Waits for the next command, without giving up the core if that is the start of a timed pass."""
        if self._due:
            self._channel.spin(self._device.spin_seconds)
        return self._channel.receive(COMMAND)

    def _load(self, command: LoadModel) -> None:
        self._torch_compile, self._links = command.torch_compile, None
        if command.torch_compile:  # past these limits, each new size would run eagerly
            torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = (
                sys.maxsize
            )
        if command.source is not None:
            self.extensions = Extensions(self._channel, command.source)
            if self._device.torch_device.type == "cuda":
                self.extensions.watch_languages()
            self._model_class = import_model_class(command.source)

    def _attach(self, command: Attach) -> None:
        if old := self._buffers.pop(command.buffer, None):
            old.free()
        descriptor = self._channel.descriptors.pop() if self._channel.descriptors else None
        self._buffers[command.buffer] = self._device.attach(command.handle, command.size, descriptor)

    def _construct(self, command: Construct) -> Constructed:
        """Constructs a fresh model and, if the command has weights, copies them into it."""
        self._release()
        if self.extensions is None:  # a candidate sets its own flags
            set_tf32(command.tf32)
        model = construct(
            self._model_class,
            self._problem,
            command.seed,
            self._device.torch_device,
            self._dtype,
            as_written=command.weights is None,
        )
        self._model = torch.compile(model, dynamic=False) if self._torch_compile else model
        if command.weights is None:
            return Constructed()
        if command.weights and getattr(model, "is_plain_function", False):
            reason = "A plain `run` is given no weights, and this problem has some: define ModelNew."
            raise CandidateError(Verdict.NO_CODE, reason)

        shared = self._buffers["weights"].bytes
        own, reference = weights_of(model), {name: view(shared, at) for name, at in command.weights.items()}
        if self._links is None:
            self._links = link_weights(own, reference)
        self._device.timed(lambda: load_weights(own, reference, self._links or {}))
        if self._is_training:
            self._trainer = Trainer(model, self._model, self._links, reference)
        mapped = {link.source for link in self._links.values()}
        unmapped = [name for name in reference if name not in mapped]
        known = [*(own[name] for name in self._links), *(buffer.bytes for buffer in self._buffers.values())]
        return Constructed(
            unmapped=unmapped,
            has_other_tensors=bool(unmapped) and has_other_tensors(known),
            renamed={
                name: (link.source, link.axes)
                for name, link in self._links.items()
                if name != link.source or list(link.axes) != sorted(link.axes)
            },
        )

    def _arm(self, command: Arm) -> None:
        """Prepares a call. Each of its passes then waits for Go."""
        if command.mode == "idle":
            self._last = [partial(self._idle, command.idle_ms / len(self._outputs), x) for x in self._outputs]
        else:
            self._last = self._passes(command)
        self._outputs = []
        for each in self._last if command.rehearse else ():
            self._timed_call(each).model_dump_json()
        self._due, self._outputs = list(self._last), []
        if self._trainer and command.mode != "idle":
            self._device.timed(self._trainer.update_weights)
        torch.manual_seed(command.seed)

    def _passes(self, command: Arm) -> list[Pass]:
        """Returns the forward pass of a call, and its backward pass if it has one."""
        memory, backward, trainer = self._buffers["inputs"].bytes, command.backward, self._trainer

        def infer(arguments: Sequence[Any]) -> Tensors:
            return self._plain(dict(flatten_outputs(self._model(*arguments))))

        def forward(tensors: Sequence[Any]) -> Tensors:
            assert backward and trainer
            return self._plain(
                trainer.forward(command.arguments, tensors, backward.wanted, twice=backward.twice)
            )

        def back(gradients: Sequence[Any]) -> Tensors:
            assert backward and trainer
            upstream = dict(zip(backward.upstream, gradients, strict=True))
            return self._plain(trainer.backward(upstream, backward.wanted))

        inputs = [view(memory, at) for at in command.inputs]
        passes: list[tuple[Callable[[Any], Tensors], Any]] = [
            (infer, join_arguments(command.arguments, inputs))
        ]
        if backward:
            passes = [(forward, inputs), (back, [view(memory, at) for at in backward.upstream.values()])]
        if command.mode == "run":
            return [partial(function, arguments) for function, arguments in passes]
        self._provenance = Provenance(earlier=self._provenance)
        return [partial(self._provenance.trace, function, arguments) for function, arguments in passes]

    def _idle(self, ms: float, tensors: Tensors) -> Tensors:
        self._device.wait(ms)
        return tensors

    def _timed_call(self, call: Pass) -> Returned:
        """Times one pass, and returns where the referee can read its outputs."""
        inputs = self._buffers["inputs"].bytes

        def on_the_host() -> tuple[Tensors, float]:
            start = time.perf_counter()
            return call(), 1000 * (time.perf_counter() - start)

        keep_apart(self._workers)
        (tensors, host_ms), ms = self._device.timed(on_the_host, inputs)
        locations, kept = {}, {}
        for path, tensor in tensors.items():
            locations[path], kept[path] = self._device.locate(tensor, inputs)
        self._outputs.append(kept)
        return Returned(
            outputs=locations,
            ms=max(ms, 1e-4),
            host_ms=max(host_ms, 0),
            has_own_code=self.extensions is not None and self.extensions.has_own_code,
            has_own_work=self._provenance is not None and self._provenance.has_own_work,
            uses_torch_compile=INDUCTOR in sys.modules,
        )

    def _plain(self, outputs: Mapping[str, object]) -> Tensors:
        """Returns the outputs of a pass, raising unless they are plain tensors.

        All of this is timed, because resolving a lazy conjugate is work too.
        """
        device, tensors = self._device.torch_device, {}
        for path, value in outputs.items():
            if isinstance(value, int | float):
                value = torch.tensor(value, device=device)
            if not isinstance(value, torch.Tensor):
                raise CandidateError(
                    Verdict.INCORRECT, f"Its {path} is a {type(value).__name__}, not a tensor."
                )
            if type(value) not in (torch.Tensor, nn.Parameter):
                reason = f"Its {path} is a {type(value).__name__}: a tensor subclass can put work off."
                raise CandidateError(Verdict.REJECTED, reason)
            if value.device != device:
                raise CandidateError(Verdict.INCORRECT, f"Its {path} is on {value.device}, not on {device}.")
            tensors[path] = value.resolve_conj().resolve_neg()
        return tensors

    def _release(self) -> None:
        self._model, self._trainer, self._provenance = nn.Identity(), None, None
        self._last, self._due, self._outputs = [], [], []


def main(connection: socket.socket) -> None:
    """Answers the referee's commands until the channel closes."""
    channel = Channel(connection, LARGE_MESSAGES, accept_descriptors=True)
    torch.set_grad_enabled(False)
    runner: Runner | None = None
    answer: IpcMessage
    while True:
        command = runner.receive() if runner else channel.receive(COMMAND)
        try:
            if isinstance(command, Start):
                runner, answer = Runner(channel, command), Done()
            else:
                assert runner is not None
                answer = runner.handle(command)
        except ChannelClosed:
            raise
        except BaseException as error:
            answer = failure(error, runner.extensions if runner else None)
        channel.send(answer)
