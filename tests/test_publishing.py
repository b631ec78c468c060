"""The benchmarks publish what they measured, and lose nothing else."""

import pytest

from warpsmith import WarpsmithError
from warpsmith.store.published import published_results

from support import gallery


@pytest.fixture(autouse=True)
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(gallery.HERE.parent / "benchmarks")


def test_only_what_is_measured_cleanly_replaces_its_earlier_result(tmp_path):
    from curated import publish

    first, second, third = [each for each in published_results() if each.label == "model-written"][:3]
    publish([first, second, third], tmp_path, "kind")
    again = first.model_copy(update={"id": "again"})
    with pytest.raises(SystemExit, match=f"{second.problem}: It was busy."):
        publish([second.model_copy(update={"notes": ["It was busy."]}), again], tmp_path, "kind")
    (path,) = tmp_path.glob("kind-*.jsonl")
    assert path.read_text().splitlines() == [each.model_dump_json() for each in (again, second, third)]


def test_a_file_with_no_last_newline_is_added_to(tmp_path):
    from reporting import write_published

    first, second = (each.model_dump_json() for each in published_results()[:2])
    (path := tmp_path / "kind-gpu.jsonl").write_text(first)
    write_published(tmp_path, "kind", "GPU", [f"{second}\n"])
    assert path.read_text() == f"{first}\n{second}\n"


def test_a_broken_link_is_not_taken_for_a_reply_with_no_code(tmp_path):
    from public_kernels import FORK_RUNS, public_runs

    run, level = tmp_path / "runs" / FORK_RUNS["GPT-5.5"], tmp_path / "KernelBench" / "level2"
    for folder in (run, level):
        folder.mkdir(parents=True)
    (level / "6_problem.py").touch()
    (run / "level_2_problem_6_sample_0_kernel.py").symlink_to("../elsewhere.py")
    with pytest.raises(WarpsmithError, match="links to a file that is missing"):
        public_runs(tmp_path, tmp_path, [6])
