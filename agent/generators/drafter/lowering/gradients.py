"""Makes a linear layer's gradient into both of its operands and its bias's gradient, in one pass."""

import torch
from torch import fx

from ....tracing.export import name_of
from ..buffers import GradientOperands, Repacked, weight_behind
from ..frontend.nodes import shape_of, source_of
from ..ir import Buffer, Expr, is_whole
from ..sizes import Shape, Size, size_code
from .product_costs import parts_of_inputs
from .values import Values
from .views import reread, transposes

HEADER = "gradient_operands.cuh"


def operand(values: Values, node: fx.Node, parts: int, *, turns: bool) -> Buffer | None:
    """Returns a matrix or its transpose as a product's left side, if products take it both ways."""
    turned = [each for user in node.users if transposes(user) for each in _products_of(user)]
    if not (turned and _products_of(node)):
        return None
    rows, columns = shape = shape_of(node)
    own_parts = parts_of_inputs((1, columns, shape_of(turned[0])[1], rows))
    if turns and parts != own_parts:
        return None

    if weight_behind(source := values.rows(node)):  # its sums would be kept, and then handed out
        return None
    reread(values, node)  # so that a sum of it is known as one
    made = GradientOperands("gradient", shape, torch.float32, source, HEADER, "", parts=own_parts)
    both = values.shared.setdefault((node, HEADER), made)
    name, matrices = ("transposed", (parts, columns, rows)) if turns else ("straight", (1, rows, columns))
    call = f"GradientOperands::of(source).{name}.tensors()"
    return Repacked(name, matrices, torch.float32, both, HEADER, call)


def column_totals(values: Values, x: Expr, columns: Size, shape: Shape) -> Buffer | None:
    """Returns the sums of an expression's columns in `shape`, if they come with its operands."""
    made = (each for each in values.shared.values() if isinstance(each, GradientOperands))
    found = (each for each in made if is_whole(x) and (each.source, each.shape[1]) == (x.buffer, columns))
    if not (both := next(found, None)):
        return None
    call = f"shaped(GradientOperands::of(source).totals, {{{', '.join(map(size_code, shape))}}})"
    return Repacked("totals", shape, torch.float32, both, HEADER, call, as_list=False)


def _products_of(left: fx.Node) -> list[fx.Node]:
    return [user for user in left.users if name_of(user) == "mm" and source_of(user) is left]
