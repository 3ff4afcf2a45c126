"""Carried counters, helpers, lists and names, against Python's own running of the same lines."""

import textwrap

import pytest

import ordain
from oracles.sources import parsed
from ordain.engines.smt.concrete import solutions
from ordain.model import terms

HEAD = "from ordain.lang import *\n"


def source(body, top=""):
    return (
        f"{HEAD}{top}\n@program\ndef f(N: size, D: size):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"
    )


def touched_by_python(text, **sizes):
    seen = []

    class Cells:
        def __getitem__(self, index):
            return index

    words = {"program": lambda f: f, "size": int, "buffer": lambda *_: Cells()}
    names = words | {"op": lambda name, reads: seen.append(reads[0])}
    exec(text.removeprefix(HEAD), names)
    names["f"](**sizes)
    return seen


def touched_in_the_model(text, **sizes):
    steps = []
    for s in parsed(text).specialise(sizes).statements:
        for index in solutions(s.domain, list(map(terms.Var, s.variables))):
            step = s.substitute(dict(zip(s.variables, index)))
            steps.append((step.time, step.accesses[0].index))
    return [index for _, index in sorted(steps)]


SEE = 'op("see", reads=[x[a, b]])'
ADVANCE = """def advance(slot, phase, depth=3):
    slot += 1
    if slot == depth:
        slot, phase = 0, phase ^ 1
    return slot, phase"""
BODIES = [
    f"for i in range(9 * N):\n    {SEE}\n    a = (a + 1) % 32\n    b ^= a == 0",
    f"for i in range(N):\n    {SEE}\n    if i % 3 == 1:\n        a += 1",
    f"for i in range(N):\n    {SEE}\n    if i >= D - 3:\n        a += 1\n    if i < D:\n        b += 2",
    f"for a, b in zip([N, 2], (D, 4, 5)):\n    {SEE}",
    f"for i in range(N):\n    {SEE}\n    a = (a + 1) % D\n    b ^= a == 0",
    f"for i in range(N):\n    a = (a + 1) % 3\n    b = b ^ (a == 0)\n    {SEE}",
    f"for i in range(2, N, 3):\n    {SEE}\n    a += 1\n    if a >= 4:\n        a = 0\n        b = 1 - b",
    f"for i in reversed(range(N)):\n    {SEE}\n    a += D\n    b = not b",
    f"for t in range(D):\n    for k in range(N):\n        {SEE}\n"
    "        a = (a + 1) % 3\n        b ^= a == 0",
    f"for t in range(N):\n    for k in range(2):\n        a = (a + 1) % 3\n    {SEE}\n    b -= 2",
    f"for i in range(N):\n    {SEE}\n    b = a\n    a = (a + 2) % 5",
    f"for i in range(N):\n    a, b = advance(a, b)\nfor i in range(D):\n    {SEE}\n    a, b = advance(a, b)",
    f"for a, b in enumerate(reversed(range(1, N, 2))):\n    {SEE}",
    f"for a, b in enumerate([3, N, D]):\n    {SEE}",
    "def see(k, scale=2):\n    for i in range(k):\n        op(f'see {i}', reads=[x[i * scale, a]])\n"
    "for i in range(N):\n    see(i)\n    a += 1",
]


@pytest.mark.parametrize("body", BODIES)
def test_the_cells_are_those_that_python_names(body):
    text = source(f"x = buffer(*(99, 99))\na, b = 0, 1\n{body}\n{SEE if 'enum' not in body else ''}", ADVANCE)
    for sizes in ({"N": n, "D": d} for n in (1, 2, 7, 12) for d in (1, 2, 5)):
        assert touched_in_the_model(text, **sizes) == touched_by_python(text, **sizes)


@pytest.mark.parametrize(
    "update",
    [
        "a = 2 * a + 1",
        "a += i",
        "a += 2 if i == 100 else 1",
        "a += 2 if i == 10000 else 1",
        "a = (a + 1) % 3 if i < 40 else 0",
        "a += x[i, 0]",
    ],
)
def test_a_counter_with_no_closed_form_is_refused(update):
    with pytest.raises(ordain.InputError, match="changes from one iteration"):
        parsed(source(f"x = buffer(N, N)\na, b = 0, 0\nfor i in range(N):\n    {SEE}\n    {update}"))


