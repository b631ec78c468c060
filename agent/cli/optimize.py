"""The `optimize` command."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from ..data.loading import problem_path
from ..evaluator.devices.discovery import targets
from ..evaluator.limits import DEFAULT_TIMEOUT_SECONDS
from ..optimization.settings import DEFAULT_MIN_SPEEDUP, Settings
from ..prompts import Prompts
from ..search.budget import Budget
from ..search.config import DEFAULT_STEPS, SearchConfig
from ..search.wiring import EndpointConfig
from ..text import encodable
from . import arguments as flags
from .settings import ConfigFlag, base_url_for
from .terminal import note, say


def optimize(
    context: typer.Context,
    name: Annotated[
        str, typer.Argument(metavar="FILE", help="A bundled name, or a KernelBench-format file.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write, for warpsmith.load.")],
    backward: Annotated[
        bool, Option("--backward", help="Serve a training step: the forward and the backward pass.")
    ] = False,
    min_speedup: Annotated[
        float, Option(metavar="X", help="That a kernel must reach; 0 keeps every verified one.")
    ] = DEFAULT_MIN_SPEEDUP,
    allow_hazards: flags.AllowHazardsFlag = False,
    model: flags.ModelFlag = None,
    provider: flags.ProviderFlag = None,
    base_url: flags.BaseUrlFlag = None,
    language: flags.LanguageFlag = None,
    samples: flags.SamplesFlag = 1,
    rounds: flags.RoundsFlag = 1,
    agent: flags.AgentFlag = False,
    steps: flags.StepsFlag = DEFAULT_STEPS,
    run: flags.RunFlag = None,
    budget_tokens: flags.BudgetTokensFlag = None,
    budget_dollars: flags.BudgetDollarsFlag = None,
    budget_minutes: flags.BudgetMinutesFlag = None,
    input_price: flags.InputPriceFlag = None,
    output_price: flags.OutputPriceFlag = None,
    floor_share: flags.FloorShareFlag = Budget.floor_share,
    max_tokens: flags.MaxTokensFlag = None,
    extra_body: flags.ExtraBodyFlag = "{}",
    api: flags.ApiFlag = None,
    prompts: flags.PromptsFlag = None,
    config: ConfigFlag = None,
    device: flags.DeviceFlag = None,
    dtype: flags.DTypeFlag = "fp32",
    size: flags.SizeFlag = None,
    assignments: flags.SetFlag = None,
    baselines: flags.BaselinesFlag = None,
    timeout: flags.TimeoutFlag = DEFAULT_TIMEOUT_SECONDS,
    no_library: flags.NoLibraryFlag = False,
    stock_build: flags.StockBuildFlag = False,
    sandbox: flags.SandboxFlag = "on",
    ray: flags.RayFlag = None,
    server: flags.ServerFlag = None,
    home: flags.HomeFlag = None,
    as_json: flags.JsonFlag = False,
) -> None:
    """Make a problem's model faster as a whole, and save its kernels as a folder."""
    options = flags.read_options(baselines, timeout, no_library, stock_build)
    budget = Budget(budget_tokens, budget_dollars, budget_minutes, input_price, output_price, floor_share)
    base_url, body = base_url_for(context, provider, base_url), flags.read_extra_body(extra_body)
    templates = Prompts(prompts)
    settings = Settings(
        SearchConfig(language, samples, rounds, "", options, budget, templates, agent=agent, steps=steps),
        EndpointConfig(model, base_url, max_tokens, body, api, provider=provider),
        run=run and encodable(run),
        backward=backward,
        min_speedup=min_speedup,
        allow_hazards=allow_hazards,
        device=device,
        sandbox=sandbox == "on",
        ray=ray,
        server=server,
        home=home,
    )
    kind = targets(device)[0].type
    problem, *_ = flags.read_problems([problem_path(name)], size, dtype, assignments, on_cpu=kind == "cpu")

    from ..optimization import folder, optimizer, problem_model  # they import torch

    folder.check_destination(out)
    module, calls = problem_model.model_and_calls(problem, device or kind)
    fast = optimizer.optimize(module, calls, None, settings)
    fast.save(out)
    if as_json:
        print(fast.report.model_dump_json())
    else:
        say(str(fast.report))
    has_kernels = any(region.kernel for region in fast.report.regions)
    note(f"Wrote {out}.{' Its kernels run unconfined.' * has_kernels}")
