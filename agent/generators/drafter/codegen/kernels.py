"""Writes the C++ of kernels: for each, a struct with its expressions and a function that Python calls."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2

from ..buffers import Repacked
from ..ir import ELEMENTS, Buffer, buffers_in, number
from ..scheduling.kernels import FusedKernel, Kernel, LibraryKernel
from ..sizes import Size, VaryingSize, size_code
from .cpp import Scope


def _placement(buffer: Buffer) -> str:
    """Returns a buffer's sizes as C++, and the order of its axes unless that is the usual one."""

    def braced(sizes: Iterable[Size]) -> str:
        return f"{{{', '.join(map(size_code, sizes))}}}"

    return braced(buffer.shape) + ("" if buffer.is_row_major else f", {braced(buffer.order or ())}")


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("warpsmith.generators.drafter.codegen"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.filters |= {
    "size": size_code,
    "number": lambda value: number(value).code,
    "element": lambda buffer: ELEMENTS[buffer.dtype],
    "placement": _placement,
}


@dataclass(frozen=True)
class Function:
    """A C++ function that runs a kernel. It takes a list of tensors, then other lists, then `dimensions`."""

    name: str
    signature: str
    dimensions: list[str]


class Extension:
    """Collects a draft's C++. Kernels that differ only in their names share a struct, or a whole function."""

    def __init__(self, dimensions: Sequence[VaryingSize], *, cuda: bool) -> None:
        self._dimensions, self._cuda = [x.name for x in dimensions], cuda
        self._macros: Any = TEMPLATES.get_template("kernel.jinja").module
        self._structs: dict[str, str] = {}
        self._functions: dict[str, Function] = {}
        self.definitions: list[str] = []

    @property
    def functions(self) -> list[Function]:
        return list(self._functions.values())

    def add(self, kernel: Kernel, name: str, name_of: Callable[[Buffer], str]) -> Function:
        """Returns the function that runs a kernel. If it is new, it is called `name`."""
        struct, known = None, []
        if kernel.exprs:
            members = buffers_in(*kernel.exprs)
            nameless = self._struct(kernel, "Kernel", {x: f"operand{i}" for i, x in enumerate(members)})
            if nameless not in self._structs:
                self._structs[nameless] = name.title().replace("_", "")
                self.definitions.append(
                    self._struct(kernel, self._structs[nameless], _members(members, name_of))
                )
            struct, known = self._structs[nameless], self._used_in(nameless)

        tensors, lists = arguments_of(kernel)
        render = self._macros.fused_body if isinstance(kernel, FusedKernel) else self._macros.library_body
        body = str(render(kernel, struct, tensors, known))
        dimensions = self._used_in(body)
        parameters = [*(f"Tensors {x}" for x in ("tensors", *lists)), *(f"int64_t {x}" for x in dimensions)]
        parameters += ["bool setting"] * len(settings_of(kernel.output))
        gives_list = _is_a_list(kernel.output) or len(kernel.outputs) > 1
        signature = f"{'Tensors' if gives_list else 'torch::Tensor'} {name}({', '.join(parameters)})"
        if body not in self._functions:
            self._functions[body] = Function(name, signature, dimensions)
            self.definitions.append(f"{signature} {{\n{body}}}")
        return self._functions[body]

    def _struct(self, kernel: Kernel, name: str, members: dict[Buffer, str]) -> str:
        if isinstance(kernel, LibraryKernel):
            methods = self._macros.library_methods(kernel, Scope(members, kernel.indices, kernel.lane_axis))
        else:
            run = kernel.run(cuda=self._cuda)
            lane_axis = None if run == 1 else 0 if kernel.lanes_run_down else 1
            methods = self._macros.fused_methods(kernel, Scope(members, ("row", "column"), lane_axis), run)
        return str(self._macros.struct(name, members, self._used_in(methods), methods))

    def _used_in(self, text: str) -> list[str]:
        return [name for name in self._dimensions if re.search(rf"\b{name}\b", text)]


def arguments_of(kernel: Kernel) -> tuple[list[tuple[str | None, Buffer]], dict[str, Buffer]]:
    """Returns the tensors that a kernel's function takes, each with its name if any, and the lists."""
    named = kernel.arguments if isinstance(kernel, LibraryKernel) else {}
    lists = {name: x for name, x in named.items() if _is_a_list(x)}
    tensors = [(name, x) for name, x in named.items() if name not in lists]
    return [*tensors, *((None, x) for x in buffers_in(*kernel.exprs))], lists


def settings_of(buffer: Buffer) -> list[str]:
    return [buffer.setting] if isinstance(buffer, Repacked) and buffer.setting else []


def _is_a_list(buffer: Buffer) -> bool:
    return isinstance(buffer, Repacked) and buffer.as_list


def _members(buffers: list[Buffer], name_of: Callable[[Buffer], str]) -> dict[Buffer, str]:
    members: dict[Buffer, str] = {}
    for buffer in buffers:
        member = "_".join(re.findall(r"[^\W_]+", name_of(buffer).removeprefix("self."))) + "_"
        is_usable = member.isidentifier() and member.isascii() and member not in members.values()
        members[buffer] = member if is_usable else f"operand{len(members)}"
    return members
