"""Products and quotients of unknowns, against trying every value."""

import itertools
import random
from contextlib import suppress

import pytest

from ordain.engines.smt.linearisation import Linearisation
from ordain.engines.smt.solver import new_context
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.terms import Var, add, conj, eq, le, lt, mul, negate

RANGES = {"n": range(1, 5), "s": range(1, 4), "x": range(-3, 4), "y": range(4)}
n, s, x, y = map(Var, RANGES)


def term(source, depth):
    if not depth:
        return source.choice((n, s, x, y, 2, -3))
    a, b = term(source, depth - 1), term(source, source.randrange(depth))
    op = source.choice(("+", "-", "*", "*", "//", "%", "min", "max"))
    divisor = source.choice((n, s, add(n, 1), mul(n, s), terms.sub(0, s), 2, 3, -2))
    return terms.BUILD[op](a, divisor if op in ("//", "%") else b)


@pytest.mark.parametrize("seed", range(4))
def test_random_formulas(seed):
    source, context, decided = random.Random(seed), new_context(), []
    box = conj(
        *(conj(le(values[0], Var(name)), le(Var(name), values[-1])) for name, values in RANGES.items())
    )
    points = [dict(zip(RANGES, values)) for values in itertools.product(*RANGES.values())]
    for _ in range(25):
        tests = (source.choice((eq, le, lt))(term(source, 3), term(source, 2)) for _ in range(3))
        formula = conj(*tests)
        sums = [point["n"] + point["s"] for point in points if terms.substitute(formula, point)]
        problem = Linearisation(context, conj(box, formula), ("n", "s"))
        assert not (problem.refuted() and sums), terms.show(formula)
        with suppress(UndecidedError):
            least = problem.least([("n", "s")])
            if not problem.exhausted:
                assert (least and least["n"] + least["s"]) == min(sums, default=None), terms.show(formula)
                decided.append(bool(sums))
    assert len(decided) >= 22 and len(set(decided)) == 2


@pytest.mark.parametrize("stride", [s, add(s, 1), mul(s, n), add(mul(2, s), n)])
def test_rows_a_stride_apart_never_meet(stride):
    def cell(row, column):
        return add(mul(row, stride), column), conj(le(0, column), lt(column, stride))

    (a, first), (b, second) = cell(x, y), cell(Var("u"), Var("v"))
    meet = conj(le(1, s), le(1, n), first, eq(a, b), negate(eq(x, Var("u"))))
    assert Linearisation(new_context(), conj(meet, second), ("n", "s")).refuted()
    assert Linearisation(new_context(), meet, ("n", "s")).example()
