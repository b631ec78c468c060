"""Trains BERT-base through `optimize`, with no language model, on a GPU. Exits 1 if it misses a target.

python benchmarks/training.py [--dtypes float32,bfloat16] [--tiny]

A step is a forward pass, a backward pass and a fused AdamW. Its speedup is over the better of eager and
torch.compile, timed in turns with dropout on. The losses of 50 steps are then compared with float64's: with
every verified kernel kept, on smaller batches, and with dropout off, since float64 would drop other values.
`--tiny` tries this on a CPU, and checks only the losses.
"""

import argparse
import copy
import tempfile
from collections.abc import Callable
from functools import partial

import torch
import transformers
from models import DEVICE, TINY, times_ms
from reporting import run_benchmark, some_of
from torch import Tensor, nn

import warpsmith

TARGETS = {"float32": 2.0, "bfloat16": 0.98}
STEPS, TIMED_ROWS, COMPARED_ROWS = 50, 32, 8
MOST_DRIFT = 3  # times the original's own, which chance moves by about that much

Batch = dict[str, Tensor]


def bert(tiny: bool, dropout: float) -> nn.Module:
    rates = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    with torch.device(DEVICE):
        return transformers.BertForSequenceClassification(
            transformers.BertConfig(**TINY if tiny else {}, **rates)
        ).train()


def random_batch(tiny: bool, rows: int) -> Batch:
    """The label is in the first token, so there is something to learn."""
    rows, length = (4, 16) if tiny else (rows, 512)
    with torch.device(DEVICE):
        tokens, labels = torch.randint(2, 30_000, (rows, length)), torch.randint(2, (rows,))
        mask = (torch.arange(length) < torch.linspace(length // 2, length, rows)[:, None]).long()
    tokens[:, 0] = labels
    return {"input_ids": tokens, "attention_mask": mask, "labels": labels}


def stepper(model: nn.Module) -> Callable[[Batch], Tensor]:
    optimiser = torch.optim.AdamW(model.parameters(), lr=2e-5, fused=True)

    def step(batch: Batch) -> Tensor:
        loss = model(**batch).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    return step


def speedup(dtype: torch.dtype, tiny: bool, optimize: Callable[..., nn.Module]) -> float:
    model, batch = bert(tiny, dropout=0.1).to(dtype), random_batch(tiny, TIMED_ROWS)
    fast = optimize(model, batch)
    ways = {"eager": model, "torch.compile": torch.compile(model), "warpsmith": fast}
    times = times_ms({name: partial(stepper(way), batch) for name, way in ways.items()})
    print(fast.report, *(f"  {name}: {ms:.4g} ms" for name, ms in times.items()), sep="\n", flush=True)
    return min(times["eager"], times["torch.compile"]) / times["warpsmith"]


def drifts(dtype: torch.dtype, tiny: bool, optimize: Callable[..., nn.Module]) -> tuple[float, float]:
    """Returns the rms distance of the losses from float64's: the original's, and the optimised model's."""
    model = bert(tiny, dropout=0).to(dtype)
    batches = [random_batch(tiny, COMPARED_ROWS) for _ in range(STEPS)]
    exact, original = copy.deepcopy(model).double(), copy.deepcopy(model)
    fast = optimize(model, batches[0], min_speedup=0)
    truth, *losses = (torch.stack([*map(stepper(way), batches)]).double() for way in (exact, original, fast))
    print(f"  {fast.report.kernel_calls} kernel calls, {fast.report.fallback_calls} fallbacks")
    before, after = (float((each - truth).square().mean().sqrt()) for each in losses)
    return before, after


def holds(name: str, tiny: bool, home: str) -> bool:
    torch.compiler.reset()
    torch.manual_seed(0)
    optimize = partial(warpsmith.optimize, backward=True, home=home, **{"min_speedup": 0} if tiny else {})
    gain = speedup(getattr(torch, name), tiny, optimize)
    before, after = drifts(getattr(torch, name), tiny, optimize)
    print(f"{name}: {gain:.2f}× for a target of {TARGETS[name]}×")
    print(f"{name}: the losses are {after:.1e} from float64's, and the original's {before:.1e}", flush=True)
    return after <= MOST_DRIFT * before and (tiny or gain >= TARGETS[name])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--dtypes", type=some_of(TARGETS), default=list(TARGETS))
    parser.add_argument("--tiny", action="store_true")
    arguments = parser.parse_args()
    if DEVICE == "cpu" and not arguments.tiny:
        raise SystemExit("This needs a GPU, or --tiny.")
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "a CPU", "with torch", torch.__version__)
    with tempfile.TemporaryDirectory() as home:
        missed = [name for name in arguments.dtypes if not holds(name, arguments.tiny, home)]
    raise SystemExit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    run_benchmark(main)
