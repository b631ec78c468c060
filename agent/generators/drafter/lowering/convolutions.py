"""Lowers a convolution to the library's kernel, a product, a reduction, or cuDNN's without the bias."""

import torch
from torch import fx

from ....tracing.export import name_of
from ..buffers import Convolution, DirectConvolution, Pointwise, Repacked, weight_behind
from ..frontend.nodes import Arguments, arguments_of, dtype_of, shape_of
from ..ir import STORED, Buffer, Expr, apply, broadcast, permuted, reshaped
from ..layouts import Window, channels_last
from ..sizes import Shape, product, typical
from .pools import in_windows, setting_of
from .products import is_faster, split_product
from .rows import Rows
from .values import Values, arranged, row_major

MEMORY_FORMATS = {4: "torch.channels_last", 5: "torch.channels_last_3d"}
ALLOWS_TF32 = 'torch.backends.cudnn.conv.fp32_precision == "tf32"'
FEW_CHANNELS = 8  # up to which cuDNN convolves a contiguous input in fp32, though TF32 is allowed
MANY_CHANNELS = 64  # from which it always takes TF32
LARGE_IMAGE = 28 * 28  # pixels of the result, below which cuDNN wins at a stride of 2 or a size of 1
LEAST_PATCH, MOST_TAPS = 4, 25
MOST_DIRECT_TAPS, MOST_DIRECT_SIZE = 640, 11  # for its shared memory, and for its registers


def lower(values: Values, node: fx.Node) -> Expr:
    """Returns the expression for a convolution and its bias, which PyTorch would add in a pass of its own."""
    arguments, shape = arguments_of(node), shape_of(node)
    spatial = len(shape_of(arguments["weight"])) - 2
    bias = values.expr(arguments["bias"]) if arguments["bias"] else None
    result = None
    if (
        name_of(node) == f"conv{len(shape) - 2}d"
        and spatial > 1
        and not isinstance(arguments["padding"], str)
    ):
        windows = [_window(axis, shape, arguments) for axis in range(2, len(shape))]
        if spatial == 2:
            result = _depthwise(values, node, windows) or _square(values, node, windows)
        result = result or _direct(values, node, windows)
    elif name_of(node) == "conv_transpose2d" and len(shape) == 4:
        result = _transposed(values, node)
    result = result or _by_cudnn(values, node, spatial).whole
    if not bias:
        return result
    return apply("{} + {}", result, broadcast(reshaped(bias, (shape[-spatial - 1], *[1] * spatial)), shape))


def _by_cudnn(values: Values, node: fx.Node, spatial: int) -> Buffer:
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


def _direct(values: Values, node: fx.Node, windows: list[Window]) -> Expr | None:
    """Returns a convolution of a few channels by plain multiply-adds. cuDNN's in fp32 take twice as long."""
    arguments = arguments_of(node)
    filters, channels, *sizes = shape_of(arguments["weight"])
    settings = [(x.size, x.step, x.padding) for x in windows]
    is_plain = arguments["groups"] == 1 and all(x.dilation == 1 and typical(x.step) <= 2 for x in windows)
    is_fixed = all(isinstance(x, int) for x in (filters, channels, *sum(settings, ())))
    if not (values.plan.cuda and is_plain and is_fixed and dtype_of(node) == torch.float32):
        return None
    taps = typical(product([channels, *sizes]))
    if (
        values.plan.channels_last
        or channels > FEW_CHANNELS
        or taps > MOST_DIRECT_TAPS
        or max(sizes) > MOST_DIRECT_SIZE
    ):
        return None
    axes = ("direct::Window<{}, {}, {}>".format(*x) for x in [(1, 1, 0), *settings][-3:])
    images, weight = (
        row_major(values.tensor(arguments[key], tuple(range(len(sizes) + 2)))) for key in ("input", "weight")
    )
    template = ", ".join([str(channels), str(filters), *axes])
    return DirectConvolution("convolution", shape_of(node), torch.float32, images, weight, template).whole


def _transposed(values: Values, node: fx.Node) -> Expr | None:
    """Returns a transposed convolution at a stride of 1 as a plain one, with its filters flipped."""
    windows = [_window(axis, shape_of(node), arguments_of(node)) for axis in (2, 3)]
    if any(x.step != 1 or typical(x.padding) >= typical(x.size) for x in windows):
        return None
    return _square(values, node, [x._replace(padding=x.size - 1 - x.padding) for x in windows], flipped=True)


def _square(values: Values, node: fx.Node, windows: list[Window], *, flipped: bool = False) -> Expr | None:
    """Returns a dense convolution with square filters by the library, if it can win there."""
    arguments, shape = arguments_of(node), shape_of(node)
    size, stride, dilation, padding = settings = windows[0][2:]
    is_plain = settings == windows[1][2:] and dilation == arguments["groups"] == 1
    if not (values.plan.cuda and is_plain and dtype_of(node) == torch.float32 and isinstance(size, int)):
        return None
    if size == stride and size >= LEAST_PATCH and not padding:
        return _patches(values, node, size)

    channels, is_large = shape_of(arguments["input"])[1], typical(product(shape[2:])) >= LARGE_IMAGE
    wins = is_large and typical(shape[1]) > typical(channels) if size == 1 else is_large or stride == 1
    if not (values.plan.ventures and wins and size in (1, 3, 5, 7) and stride in (1, 2) and padding <= size):
        return None
    images, weight = values.tensor(arguments["input"]), values.tensor(arguments["weight"])
    if flipped:
        code = "{}.flip(2, 3).transpose(0, 1).contiguous()"
        weight = arranged(weight, "flipped", code, (shape[1], channels, size, size))
        weight.is_kept = True
    call = "conv2d::Filters(source, setting ? conv2d::kTf32 : conv2d::kFloat32).tensors()"
    tf32 = ALLOWS_TF32 if typical(channels) >= MANY_CHANNELS else "False"
    filters = Repacked(
        "filters", weight.shape, weight.dtype, row_major(weight), "conv2d.cuh", call, setting=tf32
    )
    order = channels_last(4)
    return Convolution(
        "convolution", shape, torch.float32, images, filters, size, stride, padding, order=order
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
