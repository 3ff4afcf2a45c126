"""What release 0.1.0 stored still opens whole. `expected.json` is what that release printed for it.

The files are never written again. The capture's source paths were made relative afterwards.
"""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from typer.testing import CliRunner

import ordain
from ordain.cli.app import app
from ordain.plans import structure

FOLDER = Path(__file__).parent.parent / "cases" / "released"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
PLANS = EXPECTED["plans"]


@pytest.fixture(autouse=True)
def _copied(tmp_path, monkeypatch):
    """Reading a plan records its use, so the tests work on copies."""
    monkeypatch.chdir(shutil.copytree(FOLDER, tmp_path / "cache"))


def test_the_repository_lists_every_entry(run):
    listed = json.loads(run("plans", "list", "--json").stdout)["plans"]
    assert [entry["key"] for entry in listed] == list(PLANS)
    assert {entry["kind"] for entry in listed} == {"check", "legal", "fuse", "model", "fft"}
    text = run("plans", "list").stdout
    assert all(plan["json"]["summary"] in text for plan in PLANS.values())


@pytest.mark.parametrize("key", PLANS, ids=[plan["json"]["summary"] for plan in PLANS.values()])
def test_each_entry_is_shown_as_it_was(key, run):
    shown = json.loads(run("plans", "show", key[:12], "--json").stdout)  # a process with no class loaded
    assert shown.pop("used") and shown == PLANS[key]["json"]
    text = CliRunner().invoke(app, ["plans", "show", key]).stdout
    assert text.splitlines()[1:] == PLANS[key]["text"].splitlines()


def test_its_plans_still_work_and_it_takes_new_ones():
    plans = ordain.PlanRepository("plans.sqlite")
    loaded = {entry.kind: plans.load(entry.key) for entry in plans.entries()}
    values = np.arange(76.0).reshape(2, 38)
    assert np.allclose(loaded["fft"].execute(values), np.fft.rfft(values))
    assert loaded["fft"].description == ordain.FFT(38, 2, real=True)
    assert ordain.check(loaded["model"].trace) and loaded["model"].to_chrome()["traceEvents"]
    verdict = loaded["check"].verdict
    assert verdict.findings[0].suggestion == "add `if i >= 2: wait(empty[i % 2])` before load"
    assert verdict.to_sarif()["runs"][0]["results"]
    assert all("</html>" in result.to_html() for result in (verdict, loaded["fft"], loaded["model"]))
    assert plans.create(ordain.FFT(8)).plan.verdict and plans.stats().stored_plans == len(PLANS) + 1
    assert {entry.key for entry in plans.prune()} == set(PLANS)


@pytest.mark.parametrize("name", EXPECTED["traces"])
@pytest.mark.parametrize("question", ["check", "fix"])
def test_a_trace_gets_the_same_answer(name, question):
    now, then = getattr(ordain, question)(name).to_json(), dict(EXPECTED["traces"][name][question])
    if then["verdict"] == "proved":  # that release had no certificate for a proved trace
        for answer in (now, then):
            answer.pop("certified"), answer.pop("uncertified", None)
    assert now == then
    assert ordain.Trace.load(name).to_jsonl() == Path(name).read_text()


class Span(NamedTuple):
    start: int


@dataclass(frozen=True)
class Tile:
    rows: Span


def test_former_names_of_classes_and_fields_are_read(monkeypatch):
    former = {
        "gone:Block": (structure.class_name(Tile), {"height": "rows"}),
        "gone:Range": (structure.class_name(Span), {"first": "start", "spare": None}),
    }
    monkeypatch.setattr(structure, "FORMER", former)
    structure.encode(Tile(Span(0)))
    payload = b'{"": "gone:Block", "height": {"": "gone:Range", "first": 3, "spare": 4}}'
    assert structure.decode(payload) == Tile(Span(3))
