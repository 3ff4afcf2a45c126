"""The points of a domain at fixed sizes, from its formula alone. isl plays no part."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.linear import slope, summands
from ordain.model.terms import Formula, Op, Term, Var

Evaluator = Callable[[Sequence[int]], Any]
"""It is given a value for each of the names that it was compiled with."""

_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod,
    "min": min, "max": max, "<=": operator.le, "==": operator.eq,
}  # fmt: skip


class Budget:
    """A number of steps. `spend` raises UndecidedError once they are gone."""

    def __init__(self, steps: int) -> None:
        self.left = steps

    def spend(self, steps: int) -> None:
        if steps > self.left:
            self.left -= min(self.left, 1)
            raise UndecidedError("the programs take too many steps to run")
        self.left -= steps


class Points:
    """The values of `variables` that meet a formula, given those of the `outer` names."""

    def __init__(self, outer: Sequence[str], variables: Sequence[str], formula: Formula) -> None:
        names, parts = (*outer, *variables), terms.conjuncts(formula)
        ready = [
            [part for part in parts if terms.variables(part).isdisjoint(variables[k:])]
            for k in range(len(variables) + 1)
        ]
        self._test = compiled(terms.conj(*ready[0]), outer)
        self._levels = []
        for k, name in enumerate(variables):
            own = terms.conj(*(part for part in ready[k + 1] if name in terms.variables(part)))
            ends = [_bound(own, Var(name), sign) for sign in (1, -1)]
            if ends[0] is None or ends[1] is None:
                raise UndecidedError(f"the range of {name.partition('#')[0]} is not known")
            self._levels.append([compiled(term, names) for term in (ends[0], ends[1], own)])

    def at(self, outer: Sequence[int], budget: Budget) -> list[tuple[int, ...]]:
        """Each point, after the outer values."""
        points = [tuple(outer)] if self._test(outer) else []
        for low, high, test in self._levels:
            spans = [(point, low(point), high(point) + 1) for point in points]
            budget.spend(sum(max(1, stop - start) for _, start, stop in spans))
            points = [p for point, *span in spans for k in range(*span) if test(p := (*point, k))]
        return points


def compiled(term: Term, names: Sequence[str]) -> Evaluator:
    """A term as a function. It raises ZeroDivisionError where the term has no value."""
    match term:
        case int():
            return lambda _: term
        case Var(name) if name in names:
            return operator.itemgetter(len(names) - 1 - list(reversed(names)).index(name))
        case Op("exists", (*bound, body)):
            points, count = Points(names, [var.name for var in bound], body), len(names)  # type: ignore[union-attr]
            return lambda at: bool(points.at(at[:count], Budget(10_000)))
        case Op(op, args):
            return _applied(op, [compiled(arg, names) for arg in args], args)
    raise UndecidedError(f"`{terms.show(term)[:40]}` depends on data")


def each(indices: Sequence[Term], names: Sequence[str]) -> Evaluator:
    """Several terms as a function that gives a tuple."""
    parts = [compiled(index, names) for index in indices]
    return lambda at: tuple([part(at) for part in parts])


def _applied(op: str, parts: Sequence[Evaluator], args: Sequence[Term]) -> Evaluator:
    if op in ("and", "or"):
        return reduce(_both if op == "and" else _either, parts)
    first, last = parts[0], parts[-1]
    if op == "not":
        return lambda at: not first(at)
    if op == "if":
        return lambda at: parts[1](at) if first(at) else last(at)
    function, (left, right) = _BINARY[op], args
    if isinstance(left, int):
        return lambda at: function(left, last(at))
    if isinstance(right, int):
        return lambda at: function(first(at), right)
    return lambda at: function(first(at), last(at))


def _both(a: Evaluator, b: Evaluator) -> Evaluator:
    return lambda at: a(at) and b(at)


def _either(a: Evaluator, b: Evaluator) -> Evaluator:
    return lambda at: a(at) or b(at)


def _bound(formula: Formula, var: Var, sign: int) -> Term | None:
    """A term that a formula keeps the variable at or above, or with the sign -1, at or below."""
    tighter, looser = (terms.maximum, terms.minimum)[::sign]
    match formula:
        case Op("and", parts):
            found = [bound for part in parts if (bound := _bound(part, var, sign)) is not None]
            return reduce(tighter, found) if found else None
        case Op("or", parts):
            found = [bound for part in parts if (bound := _bound(part, var, sign)) is not None]
            return reduce(looser, found) if len(found) == len(parts) else None
        case Op("not", (Op("and" | "or" as op, parts),)):
            return _bound((terms.disj if op == "and" else terms.conj)(*map(terms.negate, parts)), var, sign)
        case Op("not", (Op("<=", (a, b)),)):
            return _bound(terms.le(terms.add(b, 1), a), var, sign)
        case Op("==", (a, b)):
            return _bound(Op("and", (terms.le(a, b), terms.le(b, a))), var, sign)
        case Op("<=", (a, b)):
            return next(_solved(terms.sub(b, a), var, sign), None)
    return None


def _solved(room: Term, var: Var, sign: int) -> Iterator[Term]:
    """Bounds that follow from `0 <= room`."""
    if (rate := slope(room, var)) is not None:
        if rate * sign > 0:
            steps = terms.div(terms.substitute(room, {var.name: 0}), abs(rate))
            yield terms.sub(0, steps) if sign > 0 else steps
        return
    for part, weight in summands(room).items():  # `n <= min(a, b)` is two bounds
        if isinstance(part, Op) and part.op == ("min" if weight > 0 else "max"):
            for arg in part.args:
                yield from _solved(terms.add(_without(room, part), terms.mul(weight, arg)), var, sign)


def _without(term: Term, part: Term) -> Term:
    rest = {other: weight for other, weight in summands(term).items() if other != part}
    return terms.dot(list(rest.values()), list(rest))
