"""The kinds of line in a JSON Lines trace. Each adds itself to a builder."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated, Any, get_args

import msgspec

from ordain.model.actor_builder import ActorBuilder
from ordain.model.errors import InputError, nearest
from ordain.model.trace import HOST, Box, Named, Place, Site, Window
from ordain.model.verdict import Frame
from ordain.readers.capture.advice import Advice

VERSION, WITH_ACTORS = 1, 2
"""A trace is written in the first version that can hold it."""

Numbers = tuple[int, ...]


class _Strict(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    pass


class _Part(_Strict):
    buffer: str
    lower: Numbers | None = None
    upper: Numbers | None = None
    offset: int | None = None
    shape: Numbers | None = None
    strides: Numbers | None = None
    value: Annotated[str, msgspec.Meta(min_length=1)] | None = None


_LineNumber = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class _Frame(_Strict):
    function: str
    line: _LineNumber
    file: str

    def frame(self) -> Frame:
        return Frame(self.function, self.line, self.file)


class _Source(_Strict):
    file: str
    line: _LineNumber
    library: _Frame | None = None
    calls: tuple[_Frame, ...] = ()

    def site(self) -> Site:
        if self.library is None:
            if self.calls:
                raise InputError('the "calls" of a source lead to a "library", which is missing')
            return Site(self.file, self.line)
        return Site(self.file, self.line, self.library.frame(), tuple(map(_Frame.frame, self.calls)))


def _place(part: str | _Part | _Lifetime) -> Place:
    if isinstance(part, str):
        return part
    buffer = part.buffer
    boxed = part.lower is not None or part.upper is not None
    if part.offset is None and part.shape is None and part.strides is None:
        if not boxed:
            return _place(buffer)
        if part.lower is not None and part.upper is not None and isinstance(buffer, str):
            return Box(buffer, part.lower, part.upper)
    elif not boxed and part.shape is not None and part.strides is not None and isinstance(buffer, str):
        return Window(buffer, part.offset or 0, part.shape, part.strides)
    raise InputError('a place has "lower" and "upper", or else "offset", "shape" and "strides"')


def _access(part: str | _Part) -> Place | Named:
    if isinstance(part, str):
        return part
    return _place(part) if part.value is None else Named(_place(part), part.value)


class _Line(_Strict, tag_field="kind", kw_only=True):
    meta: Any = None
    actor: str = ""


class Header(_Line, tag="trace"):
    version: int = VERSION
    name: str = ""

    def add_to(self, trace: ActorBuilder) -> None:
        if self.version not in (VERSION, WITH_ACTORS):
            raise InputError(
                f"this release reads traces of version {VERSION} or {WITH_ACTORS}, not {self.version}"
            )
        trace.name = self.name or trace.name
        if self.meta is not None:
            trace.meta = self.meta


class _Stream(_Line, tag="stream"):
    name: str
    role: str | None = None

    def add_to(self, trace: ActorBuilder) -> None:
        trace.stream(self.name, self.role, self.meta)


class _Buffer(_Line, tag="buffer"):
    name: str
    shape: Numbers | None = None
    scratch: bool = False

    def add_to(self, trace: ActorBuilder) -> None:
        trace.buffer(self.name, self.shape, self.meta, self.scratch)


def _stream(line: Any) -> str:
    """A step of an actor is on its own thread, unless it names a stream."""
    if line.stream is None and not line.actor:
        raise InputError(f"the key 'stream' is missing in this {line.__struct_config__.tag}")
    return HOST if line.stream is None else line.stream


def _extras(line: Any) -> dict[str, Any]:
    return {"site": None if line.source is None else line.source.site(), "meta": line.meta}


class Op(_Line, tag="op"):
    name: str
    stream: str | None = None
    group: str | None = None
    signals: str | None = None
    nbytes: int = 1
    reads: tuple[str | _Part, ...] = ()
    writes: tuple[str | _Part, ...] = ()
    atomics: tuple[str | _Part, ...] = ()
    inputs: tuple[str, ...] = ()
    source: _Source | None = None

    def add_to(self, trace: ActorBuilder) -> None:
        if asynchronous := self.group is not None or self.signals is not None:
            trace.check_asynchronous(_stream(self), self.group, self.signals, self.nbytes)
        trace.op(
            self.name,
            self.stream or _stream(self),
            map(_access, self.reads) if self.reads else (),
            map(_access, self.writes) if self.writes else (),
            map(_access, self.atomics) if self.atomics else (),
            self.inputs,
            None if self.source is None else self.source.site(),
            self.meta,
        )
        if asynchronous:
            trace.runs_in(self.group, self.signals, self.nbytes)


class _View(_Line, tag="view"):
    name: str
    inputs: tuple[str, ...] = ()

    def add_to(self, trace: ActorBuilder) -> None:
        trace.view(self.name, self.inputs, self.meta)


class _Record(_Line, tag="record"):
    stream: str
    event: str
    source: _Source | None = None

    def add_to(self, trace: ActorBuilder) -> None:
        trace.record(self.stream, self.event, None if self.source is None else self.source.site(), self.meta)


class _Wait(_Line, tag="wait"):
    stream: str | None = None
    event: str | None = None
    on: str | None = None
    barrier: str | None = None
    parity: int | None = None
    phase: int | None = None
    group: str | None = None
    pending: int | None = None
    members: int | None = None
    source: _Source | None = None

    def add_to(self, trace: ActorBuilder) -> None:
        others = self.barrier, self.parity, self.phase, self.group, self.pending, self.members
        if others.count(None) == len(others):
            site = None if self.source is None else self.source.site()
            trace.wait(self.stream or _stream(self), self.event, self.on, site, self.meta)
            return
        kinds = (
            (self.event, self.on),
            (self.barrier, self.parity, self.phase),
            (self.group, self.pending, self.members),
        )
        if sum(keys.count(None) < len(keys) for keys in kinds) > 1:
            raise InputError(
                "a wait is for one event, stream, barrier or group, and takes only that one's keys"
            )
        if self.barrier is not None:
            trace.wait_for_phase(_stream(self), self.barrier, self.parity, self.phase, **_extras(self))
        elif self.group is not None:
            trace.check_asynchronous(_stream(self), self.group)
            trace.wait_for_group(self.group, self.pending, self.members, **_extras(self))
        else:
            trace.wait(_stream(self), self.event, self.on, **_extras(self))


class _Barrier(_Line, tag="barrier"):
    name: str
    count: int = 1

    def add_to(self, trace: ActorBuilder) -> None:
        trace.barrier(self.name, self.count, self.meta)


class _Group(_Line, tag="group"):
    name: str
    ordered: bool = False

    def add_to(self, trace: ActorBuilder) -> None:
        trace.group(self.name, self.ordered, self.meta)


class _Arrive(_Line, tag="arrive"):
    barrier: str
    count: int = 1
    expect: int = 0
    stream: str | None = None
    source: _Source | None = None

    def add_to(self, trace: ActorBuilder) -> None:
        trace.arrive(_stream(self), self.barrier, self.count, self.expect, **_extras(self))


class _Commit(_Line, tag="commit"):
    group: str
    source: _Source | None = None

    def add_to(self, trace: ActorBuilder) -> None:
        trace.commit(self.group, **_extras(self))


class _Call(_Line, kw_only=True):
    name: str
    tag: int | str = 0
    communicator: str = ""
    stream: str | None = None
    group: str | None = None
    source: _Source | None = None


class _Send(_Call, tag="send"):
    to: str
    reads: tuple[str | _Part, ...] = ()

    def add_to(self, trace: ActorBuilder) -> None:
        places = list(map(_access, self.reads))
        trace.message(
            "send",
            self.name,
            _stream(self),
            self.to,
            places,
            self.tag,
            self.group,
            self.communicator,
            **_extras(self),
        )


class _Receive(_Call, tag="recv"):
    peer: str = msgspec.field(name="from")
    writes: tuple[str | _Part, ...] = ()

    def add_to(self, trace: ActorBuilder) -> None:
        places = list(map(_access, self.writes))
        trace.message(
            "recv",
            self.name,
            _stream(self),
            self.peer,
            places,
            self.tag,
            self.group,
            self.communicator,
            **_extras(self),
        )


class _Collective(_Call, tag="collective"):
    among: tuple[str, ...]
    reads: tuple[str | _Part, ...] = ()
    writes: tuple[str | _Part, ...] = ()

    def add_to(self, trace: ActorBuilder) -> None:
        reads, writes = (list(map(_access, side)) for side in (self.reads, self.writes))
        trace.collective(
            self.name,
            _stream(self),
            self.among,
            reads,
            writes,
            self.tag,
            self.group,
            self.communicator,
            **_extras(self),
        )


class _Synchronize(_Line, tag="synchronize"):
    stream: str | None = None
    event: str | None = None
    source: _Source | None = None

    def add_to(self, trace: ActorBuilder) -> None:
        trace.synchronize(
            self.stream, self.event, None if self.source is None else self.source.site(), self.meta
        )


class _Lifetime(_Line):
    """`buffer` is any place; a box's or a window's keys may also stand beside a buffer's name."""

    stream: str
    buffer: str | _Part
    lower: Numbers | None = None
    upper: Numbers | None = None
    offset: int | None = None
    shape: Numbers | None = None
    strides: Numbers | None = None
    name: str = ""
    source: _Source | None = None

    def place(self) -> Place:
        if isinstance(self.buffer, _Part) and self.buffer.value is not None:
            raise InputError('an alloc or a free leaves no value in its place; leave "value" out')
        return _place(self)


