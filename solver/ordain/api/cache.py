"""`cache=`: results kept in a plan repository, so that a repeated question is free."""

from __future__ import annotations

import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

from ordain.model.errors import InputError
from ordain.model.files import PathLike

if TYPE_CHECKING:
    from ordain.plans.repository import PlanRepository
    from ordain.plans.store import Built, Kept, Store

CacheOption: TypeAlias = "bool | PathLike | PlanRepository | None"
"""True is the repository in the user's cache folder."""

_log = logging.getLogger("ordain.plans")


class Cache:
    """A repository's store, for one call of the API.

    A time limit moves the work to a forked child, whose memory is lost. So the child writes what it
    built or found to `spool`, and the repository object that the caller holds takes it in afterwards.
    """

    def __init__(self, store: Store, spool: BinaryIO | None) -> None:
        self._store, self._spool, self._process = store, spool, os.getpid()

    def find(self, key: str, usable: Callable[[Any], bool]) -> Any:
        """What is kept under a key, if it is `usable`; otherwise None."""
        kept = self._store.find(key, usable=usable)
        return kept and self._noted(kept, None)

    def obtain(self, key: str, kind: str, build: Callable[[], Built]) -> Any:
        made: list[Built] = []

        def building() -> Built:
            made.append(build())
            return made[0]

        return self._noted(self._store.obtain(key, kind, building), made[0] if made else None)

    def _noted(self, kept: Kept, built: Built | None) -> Any:
        from ordain.plans.structure import encode

        _log.debug("%s %s: %s", "built" if built else "reused", kept.entry.key[:12], kept.entry.summary)
        if self._spool and os.getpid() != self._process:
            what = (None, None) if built and not built.final else (kept.entry, kept.value)
            with suppress(OSError):
                self._spool.write(encode((built is not None, *what)) + b"\n")
        return kept.value


@contextmanager
def caching(option: CacheOption) -> Iterator[Cache | None]:
    """The cache that an option names. Enter it before any child process starts."""
    if option is None or option is False:
        yield None
        return
    from ordain.plans.database import default_path
    from ordain.plans.repository import PlanRepository
    from ordain.plans.structure import decode

    if option is True or isinstance(option, str | os.PathLike):
        yield Cache(PlanRepository(default_path() if option is True else option)._store, None)
        return
    if not isinstance(option, PlanRepository):
        raise InputError(f"cache takes True, a path or a PlanRepository, not {option!r}")
    with ExitStack() as stack:
        spool: Any = None
        with suppress(OSError):
            spool = stack.enter_context(tempfile.TemporaryFile(buffering=0))
        yield Cache(option._store, spool)
        if spool:
            spool.seek(0)
            for row in spool.read().splitlines():
                with suppress(ValueError):  # its writer was stopped in mid-line
                    option._store.note(*decode(row))
