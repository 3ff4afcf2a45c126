"""Answers by key: in memory, then on disk, and otherwise built once however many ask at a time."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakSet

from ordain.model.errors import InputError
from ordain.plans.database import Database, Entry, UnavailableError
from ordain.plans.keys import engine
from ordain.plans.structure import decode, encode

_log = logging.getLogger("ordain.plans")


class Built(NamedTuple):
    """A fresh answer. One that is not `final` goes to whoever asked for it and is not kept."""

    value: Any
    summary: str
    final: bool = True


@dataclass(eq=False)
class Kept:
    entry: Entry
    value: Any
    holders: WeakSet[Any] = field(default_factory=WeakSet)


class Store:
    def __init__(self, database: Database | None, limit: int) -> None:
        self.database, self.limit = database, limit
        self.builds = self.hits = self.size = 0
        self._memory: OrderedDict[str, Kept] = OrderedDict()
        self._start(forked=False)
        _stores.add(self)

    def _start(self, forked: bool) -> None:
        self.lock = threading.RLock()
        self._turns: dict[str, tuple[int, threading.Event]] = {}
        if forked:  # the fork may have caught another thread between two updates
            self.size = sum(kept.entry.size for kept in self._memory.values())

    def find(
        self, key: str, holder: object = None, usable: Callable[[Any], bool] | None = None
    ) -> Kept | None:
        """The answer under a key, counted as a hit. It is not evicted while `holder` holds it."""
        kept = self._memory.get(key)
        if kept is None and self.database:
            with suppress(UnavailableError, LookupError):  # a class that has changed shape is a miss
                if found := self.database.read(key):
                    kept = Kept(found[0], decode(found[1]))
        if kept is None or (usable and not usable(kept.value)):
            return None
        with self.lock:
            self.hits += 1
            return self._admit(kept.entry, kept.value, holder)

    def obtain(self, key: str, kind: str, build: Callable[[], Built], holder: object = None) -> Kept:
        """The answer under a key, which `build` makes if there is none."""
        if kept := self.find(key, holder):
            return kept
        with self._turn(key), self.database.building(key) if self.database else nullcontext():
            return self.find(key, holder) or self._keep(key, kind, build(), holder)

    def _keep(self, key: str, kind: str, built: Built, holder: object) -> Kept:
        payload, now = encode(built.value), time.time()
        summary = built.summary.encode(errors="backslashreplace").decode()
        entry = Entry(key, kind, summary, engine(), len(payload), now, now)
        value = decode(payload)  # so that a fresh plan is the very thing that a later process reads
        if built.final and self.database:
            try:
                self.database.write(entry, payload, self.limit, self.held())
            except UnavailableError as error:
                _log.warning("warning: the result was not saved: %s", error)
        with self.lock:
            self.builds += 1
            return self._admit(entry, value, holder) if built.final else Kept(entry, value)

    @contextmanager
    def _turn(self, key: str) -> Iterator[None]:
        """Lets one thread at a time work on a key. If its build fails, the next one tries."""
        mine = (threading.get_ident(), threading.Event())
        while (turn := self._turns.setdefault(key, mine)) is not mine:
            if turn[0] == mine[0]:
                raise InputError("a planner asked for the very plan that it is building")
            turn[1].wait()
        try:
            yield
        finally:
            del self._turns[key]
            mine[1].set()

    def _admit(self, entry: Entry, value: Any, holder: object) -> Kept:
        if entry.key not in self._memory:
            self._memory[entry.key] = Kept(entry, value)
            self.size += entry.size
        self._memory.move_to_end(entry.key)
        kept = self._memory[entry.key]
        if holder is not None:
            kept.holders.add(holder)
        self.evict()
        return kept

    def evict(self) -> None:
        """Drops from memory the least recently used answers that nobody holds, down to the limit."""
        with self.lock:
            excess, idle = self.size - self.limit, []
            for key, kept in self._memory.items():
                if excess <= 0:
                    break
                if not kept.holders:
                    idle.append(key)
                    excess -= kept.entry.size
            self._forget(idle)

    def _forget(self, keys: Collection[str]) -> None:
        self.size -= sum(self._memory.pop(key).entry.size for key in keys if key in self._memory)

    def remove(self, keys: Collection[str]) -> None:
        if self.database:
            self.database.remove(keys)
        with self.lock:
            self._forget(keys)

    def held(self) -> set[str]:
        with self.lock:
            return {key for key, kept in self._memory.items() if kept.holders}

    def in_memory(self) -> list[Entry]:
        """The most recently used first."""
        with self.lock:
            return [kept.entry for kept in reversed(self._memory.values())]

    def note(self, built: bool, entry: Entry | None, value: Any) -> None:
        """Takes in a build or a hit that happened in a forked child. One that was not kept has no entry."""
        with self.lock:
            self.builds += built
            self.hits += not built
            if entry:
                self._admit(entry, value, None)


_stores: WeakSet[Store] = WeakSet()


def _after_fork() -> None:
    """The threads that held locks and turns do not exist in a child."""
    for store in _stores:
        store._start(forked=True)


os.register_at_fork(after_in_child=_after_fork)
