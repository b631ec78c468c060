"""Exports a curated kernel and uses the file as its user would, on a GPU. Exits 1 if it loses over 5%.

python benchmarks/exported.py [KERNELBENCH]

With a checkout of KernelBench, and its dependencies installed, its evaluator judges the file too.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from reporting import require_gpu, run_benchmark

from warpsmith import load_problem
from warpsmith.data.candidate import Candidate
from warpsmith.data.library import default_candidate
from warpsmith.evaluator import LocalEvaluator, Options
from warpsmith.integration.export.assemble import assemble
from warpsmith.store import Store
from warpsmith.store.batch import evaluate_all

PROBLEM = "linear_group_norm_leaky_relu"
MOST_OVER_CURATED = 1.05

WITHOUT_WARPSMITH = "import json, sys, warnings\nsys.modules['warpsmith'] = None\n"
TIMES = """
from statistics import median
import torch, exported
from triton.testing import do_bench

warnings.filterwarnings("error", "The kernel")  # it says so when the reference runs instead
with torch.device("cuda"):
    arguments, inputs = exported.REFERENCE.get_init_inputs(), exported.REFERENCE.get_inputs()
    bare, model = exported.TunedModel(*arguments), exported.ModelNew(*arguments)
calls = [bare, model, torch.compile(model, fullgraph=True)]
with torch.no_grad():
    rounds = [[do_bench(lambda: call(*inputs), return_mode="median") for call in calls] for _ in range(7)]
print(json.dumps([median(times[way] / times[0] for times in rounds) for way in (1, 2)]))
"""
THEIR_VERDICT = """
sys.path.append(sys.argv[1])
from pathlib import Path
import torch
from kernelbench.eval import eval_kernel_against_ref

warnings.filterwarnings("error", "The kernel")
sources = Path("reference.py").read_text(), Path("exported.py").read_text()
with torch.no_grad():  # its timer leaves gradients on, for which an exported file runs the reference
    result = eval_kernel_against_ref(*sources, num_correct_trials=5, measure_performance=True)
print(json.dumps([result.correctness, result.runtime, str(result.metadata)]))
"""


def run_alone(script: str, folder: Path, *arguments: Path) -> list:
    command = [sys.executable, "-c", WITHOUT_WARPSMITH + script, *arguments]
    output = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])


def write_export(folder: Path) -> float:
    """Returns its time over the curated kernel's, by our evaluator."""
    problem = load_problem(PROBLEM, size="full")
    with Store(folder) as store, LocalEvaluator("cuda:0") as evaluator:
        entry = problem, default_candidate(problem, "cuda", None, library=True)
        (curated,) = evaluate_all([entry], Options(("eager",)), evaluator, store)
        source = assemble(curated.id, store).source
        options = Options(("curated",), library=False, stock_build=True)
        result = evaluator.submit(problem, Candidate("exported", source), options).result()
    if not (result.eligible and result.speedup):
        raise SystemExit(result.reason)
    (folder / "exported.py").write_text(source, encoding="utf-8")
    (folder / "reference.py").write_text(problem.source, encoding="utf-8")
    print(result.environment.device)
    return 1 / result.speedup["curated"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kernelbench", nargs="?", type=Path)
    kernelbench = parser.parse_args().kernelbench
    require_gpu()
    with tempfile.TemporaryDirectory() as scratch:
        ratios = {"in the evaluator": write_export(folder := Path(scratch))}
        ratios |= zip(("alone, eagerly", "alone, under torch.compile"), run_alone(TIMES, folder), strict=True)
        for way, ratio in ratios.items():
            print(f"{way}: {ratio:.3f} times the curated kernel's time", flush=True)
        passed = True
        if kernelbench:
            passed, ms, details = run_alone(THEIR_VERDICT, folder, kernelbench.resolve() / "src")
            print(f"KernelBench's evaluator: {'correct' if passed else 'not correct'}, {ms} ms. {details}")
    raise SystemExit(0 if passed and max(ratios.values()) <= MOST_OVER_CURATED else 1)


if __name__ == "__main__":
    run_benchmark(main)
