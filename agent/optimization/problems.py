"""Writes a group of regions as an ordinary problem file, with its real weights and inputs beside it."""

import hashlib
import io
import math
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import torch
from pydantic import ValidationError

from ..data.loading import read_problem
from ..data.overrides import literal_constants
from ..data.problem import Problem
from ..data.writing import write_files
from ..errors import WarpsmithError
from ..integration.calls import generators_kept, random_state
from ..text import digest
from ..tracing.codegen import constructor_lines, input_like
from .graph.nodes import is_from_a_pass
from .graph.signature import Signature
from .survey import Group, Recording, Tensors

FORMAT = 1
VANISHING = 0.1  # an input's largest value, under which it is drawn at a larger scale
MOST_CALL_BYTES = 1 << 30  # of real inputs, to be worth writing out
FILE = '''\
"""A region of a model, as torch.compile traced it."""

{imports}import torch
import torch.nn.functional as F
from torch import nn

{constants}


class Model(nn.Module):
{constructor}

    def forward(self, {arguments}):
{forward}


def get_inputs():
    return [
{inputs}
    ]


def get_init_inputs():
    return []
'''
REGION = "\n\n# How `optimize` knows the regions that this stands for. A kernel does not need it.\nREGION = "


class Unsuitable(Exception):
    """Raised when no problem can stand for a group. Its message is worded to follow "because"."""


def write_problem(group: Group, recording: Recording, name: str, folder: Path) -> Problem:
    """Writes the problem in a folder of its own under `folder`. It may narrow the group's ranges."""
    if not recording.calls:
        raise Unsuitable("the examples did not reach it again")
    weights = {f"w{at}": x.detach() for at, x in enumerate(recording.weights)}
    calls = [call for call in recording.calls.values() if sum(x.nbytes for x in call) <= MOST_CALL_BYTES]
    data = _saved(weights, calls)
    data_name = f"{hashlib.sha256(data).hexdigest()[:16]}.pt"
    dtype = group.regions[0].dtype

    draft = Problem(name, _source(group, recording, weights, data_name))
    _check_pure(draft, weights, next(iter(recording.calls.values())))
    _narrow(group, draft, dtype)
    source = _source(group, recording, weights, data_name)
    place = folder / Problem(name, source).id
    write_files({place / data_name: data, place / f"{name}.py": source})
    return read_problem(place / f"{name}.py", size="full", dtype=str(dtype).removeprefix("torch."))


def signature_in(source: str) -> Signature | None:
    """Returns the signature of a region's problem, or None if it is another problem or has been edited."""
    text, found, _ = source.partition(REGION)
    match literal_constants(source).get("REGION") if found else None:
        case {"format": version, "text": hashed, **fields} if (version, hashed) == (FORMAT, _hash(text)):
            with suppress(ValidationError):
                return Signature.model_validate(fields)
    return None


def _hash(text: str) -> str:
    return digest(text)[:12]


def _source(group: Group, recording: Recording, weights: Mapping[str, torch.Tensor], data_name: str) -> str:
    region, signature = group.regions[0], group.signature
    assert signature is not None
    shapes, _, numbers = signature.layout()
    arguments = [region.names[node] for node in region.inputs]
    reads = [f"{key} = {arguments[d.input]}.size({d.axis})" for key, d in signature.dimensions.items()]
    forward = "\n".join([*reads, *region.statements(lambda _: next(numbers))])
    real = recording.calls[max(recording.calls, key=math.prod)]
    real = real if is_from_a_pass(region.nodes[0]) else list(map(_visible, real))
    inputs = "\n".join(
        f"{input_like(_typical(x), _shape(shape))}," for x, shape in zip(real, shapes, strict=True)
    )
    constants = [f'REAL_DATA = "{data_name}"']
    if signature.dimensions:
        varying = [
            {"constant": key, "range": (each.low, each.high), "examples": (largest,)}
            for (key, each), largest in zip(signature.dimensions.items(), group.largest_sizes, strict=True)
        ]
        constants.append(f"VARYING = {varying}".replace("'", '"'))
        constants += [f"{key} = {n}" for key, n in zip(signature.dimensions, group.usual_sizes, strict=True)]
    modules = [name for name in ("math", "operator") if f"{name}." in forward + inputs]
    text = FILE.format(
        imports="".join(f"import {name}\n" for name in modules) + "\n" * bool(modules),
        constants="\n".join(constants),
        constructor=textwrap.indent("\n".join(constructor_lines(weights, {*weights}, {*weights})), " " * 4),
        arguments=", ".join(arguments),
        forward=textwrap.indent(forward, " " * 8),
        inputs=textwrap.indent(inputs, " " * 8),
    )
    declared = {"format": FORMAT, "text": _hash(text), **signature.model_dump()}
    return f"{text}{REGION}{declared}\n"


