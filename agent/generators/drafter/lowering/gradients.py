"""Makes a linear layer's gradient into both of its operands and its bias's gradient, in one pass."""

import torch
from torch import fx

from ....tracing.export import name_of
from ..buffers import GradientOperands, Repacked
from ..frontend.nodes import shape_of, source_of
from ..ir import Buffer, Expr, is_whole
from ..sizes import Shape, Size, size_code
from .product_costs import parts_of_inputs
from .values import Values
from .views import transposes

HEADER = "gradient_operands.cuh"


def straight(values: Values, node: fx.Node) -> Buffer | None:
    """Returns a matrix as a product's left side, if another product takes its transpose."""
    readers = (
        x for turned in node.users if transposes(turned) for x in turned.users if source_of(x) is turned
    )
    if not (later := next((x for x in readers if name_of(x) == "mm"), None)):
        return None
    rows, columns = shape_of(node)
    parts = parts_of_inputs((1, columns, shape_of(later)[1], rows))
    return _member(values, _operands(values, node, parts), "straight", (1, rows, columns))


def transposed(values: Values, node: fx.Node, parts: int) -> Buffer:
    """Returns a matrix's transpose as a product's left side, with its depth in `parts`."""
    rows, columns = shape_of(node)
    return _member(values, _operands(values, node, parts), "transposed", (parts, columns, rows))


def column_totals(values: Values, x: Expr, columns: Size, shape: Shape) -> Buffer | None:
    """Returns the sums of an expression's columns in `shape`, if they come with its operands."""
    made = (each for each in values.shared.values() if isinstance(each, GradientOperands))
    found = (each for each in made if is_whole(x) and (each.source, each.shape[1]) == (x.buffer, columns))
    if not (operands := next(found, None)):
        return None
    call = f"shaped(GradientOperands::of(source).totals, {{{', '.join(map(size_code, shape))}}})"
    return Repacked("totals", shape, torch.float32, operands, HEADER, call, as_list=False)


def _operands(values: Values, node: fx.Node, parts: int) -> Buffer:
    source, shape = values.rows(node), shape_of(node)
    made = GradientOperands("gradient", shape, torch.float32, source, HEADER, "", parts=parts)
    return values.shared.setdefault((source, shape, parts, HEADER), made)


def _member(values: Values, operands: Buffer, name: str, shape: Shape) -> Buffer:
    call = f"GradientOperands::of(source).{name}.tensors()"
    made = Repacked(name, shape, torch.float32, operands, HEADER, call)
    return values.shared.setdefault((operands, name), made)
