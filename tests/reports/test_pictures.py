"""What is drawn, against brute force."""

import random

import pytest

import ordain
from oracles.programs import execute, happens_before
from oracles.random_programs import random_program
from ordain.analyses.pictures import programs
from ordain.analyses.pictures.verdicts import Pictures
from ordain.engines.finite import bits

FAR = """
@program
def far(N: size):
    x, y = buffer(2000000), buffer(N)
    a, b = stream(), stream()
    for i in range(N):
        with a:
            op("put", writes=[x[i % 1000000]])
        with b:
            wait(a)
            op("get", reads=[x[i % 1000000]])
"""


def checked(tmp_path, source):
    (path := tmp_path / "program.py").write_text(source)
    return ordain.check(path, certify=False)


@pytest.mark.parametrize("seed", range(20, 34))
def test_timelines_and_footprints_are_those_of_the_run(seed, tmp_path, monkeypatch):
    if seed % 2:  # a narrow window, so that orders lead through steps that are left out
        monkeypatch.setattr(programs, "WHOLE", 4)
        monkeypatch.setattr(programs, "REACH", 2)
        monkeypatch.setattr(programs, "NEAR", 1)
    source = random_program(random.Random(seed), streams=2 + seed % 2)
    verdict = checked(tmp_path, source)
    for finding in verdict.findings[:2] or [None]:
        timeline = programs.timeline(verdict.subject, finding)
        run = execute(source, timeline.params)
        before, position = happens_before(run), {(s.line, s.index, s.kind): k for k, s in enumerate(run)}
        shown = [position[s.instance.line, s.instance.index, s.kind] for s in timeline.steps]
        assert shown == sorted(set(shown))
        skips = [k for k, (a, b) in enumerate(zip([-1, *shown], [*shown, len(run)])) if b > a + 1]
        assert list(timeline.gaps) == skips
        for step, mask in zip(shown, timeline.before):
            assert [shown[k] for k in bits(mask)] == [k for k in shown if before[step] >> k & 1]
        if finding and finding.kind and finding.element.index:
            first, second = (run[shown[k]] for k in timeline.marked)
            ours = [
                s.reads if c == "R" else s.writes | s.atomics
                for s, c in zip((second, first), finding.kind[::2])
            ]
            both = [index for name, index in ours[0] & ours[1] if name == finding.element.buffer]
            rectangles = programs.cells(verdict.subject, finding).layers[-1].rectangles
            drawn = [
                (r, c)
                for top, left, bottom, right in rectangles
                for r in range(top, bottom)
                for c in range(left, right)
            ]
            assert sorted(drawn) == sorted((0, *index)[-2:] for index in both)


def test_a_witness_of_millions_of_steps_is_windowed(tmp_path):
    verdict = checked(tmp_path, FAR)
    timeline = Pictures(verdict).order(verdict.findings[0])
    assert [str(timeline.steps[k].instance) for k in timeline.marked] == ["get (i=0)", "put (i=1000000)"]
    assert len(timeline.steps) < 100 and len(timeline.gaps) == 1
    assert timeline.before[-1] & 1 and not timeline.before[timeline.marked[1]] >> timeline.marked[0] & 1


def test_a_long_trace_is_windowed(long_trace):
    verdict = long_trace.check(certify=False)
    pictures, [finding] = Pictures(verdict), verdict.findings
    timeline = pictures.order(finding)
    assert [timeline.steps[k].instance.stage for k in timeline.marked] == ["fill", "peek"]
    assert (len(timeline.steps), timeline.gaps) == (64, [0, 32, 64])
    for k, step in enumerate(timeline.steps):  # compute waits for all of copy so far, and copy for nothing
        streams = [other.instance.stream for other in timeline.steps[:k]]
        if step.kind == "wait":
            assert timeline.before[k] == 2**k - 1
        elif step.instance.stream == "copy":
            assert list(bits(timeline.before[k])) == [n for n, name in enumerate(streams) if name == "copy"]
    assert pictures.cells(finding).layers[-1].cells == "x[2:4, 500:600] (200 cells)"


def test_the_order_drawn_is_the_rules_own(cases, monkeypatch):
    from ordain.algebra import rules

    verdict = ordain.check(cases / "streams" / "double_buffer_fixed.py", certify=False)
    assert list(Pictures(verdict).order(None).hops())
    text = rules.builtin_text
    monkeypatch.setattr(rules, "builtin_text", lambda name: text(name).replace("| signals ", ""))
    assert not list(Pictures(verdict).order(None).hops())


def test_an_interchange_is_drawn_with_both_orders(cases):
    verdict = ordain.legal(cases / "loops" / "anti_diagonal.py", apply="interchange(i, j)", certify=False)
    scene = Pictures(verdict).order(verdict.findings[0])
    points, (old, new) = [dot.instance.index for dot in scene.dots], scene.orders
    for k, (i, j) in enumerate(points):
        assert {points[n] for n in bits(old.before[k])} == {p for p in points if p < (i, j)}
        assert {points[n] for n in bits(new.before[k])} == {p for p in points if p[::-1] < (j, i)}
    pairs = {((i, j), (i + 1, j - 1)) for i, j in points if (i + 1, j - 1) in points}
    assert {(points[a], points[b]) for a, b in new.broken} == pairs and not old.broken