PIPELINE = """
    streams, done = [stream() for _ in range(2)], [event(), event()]
    tiles = [buffer(N) for _ in range(2)]
    for k, s in enumerate(streams):
        run(s, tiles[k], NAME)
        with s:
            record(done[k])
    with streams[0]:
        wait(done[-1])
    run(streams[0], tiles[-1], f"{NAME} again")
"""
RUN = 'NAME = "fill"\ndef run(on, cells, name):\n    with on:\n        op(name, writes=[cells])'


def test_helpers_and_lists(tmp_path):
    assert ordain.check(parsed(source(PIPELINE, RUN)))
    (tmp_path / "f.py").write_text(source(PIPELINE.replace("done[-1]", "done[0]"), RUN))
    verdict = ordain.check(tmp_path / "f.py")
    assert [(i.stage, i.line, i.calls) for i in verdict.findings[0].instances] == [
        ("fill", 5, (("run", 12),)),
        ("fill again", 5, (("run", 17),)),
    ]
    assert verdict.to_json()["findings"][0]["instances"][0]["calls"] == [{"function": "run", "line": 12}]
    assert verdict.findings[0].suggestion
    for prune in (False, True):
        repair = ordain.fix(tmp_path / "f.py", prune=prune)
        assert repair and repair.text.count("run(") == 3


BOTH = f"{RUN}\ndef both(x, s, t):\n    run(s, x, 'a')\n    run(t, x, 'b')"


@pytest.mark.parametrize(
    ("body", "helpers", "words"),
    [
        ("both(x, s, t)", BOTH, "the helper called at line"),
        ("for on in [s, t]:\n    with on:\n        op('k', writes=[x])", "", "the loop over a list"),
        ("e = event()\nearly(e)", "def early(e):\n    synchronize(e)", "before any record"),
    ],
)
def test_fix_does_not_edit_a_line_that_is_several_statements(tmp_path, body, helpers, words):
    (tmp_path / "f.py").write_text(source(f"x, s, t = buffer(N), stream(), stream()\n{body}", helpers))
    assert words in ordain.fix(tmp_path / "f.py").reason


def test_a_function_that_calls_itself():
    with pytest.raises(ordain.InputError, match="calls itself"):
        parsed(source("go()", "def go():\n    op('k')\n    go()"))


def test_the_package_under_another_name():
    text = (
        "import ordain as o\n@o.program\ndef f(N: o.size):\n    x = o.buffer(N)\n    o.op('k', reads=[x[N]])"
    )
    assert ordain.check(parsed(text)).findings[0].rule == "out_of_bounds"
    assert ordain.buffer is ordain.lang.buffer


def test_a_comment_allows_one_rule_on_one_line():
    body = "x = buffer(N)\nfor i in parallel(N):\n    op('a', writes=[x[0]])  # ordain: allow race"
    body += "\nop('b', reads=[x[N]])"
    verdict = ordain.check(parsed(source(body)))
    assert [finding.rule for finding in verdict.findings] == ["out_of_bounds"] and verdict.certified
    assert verdict.assumptions == ("line 7: a comment allows race",)
    assert ordain.check(parsed(source(body + "  # ordain: allow out_of_bounds")))
    with pytest.raises(ordain.InputError, match="no rule 'rase'"):
        ordain.check(parsed(source(body.replace("race", "rase"))))


USE = "def use(src):\n    op('use', reads=[src])"
LATE = "x, s, t = buffer(2), stream(), stream()\nwith s:\n    {}\n"
LATE += "with t:\n    wait(s)\n    x[0] = 0\nwith s:\n    {}"


