"""Parses a user's Python without running it."""

import ast
import threading
import warnings

PARSING = threading.RLock()  # Python 3.11 can raise SystemError when two threads build trees at once


def tree_of(code: str) -> ast.Module:
    """Does what `ast.parse` does, from any thread."""
    with PARSING:
        return ast.parse(code)


def literal_of(text: str) -> object:
    """Does what `ast.literal_eval` does, from any thread."""
    with PARSING:
        return ast.literal_eval(text)


def parse(code: str) -> ast.Module | SyntaxError:
    """Returns the code's tree, or why it has none."""
    try:
        with warnings.catch_warnings(action="ignore"):  # C++ in strings is full of unknown escapes
            return tree_of(code)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error))
