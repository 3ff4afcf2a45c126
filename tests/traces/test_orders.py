"""Small schedules whose answers are known."""

import random

import pytest

import ordain
from oracles.traces import cells_of
from ordain.engines.indexed import relations


def races(trace):
    verdict = ordain.check(trace, certify=False)
    assert verdict.reason is None
    return {(f.kind or f.rule, *(i.stage for i in f.instances)) for f in verdict.findings}


def diamond(streams, missing=None):
    """`top` forks to a branch on each stream, and `bottom` joins them."""
    trace = ordain.Trace()
    trace.op("top", "s0")
    trace.record("s0", "fork")
    for k in range(streams):
        if k and missing != ("fork", k):
            trace.wait(f"s{k}", "fork")
        trace.view(f"flat{k}", [trace.op(f"branch{k}", f"s{k}", inputs=["top"])])
        trace.record(f"s{k}", f"join{k}")
    for k in range(1, streams):
        if missing != ("join", k):
            trace.wait("s0", f"join{k}")
    trace.op("bottom", "s0", inputs=[f"flat{k}" for k in range(streams)])
    return trace


@pytest.mark.parametrize("streams", [2, 3, 4])
def test_a_diamond_needs_each_of_its_waits(streams):
    assert not races(diamond(streams))
    for k in range(1, streams):
        assert races(diamond(streams, ("fork", k))) == {("RAW", "top", f"branch{k}")}
        assert races(diamond(streams, ("join", k))) == {("RAW", f"branch{k}", "bottom")}


def hand_over(*between, roles=()):
    trace = ordain.Trace()
    for name, role in roles:
        trace.stream(name, role)
    trace.op("make", "a", writes=["x"])
    for kind, *keys in between:
        getattr(trace, kind)(*keys[:1], **dict(keys[1:]))
    trace.op("use", "b", reads=["x"])
    return races(trace)


E = ("event", "e")


@pytest.mark.parametrize(
    ("between", "ordered"),
    [
        pytest.param([("record", "a", E), ("wait", "b", E)], True, id="record and wait"),
        pytest.param([("record", "b", E), ("wait", "a", E)], False, id="the wrong direction"),
        pytest.param([("record", "a", E), ("wait", "a", E)], False, id="both on the first stream"),
        pytest.param([("record", "b", E), ("wait", "b", E)], False, id="both on the second stream"),
        pytest.param([("record", "a", E), ("record", "c", E), ("wait", "b", E)], False, id="recorded again"),
        pytest.param([("record", "a", E), ("wait", "b", E), ("record", "c", E)], True, id="again, later"),
        pytest.param([("wait", "c", ("on", "a")), ("wait", "b", ("on", "c"))], True, id="through a third"),
        pytest.param(
            [("wait", "b", ("on", "c")), ("wait", "c", ("on", "a"))], False, id="the third too late"
        ),
        pytest.param([("synchronize",)], True, id="the device"),
        pytest.param([("synchronize", "a")], True, id="the first stream"),
        pytest.param([("synchronize", "b")], False, id="the second stream"),
    ],
)
def test_what_orders_two_streams(between, ordered):
    assert hand_over(*between) == (set() if ordered else {("RAW", "make", "use")})


def test_the_legacy_stream_orders_blocking_streams_only():
    assert not hand_over(roles=[("a", "default"), ("b", "blocking")])
    assert not hand_over(roles=[("a", "blocking"), ("b", "default")])
    assert hand_over(roles=[("a", "default")])
    both = [("a", "blocking"), ("b", "blocking"), ("main", "default")]
    assert hand_over(roles=both)
    assert not hand_over(("record", "main", E), roles=both)


def test_a_later_writer_does_not_hide_an_earlier_race():
    trace = ordain.Trace()
    for name in ("first", "second"):
        trace.op(name, "a", writes=["x"])
    trace.op("use", "b", reads=["x"])
    assert races(trace) == {("RAW", "first", "use"), ("RAW", "second", "use")}


