import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings

import ordain
from oracles.certificates import assert_agrees, assert_possible, cvc5_says, pipelines
from oracles.random_programs import programs
from ordain.algebra.expr import LISTED_BEFORE
from ordain.engines.smt import solver
from ordain.engines.smt.interleave import interleave
from ordain.engines.symbolic import findings
from ordain.engines.symbolic.closure import Closure
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.model import progress, terms

CASES = Path(__file__).parent.parent / "cases"
STREAMS = json.loads((CASES / "streams" / "expected.json").read_text())
LOOPS = json.loads((CASES / "loops" / "expected.json").read_text())
FIXED, FAULTY = (CASES / "streams" / f"double_buffer_{state}.py" for state in ("fixed", "faulty"))

WRAP = """\
from ordain.lang import *
@program
def wrap(N: size):
    ring = buffer({0})
    for i in parallel(N):
        ring[i % {0}] = 0
"""


@pytest.mark.parametrize("name", STREAMS)
def test_every_stream_case_is_certified(name, tmp_path):
    path = CASES / "streams" / name
    verdict = ordain.check(path, smt2=tmp_path)
    assert (verdict.status, verdict.certified, verdict.reason) == (STREAMS[name]["verdict"], True, None)
    for finding in verdict.findings:
        if finding.rule == "race":
            assert_possible(path.read_text(), finding)
    files = [file.read_text() for file in tmp_path.iterdir()]
    assert bool(files) == (verdict.status == "proved")
    for text in files:
        assert "exists" not in text and "forall" not in text
        assert cvc5_says(text) == "unsat"
        assert cvc5_says(text[: text.rindex("(assert")] + "(check-sat)") == "sat"


@pytest.mark.parametrize("name", [name for name in LOOPS if "schedule" in LOOPS[name]])
def test_every_loop_case_is_certified(name, tmp_path):
    verdict = ordain.legal(CASES / "loops" / name, schedule=LOOPS[name]["schedule"], smt2=tmp_path)
    assert (verdict.status, verdict.certified) == (LOOPS[name]["verdict"], True)
    assert {cvc5_says(file.read_text()) for file in tmp_path.iterdir()} == ({"unsat"} if verdict else set())


@settings(max_examples=10)
@given(pipelines(symbolic=False))
def test_pipelines_are_certified_and_agree_with_brute_force(check, source):
    verdict = check(source)
    assert verdict.certified
    assert_agrees(source, verdict, range(1, 8))


@settings(max_examples=15)
@given(programs(data=True))
def test_the_engines_agree_on_random_programs(check, source):
    alone, both = check(source, certify=False), check(source)
    assert (both.status, both.reason) == (alone.status, alone.reason)
    assert both.certified == (both.status != "unknown")
    assert not alone.certified


@pytest.mark.parametrize(
    ("rule", "status"),
    [
        ("acyclic extra = hb", "proved"),
        ("acyclic extra = conflict | conflict^-1", "violated"),
        ("at_most 1 extra = signals", "proved"),
        ("at_most 2 extra = conflict", "violated"),
        ('forbid extra = hb & product(stage("gemm"), stage("load"))', "violated"),
        ('forbid extra = product(stage("gemm"), stage("load")) \\ (hb | hb^-1)', "violated"),
        ("forbid extra = (conflict | conflict^-1) \\ (hb | hb^-1)", "proved"),
        ('forbid extra = stage("gemm") \\ range(hb)', "proved"),
        ("forbid extra = range(writes) \\ range(reads)", "violated"),
        ("forbid extra = conflict \\ (stream_order | host_order)+", "violated"),
    ],
)
def test_a_users_rules_are_certified(check, rule, status):
    verdict = check(FIXED.read_text(), rule)
    assert (verdict.status, verdict.certified) == (status, True)


def shifted(by):
    def tamper(chain):
        waits = [k for k, hop in enumerate(chain) if hop.term.op == "latest"]
        return tuple(
            hop._replace(point=(terms.add(hop.point[0], by),)) if k in waits else hop
            for k, hop in enumerate(chain)
        )

    return tamper


