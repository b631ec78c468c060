"""Optimises whole models with no language model, on a GPU. Exits 1 if one misses its target.

python benchmarks/models.py [--models bert,vit] [--tiny]

The models are built from transformers' configs, with random weights. A speedup is over the best of eager,
torch.compile and its `reduce-overhead`, timed in turns in this run. Errors are rms against float64, and must
be of the `full` class. `--tiny` shrinks everything to try this script on a CPU, and checks only the errors.
"""

import argparse
import copy
import faulthandler
import random
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median

import torch
import transformers
from reporting import run_benchmark, some_of
from torch import nn

import warpsmith
from warpsmith.optimization.runtime.stand_in import StandIn
from warpsmith.tracing.models import set_tf32

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ROUNDS, WARM_UPS = 15, 4
MOST_SECONDS = {"bert": 300}  # for a first `optimize`
TINY = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
LLAMA = {"hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 32, "num_key_value_heads": 8}

Use = Callable[[nn.Module], torch.Tensor]


@dataclass
class Case:
    """A model, the use of it that is timed, and one that gives the output to check, if that is another."""

    model: nn.Module
    use: Use
    checked: Use | None = None


def bert(tiny: bool) -> Case:
    model = transformers.BertModel(transformers.BertConfig(**TINY if tiny else {}))
    batch, length = (4, 16) if tiny else (32, 512)
    tokens = torch.randint(model.config.vocab_size, (batch, length))
    mask = (torch.arange(length) < torch.linspace(length // 2, length, batch)[:, None]).long()
    return Case(model, lambda m: m(input_ids=tokens, attention_mask=mask).last_hidden_state)


def vit(tiny: bool) -> Case:
    model = transformers.ViTModel(transformers.ViTConfig(**TINY | {"image_size": 32} if tiny else {}))
    return on_images(model, tiny)


def resnet(tiny: bool) -> Case:
    small = {"embedding_size": 8, "hidden_sizes": [32], "depths": [3]}
    return on_images(transformers.ResNetModel(transformers.ResNetConfig(**small if tiny else {})), tiny)


def on_images(model: nn.Module, tiny: bool) -> Case:
    images = torch.randn((2, 3, 32, 32) if tiny else (64, 3, 224, 224))
    cast = {dtype: images.to(dtype) for dtype in (torch.bfloat16, torch.float32, torch.float64)}
    return Case(model, lambda m: m(pixel_values=cast[next(m.parameters()).dtype]).last_hidden_state)


def prefill(tiny: bool) -> Case:
    model = transformers.LlamaModel(
        transformers.LlamaConfig(**TINY if tiny else LLAMA | {"num_hidden_layers": 4})
    )
    tokens = torch.randint(model.config.vocab_size, (2, 16) if tiny else (4, 2048))
    return Case(model, lambda m: m(input_ids=tokens, use_cache=False).last_hidden_state)


def generate(tiny: bool) -> Case:
    config = transformers.LlamaConfig(**TINY if tiny else LLAMA | {"num_hidden_layers": 16})
    length, new = (8, 4) if tiny else (128, 128)
    prompt, script = (
        torch.randint(config.vocab_size, (1, length)),
        torch.randint(config.vocab_size, (length + new,)),
    )
    settings = {"max_new_tokens": new, "min_new_tokens": new, "cache_implementation": "static"}

    def logits(model: nn.Module) -> torch.Tensor:
        """Makes it write the script, so that a near tie cannot send it another way."""
        forced = {"prefix_allowed_tokens_fn": lambda _, sofar: [int(script[len(sofar)])]}
        wanted = {"output_logits": True, "return_dict_in_generate": True}
        return torch.cat(model.generate(prompt, **settings, **forced, **wanted).logits)

    return Case(transformers.LlamaForCausalLM(config), lambda m: m.generate(prompt, **settings), logits)


TARGETS = {  # the case, its dtype, and the least speedup
    "bert": (bert, torch.float32, 2.9),
    "vit": (vit, torch.float32, 2.9),
    "prefill": (prefill, torch.float32, 3.9),
    "generate": (generate, torch.bfloat16, 1.2),
    "resnet": (resnet, torch.float32, 1.0),
    "bert_bf16": (bert, torch.bfloat16, 0.98),
    "vit_bf16": (vit, torch.bfloat16, 0.98),
}


def with_tf32(use: Use, model: nn.Module) -> torch.Tensor:
    set_tf32(True)
    try:
        return use(model)
    finally:
        set_tf32(False)


def times_ms(calls: dict[str, Callable[[], torch.Tensor]]) -> dict[str, float]:
    def ms(call: Callable[[], torch.Tensor]) -> float:
        start = time.perf_counter()
        call()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return 1e3 * (time.perf_counter() - start)

    shuffled = random.Random(0).sample  # a call's time depends on the one before it
    orders = [shuffled(list(calls), len(calls)) for _ in range(WARM_UPS + ROUNDS)]
    rounds = [{name: ms(calls[name]) for name in order} for order in orders]
    return {name: median(each[name] for each in rounds[WARM_UPS:]) for name in calls}


@torch.no_grad()
def holds(name: str, tiny: bool, home: str) -> bool:
    make, dtype, target = TARGETS[name]
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.device(DEVICE):
        case = make(tiny)
    model, checked = case.model.to(dtype).eval(), case.checked or case.use
    truth = checked(StandIn.of(exact := copy.deepcopy(model).double(), exact.forward))
    del exact

    def error(output: torch.Tensor) -> float:
        return float((output.double() - truth).norm() / truth.norm())

    start = time.monotonic()
    fast = warpsmith.optimize(model, case.use, home=home)
    seconds = time.monotonic() - start
    print(f"\n{name}\n{fast.report}", flush=True)
    eager = StandIn.of(model, model.forward)  # `generate` may compile the model itself, but not this
    baselines = {"eager": eager, "torch.compile": StandIn.of(model, torch.compile(model.forward))}
    if DEVICE == "cuda" and case.checked:
        # `generate` applies this mode to each step. Around the prompt too, it frees the cache and crashes.
        baselines["reduce-overhead"] = model
    elif DEVICE == "cuda":
        baselines["reduce-overhead"] = StandIn.of(model, torch.compile(model.forward, mode="reduce-overhead"))
    calls = {key: partial(case.use, each) for key, each in (baselines | {"warpsmith": fast}).items()}
    errors = {"eager": error(checked(eager)), "warpsmith": error(checked(fast))}
    if dtype == torch.float32:
        calls["eager with TF32"] = partial(with_tf32, case.use, eager)
        errors["eager with TF32"] = error(with_tf32(checked, eager))
    times = times_ms(calls)

    speedup = min(times[key] for key in baselines) / times["warpsmith"]
    for key, ms in times.items():
        print(f"  {key}: {ms:.4g} ms" + (f", error {errors[key]:.1e}" if key in errors else ""))
    print(f"  {speedup:.2f}× for a target of {target}×; `optimize` took {seconds:.0f} s", flush=True)
    is_full = errors["warpsmith"] <= 2 * errors["eager"] + 1e-5
    return is_full and (tiny or (speedup >= target and seconds <= MOST_SECONDS.get(name, seconds)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", type=some_of(TARGETS), default=list(TARGETS))
    parser.add_argument("--tiny", action="store_true")
    arguments = parser.parse_args()
    faulthandler.enable()
    if DEVICE == "cpu" and not arguments.tiny:
        raise SystemExit("This needs a GPU, or --tiny.")
    print(torch.cuda.get_device_name() if DEVICE == "cuda" else "a CPU", "with torch", torch.__version__)
    with tempfile.TemporaryDirectory() as home:
        missed = [name for name in arguments.models if not holds(name, arguments.tiny, home)]
    raise SystemExit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    run_benchmark(main)
