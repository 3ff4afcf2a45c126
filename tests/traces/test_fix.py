import difflib
import json

import pytest
from hypothesis import assume, given, settings

import ordain
from oracles.programs import happens_before
from oracles.traces import faults, steps_of, traces
from ordain.algebra.rules import RuleOptions
from ordain.analyses.fix import traces as fix
from ordain.analyses.fix.repair import fix_model
from ordain.readers.jsonl import read_trace


def parsed(repair):
    return [json.loads(line) for line in repair.text.splitlines()[1:]]


def op_order(lines):
    steps = steps_of(lines)
    ops = [k for k, step in enumerate(steps) if step.kind == "op"]
    before = happens_before(steps)
    return {(i, j) for j, b in enumerate(ops) for i, a in enumerate(ops) if before[b] >> a & 1}


def patched(original, diff):
    lines, result, done = original.splitlines(), [], 0
    for row in diff.splitlines()[2:]:
        if row.startswith("@@"):
            start = int(row.split()[1][1:].split(",")[0]) - 1
            result, done = result + lines[done:start], start
            assert int(row.split()[2][1:].split(",")[0]) == len(result) + 1
            continue
        if row[0] != "+":
            assert lines[done] == row[1:]
            done += 1
        result += [row[1:]] * (row[0] != "-")
    return result + lines[done:]


@settings(max_examples=50)
@given(traces(faults=False))
def test_a_fix_orders_only_what_it_must_and_no_wait_can_go(build, lines):
    assume(steps_of(lines))
    repair = fix_model(build(lines)._data)
    mended = parsed(repair)
    assert repair and not faults(mended)
    assert patched(repair.original, repair.diff) == repair.text.splitlines()
    for k, origin in enumerate(repair.origins[1:]):
        if not origin and mended[k]["kind"] != "record":
            assert faults(mended[:k] + mended[k + 1 :])
    steps = steps_of(lines)
    before = happens_before(steps)
    numbers = {step.line: k for k, step in enumerate(steps)}
    edges = {(a, b) for b in range(len(steps)) for a in range(b) if before[b] >> a & 1}
    edges |= {(numbers[a], numbers[b]) for _, _, (a, b) in faults(lines)}
    for middle in range(len(steps)):
        edges |= {(a, d) for a, b in edges if b == middle for c, d in edges if c == middle}
    ops = [k for k, step in enumerate(steps) if step.kind == "op"]
    assert op_order(mended) == {(ops.index(a), ops.index(b)) for a, b in edges if a in ops and b in ops}


@settings(max_examples=20)
@given(traces(faults=False))
def test_after_pruning_it_is_proved_and_no_stream_wait_can_go(build, limits, lines):
    assume(steps_of(lines))
    repair = fix_model(build(lines)._data, prune=True)
    pruned = parsed(repair)
    assert repair and repair.reason is None and not faults(pruned)
    assert patched(repair.original, repair.diff) == repair.text.splitlines()
    for k, line in enumerate(pruned):
        if line["kind"] == "wait":
            assert faults(rest := pruned[:k] + pruned[k + 1 :]) or not steps_of(rest)


PRODUCE = '{"kind":"op",  "name":"größe", "stream":"a", "writes":["x"], "meta":{"keep": 1.50}}'
CONSUME = '{"kind":"op", "name":"use", "stream":"b", "reads":["x"]}'
RECORD = '{"kind":"record", "stream":"a", "event":"e"}'
WAIT = '{"kind":"wait", "stream":"b", "event":"e"}'


def fixed(folder, lines, rules="", **options):
    (folder / "t.jsonl").write_text("\n".join(lines), encoding="utf-8")
    (folder / "user.rules").write_text(rules)
    return fix_model(read_trace(folder / "t.jsonl"), RuleOptions((folder / "user.rules",)), **options)


def test_pruning_leaves_a_trace_that_can_be_proved(tmp_path):
    repair = fixed(tmp_path, ['{"kind": "wait", "stream": "b", "on": "a"}'] * 2, prune=True)
    assert repair and len(repair.text.splitlines()) == 1


def test_a_file_keeps_its_other_lines(tmp_path):
    path = tmp_path / "t.jsonl"
    path.write_bytes(f"\ufeff{PRODUCE}\r\n\r\n{CONSUME}".encode())
    wait = '{"kind": "wait", "stream": "b", "on": "a"}'
    assert fix_model(read_trace(path)).text == f"\ufeff{PRODUCE}\r\n\r\n{wait}\r\n{CONSUME}"


def test_an_event_that_is_there_is_used_and_a_wait_that_comes_too_early_goes(tmp_path):
    repair = fixed(tmp_path, [WAIT, PRODUCE, RECORD, CONSUME])
    assert list(map(json.loads, repair.text.splitlines())) == list(
        map(json.loads, [PRODUCE, RECORD, WAIT, CONSUME])
    )
    rows = ([f"{row}\n" for row in text.splitlines()] for text in (repair.original, repair.text))
    assert repair.diff == "".join(difflib.unified_diff(*rows, repair.file, repair.file))


def test_of_two_waits_that_each_make_the_other_needless_the_later_stays(tmp_path):
    repair = fixed(tmp_path, [PRODUCE, RECORD, WAIT, WAIT, CONSUME], prune=True)
    assert repair.changes == ("remove the wait on line 3",)


def test_a_wait_that_only_a_users_rule_needs_stays(tmp_path):
    lines = [PRODUCE, RECORD, WAIT, WAIT]
    assert len(fixed(tmp_path, lines, prune=True).changes) == 2
    assert (
        len(fixed(tmp_path, lines, "forbid unused = domain(records) \\ domain(signals)", prune=True).changes)
        == 1
    )


def test_pruning_says_when_it_stopped_early(tmp_path, monkeypatch):
    monkeypatch.setattr(fix, "_RECHECKED_STEPS", 0)
    repair = fixed(
        tmp_path, [RECORD, WAIT, WAIT], "forbid unused = domain(records) \\ domain(signals)", prune=True
    )
    assert repair and not repair.changes and "more may remain" in repair.reason


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        ('{"kind":"free", "stream":"a", "buffer":"x"}', "use_after_free"),
        ('{"kind":"gap", "text":"a graph"}', "a graph"),
    ],
)
def test_nothing_is_offered_unless_it_is_proved(tmp_path, extra, reason):
    repair = fixed(tmp_path, [PRODUCE, extra, CONSUME], prune=True)
    assert not repair and repair.text == repair.original and not repair.diff and reason in repair.reason


def test_a_repair_reads_back_as_a_trace(build):
    repair = fix_model(build(map(json.loads, [PRODUCE, CONSUME]))._data)
    assert ordain.Trace.from_jsonl(repair.text).check()


def test_with_races_allowed_no_wait_is_needed(build):
    trace = build(map(json.loads, [PRODUCE, RECORD, WAIT, CONSUME]))
    assert ordain.fix(trace, prune=True, allow="race").changes == ("remove the wait on line 4",)
