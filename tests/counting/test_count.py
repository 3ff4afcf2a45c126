import itertools
import math
import pickle
from importlib import import_module

import islpy as isl
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from ordain.engines.counting import count
from ordain.engines.counting.cones import count_points
from ordain.model.errors import UndecidedError

SIDE = range(-2, 7)


@st.composite
def constraint(draw, names):
    """Text that isl and Python read alike, once `=` is doubled."""
    chosen = draw(st.lists(st.sampled_from(names), min_size=1, max_size=3, unique=True))
    total = " + ".join(f"{draw(st.sampled_from([1, 1, -1, -1, 2, -2, 3]))}*{name}" for name in chosen)
    form = draw(st.sampled_from(["{} >= {}"] * 5 + ["{} = {}", "({}) % 2 = {} % 2", "({}) % 3 <= {} % 2"]))
    return form.format(total, f"({draw(st.integers(-3, 3))})")


@st.composite
def domains(draw):
    axes = "ijk"[: draw(st.integers(1, 3))]
    clause = st.lists(constraint([*axes, *axes, "N", "M"]), min_size=1, max_size=3).map(" and ".join)
    body = " or ".join(f"({part})" for part in draw(st.lists(clause, min_size=1, max_size=2)))
    ends = st.sampled_from(["N", "N", "M", "4"])
    box = " and ".join(f"{draw(st.integers(-2, 1))} <= {axis} < {draw(ends)}" for axis in axes)
    return axes, f"{box} and ({body})"


@settings(max_examples=80)
@given(domains())
def test_counts_equal_enumeration(domain):
    axes, body = domain
    formula = count(isl.Set(f"[N, M] -> {{ [{', '.join(axes)}] : {body} }}"))
    holds = eval(f"lambda N, M, {', '.join(axes)}: {body.replace(' = ', ' == ')}")
    for n, m in [(-1, 3), (0, 0), (1, 1), (2, 5), (3, -2), (4, 4), (5, 2), (6, 7), (7, 3)]:
        expected = sum(holds(n, m, *point) for point in itertools.product(SIDE, repeat=len(axes)))
        assert formula.subs({"N": n, "M": m}) == expected, (n, m)


@settings(max_examples=40)
@given(
    st.integers(1, 3).flatmap(
        lambda d: st.lists(st.tuples(*[st.integers(-40, 40)] * d), min_size=1, max_size=3)
    )
)
def test_cones_equal_enumeration(normals):
    axes = range(1, len(normals[0]) + 1)
    rows = [{0: 25, **dict(zip(axes, normal))} for normal in normals]
    rows += [{0: 4, axis: sign} for axis in axes for sign in (1, -1)]
    assert count_points(rows) == sum(
        all(25 + sum(a * x for a, x in zip(normal, point)) >= 0 for normal in normals)
        for point in itertools.product(range(-4, 5), repeat=len(axes))
    )


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("[N] -> { [i, j] : 0 <= j <= i < N }", "N*(N + 1)/2"),
        ("[N] -> { [t, i] : 0 <= i < N and 32t <= i < 32t + 32 }", "N"),
        ("[N] -> { [t, i] : 0 <= i < 32 and 0 <= 32t + i < N }", "N"),
        ("[N] -> { [a, b, i, j] : 0 <= j < i < N and a = floor(i/64) and b = floor(j/8) }", "N*(N - 1)/2"),
        ("[N] -> { [i] : 5 <= i < N }", "Piecewise((N - 5, N >= 6), (0, True))"),
        ("[N] -> { A[i] : 0 <= i < N; B[]; C[i] : i > 0 > i }", "N + 1"),
        ("[N] -> { [i] : i > 0 and N < 0 }", "0"),
        ("{ }", "0"),
    ],
)
def test_closed_forms(text, printed):
    assert str(count(isl.UnionSet(text), isl.Set("[N] -> { : N >= 1 }"))) == printed


def test_maps_count_pairs():
    text = "[N] -> { A[i] -> B[j] : 0 <= i < j < N }"
    for kind in (isl.BasicMap, isl.Map, isl.UnionMap):
        assert count(kind(text)).subs("N", 10**9) == math.comb(10**9, 2)


def test_large_coefficients_do_not_enumerate():
    a, b = 999_999_937, 1_000_000_007
    triangle = isl.Set(f"{{ [i, j] : i >= 0 and j >= 0 and {a}i + {b}j <= {a * b} }}")
    assert count(triangle) == (a + 1) * (b + 1) // 2 + 1  # half the rectangle; the diagonal has two points


def test_parameters_are_found_by_name_and_print_readably():
    formula = pickle.loads(pickle.dumps(count(isl.Set("[N] -> { [i] : 0 <= i < N and i % 3 = 1 }"))))
    assert all(symbol.is_integer for symbol in formula.free_symbols)
    for key in ("N", sympy.Symbol("N"), sympy.Symbol("N", integer=True), *formula.free_symbols):
        assert formula.subs({key: 11}) == 4
    assert sympy.sympify(str(formula), locals={"N": sympy.Integer(11)}) == 4


@pytest.mark.parametrize(
    "text",
    [
        "{ [i] }",
        "{ [i, i] }",
        "[N] -> { [i] : i >= N }",
        "{ [t, i] : 4t <= i < 4t + 4 }",
        "[N] -> { [i, j] : i, j >= 0 and 99991i + 99989j <= N }",
    ],
)
def test_says_when_it_cannot(text):
    with pytest.raises(UndecidedError):
        count(isl.Set(text))


def test_a_count_gives_up_when_isl_has_spent_its_steps(monkeypatch):
    monkeypatch.setattr(import_module("ordain.engines.counting.count"), "_EFFORT", 3000)
    cell = "(7919i + 104729j) % 1009 + floor((31i + 17j) / 1013)"
    cells = isl.Set(f"[N, M] -> {{ [x] : exists i, j : 0 <= i < N and 0 <= j < M and x = {cell} }}")
    with pytest.raises(UndecidedError, match="ran out of steps"):
        count(cells)
    assert count(isl.Set("{ [x] : 0 <= x < 5 }")) == 5
