"""Attention's masks that depend on no input."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from warpsmith.optimization.runtime.backend import Backend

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
