"""Regions, and calls of a module whose regions have kernels. Each region's own problem is its kernel here."""

import copy
from dataclasses import dataclass

import pytest
import torch
from torch import nn

from warpsmith.optimization.problems import Unsuitable, signature_in

from support.regions import Block, Stack, rehearse, surveyed

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_inductor")]

CALLS = [(torch.ones(2, 5, 16),), (torch.ones(4, 9, 16),)]


def same(rehearsal, module, *args, **kwargs):
    """Checks a call against the module, and returns its kernel calls and fallbacks."""
    kernels, fallbacks = rehearsal.counts
    torch.testing.assert_close(rehearsal.fast(*args, **kwargs), module(*args, **kwargs))
    return rehearsal.counts[0] - kernels, rehearsal.counts[1] - fallbacks


def decode(module):
    for length in [9, *[1] * 20]:
        module(torch.randn(1, length, 16))


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def test_equal_layers_make_one_problem_for_every_size_up_to_the_largest(tmp_path):
    rehearsal = rehearse(module := Stack(), CALLS, tmp_path)
    (group,), (problem,) = rehearsal.groups, rehearsal.problems
    assert list(dict.fromkeys(region.path for region in group.regions)) == [
        "layers.0",
        "layers.1",
        "layers.2",
    ]
    assert [(d.constant, d.low, d.high) for d in problem.dimensions] == [("batch", 1, 4), ("length", 1, 9)]
    assert torch.equal(torch.load(problem.real_data)["weights"]["w0"], module.layers[0].norm.weight)

    for shape in [(3, 7), (1, 1), (4, 1)]:
        assert same(rehearsal, module, torch.randn(*shape, 16)) == (3, 0)
    with pytest.warns(UserWarning, match="in layers.0, its sizes"):
        assert same(rehearsal, module, torch.randn(3, 10, 16)) == (0, 3)
    assert same(rehearsal, module, torch.randn(7, 2, 16).transpose(0, 1)) == (3, 0)


def test_a_repeated_step_gets_a_problem_apart_from_the_prompt(tmp_path):
    rehearsal = rehearse(module := Stack(), decode, tmp_path)
    assert [list(kernel.signature.dimensions) for kernel in rehearsal.fast._forward.plan.kernels] == [
        [],
        ["length"],
    ]
    for length in (1, 5):
        assert same(rehearsal, module, torch.randn(1, length, 16)) == (3, 0)


def test_with_a_kernel_for_the_step_alone_other_steps_still_count_as_fallbacks(tmp_path):
    rehearsal = rehearse(
        module := Stack(), decode, tmp_path, wanted=lambda group: not group.signature.dimensions
    )
    assert [same(rehearsal, module, torch.randn(1, length, 16)) for length in (1, 9)] == [(3, 0), (0, 0)]
    with pytest.warns(UserWarning, match="its sizes"):
        assert same(rehearsal, module, torch.randn(7, 1, 16)) == (0, 3)


def test_a_half_empty_input_is_drawn_at_the_scale_of_its_values(tmp_path):
    cache = torch.cat([torch.randn(2, 51, 16), torch.zeros(2, 49, 16)], 1)
    (problem,) = rehearse(Stack(), (cache,), tmp_path).problems
    (drawn,) = problem.execute().get_inputs()
    assert 0.8 < drawn.std() < 1.2


def test_a_plain_run_serves_a_region_with_no_weights(tmp_path):
    module = nn.Sequential(nn.Tanh(), nn.ReLU())
    rehearsal = rehearse(module, CALLS, tmp_path, model_new="def run(x):\n    return x.tanh().relu()\n")
    assert same(rehearsal, module, torch.randn(3, 7, 16)) == (1, 0)


def test_a_hook_that_is_added_later_runs_and_so_does_a_compiled_caller(tmp_path):
    rehearsal, x = rehearse(module := Stack(), CALLS[0], tmp_path), torch.randn(2, 5, 16)
    torch.testing.assert_close(torch.compile(rehearsal.fast.__call__, backend="eager")(x), module(x))
    assert rehearsal.counts == (3, 0)
    hook = module.layers[1].up.register_forward_hook(lambda _, __, output: 2 * output)
    with hook, pytest.warns(UserWarning, match=r"in layers\.1,"):
        assert same(rehearsal, module, x) == (2, 1)
    assert same(rehearsal, module, x) == (3, 0)


def test_an_edited_problem_no_longer_stands_for_its_region(tmp_path):
    rehearsal = rehearse(Stack(), CALLS[0], tmp_path)
    source = rehearsal.problems[0].source
    assert signature_in(source) == rehearsal.groups[0].signature
    assert signature_in(source.replace("F.gelu", "F.relu")) is None


