"""Users' rules: the shapes against plain evaluation, and both against the symbolic engine."""

from dataclasses import replace
from unittest import mock

import islpy as isl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ordain
from oracles.programs import execute
from oracles.random_programs import SIZES, programs
from oracles.traces import traces, unrolled
from ordain.algebra.rules import RuleOptions, builtin_text
from ordain.analyses.traces.query import query_trace
from ordain.analyses.traces.rules import engine_for, trace_rules
from ordain.engines.indexed.relations import NoPatternError
from ordain.engines.indexed.tally import Tally

BUILT_IN = ["race", "unrecorded_wait", "use_after_free", "out_of_bounds"]
_LEAVES = {
    "set": ["instances", "domain(waits)", "domain(reads)", "domain(frees)", "domain(records)"],
    "access": ["reads", "writes", "atomics", "touches", "frees", "allocs", "records", "waits", "indexes"],
    "order": [
        *("issued_before", "same_stream", "stream_order", "host_order", "legacy_order", "joins", "controls"),
        *("hb", "hb", "hb", "conflict", "raw", "waw", "signals", "recorded", "[instances]"),
    ],
}
_FORMS = {
    "set": ["domain({order})", "range({order})", "domain({access})", "range({access}^-1)"],
    "access": ["([{set}] ; {access})", "({order} ; {access})"],
    "order": [
        *("({access} ; {access}^-1)", "({access} ; same_block(4) ; {access}^-1)", "{order}^-1", "{order}?"),
        *("({order} \\ hb)", "({order} \\ same_stream)", "({order} & issued_before)", "({order} ; {order})"),
        *("([{set}] ; {order} ; [{set}])", "product({set}, {set})", "latest({order})"),
        *("(stream_order | {order})+", "flow({access}, {access}, {access})"),
    ],
}


def expression(random, sort, depth):
    if depth == 0 or random.random() < 0.15:
        return random.choice(_LEAVES[sort])
    form = random.choice(_FORMS[sort] + [f"({{{sort}}} {sign} {{{sort}}})" for sign in "|&&\\\\"])
    while "{" in form:
        before, _, rest = form.partition("{")
        inner, _, after = rest.partition("}")
        form = before + expression(random, inner, depth - 1) + after
    return form


def summary(engine, violations, elements):
    return sorted((b.steps, b.repeats, elements and engine.element(b)) for b in violations)


@settings(max_examples=25)
@given(traces(names=5), st.randoms(use_true_random=True))
def test_shapes_agree_with_plain_evaluation(build, limits, lines, random):
    engine = engine_for(build(lines)._data)
    rules = trace_rules(engine.steps.trace, None)
    for rule in rules.rules:
        try:
            fast = engine.by_pattern(rule, Tally(engine.steps))
        except NoPatternError:
            assert rule.name == "use_after_free"  # of a window that is no box
            continue
        assert summary(engine, fast, True) == summary(engine, engine.by_definition(rule), True)
    for _ in range(10):
        sort = random.choice(["order", "order", "order", "set", "access"])
        form = random.choice(["forbid"] * 4 + ["acyclic", "at_most"] * (sort == "order"))
        text = expression(random, sort, random.randint(1, 3))
        rule = replace(rules.rules[0], expr=rules.expression(text), form=form, limit=2)
        try:
            fast = engine.by_pattern(rule, Tally(engine.steps))
        except NoPatternError:
            continue
        assert summary(engine, fast, False) == summary(engine, engine.by_definition(rule), False), text


@settings(max_examples=15)
@given(traces(names=2))
def test_pairs_against_issue_order_and_the_ends_of_a_closure(build, limits, lines):
    engine = engine_for(build(lines)._data)
    rules = trace_rules(engine.steps.trace, None)
    backwards = ["conflict^-1", "(conflict \\ hb)^-1", "issued_before^-1 \\ same_stream"]
    for text in [*backwards, "domain(hb)", "range(hb)", "domain(hb^-1)", "range(hb^-1)"]:
        rule = replace(rules.rules[0], expr=rules.expression(text))
        fast = engine.by_pattern(rule, Tally(engine.steps))
        assert summary(engine, fast, False) == summary(engine, engine.by_definition(rule), False), text


