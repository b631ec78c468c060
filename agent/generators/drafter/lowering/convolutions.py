"""Lowers a convolution to the library's kernels, a product, a reduction, or cuDNN's without the bias."""

from math import prod

import torch
from torch import fx

from ....tracing.export import name_of
from ..buffers import Convolution, DirectConvolution, Pointwise, Repacked, weight_behind
from ..frontend.nodes import Arguments, arguments_of, dtype_of, shape_of
from ..ir import Expr, apply, broadcast, permuted, reshaped
from ..layouts import Window, channels_last
from ..sizes import Shape, product, typical
from . import cudnn
from .pools import in_windows, setting_of
from .product_costs import is_faster
from .products import split_product
from .rows import Rows
from .values import Values, arranged, row_major

ALLOWS_TF32 = 'torch.backends.cudnn.conv.fp32_precision == "tf32"'
LARGE_IMAGE = 28 * 28  # pixels of the result, below which cuDNN wins at a stride of 2 or a size of 1
LEAST_PATCH, MOST_TAPS = 4, 25
MOST_DIRECT_TAPS, MOST_DIRECT_SIZE = 1536, 11  # for its shared memory, and for its registers
# Products for each output up to which multiply-adds win: over cuDNN in fp32, and over its transposed TF32.
MOST_PRODUCTS, MOST_TRANSPOSED_PRODUCTS = 640, 128


def lower(values: Values, node: fx.Node) -> Expr:
    """Returns the expression for a convolution and its bias, which PyTorch would add in a pass of its own."""
    arguments, shape = arguments_of(node), shape_of(node)
    spatial = len(shape_of(arguments["weight"])) - 2
    bias = values.expr(arguments["bias"]) if arguments["bias"] else None
    result = None
    if 1 < spatial == len(shape) - 2 and not isinstance(arguments["padding"], str):
        windows = [_window(axis, shape, arguments) for axis in range(2, len(shape))]
        if spatial == 2 and _is_transposed(node):
            result = _flipped(values, node, windows)
        elif spatial == 2:
            result = _depthwise(values, node, windows) or _dense(values, node, windows)
        result = result or _direct(values, node, windows)
    result = result or cudnn.convolve(values, node, spatial).whole
    if not bias:
        return result
    return apply("{} + {}", result, broadcast(reshaped(bias, (shape[-spatial - 1], *[1] * spatial)), shape))


