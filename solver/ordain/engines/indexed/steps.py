"""A trace as arrays, with a number for everything that a step can touch."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ordain.engines.indexed import cells
from ordain.engines.indexed.arrays import Ints, Mask, chosen, ints, mask_at, runs
from ordain.engines.indexed.cells import Part, Shape, Solver
from ordain.engines.indexed.keys import Holdings, Keys, keys_of
from ordain.model import trace as t
from ordain.model.facts import Leaf
from ordain.model.names import isl_names
from ordain.model.trace import Box, TraceData, buffer_of
from ordain.model.verdict import Element

Cells = dict[int, Any]
"""A set of cells: for each array that has some, an isl set."""

_MODES = {"reads": t.READ, "writes": t.WRITE, "atomics": t.ATOMIC}
_KINDS = {"allocs": t.ALLOC, "renews": t.ALLOC, "frees": t.FREE, "records": t.RECORD, "waits": t.WAIT}
NO_VALUE = -1
_POINT = Box("", (), ())


class Touches(NamedTuple):
    """A relation from steps to cells, as the step and the location of each access."""

    steps: Ints
    locations: Ints

    def where(self, keep: Mask | Ints) -> Touches:
        return Touches(*chosen(self, keep))

    @staticmethod
    def join(*parts: Touches) -> Touches:
        return Touches(*map(np.concatenate, zip(*parts)))


class Index(NamedTuple):
    """The keys of each location. A location's posts meet another's asks if the two overlap."""

    posts: Holdings
    asks: Holdings
    total: int
    loose: Mask
    """The locations for which that is not "only if"."""


class Steps:
    """An *array* is a buffer, an event, a stream or a step's result, numbered in that order.

    A *location* is a set of cells of one array. Location k is all of array k; parts of buffers follow.
    """

    def __init__(self, trace: TraceData, solver: Solver | None = None) -> None:
        self._solver = solver
        self.trace = trace = trace.in_topological_order()
        self.size = len(trace)
        self.kinds, self.streams = np.asarray(trace.kinds), ints(trace.stream_ids)
        self.first_event = len(trace.buffers)
        self.first_stream = self.first_event + len(trace.events)
        self.first_result = self.first_stream + len(trace.streams)
        self.first_part = self.first_result + self.size
        self._buffer_numbers = {name: k for k, name in enumerate(trace.buffers)}
        self._parts: list[Part] = []
        self._part_locations: dict[Part, int] = {}
        self._index: Index | None = None
        self._arrays = np.arange(self.first_part)
        self._isl: dict[Hashable, Any] = {}
        self._overlaps: dict[tuple[int, int], bool] = {}
        locations = ints([*map(self.location, trace.places), 0])
        places = ints(trace.access_places)
        listed = np.where(places < 0, self.first_result + ~places, locations[np.maximum(places, 0)])
        empty = [self._buffer_numbers[name] for name, shape in trace.shapes.items() if 0 in shape]
        keep = (listed >= 0) & ~np.isin(listed, empty)
        self._accesses = Touches(ints(trace.access_steps), listed).where(keep)
        self._modes = np.asarray(trace.access_modes)[keep]
        self._kept = keep

    def location(self, place: t.Place) -> int:
        """The number of a place, or -1 where it is an empty part."""
        if isinstance(place, str):
            return self._buffer_numbers[place]
        if cells.is_empty(place):
            return -1
        location = self._part_locations.setdefault(place, self.location_count)
        if location == self.location_count:
            self._parts.append(place)
        return location

    @property
    def location_count(self) -> int:
        return self.first_part + len(self._parts)

    @property
    def arrays(self) -> Ints:
        """The array of each location."""
        if fresh := self._parts[len(self._arrays) - self.first_part :]:
            self._arrays = np.append(self._arrays, [self._buffer_numbers[part.buffer] for part in fresh])
        return self._arrays

    def array_of(self, location: int) -> int:
        return (
            location if location < self.first_part else self._buffer_numbers[buffer_of(self.part(location))]
        )

    def shape(self, array: int) -> Shape:
        if array >= self.first_event:
            return ()
        name = self.trace.buffers[array]
        return self.trace.shapes.get(name, (cells.UNBOUNDED,) * self.trace.ranks[name])

    def has_row_major_order(self, array: int) -> bool:
        return cells.UNBOUNDED not in self.shape(array)[1:]

    def part(self, location: int) -> Part:
        if location >= self.first_part:
            return self._parts[location - self.first_part]
        if location >= self.first_event:
            return _POINT
        shape = self.shape(location)
        return Box(self.trace.buffers[location], (0,) * len(shape), shape)

    def isl_set(self, location: int) -> Any:
        """Equal parts of buffers of one shape give the same object."""
        part, shape = self.part(location), self.shape(self.array_of(location))
        if (key := (part[1:], shape)) not in self._isl:
            self._isl[key] = cells.isl_set(part, shape)
        return self._isl[key]

    def overlap(self, a: int, b: int) -> bool:
        """Whether two locations of one array share a cell."""
        if (a, b) not in self._overlaps:
            shape = self.shape(self.array_of(a))
            self._overlaps[a, b] = a == b or cells.overlap(self.part(a), self.part(b), shape, self._solver)
        return self._overlaps[a, b]

    def shared(self, a: int, b: int) -> Cells:
        """For two locations that overlap, cells to show in a finding."""
        array = self.array_of(a)
        return {array: cells.shared(self.part(a), self.part(b), self.shape(array), self._solver)}

    @property
    def overlaps_tested(self) -> int:
        return len(self._overlaps)

    def outside(self, locations: Ints) -> Mask:
        """Which of these locations reach out of bounds."""
        used = np.flatnonzero(mask_at(locations, self.location_count)[self.first_part :]) + self.first_part
        shapes = {array: self.shape(array) for array in set(self.arrays[used].tolist())}
        pairs = zip(used.tolist(), self.arrays[used].tolist())
        found = [
            location for location, array in pairs if not cells.in_bounds(self.part(location), shapes[array])
        ]
        return mask_at(ints(found), self.location_count)[locations]

    def element(self, found: Iterable[Cells]) -> Element | None:
        """The least cell of some sets, by its array's name and then its index."""
        named = [(self.label(array), part) for each in found for array, part in each.items()]
        if not named:
            return None
        import islpy as isl

        from ordain.engines.symbolic.witness import least

        name = min(label for label, _ in named)
        return Element(
            name, min(least(isl.Map.from_range(part)).second for label, part in named if label == name)
        )

    def label(self, array: int) -> str:
        trace = self.trace
        if array >= self.first_result:
            return trace.names[trace.name_ids[array - self.first_result]]
        if array >= self.first_stream:
            return trace.streams[array - self.first_stream]
        return trace.events[array - self.first_event] if array >= self.first_event else trace.buffers[array]

    def of_kind(self, kind: int) -> Ints:
        return np.flatnonzero(self.kinds == kind)

    @property
    def hosts(self) -> Ints:
        """For each step, the host of its actor."""
        return ints(self.trace.hosts)[self.streams] if self.trace.hosts else np.zeros_like(self.streams)

    def members(self, leaf: Leaf) -> Mask:
        """A base set of steps, other than one in isl notation."""
        match leaf.name:
            case "all":
                return np.ones(self.size, np.bool_)
            case "stage":
                return self._named(leaf.args)
            case "device_syncs":
                return self.kinds == t.BARRIER
            case "stuck" | "surplus":
                return mask_at(ints(list(getattr(self.trace.run, leaf.name))), self.size)
            case "on_host":
                return self.streams == self.hosts
        roles = [f"on_{self.trace.roles.get(name)}" for name in self.trace.streams]
        return (np.array(roles) == leaf.name)[self.streams]

    def links(self, relation: str) -> tuple[Ints, Ints]:
        """The pairs of a base relation that the trace lists."""
        if relation == "marked":
            return self.of_kind(t.MARK), self.of_kind(t.JOIN)
        listed = self.trace.run.relations.get(relation, ()) if self.trace.run else ()
        first, second = ints(self.trace.matching if relation == "matched" else listed).reshape(-1, 2).T
        return first, second

    def _named(self, labels: Sequence[Hashable]) -> Mask:
        """The steps that have one of these as their name, or else as their tuple name."""
        mask = np.array([name in labels for name in self.trace.names], np.bool_)[ints(self.trace.name_ids)]
        for label in set(labels).difference(self.trace.names):
            mask[self.tuple_names.index(str(label))] = True
        return mask

    def touches(self, relation: str) -> Touches:
        """A base relation from steps to cells."""
        accesses, ops = self._accesses, self.of_kind(t.OP)
        if relation == "indexes":
            queued = np.flatnonzero(self.streams != self.hosts)
            others = (self.touches(name) for name in (*_MODES, "records", "waits"))
            return Touches.join(*others, Touches(queued, self.first_stream + self.streams[queued]))
        if relation in _MODES:
            listed = accesses.where(self._modes == _MODES[relation])
            return (
                Touches.join(listed, Touches(ops, self.first_result + ops))
                if relation == "writes"
                else listed
            )
        if relation in ("allocs", "renews", "frees", "wants"):
            return accesses.where(self._listed(relation))
        steps = self.of_kind(_KINDS[relation])
        return Touches(steps, self.first_event + ints(np.asarray(self.trace.event_ids)[steps]))

    def valued(self, relation: str) -> tuple[Touches, Ints]:
        """A base relation's accesses to buffers, and the number of the value that each names."""
        listed = self._listed(relation)
        return self._accesses.where(listed), self._values[listed]

    def named(self, step: int, *modes: int) -> list[tuple[int, str | None]]:
        """The locations of a step's accesses to buffers in some modes, each with the value that it names."""
        located = ((self.location(place), value) for place, value in self.trace.named(step, *modes))
        return [(location, value) for location, value in located if location >= 0]

    def holds(self, location: int, element: Element) -> bool:
        array = self.array_of(location)
        cell = Box(element.buffer, element.index, tuple(at + 1 for at in element.index))
        return self.label(array) == element.buffer and cells.overlap(
            self.part(location), cell, self.shape(array)
        )

    def _listed(self, relation: str) -> Mask:
        if relation == "wants":
            return (self._modes == t.READ) & (self._values != NO_VALUE)
        if relation in _MODES:
            return self._modes == _MODES[relation]
        return self.kinds[self._accesses.steps] == _KINDS[relation]

    @cached_property
    def _values(self) -> Ints:
        trace, numbers = self.trace, dict[str, int]()
        by_place = np.full(len(trace.places) + 1, NO_VALUE)
        by_place[list(trace.values)] = [numbers.setdefault(v, len(numbers)) for v in trace.values.values()]
        return by_place[np.maximum(ints(trace.access_places)[self._kept], -1)]

    def in_scratch(self, arrays: Ints) -> Mask:
        return np.isin(arrays, [self._buffer_numbers[name] for name in self.trace.scratch])

    def existing_arrays(self) -> list[int]:
        """All but the host, and the results of steps that are not ops."""
        named = [array for array in range(self.first_result) if array != self.first_stream]
        return named + (self.first_result + self.of_kind(t.OP)).tolist()

    @cached_property
    def tuple_names(self) -> list[str]:
        """The isl tuple name of each step, then of each of `existing_arrays`."""
        labels = [self.trace.names[k] for k in self.trace.name_ids]
        labels += [self.label(a) + ".result" * (a >= self.first_result) for a in self.existing_arrays()]
        return isl_names(labels)

    @cached_property
    def groups(self) -> Ints:
        """The statement of each step, numbered as they first appear. Repeats share a name and a source line.

        With no source line, a step that is not an op is also told by its stream, and its event or buffer.
        """
        trace, sites = self.trace, ints(self.trace.site_ids)
        bare = (sites < 0) & (self.kinds != t.OP)
        subjects = ints(trace.event_ids)
        subjects[self._accesses.steps] = self.arrays[self._accesses.locations]
        groups = ints(trace.name_ids) * len(t.KINDS) + self.kinds
        for column in (sites + 1, self.streams * bare, (subjects + 1) * bare):
            combined = groups * (column.max(initial=0) + 1) + column
            _, firsts, groups = np.unique(combined, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(firsts))[groups]

    @property
    def index(self) -> Index:
        if self._index is None or len(self._index.loose) < self.location_count:
            self._index = self._build_index()
        return self._index

    def _build_index(self) -> Index:
        arrays, total = self.arrays, self.first_part
        loose = np.zeros(self.location_count, np.bool_)
        undivided = np.flatnonzero(~mask_at(arrays[total:], total))
        posts, asks = ([Holdings(undivided, undivided)] for _ in range(2))
        by_array = total + np.argsort(arrays[total:], kind="stable")
        known: dict[Hashable, Keys] = {}
        for run in runs(arrays[by_array]):
            array = int(arrays[by_array[run.start]])
            shape = self.shape(array)
            locations = by_array[run] if 0 in shape else np.append(array, by_array[run])
            parts = [self.part(location) for location in locations.tolist()]
            if (alike := (shape, *(part[1:] for part in parts))) not in known:
                known[alike] = keys_of(parts, shape)
            keys = known[alike]
            for rows, side in ((posts, keys.posts), (asks, keys.asks)):
                rows.append(Holdings(locations.astype(np.int32)[side.holders], total + side.keys))
            loose[locations] = keys.loose
            total += keys.total
        return Index(Holdings.join(posts), Holdings.join(asks), total, loose)