def test_axes_of_two_inputs_that_move_in_step_are_one_size(tmp_path):
    class Pooling(nn.Module):
        def forward(self, whole, past):
            return whole.sum(0) * past.sum(0)

    module, calls = Pooling(), [(torch.ones(n + 1, 4), torch.ones(n, 4)) for n in (3, 8)]
    rehearsal = rehearse(module, calls, tmp_path)
    assert [(d.low, d.high) for d in rehearsal.problems[0].dimensions] == [(1, 8)]
    assert same(rehearsal, module, torch.randn(6, 4), torch.randn(5, 4)) == (1, 0)
    with pytest.warns(UserWarning, match="in the module, its sizes"):
        assert same(rehearsal, module, torch.randn(7, 4), torch.randn(5, 4)) == (0, 1)


class Strided(nn.Module):
    def __init__(self, restores):
        super().__init__()
        self.first, self.second, self.restores = nn.Conv1d(2, 4, 10, 5), nn.Conv1d(4, 4, 3, 2), restores

    def forward(self, x):
        y = self.second(self.first(x))
        return nn.functional.interpolate(y, x.size(2)) if self.restores else y


@pytest.mark.parametrize("restores", [False, True])
def test_sizes_after_a_stride_follow_from_the_strided_length(tmp_path, restores):
    """The length before the stride does not, so the region that restores it gets no kernel."""
    calls = [(torch.ones(2, 2, 200),), (torch.ones(2, 2, 63),)]
    rehearsal = rehearse(module := Strided(restores), calls, tmp_path, depth=1)
    assert sorted(group.regions[0].path for group in rehearsal.groups) == ["first", "second"]
    for length in (64, 69, 70, 157):
        assert same(rehearsal, module, torch.randn(2, 2, length)) == (2, 0)


class Faint(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.linear, self.scale = nn.Linear(16, 16), nn.Parameter(torch.full([16], scale))

    def forward(self, x):
        return x + self.scale * self.linear(x)


@pytest.mark.parametrize(("scale", "activations"), [(1e-6, 1), (1.0, 1e-9)])
def test_what_vanishes_in_an_untrained_network_flaws_no_problem(tmp_path, on_cpu, scale, activations):
    (problem,) = rehearse(Faint(scale), activations * torch.randn(8, 16), tmp_path).problems
    assert on_cpu.survey(problem, "cpp").flaw is None


def test_varying_widens_a_range_and_what_follows_from_it():
    class Flattening(Stack):
        def forward(self, x):
            return super().forward(x.flatten(0, 1))

    survey = surveyed(Flattening(), CALLS, {1: (1, 100)})
    (group,) = survey.groups(survey.regions)
    assert [(d.low, d.high) for d in group.signature.dimensions.values()] == [(1, 400)]


@pytest.mark.filterwarnings("ignore:PyTorch runs in place")
def test_gradients_autocast_and_other_dtypes_fall_back(tmp_path):
    rehearsal, x = rehearse(module := Stack(), CALLS[0], tmp_path), torch.randn(2, 5, 16)
    with torch.enable_grad():
        ours, theirs = (
            torch.autograd.grad(m(x).sum(), module.layers[0].up.weight) for m in (rehearsal.fast, module)
        )
    torch.testing.assert_close(ours, theirs)
    assert rehearsal.counts == (0, 1)
    with torch.autocast("cpu"):
        assert same(rehearsal, module, x) == (0, 3)
    with torch.inference_mode():
        assert same(rehearsal, module, x) == (3, 0)
    module.train()  # its dropout is on now
    rehearsal.fast(x)
    assert rehearsal.counts == (3, 7)
    rehearsal.fast.eval().double()
    assert not module.training and same(rehearsal, module, x.double()) == (0, 3)


PREPARES_AND_REUSES = """
class ModelNew(Model):
    output = None

    def forward(self, x0):
        if self.output is None:
            self.w2.mul_(2)
            self.output = torch.empty_like(x0)
        hidden = F.linear(F.layer_norm(x0, (16,), self.w0, self.w1), self.w2 / 2, self.w3)
        return self.output.copy_(x0 + F.linear(F.gelu(hidden), self.w4, self.w5))
"""


@pytest.mark.parametrize("mode", ["compiled", "cuda_graphs"])
def test_a_kernel_that_prepares_weights_and_reuses_its_output_follows_changed_weights(tmp_path, mode):
    module, x = Stack(), torch.randn(2, 5, 16)
    before = copy.deepcopy(module.state_dict())
    rehearsal = rehearse(module, CALLS[0], tmp_path, model_new=PREPARES_AND_REUSES, mode=mode)
    first, _ = rehearsal.fast(x), rehearsal.fast(-x)
    torch.testing.assert_close(first, module(x))
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)

    module.layers[1].up.weight.mul_(3)
    assert same(rehearsal, module, x) == (3, 0)
    module.layers[1].up.weight.data += 1  # which PyTorch does not count as a change
    assert same(rehearsal, module, x) == (3, 0)
    rehearsal.fast.load_state_dict(Stack().state_dict())
    assert same(rehearsal, module, x) == (3, 0)
    module.load_state_dict(Stack().state_dict(), assign=True)
    assert same(rehearsal, module, x) == (3, 0)

    twin = copy.deepcopy(rehearsal.fast)
    module.layers[0].up.weight.zero_()
    assert not torch.allclose(twin(x), module(x)) and twin.report.kernel_calls == 3


