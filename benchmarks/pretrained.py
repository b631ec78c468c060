"""Optimises two pretrained models with `min_speedup=0`, and uses them at lengths that the examples lack.

python benchmarks/pretrained.py [--models minilm,smollm2] [--device cuda]

Each is then saved, and loaded in a new process with an empty home and cache. Exits 1 if a kernel falls back,
an output differs, or the loaded model loses over 5%. Speed is taken over eager's in the same process.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import torch
from reporting import run_benchmark, some_of
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

import warpsmith

MOST_LOSS, MOST_ERROR, ROUNDS = 0.05, 1e-5, 31
TEXT = (
    "A kernel is a small program that runs on the processor's many lanes at once. It is checked against "
    "float64 before it is timed, and it is kept only if the whole model gains by it. "
    "Explain why that matters."
)


@dataclass
class Case:
    """A model, and functions that use it: the example, and others at new lengths."""

    model: torch.nn.Module
    example: Callable
    others: list[Callable]


def minilm(device: str) -> Case:
    name, words = "sentence-transformers/all-MiniLM-L6-v2", TEXT.split()
    tokenizer = AutoTokenizer.from_pretrained(name)

    def embedding(*batches: tuple[int, int]) -> Callable:
        texts = [[" ".join(words[: max(1, most - 3 * row)]) for row in range(rows)] for rows, most in batches]
        inputs = [tokenizer(each, padding=True, return_tensors="pt").to(device) for each in texts]

        def embed(model: torch.nn.Module) -> torch.Tensor:
            masked = (model(**each).last_hidden_state * each["attention_mask"][..., None] for each in inputs)
            return torch.nn.functional.normalize(torch.cat([states.sum(1) for states in masked]))

        return embed

    model = AutoModel.from_pretrained(name).to(device).eval()
    return Case(model, embedding((8, len(words)), (4, 12)), [embedding((5, 23)), embedding((7, 6), (2, 31))])


def smollm2(device: str) -> Case:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokens = AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids.to(device)

    def generating(length: int, new: int) -> Callable:
        prompt, settings = tokens[:, :length], {"max_new_tokens": new, "min_new_tokens": new}
        return lambda model: model.generate(prompt, attention_mask=torch.ones_like(prompt), **settings)

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device).eval()
    return Case(model, generating(40, 6), [generating(9, 24), generating(23, 16)])


def speed_over_eager(case: Case, fast: torch.nn.Module) -> float:
    def seconds(model: torch.nn.Module) -> float:
        start = time.perf_counter()
        case.example(model).cpu()
        return time.perf_counter() - start

    for _ in range(4):  # it compiles, and records any CUDA graphs
        seconds(fast)
    return median(seconds(case.model) / seconds(fast) for _ in range(ROUNDS))


def holds(name: str, case: Case, device: str) -> bool:
    fast = warpsmith.optimize(case.model, case.example, min_speedup=0)
    error = max(float((use(fast) - use(case.model)).abs().max()) for use in case.others)
    print(f"{fast.report}\n{name}: at new lengths the outputs differ by at most {error:.2g}")
    speed = speed_over_eager(case, fast)
    with tempfile.TemporaryDirectory() as scratch:
        fast.save(f"{scratch}/kernels")
        empty = {
            key: f"{scratch}/{key}"
            for key in ("WARPSMITH_HOME", "WARPSMITH_CACHE", "TORCHINDUCTOR_CACHE_DIR")
        }
        command = [
            sys.executable,
            __file__,
            "--models",
            name,
            "--device",
            device,
            "--load",
            f"{scratch}/kernels",
        ]
        loaded = float(subprocess.check_output(command, env=os.environ | empty))
    print(
        f"{name}: {speed:.3f} times eager's speed, and {loaded:.3f} when loaded in a new process", flush=True
    )
    ran = fast.report.kernel_calls and not fast.report.fallback_calls
    return bool(ran) and error <= MOST_ERROR and loaded >= (1 - MOST_LOSS) * speed


@torch.no_grad()
def main() -> None:
    cases = {"minilm": minilm, "smollm2": smollm2}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", type=some_of(cases), default=list(cases))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--load", help="only print the speed of this saved folder")
    arguments = parser.parse_args()
    if arguments.load:
        if len(arguments.models) > 1:
            parser.error("a saved folder holds one model: name it with --models")
        case = cases[arguments.models[0]](arguments.device)
        fast = warpsmith.load(case.model, arguments.load)
        print(speed_over_eager(case, fast))
        raise SystemExit(0 if fast.report.kernel_calls and not fast.report.fallback_calls else 1)
    passed = [holds(name, cases[name](arguments.device), arguments.device) for name in arguments.models]
    raise SystemExit(0 if all(passed) else 1)


if __name__ == "__main__":
    run_benchmark(main)
