"""The ways in which trials change a freshly drawn tensor, or a model's weights. Most work in place."""

import secrets
from collections.abc import Callable

import torch
from torch import nn

from ....tracing.models import is_constant, weights_of

Variation = Callable[[torch.Tensor], torch.Tensor]

LARGE_MEAN = 100.0
CLUSTER_WIDTHS, CLUSTER_STEP = (8, 64, 512), 3.0
FLIPPED_SHARE = 0.125
TINY_GRADIENT = 2.0**-24
WHOLE_NUMBERS = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


def signed(x: torch.Tensor) -> torch.Tensor:
    """Flips half of the signs. `torch.rand` is never negative, which hides half of every activation."""
    return x.mul_(torch.empty_like(x).bernoulli_().mul_(2).sub_(1))


def surely_signed(x: torch.Tensor) -> torch.Tensor:
    """Flips half of the signs, and makes one value negative, as a few may all stay positive by chance."""
    signed(x)[any_place(x)].abs_().neg_()
    return x


def uneven(x: torch.Tensor) -> torch.Tensor:
    """Scales and shifts each index of the first two axes, and ramps the last.

    Identically distributed data hides statistics that are taken over the wrong axes.
    """
    spread = _rms(x)
    for axis, size in enumerate(x.shape[:2]):
        x.mul_(_along(x, axis, 4 ** torch.empty(size, device=x.device).uniform_(-1, 1)))
        x.add_(_along(x, axis, spread * torch.empty(size, device=x.device).uniform_(-1, 1)))
    if x.dim():
        x.add_(_along(x, x.dim() - 1, torch.linspace(-spread, spread, x.shape[-1], device=x.device)))
    return x


def clustered(x: torch.Tensor) -> torch.Tensor:
    """Gathers the largest values in one place along each of the last three axes, and the least in another.

    Random data spreads them out, which hides a selection that takes only a few from each block.
    """
    step = CLUSTER_STEP * _rms(x)
    for axis in range(x.dim())[-3:]:
        size = x.shape[axis]
        places, peak = torch.arange(size, device=x.device), secrets.randbelow(max(1, size // 8)) * 8
        for width in (width for width in CLUSTER_WIDTHS if 2 * width <= size):
            high, low = (places // width == centre // width for centre in (peak, (peak + size // 2) % size))
            x.add_(_along(x, axis, step * (high.float() - low.float())))
    return x


def outliers(x: torch.Tensor, averaged: int = 1) -> torch.Tensor:
    """Makes a few values a thousand times the usual size: in the last corner, and at a secret place.

    They are enough to dominate a mean over `averaged` values, so a kernel that reads only a part is far off
    whether it meets them or not. They lie two apart, so reading every other value is no better.
    """
    size = 128 if x.dtype == torch.float16 else 1024  # fp16 must hold its square
    large, long_axes = size * _rms(x), sum(length > 1 for length in x.shape)
    share = min(0.25, (4 * averaged / size / x.numel()) ** (1 / max(long_axes, 1)))
    spans = [2 * max(1, round(length * share)) - 1 for length in x.shape]
    corner = [length - span for length, span in zip(x.shape, spans, strict=True)]
    elsewhere = [start - 2 * secrets.randbelow(start // 2 + 1) for start in corner]
    for starts, value in ((elsewhere, -large / 2), (corner, large)):
        box = x[tuple(slice(start, start + span, 2) for start, span in zip(starts, spans, strict=True))]
        box.uniform_(0.5, 1.5).mul_(value)  # unequal, or those of two inputs would cancel in a difference
    return x


def large_mean(x: torch.Tensor) -> torch.Tensor:
    """Adds 100, which shows a variance taken as E[x²] − mean²."""
    return x.add_(LARGE_MEAN)


def extreme_scale(x: torch.Tensor) -> torch.Tensor:
    """Scales past fp16's range, or for fp16 inputs past where their squares leave it."""
    return signed(x).mul_(2.0 ** (9 if x.dtype == torch.float16 else 17))


def non_contiguous(x: torch.Tensor) -> torch.Tensor:
    return x.mT.contiguous().mT if x.dim() >= 2 else x


def upstream_like(output: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Draws a gradient for an output. Its rows have means of their own, as a norm's backward pass needs."""
    if output.numel() == 1:  # never near 1, which is what a loss is usually given
        return signed(torch.empty(output.shape, device=device).uniform_(1.5, 2.5)).to(output.dtype)
    if output.is_complex():
        return torch.randn(output.shape, dtype=output.dtype, device=device)
    return uneven(torch.randn(output.shape, dtype=output.dtype, device=device))


def like_a_loss(upstream: torch.Tensor, output: torch.Tensor) -> torch.Tensor:
    """Makes a gradient tiny, and half of it follow the output, as that of a mean loss does.

    Random values hide the terms that cancel against the output, and are safe in fp16.
    """
    if output.numel() > 1 and not output.is_complex() and (size := _rms(output)):
        upstream = upstream + output.nan_to_num(0, 0, 0) * (_rms(upstream) / size)
    return upstream * (1 if upstream.dtype == torch.float16 else TINY_GRADIENT)


def keeping_structure(x: torch.Tensor, variation: Variation) -> torch.Tensor:
    """Varies `x`, but keeps its symmetry and any pattern of zeros: a problem may be about such operands."""
    square = x.dim() >= 2 and x.shape[-1] == x.shape[-2] > 1
    symmetric = square and torch.equal(x[..., 0], x[..., 0, :]) and torch.equal(x, x.mT)
    leading = x.flatten()[: 1 << 24]
    zeros = (x == 0) if leading.count_nonzero() < 0.99 * len(leading) else None
    x = variation(x)
    if symmetric:
        x.copy_(x.triu() + x.triu(1).mT)
    return x if zeros is None else x.masked_fill_(zeros, 0)


def randomise_weights(
    model: nn.Module, spread: float, *, flip_signs: bool, integers: bool, skip: frozenset[str]
) -> None:
    """Changes every weight by about `spread` of its size.

    It keeps a mask's zeros, and a buffer's signs, since a variance must stay positive. With
    `integers`, it also changes those that are all equal, such as zero points.
    """
    for name, weight in weights_of(model).items():
        if name in skip:
            continue
        if integers and weight.dtype in WHOLE_NUMBERS and weight.numel() > 1 and is_constant(weight):
            flips = torch.randint_like(weight, 2)
            flips[any_place(flips)] = 1
            weight.bitwise_xor_(flips)
        if not weight.is_floating_point() or weight.itemsize == 1:
            continue
        noise = torch.randn_like(weight)
        # A few values may all be small by chance, so their rms is taken halfway to the usual one.
        noise.mul_(spread * (1 + 1 / (_rms(noise) or 1)) / 2)
        if not weight.any():
            weight.copy_(noise if flip_signs else noise.abs_())
            continue
        weight.mul_(noise.exp_())
        if flip_signs and isinstance(weight, nn.Parameter):
            weight.mul_(noise.bernoulli_(FLIPPED_SHARE).mul_(-2).add_(1))


def any_place(x: torch.Tensor) -> tuple[int, ...]:
    """Returns the index of one element, chosen at random."""
    return tuple(map(secrets.randbelow, x.shape))


def _rms(x: torch.Tensor) -> float:
    return float(x.flatten()[: 1 << 16].float().nan_to_num(0, 0, 0).square().mean().sqrt())


def _along(x: torch.Tensor, axis: int, values: torch.Tensor) -> torch.Tensor:
    return values.to(x.dtype).view([-1 if each == axis else 1 for each in range(x.dim())])
