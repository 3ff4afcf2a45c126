import itertools
import pickle

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from oracles.regions import cells
from ordain import InputError, Region, UndecidedError

N, M = sympy.symbols("N M", integer=True, positive=True)
K = sympy.Symbol("K")

starts = st.sampled_from([0, 1, K, N // 2, N - 1, K % 3])
stops = st.sampled_from(
    [4, N, N + 1, K + 2, sympy.Min(N, 4), 2 * N, sympy.Piecewise((3, N / 2 > 1), (K, True))]
)
boxes = st.tuples(st.tuples(starts, starts), st.tuples(stops, stops))


def at(values, corners):
    return [[int(sympy.sympify(x).subs(values)) for x in corner] for corner in corners]


def is_box(points):
    return len(points) == np.prod([max(axis) - min(axis) + 1 for axis in zip(*points)]) or not points


@settings(max_examples=25)
@given(boxes, boxes)
def test_symbolic_answers_hold_at_each_size(first, second):
    a, b = Region.box(*first), Region.box(*second)
    rest = a - b
    size, hull, parts = sympy.sympify(rest.size), rest.bounds(), list(rest.boxes())
    overlap, subset, merge = a.overlap_condition(b), a.subset_condition(b), a.merge_condition(b)
    for n, k in [(1, -1), (1, 1), (2, 0), (3, 5), (4, 2), (7, 3)]:
        values = {N: n, K: k}
        x, y = (set(cells([at(values, corners)])) for corners in (first, second))
        assert size.subs(values) == len(x - y)
        assert sorted(cells(at(values, (part.lower, part.upper)) for part in parts)) == sorted(x - y)
        assert sorted(cells((part.lower, part.upper) for part in rest.subs(values).boxes())) == sorted(x - y)
        around = itertools.product(*(range(min(axis), max(axis) + 1) for axis in zip(*(x - y))))
        assert cells([at(values, (hull.lower, hull.upper))]) == (list(around) if x - y else [])
        assert [bool(c.subs(values)) for c in (overlap, subset, merge)] == [
            bool(x & y),
            x <= y,
            is_box(x | y),
        ]


def test_answers_use_the_callers_symbols_and_their_assumptions():
    assert Region.full((N, M)).size == N * M
    assert Region.full((K,)).size == sympy.Piecewise((K, K >= 1), (0, True))
    assert (0,) in Region.full((N,)) and (0,) not in Region.full((K,)) and (N - 1,) in Region.full((N,))
    left, right = Region.box((0, 0), (N, 4)), Region.box((M, 0), (M + 3, 4))
    assert left.overlap_condition(right) == (N >= M + 1)
    assert left.merge_condition(right, 0) == (N >= M)
    assert left.merge_axis(right) is None and left.merge_axis(right.subs({M: N})) == 0
    assert (left & right).upper == (sympy.Min(N, M + 3), 4)
    assert repr(left | right.subs({"M": N})) == "Region([0:N + 3, 0:4])"


@pytest.mark.parametrize(
    "names", [("größe", "grüße"), ("min", "min_"), ("i0", "e0"), ("a b", "a.b"), ("}", "1")]
)
def test_symbols_may_have_any_name(names):
    a, b = (sympy.Symbol(name, positive=True, integer=True) for name in names)
    first, second = Region.full((a,)), Region.full((b,))
    assert first != second and first.subset_condition(second) == (b >= a)
    assert Region.from_isl(first.isl) == first
    assert pickle.loads(pickle.dumps(second - first)).subs({a: 2, b: 5}) == Region.box([2], [5])


def test_dummies_of_one_name_differ():
    assert Region.full([sympy.Dummy("n")]) != Region.full([sympy.Dummy("n")])


def test_symbolic_layouts():
    rows = Region.box((1, 0), (N, 4))
    assert rows.reshape((N, 4), (4 * N,)) == Region.box((4,), (4 * N,))
    assert rows.reshape((N, 4), (1, N, 2, 2)) == Region.box((0, 1, 0, 0), (1, N, 2, 2))
    assert rows.flip((N, 4), 0).transpose((1, 0)) == Region.full((4, N - 1))
    assert rows.slice((N, 4), np.s_[1::2, -1]) == Region.full((N // 2,))
    assert rows.slice((N, 4), np.s_[:-3:-1]).subs({N: 2}) == Region.full((1, 4))
    assert rows.broadcast((N, 4), (M, N, 4)).size == 4 * M * (N - 1)
    assert rows.image("[N] -> { [i, j] -> [N - i] }") == rows.slice((N, 4), np.s_[:, 0])
    assert rows.coordinates(6) == (2, 2) and rows.flat_index((N - 1, 3)) == 4 * N - 5
    assert rows.cut({1: [1]}) == [Region.box((1, 0), (N, 1)), Region.box((1, 1), (N, 4))]


def test_products_are_exact_or_undecided():
    chunk, following = Region.box([N * M], [(N + 1) * M]), Region.box([(N + 1) * M], [(N + 2) * M])
    assert chunk.size == M and (chunk & following).is_empty and chunk != following
    assert chunk.merge_axis(following) == 0
    assert Region.full((N, M)).reshape((N, M), (N * M,)) == Region.full((N * M,))
    with pytest.raises(UndecidedError, match=r"M\*N"):
        assert Region.full([N]) <= Region.full([N * M])
    with pytest.raises(UndecidedError, match="symbol"):
        Region.full((1, 1)).reshape((N, M), (N * M,))


def test_a_triangle_has_a_size_but_no_list_of_boxes():
    triangle = Region.from_isl("[N] -> { [i, j] : 0 <= j <= i < N }") & Region.full((N, N))
    assert triangle.size == N * (N + 1) / 2
    assert len(triangle.subs({"N": 3}).boxes()) == 3
    with pytest.raises(UndecidedError, match="subs"):
        list(triangle.boxes())


@pytest.mark.parametrize(
    "bound", [N / 2, sympy.sqrt(N), N + 0.5, 1 / N, N > 1, sympy.Rational(1, 2), sympy.oo]
)
def test_bounds_are_integers(bound):
    with pytest.raises(InputError, match="integer"):
        Region.full([bound])