@pytest.mark.parametrize(
    ("first", "then", "helpers", "status"),
    [
        ("c = x[0]", "use(c)", USE, "violated"),
        ("c = x[0]", "use(src=c)", USE, "violated"),
        ("c, d = x[0], x[1]", "for e in (c, d): op('use', reads=[e])", "", "violated"),
        ("c = x[0]; ins = [c]", "op('use', reads=ins + [x[1]])", "", "violated"),
        ("c = x[0]; ins = [x[1]] + [c]", "op('use', reads=[ins[1]])", "", "violated"),
        ("c = x[0]; d = c + 1", "op('use', reads=[d])", "", "proved"),
        ("src = x[0]", "use(x[1]); x[1] = src", USE, "proved"),
    ],
)
def test_a_cell_is_named_where_it_reaches_an_op_and_is_loaded_elsewhere(first, then, helpers, status):
    assert ordain.check(parsed(source(LATE.format(first, then), helpers))).status == status


@pytest.mark.parametrize(
    ("body", "helpers", "status"),
    [
        ("for i in parallel(N):\n    x[i] = f(x[i + 1])", "def f(v):\n    return 0", "violated"),
        ("def f(v):\n    return 0\nfor i in parallel(N):\n    x[i] = f(x[i + 1])", "", "violated"),
        (
            "f = g\nfor i in parallel(N):\n    x[f(x[i]) % 2] = 0",
            "def f(v):\n    return 0\ng = int",
            "unknown",
        ),
        (
            "k = 0\ndef at():\n    return x[k]\nfor i in parallel(N):\n"
            "    op('w', writes=[at() for k in [i]])",
            "",
            "violated",
        ),
        ("l = [buffer(), buffer()]\nop('r', reads=l[:N])", "", "proved"),
        (
            "l = [buffer(), buffer()]\nfor i in parallel(2):\n    op('w', writes=l[: i - 1 if i < 1 else 1])",
            "",
            "violated",
        ),
        (
            "for i in range(N + 5):\n    put(x, i)",
            "def put(x, i):\n    if i >= len(x):\n        return\n    x[i] = 0",
            "proved",
        ),
        ("l = [buffer(), buffer()]\nop('r', reads=l + [x], writes=[b[()] for b in l])", "", "proved"),
        ("side(x)\nside(x)", "def side(x):\n    s = stream()\n    with s:\n        x[0] = 0", "violated"),
    ],
)
def test_helpers_and_lists_mean_what_they_do_in_python(body, helpers, status):
    assert ordain.check(parsed(source(f"x = buffer(N + 1)\n{body}", helpers))).status == status


@pytest.mark.parametrize(
    ("body", "helpers", "words"),
    [
        ("l = [buffer(N), buffer(N)]\nl[1] = l[0]", "", "a list cannot be changed"),
        ("x[1] = bump(x)", "def bump(c):\n    c[0] += 1\n    return c[0]", "`bump` writes `x`"),
        ("def f():\n    x[0] = 0\nfor i in range(N):\n    f()\n    def f():\n        x[1] = 0", "", "`f`"),
    ],
)
def test_what_would_be_misread_is_refused(body, helpers, words):
    with pytest.raises(ordain.InputError, match=words):
        parsed(source(f"x = buffer(2)\n{body}", helpers))


def test_a_helper_does_not_see_the_constants_of_another_scope(tmp_path):
    program = textwrap.indent("@program\ndef p(N: size):\n    put(N)", "    ")
    (tmp_path / "f.py").write_text(f"K = 0\ndef put(n):\n    op(f'{{K}}')\ndef make():\n    K = 1\n{program}")
    with pytest.raises(ordain.InputError, match="`K` is also set"):
        ordain.check(tmp_path / "f.py")


def test_buffers_that_trade_places():
    body = """
        a, b, c, k = buffer(N), buffer(N), buffer(1), 0
        p, q, r = a, b, c
        for i in range(N):
            op("step", writes=[p[0]], reads=[q[k if i == 7 else 0]])
            p, q, r = q, r, p
            k += 1
        op("last", reads=[p[1 if N > 9 else 0]])
    """
    findings = ordain.check(parsed(source(body))).findings
    assert [(f.element.buffer, f.params["N"]) for f in findings] == [("c", 8), ("c", 11)]


def test_a_helper_that_nothing_calls_is_no_unmarked_program(tmp_path):
    (tmp_path / "f.py").write_text(source("x = buffer(N)\nx[0] = 0", USE))
    assert ordain.check(tmp_path / "f.py")
