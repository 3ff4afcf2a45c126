"""The two forms that a relation between steps takes: listed pairs, and a join on locations.

A join is never listed unless a rule leaves no other way. Accesses are sorted by key, stream and
time, and those that a later access is not ordered after are then one range for each stream.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import numpy as np

from ordain.engines.indexed import arrays
from ordain.engines.indexed.arrays import (
    NONE,
    Ints,
    Mask,
    distinct,
    heads,
    ints,
    mask_at,
    matches,
    runs,
    spread,
    stable_order,
)
from ordain.engines.indexed.clocks import Clocks
from ordain.engines.indexed.keys import Holdings
from ordain.engines.indexed.steps import Cells, Steps, Touches

Test = Callable[[Ints, Ints], Mask]

MAX_PAIRS = 8_000_000
MAX_FILTERED_PAIRS = 200_000_000
MAX_OVERLAP_TESTS = 2_000_000
BATCH = 1_500_000
_LOOSE_BATCH = 20_000


class NoPatternError(Exception):
    """The indexes cannot evaluate this expression, or not within their limits."""


class Origin(Protocol):
    def inverse(self) -> Origin: ...

    def shared(self, first: int, second: int) -> Iterator[Cells]: ...


@dataclass(frozen=True, eq=False)
class Pairs:
    steps: Steps
    first: Ints
    second: Ints
    via: tuple[Origin, ...] = ()
    """What these were taken from, which knows their cells."""

    def inverse(self) -> Pairs:
        return Pairs(self.steps, self.second, self.first, tuple(m.inverse() for m in self.via))

    def where(self, keep: Mask) -> Pairs:
        return replace(self, first=self.first[keep], second=self.second[keep])

    def between(self, sources: Mask, targets: Mask) -> Pairs:
        return self.where(sources[self.first] & targets[self.second])

    def filtered(self, test: Test) -> Pairs:
        return self.where(test(self.first, self.second))

    def holds(self, first: Ints, second: Ints) -> Mask:
        starts, stops = matches(first * self.steps.size + second, self._codes)
        return starts < stops

    def listed(self) -> Pairs:
        return self

    def members(self, side: int) -> Mask:
        """The domain (0) or the range (1)."""
        return mask_at((self.first, self.second)[side], self.steps.size)

    def shared(self, first: int, second: int) -> Iterator[Cells]:
        for join in self.via:
            yield from join.shared(first, second)

    @cached_property
    def _codes(self) -> Ints:
        return np.sort(self.first * self.steps.size + self.second)


class Ranges(NamedTuple):
    """The late access k may meet the early accesses `entries[starts[k]:stops[k]]`, never none."""

    entries: Ints
    """Positions in `Join.early`, by key and then by step."""
    keys: Ints
    late: Touches
    late_keys: Ints
    """In rising order."""
    starts: Ints
    stops: Ints

    @property
    def size(self) -> int:
        return int((self.stops - self.starts).sum())


@dataclass(frozen=True, eq=False)
class Join:
    """The pairs of a step of `early` and a later step of `late` whose locations overlap."""

    steps: Steps
    early: Touches
    late: Touches
    at: Literal["cell", "stream", "actor", "anywhere"] = "cell"
    """What the locations stand for. Unless they are cells, a step has at most one."""
    until: Ints | None = None
    """For each early access, the last step that it meets. At one location, this rises with the steps."""
    unless: Clocks | None = None
    tests: tuple[Test, ...] = ()
    """Each is given the earlier steps, then the later."""
    flipped: bool = False
    """Whether the pairs have their later step first."""
    equals: Clocks | None = None
    """The order that this is the whole of, if any."""

    def inverse(self) -> Join:
        return replace(self, flipped=not self.flipped)

    def between(self, sources: Mask, targets: Mask) -> Join:
        early, late = (targets, sources) if self.flipped else (sources, targets)
        keep = early[self.early.steps]
        until = None if self.until is None else self.until[keep]
        later = self.late.where(late[self.late.steps])
        return replace(self, early=self.early.where(keep), late=later, until=until, equals=None)

    def filtered(self, test: Test) -> Join:
        oriented: Test = (lambda a, b: test(b, a)) if self.flipped else test
        return replace(self, tests=(*self.tests, oriented), equals=None)

    @property
    def is_product(self) -> bool:
        """Whether only the order of the listing keeps a step of one side from a step of the other."""
        return self.at == "anywhere" and self.unless is None and not self.tests

    @property
    def is_loose(self) -> bool:
        loose = self.steps.index.loose
        return bool(loose.any() and (loose[self.early.locations].any() or loose[self.late.locations].any()))

    @property
    def is_tight(self) -> bool:
        """Whether everything in `ranges` is a pair."""
        return not self.tests and self.until is None and not self.is_loose

    def holds(self, first: Ints, second: Ints) -> Mask:
        if self.at == "cell":
            return self._listed.holds(first, second)
        a, b = (second, first) if self.flipped else (first, second)
        early, late = self._locations_by_step
        met: Mask = (a < b) & (early[a] >= 0) & (early[a] == late[b])
        if self.unless is not None:
            met[met] = ~self.unless.holds(a[met], b[met])
        for test in self.tests:
            met[met] = test(a[met], b[met])
        return met

    def listed(self) -> Pairs:
        return self._listed

    def members(self, side: int) -> Mask:
        mask = np.zeros(self.steps.size, np.bool_)
        if self.equals is not None and self.tests:  # a closure starts and ends where its edges do
            mask[(self.equals.sources, self.equals.targets)[side != self.flipped]] = True
            order = np.argsort(self.steps.streams, kind="stable")
            following = np.flatnonzero(~heads(self.steps.streams[order]))
            mask[order[following - (side == self.flipped)]] = True
            return mask
        if not self.is_tight:
            for pairs in self.chunks():
                mask[pairs[side]] = True
            return mask
        for found in self.ranges():
            if side != self.flipped:
                mask[found.late.steps] = True
            else:
                inside = arrays.covered(found.starts, found.stops, len(found.entries))
                mask[self.early.steps[found.entries[inside]]] = True
        return mask

    def last_partners(self) -> Iterator[tuple[Ints, Ints]]:
        """Some of the pairs. Each other pair has an earlier first step than one of these with its second."""
        if self.flipped or not self.is_tight:
            yield from self.chunks()
        else:
            yield from ((self.early.steps[r.entries[r.stops - 1]], r.late.steps) for r in self.ranges())

    def chunks(self) -> Iterator[tuple[Ints, Ints]]:
        """Every pair, some of them more than once."""
        left = MAX_FILTERED_PAIRS
        for found in self.ranges():
            yield from self.spelled_out(found, left)
            left -= found.size

    def spelled_out(self, found: Ranges, limit: int) -> Iterator[tuple[Ints, Ints]]:
        size = _LOOSE_BATCH if self.is_loose else BATCH
        for owners, members in arrays.spread_in_chunks(found.starts, found.stops, size):
            yield self.confirmed(found.entries[members], found.late.where(owners))
            if (limit := limit - len(members)) < 0:
                raise NoPatternError

    def confirmed(self, entries: Ints, late: Touches) -> tuple[Ints, Ints]:
        """The pairs among some early and late accesses that `ranges` puts together."""
        steps, early = self.steps, self.early.where(entries)
        keep = np.ones(len(entries), np.bool_) if self.until is None else late.steps <= self.until[entries]
        for test in self.tests:
            keep[keep] = test(early.steps[keep], late.steps[keep])
        loose, count = steps.index.loose, steps.location_count
        if len(doubted := np.flatnonzero(keep & (loose[early.locations] | loose[late.locations]))):
            codes, which = np.unique(
                early.locations[doubted] * count + late.locations[doubted], return_inverse=True
            )
            if steps.overlaps_tested > MAX_OVERLAP_TESTS:
                raise NoPatternError
            exact = [steps.overlap(*divmod(code, count)) for code in codes.tolist()]
            keep[doubted] = np.array(exact, np.bool_)[which]
        a, b = early.steps[keep], late.steps[keep]
        return (b, a) if self.flipped else (a, b)

    def shared(self, first: int, second: int) -> Iterator[Cells]:
        """The cells at which two steps meet."""
        if self.at != "cell":
            return
        steps, (a, b) = self.steps, (second, first) if self.flipped else (first, second)
        mine = np.flatnonzero(self.early.steps == a)
        mine = mine if self.until is None else mine[self.until[mine] >= b]
        locations, others = self.early.locations[mine], self.late.locations[self.late.steps == b]
        for p in locations.tolist():
            array = steps.array_of(p)
            for q in others[steps.arrays[others] == array].tolist():
                if steps.overlap(p, q):
                    yield steps.shared(p, q)

    def ranges(self) -> Iterator[Ranges]:
        if not len(self.early.steps) or not len(self.late.steps):
            return
        index, count = self.steps.index, self.steps.location_count
        sides = self.early, self.late
        asks = index.asks.where(mask_at(self.late.locations, count).take(index.asks.holders))
        posts = index.posts.where(mask_at(asks.keys, index.total).take(index.posts.keys))
        posts = posts.where(mask_at(self.early.locations, count).take(posts.holders))
        tables = [posts, asks.where(mask_at(posts.keys, index.total).take(asks.keys))]
        if not len(posts.keys):
            return
        load = sum(
            np.bincount(held.keys, np.bincount(side.locations)[held.holders])
            for held, side in zip(tables, sides)
        )
        batches = np.cumsum(load).astype(np.int64) // BATCH
        del load
        for batch in distinct(batches[posts.keys]).tolist():
            chosen = batches == batch
            posts, asks = (held.where(chosen[held.keys]) for held in tables)
            yield from self._ranges(*self._keyed(self.early, posts), *self._keyed(self.late, asks))

    def _keyed(self, side: Touches, held: Holdings) -> tuple[Ints, Ints]:
        """Each access once for each of its keys, by key and then by step."""
        keyed = np.flatnonzero(mask_at(held.holders, self.steps.location_count)[side.locations])
        keyed = keyed[np.argsort(side.steps[keyed], kind="stable")]  # they are mostly in order already
        at, stops = held.spans(side.locations[keyed])
        if not heads(held.holders).all():  # some have several keys
            entries, at = spread(at, stops)
            keyed = keyed[entries]
        keys = held.keys[at]
        order = stable_order(keys)
        return keyed[order], ints(keys[order])

    def _ranges(self, entries: Ints, keys: Ints, asked: Ints, late_keys: Ints) -> Iterator[Ranges]:
        late, streams = self.late.where(asked), self.steps.streams
        if self.unless is None:
            yield from self._since(entries, keys, late, late_keys, np.full(len(asked), -1))
            return
        queues = streams[self.early.steps[entries]]
        order = stable_order(queues)
        entries, keys, queues, late_queues = entries[order], keys[order], queues[order], streams[late.steps]
        for run in runs(queues):
            stream, own = int(queues[run.start]), keys[run]
            _, at = spread(*matches(own[heads(own)], late_keys))
            if len(at := at[late_queues[at] != stream]):
                others = late.where(at)
                floors = self.unless.last_before(stream, others.steps)
                yield from self._since(entries[run], own, others, late_keys[at], floors)

    def _since(
        self, entries: Ints, keys: Ints, late: Touches, late_keys: Ints, floors: Ints
    ) -> Iterator[Ranges]:
        """For each late access, the early ones of its key that come after its floor."""
        size = self.steps.size + 1
        codes, origins = keys * size + self.early.steps[entries], late_keys * size
        stops = np.searchsorted(codes, origins + late.steps)
        # In a safe trace the last early access is mostly no later than the floor, which saves a search.
        at = np.flatnonzero((stops > 0) & (codes.take(stops - 1) > origins + floors))
        late, late_keys, origins, stops = late.where(at), late_keys[at], origins[at], stops[at]
        starts = np.searchsorted(codes, origins + floors[at], "right")
        if self.until is not None:
            alive = np.maximum.accumulate(keys * size + self.until[entries])
            starts = np.maximum(starts, np.searchsorted(alive, origins + late.steps))
        if (some := starts < stops).any():
            yield Ranges(entries, keys, late.where(some), late_keys[some], starts[some], stops[some])

    @cached_property
    def _locations_by_step(self) -> Ints:
        locations = np.full((2, self.steps.size), -1)
        locations[0, self.early.steps], locations[1, self.late.steps] = (
            self.early.locations,
            self.late.locations,
        )
        return locations

    @cached_property
    def _listed(self) -> Pairs:
        return replace(collect(self.steps, self.chunks()), via=(self,))


Term = Pairs | Join


def collect(steps: Steps, chunks: Iterator[tuple[Ints, Ints]]) -> Pairs:
    """The distinct pairs among some chunks."""
    codes, total = [NONE], 0
    for first, second in chunks:
        codes.append(distinct(first * steps.size + second))
        if (total := total + len(codes[-1])) > MAX_PAIRS:
            raise NoPatternError
    return Pairs(steps, *np.divmod(distinct(np.concatenate(codes)), steps.size or 1))


def follow(first: Ints, middle: Ints, sources: Ints, targets: Ints) -> tuple[Ints, Ints]:
    """The composition of two listed relations."""
    order = np.argsort(sources, kind="stable")
    starts, stops = matches(middle, sources[order])
    if (stops - starts).sum() > MAX_PAIRS:
        raise NoPatternError
    owners, members = spread(starts, stops)
    return first[owners], targets[order[members]]
