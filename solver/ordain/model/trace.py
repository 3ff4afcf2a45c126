"""A flat trace: a list of steps, held in columns so that millions of them stay small."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, Literal, NamedTuple, Protocol

from ordain.model.digraph import adjacency, classes, topological
from ordain.model.errors import UndecidedError
from ordain.model.program import Kind, Mode
from ordain.model.sync import Sync
from ordain.model.verdict import Finding, Frame, Instance

HOST = "host"
KINDS: tuple[Kind, ...] = ("op", "alloc", "free", "record", "wait", "mark", "join", "barrier", "start")
OP, ALLOC, FREE, RECORD, WAIT, MARK, JOIN, BARRIER, START = range(len(KINDS))
MODES: tuple[Mode, ...] = ("read", "write", "atomic")
READ, WRITE, ATOMIC = range(len(MODES))


class Box(NamedTuple):
    """The cells from `lower` up to, but not including, `upper`."""

    buffer: str
    lower: tuple[int, ...]
    upper: tuple[int, ...]


class Window(NamedTuple):
    """The cells at `offset + sum(i * stride)` in row-major order, for each index i of `shape`."""

    buffer: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


Place = str | Box | Window
"""A name stands for all of that buffer."""


class Named(NamedTuple):
    """A place, with the value that a step reads or writes there."""

    place: Place
    value: str


def buffer_of(place: Place) -> str:
    return place if isinstance(place, str) else place.buffer


class Site(NamedTuple):
    """The line of a user's code that issued a step."""

    file: str
    line: int
    library: Frame | None = None
    """Where a library issued it for that line."""
    calls: tuple[Frame, ...] = ()
    """Each call on the way there, outermost first: the function that is called, and the line that calls."""

    @property
    def issuer(self) -> tuple[str, int]:
        return (self.library.file, self.library.line) if self.library else (self.file, self.line)


class Step(NamedTuple):
    """One row of a trace, spelled out. The kinds are those of a program's statements."""

    kind: Kind
    name: str
    stream: str
    event: str | None
    line: int
    site: Site | None
    reads: tuple[Place, ...]
    writes: tuple[Place, ...]
    atomics: tuple[Place, ...]
    inputs: tuple[int, ...]
    """The steps whose results it reads, with views looked through."""


class Aside(NamedTuple):
    """A line that issues nothing, as its JSON object. It stands just before the step `before`."""

    before: int
    line: int
    record: Mapping[str, Any]


class Change(NamedTuple):
    """An edit of the code behind a trace, which removes a race.

    With `wait`, the second step's stream waits for the first's each time that one of the two lines runs:
    "before" the second's, or "after" the first's. With `buffers`, those are no longer shared. With neither,
    each second step waits for just its own first.
    """

    text: str
    wait: Literal["before", "after"] | None = None
    exact_text: str = ""
    """Where `text` leaves a choice of places: the words for the one that was tried on the other findings."""
    buffers: frozenset[str] = frozenset()
    indirect: bool = False
    """Whether its race is a poor example of a fault, as one in reused memory is."""


class Adviser(Protocol):
    """Speaks of findings in the terms of whatever made the trace."""

    def worded(self, finding: Finding) -> Finding: ...

    def changes(self, finding: Finding) -> Sequence[Change]: ...


class Run(NamedTuple):
    """What one run of a trace with actors has shown. Its steps are numbered as they ended."""

    origins: Sequence[int]
    """For each step, its number in the trace that was run."""
    actors: Sequence[str]
    ended: int
    """How many ended. The others began, and were blocked."""
    phases: Mapping[int, int]
    relations: Mapping[str, Sequence[tuple[int, int]]]
    """The pairs of each base relation of actors.rules."""
    stuck: Mapping[int, str]
    """The steps that may be blocked for ever, and for the first few what they wait for."""
    surplus: Sequence[int]


