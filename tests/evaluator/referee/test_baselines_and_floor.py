"""Baselines stay what they say, and no kernel can beat the floor."""

import os
import signal
import tempfile

import pytest
import torch
from torch import nn
from torch.nn import functional

import warpsmith
from warpsmith.evaluator import LocalEvaluator
from warpsmith.evaluator.devices.cpu import Cpu
from warpsmith.evaluator.referee.timing.roofline import floor_of
from warpsmith.tracing.work import Work, work_of

from support import gallery
from support.layers import Layer
from support.processes import working_in

Q = torch.randn(2, 4, 64, 32)
CAUSAL = torch.full((64, 64), -torch.inf).triu(1)
FULL = 2 * 2 * (2 * 4) * 64 * 64 * 32


def repeated(heads):
    return heads[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)


@pytest.mark.parametrize(
    ("attention", "share"),
    [
        (lambda: functional.scaled_dot_product_attention(Q, Q, Q), 1),
        (lambda: functional.scaled_dot_product_attention(Q, Q, Q, is_causal=True), 65 / 128),
        (lambda: functional.scaled_dot_product_attention(Q, Q, Q, CAUSAL), 65 / 128),
        (lambda: (Q @ Q.mT + CAUSAL).softmax(-1) @ Q, 65 / 128),
    ],
)
def test_masked_work_is_not_counted(attention, share):
    assert work_of(attention, [Q]).flops == share * FULL


@pytest.mark.parametrize(
    "attention",
    [
        lambda q, k, v, mask: functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True),
        lambda q, k, v, mask: functional.scaled_dot_product_attention(q, repeated(k), repeated(v), mask),
        lambda q, k, v, mask: (q.view(2, 2, 2, 32) @ k.mT + mask).softmax(-1) @ v,
        lambda q, k, v, mask: (q @ repeated(k).mT + mask).softmax(-1) @ repeated(v),
    ],
)
def test_part_of_a_cache_that_no_query_sees_is_not_read(attention):
    query, keys, values = torch.randn(2, 4, 1, 32), torch.randn(2, 2, 64, 32), torch.randn(2, 2, 64, 32)
    mask = CAUSAL[[15, 47], None, None]
    work = work_of(lambda: attention(query, keys, values, mask), [query, keys, values])
    assert work.bytes == 2 * query.nbytes + (keys.nbytes + values.nbytes) // 2


def test_masked_keys_are_read_if_they_are_queries_too():
    mask = CAUSAL[None, 15]
    assert work_of(lambda: functional.scaled_dot_product_attention(Q, Q, Q, mask), [Q]).bytes == 2 * Q.nbytes


def test_only_what_must_move_is_counted():
    table, rows, cache = torch.rand(1000, 64), torch.arange(10), torch.rand(100, 64)
    assert (
        work_of(lambda: functional.embedding(rows, table), [table, rows, cache]).bytes == 2 * 10 * 64 * 4 + 80
    )
    assert work_of(lambda: cache[3].copy_(table[0]), [table, cache]).bytes == 2 * 64 * 4
    assert work_of(lambda: table.view(-1), [table]).bytes == 0


def test_no_submodule_passes_its_floor():
    spots = warpsmith.profile(
        nn.Sequential(nn.Dropout(), nn.Identity(), nn.Linear(256, 8)).eval(), torch.rand(64, 256)
    )
    shares = {spot.type: spot.floor_share for spot in spots}
    assert 0 < shares.pop("Linear") <= 1 and set(shares.values()) == {None}


@pytest.mark.gpu
def test_floor_of_a_convolution_is_at_the_precision_that_cudnn_has(judge_on_gpu):
    weights = "self.conv = nn.Conv2d(128, 128, 3); self.linear = nn.Linear(64, 512)"
    for body, products in (("self.conv(x)", 1), ("self.linear(x)", 3)):
        result = Layer({"x": "torch.rand(32, 128, 64, 64)"}, body, weights).judged(judge_on_gpu)
        assert result.floor.products == products and result.floor_share < 1
        assert result.timing.host_ms > 0 and result.timing.baselines["eager"].host_ms > 0


@pytest.mark.parametrize(
    ("times", "floor"),
    [([0.8] * 30 + [0.2] * 70, 0.2), ([90] * 5 + [1], 90)],
    ids=["short copies go on until the caches are warm", "long ones stop at five"],
)
def test_cpus_floor(times, floor):
    class Scripted(Cpu):
        def timed(self, call):
            return call(), next(script)

    script = iter(times)
    assert floor_of(Work(bytes=1 << 16), Scripted(), torch.float32, "full").ms == pytest.approx(floor, 1e-3)


@pytest.mark.slow
def test_compile_baseline_is_compiled_at_every_size(judge_on_cpu):
    """Only eager sleeps, and Dynamo gives up after eight sizes unless it is told otherwise."""
    varying = {"constant": "n", "range": (1, 10), "examples": tuple(range(1, 11))}
    header = f"import time\nn = 1\nVARYING = {varying}"
    layer = Layer(
        {"x": "torch.rand(n, 8)"}, "torch.compiler.is_compiling() or time.sleep(0.02); x * x", header=header
    )
    result = layer.judged(judge_on_cpu, "x * x", baselines=("compile",))
    times = [shape.timing.baselines for shape in result.other_shapes]
    assert len(times) == 9 and all(each["compile"].time_ms < 20 <= each["eager"].time_ms for each in times)


@pytest.mark.slow
def test_baseline_that_was_killed_is_started_again(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    problem = gallery.problem("group_norm")
    with LocalEvaluator("cpu") as evaluator:
        judge = gallery.judge_with(evaluator)
        assert "curated" in judge(gallery.unchanged(problem), problem, baselines=("curated",)).speedup
        runners = [pid for pid, name in working_in(tmp_path).items() if name.startswith("runner")]
        for pid in runners:
            os.kill(pid, signal.SIGKILL)
        result = judge(gallery.unchanged(problem), problem, baselines=("curated",))
    assert runners and set(result.speedup) == {"eager", "curated"}, (result.reason, result.notes)
