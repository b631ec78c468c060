"""Picks the kernel for each buffer that is needed, from the outputs backwards."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..buffers import (
    Attention,
    Convolution,
    DirectConvolution,
    ExternKernel,
    GradientOperands,
    InputBuffer,
    Matmul,
    Pointwise,
    Reduction,
    Repacked,
    Scan,
    Split,
)
from ..ir import Buffer, Scalar, is_whole, loads, replaced, reshaped
from ..plans import Plan
from ..sizes import quotient, typical
from . import layers, products
from .kernels import FusedKernel, Kernel, LibraryKernel, Step, run_of
from .norms import normalisations, strided_normalisations, with_kept_inputs
from .siblings import with_siblings_joined

HELD_ROW = range(256, 16384 + 1)  # values, for rows.cuh: it gives a block to each
LONG_ROW = range(HELD_ROW.stop, 2**21 + 1)  # for long_rows.cuh
MOST_IN_A_THREAD = 128  # values of a strided row


def schedule(wanted: Sequence[Buffer], plan: Plan) -> list[Step]:
    """Returns the steps that compute the `wanted` buffers, in the model's order."""
    readers = _readers(wanted)
    needed = set(wanted)

    def can_absorb(kernel: Kernel) -> bool:
        """Says whether the buffers that the kernel absorbs are never needed in memory."""
        earlier = {x for each in kernel.absorbed for x in readers[each] if x.serial < kernel.output.serial}
        return earlier <= kernel.absorbed and kernel.absorbed.isdisjoint([*needed, *kernel.sources()])

    steps: list[Step] = []
    while needed:
        needed.remove(buffer := max(needed, key=lambda buffer: buffer.serial))
        if not isinstance(buffer, InputBuffer):
            step = (
                buffer
                if isinstance(buffer, ExternKernel)
                else next(filter(can_absorb, _choices(buffer, plan)))
            )
            steps.append(step)
            needed.update(step.sources())
    return with_siblings_joined(with_kept_inputs(steps[::-1]))


def _readers(wanted: Sequence[Buffer]) -> dict[Buffer, set[Buffer]]:
    readers: dict[Buffer, set[Buffer]] = defaultdict(set, {buffer: set() for buffer in wanted})
    unvisited = list(readers)
    for buffer in unvisited:
        for source in buffer.sources():
            if source not in readers:
                unvisited.append(source)
            readers[source].add(buffer)
    return readers


def _choices(buffer: Buffer, plan: Plan) -> Iterator[Kernel]:
    """Yields the kernels that could fill a buffer, best first. The last absorbs nothing."""
    match buffer:
        case Pointwise():
            yield from _pointwise_choices(buffer, plan)
        case Reduction():
            yield from layers.convolving(buffer, buffer.unpooled) if buffer.unpooled else ()
            yield FusedKernel(
                buffer, "reduce", buffer.rows, buffer.columns, buffer.expr, Scalar(buffer.result), buffer
            )
        case Scan():
            yield FusedKernel(buffer, "scan", buffer.rows, buffer.columns, buffer.expr)
        case Matmul():
            yield from products.as_epilogue(buffer, buffer.flat)
        case Convolution():
            yield from layers.convolving(buffer, buffer.whole)
        case DirectConvolution():
            yield from layers.convolving_directly(buffer, buffer.flat)
        case Attention():
            yield from layers.attending(buffer)
        case GradientOperands():
            yield from products.preparing(buffer)
        case Repacked():
            yield from _producers(buffer) if isinstance(buffer, Split) else ()
            yield LibraryKernel(buffer, buffer.header, buffer.call, {"source": buffer.source})


def _pointwise_choices(buffer: Pointwise, plan: Plan) -> Iterator[Kernel]:
    flat, size = buffer.flat, buffer.size
    for norm in normalisations(buffer):
        yield from products.with_group_norm(norm)
        if typical(norm.columns) in HELD_ROW:
            yield norm
        elif _suits_long_rows(norm):
            yield replace(norm, template="normalise_long")
    if plan.cuda:
        yield from (norm for norm in strided_normalisations(buffer) if _suits_a_thread(norm))
    yield from products.as_epilogue(buffer, flat)
    yield from layers.convolving(buffer, buffer.expr)
    yield from layers.convolving_directly(buffer, flat)
    for load in loads(flat):
        reduction = load.buffer
        if (
            isinstance(reduction, Reduction)
            and reduction.eps is None
            and not reduction.unpooled
            and is_whole(load)
        ):
            epilogue = reshaped(replaced(flat, {load: Scalar(reduction.result)}), (size, 1))
            yield FusedKernel(buffer, "reduce", size, reduction.columns, reduction.expr, epilogue, reduction)
    run = run_of(loads(flat), 0, cuda=plan.cuda)
    rows = quotient(size, run)
    assert rows is not None
    yield FusedKernel(buffer, "map", rows, run, reshaped(flat, (rows, run)))


def _producers(split: Split) -> Iterator[Kernel]:
    """Yields the kernels that could write an operand with no pass to split it."""
    yield from products.normalised_operand(split)
    if split.is_left and isinstance(split.source, Attention):
        yield from layers.attending(split.source, split)
    elif split.is_left and isinstance(split.source, Pointwise | Matmul):
        yield from products.as_epilogue(split.source, split.source.flat, split)


def _suits_a_thread(norm: FusedKernel) -> bool:
    return isinstance(norm.columns, int) and norm.columns <= MOST_IN_A_THREAD


def _suits_long_rows(norm: FusedKernel) -> bool:
    """Returns whether long_rows.cuh can run it, which copies a stored tensor on chip 16 bytes at a time."""
    is_stored = is_whole(norm.value) and norm.value.type == "float"
    return (
        is_stored
        and isinstance(norm.columns, int)
        and norm.columns in LONG_ROW
        and norm.run(cuda=True) % 8 == 0
    )
