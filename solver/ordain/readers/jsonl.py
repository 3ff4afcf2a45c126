"""Traces as JSON Lines, read and written a line at a time."""

from __future__ import annotations

import io
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice, starmap
from typing import Any, BinaryIO

import msgspec

from ordain.model import progress
from ordain.model.actor_builder import ActorBuilder
from ordain.model.errors import InputError, Position
from ordain.model.files import MAX_TEXT_BYTES, PathLike, encoding_of, opened, replacing
from ordain.model.sync import EVERY_MEMBER, Sync
from ordain.model.trace import HOST, Place, Site, Step, TraceData
from ordain.readers.capture.advice import Advice
from ordain.readers.jsonl_lines import VERSION, WITH_ACTORS, Line, explain
from ordain.readers.jsonl_repeats import UNREADABLE, Repeats

_BLOCK = 2**20
_BUFFERS_A_LINE = 10_000
_BATCH = 2048
# Later lines are compared with the steps among this many first lines.
_REMEMBERED = 10_000
_PAIRS = json.JSONDecoder(object_pairs_hook=tuple, parse_int=str).decode


def read_trace(path: PathLike) -> TraceData:
    return read_into(path).build()


def read_into(path: PathLike) -> ActorBuilder:
    """A builder that holds a file's steps."""
    trace = ActorBuilder(os.fspath(path), "jsonl")
    with opened(path) as file:
        add_lines(trace, lines_of(file, trace.file))
    return trace


@progress.without_collection()
def add_lines(trace: ActorBuilder, lines: Iterable[bytes]) -> None:
    decode, encode = msgspec.json.Decoder(Line).decode, msgspec.json.Encoder().encode
    repeats, first, lines = Repeats(trace), 1, iter(lines)
    while texts := list(islice(lines, _BATCH)):
        for number, text in () if repeats.add_all(texts, first) else enumerate(texts, first):
            if repeats.add(text, number):
                continue
            trace.line, before = number, trace.count
            try:
                line = decode(text)
                # Each key has a colon, so a line is cleared by having as many when it is written again.
                # The first way is quicker, but leaves out keys that are given their defaults.
                colons = text.count(b":")
                if b"\\u003" in text or (
                    colons != encode(line).count(b":")
                    and colons != encode(msgspec.json.decode(text)).count(b":")
                ):
                    _refuse_repeats(text)
                if line.actor != trace.actor:
                    trace.actor = line.actor
                line.add_to(trace)
            except InputError as error:
                raise InputError(error.message, Position(trace.file, number)) from None
            except UNREADABLE as error:
                if text.strip():
                    raise InputError(_complaint(text, error), Position(trace.file, number)) from None
            if trace.count == before + 1 and number < _REMEMBERED:
                repeats.remember(text, line)
        first += len(texts)
    trace.line = first


def _refuse_repeats(text: bytes) -> None:
    """The decoder keeps only the last of two values with one key. What `meta` holds is the user's own."""

    def check(value: Any) -> None:
        if isinstance(value, tuple):
            if len(keys := dict(value)) < len(value):
                ((key, _),) = Counter(key for key, _ in value).most_common(1)
                raise InputError(f"the key {key!r:.80} appears twice")
            value = [part for key, part in keys.items() if key != "meta"]
        for part in value:
            if isinstance(part, tuple | list):
                check(part)

    check(_PAIRS(text.decode()))


def lines_of(file: BinaryIO, name: str) -> Iterator[bytes]:
    """A file's lines in UTF-8, with their endings, and without a byte order mark."""
    size = os.fstat(file.fileno()).st_size
    head = file.read(3)
    mark, encoding = encoding_of(head)
    rest, done, count = head[len(mark) :], 0, 0
    if encoding != "utf-8":
        try:
            file, rest = io.BytesIO((rest + file.read()).decode(encoding).encode()), b""
        except UnicodeError:
            raise InputError("this is not UTF-16 text; save it as UTF-8", Position(name)) from None
    while block := file.read(_BLOCK):
        text = rest + block
        lines = (
            text.splitlines(keepends=True) if b"\r" in text else io.BytesIO(text).readlines()
        )  # is quicker
        rest = lines.pop()
        yield from lines
        done, count = done + len(block), count + len(lines)
        if len(rest) > MAX_TEXT_BYTES:
            message = f"this line is over the limit of {MAX_TEXT_BYTES >> 20} MiB"
            raise InputError(message, Position(name, count + 1))
        progress.advance("reading", done, max(size, done))
    yield from rest.splitlines(keepends=True)


def _complaint(text: bytes, error: Exception) -> str:
    try:
        record = msgspec.json.decode(text.rstrip().decode())
    except UnicodeError:
        return "this is not UTF-8 text; save it as UTF-8"
    except RecursionError:
        return "this line nests too deeply"
    except msgspec.MsgspecError as broken:
        if "truncated" in str(broken):
            return "this line is cut off; each step is one whole JSON object on one line"
        return f"this line is not JSON: {str(broken).removeprefix('JSON is malformed: ')}"
    return explain(error, record) if isinstance(error, msgspec.ValidationError) else str(error)


