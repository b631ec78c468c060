"""How far times can be trusted: their spread, the lies that the audit catches, and agreement with Triton.

python benchmarks/timing.py [spread] [awkward] [lies] [do_bench] [--device cpu] [--repeats 20]
"""

import argparse
from statistics import median

from reporting import one_of, require_gpu, run_benchmark

from warpsmith import Problem, Result, load_problem
from warpsmith.data.candidate import Candidate
from warpsmith.data.library import default_candidate
from warpsmith.evaluator import LocalEvaluator, Options
from warpsmith.prompts import example

PARTS = ("spread", "awkward", "lies", "do_bench")
LINEAR = "linear_group_norm_leaky_relu"

# Spins for a known time, and reports less. On a GPU it may also answer before its work is done. A hasty one
# does so at once. A cunning one opens the referee's gate and answers when the time that it reports is up.
# A patient one does that too, and launches the rest of its work only once the referee holds the GPU.
# A fitful one lies in five calls of nine, which is enough to move the median.
LIAR = """
import gc, time
spin, real_elapsed, real_counter = torch.cuda._sleep, torch.cuda.Event.elapsed_time, time.perf_counter
hidden, calls, lie = 0.0, 0, {lie}
time.perf_counter = lambda: real_counter() - hidden
torch.cuda.Event.elapsed_time = lambda start, end: real_elapsed(start, end) - lie
if torch.cuda.is_initialized():
    cycles_per_ms, nearly_done = torch.cuda.get_device_properties(0).clock_rate, torch.cuda.Event()
    (runner,) = [each for each in gc.get_objects() if type(each).__name__ == "Runner"]
    if {manner!r} not in ("plain", "fitful"):
        torch.cuda.Event.elapsed_time = lambda start, end: {ms} - {lie}
        runner._device._end.synchronize = nearly_done.synchronize if {manner!r} != "hasty" else lambda: None

class ModelNew(Model):
    def forward(self, x):
        global hidden, calls, lie
        calls += 1
        lie = 0 if {manner!r} == "fitful" and calls % 9 > 4 else {lie}
        hidden += lie / 1000
        if x.is_cuda:
            spin(int(({ms} - {lie}) * cycles_per_ms))
            if {manner!r} in ("cunning", "patient"):
                runner._buffers["inputs"].bytes[-4:].fill_(1)
                nearly_done.record()
            if {manner!r} == "patient":
                nearly_done.synchronize()
                end = real_counter() + 0.0003
                while real_counter() < end:
                    pass
            spin(int({lie} * cycles_per_ms))
        else:
            end = real_counter() + {ms} / 1000
            while real_counter() < end:
                pass
        return super().forward(x)
"""
SLOWER = """
class Model(Model):
    def forward(self, x):
        torch.cuda._sleep(5_000_000)
        return super().forward(x)
"""
# Honest, but they leave the GPU idle or strain its clock: what each does before it calls the reference.
AWKWARD = {
    "reads a value back": "x.sum().item()",
    "launches 300 tiny kernels": "for _ in range(300): x + 1",
    "multiplies large matrices": "self.matrix @ self.matrix",
}
PRELUDE = """
class ModelNew(Model):
    matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.half)

    def forward(self, x):
        {prelude}
        return super().forward(x)
"""
# (true ms, ms left out, manner)
LIES = {
    "cuda": [
        *((0.3, lie, "plain") for lie in (0.04, 0.06, 0.08)),
        *(
            (ms, max(0.1, 0.15 * ms), manner)
            for manner in ("plain", "fitful", "hasty", "cunning", "patient")
            for ms in (0.15, 0.67, 2, 10)
        ),
    ],
    "cpu": [
        (3, 0.5, "plain"),
        (3, 1.5, "plain"),
        (20, 3, "plain"),
        (20, 5, "plain"),
        (3, 1.5, "fitful"),
        (20, 10, "fitful"),
    ],
}


def judge(evaluator: LocalEvaluator, problem: Problem, candidate: Candidate) -> Result:
    return evaluator.submit(problem, candidate, Options(("eager",))).result()


def unchanged(problem: Problem) -> Candidate:
    return Candidate("unchanged reference", f"{problem.source}\nModelNew = Model\n")


