"""The process that starts the ranks: it keeps their table, and sees when none can go on."""

from __future__ import annotations

import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn

from ordain.model.threads import end_with_parent
from ordain.readers.capture.distributed.link import END, Ask, Table, Urgency

_GRACE = 3.0
"""The seconds that the other ranks have to end by themselves, once one has failed."""
_TICK = 0.1
_EARLY = 2.0
"""The seconds that a rank waits for values before it needs them. The others may be polling for a file."""


class Hub:
    """A rank's last message is ("done", its result, whether it failed)."""

    def __init__(self) -> None:
        self.results: dict[int, Any] = {}
        self.losses: dict[int, str] = {}
        """What became of each rank that gave no result."""
        self.hung = False
        self._table = Table()
        self._pipes: dict[int, Any] = {}
        self._pids: dict[int, int] = {}
        self._asks: dict[int, Ask] = {}
        self._asked: dict[int, float] = {}
        self._deadline: float | None = None

    def run(self, ranks: Iterable[int], work: Callable[[int, Connection], Any]) -> None:
        try:
            for rank in ranks:
                self._start(rank, work)
            while self._pipes and (self._deadline is None or time.monotonic() < self._deadline):
                self._serve()
        finally:
            for rank in list(self._pipes):
                self.losses[rank] = "was ended, as another rank had failed"
                self._stop(rank)

    def _start(self, rank: int, work: Callable[[int, Connection], Any]) -> None:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        ours, theirs = Pipe()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of threads
            pid = os.fork()
        if not pid:
            self._become(rank, work, ours, theirs)
        theirs.close()
        self._pipes[rank], self._pids[rank] = ours, pid

    def _become(self, rank: int, work: Callable[[int, Connection], Any], ours: Any, theirs: Any) -> NoReturn:
        try:
            end_with_parent()
            os.setsid()  # so that all that it starts can be ended with it
            for pipe in (ours, *self._pipes.values()):
                pipe.close()
            work(rank, theirs)
        finally:
            os._exit(1)

    def _serve(self) -> None:
        ready = wait(list(self._pipes.values()), _TICK)
        for rank, pipe in list(self._pipes.items()):
            if pipe in ready:
                try:
                    self._handle(rank, *pipe.recv())
                except (EOFError, OSError):
                    self._lose(rank)
            elif not ready and _has_exited(self._pids[rank]) and not pipe.poll():
                self._lose(rank)  # a child of its own still holds the pipe
        for rank, ask in list(self._asks.items()):
            slow = ask.urgency is Urgency.EARLY and time.monotonic() > self._asked[rank] + _EARLY
            if (answer := self._table.answer(ask)) is not None or not ask.urgency or slow:
                self._reply(rank, answer)
        if self._asks and len(self._asks) == len(self._pipes):
            self._release()

    def _handle(self, rank: int, kind: str, *parts: Any) -> None:
        if kind == "put":
            self._table.put(*parts)
        elif kind == "update":
            self._pipes[rank].send(self._table.update(*parts))
        elif kind == "ask":
            self._asks[rank], self._asked[rank] = parts[0], time.monotonic()
        else:
            self.results[rank] = parts[0]
            self._stop(rank)
            if parts[1]:
                self._fail()

    def _release(self) -> None:
        """Every rank waits for another."""
        first = min(self._asks, key=lambda rank: (self._asks[rank].urgency, rank))
        if self._deadline is None and self._asks[first].urgency < Urgency.BLOCKED:
            return self._reply(first, None)
        self.hung = self.hung or self._deadline is None
        for rank in list(self._asks):
            self._reply(rank, END)
        return None

    def _reply(self, rank: int, answer: Any) -> None:
        del self._asks[rank]
        with suppress(OSError):  # its end is noticed at the next read
            self._pipes[rank].send(answer)

    def _lose(self, rank: int) -> None:
        code = self._stop(rank)
        self.losses[rank] = (
            f"was ended by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
        )
        self._fail()

    def _fail(self) -> None:
        self._deadline = self._deadline or time.monotonic() + _GRACE

    def _stop(self, rank: int) -> int:
        pid = self._pids.pop(rank)
        os.kill(pid, signal.SIGKILL)
        with suppress(ProcessLookupError, PermissionError):  # it may not have its own group yet
            os.killpg(pid, signal.SIGKILL)
        self._pipes.pop(rank).close()
        self._asks.pop(rank, None)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _has_exited(pid: int) -> bool:
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
