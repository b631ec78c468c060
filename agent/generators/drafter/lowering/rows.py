"""Reduces and normalises an expression over some axes. Each use adds a buffer with a result for each row."""

from collections.abc import Iterable
from dataclasses import replace

import torch

from ..buffers import Reduction
from ..ir import Expr, Load, apply, converted, main_layout, number, permuted, reshaped
from ..layouts import Layout
from ..sizes import Shape, Size, product
from .ops import REDUCTIONS


class Rows:
    """An expression of `shape`, seen as a matrix whose rows span `axes`.

    Rows and columns both follow the order of memory, which is `order`.
    """

    def __init__(self, expr: Expr, shape: Shape, axes: Iterable[int]) -> None:
        self.expr, self.shape = converted(expr, "float"), shape
        main = main_layout(expr)
        spanned = main.memory_order(sorted(axes))
        kept = main.memory_order([axis for axis in range(len(shape)) if axis not in spanned])
        self.order = kept + spanned
        self.rows, self.columns = (product(shape[axis] for axis in axes) for axes in (kept, spanned))
        self.matrix = reshaped(permuted(self.expr, self.order), (self.rows, self.columns))
        self._places = Layout.dense(tuple(n if i in kept else 1 for i, n in enumerate(shape)), self.order)

    def reduced(self, name: str, correction: "float | Size" = 0) -> Expr:
        """Returns the reduction `name` of each row, with size 1 along `axes`."""
        if self.columns == 1 and REDUCTIONS[name][0] != "Moments":
            return self.expr
        return Load(self.reduction(name, correction), self._places)

    def reduction(self, name: str, correction: "float | Size" = 0) -> Reduction:
        tally, result = REDUCTIONS[name]
        return self._tallied(name, tally, result.format(correction=number(correction).code))

    def _scaling(self, tally: str, eps: float = 0) -> tuple[Load, Load]:
        """Returns the centre and the scale that go with each element. They are stored in pairs."""
        return self._pairs(tally, f"tally.scaling({number(eps).code})", eps, self.shape)

    def mean_and_variance(self, correction: "float | Size") -> tuple[Load, Load]:
        """Returns both from one pass, with size 1 along `axes`."""
        result = f"Scaling{{tally.mean, tally.variance({number(correction).code})}}"
        return self._pairs("Moments", result, 0, self._places.shape)

    def _pairs(self, tally: str, result: str, eps: float, shape: Shape) -> tuple[Load, Load]:
        pairs = self._tallied(tally.lower(), tally, result)
        pairs.shape, pairs.eps = (product([2, self.rows]),), eps
        firsts = self._places.scaled(2).broadcast(shape)
        return Load(pairs, firsts), Load(pairs, replace(firsts, offset=1))

    def normalised(self, tally: str, eps: float = 0) -> Expr:
        """Returns the expression with each row normalised by its centre and scale."""
        return apply(tally + "::normalised({}, {}, {})", self.expr, *self._scaling(tally, eps))

    def _tallied(self, name: str, tally: str, result: str) -> Reduction:
        return Reduction(
            name, (self.rows,), torch.float32, self.matrix, self.rows, self.columns, tally, result
        )
