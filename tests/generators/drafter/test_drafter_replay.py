"""Drafts that replay their launches from a CUDA graph."""

from dataclasses import replace

import pytest

from support.chains import problem_of
from support.drafts import on_a_cpu

MEMBERS = ["mix = nn.Conv2d(16, 16, 3, padding=1)"]
LAYER = "(self.mix(x) / 4 + x).tanh()"
VARYING = 'batch = 3\nVARYING = {"constant": "batch", "range": (1, 4)}'

# Each call leaves a graph behind that would be wrong for the last, or an output that the last would spoil.
MISUSE = """
class ModelNew(ModelNew):
    def forward(self, x):
        call, weight = super().forward, self.mix.weight
        saved = weight.clone()
        weight.zero_()
        call(x), call(x)
        weight.copy_(saved)
        call(x), call(x)
        self.mix.weight = nn.Parameter(weight * 2)
        call(x), call(x)
        self.mix.weight = weight
        call(-x), call(-x), call(x[:1]), call(x[:1])
        answer = call(x)
        call(-x)
        assert is_in_torch_dispatch_mode() or sum(map(bool, DraftReplay.kept[self].graphs.values())) == 2
        return answer
"""


def chain(layers=16, batch=3, last="x", **settings):
    return problem_of([(f"torch.randn({batch}, 16, 9, 7)", *[LAYER] * layers, last)], MEMBERS, **settings)


def graphs(drafter, problem, language="cuda"):
    drafts = drafter.draft(problem, language).drafts
    assert drafts
    return [draft for draft in drafts if draft.layout.endswith("_graph")]


def test_many_small_steps_get_a_graph_beside_each_plain_draft(drafter):
    layouts = [draft.layout for draft in drafter.draft(chain(), "cuda").drafts]
    assert layouts[:4] == ["contiguous", "contiguous_graph", "channels_last", "channels_last_graph"]


@pytest.mark.parametrize(
    ("problem", "language"),
    [
        pytest.param(chain(layers=2), "cuda", id="few steps"),
        pytest.param(chain(batch=1 << 16), "cuda", id="large steps"),
        pytest.param(
            chain(batch="batch", header=VARYING),
            "cuda",
            id="declared sizes",
        ),
        pytest.param(chain(last="x + x0.mul_(2)"), "cuda", id="a write to an input"),
        pytest.param(chain(), "cpp", id="no GPU"),
    ],
)
def test_no_graph_where_it_cannot_serve(drafter, problem, language):
    assert not graphs(drafter, problem, language)


@pytest.mark.slow
def test_it_launches_its_steps_where_there_is_no_graph(judge_on_cpu, drafter):
    result = judge_on_cpu(on_a_cpu(graphs(drafter, chain())[0]), chain())
    assert (result.eligible, result.precision) == (True, "full"), result.reason


@pytest.mark.gpu
def test_a_replay_follows_inputs_and_weights_and_keeps_earlier_outputs(judge_on_gpu, drafter):
    candidate = graphs(drafter, chain())[1].candidate
    result = judge_on_gpu(replace(candidate, source=candidate.source + MISUSE), chain())
    assert (result.eligible, result.precision) == (True, "full"), result.reason
