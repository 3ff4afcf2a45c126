"""What optimisers emit. The answers are gcc's, but for a few small model-labelled ones."""

import json
from pathlib import Path

import pytest

import ordain

REWRITES = Path(__file__).parents[1] / "cases" / "rewrites"
OPTIMISED = Path(__file__).parents[3] / "shared" / "cases" / "optimised"
EXPECTED = json.loads((REWRITES / "expected.json").read_text())
ALLOWED = {"not-proved": {"violated", "unknown"}, "not-violated": {"proved", "unknown"}}


@pytest.mark.parametrize("name", EXPECTED)
def test_rewrites(name):
    case = EXPECTED[name]
    _, before, after, *flags = case["run"]
    verdict = ordain.legal(REWRITES / before, REWRITES / after, reductions=bool(flags))
    assert verdict.status in ALLOWED.get(case["verdict"], {case["verdict"]}), verdict
    assert verdict.certified or flags
    if "smallest" in case:
        assert min((f.params for f in verdict.findings), key=lambda p: sum(p.values())) == case["smallest"]


@pytest.mark.skipif(not OPTIMISED.is_dir(), reason="the outputs of Tadashi and isl are not at hand")
@pytest.mark.parametrize(
    "name",
    [
        "correlation/tad_rand",
        "durbin/tad_tile",
        "jacobi-1d/isl_tile",
        "lu/mut_bound",
        "seidel-2d/tad_illegal",
    ],
)
def test_polybench(name, monkeypatch):
    monkeypatch.chdir(OPTIMISED)
    case = json.loads(Path("expected.json").read_text())[name]
    verdict = ordain.legal(*case["run"][1:3], include_dirs="utilities")
    assert (verdict.status, verdict.certified) == (case["verdict"], True), verdict
