"""Small questions about terms, which choose between exact ways of saying one thing."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import islpy as isl

from ordain.engines.symbolic.lowering import Lowering
from ordain.model import isl_limits, terms
from ordain.model.terms import Formula, Op, Term, Var

_EFFORT = 1_000_000
"""The steps that isl may take on one question. Past them the answer is "not sure"."""


class Prover:
    def __init__(self) -> None:
        self._context = isl_limits.context(_EFFORT)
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


def bearing_on(parts: Iterable[Formula], names: set[str]) -> list[Formula]:
    """The parts that share a variable with `names`, directly or through other parts."""
    mentions, names = {part: terms.variables(part) for part in parts}, set(names)
    while more := {name for used in mentions.values() if used & names for name in used} - names:
        names |= more
    return [part for part, used in mentions.items() if used & names]


def at_most(a: Term, b: Term) -> Formula:
    """`a <= b`, with a `max` on the left or a `min` on the right as several bounds, to stay convex."""
    if isinstance(a, Op) and a.op == "max":
        return terms.conj(*(at_most(part, b) for part in a.args))
    if isinstance(b, Op) and b.op == "min":
        return terms.conj(*(at_most(a, part) for part in b.args))
    return terms.le(a, b)