def test_the_size_of_a_place_costs_nothing():
    n = 10**9
    trace = ordain.Trace()
    trace.buffer("x", [n, n])
    trace.op("even", "a", writes=[{"buffer": "x", "offset": 0, "shape": [n * n // 2], "strides": [2]}])
    trace.op("odd", "b", writes=[{"buffer": "x", "offset": 1, "shape": [n * n // 4], "strides": [4]}])
    assert ordain.check(trace)
    trace.op("diagonal", "a", reads=[{"buffer": "x", "offset": 0, "shape": [n], "strides": [n + 1]}])
    (finding,) = ordain.check(trace).findings
    assert (finding.kind, finding.element.index) == ("RAW", (1, 1))


def test_findings_stop_at_a_thousand():
    def writers(count):
        trace = ordain.Trace()
        trace.op("first", "a", writes=["x"])
        for k in range(count):
            trace.op(f"k{k}", "b", writes=["x"])
        return ordain.check(trace, certify=False)

    full, over = writers(1000), writers(3000)
    assert (len(full.findings), full.truncated) == (1000, False)
    assert (len(over.findings), over.to_json()["truncated"], over.status) == (1000, True, "violated")


def test_the_built_in_rules_list_no_quadratic_number_of_pairs(monkeypatch):
    trace, count = ordain.Trace(), 3000
    for k in range(count):
        trace.op("fill", "a", writes=[{"buffer": "x", "lower": [k], "upper": [k + 1]}])
        trace.op("sum", "b", reads=["x"])
    monkeypatch.setattr(relations, "MAX_PAIRS", 10 * count)
    monkeypatch.setattr(relations, "MAX_FILTERED_PAIRS", 10 * count)
    monkeypatch.setattr("ordain.engines.indexed.naive.MAX_ROWS", 0)
    verdict = ordain.check(trace, certify=False)
    assert ([(f.kind, f.count) for f in verdict.findings], verdict.reason) == (
        [("RAW", count), ("WAR", count - 1)],
        None,
    )


def test_steps_of_one_name_are_told_apart_by_their_source_lines(tmp_path):
    script = tmp_path / "train.py"
    script.write_text("first()\nsecond()\nuse()\n")
    trace = ordain.Trace()
    for _ in range(3):
        for line in (1, 2):
            trace.op("copy", "a", writes=["x"], source=(script, line))
    trace.op("use", "b", reads=["x"], source=(script, 3))
    found = [[(i.file, i.source) for i in f.instances] for f in ordain.check(trace).findings]
    assert sorted(found) == [
        [(str(script), text), (str(script), "use()")] for text in ("first()", "second()")
    ]


def test_a_file_that_is_not_code_is_never_quoted(tmp_path):
    (tmp_path / "notes").write_text("private\n")
    trace = ordain.Trace()
    trace.wait("a", "never", source=(tmp_path / "notes", 1))
    assert ordain.check(trace).findings[0].instances[0].source == ""


def test_a_gap_leaves_the_verdict_unknown_and_an_assumption_is_repeated():
    trace = diamond(2)
    trace.gap("a CUDA graph was replayed")
    trace.assumption("one device")
    verdict = ordain.check(ordain.Trace.from_jsonl(trace.to_jsonl()))
    assert (verdict.status, verdict.reason) == ("unknown", "a CUDA graph was replayed")
    assert verdict.assumptions == ("one device",)


def test_windows_of_many_axes_give_a_cell_that_they_share():
    rng, trace = random.Random(0), ordain.Trace()
    trace.buffer("x", [4 * 10**6])
    windows = [
        {"buffer": "x", "offset": k, "shape": [2] * 14, "strides": rng.sample(range(10**5, 10**6), 14)}
        for k in (0, 1)
    ]
    for stream, window in zip("ab", windows):
        trace.op(stream, stream, writes=[window])
    first, second = (cells_of(window, {"x": [4 * 10**6]}) for window in windows)
    found = {(f.rule, f.instances[0].stage): ("x", f.element.index) for f in ordain.check(trace).findings}
    assert found["race", "a"] in first & second
    assert found["out_of_bounds", "b"] in second and found["out_of_bounds", "b"][1] >= (4 * 10**6,)
