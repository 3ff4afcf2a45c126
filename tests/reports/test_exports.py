"""SARIF, Chrome traces, and the options that write them."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

import ordain
from ordain.cli.exports import Exports

MODEL = Path(__file__).parents[2] / "examples" / "plans" / "branches.onnx"


@pytest.fixture
def log(cases, run, tmp_path):
    """Of a folder with a race, a proof, an undecided program and an unreadable one."""
    (folder := tmp_path / "my größe").mkdir()
    for name in ("double_buffer_faulty.py", "double_buffer_fixed.py"):
        shutil.copy(cases / "streams" / name, folder)
    (folder / "open.py").write_text(
        "@program\ndef f(N: size):\n    a = buffer(N)\n"
        "    for i in parallel(N):\n        op('S', reads=[a[a[i]]])\n"
    )
    (folder / "wrong.py").write_text("@program\ndef f():\n    while True: pass\n")
    done = run(
        "check", *sorted(folder.iterdir()), "--sarif", "a.sarif", "--html", "a.html", "--chrome", "a.json"
    )
    assert done.returncode == 2
    return json.loads((tmp_path / "a.sarif").read_text())


def test_sarif(log, tmp_path):
    [scan] = log["runs"]
    race, undecided = scan["results"]
    assert [rule["id"] for rule in scan["tool"]["driver"]["rules"]] == [race["ruleId"], undecided["ruleId"]]
    assert (race["ruleId"], race["level"], undecided["level"]) == ("race", "error", "warning")
    places = [place["physicalLocation"] for place in race["relatedLocations"] + race["locations"]]
    assert [place["region"]["startLine"] for place in places] == [17, 13]
    assert places[0]["artifactLocation"]["uri"] == "my%20gr%C3%B6%C3%9Fe/double_buffer_faulty.py"
    assert "Happens when N >= 3" in race["message"]["text"] and "wait(empty" in race["message"]["text"]
    assert {flow["id"] for flow in race["codeFlows"][0]["threadFlows"]} == {"copy", "compute"}
    [invocation] = scan["invocations"]
    assert not invocation["executionSuccessful"]
    assert "wrong.py:3" in invocation["toolExecutionNotifications"][-1]["message"]["text"]
    assert (tmp_path / "a.html").read_text().count("<section>") == 4


def test_sarif_fits_the_schema(log, cases, long_trace):
    jsonschema = pytest.importorskip("jsonschema")
    if not (path := os.environ.get("ORDAIN_SARIF_SCHEMA")):
        pytest.skip("OASIS's sarif-schema-2.1.0.json is absent; ORDAIN_SARIF_SCHEMA names it")
    verdicts = [
        ordain.check(cases / "streams"),
        ordain.check(cases / "streams" / "double_buffer_fixed.py"),
        ordain.legal(cases / "loops" / "anti_diagonal.py", schedule="{ S0[i, j] -> [j, i] : i > 0 }"),
        long_trace.check(),
        ordain.Verdict("unknown", reason="the time ran out"),
    ]
    for each in (log, *(verdict.to_sarif() for verdict in verdicts)):
        jsonschema.validate(
            each, json.loads(Path(path).read_text()), format_checker=jsonschema.FormatChecker()
        )


def test_a_fingerprint_survives_moved_lines(cases, tmp_path):
    text, prints = (cases / "streams" / "double_buffer_faulty.py").read_text(), []
    for lead in ("", "\n\n"):
        (tmp_path / "a.py").write_text(lead + text)
        [result] = ordain.check(tmp_path / "a.py", certify=False).to_sarif()["runs"][0]["results"]
        prints.append(result["partialFingerprints"])
    assert prints[0] == prints[1]


def flows(document):
    """The names at the two ends of each flow, once no slices overlap and every flow runs forward."""
    events = document["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    free = {}
    for each in slices:
        assert each["ts"] >= free.get(each["tid"], 0) - 1e-9
        free[each["tid"]] = each["ts"] + each["dur"]
    ends = {}
    for event in events:
        if event["ph"] in "sf":
            [held] = (
                s for s in slices if s["tid"] == event["tid"] and s["ts"] < event["ts"] < s["ts"] + s["dur"]
            )
            ends.setdefault(event["id"], []).append(held)
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-9 for a, b in ends.values())
    return [(a["name"], b["name"]) for a, b in ends.values()]


def test_chrome_of_a_trace():
    trace = ordain.Trace()
    assert not flows(trace.to_chrome())
    trace.op("load", "copy", writes=["x"])
    trace.record("copy", "full")
    trace.wait("compute", "full")
    trace.op("gemm", "compute", reads=["x"])
    trace.op("reload", "copy", writes=["x"])
    assert flows(trace.to_chrome()) == [("record full", "wait full")]
    events = trace.check().to_chrome()["traceEvents"]
    assert [e["args"]["name"] for e in events if e["name"] == "thread_name"] == ["copy", "compute"]
    assert [e["name"] for e in events if "finding" in e.get("args", ())] == ["gemm", "reload"]


def test_chrome_of_a_program(cases, run, tmp_path):
    assert run("check", cases / "streams" / "double_buffer_faulty.py", "--chrome", "a.json").returncode == 1
    expected = [(f"record (i={i}) full[{i % 2}]", f"wait (i={i}) full[{i % 2}]") for i in range(3)]
    assert flows(json.loads((tmp_path / "a.json").read_text())) == expected


def test_chrome_of_a_plan(run, tmp_path):
    kernels = json.loads(
        run("plan", MODEL, "--streams", 2, "-Dbatch=1", "--json", "--chrome", "a.json").stdout
    )["kernels"]
    document = json.loads((tmp_path / "a.json").read_text())
    assert (
        flows(document)
        == [(kernels[k]["name"], each["name"]) for each in kernels for k in each["waits"]]
        != []
    )
    assert document == ordain.plan(MODEL, 2, defines={"batch": 1}, cache=False).to_chrome()


@pytest.mark.parametrize("target", ["a.txt", "b.py", "missing/a.html"])
def test_a_report_never_replaces_a_source(target, cases, run, tmp_path):
    text = (cases / "streams" / "double_buffer_fixed.py").read_text()
    for name in ("a.txt", "b.py"):
        (tmp_path / name).write_text(text)
    done = run("check", "--html", target, "a.txt")
    assert done.returncode == 2 and target in done.stderr
    assert (tmp_path / "a.txt").read_text() == (tmp_path / "b.py").read_text() == text


def test_drawing_keeps_to_the_time_limit(cases, tmp_path, monkeypatch, capsys):
    verdict = ordain.check(cases / "streams" / "double_buffer_faulty.py", certify=False)
    monkeypatch.setattr("ordain.analyses.pictures.programs.timeline", lambda *_: time.sleep(600))
    Exports([], 0.01, html=tmp_path / "a.html", chrome=tmp_path / "a.json").write(verdict)
    text = (tmp_path / "a.html").read_text()
    assert "may still be reading" in text and "<svg" not in text and not (tmp_path / "a.json").exists()
    assert capsys.readouterr().err.count("the time limit ran out") == 2


def test_each_rule_has_what_github_asks_for(log):
    for rule in log["runs"][0]["tool"]["driver"]["rules"]:
        assert len({rule[key]["text"] for key in ("shortDescription", "fullDescription", "help")}) == 3
