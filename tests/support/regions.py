"""Small modules, and a way to give their regions kernels with no evaluator: each problem is its own."""

from dataclasses import dataclass

from torch import nn

from warpsmith.optimization.examples import Examples
from warpsmith.optimization.optimized import Optimized
from warpsmith.optimization.optimizer import plan_for
from warpsmith.optimization.problems import write_problem
from warpsmith.optimization.report import Report
from warpsmith.optimization.runtime.kernels import Kernel, load_kernel
from warpsmith.optimization.runtime.libraries import Libraries
from warpsmith.optimization.runtime.plan import PlannedForward, new_name
from warpsmith.optimization.survey import Survey


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(16), nn.Linear(16, 24), nn.Linear(24, 16)
        self.dropout = nn.Dropout(0.5)

    def forward(self, x):
        return x + self.dropout(self.down(nn.functional.gelu(self.up(self.norm(x)))))


class Stack(nn.Module):
    def __init__(self, layers=3):
        super().__init__()
        self.layers = nn.Sequential(*(Block() for _ in range(layers)))
        self.eval()

    def forward(self, x):
        return self.layers(x)


@dataclass
class Rehearsal:
    fast: Optimized
    groups: list
    problems: list

    @property
    def counts(self):
        return self.fast.report.kernel_calls, self.fast.report.fallback_calls


def surveyed(module, examples, varying=None, name=None, backward=False):
    return Survey(Examples(module, examples, varying, backward=backward), name or new_name())


def rehearse(
    module,
    examples,
    folder,
    *,
    varying=None,
    depth=0,
    model_new="ModelNew = Model\n",
    mode="compiled",
    backward=False,
    wanted=lambda group: True,
):
    """Gives a kernel to every region `depth` levels below the largest that can have one."""
    survey = surveyed(module, examples, varying, name := new_name(), backward)
    regions = survey.regions
    for _ in range(depth):
        regions = [part for region in regions for part in region.parts or [region]]
    groups = [group for group in survey.groups(regions) if group.signature and wanted(group)]
    recorded = zip(groups, survey.record(groups), strict=True)
    problems = [write_problem(group, recording, "region", folder) for group, recording in recorded]
    kernels = {
        group: Kernel(
            name="region", source=problem.source + model_new, signature=group.signature, device="cpu"
        )
        for group, problem in zip(groups, problems, strict=True)
    }
    for kernel in kernels.values():
        load_kernel(kernel, Libraries({}))
    plan = plan_for(survey, kernels).model_copy(update={"mode": mode})
    report = Report(device="cpu", regions=[], times_ms={"eager": 1}, baseline="eager", chosen="eager")
    return Rehearsal(Optimized.running(PlannedForward(module, plan, name), report), groups, problems)
