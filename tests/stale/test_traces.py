"""Reads of the wrong data in traces and plans."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ordain
from oracles.contents import DENY, RULES, compare_trace, random_trace, trace_of
from ordain import InputError, Region
from ordain.algebra.rules import RuleOptions
from ordain.analyses.traces.rules import engine_for, trace_rules
from ordain.engines.indexed.grid import Grid


def part(low, high, value=None):
    return {"buffer": "x", "lower": [low], "upper": [high], "value": value}


def in_turn(*ops):
    trace = ordain.Trace()
    trace.buffer("x", [8], scratch=True)
    for k, places in enumerate(ops):
        trace.op(f"op{k}", "s", **places)
    return trace


@settings(max_examples=100)
@given(st.integers(0, 2**32))
def test_verdicts_are_those_of_every_interleaving(seed):
    compare_trace(seed)


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_the_sweeps_find_what_the_definitions_do(seed):
    data = trace_of(random_trace(seed)[0])._data
    engine = engine_for(data)
    for rule in trace_rules(data, RuleOptions(deny=tuple(DENY))).rules:
        if rule.name in RULES:
            quick, plain = (
                [(each.steps, each.repeats, engine.element(each)) for each in found]
                for found in (engine.violations(rule).found, engine.by_definition(rule))
            )
            assert quick == plain


@pytest.mark.parametrize(
    ("before", "message"),
    [
        (
            [{"writes": [part(0, 8, "a")]}, {"writes": [part(3, 5, "b")]}],
            "x[3] as a, but op1 has left b there",
        ),
        (
            [{"writes": [part(0, 8, "a")]}, {"writes": [part(2, 3)]}],
            "x[2] as a, but op1 has left no named value there",
        ),
        ([{"writes": [part(0, 3, "a")]}], "x[3] as a, but nothing has written it"),
        (
            [{"writes": [part(0, 8, "b")]}, {"atomics": [part(0, 8, "a")]}],
            "x[0] as a, but op0 has left b there",
        ),
        ([{"writes": [part(0, 8, "a"), part(1, 2, "{first}")]}], "x[1] as a, but op0 has left {first} there"),
    ],
)
def test_a_finding_names_both_values_and_the_writer(before, message):
    (finding,) = ordain.check(in_turn(*before, {"reads": [part(0, 4, "a")]})).findings
    assert finding.message == f"op{len(before)} reads {message}"
    assert (finding.rule, finding.to_json()["wanted"]) == ("stale_read", "a")


def test_each_place_of_a_step_has_its_own_value():
    halves = [part(0, 4, "a"), part(4, 8, "b")]
    assert ordain.check(in_turn({"writes": halves}, {"reads": halves, "writes": [part(0, 8, "c")]}))
    swapped = in_turn({"writes": halves}, {"reads": [part(0, 4, "a"), part(4, 8, "a")]})
    assert [(f.wanted, f.found) for f in ordain.check(swapped).findings] == [("a", "b")]


def test_where_a_race_decides_the_last_write_the_race_is_the_finding():
    for first, second in ("ab", "ba"):
        trace = in_turn({"writes": [part(0, 8, first)]})
        trace.op("other", "t", writes=[part(0, 8, second)])
        trace.synchronize()
        trace.op("use", "s", reads=[part(0, 8, "a")])
        assert [finding.rule for finding in ordain.check(trace).findings] == ["race"]
        assert ordain.check(trace, allow=["race"]).status == ("violated" if second == "b" else "unknown")
        assert ordain.check(trace, allow=["race", "stale_read"])


def test_actors_read_in_the_order_of_their_run():
    for value, status in (("a", "proved"), ("b", "violated")):
        trace = ordain.Trace()
        trace.actor("r").recv("m", {"buffer": "y", "value": "a"}, "w")
        trace.actor("r").op("use", reads=[{"buffer": "x", "value": value}, {"buffer": "y", "value": "a"}])
        trace.actor("w").op("fill", writes=[{"buffer": "x", "value": "a"}])
        trace.actor("w").send("m", {"buffer": "x", "value": "a"}, "r")
        verdict = ordain.check(ordain.Trace.from_jsonl(trace.to_jsonl()))
        assert (verdict.status, verdict.certified) == (status, True)


def test_right_reads_cost_nothing_for_each_writer(monkeypatch):
    spent, spend = [], Grid.spend
    monkeypatch.setattr(Grid, "spend", lambda self, work: (spent.append(work), spend(self, work)))
    trace, count = ordain.Trace(), 1500
    for k in range(count):
        trace.op("fill", "s", writes=[part(k, k + 1, "a")])
    for k in range(count):
        trace.op("use", "s", reads=[part(0, count, "a")])
        trace.op("ring", "s", writes=[{"buffer": "y", "value": str(k)}])
        trace.op("take", "s", reads=[{"buffer": "y", "value": str(k)}])
    assert ordain.check(trace).certified and sum(spent) < 20 * count


def test_the_builder_takes_a_value_after_a_region_and_saves_it():
    trace = ordain.Trace()
    trace.op("fill", "s", writes=("x", Region.box([0], [4]), "a"))
    assert list(trace)[1]["writes"] == [{"buffer": "x", "lower": (0,), "upper": (4,), "value": "a"}]
    assert ordain.Trace.from_jsonl(trace.to_jsonl()).to_jsonl() == trace.to_jsonl()


@pytest.mark.parametrize(
    "line",
    [
        {"kind": "op", "name": "a", "stream": "s", "reads": [{"buffer": "x", "value": 3}]},
        {"kind": "op", "name": "a", "stream": "s", "reads": [{"buffer": "x", "value": ""}]},
        {"kind": "alloc", "stream": "s", "buffer": {"buffer": "x", "value": "a"}},
    ],
)
def test_a_bad_value_is_an_error_with_its_line(line):
    with pytest.raises(InputError, match="value") as error:
        ordain.Trace.from_jsonl("\n" + json.dumps(line))
    assert error.value.position.line == 2


def test_older_inputs_and_rule_files_keep_their_meaning(tmp_path):
    trace = ordain.Trace()
    trace.alloc("s", "x")
    trace.op("use", "s", reads=["x"])
    assert ordain.check(trace)
    assert [finding.kind for finding in ordain.check(trace, deny=DENY).findings] == ["allocated"]
    own = tmp_path / "values.rules"
    own.write_text("let wants = frees\nlet scratch = wants\noptional forbid uninitialised_read = scratch\n")
    assert ordain.check(trace, rules=[own], deny=DENY)


def test_fix_query_and_reports_take_these_findings(tmp_path):
    trace = in_turn({"writes": [part(0, 4, "b")]}, {"reads": [part(0, 8, "a")]})
    verdict = ordain.check(trace, cache=tmp_path / "plans.sqlite")
    assert ordain.check(trace, cache=tmp_path / "plans.sqlite").findings == verdict.findings
    assert "has left b there" in verdict.to_html()
    assert [result["ruleId"] for result in verdict.to_sarif()["runs"][0]["results"]] == ["stale_read"] * 2
    assert "op0[] -> op1[]" in str(ordain.query(trace, "stale_flow(writes, wants, writes)"))
    assert "stale_read" in ordain.fix(trace).reason
    racy = in_turn({"writes": [part(0, 8, "a")]})
    racy.op("use", "t", reads=[part(0, 8, "a")])
    assert '"value": "a"' in (text := ordain.fix(racy).text) and ordain.check(ordain.Trace.from_jsonl(text))


def test_a_saved_plan_is_refuted_once_two_live_tensors_share_bytes(request):
    plan = ordain.plan(request.config.rootpath / "examples/plans/branches.onnx", defines={"batch": 8})
    lines = [json.loads(line) for line in plan.trace.to_jsonl().splitlines()]
    assert ordain.check(trace_of(lines), deny=DENY).certified
    for place in (p for line in lines for key in ("reads", "writes") for p in line.get(key, ())):
        if isinstance(place, dict):
            place.update(lower=[0], upper=[place["upper"][0] - place["lower"][0]])
    assert {finding.rule for finding in ordain.check(trace_of(lines)).findings} == {"stale_read"}
