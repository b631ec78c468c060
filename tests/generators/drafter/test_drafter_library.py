"""Drafts that call the library's larger headers.

Each is drafted for a large batch, where the library pays, and judged at a small one. On a CPU, plain loops
stand in for the headers, which still tries all that the drafter wrote.
"""

import pytest

from warpsmith.evaluator import Options

from support.chains import problem_of
from support.drafts import calls, on_a_cpu

LARGE, SMALL = 1 << 15, 3
HEADS = "x.unflatten(-1, (3, 2, 32)).permute(2, 0, 3, 1, 4)"
MERGED = "x.transpose(1, 2).flatten(2)"
ATTEND = "F.scaled_dot_product_attention"
KEYS, VALUES = (f"x[:, {half}, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)" for half in (":2", "2:"))
FUTURE = "torch.ones(34, 34, device=x.device).triu(1) > 0"

# The batch to draft for, the dtype, the members, each input's other sizes and steps, and the calls expected.
LAYERS = {
    "products": (
        LARGE,
        "float32",
        [
            *(f"{name} = nn.Linear(128, 256)" for name in ("gate", "up", "wide")),
            "down = nn.Linear(256, 128, bias=False)",
            "norm = nn.RMSNorm(128, eps=1e-3)",
            "groups = nn.GroupNorm(8, 256)",
            "matrix = nn.Parameter(torch.randn(128, 199) / 8)",
            "places = nn.Parameter(torch.randn(3, 199))",
        ],
        [
            ((2, 128), "x + self.down(F.silu(self.gate(y := self.norm(x))) * self.up(y))"),
            ((128,), "F.gelu(self.groups(F.mish(self.wide(x))))"),
            ((3, 128), "torch.tanh(x @ self.matrix) / 3 + self.places"),
            ((128,), "torch.addmm(self.places[0], x, self.matrix)", "x * x.sigmoid()"),
            ((128,), "F.linear(x, self.matrix.T.tanh())"),
        ],
        {"gated_product+", "add_product", "run_linear", "product"},
    ),
    "few_rows": (
        128,
        "float32",
        ["long = nn.Linear(8192, 1030)", "matrix = nn.Parameter(torch.randn(6144, 1100) / 64)"],
        [((8192,), "F.gelu(self.long(x * 2))"), ((1, 6144), "x @ self.matrix")],
        {"product", "reduce"},
    ),
    "gradients": (
        LARGE,
        "float32",
        ["matrix = nn.Parameter(torch.randn(256, 520) / 8)"],
        [
            ((520,), "torch.addmm(self.matrix[:, 0], x, (2 * self.matrix).permute(1, 0))"),
            ((256,), "torch.mm(y := x * 1e-8, 2 * self.matrix) * x0.sigmoid()"),
            ((3, 300), "torch.mm(y.permute(1, 0), x0), x.flatten(0, 1).t() @ x.tanh().flatten(0, 1)"),
            ((260, 96), "x @ x[:, :96].repeat(1, 1, 3).tanh()"),
            (
                (256,),
                "(y := x.mm(2 * self.matrix) * x0.tanh()).mm((3 * self.matrix).t()), y.t().mm(x), y.sum(0)",
            ),
            (
                (130, 3),
                "(y := (x * x[..., :1]).flatten(1)).t().mm(x0), y.mm(2 * self.matrix.t()[:390]), y.sum(0)",
            ),
            ((40,), "x * sum(torch.var_mean(x, [1], correction=0, keepdim=True))"),
        ],
        {"transposed_operand", "gradient_operands", "product", "reduce"},
    ),
    "attention": (
        LARGE,
        "float32",
        ["norm = nn.LayerNorm(64)", "qkv = nn.Linear(64, 192)", "out = nn.Linear(64, 256)"],
        [
            (
                (33, 64),
                "self.qkv(self.norm(x))",
                HEADS,
                f"{ATTEND}(*x, is_causal=True)",
                f"self.out({MERGED})",
            ),
            (
                (4, 35, 8),
                f"{ATTEND}(x, {KEYS}, {VALUES}, x[:, :1, None, :, 0].isnan() == 0)",
            ),
            ((34, 12), f"(x @ x.mT / 4).masked_fill({FUTURE}, -1e9).softmax(-1) @ x"),
            ((34, 12), f"(x @ x.tanh().mT).masked_fill({FUTURE}, -torch.inf).softmax(-1) @ x"),
            (
                (2, 32, 8),
                "(x[:, :, None, :, 0] + x @ x.flip(2).mT * 0.3).softmax(3) @ x",
            ),
        ],
        {"attend+", "attend", "product"},
    ),
    "biased_attention": (
        LARGE,
        "float32",
        ["bias = nn.Parameter(torch.randn(2, 34, 34))"],
        [
            ((2, 34, 8), "(x @ x.mT / 3 + self.bias + x[:, :1, None, :, 0]).softmax(-1) @ x"),
            ((2, 34, 8), f"(x @ x.mT + self.bias).masked_fill({FUTURE}, -1e9).softmax(-1) @ x"),
            (
                (2, 34, 8),
                f"(x @ x.mT).masked_fill({FUTURE}, -torch.inf)",
                f"x.masked_fill(({FUTURE}).T.tril(-9), -torch.inf).softmax(-1) @ x2",
            ),
            (
                (2, 34, 8),
                "torch.baddbmm((y := x.flatten(0, 1))[:, None, :, 0], y, y.mT, alpha=0.25)",
                "(x.view(-1, 2, 34, 34) + self.bias).softmax(3).flatten(0, 1) @ y",
            ),
        ],
        {"attend"},
    ),
    "convolutions": (
        LARGE,
        "float32",
        [
            "first = nn.Conv2d(3, 6, 3, padding=1)",
            "norm = nn.BatchNorm2d(6)",
            "second = nn.Conv2d(6, 6, 5, padding=2, bias=False)",
            "each = nn.Conv2d(6, 6, (3, 2), (2, 1), 1, groups=6)",
            "odd = nn.Conv2d(3, 4, 2)",
            "patches = nn.Conv2d(3, 256, 8, 8)",
            "back = nn.ConvTranspose2d(3, 6, 3)",
            "oblong = nn.Conv2d(3, 20, (7, 3), 2, (2, 0))",
            "flat = nn.ConvTranspose2d(20, 4, (1, 5), padding=(0, 1))",
            "trimmed = nn.ConvTranspose2d(6, 5, 5, padding=3, bias=False)",
        ],
        [
            ((3, 9, 7), "self.norm(self.first(x)).relu()", "(self.second(x) + x).tanh()"),
            ((3, 9, 7), "F.max_pool2d(self.first(x).relu(), 2)", "F.silu(self.each(x))"),
            ((3, 6, 6), "torch.cat([F.avg_pool2d(self.first(x), 2), self.odd(x)[..., ::2, ::2]], 1)"),
            ((3, 9, 7), "self.trimmed(self.back(x).relu())"),
            ((3, 61, 63), "self.flat(self.oblong(x).tanh())"),
            ((3, 16, 8), "self.patches(x).flatten(2).transpose(1, 2).tanh()"),
        ],
        {"convolve", "reduce", "tf32_parts", "product"},
    ),
    "few_channels": (
        LARGE,
        "float32",
        [
            "stem = nn.Conv2d(3, 21, 7, 2, 3)",
            "oblong = nn.Conv2d(3, 3, (1, 5), padding=(0, 2), bias=False)",
            "volume = nn.Conv3d(2, 34, (2, 3, 4), (2, 1, 2), (1, 0, 1))",
            "norm = nn.BatchNorm3d(34)",
            "places = nn.Parameter(torch.randn(37))",
        ],
        [
            ((3, 21, 75), "F.max_pool2d(self.stem(x).relu(), 3, 2, 1)"),
            ((3, 6, 37), "(self.oblong(x) + x).tanh() * self.places"),
            ((2, 5, 7, 9), "F.gelu(self.norm(self.volume(x))).flatten(1)"),
            ((3, 5, 6), "self.oblong(x.transpose(2, 3))"),
        ],
        {"convolve"},
    ),
    "spread_filters": (
        LARGE,
        "float32",
        [
            "each = nn.Conv2d(6, 6, 5, 2, 2, groups=6)",
            "grouped = nn.Conv2d(6, 51, (3, 2), 1, (4, 0), (2, 3), groups=3)",
            "doubling = nn.ConvTranspose3d(10, 18, 3, 2, 1, 1)",
            "sparse = nn.ConvTranspose2d(6, 4, (3, 5), (2, 3), (1, 2), dilation=(2, 1), groups=2)",
            "gaps = nn.ConvTranspose2d(3, 5, (3, 2), (5, 4), (1, 3), (4, 2), dilation=(2, 6), bias=False)",
        ],
        [
            ((6, 35, 19), "F.silu(self.each(x))"),
            ((6, 7, 11), "self.grouped(x)"),
            ((10, 2, 5, 7), "self.doubling(x).tanh()"),
            ((6, 9, 13), "self.sparse(x).relu()"),
            ((3, 6, 9), "self.gaps(x)"),
        ],
        {"convolve"},
    ),
    "strided_norms": (
        LARGE,
        "float32",
        ["norm = nn.LayerNorm(24)"],
        [
            ((5, 7, 9), "x.log_softmax(1) * x"),
            ((24, 3, 11), "self.norm(x.movedim(1, 3)).movedim(3, 1).relu()"),
            ((2, 128, 9), "x / (x.square().mean(2, keepdim=True) + 1e-3).sqrt()"),
        ],
        {"normalise_strided"},
    ),
    "channels_last": (
        LARGE,
        "bfloat16",
        ["narrow = nn.Conv2d(11, 8, 2)", "wide = nn.Conv3d(70, 8, 1)", "point = nn.Conv2d(12, 12, 1)"],
        [
            ((11, 17, 19), "self.narrow(x).relu()"),
            ((70, 3, 5, 9), "self.wide(x).tanh()"),
            ((12, 7, 9), "self.point(x) + x + self.point(F.max_pool2d(x, 3, 1, 1))"),
        ],
        {"channels_last"},
    ),
    "half_products": (
        LARGE,
        "bfloat16",
        [f"{name} = nn.Linear(32, 72)" for name in ("gate", "up")],
        [((32,), "F.gelu(self.up(x))"), ((2, 32), "F.silu(self.gate(x)) * self.up(x)")],
        {"half_product", "gated_half_product"},
    ),
    "decoding": (
        4,
        "bfloat16",
        [
            *(f"{name} = nn.Linear(32, 32, bias=False)" for name in ("gate", "up", "down")),
            "norm = nn.RMSNorm(32, eps=1e-3)",
        ],
        [
            ((32,), "x + self.down(F.silu(self.gate(y := self.norm(x))) * self.up(y))"),
            (
                (1, 9, 16),
                f"{ATTEND}(x[:, 0, :2, None].tanh(), x, x, enable_gqa=True)",
            ),
            (
                (4, 37, 8),
                f"{ATTEND}(x[:, :, :1].tanh(), {KEYS}, {VALUES}, x[:, :1, None, :, 0] > 0, scale=0.7)",
            ),
            ((2, 19, 8), f"{ATTEND}(x[:, :, 3:4], x.tanh(), x, x[:, :, None, :, 1])"),
        ],
        {"gated_projection", "projection", "attend_cache"},
    ),
    # In bf16, luck decides the error of a few dozen values, or of a long running sum.
    "siblings": (
        4,
        "bfloat16",
        [
            *(
                f"{name} = nn.Linear(32, {width})"
                for name, width in {"a": 520, "b": 492, "c": 21, "d": 32}.items()
            ),
            "norm = nn.RMSNorm(32, eps=1e-3)",
        ],
        [
            ((32,), "self.norm(x)", "torch.cat([self.a(x), self.b(x), self.c(x), self.d(x)], 1).cumsum(0)"),
            ((2, 32), "self.a(x).flip(2)[..., :492] * self.b(x).flip(2)"),
        ],
        {"sibling_projections"},
    ),
}
DIRECT = {"few_channels", "spread_filters"}


