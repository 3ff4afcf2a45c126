"""How ranks reach each other: through one table of values, which the process that started them keeps."""

from __future__ import annotations

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import IntEnum
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn

_PATIENCE, _PAUSE = 5.0, 0.002


class Urgency(IntEnum):
    """When every rank waits, the least urgent is told to go on without."""

    NONE = 0
    """It is answered at once."""
    EARLY = 1
    """The values are not needed yet, so it also goes on where they are slow to come."""
    VALUES = 2
    """A kernel needs them. A real host would not wait for that."""
    LAST = 3
    """The code has ended."""
    BLOCKED = 4
    """A real host would wait too."""


class Ask(NamedTuple):
    keys: Sequence[Hashable]
    urgency: Urgency
    take: bool = True
    of_store: bool = False


class Arrival(NamedTuple):
    """One rank's call. It begins once the meetings that it comes after are over."""

    meeting: Hashable
    size: int
    after: list[Hashable]


class Table:
    """A meeting is among its keys once all its calls have begun."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._begun: Counter[Hashable] = Counter()
        self._held: dict[Hashable, list[Arrival]] = defaultdict(list)

    def _arrive(self, call: Arrival) -> None:
        calls = [call]
        while calls:
            meeting, size, after = call = calls.pop()
            if unmet := [key for key in after if key not in self._values]:
                self._held[unmet[0]].append(call)
                continue
            self._begun[meeting] += 1
            if self._begun[meeting] == size:
                self._values[meeting] = self._begun.pop(meeting)
                calls += self._held.pop(meeting, ())

    def put(self, values: Mapping[Hashable, Any], call: Arrival | None = None) -> None:
        self._values.update(values)
        if call:
            self._arrive(call)

    def update(self, key: Hashable, change: Callable[[Any], Any]) -> list[Any]:
        """The value before and after. None stands for no value."""
        old = self._values.pop(key, None)
        if (new := change(old)) is not None:
            self._values[key] = new
        return [old, new]

    def answer(self, ask: Ask) -> list[Any] | None:
        if not all(key in self._values for key in ask.keys):
            return None
        return list(map(self._values.pop if ask.take else self._values.__getitem__, ask.keys))


END = "end"
"""The answer to a rank that would wait for ever, or whose job has failed."""


class Link:
    """One rank's side. It reads only after it has asked, so neither side can block on a full pipe."""

    def __init__(self, pipe: Connection, end: Callable[[], NoReturn]) -> None:
        self._pipe, self._end, self._lock = pipe, end, threading.RLock()
        self._threads: set[int] = set()
        self.asking: Ask | None = None

    def put(self, values: Mapping[Hashable, Any], call: Arrival | None = None) -> None:
        self._threads.add(threading.get_ident())
        with self._lock:
            self._pipe.send(("put", values, call))

    def update(self, key: Hashable, change: Callable[[Any], Any]) -> list[Any]:
        return self._request("update", key, change)

    def ask(self, ask: Ask) -> list[Any] | None:
        """None where it is to go on without. While one thread waits, another may have to call."""
        self._threads.add(threading.get_ident())
        deadline = time.monotonic() + _PATIENCE
        while len(self._threads) > 1 and ask.urgency > Urgency.EARLY and time.monotonic() < deadline:
            if (answer := self._request("ask", ask._replace(urgency=Urgency.NONE))) is not None:
                return answer
            time.sleep(_PAUSE)
        self.asking = ask
        return self._request("ask", ask)

    def _request(self, *message: Any) -> Any:
        with self._lock:
            self._pipe.send(message)
            if (answer := self._pipe.recv()) == END:
                self._end()
        return answer
