"""How a running analysis learns its deadline, and tells its caller how far it has come."""

from __future__ import annotations

import gc
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class _Watcher:
    deadline: float = math.inf
    on_partial: Callable[[Any], None] | None = None
    on_advance: Callable[[str, int, int], None] | None = None


_NOBODY = _Watcher()
_current: ContextVar[_Watcher] = ContextVar("watcher", default=_NOBODY)


@contextmanager
def watching(**changes: Any) -> Iterator[None]:
    """Sets `deadline` (on the monotonic clock), `on_partial` or `on_advance` for the enclosed work."""
    token = _current.set(replace(_current.get(), **changes))
    try:
        yield
    finally:
        _current.reset(token)


def remaining() -> float:
    """Seconds until the caller stops this analysis; infinite where it set no limit."""
    return max(0.0, _current.get().deadline - time.monotonic())


def publish(partial: object) -> None:
    """Offers the result so far. The last one offered is what a caller gets at its time limit."""
    if listener := _current.get().on_partial:
        listener(partial)


def advance(task: str, done: int, total: int) -> None:
    """Reports how much of a long task is done, for a progress bar."""
    if listener := _current.get().on_advance:
        listener(task, done, total)


@contextmanager
def tidy_on_interrupt() -> Iterator[None]:
    """Lets the enclosed code clean up after Ctrl-C, where that would otherwise end the process at once."""
    sudden = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) == signal.SIG_DFL
    )
    if sudden:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        if sudden:
            signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def without_collection() -> Iterator[None]:
    """For work that makes millions of small objects and no cycles, which the collector would scan in vain."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextmanager
def adapting(change: Callable[[Any], Any]) -> Iterator[None]:
    """Passes what the enclosed work publishes through `change`, to make it part of a larger result."""
    listener = _current.get().on_partial
    with watching(on_partial=listener and (lambda partial: listener(change(partial)))):
        yield
