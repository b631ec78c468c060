"""Measures the curated kernels' forward and backward passes, beside eager, torch.compile and Liger.

python benchmarks/backward.py [--publish leaderboard/results]

It needs `pip install liger-kernel`, and exits 1 if a kernel misses its target. Liger overwrites its inputs,
so the evaluator would refuse it. It is timed here in turn with eager, and compared through eager's time.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from curated import measured, publish
from direct_timing import median_ms
from liger_kernel.transformers import functional as liger
from reporting import require_gpu, run_benchmark
from torch import Tensor, nn
from torch.nn import functional

from warpsmith import Problem, load_problem


def group_norm(norm: nn.GroupNorm, x: Tensor) -> Tensor:
    return liger.liger_group_norm(x, norm.weight, norm.bias, norm.num_channels, norm.num_groups, norm.eps)


def layer_norm_gelu(model: nn.Module, x: Tensor) -> Tensor:
    return functional.gelu(liger.liger_layer_norm(x, model.norm.weight, model.norm.bias, model.norm.eps))


LIGER: dict[str, Callable[..., Tensor | tuple[Tensor, ...]]] = {
    "cross_entropy": lambda _, x, targets: liger.liger_cross_entropy(x, targets, reduction="none"),
    "group_norm": lambda model, x: group_norm(model.gn, x),
    "layer_norm_gelu": layer_norm_gelu,
    "residual_rms_norm": lambda m, x, r: liger.liger_fused_add_rms_norm(x, r, m.norm.weight, m.norm.eps),
    "rms_norm": lambda m, x: liger.liger_rms_norm(x, m.norm.weight, m.norm.eps),
    "swiglu": lambda _, gate, up: liger.liger_swiglu(gate, up),
}
TARGETS = [  # the problem, its dtype and constants, and the least speedup over the best of the three
    ("cross_entropy", "bfloat16", {}, 1.0),
    ("group_norm", "float32", {"batch_size": 28}, 1.0),
    ("layer_norm_gelu", "bfloat16", {}, 1.4),
    ("linear_group_norm_leaky_relu", "float32", {}, 3.0),
    ("residual_rms_norm", "bfloat16", {}, 1.0),
    ("rms_norm", "bfloat16", {}, 1.4),
    ("swiglu", "bfloat16", {}, 1.0),
]
COLUMNS = ("problem", "dtype", "ms", "backward", "vs eager", "vs compile", "vs Liger", "of the floor")


def step_ms(
    forward: Callable[..., Tensor | tuple[Tensor, ...]], model: nn.Module, inputs: list[Tensor]
) -> float:
    def outputs() -> tuple[Tensor, ...]:
        return found if isinstance(found := forward(*inputs), tuple) else (found,)

    leaves = [x for x in (*inputs, *model.parameters()) if x.requires_grad]
    upstream = [torch.randn_like(x) for x in outputs()]
    with torch.autograd.set_multithreading_enabled(False):
        torch.autograd.grad(outputs(), leaves, upstream)  # Triton compiles
        return median_ms(lambda: torch.autograd.grad(outputs(), leaves, upstream))


def liger_over_eager(problem: Problem) -> float:
    """Returns Liger's time as a share of eager's."""
    module, dtype = problem.execute(), getattr(torch, problem.dtype)
    with torch.device("cuda:0"):
        model, inputs = module.Model(*module.get_init_inputs()).to(dtype), module.get_inputs()
    inputs = [x.to(dtype).requires_grad_() if x.is_floating_point() else x for x in inputs]
    eager = step_ms(model, model, inputs)
    return step_ms(partial(LIGER[problem.name], model), model, inputs) / eager


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--publish", type=Path, metavar="DIR", help="write the results there")
    arguments = parser.parse_args()
    require_gpu()
    problems = [
        load_problem(name, size="full", dtype=dtype, constants=constants, backward=True)
        for name, dtype, constants, _ in TARGETS
    ]
    results, missed = measured(problems), []
    print(f"{results[0].environment.device}\n| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for problem, result, (*_, target) in zip(problems, results, TARGETS, strict=True):
        if not (result.eligible and result.speedup and result.timing):
            continue
        speedups = dict(result.speedup)
        if problem.name in LIGER:
            speedups["liger"] = speedups["eager"] * liger_over_eager(problem)
        cells = [
            f"`{problem.name}`",
            problem.dtype,
            *(f"{ms:.3f}" for ms in (result.time_ms, result.timing.backward_ms)),
            *(f"{speedups[name]:.2f}×" if name in speedups else "" for name in ("eager", "compile", "liger")),
            f"{result.floor_share:.0%}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
        missed += [problem.name] * (min(speedups.values()) < target)
    publish(results, arguments.publish, "backward")
    raise SystemExit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    run_benchmark(main)
