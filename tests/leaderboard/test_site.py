"""The site in a real browser. Every test also fails on a console error or a request that leaves the site."""

import functools
import random
import shlex
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from warpsmith import WarpsmithError, load_problem
from warpsmith.data.chat import ToolCall
from warpsmith.data.loading import bundled_problems
from warpsmith.data.result import InputUse, ShapeTiming, Trial
from warpsmith.leaderboard.site.reproduction import reproduction
from warpsmith.store import Store
from warpsmith.store.bundles import ResultBundle
from warpsmith.store.published import published_results

from support import gallery
from support.browsing import build, names
from support.records import FAILED, origin, result, stored

HOSTILE = "</script><img src=x onerror=alert(1)> \"'`${alert(2)} &amp; %zz ?#/ __proto__"
FIRST = 'CPP = """\n#include <cmath>\nfloat twice(float x) { return x + x; }\n"""\n\ndef old():\n    pass\n'
SECOND = FIRST.replace("old", "new")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site é #1")
    with Store(folder / "home") as store:
        add = functools.partial(stored, store)
        budget = {"samples": 2, "rounds": 2, "dollars": 0.5, "output_tokens": 900}
        add(9, source=FIRST, reply="Try this.", label="alpha", origin=origin(**budget), id="parent", **FAILED)
        add(3, label="alpha", origin=origin(sample=2, **budget))
        place = {"round": 2, "parent_id": "parent"}
        trials = [Trial(name="large_mean", required=False, outcome="passed")]
        add(0.5, source=SECOND, reply="Mended.", label="alpha", origin=origin(**place, **budget), id="lucky")
        add(
            1,
            source=SECOND,
            label="alpha",
            origin=origin(round=2, remeasures="lucky"),
            id="winner",
            trials=trials,
        )
        add(3.96, "softmax", label="alpha", origin=origin(**budget))
        for ms, problem in ((1.01, "relu"), (2, "softmax")):
            add(ms, problem, label="drafter", origin=origin(generator="drafter", round=0))
        add(0.25, dtype="bfloat16", label="halves")
        with Store(folder / "lab") as lab:
            hostile = {"label": HOSTILE, "reason": HOSTILE, "notes": [HOSTILE], "origin": origin(run=HOSTILE)}
            stored(lab, 1, HOSTILE, f"{HOSTILE}\u202e\n", HOSTILE, device=HOSTILE, id="hostile", **hostile)
            store.merge([lab.bundle("hostile").model_copy(update={"imported_from": HOSTILE})])
        return build(folder, store)


def test_overview_sorts_and_filters_and_its_address_keeps_the_view(page, site):
    page.goto(site.as_uri())
    expect(names(page, "generators")).to_have_text(["drafter", "alpha"])
    drafter, alpha = page.locator("#generators tbody tr").all()
    expect(drafter).to_contain_text("built-in drafter")
    expect(drafter).not_to_contain_text("language model")
    for text in ("=1", "2 samples × 2 rounds", "50%", "$2.00"):
        expect(alpha).to_contain_text(text)

    page.get_by_role("button", name="Problem", exact=True).click()
    page.keyboard.press("Enter")
    expect(names(page, "problems")).to_have_text(["softmax", "relu"])
    page.get_by_label("Filter problems").fill("REL")
    page.get_by_role("group", name="p", exact=True).get_by_role("button", name="0").click()
    expect(alpha).to_contain_text("100%")
    page.reload()
    expect(names(page, "problems")).to_have_text(["relu"])
    expect(page.locator("[aria-sort=descending]")).to_have_text("Problem")
    expect(page.get_by_role("button", name="fast_0")).to_be_visible()


def test_conditions_never_mix_and_published_results_stand_beside_ours(page, site):
    page.goto(site.as_uri())
    page.get_by_role("button", name="bfloat16").click()
    expect(names(page, "generators")).to_have_text(["halves"])
    device = published_results()[0].environment.device
    latest = max(each.created for each in published_results() if each.environment.device == device)
    page.get_by_role("link", name=f"{device} published · {latest:%Y-%m-%d}").click()
    expect(names(page, "generators")).to_have_text(["curated", "drafter", "model-written"])


