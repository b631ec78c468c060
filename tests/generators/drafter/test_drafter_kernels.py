"""Drafts, through the real evaluator and against float64: C++ on the CPU, and CUDA on a GPU."""

import pytest

from warpsmith.evaluator import Options
from warpsmith.prompts import choose_language

from support.chains import ACTIVATIONS, SIZES, problem_of, random_layers, random_problem
from support.drafts import calls

# One for each way that a kernel shares out its work.
STATISTICS = [
    ((3, 70001), "x.logsumexp(1)"),
    ((3, 1500, 5), "self.batch_norm(x.transpose(1, 2))"),
    ((3, 2100, 7), "x.var((0, 1)) * x.abs().sum()"),  # a signed sum would cancel now and then
    ((3, 9, 37), "x.max(1).values - x.min(dim=1)[0]"),
    ((3, 6, 48, 176), "self.group_norm(x)"),
    ((3, 520), "self.gain * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)) + x"),
    ((3, 333), "x.softmax(-1)"),
    ((3, 9, 2), "x.masked_fill(x < 0.5, -torch.inf).logsumexp(-1)"),
    ((3, 2, 12, 20), "F.adaptive_avg_pool2d(F.max_pool2d(x, (3, 2), (1, 2), dilation=(2, 1)), (2, 5))"),
    ((3, 2, 10, 7), "F.avg_pool2d(F.max_pool2d(x - 3, 3, 2, (0, 1), ceil_mode=True), 3, 1, 1)"),
    ((3, 4, 42), "F.silu(x.chunk(2, -1)[0]) * x.split([21, 21], 2)[1] + x[:, -1, None, 21:]"),
]
MEMBERS = [
    "batch_norm = nn.BatchNorm1d(5)",
    "group_norm = nn.GroupNorm(3, 6)",
    "gain = nn.Parameter(torch.rand(520))",
]
# The labels come first, for the cases after them.
PICKS_AND_LOSSES = [
    ("torch.randint(37, (3, 5))", "F.layer_norm(self.table(x) + self.table.weight[:5], [264])"),
    ((3, 5, 37), "F.cross_entropy(x.flatten(0, 1), x0.flatten(), reduction='none', ignore_index=4)"),
    ((3, 37, 5), "F.cross_entropy(x, x0, reduction='sum', label_smoothing=0.1)"),
    ((3, 2, 90), "F.smooth_l1_loss(*x.unbind(1)) + F.mse_loss(x[:, 0], x[:, 1].tanh())"),
    ((3, 2, 90), "F.binary_cross_entropy_with_logits(x[:, 0], x[:, 1].sigmoid(), reduction='none')"),
    ((3, 2, 90), "F.kl_div(x[:, 0].log_softmax(1), x[:, 1].softmax(1), reduction='sum')"),
    ((3, 7, 7), "F.normalize(x, dim=1).tril() + F.softsign(x)"),
    ((3, 2300), "x.flip(1).cumsum(1), (1 + x.tanh() / 64).cumprod(1)"),
    # A later stretch overflows, but the product has become zero. With few rows PyTorch's own gives NaN.
    ((3, 400, 384), "torch.cat([x[..., :128].sigmoid() / 1e3, x.sigmoid() + 2], 2).cumprod(2)"),
    ((3, 4, 520), "F.layer_norm(y := x + x.flip(0), [520]), y"),
]
DECOMPOSED = [
    "F.cosine_similarity(x, x * x)",
    "F.celu(F.glu(x)) + F.logsigmoid(x[..., 4:])",
    "torch.cat(torch.var_mean(x + 1, 1), 1)",
    "F.pixel_shuffle(x.reshape(-1, 4, 4, 6), 2).exp2()",
    "x.repeat(1, 2, 1) + 1",
    "x.roll(2, 1).repeat_interleave(2, 1).movedim(0, 2).narrow(0, 1, 2) + 1",
    "F.pad(x, (1, 2), mode='reflect') + 1",
    "F.local_response_norm(torch.lerp(x, x * x, 0.3), 3)",
]
# Each is exact in PyTorch, and far off if a product and a sum are rounded once, or a quotient twice.
EXTREMES = [
    ("torch.randn(3, 300) * 1e9", "(x / 0.07).softmax(-1)"),
    ("torch.randn(3, 30) * 1e9", "(x * 14.3).softmax(-1)"),
    ("torch.randn(3, 30) * 1e9", "((y := x * 14.3) - y.amax(1, keepdim=True)).exp()"),
    ("torch.randint(200, (3, 64))", "torch.floor(x.float() / 41)"),
]
CONVOLUTIONS = ["F.max_pool2d(self.groups(self.first(x)).relu(), 2)", "self.norm(self.second(x))"]
CONVOLUTION_MEMBERS = [
    "first = nn.Conv2d(3, 12, 3)",
    "groups = nn.GroupNorm(3, 12)",
    "second = nn.ConvTranspose2d(12, 5, 2, bias=False)",
    "norm = nn.BatchNorm2d(5)",
]


def convolutions(width=10, mode="eval"):
    return problem_of([((3, 3, 13, width), *CONVOLUTIONS)], CONVOLUTION_MEMBERS, mode=mode)


