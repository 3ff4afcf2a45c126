"""A barrier's state in one run, and the orders that must hold if every run is to be like it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, product

from ordain.model.errors import UndecidedError
from ordain.model.sync import Sync

_MAX_SUMS = 100_000


@dataclass
class Barrier:
    count: int
    arrivals: int = 0
    nbytes: int = 0
    phases: list[list[int]] = field(default_factory=lambda: [[]])
    """The contributions to each phase. The last has not ended."""
    waiting: list[int] = field(default_factory=list)
    passed: list[tuple[int, int]] = field(default_factory=list)
    """Each parity wait that has ended, and the phase that let it through."""

    def contribute(self, node: int, arrivals: int, nbytes: int) -> bool:
        """Whether that ends the phase."""
        self.phases[-1].append(node)
        self.arrivals, self.nbytes = self.arrivals + arrivals, self.nbytes + nbytes
        if ended := self.arrivals == self.count and not self.nbytes:
            self.phases.append([])
            self.arrivals = 0
        return ended

    def letting_through(self, wait: Sync[str]) -> int | None:
        """The phase whose end lets a wait go on now, if any does."""
        current, (value,) = len(self.phases) - 1, wait.values
        if wait.action == "phase":
            return value if value < current else None
        return current - 1 if current % 2 != value else None

    def orders(
        self, syncs: Sequence[Sync[str]], stream_of: Callable[[int], int]
    ) -> Iterator[tuple[str, int, int]]:
        """The pairs of each base relation. The start of a wait or a copy is the node before it."""
        phases = self.phases
        for a, b in (pair for both in pairwise(phases) for pair in product(*both)):
            yield "next_phase", a, b - (syncs[b].action == "signal")
        for wait, k in self.passed:
            yield from (("opens", a, wait - 1) for a in (phases[k - 1] if k > 0 else ()))
            yield from (("closes", wait, b) for b in (phases[k + 1] if k + 2 < len(phases) else ()))
        for parts in phases if self.arrivals == self.count else phases[:-1]:
            bare = [node for node in parts if syncs[node].action == "arrive" and not syncs[node].values[0]]
            sure = {a for a in bare if any(_precedes(a, b, parts, syncs, stream_of) for b in parts)}
            for node in bare:
                others = [other for other in parts if other != node]
                if _may_end(others, sure, syncs):
                    yield from (("announces", node, b) for b in others if syncs[b].values[0])

    def surplus(self, syncs: Sequence[Sync[str]]) -> int | None:
        """A contribution that the last phase has no room for: in another run it could end without that."""
        parts = self.phases[-1]
        if self.arrivals > self.count:
            return next(node for node in reversed(parts) if syncs[node].values[0])
        copies = [node for node in parts if syncs[node].action == "signal"]
        if self.arrivals < self.count or self.nbytes >= 0:
            return None
        return copies[-1] if -self.nbytes in _sums([-syncs[node].values[1] for node in copies]) else None


def _precedes(
    a: int, b: int, parts: list[int], syncs: Sequence[Sync[str]], stream_of: Callable[[int], int]
) -> bool:
    """Whether `b` is an arrival that counts, and one stream runs `a` before it."""
    plain = syncs[b].action == "arrive" and syncs[a].group is None and syncs[b].group is None
    return (
        plain and syncs[b].values[0] > 0 and stream_of(a) == stream_of(b) and parts.index(a) < parts.index(b)
    )


def _may_end(parts: Sequence[int], sure: set[int], syncs: Sequence[Sync[str]]) -> bool:
    """Whether the bytes can come to 0, with the arrivals, what is `sure` to precede them, and some more."""
    values = [(syncs[node].values[0] or node in sure, syncs[node].values[1]) for node in parts]
    return -sum(n for needed, n in values if needed) in _sums([n for needed, n in values if not needed])


def _sums(numbers: Sequence[int]) -> set[int]:
    sums = {0}
    for number in numbers:
        sums |= {total + number for total in sums}
        if len(sums) > _MAX_SUMS:
            raise UndecidedError("a phase has too many copies of different sizes")
    return sums
