"""Leaves a convolution to cuDNN, in the memory format of the plan."""

import torch
from torch import fx

from ....tracing.export import name_of
from ..buffers import Repacked
from ..frontend.nodes import arguments_of, shape_of
from ..ir import STORED, Buffer
from ..layouts import channels_last
from .values import Values, arranged, row_major

MEMORY_FORMATS = {4: "torch.channels_last", 5: "torch.channels_last_3d"}
FEW_CHANNELS = 8  # up to which cuDNN convolves a contiguous input in fp32, though TF32 is allowed
MANY_CHANNELS, MANY_TAPS = 64, 64 * 9  # from either of which it always takes TF32


def takes_tf32(channels: int, taps: int) -> bool:
    """Says whether cuDNN is sure to take TF32 where that is allowed. `taps` are one filter's weights."""
    return channels >= MANY_CHANNELS or (channels > FEW_CHANNELS and taps >= MANY_TAPS)


def convolve(values: Values, node: fx.Node, spatial: int) -> Buffer:
    """Returns the convolution without its bias."""
    arguments, rank = arguments_of(node), len(shape_of(node))
    if not (values.plan.channels_last and rank == spatial + 2 and rank in MEMORY_FORMATS):
        return values.call(node, bias=None)
    weight = values.tensor(arguments["weight"])
    is_plain = "transpose" not in name_of(node) and arguments["groups"] == 1 and weight.dtype == torch.float32
    if values.plan.cuda and is_plain and isinstance(weight.shape[1], int) and weight.shape[1] <= FEW_CHANNELS:
        images = _tf32_parts(values.tensor(arguments["input"], tuple(range(rank))), is_weight=False)
        weight = _tf32_parts(weight, is_weight=True)
    else:
        images = values.tensor(arguments["input"], channels_last(rank))
        code = f"{{}}.contiguous(memory_format={MEMORY_FORMATS[rank]})"
        if images.order != channels_last(rank):
            images = values.shared.setdefault((images, code), _with_channels_last(values, images, code))
        if isinstance(images, Repacked):  # a pool or a residual that follows is then in that format too
            values.exprs[arguments["input"]] = images.whole
        weight = arranged(weight, "channels_last", code, weight.shape)
        weight.is_kept = True
    call = values.call(node, input=images, weight=weight, bias=None)
    call.order = channels_last(rank)
    return call


def _with_channels_last(values: Values, images: Buffer, code: str) -> Buffer:
    """Returns a copy in that format, by our kernel where it can make one, and else by PyTorch's `code`."""
    if not (values.plan.cuda and images.is_row_major and isinstance(images.shape[1], int) and images.dtype):
        return arranged(images, "channels_last", code, images.shape)
    call = f"channels_last<{STORED[images.dtype]}, {images.shape[1]}>(source)"
    return _repacked("channels_last", images, "channels_last.cuh", call)


def _tf32_parts(source: Buffer, *, is_weight: bool) -> Buffer:
    call = f"tf32_parts<{source.shape[1]}>(source, {str(is_weight).lower()})"
    return _repacked("parts", row_major(source), "draft_tf32.cuh", call)


def _repacked(name: str, source: Buffer, header: str, call: str) -> Buffer:
    """Returns what `call` makes, whose last axis is the channels, with those seen as the second again."""
    rank = len(source.shape)
    call += f".permute({{{', '.join(map(str, (0, rank - 1, *range(1, rank - 1))))}}})"
    return Repacked(
        name, source.shape, source.dtype, source, header, call, as_list=False, order=channels_last(rank)
    )
