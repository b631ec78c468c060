"""Writes an element's offset as C++, in a form that lets nvcc join the loads of neighbouring lanes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..ir import Load
from ..layouts import Axis, Mode
from ..sizes import Size, factor_code, product, size_code

LANES = 4  # in a vector of floats, and the most that a reduction takes at once
FEW_TERMS = 4  # in an offset, beyond which nvcc no longer sees that it is aligned

Term = tuple[str, Size]  # an index's C++, and its stride


@dataclass(frozen=True)
class Offset:
    """The first lane's offset, and the term for `lane` if there is one.

    If it `is_aligned`, a vector of lanes lies wholly inside its buffer or wholly outside.
    """

    start: str
    lane: list[str]
    is_aligned: bool

    @property
    def whole(self) -> str:
        return _sum([self.start, *self.lane])


def offset_of(load: Load, indices: Sequence[str], lane_axis: int | None, shift: str | None) -> Offset:
    """Returns where a load reads at those indices. `shift` is added to it, as a gather's index is."""
    layout, axes = load.layout, list(load.layout.axes)
    step = 0 if lane_axis is None else layout.step(lane_axis)
    if lane_axis is not None and step == 1:
        axes[lane_axis] = _in_vectors(axes[lane_axis])
    terms = [term for pair in zip(indices, axes, strict=False) for term in _terms(*pair)]
    start = _factored(terms) if step == 1 and len(terms) > FEW_TERMS else _products(terms)
    start += [shift] if shift else []
    if layout.offset != 0 or not start:
        start.append(size_code(layout.offset))
    return Offset(_sum(start), _times("lane", step), step == 1 and not shift and _is_aligned(load, terms))


def _in_vectors(axis: Axis) -> Axis:
    """Splits an axis's last mode into vectors, as nvcc sees the alignment of `% 64` but not of `% 96`."""
    extent = axis[-1].extent
    if len(axis) == 1 or not isinstance(extent, int) or extent % LANES or extent.bit_count() == 1:
        return axis
    width = math.gcd(2 * LANES, extent)
    return (*axis[:-1], Mode(extent // width, width), Mode(width, 1))


def _terms(index: str, axis: Axis) -> list[Term]:
    """Returns the terms whose sum is the offset of `index` along an axis."""
    terms = []
    for place, (extent, stride) in enumerate(axis):
        inner = product(mode.extent for mode in axis[place + 1 :])
        code = index if inner == 1 else f"{index} / {factor_code(inner)}"
        terms.append((code if place == 0 else f"{code} % {factor_code(extent)}", stride))
    return [(code, stride) for code, stride in terms if stride != 0]


def _products(terms: list[Term]) -> list[str]:
    return [text for term in terms for text in _times(*term)]


def _factored(terms: list[Term]) -> list[str]:
    """Returns the terms with a common factor taken out of all that have it, which shows their alignment."""
    whole = [(code, stride) for code, stride in terms if isinstance(stride, int) and stride % LANES == 0]
    if not whole:
        return _products(terms)
    factor = math.gcd(2 * LANES, *(stride for _, stride in whole))
    inner = _sum(_products([(code, stride // factor) for code, stride in whole]))
    return _products([(f"({inner})", factor), *(term for term in terms if term not in whole)])


def _is_aligned(load: Load, terms: list[Term]) -> bool:
    """Says whether only the lanes' own term moves it by part of a vector, and its buffer ends with one."""
    sizes = [load.layout.offset, load.buffer.size, *(stride for _, stride in terms)]
    return sum(size % LANES != 0 for size in sizes) == 1


def _times(code: str, factor: Size) -> list[str]:
    return [] if factor == 0 else [code if factor == 1 else f"{code} * {factor_code(factor)}"]


def _sum(terms: list[str]) -> str:
    return " + ".join(terms).replace("+ -", "- ")
