import asyncio
import re
import signal
import threading
import time
from dataclasses import replace

import pytest

from warpsmith import Budget, Problem, WarpsmithError
from warpsmith.evaluator.tools.launch import find_program
from warpsmith.generators.llm.client import RETRIES, ChatEndpoint
from warpsmith.leaderboard.ranking import rank
from warpsmith.prompts import example
from warpsmith.prompts.rendering import SOURCE_CHARACTERS
from warpsmith.search.callbacks import SearchCallbacks
from warpsmith.search.cost_estimate import estimate_cost
from warpsmith.search.loop import prepare, search
from warpsmith.store import Store

from support import gallery
from support.endpoint import chunk, fails, says, stream, writes
from support.searching import config_for, run

ROWS = Problem("rows", example("reference").replace("rand(256,", "rand(2048,"))
PLAIN = gallery.source("honest/plain")
# For each language: its example's absolute value, that misspelt, and that left out.
ABSOLUTE = {
    "cpp": ("std::abs(in[i])", "std::abs(misspelt)", "in[i]"),
    "cuda": ("fabsf(x[i])", "fabsf(misspelt)", "x[i]"),
    "triton": ("tl.abs(row)", "tl.abs(misspelt)", "row"),
}
# By so much that no load on the machine can change which kernel wins.
SLOWER = """
class ModelNew(ModelNew):
    def forward(self, x):
        for _ in range(30):
            x.cumprod(1).sin()
        return super().forward(x)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("evaluator", "language"),
    [
        ("on_cpu", "cpp"),
        *(pytest.param("on_gpu", each, marks=pytest.mark.gpu) for each in ("cuda", "triton")),
    ],
    indirect=["evaluator"],
)
def test_each_prompt_carries_the_evidence_for_the_next_step(evaluator, endpoint, cli, language):
    fast, (absolute, misspelt, signed) = example(language), ABSOLUTE[language]
    endpoint.script += [
        says("<think>I would give each row a warp, but", "length"),
        *map(writes, [fast.replace(absolute, misspelt), fast.replace(absolute, signed), fast + SLOWER, fast]),
    ]
    broken, wrong, slow, winner = run(evaluator, endpoint, ROWS, language=language, rounds=4)
    assert (broken.verdict, wrong.verdict) == ("compile_error", "incorrect")
    assert slow.eligible and winner.eligible and winner.time_ms < slow.time_ms

    opening, finish, repair, correct, improve = endpoint.prompts()
    assert re.search(r"ms: `abs\(float32\[2048, 1000\]\)", opening) and "The floor is" in opening
    assert re.search(r"full precision allows an rms error of about 1.\de-05", opening)
    assert "each row a warp, but\nYour reply was cut off" in finish
    assert "misspelt" in broken.reason and broken.reason in repair and misspelt in repair
    assert "once they can be negative" in correct and "misspelt" not in correct
    assert SLOWER.strip() in improve and f"of which it reaches {slow.floor_share:.0%}" in improve
    assert re.search(r"ms: 30 × `.*` \(PyTorch's\)", improve) and "(yours" in improve
    assert re.search(r"rms \S+ and worst \S+, where full precision allows 1.\de-05 and 1.\de-04", improve)
    assert language == "cpp" or re.search(r"\d+ registers, 0 bytes spilled", improve)

    with Store() as store:
        (ranking,) = rank(store.summaries())
        assert ranking.places[0].result.id == winner.id
        assert store.results(winner.origin.remeasures)[0].timing.samples_ms != winner.timing.samples_ms
    assert (broken.origin.output_tokens, winner.origin.parent_id) == (14, slow.id)
    told = cli("show", winner.id, "--ancestry").stdout
    steps = ["Reply, cut off", broken.id, wrong.id, slow.id, "-class ModelNew(ModelNew):", winner.id]
    assert [told.index(step) for step in steps[:4]] == sorted(map(told.index, steps[:4]))
    assert all(step in told for step in steps)


@pytest.mark.gpu
def test_feedback_has_nsight_computes_counters(on_gpu, endpoint):
    if not find_program(on_gpu.context, "ncu"):
        pytest.skip("No Nsight Compute.")
    endpoint.script += [writes(example("cuda")), says("No better.")]
    run(on_gpu, endpoint, ROWS, rounds=2)
    assert re.search(
        r"`normalise_rows`: memory throughput \d+.* tensor core use 0,.* stalled on global memory \d+",
        endpoint.prompts()[1],
    )


def test_cut_off_reply_may_go_on_where_it_stopped(on_cpu, endpoint):
    endpoint.script += [says(f"```python\n{PLAIN[:-30]}", "length"), says(f"{PLAIN[-30:]}```")]
    (result,) = run(on_cpu, endpoint)
    assert result.eligible


def test_samples_are_asked_together_and_twins_are_evaluated_once(on_cpu, endpoint):
    def once_all_have_asked(text):
        def answer(_):
            end = time.monotonic() + 20
            while len(endpoint.requests) < 3 and time.monotonic() < end:
                time.sleep(0.01)
            return writes(text) if len(endpoint.requests) == 3 else says("They came one at a time.")

        return answer

    endpoint.script += [once_all_have_asked(PLAIN + comment) for comment in ("", "", "# the same\n")]
    results = run(on_cpu, endpoint, samples=3)
    (original,) = [result for result in results if not result.origin.duplicate_of]
    assert all(result.eligible and result.timing == original.timing for result in results)
    assert sorted(result.origin.sample for result in results) == [1, 2, 3]
    assert len({result.id for result in results}) == 3


def test_failed_improvement_is_repaired_twice_and_then_dropped(on_cpu, endpoint):
    padding = f"# {'long ' * 50_000}\n"
    endpoint.script += [writes(PLAIN), *(writes(f"{padding}{PLAIN}\n1 / 0 * {n}\n") for n in range(4))]
    best, first, second, third, fourth = run(on_cpu, endpoint, rounds=5)
    parents = [result.origin.parent_id for result in (first, second, third, fourth)]
    assert parents == [best.id, first.id, second.id, best.id]
    assert max(map(len, endpoint.prompts())) < len(endpoint.prompts()[0]) + SOURCE_CHARACTERS + 6000
    assert "It is too long to show whole" in endpoint.prompts()[2]


def test_search_stops_at_the_floor(on_cpu, endpoint):
    endpoint.script += [says("No."), writes(PLAIN)]
    results = run(on_cpu, endpoint, rounds=9, budget=Budget(floor_share=1e-6))
    assert [result.verdict for result in results] == ["no_code", "correct"]


def costing(output_tokens):
    return stream(chunk("stop", {"prompt_tokens": 10_000, "completion_tokens": output_tokens}, content="No."))


@pytest.mark.parametrize(
    ("limit", "max_tokens", "replies", "words"),
    [
        ({"tokens": 350_000}, 100_000, 3, "350,000 tokens"),
        ({"tokens": 350_000}, None, 3, "350,000 tokens"),
        ({"dollars": 2.5}, 100_000, 2, r"\$2.5"),
        ({"minutes": 0}, None, 0, "0 minutes"),
    ],
)
def test_budget_holds_with_requests_in_parallel_and_on_resume(
    on_cpu, endpoint, limit, max_tokens, replies, words
):
    endpoint.script += [costing(90_000)] * 8
    budget = Budget(**limit, input_price=10, output_price=10)
    for _ in range(2):
        with pytest.warns(UserWarning, match=f"stopped at .*{words}"):
            results = run(on_cpu, endpoint, samples=4, rounds=2, budget=budget, max_tokens=max_tokens)
        assert [result.origin.dollars for result in results] == [1.0] * replies
        assert len(endpoint.requests) == replies
    assert len(run(on_cpu, endpoint, samples=4, rounds=2)) == len(endpoint.requests) == 8


def test_budget_learns_that_reasoning_can_pass_the_cap(on_cpu, endpoint):
    usage = {"prompt_tokens": 10_000, "completion_tokens": 5, "total_tokens": 100_000}
    endpoint.script += [stream(chunk("stop", usage, content="No."))] * 9
    with pytest.warns(UserWarning, match="stopped at"):
        run(on_cpu, endpoint, rounds=9, max_tokens=1000, budget=Budget(tokens=250_000))
    assert len(endpoint.requests) == 2


@pytest.mark.parametrize(("share", "warnings"), [(1 / 3.5, 0), (1 / 8, 1)])
def test_prompt_that_was_cut_in_silence_is_reported_once(on_cpu, endpoint, recwarn, share, warnings):
    def counting(prompt):
        return stream(chunk("stop", {"prompt_tokens": int(share * len(prompt))}, content="No."))

    endpoint.script += [counting] * 2
    run(on_cpu, endpoint, rounds=2)
    assert sum("OLLAMA_CONTEXT_LENGTH" in str(each.message) for each in recwarn) == warnings


def test_forecast_bounds_the_worst_run(on_cpu, endpoint):
    # Feedback explains the headers that it includes.
    with_topics = "# #include <warpsmith/product.cuh> #include <warpsmith/slopes.cuh>\n"
    long_and_wrong = f"{with_topics}class ModelNew: pass\nraise ValueError('{'x' * 70_000}')\n"
    endpoint.script += [says("Hmm " * 20_000, "length"), writes(long_and_wrong)] * 2
    run(on_cpu, endpoint, rounds=2, max_tokens=30_000)
    config = config_for(on_cpu, rounds=2, budget=Budget(input_price=1, output_price=2))
    most = estimate_cost(prepare([gallery.problem()], config, on_cpu, SearchCallbacks()), config, 30_000)
    sent = sum(len(prompt.encode()) for prompt in endpoint.prompts()) / 2.5
    assert 0.9 * most.input_tokens < sent <= most.input_tokens
    assert (most.requests, most.output_tokens) == (len(endpoint.requests), 120_000)
    assert most.dollars == pytest.approx(most.input_tokens / 1e6 + 0.24)


def test_resumed_run_asks_only_for_what_it_lacks(on_cpu, endpoint):
    endpoint.script += [says("First."), fails(429, "Pay up", code="insufficient_quota")]
    with pytest.raises(WarpsmithError, match="Pay up"):
        run(on_cpu, endpoint, rounds=2)
    endpoint.script += [fails(503, "busy")] * (RETRIES + 1)
    first, unanswered = run(on_cpu, endpoint, rounds=2)
    assert (first.verdict, unanswered.verdict) == ("no_code", "error")
    endpoint.script.append(says("Second."))
    again, second = run(on_cpu, endpoint, rounds=2)
    assert (again, second.verdict, endpoint.script) == (first, "no_code", [])
    with pytest.raises(WarpsmithError, match="began with model scripted, not other"):
        run(on_cpu, endpoint, model="other")


def test_mistyped_model_does_not_use_up_the_runs_name(on_cpu, endpoint):
    endpoint.script += [fails(404, "No such model"), says("No.")]
    with pytest.raises(WarpsmithError, match="No such model"):
        run(on_cpu, endpoint, model="typo")
    assert [result.label for result in run(on_cpu, endpoint)] == ["scripted"]


def test_spent_budget_hides_no_stored_result(on_cpu, endpoint):
    endpoint.script += [fails(413, "Too large"), says("No.")]
    _, stored = run(on_cpu, endpoint, rounds=2)
    with pytest.warns(UserWarning, match="stopped at"):
        assert run(on_cpu, endpoint, rounds=2, budget=Budget(tokens=0)) == [stored]


def test_a_failure_waits_for_the_replies_on_their_way(on_cpu, endpoint):
    class Broken(SearchCallbacks):
        def judged(self, result):
            raise BrokenPipeError

    endpoint.script += [replace(says("Quick."), stall=0.2), replace(says("Slow."), stall=1)]
    with Store() as store:
        generator, config = ChatEndpoint("scripted", endpoint.url), config_for(on_cpu, samples=2, rounds=2)
        with pytest.raises(BrokenPipeError):
            search([gallery.problem()], config, generator, on_cpu, store, Broken())
        assert len(store.exchanges_in_run("test")) == len(endpoint.requests) == 2


def test_interrupt_in_a_notebook_stops_the_requests(on_cpu, endpoint):
    def interrupting(_):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        return replace(says("No."), stall=1)

    async def cell():
        with pytest.raises(KeyboardInterrupt):
            run(on_cpu, endpoint, rounds=9)

    endpoint.script += [interrupting, *[says("No.")] * 8]
    earlier = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        asyncio.run(cell())
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert len(endpoint.requests) == 1


def test_endpoint_that_is_gone_stops_the_run(on_cpu, endpoint):
    endpoint.script += [fails(413, "Too large")] * 99
    with pytest.raises(WarpsmithError, match="32 requests in a row failed"):
        run(on_cpu, endpoint, rounds=99)


def test_problem_that_cannot_fit_costs_no_request(on_cpu, endpoint):
    with pytest.raises(WarpsmithError, match="does not fit"):
        run(on_cpu, endpoint, gallery.problem(constants={"batch_size": 1 << 34}))
    assert not endpoint.requests
