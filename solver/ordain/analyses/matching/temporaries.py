"""Variables of which one version has private copies.

Their cells differ between the versions, so the order of their writes means nothing. What must stay is
the flow of values: each read sees the write that it saw before.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from functools import reduce
from typing import Any

import islpy as isl

from ordain.analyses.matching.mapping import Pairing, Relations
from ordain.analyses.matching.signatures import Signature, variable_of
from ordain.model import terms
from ordain.model.program import Program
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
    moves = [_named(r, f"S{a.number}", f"S{b.number}") for (a, b), r in pairing.pairs.items()]
    moved = reduce(isl.UnionMap.union, moves)
    for position in old.keys() | new.keys():
        if position not in old or position not in new:
            return False
        (flow, unset), (new_flow, new_unset) = old[position], new[position]
        if unset or new_unset:
            return False  # what a private copy holds before it is written depends on the threads
        if not flow.apply_domain(moved).apply_range(moved).is_equal(new_flow):
            return False
    return True


def _named(relation: Any, source: str, target: str = "") -> Any:
    relation = relation.set_tuple_name(_IN, source)
    return isl.UnionMap.from_map(relation.set_tuple_name(_OUT, target) if target else relation)


def _flows(
    variable: str, program: Program, signatures: Mapping[int, Signature], relations: Relations
) -> dict[int, tuple[Any, bool]]:
    """For the reads at each position in a statement: the writes that they see, and whether any sees none."""
    depth = max(len(statement.time) for statement in program.statements)
    names = {array.name: f"A{number}" for number, array in enumerate(program.arrays)}

    def upper(signature: Signature, formula: terms.Formula, rank: int, target: str = "") -> tuple[Any, bool]:
        lower, most = relations.of(signature.statement, terms.conj(signature.statement.domain, formula), rank)
        return _named(most, f"S{signature.number}", target), lower is most

    reads: dict[int, list[Any]] = defaultdict(list)
    needed: dict[int, list[Any]] = defaultdict(list)
    writes, times = [], []
    for signature in signatures.values():
        statement = signature.statement
        for position, access in enumerate(statement.accesses):
            if variable_of(program, access)[0] != variable:
                continue
            array = program.array(access.array)
            cells, certain = upper(signature, access.cells, len(array.shape), names[array.name])
            time = terms.all_equal(terms.ys(depth), (*statement.time, *[0] * depth)[:depth])
            times.append(upper(signature, time, depth)[0])
            writes += [cells] * (access.mode != "read")
            # A write that may not happen passes on the value before it, and so counts as a read too.
            if access.mode != "write" or not certain:
                reads[position].append(cells)
                blank = access.mode == "write" and isinstance(array, Temporary) and not array.inherits
                needed[position] += [cells] * (not blank)
    flows = {}
    for position, sinks in reads.items():
        question = isl.UnionAccessInfo.from_sink(reduce(isl.UnionMap.union, sinks))
        if writes:
            question = question.set_must_source(reduce(isl.UnionMap.union, writes))
        answer = question.set_schedule_map(reduce(isl.UnionMap.union, times)).compute_flow()
        unset = any(not answer.get_may_no_source().is_disjoint(cells) for cells in needed[position])
        flows[position] = (answer.get_must_dependence(), unset)
    return flows
