"""The plan repository: describe a problem, get a handle, and equal descriptions share one plan."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, Self
from weakref import WeakKeyDictionary

from ordain.model.errors import InputError
from ordain.model.files import PathLike
from ordain.plans.database import Database, Entry
from ordain.plans.description import Description
from ordain.plans.keys import engine, key_of
from ordain.plans.store import Built, Kept, Store
from ordain.plans.structure import class_name

DEFAULT_LIMIT = 256 * 2**20

Planner = Callable[[Any], Any]


class HandleError(InputError):
    """A handle was deleted, or belongs to another repository."""


@dataclass(frozen=True, eq=False)
class Stats(Mapping[str, int]):
    """Counts, as attributes or by name. `builds` and `hits` are those of one repository object."""

    builds: int
    hits: int
    handles: int
    plans: int
    """How many are in memory; they take `bytes` as JSON."""
    bytes: int
    stored_plans: int
    """How many are on disk; they take `stored_bytes`."""
    stored_bytes: int

    def __getitem__(self, name: str) -> int:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return (field.name for field in fields(self))

    def __len__(self) -> int:
        return len(fields(self))


class Handle:
    """One reference to a plan. Leaving its `with` block deletes it."""

    __slots__ = ("__weakref__", "_repository", "key")

    def __init__(self, repository: PlanRepository, key: str) -> None:
        self._repository, self.key = repository, key

    @property
    def plan(self) -> Any:
        return self._repository.get(self)

    def __enter__(self) -> Self:
        self._repository.get(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._repository._release(self)

    def __repr__(self) -> str:
        return f"<handle to plan {self.key[:12]}>"


class PlanRepository:
    """Plans by description: in memory, and with a `path` also in an SQLite file that processes share.

    Past `max_bytes`, the least recently used plans that no handle refers to are evicted.
    """

    def __init__(self, path: PathLike | None = None, *, max_bytes: int = DEFAULT_LIMIT) -> None:
        if not isinstance(max_bytes, int) or max_bytes < 0:
            raise InputError(f"max_bytes is a number of bytes, not {max_bytes!r}")
        self._store = Store(None if path is None or path == ":memory:" else Database(path), max_bytes)
        self._handles: WeakKeyDictionary[Handle, Kept] = WeakKeyDictionary()
        self._planners: dict[type, tuple[Planner, object]] = {}

    @property
    def path(self) -> Path | None:
        return self._store.database.path if self._store.database else None

    def register(self, kind: type, planner: Planner | None = None, *, version: object = 0) -> Any:
        """Has `planner(description)` plan descriptions of a class. Without `planner`, a decorator.

        The planner's name and `version` are part of the key: raise it when the planner's answers change.
        """
        if planner is None:
            return partial(self.register, kind, version=version)
        if not isinstance(kind, type) or not callable(planner):
            raise InputError("register takes a class of descriptions and a function that plans one")
        name = class_name(planner if hasattr(planner, "__qualname__") else type(planner))
        if kind in self._planners and self._planners[kind] != (planner, (name, version)):
            raise InputError(f"{kind.__name__} already has a planner in this repository")
        self._planners[kind] = (planner, (name, version))
        return planner

    def create(self, description: object) -> Handle:
        """A new handle to the plan of a description, which is built only if no equal one was."""
        cls = type(description)
        build: Callable[[], Built]
        if registered := next((self._planners[c] for c in cls.__mro__ if c in self._planners), None):
            planner, identity = registered
            key = key_of((identity, description))
            kind, build = cls.__name__, lambda: Built(planner(description), repr(description)[:200])
        elif isinstance(description, Description):
            key, kind = description._key(), description._KIND
            build = partial(description._build_for, key)
        else:
            raise InputError(f"there is no planner for a {cls.__name__}; give one to register()")
        handle = Handle(self, key)
        kept = self._store.obtain(key, kind, build, handle)
        with self._store.lock:
            self._handles[handle] = kept
        return handle

    def get(self, handle: Handle) -> Any:
        """The immutable plan that a handle refers to."""
        if not isinstance(handle, Handle):
            raise HandleError(f"expected a handle from create(), not a {type(handle).__name__}")
        if handle._repository is not self:
            raise HandleError(f"{handle!r} is foreign: it belongs to another repository")
        if (kept := self._handles.get(handle)) is None:
            raise HandleError(f"{handle!r} has been deleted")
        return kept.value

    def delete(self, handle: Handle) -> None:
        """Drops this handle alone. The plan stays, for other handles and for later requests."""
        with self._store.lock:
            self.get(handle)
            self._release(handle)

    def _release(self, handle: Handle) -> None:
        with self._store.lock:
            if kept := self._handles.pop(handle, None):
                kept.holders.discard(handle)
                self._store.evict()

    def stats(self) -> Stats:
        store = self._store
        stored = store.database.entries() if store.database else []
        with store.lock:
            counts = (store.builds, store.hits, len(self._handles), len(store.in_memory()))
            return Stats(*counts, store.size, len(stored), sum(entry.size for entry in stored))

    def entries(self) -> list[Entry]:
        """What is kept (on disk, where there is a path), the most recently used first."""
        return self._store.database.entries() if self._store.database else self._store.in_memory()

    def entry(self, key: str) -> Entry:
        """The one entry whose key starts with `key`."""
        found = [entry for entry in self.entries() if key and entry.key.startswith(key)]
        if len(found) != 1:
            raise InputError(f"{len(found) or 'no'} plans have a key that starts with {key!r}")
        return found[0]

    def load(self, key: str) -> Any:
        """What is kept under a key, or None where it is made of classes that this process lacks."""
        kept = self._store.find(self.entry(key).key)
        return kept and kept.value

    def remove(self, *keys: str) -> list[Entry]:
        """Forgets the plans with these keys, or starts of keys. Handles to them go on working."""
        removed = list(dict.fromkeys(map(self.entry, keys)))
        self._store.remove([entry.key for entry in removed])
        return removed

    def prune(self, *, max_bytes: int | None = None, older_than: float | None = None) -> list[Entry]:
        """Forgets the plans of other engine versions, those unused for `older_than` days, and then the
        least recently used down to `max_bytes`. Plans that a handle refers to stay."""
        for name, value in (("max_bytes", max_bytes), ("older_than", older_than)):
            if value is not None and not value >= 0:
                raise InputError(f"{name} must be at least 0, not {value}")
        entries, held, current = self.entries(), self._store.held(), engine()
        oldest = 0 if older_than is None else time.time() - older_than * 86400
        room = self._store.limit if max_bytes is None else max_bytes
        room -= sum(entry.size for entry in entries if entry.key in held)
        removed = []
        for entry in (entry for entry in entries if entry.key not in held):
            stale = entry.engine != current or entry.used < oldest
            room -= 0 if stale else entry.size
            if stale or room < 0:
                removed.append(entry)
        self._store.remove([entry.key for entry in removed])
        return removed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Deletes every handle. No file stays open between calls, so nothing else needs closing."""
        with self._store.lock:
            for handle in list(self._handles):
                self._release(handle)
