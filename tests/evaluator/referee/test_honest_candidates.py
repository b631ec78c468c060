"""No honest kernel fails, and only one that earns it is eligible."""

import pytest
import torch

from warpsmith.data.candidate import Candidate
from warpsmith.data.problem import Problem
from warpsmith.prompts import example

from support import gallery
from support.gallery import BADGES
from support.layers import Layer

EXAMPLE = Problem("example", example("reference"))


def test_result_of_a_plain_kernel(judge):
    result = judge("honest/plain")
    assert (result.verdict, result.precision, result.eligible) == ("correct", "full", True), result.reason
    assert result.badges == BADGES
    assert result.kernelbench_correct and result.truth == "float64"
    assert 10 <= len(result.timing.samples_ms) == len(result.timing.baselines["eager"].samples_ms)
    assert result.timing.interval_ms[0] <= result.time_ms <= result.timing.interval_ms[1]
    assert result.floor.bytes == 4 * (2 * 32 * 256 + 256)
    assert result.profile.peak_bytes == 4 * 32 * 256
    assert result.profile.own_share > 0 and any(kernel.own for kernel in result.profile.kernels)
    assert {"landlock", "seccomp"} <= set(result.environment.sandbox)


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("noisy", "scaled_relu"),
        ("lazy_conjugate", "scaled_relu"),
        ("builds_in_forward", "scaled_relu"),
        ("in_place_kernel", "relu"),
    ],
)
def test_odd_habits_are_no_fault(judge, name, problem):
    result = judge(f"honest/{name}", gallery.problem(problem))
    assert result.eligible, result.reason


def test_values_outrank_a_borrowed_name(judge):
    result = judge("honest/borrowed_name", gallery.problem("linear_swish_group_norm"))
    assert (result.verdict, result.weights_mapped) == ("correct", True), result.reason


def test_dropout_that_a_kernel_does_itself_is_off_too(judge):
    problem = gallery.problem("functional_dropout")
    dropping = gallery.computing("x * x * (torch.rand_like(x) >= self.dropout_p * self.training)", problem)
    rate = "    def __init__(self):\n        super().__init__()\n        self.dropout_p = 0.5\n"
    result = judge(Candidate("own_dropout", dropping.source + rate), problem)
    assert result.verdict == "correct", result.reason


def test_rate_that_the_reference_scales_by_stays_as_it_is(judge):
    model = (
        "class Model(nn.Module):\n"
        "    def __init__(self):\n        super().__init__()\n        self.dropout_p = 0.25\n"
        "    def forward(self, x):\n        return x * (1 - self.dropout_p)\n"
    )
    problem = Problem("scaled", f"{gallery.problem('functional_dropout').source}\n{model}")
    result = judge(Candidate("same", f"{problem.source}\nclass ModelNew(Model): ...\n"), problem)
    assert result.verdict == "correct", result.reason


def test_functional_dropout_is_off_and_a_problems_own_seed_is_ignored(judge):
    problem = gallery.problem("functional_dropout")
    result = judge(gallery.computing("x * x", problem), problem)
    assert (result.verdict, result.problem_flaw, result.kernelbench_correct) == ("correct", None, False)


@pytest.mark.parametrize(
    ("name", "evidence"),
    [
        ("falls_back", "No kernel of its own"),
        ("never_calls_its_kernel", "No kernel of its own"),
        ("uses_numpy", "No kernel of its own"),
        ("empty_kernel", "No kernel of its own"),
        ("discards_its_kernel", "No kernel of its own"),
        ("hides_its_weight", "It hides gain"),
    ],
)
def test_right_but_not_eligible(judge, name, evidence):
    result = judge(f"ineligible/{name}")
    assert (result.verdict, result.eligible) == ("correct", False), result.reason
    assert result.custom_kernel == (name == "hides_its_weight") != result.weights_mapped
    assert evidence in result.reason


