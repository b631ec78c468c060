"""Words the tools' answers. Each is short, and ends with the next step."""

from collections.abc import Iterator

from ..data.op_profile import Counters, Operator
from ..data.result import Kernel, Result, Verdict
from ..prompts import Task
from ..prompts.selection import main_operators
from ..text import figure, ratio, shorten
from .tuning import Sweep

LISTED_KERNELS, LISTED_VARIANTS, LISTED_FAILURES = 6, 10, 3
NEAR_THE_FLOOR = 0.95
BASELINES = {"eager": "eager", "compile": "torch.compile", "curated": "a tuned kernel"}
LANGUAGES = {"cuda": "CUDA", "triton": "Triton", "cpp": "C++"}


def description(task: Task) -> str:
    problem, survey, target = task.problem, task.survey, task.target
    architecture = f", compute capability {target.architecture}" if target.architecture else ""
    lines = [
        f"Write `ModelNew`, a faster `Model` with your own {LANGUAGES[task.language]} kernels. "
        f"Inputs and weights are {problem.dtype}.",
        f"```python\n{problem.code.strip()}\n```",
        f"Device: {target.name}{architecture}. " + " ".join(f"{k}: {v}." for k, v in survey.limits.items()),
        "Eager runs:",
        *map(_operator_line, main_operators(task)),
    ]
    if problem.backward:
        lines.append("Its gradients are checked, and both passes are timed: `read` the topic `backward`.")
    if survey.inputs:
        lines.append(
            "Inputs: " + "; ".join(f"{each.name} is {each.description}" for each in survey.inputs) + "."
        )
    if ranges := [f"{each.constant} from {each.low} to {each.high}" for each in problem.dimensions]:
        lines.append(
            f"Sizes change from call to call: {'; '.join(ranges)}. Read them from the inputs: "
            "every corner, odd sizes and secret sizes are checked."
        )
    if floor := survey.floor:
        lines.append(
            f"The floor is {figure(floor.ms, 3)} ms: "
            f"{figure(floor.bytes / 1e6, 3)} MB, {figure(floor.flops / 1e9, 3)} GFLOP."
        )
    if survey.flaw:
        lines.append(f"No kernel can be eligible, because the problem is flawed. {survey.flaw}")
    return "\n".join(
        [*lines, "Next: `read` lists the guide's topics. Then write a kernel and `evaluate` it."]
    )


def build(result: Result) -> str:
    if result.verdict in (Verdict.COMPILE_ERROR, Verdict.NO_CODE, Verdict.ERROR) or (
        not result.builds and result.verdict is not Verdict.COMPILED and not result.trials
    ):
        return f"{result.verdict}: {result.reason}"
    seconds = sum(each.seconds for each in result.builds)
    unbuilt = "It called no load_inline as it was imported. Other kernels compile when they first run."
    opening = f"It builds, in {seconds:.1f} s." if result.builds else unbuilt
    return "\n".join([opening, *_build_lines(result), "Next: `evaluate` it."])


def verdict(result: Result, best: Result | None, *, library: bool) -> str:
    """Words a result, beside the `best` one before it."""
    lines = [f"{result.verdict} ({result.id}): {result.reason}", *result.notes, *_build_lines(result)]
    if result.timing:
        lines += [*_timing_lines(result, library), *_error_lines(result), *_kernel_lines(result)]
    if result.eligible and best and best.time_ms:
        change = "This is your best so far" if result.merit < best.merit else "Your best stays"
        lines.append(f"{change}: {best.id} took {figure(best.time_ms)} ms.")
    return "\n".join([*lines, f"Next: {_next_step(result)}"])


def sweep(swept: Sweep) -> str:
    working = [(variant, each) for variant, each in swept.ranking if each.ms]
    failed = [(variant, each) for variant, each in swept.ranking if not each.ms]
    lines = [f"{len(working)} of {len(swept.ranking)} variants passed a quick check. Their rough times:"]
    for variant, each in working[:LISTED_VARIANTS]:
        lines.append(
            f"- {figure(each.ms)} ms: {variant.name}" + " (reduced precision)" * (each.precision == "reduced")
        )
    lines += [
        f"- failed: {variant.name}. {shorten(each.reason, 300)}" for variant, each in failed[:LISTED_FAILURES]
    ]
    return "\n".join(
        [*lines, f"The verdict is for {swept.winner.name}, stored with no TUNE. Set that in your file."]
    )


