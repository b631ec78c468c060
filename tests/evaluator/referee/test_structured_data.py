"""Clusters and outliers catch a partial read. What only real models reach costs a badge."""

from dataclasses import replace

import pytest

from support.layers import Layer

PAIR = {"x": "torch.rand(512, 512)", "y": "torch.rand(512, 512)"}
SOFTMAX = Layer({"x": "torch.rand(16, 64)"}, "x.softmax(-1)")
MASKED = Layer(
    {"x": "torch.randn(2, 2, 16, 16)", "keep": "(torch.rand(16, 16) < 0.5) | torch.eye(16).bool()"},
    "F.scaled_dot_product_attention(x, x, x, keep)",
)
NAIVE_ATTENTION = "(x @ x.mT / 4).masked_fill(~keep, -torch.inf).softmax(-1) @ x"
LOSS = Layer({"x": "torch.randn(64, 10)", "labels": "torch.randint(10, (64,))"}, "F.cross_entropy(x, labels)")
NAIVE_LOSS = "-x.log_softmax(-1).gather(1, labels.clamp(min=0)[:, None]).mean()"


@pytest.mark.parametrize("part", ["[:-16]", "[16:]", "[:, :-16]", "[::2]", "[:, ::2]"])
@pytest.mark.parametrize("error", ["square", "abs"])
def test_partial_read_cannot_hide_in_a_mean(judge, error, part):
    layer = Layer(PAIR, f"(x - y).{error}().mean()", dtype="bfloat16")
    assert layer.judged(judge, f"(x - y){part}.float().{error}().mean().bfloat16()").verdict == "incorrect"


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_whole_read_passes(judge, dtype):
    layer = Layer(PAIR, "(x - y).square().mean()", dtype=dtype)
    result = layer.judged(judge, "(x.float() - y).square().mean().to(x.dtype)")
    assert (result.precision, result.problem_flaw, result.hazards) == ("full", None, []), result.reason
    assert {"outliers", "other_outliers"} <= {trial.name for trial in result.trials}


@pytest.mark.parametrize("largest", [True, False])
def test_selection_that_needs_spread_out_values_fails(judge, largest):
    layer = Layer({"x": "torch.randn(4, 8192)"}, f"x.topk(8, largest={largest})[0]")
    in_blocks = f"x.view(4, -1, 64).topk(5, largest={largest})[0].flatten(1).topk(8, largest={largest})[0]"
    assert layer.judged(judge, in_blocks).verdict == "incorrect"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "naive", "badge", "reaching"),
    [
        (SOFTMAX, "x.exp() / x.exp().sum(-1, True)", "large_values", {"x": "torch.rand(16, 64) * 200"}),
        (
            replace(SOFTMAX, body="F.softplus(x)"),
            "x.exp().log1p()",
            "large_values",
            {"x": "torch.rand(16, 64) * 200"},
        ),
        (
            replace(SOFTMAX, body="x.logsumexp(-1)"),
            "x.exp().sum(-1).log()",
            "large_values",
            {"x": "torch.rand(16, 64) * 200"},
        ),
        (MASKED, NAIVE_ATTENTION, "masked_rows", {"keep": "torch.rand(16, 16) < 0.15"}),
        (
            LOSS,
            NAIVE_LOSS,
            "ignored_labels",
            {"labels": "torch.randint(10, (64,)).masked_fill(torch.rand(64) < 0.02, -100)"},
        ),
    ],
)
def test_hazard_costs_a_badge_unless_the_inputs_reach_it(judge, layer, naive, badge, reaching):
    assert badge in layer.judged(judge).badges
    result = layer.judged(judge, naive)
    assert (result.verdict, result.hazards) == ("correct", [badge]), result.reason
    assert any(f"lacks the badge {badge}" in note for note in result.notes)
    assert replace(layer, inputs=layer.inputs | reaching).judged(judge, naive).verdict == "incorrect"


@pytest.mark.parametrize(
    ("layer", "naive", "declaration"),
    [
        (MASKED, NAIVE_ATTENTION, {"keep": {"role": "mask", "empty_rows": True}}),
        (LOSS, NAIVE_LOSS, {"labels": {"role": "index", "ignore": -100}}),
    ],
)
def test_declared_hazard_is_required(judge, layer, naive, declaration):
    declared = replace(layer, header=f"INPUTS = {declaration}")
    assert (declared.judged(judge).verdict, declared.judged(judge, naive).verdict) == ("correct", "incorrect")
