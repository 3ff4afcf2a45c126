"""Solves one linear equation in bounded integers. The problem is NP-complete, and no one method wins.

A short search settles nested strides. Many short axes go to meet-in-the-middle, few long ones to isl's
basis reduction, and the rest to Z3. All four are exact.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from math import gcd, prod
from typing import NamedTuple

import islpy as isl

from ordain.model.errors import UndecidedError

SEARCH_STEPS = 300
MAX_TABLE = 2**20
ISL_UNKNOWNS = 8
SOLVER_SECONDS = 60
_SMALL_TABLE = 2**12


class Unknown(NamedTuple):
    """Adds `weight * x` to the sum, for some x from `low` to `high` inclusive."""

    weight: int
    low: int
    high: int


class Term(NamedTuple):
    """Adds `weight * x`, for some x from 0 to `high`. Both are positive."""

    weight: int
    high: int


class _OutOfStepsError(Exception):
    pass


def solve(unknowns: Sequence[Unknown], total: int) -> list[int] | None:
    """Values that make the sum `total`, or None where there are none."""
    if any(low > high for _, low, high in unknowns):
        return None
    values = [high if weight < 0 else low for weight, low, high in unknowns]
    total -= sum(unknown.weight * value for unknown, value in zip(unknowns, values))
    # An unknown whose step is a multiple of another's, and leaves no gap after it, only lengthens that one.
    terms: list[Term] = []
    members: list[list[int]] = []
    for k in sorted(range(len(unknowns)), key=lambda k: abs(unknowns[k].weight)):
        step, span = abs(unknowns[k].weight), unknowns[k].high - unknowns[k].low
        if not (step and span):
            continue
        for n, (weight, high) in enumerate(terms):
            if step % weight == 0 and step // weight <= high + 1:
                terms[n] = Term(weight, high + step // weight * span)
                members[n].append(k)
                break
        else:
            terms.append(Term(step, span))
            members.append([k])
    if (amounts := _solve(terms, total)) is None:
        return None
    for term, amount, group in zip(terms, amounts, members):
        left = term.weight * amount
        for k in reversed(group):
            weight, low, high = unknowns[k]
            steps = min(left // abs(weight), high - low)
            values[k] += steps if weight > 0 else -steps
            left -= steps * abs(weight)
    return values


def _solve(terms: Sequence[Term], total: int) -> list[int] | None:
    try:
        return by_search(terms, total)
    except _OutOfStepsError:
        table = max(prod(terms[k].high + 1 for k in half) for half in _halves(terms))
    if table <= (_SMALL_TABLE if len(terms) <= ISL_UNKNOWNS else MAX_TABLE):
        return by_halves(terms, total)
    return by_isl(terms, total) if len(terms) <= ISL_UNKNOWNS else by_z3(terms, total)


def by_search(terms: Sequence[Term], total: int) -> list[int] | None:
    """From the last term back, trying the values that leave what the others can reach and can divide."""
    reach = [0, *accumulate(weight * high for weight, high in terms)]
    common = [0, *accumulate((weight for weight, _ in terms), gcd)]
    steps = iter(range(SEARCH_STEPS))

    def search(count: int, left: int) -> list[int] | None:
        if count == 0 or left % common[count]:
            return None if left else []
        (weight, high), divisor = terms[count - 1], common[count]
        period = common[count - 1] // divisor or 1
        low = max(0, -((reach[count - 1] - left) // weight))
        low += (left // divisor * pow(weight // divisor, -1, period) - low) % period
        for value in range(low, min(high, left // weight) + 1, period):
            if next(steps, None) is None:
                raise _OutOfStepsError
            if (found := search(count - 1, left - weight * value)) is not None:
                return [*found, value]
        return None

    return search(len(terms), total)


def by_halves(terms: Sequence[Term], total: int) -> list[int] | None:
    halves, tables = _halves(terms), []
    for half in halves:
        sums = [0]
        for k in half:
            sums = [before + terms[k].weight * x for x in range(terms[k].high + 1) for before in sums]
        tables.append(sums)
    meeting = min(set(tables[0]).intersection(total - x for x in tables[1]), default=None)
    if meeting is None:
        return None
    values = [0] * len(terms)
    for half, position in zip(halves, (tables[0].index(meeting), tables[1].index(total - meeting))):
        for k in half:
            position, values[k] = divmod(position, terms[k].high + 1)
    return values


def by_isl(terms: Sequence[Term], total: int) -> list[int] | None:
    axes = ", ".join(f"x{k} = 0:{high}" for k, (_, high) in enumerate(terms))
    equation = " + ".join(f"{weight}x{k}" for k, (weight, _) in enumerate(terms))
    point = isl.BasicSet(f"{{ [{axes}] : {equation} = {total} }}").sample_point()
    if point.is_void():
        return None
    return [point.get_coordinate_val(isl.dim_type.set, k).to_python() for k in range(len(terms))]


def by_z3(terms: Sequence[Term], total: int) -> list[int] | None:
    import z3

    from ordain.engines.smt.solver import limit, new_context

    context = new_context()
    solver, xs = z3.Solver(ctx=context), z3.IntVector("x", len(terms), context)
    limit(solver, effort=0, seconds=SOLVER_SECONDS)
    solver.add(*(z3.And(x >= 0, x <= high) for x, (_, high) in zip(xs, terms)))
    solver.add(z3.Sum([weight * x for x, (weight, _) in zip(xs, terms)]) == total)
    answer = solver.check()
    if answer == z3.unknown:
        raise UndecidedError(f"Z3 gave up on the overlap of {len(terms)} unrelated strides")
    return [solver.model().eval(x, True).as_long() for x in xs] if answer == z3.sat else None


def _halves(terms: Sequence[Term]) -> tuple[list[int], list[int]]:
    halves: tuple[list[int], list[int]] = [], []
    for k in sorted(range(len(terms)), key=lambda k: -terms[k].high):
        min(halves, key=lambda half: prod(terms[n].high + 1 for n in half)).append(k)
    return halves
