"""From the steps of a capture to a trace: names made unique, and bytes turned into cells."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

from ordain.model.actor_builder import ActorBuilder
from ordain.model.trace import Place, Site, Window
from ordain.readers.capture.advice import Advice, Buffer, work_of
from ordain.readers.capture.current import default_on
from ordain.readers.capture.meetings import add_meeting, in_turn
from ordain.readers.capture.steps import DEFAULT, HOST, Block, Lost, Queue, Reuse, Span, Step


class _Names(dict[Any, str]):
    """Distinct names for things that the user's code calls the same: `x`, `x#2`, `x#3`."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._counts: Counter[str] = Counter()

    def __missing__(self, thing: Any) -> str:
        name = thing.name
        while name in self._taken:
            self._counts[thing.name] += 1
            name = f"{thing.name}#{self._counts[thing.name] + 1}"
        self._taken.add(name)
        self[thing] = name
        return name


def export(
    steps: list[Step],
    left_out: set[Step],
    builder: ActorBuilder,
    may_hang: bool,
    lanes: Iterable[tuple[Queue, Queue, str]] = (),
) -> Advice:
    """Adds the steps as the builder's actor's, and returns what words suggestions for findings on them.

    With threads, `lanes` gives the stream and the thread that each queue of the steps stands for.
    """
    turns = in_turn(steps) if may_hang else {}
    kept = [0, *accumulate(len(turns[step]) if step in turns else step not in left_out for step in steps)]
    steps = [each for step in steps if step not in left_out for each in turns.get(step, (step,))]
    prefix = builder.actor and f"{builder.actor}."
    units: dict[Block, int] = {}
    places: dict[Span | Reuse, Any] = dict.fromkeys(
        part for step in steps for part in step.reads + step.writes
    )
    for span in places:
        if isinstance(span, Span):
            unit = units.get(span.block, span.block.size)
            units[span.block] = math.gcd(unit, span.itemsize, span.offset, *span.strides)

    # An event shares no name with a buffer, as both are cells to the rules.
    streams, names, buffers, declared = _Names(), _Names(), {}, set()
    # Only the old tensor's step reads reused memory. With threads it may be listed second.
    readers = {part: step for step in steps for part in step.reads if isinstance(part, Reuse)}
    host, default = streams[HOST], streams[DEFAULT]
    defaults = [
        queue for queue in {step.queue for step in steps} if queue and queue is default_on(queue.device)
    ]
    if builder.actor and len(defaults) == 1:  # so that each rank calls its own GPU's stream the same
        streams[defaults[0]] = default

    def life(block: Block) -> dict[str, Any]:
        if not block.dated:
            return {"memory": block.kind, "pool": "shared by threads or CUDA graphs"}
        return {
            "memory": block.kind,
            "stream": streams[block.home],
            "allocated": kept[block.since],
            "freed": None if block.until is None else kept[min(block.until, len(kept) - 1)],
            "born": block.born,
            "died": block.died,
            "recorded": sorted(map(streams.__getitem__, block.recorded)),
        }

    def place(step: Step, part: Span | Reuse) -> Place:
        thing = part if isinstance(part, Reuse) else part.block
        name = prefix + names[thing]
        if name not in declared:
            declared.add(name)
            if isinstance(thing, Reuse):
                use = readers.get(thing, step)
                successor = "" if thing.new is thing.old else thing.new.name
                kind = "lost" if isinstance(thing, Lost) else "pooled" if thing.old.pool else "reused"
                buffers[name] = Buffer(
                    kind,
                    thing.old.name,
                    successor,
                    streams[thing.old.home],
                    (use.site.issuer, streams[use.queue]),
                )
                builder.buffer(name, (), {"memory": "reused"})
            else:
                cells = thing.size // units[thing]
                builder.buffer(
                    name, thing.shape if math.prod(thing.shape) == cells else (cells,), life(thing)
                )
        found = places[part] = name if isinstance(part, Reuse) else _window(name, part, units[part.block])
        return found

    for step in steps:
        at = step.site
        site = Site(at.file, at.line, at.library, at.calls) if at.file else None
        stream = streams[step.queue] if step.queue else None
        event = names[step.event] if step.event else None
        if step.kind == "op":
            reads, writes = (
                [places[part] or place(step, part) for part in step.reads],
                [places[part] or place(step, part) for part in step.writes],
            )
            if step.meeting:
                add_meeting(builder, step.meeting, step.name, stream or host, reads, writes, site)
            else:
                builder.op(step.name, stream or host, reads, writes, site=site)
        elif step.kind == "free" and stream:
            builder.free(stream, place(step, step.writes[0]), site, name=step.name)
        elif step.kind == "record" and stream and event:
            builder.record(stream, event, site)
        elif step.kind == "wait" and stream:
            builder.wait(stream, event, streams[step.on] if step.on else None, site)
        else:
            builder.synchronize(stream, event, site)
    enclosing = frozenset(step.site.issuer for step in steps if step.site.encloses)
    threads = {streams[queue]: (streams[stream], thread) for queue, stream, thread in lanes}
    events = {work_of(work.site.issuer, streams[work.queue]): event for work, event in _recorded_after(steps)}
    return Advice(buffers, enclosing, frozenset(filter(None, [builder.actor])), events, threads)


def _recorded_after(steps: list[Step]) -> Iterator[tuple[Step, str]]:
    """Ops with the event that another line records before any further work."""
    work = None
    for step in steps:
        if step.kind == "op" and not step.meeting:
            work = step
        elif step.kind == "record" and step.event and work and work.queue is step.queue:
            yield from [(work, step.event.name)] * (work.site.issuer != step.site.issuer)


def _window(name: str, span: Span, unit: int) -> Place:
    """The same cells on the fewest axes. Order and repeats do not matter, so axes are sorted and dropped."""
    if span.strides == (span.itemsize,) and span.shape[0] * span.itemsize == span.block.size:
        return name
    axes = [(stride // unit, extent) for extent, stride in zip(span.shape, span.strides)]
    merged: list[tuple[int, int]] = []
    for stride, extent in sorted([*axes, (1, span.itemsize // unit)]):
        if stride == 0 or extent == 1:
            continue
        if merged and stride == math.prod(merged[-1]):
            merged[-1] = (merged[-1][0], merged[-1][1] * extent)
        else:
            merged.append((stride, extent))
    merged = merged[::-1] or [(1, 1)]
    if span.offset == 0 and merged == [(1, span.block.size // unit)]:
        return name
    strides, shape = zip(*merged)
    return Window(name, span.offset // unit, shape, strides)
