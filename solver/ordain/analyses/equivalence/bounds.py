"""The sizes at which a version's subscripts leave their arrays."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ordain.analyses.matching.mapping import Relations
from ordain.model import terms
from ordain.model.files import MAX_RANK
from ordain.model.program import Access, Array, Program, Statement
from ordain.model.terms import Formula, conj, disj
from ordain.readers.c import Temporary

_AXES = {y.name for y in terms.ys(MAX_RANK)}


def held(program: Program) -> Program:
    """With each array held to the first extent that is otherwise only assumed.

    A subscript that depends on data is taken to keep to it, as it is for the other extents.
    """
    shapes = {array.name: _held(array) for array in program.arrays if array.assumed is not None}

    def kept(access: Access) -> Access:
        subscripts = (part for part in terms.conjuncts(access.cells) if terms.variables(part) & _AXES)
        if access.array not in shapes or not any(map(terms.is_opaque, subscripts)):
            return access
        return replace(access, cells=conj(access.cells, terms.negate(_outside(shapes[access.array]))))

    return replace(
        program,
        arrays=tuple(shapes.get(array.name, array) for array in program.arrays),
        statements=tuple(replace(s, accesses=tuple(map(kept, s.accesses))) for s in program.statements),
    )


def _outside(array: Array) -> Formula:
    axes = [(y, n) for y, n in zip(terms.ys(len(array.shape)), array.shape) if n is not None]
    return disj(*(terms.lt(y, 0) for y, _ in axes), *(terms.le(n, y) for y, n in axes))


def _held(array: Array) -> Array:
    axis = array.copies if isinstance(array, Temporary) else 0
    return replace(array, shape=(*array.shape[:axis], array.assumed, *array.shape[axis + 1 :]))


def unmeasured(program: Program) -> list[str]:
    """The arrays of a C function's own whose length is not known."""
    arrays = (a for a in program.arrays if a.local and not a.observable)
    return [a.name for a in arrays if None in a.shape[a.copies if isinstance(a, Temporary) else 0 :]]


def overruns(program: Program) -> Iterator[tuple[Statement, str, Formula]]:
    """For each access, that an instance makes it outside the array. The cell is `ys`."""
    for statement in program.statements:
        for access in dict.fromkeys(replace(access, mode="read") for access in statement.accesses):
            if (outside := _outside(program.array(access.array))) is not False:
                yield statement, access.array, conj(statement.domain, access.cells, outside)


def overrun_sizes(program: Program, relations: Relations) -> dict[str, tuple[Any, Any]]:
    """For each array that may be overrun: the sizes at which it surely is, and those at which it may be."""
    found: dict[str, tuple[Any, Any]] = {}
    plain = (replace(s, domain=relations.convex(s.variables, s.domain)) for s in program.statements)
    for statement, name, formula in overruns(replace(program, statements=tuple(plain))):
        lower, upper = relations.of(statement, formula, len(program.array(name).shape))
        if not upper.is_empty():
            sure, possible = lower.params(), upper.params()
            if name in found:
                sure, possible = sure.union(found[name][0]), possible.union(found[name][1])
            found[name] = sure.coalesce(), possible.coalesce()
    return found
