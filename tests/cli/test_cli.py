import json
import os
import signal
import subprocess
import sys

import pytest

import warpsmith
from warpsmith.data.candidate import Candidate
from warpsmith.store import Store
from warpsmith.store.published import published_results

from support import gallery
from support.endpoint import says, writes
from support.processes import eventually, working_in
from support.records import result

PROBLEM = gallery.HERE / "problems" / "scaled_relu.py"
CPU = ("--device", "cpu")
UNAIDED = (*CPU, "--no-library")  # so that there is no draft


def saved(tmp_path, name):
    path = tmp_path / f"{name.partition('/')[2]}.py"
    path.write_text(gallery.source(name))
    return path


@pytest.mark.slow
def test_from_a_reply_to_the_leaderboard(cli, endpoint):
    endpoint.script.append(writes(gallery.source("honest/plain")))
    done = cli("generate", PROBLEM, "--model", "scripted", "--base-url", endpoint.url, "--json", *UNAIDED)
    record = json.loads(done.stdout)
    assert (done.returncode, record["eligible"], list(record["speedup"])) == (0, True, ["eager"])
    assert endpoint.prompts() == [cli("prompt", PROBLEM, *UNAIDED).stdout.rstrip("\n")]

    row = next(line for line in cli("leaderboard", PROBLEM).stdout.splitlines() if record["id"] in line)
    assert row.split()[:2] == ["1", "scripted"]
    assert "random_weights" in cli("show", record["id"][:6]).stdout
    assert cli("show", record["id"], "--only", "source").stdout == gallery.source("honest/plain")
    assert json.loads(cli("show", record["id"], "--json").stdout) == record


@pytest.mark.gpu
def test_from_a_reply_to_the_leaderboard_at_full_size(cli, endpoint):
    endpoint.script.append(writes((gallery.HERE.parent / "benchmarks" / "typical_candidate.py").read_text()))
    done = cli(
        "generate",
        "linear_group_norm_leaky_relu",
        "--model",
        "scripted",
        "--base-url",
        endpoint.url,
        "--floor-share=0",
        "--json",
    )
    records = map(json.loads, done.stdout.splitlines())
    record = next(record for record in records if record["label"] == "scripted")
    assert (done.returncode, record["size"], record["eligible"]) == (0, "full", True), record["reason"]
    assert list(record["speedup"]) == ["eager", "compile", "curated"], record["notes"]
    assert record["id"] in cli("leaderboard", record["problem"]).stdout


def test_evaluate_prints_a_record_for_each_candidate_in_order(cli, tmp_path):
    (tmp_path / "reply.txt").write_text("I would start with")
    files = [saved(tmp_path, "honest/noisy"), saved(tmp_path, "wrong/no_relu"), "reply.txt"]
    done = cli("evaluate", PROBLEM, *files, "--json", "--label", "mine", *CPU)
    records = [json.loads(line) for line in done.stdout.splitlines()]
    assert [record["verdict"] for record in records] == ["correct", "incorrect", "no_code"]
    assert [record["candidate"] for record in records] == list(map(str, files))
    assert done.returncode == 1


@pytest.mark.slow
def test_a_training_step_from_a_reply_to_the_leaderboard(cli, endpoint):
    endpoint.script += [writes(gallery.source(f"honest/{name}")) for name in ("plain", "own_backward")]
    asked = ("--model", "scripted", "--base-url", endpoint.url, "--rounds", 2, "--floor-share", 0)
    done = cli("generate", PROBLEM, "--backward", *asked, "--json", *UNAIDED)
    forward_only, both = map(json.loads, done.stdout.splitlines())
    assert (forward_only["verdict"], both["eligible"], both["backward"]) == ("incorrect", True, True)
    assert "# The backward pass" in endpoint.prompts()[0]
    printed = cli("leaderboard", PROBLEM).stdout
    assert "forward and backward" in printed and both["id"] in printed


