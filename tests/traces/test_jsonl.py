import json
import os
import random
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import sympy
from hypothesis import given, settings

import ordain
from oracles.traces import mutated, random_trace, traces
from ordain.model import progress
from ordain.model.trace_builder import TraceBuilder
from ordain.readers import jsonl

DIAMOND = Path(__file__).parents[2] / "examples" / "traces" / "diamond.jsonl"
OP = '{"kind": "op", "name": "k", "stream": "s", "writes": [{"buffer": "x", "lower": [0], "upper": [4]}]}'


def place(**keys):
    return json.dumps({"kind": "op", "name": "k", "stream": "s", "reads": [{"buffer": "x", **keys}]})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (OP[:-9], "cut off"),
        (OP + OP, "not JSON"),
        ("[1]", "one JSON object"),
        ('{"name": "k"}', 'no "kind"'),
        ('{"kind": "recrod"}', "unknown kind 'recrod'; did you mean 'record'"),
        (OP.replace("writes", "write"), "unknown key 'write' in this op; did you mean 'writes'"),
        (OP.replace("upper", "uper"), r"unknown key 'uper' in writes\[0\]; did you mean 'upper'"),
        ('{"kind": "op", "name": "k"}', "'stream' is missing"),
        ('{"kind": "op", "name": "k", "stream": "s", "reads": "x"}', "expected array, got str in reads"),
        ('{"kind": "op", "name": "l", "stream": "s", "inputs": ["l"]}', "the input 'l' names no earlier op"),
        ('{"kind": "wait", "stream": "s"}', 'either "event" or "on"'),
        ('{"kind": "wait", "stream": "s", "event": "e", "on": "t"}', 'either "event" or "on"'),
        ('{"kind": "synchronize", "stream": "s", "event": "e"}', "not both"),
        ('{"kind": "trace", "version": 3}', "version 1 or 2, not 3"),
        ('{"kind": "stream", "name": "s", "role": "fast"}', "a role is"),
        ('{"kind": "stream", "name": "host", "role": "default"}', "the host has no role"),
        ('{"kind": "buffer", "name": "x", "shape": [2, 2]}', "already used with rank 1"),
        ('{"kind": "buffer", "name": "y", "shape": [-1]}', "negative extent"),
        ('{"kind": "gap", "text": ""}', "needs a text"),
        (OP.replace('"writes"', '"writes": ["y"], "writes"'), "'writes' appears twice"),
        (OP[:-1] + ', "reads" : ["y"], "reads" : []}', "'reads' appears twice"),
        (place(lower=[0], upper=[2**64 + 1]), "over the limit"),
        (place(lower=[0] * 65, upper=[1] * 65), "rank 65"),
        (place(lower=[0, 0], upper=[1, 1]), "was used with rank 1, but this place has rank 2"),
        (place(lower=[0], upper=[1, 1]), "of one length"),
        (place(lower=[3], upper=[1]), '"lower" is 3'),
        (place(lower=[0.5], upper=[1]), "expected int, got float"),
        (place(lower=[0]), "a place has"),
        (place(lower=[0], upper=[1], offset=0), "a place has"),
        (place(shape=[2], strides=[1, 1]), "of one length"),
        (place(shape=[-2], strides=[1]), "negative extent"),
        (place(shape=[2**40] * 2, strides=[2**40] * 2), "over the limit"),
        (place(shape=[1] * 65, strides=[1] * 65), "rank 65"),
        ('{"kind": "synchronize", "meta": ' + "[" * 100_000, "nests too deeply"),
        ('{"kind": "gap", "text": "\udcff"}', "not UTF-8"),
    ],
    ids=lambda value: value[:40].encode(errors="replace").decode(),
)
def test_a_bad_line_is_an_error_with_its_number(tmp_path, line, message):
    path = tmp_path / "t.jsonl"
    path.write_bytes(f"{OP}\n\n{line}\n{OP}\n".encode(errors="surrogateescape"))
    with pytest.raises(ordain.InputError, match=message) as caught:
        ordain.check(path)
    assert caught.value.position[:2] == (str(path), 3)


