"""One actor's captured lines, cut down to the items that a race can depend on.

The items have a race just where the lines have one, for these reasons:
- Steps of one stream are ordered, so a *private* block, which only its own stream uses, races only through
  the allocator. `_witnesses` keeps the worst private block for each shared one.
- Accesses of one stream with no synchronisation between them are alike to every other stream, so of those
  to one buffer only the strongest matter.
- An op is one item for each access. A wait binds to the latest record, so each record is an event of its own.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from ordain.analyses.folding.boxes import boxes_of
from ordain.model.errors import UndecidedError
from ordain.model.trace import HOST

Line = Mapping[str, Any]
CALLS = ("collective", "send", "recv")
_OPS = ("op", *CALLS)
_STEPS = (*_OPS, "record", "wait", "synchronize")
_PLAIN = {"kind", "actor", "source", "meta", "name", "stream", "event", "on", "reads", "writes"}
_PLAIN |= {"among", "to", "from", "tag", "communicator"}
_LIFE = {"memory", "stream", "allocated", "freed", "born", "died", "recorded"}


class Key(NamedTuple):
    """What the repeats of one statement have in common. Streams are numbered as they appear."""

    kind: str
    """One of read, write, alloc, free, record, wait and synchronize."""
    stream: int | None = None
    """Where it runs, or the pool. None is the host."""
    others: tuple[int, ...] = ()
    """The stream that it waits for, or those that a free waits for."""
    name: str = ""
    site: str = ""
    origin: Hashable = None
    """How its buffer or event is first used. This tells statements apart, and has no meaning."""


class Item(NamedTuple):
    key: Key
    thing: int | None = None
    """Its buffer or event. These are numbered as they appear."""
    box: tuple[int, ...] = ()
    """The start and the stop on each axis, or nothing for the whole buffer."""


class Thing(NamedTuple):
    name: str
    shape: tuple[int, ...] = ()


class Run(NamedTuple):
    items: tuple[Item, ...]
    things: tuple[Thing, ...]
    streams: tuple[str, ...]


class _Use(NamedTuple):
    step: int
    stream: str
    mode: str
    window: tuple[Any, ...] | None


@dataclass(eq=False)
class _Block:
    name: str
    shape: tuple[int, ...]
    life: Line
    uses: list[_Use] = field(default_factory=list)

    @property
    def pool(self) -> str | None:
        return self.life["stream"] if self.life["memory"] == "device" else None

    @property
    def recorded(self) -> list[str]:
        return [stream for stream in self.life["recorded"] if stream != self.pool]

    @property
    def is_shared(self) -> bool:
        streams = {use.stream for use in self.uses}
        return bool(streams - {self.pool} or self.recorded) if self.pool else len(streams) > 1

    @property
    def start(self) -> tuple[float, ...]:
        """Its place among the steps, each of which is at `(number, inf)`."""
        return self.life["allocated"], self.life["born"], 0

    @property
    def end(self) -> tuple[float, ...]:
        return (math.inf,) if self.life["freed"] is None else (self.life["freed"], self.life["died"], 1)


class _Entry(NamedTuple):
    """An item with the capture's own names."""

    time: tuple[float, ...]
    kind: str
    stream: str = HOST
    others: tuple[str, ...] = ()
    name: str = ""
    site: str = ""
    thing: Hashable = None
    box: tuple[int, ...] = ()