def problem_for(name, batch=None):
    drafted_for, dtype, members, cases, _ = LAYERS[name]
    cases = [((batch or drafted_for, *shape), *steps) for shape, *steps in cases]
    return problem_of(cases, members, dtype, mode="eval")


def boldest(drafter, name):
    outcome = drafter.draft(problem_for(name), "cuda")
    assert outcome.drafts, outcome.reason
    return outcome.drafts[0 if name in DIRECT else -1]  # the later ones keep the channels last


@pytest.mark.parametrize("name", LAYERS)
def test_library_is_called(drafter, name):
    assert LAYERS[name][-1] <= set(calls(boldest(drafter, name)))


@pytest.mark.parametrize("name", ["attention", "biased_attention", "spread_filters", "strided_norms"])
def test_every_form_is_recognised(drafter, name):
    _, _, _, cases, expected = LAYERS[name]
    kind = min(expected)
    assert sum(call.startswith(kind) for call in calls(boldest(drafter, name))) == len(cases)


def test_gradient_is_read_once_for_both_products_and_its_sum(drafter):
    draft = boldest(drafter, "gradients")
    assert (calls(draft).count("gradient_operands"), draft.source.count(").totals")) == (3, 2)


def test_transposed_convolution_at_a_stride_of_one_is_a_plain_one(drafter):
    assert "conv_transpose2d" not in boldest(drafter, "convolutions").left


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_draft_is_as_accurate_as_the_reference(evaluator, drafter, name):
    draft = boldest(drafter, name)
    candidate = on_a_cpu(draft) if evaluator.target.type == "cpu" else draft.candidate
    result = evaluator.submit(problem_for(name, SMALL), candidate, Options(("eager",))).result()
    assert (result.eligible, result.precision) == (True, "full"), (result.reason, result.problem_flaw)
    assert {"non_contiguous", "other_batch"} <= set(result.badges), result.trials


@pytest.mark.slow
@pytest.mark.nvcc
@pytest.mark.parametrize("name", LAYERS)
def test_draft_builds_on_the_fast_path(judge_on_cpu, drafter, name):
    result = judge_on_cpu(boldest(drafter, name).candidate, problem_for(name, SMALL))
    assert result.verdict == "compiled", result.reason
    assert [build.fallback for build in result.builds] == [None]
