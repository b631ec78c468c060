"""The kinds of buffer, each of which says how it is computed."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from .ir import Buffer, Expr, buffers_in
from .sizes import Size


@dataclass(eq=False)
class InputBuffer(Buffer):
    """An input or a weight. Its name is the Python expression for it."""

    is_weight: bool


@dataclass(eq=False)
class ExternKernel(Buffer):
    """A buffer that PyTorch computes. `code` is Python with a `{}` for each argument.

    One that `arranges` only shows or copies the values of its first argument. One that `varies` has a
    dimension in its code. One that `is_kept` is made again only when the weight behind it changes.
    """

    code: str
    arguments: list[Buffer]
    arranges: bool = False
    varies: bool = False
    is_kept: bool = False

    def sources(self) -> Iterable[Buffer]:
        return self.arguments


@dataclass(eq=False)
class Pointwise(Buffer):
    """A buffer that stores an expression of its own shape."""

    expr: Expr

    @property
    def content(self) -> Expr:
        return self.expr

    def sources(self) -> Iterable[Buffer]:
        return buffers_in(self.expr)


@dataclass(eq=False)
class Reduction(Buffer):
    """A buffer with one result for each row of an expression of `rows` × `columns`.

    `tally` names the C++ accumulator, and `result` is the code that reads it. With an `eps`, it stores a
    centre and a scale for each row, for a normalisation. A 2×2 pool also keeps its input, as `unpooled`.
    """

    expr: Expr
    rows: Size
    columns: Size
    tally: str
    result: str
    eps: float | None = None
    unpooled: Expr | None = None

    def sources(self) -> Iterable[Buffer]:
        return buffers_in(self.expr)


@dataclass(eq=False)
class Scan(Buffer):
    """A buffer with the running results of `combine` along each row of an expression."""

    expr: Expr
    rows: Size
    columns: Size
    combine: str

    def sources(self) -> Iterable[Buffer]:
        return buffers_in(self.expr)


@dataclass(eq=False)
class Repacked(Buffer):
    """Its `source` in the form that one of the library's kernels reads, made by the C++ in `call`.

    That may use a `setting`, which is a Python condition. `as_list` says that it is several tensors.
    """

    source: Buffer
    header: str
    call: str
    as_list: bool = True
    setting: str | None = None

    def sources(self) -> Iterable[Buffer]:
        return [self.source]


@dataclass(eq=False)
class Split(Repacked):
    """An operand of product.cuh, of [batch, rows, depth]. A left one can be written by its producer."""

    is_left: bool = field(default=False, kw_only=True)


@dataclass(eq=False)
class GradientOperands(Repacked):
    """What gradient_operands.cuh makes of a matrix. Its kernel can compute the `source` on the way."""

    parts: int = field(kw_only=True)


@dataclass(eq=False)
class Matmul(Buffer):
    """left·rightᵀ, for the header `family`. Its elements lie as a matrix of `rows` × `columns`."""

    left: Buffer
    right: Buffer
    rows: Size
    columns: Size
    family: Literal["product", "half_product", "decode"]

    def sources(self) -> Iterable[Buffer]:
        return [self.left, self.right]


@dataclass(eq=False)
class Attention(Buffer):
    """Attention over `operands`: the query, the key, the value, and a mask if there is one."""

    operands: dict[str, Buffer]
    is_causal: bool
    scale: float | None

    def sources(self) -> Iterable[Buffer]:
        return self.operands.values()


@dataclass(eq=False)
class Convolution(Buffer):
    """A convolution for conv2d.cuh. The pairs are for y and x."""

    images: Buffer
    filters: Buffer
    filter_size: tuple[int, int]
    stride: int
    padding: tuple[int, int]

    def sources(self) -> Iterable[Buffer]:
        return [self.images, self.filters]


@dataclass(eq=False)
class DirectConvolution(Buffer):
    """A convolution for direct_convolution.cuh. `settings` are its template's."""

    images: Buffer
    weight: Buffer
    settings: str

    def sources(self) -> Iterable[Buffer]:
        return [self.images, self.weight]


def weight_behind(buffer: Buffer) -> InputBuffer | None:
    """Returns the weight whose values a buffer holds in some form, if it is that and nothing more."""
    if isinstance(buffer, InputBuffer):
        return buffer if buffer.is_weight else None
    if (
        isinstance(buffer, ExternKernel)
        and buffer.arranges
        and not buffer.varies
        and len(buffer.arguments) == 1
    ):
        return weight_behind(buffer.arguments[0])
    return weight_behind(buffer.source) if isinstance(buffer, Repacked) else None
