"""Variables of which one version has private copies.

Their cells differ between the versions, so the order of their writes means nothing. What must stay is
the flow of values: each read sees the write that it saw before.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any

import islpy as isl

from ordain.analyses.matching.mapping import Pairing, Relations
from ordain.analyses.matching.signatures import Signature, variable_of
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.program import Program
from ordain.readers.c.layout import Temporary

_IN, _OUT = isl.dim_type.in_, isl.dim_type.out


def copied(*programs: Program) -> list[str]:
    """The variables that some version does not keep in one array of their own name."""
    arrays = (array for program in programs for array in program.arrays if isinstance(array, Temporary))
    return sorted({array.variable for array in arrays if array.copies or array.name != array.variable})


def same_flow(variable: str, before: Program, after: Program, pairing: Pairing, relations: Relations) -> bool:
    """Whether each read of a variable has the same source in both versions, whose instances all pair."""
    old, new = (_flows(variable, p, s, relations) for p, s in ((before, pairing.old), (after, pairing.new)))
    moves = [_named(r, f"S{a.number}", f"S{b.number}") for (a, b), r in pairing.pairs.items()]
    moved = reduce(isl.UnionMap.union, moves)
    for position in old.keys() | new.keys():
        if position not in old or position not in new:
            return False
        (flow, unset), (new_flow, new_unset) = old[position], new[position]
        if not unset.is_empty() or not new_unset.is_empty():
            return False  # what a private copy holds before it is written depends on the threads
        if not flow.apply_domain(moved).apply_range(moved).is_equal(new_flow):
            return False
    return True


def _named(relation: Any, source: str, target: str = "") -> Any:
    relation = relation.set_tuple_name(_IN, source)
    return isl.UnionMap.from_map(relation.set_tuple_name(_OUT, target) if target else relation)


def _flows(
    variable: str, program: Program, signatures: Mapping[int, Signature], relations: Relations
) -> dict[int, tuple[Any, Any]]:
    """For the reads at each position in a statement: the writes that they see, and those that see none."""
    depth = max(len(statement.time) for statement in program.statements)
    names = {array.name: f"A{number}" for number, array in enumerate(program.arrays)}

    def exact(signature: Signature, formula: terms.Formula, rank: int, target: str = "") -> Any:
        statement = signature.statement
        lower, upper = relations.of(statement, terms.conj(statement.domain, formula), rank)
        if lower is not upper:
            raise UndecidedError(
                f"line {statement.line}: which value of the private {variable} is read here depends on data"
            )
        return _named(upper, f"S{signature.number}", target)

    def accesses() -> Iterator[tuple[Signature, int, bool, Any]]:
        for signature in signatures.values():
            for position, access in enumerate(signature.statement.accesses):
                if variable_of(program, access)[0] == variable:
                    rank = len(program.array(access.array).shape)
                    cells = exact(signature, access.cells, rank, names[access.array])
                    yield from ((signature, position, writes, cells) for writes in _roles(access.mode))

    found = list(accesses())
    writes = [cells for _, _, is_write, cells in found if is_write]
    times = [
        exact(s, terms.all_equal(terms.ys(depth), (*s.statement.time, *[0] * depth)[:depth]), depth)
        for s in dict.fromkeys(signature for signature, *_ in found)
    ]
    flows = {}
    for position in {position for _, position, is_write, _ in found if not is_write}:
        reads = [cells for _, at, is_write, cells in found if at == position and not is_write]
        question = isl.UnionAccessInfo.from_sink(reduce(isl.UnionMap.union, reads))
        if writes:
            question = question.set_must_source(reduce(isl.UnionMap.union, writes))
        answer = question.set_schedule_map(reduce(isl.UnionMap.union, times)).compute_flow()
        flows[position] = (answer.get_must_dependence(), answer.get_may_no_source())
    return flows


def _roles(mode: str) -> tuple[bool, ...]:
    """Whether an access of this mode counts as a read (False), a write (True) or both."""
    return {"read": (False,), "write": (True,), "atomic": (False, True)}.get(mode, ())
