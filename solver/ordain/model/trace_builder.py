"""Builds a TraceData a step at a time, and refuses what no trace may hold."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from ordain.model import trace as t
from ordain.model.errors import InputError, Position, nearest
from ordain.model.files import MAX_RANK
from ordain.model.sync import Sync
from ordain.model.trace import HOST, Aside, Box, Named, Place, Site, TraceData, Window

MAX_INDEX = 2**64
_FLAT_VIEW = 64


class Repeat(NamedTuple):
    """A step that can be issued again."""

    row: tuple[int, ...]
    accesses: tuple[tuple[int, int], ...]
    """The mode and the place of each."""
    name: str | None
    """That of an op."""


class _View:
    """What a view stands for: steps, and other views too wide to copy."""

    __slots__ = ("parts",)

    def __init__(self, parts: Iterable[int | _View]) -> None:
        self.parts = tuple(dict.fromkeys(parts))


class TraceBuilder:
    """Each method is one line of the JSON Lines format, and adds nothing where it raises.

    `line` is the line that the next call is on. It counts up by itself, as in the saved file; a
    reader sets it before each call. `site` is the user's own line behind a step.
    """

    def __init__(self, file: str = "", format: str = "", name: str = "") -> None:
        self.file, self.format, self.name = file, format, name
        self.line = 2
        self.count = 0
        """How many steps there are so far."""
        self.meta: Any = None
        self._metas: list[Any] = []
        self.syncs: dict[int, Sync[str]] = {}
        self.barriers: dict[str, int] = {}
        self.groups: dict[str, bool] = {}
        self.advise: t.Adviser | None = None
        self._rows: list[int] = []
        self._accesses: list[int] = []
        self._packed = array("i"), array("i")
        """Those two lists are quick to add to, and are moved here now and then."""
        self._names: dict[str, int] = {}
        self._events: dict[str, int] = {}
        self._sites: dict[Site, int] = {}
        self._streams = {HOST: 0}
        self._places: dict[Place | Named, int] = {}
        self._scratch: set[str] = set()
        self._ranks: dict[str, int | None] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._roles: dict[str, str] = {}
        self._latest: dict[str, int | _View] = {}
        self._view_inputs: dict[int, tuple[str, ...]] = {}
        self._asides: list[Aside] = []
        self._actor = ""
        self._results = {"": self._latest}
        self._lanes: dict[tuple[str, str], str] = {}

    @property
    def actor(self) -> str:
        """Who issues the next steps. Each has its own streams, events and `inputs`. "" is the trace's own."""
        return self._actor

    @actor.setter
    def actor(self, name: str) -> None:
        if name == HOST:
            self._fail(f"an actor cannot be called {HOST!r}")
        self._actor, self._latest = name, self._results.setdefault(name, {})

    def _lane(self, stream: str) -> str:
        """A name for one of the current actor's streams that no other has. Its host has the actor's name."""
        if (label := self._lanes.get(key := (self._actor, stream))) is None:
            label = (
                stream if not self._actor else self._actor if stream == HOST else f"{self._actor}.{stream}"
            )
            if self._actor and stream != HOST:
                self._lane(HOST)
            if label in self._streams and (self._actor or label in self._lanes.values()):
                self._fail(f"{label!r} names both an actor and another stream")
            self._streams.setdefault(label, len(self._streams))
            self._lanes[key] = label
        return label

    def stream(self, name: str, role: str | None = None, meta: Any = None) -> None:
        if role not in (None, "default", "blocking"):
            self._fail(f'a role is "default" or "blocking", not {role!r}')
        if role and name == HOST:
            self._fail("the host has no role")
        label = self._lane(name) if len(self._results) > 1 else name
        if role and self._roles.setdefault(label, role) != role:
            self._fail(f"the stream {name!r} already has the role {self._roles[label]!r}")
        self._streams.setdefault(label, len(self._streams))
        self._aside(kind="stream", name=name, role=role, actor=self._actor or None, meta=meta)

    def buffer(
        self, name: str, shape: Sequence[int] | None = None, meta: Any = None, scratch: bool = False
    ) -> None:
        if shape is not None:
            shape = tuple(shape)
            self._check_numbers(shape)
            if any(extent < 0 for extent in shape):
                self._fail(f"the shape of {name!r} has a negative extent")
            if self._shapes.get(name, shape) != shape:
                self._fail(f"{name!r} already has the shape {list(self._shapes[name])}")
            if self._ranks.get(name) not in (None, len(shape)):
                self._fail(f"{name!r} was already used with rank {self._ranks[name]}; declare it first")
            self._shapes[name], self._ranks[name] = shape, len(shape)
        self._ranks.setdefault(name, None)
        self._scratch.update([name] * scratch)
        self._aside(kind="buffer", name=name, shape=shape, scratch=scratch or None, meta=meta)

    def op(
        self,
        name: str,
        stream: str,
        reads: Iterable[Place | Named] = (),
        writes: Iterable[Place | Named] = (),
        atomics: Iterable[Place | Named] = (),
        inputs: Sequence[str] = (),
        site: Site | None = None,
        meta: Any = None,
    ) -> None:
        step, known = self.count, self._places
        found: list[int] = []
        for place in reads:
            found += step, t.READ, known.get(place) or self._place(place)
        for place in writes:
            found += step, t.WRITE, known.get(place) or self._place(place)
        for place in atomics:
            found += step, t.ATOMIC, known.get(place) or self._place(place)
        listed = len(found)
        for given in inputs:
            if type(producer := self._latest.get(given)) is not int:
                found[listed:] = [n for maker in self._through_views(inputs) for n in (step, t.READ, ~maker)]
                break
            found += step, t.READ, ~producer
        self._accesses += found
        self._latest[name] = step
        self._step(t.OP, name, stream, None, site, meta)

    def view(self, name: str, inputs: Sequence[str] = (), meta: Any = None) -> None:
        parts: list[int | _View] = []
        for value in map(self._value, inputs):
            parts += value.parts if isinstance(value, _View) and len(value.parts) <= _FLAT_VIEW else [value]
        self._latest[name] = _View(parts)
        self._aside(kind="view", name=name, inputs=tuple(inputs), actor=self._actor or None, meta=meta)

    def record(self, stream: str, event: str, site: Site | None = None, meta: Any = None) -> None:
        self._step(t.RECORD, "record", stream, event, site, meta)

    def wait(
        self,
        stream: str,
        event: str | None = None,
        on: str | None = None,
        site: Site | None = None,
        meta: Any = None,
    ) -> None:
        """`stream` waits for an event, or for all that is so far issued `on` another stream."""
        name = "synchronize" if stream == HOST else "wait"
        if on is None and event is not None:
            self._step(t.WAIT, name, stream, event, site, meta)
        elif on is not None and event is None:
            self._step(t.MARK, name, on, None, site, None)
            self.line -= 1
            self._step(t.JOIN, name, stream, None, site, meta)
        else:
            self._fail('a wait takes either "event" or "on"')

    def synchronize(
        self, stream: str | None = None, event: str | None = None, site: Site | None = None, meta: Any = None
    ) -> None:
        if stream is None and event is None:
            self._step(t.BARRIER, "synchronize", HOST, None, site, meta)
        elif stream is None or event is None:
            self.wait(HOST, event, stream, site, meta)
        else:
            self._fail('a synchronize takes "stream", "event" or neither, but not both')

    def alloc(
        self, stream: str, place: Place, site: Site | None = None, meta: Any = None, name: str = "alloc"
    ) -> None:
        self._accesses += self.count, t.WRITE, self._place(place)
        self._step(t.ALLOC, name, stream, None, site, meta)

    def free(
        self, stream: str, place: Place, site: Site | None = None, meta: Any = None, name: str = "free"
    ) -> None:
        self._accesses += self.count, t.WRITE, self._place(place)
        self._step(t.FREE, name, stream, None, site, meta)

    def gap(self, text: str, meta: Any = None) -> None:
        """Names something that happened but is not in the trace, so that nothing is proved."""
        if not text:
            self._fail("a gap needs a text that says what is missing")
        self._aside(kind="gap", text=text, meta=meta)

    def assumption(self, text: str, meta: Any = None) -> None:
        """A sentence that every verdict on this trace repeats."""
        self._aside(kind="assumption", text=text, meta=meta)

    def last_step(self, name: str | None) -> Repeat | None:
        """What `repeat` needs to issue the last step again, where that takes no looking up."""
        step, start = self.count - 1, len(self._accesses)
        if not self._rows or self._lanes or step in self.syncs or step in self._view_inputs:
            return None
        while start and self._accesses[start - 3] == step:
            start -= 3
        accesses = tuple(zip(self._accesses[start + 1 :: 3], self._accesses[start + 2 :: 3]))
        if any(place < 0 for _, place in accesses):
            return None
        return Repeat(tuple(self._rows[-6:]), accesses, name)

    def repeat(self, earlier: Repeat, line: int) -> None:
        """Issues a step again. Traces are mostly loops, and this is the quick way."""
        (kind, name_id, stream, event, _, site), accesses, name = earlier
        step = self.count
        self._rows += kind, name_id, stream, event, line, site
        for mode, place in accesses:
            self._accesses += step, mode, place
        if name is not None:
            self._results[""][name] = step
        self.count = step + 1
        if not step & 0xFFF:
            self._pack()

    def repeat_all(
        self,
        earlier: Sequence[Repeat],
        which: NDArray[Any],
        names: NDArray[Any],
        metas: Sequence[Any],
        line: int,
    ) -> None:
        """`repeat` for lines in a row: the kth is `earlier[which[k]]`, and if an op is called `names[k]`."""
        first, size, known = self.count, len(which), self._names
        rows = np.array([step.row for step in earlier], np.intc).take(which, 0)
        ops = np.flatnonzero(rows[:, 0] == t.OP)
        given = names[ops].tolist()
        rows[ops, 1] = [known.setdefault(name, len(known)) for name in given]
        rows[:, 4] = np.arange(line, line + size)
        table = np.array([(0, *each) for step in earlier for each in step.accesses], np.intc).reshape(-1, 3)
        counts = np.array([len(step.accesses) for step in earlier])
        steps = np.repeat(np.arange(size), counts[which])
        shifts = counts.cumsum()[which] - counts[which].cumsum()
        accesses = table.take(np.arange(len(steps)) + shifts[steps], 0)
        accesses[:, 0] = first + steps
        for packed, more in zip(self._pack(), (rows, accesses)):
            packed.frombytes(more.tobytes())
        self._results[""].update(zip(given, (first + ops).tolist()))
        if metas:
            self._annotate(metas)
        self.count += size

    def build(self) -> TraceData:
        """The trace so far. Building may go on afterwards."""
        rows, accesses = self._pack()
        kinds, names, streams, events, lines, sites = (rows[k::6] for k in range(6))

        def texts(kind: str) -> tuple[str, ...]:
            return tuple(dict.fromkeys(a.record["text"] for a in self._asides if a.record["kind"] == kind))

        owners = {label: key for key, label in self._lanes.items() if key[0]}
        hosts = [self._streams[owners[label][0]] if label in owners else 0 for label in self._streams]
        return TraceData(
            kinds, names, streams, events, lines, sites, accesses[::3], accesses[1::3], accesses[2::3],
            names=tuple(self._names),
            streams=tuple(self._streams),
            events=tuple(self._events),
            sites=tuple(self._sites),
            places=tuple(place.place if isinstance(place, Named) else place for place in self._places),
            values={k: place.value for place, k in self._places.items() if isinstance(place, Named)},
            scratch=frozenset(self._scratch),
            ranks={name: rank or 0 for name, rank in self._ranks.items()},
            shapes=dict(self._shapes),
            roles=dict(self._roles),
            asides=tuple(self._asides),
            meta=self.meta,
            metas=tuple(self._metas),
            view_inputs=dict(self._view_inputs),
            gaps=texts("gap"),
            assumptions=texts("assumption"),
            file=self.file,
            format=self.format,
            name=self.name,
            advise=self.advise,
            hosts=hosts if owners else (),
            syncs=dict(self.syncs),
            barriers=dict(self.barriers),
            groups=dict(self.groups),
            owners=owners,
        )  # fmt: skip

    def _step(
        self, kind: int, name: str, stream: str, event: str | None, site: Site | None, meta: Any
    ) -> None:
        names, streams, step, line = self._names, self._streams, self.count, self.line
        if len(self._results) > 1:
            stream = self._lane(stream)
        self._rows += (
            kind,
            names.setdefault(name, len(names)),
            streams.setdefault(stream, len(streams)),
            -1 if event is None else self._events.setdefault(event, len(self._events)),
            line,
            -1 if site is None else self._sites.setdefault(site, len(self._sites)),
        )
        if meta is not None:
            self._annotate([meta])
        self.count, self.line = step + 1, line + 1
        if not step & 0xFFF:
            self._pack()

    def _annotate(self, metas: Sequence[Any]) -> None:
        """Gives the next steps their `meta`."""
        self._metas += [None] * (self.count - len(self._metas))
        self._metas += metas

    def _pack(self) -> tuple[array[int], array[int]]:
        for packed, recent in zip(self._packed, (self._rows, self._accesses)):
            packed.frombytes(struct.Struct(f"{len(recent)}i").pack(*recent))  # twice as fast as fromlist
            recent.clear()
        return self._packed

    def _aside(self, **record: Any) -> None:
        given = {key: value for key, value in record.items() if value is not None}
        self._asides.append(Aside(self.count, self.line, given))
        self.line += 1

    def _value(self, name: str) -> int | _View:
        if name not in self._latest:
            hint = nearest(name, list(self._latest)[-1000:])
            self._fail(f"the input {name!r} names no earlier op or view{hint}")
        return self._latest[name]

    def _through_views(self, inputs: Sequence[str]) -> list[int]:
        values = list(map(self._value, inputs))
        self._view_inputs[self.count] = tuple(inputs)
        seen = set(values)
        while values:
            if isinstance(value := values.pop(), _View):
                values += (fresh := [part for part in value.parts if part not in seen])
                seen.update(fresh)
        return sorted(value for value in seen if isinstance(value, int))

    def _place(self, given: Place | Named) -> int:
        if given in self._places:
            return self._places[given]
        place = given.place if isinstance(given, Named) else given
        if isinstance(place, str):
            self._ranks.setdefault(place, None)
        else:
            rank = self._box_rank(place) if isinstance(place, Box) else self._window_rank(place)
            name, known = place.buffer, self._ranks.get(place.buffer)
            if known not in (None, rank):
                how = "is declared with" if name in self._shapes else "is not declared, and was used with"
                self._fail(f"{name!r} {how} rank {known}, but this place has rank {rank}")
            self._ranks[name] = rank
        return self._places.setdefault(given, len(self._places))

    def _box_rank(self, box: Box) -> int:
        _, lower, upper = box
        if len(lower) != len(upper):
            self._fail('"lower" and "upper" must be of one length')
        for low, high in zip(lower, upper):
            if len(lower) > MAX_RANK or not -MAX_INDEX <= low <= high <= MAX_INDEX:
                self._check_numbers(lower)
                self._check_numbers(upper)
                self._fail(f'"lower" is {low} where "upper" is only {high}')
        return len(lower)

    def _window_rank(self, window: Window) -> int:
        if len(window.shape) != len(window.strides):
            self._fail('"shape" and "strides" must be of one length')
        if any(extent < 0 for extent in window.shape):
            self._fail("this window has a negative extent")
        reach = abs(window.offset) + sum(max(n - 1, 0) * abs(s) for n, s in zip(window.shape, window.strides))
        for numbers in (window.shape, window.strides, (reach,)):
            self._check_numbers(numbers)
        shape = self._shapes.get(window.buffer)
        if shape == () and reach and all(window.shape):
            self._fail(f"{window.buffer!r} is a single cell, and this window reaches beyond it")
        return 1 if shape is None else len(shape)

    def _check_numbers(self, numbers: Sequence[int]) -> None:
        if len(numbers) > MAX_RANK:
            self._fail(f"the rank {len(numbers)} is over the limit of {MAX_RANK}")
        for number in numbers:
            if not -MAX_INDEX <= number <= MAX_INDEX:
                self._fail("an index or extent is over the limit of 2**64")

    def _fail(self, message: str) -> NoReturn:
        raise InputError(message, Position(self.file, self.line) if self.file else None)