def run_of(lines: Sequence[Line], actor: str | None, whole: bool) -> Run:
    """With `whole`, each access is widened to all of its buffer, which can only add races."""
    steps = [line for line in lines if line.get("actor") == actor and line["kind"] in _STEPS]
    blocks = _blocks(lines, steps, whole)
    shared = [block for block in blocks if block.is_shared]
    segments = _segments(steps, shared)
    entries = list(_ordering(steps))
    things: dict[Hashable, Thing] = {
        n: Thing(s["event"]) for n, s in enumerate(steps) if s["kind"] == "record"
    }
    kept = {block: _strongest(block.uses, segments) for block in shared}
    allocated, freed = set(shared), set(shared)
    for block, use, is_old in _witnesses(blocks):
        (freed if is_old else allocated).add(block)
        kept[block] = sorted({*kept.get(block, ()), use._replace(window=None)})
    places = {(n, _name(p)): k for n, s in enumerate(steps) for k, (_, p) in enumerate(_accesses(s))}
    for block, uses in kept.items():
        shape, boxes = boxes_of(block.shape, [use.window for use in uses])
        things[block] = Thing(block.name, shape)
        for use, box in zip(uses, boxes):
            step, time = steps[use.step], (use.step, math.inf, places[use.step, block.name])
            entries.append(_Entry(time, use.mode, use.stream, (), step["name"], _site(step), block, box))
        if block.pool and block in allocated:
            entries.append(_Entry(block.start, "alloc", block.pool, thing=block))
        if block.pool and block in freed and block.end[0] < len(steps):
            entries.append(_Entry(block.end, "free", block.pool, tuple(block.recorded), thing=block))
    return _numbered(sorted(entries, key=lambda entry: entry.time), things)


def _name(place: Any) -> str:
    return place if isinstance(place, str) else place["buffer"]


def _accesses(step: Line) -> Iterator[tuple[str, Any]]:
    return ((mode, place) for mode in ("read", "write") for place in step.get(f"{mode}s", ()))


def _site(step: Line) -> str:
    source = step.get("source") or {}
    return "\0".join(f"{at['file']}:{at['line']}" for at in (source, source.get("library")) if at)


def _blocks(lines: Iterable[Line], steps: Sequence[Line], whole: bool) -> list[_Block]:
    """Those that the steps use. The cells that stand for one choice of the allocator are left out."""
    declared = {}
    for line in lines:
        if line["kind"] == "buffer":
            declared[line["name"]] = line
        elif line["kind"] not in ("trace", "assumption", *_STEPS):
            raise UndecidedError(f"a line of the kind {line['kind']} cannot be folded")
        elif line["kind"] in _STEPS and (more := line.keys() - _PLAIN):
            raise UndecidedError(f"a step with {min(more)} cannot be folded")
    blocks: dict[str, _Block] = {}
    for number, step in enumerate(steps):
        for mode, place in _accesses(step):
            if (life := declared[name := _name(place)]["meta"])["memory"] == "reused":
                continue
            if name not in blocks:
                blocks[name] = _Block(name, tuple(declared[name]["shape"]), life)
            block = blocks[name]
            if life.keys() != _LIFE:
                raise UndecidedError(f"{name} is memory of a CUDA graph or of threads, which is not folded")
            if block.pool and not block.start < (number, math.inf) < block.end:
                raise UndecidedError(f"{name} is used outside its lifetime, which is not folded")
            is_whole = whole or isinstance(place, str)
            window = None if is_whole else (place["offset"], tuple(place["shape"]), tuple(place["strides"]))
            block.uses.append(_Use(number, step.get("stream", HOST), mode, window))
    return list(blocks.values())


def _ordering(steps: Sequence[Line]) -> Iterator[_Entry]:
    """Left out are a wait with no record on another stream, and a line whose records none needs."""
    latest: dict[str | None, _Entry] = {}
    entries, needed = [], set()
    for number, step in enumerate(steps):
        kind, stream, event = step["kind"], step.get("stream", HOST), step.get("event")
        if kind in _OPS:
            continue
        stream, other = (HOST, step.get("stream")) if kind == "synchronize" else (stream, step.get("on"))
        entry = _Entry((number, math.inf), kind, stream, () if other is None else (other,), "", _site(step))
        if kind == "record":
            latest[event] = entry._replace(thing=number)
            entries.append(latest[event])
        elif event is None:
            entries.append(entry)
        elif event in latest and (record := latest[event]).stream != stream:
            entries.append(entry._replace(thing=record.thing))
            needed.add((record.site, record.stream))
    return (entry for entry in entries if entry.kind != "record" or (entry.site, entry.stream) in needed)


