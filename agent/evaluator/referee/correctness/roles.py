"""What an input may hold, and how a trial varies it within that."""

import math
import secrets
from dataclasses import dataclass, replace

import torch

from ....data.result import RoleName
from ...devices.tensors import same_bits
from .variations import Variation, any_place, keeping_structure

MASKS = ("mask", "additive_mask")
DISCRETE = (*MASKS, "index")
UNBOUNDED = ("free", "positive", "negative")
CHANGED_SHARE = 0.25  # of a mask's entries, or of the labels
MOST_REDRAWS = 64  # three in four of a short mask's may be the same as it
INSIDE_BOUNDS = 1 / 256  # bf16 would round anything nearer onto the bound itself
LARGEST_START = 1e4  # beyond which a constant stands for infinity, and says nothing of the scale


@dataclass(frozen=True)
class Role:
    """The values that an input may take: from `low` to `high`, or for a mask, just those two.

    Masks and indices that `get_inputs` draws anew are left to it. One trial will `redraw` the others.
    A `constant` input, such as a state that starts as zeros, is first filled with random values.
    `hazards` are what a whole row of a mask may be, or a label that is ignored. `reached` are those of
    them that the problem's own inputs hold, so every trial has them.
    """

    name: RoleName
    low: float = -math.inf
    high: float = math.inf
    redraw: bool = False
    constant: bool = False
    ascending: bool = False
    hazards: tuple[float, ...] = ()
    reached: tuple[float, ...] = ()
    declared: bool = False

    @property
    def range(self) -> tuple[float, float] | None:
        return (self.low, self.high) if self.name in ("bounded", "index") and self.low > -math.inf else None

    def vary(self, x: torch.Tensor, variation: Variation, *, redrawing: bool = False) -> torch.Tensor:
        """Applies `variation` to a fresh draw, as far as the role allows."""
        if self.name == "fixed" or not x.numel():
            return x
        if self.name in DISCRETE:
            return self.with_hazards(self._redrawn(x) if self.redraw and redrawing else x, self.reached)
        if x.is_complex():
            return torch.view_as_complex(self.vary(torch.view_as_real(x), variation).contiguous())
        x = keeping_structure(self._started(x) if self.constant else x, lambda x: self._within(x, variation))
        if self.name == "probabilities":
            x = x.div_(x.sum(-1, keepdim=True))
        return x.sort().values if self.ascending else x

    def with_hazards(self, x: torch.Tensor, hazards: tuple[float, ...]) -> torch.Tensor:
        """Sets a whole row of a mask to each of `hazards`, or some labels to the ignored one."""
        if not hazards:
            return x
        x = x.contiguous()
        if self.name in MASKS:
            rows = x.view(-1, x.shape[-1] if x.dim() else 1)
            first = secrets.randbelow(len(rows))
            for number, level in enumerate(hazards[: len(rows)]):
                rows[(first + number) % len(rows)] = level
        else:
            x.masked_fill_(_some_entries(x), hazards[0])
        return x

    def tamed(self, peak: float) -> "Role":
        """Returns the role, with values no larger than `peak`."""
        if self.name not in UNBOUNDED:
            return self
        return replace(self, name="bounded", low=max(self.low, -peak), high=min(self.high, peak))

    def _within(self, x: torch.Tensor, variation: Variation) -> torch.Tensor:
        if self.name == "free":
            return variation(x)
        if self.name == "bounded":
            return _rescaled(variation(x), self.low, self.high)
        least = x.abs().div_(16)
        x = torch.maximum(variation(x).abs_(), least)
        # Some come near zero, where an eps matters. fp16 would round them to zero itself.
        powers = 6 if x.dtype == torch.float16 else 16
        halvings = torch.empty_like(x).uniform_(-8 * powers, powers).clamp_(min=0)
        if x.numel() > 1:  # a few values may all be spared by chance
            halvings[any_place(x)] = powers
        x.mul_(halvings.neg_().exp2_())
        return x.neg_() if self.name == "negative" else x

    def _started(self, x: torch.Tensor) -> torch.Tensor:
        """Returns random values of the constant's size. A free input also gets zeros, as a flag would."""
        size = abs(float(x.flatten()[0]))
        values = torch.empty_like(x).uniform_(0.5, 1.5).mul_(size if 0 < size < LARGEST_START else 1)
        has_zeros = self.name == "free" and x.numel() > 1
        return values.masked_fill_(_some_entries(x), 0) if has_zeros else values

    def _redrawn(self, x: torch.Tensor) -> torch.Tensor:
        """Returns another mask, or other indices. It returns `x` only if the role leaves no choice."""
        change = self._flipped if self.name in MASKS else self._other_indices
        draws = (change(x) for _ in range(MOST_REDRAWS))
        return next((other for other in draws if not same_bits(other, x)), x)

    def _flipped(self, x: torch.Tensor) -> torch.Tensor:
        """Returns the mask with some entries flipped, but for rows that this would mask whole."""
        low, high = (x.new_tensor(level) for level in (self.low, self.high))
        flipped = torch.where(_some_entries(x), torch.where(x == low, high, low), x)
        if not x.dim() or x.shape[-1] == 1:
            return flipped
        return torch.where((flipped == flipped[..., :1]).all(-1, keepdim=True), x, flipped)

    def _other_indices(self, x: torch.Tensor) -> torch.Tensor:
        """Returns others from the role's range, or with no range, the same ones in another order."""
        if math.isinf(self.low):
            return x.flatten()[torch.randperm(x.numel(), device=x.device)].view_as(x)
        low, count = int(self.low), int(self.high - self.low) + 1
        steps = torch.randint(1, max(count, 2), x.shape, device=x.device)
        others = ((x.long() - low + steps) % count + low).to(x.dtype)
        if self.ascending:  # such as offsets, whose first and last must stay
            others = torch.cat([x[..., :1], others[..., 1:-1].sort().values, x[..., -1:]], -1)
        return others


FIXED = Role("fixed")


def _some_entries(x: torch.Tensor) -> torch.Tensor:
    """Chooses a random part of the entries, the last among them.

    The first of each row is left out, so that a row that a mask had left open stays open.
    """
    chosen = torch.rand(x.shape, device=x.device) < CHANGED_SHARE
    if x.dim() and x.shape[-1] > 1:
        chosen[..., 0] = False
    chosen.view(-1)[-1] = True
    return chosen


def _rescaled(x: torch.Tensor, low: float, high: float) -> torch.Tensor:
    """Maps the values linearly onto the inside of a range, or if they are all equal, draws new ones."""
    margin = INSIDE_BOUNDS * (high - low)
    least, most = map(float, x.aminmax())
    if not 0 < most - least < math.inf:
        return x.uniform_(low + margin, high - margin)
    return x.sub_(least).mul_((high - low - 2 * margin) / (most - least)).add_(low + margin)
