"""Finds problem files, and reads one at a size and a dtype."""

import difflib
import os
import re
import symtable
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any, cast, get_args

from ..errors import WarpsmithError
from ..text import encodable, read_text
from .definitions.problems import is_definition, problem_texts
from .dynamic_shapes import read_varying
from .neighbours import with_neighbours
from .overrides import constant_names, literal_constants, with_constants, without_constant
from .parsing import literal_of
from .problem import Problem
from .result import DType, Size

REQUIRED_NAMES = ("Model", "get_inputs", "get_init_inputs")
KERNELBOOK = re.compile(r"^def get_init_inputs\(\):\s+return \[\[\],\s+\{", re.MULTILINE)
SMALL_BATCH = 4
SMALL_LEADING_AXIS = 64
DTYPE_ALIASES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


def bundled_problems() -> dict[str, Path]:
    """Returns the path of each problem that ships with Warpsmith, by name."""
    folder = Path(str(files("warpsmith.reference_models")))
    return {path.stem: path for path in _problem_files(folder)}


def problem_paths(name: str | os.PathLike[str]) -> list[Path]:
    """Returns the problem files that a bundled name, a file or a folder stands for."""
    bundled, path = bundled_problems(), Path(name)
    if isinstance(name, str) and name in bundled:
        return [bundled[name]]
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        found = [file for file in _problem_files(path) if "get_init_inputs" in read_text(file)]
        found = found or [file for file in _problem_files(path, ".json") if is_definition(read_text(file))]
        if not found:
            raise WarpsmithError(f"The folder {path} holds no problem file.")
        return found
    if os.path.lexists(path):
        return [path]
    if path.suffix or len(path.parts) > 1:
        raise WarpsmithError(f"The problem file {path} does not exist.")
    close = difflib.get_close_matches(str(name), bundled, n=1)
    hint = f"Did you mean {close[0]}?" if close else f"The bundled ones are {', '.join(bundled)}."
    raise WarpsmithError(f"There is no bundled problem, file or folder named {str(name)!r}. {hint}")


def problem_path(name: str | os.PathLike[str]) -> Path:
    """Returns the one problem file that `name` stands for. Raises if there are several."""
    first, *others = problem_paths(name)
    if others:
        raise WarpsmithError(
            f"The folder {name} holds {len(others) + 1} problems: name one, such as {first}."
        )
    return first


def read_problems(path: Path, **settings: Any) -> Iterator[Problem]:
    """Yields the problem in a Python file, or the one for each group of a definition's workloads."""
    if path.suffix.lower() != ".json":
        yield read_problem(path, **settings)
        return
    for name, text in problem_texts(path, settings.get("constants") or {}):
        yield replace(read_problem(path, **settings, text=text), name=encodable(name))


def read_problem(
    path: Path,
    *,
    size: Size | None = None,
    dtype: str = "float32",
    constants: Mapping[str, object] | None = None,
    backward: bool = False,
    on_cpu: bool = False,
    text: str | None = None,
) -> Problem:
    """Reads a problem file, and writes the size and the overridden constants into its source.

    Without `size`, a problem that declares a small size has it on a CPU. With `text`, no file is read.
    Of a definition it returns the problem with the largest workload.
    """
    if path.suffix.lower() == ".json" and text is None:
        settings = {"size": size, "dtype": dtype, "constants": constants, "backward": backward}
        return next(read_problems(path, **settings, on_cpu=on_cpu))
    source = with_neighbours(path, read_text(path)) if text is None else text
    name, constants = encodable(path.stem), constants or {}
    source = _with_model_named(source)
    check_definitions(path, source)
    if size not in (None, *get_args(Size)):
        raise WarpsmithError(f"Unknown size {size!r}: choose small or full.")

    source = with_backward(source) if backward else source
    declared = literal_constants(source)
    if "BACKWARD" in constant_names(source) and declared.get("BACKWARD") not in (True, False):
        raise WarpsmithError(f"{path}: BACKWARD must be True or False.")
    if declared.get("MODE", "eval") not in ("eval", "train"):
        raise WarpsmithError(f'{path}: MODE must be "eval" or "train".')
    fixed = read_dtype(str(declared.get("FIXED_DTYPE", dtype)))
    if read_dtype(dtype) not in (fixed, "float32"):
        raise WarpsmithError(f"{path} sets its own dtype, {fixed}, so it cannot be run in {dtype}.")
    small = declared.get("SMALL")
    if isinstance(small, dict):
        source = without_constant(source, "SMALL")
    size = size or ("small" if on_cpu and isinstance(small, dict) else "full")
    if size == "small":
        source = _override(
            name, source, small if isinstance(small, dict) else _shrunk_batch(Problem(name, source))
        )
    overridden = _override(name, source, constants)
    try:
        read_varying(literal_constants(overridden))
    except WarpsmithError as error:
        raise WarpsmithError(f"{path}: {error}") from None
    return Problem(
        name=name,
        source=overridden,
        path=Path(encodable(str(path))),
        real_data=_real_data(path, declared.get("REAL_DATA")),
        size=size,
        dtype=fixed,
        constants={key: repr(value) for key, value in constants.items()},
        bundled=name in bundled_problems() and path.samefile(bundled_problems()[name]),
        small_source=_override(name, source, {**small, **constants}) if isinstance(small, dict) else None,
    )


