"""Small questions about terms, which choose between exact ways of saying one thing."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import islpy as isl

from ordain.engines.symbolic.lowering import Lowering
from ordain.model import terms
from ordain.model.terms import Formula, Op, Term, Var

_EFFORT = 1_000_000
"""The steps that isl may take on one question. Past them the answer is "not sure"."""


class Prover:
    def __init__(self) -> None:
        self._context = isl.Context()
        self._context.set_max_operations(_EFFORT)
        self._lowering = Lowering(self._context, (), ())

    def implies(self, known: Formula, claim: Formula) -> bool:
        """Whether the claim is sure to hold. What depends on data or is not affine may be anything."""
        try:
            return claim is True or self._points(terms.conj(known, terms.negate(claim)))[0].is_empty()
        except isl.Error:
            return False

    def least(self, known: Formula, name: str) -> int | None:
        try:
            points, names = self._points(known)
            value = points.dim_min_val(names.index(name))
        except isl.Error:
            return None
        return value.to_python() if value.is_int() else None

    def _points(self, formula: Formula) -> tuple[Any, list[str]]:
        self._context.reset_operations()
        names = sorted(terms.variables(formula))
        return self._lowering.points(formula, tuple(map(Var, names)))[1], names


def conjuncts(*formulas: Formula) -> tuple[Formula, ...]:
    whole = terms.conj(*formulas)
    return () if whole is True else whole.args if isinstance(whole, Op) and whole.op == "and" else (whole,)


def bearing_on(parts: Iterable[Formula], names: set[str]) -> list[Formula]:
    """The parts that share a variable with `names`, directly or through other parts."""
    mentions, names = {part: terms.variables(part) for part in parts}, set(names)
    while more := {name for used in mentions.values() if used & names for name in used} - names:
        names |= more
    return [part for part, used in mentions.items() if used & names]


def slope(term: Term, variable: Var) -> int | None:
    """The constant by which a term grows with a variable; None where it is not linear in it."""
    if variable.name not in terms.variables(term):
        return 0
    if not isinstance(term, Op):
        return 1
    if term.op not in ("+", "-", "*"):
        return None
    (a, b), (of_a, of_b) = term.args, (slope(arg, variable) for arg in term.args)
    if of_a is None or of_b is None:
        return None
    if term.op == "*":
        return a * of_b if isinstance(a, int) else b * of_a if isinstance(b, int) else None
    return of_a + of_b if term.op == "+" else of_a - of_b


def at_most(a: Term, b: Term) -> Formula:
    """`a <= b`, with a `max` on the left or a `min` on the right as several bounds, to stay convex."""
    if isinstance(a, Op) and a.op == "max":
        return terms.conj(*(at_most(part, b) for part in a.args))
    if isinstance(b, Op) and b.op == "min":
        return terms.conj(*(at_most(a, part) for part in b.args))
    return terms.le(a, b)
