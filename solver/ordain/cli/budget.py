"""The limit on small files where no `--timeout` is given."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

_SMALL, SECONDS = 2**16, 300


@contextmanager
def budget(timeout: float | None, *files: str | None) -> Iterator[None]:
    """A few lines can keep isl busy for ever. With no `timeout`, the system ends the work on small files."""
    paths = [name.partition("::")[0] for name in files if name]
    if not timeout and all(map(os.path.isfile, paths)) and sum(map(os.path.getsize, paths)) <= _SMALL:
        signal.setitimer(signal.ITIMER_PROF, SECONDS * len(paths))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