def _segments(steps: Sequence[Line], shared: Sequence[_Block]) -> list[tuple[int, int]]:
    """For each step, a value that later steps of its stream have too until the stream synchronises."""
    marked: dict[float, list[str]] = defaultdict(list)
    for block in shared:
        marked[block.end[0]] += block.recorded
    cuts, everywhere, segments = Counter[str | None](), 0, []
    for number, step in enumerate(steps):
        stream = step.get("stream", HOST)
        cuts.update(marked.get(number, ()))
        if step["kind"] not in _OPS:
            cuts.update((stream, step.get("on")))
        everywhere += stream == HOST or step["kind"] == "synchronize"
        segments.append((everywhere, cuts[stream]))
    return segments


def _strongest(uses: Sequence[_Use], segments: Sequence[tuple[int, int]]) -> list[_Use]:
    first: dict[tuple[Any, ...], _Use] = {}
    for use in uses:
        first.setdefault((use.stream, segments[use.step], use.mode, use.window), use)
    return [
        use
        for (stream, segment, mode, window), use in first.items()
        if all(
            first.get((stream, segment, stronger, wider), use) is use
            for stronger in (mode, "write")
            for wider in (window, None)
        )
    ]


def _witnesses(blocks: Sequence[_Block]) -> Iterator[tuple[_Block, _Use, bool]]:
    """The uses of private blocks that stand for all the others, and whether the block is the one freed.

    Where another stream writes a new block, it must follow every use of the private blocks freed before:
    it does if it follows the last. Where another stream has used a freed block, it must precede every write
    of the private blocks allocated afterwards: it does if it precedes the first.
    """
    pooled = [block for block in blocks if block.pool]
    moments = [(b.start, False, b) for b in pooled] + [(b.end, True, b) for b in pooled]
    moments.sort(key=lambda moment: moment[0])
    shared = {block for block in pooled if block.is_shared}
    last: dict[str | None, tuple[_Block, _Use]] = {}
    for _, frees, block in moments:
        found = last.get(block.pool)
        if frees and block not in shared and (not found or block.uses[-1].step > found[1].step):
            last[block.pool] = block, block.uses[-1]
        elif found and not frees and any(u.mode == "write" and u.stream != block.pool for u in block.uses):
            yield *found, True
    first: dict[str | None, tuple[_Block, _Use]] = {}
    for _, frees, block in reversed(moments):
        found = first.get(block.pool)
        if not frees and block not in shared:
            write = next((use for use in block.uses if use.mode == "write"), None)
            if write and (not found or write.step <= found[1].step):
                first[block.pool] = block, write
        elif found and frees and {u.stream for u in block.uses} - {block.pool, HOST, *block.recorded}:
            yield *found, False


def _numbered(entries: Sequence[_Entry], things: Mapping[Hashable, Thing]) -> Run:
    """Neighbouring allocations commute, and so do frees. They are put in the order of their first uses."""
    uses: dict[Hashable, _Entry] = {}
    for entry in entries:
        if entry.kind not in ("alloc", "free"):
            uses.setdefault(entry.thing, entry)
    streams: dict[str, int] = {}
    numbers: dict[Hashable, int] = {}
    items: list[Item] = []

    def number(stream: str) -> int:
        return streams.setdefault(stream, len(streams))

    for kind, alike in groupby(entries, lambda entry: entry.kind):
        for entry in sorted(alike, key=lambda e: uses[e.thing].time) if kind in ("alloc", "free") else alike:
            stream = None if entry.stream == HOST else number(entry.stream)
            thing = origin = None
            if entry.thing is not None:
                thing, use = numbers.setdefault(entry.thing, len(numbers)), uses[entry.thing]
                origin = (
                    use.name,
                    use.site.rpartition("\0")[2],
                    len(things[entry.thing].shape),
                    len(entry.box),
                )
            key = Key(kind, stream, tuple(sorted(map(number, entry.others))), entry.name, entry.site, origin)
            if thing is not None or items[-1:] != [Item(key)]:  # to wait twice in a row is to wait once
                items.append(Item(key, thing, entry.box))
    return Run(tuple(items), tuple(things[thing] for thing in numbers), tuple(streams))
