"""Reads, hashes and shortens users' text."""

import codecs
import hashlib
import io
from collections.abc import Iterator
from pathlib import Path

from .errors import WarpsmithError


class Code(str):
    """A string of Python code, which a container's `repr` shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def read_text(path: Path) -> str:
    """Returns a file's text, whichever byte-order mark and line endings its editor chose."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise WarpsmithError(f"Cannot read {path}: {error.strerror}.") from None
    return _decoded(data, _encoding(data))


def read_lines(path: Path) -> Iterator[str]:
    """Yields the lines of what `read_text` would return, without holding all of it."""
    try:
        with path.open("rb") as file:
            for line in io.TextIOWrapper(file, _encoding(file.peek(2)), "surrogateescape"):
                yield _decoded(line.encode(errors="surrogateescape"), "utf-8")
    except (OSError, UnicodeError) as error:
        raise WarpsmithError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None


def _encoding(start: bytes) -> str:
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def _decoded(data: bytes, encoding: str) -> str:
    try:
        return normalise(data.decode(encoding))
    except UnicodeDecodeError:
        return normalise(data.decode("cp1252", errors="replace"))


def normalise(text: str) -> str:
    """Returns the text with Unix line endings, and with no byte-order mark or lone surrogates."""
    return encodable(text).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def encodable(text: str) -> str:
    """Replaces lone surrogates, which odd file names and broken replies hold and JSON refuses."""
    return text.encode(errors="replace").decode()


def figure(number: float | None, digits: int = 4) -> str:
    """Writes a measured number to so many significant digits, but a large one whole, with no exponent."""
    if number is None:
        return ""
    return f"{number:.{digits}g}" if number < 10 ** (digits - 1) else f"{number:.0f}"


def ratio(speedup: float, tie: bool) -> str:
    """Writes a speedup, marked if it is a tie, which on a noisy machine even a large one can be."""
    return f"{speedup:.2f}×{' (tie)' * tie}"


def digest(*parts: str) -> str:
    """Returns the SHA-256 of the parts, in hex."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def shorten(text: str, limit: int) -> str:
    """Cuts out the middle of a text that is over `limit`, since errors name their cause first or last."""
    if len(text) <= limit:
        return text
    return f"{text[: limit * 2 // 3]} [...] {text[-(limit // 3) :]}"