@pytest.mark.slow
def test_other_sizes_are_shown(page, tmp_path):
    shapes = [
        ShapeTiming(size=4, sizes={"batch": 4, "length": 9}, timing=result(2).timing),
        ShapeTiming(size=512, timing=result(1).timing),
    ]
    with Store() as store:
        stored(store, other_shapes=shapes)
        page.goto(build(tmp_path / "site", store, lambda summary: summary.provenance == "here").as_uri())
    page.locator("#problems").get_by_role("link", name="relu").click()
    names(page, "candidates").first.click()
    expect(page.locator("#sizes tbody td:first-child")).to_have_text(["batch=4, length=9", "512"])
    expect(page.locator("#sizes tbody td:last-child")).to_have_text(["2.00×", "4.00×"])


def test_older_rules_and_the_use_of_inputs_are_shown(page, tmp_path):
    inputs = [InputUse(name="mask", role="fixed", declared=True, varied=False)]
    with Store() as store:
        stored(store, 1, label="old", rules=1, inputs=inputs, notes=["No trial varied mask."])
        stored(store, 2, label="new")
        page.goto(build(tmp_path / "site", store, lambda summary: summary.provenance == "here").as_uri())
    expect(page.locator("#generators tbody tr", has_text="older rules")).to_contain_text(["old"])
    expect(page.locator("#problems tbody tr")).to_contain_text(["older rules"])
    page.locator("#problems").get_by_role("link", name="relu").click()
    expect(page.locator("#candidates tbody tr", has_text="older rules")).to_have_count(1)
    names(page, "candidates").first.click()
    expect(page.locator(".headline")).to_contain_text("older rules")
    expect(page.locator(".notice")).to_have_text("No trial varied mask.")
    expect(page.locator("#inputs tbody td")).to_have_text(["mask", "fixed, declared", "never varied"])


def test_from_a_problem_to_a_candidate(page, site):
    page.goto(site.as_uri())
    page.locator("#problems").get_by_role("link", name="relu").click()
    expect(page.locator("#candidates .rank")).to_have_text(["=1", "=1", "3", ""])
    expect(page.locator("#times .value")).to_have_text(["1.000", "1.010", "3.000", "4.000", "ms"])
    expect(page.get_by_title("alpha, round 2: 4.00×")).to_be_visible()
    page.get_by_label("Outcome", exact=True).select_option("incorrect")
    expect(page.locator("#candidates tbody tr")).to_contain_text(["It is wrong."])
    page.get_by_label("Outcome", exact=True).select_option("ranked")

    names(page, "candidates").first.press("Enter")
    expect(page.locator("#source .keyword")).to_have_text(["return", "def", "pass"])
    assert page.locator("#source code").text_content() == SECOND
    expect(page.locator("#trials .controls")).to_have_text("✓ large mean")
    expect(page.locator("#timing figure")).to_have_count(2)
    page.get_by_role("button", name="Diff from parent").click()
    expect(page.locator("del, ins")).to_have_text(["def old():", "def new():"])
    page.locator("summary", has_text="Reply").click()
    expect(page.locator("#conversation pre")).to_have_text("Mended.")
    with page.expect_download() as saved:
        page.get_by_role("link", name="candidate_winner.py").click()
    assert saved.value.path().read_text() == SECOND
    page.get_by_role("link", name="lucky").click()
    expect(page.locator(".notice")).to_contain_text("The result that counts is winner")


def test_an_agents_calls_are_shown_with_their_answers(page, tmp_path):
    call = ToolCall(id="a", name="evaluate", arguments="{}", answer=HOSTILE)
    with Store() as store:
        stored(store, reply="Now.", tool_calls=[call], origin=origin(step=3, rounds=30), id="own")
        page.goto(build(tmp_path / "site", store).as_uri() + "#/candidate/own")
    page.locator("summary", has_text="Answer of evaluate").click()
    expect(page.locator("#conversation pre")).to_have_text(HOSTILE)
    expect(page.locator("#origin")).to_contain_text("3 of 30")