PROBLEMS = {
    "pointwise": problem_of([((3, 67), "x * 3", step) for step in ACTIVATIONS]),
    "statistics": problem_of(STATISTICS, MEMBERS),
    "random_chains": random_problem(1, 6),
    "random_chains_in_bfloat16": random_problem(2, 6, "bfloat16"),
    "convolutions": convolutions(),
    "picks_and_losses": problem_of(PICKS_AND_LOSSES, ["table = nn.Embedding(37, 264)"]),
    "decomposed": problem_of([((3, 12, 8), step) for step in DECOMPOSED]),
    "extremes": problem_of(EXTREMES),
    "random_layers": random_layers(1, 8),
    "random_layers_in_bfloat16": random_layers(2, 5, "bfloat16"),
}
LEFT = {"convolutions": {"conv2d", "conv_transpose2d"}}
WRITES = {"mul", "add", "mul_"}  # a write through a view keeps its neighbours in PyTorch


def judged(evaluator, drafter, name):
    outcome = drafter.draft(PROBLEMS[name], choose_language(None, evaluator.target))
    assert outcome.drafts, outcome.reason
    pending = [evaluator.submit(PROBLEMS[name], x.candidate, Options(("eager",))) for x in outcome.drafts]
    return zip(outcome.drafts, [future.result() for future in pending], strict=True)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "extremes")) for name in PROBLEMS]
)
def test_draft_is_as_accurate_as_the_reference(evaluator, drafter, name):
    short_scans = {"cumsum"} if "layers" in name and evaluator.target.type == "cuda" else set()
    for draft, result in judged(evaluator, drafter, name):
        assert (result.eligible, result.precision) == (True, "full"), (result.reason, result.problem_flaw)
        assert set(draft.left) - short_scans <= (WRITES if "layers" in name else LEFT.get(name, set()))
        assert {trial.outcome for trial in result.trials if trial.required} == {"passed"}, result.trials
        assert [build.fallback for build in result.builds] == [None]
        assert {"repeatable", "non_contiguous", "other_batch"} <= set(result.badges), result.trials
        assert name != "statistics" or "extreme_scale" in result.badges, result.trials


@pytest.mark.slow
def test_draft_refuses_another_shape_or_mode(judge_on_cpu, drafter):
    draft, _ = drafter.draft(convolutions(), "cpp").drafts
    wider = judge_on_cpu(draft.candidate, convolutions(width=11))
    assert "needs a tensor of [3, 12, 11, 8], not [3, 12, 11, 9]" in wider.reason
    assert "made for eval mode" in judge_on_cpu(draft.candidate, convolutions(mode="train")).reason


@pytest.mark.slow
def test_layer_with_a_cache_is_right_at_every_batch_length_and_cache(evaluator, drafter):
    header = SIZES.replace("}]", '}, {"constant": "past", "range": (1, 40)}]') + "past = 5"
    cases = [
        ("torch.randn(batch, past, 16)", "x.tanh()"),
        ("torch.randn(length, length + past)", "x[:, 1:].exp()"),
        ("torch.randn(batch, 16)", "self.state[: len(x)].copy_(x.tanh())", "x * 2"),
        (
            "torch.randn(batch, length, 16)",
            "x * self.turns[: x.size(1)]",
            "(x @ (keys := torch.cat([x0, x], 1)).mT / 4 + x1).softmax(-1) @ keys",
            "F.max_pool2d(x[:, None], 3, 2, 1)",
        ),
    ]
    members = ["turns = nn.Buffer(torch.randn(300, 16))", "state = nn.Buffer(torch.randn(4, 16))"]
    problem = problem_of(cases, members, header=header)
    written_out, fused = drafter.draft(problem, choose_language(None, evaluator.target)).drafts
    assert "scaled_dot_product_attention" in set(fused.left) - set(written_out.left)
    for draft in (written_out, fused):
        result = evaluator.submit(problem, draft.candidate, Options(("eager",))).result()
        assert (result.eligible, result.precision) == (True, "full"), (result.reason, result.problem_flaw)
        passed = [trial.name for trial in result.trials if trial.outcome == "passed"]
        assert "other_size batch=4 length=300 past=40" in passed


@pytest.mark.slow
@pytest.mark.nvcc
def test_each_kind_of_cuda_kernel_builds_on_the_fast_path(judge_on_cpu, drafter):
    cases = [
        *(PICKS_AND_LOSSES[i] for i in (0, -2, -1)),
        ((3, 20000), "x.softmax(1), x.log_softmax(1)"),
        ((3, 9, 5), "x.bfloat16().amax(1) + x[:, 0]", "torch.cat([x - x.mean(), x / 3], 1)"),
    ]
    problem = problem_of(cases, ["table = nn.Embedding(37, 264)"])
    (draft,) = drafter.draft(problem, "cuda").drafts
    assert set(calls(draft)) == {"map", "reduce", "scan", "normalise", "normalise_and_keep", "normalise_long"}
    result = judge_on_cpu(draft.candidate, problem)
    assert result.verdict == "compiled", result.reason
    assert [build.fallback for build in result.builds] == [None]
