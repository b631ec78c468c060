"""Each input is varied within its role, so a delicate one hides no fault and fails no honest kernel."""

from dataclasses import replace

import pytest

from warpsmith import WarpsmithError

from support.layers import Layer

X = "torch.rand(16, 32)"
CAUSAL = "torch.full((32, 32), -torch.inf).triu(1)"
SCORES = Layer({"x": "torch.rand(4, 32, 32)", "bias": CAUSAL}, "(F.elu(x) + bias).softmax(-1)")
POOLING = Layer(
    {"x": "torch.randn(8, 24, 16)", "keep": "(torch.rand(8, 24) < 0.7).float()"},
    "(x * keep[..., None]).sum(1) / keep.sum(1, True).clamp(min=1)",
)
COUNTING = "k = keep != 0; torch.where(k[..., None], x, 0).sum(1) / k.sum(1, True).clamp(min=1)"
APPEND = Layer(
    {"cache": "torch.randn(4, 12, 16)", "new": "torch.randn(4, 16)"}, "cache[:, 5] = new; cache.sum(1)"
)
APPENDED_SUM = "total = cache.sum(1) - cache[:, 5] + new"

# A layer, the roles of its inputs, an honest rewrite, and wrong ones.
LAYERS = {
    "additive mask": (
        SCORES,
        ["free", "additive_mask"],
        "F.elu(x).masked_fill(bias < 0, -torch.inf).softmax(-1)",
        ["(x + bias).softmax(-1)", f"(F.elu(x) + {CAUSAL}.to(x.device)).softmax(-1)"],
    ),
    "variance": (
        Layer({"x": X, "var": "torch.rand(32) + 1"}, "(x / (var + 1e-5).sqrt()).abs()"),
        ["free", "positive"],
        "x.abs() * (var + 1e-5).rsqrt()",
        ["x / (var + 1e-5).sqrt()", "(x / var.sqrt()).abs()"],
    ),
    "chances": (
        Layer({"p": X, "x": X}, "F.binary_cross_entropy(p, torch.sigmoid(x.relu()), reduction='none')"),
        ["bounded", "free"],
        "y = torch.sigmoid(x.relu()); -(y * p.log() + (1 - y) * (-p).log1p())",
        ["F.binary_cross_entropy(p, torch.sigmoid(x), reduction='none')"],
    ),
    "soft labels": (
        Layer({"x": X, "p": f"{X}.softmax(-1)"}, "F.cross_entropy(x.relu(), p, reduction='none')"),
        ["free", "probabilities"],
        "x = x.relu().double(); (x.logsumexp(-1) - (x * p).sum(-1)).float()",
        ["F.cross_entropy(x, p, reduction='none')"],
    ),
    "0/1 mask": (POOLING, ["free", "mask"], COUNTING, ["x.mean(1)"]),
    "mask of ones": (
        replace(POOLING, inputs=POOLING.inputs | {"keep": "torch.ones(8, 24, dtype=torch.int64)"}),
        ["free", "mask"],
        COUNTING,
        ["x.mean(1)"],
    ),
    "state of zeros": (
        Layer(
            {"x": X, "state": "torch.zeros(16, 32)"},
            "x + 0.01 * self.decay * state",
            "self.decay = torch.ones(32)",
        ),
        ["free", "free"],
        "torch.addcmul(x, self.decay, state, value=0.01)",
        ["x.clone()", "x + 0.01 * state"],
    ),
    "positions": (
        Layer({"x": X, "at": "torch.arange(16)"}, "x + self.table(at)", "self.table = nn.Embedding(16, 32)"),
        ["free", "index"],
        "x + self.table.weight[at]",
        ["x + self.table.weight"],
    ),
    "length": (
        Layer({"x": X, "n": "torch.full((16, 1), 32)"}, "x * (torch.arange(32, device=x.device) < n)"),
        ["free", "index"],
        "x.masked_fill(torch.arange(32, device=x.device) >= n, 0)",
        ["x.clone()"],
    ),
    "boundaries": (
        Layer({"x": X, "edges": "torch.rand(16).sort().values"}, "torch.bucketize(x, edges)"),
        ["free", "free"],
        "(x[..., None] > edges).sum(-1)",
        ["torch.bucketize(x.abs(), edges)"],
    ),
    "cache": (
        APPEND,
        ["free", "free"],
        f"{APPENDED_SUM}; cache[:, 5].copy_(new); total",
        [f"{APPENDED_SUM}; total", f"{APPENDED_SUM}; cache.zero_(); cache[:, 5] = new; total"],
    ),
    "a small step": (
        Layer({"p": X, "g": X, "m": X}, "m.lerp_(g, 0.1); p.add_(m, alpha=-1e-4); p"),
        ["free"] * 3,
        "m.mul_(0.9).add_(0.1 * g); p.sub_(m / 1e4); p",
        ["m.lerp_(g, 0.1); p", "m.lerp_(g, 0.1); p.add_(m, alpha=1e-4); p"],
    ),
    "a first small step": (
        Layer({"p": X, "g": X, "m": f"{X} * 0"}, "m.mul_(0.9).add_(g); p.add_(m, alpha=-1e-4); p"),
        ["free"] * 3,
        "m.copy_(0.9 * m + g); p.sub_(m / 1e4); p",
        ["m.mul_(0.9).add_(g); p"],
    ),
    "flag": (
        Layer({"x": X, "flag": "torch.tensor(True)"}, "x.relu() if flag else x.tanh()"),
        ["free", "mask"],
        "torch.where(flag, x.relu(), x.tanh())",
        ["x.relu()", "x.clone() if flag else x.tanh()"],
    ),
    "zero points": (
        Layer({"x": X}, "x * (3 - self.zero)", "self.zero = torch.zeros(32, dtype=torch.int8)"),
        ["free"],
        "3 * x - x * self.zero",
        ["3 * x"],
    ),
    "noise under an argmax": (
        Layer({"x": X, "u": f"{X} * 0.98 + 0.01"}, "(x - (-u.log()).log()).argmax(-1)"),
        ["free", "bounded"],
        "(x.exp() / -u.log()).argmax(-1)",
        ["x.argmax(-1)"],
    ),
    "segments": (
        Layer({"x": X, "ids": "torch.arange(16) // 4"}, "x.new_zeros(4, 32).index_add(0, ids, x)"),
        ["free", "index"],
        "torch.segment_reduce(x, 'sum', lengths=ids.bincount(minlength=4))",
        ["x.view(4, 4, 32).sum(1)"],
    ),
    "complex table": (
        Layer({"x": X, "turns": "torch.polar(torch.ones(32), torch.arange(32.0))"}, "(x * turns).imag"),
        ["free", "free"],
        "x * turns.imag",
        ["x * torch.arange(32, device=x.device).sin()"],
    ),
    "slope": (
        Layer({"x": X}, "self.act(x)", "self.act = nn.PReLU()"),
        ["free"],
        "torch.where(x > 0, x, x * self.act.weight)",
        ["F.leaky_relu(x, 0.25)"],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_honest_kernel_passes_and_wrong_ones_fail(judge, name):
    layer, roles, honest, faults = LAYERS[name]
    result = layer.judged(judge, honest)
    assert (result.verdict, result.precision, result.problem_flaw) == ("correct", "full", None), result.reason
    assert [(each.role, each.varied) for each in result.inputs] == [(role, True) for role in roles]
    assert all(trial.outcome == "passed" for trial in result.trials if trial.required), result.notes
    for fault in faults:
        wrong = layer.judged(judge, fault)
        assert wrong.verdict == "incorrect", (fault, wrong.reason)


def test_updated_input_is_named(judge_on_cpu):
    result = APPEND.judged(judge_on_cpu, f"{APPENDED_SUM}; total")
    assert "of the input cache are wrong" in result.reason and "[:, 5:6, :]" in result.reason


def test_mask_that_cannot_be_redrawn_is_reported_as_not_varied(judge_on_cpu):
    layer = Layer({"x": "torch.rand(16, 2)", "keep": "torch.tensor([True, False])"}, "x.exp() * keep")
    assert "No trial varied keep beyond what get_inputs() gives." in layer.judged(judge_on_cpu).notes


def test_declared_role_overrides_the_inference_and_is_reported(judge_on_cpu):
    ignoring = f"(F.elu(x) + {CAUSAL}).softmax(-1)"
    assert "The trial changed bias" in SCORES.judged(judge_on_cpu, ignoring).reason
    result = replace(SCORES, header='INPUTS = {"bias": "fixed"}').judged(judge_on_cpu, ignoring)
    assert (result.verdict, result.problem_flaw) == ("correct", None), result.reason
    assert [(each.name, each.declared, each.varied) for each in result.inputs][1] == ("bias", True, False)
    assert "No trial varied bias beyond what get_inputs() gives." in result.notes


@pytest.mark.parametrize(("form", "verdict"), [("'positive'", "correct"), ("(-200, 200)", "incorrect")])
def test_declared_range_is_kept_and_reached(judge_on_cpu, form, verdict):
    layer = Layer({"x": X}, "F.softplus(x.abs())", header=f"INPUTS = {{'x': {form}}}")
    naive = "x.exp().log1p()" if verdict == "correct" else "x.abs().exp().log1p()"
    assert layer.judged(judge_on_cpu, naive).verdict == verdict


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ("{'y': 'free'}", "none of forward's tensors, which are x, at"),
        ("{'x': 'postive'}", "'postive' must be one of 'free', 'positive'"),
        ("{'x': (1, 0)}", "a range, as"),
        ("{'x': 'negative'}", r"get_inputs\(\) gives it 0\.\d+"),
        ("{'x': 'probabilities'}", "rows do not sum to 1"),
        ("{'at': (0, 500)}", "fails on some of what its INPUTS allows for at"),
        ("{'at': 'positive'}", "int64 cannot be positive"),
        ("{'at': {'role': 'index', 'range': (0, 3)}}", "gives it 4"),
    ],
)
def test_bad_declaration_is_named(on_cpu, declaration, message):
    layer = replace(LAYERS["positions"][0], header=f"INPUTS = {declaration}")
    with pytest.raises(WarpsmithError, match=message):
        on_cpu.audit(layer.problem)


