"""Writes a schedule out as a candidate: the problem's file, the kernels, and a `ModelNew` that calls them."""

from collections.abc import Iterator
from typing import Any

import sympy
from torch.utils._pytree import tree_unflatten

from ....data.drafts import MARKER, with_reference
from ....data.problem import Problem
from ....text import Code
from ..buffers import ExternKernel, InputBuffer, Repacked, weight_behind
from ..frontend.nodes import arguments_of as node_arguments
from ..frontend.trace import Trace
from ..ir import Buffer
from ..scheduling.kernels import FusedKernel, Kernel, LibraryKernel, Step
from ..sizes import size_code
from .kernels import TEMPLATES, Extension, arguments_of, settings_of

FEW_STEPS = 8  # beyond which `forward` frees each tensor after its last use
EXTREME_TALLIES = {"Exponentials", "Logarithms", "Greatest", "Least"}


def write(
    problem: Problem, trace: Trace, steps: list[Step], outputs: list[Any], *, cuda: bool, replays: bool
) -> str:
    """Returns the source of the candidate that runs `steps`, from a CUDA graph if it `replays`."""
    extension = Extension(trace.dimensions, cuda=cuda)
    forward = _Forward(steps, extension)
    statements = list(forward.statements(kept=outputs))
    results = [Code(forward.code(x)) for x in outputs]
    follows_mode = any(node_arguments(node).get("running_mean") for node in trace.nodes)
    tallies = {step.reduction.tally for step in steps if isinstance(step, FusedKernel) and step.reduction}
    written = TEMPLATES.get_template("draft.py.jinja").render(
        dtype=problem.dtype,
        cuda=cuda,
        replays=replays,
        extension=extension,
        headers=sorted({step.header for step in steps if isinstance(step, LibraryKernel)}),
        finds_extremes=bool(tallies & EXTREME_TALLIES),
        trace=trace,
        training=trace.training if follows_mode else None,
        statements=statements,
        prepares=forward.prepares,
        result=repr(tree_unflatten(results, trace.output_structure)),
    )
    return with_reference(f"{MARKER}\n{written}", problem.source)


class _Forward:
    """Writes the statements of `ModelNew.forward`, and adds the kernels that they call to an extension."""

    def __init__(self, steps: list[Step], extension: Extension) -> None:
        self._steps, self._extension = steps, extension
        made = [buffer for step in steps for buffer in _outputs(step)]
        self._names = {buffer: f"{buffer.name.strip('_')}_{place}" for place, buffer in enumerate(made, 1)}
        self.prepares = False

    def code(self, value: Any) -> str:
        """Returns the Python for a buffer, a size or a constant."""
        if isinstance(value, Buffer):
            return value.name if isinstance(value, InputBuffer) else self._names[value]
        return size_code(value) if isinstance(value, sympy.Expr) else repr(value)

    def statements(self, kept: list[Any]) -> Iterator[str]:
        """Yields the statements for each step.

        In a long model they also free each tensor after its last use, unless it is `kept`.
        """
        last_reader = {read: step for step in self._steps for read in step.sources()}
        for step in self._steps:
            yield f"{', '.join(map(self.code, _outputs(step)))} = {self._value(step)}"
            done = [x for x in dict.fromkeys(step.sources()) if last_reader[x] is step and x in self._names]
            if (freed := [self.code(x) for x in done if x not in kept]) and len(self._steps) > FEW_STEPS:
                yield f"del {', '.join(freed)}"

    def _value(self, step: Step) -> str:
        output = _outputs(step)[0]
        code = (
            step.code.format(*map(self.code, step.arguments))
            if isinstance(step, ExternKernel)
            else self._launch(step)
        )
        is_kept = isinstance(output, Repacked) or (isinstance(output, ExternKernel) and output.is_kept)
        if not (is_kept and (weight := weight_behind(output))):
            return code
        self.prepares = True
        arguments = [repr(self.code(output)), f"lambda: {code}", weight.name, *settings_of(output)]
        return f"self._prepared({', '.join(arguments)})"

    def _launch(self, kernel: Kernel) -> str:
        function = self._extension.add(kernel, self.code(kernel.output), self.code)
        tensors, lists = arguments_of(kernel)
        arguments = [f"[{', '.join(self.code(x) for _, x in tensors)}]", *map(self.code, lists.values())]
        arguments += [*function.dimensions, *settings_of(kernel.output)]
        return f"drafted.{function.name}({', '.join(arguments)})"


def _outputs(step: Step) -> list[Buffer]:
    return [step] if isinstance(step, ExternKernel) else step.outputs
