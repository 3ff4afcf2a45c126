"""What the threads of a run did, and handed to each other, in the order in which it happened."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from ordain.readers.capture.steps import Block, Clock, join


@dataclass(eq=False)
class Thread:
    """A thread, or one task of a pool, since any worker might have run it."""

    name: str
    ended: Clock = field(default_factory=dict)
    """The work that it has waited for, or that a thread before it has."""
    pins: bool = False
    """Whether it is the thread of a `DataLoader` that only fills fresh pinned memory."""
    worker: Thread | None = None
    """For a task of a pool of several workers, the one that ran it."""
    kept: set[Block] = field(default_factory=set)
    """For a worker, the memory that it has had in a `threading.local`."""


@dataclass(eq=False, slots=True)
class Entry:
    thread: Thread
    action: Literal[
        "step", "allocate", "hold", "resize", "free", "signal", "receive", "infer", "acquire", "release"
    ]
    subject: Any
    """A step or a block; the sender's clock, for `signal`; that entry, for `receive`; an `Inference`; or else
    `Permits`."""


Knows = Callable[[Entry | None], bool]
Inference = Callable[[Knows], Iterable[Entry | None]]
"""The signals that a thread is sure of after a wait, given which it knows of. It learns each as it comes."""


@dataclass(eq=False)
class Permits:
    """A semaphore, or a lock, which has one permit. Threads may take them in any order."""

    initial: int
    returned: deque[Clock] = field(default_factory=deque)
    taken: int = 0


class _Current(threading.local):
    thread: Thread | None = None


class History:
    """Nothing is kept until a second thread starts, as all before that precedes whatever it does."""

    def __init__(self) -> None:
        self.main = Thread(threading.current_thread().name)
        self.current = _Current()
        self.current.thread = self.main
        self.entries: list[Entry] | None = None
        self.steps_before = self.freed_before = 0
        self.closed = False

    def begin(self, steps: int, freed: int) -> None:
        if self.entries is None:
            self.entries, self.steps_before, self.freed_before = [], steps, freed

    def note(self, action: Any, subject: Any) -> Entry | None:
        thread = self.current.thread
        if self.entries is None or thread is None or self.closed:
            return None
        self.entries.append(entry := Entry(thread, action, subject))
        return entry

    def signal(self) -> Entry | None:
        """All that this thread has done comes before what a thread does after it receives the result."""
        return self.note("signal", self._ended())

    def receive(self, signal: Entry | None) -> None:
        if signal and (entry := self.note("receive", signal)):
            join(entry.thread.ended, signal.subject)

    def infer(self, inference: Inference, found: Iterable[Entry | None]) -> None:
        """A wait that `found` some signals in this run, and might have ended before them in another."""
        if entry := self.note("infer", inference):
            for signal in filter(None, found):
                join(entry.thread.ended, signal.subject)

    def acquired(self, permits: Permits) -> None:
        if self.entries is None:
            permits.initial -= 1
        elif entry := self.note("acquire", permits):
            permits.taken += 1
            if permits.taken > permits.initial and permits.returned:
                join(entry.thread.ended, permits.returned.popleft())

    def releasing(self, permits: Permits) -> None:
        if self.entries is None:
            permits.initial += 1
        elif self.note("release", permits):
            permits.returned.append(self._ended())

    def _ended(self) -> Clock:
        return dict(self.current.thread.ended) if self.current.thread else {}