def read_dtype(name: str) -> DType:
    """Returns the full name of a dtype, given that name or an alias such as `fp16`."""
    if (dtype := DTYPE_ALIASES.get(name, name)) not in get_args(DType):
        raise WarpsmithError(f"Unknown dtype {name!r}: choose from {', '.join(DTYPE_ALIASES)}.")
    return cast(DType, dtype)


def with_backward(source: str) -> str:
    """Returns a problem's source with `BACKWARD = True`."""
    if "BACKWARD" in constant_names(source):
        return with_constants(source, {"BACKWARD": True})
    return f"{source.rstrip()}\n\n\nBACKWARD = True\n"


def shrunk(problem: Problem) -> Problem:
    """Returns the same problem at its small size."""
    source = problem.small_source or _override(problem.name, problem.source, _shrunk_batch(problem))
    return replace(problem, source=source, size="small")


def _problem_files(folder: Path, suffix: str = ".py") -> list[Path]:
    def natural_order(path: Path) -> list[str]:
        return [part.zfill(9) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]

    visible = (
        path
        for path in folder.rglob(f"*{suffix}")
        if not any(part.startswith((".", "__")) for part in path.relative_to(folder).parts)
    )
    return sorted(visible, key=natural_order)


def _real_data(path: Path, name: object) -> Path | None:
    """Returns the file that a problem names as its `REAL_DATA`. Raises if it is missing."""
    if name is None:
        return None
    if not (isinstance(name, str) and (data := path.parent / name).is_file()):
        raise WarpsmithError(f"{path} names {name!r} as its REAL_DATA, but there is no such file beside it.")
    return data.resolve()


def check_definitions(path: Path | str, source: str) -> None:
    """Raises unless `source` is valid Python that defines all of `REQUIRED_NAMES`. It does not run it."""
    try:
        symbols = symtable.symtable(source, str(path), "exec").get_symbols()
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise WarpsmithError(f"The problem file {path} is not valid Python: {error}.") from None
    defined = {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}
    if missing := [name for name in REQUIRED_NAMES if name not in defined]:
        raise WarpsmithError(f"{path} is not a problem file: it does not define {', '.join(missing)}.")


def _with_model_named(source: str) -> str:
    """Names the last class of a KernelBook problem `Model`. Those keep the name that their author gave."""
    classes = re.findall(r"^class (\w+)", source, re.MULTILINE)
    is_unnamed = classes and not re.search(
        r"^(class Model\b|Model *=|.*\bimport\b.*\bModel\b)", source, re.MULTILINE
    )
    return (
        f"{source.rstrip()}\n\n\nModel = {classes[-1]}\n"
        if is_unnamed and KERNELBOOK.search(source)
        else source
    )


def _override(name: str, source: str, constants: Mapping[str, object]) -> str:
    """Returns `source` with the constants changed. Raises for an unknown name or a non-literal value."""
    known = constant_names(source)
    for key, value in constants.items():
        if key not in known:
            raise WarpsmithError(f"{name} has no constant {key!r}. It has: {', '.join(known) or 'none'}.")
        try:
            literal_of(repr(value))
        except (ValueError, SyntaxError):
            raise WarpsmithError(f"The value of {key} must be a Python literal, not {value!r}.") from None
    return with_constants(source, constants)


def _shrunk_batch(problem: Problem) -> dict[str, int]:
    """Returns the override that makes a problem small when it declares no small size.

    It lowers `batch_size`, or else the constant that sets the first input's leading axis.
    """
    sizes = {key: value for key, value in literal_constants(problem.source).items() if type(value) is int}
    if "batch_size" in sizes:
        return {"batch_size": min(sizes["batch_size"], SMALL_BATCH)}

    if not problem.trusted:
        raise WarpsmithError(f"{problem.name} has neither a small size nor a batch_size.")

    import torch

    def leading_axis(source: str) -> int | None:
        with problem.blamed(), torch.device("meta"):
            inputs = Problem(problem.name, source).execute().get_inputs()
        return next((len(x) for x in inputs if isinstance(x, torch.Tensor) and x.dim()), None)

    leading = leading_axis(problem.source)
    if leading is None or leading <= SMALL_LEADING_AXIS:
        return {}
    for key in constant_names(problem.source):
        lowered = {key: SMALL_LEADING_AXIS}
        if sizes.get(key, leading) == leading:
            try:
                if leading_axis(with_constants(problem.source, lowered)) == SMALL_LEADING_AXIS:
                    return lowered
            except WarpsmithError:
                continue
    raise WarpsmithError(f"{problem.name} has no constant that sets its batch: use --set NAME=VALUE.")
