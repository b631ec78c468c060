"""Takes a module through `optimize`: survey, select, race, and report."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import nn

from ..backends import open_evaluator
from ..errors import WarpsmithError
from ..evaluator import LocalEvaluator
from ..evaluator.devices.discovery import targets
from ..integration.calls import check_module
from ..store import Store
from ..text import shorten
from ..tracing.models import weights_of
from .examples import Examples
from .optimized import Optimized, check_original
from .progress import Progress
from .race import Race
from .report import Report
from .runtime.kernels import LOADED, Kernel
from .runtime.plan import Plan, new_name
from .selection import Choice, Selection
from .settings import DEFAULT_MIN_SPEEDUP, Settings
from .sourcing import Sourcing
from .stored import libraries_from
from .survey import Group, Survey

CLEAR_SPEEDUP = 1.25  # under which a kernel may lose what it gains to its call, or to Inductor's fusions


def optimize(module: nn.Module, example_inputs: object, varying: object, settings: Settings) -> Optimized:
    check_module(module)
    check_original(module)
    progress, name = Progress(shown=settings.progress), new_name()
    examples = Examples(module, example_inputs, varying, backward=settings.backward)
    device = _device(examples, settings)
    race = Race(examples, name, progress)

    progress.say(f"Tracing {type(module).__name__}")
    try:
        survey = Survey(examples, name)
    except WarpsmithError as error:
        race.notes.append(f"torch.compile cannot trace it. {shorten(' '.join(str(error).split()), 500)}")
        return _finish(race, [], examples, settings)

    choices = _choose(survey, device, settings, progress)
    verified = {choice.group: choice.verified for choice in choices if choice.verified and not choice.reason}
    kept = {group: each.kernel for group, each in verified.items()}
    clear = {group: each.kernel for group, each in verified.items() if each.speedup >= CLEAR_SPEEDUP}
    if settings.min_speedup or not kept:
        race.enter("torch.compile", plan_for(survey, {}))
    if kept:
        race.enter("kernels", plan_for(survey, kept))
    if settings.min_speedup and 0 < len(clear) < len(kept):
        race.enter("the best kernels", plan_for(survey, clear))
    return _finish(race, choices, examples, settings)


def _device(examples: Examples, settings: Settings) -> str:
    """Returns where kernels are judged, which must be the kind of device that the module is on."""
    device = settings.device or str(examples.device)
    if not (settings.server or settings.ray):
        targets(device)
    if device.partition(":")[0] != examples.device.type:
        raise WarpsmithError(f"The module is on {examples.device}: move it and its inputs to {device} first.")
    return settings.device or (examples.device.type if settings.server or settings.ray else device)


def _choose(survey: Survey, device: str, settings: Settings, progress: Progress) -> list[Choice]:
    """Runs the searches. The evaluator is closed after them, so that it takes nothing from the race."""
    if survey.examples.device.type == "cuda":
        torch.cuda.empty_cache()
    with ExitStack() as stack:
        opened = open_evaluator(device, sandbox=settings.sandbox, ray=settings.ray, server=settings.server)
        evaluator, store = stack.enter_context(opened), stack.enter_context(Store(settings.home))
        if isinstance(evaluator, LocalEvaluator):
            local = evaluator
        else:
            local = stack.enter_context(LocalEvaluator(str(survey.examples.device), sandbox=settings.sandbox))
        libraries = partial(libraries_from, local, settings.search.options)
        sourcing = Sourcing(settings, evaluator, store, progress)
        return Selection(survey, sourcing, libraries, settings, progress).choose()


def plan_for(survey: Survey, kernels: Mapping[Group, Kernel]) -> Plan:
    """Returns the plan that runs these kernels, and expects them wherever the survey saw their groups."""
    served = {region for group in kernels for each in group.regions for region in each.walk()}
    places: dict[str, set[str]] = {region.path: set() for group in kernels for region in group.regions}
    structures = {region.structure for group in kernels for region in group.regions}
    for region in (region for each in survey.regions for region in each.walk()):
        if region.path in places and region not in served:
            places[region.path].add(region.form if region.structure in structures else region.structure)
    return Plan(
        mode="compiled",
        backward=survey.examples.backward,
        kernels=sorted(kernels.values(), key=lambda x: len(x.signature.dimensions)),  # the first to fit runs
        places={path: sorted(known) for path, known in places.items()},
        dynamic=survey.examples.dynamic,
    )


def _finish(race: Race, choices: Sequence[Choice], examples: Examples, settings: Settings) -> Optimized:
    """Times the ways, and returns the module run in the fastest. Kernels must win by a margin."""
    times = race.times_ms()
    ranked = sorted(times, key=times.__getitem__)
    chosen = baseline = next(name for name in ranked if not race.ways[name].plan.kernels)
    best = next((name for name in ranked if race.ways[name].plan.kernels), None)
    if best and times[best] * min(settings.min_speedup, DEFAULT_MIN_SPEEDUP) <= times[baseline]:
        chosen = best

    forward = race.ways[chosen]
    running = {kernel.id for kernel in forward.plan.kernels}
    weights = list(weights_of(examples.module).values())
    for choice in choices:
        if choice.verified and not choice.reason and choice.verified.kernel.id not in running:
            outcome = "was no faster" if best else "failed its check"
            choice.reason = f"the whole module {outcome} with {choice.verified.result.id}"
            LOADED[choice.verified.kernel.id].release(weights)
    report = Report(
        device=targets(str(examples.device))[0].name,
        regions=[choice.report() for choice in choices],
        times_ms=times,
        baseline=baseline,
        chosen=chosen,
        error=race.errors[chosen],
        gradient_error=race.gradient_errors[chosen] if examples.backward else None,
        extra_bytes=_extra_bytes(running, weights),
        notes=race.notes,
    )
    return Optimized.running(forward, report)


def _extra_bytes(kernels: set[str], weights: list[torch.Tensor]) -> int:
    """Counts the memory that kernels keep between calls, besides the module's own weights."""
    shared = {x.untyped_storage().data_ptr() for x in weights}
    held = [x.untyped_storage() for kernel in kernels for x in LOADED[kernel].tensors_for(weights)]
    return sum({each.data_ptr(): each.nbytes() for each in held if each.data_ptr() not in shared}.values())
