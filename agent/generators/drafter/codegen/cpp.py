"""Writes the C++ statements that compute an expression."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from ..ir import BRANCH, POSITION, Buffer, Expr, Load, Op, Scalar
from ..layouts import Axis, Mode
from ..sizes import Size, factor_code, product, size_code

LANES = 4  # in a vector of floats, and the most that a reduction takes at once
FEW_TERMS = 4  # in an offset, beyond which nvcc no longer sees that it is aligned

Term = tuple[str, Size]  # an index's C++, and its stride


@dataclass(frozen=True)
class Scope:
    """The names that an expression's C++ can use.

    `members` read the buffers, and `indices` count the axes. `lane` counts on along `lane_axis`, if any.
    """

    members: Mapping[Buffer, str]
    indices: Sequence[str]
    lane_axis: int | None = None

    def body(self, expr: Expr) -> list[str]:
        """Returns the statements that compute an expression and return it, one for each operator."""
        variables = (f"v{number}" for number in count())

        def code(part: Expr, lines: list[str], named: dict[Expr, str]) -> str:
            if isinstance(part, Scalar):
                return part.code
            if isinstance(part, Load):
                return self._element(part, code(part.shift, lines, named) if part.shift else None)
            if part not in named:
                if part.code == BRANCH:
                    named[part] = branch(part, lines, named)
                else:
                    value = part.code.format(*(code(x, lines, named) for x in part.operands))
                    named[part] = next(variables)
                    lines.append(f"const {part.type} {named[part]} = {value};")
            return named[part]

        def branch(part: Op, lines: list[str], named: dict[Expr, str]) -> str:
            condition, name = code(part.operands[0], lines, named), next(variables)
            lines.append(f"{part.type} {name};")
            for opening, side in zip((f"if ({condition}) {{", "} else {"), part.operands[1:], strict=True):
                inside: list[str] = []
                inside.append(f"{name} = {code(side, inside, dict(named))};")
                lines += [opening, *(f"  {line}" for line in inside)]
            lines.append("}")
            return name

        lines: list[str] = []
        lines.append(f"return {code(expr, lines, {})};")
        return lines

    def _element(self, load: Load, shift: str | None) -> str:
        """Returns the C++ that reads a load's element at the current indices and lane."""
        layout = load.layout
        has_neighbours = self.lane_axis is not None and layout.step(self.lane_axis) == 1
        axes = [
            _in_vectors(x) if has_neighbours and at == self.lane_axis else x
            for at, x in enumerate(layout.axes)
        ]
        terms = [term for pair in zip(self.indices, axes, strict=False) for term in _terms(*pair)]
        start = _factored(terms) if has_neighbours and len(terms) > FEW_TERMS else _products(terms)
        start += [shift] if shift else []
        if layout.offset != 0 or not start:
            start.append(size_code(layout.offset))
        lane = [] if self.lane_axis is None else _times("lane", layout.step(self.lane_axis))
        if load.buffer is POSITION:
            return f"Index({_sum(start + lane)})"
        member = self.members[load.buffer]
        if load.overhangs and has_neighbours and not shift and _is_aligned(load, terms):
            read = f"{member}.nearest({_sum(start)}, {size_code(load.buffer.size)}, lane)"
        elif load.overhangs:
            read = f"{member}.nearest({_sum(start + lane)}, {size_code(load.buffer.size)})"
        else:
            read = f"{member}({', '.join([_sum(start), *lane])})"
        return f"({read} != 0)" if load.type == "bool" else read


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
    factor = math.gcd(2 * LANES, *(int(stride) for _, stride in whole))
    inner = _products([(code, stride // factor) for code, stride in whole])
    return [
        *_times(f"({_sum(inner)})", factor * bool(whole)),
        *_products([x for x in terms if x not in whole]),
    ]


def _is_aligned(load: Load, terms: list[Term]) -> bool:
    """Says whether only the lanes' own term moves it by part of a vector, and its buffer ends with one."""
    sizes = [load.layout.offset, load.buffer.size, *(stride for _, stride in terms)]
    return sum(size % LANES != 0 for size in sizes) == 1


def _times(code: str, factor: Size) -> list[str]:
    return [] if factor == 0 else [code if factor == 1 else f"{code} * {factor_code(factor)}"]


def _sum(terms: list[str]) -> str:
    return " + ".join(terms).replace("+ -", "- ")