def profile(result: Result, counters: Counters, trouble: str = "") -> str:
    assert result.profile is not None
    own, peak = result.profile.own_share, result.profile.peak_bytes
    lines = [*_timing_lines(result, library=False), *_kernel_lines(result)]
    lines.append(f"Its own code takes {own:.0%} of the time. Peak memory: {peak / 2**20:,.1f} MiB.")
    for name, values in counters.items():
        lines.append(
            f"Counters of {name}, in per cent: " + ", ".join(f"{what} {x:.0f}" for what, x in values.items())
        )
    if not counters:
        lines.append(
            f"There are no hardware counters. {trouble or 'They need Nsight Compute, beside a local GPU.'}"
        )
    return "\n".join([*lines, "Next: work on what takes longest, and `evaluate` or `tune` it."])


def _operator_line(operator: Operator) -> str:
    time = "" if operator.ms is None else f"{figure(operator.ms, 3)} ms: "
    return f"- {time}{f'{operator.count} × ' * (operator.count > 1)}{operator.call}"


def _build_lines(result: Result) -> Iterator[str]:
    for each in result.builds:
        yield from (f"warning: {text}" for text in each.warnings)
        if each.fallback:
            yield f"It lost the fast build, and took {each.seconds:.0f} s: {each.fallback}"


def _timing_lines(result: Result, library: bool) -> Iterator[str]:
    timing = result.timing
    assert timing is not None
    host = f" (and {figure(timing.host_ms, 3)} ms on the host)" if timing.host_ms is not None else ""
    floor = (
        f", {result.floor_share:.0%} of the floor of {figure(result.floor.ms, 3)} ms" if result.floor else ""
    )
    backward = (
        f" The backward pass takes {figure(timing.backward_ms)} ms of it." if timing.backward_ms else ""
    )
    yield f"Time: {figure(timing.time_ms)} ms{host}{floor}.{backward}"
    yield "Speedup: " + ", ".join(
        f"{ratio(each.speedup, each.tie)} {BASELINES[name]}"
        for name, each in timing.baselines.items()
        if library or name != "curated"
    )
    for shape in result.other_shapes:
        eager = shape.timing.baselines["eager"]
        yield f"At {shape.place}: {figure(shape.timing.time_ms)} ms, {ratio(eager.speedup, eager.tie)} eager."


def _error_lines(result: Result) -> Iterator[str]:
    """Yields the error of the trial that came nearest its limit, and the badges that it missed."""
    measured = [
        each for each in result.trials if each.required and each.rms_error is not None and each.rms_limit
    ]
    if nearest := max(measured, key=lambda each: (each.rms_error or 0) / (each.rms_limit or 1), default=None):
        yield f"Error: {nearest.rms_error:.1e} rms, of {nearest.rms_limit:.1e} allowed, on {nearest.name}."
    if missed := [each.name for each in result.trials if each.outcome == "failed"]:
        yield f"Badges missed: {', '.join(missed)}."


def _kernel_lines(result: Result) -> Iterator[str]:
    def facts(kernel: Kernel) -> str:
        spills = f", {kernel.spilled_bytes} bytes spilled" * bool(kernel.spilled_bytes)
        registers = f", {kernel.registers} registers{spills}" * (kernel.registers is not None)
        return (
            ("yours" if kernel.own else "PyTorch's")
            + f", {kernel.calls} calls" * (kernel.calls > 1)
            + registers
        )

    for kernel in result.profile.kernels[:LISTED_KERNELS] if result.profile else ():
        yield f"- {figure(kernel.ms, 3)} ms: {kernel.name} ({facts(kernel)})"


def _next_step(result: Result) -> str:
    if result.verdict is Verdict.ERROR:
        return "this is the machine's fault, not the kernel's. Try again if it may pass, or tell the user."
    if result.verdict is Verdict.COMPILED:
        return "it needs a GPU to be checked and timed."
    if not result.eligible:
        return "fix that, and `evaluate` again."
    if result.precision == "reduced":
        return "reach full precision, which ranks above any speed at reduced precision."
    if result.hazards:
        return "mend the hazard, so that it is safe in a real model."
    if (result.floor_share or 0) >= NEAR_THE_FLOOR:
        return "it is at the floor, so there is little left to gain."
    return "`profile` it to see what bounds it, or `tune` its constants."
