"""A script as the ranks of a job: a process and a capture for each, and one trace of them all."""

from __future__ import annotations

import gc
import os
import random
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial, reduce
from multiprocessing.connection import Connection
from operator import or_
from typing import Any, NamedTuple, NoReturn

import torch

from ordain.api.trace import Trace
from ordain.model import files
from ordain.readers.capture.distributed.batch_norm import batch_norm_kernels
from ordain.readers.capture.distributed.joining import as_rank
from ordain.readers.capture.distributed.link import Link
from ordain.readers.capture.distributed.network import Place
from ordain.readers.capture.faults import CaptureError
from ordain.readers.capture.meetings import actor_of
from ordain.readers.capture.session import Session
from ordain.torch.capturing import _Captured
from ordain.torch.hub import Hub
from ordain.torch.launch import HUNG, Launch
from ordain.torch.running import Script

_NO_WORK = "the code issued no CUDA work"
_exit = os._exit  # the script's is replaced


class _Result(NamedTuple):
    lines: list[dict[str, Any]]
    advice: Any
    inputs: list[str]
    """The files that it opened."""


def run_job(script: Script, launch: Launch) -> Trace:
    hub, size = Hub(), launch.ranks or 1
    hub.run(range(size) if launch.rank is None else [launch.rank], partial(_run_rank, script, launch))
    results = dict(sorted(hub.results.items()))
    for rank, result in results.items():
        if isinstance(result, str):
            raise CaptureError(f"on rank {rank}, {result}")
        files.depends_on(*result.inputs)
    trace = _Captured()
    for rank, loss in hub.losses.items():
        trace.gap(f"{actor_of(rank)} {loss}")
    if hub.hung:
        trace.assumption(HUNG)
    notes: dict[tuple[str, str], list[int]] = defaultdict(list)
    for rank, result in results.items():
        for line in result.lines:
            if line["kind"] in ("gap", "assumption"):
                notes[line["kind"], line["text"]].append(rank)
            elif line["kind"] != "trace":
                trace.add(line)
    for (kind, text), ranks in notes.items():
        if len(ranks) == len(results) + len(hub.losses):
            trace.add({"kind": kind, "text": text})
        elif not text.startswith(_NO_WORK):
            trace.add({"kind": kind, "text": f"on {', '.join(map(actor_of, ranks))}, {text}"})
    trace._advice = reduce(or_, (result.advice for result in results.values())) if results else None
    return trace


def _run_rank(script: Script, launch: Launch, rank: int, pipe: Connection) -> None:
    os.environ.update(launch.environment(rank))
    torch.set_num_threads(1)  # OpenMP's threads are gone after a fork
    _reseed()
    session, inputs = Session(), list[str]()
    launch.equip(session.device)

    def end(failed: bool = False) -> NoReturn:
        gc.disable()  # a full collection would copy each page that is still shared with the parent
        trace = _Captured()
        if link:
            trace._builder.actor = actor_of(rank)
        advice = session.fill(trace._builder)
        _finish(pipe, _Result(list(trace), advice, inputs), failed)

    def end_waiting() -> NoReturn:
        if link and link.asking and link.asking.of_store:
            session.device.timeline.doubt("it waits for a key of the store that no rank sets")
        files.depends_on(*script.opened())
        end()

    @contextmanager
    def capturing() -> Iterator[None]:
        with batch_norm_kernels(), session.running(), as_rank(Place(rank, launch.ranks or 1), link):
            yield

    link, process = Link(pipe, end_waiting) if launch.rank is None else None, os.getpid()
    try:
        with files.job(inputs.append):
            error = script.run(capturing(), actor_of(rank))
        if os.getpid() == process:  # the script may have forked
            end(error is not None)
    except Exception as error:
        place = traceback.extract_tb((error.__cause__ or error).__traceback__)[-1]
        _finish(pipe, f"{error}, at {place.filename}:{place.lineno}", True)


def _reseed() -> None:
    """A fork has its parent's random state, where a new process would have its own."""
    torch.manual_seed(random.SystemRandom().getrandbits(63))
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed()


def _finish(pipe: Connection, result: _Result | str, failed: bool) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):  # the script may have closed it
            stream.flush()
    pipe.send(("done", result, failed))
    _exit(0)
