"""The private memory of CUDA graphs, with the allocator at its least helpful.

A replay uses the addresses of its capture. So a block that was freed, and any that was allocated later in
the same pool and on the same stream, may be the same memory in every replay, in whichever order those come.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from ordain.readers.capture.steps import Block, Lost, Pool, Queue, Reuse, Span, Step, T


def _died(block: Block) -> float:
    return math.inf if block.died is None else block.died


def _private(parts: tuple[Span | Reuse, ...]) -> list[Span]:
    return [part for part in parts if isinstance(part, Span) and part.block.pool]


class Sharing:
    """Finds the steps that may use the same private memory at once."""

    def __init__(self) -> None:
        self._uses: dict[tuple[Pool | None, Queue], dict[Any, list[tuple[int, Step, Block, bool]]]] = (
            defaultdict(lambda: defaultdict(list))
        )

    def use(self, step: Step, lane: T, tick: int, before: dict[T, int]) -> Iterator[tuple[Step, Reuse]]:
        """Notes a step, and gives for each of its blocks the latest that it races with on any other lane."""
        writes = {span.block: False for span in _private(step.reads)}
        writes |= {span.block: True for span in _private(step.writes)}
        for block, written in writes.items():
            lanes = self._uses[block.pool, block.home]
            for other, uses in lanes.items():
                ended = tick if other is lane else before.get(other, 0)
                for at, earlier, shared, also_written in reversed(uses):
                    if at <= ended:
                        break
                    old, new = sorted((block, shared), key=_died)
                    if (written or also_written) and _died(old) < new.born:
                        yield earlier, Reuse(old, new)
                        break
            lanes[lane].append((tick, step, block, written))


class _Writes:
    """The writes to one pool, less those that a later one outdoes in both its birth and its death."""

    def __init__(self) -> None:
        self._youngest: list[tuple[int, float, Block, Step]] = []
        self._first_freed: list[tuple[int, float, Block, Step]] = []

    def add(self, time: int, block: Block, step: Step) -> None:
        for stack, key in ((self._youngest, -block.born), (self._first_freed, _died(block))):
            while stack and stack[-1][1] >= key:
                stack.pop()
            stack.append((time, key, block, step))

    def over(self, block: Block, since: int) -> tuple[Block, Step] | None:
        """A write after `since` to a block that may be the same memory."""
        for stack, limit in ((self._youngest, -_died(block)), (self._first_freed, block.born)):
            index = bisect_right(stack, since, key=itemgetter(0))
            if index < len(stack) and stack[index][1] < limit:
                return stack[index][2:]
        return None


class Contents:
    """Finds a read of a result that the replay of another graph, however well ordered, may have replaced."""

    def __init__(self) -> None:
        self._time = 0
        self._pools: dict[tuple[Pool | None, Queue], _Writes] = defaultdict(_Writes)
        self._written: dict[Block, dict[Span, int]] = defaultdict(dict)

    def use(self, step: Step) -> list[tuple[Step, Lost]]:
        self._time += 1
        lost = []
        for span in _private(step.reads):
            block, written = span.block, self._written[span.block]
            times = [
                time for part, time in written.items() if part.offset < span.end and span.offset < part.end
            ]
            if times and (found := self._pools[block.pool, block.home].over(block, min(times))):
                lost.append((found[1], Lost(block, found[0])))
                written.clear()
        for span in _private(step.writes):
            block, written = span.block, self._written[span.block]
            if math.prod(span.shape) * span.itemsize == span.end - span.offset:
                for part in [part for part in written if span.offset <= part.offset and part.end <= span.end]:
                    del written[part]
            written[span] = self._time
            self._pools[block.pool, block.home].add(self._time, block, step)
        return lost
