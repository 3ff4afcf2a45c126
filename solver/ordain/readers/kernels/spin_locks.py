"""A spin lock: `while atomic_cas(lock, 0, 1) == 1: pass`, and later `atomic_xchg(lock, 0)`.

It orders the accesses between the two, if nothing else writes its cell. One thread does a scalar atomic
operation for its whole program, so a barrier must hold the release back until the other threads are done.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ordain.readers.kernels import arith
from ordain.readers.kernels.global_ops import BARRIERS, touch
from ordain.readers.kernels.ir import shape_of
from ordain.readers.mlir.syntax.tree import Operation, Value

_ACQUIRING, _RELEASING = (2, 4), (3, 4)
_EXCHANGE = 10
_EQUAL, _UNEQUAL = 0, 1


class Section(NamedTuple):
    pointer: Value
    acquire: Operation
    release: Operation
    free: int
    held: int
    trusting: bool
    """Whether any third value in the cell would let every program in."""


def section(operations: Sequence[Operation]) -> Section | None:
    """The critical section that starts with the first of a block's remaining operations."""
    loop = operations[0]
    if loop.name != "scf.while" or loop.operands:
        return None
    before, body = ([op for op in blocks[0].operations if not _computes(op)] for blocks in loop.regions)
    if [op.name for op in (*before, *body)] != ["tt.atomic_cas", "scf.condition", "scf.yield"]:
        return None
    acquire, condition = before
    if not (test := condition.operands[0].definition) or test.name != "arith.cmpi":
        return None
    pointer, (free, held) = acquire.operands[0], map(_constant, acquire.operands[1:])
    if free is None or held is None or free == held:
        return None
    if shape_of(pointer.type) or not _is_atomic(acquire, _ACQUIRING):
        return None
    spins = (test.attributes.get("predicate"), _constant(test.operands[1]))
    if test.operands[0] is not acquire.results[0]:
        return None
    if spins not in ((_EQUAL, held), (_UNEQUAL, free)):
        return None
    settled = True
    for op in operations[1:]:
        if (use := touch(op)) and _same(use.target, pointer):
            stores = op.name == "tt.atomic_store" or op.attributes.get("atomic_rmw_op") == _EXCHANGE
            frees = stores and _constant(op.operands[1]) == free and (not use.mask or _constant(use.mask))
            sound = frees and settled and _is_atomic(op, _RELEASING)
            return Section(pointer, acquire, op, free, held, spins[0] == _EQUAL) if sound else None
        settled = op.name in BARRIERS or (
            settled and not any(touch(o) or o.name == "tt.call" for o in op.walk())
        )
    return None


def _computes(op: Operation) -> bool:
    """Whether its one result depends on nothing but its operands and the program."""
    addressing = op.name in ("tt.addptr", "tt.get_program_id", "tt.get_num_programs")
    return (addressing or op.name.startswith("arith.")) and len(op.results) == 1


def _same(first: Value, second: Value) -> bool:
    """Whether two values are computed alike, as when `locks + row` is written out twice."""
    pending, seen = [(first, second)], set()
    while pending:
        a, b = pair = pending.pop()
        if a is b or pair in seen:
            continue
        seen.add(pair)
        x, y = a.definition, b.definition
        if not (
            x and y and _computes(x) and (x.name, x.attributes, a.type) == (y.name, y.attributes, b.type)
        ):
            return False
        pending += zip(x.operands, y.operands, strict=True)
    return True


def _is_atomic(op: Operation, orders: tuple[int, ...]) -> bool:
    use = touch(op)
    return use is not None and use.kind == "atomic write" and op.attributes.get("sem") in orders


def _constant(value: Value) -> int | None:
    op = value.definition
    term = arith.constant(op) if op and op.name == "arith.constant" else None
    return term if isinstance(term, int) else None