@pytest.mark.parametrize(
    ("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_lines_are_counted_whatever_the_encoding_and_wherever_a_block_ends(
    tmp_path, monkeypatch, encoding, ending
):
    monkeypatch.setattr(jsonl, "_BLOCK", 1)
    path = tmp_path / "t.jsonl"
    path.write_bytes(
        DIAMOND.read_text().replace("keys", "größe\u2028").replace("\n", ending).encode(encoding)
    )
    (finding,) = ordain.check(path).findings
    assert [(i.stage, i.line) for i in finding.instances] == [("größe\u2028", 5), ("attend", 7)]


def test_a_line_without_end_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_TEXT_BYTES", 1000)
    (tmp_path / "t.jsonl").write_text(OP + "\n" + " " * 2000)
    with pytest.raises(ordain.InputError, match=r"t\.jsonl:2: this line is over the limit"):
        ordain.check(tmp_path / "t.jsonl")


@pytest.mark.parametrize("text", ["", '{"kind": "trace", "version": 1}\n'])
def test_a_trace_of_no_steps_is_unknown(tmp_path, text):
    (tmp_path / "t.jsonl").write_text(text)
    verdicts = ordain.check(tmp_path / "t.jsonl"), ordain.fix(tmp_path / "t.jsonl", prune=True).verdict
    assert all(verdict.status == "unknown" and "has no steps" in verdict.reason for verdict in verdicts)


@settings(max_examples=40)
@given(traces(names=4))
def test_a_saved_trace_reads_back_the_same(build, tmp_path_factory, lines):
    trace = build(lines)
    trace.op("last", "a", source=("train.py", 7), meta={"bytes": [1, 2]})
    trace.save(path := tmp_path_factory.getbasetemp() / "saved.jsonl")
    again = ordain.Trace.load(path)
    assert list(again._data) == list(trace._data)
    assert again.to_jsonl() == path.read_text(encoding="utf-8")
    assert list(again)[-1]["meta"] == {"bytes": [1, 2]}


def test_a_trace_that_cannot_be_written_leaves_the_file(tmp_path):
    (tmp_path / "t.jsonl").write_text(OP)
    trace = ordain.Trace()
    trace.op("k", "s", meta=object())
    with pytest.raises(ordain.InputError, match="cannot be written as JSON"):
        trace.save(tmp_path / "t.jsonl")
    assert (tmp_path / "t.jsonl").read_text() == OP and os.listdir(tmp_path) == ["t.jsonl"]


def test_wide_views_are_looked_through():
    trace = ordain.Trace()
    trace.view("all")
    for k in range(200):
        trace.view("all", ["all", trace.op(f"k{k}", "a")])
    trace.op("use", "b", inputs=["all", "k3"])
    assert trace._data.step(200).inputs == tuple(range(200))


CORNER = ordain.Region.box([0, 0], [4, 4]) - ordain.Region.box([0, 0], [3, 3])


@pytest.mark.parametrize(
    ("writes", "cell"),
    [
        ("x", (0, 2)),
        ([("x", CORNER)], (3, 2)),
        (("x", CORNER), (3, 2)),
        (ordain.Region.from_isl("{ x[i, j] : 1 <= i < 3 and 0 <= j < 4 }"), (1, 2)),
        ([("x", ordain.View([3], [5]))], (2, 2)),
        ([("x", ordain.View([1], [1], offset=4, itemsize=3))], (1, 2)),
        ([{"buffer": "x", "offset": np.int64(6), "shape": np.array([1]), "strides": (1,)}], (1, 2)),
    ],
)
def test_the_builder_takes_regions_and_views(writes, cell):
    trace = ordain.Trace()
    trace.buffer("x", np.zeros((4, 4)).shape)
    trace.op("make", "a", writes=writes)
    trace.op("use", "b", reads=[{"buffer": "x", "lower": [0, 2], "upper": [4, 3]}])
    assert trace.check().findings[0].element.index == cell


@pytest.mark.parametrize(
    "bad",
    [3, CORNER, ("x", 3), ("x", ordain.Region.box([0], [sympy.Symbol("N", integer=True, positive=True)]))],
)
def test_a_refused_op_adds_nothing(bad):
    trace = ordain.Trace()
    with pytest.raises(ordain.InputError):
        trace.op("k", "s", reads=["y"], writes=[bad])
    assert len(list(trace)) == 1


def test_reading_and_checking_report_progress():
    tasks = set()
    with progress.watching(on_advance=lambda task, done, total: tasks.add(task)):
        ordain.check(DIAMOND)
    assert tasks >= {"reading", "ordering", "checking"}


def test_the_command_line_checks_and_fixes(run, tmp_path):
    done = run("check", DIAMOND, "--json")
    (finding,) = json.loads(done.stdout)["findings"]
    assert (done.returncode, finding["kind"], [i["line"] for i in finding["instances"]]) == (1, "RAW", [5, 7])
    assert run("fix", DIAMOND, "-o", "fixed.jsonl").returncode == 0
    assert ordain.check(tmp_path / "fixed.jsonl")


def test_mutated_traces_raise_only_input_errors(tmp_path):
    rng, path, outcomes = random.Random(0), tmp_path / "t.jsonl", set()
    for _ in range(int(os.environ.get("ORDAIN_FUZZ", 300))):
        path.write_bytes(mutated(rng, "".join(f"{json.dumps(line)}\n" for line in random_trace(rng, 8))))
        try:
            outcomes.add(ordain.check(path, certify=False).status)
        except ordain.InputError as error:
            assert error.position.line > 0
            outcomes.add("refused")
    assert outcomes == {"proved", "violated", "refused"}


@settings(max_examples=4)
@given(traces(names=3, length=30))
def test_lines_that_recur_are_read_as_the_first_time(build, lines):
    trace = build(lines * 150)
    assert list(ordain.Trace.from_jsonl(trace.to_jsonl())._data) == list(trace._data)


LOOP = [
    {
        "kind": "op",
        "name": "a::b",
        "stream": "s",
        "reads": [],
        "writes": ["x", {"buffer": "y", "value": "v"}],
    },
    {"kind": "record", "stream": "s", "event": "e", "source": {"file": "c:/f.py", "line": 3}},
    {"kind": "wait", "stream": "t", "event": "e"},
    {"kind": "op", "name": "use", "stream": "t"},
    {"kind": "free", "stream": "t", "buffer": "z", "name": "drop"},
]


@pytest.mark.parametrize(
    "varied",
    [
        lambda line, k: line,
        lambda line, k: line | {"meta": k},
        lambda line, k: {"meta": [None, 0, {"at": f"t:{k}"}][k % 3]} | line if k % 7 else line,
        lambda line, k: line | {"name": f"k:{k}"} if line["kind"] == "op" else line,
    ],
)
def test_lines_that_differ_in_name_or_meta_are_read_in_batches(build, monkeypatch, varied):
    monkeypatch.setattr(jsonl, "_BATCH", 50)
    lines = [varied(line, k) for k, line in enumerate(LOOP * 100)]
    lines.append({"kind": "op", "name": "last", "stream": "t", "inputs": [lines[-2]["name"]]})
    text = "\n".join(map(json.dumps, [{"kind": "trace"}, *lines]))
    with mock.patch.object(
        TraceBuilder, "repeat_all", autospec=True, side_effect=TraceBuilder.repeat_all
    ) as batch:
        read, built = ordain.Trace.from_jsonl(text), build(lines)
    assert batch.call_count == 9
    assert list(read._data) == list(built._data) and list(read) == list(built)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('"name": "k", "stream": "t", "stream": "s"', "'stream' appears twice"),
        ('"name": "j", "name": "k", "stream": "s"', "'name' appears twice"),
        ('"name": "\\u003A", "stream": "s", "stream": "s"', "'stream' appears twice"),
        ('"name": "k", "stream": "s", "meta": 1, "meta": null', "'meta' appears twice"),
        ('"name": "k", "stream": "s", "writes": ["x"], "writes": []', "'writes' appears twice"),
        ('"name": 3, "stream": "s"', "expected str, got int in name"),
        ('"stream": "s"', "'name' is missing"),
        ('"name": "k", "stream": "s", "meta": [1', "not JSON"),
        ('"name": "k", "stream": "s", "meta": "\udcff"', "not UTF-8"),
        ('"name": "k", "stream": "s", "inputs": ["k0", "no"]', "names no earlier op"),
    ],
    ids=ascii,
)
def test_a_bad_line_among_repeats_is_an_error_with_its_number(tmp_path, monkeypatch, keys, message):
    monkeypatch.setattr(jsonl, "_BATCH", 50)
    lines = [json.dumps({"kind": "op", "name": f"k{k}", "stream": "s", "meta": k}) for k in range(200)]
    lines[119] = f'{{"kind": "op", {keys}}}'
    (path := tmp_path / "t.jsonl").write_bytes("\n".join(lines).encode(errors="surrogateescape"))
    with pytest.raises(ordain.InputError, match=message) as caught:
        ordain.check(path)
    assert caught.value.position.line == 120


@pytest.mark.parametrize(
    "line",
    [
        '{"kind": "op", "name": "a", "stream": "s", "stream": "t"}',
        '{"kind": "op", "name": "a", "stream": "s", "writes": ["x"], "writ\\u0065s": []}',
        '{"kind": "op", "name": "a\\u003a", "stream": "s", "stream": "t"}',
        '{"kind": "op", "name": "a", "stream": "s", "reads": [{"buffer": "x", "buffer": "y"}]}',
        '{"kind": "wait", "stream": "s", "event": "e", "event": "f"}',
    ],
)
def test_no_key_hides_another(line):
    with pytest.raises(ordain.InputError, match="appears twice"):
        ordain.Trace.from_jsonl(line)


def test_meta_may_repeat_a_key():
    line = '{"kind": "op", "name": "a::b", "stream": "s", "reads": [], "meta": {"k": 1, "k": 2}}'
    assert list(ordain.Trace.from_jsonl(line))[-1]["meta"] == {"k": 2}
