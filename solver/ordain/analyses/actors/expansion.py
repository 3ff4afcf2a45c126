"""A program's asynchronous steps on queues, and a statement for each moment that an order speaks of."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ordain.model.program import Array, Place, Program, Statement
from ordain.model.sync import CALLS
from ordain.model.terms import Var


def expanded(program: Program) -> Program:
    """A parity wait and a call follow a statement of the kind "start".

    A commit becomes one statement for each number of commits that a wait counts, with that as its value. A
    path from a member through n + 1 of them, with rising numbers, is what lets `wait(pending=n)` cover it.
    They stand in falling order, so that no path goes through one commit twice.
    """
    statements: list[Statement] = []
    queues: list[Array] = []

    def apart(statement: Statement) -> Statement:
        """On a queue for each instance."""
        queues.append(Array(f"async.{len(queues)}", (None,) * len(statement.loops), "stream"))
        return replace(statement, stream=Place(queues[-1].name, tuple(map(Var, statement.variables))))

    def parts(statement: Statement) -> Iterator[Statement]:
        if not (sync := statement.sync):
            yield statement
        elif sync.action == "commit" and sync.group:
            for level in range(_most_pending(program, sync.group.array), -1, -1):
                yield apart(replace(statement, sync=sync._replace(values=(level,))))
        else:
            ordered = (
                sync.is_asynchronous and sync.group and program.array(sync.group.array).role == "ordered"
            )
            statement = replace(statement, stream=sync.group if ordered else None)
            if sync.action in ("parity", *CALLS):
                yield replace(statement, kind="start", accesses=(), sync=None)
            yield apart(statement) if sync.is_asynchronous and not ordered else statement

    for statement in program.statements:
        accesses = tuple(access for access in statement.accesses if access.mode != "index")
        for k, part in enumerate(parts(replace(statement, accesses=accesses, tests=()))):
            statements.append(replace(part, time=(*part.time, k)))
    return replace(program, arrays=(*program.arrays, *queues), statements=tuple(statements))


def _most_pending(program: Program, group: str) -> int:
    waits = (s.sync for s in program.statements if s.sync and s.sync.action == "pending")
    return max((wait.values[0] for wait in waits if wait.group and wait.group.array == group), default=-1)