def write_trace(trace: TraceData, path: PathLike) -> None:
    lines = saved_lines(trace)
    with replacing(path) as file:
        while block := b"".join(islice(lines, 10_000)):
            file.write(block)


def saved_lines(trace: TraceData) -> Iterator[bytes]:
    """Its `records`, and then a capture's advice, unless the file can stay at version 1 without it."""
    yield from encoded(record for _, record in records(trace))
    if isinstance(advice := trace.advise, Advice) and _version(trace) != VERSION:
        buffers = list(advice.buffers.items())
        for start in range(0, len(buffers) or 1, _BUFFERS_A_LINE):
            part = replace(advice, buffers=dict(buffers[start : start + _BUFFERS_A_LINE]))
            yield from encoded([{"kind": "advice", "capture": msgspec.to_builtins(part, order="sorted")}])


def _version(trace: TraceData) -> int:
    newer = trace.owners or trace.barriers or trace.groups or trace.values or trace.scratch
    return WITH_ACTORS if newer or trace.has_libraries else VERSION


def encoded(objects: Iterable[Mapping[str, Any]]) -> Iterator[bytes]:
    encode = msgspec.json.Encoder().encode
    for record in objects:
        try:
            yield msgspec.json.format(encode(record), indent=0) + b"\n"
        except (TypeError, ValueError, RecursionError, msgspec.EncodeError) as error:
            raise InputError(f"this {record['kind']} cannot be written as JSON: {error}") from None


def records(trace: TraceData) -> Iterator[tuple[int, Mapping[str, Any]]]:
    """The JSON object of each line, after the number of its last step, or -1 where it issues none."""
    version = _version(trace)
    header = {"kind": "trace", "version": version, "name": trace.name or None, "meta": trace.meta}
    yield -1, _given(header)
    asides = list(reversed(trace.asides))
    marked = HOST
    for number, step in enumerate(trace):
        while asides and asides[-1].before <= number:
            yield -1, asides.pop().record
        actor, stream = trace.owners.get(step.stream, (None, step.stream))
        step = step._replace(stream=stream) if actor else step
        if step.kind == "mark":
            marked = step.stream
            continue
        record = _record(trace, number, step, marked)
        if number in trace.syncs:
            record = _synchronising(record, trace.syncs[number])
        record.update(actor=actor, source=step.site and _source(step.site), meta=trace.meta_of(number))
        yield number, _given(record)
    for aside in reversed(asides):
        yield -1, aside.record


def _record(trace: TraceData, number: int, step: Step, marked: str) -> dict[str, Any]:
    match step.kind:
        case "op":
            inputs = trace.view_inputs.get(number) or [trace.names[trace.name_ids[k]] for k in step.inputs]
            lists = {
                key: list(starmap(_place, trace.named(number, mode)) if trace.values else map(_place, places))
                for mode, key in enumerate(("reads", "writes", "atomics"))
                if (places := getattr(step, key))
            }
            used = {key: value for key, value in {**lists, "inputs": inputs}.items() if value}
            return {"kind": "op", "name": step.name, "stream": step.stream, **used}
        case "alloc" | "free":
            name = None if step.name == step.kind else step.name
            return {"kind": step.kind, "name": name, "stream": step.stream, "buffer": _place(step.writes[0])}
        case "record":
            return {"kind": "record", "stream": step.stream, "event": step.event}
    on = marked if step.kind == "join" else None
    if step.stream == HOST:
        return {"kind": "synchronize", "stream": on, "event": step.event}
    return {"kind": "wait", "stream": step.stream, "event": step.event, "on": on}


def _synchronising(op: dict[str, Any], sync: Sync[str]) -> dict[str, Any]:
    """The line of a step that the trace holds as an op."""
    action, target, values, group, communicator = sync
    line = {"stream": op["stream"], "group": group}
    match action:
        case "" | "signal":
            return op | {"group": group, "signals": target, "nbytes": -values[1] if values else None}
        case "arrive":
            return {"kind": action, **line, "barrier": target, "count": values[0], "expect": values[1]}
        case "parity" | "phase":
            return {"kind": "wait", **line, "barrier": target, action: values[0]}
        case "commit":
            return {"kind": action, "group": group}
        case "pending" | "members":
            return {"kind": "wait", **line, action: None if values[0] == EVERY_MEMBER else values[0]}
    peer = {"send": "to", "recv": "from", "collective": "among"}[action]
    return op | {
        "kind": action,
        peer: target,
        "tag": values[1],
        "group": group,
        "communicator": communicator or None,
    }


def _source(site: Site) -> dict[str, Any]:
    source: dict[str, Any] = {"file": site.file, "line": site.line}
    if site.library:
        source |= {"library": site.library._asdict(), "calls": [call._asdict() for call in site.calls]}
    return source


def _place(place: Place, value: str | None = None) -> object:
    if value is not None:
        return ({"buffer": place} if isinstance(place, str) else place._asdict()) | {"value": value}
    return place if isinstance(place, str) else place._asdict()


def _given(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if value is not None}
