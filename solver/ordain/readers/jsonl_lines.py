"""The kinds of line in a JSON Lines trace. Each adds itself to a builder."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated, Any, get_args

import msgspec

from ordain.model.errors import InputError, nearest
from ordain.model.trace import Box, Place, Site, Window
from ordain.model.trace_builder import TraceBuilder

VERSION = 1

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


class _Source(_Strict):
    file: str
    line: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]

    def site(self) -> Site:
        return Site(self.file, self.line)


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


class _Line(_Strict, tag_field="kind", kw_only=True):
    meta: Any = None


class Header(_Line, tag="trace"):
    version: int = VERSION
    name: str = ""

    def add_to(self, trace: TraceBuilder) -> None:
        if self.version != VERSION:
            raise InputError(f"this release reads traces of version {VERSION}, not {self.version}")
        trace.name = self.name or trace.name
        if self.meta is not None:
            trace.meta[-1] = self.meta


class _Stream(_Line, tag="stream"):
    name: str
    role: str | None = None

    def add_to(self, trace: TraceBuilder) -> None:
        trace.stream(self.name, self.role, self.meta)


class _Buffer(_Line, tag="buffer"):
    name: str
    shape: Numbers | None = None

    def add_to(self, trace: TraceBuilder) -> None:
        trace.buffer(self.name, self.shape, self.meta)


class Op(_Line, tag="op"):
    name: str
    stream: str
    reads: tuple[str | _Part, ...] = ()
    writes: tuple[str | _Part, ...] = ()
    atomics: tuple[str | _Part, ...] = ()
    inputs: tuple[str, ...] = ()
    source: _Source | None = None

    def add_to(self, trace: TraceBuilder) -> None:
        trace.op(
            self.name,
            self.stream,
            map(_place, self.reads) if self.reads else (),
            map(_place, self.writes) if self.writes else (),
            map(_place, self.atomics) if self.atomics else (),
            self.inputs,
            None if self.source is None else self.source.site(),
            self.meta,
        )


class _View(_Line, tag="view"):
    name: str
    inputs: tuple[str, ...] = ()

    def add_to(self, trace: TraceBuilder) -> None:
        trace.view(self.name, self.inputs, self.meta)


class _Record(_Line, tag="record"):
    stream: str
    event: str
    source: _Source | None = None

    def add_to(self, trace: TraceBuilder) -> None:
        trace.record(self.stream, self.event, None if self.source is None else self.source.site(), self.meta)


class _Wait(_Line, tag="wait"):
    stream: str
    event: str | None = None
    on: str | None = None
    source: _Source | None = None

    def add_to(self, trace: TraceBuilder) -> None:
        trace.wait(
            self.stream, self.event, self.on, None if self.source is None else self.source.site(), self.meta
        )


class _Synchronize(_Line, tag="synchronize"):
    stream: str | None = None
    event: str | None = None
    source: _Source | None = None

    def add_to(self, trace: TraceBuilder) -> None:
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


class _Alloc(_Lifetime, tag="alloc"):
    def add_to(self, trace: TraceBuilder) -> None:
        site = None if self.source is None else self.source.site()
        trace.alloc(self.stream, _place(self), site, self.meta, self.name or "alloc")


class _Free(_Lifetime, tag="free"):
    def add_to(self, trace: TraceBuilder) -> None:
        site = None if self.source is None else self.source.site()
        trace.free(self.stream, _place(self), site, self.meta, self.name or "free")


class _Gap(_Line, tag="gap"):
    text: str

    def add_to(self, trace: TraceBuilder) -> None:
        trace.gap(self.text, self.meta)


class _Assumption(_Line, tag="assumption"):
    text: str

    def add_to(self, trace: TraceBuilder) -> None:
        trace.assumption(self.text, self.meta)


Line = (
    Header | _Stream | _Buffer | Op | _View | _Record | _Wait | _Synchronize | _Alloc | _Free
    | _Gap | _Assumption
)  # fmt: skip
_KEYS = {kind.__struct_config__.tag: kind.__struct_fields__ for kind in get_args(Line)}


def add_record(trace: TraceBuilder, record: Mapping[str, Any]) -> None:
    """Adds one line, given as its JSON object."""
    try:
        line = msgspec.convert(record, Line)
    except msgspec.ValidationError as error:
        raise InputError(explain(error, record)) from None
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
        keys = (_Source if path == "source" else _Part).__struct_fields__ if path else _KEYS[kind]
        return f"unknown key {unknown[1]!r:.80} {where}{nearest(unknown[1], keys)}"
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return f"the key {missing[1]!r} is missing {where}"
    return f"{problem[0].lower()}{problem[1:].replace('`', '')} {where}"
