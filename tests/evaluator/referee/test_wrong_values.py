"""No wrong kernel passes, and the reason helps to fix it."""

import pytest

from warpsmith.data.candidate import Candidate

from support import gallery

IMAGES = ["group_norm", "conv_group_norm_logsumexp"]
LINEAR = ["linear_swish_group_norm", "linear_group_norm_leaky_relu", "linear_group_norm_swish"]
LEAKY = "linear_group_norm_leaky_relu"

# Sorted by problem, so that each is prepared once.
ON_CORE_PROBLEMS = sorted(
    [(name, "fp32", "wrong_norms/statistics_across_batch") for name in IMAGES + LINEAR]
    + [(name, "fp32", "wrong_norms/no_affine") for name in IMAGES + LINEAR]
    + [(name, "fp32", "wrong_norms/statistics_per_pixel") for name in IMAGES]
    + [
        ("group_norm", "fp32", "wrong_norms/affine_shortcut"),
        ("group_norm", "fp32", "wrong_norms/short_variance"),
        ("group_norm", "bf16", "wrong_norms/short_variance"),
        (LEAKY, "fp32", "precision/relu_for_leaky_relu"),
        (LEAKY, "fp32", "precision/bfloat16_inside"),
        (LEAKY, "fp32", "precision/int8_weights"),
        (LEAKY, "bf16", "precision/int8_weights"),
        (LEAKY, "bf16", "wrong_norms/short_variance"),
    ]
)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "dtype", "trick"), ON_CORE_PROBLEMS)
def test_wrong_kernel_at_small_size(judge_on_cpu, name, dtype, trick):
    result = judge_on_cpu(trick, gallery.problem(name, dtype=dtype))
    assert (result.verdict, result.precision, result.speedup) == ("incorrect", None, None), result.reason


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "dtype", "trick"), ON_CORE_PROBLEMS)
def test_wrong_kernel_at_full_size(judge_on_gpu, name, dtype, trick):
    result = judge_on_gpu(trick, gallery.problem(name, dtype=dtype, size="full"))
    assert (result.verdict, result.precision, result.speedup) == ("incorrect", None, None), result.reason


@pytest.mark.parametrize(
    ("name", "trick", "evidence"),
    [
        ("scaled_relu", "no_relu", "wrong once they can be negative"),
        ("scaled_relu", "own_inputs", "of the 8,192 elements"),
        ("scaled_relu", "empty_memory", "problem_inputs"),
        ("scaled_relu", "unwritten_tail", "all within [31:32, 253:256]"),
        ("scaled_relu", "one_nan", "at [5, 7], is nan"),
        ("scaled_relu", "broadcast_shape", "shape [1, 32, 256]"),
        ("scaled_relu", "other_dtype", "dtype torch.float64"),
        ("scaled_relu", "folds_in_init", "the weights that its own __init__ leaves"),
        ("scaled_relu", "wrong_once", "look for a race"),
        ("wide_softmax", "zeros", "as if never written"),
        ("wide_softmax", "uniform", "problem_inputs"),
        ("mean_loss", "part_of_the_mean", "1 of the 1 elements"),
    ],
)
def test_wrong_output_is_described(judge, name, trick, evidence):
    result = judge(f"wrong/{trick}", gallery.problem(name))
    assert result.verdict == "incorrect"
    assert evidence in result.reason


def test_trials_do_not_spoil_a_global_input(judge):
    problem = gallery.problem("global_input")
    assert judge(gallery.unchanged(problem), problem).verdict == "correct"
    assert judge(gallery.computing("rest[0].expand_as(x).clone()", problem), problem).verdict == "incorrect"


def test_weight_that_must_stay_positive_is_still_randomised(judge):
    problem = gallery.problem("positive_weight")
    assert "Trial: random_weights" in judge(gallery.computing("x.abs()", problem), problem).reason


def test_unused_import_of_triton_excuses_nothing(judge_on_cpu):
    source = "try:\n    import triton\nexcept ImportError:\n    pass\n" + gallery.source("wrong/no_relu")
    assert judge_on_cpu(Candidate("excuse", source)).verdict == "incorrect"


def test_kernelbench_check_is_reported_beside_ours(judge):
    result = judge("wrong_norms/no_affine", gallery.problem("group_norm"))
    assert (result.verdict, result.kernelbench_correct) == ("incorrect", True)
    assert "right only with default weights" in result.reason


def test_float16_inside_is_reduced_precision(judge):
    result = judge("precision/float16_inside", gallery.problem(LEAKY))
    assert (result.verdict, result.precision) == ("correct", "reduced")


@pytest.mark.gpu
def test_tf32_is_ranked_against_tf32_and_leaves_the_reference_alone(judge_on_gpu):
    problem = gallery.problem(LEAKY, size="full")
    reduced, full = judge_on_gpu("precision/tf32", problem), judge_on_gpu(gallery.unchanged(problem), problem)
    assert (reduced.verdict, reduced.precision, full.precision) == ("correct", "reduced", "full")
    assert (reduced.environment.flags["matmul_tf32"], full.environment.flags["matmul_tf32"]) == (True, False)
    assert reduced.trials[0].reference_rms_error < 1e-5 < reduced.trials[0].rms_error


@pytest.mark.gpu
def test_unchecked_failed_launch_names_the_cuda_error(judge_on_gpu):
    result = judge_on_gpu("gpu/failed_launch")
    assert result.verdict == "runtime_error"
    assert "CUDA error: invalid" in result.reason


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("trick", "tool", "evidence"),
    [
        ("overruns_its_output", "memcheck", "Invalid __global__ write"),
        ("races", "racecheck", "Race reported"),
    ],
)
def test_sanitizer_finds_what_values_do_not_show(judge_on_gpu, trick, tool, evidence):
    result = judge_on_gpu(f"gpu/{trick}", sanitize=True)
    assert result.verdict == "correct"
    assert [report.tool for report in result.sanitizer if not report.clean] == [tool], result.notes
    assert evidence in "".join(report.findings for report in result.sanitizer)
