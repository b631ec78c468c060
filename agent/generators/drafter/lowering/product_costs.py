"""Estimates where the library's float32 product beats cuBLAS, and how best to cut its depth."""

from math import ceil

from ..sizes import Shape, typical
from .values import Values

# An H100, after the measurements in docs/library.md. Rates are for a second, and times are in seconds.
MULTIPROCESSORS, BYTES, CUBLAS_FLOPS, TILE_STEP, LAUNCH = 132, 2.5e12, 50e12, 30e-9, 4e-6
SURE_SPEEDUP, VENTURED_SPEEDUP = 1.3, 0.7
MOST_PARTS, LEAST_PART, TILE_DEPTH = 32, 256, 32  # of a product's depth
LEAST_GAIN_OF_PARTS = 1.5  # for a weight, whose product then has no epilogue


def is_faster(
    values: Values, sizes: Shape, right_passes: float, left_passes: float = 1, parts: int = 1
) -> bool:
    """Says whether product.cuh is likely enough to beat cuBLAS for this plan.

    `sizes` are the batch, rows, columns and depth. A pass reads and writes a side, and the depth is cut
    into `parts`.
    """
    batch, rows, columns, depth = map(typical, sizes)
    left, right, out = batch * rows * depth, batch * columns * depth, batch * rows * columns
    memory = 4 * (left + right + out) / BYTES
    splitting = 8 * (left * left_passes + right * right_passes) / BYTES
    ours = max(_multiplying(sizes, parts), memory) + splitting + 2 * LAUNCH
    theirs = max(2 * out * depth / CUBLAS_FLOPS, memory) + LAUNCH
    return theirs / ours >= (VENTURED_SPEEDUP if values.plan.ventures else SURE_SPEEDUP)


def parts_of_a_weight(values: Values, sizes: Shape) -> int:
    """Returns into how many parts to cut a weight's depth. Parts fill the GPU where rows are too few to."""
    depth = sizes[-1]
    if not isinstance(depth, int):
        return 1
    counts = [n for n in range(2, min(MOST_PARTS, depth // LEAST_PART) + 1) if depth % (n * TILE_DEPTH) == 0]
    parts = min(counts, key=lambda each: _multiplying(sizes, each), default=1)
    gains = _multiplying(sizes, 1) >= LEAST_GAIN_OF_PARTS * _multiplying(sizes, parts)
    return parts if gains and is_faster(values, sizes, 0, 2, parts) else 1


def parts_of_inputs(sizes: Shape) -> int:
    """Returns into how many parts to cut the depth of two transposed sides, which zeros can fill up."""
    counts = range(1, max(1, min(MOST_PARTS, typical(sizes[-1]) // LEAST_PART)) + 1)
    return min(counts, key=lambda each: _multiplying(sizes, each))


def _multiplying(sizes: Shape, parts: int) -> float:
    """Returns the seconds that tensor cores take over a product whose depth is in `parts`, and their sum."""
    batch, rows, columns, depth = map(typical, sizes)
    waves = ceil(parts * batch * ceil(rows / 128) * ceil(columns / 256) / MULTIPROCESSORS)
    summing = 8 * parts * batch * rows * columns / BYTES + LAUNCH if parts > 1 else 0
    return waves * ceil(depth / parts) * TILE_STEP + summing
