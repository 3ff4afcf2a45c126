"""Variables of which one version has private copies.

Their cells differ between the versions, so the order of their writes means nothing. What must stay is
the flow of values: each read sees the write that it saw before.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any

import islpy as isl

from ordain.analyses.matching.mapping import Pairing, Relations
from ordain.analyses.matching.signatures import Signature, variable_of
from ordain.analyses.matching.sources import Touches, last_writes
from ordain.model import terms
from ordain.model.program import Access, Program, Statement
from ordain.readers.c import Temporary

_IN, _OUT = isl.dim_type.in_, isl.dim_type.out


def copied(*programs: Program) -> list[str]:
    """The variables that some version does not keep in one array of their own name."""
    arrays = (array for program in programs for array in program.arrays if isinstance(array, Temporary))
    return sorted({a.variable for a in arrays if a.copies or a.blank or a.name != a.variable})


def same_flow(variable: str, before: Program, after: Program, pairing: Pairing, relations: Relations) -> bool:
    """Whether each read of a variable has the same source in both versions, whose instances all pair."""
    try:
        old, new = (
            _flows(variable, p, s, relations) for p, s in ((before, pairing.old), (after, pairing.new))
        )
    except isl.Error:  # a loop has no known end, and so no last write
        return False
    if old is None or new is None:
        return False  # what a private copy holds before it is written depends on the threads
    moved = reduce(isl.UnionMap.union, (_named(relation, a, b) for (a, b), relation in pairing.pairs.items()))
    return old.keys() == new.keys() and all(
        flow.apply_domain(moved).apply_range(moved).is_equal(new[position]) for position, flow in old.items()
    )


def _named(relation: Any, source: Signature, target: Signature) -> Any:
    relation = relation.set_tuple_name(_IN, f"S{source.number}").set_tuple_name(_OUT, f"S{target.number}")
    return isl.UnionMap.from_map(relation)


def _flows(
    variable: str, program: Program, signatures: Mapping[int, Signature], relations: Relations
) -> dict[int, Any] | None:
    """For the reads at each position in a statement, the writes that they see; None if one sees none."""
    depth = max(len(statement.time) for statement in program.statements)

    def touches(statement: Statement, access: Access, position: int) -> tuple[Touches, bool]:
        """And whether they are certain. A statement reads at position 0, and then makes its writes."""
        time = (*(*statement.time, *[0] * depth)[:depth], position)
        when = terms.conj(statement.domain, terms.all_equal(terms.ys(depth + 1), time))
        rank = len(program.array(access.array).shape)
        lower, cells = relations.of(statement, terms.conj(statement.domain, access.cells), rank)
        return Touches(cells, relations.of(statement, when, depth + 1)[1]), lower is cells

    uses = [
        (signature, position, access)
        for signature in signatures.values()
        for position, access in enumerate(signature.statement.accesses)
        if variable_of(program, access)[0] == variable
    ]
    writes = [(s, a.array, touches(s.statement, a, k + 1)[0]) for s, k, a in uses if a.mode != "read"]
    flows: dict[int, Any] = {}
    for reader, position, access in uses:
        read, certain = touches(reader.statement, access, 0)
        # A write that may not happen passes on the value before it, and so counts as a read too.
        if access.mode == "write" and certain:
            continue
        array = program.array(access.array)
        rivals = [(writer, write) for writer, name, write in writes if name == array.name]
        sources, unset = last_writes(read, [write for _, write in rivals])
        blank = access.mode == "write" and isinstance(array, Temporary) and not array.inherits
        if not blank and not unset.is_empty():
            return None
        flow = flows.get(position, isl.UnionMap.empty(read.cells.get_space().params()))
        seen = (_named(source, reader, writer) for source, (writer, _) in zip(sources, rivals))
        flows[position] = reduce(isl.UnionMap.union, seen, flow)
    return flows
