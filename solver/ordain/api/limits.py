"""Time limits that hold. Neither isl nor Z3 stops on request, so limited work runs in a child process."""

from __future__ import annotations

import math
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn, TypeVar

from ordain.model import files, progress
from ordain.model.errors import OUT_OF_MEMORY, InputError, UndecidedError, is_out_of_memory
from ordain.model.threads import end_with_parent
from ordain.model.verdict import Decided, Verdict

T = TypeVar("T")

_SOFT_SHARE = 0.9  # solvers that do watch the clock get to finish their answer
_LONGEST_WAIT = 3600.0
_DIED = "the solver's process was ended from outside, or ran out of memory"
_forking = threading.Lock()


def limited(work: Callable[[], T], timeout: float | None, on_timeout: Callable[[Any], T]) -> T:
    """`work()`, or at the limit `on_timeout` of the last result that it published, if any."""

    def stopped(_: int, partial: Any, reason: str) -> T:
        if reason in (_DIED, OUT_OF_MEMORY):
            raise UndecidedError(reason)
        return on_timeout(partial)

    return limited_each([work], timeout, stopped)[0]


def limited_verdict(work: Callable[[], Verdict], timeout: float | None) -> Verdict:
    try:
        return limited_each([work], timeout, lambda _, partial, reason: cut_short(partial, reason))[0]
    except UndecidedError as error:
        return Verdict("unknown", reason=str(error))


def limited_or_undecided(work: Callable[[], T], timeout: float | None) -> T:
    """For a question with no partial answer: raises UndecidedError at the limit."""

    def stopped(_: int, partial: Any, reason: str) -> T:
        raise UndecidedError(reason)

    return limited_each([work], timeout, stopped)[0]


def timed_out(partial: Any, timeout: float | None) -> Verdict:
    return cut_short(partial, _out_of_time(timeout))


def _out_of_time(timeout: float | None) -> str:
    return f"the time limit of {timeout:g} s ran out"


def cut_short(partial: Any, reason: str) -> Verdict:
    """`unknown`, with the findings so far, unless it was decided."""
    if isinstance(partial, Decided):
        return partial.verdict
    so_far = partial if isinstance(partial, Verdict) else Verdict("unknown")
    return replace(so_far, status="unknown", certified=False, reason=reason)


def limited_each(
    works: Sequence[Callable[[], T]],
    timeout: float | None,
    stopped: Callable[[int, Any, str], T],
    jobs: int = 1,
    start: float | None = None,
) -> list[T]:
    """The result of each work, `jobs` at a time and all within one limit, counted from `start` or now.

    One that does not finish gives `stopped(its number, what it last published, why)`.
    """
    if timeout is not None and not timeout > 0:
        raise InputError(f"a timeout is a positive number of seconds, not {timeout}")
    if timeout is None and min(jobs, len(works)) <= 1:
        outcomes = enumerate(map(_outcome, works))
        return [value if kind == "result" else stopped(k, None, value) for k, (kind, value) in outcomes]
    start, seconds = start or time.monotonic(), timeout or math.inf
    waiting = list(reversed(range(len(works))))
    running: dict[Any, tuple[int, int]] = {}
    results: dict[int, T] = {}
    partials: dict[int, Any] = {}
    pipe: Any
    with progress.tidy_on_interrupt():
        try:
            while (waiting or running) and (left := start + seconds - time.monotonic()) > 0:
                while waiting and len(running) < jobs:
                    pipe, pid = _start(works[waiting[-1]], start + seconds * _SOFT_SHARE, left)
                    running[pipe] = (waiting.pop(), pid)
                for pipe in wait(list(running), min(left, _LONGEST_WAIT)):
                    number, pid = running[pipe]
                    kind, value = _receive(pipe)
                    if kind == "advance":
                        progress.advance(*value)
                    elif kind == "input":
                        files.depends_on(value)
                    elif kind == "partial":
                        partials[number] = value
                    elif kind == "error":
                        raise value
                    else:
                        results[number] = (
                            value if kind == "result" else stopped(number, partials.get(number), value)
                        )
                        _stop(pipe, running.pop(pipe)[1])
        finally:
            for pipe, (_, pid) in running.items():
                _stop(pipe, pid)
    return [
        results[k] if k in results else stopped(k, partials.get(k), _out_of_time(timeout))
        for k in range(len(works))
    ]


def _outcome(work: Callable[[], Any]) -> tuple[str, Any]:
    try:
        return "result", work()
    except Exception as error:
        if not is_out_of_memory(error):
            raise
    return "stopped", OUT_OF_MEMORY  # only now is what the work held set free


def _receive(pipe: Connection) -> tuple[str, Any]:
    try:
        return pipe.recv()
    except (EOFError, OSError):
        return "stopped", _DIED


def _stop(pipe: Connection, pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    pipe.close()


def _start(work: Callable[[], Any], deadline: float, seconds: float) -> tuple[Any, int]:
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    # Python warns that a child of a threaded process may find a lock held. The limit still ends it.
    with _forking, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        receiver, sender = Pipe(duplex=False)
        if pid := os.fork():
            sender.close()
            return receiver, pid
    _serve(work, sender, deadline, seconds)


def _serve(work: Callable[[], Any], pipe: Connection, deadline: float, seconds: float) -> NoReturn:
    try:
        _never_outlive(seconds)
        with (
            files.job(lambda path: pipe.send(("input", path))),
            progress.watching(
                deadline=deadline,
                on_partial=lambda partial: pipe.send(("partial", partial)),
                on_advance=lambda *step: pipe.send(("advance", step)),
            ),
        ):
            message = _outcome(work)
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        pipe.send(message)
    except Exception as error:
        error.add_note(traceback.format_exc())
        try:
            pipe.send(("error", error))
        except Exception:  # it does not pickle
            pipe.send(("error", RuntimeError(traceback.format_exc())))
    finally:
        os._exit(0)


def _never_outlive(seconds: float) -> None:
    """Ends this child soon after its limit, or with its parent, even where the parent is killed outright."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    if seconds < 2**30:
        signal.alarm(math.ceil(seconds) + 2)
    end_with_parent()