def _typical(x: torch.Tensor) -> torch.Tensor:
    """Drops the zeros of a signed tensor, such as a half-empty cache: they would hide its scale."""
    if not x.is_floating_point() or x.all():
        return x
    rest = x[x != 0]
    return rest if rest.numel() and rest.min() < 0 < rest.max() else x


def _visible(x: torch.Tensor) -> torch.Tensor:
    """Scales up activations that vanish, as in an untrained network: they would not show beside a bias.

    The trial on real data keeps their scale. So does a training step, whose gradients are rightly small.
    """
    largest = float(x.abs().max()) if x.is_floating_point() and x.numel() else 0
    return x / largest if 0 < largest < VANISHING else x


def _shape(axes: list[str]) -> str:
    return f"({', '.join(axes)}{',' * (len(axes) == 1)})"


def _check_pure(problem: Problem, weights: Mapping[str, torch.Tensor], inputs: Tensors) -> None:
    """Raises if running it does more than give its outputs: the evaluator does not hold a kernel to that."""
    device, given = inputs[0].device, [x.clone() for x in inputs]
    try:
        with problem.blamed(), generators_kept(device), torch.no_grad():
            with torch.device("meta"):
                model = problem.execute().Model()
            model.load_state_dict({name: x.clone() for name, x in weights.items()}, assign=True)
            before = random_state(device)
            model(*given)
            draws = not torch.equal(before, random_state(device))
    except WarpsmithError as error:
        raise Unsuitable(f"it does not run alone. {error}") from None
    if draws:
        raise Unsuitable("it draws random numbers: call .eval() to turn off dropout")
    pairs = zip([*given, *model.parameters()], [*inputs, *weights.values()], strict=True)
    if not all(torch.allclose(after, before, 0, 0, equal_nan=True) for after, before in pairs):
        raise Unsuitable("it changes its inputs or its buffers, as BatchNorm does in train mode")


def _narrow(group: Group, problem: Problem, dtype: torch.dtype) -> None:
    """Starts a range at the least size seen if the region fails below that, as a convolution may."""
    assert group.signature is not None
    dimensions = dict(group.signature.dimensions)
    for at, (name, dimension) in enumerate(dimensions.items()):
        try:
            with problem.blamed(), torch.device("meta"), torch.no_grad():
                file = problem.at({name: dimension.low}).execute()
                file.Model().to(dtype)(
                    *(x.to(dtype) if x.is_floating_point() else x for x in file.get_inputs())
                )
        except WarpsmithError:
            least = min(min(sizes[at] for sizes in group.calls), dimension.high - 1)
            dimensions[name] = dimension.model_copy(update={"low": least})
    group.signature = group.signature.model_copy(update={"dimensions": dimensions})


def _saved(weights: Mapping[str, torch.Tensor], calls: list[Tensors]) -> bytes:
    def own(x: torch.Tensor) -> torch.Tensor:
        return x.cpu().clone(memory_format=torch.contiguous_format)  # a view is saved with all of its base

    data = {"weights": {k: own(x) for k, x in weights.items()}, "calls": [list(map(own, c)) for c in calls]}
    torch.save(data, buffer := io.BytesIO())
    return buffer.getvalue()
