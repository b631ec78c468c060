"""The trials that a candidate is put through. docs/verdicts.md says what each is for."""

from dataclasses import dataclass

from . import variations
from .variations import Variation

OWN_INPUTS, SIGNED, UNEVEN, OUTLIERS = "problem_inputs", "signed_inputs", "uneven_inputs", "outliers"
RANDOM_WEIGHTS, OTHER_SIZE, REAL_DATA = "random_weights", "other_size", "real_data"
SMALL_STATE, REDRAWN = "small_state", "redrawn_inputs"
REPEATABLE, NON_CONTIGUOUS, OTHER_BATCH = "repeatable", "non_contiguous", "other_batch"
MASKED_ROWS, IGNORED_LABELS = "masked_rows", "ignored_labels"
LOSS_GRADIENT, TWO_CALLS = "loss_gradient", "two_calls"
OTHER_OUTLIERS = "other_outliers"
WITH_OUTLIERS = (OUTLIERS, OTHER_OUTLIERS)


@dataclass(frozen=True)
class TrialSpec:
    """How a trial changes each input, within its role. With no `variation`, `Cases` makes it by its name.

    `cause` is what a failure suggests, given that the trials before it passed. A `lenient` trial looks only
    for gross errors, and has no say in the precision class.
    """

    variation: Variation | None = None
    cause: str = ""
    lenient: bool = False


REQUIRED = {
    OWN_INPUTS: TrialSpec(cause="It is wrong on the problem's own inputs."),
    SIGNED: TrialSpec(
        variations.surely_signed,
        "It is right only on the problem's own inputs, and wrong once they can be negative.",
    ),
    UNEVEN: TrialSpec(
        variations.uneven,
        "It is right only on identically distributed inputs: check each reduction's axes and extent.",
    ),
    "clustered_inputs": TrialSpec(
        variations.clustered,
        "It is right only while the largest and least values are spread out, not once they lie together.",
        lenient=True,
    ),
    **dict.fromkeys(
        WITH_OUTLIERS,
        TrialSpec(
            variations.outliers,
            "It is wrong once a few values are large: see that it reads them all.",
            lenient=True,
        ),
    ),
    SMALL_STATE: TrialSpec(
        variations.signed,
        "It is right only while an input is much larger than what is added to it: check that update.",
        lenient=True,
    ),
    RANDOM_WEIGHTS: TrialSpec(
        variations.signed,
        "It is right only with default weights: it ignores one, or derives a value from one in __init__ "
        "(weights are loaded after that, so do it at the first forward).",
    ),
    REDRAWN: TrialSpec(
        variations.signed,
        "It is right only for the masks and indices that get_inputs() gives: it must read them.",
    ),
    LOSS_GRADIENT: TrialSpec(
        cause="It is right only while the upstream gradient is large and unrelated to the output: look for a "
        "missing term, and for an underflow in fp16."
    ),
    TWO_CALLS: TrialSpec(
        cause="It is right only if each backward pass follows its own forward at once: keep what it needs "
        "in ctx, not in the module or in a buffer that calls share."
    ),
}
STALE_WEIGHTS = (
    "It is right only with the weights that it began with: it ignores one, or keeps something made from one. "
    "In training they change before every call, and their versions do not show it."
)
UNSTEADY = (
    "It was wrong, and then right on the same inputs: look for a race, such as a missing __syncthreads(), "
    "and for memory that is read before it is written."
)
CHANGES_WEIGHTS = (
    "It is right only with the weights that its own __init__ leaves. The reference's are loaded over them "
    "after that, so fold or convert a weight at the first forward, into a copy."
)
# For a problem that declares varying sizes or real data.
REAL_USE = {
    OTHER_SIZE: TrialSpec(
        variations.signed,
        "It is right at the example sizes, but not all over their declared ranges.",
    ),
    REAL_DATA: TrialSpec(
        cause="It is right on random values, but not on the real weights and inputs: look for an overflow."
    ),
}
# Each one passed is a badge. Those likeliest to crash a kernel come last.
STRESS = {
    REPEATABLE: TrialSpec(),
    "large_mean": TrialSpec(variations.large_mean),
    "extreme_scale": TrialSpec(variations.extreme_scale),
    "large_values": TrialSpec(variations.outliers, lenient=True),
    MASKED_ROWS: TrialSpec(),
    NON_CONTIGUOUS: TrialSpec(),
    OTHER_BATCH: TrialSpec(),
    IGNORED_LABELS: TrialSpec(),
}
SPECS = REQUIRED | REAL_USE | STRESS


class SkipTrial(Exception):
    """A trial would say nothing, as when the reference itself is unsound on its case."""
