"""The SQLite file behind a repository.

Each operation is one transaction on a connection of its own, so threads and forked children share
nothing. SQLite's rollback journal makes a write whole or absent, whenever the process dies.
"""

from __future__ import annotations

import fcntl
import hashlib
import logging
import os
import sqlite3
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ordain.model.errors import InputError, Position
from ordain.model.files import PathLike, depends_on

SCHEMA_VERSION = 1
FILE_NAME = "plans.sqlite"

_APPLICATION_ID = int.from_bytes(b"ORDN")
_SCHEMA = """CREATE TABLE plans (
    key TEXT PRIMARY KEY, kind TEXT NOT NULL, summary TEXT NOT NULL, engine TEXT NOT NULL,
    size INTEGER NOT NULL, created REAL NOT NULL, used REAL NOT NULL,
    checksum BLOB NOT NULL, payload BLOB NOT NULL)"""
_PATIENCE_SECONDS = 60
_TOUCH_SECONDS = 3600
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_log = logging.getLogger("ordain.plans")


class RepositoryError(InputError):
    """A repository's file is damaged, newer than this release, or something else altogether."""


class UnavailableError(RepositoryError):
    """A repository's file cannot be used now: the disk is full or read-only, or the file stays locked."""


class Entry(NamedTuple):
    """What is known of a kept plan without reading it. Times are seconds since the epoch."""

    key: str
    kind: str
    summary: str
    engine: str
    size: int
    created: float
    used: float


def default_path() -> Path:
    """The repository in the user's cache folder, or in the folder that ORDAIN_CACHE names."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("ORDAIN_CACHE") or user_cache_path("ordain")) / FILE_NAME


class Database:
    """Payloads by key. The file is made by the first write."""

    def __init__(self, path: PathLike) -> None:
        given = Path(path).expanduser().absolute()
        self.path = given / FILE_NAME if os.path.isdir(given) or os.fspath(path).endswith(os.sep) else given
        self._sound = False
        if os.path.exists(self.path) and not os.path.isfile(self.path):
            raise self._refusal("this is not a regular file")
        with suppress(UnavailableError), self._transaction():
            pass

    def read(self, key: str) -> tuple[Entry, bytes] | None:
        with self._transaction() as db:
            row = db and db.execute("SELECT * FROM plans WHERE key = ?", (key,)).fetchone()
        if not row:
            return None
        entry, (checksum, payload) = self._entry(row[:-2]), row[-2:]
        if not isinstance(payload, bytes) or checksum != _checksum(key, payload):
            raise self._damaged(f"plan {key[:12]} does not match its checksum")
        if time.time() - entry.used > _TOUCH_SECONDS:  # rarely, so that a hit need not wait for the disk
            with suppress(UnavailableError), self._transaction(write=True) as db:
                assert db
                db.execute("UPDATE plans SET used = ? WHERE key = ?", (time.time(), key))
        return entry, payload

    def entries(self) -> list[Entry]:
        """Every entry, the most recently used first."""
        with self._transaction() as db:
            if not db:
                return []
            self._verify(db)
            rows = db.execute(f"SELECT {', '.join(Entry._fields)} FROM plans ORDER BY used DESC").fetchall()
        return [self._entry(row) for row in rows]

    def write(self, entry: Entry, payload: bytes, limit: int, held: Collection[str]) -> None:
        """Stores a plan, and evicts the least recently used that are not `held` down to `limit` bytes."""
        with self._transaction(write=True) as db:
            assert db
            row = (*entry, _checksum(entry.key, payload), payload)
            db.execute("INSERT OR REPLACE INTO plans VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
            (excess,) = db.execute("SELECT total(size) - ? FROM plans", (float(limit),)).fetchone()
            if excess <= 0:
                return
            for key, size in db.execute("SELECT key, size FROM plans ORDER BY used").fetchall():
                if excess > 0 and key not in held and key != entry.key:
                    db.execute("DELETE FROM plans WHERE key = ?", (key,))
                    excess -= size

    def remove(self, keys: Collection[str]) -> None:
        if keys:
            with self._transaction(write=True) as db:
                assert db
                db.executemany("DELETE FROM plans WHERE key = ?", [(key,) for key in keys])
            with suppress(sqlite3.OperationalError), closing(sqlite3.connect(self.path, 1)) as db:
                db.execute("VACUUM")  # gives the room back, unless the file is busy or the disk is full

    @contextmanager
    def building(self, key: str) -> Iterator[None]:
        """Keeps other processes from building the same plan. It only saves work, so it may fail.

        The system releases the lock of a process that dies.
        """
        lock = self.path.with_name(f".ordain-{key[:24]}.lock")
        with ExitStack() as stack:
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                file = stack.enter_context(open(lock, "ab"))
                fcntl.flock(file, fcntl.LOCK_EX)
                stack.callback(_release, lock, file.fileno())
            except OSError as error:
                _log.debug("building without a lock: %s", error)
            yield

    @contextmanager
    def _transaction(self, write: bool = False) -> Iterator[sqlite3.Connection | None]:
        """A connection to a file of our schema; None for a reader where nothing is stored yet."""
        depends_on(self.path)
        if not write and not os.path.exists(self.path):
            yield None
            return
        try:
            if write:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, _PATIENCE_SECONDS, isolation_level=None)) as db:
                db.execute("PRAGMA trusted_schema = OFF")
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                ready = self._has_schema(db)
                if write and ready:
                    self._verify(db)
                elif write:
                    db.execute(_SCHEMA)
                    db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                    db.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
                yield db if write or ready else None
                db.execute("COMMIT")
        except (OSError, sqlite3.Error, UnicodeDecodeError) as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if isinstance(error, OSError) or code not in _DAMAGE:
                reason = getattr(error, "strerror", error)
                raise UnavailableError(f"cannot use it: {reason}", Position(str(self.path))) from None
            raise self._damaged(str(error)) from None

    def _has_schema(self, db: sqlite3.Connection) -> bool:
        application, version = (
            db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
        )
        if self.path.stat().st_size == 0:  # under the lock that the pragmas took; SQLite ignores one byte
            return False
        if application != _APPLICATION_ID:
            raise self._refusal("this is not a plan repository")
        if version > SCHEMA_VERSION:
            raise self._refusal(
                f"a newer Ordain wrote this repository (schema version {version}, "
                f"and this release reads up to {SCHEMA_VERSION})"
            )
        if version < 1:
            raise self._damaged("it has no schema version")
        return True

    def _verify(self, db: sqlite3.Connection) -> None:
        """Walks the whole file once, since a write would spread damage that a look-up never meets."""
        if not self._sound:
            (answer,) = db.execute("PRAGMA integrity_check(1)").fetchone()
            if answer != "ok":
                raise self._damaged(answer.splitlines()[-1])
            self._sound = True

    def _entry(self, row: tuple[object, ...]) -> Entry:
        if [type(value) for value in row] != [str, str, str, str, int, float, float]:
            raise self._damaged("a row is malformed")
        entry = Entry._make(row)
        if not (0 <= entry.created < 2**35 and 0 <= entry.used < 2**35):
            raise self._damaged("a row's dates are impossible")
        return entry

    def _damaged(self, reason: str) -> RepositoryError:
        return self._refusal(f"the plan repository is damaged ({reason})")

    def _refusal(self, reason: str) -> RepositoryError:
        advice = "it was left untouched: move it away, or use another path (ORDAIN_CACHE names the folder)"
        return RepositoryError(f"{reason}; {advice}", Position(str(self.path)))


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _release(lock: Path, descriptor: int) -> None:
    with suppress(OSError):
        lock.unlink()
    fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough where a forked child shares the file