@dataclass(frozen=True, eq=False, repr=False)
class TraceData:
    """Made by `TraceBuilder`. Each column has one entry a step, and -1 where the step has none."""

    kinds: array[int]
    name_ids: array[int]
    stream_ids: array[int]
    event_ids: array[int]
    lines: array[int]
    """Lines in the trace's file, or in the file it would be saved as. A mark and its join share one."""
    site_ids: array[int]

    access_steps: array[int]
    """These three columns have one entry an access, in the order of the steps."""
    access_modes: array[int]
    access_places: array[int]
    """A position in `places`, or `~step` for the result of that step. Writing a result takes no entry."""

    names: Sequence[str]
    streams: Sequence[str]
    """The host is the first."""
    events: Sequence[str]
    sites: Sequence[Site]
    places: Sequence[Place]
    ranks: Mapping[str, int]
    """Every buffer."""
    shapes: Mapping[str, tuple[int, ...]]
    """The declared buffers."""
    roles: Mapping[str, str]
    asides: Sequence[Aside] = ()
    meta: Any = None
    """That of the whole trace."""
    metas: Sequence[Any] = ()
    """By step, as far as the last that has one."""
    view_inputs: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    """The `inputs` as they were given, of each step that names a view."""
    gaps: tuple[str, ...] = ()
    """What the trace's maker could not model. With any, no verdict is `proved`."""
    assumptions: tuple[str, ...] = ()
    file: str = ""
    format: str = ""
    """What `file` holds: "jsonl" or "migraphx"."""
    name: str = ""
    advise: Adviser | None = None
    hosts: Sequence[int] = ()
    """With several actors: for each stream, the stream that is its actor's host."""
    matching: Sequence[tuple[int, int]] = ()
    """Pairs of steps, of any actors, of which the first ends before the second."""
    syncs: Mapping[int, Sync[str]] = field(default_factory=dict)
    barriers: Mapping[str, int] = field(default_factory=dict)
    """The arrivals that end a phase of each."""
    groups: Mapping[str, bool] = field(default_factory=dict)
    """Whether each is ordered."""
    owners: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """For each stream of a named actor: that actor, and what it calls the stream."""
    instances: Sequence[Instance] = ()
    """Where this is a program at some sizes: the instance that each step is, before any run."""
    run: Run | None = None
    """Set where this is not the trace as it was given, but one run of it."""
    values: Mapping[int, str] = field(default_factory=dict)
    """By position in `places`, which holds a place once for each value that it is named as."""
    scratch: frozenset[str] = frozenset()
    """The buffers that hold nothing at the start."""

    def __len__(self) -> int:
        return len(self.kinds)

    def __iter__(self) -> Iterator[Step]:
        return map(self.step, range(len(self)))

    def meta_of(self, step: int) -> Any:
        return self.metas[step] if step < len(self.metas) else None

    def accesses_of(self, step: int) -> range:
        start = bisect_left(self.access_steps, step)
        return range(start, bisect_left(self.access_steps, step + 1, start))

    def named(self, step: int, *modes: int) -> Iterator[tuple[Place, str | None]]:
        """The places of a step's accesses in some modes, each with the value that it names."""
        numbers = (self.access_places[k] for k in self.accesses_of(step) if self.access_modes[k] in modes)
        return ((self.places[number], self.values.get(number)) for number in numbers if number >= 0)

    @cached_property
    def wanted(self) -> frozenset[str]:
        """The buffers of which some read names a value."""
        accesses = zip(self.access_modes, self.access_places) if self.values else ()
        read = {place for mode, place in accesses if mode == READ}
        return frozenset(buffer_of(self.places[place]) for place in read & self.values.keys())

    def step(self, number: int) -> Step:
        places: tuple[list[Place], ...] = ([], [], [])
        inputs = []
        for k in self.accesses_of(number):
            if (place := self.access_places[k]) < 0:
                inputs.append(~place)
            else:
                places[self.access_modes[k]].append(self.places[place])
        event, site = self.event_ids[number], self.site_ids[number]
        return Step(
            KINDS[self.kinds[number]],
            self.names[self.name_ids[number]],
            self.streams[self.stream_ids[number]],
            self.events[event] if event >= 0 else None,
            self.lines[number],
            self.sites[site] if site >= 0 else None,
            tuple(places[READ]),
            tuple(places[WRITE]),
            tuple(places[ATOMIC]),
            tuple(inputs),
        )

    @property
    def has_actors(self) -> bool:
        return bool(self.hosts)

    @property
    def has_libraries(self) -> bool:
        return any(site.library for site in self.sites)

    @cached_property
    def buffers(self) -> tuple[str, ...]:
        return tuple(self.ranks)

    def in_topological_order(self) -> TraceData:
        """The trace with each step after all that it waits for. Each actor's steps keep their order."""
        if all(first < second for first, second in self.matching):
            return self
        issued = classes(self.hosts[stream] if self.hosts else 0 for stream in self.stream_ids).values()
        order = topological(adjacency(len(self), chain(self.matching, *map(pairwise, issued))))
        if len(order) < len(self):
            raise UndecidedError("its steps wait for each other in a cycle")
        new = dict(zip(order, range(len(order))))
        accesses = sorted(
            (new[step], mode, place if place >= 0 else ~new[~place])
            for step, mode, place in zip(self.access_steps, self.access_modes, self.access_places)
        )
        columns: dict[str, Any] = {name: [getattr(self, name)[k] for k in order] for name in _STEP_COLUMNS}
        columns |= zip(("access_steps", "access_modes", "access_places"), zip(*accesses))
        columns = {name: array("i", column) for name, column in columns.items()}
        return replace(self, **columns, matching=[(new[a], new[b]) for a, b in self.matching])


_STEP_COLUMNS = ("kinds", "name_ids", "stream_ids", "event_ids", "lines", "site_ids")