def test_hostile_text_stays_text(page, site):
    page.goto(site.as_uri())
    page.get_by_role("link", name="measured elsewhere").click()
    expect(names(page, "generators")).to_have_text([HOSTILE])
    names(page, "problems").click()
    expect(page.locator("h1")).to_have_text(HOSTILE)
    names(page, "candidates").click()
    page.locator("summary", has_text="Reply").click()
    expect(page.locator("h1, .verdict, .notice, #conversation pre")).to_have_text([HOSTILE] * 4)
    assert page.locator("#source code").text_content() == f"{HOSTILE}\ufffd\n"
    assert page.locator("main img, main script").count() == 0
    for wrong in (
        "#/candidate/..%2Findex",
        "#/candidate/gone",
        "#/candidate/hot",
        "#/problem/%zz",
        "#/constructor",
    ):
        page.goto(site.as_uri() + wrong)
        expect(page.locator("h1")).to_have_text("Not found")


def test_every_page_fits_a_phone_and_follows_the_theme(page, site):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    marks = {"": "#problems", "problem/relu": "#times", "candidate/hostile": "#source", "method": ".prose"}
    for address, mark in marks.items():
        page.goto(f"{site.as_uri()}#/{address}")
        expect(page.locator(mark)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 19, 22)")
    page.get_by_label("Switch between light and dark").press("Enter")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(247, 246, 243)")


def test_a_diff_turns_any_text_into_the_other(page, site):
    page.goto(site.as_uri())
    draw = random.Random(0)
    pairs = [[draw.choices("abc", k=draw.randrange(8)) for _ in range(2)] for _ in range(300)]
    diffs = page.evaluate("pairs => pairs.map((pair) => difference(...pair))", pairs)
    for (before, after), steps in zip(pairs, diffs, strict=True):
        assert [i for i, _ in steps if i is not None] == list(range(len(before)))
        assert [j for _, j in steps if j is not None] == list(range(len(after)))
        assert all(before[i] == after[j] for i, j in steps if None not in (i, j))


def test_an_empty_site_on_a_static_host_says_what_to_do(page, tmp_path):
    with Store(create=False) as store:
        build(tmp_path / "under" / "a path", store, keep=lambda summary: False)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_port}/under/a%20path/")
        expect(page.locator("main")).to_contain_text("warpsmith evaluate group_norm")
        server.shutdown()


def test_open_hands_the_site_to_the_browser(cli, home):
    printed = cli("leaderboard", "--open", BROWSER="echo opened %s", PYTHONPROFILEIMPORTTIME="1")
    assert f"opened {(home / 'site' / 'index.html').as_uri()}" in printed.stdout
    assert (home / "site" / "index.html").is_file() and " torch\n" not in printed.stderr


def test_a_site_replaces_only_a_site(tmp_path):
    def mentions(word):
        return any(word in path.read_text() for path in tmp_path.rglob("data/*/*.js"))

    (tmp_path / "CNAME").write_text("mine")
    with Store() as store:
        stored(store, id="private")
        build(tmp_path, store)
        assert mentions("private")
        index = build(tmp_path, store, keep=lambda summary: summary.id != "private")
        assert not mentions("private") and (tmp_path / "CNAME").exists()
        index.write_text("mine")
        with pytest.raises(WarpsmithError, match="not from a Warpsmith site"):
            build(tmp_path, store)
        with pytest.raises(WarpsmithError, match="Cannot write the site"):
            build(index, store)
    assert index.read_text() == "mine"


def test_the_command_names_a_bundled_problem_only_if_it_is_that_one():
    problem = gallery.problem("group_norm", constants={"height": 8})
    fields = {"problem": problem.name, "size": problem.size, "constants": problem.constants, "id": "a"}

    def words(**more):
        return shlex.split(reproduction(ResultBundle.of(result(**fields, **more), "", "", [])).command)[2:]

    assert words(problem_id=problem.id)[:6] == [
        "group_norm",
        "candidate_a.py",
        "--size",
        "small",
        "--set",
        "height=8",
    ]
    own = words(problem_id="edited", library=False)
    assert (own[0], own[-1], "--set" in own) == ("group_norm.py", "--no-library", False)


@pytest.mark.parametrize("size", ["small", "full"])
def test_the_command_gives_ones_own_problem_its_size_and_id_again(size, tmp_path):
    (path := tmp_path / "own.py").write_text("\n" + bundled_problems()["group_norm"].read_text())
    problem = load_problem(path, size=size)
    record = result(problem="own", problem_id=problem.id, size=size)
    steps = reproduction(ResultBundle.of(record, "", problem.source, []))
    path.write_text(steps.problem_text)
    assert f"--size {size}" in steps.command
    assert load_problem(path, size=size).id == problem.id
