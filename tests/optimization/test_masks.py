"""Attention's masks that depend on no input."""

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

from warpsmith.optimization.graph.nodes import value_of
from warpsmith.optimization.runtime.backend import Backend

from support.regions import rehearse

POSITIONS = 5


def later():
    return torch.ones(POSITIONS, POSITIONS, dtype=torch.bool).triu(1)


def everything(x):
    return (torch.arange(POSITIONS)[:, None] >= 0).expand(x.shape[0], 1, POSITIONS, POSITIONS)


def edited_through_a_view(x):
    mask = torch.ones(POSITIONS, POSITIONS, dtype=torch.bool)
    mask[0][1:] = x[0, 0, 0, 0] > 0
    return mask


DROPPED = {
    "everything": (everything, False),
    "zeros": (lambda x: torch.zeros(POSITIONS, POSITIONS), False),
    "causal": (lambda x: ~later(), True),
    "added": (lambda x: torch.where(later(), -torch.inf, 0), True),
    "least": (lambda x: later() * torch.finfo(torch.float32).min, True),
}
KEPT = {
    "window": lambda x: ~later() & ~torch.ones_like(later()).tril(-3),
    "padding": lambda x: torch.arange(POSITIONS)[None] < 1,
    "penalty": lambda x: later() * -2.0,
    "bias": lambda x: torch.where(later(), -torch.inf, torch.arange(5.0)),
    "input": lambda x: x[..., :1] < 100,
    "random": lambda x: torch.rand(POSITIONS, POSITIONS) < 0.9999,
    "edited": edited_through_a_view,
}


def compiled_attention(mask_for, monkeypatch):
    """Checks attention with this mask against eager's, and returns its keywords in the compiled graph."""
    graphs = []
    monkeypatch.setattr("torch._inductor.compile", lambda graph, *_: graphs.append(graph) or graph.forward)

    def attend(x):
        return scaled_dot_product_attention(x, x, x, attn_mask=mask_for(x), scale=0.3), torch.rand(2)

    torch.compiler.reset()
    x, outputs = torch.randn(3, 2, POSITIONS, 8), []
    torch._dynamo.mark_dynamic(x, 0)
    for function in (attend, torch.compile(attend, backend=Backend(lambda _: [], {}), fullgraph=True)):
        torch.manual_seed(0)
        outputs.append(function(x))
    torch.testing.assert_close(*outputs)
    (node,) = graphs[0].graph.find_nodes(op="call_function", target=scaled_dot_product_attention)
    return node.kwargs


@pytest.mark.parametrize("name", DROPPED)
def test_a_mask_that_hides_nothing_or_only_later_keys_is_dropped(name, monkeypatch):
    mask_for, is_causal = DROPPED[name]
    keywords = compiled_attention(mask_for, monkeypatch)
    assert (keywords["attn_mask"], keywords.get("is_causal", False)) == (None, is_causal)


@pytest.mark.parametrize("name", KEPT)
def test_any_other_mask_stays(name, monkeypatch):
    assert compiled_attention(KEPT[name], monkeypatch)["attn_mask"] is not None


class CausalLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.after = nn.Linear(16, 16), nn.Linear(16, 16)

    def forward(self, x, padding=None):
        heads = self.before(x).relu().unflatten(-1, (2, 8)).transpose(1, 2)
        places = torch.arange(x.shape[1])
        mask = places[:, None] >= places
        seen = scaled_dot_product_attention(heads, heads, heads, mask if padding is None else mask & padding)
        return self.after(seen.transpose(1, 2).flatten(2)).tanh()


@pytest.mark.parametrize(
    ("dtype", "padding", "has_attention"),
    [
        (torch.bfloat16, None, [False, False]),
        (torch.bfloat16, torch.arange(POSITIONS) < 4, [True]),
        (torch.float32, None, [True]),
    ],
)
@pytest.mark.usefixtures("no_inductor")
@torch.no_grad()
def test_in_half_precision_kernels_leave_out_attention_that_may_lose_its_mask(
    dtype, padding, has_attention, tmp_path
):
    module, call = CausalLayer().to(dtype), (torch.randn(3, POSITIONS, 16, dtype=dtype), padding)
    rehearsal = rehearse(module, call, tmp_path)
    assert ["attention(" in problem.source for problem in rehearsal.problems] == has_attention
    assert all(x.is_contiguous() for each in rehearsal.groups for x in map(value_of, each.regions[0].inputs))
    torch.testing.assert_close(rehearsal.fast(*call), module(*call))
    assert rehearsal.counts == (len(has_attention), 0)


@pytest.mark.usefixtures("no_inductor")
@torch.no_grad()
def test_the_kernels_around_it_serve_fixed_and_varying_lengths_alike(tmp_path):
    module, x = CausalLayer().bfloat16(), torch.randn(3, 9, 16, dtype=torch.bfloat16)
    rehearsal = rehearse(module, [(x,), (x[:, :4].clone(),)], tmp_path)
    for shorter in (x[:, :1].clone(), x[:, :7].clone()):
        torch.testing.assert_close(rehearsal.fast(shorter), module(shorter))
    assert rehearsal.counts == (4, 0)
