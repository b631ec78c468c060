"""The interface that the referee and the runner use to work with a device."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch

from ..ipc.messages import Location

T = TypeVar("T")


class Unreadable(Exception):
    """Raised when a runner reports an output in memory that it does not have."""


@dataclass
class SharedMemory:
    """A separate allocation that a runner can map, given `handle` and `descriptor`."""

    bytes: torch.Tensor
    handle: str
    descriptor: int | None
    free: Callable[[], None]


class RunnerMemory(ABC):
    """Lets the referee read a runner's outputs straight from the runner's memory."""

    @abstractmethod
    def read(self, location: Location) -> torch.Tensor:
        """Returns the tensor at `location`. It is valid until the runner's next call."""

    @abstractmethod
    def sample(self, location: Location, indices: torch.Tensor) -> torch.Tensor:
        """Returns the elements at flat `indices`, without waiting for the device."""

    @abstractmethod
    def close(self) -> None: ...


class Stopwatch:
    """The referee's own clock for a call.

    It runs from before the call's inputs are in place until after its output has been sampled.
    """

    def start(self, inputs: torch.Tensor) -> None:
        self._started = time.perf_counter()

    @contextmanager
    def runners_turn(self) -> Iterator[None]:
        """Wraps the part of the measurement in which the runner makes its call."""
        yield

    def prepare_another_turn(self) -> None:
        """Lets the measurement go on through a second turn of the runner's, for a backward pass."""

    def stop(self) -> float:
        """Returns the milliseconds since `start`."""
        return 1000 * (time.perf_counter() - self._started)


class Device(ABC):
    """A CPU or a GPU: how to share its memory between processes, and how to time work on it."""

    torch_device: torch.device
    chunk_elements: int  # how much of a tensor to compare at a time
    counts_microseconds: bool  # then timed calls are rehearsed, and audited against an idle call
    spin_seconds: float  # how long to wait for a timed message without giving up the core
    audit_margin_ms: float
    audit_margin_share: float

    # In the referee

    @abstractmethod
    def share(self, size: int) -> SharedMemory:
        """Allocates memory that a runner can map. It is zeroed, so that none of the referee's data leaks."""

    @abstractmethod
    def runner_memory(self, pid: int, inputs: Callable[[], torch.Tensor]) -> RunnerMemory:
        """Returns a reader for the outputs of the runner `pid`. `inputs` returns its input buffer."""

    @abstractmethod
    def settle(self) -> None:
        """Evicts the cache that the last copy warmed, and waits until the device is idle."""

    def stopwatch(self) -> Stopwatch:
        return Stopwatch()

    def timed_ahead(self, call: Callable[[], T]) -> tuple[T, float]:
        """Times a call like `timed`, but leaves out Python's overhead where the device allows.

        A model in a real pipeline does not wait for Python.
        """
        return self.timed(call)

    @abstractmethod
    def is_busy(self) -> bool:
        """Returns whether something else is using the device now. Call it with every runner stopped."""

    def drain(self) -> None:
        """Waits briefly for any work that a stopped runner left on the device."""
        return

    @abstractmethod
    def free_memory(self) -> int:
        """Returns how many bytes could be allocated now."""

    def make_room(self) -> None:
        """Gives back cached memory that a runner may need, since running out would count as its fault."""
        return

    @abstractmethod
    def limits(self) -> dict[str, str]:
        """Returns the hardware limits that a kernel's author needs to know, as text."""

    # In the runner

    @abstractmethod
    def attach(self, handle: str, size: int, descriptor: int | None) -> SharedMemory:
        """Maps memory that the referee allocated with `share`."""

    @abstractmethod
    def timed(self, call: Callable[[], T], inputs: torch.Tensor | None = None) -> tuple[T, float]:
        """Runs `call`, waits for all the work that it started, and returns its result and milliseconds.

        Given the `inputs` buffer, it also signals the referee's stopwatch when that work is done.
        """

    def wait(self, ms: float) -> None:
        """Keeps the device occupied for about `ms` milliseconds."""
        time.sleep(ms / 1000)

    @abstractmethod
    def locate(self, tensor: torch.Tensor, inputs: torch.Tensor) -> tuple[Location, torch.Tensor]:
        """Returns where the referee can read `tensor`, and the tensor to keep alive until it has."""

    # In both

    @abstractmethod
    def release_cached_memory(self) -> None: ...
