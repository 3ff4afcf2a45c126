"""Inputs that are easy to read wrongly. Their answers are model-labelled, from runs and standards."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "cases" / "misread"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_known_answer(name):
    case = EXPECTED[name]
    tool, *rest = case["run"]
    args = rest if tool == "python" else ["-m", "ordain", tool, "--json", *rest]
    done = subprocess.run([sys.executable, *args], cwd=FOLDER, capture_output=True, text=True)
    if case["verdict"] == "silent":
        assert (done.returncode, done.stdout) == (0, ""), done.stderr
        return
    status = ["proved", "violated", "refused", "unknown"][done.returncode]
    allowed = {"not-proved": {"violated", "refused", "unknown"}, "not-violated": {"proved", "unknown"}}
    if status == "proved" and "or_assumes" in case:
        assert case["or_assumes"] in " ".join(json.loads(done.stdout)["assumptions"])
    else:
        assert status in allowed.get(case["verdict"], {case["verdict"]}), case["why"]
