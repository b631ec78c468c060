"""Runs linear layers that read the same few tokens as one kernel, as attention's three do when it decodes."""

from ..buffers import ExternKernel
from ..ir import STORED
from .kernels import LibraryKernel, Projection, Step

MOST_SIBLINGS = 3  # that decode_linear.cuh takes


def with_siblings_joined(steps: list[Step]) -> list[Step]:
    """Returns the steps with each group of such layers in the place of its first."""
    joined: list[Step] = []
    rest = steps[:]
    while rest:
        step = rest.pop(0)
        if isinstance(step, Projection) and (siblings := _siblings(step, rest)[: MOST_SIBLINGS - 1]):
            rest = [other for other in rest if other not in siblings]
            step = _joined([step, *siblings])
        joined.append(step)
    return joined


def _siblings(first: Projection, later: list[Step]) -> list[Projection]:
    """Returns the later layers that read the same tokens, and nothing that is made in between."""
    found, made = [], {first.output}
    for step in later:
        if isinstance(step, ExternKernel):  # it may write in place
            break
        if (
            isinstance(step, Projection)
            and step.shares_tokens_with(first)
            and made.isdisjoint(step.sources())
        ):
            found.append(step)
        made.update(step.outputs)
    return found


def _joined(layers: list[Projection]) -> LibraryKernel:
    first, *others = layers
    weights = {f"weight{at}": layer.arguments["right"] for at, layer in enumerate(layers)}
    assert first.output.dtype
    return LibraryKernel(
        first.output,
        first.header,
        f"sibling_projections<{STORED[first.output.dtype]}>({first.tokens}, kernel, {', '.join(weights)})",
        first.shared | weights,
        methods={
            f"operator()(Sibling<{at}>, float sum, Index row, Index column)": layer.exprs[0]
            for at, layer in enumerate(layers)
        },
        siblings=[layer.output for layer in others],
    )
