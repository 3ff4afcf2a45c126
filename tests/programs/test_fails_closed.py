"""What the reader of programs says aloud: negative bounds, rebound words, unmarked programs, empty proofs."""

import codecs
import re

import pytest

import ordain
from oracles.sources import STREAM_CASES, parsed, program_text
from ordain.lang import buffer, op, program, size

HAND_OVER = """
a, b, x = stream(), stream(), buffer(N + 2)
with a:
    op("fill", writes=[x[{}]])
with b:
    wait(a)
    op("use", reads=[x])
"""
PLAIN = program_text("x = buffer(N)\nop('w', writes=[x])")


def notes(body, params="N: size", **options):
    return ordain.check(parsed(program_text(body, params)), **options).assumptions


@pytest.mark.parametrize(
    "cells", ["1:-1", "-1:", "-9:", ":-N", "-2::-1", "1:N - 3", "-2 * N - 1:", "N:-1:-1"]
)
def test_pruning_keeps_the_wait_that_a_negative_bound_needs(written, cells):
    repair = ordain.fix(written(HAND_OVER.format(cells)), prune=True)
    assert repair and "wait(a)" in repair.text


def test_a_computed_bound_that_may_be_negative_is_named_and_stops_pruning(written):
    path = written(HAND_OVER.format("0:2 - N - 1 - 1"))
    assert any("line 6" in note and "may be negative" in note for note in ordain.check(path).assumptions)
    repair = ordain.fix(path, prune=True)
    assert "wait(a)" in repair.text and "no wait was removed" in repair.reason


def test_a_bound_is_named_only_where_it_can_be_negative():
    body = "x = buffer(N + 1)\nfor i in range(N):\n    if i >= {}:\n        op('w', writes=[x[:i - 1]])"
    assert not notes(body.format(1))
    assert "`i - 1` may be negative" in notes(body.format(0))[0]
    assert not notes("x = buffer(N)\nop('w', writes=[x[:N - 2]])", defines={"N": 5})


@pytest.mark.parametrize(
    ("body", "note"),
    [
        ("for i in range(N, 0):\n    op('w', writes=[x[i]])", "line 6: w runs at no size"),
        ("if N < 1:\n    synchronize()", "line 6: synchronize runs at no size"),
        ("if N * N < N:\n    op('w', writes=[x])", "line 6: w runs at no size"),
        ("op('w', writes=[x[N:N]])", "line 5: w writes no cell of x at any size"),
        ("op('w', writes=[x[N - 1:-1:-1]])", "line 5: w writes no cell of x at any size"),
        ("op('w', reads=[x, x[1:1]])", "line 5: w has an access that reads no cell of x at any size"),
        ("op('w', reads=[x[N * N:N * N]])", "line 5: w reads no cell of x at any size"),
        ("pass", "there are no statements"),
    ],
)
def test_the_verdict_names_what_never_happens(body, note):
    assert notes(f"x = buffer(N)\n{body}") == (note,)


def test_what_happens_only_at_large_sizes_is_not_named():
    body = "x = buffer(N)\nif N > 10**6:\n    op('w', writes=[x[10**6:]])"
    assert not notes(body)
    assert notes(body, defines={"N": 3}) == ("line 6: w runs at no size, given N=3",)


def test_an_empty_trace_is_unknown_and_an_empty_place_is_named():
    trace = ordain.Trace()
    assert trace.check().status == "unknown"
    trace.op("fill", "a", writes=[{"buffer": "x", "lower": [3], "upper": [3]}])
    assert "fill has an access that touches no cell of x" in trace.check().assumptions[0]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("def op(*args, **more): pass", ""),
        ("from mine import op", ""),
        ("from ordain_helpers import op", ""),
        ("op = free", ""),
        ("", "for op in (): pass"),
        ("", "def patch():\n    global buffer"),
        ("import ordain.lang as lang\nlang.op = print", ""),
        ("size = int", ""),
        ("program = lambda function: function", ""),
    ],
)
def test_a_rebound_word_is_an_error(before, after):
    with pytest.raises(ordain.InputError, match="is rebound at line"):
        parsed(PLAIN.replace("@program", f"{before}\n@program") + after)


def test_a_word_rebound_inside_or_around_a_live_program_is_an_error():
    with pytest.raises(ordain.InputError, match="rebound in this program"):
        parsed(program_text("x = buffer(N)\nop = 0.5\nop('w', writes=[x])"))

    def around(op):
        @program
        def inner(N: size):
            x = buffer(N)
            op("w", writes=[x])

        return inner

    assert ordain.check(around(op))
    with pytest.raises(ordain.InputError, match="rebound"):
        ordain.check(around(print))


def test_a_word_that_is_not_used_as_one_may_be_a_variable():
    body = "x, free, stream = buffer(N), event(), stream()\nwith stream:\n    record(free)"
    main = "for program in ():\n    size = [op(1) for op in ()]\n"
    assert ordain.check(parsed(program_text(body) + main))


