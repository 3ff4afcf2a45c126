"""The caching allocator at its least helpful.

A freed block goes back to the pool of the stream that allocated it, where it is split and merged at will,
so any later allocation on that stream may receive it. A new tensor is safe from all such blocks exactly when
its first write on each stream follows every use of them that `record_stream` did not cover. Where one does
not, the allocator is taken to choose that block, and the two steps come to share memory in the trace.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import islice
from typing import NamedTuple

from sortedcontainers import SortedKeyList

from ordain.readers.capture.steps import Block, Clock, Queue, Reuse, Span, Step

# Of the blocks that would race, this many of the latest are searched for one of the same size.
_CHOICES = 16


class _Use(NamedTuple):
    step: Step
    block: Block
    order: int


class _Uses:
    """One stream's last uses of the blocks in a pool. Few runs choose among them, so they are sorted late."""

    def __init__(self) -> None:
        self.latest = 0
        self.unsorted: list[_Use] = []
        self._sorted = SortedKeyList(key=lambda use: use.step.tick)

    def take(self, block: Block, after: int) -> _Use | None:
        """Removes a use beyond the tick `after`, of a block that was freed before this one was allocated."""
        while self.unsorted:
            self._sorted.add(self.unsorted.pop())
        running = self._sorted.irange_key(min_key=after + 1, reverse=True)
        choices = list(islice((use for use in running if use.order < block.born), _CHOICES))
        if not choices:
            return None
        use = next((use for use in choices if use.block.size == block.size), choices[0])
        self._sorted.remove(use)
        self.latest = self._sorted[-1].step.tick if self._sorted else 0
        return use


class Allocator:
    def __init__(self) -> None:
        self.freed = 0
        self._pools: dict[Queue, dict[Queue, _Uses]] = defaultdict(lambda: defaultdict(_Uses))

    def free(self, block: Block, ended: Clock) -> None:
        """Returns a block to its pool; `ended` is the work that is over before it can be handed out."""
        for queue, step in block.last.items():
            if step.tick > ended.get(queue, 0) and not block.pool:
                uses = self._pools[block.home][queue]
                uses.unsorted.append(_Use(step, block, self.freed))
                uses.latest = max(uses.latest, step.tick)
        block.died = self.freed
        self.freed += 1

    def is_safe(self, home: Queue, before: Clock) -> bool:
        """Whether every use of the blocks in a stream's pool is among the work in `before`."""
        for queue, uses in self._pools[home].items():  # noqa: SIM110
            if uses.latest > before.get(queue, 0):
                return False
        return True

    def first_write(self, block: Block, step: Step, before: Clock) -> None:
        """Notes the first write of a block on some stream, which follows the work in `before`."""
        for queue, uses in self._pools[block.home].items():
            if uses.latest > (after := before.get(queue, 0)) and (use := uses.take(block, after)):
                share(Reuse(use.block, block), use.step, step)


def share(memory: Reuse, *steps: Step) -> None:
    """Has each step use the memory as it uses the old block or the new one."""
    for step in steps:
        if any(isinstance(span, Span) and span.block in (memory.old, memory.new) for span in step.writes):
            step.writes += (memory,)
        else:
            step.reads += (memory,)
