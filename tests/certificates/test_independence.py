"""Each engine is broken on purpose, and another must notice."""

import pytest
from hypothesis import given, settings

import ordain
from oracles.sources import STREAM_CASES
from oracles.traces import faults, steps_of, traces
from ordain.analyses.matching.mapping import Relations
from ordain.engines.indexed.clocks import Clocks
from ordain.engines.indexed.orders import Orders
from ordain.engines.indexed.steps import Steps
from ordain.engines.replay.checker import Replay
from ordain.engines.smt.solver import Solver
from ordain.engines.symbolic.support import Support
from ordain.model import terms

WRITE = {"kind": "op", "name": "w", "stream": "a", "writes": [{"buffer": "x", "lower": [0], "upper": [4]}]}
READ = {
    "kind": "op",
    "name": "r",
    "stream": "b",
    "reads": [{"buffer": "x", "offset": 3, "shape": [2], "strides": [2]}],
}
SIGNAL = [{"kind": "record", "stream": "a", "event": "e"}, {"kind": "wait", "stream": "b", "event": "e"}]
RACY, SAFE = [WRITE, READ], [WRITE, *SIGNAL, READ]


def built(lines):
    trace = ordain.Trace()
    for line in lines:
        trace.add(line)
    return trace


def assert_disagreement(verdict):
    assert verdict.status == "unknown" and "the engines disagree" in verdict.reason.lower()


@settings(max_examples=300)
@given(traces())
def test_the_replay_breaks_the_rules_that_brute_force_does(lines):
    expected = {rule for rule, *_ in faults(lines)}
    if "out_of_bounds" in expected:
        with pytest.raises(IndexError):
            Replay(built(lines)._data)
    else:
        assert Replay(built(lines)._data).broken() == expected
        assert expected or not steps_of(lines) or ordain.check(built(lines)).certified


def test_a_rule_of_the_users_has_no_certificate_on_a_trace(tmp_path):
    (rules := tmp_path / "my.rules").write_text("forbid atomic = atomics")
    verdict = ordain.check(built(SAFE), rules=rules)
    assert verdict and not verdict.certified and "atomic" in verdict.uncertified


@pytest.mark.parametrize(
    ("lines", "owner", "name", "fault"),
    [
        (RACY, Orders, "subtract", lambda *_: iter(())),
        (RACY, Steps, "location", lambda *_: -1),
        (
            SAFE,
            Clocks,
            "__init__",
            lambda self, s, n, a, b, real=Clocks.__init__: real(self, s, n, a[:0], b[:0]),
        ),
        (SAFE, Replay, "broken", lambda *_: {"race"}),
        (RACY, Replay, "broken", lambda *_: set()),
    ],
)
def test_a_broken_engine_of_traces(monkeypatch, lines, owner, name, fault):
    assert ordain.check(built(lines)).certified
    monkeypatch.setattr(owner, name, fault)
    assert_disagreement(ordain.check(built(lines)))


def test_blocks_that_the_symbolic_engine_overlooks(monkeypatch):
    monkeypatch.setattr(Support, "pairs", lambda *_: [])
    path = STREAM_CASES / "double_buffer_faulty.py"
    assert ordain.check(path, certify=False)
    assert_disagreement(ordain.check(path))


def versions(folder, *loops):
    for number, loop in enumerate(loops):
        (folder / f"{number}.c").write_text(
            f"void f(int n, double *a) {{\n#pragma scop\n{loop}\n#pragma endscop\n}}"
        )
    return folder / "0.c", folder / "1.c"


UP, DOWN = (f"for (int i = {rest}) a[i + 1] = a[i];" for rest in ("0; i < n; i++", "n - 1; i >= 0; i--"))


def test_a_pairing_of_instances_that_are_not_alike(tmp_path, monkeypatch):
    paths = versions(tmp_path, UP, DOWN)
    assert ordain.legal(*paths).status == "violated"
    (x,), (y,), n = terms.xs(1), terms.ys(1), terms.Var("n")
    mirrored = terms.conj(terms.le(0, x), terms.lt(x, n), terms.eq(terms.add(x, y), terms.sub(n, 1)))
    monkeypatch.setattr(Relations, "alike", lambda self, a, b: self.bounds(mirrored, 1, 1))
    assert ordain.legal(*paths, certify=False)
    assert_disagreement(ordain.legal(*paths))


def test_a_pairing_that_overlooks_added_work(tmp_path, monkeypatch):
    paths = versions(tmp_path, UP, UP.replace("<", "<="))
    monkeypatch.setattr("ordain.analyses.matching.compare.Comparison._unpaired", lambda *_: iter(()))
    assert ordain.legal(*paths, certify=False)
    assert_disagreement(ordain.legal(*paths))


def test_a_pairing_that_loses_an_instance(tmp_path, monkeypatch):
    real, paths = Relations.alike, versions(tmp_path, UP, UP)
    assert ordain.legal(*paths).certified

    def without_the_first(self, a, b):
        return (real(self, a, b)[1].subtract(self.bounds(terms.eq(*terms.xs(1), 0), 1, 1)[1]),) * 2

    monkeypatch.setattr(Relations, "alike", without_the_first)
    monkeypatch.setattr("ordain.analyses.matching.compare.Comparison._unpaired", lambda *_: iter(()))
    assert_disagreement(ordain.legal(*paths))


def test_a_broken_z3(tmp_path, monkeypatch):
    monkeypatch.setattr(Solver, "example", lambda *_, **__: {})
    assert_disagreement(ordain.legal(*versions(tmp_path, UP, UP)))


def test_a_buffer_that_is_not_declared_has_no_end():
    free = {"kind": "free", "stream": "a", "buffer": "x"}
    part = {**free, "kind": "alloc", "lower": [0], "upper": [4]}
    assert ordain.check(built([free, part, {**WRITE, "writes": ["x"]}])).status == "violated"


def test_a_window_of_the_greatest_rank():
    window = {"buffer": "x", "offset": 0, "shape": [2] * 64, "strides": [1] * 64}
    assert ordain.check(built([{**WRITE, "writes": [window]}, WRITE])).status == "proved"