def test_cuda_graphs_give_outputs_that_last_and_are_recorded_again_for_changed_weights(tmp_path, monkeypatch):
    """A stand-in for a CUDA graph, which writes each call's outputs over the last one's."""
    replays = []

    def replaying(graph, example_inputs, options):
        assert options["triton.cudagraphs"]
        kept = torch.empty(2, 5, 16)

        def replay(*args):
            replays.append(graph)
            return [kept.copy_(*graph.forward(*args))]

        return replay

    monkeypatch.setattr(torch._inductor, "compile", replaying)
    rehearsal, x = rehearse(module := Stack(), CALLS[0], tmp_path, mode="cuda_graphs"), torch.randn(2, 5, 16)
    outputs = [rehearsal.fast(x * scale) for scale in (1, 2, 3)]
    torch.testing.assert_close(outputs, [module(x * scale) for scale in (1, 2, 3)])
    assert len(replays) == 2

    module.layers[2].down.bias.add_(1)
    assert [same(rehearsal, module, x) for _ in range(3)] == [(3, 0)] * 3
    assert len(replays) == 3 and replays[-1] is not replays[0]


def test_keywords_tuples_dataclasses_a_cache_and_a_graph_break(tmp_path):
    @dataclass
    class Output:
        last: torch.Tensor
        views: dict

    class Cached(Stack):
        def forward(self, pair, *, cache, scale=None):
            x = pair[0] + pair[1]
            for number, layer in enumerate(self.layers):
                x = layer(x)
                cache[number].copy_(x.mean(1))
            torch._dynamo.graph_break()
            return Output(x if scale is None else x * scale, {"cache": cache[1:], "first": x[:, 0]})

    module, pair = Cached(), (torch.randn(2, 5, 16), torch.randn(2, 5, 16))
    example = {"pair": pair, "cache": torch.zeros(3, 2, 16), "scale": None}
    rehearsal = rehearse(module, example, tmp_path)
    assert not example["cache"].any()

    caches = torch.zeros(2, 3, 2, 16)
    ours, theirs = rehearsal.fast(pair, cache=caches[0]), module(pair, cache=caches[1])
    torch.testing.assert_close((vars(ours), caches[0]), (vars(theirs), caches[1]))
    assert ours.views["cache"].data_ptr() == caches[0, 1:].data_ptr()
    assert rehearsal.counts[0] >= 3 and rehearsal.counts[1] == 0


def test_the_indices_for_a_write_to_a_cache_are_left_to_inductor():
    class Writer(Block):
        def forward(self, x, cache, filled):
            y = super().forward(x)
            cache.index_copy_(0, torch.arange(2) + filled, y)

    survey = surveyed(Writer().eval(), (torch.randn(2, 16), torch.zeros(5, 16), torch.tensor(1)))
    (region,) = survey.regions
    assert region.operators == ["layer_norm", "linear", "gelu", "linear", "add"]


def test_parts_keep_their_layouts_and_leave_in_place_operators_to_pytorch(tmp_path):
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm, self.relu = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(True)

        def forward(self, x):
            y = self.norm(self.conv(x))
            y += x
            return self.relu(y)

    module = nn.Sequential(Residual(), Residual()).eval().to(memory_format=torch.channels_last)
    x = torch.randn(2, 4, 6, 6).contiguous(memory_format=torch.channels_last)
    for depth, kernels in [(0, 2), (1, 4)]:
        rehearsal = rehearse(module, x, tmp_path, depth=depth)
        assert same(rehearsal, module, x) == (kernels, 0)
        assert rehearsal.fast(x).stride() == module(x).stride()


@pytest.mark.parametrize(
    ("layer", "reason"), [(Block, "draws random numbers"), (lambda: nn.BatchNorm1d(5), "its buffers")]
)
def test_a_region_that_does_more_than_give_outputs_gets_no_problem(tmp_path, layer, reason):
    module = nn.Sequential(layer()).train()
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(Unsuitable, match=reason):
        rehearse(module, torch.randn(2, 5, 16), tmp_path)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate_runs_kernels_at_a_new_length(tmp_path, cache):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    module = LlamaForCausalLM(LlamaConfig(vocab_size=100, num_hidden_layers=2, **sizes)).eval()
    tokens = torch.randint(3, 100, (1, 20))

    def generate(model, length=20):
        return model.generate(tokens[:, :length], max_length=24, min_length=24, cache_implementation=cache)

    rehearsal = rehearse(module, generate, tmp_path)
    assert torch.equal(generate(rehearsal.fast, 7), generate(module, 7))
    assert rehearsal.counts[0] >= 2 * 17 and rehearsal.counts[1] == 0