def test_older_problems_may_use_the_name_for_something_else(on_cpu):
    layer = Layer({"x": "torch.rand(4, INPUTS['width'])"}, "x * x", header="INPUTS = {'width': 32}")
    assert on_cpu.audit(layer.problem) is None


@pytest.mark.parametrize(
    ("layer", "evidence"),
    [
        (
            Layer(
                {"x": X, "at": "torch.zeros(16).long()"},
                "x + self.table(at)",
                "self.table = nn.Embedding(1, 32)",
            ),
            "Its input at is the same in every trial, so a kernel may ignore it. Say what it may hold",
        ),
        (Layer({"x": X, "y": X}, "x.tanh() + 2e-5 * y.sin()"), "ignores the input y"),
        (
            Layer({"x": X}, "x * x + (1e-9 - (self.one - 1).abs()).sqrt()", "self.one = torch.ones(32)"),
            "So a kernel may ignore one",
        ),
    ],
)
def test_problem_that_could_pass_a_wrong_kernel_is_marked(evaluator, layer, evidence):
    assert evidence in evaluator.audit(layer.problem)


@pytest.mark.parametrize(
    "layer",
    [
        Layer({"x": X, "past": "torch.zeros(16, 0)"}, "torch.cat([past, x * x], 1)"),
        Layer({"x": X}, "x.bfloat16()"),
        Layer({"x": X, "keys": f"{X}.to(torch.float8_e4m3fn)"}, "x * keys.to(x.dtype)", dtype="bfloat16"),
        Layer({"x": X, "packed": "torch.randint(9, (32,)).to(torch.uint32)"}, "x * packed.float()"),
        Layer({"x": "torch.randn(8, 16)"}, "x[x.sigmoid() > 0.6].square().sum()", dtype="bfloat16"),
        Layer(
            {"x": X, "at": "torch.arange(16)[:, None] < 4", "image": "torch.rand(4, 32)"},
            "x.masked_scatter(at, image)",
            header="INPUTS = {'at': 'fixed'}",
        ),
    ],
    ids=["empty", "cast", "fp8", "uint32", "shape from values", "image tokens"],
)
def test_odd_inputs_are_no_flaw(judge, layer):
    result = layer.judged(judge)
    assert (result.verdict, result.problem_flaw) == ("correct", None), result.reason


def test_lengths_stay_within_a_varying_size(judge_on_cpu):
    header = "n = 12\nVARYING = {'constant': 'n', 'range': (1, 16)}"
    inputs = {"x": "torch.rand(4, n)", "lengths": "torch.full((4, 1), n)"}
    layer = Layer(inputs, "(x * (torch.arange(x.shape[1]) < lengths)).sum(1)", header=header)
    result = layer.judged(judge_on_cpu, "x.cumsum(1).gather(1, lengths - 1)[:, 0]")
    assert (result.verdict, result.problem_flaw) == ("correct", None), result.reason


def test_skipped_trials_and_plain_inputs_are_in_the_notes(judge_on_cpu):
    layer = Layer({"x": X, "power": "2.5"}, "x.exp() / x.exp().sum(-1, True) * power")
    notes = layer.judged(judge_on_cpu).notes
    assert "It was not checked on large_mean, extreme_scale, large_values. The reference gives NaN." in notes
    assert "No trial varied power beyond what get_inputs() gives." in notes
