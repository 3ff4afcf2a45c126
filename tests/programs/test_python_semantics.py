"""Places where Python's meaning is easy to get wrong."""

import re

import islpy as isl
import pytest

import ordain
from oracles.sources import parsed, program_text

HANDED_OVER = """
    ping, pong, a, b, e = buffer(2), buffer(2), stream(), stream(), event()
    with a:
        chosen = {}
        record(e)
        op("read", reads=[chosen])
    with b:
        wait(e)
        op("write", writes=[pong])
"""


def judged(body, params="N: size"):
    return ordain.check(parsed(program_text(body, params)), certify=False)


@pytest.mark.parametrize(
    ("cells", "when"),
    [
        ("pong[0]", ""),
        ("ping if N < 3 else pong", "N >= 3"),
        ("(ping if N < 3 else pong)[1:]", "N >= 3"),
        ("[ping] if N < 3 else [ping, pong]", "N >= 3"),
        ("(ping, pong)[N % 2]", "N % 2 == 1"),
    ],
)
def test_cells_that_an_op_is_given_by_name_are_touched_by_the_op(cells, when):
    (finding,) = judged(HANDED_OVER.format(cells)).findings
    assert ([instance.stage for instance in finding.instances], finding.when) == (["read", "write"], when)


@pytest.mark.parametrize("test", ["x[0] % 1 == 0", "not x[0] % 1", "2 * x[0] - 1", "N and 2 * x[0] - 1"])
def test_data_need_not_be_integers(test):
    assert judged(f"x = buffer(1)\nif {test}:\n    pass\nelse:\n    x[1] = 0").status == "unknown"


@pytest.mark.parametrize(
    "index",
    [
        *(
            "k & 3",
            "7 & k",
            "k ^ 1",
            "k >> 1",
            "k << 2",
            "(6 | 1) ^ 2",
            "divmod(k, 3)[-1]",
            "(4, 2, 9)[k % 3]",
        ),
        *("k and 5", "k or 7", "(k > 0) + (k > -2)", "len((1, 2)) * k", "2 ** 3 - k"),
    ],
)
def test_an_index_is_what_python_computes(index):
    program = parsed(program_text(f"x = buffer(1)\nx[{index}] = 0", "k: int"))
    cells = ordain.query(program, "range(writes)").isl
    for k in range(-4, 5):
        at_k = cells.intersect_params(isl.Set(f"[k] -> {{ : k = {k} }}")).project_out_all_params()
        assert at_k == isl.UnionSet(f"{{ x[{eval(index)}] }}")


def test_targets_are_assigned_left_to_right():
    assert str(judged("x, k = buffer(1), 0\nk, x[k] = 1, 5").findings[0].element) == "x[1]"


@pytest.mark.parametrize(
    "use",
    [
        "if i > 0:\n        t = x[i - 1]\n    else:\n        t = 0.0\n    y[i] = t",
        "t = min(max(x[i], 0), N - 1)\n    y[i] = x[t]",
        "late = i > 0 and x[i] > 0\n    if late:\n        y[i] = x[i - 1]",
        "new, old = (x, y) if i % 2 else (y, x)\n    new[i] += old[i]",
        "(n,) = x.shape\n    y[i] = x[min(n, len(y)) - 1]",
    ],
)
def test_natural_programs_are_proved(use):
    assert judged(f"x, y = buffer(N), buffer(N)\nfor i in parallel(N):\n    {use}")


def test_a_choice_of_buffers_writes_only_the_chosen_one():
    body = "x, y = buffer(), buffer()\nfor i in parallel(N):\n    (x if i % 2 else y)[()] = 1"
    assert [finding.when for finding in judged(body).findings] == ["N >= 3"]


@pytest.mark.parametrize(
    ("around", "index", "message"),
    [
        ("K = [0]\nK[0] = 1\n", "K[0]", "more than once"),
        ("K = [0]\nK.insert(0, 1)\n", "K[0]", "more than once"),
        ("K = 0\nclass K: pass\n", "K", "more than once"),
        ("K = 0\ndef make(K):\n", "K", "not an integer"),
        ("@program()\ndef other(): pass\n", "0", "plain @program"),
    ],
)
def test_what_surrounds_a_program_is_not_guessed(around, index, message):
    indent = " " * around.endswith(":\n")
    with pytest.raises(ordain.InputError, match=re.escape(message)):
        parsed(f"{around}{indent}@program\n{indent}def p():\n  x = buffer(1)\n  x[{index}] = 0\n")


def test_a_function_of_the_module_hides_the_builtin():
    program = parsed("def min(a, b): return b\n@program\ndef p():\n  x = buffer(1)\n  x[min(0, 1)] = 0\n")
    assert ordain.check(program).status == "violated"


def test_an_enclosing_function_hides_the_modules_constant():
    program = parsed("K = 0\ndef make():\n K = 1\n @program\n def p():\n  x = buffer(1)\n  x[K] = 0\n")
    assert ordain.check(program).status == "violated"


@pytest.mark.parametrize("value", ["0.5", "i / 2"])
def test_versions_that_differ_in_a_named_value_differ(value):
    def version(w):
        return parsed(program_text(f"x = buffer(N)\nfor i in range(N):\n    w = {w}\n    x[i] = w"))

    assert ordain.legal(version(value), version(value))
    assert not ordain.legal(version(value), version(f"3 * {value}"))


@pytest.mark.parametrize(
    "body",
    [
        "t = N\n" + "t = t + 1\n" * 2000,
        "t = 0.5\n" + "t = t * t\n" * 60,
        "t = (1,)\n" + "t = (t, t)\n" * 60,
        "p, q = buffer(), buffer()\na, b = p, q\n" + "if N > 2:\n    a, b = b, a\n" * 60,
    ],
    ids=["deep", "long", "lists", "cases"],
)
def test_values_that_grow_without_end_are_refused(body):
    with pytest.raises(ordain.InputError, match=r"limit|at most"):
        judged(body)
