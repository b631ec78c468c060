"""product.cuh agrees with float64 at any shape, alone and in chains."""

import random

import pytest
import torch
from torch.nn import functional

from warpsmith.generated.bindings import extension

from support.accuracy import assert_close, both_paths, normal, poison_free_memory, replayed

pytestmark = [pytest.mark.gpu, both_paths]
RMS = 1.2e-6  # for each product in a chain


@pytest.fixture
def kernels(as_ampere):
    torch.manual_seed(0)
    poison_free_memory()
    return extension("product", as_ampere=as_ampere)


def sizes(seed, count):
    draw = random.Random(seed)
    return [draw.choice([256, draw.randint(8, 130), draw.randint(130, 1100)]) for _ in range(count)]


@pytest.mark.parametrize("seed", range(12))
def test_odd_shapes_with_a_residual(kernels, seed):
    rows, columns, depth = sizes(seed, 3)
    a, b = normal(3, rows, depth), normal(*[3] * (seed % 2), columns, depth)
    residual = normal(3 * rows, columns)
    out = kernels.run(kernels.prepare(a), kernels.prepare(b), residual)
    assert_close(out, (a.double() @ b.double().mT).flatten(0, 1) + residual, RMS)


@pytest.mark.parametrize("seed", range(8))
def test_a_product_writes_the_next_operand(kernels, seed):
    rows, *widths = sizes(seed, 4)
    x, first, second = normal(2, rows, widths[0]), normal(widths[1], widths[0]), normal(widths[2], widths[1])
    hidden = kernels.run_to_operand(kernels.prepare(x), kernels.prepare(first))
    out = kernels.run(hidden, kernels.prepare(second), None)
    assert_close(out, x.flatten(0, 1).double() @ first.double().T @ second.double().T, 2 * RMS)


@pytest.mark.parametrize("seed", range(6))
def test_gate(kernels, seed):
    rows, features, width = sizes(seed, 3)
    x, (gate, up), down = normal(rows, features), normal(2, width, features), normal(features, width)
    operands = [kernels.prepare(each) for each in (x, gate, up)]
    hidden = functional.silu(x.double() @ gate.double().T) * (x.double() @ up.double().T)
    assert_close(kernels.run_gated(*operands), hidden, 2 * RMS)
    out = kernels.run(kernels.run_gated_to_operand(*operands), kernels.prepare(down), None)
    assert_close(out, hidden @ down.double().T, 3 * RMS)


@pytest.mark.parametrize("parts", [1, 3, 7])
@pytest.mark.parametrize("seed", range(6))
def test_gradients_of_a_linear_layer(kernels, seed, parts):
    rows, features, width = sizes(seed, 3)
    x, weight = normal(rows, features), normal(width, features)
    upstream = normal(rows, width) * 1e-9 * normal(rows, 1).exp() * normal(width).exp()
    upstream[rows // 4 : rows // 2] = 0  # as for padding
    of_x, of_weight, of_bias = kernels.run_backward(upstream, x, weight, parts)
    assert_close(of_x, upstream.double() @ weight.double(), 2 * RMS, dim=1)
    assert_close(of_weight.view(parts, width, -1).sum(0), upstream.double().T @ x.double(), 2 * RMS, dim=1)
    assert_close(of_bias, upstream.double().sum(0), RMS)


@pytest.mark.parametrize("features", [33, 768, 9001])
@pytest.mark.parametrize("centres", [False, True])
def test_norms(kernels, features, centres):
    x, weight = normal(70, features) + 3, normal(40, features)
    gain, bias = normal(features), normal(features) if centres else None
    out = kernels.run(kernels.prepare_normalised(x, gain, bias, 1e-5), kernels.prepare(weight), None)
    if centres:
        normalised = functional.layer_norm(x.double(), [features], gain.double(), bias.double(), 1e-5)
    else:
        normalised = functional.rms_norm(x.double(), [features], gain.double(), 1e-5)
    assert_close(out, normalised @ weight.double().T, RMS)


@pytest.mark.parametrize("scales", [(1, 0, 1e-3), (0, 1e-20, 1e10), (1e15, 1e-25, 1e14)])
def test_spans_of_unlike_scale(kernels, scales):
    x, second = normal(100, 64) * torch.logspace(-5, 5, 100, device="cuda")[:, None], normal(90, 768)
    first = torch.cat([normal(256, 64) * scale for scale in scales])
    hidden = kernels.run_to_operand(kernels.prepare(x), kernels.prepare(first))
    out = kernels.run(hidden, kernels.prepare(second), None)
    assert_close(out, x.double() @ first.double().T @ second.double().T, 2 * RMS, dim=1)


def test_long_sums_do_not_drift(kernels):
    a, b = normal(2, 130, 32768).abs()
    out = kernels.run(kernels.prepare(a), kernels.prepare(b), None)
    assert_close(out, a.double() @ b.double().T, 48 * 2**-24)  # the truncations between two promotions


def test_more_tiles_than_blocks_in_a_graph(kernels):
    x, weight = normal(5000, 200), normal(1500, 200)
    out = replayed(lambda x: kernels.run(kernels.prepare(x), kernels.prepare(weight), None), x)
    assert_close(out, x.double() @ weight.double().T, RMS)


def test_operands_that_do_not_fit_are_said(kernels):
    with pytest.raises(RuntimeError, match="The input has 30 features, not 31"):
        kernels.run(kernels.prepare(normal(4, 30)), kernels.prepare(normal(4, 31)), None)
