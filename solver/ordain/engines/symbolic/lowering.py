"""Formulas as isl sets and maps. What isl cannot say widens the upper bound and narrows the lower."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import islpy as isl

from ordain.model import terms
from ordain.model.terms import Formula, Op, Opaque, Term, Var

Dims = tuple[Var, ...]
_Pair = tuple[Any, Any]


class Lowering:
    """Builds isl objects in one context, all with the same parameters in the same order."""

    def __init__(self, context: Any, params: Sequence[str], names: Sequence[str]) -> None:
        self._context = context
        self._params = {Var(param): k for k, param in enumerate(params)}
        self._names = names
        self._spaces: dict[int, Any] = {}
        self._values: dict[tuple[Term, Dims], Any] = {}
        self._sets: dict[tuple[Formula, Dims], _Pair] = {}

    def relation(self, formula: Formula, source: int, target: int) -> _Pair:
        """The lower and upper map from `xs(source)` to `ys(target)`; one object where they agree."""
        lower, upper = self.points(formula, terms.xs(source) + terms.ys(target))
        both = [
            isl.Map.from_range(bound).move_dims(isl.dim_type.in_, 0, isl.dim_type.out, 0, source)
            for bound in ((upper,) if lower is upper else (lower, upper))
        ]
        return both[0], both[-1]

    def points(self, formula: Formula, dims: Dims) -> _Pair:
        """The lower and upper set over `dims`; one object where they agree."""
        if (formula, dims) not in self._sets:
            self._sets[formula, dims] = self._lower(formula, dims)
        return self._sets[formula, dims]

    def _lower(self, formula: Formula, dims: Dims) -> _Pair:
        space = self._space(len(dims))
        if isinstance(formula, int):
            return (isl.Set.universe(space) if formula else isl.Set.empty(space),) * 2
        if not isinstance(formula, Op):
            return isl.Set.empty(space), isl.Set.universe(space)
        op, args = formula
        if op == "not":
            lower, upper = self.points(args[0], dims)
            return (upper.complement(),) * 2 if lower is upper else (upper.complement(), lower.complement())
        if op == "exists":
            bound: Any = args[:-1]
            return _each(lambda s: _project(s, len(bound)), self.points(args[-1], dims + bound))
        if op in ("and", "or"):
            join = isl.Set.intersect if op == "and" else isl.Set.union
            parts = [self.points(arg, dims) for arg in args]
            return _each(lambda *sets: reduce(join, sets).coalesce(), *parts)
        match op, args:
            case "==", (Op("%", (a, int(m))), Op("%", (b, int(n)))) if m == n != 0:
                # One stride composes cleanly. Two quotients pile up along a chain of hops.
                return self.points(terms.eq(terms.mod(terms.sub(a, b), m), 0), dims)
        unknowns: list[Var] = []
        left, right = (_abstracted(arg, unknowns, len(dims)) for arg in args)
        first, second = (self._value(side, (*dims, *unknowns)) for side in (left, right))
        holds = first.le_set(second) if op == "<=" else first.eq_set(second)
        if not unknowns:
            return holds, holds
        # It may hold where some values of the unknowns satisfy it, and must where none refute it.
        return _project(holds.complement(), len(unknowns)).complement(), _project(holds, len(unknowns))

    def _value(self, term: Term, dims: Dims) -> Any:
        if (term, dims) not in self._values:
            self._values[term, dims] = self._function(term, dims)
        return self._values[term, dims]

    def _function(self, term: Term, dims: Dims) -> Any:
        local = isl.LocalSpace.from_space(self._space(len(dims)))
        if isinstance(term, int):
            return isl.PwAff.from_aff(isl.Aff.val_on_domain(local, self.number(term)))
        if isinstance(term, Var):
            if term in self._params:
                return isl.PwAff.var_on_domain(local, isl.dim_type.param, self._params[term])
            return isl.PwAff.var_on_domain(local, isl.dim_type.set, len(dims) - 1 - dims[::-1].index(term))
        assert isinstance(term, Op)
        if term.op == "if":
            test, _ = self.points(term.args[0], dims)
            then, otherwise = (self._value(arg, dims) for arg in term.args[1:])
            return then.intersect_domain(test).union_add(otherwise.subtract_domain(test))
        a, b = (self._value(arg, dims) for arg in term.args)
        match term.op:
            case "+":
                return a.add(b)
            case "-":
                return a.sub(b)
            case "*":
                return a.mul(b)
            case "min":
                return a.min(b)
            case "max":
                return a.max(b)
        quotient = a.div(b).floor()
        return quotient if term.op == "//" else a.sub(quotient.mul(b))

    def number(self, value: int) -> Any:
        return isl.Val.read_from_str(self._context, str(int(value)))

    def _space(self, rank: int) -> Any:
        if rank not in self._spaces:
            space = isl.Space.set_alloc(self._context, len(self._names), rank)
            for k, name in enumerate(self._names):
                space = space.set_dim_name(isl.dim_type.param, k, name)
            self._spaces[rank] = space
        return self._spaces[rank]


def _each(function: Any, *pairs: _Pair) -> _Pair:
    upper = function(*(pair[1] for pair in pairs))
    return upper if all(pair[0] is pair[1] for pair in pairs) else function(*(p[0] for p in pairs)), upper


def _project(points: Any, count: int) -> Any:
    return points.project_out(isl.dim_type.set, points.dim(isl.dim_type.set) - count, count)


def _abstracted(term: Term, unknowns: list[Var], depth: int, truth: bool = False) -> Term:
    """The term with a fresh variable for each part that depends on data or is not affine."""
    if isinstance(term, Opaque) or next(terms.non_affine(term), None) is term:
        unknowns.append(fresh := Var(f"unknown.{depth + len(unknowns)}"))
        return terms.le(0, fresh) if truth else fresh
    if not isinstance(term, Op):
        return term
    logical = term.op in ("and", "or", "not")
    args = (
        _abstracted(arg, unknowns, depth, logical or (term.op == "if" and k == 0))
        for k, arg in enumerate(term.args)
    )
    return Op(term.op, tuple(args))
