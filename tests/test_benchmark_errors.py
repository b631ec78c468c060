"""A benchmark that is given bad input names the cause."""

import subprocess
import sys

import pytest

from support import gallery


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("references.py missing.py", "missing.py does not exist"),
        ("public_solutions.py missing", "missing/data.json"),
        ("drafts.py --parts core,sped", "'sped' is not one of core, coverage, small, speed"),
        ("timing.py lie", "'lie' is not one of spread, awkward, lies, do_bench"),
    ],
)
def test_the_cause_comes_without_a_traceback(command, cause, tmp_path):
    script, *arguments = command.split()
    path = gallery.HERE.parent / "benchmarks" / script
    ended = subprocess.run([sys.executable, path, *arguments], cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode
    assert cause in ended.stderr
    assert "Traceback" not in ended.stderr
