"""The headers for decoding agree with float64, to the rounding of their type."""

import math
import random

import pytest
import torch
from torch.nn import functional

from warpsmith.generated.bindings import extension

from support.accuracy import assert_close, both_paths, normal, poison_free_memory, replayed

pytestmark = [pytest.mark.gpu, both_paths, pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])]


@pytest.fixture
def kernels(as_ampere):
    torch.manual_seed(0)
    poison_free_memory()
    return extension("decode", as_ampere=as_ampere)


def attended(query, keys, values, lengths):
    seen = torch.arange(keys.shape[2], device="cuda") < lengths[:, None, None, None]
    inputs = (x.double() for x in (query[:, :, None], keys, values))
    return functional.scaled_dot_product_attention(*inputs, seen, enable_gqa=True)[:, :, 0]


@pytest.mark.parametrize("tokens", [1, 3, 8, 19])
@pytest.mark.parametrize(("features", "columns"), [(8, 41), (1000, 333), (4104, 64), (20000, 1200)])
def test_products(kernels, dtype, tokens, features, columns):
    x, gain = normal(tokens, features, dtype=dtype), normal(features, dtype=dtype)
    gate, up = ((normal(columns, features) / math.sqrt(features)).to(dtype) for _ in range(2))
    residual, rms = normal(tokens, columns, dtype=dtype), torch.finfo(dtype).eps
    assert_close(kernels.run(x, up, residual), x.double() @ up.double().T + residual, rms / 2)
    normalised = functional.rms_norm(x.double(), [features], gain.double(), 1e-5)
    hidden = functional.silu(normalised @ gate.double().T) * (normalised @ up.double().T)
    assert_close(kernels.run_gated(x, gain, 1e-5, gate, up), hidden, rms)


@pytest.mark.parametrize("seed", range(10))
def test_attention(kernels, dtype, seed):
    draw = random.Random(seed)
    sequences, key_heads, group = draw.randint(1, 4), draw.randint(1, 3), draw.choice([1, 4, 7, 12])
    capacity, depth = draw.choice([1, 45, 700, 9001]), [64, 128, 256, 40, 80][seed % 5]
    query = normal(sequences, key_heads * group, depth, dtype=dtype)
    keys, values = normal(2, sequences, key_heads, capacity, depth, dtype=dtype)
    lengths = torch.full((sequences,), capacity, device="cuda")
    out = kernels.run_attention(query, keys, values, None, None)
    assert_close(out, attended(query, keys, values, lengths), torch.finfo(dtype).eps / 2)


@pytest.mark.parametrize("capacity", [1, 255, 9001])
@pytest.mark.parametrize("leading", [(), (3, 1, 1), (1, 12, 1), (3, 12, 1)])
def test_masks(kernels, dtype, capacity, leading):
    query, (keys, values) = normal(3, 12, 64, dtype=dtype), normal(2, 3, 3, capacity, 64, dtype=dtype)
    added = normal(*leading, capacity, dtype=dtype)
    seen = added > 0.5
    for mask in (seen, added, added.masked_fill(~seen, -math.inf), ~seen * torch.finfo(dtype).min):
        mask = mask if mask.dtype == torch.bool else mask.to(dtype)
        exact = (x.double() if x.is_floating_point() else x for x in (query[:, :, None], keys, values))
        bias = torch.atleast_2d(mask.double() if mask.is_floating_point() else mask)
        truth = functional.scaled_dot_product_attention(*exact, bias, enable_gqa=True)[:, :, 0]
        assert_close(kernels.run_attention(query, keys, values, None, mask), truth, torch.finfo(dtype).eps)


def test_one_graph_serves_every_length(kernels, dtype):
    query, (keys, values) = normal(4, 8, 128, dtype=dtype), normal(2, 4, 2, 500, 128, dtype=dtype)
    lengths = torch.tensor([500, 1, 0, 77], dtype=torch.int32, device="cuda")
    truth = attended(query, keys, values, lengths)
    keys[3, :, 77:] = values[3, :, 77:] = math.nan
    out = replayed(lambda held: kernels.run_attention(query, keys, values, held, None), lengths)
    assert_close(out, truth, torch.finfo(dtype).eps / 2)


def test_features_that_it_cannot_take_are_said(kernels, dtype):
    with pytest.raises(RuntimeError, match="a multiple of 8 features"):
        kernels.run(normal(1, 12, dtype=dtype), normal(4, 12, dtype=dtype), None)