class _Alloc(_Lifetime, tag="alloc"):
    def add_to(self, trace: ActorBuilder) -> None:
        site = None if self.source is None else self.source.site()
        trace.alloc(self.stream, self.place(), site, self.meta, self.name or "alloc")


class _Free(_Lifetime, tag="free"):
    def add_to(self, trace: ActorBuilder) -> None:
        site = None if self.source is None else self.source.site()
        trace.free(self.stream, self.place(), site, self.meta, self.name or "free")


class _Gap(_Line, tag="gap"):
    text: str

    def add_to(self, trace: ActorBuilder) -> None:
        trace.gap(self.text, self.meta)


class _Assumption(_Line, tag="assumption"):
    text: str

    def add_to(self, trace: ActorBuilder) -> None:
        trace.assumption(self.text, self.meta)


class _Advice(_Line, tag="advice"):
    capture: Advice

    def add_to(self, trace: ActorBuilder) -> None:
        trace.advise = trace.advise | self.capture if isinstance(trace.advise, Advice) else self.capture


Line = (
    Header | _Stream | _Buffer | Op | _View | _Record | _Wait | _Synchronize | _Alloc | _Free
    | _Gap | _Assumption | _Barrier | _Group | _Arrive | _Commit | _Send | _Receive | _Collective | _Advice
)  # fmt: skip
_KEYS = {kind.__struct_config__.tag: kind.__struct_encode_fields__ for kind in get_args(Line)}


