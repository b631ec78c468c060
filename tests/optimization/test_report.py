"""A speedup that may be only noise is marked as a tie wherever it is printed."""

from types import SimpleNamespace

import pytest

from warpsmith.cli import terminal
from warpsmith.data.result import ShapeTiming
from warpsmith.optimization.progress import Progress
from warpsmith.optimization.selection import Choice
from warpsmith.optimization.stored import Verified
from warpsmith.optimization.survey import Group

from support import records

TIE, WIN = records.result(ms=4), records.result(ms=1)


def with_baselines(**results):
    baselines = {name: result.timing.baselines["eager"] for name, result in results.items()}
    return records.result(timing=WIN.timing.model_copy(update={"baselines": baselines}))


@pytest.mark.parametrize(
    ("compile", "eager", "expected"),
    [(TIE, WIN, "1.00× (tie)"), (WIN, WIN, "4.00×"), (records.result(ms=8), TIE, "0.50×")],
)
def test_a_region_is_a_tie_if_it_ties_with_its_best_baseline(compile, eager, expected):
    group = Group([SimpleNamespace(is_backward=False, path="layers.0")], None, 0.9)
    choice = Choice(group, "layer", verified=Verified(None, with_baselines(eager=eager, compile=compile)))
    assert expected in choice.report().cells()


def test_progress_marks_each_baseline_apart(capsys):
    Progress(shown=True).judged(with_baselines(eager=WIN, compile=TIE))
    assert capsys.readouterr().err.endswith("is correct, 4.00× eager, 1.00× (tie) compile\n")


def test_a_tie_at_another_size_is_marked(capsys):
    terminal.report(records.result(other_shapes=[ShapeTiming(size=7, timing=TIE.timing)]), as_json=False)
    assert "4 ms; speedup over eager 1.00× (tie)" in capsys.readouterr().out
