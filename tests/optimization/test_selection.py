"""Which regions get a search."""

from types import SimpleNamespace

import pytest

from warpsmith.optimization.selection import TOO_SMALL, Choice, grown_in_share
from warpsmith.optimization.survey import Group


@pytest.mark.parametrize(("speedup", "expected"), [(1.1, []), (3, ["small"]), (30, ["small", "tiny"])])
def test_a_small_region_gets_its_turn_once_the_rest_is_faster(speedup, expected):
    choices = [
        Choice(Group([], None, 0.9), "layer", verified=SimpleNamespace(speedup=speedup)),
        Choice(Group([], None, 0.08), "loser", verified=SimpleNamespace(speedup=9), reason="does not run"),
        Choice(Group([], None, 0.015), "small", reason=TOO_SMALL),
        Choice(Group([], None, 0.005), "tiny", reason=TOO_SMALL),
    ]
    assert [(each.name, each.reason) for each in grown_in_share(choices)] == [(name, "") for name in expected]
