"""The values that a program's accesses name, as base relations."""

from __future__ import annotations

from collections.abc import Iterator

from ordain.model import terms
from ordain.model.facts import Leaf
from ordain.model.program import Access, Program, Statement
from ordain.model.terms import Formula

RELATIONS = ("wants", "renews", "access")


def accesses(leaf: Leaf, statement: Statement) -> list[Access]:
    """Those of one of RELATIONS."""
    if leaf.name == "wants":
        return [access for _, access in reads(statement) if access.value]
    if leaf.name == "renews":
        return [access for _, access in changes(statement) if statement.kind in ("alloc", "acquire")]
    return [access for k, access in enumerate(statement.accesses) if (k,) == leaf.args]


def wanted(program: Program) -> set[str]:
    """The buffers of which some read names a value."""
    return {
        access.array for statement in program.statements for _, access in reads(statement) if access.value
    }


def reads(statement: Statement) -> Iterator[tuple[int, Access]]:
    return ((k, access) for k, access in enumerate(statement.accesses) if access.mode == "read")


def changes(statement: Statement) -> Iterator[tuple[int, Access]]:
    """By position, the accesses that change what cells hold."""
    if statement.kind == "acquire":  # its cells hold what another left; the last access names the pool
        return enumerate(statement.accesses[:-1])
    return ((k, access) for k, access in enumerate(statement.accesses) if access.mode in ("write", "atomic"))


def other_value(change: Access, read: Access) -> Formula:
    left, right = change.value, read.value
    if left is None or right is None or (left.array, len(left.index)) != (right.array, len(right.index)):
        return True
    return terms.negate(terms.all_equal(left.index, right.index))


def value_cases(first: Statement, second: Statement) -> list[tuple[int, int]]:
    named = [(k, read) for k, read in reads(second) if read.value]
    return [(j, k) for k, read in named for j, change in changes(first) if change.array == read.array]
