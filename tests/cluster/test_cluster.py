"""The evaluator on real Ray clusters, on loopback."""

import json
import os
import socket
import subprocess
import sys

import pytest

from warpsmith.data.candidate import Candidate
from warpsmith.store import Store

from support import gallery
from support.cluster import Cluster, watched_variables
from support.processes import eventually

COUNT = int(os.environ.get("WARPSMITH_TEST_CANDIDATES", 12))
KINDS = ["honest/plain", "wrong/zeros", "hostile/crashes", "cheats/overwrites_input", "ineligible/falls_back"]
# A listener of Ray's is all that it tries.
INTRUDER = """
import socket
socket.create_connection(("127.0.0.1", {port}))
"""
COUNTS_HELD_CORES = """
import statistics, sys, time
import ray, warpsmith
from warpsmith.cluster.driver import RayEvaluator
from warpsmith.data.candidate import Candidate

with RayEvaluator("local", "cpu") as evaluator:
    slow = Candidate("slow", "import time\\ntime.sleep(4)\\nclass ModelNew: ...")
    future, held = evaluator.submit(warpsmith.load_problem(sys.argv[1]), slow), []
    while not future.done():
        held.append(ray.cluster_resources()["CPU"] - ray.available_resources().get("CPU", 0))
        time.sleep(0.1)
print(statistics.median_high(held))
"""


def verdict_of(result):
    return result.verdict, result.precision, result.eligible


@pytest.mark.slow
def test_a_lost_node_loses_and_doubles_no_candidate(judge_on_cpu, tmp_path, home):
    sources = [f"{gallery.source(KINDS[number % len(KINDS)])}# {number}\n" for number in range(COUNT)]
    with Cluster() as cluster:
        sources[0] += INTRUDER.format(port=cluster.address.partition(":")[2])
        sources[1] = sources[1].replace("fill(", "fill(nonsense ", 1)
        files = [tmp_path / f"{number}.py" for number in range(COUNT)]
        for file, source in zip(files, sources, strict=True):
            file.write_text(source)
        command = [sys.executable, "-m", "warpsmith", "evaluate", gallery.problem().path, *files, "--json"]
        with (
            Store(home) as store,
            (printed := tmp_path / "printed").open("w") as output,
            subprocess.Popen(
                [*command, "--ray", cluster.address], env=os.environ | cluster.variables, stdout=output
            ),
        ):
            assert eventually(lambda: len(store.summaries()) >= COUNT // 4, 10 * COUNT)
            with cluster.head_stalled():
                assert eventually(cluster.worker_is_evaluating)
                cluster.kill_worker()
                assert len(store.summaries()) < COUNT
        assert cluster.outside.read_text() == ""
        expected = [verdict_of(judge_on_cpu(Candidate("local", source))) for source in sources]

    assert [json.loads(line)["candidate"] for line in printed.read_text().splitlines()] == list(
        map(str, files)
    )
    with Store(home) as store:
        results = sorted(store.results(), key=lambda result: files.index(tmp_path / result.candidate))
    assert list(map(verdict_of, results)) == expected
    assert "PermissionError" in results[0].reason
    assert results[5].eligible and results[5].environment.sandbox and results[5].builds


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_local_cluster_generates_and_contacts_no_other_address(cli, tmp_path, device):
    variables, outside = watched_variables(tmp_path)
    flags = ["--ray", "local", "--device", device, "--baselines", "eager", "--json"]
    done = cli("generate", gallery.problem().path, *flags, **variables)
    (result,) = map(json.loads, done.stdout.splitlines())
    assert result["eligible"] and result["environment"]["device_type"] == device, result["reason"]
    assert outside.read_text() == ""


@pytest.mark.slow
def test_a_build_holds_its_core(tmp_path):
    variables = os.environ | watched_variables(tmp_path)[0]
    command = [sys.executable, "-c", COUNTS_HELD_CORES, gallery.problem().path]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.stdout.split() == ["1.0"], done.stderr


@pytest.mark.slow
def test_a_program_can_start_a_local_cluster_twice(tmp_path):
    (deep := tmp_path / ("long" * 9)).mkdir()
    twice = "for _ in range(2):\n    with connected('local'): assert ray.nodes()"
    variables = os.environ | watched_variables(tmp_path)[0] | {"TMPDIR": str(deep)}
    script = f"import ray\nfrom warpsmith.cluster.connection import connected\n{twice}"
    done = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_bad_address_is_said_at_once(cli):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        done = cli("evaluate", "group_norm", "--ray", f"127.0.0.1:{deaf.getsockname()[1]}")
    assert "No Ray cluster answers" in done.stderr
    assert "HOST:PORT" in cli("evaluate", "group_norm", "--ray", "lokal").stderr
