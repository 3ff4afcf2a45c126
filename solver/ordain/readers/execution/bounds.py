"""The iterations that a loop's condition allows, as terms."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from ordain.model import terms
from ordain.model.linear import slope
from ordain.model.terms import Formula, Op, Term, Var, conj, conjuncts
from ordain.readers.execution.prover import at_most


class Bounds(NamedTuple):
    kept: tuple[Formula, ...]
    """What holds in each iteration that runs."""
    exact: bool
    """Whether every iteration in which that holds does run."""
    end: Term | None
    """The first value of the counter at which it does not hold."""


def bounds_of(
    truth: Formula,
    index: Var,
    start: Term,
    step: Term,
    rising: bool,
    granted: Callable[[Formula, bool], bool],
) -> Bounds:
    """An iteration runs if the condition holds in it and in all before it. Part by part, that is:

    - for a bound that the counter moves towards, that it holds now;
    - for one that it moves away from, or a part without the counter, that it held at the start;
    - for `!=` and a step of 1, that the value is still ahead or was already behind at the start.

    `granted(claim, alone)` says whether a `!=` may be taken to start in time; `alone` if nothing else
    ends the loop.
    """
    kept: list[Formula] = []
    limits: list[Term] = []
    fixed: list[Formula] = []
    passable: list[tuple[Formula, Formula, Term]] = []
    exact, parts = True, conjuncts(truth)
    moving = [part for part in parts if index.name in terms.variables(part) or terms.is_opaque(part)]
    for part in parts:
        margin = None if terms.is_opaque(part) else _margin(part, index, rising, step in (1, -1))
        rate = None if margin is None else slope(margin, index)
        if part not in moving:
            fixed.append(part)
        elif margin is None or rate is None:
            exact = False
        elif rate == 0 or (rate < 0) != rising:
            fixed.append(terms.substitute(part, {index.name: start}))
        else:
            at_zero = terms.div(terms.substitute(margin, {index.name: 0}), abs(rate))
            limit = at_zero if rising else terms.sub(0, at_zero)
            in_time = terms.le(-1, terms.substitute(margin, {index.name: start}))
            if _is_unequal(part) and not granted(in_time, len(moving) == 1):
                passable.append((in_time, terms.le(0, margin), limit))
            else:
                limits.append(limit)
                kept.append(_as_bounds(part, margin))
    kept += [terms.disj(terms.negate(in_time), ahead) for in_time, ahead, _ in passable]
    if not limits:
        return Bounds((*kept, *fixed), False, None)
    nearer = terms.minimum if rising else terms.maximum
    last = reduce(nearer, limits)
    for in_time, _, limit in passable:
        last = terms.choose(in_time, nearer(last, limit), last)
    room, stride = (terms.sub(last, start), step) if rising else (terms.sub(start, last), terms.sub(0, step))
    trips = terms.choose(conj(*fixed), terms.maximum(0, terms.add(terms.div(room, stride), 1)), 0)
    return Bounds((*kept, *fixed), exact, terms.add(start, terms.mul(step, trips)))


def _is_unequal(part: Formula) -> bool:
    return isinstance(positive := terms.negate(part), Op) and positive.op == "=="


def _as_bounds(part: Formula, margin: Term) -> Formula:
    match part:
        case Op("<=", (a, b)):
            return at_most(a, b)
        case Op("not", (Op("<=", (a, b)),)):
            return at_most(terms.add(b, 1), a) if isinstance(a, Op) and a.op == "min" else part
    return terms.le(0, margin)


def _margin(part: Formula, index: Var, rising: bool, unit: bool) -> Term | None:
    """A term that is at least 0 just where a comparison holds; for `!= n`, where n is still ahead."""
    match part:
        case Op("<=", (a, b)):
            return terms.sub(b, a)
        case Op("not", (Op("<=", (a, b)),)):
            return terms.sub(terms.sub(a, b), 1)
        case Op("not", (Op("==", (a, b)),)) if unit and (rate := slope(terms.sub(a, b), index)) in (1, -1):
            return terms.sub(terms.sub(b, a) if (rate == 1) == rising else terms.sub(a, b), 1)
    return None