@pytest.mark.parametrize(
    "other",
    [
        "def q(N: size):\n    x = buffer(N)",
        "mark = program\n@mark\ndef q(N: size):\n    x = buffer(N)",
        "from elsewhere import q\nq = program(q)",
        "class K:\n    def q(N: size):\n        op('w')",
        "x = buffer(3)",
    ],
)
def test_a_program_that_is_not_marked_is_an_error(tmp_path, other):
    (path := tmp_path / "p.py").write_text(PLAIN + other)
    with pytest.raises(ordain.InputError, match="@program"):
        ordain.check(path)
    assert ordain.check(f"{path}::p")


def test_code_that_is_not_read_is_listed():
    text = PLAIN.replace("@program", "from numpy import *\n@program\n@unroll(4)")
    first, second = ordain.check(parsed(text)).assumptions
    assert "from numpy import *" in first and "@unroll" in second
    (note,) = ordain.check(parsed(PLAIN.replace("@program", "globals()['H'] = 3\n@program"))).assumptions
    assert "`globals`" in note


@pytest.mark.parametrize("change", ["both[0] = x[0]", "both += [x]", "both = both * 2"])
def test_a_list_is_not_mistaken_for_its_cells(change):
    with pytest.raises(ordain.InputError, match="list"):
        parsed(program_text(f"x, y = buffer(N), buffer(N)\nboth = [x, y]\n{change}"))


@pytest.mark.parametrize("around", ["K = [0]\nL = K\nL[0] = 1", "K = [0]\nshuffle(K)", "K = L = [0]"])
def test_a_list_that_other_code_may_change_is_no_constant(around):
    with pytest.raises(ordain.InputError, match="make it a tuple"):
        parsed(f"{around}\n" + program_text("x = buffer(N)\nx[K[0]] = 1"))


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", ["p.py", "t.jsonl"])
def test_fix_keeps_the_encoding_and_every_line(tmp_path, mark, encoding, ending, name):
    steps = "".join(f'{{"kind": "op", "name": "größe", "stream": "{s}", "writes": ["x"]}}\n' for s in "ab")
    text = "# größe\n" + (STREAM_CASES / "double_buffer_faulty.py").read_text() if name == "p.py" else steps
    text = text.replace("\n", ending).removesuffix(ending) + "\n"
    (tmp_path / name).write_bytes(mark + text.encode(encoding))
    assert ordain.fix(tmp_path / name, output=tmp_path / f"out_{name}")
    data = (tmp_path / f"out_{name}").read_bytes()
    assert data.startswith(mark)
    old, new = (re.findall(r"[^\r\n]*(?:\r\n?|\n)", t) for t in (text, data[len(mark) :].decode(encoding)))
    assert [line for line in new if line in old] == old
    assert all(line.endswith(ending) for line in new if line not in old) and len(new) > len(old)


def test_an_uncertified_proof_says_why(monkeypatch):
    path = STREAM_CASES / "double_buffer_fixed.py"
    assert "uncertified" not in ordain.check(path).to_json()
    assert "asked for" in ordain.check(path, certify=False).to_json()["uncertified"]
    monkeypatch.setattr("ordain.analyses.certify.review._SECONDS", 0)
    verdict = ordain.check(path)
    assert verdict and "Z3 ran out of time" in verdict.uncertified


@pytest.mark.parametrize(
    ("call", "named"),
    [
        ("f(x[0])", "f"),
        ("f(scale=x[0, 1:])", "f"),
        ("lib.mix([x[0], x[0, 0]])", "lib.mix"),
        ("atomic_add(x[0, 0], 1)", "atomic_add"),
        ("torch.relu_(x[0, 0])", "torch.relu_"),
        ("f(x[0, 0], inplace=False)", None),
        ("sum(x[0])", None),
        ("f(x[0]) if N < 1 else 0", None),
    ],
)
def test_a_call_that_could_write_its_argument_is_named(call, named):
    trusted = f"line 5: `{named}` is taken to only read its arguments, and to return a value of its own"
    found = notes(f"x, y = buffer(N, 2), buffer(N)\ny[0] = {call}")
    assert [note for note in found if "is taken to" in note] == [trusted] * bool(named)


@pytest.mark.parametrize("keyword", ["out=x", "inplace=True", "inplace=N > 1", "**x"])
def test_a_call_that_asks_to_write_is_an_error(keyword):
    with pytest.raises(ordain.InputError, match="only reads its arguments"):
        notes(f"x, y = buffer(N), buffer(N)\ny[0] = f(x, {keyword})")


def test_a_trace_that_touches_no_memory_says_so():
    trace = ordain.Trace()
    trace.op("fill", "a")
    assert trace.check().assumptions == ("no step touches any memory",)