def _direct(values: Values, node: fx.Node, windows: list[Window]) -> Expr | None:
    """Returns a convolution with few products for each output by plain multiply-adds."""
    arguments, kind = arguments_of(node), "Transposed" if _is_transposed(node) else "Window"
    channels, filters, groups = shape_of(arguments["input"])[1], shape_of(node)[1], arguments["groups"]
    settings = [
        (x.size, x.step, x.padding, x.dilation, setting_of(arguments, "output_padding", axis, 0))
        for axis, x in enumerate(windows, -len(windows))
    ]
    is_fixed = all(isinstance(x, int) for x in (channels, filters, *sum(settings, ())))
    if not (values.plan.cuda and is_fixed and dtype_of(node) == torch.float32) or values.plan.channels_last:
        return None
    if not _suits_direct(typical(channels) // groups, windows, is_transposed=_is_transposed(node)):
        return None
    axes = [f"direct::{kind}<{', '.join(map(str, x if _is_transposed(node) else x[:-1]))}>" for x in settings]
    images, weight = (
        row_major(values.tensor(arguments[key], tuple(range(len(windows) + 2))))
        for key in ("input", "weight")
    )
    template = ", ".join(map(str, [channels, filters, *["direct::Window<1, 1, 0>", *axes][-3:], groups]))
    return DirectConvolution("convolution", shape_of(node), torch.float32, images, weight, template).whole


def _suits_direct(channels: int, windows: list[Window], *, is_transposed: bool) -> bool:
    """Says whether direct_convolution.cuh can beat cuDNN, with that many channels in a group."""
    sizes, strides = [typical(x.size) for x in windows], [typical(x.step) for x in windows]
    taps, is_few = channels * prod(sizes), channels <= cudnn.FEW_CHANNELS
    if taps > MOST_DIRECT_TAPS or max(sizes) > MOST_DIRECT_SIZE:
        return False
    if is_transposed:
        return taps / prod(strides) <= (MOST_PRODUCTS if is_few else MOST_TRANSPOSED_PRODUCTS)
    return is_few and taps <= MOST_PRODUCTS and max(strides) <= 2


def _flipped(values: Values, node: fx.Node, windows: list[Window]) -> Expr | None:
    """Returns a transposed convolution at a stride of 1 as a plain one, with its filters flipped."""
    if any(x.step != 1 or typical(x.padding) >= typical(x.size) for x in windows):
        return None
    return _dense(values, node, [x._replace(padding=x.size - 1 - x.padding) for x in windows])


def _dense(values: Values, node: fx.Node, windows: list[Window]) -> Expr | None:
    """Returns a convolution with no groups or dilation on tensor cores, if it can win there."""
    arguments, shape, (y, x) = arguments_of(node), shape_of(node), windows
    is_plain = y.step == x.step and y.dilation == x.dilation == arguments["groups"] == 1
    is_fixed = all(isinstance(each, int) for each in (y.size, x.size, y.step))
    if not (values.plan.cuda and is_plain and is_fixed and dtype_of(node) == torch.float32):
        return None
    sizes, stride, padding = (typical(y.size), typical(x.size)), typical(y.step), (y.padding, x.padding)
    if sizes == (stride, stride) and stride >= LEAST_PATCH and not any(padding):
        return _patches(values, node, stride)

    channels, is_large = shape_of(arguments["input"])[1], typical(product(shape[2:])) >= LARGE_IMAGE
    wins = is_large and typical(shape[1]) > typical(channels) if sizes == (1, 1) else is_large or stride == 1
    fits = stride in (1, 2) and all(
        each.size in (1, 3, 5, 7) and each.padding <= each.size for each in windows
    )
    if not (values.plan.ventures and wins and fits):
        return None
    images, weight = values.tensor(arguments["input"]), values.tensor(arguments["weight"])
    if _is_transposed(node):
        code = "{}.flip(2, 3).transpose(0, 1).contiguous()"
        weight = arranged(weight, "flipped", code, (shape[1], channels, *sizes))
        weight.is_kept = True
    call = "conv2d::Filters(source, setting ? conv2d::kTf32 : conv2d::kFloat32).tensors()"
    tf32 = ALLOWS_TF32 if cudnn.takes_tf32(typical(channels), typical(channels) * prod(sizes)) else "False"
    filters = Repacked(
        "filters", weight.shape, weight.dtype, row_major(weight), "conv2d.cuh", call, setting=tf32
    )
    order = channels_last(4)
    return Convolution(
        "convolution", shape, torch.float32, images, filters, sizes, stride, padding, order=order
    ).whole


def _patches(values: Values, node: fx.Node, size: int) -> Expr | None:
    """Returns a convolution whose windows tile the image as a product of its patches and its filters."""
    arguments, (batch, filters, down, across) = arguments_of(node), shape_of(node)
    channels, weight = shape_of(arguments["input"])[1], values.rows(arguments["weight"])
    sizes = (1, product([batch, down, across]), filters, product([channels, size, size]))
    tiles = shape_of(arguments["input"])[2:] == (product([down, size]), product([across, size]))
    if not (tiles and is_faster(values, sizes, right_passes=0 if weight_behind(weight) else 1)):
        return None
    images = reshaped(values.tensor(arguments["input"]).whole, (batch, channels, down, size, across, size))
    shape = (batch, down, across, channels, size, size)
    patches = Pointwise("patches", shape, torch.float32, permuted(images, (0, 2, 4, 1, 3, 5)))
    result = split_product(values, patches, weight, sizes, shape_of(node))
    result.order = channels_last(4)
    return result.whole


def _depthwise(values: Values, node: fx.Node, windows: list[Window]) -> Expr | None:
    """Returns a convolution with one small filter for each channel as a weighted sum over windows."""
    arguments, shape = arguments_of(node), shape_of(node)
    source, taps = arguments["input"], shape_of(arguments["weight"])[2:]
    is_depthwise = arguments["groups"] == shape[1] == shape_of(source)[1]
    if not (values.plan.ventures and is_depthwise and 1 < typical(product(taps)) <= MOST_TAPS):
        return None
    within, within_shape = in_windows(values.tensor(source).whole, shape_of(source), windows, 0)
    filters = broadcast(reshaped(values.expr(arguments["weight"]), (shape[1], 1, 1, *taps)), within_shape)
    return reshaped(Rows(apply("{} * {}", within, filters), within_shape, (4, 5)).reduced("sum"), shape)


def _window(axis: int, shape: Shape, arguments: Arguments) -> Window:
    settings = (setting_of(arguments, key, axis - len(shape), 1) for key in ("stride", "dilation", "padding"))
    return Window(axis, shape[axis], shape_of(arguments["weight"])[axis], *settings)


def _is_transposed(node: fx.Node) -> bool:
    return "transpose" in name_of(node)
