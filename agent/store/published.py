"""Reads the published results that ship with Warpsmith, and writes the lines that they are kept as."""

from importlib.resources import files

from ..data.drafts import without_reference
from ..data.result import Result
from .bundles import ResultBundle
from .database import Store

SHORTEST_QUOTATION = 8  # characters; a shorter line, such as `else:`, is anyone's


def published_bundles() -> list[ResultBundle]:
    """Returns the published results. The only text that one may have is a draft's own part, as `source`."""
    folder = files("warpsmith.leaderboard") / "results"
    return [
        ResultBundle.model_validate_json(line)
        for path in sorted(folder.iterdir(), key=lambda path: path.name)
        if path.name.endswith(".jsonl")
        for line in path.read_bytes().splitlines()
    ]


def published_results() -> list[Result]:
    return [bundle.result for bundle in published_bundles()]


def published_line(result: Result, store: Store) -> str:
    """Returns the line that publishes a stored result, with none of its reference, which may not be ours."""
    own = without_reference(store.source(result) or "", store.problem_source(result) or "")
    return ResultBundle.of(result, own, None, []).model_dump_json(exclude={"problem_source", "turns"}) + "\n"


def measurements_line(result: Result, store: Store) -> str:
    """Returns the line that publishes a result for someone else's kernel, with none of its code."""
    source = store.source(result) or ""
    code = [line for line in map(str.strip, source.splitlines()) if len(line) >= SHORTEST_QUOTATION]

    def ours(text: str) -> str:
        """Returns a text's first line, unless it quotes the kernel. Compilers do so in the lines after."""
        first = text.partition("\n")[0]
        return "" if any(line in first for line in code) else first.removesuffix(":")

    changes = {
        "reason": ours(result.reason) or "The message is left out, as it quotes the code.",
        "notes": list(filter(None, map(ours, result.notes))),
        "trials": [each.model_copy(update={"detail": ours(each.detail)}) for each in result.trials],
        "builds": [each.model_copy(update={"fallback": None, "warnings": []}) for each in result.builds],
        "profile": None,
    }
    return result.model_copy(update=changes).model_dump_json() + "\n"
