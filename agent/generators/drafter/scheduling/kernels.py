"""The kernels that a schedule is made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import gcd

from ..buffers import ExternKernel, Reduction
from ..ir import Buffer, Expr, Load, buffers_in, loads, main_layout
from ..sizes import Size, common_divisor, fixed_part, typical

SHORTEST_STRETCH = 4  # below this, a reduction does better to take neighbouring rows at once
SHORTEST_FIXED_RUN = 16  # below this, a CPU does better with a run that is known only at the call


@dataclass(frozen=True, eq=False)
class FusedKernel:
    """A kernel that is all expressions. `template` is the C++ function that runs it.

    draft_operands.h says what the other fields mean. A normalisation also writes its input, to `kept`.
    The values of one of its rows lie `apart` in the output.
    """

    output: Buffer
    template: str
    rows: Size
    columns: Size
    value: Expr
    epilogue: Expr | None = None
    reduction: Reduction | None = None
    kept: Buffer | None = None
    apart: Size = 1

    @property
    def exprs(self) -> list[Expr]:
        return [self.value, self.epilogue] if self.epilogue else [self.value]

    @property
    def outputs(self) -> list[Buffer]:
        return [self.output, self.kept] if self.kept else [self.output]

    @property
    def absorbed(self) -> set[Buffer]:
        return {self.reduction} if self.reduction and self.reduction is not self.output else set()

    def sources(self) -> list[Buffer]:
        return buffers_in(*self.exprs)

    @property
    def gives_scaling(self) -> bool:
        """Whether it writes a centre and a scale for each row."""
        return self.reduction is self.output and self.reduction.eps is not None

    @property
    def stretch(self) -> int:
        """How many consecutive columns of the main operand have linear addresses, in a typical call."""
        columns = main_layout(self.value).axes[1]
        return min(typical(columns[-1].extent), 2**30) if columns else 1

    @property
    def lanes_run_down(self) -> bool:
        """Whether a reduction's lanes take neighbouring rows, instead of neighbouring columns."""
        if self.template != "reduce":
            return False
        down, across = (abs(typical(main_layout(self.value).step(axis))) for axis in (0, 1))
        return self.stretch < SHORTEST_STRETCH or 0 < down < across

    def run(self, *, cuda: bool) -> Size:
        """Returns how many consecutive elements, in the lanes' direction, have linear addresses."""
        if self.apart != 1:
            return 1
        if cuda and self.lanes_run_down and main_layout(self.value).step(0) != 1:
            return 1  # a warp's loads would be spread over several times the cache lines
        is_across = self.template == "reduce" and not self.lanes_run_down  # its epilogue has no columns
        read = loads(self.value) if is_across else loads(*self.exprs)
        return run_of(read, 0 if self.lanes_run_down else 1, cuda=cuda)


@dataclass(frozen=True, eq=False)
class LibraryKernel:
    """A call of one of the library's headers. `call` is C++ that names the `arguments`.

    Those are made dense first, unless they are `strided`. If there are `methods`, they are the signatures and
    the expressions of its epilogue, which `call` names `kernel`. `indices` is the C++ for their axes,
    and a `lane_axis` is the one along which they count lanes apart.
    """

    output: Buffer
    header: str
    call: str
    arguments: Mapping[str, Buffer]
    absorbed: set[Buffer] = field(default_factory=set)
    methods: Mapping[str, Expr] = field(default_factory=dict)
    indices: Sequence[str] = ("row", "column")
    lane_axis: int | None = None
    declarations: Sequence[str] = ()
    strided: Sequence[str] = ()
    is_flat: bool = False  # its result has yet to be given the output's shape
    siblings: Sequence[Buffer] = ()  # that it fills too

    @property
    def outputs(self) -> list[Buffer]:
        return [self.output, *self.siblings]

    @property
    def exprs(self) -> list[Expr]:
        return list(self.methods.values())

    def sources(self) -> list[Buffer]:
        return [*self.arguments.values(), *buffers_in(*self.exprs)]


@dataclass(frozen=True, eq=False)
class Projection(LibraryKernel):
    """One linear layer over a few tokens. `tokens` is the C++ for them and for the norm before it."""

    tokens: str = field(kw_only=True)

    @property
    def shared(self) -> dict[str, Buffer]:
        """Its arguments, but for the weight."""
        return {name: x for name, x in self.arguments.items() if name != "right"}

    def shares_tokens_with(self, other: "Projection") -> bool:
        return (self.tokens, self.shared) == (other.tokens, other.shared)


Kernel = FusedKernel | LibraryKernel
Step = ExternKernel | Kernel


def run_of(read: list[Load], axis: int, *, cuda: bool) -> Size:
    """Returns the longest stretch of an axis over which every address is linear.

    A GPU needs it when it compiles, and counts it in 32 bits.
    """
    run = common_divisor(modes[-1].extent if (modes := load.layout.axes[axis]) else 1 for load in read)
    fixed = fixed_part(run)
    if not cuda and fixed < SHORTEST_FIXED_RUN:
        return run
    return fixed if fixed < 2**31 else gcd(fixed, 2**30)
