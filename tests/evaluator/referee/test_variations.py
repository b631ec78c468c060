"""No draw of a trial's change leaves a small tensor as it was, or a wrong kernel would sometimes pass."""

import pytest
import torch
from torch import nn

from warpsmith.evaluator.referee.correctness.roles import Role
from warpsmith.evaluator.referee.correctness.trials import REQUIRED, SIGNED
from warpsmith.evaluator.referee.correctness.variations import randomise_weights, signed


def seeds():
    for seed in range(500):
        torch.manual_seed(seed)
        yield seed


@pytest.mark.parametrize(
    ("role", "values"),
    [
        (Role("index", 0, 3, redraw=True, ascending=True), [0, 0, 1, 1, 2, 2, 3, 3]),
        (Role("index", redraw=True), [0, 1]),
        (Role("mask", 0, 1, redraw=True), [1, 1, 0]),
        (Role("additive_mask", -torch.inf, 0, redraw=True), [0, 0, 0, -torch.inf]),
    ],
    ids=["segments", "positions", "padding", "additive padding"],
)
def test_redrawn_input_differs(role, values):
    for _ in seeds():
        assert role.vary(torch.tensor(values), signed, redrawing=True).tolist() != values


@pytest.mark.parametrize("shape", [(), (1,), (2, 2)])
def test_signed_trial_has_a_negative_value(shape):
    for _ in seeds():
        assert Role("free").vary(torch.rand(shape) + 1, REQUIRED[SIGNED].variation).min() <= -1


def test_positive_input_has_a_value_near_zero():
    for _ in seeds():
        assert 0 < Role("positive", low=0).vary(torch.ones(4), signed).min() < 1e-4


def test_small_weights_change():
    for _ in seeds():
        model = nn.PReLU(init=1)
        model.shift, model.zero_points = torch.zeros(()), torch.zeros(2, dtype=torch.int8)
        with torch.no_grad():
            randomise_weights(model, 0.25, flip_signs=True, integers=True, skip=frozenset())
        assert abs(model.weight.item() - 1) > 0.1 and abs(model.shift) > 0.1 and model.zero_points.any()


def test_lone_weights_that_start_equal_do_not_stay_equal():
    for _ in seeds():
        model = nn.Module()
        model.first, model.second = torch.ones(()), torch.ones(())
        randomise_weights(model, 0.25, flip_signs=False, integers=False, skip=frozenset())
        assert model.first != model.second
