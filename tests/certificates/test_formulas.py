"""The text and the Z3 formulas mean what Python's arithmetic means."""

import itertools
import operator
from pathlib import Path

import pytest
import z3
from hypothesis import given, settings
from hypothesis import strategies as st

import ordain
from oracles.programs import execute, happens_before
from ordain.engines.smt.concrete import solutions
from ordain.engines.smt.quantifiers import Grounding
from ordain.engines.smt.smtlib import script
from ordain.engines.smt.solver import Solver
from ordain.model import terms
from ordain.model.terms import Op, Var, conj, eq, le

STREAMS = Path(__file__).parent.parent / "cases" / "streams"
A, B, OUT = Var("a"), Var("b"), Var("out")
SOLVER = Solver()
PYTHON = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod,
    "min": min, "max": max,
}  # fmt: skip
small = st.integers(-4, 4)
expressions = st.recursive(
    st.sampled_from([A, B]) | small,
    lambda parts: st.builds(Op, st.sampled_from(list(PYTHON)), st.tuples(parts, parts)),
    max_leaves=7,
)


def value(term, a, b):
    if isinstance(term, Op):
        return PYTHON[term.op](*(value(arg, a, b) for arg in term.args))
    return {A: a, B: b}.get(term, term)


@settings(max_examples=150)
@given(expressions, small, small, st.booleans())
def test_a_script_allows_the_value_that_python_computes_and_no_other(term, a, b, quantified):
    try:
        expected = value(term, a, b)
    except ZeroDivisionError:
        return
    formula = conj(eq(A, a), eq(B, b), eq(OUT, term))
    if quantified:
        formula = terms.exists(A, B, formula)
    assert SOLVER.solve(script([formula], thorough=True))["out"] == expected
    assert SOLVER.solve(script([formula, terms.negate(eq(OUT, expected))])) is None


def test_the_lemmas_exclude_no_small_integers():
    c = Var("c")
    products = [terms.mul(A, B), terms.mul(A, A), terms.mul(c, B), terms.mul(terms.mul(A, B), c)]
    written = script([le(terms.mod(product, 3), 2) for product in products], thorough=True)
    solver = z3.SimpleSolver()
    solver.from_string("".join(f"(declare-const {name} Int)" for name in written.constants) + written.body)
    assert written.lemmas
    for point in itertools.product((-3, -1, 0, 1, 2), repeat=3):
        assert (
            solver.check(*(z3.Int(name) == n for name, n in zip(written.symbols.values(), point))) == z3.sat
        )


def test_one_claim_of_existence_may_be_met_in_two_ways():
    v = Var("v.0")
    both = conj(*(terms.exists(v, eq(v, n)) for n in (1, 2)))
    assert SOLVER.solve(script([Grounding(None).ground(both)])) is not None


@given(small, small, small.filter(bool), small.filter(bool), small)
def test_solutions_are_those_of_enumeration(low, high, rate, step, offset):
    bounds = conj(le(low, terms.mul(rate, A)), terms.lt(terms.mul(rate, A), high + 6), le(A, B), le(B, 3))
    formula = conj(bounds, eq(terms.mod(terms.sub(offset, B), step), 0))
    expected = [
        (a, b)
        for a, b in itertools.product(range(-12, 12), repeat=2)
        if low <= rate * a < high + 6 and a <= b <= 3 and (offset - b) % step == 0
    ]
    assert list(solutions(formula, [A, B])) == expected


def true_at(formula, values):
    solver = z3.Solver()
    solver.add(formula, *((z3.Bool if v is True else z3.Int)(name) == v for name, v in values.items()))
    return solver.check() == z3.sat


def test_to_z3_gives_happens_before():
    path, sizes = STREAMS / "double_buffer_fixed.py", {"N": 4, "M": 1}
    formula = ordain.query(path, 'hb & product(stage("load", "gemm"), stage("load", "gemm"))').to_z3()
    steps = execute(path.read_text(), sizes)
    before = happens_before(steps)
    for (j, a), (k, b) in itertools.product(enumerate(steps), repeat=2):
        if a.kind == b.kind == "op":
            pair = {f"x.{a.name}": True, "x.0": a.index[0], f"y.{b.name}": True, "y.0": b.index[0]}
            assert true_at(formula, sizes | pair) == bool(before[k] >> j & 1)


def test_to_z3_keeps_products_and_pythons_remainder(tmp_path):
    source = (
        "from ordain.lang import *\n@program\ndef f(k: int):\n    a = buffer(9)\n    for i in range(5):\n"
    )
    (tmp_path / "f.py").write_text(source + "        a[i % k + 10 * (i // k) + i // -2] = 0\n")
    formula = ordain.query(tmp_path / "f.py", "writes").to_z3()
    for i, k in itertools.product(range(5), (-3, 2)):
        cell = i % k + 10 * (i // k) + i // -2
        assert [c for c in (cell - 1, cell, cell + 1) if true_at(formula, {"k": k, "x.0": i, "y.0": c})] == [
            cell
        ]


def test_to_z3_of_an_empty_relation_is_unsatisfiable():
    for text in ("conflict \\ hb", "allocs"):
        assert not true_at(ordain.query(STREAMS / "double_buffer_fixed.py", text).to_z3(), {})


def test_to_z3_refuses_what_depends_on_data(tmp_path):
    (tmp_path / "f.py").write_text(
        "from ordain.lang import *\n@program\ndef f():\n    a = buffer(9)\n    a[a[0]] = 0\n"
    )
    with pytest.raises(ordain.UndecidedError, match="depends on data"):
        ordain.query(tmp_path / "f.py", "writes").to_z3()