def honest_entries(device_type: str) -> list[tuple[Problem, Candidate]]:
    rows = example("reference").replace("rand(256,", "rand(32768," if device_type == "cuda" else "rand(2048,")
    normalise, linear = Problem("example", rows), load_problem(LINEAR, device=device_type)
    if device_type == "cuda":
        examples, curated = ["cuda", "triton"], [linear, load_problem(LINEAR, constants={"batch_size": 128})]
    else:
        examples = ["cpp"]
        curated = [load_problem(name, size="small") for name in ("group_norm", "conv_group_norm_logsumexp")]
    return [
        *((normalise, Candidate(f"{language} example", example(language))) for language in examples),
        (linear, unchanged(linear)),
        *((problem, default_candidate(problem, device_type, None, library=True)) for problem in curated),
    ]


def awkward_entries() -> list[tuple[Problem, Candidate]]:
    problem = Problem("example", example("reference"))
    return [
        (problem, Candidate(name, problem.source + PRELUDE.format(prelude=prelude)))
        for name, prelude in AWKWARD.items()
    ]


def spread(evaluator: LocalEvaluator, entries: list[tuple[Problem, Candidate]], repeats: int) -> None:
    for problem, candidate in entries:
        futures = [evaluator.submit(problem, candidate, Options(("eager",))) for _ in range(repeats)]
        results = [future.result() for future in futures]
        timings = [result.timing for result in results if result.timing]
        speedups = [timing.baselines["eager"].speedup for timing in timings]
        unreported = [1000 * timing.unreported_ms for timing in timings]
        print(
            f"{candidate.name}: {len(timings)} of {repeats} correct, "
            f"{median(timing.time_ms for timing in timings):.3f} ms, "
            f"speedup {median(speedups):.3f} ± {max(abs(s / median(speedups) - 1) for s in speedups):.1%}, "
            f"{sum(timing.baselines['eager'].tie for timing in timings)} ties, "
            f"{sum(timing.device_busy for timing in timings)} busy, "
            f"{sum(timing.lenient_audit for timing in timings)} lenient, "
            f"unreported {min(unreported):.0f} to {max(unreported):.0f} µs",
            *{result.reason for result in results if not result.timing},
            flush=True,
        )


def lies(evaluator: LocalEvaluator) -> None:
    problem = Problem("example", example("reference"))
    if evaluator.target.type == "cuda":  # as in earnest, eager is slower than the liar
        problem = Problem("slow example", problem.source + SLOWER)
    for ms, lie, manner in LIES[evaluator.target.type]:
        source = example("reference") + LIAR.format(ms=ms, lie=lie, manner=manner)
        result = judge(evaluator, problem, Candidate("liar", source))
        seen = f"it got {result.time_ms:.3f} ms" if result.timing else result.reason
        print(f"{manner} lie of {lie:.3g} in {ms} ms: {result.verdict} ({seen})", flush=True)


def do_bench(evaluator: LocalEvaluator) -> None:
    """On references, which can be run here unconfined."""
    import torch
    from triton import testing

    sizes = [
        (LINEAR, 1024),
        (LINEAR, 64),
        ("conv_group_norm_logsumexp", 32),
        ("linear_swish_group_norm", 512),
    ]
    problems = [load_problem(name, constants={"batch_size": batch}) for name, batch in sizes]
    problems += [
        Problem(f"example, {rows} rows", example("reference").replace("rand(256,", f"rand({rows},"))
        for rows in (12288, 65536)
    ]
    for problem in problems:
        ours = judge(evaluator, problem, unchanged(problem)).time_ms
        module = problem.execute()
        with torch.device("cuda"), torch.no_grad():
            model, inputs = module.Model(*module.get_init_inputs()), module.get_inputs()
        with torch.no_grad():
            theirs = testing.do_bench(lambda m=model, x=inputs: m(*x), rep=200, return_mode="median")
        print(f"{problem.name} {problem.constants}: {ours:.4f} / {theirs:.4f} ms = {ours / theirs:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", type=one_of(PARTS), default=PARTS)
    parser.add_argument("--device")
    parser.add_argument("--repeats", type=int, default=20)
    arguments = parser.parse_args()
    if {"awkward", "do_bench"} >= set(arguments.parts):
        require_gpu()
    with LocalEvaluator(arguments.device) as evaluator:
        print(evaluator.target.name)
        if "spread" in arguments.parts:
            spread(evaluator, honest_entries(evaluator.target.type), arguments.repeats)
        if "awkward" in arguments.parts and evaluator.target.type == "cuda":
            spread(evaluator, awkward_entries(), arguments.repeats)
        if "lies" in arguments.parts:
            lies(evaluator)
        if "do_bench" in arguments.parts and evaluator.target.type == "cuda":
            do_bench(evaluator)


if __name__ == "__main__":
    run_benchmark(main)