def add_record(trace: ActorBuilder, record: Mapping[str, Any]) -> None:
    """Adds one line, given as its JSON object."""
    try:
        line = msgspec.convert(record, Line)
    except msgspec.ValidationError as error:
        raise InputError(explain(error, record)) from None
    trace.actor = line.actor
    line.add_to(trace)


def explain(error: msgspec.ValidationError, record: object) -> str:
    """Why a JSON value is no line of a trace."""
    if not isinstance(record, Mapping):
        return "each line of a trace is one JSON object"
    kind = record.get("kind")
    if kind is None:
        return 'this line has no "kind"'
    if not isinstance(kind, str) or kind not in _KEYS:
        hint = nearest(str(kind), _KEYS) or f"; the kinds are {', '.join(_KEYS)}"
        return f"unknown kind {kind!r:.80}{hint}"
    problem, _, path = str(error).partition(" - at `$.")
    path = path.rstrip("`")
    where = f"in {path}" if path else f"in this {kind}"
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        part = _Source if path == "source" else _Frame if path.startswith("source") else _Part
        keys = part.__struct_fields__ if path else _KEYS[kind]
        return f"unknown key {unknown[1]!r:.80} {where}{nearest(unknown[1], keys)}"
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return f"the key {missing[1]!r} is missing {where}"
    return f"{problem[0].lower()}{problem[1:].replace('`', '')} {where}"
