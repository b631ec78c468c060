"""Computes the floor: the least time that a problem can take, by ceilings measured on the device."""

import functools
from collections.abc import Callable

import torch

from ....data.result import Floor, Precision
from ....tracing.work import Work
from ...devices.base import Device

REPEATS = 5
# A CPU's caches take dozens of calls to warm, so short work is repeated there up to either limit.
CPU_REPEATS, CPU_MS = 100, 50
GPU_COPY_BYTES = 1 << 30
GPU_MATRIX, CPU_MATRIX = 6144, 512
PRODUCTS_FOR_FLOAT32 = 3  # of split fp16 operands


def floor_of(work: Work, device: Device, dtype: torch.dtype, precision: Precision) -> Floor | None:
    """Returns the floor at the least precision that the class admits, or None if there is nothing to do."""
    if not work.bytes:
        return None
    on_gpu = device.torch_device.type == "cuda"
    # A CPU's caches are not flushed, so its bandwidth is that of a copy of the problem's own size.
    bandwidth = _bandwidth(device, GPU_COPY_BYTES if on_gpu else min(work.bytes // 2 + 4, GPU_COPY_BYTES))
    is_split = on_gpu and dtype == torch.float32 and precision == "full" and not work.admits_tf32
    products = PRODUCTS_FOR_FLOAT32 if is_split else 1
    rate = _rate(device, torch.float16 if on_gpu else dtype) / products if work.flops else None
    return Floor(
        ms=1000 * max(work.bytes / bandwidth, work.flops / rate if rate else 0),
        bytes=work.bytes,
        flops=work.flops,
        bytes_per_second=bandwidth,
        flops_per_second=rate,
        products=products,
    )


@functools.lru_cache(maxsize=4)
def _bandwidth(device: Device, size: int) -> float:
    source = torch.rand(size // 4, device=device.torch_device)
    destination = torch.empty_like(source)
    return 2 * source.nbytes / _best_seconds(device, lambda: destination.copy_(source))


@functools.cache
def _rate(device: Device, dtype: torch.dtype) -> float:
    size = GPU_MATRIX if device.torch_device.type == "cuda" else CPU_MATRIX
    matrix = torch.randn(size, size, dtype=dtype, device=device.torch_device)
    return 2 * size**3 / _best_seconds(device, lambda: matrix @ matrix.T)


def _best_seconds(device: Device, work: Callable[[], object]) -> float:
    times = [device.timed_ahead(work)[1] for _ in range(REPEATS)]
    while device.torch_device.type == "cpu" and len(times) < CPU_REPEATS and sum(times) < CPU_MS:
        times.append(device.timed_ahead(work)[1])
    return min(times) / 1000