@pytest.mark.parametrize(
    ("rule", "counts"),
    [
        ("(writes ; same_block(64) ; writes^-1) \\ same_stream", [2000]),
        ("instances \\ range(hb)", [2]),
    ],
)
def test_a_rule_that_ignores_issue_order_lists_no_pairs(tmp_path, monkeypatch, rule, counts):
    trace = ordain.Trace()
    for i in range(2000):
        trace.op("put", f"s{i % 2}", writes=[{"buffer": "x", "lower": [i % 2], "upper": [i % 2 + 1]}])
    monkeypatch.setattr("ordain.engines.indexed.relations.MAX_FILTERED_PAIRS", 10_000)
    monkeypatch.setattr("ordain.engines.indexed.naive.MAX_ROWS", 5)
    verdict = check_with(trace, tmp_path, f"forbid r = {rule}")
    assert ([finding.count for finding in verdict.findings], verdict.reason) == (counts, None)


@settings(max_examples=20)
@given(traces())
def test_clocks_are_the_same_by_rows_and_by_columns(build, lines):
    tables = []
    for few in (0, 100):
        engine = engine_for(build([*lines, {"kind": "synchronize"}])._data)
        with mock.patch("ordain.engines.indexed.clocks.FEW_STREAMS", few):
            tables.append(
                engine.patterns.clocks(trace_rules(engine.steps.trace, None).expression("hb"))
                .table()
                .tolist()
            )
    assert tables[0] == tables[1]


USERS = """
forbid crossing = conflict \\ same_stream
forbid sharing = ((writes ; [declared] ; same_block(2) ; [declared] ; writes^-1) & issued_before) \\ hb
forbid unused = domain(records) \\ domain(signals)
forbid chained = raw ; war
forbid stale = flow(writes, reads, writes) \\ hb
at_most 1 one_waiter = latest(recorded)
acyclic tangled = raw | war^-1
"""


@settings(max_examples=25)
@given(programs(streams=True).filter(lambda text: "parallel" not in text), st.sampled_from(SIZES))
def test_the_indexed_and_symbolic_engines_agree(build, tmp_path_factory, source, sizes):
    folder = tmp_path_factory.mktemp("agree")
    (folder / "program.py").write_text(source)
    # A trace frees a box at a time, so there one free of many cells is several steps.
    (folder / "user.rules").write_text("" if "free(" in source or "alloc(" in source else USERS)
    n, m = sizes["N"], sizes["M"]
    steps = execute(source, sizes)
    trace = build(unrolled(steps, {"x": [n + 2], "ring": [3, m], "flat": [2 * n + 8], "s": []}))
    # A trace has no views, and no arrays of streams or events, to be out of.
    beyond = any(name not in ("x", "ring", "flat", "s") for step in steps for name, _ in step.outside)
    options = {"rules": folder / "user.rules", "certify": False, "allow": ["out_of_bounds"] * beyond}
    verdicts = ordain.check(trace, **options), ordain.check(folder / "program.py", defines=sizes, **options)
    indexed, symbolic = (
        {(f.rule, f.kind, tuple(i.line for i in f.instances)) for f in verdict.findings}
        for verdict in verdicts
    )
    assert verdicts[0].reason is None
    assert indexed >= symbolic if verdicts[1].reason else indexed == symbolic


@pytest.fixture
def pipeline():
    trace = ordain.Trace()
    trace.buffer("ring", [2, 8])
    for i in range(4):
        slot = {"buffer": "ring", "lower": [i % 2, 0], "upper": [i % 2 + 1, 8]}
        if i >= 2:
            trace.wait("copy", f"empty{i % 2}")
        trace.op("load", "copy", writes=[slot])
        trace.record("copy", "full")
        trace.wait("compute", "full")
        trace.op("aten.mm", "compute", reads=[slot])
        trace.record("compute", f"empty{i % 2}")
    return trace


def check_with(trace, folder, text, **options):
    (folder / "user.rules").write_text(text)
    return ordain.check(trace, rules=folder / "user.rules", **options)


def test_without_signals_in_hb_a_pipeline_races(pipeline, tmp_path):
    assert ordain.check(pipeline)
    text = builtin_text("streams.rules").replace("| signals |", "|").replace("forbid race", "forbid mine")
    verdict = check_with(pipeline, tmp_path, text)
    assert {(f.rule, f.kind, f.count) for f in verdict.findings} == {("mine", "RAW", 4), ("mine", "WAR", 2)}


