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


class Allocator:
    def __init__(self) -> None:
        self.freed = 0
        self._pools: dict[Queue, dict[Queue, SortedKeyList]] = defaultdict(
            lambda: defaultdict(lambda: SortedKeyList(key=lambda use: use.step.tick))
        )

    def free(self, block: Block, ended: Clock) -> None:
        """Returns a block to its pool; `ended` is the work that is over before it can be handed out."""
        for queue, step in block.last.items():
            if step.tick > ended.get(queue, 0) and not block.pool:
                self._pools[block.home][queue].add(_Use(step, block, self.freed))
        block.died = self.freed
        self.freed += 1

    def is_safe(self, home: Queue, before: Clock) -> bool:
        """Whether every use of the blocks in a stream's pool is among the work in `before`."""
        pool = self._pools[home]
        return all(not uses or uses[-1].step.tick <= before.get(queue, 0) for queue, uses in pool.items())

    def first_write(self, block: Block, step: Step, before: Clock) -> None:
        """Notes the first write of a block on some stream, which follows the work in `before`."""
        for queue, uses in self._pools[block.home].items():
            running = uses.irange_key(min_key=before.get(queue, 0) + 1, reverse=True)
            choices = list(islice((use for use in running if use.order < block.born), _CHOICES))
            if not choices:
                continue
            use = next((use for use in choices if use.block.size == block.size), choices[0])
            uses.remove(use)
            share(Reuse(use.block, block), use.step, step)


def share(memory: Reuse, *steps: Step) -> None:
    """Has each step use the memory as it uses the old block or the new one."""
    for step in steps:
        if any(isinstance(span, Span) and span.block in (memory.old, memory.new) for span in step.writes):
            step.writes += (memory,)
        else:
            step.reads += (memory,)
