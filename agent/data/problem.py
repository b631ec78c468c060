"""Defines a problem: a reference model, identified by its content. Importing this does not import torch."""

import ast
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import TYPE_CHECKING

from ..errors import ProblemError, WarpsmithError
from ..text import digest, shorten
from .attachments import attach, detach
from .dynamic_shapes import AxisRanges, Varying, read_varying
from .overrides import literal_constants, with_constants
from .parsing import tree_of
from .result import DType, Size
from .unpacking import unpack

if TYPE_CHECKING:
    from torch import nn

NO_GPU = re.compile(
    "re-initialize CUDA|no NVIDIA driver|No CUDA GPUs|not compiled with CUDA|driver version is insuf"
)


@dataclass(frozen=True)
class Problem:
    """A reference model and its inputs, at one size and dtype.

    `source` has the size and any other overrides written in, and its modules attached, so it stands alone. A
    problem that is not `trusted` came from a server's client, and is executed only in a sandbox.
    """

    name: str
    source: str = field(repr=False)
    size: Size = "full"
    dtype: DType = "float32"
    constants: dict[str, str] = field(default_factory=dict)
    bundled: bool = False
    small_source: str | None = field(default=None, repr=False, compare=False)
    path: Path | None = field(default=None, compare=False)
    real_data: Path | None = field(default=None, repr=False)
    trusted: bool = field(default=True, repr=False)

    @classmethod
    def from_module(
        cls,
        module: "nn.Module",
        example_inputs: object,
        *,
        varying: AxisRanges | None = None,
        name: str | None = None,
        home: str | os.PathLike[str] | None = None,
    ) -> "Problem":
        """Traces a live module, and writes it as a problem file under the home folder."""
        from ..integration.capture import from_module  # it imports torch, and this module
        from .paths import home_folder

        return from_module(module, example_inputs, varying, name, home_folder(home) / "problems")

    @property
    def id(self) -> str:
        """Returns a short hash of the source and the dtype."""
        return digest(self.source, self.dtype)[:12]

    @cached_property
    def dimensions(self) -> tuple[Varying, ...]:
        """The sizes that may differ from call to call, as `VARYING` lists them."""
        return read_varying(literal_constants(self.source))

    @cached_property
    def backward(self) -> bool:
        """Whether it has `BACKWARD = True`: then gradients are checked, and both passes are timed."""
        return literal_constants(self.source).get("BACKWARD") is True

    @property
    def varying(self) -> Varying | None:
        """The first of the `dimensions`, or None if no size varies."""
        return next(iter(self.dimensions), None)

    @property
    def summary(self) -> str:
        """Returns the first paragraph of the file's docstring, or else of the model's."""
        tree = tree_of(self.source)
        models = [node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == "Model"]
        text = ast.get_docstring(tree) or (ast.get_docstring(models[0]) if models else None) or ""
        return " ".join(text.partition("\n\n")[0].split())

    @property
    def code(self) -> str:
        """Returns the source as a kernel's writer should read it: with its modules, and without its data."""
        main, files = detach(self.source)
        return attach(main, {name: text for name, text in files.items() if name.endswith(".py")})

    def at(self, size: int | Mapping[str, int]) -> "Problem":
        """Returns this problem at other sizes, by their constants. A number sets the first dimension."""
        sizes = {self.dimensions[0].constant: size} if isinstance(size, int) else size
        return replace(self, source=with_constants(self.source, sizes))

    def execute(self) -> ModuleType:
        """Runs the problem's file in this process, and returns it as a module."""
        module = ModuleType("warpsmith_problem")
        if files := detach(self.source)[1]:
            unpack(files, folder := Path(_scratch().name, digest(repr(files))[:12]))
            module.__file__ = str(folder / self._filename)
        sys.modules[module.__name__] = module
        lines = self.source.splitlines(keepends=True)
        linecache.cache[self._filename] = (len(self.source), None, lines, self._filename)
        with self.blamed():
            exec(compile(self.source, self._filename, "exec"), vars(module))
        return module

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turns whatever the problem's code raises into a `ProblemError`, and sends its prints to stderr."""
        try:
            with redirect_stdout(sys.stderr):
                yield
        except WarpsmithError:
            raise
        except (Exception, SystemExit) as error:
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == self._filename]
            place = f" at `{frames[-1].line}`" if frames else ""
            cause = shorten(f"{type(error).__name__}: {error}", 600)
            if isinstance(error, ModuleNotFoundError):
                cause += ". A problem may import only installed packages, and modules in its own folder."
            elif NO_GPU.search(cause):
                cause = "it asks for a GPU, and none is in use. Name no device there: Warpsmith chooses it."
            elif self.size == "small" and self.small_source is None:
                cause += (
                    ". Only its batch was lowered for the small size: if others must follow, declare SMALL."
                )
            raise ProblemError(f"The problem {self.name} fails{place}: {cause}") from None

    @property
    def _filename(self) -> str:
        return f"problem-{self.id}.py"


@cache
def _scratch() -> "TemporaryDirectory[str]":
    return TemporaryDirectory(prefix="warpsmith-problems-")
