"""`ordain.Trace`: the builder that a compiler or a runtime calls as it issues work."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Self

from ordain.api.inputs import model_of
from ordain.model.actor_builder import ActorBuilder
from ordain.model.errors import InputError
from ordain.model.files import PathLike
from ordain.model.trace import Box, TraceData, Window
from ordain.model.verdict import Verdict
from ordain.readers.jsonl import add_lines, read_into, records, saved_lines, write_trace
from ordain.readers.jsonl_lines import add_record

_MAX_BOXES = 100_000

Source = tuple[str, int] | Mapping[str, Any] | None


class Trace:
    """Steps in issue order. Each method adds the line of that kind, and takes that line's keys.

    A place is a buffer's name, a box or a window as a dict, or a pair of a name and a `Region`
    or a `View`; a `Region` made from a named isl set needs no pair. A dict's "value", or a third
    item after such a pair, names the value that is read or written there.
    `source` is the (file, line) that findings point at.
    """

    def __init__(self, name: str = "", *, meta: Any = None) -> None:
        self._builder, self._actor = ActorBuilder(), ""
        self._add(kind="trace", name=name, meta=meta)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """The trace in a JSON Lines file. More steps may be added to it."""
        trace = cls()
        trace._builder = read_into(path)
        trace._builder.format = ""
        return trace

    @classmethod
    def from_jsonl(cls, text: str) -> Self:
        trace = cls()
        add_lines(trace._builder, text.removeprefix("\ufeff").encode(errors="replace").splitlines())
        return trace

    @classmethod
    def _of(cls, data: TraceData) -> Self:
        trace = cls()
        for _, record in records(data):
            add_record(trace._builder, record)
        trace._builder.advise = data.advise
        return trace

    @property
    def _data(self) -> TraceData:
        return self._builder.build()

    def save(self, path: PathLike) -> None:
        """Writes JSON Lines."""
        write_trace(self._data, path)

    def to_jsonl(self) -> str:
        return b"".join(saved_lines(self._data)).decode()

    def to_chrome(self) -> dict[str, Any]:
        """Its steps in Chrome's trace event format."""
        from ordain.reports.chrome import chrome

        return chrome(model_of(self))

    def check(self, **options: Any) -> Verdict:
        """The same as `ordain.check(trace, ...)`."""
        from ordain.api.check import check

        return check(self, **options)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """The JSON object of each line that `save` writes, but for a capture's advice."""
        return (dict(record) for _, record in records(self._data))

    def __repr__(self) -> str:
        return f"<ordain.Trace of {self._builder.count} steps>"

    def add(self, record: Mapping[str, Any]) -> None:
        """Adds any line, given as its JSON object."""
        add_record(self._builder, {"actor": self._actor, **record} if self._actor else record)

    def actor(self, name: str) -> Self:
        """This same trace, with every step issued by that actor, whose own thread is the stream "host"."""
        issuer = copy.copy(self)
        issuer._actor = name
        return issuer

    def barrier(self, name: str, count: int = 1, *, meta: Any = None) -> str:
        """Declares a barrier, and returns its name."""
        self._add(kind="barrier", name=name, count=count, meta=meta)
        return name

    def group(self, name: str, ordered: bool = False, *, meta: Any = None) -> str:
        """Declares a group, of which each actor has its own, and returns its name."""
        self._add(kind="group", name=name, ordered=ordered, meta=meta)
        return name

    def arrive(self, barrier: str, count: int = 1, expect: int = 0, **keys: Any) -> None:
        self._step("arrive", barrier=barrier, count=count, expect=expect, **keys)

    def commit(self, group: str, **keys: Any) -> None:
        self._step("commit", group=group, **keys)

    def send(self, name: str, place: Any, to: str, **keys: Any) -> None:
        self._step("send", name=name, reads=_places([place]), to=to, **keys)

    def recv(self, name: str, place: Any, sender: str, **keys: Any) -> None:
        self._step("recv", name=name, writes=_places([place]), **{"from": sender, **keys})

    def collective(
        self,
        name: str,
        among: Iterable[str],
        reads: Iterable[Any] = (),
        writes: Iterable[Any] = (),
        **keys: Any,
    ) -> None:
        self._step(
            "collective",
            name=name,
            among=_listed(among),
            reads=_places(reads),
            writes=_places(writes),
            **keys,
        )

    def stream(self, name: str, role: str | None = None, *, meta: Any = None) -> str:
        """Declares a stream, and returns its name. Only one with a role needs declaring."""
        self._add(kind="stream", name=name, role=role, meta=meta)
        return name

    def buffer(
        self, name: str, shape: Sequence[int] | None = None, *, scratch: bool = False, meta: Any = None
    ) -> str:
        """Declares a buffer, and returns its name. A `scratch` one holds nothing at the start."""
        self._add(kind="buffer", name=name, shape=_integers(shape), scratch=scratch, meta=meta)
        return name

    def op(
        self,
        name: str,
        stream: str | None = None,
        reads: Iterable[Any] = (),
        writes: Iterable[Any] = (),
        atomics: Iterable[Any] = (),
        inputs: Iterable[str] = (),
        *,
        source: Source = None,
        meta: Any = None,
        **keys: Any,
    ) -> str:
        """Issues an op, and returns its name for use in later `inputs`."""
        places = {"reads": _places(reads), "writes": _places(writes), "atomics": _places(atomics)}
        self._step("op", source, meta, name=name, stream=stream, inputs=_listed(inputs), **places, **keys)
        return name

    def view(self, name: str, inputs: Iterable[str] = (), *, meta: Any = None) -> str:
        """A name that stands for its inputs, and runs nowhere."""
        self._add(kind="view", name=name, inputs=_listed(inputs), meta=meta)
        return name

    def record(self, stream: str, event: str, *, source: Source = None, meta: Any = None) -> None:
        self._step("record", source, meta, stream=stream, event=event)

    def wait(
        self,
        stream: str | None = None,
        event: str | None = None,
        *,
        on: str | None = None,
        source: Source = None,
        meta: Any = None,
        **keys: Any,
    ) -> None:
        """Waits for an event, for all so far issued `on` another, or for a `barrier` or `group`."""
        self._step("wait", source, meta, stream=stream, event=event, on=on, **keys)

    def synchronize(
        self, stream: str | None = None, event: str | None = None, *, source: Source = None, meta: Any = None
    ) -> None:
        """The host waits for a stream, for an event, or for everything."""
        self._step("synchronize", source, meta, stream=stream, event=event)

    def alloc(
        self, stream: str, buffer: Any, *, name: str = "", source: Source = None, meta: Any = None
    ) -> None:
        """Makes a place live. A region of several boxes takes a step for each."""
        for place in _places([buffer]):
            self._step("alloc", source, meta, stream=stream, buffer=place, name=name)

    def free(
        self, stream: str, buffer: Any, *, name: str = "", source: Source = None, meta: Any = None
    ) -> None:
        """Releases a place. A region of several boxes takes a step for each."""
        for place in _places([buffer]):
            self._step("free", source, meta, stream=stream, buffer=place, name=name)

    def gap(self, text: str, *, meta: Any = None) -> None:
        """Names something that the trace leaves out. The verdict is then never `proved`."""
        self._add(kind="gap", text=text, meta=meta)

    def assumption(self, text: str, *, meta: Any = None) -> None:
        """A sentence that every verdict on this trace repeats."""
        self._add(kind="assumption", text=text, meta=meta)

    def _step(self, kind: str, source: Source = None, meta: Any = None, **keys: Any) -> None:
        if isinstance(source, tuple) and len(source) == 2:
            source = {"file": str(source[0]), "line": source[1]}
        self._add(kind=kind, source=source, meta=meta, **keys)

    def _add(self, **record: Any) -> None:
        add_record(self._builder, {"actor": self._actor, **record})


