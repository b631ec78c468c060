"""Writes the C++ statements that compute an expression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from ..ir import BRANCH, POSITION, Buffer, Expr, Load, Op, Scalar
from ..sizes import size_code
from .offsets import offset_of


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
        offset = offset_of(load, self.indices, self.lane_axis, shift)
        if load.buffer is POSITION:
            return f"Index({offset.whole})"
        member, size = self.members[load.buffer], size_code(load.buffer.size)
        if not load.overhangs:
            read = f"{member}({', '.join([offset.start, *offset.lane])})"
        elif offset.is_aligned:
            read = f"{member}.nearest({offset.start}, {size}, lane)"
        else:
            read = f"{member}.nearest({offset.whole}, {size})"
        return f"({read} != 0)" if load.type == "bool" else read