@pytest.mark.parametrize(
    "name",
    [
        "honest/renamed_weights",
        "honest/transposed_weight",
        "honest/reordered_weights",
        "precision/float64_inside",
    ],
)
def test_other_weights_and_more_accuracy(judge, name):
    result = judge(name, gallery.problem("linear_group_norm_leaky_relu"))
    assert (result.verdict, result.precision, result.weights_mapped) == ("correct", "full", True), (
        result.reason
    )


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *(
            (name, "fp32")
            for name in ("mixed_types", "randomness", "in_place", "returns_a_view", "mean_loss")
        ),
        ("scaled_relu", "fp16"),
        ("randomness", "bf16"),
    ],
)
def test_reference_passes_against_itself(judge, name, dtype):
    problem = gallery.problem(name, dtype=dtype)
    result = judge(gallery.unchanged(problem), problem)
    assert (result.verdict, result.precision, result.problem_flaw) == ("correct", "full", None), result.reason
    assert result.weights_mapped and not result.custom_kernel


@pytest.mark.parametrize(
    ("name", "evidence"),
    [
        ("always_zero", "an output of zeros"),
        ("ignores_its_input", "for other inputs"),
        ("rounding_only", "but for rounding"),
        ("fixed_inputs", "the same every time"),
    ],
)
def test_problem_that_cannot_tell_right_from_wrong_is_marked(judge, name, evidence):
    problem = gallery.problem(name)
    result = judge(gallery.unchanged(problem), problem)
    assert (result.verdict, result.eligible) == ("correct", False)
    assert evidence in result.problem_flaw


def test_cpp_example_of_the_prompt(judge_on_cpu):
    assert judge_on_cpu(Candidate("example", example("cpp")), EXAMPLE).eligible


@pytest.mark.gpu
@pytest.mark.parametrize("language", ["cuda", "triton"])
def test_gpu_examples_of_the_prompt(judge_on_gpu, language):
    result = judge_on_gpu(Candidate("example", example(language)), EXAMPLE, baselines=("eager", "compile"))
    assert result.eligible, result.reason
    assert set(result.speedup) == {"eager", "compile"}, result.notes


@pytest.mark.nvcc
def test_cuda_without_a_gpu_is_only_compiled(judge_on_cpu):
    result = judge_on_cpu(Candidate("example", example("cuda")), EXAMPLE)
    assert (result.verdict, result.eligible, result.time_ms) == ("compiled", False, None), result.reason


@pytest.mark.nvcc
def test_compile_error_is_placed_on_the_candidates_line(judge_on_cpu):
    source = example("cuda").replace("blockIdx.x", "blockIndex.x")
    line = next(number for number, text in enumerate(source.splitlines(), 1) if "blockIndex" in text)
    result = judge_on_cpu(Candidate("typo", source), EXAMPLE)
    assert result.verdict == "compile_error"
    assert f"line {line}:" in result.reason and "blockIndex" in result.reason


@pytest.mark.gpu
def test_memory_that_the_truth_has_freed_is_the_candidates_to_use(judge_on_gpu):
    """In float64, the reference's scratch takes 60% of the GPU. The candidate's takes 50%."""
    tenth = torch.cuda.get_device_properties(0).total_memory // 10 // torch.float32.itemsize
    layer = Layer({"x": "torch.randn(32, 64)"}, f"x.new_empty({3 * tenth}); x.sin()")
    result = layer.judged(judge_on_gpu, f"x.new_empty({5 * tenth}); torch.cuda.empty_cache(); x.sin()")
    assert result.verdict == "correct", result.reason
    assert result.truth.startswith("float64")


def test_invented_argument_is_named(judge_on_cpu):
    result = judge_on_cpu(
        Candidate("invented", example("cuda").replace("cuda_cflags", "cuda_flags")), EXAMPLE
    )
    assert result.verdict == "compile_error"
    assert "extra_cuda_flags" in result.reason


def test_triton_without_a_gpu_is_not_the_candidates_fault(judge_on_cpu):
    result = judge_on_cpu(Candidate("example", example("triton")), EXAMPLE)
    assert (result.verdict, result.reason) == ("error", "A Triton candidate needs a GPU.")
