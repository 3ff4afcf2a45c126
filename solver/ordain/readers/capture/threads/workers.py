"""Memory that each worker of a pool keeps for itself, in a `threading.local`.

Two tasks share it only if one worker runs both, one after the other. So it is checked in the order of this
run's workers, while for all other memory any worker may run any task.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import cache

from ordain.readers.capture.history import Entry, Thread
from ordain.readers.capture.steps import Block, Reuse, Span


def own_blocks(entries: Sequence[Entry]) -> set[Block]:
    """Those that a worker made and keeps, and that no other thread uses."""
    own: set[Block] = set()
    for entry in entries:
        kept = (entry.thread.worker or entry.thread).kept
        if entry.action == "allocate" and entry.subject in kept and not entry.subject.pool:
            own.add(entry.subject)
        elif entry.action == "step":
            parts = entry.subject.reads + entry.subject.writes
            own -= {part.block for part in parts if isinstance(part, Span)} - kept
    return own


def in_turn(entries: Sequence[Entry]) -> Iterator[Entry]:
    """With each task after all that its worker did before."""
    last: dict[Thread, Entry] = {}
    for entry in entries:
        worker = entry.thread.worker or entry.thread
        if (before := last.get(worker)) and before.thread is not entry.thread:
            yield Entry(entry.thread, "receive", before)
        last[worker] = entry
        yield entry


def apart(entries: Sequence[Entry], own: Container[Block]) -> Iterator[Entry]:
    """With a copy of those blocks for each task, which is never allocated or freed."""

    @cache
    def copy(block: Block, task: Thread) -> Block:
        return replace(block)

    def moved(part: Span | Reuse, task: Thread) -> Span | Reuse:
        if isinstance(part, Span) and part.block in own:
            return part._replace(block=copy(part.block, task))
        return part

    for entry in entries:
        if entry.action == "step" and entry.thread.worker:
            step, task = entry.subject, entry.thread
            reads, writes = (tuple(moved(p, task) for p in parts) for parts in (step.reads, step.writes))
            yield Entry(task, "step", replace(step, reads=reads, writes=writes))
        else:
            yield entry
