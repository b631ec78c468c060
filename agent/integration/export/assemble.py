"""Puts the reference, the headers, the tuned model and the guard together as one file."""

import ast
import io
import re
import tokenize
from dataclasses import dataclass
from pathlib import Path

import jinja2

from ...data.attachments import detach
from ...data.entry import runnable
from ...data.library import headers_of
from ...data.parsing import tree_of
from ...data.problem import Problem
from ...data.result import HAZARDS, Result
from ...errors import WarpsmithError
from ...store import Store
from ...store.lookup import find_result, problem_of, source_of
from ...text import digest, read_text
from .signature import signature_of

HERE = Path(__file__).parent
SIBLING = re.compile(r"^from \.[\w.]+ import .*\n", re.MULTILINE)
FUTURE = re.compile(r"^from __future__ import .*\n", re.MULTILINE)
JIT = re.compile(r"(?:triton\.)?jit\b")
BUILD_CALL = re.compile(r"(?:\w+\.)*load_inline")


@dataclass(frozen=True)
class Export:
    """The `source` of an exported file, with the result and the problem that it came from."""

    result: Result
    problem: Problem
    source: str

    @property
    def strict_source(self) -> str:
        """The source, made to raise where its kernel does not build, and not to run the reference."""
        return f"{self.source}\n\nVERIFIED_KERNEL.require()\n"


def exportable(identifier: str, store: Store, *, allow_hazards: bool) -> tuple[Result, Problem, str]:
    """Returns a stored result, its problem and its source. Raises if it may not be exported."""
    result = find_result(identifier, store)
    if not result.eligible:
        raise WarpsmithError(f"The result {result.id} is not eligible: {result.verdict}. {result.reason}")
    if not allow_hazards:
        check_hazards(result)
    if result.imported_from:  # its problem would run unconfined, on another machine's word
        raise WarpsmithError(
            f"The result {result.id} was measured elsewhere: evaluate its kernel here first."
        )
    candidate, problem = source_of(result, store), problem_of(result, store)
    if candidate is None or problem is None:
        raise WarpsmithError(f"The source behind the result {result.id} is not in {store.path}.")
    return result, problem, candidate


def assemble(identifier: str, store: Store, *, allow_hazards: bool = False) -> Export:
    """Builds the exported file for a stored result. Raises if the result cannot be exported."""
    result, problem, candidate = exportable(identifier, store, allow_hazards=allow_hazards)
    try:
        signature = signature_of(problem)
    except WarpsmithError as error:
        raise WarpsmithError(f"No kernel for {problem.name} can be exported. {error}") from None
    candidate = runnable(candidate, problem.source)
    headers, (main, files) = headers_of(candidate), detach(candidate)
    reference, reference_files = detach(problem.source)
    copied = ["runtime.py", "binding.py", *["training.py"] * problem.backward]
    copied += ["../../data/unpacking.py", "own_files.py"] if files or reference_files else []
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters["literal"] = _literal
    source = environment.from_string(read_text(HERE / "export.py.jinja")).render(
        result=result,
        problem=problem,
        title=re.sub(r"[^\w -]", "_", problem.name),
        key=digest(problem.id, candidate, *headers.values())[:12],
        signature=signature,
        headers=headers,
        reference=reference,
        reference_files=reference_files,
        files={name: re.sub(r"\bModelNew\b", "TunedModel", text) for name, text in files.items()},
        futures="".join(FUTURE.findall(main)),
        standalone=_joined(copied),
        tuned=_indented(_as_tuned_model(FUTURE.sub("", main)).strip()),
    )
    return Export(result, problem, source)


def check_hazards(result: Result) -> None:
    """Raises if the kernel failed on something that real models reach."""
    if result.hazards:
        raise WarpsmithError(
            f"The kernel fails on {' and on '.join(HAZARDS[name] for name in result.hazards)}, which real "
            f"models reach: it lacks the badge {' and '.join(result.hazards)}. If yours cannot, pass "
            "--allow-hazards, or in Python, allow_hazards=True."
        )


def _joined(names: list[str]) -> str:
    """Returns these files of ours as one, without their docstrings and their imports of each other."""
    bodies = (read_text(HERE / name).partition("\n\n")[2] for name in names)
    return "\n\n\n".join(SIBLING.sub("", body).strip() for body in bodies)


def _as_tuned_model(source: str) -> str:
    """Renames `ModelNew` to `TunedModel`, and sends its builds through the file's own `load_inline`."""
    lines = source.split("\n")
    edits = [
        (token.start[0], token.start[1], token.end[1], "TunedModel")
        for token in tokenize.generate_tokens(io.StringIO(source).readline)
        if (token.type, token.string) == (tokenize.NAME, "ModelNew")
    ]
    tree = tree_of(source)
    aliases = {n.asname for n in ast.walk(tree) if isinstance(n, ast.alias) and n.name == "load_inline"}
    for call in (node.func for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if BUILD_CALL.fullmatch(name := ast.unparse(call)) or name in aliases:
            before = lines[call.lineno - 1].encode()  # ast counts bytes
            start, end = (len(before[:offset].decode()) for offset in (call.col_offset, call.end_col_offset))
            edits.append((call.lineno, start, end, "load_inline_with_headers"))
    for number, start, end, name in sorted(edits, reverse=True):
        lines[number - 1] = lines[number - 1][:start] + name + lines[number - 1][end:]
    return "\n".join(lines)


def _indented(source: str) -> str:
    """Indents the code by one level, and leaves the text of its multi-line strings as it is.

    A Triton kernel is indented whole, since Triton parses its text again after `textwrap.dedent`.
    """
    nodes = list(ast.walk(tree_of(source)))
    kernels = (
        node
        for node in nodes
        if isinstance(node, ast.FunctionDef) and any(JIT.match(ast.unparse(d)) for d in node.decorator_list)
    )
    in_kernels = {node for kernel in kernels for node in ast.walk(kernel)}
    strings = (n for n in nodes if isinstance(n, ast.Constant | ast.JoinedStr) and n not in in_kernels)
    inside = {number for node in strings for number in range(node.lineno, node.end_lineno or 0)}
    lines = enumerate(source.split("\n"))
    return "\n".join(line if number in inside or not line else f"    {line}" for number, line in lines)


def _literal(text: str) -> str:
    return f"r'''{text}'''" if "'''" not in text and text.endswith("\n") else repr(text)
