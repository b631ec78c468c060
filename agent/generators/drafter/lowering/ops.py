"""Lists the operators that kernels can do, by ATen name. The C++ is in draft_math.h and draft_tallies.h."""

from torch import fx

from ..frontend.nodes import arguments_of, aten_name

# The first form applies whose fields are all given, while any other argument has its default.
POINTWISE: dict[str, tuple[str, ...]] = {
    "add": ("{self} + {other}", "{self} + {other} * {alpha}"),
    "sub": ("{self} - {other}", "{self} - {other} * {alpha}"),
    "rsub": ("{other} - {self}",),
    "mul": ("{self} * {other}",),
    "div": ("{self} / {other}",),
    "neg": ("-{self}",),
    "reciprocal": ("1 / {self}",),
    "abs": ("fabsf({self})",),
    "sqrt": ("sqrtf({self})",),
    "exp2": ("exp2f({self})",),
    "log2": ("log2f({self})",),
    "fmod": ("fmodf({self}, {other})",),
    "floor": ("floorf({self})",),
    "ceil": ("ceilf({self})",),
    "trunc": ("truncf({self})",),
    "round": ("rintf({self})",),
    "sign": ("float(({self} > 0) - ({self} < 0))",),
    "sin": ("sinf({self})",),
    "cos": ("cosf({self})",),
    "pow": ("power({self}, {exponent})",),
    "maximum": ("maximum({self}, {other})",),
    "minimum": ("minimum({self}, {other})",),
    "clamp": ("clamp({self}, {min}, {max})", "maximum({self}, {min})", "minimum({self}, {max})"),
    "clamp_min": ("maximum({self}, {min})",),
    "clamp_max": ("minimum({self}, {max})",),
    "hardtanh": ("clamp({self}, {min_val}, {max_val})",),
    "relu6": ("clamp({self}, 0, 6)",),
    "leaky_relu": ("leaky_relu({self}, {negative_slope})",),
    "elu": ("elu({self}, {alpha})",),
    "selu": ("1.05070099f * elu({self}, 1.67326324f)",),
    "softplus": ("softplus({self}, {beta}, {threshold})",),
    "gelu": ("gelu({self})", "gelu_{approximate}({self})"),
    "gt": ("{self} > {other}",),
    "ge": ("{self} >= {other}",),
    "lt": ("{self} < {other}",),
    "le": ("{self} <= {other}",),
    "eq": ("{self} == {other}",),
    "ne": ("{self} != {other}",),
    "isnan": ("{self} != {self}",),
    "logical_not": ("!{self}",),
    "logical_and": ("{self} & {other}",),
    "logical_or": ("{self} | {other}",),
    "logical_xor": ("{self} != {other}",),
    "where": ("{condition} ? {self} : {other}",),
    "masked_fill": ("{mask} ? {value} : {self}",),
    **{
        name: (f"{name}({{self}})",)
        for name in (
            *("exp", "expm1", "log", "log1p", "rsqrt", "square", "erf"),
            *("relu", "sigmoid", "silu", "tanh", "mish", "hardsigmoid", "hardswish"),
        )
    },
}
COMPARISONS = {"gt", "ge", "lt", "le", "eq", "ne", "isnan"}
LOGICAL = {"logical_not", "logical_and", "logical_or", "logical_xor"}
CHOICES = {"where", "masked_fill"}  # they take any type
# The operators that take whole numbers too, and their forms for those.
INTEGRAL = {name: POINTWISE[name] for name in ("add", "sub", "rsub", "mul", "neg", *CHOICES)} | {
    "abs": ("{self} < 0 ? -{self} : {self}",),
    "fmod": ("{other} == 0 ? 0 : {self} % {other}",),
}
CONDITIONS = {"condition", "mask"}  # the fields that are always boolean

# Each operator that fills a tensor, and the number or the name of the argument that it fills it with.
FILLS: dict[str, str | int] = {
    "scalar_tensor": "s",
    **dict.fromkeys(("full", "full_like", "new_full"), "fill_value"),
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros"), 0),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), 1),
}

# Each reduction's tally (its C++ accumulator), and the code that reads the result from it.
REDUCTIONS = {
    "sum": ("Total", "tally.sum"),
    "mean": ("Total", "tally.mean()"),
    "amax": ("Greatest", "tally.value()"),
    "amin": ("Least", "tally.value()"),
    "logsumexp": ("Exponentials", "tally.logsumexp()"),
    "var": ("Moments", "tally.variance({correction})"),
    "std": ("Moments", "sqrtf(tally.variance({correction}))"),
}

SOFTMAXES = {"softmax": "Exponentials", "log_softmax": "Logarithms"}
SCANS = {"cumsum": "RunningSum", "cumprod": "RunningProduct"}

NORMS = {f"{kind}_norm": "Moments" for kind in ("group", "instance", "batch", "layer")} | {
    "rms_norm": "Squares"
}

# The reduction over each window, and the number of axes that it spans.
POOLS = {
    f"{adaptive}{kind}_pool{axes}d": (reduction, axes)
    for adaptive in ("", "adaptive_")
    for kind, reduction in (("avg", "mean"), ("max", "amax"))
    for axes in (1, 2, 3)
}

CONVOLUTIONS = {f"conv{transposed}{axes}d" for transposed in ("", "_transpose") for axes in (1, 2, 3)}
RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as", "reshape_as"}
COPIES = {"clone", "contiguous", "alias"}
CASTS = {"to", "type_as", "_to_copy"}

SYNONYMS = {
    "multiply": "mul",
    "divide": "div",
    "true_divide": "div",
    "subtract": "sub",
    "negative": "neg",
    "clip": "clamp",
    "_softmax": "softmax",
    "_log_softmax": "log_softmax",
    "concat": "cat",
    **{f"bitwise_{name}": f"logical_{name}" for name in ("not", "and", "or", "xor")},  # for booleans
    **{f"__{name}__": f"logical_{name}" for name in ("and", "or", "xor")},
}
# What `max` and `min` mean with one tensor, and with two.
EXTREMES = {"max": ("amax", "maximum"), "min": ("amin", "minimum")}


def operator_of(node: object) -> str:
    """Returns the name under which these tables list a node's operator, or "" for anything but a call."""
    name = aten_name(node)
    if isinstance(node, fx.Node) and name in EXTREMES:
        return EXTREMES[name]["other" in arguments_of(node)]
    return SYNONYMS.get(name, name)