def _integers(value: Any) -> Any:
    """Turns NumPy's and PyTorch's integers into Python's. Anything else is left to be refused."""
    if value is None or isinstance(value, str | int):
        return value
    try:
        return tuple(map(operator.index, value)) if isinstance(value, Iterable) else operator.index(value)
    except TypeError:
        return value


def _listed(items: Any) -> list[Any]:
    return [items] if isinstance(items, str | Mapping) or not isinstance(items, Iterable) else list(items)


def _places(items: Any) -> list[Any]:
    places: list[Any] = []
    for item in [items] if isinstance(items, Box | Window) or _is_pair(items) else _listed(items):
        if isinstance(item, str):
            places.append(item)
        elif isinstance(item, Mapping):
            places.append({key: _integers(value) for key, value in item.items()})
        elif isinstance(item, Box | Window):
            places.append(item._asdict())
        elif isinstance(item, tuple | list) and len(item) in (2, 3) and isinstance(item[0], str):
            places += (part | dict(zip(["value"], item[2:])) for part in _parts(*item[:2]))
        else:
            places += _parts(_named(item), item)
    return places


def _is_pair(items: Any) -> bool:
    """Whether this is one (name, Region or View), perhaps with a value, as against several places."""
    return (
        isinstance(items, tuple)
        and len(items) in (2, 3)
        and not isinstance(items[1], str | Mapping | tuple | list)
        and (len(items) == 2 or _is_named_pair(items))
    )


def _is_named_pair(items: tuple[Any, ...]) -> bool:
    """Three places may also be a name, a named `Region` and a name."""
    return isinstance(items[0], str) and not (hasattr(items[1], "isl") and items[1].isl.has_tuple_name())


def _named(region: Any) -> str:
    from ordain.regions import Region

    if isinstance(region, Region) and region.isl.has_tuple_name():
        return region.isl.get_tuple_name()
    raise InputError(f"{region!r:.80} names no buffer; give a name, a dict, or (name, Region or View)")


def _parts(buffer: str, cells: Any) -> list[dict[str, Any]]:
    from ordain.regions import Region, View

    if isinstance(cells, View):
        return [Window(buffer, cells.offset, (*cells.shape, cells.itemsize), (*cells.strides, 1))._asdict()]
    if not isinstance(cells, Region):
        raise InputError(f"a Region or a View belongs beside {buffer!r}, not {cells!r:.80}")
    boxes = list(islice(cells.boxes(), _MAX_BOXES + 1))
    if len(boxes) > _MAX_BOXES:
        raise InputError(f"this region of {buffer!r} has over {_MAX_BOXES:,} boxes; give a View instead")
    if not all(isinstance(n, int) for box in boxes for n in (*box.lower, *box.upper)):
        raise InputError(f"this region of {buffer!r} has symbols, and a trace has fixed sizes; use subs")
    return [Box(buffer, box.lower, box.upper)._asdict() for box in boxes]
