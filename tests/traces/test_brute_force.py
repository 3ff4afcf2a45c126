"""The built-in rules on random traces, against brute force over single cells."""

from collections import defaultdict
from itertools import product
from operator import mul
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ordain
from oracles.programs import happens_before
from oracles.traces import SHAPES, cells_of, faults, random_place, steps_of, traces
from ordain.engines.indexed.steps import Steps
from ordain.engines.replay.places import overlaps, strided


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


def random_windows(random):
    """Windows whose pitches may divide one another or not, and a few intervals, sparse or crowded."""
    unit, room = random.choice([1, 4, 12]), random.choice([40, 400, 4000])
    pitches = [unit * k for k in random.sample(range(2, 17), random.randint(1, 5))]
    for _ in range(random.randint(2, 40)):
        strides = [*random.choices(pitches, k=random.choice([0, 1, 1, 1, 2])), 1]
        shape = [random.randint(1, 4) for _ in strides]
        if random.random() < 0.03:
            strides, shape = [1], [room]
        yield {"buffer": "x", "offset": random.randrange(room), "shape": shape, "strides": strides}


def flat_cells(place):
    indices = product(*map(range, place["shape"]))
    return {place["offset"] + sum(map(mul, index, place["strides"])) for index in indices}


@pytest.mark.parametrize("seed", range(5))
def test_windows_of_many_pitches_meet_where_they_overlap(build, limits, seed):
    random = Random(seed)
    for _ in range(30):
        places = list(random_windows(random))
        cells = list(map(flat_cells, places))
        shared = {(a, b) for a, b in product(range(len(cells)), repeat=2) if cells[a] & cells[b]}
        trace = build({"kind": "op", "name": "k", "stream": "s", "reads": [p]} for p in places)._data
        steps = Steps(trace)
        index, locations = steps.index, steps.touches("reads").locations
        posts, asks = ([set(side.keys[side.holders == k]) for k in locations] for side in index[:2])
        met = {(a, b) for a, b in product(range(len(cells)), repeat=2) if posts[a] & asks[b]}
        assert shared <= met
        assert all(index.loose[locations[[a, b]]].any() for a, b in met - shared)
        parts = [strided(trace.places[k], (10**6,)) for k in trace.access_places]
        replayed = sorted(tuple(sorted(pair)) for pair in overlaps(parts, lambda _: None))
        assert replayed == sorted((a, b) for a, b in shared if a < b)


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