@pytest.mark.parametrize(
    "tamper",
    [
        shifted(2),  # a wait on the same event, but with a later record in between
        shifted(-2),  # a wait that is issued before the record
        shifted(1),  # a wait on another event
        lambda chain: chain[-1:],
        lambda chain: chain[:-1],
        lambda chain: (chain[-1]._replace(term=LISTED_BEFORE),),
    ],
)
def test_a_tampered_hop_is_rejected(monkeypatch, tmp_path, tamper):
    honest = Evaluator.chains
    monkeypatch.setattr(Evaluator, "chains", lambda *args: [tamper(chain) for chain in honest(*args)])
    verdict = ordain.check(FIXED, smt2=tmp_path)
    assert (verdict.status, verdict.certified) == ("proved", False)
    assert not list(tmp_path.iterdir())


def test_a_race_that_isl_misses_is_a_loud_unknown(check, monkeypatch):
    monkeypatch.setattr(Closure, "without", lambda *_: None)
    late = FIXED.read_text().replace("i >= 2", "i >= 3")
    assert check(late, certify=False).status == "proved"
    verdict = check(late)
    assert (verdict.status, verdict.certified) == ("unknown", False)
    assert "THE ENGINES DISAGREE" in verdict.reason


@pytest.mark.parametrize("name", ["double_buffer_faulty.py", "short_event_array_faulty.py"])
def test_a_false_witness_is_a_loud_unknown(monkeypatch, name):
    least = findings.least

    def too_small(relation):
        witness = least(relation)
        return witness._replace(params=(witness.params[0] - 1, *witness.params[1:]))

    monkeypatch.setattr(findings, "least", too_small)
    verdict = ordain.check(CASES / "streams" / name)
    assert (verdict.status, verdict.findings) == ("unknown", ())
    assert "THE ENGINES DISAGREE" in verdict.reason


def test_a_race_that_isl_invents_is_a_loud_unknown(monkeypatch):
    monkeypatch.setattr(Closure, "without", lambda self, pairs, *_: pairs)
    assert "THE ENGINES DISAGREE" in ordain.check(FIXED).reason


@pytest.mark.parametrize("path", [FIXED, FAULTY])
def test_the_verdict_stands_when_z3_has_no_time(monkeypatch, path):
    monkeypatch.setattr(progress, "remaining", lambda: 0.0)
    assert replace(ordain.check(path), subject=None) == ordain.check(path, certify=False)


def test_z3_giving_up_is_not_a_certificate(monkeypatch):
    monkeypatch.setattr(solver, "limit", lambda z3_solver, *_: z3_solver.set("rlimit", 1))
    verdict = ordain.check(FIXED)
    assert (verdict.status, verdict.certified) == ("proved", False)


@pytest.mark.parametrize(("slots", "certified"), [(9_999, True), (10_000, False)])
def test_a_witness_is_confirmed_up_to_ten_thousand_steps(check, slots, certified):
    verdict = check(WRAP.format(slots))
    (finding,) = verdict.findings
    assert (verdict.certified, finding.params) == (certified, {"N": slots + 1})
    assert len(finding.interleaving or ()) == 10_000 * certified


def test_threads_certify_at_once():
    with ThreadPoolExecutor(4) as pool:
        verdicts = list(pool.map(ordain.check, [FIXED, FAULTY] * 3))
    assert [(v.status, v.certified) for v in verdicts] == [("proved", True), ("violated", True)] * 3


def test_start_times_exist_only_for_unordered_steps():
    assert interleave(3, [(0, 1), (1, 2)], 0, 2) is None
    order = interleave(5, [(0, 1), (2, 3), (1, 4)], 1, 3)
    assert order.index(2) < order.index(3) < order.index(1) < order.index(4)
    assert order.index(0) < order.index(1)


def test_names_stay_in_comments(check, tmp_path):
    source = FIXED.read_text().replace('"load"', r'"../|\n(assert false)\r;"').replace("N", "größe")
    assert check(source, smt2=tmp_path / "new" / "folder").certified
    for file in (tmp_path / "new" / "folder").iterdir():
        text = file.read_text(encoding="ascii")
        assert "(assert false)" not in text
        assert cvc5_says(text) == "unsat"


def test_the_command_line_writes_files_and_refuses_a_bad_folder(run, tmp_path):
    done = run("check", FIXED, "--smt2", "proofs", "--json")
    assert json.loads(done.stdout)["certified"]
    assert any(file.name.startswith("race-WAR-gemm-load-") for file in (tmp_path / "proofs").iterdir())
    (tmp_path / "taken").write_text("mine")
    assert run("check", FIXED, "--smt2", "taken").returncode == 2
    assert (tmp_path / "taken").read_text() == "mine"