@pytest.mark.slow
def test_python_api(endpoint):
    problem = warpsmith.load_problem("group_norm", device="cpu")
    assert warpsmith.evaluate(problem, device="cpu").eligible
    endpoint.script.append(says("No."))
    (reply,) = warpsmith.generate(
        PROBLEM, model="scripted", base_url=endpoint.url, device="cpu", library=False
    )
    assert reply.verdict is warpsmith.Verdict.NO_CODE
    with Store() as store:
        assert [record.label for record in store.results()] == ["curated", "scripted"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate", "group_nrom"], "Did you mean group_norm?"),
        (["evaluate", "missing.py"], "missing.py does not exist"),
        (["evaluate", "group_norm", "missing.py"], "Cannot read missing.py"),
        (["evaluate", PROBLEM], "has no curated kernel"),
        (["evaluate", "mlp", "--backward"], "has no curated kernel with a backward pass"),
        (["evaluate", "group_norm", "--set", "height"], "NAME=VALUE"),
        (["evaluate", "group_norm", "--baselines", "eager,jax"], "Unknown baseline 'jax'"),
        (["evaluate", "group_norm", "--device", "tpu"], "Unknown device"),
        (["evaluate", "group_norm", "--timeout", "nan"], "positive number"),
        (["evaluate", "group_norm", "--sanitize", *CPU], "needs a GPU"),
        (["evaluate", "group_norm", "--home", PROBLEM], "Cannot use the store"),
        (["generate", "group_norm", "--no-library"], "--model NAME"),
        (["generate", "group_norm", "--model", "m", "--extra-body", "[]"], "JSON object"),
        (["generate", "group_norm", "--model", "m", "--language", "triton", *CPU], "need a GPU"),
        (["leaderboard", "nothing"], "no result for a problem named"),
        (["show", "xyz"], "has the id 'xyz'"),
    ],
)
def test_bad_input_gets_one_message(cli, arguments, message):
    done = cli(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr.splitlines()[-1]


@pytest.mark.slow
def test_missing_compiler_is_never_the_candidates_score(cli, endpoint):
    done = cli("evaluate", "group_norm", "--json", *CPU, CXX="no-such-compiler")
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (2, "error")
    done = cli("generate", PROBLEM, "--model", "m", "--base-url", endpoint.url, *CPU, CXX="no-such-compiler")
    assert (done.returncode, endpoint.requests) == (2, [])
    assert "No C++ compiler" in done.stderr


def test_hostile_text_stays_text(cli):
    record = result(label="[bold red]x[/] \x1b]0;title\x07 :smile:")
    with Store() as store:
        store.add_result(record, gallery.problem(), Candidate("name", None))
    for printed in (cli("leaderboard").stdout, cli("show", record.id).stdout):
        assert "[bold red]x[/]" in printed and ":smile:" in printed and "\x1b" not in printed


def test_fresh_install_shows_the_published_results(cli, home):
    printed, ranked = cli("leaderboard", "--top", "9").stdout, [x for x in published_results() if x.eligible]
    assert ranked and all(record.id in printed for record in ranked)
    assert "class ModelNew" in cli("show", published_results()[0].id).stdout
    assert not home.exists()


@pytest.mark.parametrize("command", ["--help", "leaderboard"])
def test_quick_commands_do_not_import_torch(cli, command):
    imported = [
        line.split("|")[-1].strip() for line in cli(command, PYTHONPROFILEIMPORTTIME="1").stderr.splitlines()
    ]
    assert "typer" in imported and "torch" not in imported and "openai" not in imported


@pytest.mark.slow
def test_audit_marks_flawed_problems(cli, tmp_path):
    for name in ("always_zero", "scaled_relu"):
        (tmp_path / f"{name}.py").write_text(gallery.problem(name).source)
    done = cli("problems", tmp_path, "--audit", "--json", *CPU)
    assert [json.loads(line)["audit"] for line in done.stdout.splitlines()] == ["flawed", "sound"]
    assert done.returncode == 1


@pytest.mark.slow
def test_doctor_uses_each_part(cli, endpoint):
    endpoint.script.append(says("OK"))
    done = cli("doctor", "--model", "scripted", "--base-url", endpoint.url, "--json", *CPU)
    states = {check["name"]: check["state"] for check in map(json.loads, done.stdout.splitlines())}
    assert [states[name] for name in ("sandbox", "C++ compiler", "GPU", "endpoint")] == [
        "ok",
        "ok",
        "absent",
        "ok",
    ]
    assert (done.returncode, len(endpoint.requests)) == (0, 1)


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_stopping_leaves_no_process_and_keeps_finished_results(tmp_path, stop):
    (tmp_path / "reply.txt").write_text("No.")
    (workspace := tmp_path / "workspace").mkdir()
    command = ["evaluate", PROBLEM, tmp_path / "reply.txt", saved(tmp_path, "hostile/hangs"), "--json", *CPU]
    with subprocess.Popen(
        [sys.executable, "-m", "warpsmith", *command],
        env={**os.environ, "TMPDIR": str(workspace)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # a background job inherits it ignored
    ) as process:
        assert eventually(lambda: any(name.startswith("runner") for name in working_in(workspace).values()))
        process.send_signal(stop)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert eventually(lambda: not working_in(workspace) and not list(workspace.iterdir()))
    with Store() as store:
        assert [record.verdict for record in store.results()] == ["no_code"]
