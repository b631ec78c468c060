"""Reads and rewrites the top-level constants of a problem file, leaving the rest of its text alone."""

import ast
from collections.abc import Iterator, Mapping

from .parsing import literal_of, tree_of


def literal_constants(source: str) -> dict[str, object]:
    """Returns the value of each top-level name that is assigned a literal."""
    constants = {}
    for name, _, value in _assignments(source):
        try:
            constants[name] = ast.literal_eval(value or "")
        except (ValueError, SyntaxError, TypeError):
            constants.pop(name, None)
    return constants


def read_literal(text: str) -> object:
    """Parses a value as `--set` does: as a Python literal, or else as a plain string."""
    try:
        return literal_of(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def constant_names(source: str) -> list[str]:
    """Returns every name that is assigned at the top level, in order."""
    return list(dict.fromkeys(name for name, _, _ in _assignments(source)))


def with_constants(source: str, constants: Mapping[str, object]) -> str:
    """Returns `source` with new values for the constants.

    Each is changed where it is assigned, so that the ones derived from it follow.
    """
    for changed, new in constants.items():
        for name, statement, value in reversed(list(_assignments(source))):
            if name != changed:
                continue
            if value is None:
                _, end = _span(source, statement)
                source = f"{source[:end]}\n{name} = {new!r}{source[end:]}"
            else:
                start, end = _span(source, value)
                source = f"{source[:start]}{new!r}{source[end:]}"
    return source


def without_constant(source: str, removed: str) -> str:
    """Returns `source` without the statements that assign `removed`."""
    for name, statement, _ in reversed(list(_assignments(source))):
        if name == removed:
            start, end = _span(source, statement)
            source = source[:start] + source[end:].lstrip("\n")
    return source


def _assignments(source: str) -> Iterator[tuple[str, ast.stmt, ast.expr | None]]:
    """Yields each top-level assigned name, its statement and its expression.

    The expression is None if the name shares it with others, as in `a = b = 1`.
    """
    for statement in tree_of(source).body:
        if isinstance(statement, ast.AnnAssign):
            targets: list[ast.expr] = [statement.target]
        elif isinstance(statement, ast.Assign):
            targets = statement.targets
        else:
            continue
        for target in targets:
            for name, value in _unpack(target, statement.value if len(targets) == 1 else None):
                yield name, statement, value


def _unpack(target: ast.expr, value: ast.expr | None) -> Iterator[tuple[str, ast.expr | None]]:
    if isinstance(target, ast.Name):
        yield target.id, value
    elif isinstance(target, ast.Tuple | ast.List):
        parts = value.elts if isinstance(value, ast.Tuple | ast.List) else []
        for index, element in enumerate(target.elts):
            yield from _unpack(element, parts[index] if len(parts) == len(target.elts) else None)


def _span(source: str, node: ast.stmt | ast.expr) -> tuple[int, int]:
    """Returns the character offsets in `source` at which `node` starts and ends."""
    lines = source.split("\n")

    def position(line: int, utf8_column: int) -> int:
        before = sum(len(text) + 1 for text in lines[: line - 1])
        return before + len(lines[line - 1].encode()[:utf8_column].decode())

    assert node.end_lineno is not None and node.end_col_offset is not None
    return position(node.lineno, node.col_offset), position(node.end_lineno, node.end_col_offset)