@pytest.mark.parametrize(
    ("rule", "stages", "element"),
    [
        ("forbid r = writes ; [{ ring[1, j] : j >= 3 }]", ["load"], "ring[1, 3]"),
        ("forbid r = { load_2[] -> aten_mm[] } \\ hb", ["load", "aten.mm"], "None"),
        ("forbid r = { load[] -> ring[0, 5]; load[] -> ring[1, 1] } \\ writes", ["load"], "ring[1, 1]"),
        ("forbid r = { ring[0, 2] -> aten_mm[] } & reads^-1", ["aten.mm"], "ring[0, 2]"),
        (
            "forbid r = reads ; { ring[0, j] -> ring[1, j + 6] } ; [cells \\ declared]",
            ["aten.mm"],
            "ring[1, 8]",
        ),
        ("forbid r = range(reads) & range(writes)", [], "ring[0, 0]"),
        ('forbid r = (reads^-1 ; [stage("aten_mm_2")] ; reads) \\ same_block(4)', [], "ring[1, 0]"),
        ("at_most 1 r = writes^-1", [], "ring[0, 0]"),
        ("at_most 7 r = reads", ["aten.mm"], "None"),
        ("at_most 3 r = [range(reads)] ; same_block(4)", [], "ring[0, 0]"),
        ("acyclic r = { ring[0, j] -> ring[1, j] : j = 2; ring[1, 2] -> ring[0, 2] }", [], "ring[0, 2]"),
        ('forbid r = [stage("load")] ; (raw | war)+ ; [stage("load")]', ["load", "load"], "None"),
    ],
)
def test_a_rule_of_any_shape_finds_its_violation(pipeline, tmp_path, rule, stages, element):
    (finding,) = check_with(pipeline, tmp_path, rule).findings
    assert ([i.stage for i in finding.instances], str(finding.element)) == (stages, element)


@pytest.mark.parametrize(
    "rule",
    [
        "at_most 2 r = writes^-1",
        "at_most 8 r = reads",
        "at_most 4 r = same_block(4) ; [declared]",
        "acyclic r = hb | conflict",
    ],
)
def test_a_rule_just_within_its_limit_is_proved(pipeline, tmp_path, rule):
    assert check_with(pipeline, tmp_path, rule)


@pytest.mark.parametrize("limit", ["naive.MAX_ROWS", "values.MAX_WORK"])
def test_past_a_limit_the_answer_is_unknown(pipeline, tmp_path, monkeypatch, limit):
    rule = "forbid r = conflict+ \\ hb"
    assert check_with(pipeline, tmp_path, rule)
    monkeypatch.setattr(f"ordain.engines.indexed.{limit}", 5)
    verdict = check_with(pipeline, tmp_path, rule)
    assert verdict.status == "unknown" and verdict.reason.startswith("r is undecided")


def test_blocks_of_a_buffer_with_no_shape_are_unknown(tmp_path):
    trace = ordain.Trace()
    trace.op("k", "s", writes=[{"buffer": "x", "lower": [0, 0], "upper": [1, 1]}])
    verdict = check_with(trace, tmp_path, "forbid r = (writes ; same_block(4) ; writes^-1) \\ id")
    assert verdict.status == "unknown" and "the shape of x" in verdict.reason


def test_a_mistyped_stage_is_an_error(pipeline, tmp_path):
    with pytest.raises(ordain.InputError, match="did you mean 'load'"):
        check_with(pipeline, tmp_path, 'forbid r = stage("laod")')


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("war", "{ aten_mm[] -> load_3[]; aten_mm_2[] -> load_4[] }"),
        ("domain(war)", "{ aten_mm[]; aten_mm_2[] }"),
        ("war \\ hb", "{ }"),
        ("[{ load_2[] }] ; writes", "{ load_2[] -> ring[1, 0:7]; load_2[] -> load_result_2[] }"),
        ("reads^-1 ; [{ aten_mm[] }]", "{ ring[0, 0:7] -> aten_mm[] }"),
        ("range(reads)", "{ ring[0:1, 0:7] }"),
        ("[{ ring[0, 1] }] ; same_block(2) ; [declared]", "{ ring[0, 1] -> ring[0, 0:1] }"),
    ],
)
def test_query_names_steps_and_cells(pipeline, text, expected):
    value = query_trace(pipeline._data, text, RuleOptions())
    assert isinstance(value, isl.UnionSet) == text.startswith(("domain", "range"))
    assert value.is_equal(type(value)(expected))
