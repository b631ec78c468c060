"""Finds the kernels for the library's attention and convolution."""

from collections.abc import Iterator
from contextlib import suppress

import torch

from ..buffers import Attention, Convolution, DirectConvolution, Reduction, Split
from ..ir import STORED, Buffer, Expr, Scalar, buffers_in, is_whole, loads, replaced, reshaped
from ..layouts import Layout, Unsupported, channels_last
from ..sizes import product, typical
from .kernels import LibraryKernel

SUM, RESIDUAL = Scalar("sum"), Scalar("residual")
PLACE = ("Index(at.sample)", "Index(at.channel)", "Index(at.y)", "Index(at.x)")
POOLS = {"Greatest": "conv2d::MaxPool", "Total": "conv2d::MeanPool"}
OPERAND_STEP = 32  # columns


def attending(attention: Attention, split: Split | None = None) -> Iterator[LibraryKernel]:
    """Yields the kernel for attention, or the one that writes its `split` if there can be one."""
    batch, heads, length, depth = attention.shape
    operands = attention.operands
    mask = "mask" if "mask" in operands else "torch::Tensor()"
    if attention.dtype != torch.float32:
        most = next(most for most in (64, 128, 256) if typical(depth) <= most)
        scoring = mask if attention.scale is None else f"{mask}, {attention.scale!r}"
        arguments = f"query.squeeze(2), key, value, {{key.size(2)}}, {{{scoring}}}"
        call = f"decode::attend_cache<{STORED[attention.dtype or torch.float32]}, {most}>({arguments})"
        yield from (
            [] if split else [LibraryKernel(attention, "draft_decode.cuh", call, operands, is_flat=True)]
        )
        return

    most = -(-typical(depth) // OPERAND_STEP) * OPERAND_STEP
    scale = "" if attention.scale is None else f", 0, {attention.scale!r}"
    arguments = f"query, key, value, {{{str(attention.is_causal).lower()}, {mask}{scale}}}"
    if not split:
        call = f"attend<{most}>({arguments})"
        yield LibraryKernel(attention, "attention.cuh", call, operands, strided=list(operands), is_flat=True)
    elif most == depth and split.shape == (1, product([batch, length]), product([heads, depth])):
        call = f"attend<{most}, Operand>({arguments}).tensors()"
        yield LibraryKernel(split, "attention.cuh", call, operands, {attention}, strided=list(operands))


def convolving_directly(output: Buffer, expr: Expr) -> Iterator[LibraryKernel]:
    """Yields the direct convolutions that could compute `output`, whose elements in memory are `expr`."""
    for load in sorted(loads(expr), key=lambda x: -x.buffer.serial) if output.dtype == torch.float32 else ():
        if isinstance(convolution := load.buffer, DirectConvolution) and is_whole(load):
            with suppress(Unsupported):
                images = product(convolution.shape[:2]), product(convolution.shape[2:])
                value = reshaped(replaced(expr, {load: SUM}), images)
                yield LibraryKernel(
                    output,
                    "direct_convolution.cuh",
                    f"direct::convolve<{convolution.settings}>(images, weight, kernel)",
                    {"images": convolution.images, "weight": convolution.weight},
                    set() if convolution is output else {convolution},
                    {"operator()(float sum, Index row, Index column)": value},
                    is_flat=True,
                )


def convolving(output: Buffer, expr: Expr) -> Iterator[LibraryKernel]:
    """Yields the convolutions that could compute `expr` for `output`, which pools it if it is a reduction."""
    if len(output.shape) != 4 or output.dtype != torch.float32:
        return
    layout = output.whole.layout
    is_last = layout == Layout.dense(output.shape, channels_last(4))
    if not is_last and layout != Layout.dense(output.shape):
        return
    pool = POOLS[output.tally] if isinstance(output, Reduction) else None
    for convolution in sorted(buffers_in(expr), key=lambda x: -x.serial):
        if not (isinstance(convolution, Convolution) and convolution.whole in loads(expr)):
            continue
        value = replaced(expr, {convolution.whole: SUM})
        arguments = {"images": convolution.images, "filters": convolution.filters}
        options = "{{{}, {}}}, {}".format(*convolution.padding, str(is_last).lower())
        parameters = "float sum, conv2d::Place at"
        # The library fetches one such tensor ahead of its use.
        alike = (x for x in buffers_in(value) if x.dtype == torch.float32 and x.whole.layout == layout)
        if not pool and (residual := next((x for x in alike if x.whole in loads(value)), None)):
            value, arguments["residual"] = replaced(value, {residual.whole: RESIDUAL}), residual
            options, parameters = f"{options}, residual", f"{parameters}, float residual"
        height, width = convolution.filter_size
        settings = f"{height}, {convolution.stride}, {pool or 'conv2d::NoPool'}, {width}"
        yield LibraryKernel(
            output,
            "conv2d.cuh",
            f"conv2d::convolve<{settings}>(images, filters, {{{options}}}, kernel)",
            arguments,
            set() if convolution is output else {convolution},
            {f"operator()({parameters})": value},
            PLACE,
            strided=("images", "residual"),
        )
