"""Runs the drafter's stages: trace, lower, schedule and write."""

from collections.abc import Iterator
from functools import partial
from statistics import mean

from ...data.problem import Problem
from ...text import shorten
from .buffers import ExternKernel, Repacked
from .codegen.wrapper import write
from .frontend.trace import Trace, trace
from .ir import Buffer
from .lowering.walk import KNOWN, lower
from .outcome import Draft, Outcome, Undraftable
from .plans import Plan, plans_for
from .scheduling.kernels import Step
from .scheduling.schedule import schedule
from .sizes import product, typical

MANY_STEPS = 24  # fewer are launched while the GPU is still busy with earlier work
SMALL_OUTPUT = 1 << 24  # elements, which a GPU writes in about the time of a launch from Python


def draft(problem: Problem, *, cuda: bool) -> Outcome:
    """Returns a problem's drafts, or the reason that there are none.

    This runs the problem's file and seeds torch. `Drafter` keeps that out of the caller's process.
    """
    drafts: dict[str, Draft] = {}
    reasons = []
    try:
        traced = trace(problem, known=KNOWN)
        for plan in plans_for(cuda=cuda):
            try:
                for found in _drafts(problem, traced, plan):
                    drafts.setdefault(found.source, found)
            except Undraftable as error:
                reasons.append(str(error))
    except Undraftable as error:
        return Outcome(reason=str(error))
    except Exception as error:  # a language model can still have its turn
        return Outcome(reason=shorten(f"the drafter failed with {type(error).__name__}: {error}", 300))
    return Outcome(drafts=list(drafts.values()), reason="" if drafts else reasons[0])


def _drafts(problem: Problem, traced: Trace, plan: Plan) -> Iterator[Draft]:
    outputs, writes = lower(traced, plan)
    steps = schedule([*(x for x in outputs if isinstance(x, Buffer)), *writes], plan)
    theirs = [step for step in steps if isinstance(step, ExternKernel)]
    left = list(dict.fromkeys(step.name for step in theirs if not step.arranges))
    if all(isinstance(step, ExternKernel) or isinstance(step.output, Repacked) for step in steps):
        found = f"PyTorch keeps {', '.join(left)}" if left else "it computes nothing"
        raise Undraftable(f"there is nothing to fuse: {found}")
    written = partial(write, problem, traced, steps, outputs, cuda=plan.cuda)
    yield Draft(layout=plan.name, source=written(replays=False), left=left)
    if plan.cuda and not writes and _gains_from_a_graph(problem, steps):
        yield Draft(layout=f"{plan.name}_graph", source=written(replays=True), left=left)


def _gains_from_a_graph(problem: Problem, steps: list[Step]) -> bool:
    """Says whether the GPU would wait for the host to launch the steps, in a model that is called alone.

    A problem with real data is part of a larger model, whose own graph serves better. One with declared
    sizes would need a graph for each.
    """
    if problem.real_data or problem.dimensions or len(steps) < MANY_STEPS:
        return False
    outputs = (step if isinstance(step, ExternKernel) else step.output for step in steps)
    return mean(typical(product(each.shape)) for each in outputs) < SMALL_OUTPUT
