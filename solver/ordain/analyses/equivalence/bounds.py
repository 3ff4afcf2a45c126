"""The sizes at which a version's subscripts leave their arrays."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ordain.analyses.matching.mapping import Relations
from ordain.model import terms
from ordain.model.program import Program, Statement
from ordain.model.terms import Formula, conj, disj


def held(program: Program) -> Program:
    """With each array held to the first extent that is otherwise only assumed."""
    arrays = (a if a.assumed is None else replace(a, shape=(a.assumed, *a.shape[1:])) for a in program.arrays)
    return replace(program, arrays=tuple(arrays))


def overruns(program: Program) -> Iterator[tuple[Statement, str, Formula]]:
    """For each access, that an instance makes it outside the array. The cell is `ys`."""
    for statement in program.statements:
        for access in dict.fromkeys(replace(access, mode="read") for access in statement.accesses):
            shape = program.array(access.array).shape
            axes = [(y, n) for y, n in zip(terms.ys(len(shape)), shape) if n is not None]
            outside = disj(*(terms.lt(y, 0) for y, _ in axes), *(terms.le(n, y) for y, n in axes))
            if outside is not False:
                yield statement, access.array, conj(statement.domain, access.cells, outside)


def overrun_sizes(program: Program, relations: Relations) -> dict[str, tuple[Any, Any]]:
    """For each array that may be overrun: the sizes at which it surely is, and those at which it may be."""
    found: dict[str, tuple[Any, Any]] = {}
    for statement, name, formula in overruns(program):
        lower, upper = relations.of(statement, formula, len(program.array(name).shape))
        if not upper.is_empty():
            sure, possible = lower.params(), upper.params()
            if name in found:
                sure, possible = sure.union(found[name][0]), possible.union(found[name][1])
            found[name] = sure.coalesce(), possible.coalesce()
    return found
