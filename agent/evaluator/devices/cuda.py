"""The GPU device. Buffers and outputs are shared through CUDA IPC, and CUDA events give the time."""

import functools
import time
from collections.abc import Callable
from contextlib import suppress
from ctypes import CDLL, c_void_p
from typing import Any

import torch

from ...errors import WarpsmithError
from ..ipc.messages import Location
from . import driver
from .base import Device, RunnerMemory, SharedMemory, Stopwatch, T, Unreadable
from .cuda_spin import spin
from .cuda_stopwatch import HEAD_START_MS, CudaStopwatch, Gate
from .tensors import DTYPES, extent, layout_of, view

INPUTS_REGION = "inputs"
BUSY_WAIT_SECONDS = 0.0008
DRAIN_SECONDS = 0.25


class Cuda(Device):
    """The first GPU that is visible to this process."""

    torch_device = torch.device("cuda", 0)
    chunk_elements = 1 << 24
    counts_microseconds = True
    spin_seconds = 0.05
    audit_margin_ms = 0.05
    audit_margin_share = 0.08

    def __init__(self) -> None:
        if not torch.version.cuda:
            raise WarpsmithError(f"torch {torch.__version__} has no CUDA support: pass --device cpu.")
        self._start, self._end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._end.record()  # events, like the context, are made on first use
        self._context = driver.current_context()

    def share(self, size: int) -> SharedMemory:
        """Allocates zeroed memory straight from the driver.

        torch's allocator is avoided because an IPC handle opens a whole segment, with the other tensors in
        it.
        """
        try:
            address = driver.allocate(size)
        except driver.DriverError:
            self.release_cached_memory()
            address = driver.allocate(size)
        memory = _bytes_at(address, size).zero_()
        torch.cuda.synchronize()
        return SharedMemory(memory, driver.export(address), None, free=lambda: driver.free(address))

    def runner_memory(self, pid: int, inputs: Callable[[], torch.Tensor]) -> RunnerMemory:
        return _ExportedMemory(inputs)

    def settle(self) -> None:
        with suppress(driver.DriverError):  # older GPUs and MIG instances have no persisting lines
            driver.call("cuCtxResetPersistingL2Cache")
        self._eviction_buffer.zero_()
        torch.cuda.synchronize()

    def stopwatch(self) -> Stopwatch:
        return CudaStopwatch()

    def timed_ahead(self, call: Callable[[], T]) -> tuple[T, float]:
        spin(HEAD_START_MS)
        return self.timed(call)

    def is_busy(self) -> bool:
        """Returns whether a tiny kernel has to wait.

        Processes take turns on a GPU, so beside a busy process any kernel waits out a time slice.
        """
        start = time.perf_counter() + BUSY_WAIT_SECONDS / 4  # or the probe would fall in our own slice
        while time.perf_counter() < start:  # a sleep would leave the core cold for the next call
            pass
        torch.cuda._sleep(1)
        torch.cuda.synchronize()
        return time.perf_counter() - start > BUSY_WAIT_SECONDS

    def drain(self) -> None:
        deadline = time.monotonic() + DRAIN_SECONDS
        while self.is_busy() and time.monotonic() < deadline:
            pass

    def free_memory(self) -> int:
        return torch.cuda.mem_get_info()[0] + _cached_bytes()

    def make_room(self) -> None:
        if _cached_bytes() > torch.cuda.mem_get_info()[0]:  # a smaller cache is worth its speed
            self.release_cached_memory()

    def limits(self) -> dict[str, str]:
        properties: Any = torch.cuda.get_device_properties(0)  # its stub lacks some
        shared = properties.shared_memory_per_block_optin >> 10
        return {
            "multiprocessors": str(properties.multi_processor_count),
            "threads on each": str(properties.max_threads_per_multi_processor),
            "32-bit registers on each": str(properties.regs_per_multiprocessor),
            "shared memory for a block": f"48 KB, or {shared} KB on request",
            "L2 cache": f"{properties.L2_cache_size >> 20} MB",
        }

    def attach(self, handle: str, size: int, descriptor: int | None) -> SharedMemory:
        address = driver.open_exported(handle)
        return SharedMemory(
            _bytes_at(address, size), handle, None, free=lambda: driver.close_exported(address)
        )

    def timed(self, call: Callable[[], T], inputs: torch.Tensor | None = None) -> tuple[T, float]:
        gate = None if inputs is None else Gate(inputs, torch.cuda.current_stream())
        self._start.record()
        result = call()
        if driver.offers("cuCtxRecordEvent"):  # waits for every stream
            driver.call("cuCtxRecordEvent", self._context, c_void_p(self._end.cuda_event))
        else:
            torch.cuda.synchronize()
            self._end.record()
        if gate is not None:
            gate.open(after=self._end)
        _check_launches()
        self._end.synchronize()
        return result, self._start.elapsed_time(self._end)

    def wait(self, ms: float) -> None:
        spin(ms)
        # A host-bound call opens the gate a little late, so the idle call that it is compared with must too.
        torch.cuda.synchronize()

    def locate(self, tensor: torch.Tensor, inputs: torch.Tensor) -> tuple[Location, torch.Tensor]:
        offset = tensor.data_ptr() - inputs.data_ptr() if tensor.numel() else 0
        if 0 <= offset < len(inputs):
            return Location(region=INPUTS_REGION, layout=layout_of(tensor, offset)), tensor
        try:
            return _exported(tensor), tensor
        except driver.DriverError:  # managed and imported memory have no handle
            copy = tensor.clone()
            torch.cuda.synchronize()
            return _exported(copy), copy

    def release_cached_memory(self) -> None:
        torch.cuda.empty_cache()

    @functools.cached_property
    def _eviction_buffer(self) -> torch.Tensor:
        size = 4 * torch.cuda.get_device_properties(0).L2_cache_size
        return torch.empty(size // 4, dtype=torch.int32, device=self.torch_device)


class _ExportedMemory(RunnerMemory):
    """Reads a runner's outputs by mapping the allocations that it exported."""

    def __init__(self, inputs: Callable[[], torch.Tensor]) -> None:
        self._inputs = inputs
        self._regions: dict[str, torch.Tensor] = {}

    def read(self, location: Location) -> torch.Tensor:
        memory, layout = self._region(location.region), location.layout
        if layout.offset + extent(layout) > len(memory) or layout.offset % DTYPES[layout.dtype].itemsize:
            raise Unreadable
        return view(memory, layout)

    def sample(self, location: Location, indices: torch.Tensor) -> torch.Tensor:
        return torch.take(self.read(location), indices)

    def close(self) -> None:
        torch.cuda.synchronize()
        while self._regions:
            with suppress(driver.DriverError):
                driver.close_exported(self._regions.popitem()[1].data_ptr())

    def _region(self, handle: str) -> torch.Tensor:
        if handle == INPUTS_REGION:
            return self._inputs()
        if handle not in self._regions:
            try:
                self._regions[handle] = _bytes_at(*driver.allocation_of(driver.open_exported(handle)))
            except (ValueError, driver.DriverError):
                raise Unreadable from None
        return self._regions[handle]


def _cached_bytes() -> int:
    return torch.cuda.memory_reserved() - torch.cuda.memory_allocated()


def _check_launches() -> None:
    """Raises if the call left a failed launch unchecked.

    Launching one of torch's kernels would reveal it too, but would take a turn on the GPU.
    """
    if error := _runtime().cudaGetLastError():
        raise RuntimeError(f"CUDA error: {torch.cuda.CudaError(error)}")


@functools.cache
def _runtime() -> CDLL:
    """Returns the CUDA runtime that torch has loaded, which candidates link against."""
    return CDLL(f"libcudart.so.{str(torch.version.cuda).partition('.')[0]}")


def _exported(tensor: torch.Tensor) -> Location:
    base, _ = driver.allocation_of(tensor.data_ptr())
    return Location(region=driver.export(base), layout=layout_of(tensor, tensor.data_ptr() - base))


def _bytes_at(address: int, size: int) -> torch.Tensor:
    storage = torch._C._construct_storage_from_data_pointer(address, Cuda.torch_device, size)
    return torch.empty(0, dtype=torch.uint8, device=Cuda.torch_device).set_(storage)
