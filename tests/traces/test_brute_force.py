"""The built-in rules on random traces, against brute force over single cells."""

from collections import defaultdict

from hypothesis import given, settings
from hypothesis import strategies as st

import ordain
from oracles.programs import happens_before
from oracles.traces import SHAPES, cells_of, faults, random_place, steps_of, traces
from ordain.engines.indexed.steps import Steps


def statement(line):
    if line["kind"] == "op":
        return line["name"]
    place = line.get("buffer") or line["event"]
    return line["kind"], line.get("stream", "host"), place if isinstance(place, str) else place["buffer"]


def assert_agrees(lines, verdict):
    groups, expected = defaultdict(list), faults(lines)
    for rule, kind, numbers in expected:
        groups[rule, kind, tuple(statement(lines[number - 2]) for number in numbers)].append(numbers)
    wanted = set()
    for (rule, kind, _), repeats in groups.items():
        first = min(repeats, key=lambda numbers: (numbers[-1], -numbers[0]))
        wanted.add(
            (rule, kind, first, len({numbers[-1] for numbers in repeats}), expected[rule, kind, first])
        )
    found = [
        (f.rule, f.kind, tuple(i.line for i in f.instances), f.count, (f.element.buffer, f.element.index))
        for f in verdict.findings
    ]
    assert set(found) == wanted and len(found) == len(wanted)
    if steps_of(lines):
        assert (verdict.status, verdict.reason) == ("violated" if wanted else "proved", None)
    else:
        assert verdict.status == "unknown"


@settings(max_examples=70)
@given(traces() | traces(names=3))
def test_findings_are_exactly_those_of_brute_force(build, limits, lines):
    assert_agrees(lines, ordain.check(build(lines), certify=False))


@settings(max_examples=5)
@given(traces(length=150, names=4))
def test_repeats_are_grouped_and_counted_in_long_traces(build, limits, lines):
    assert_agrees(lines, ordain.check(build(lines), certify=False))


@settings(max_examples=40)
@given(st.randoms(use_true_random=True), st.sampled_from(["line", "grid", "cube"]))
def test_keys_meet_exactly_where_places_overlap(build, limits, random, buffer):
    places = [random_place(random, buffers=[buffer]) for _ in range(random.randint(2, 14))]
    lines = [{"kind": "buffer", "name": buffer, "shape": SHAPES[buffer]}]
    trace = build(lines + [{"kind": "op", "name": "k", "stream": "s", "reads": [p]} for p in places])
    steps = Steps(trace._data)
    index = steps.index
    cells = {location: cells_of(places[step], SHAPES) for step, location in zip(*steps.touches("reads"))}
    for p in cells:
        for q in cells:
            posts, asks = index.posts.keys[index.posts.holders == p], index.asks.keys[index.asks.holders == q]
            met = bool(set(posts) & set(asks))
            shared = bool(cells[p] & cells[q])
            assert met == shared or (met and (index.loose[p] or index.loose[q]))
            assert steps.overlap(p, q) == shared


@settings(max_examples=15)
@given(traces(faults=False))
def test_an_interleaving_is_allowed_and_reverses_its_race(build, lines):
    steps, verdict = steps_of(lines), ordain.check(build(lines))
    before = happens_before(steps)
    assert verdict.certified == (verdict.status != "unknown")
    for finding in verdict.findings:
        order = [instance.number for instance in finding.interleaving]
        first, second = (instance.number for instance in finding.instances)
        assert order.index(second) < order.index(first)
        assert sorted(order) == [k for k in range(second + 1) if steps[k].kind != "mark"]
        assert not any(before[a] >> b & 1 for k, a in enumerate(order) for b in order[k + 1 :])
