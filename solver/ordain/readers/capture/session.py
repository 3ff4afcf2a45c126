"""One capture from start to end."""

from __future__ import annotations

import gc
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from ordain.model.actor_builder import ActorBuilder
from ordain.model.errors import InputError
from ordain.model.progress import without_collection
from ordain.readers.capture.advice import Advice
from ordain.readers.capture.device import Device
from ordain.readers.capture.export import export
from ordain.readers.capture.faults import CaptureError, KernelError, summary
from ordain.readers.capture.patches import patch
from ordain.readers.capture.sites import is_users
from ordain.readers.capture.steps import HOST, Step
from ordain.readers.capture.threads.frames import runs_users_code, still_at_work
from ordain.readers.capture.threads.lanes import merged

if TYPE_CHECKING:
    from ordain.readers.capture.kernels.launches import Launches

_ONE_RUN = "a captured trace covers the sizes and the path of that run only"
_DAEMONS = "the daemon threads that were left when the code ended would have issued no more CUDA work"
_FULL_COLLECTION = 100
"""The steps never die, so the collector's usual rate would go through them and all of PyTorch for nothing."""
_running = threading.Lock()


class Session:
    def __init__(self, symbolic: bool = False) -> None:
        """With `symbolic`, the code's sizes are formulas, and its Triton launches are kept."""
        self.device, self._symbolic = Device(), symbolic
        self.launches: Launches | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        if not _running.acquire(blocking=False):
            raise InputError("a capture is already running, and there can be only one at a time")
        device, threads = self.device, set(threading.enumerate())
        with ExitStack() as undo:
            undo.callback(_running.release)
            undo.callback(self._raise_fault)
            undo.callback(device.close)
            if any(map(runs_users_code, threads - {threading.current_thread(), threading.main_thread()})):
                device.timeline.doubt("a thread that started before the capture cannot be watched")
            young, middle, old = gc.get_threshold()
            gc.set_threshold(young, middle, max(old, _FULL_COLLECTION))
            undo.callback(gc.set_threshold, young, middle, old)
            self.launches = patch(device, undo, self._symbolic)
            try:
                yield
            except BaseException as error:
                if not isinstance(error, SystemExit) or error.code not in (0, None):
                    device.timeline.doubts["stopped"] = _stopped(error)
                if refusal := KernelError.of(error):
                    raise refusal from None
                raise
            self._outlive([new for new in threading.enumerate() if new not in threads])

    def _outlive(self, threads: list[threading.Thread]) -> None:
        """The work that a thread is yet to issue is not in the trace."""
        timeline = self.device.timeline
        working = {entry.thread.name for entry in timeline.history.entries or () if entry.action == "step"}
        busy = still_at_work([thread for thread in threads if not thread.daemon or thread.name in working])
        if busy or any(runs_users_code(thread) for thread in threads if not thread.daemon):
            timeline.doubt("a thread was still running when the capture ended")
        elif any(map(runs_users_code, threads)):
            timeline.assumptions[_DAEMONS] = None

    def _raise_fault(self) -> None:
        if error := self.device.faults.internal:
            raise CaptureError(f"the capture failed with {summary(error)}") from error

    @without_collection()
    def fill(self, builder: ActorBuilder) -> Advice:
        """Adds all that was captured so far."""
        timeline = self.device.timeline
        self.device.arrays.compare()
        lanes = merged(timeline)
        for text in (_ONE_RUN, *timeline.assumptions, *(lanes.assumptions if lanes else ())):
            builder.assumption(text)
        for text in (*timeline.doubts.values(), *(lanes.doubts.values() if lanes else ())):
            builder.gap(text)
        if error := self.device.faults.internal:
            builder.gap(f"the capture failed with {summary(error)}")
        elif not timeline.doubts and all(step.kind != "op" or step.queue is HOST for step in timeline.steps):
            builder.gap("the code issued no CUDA work, so there was nothing to check")
        if timeline.end is not None:
            builder.gap("as that may order streams, the work after it was not checked")
        if lanes:
            return export(lanes.steps, set(), builder, timeline.may_hang, lanes.lanes)
        steps = timeline.steps[: timeline.end]
        return export(steps, _first_turns(steps), builder, timeline.may_hang)


def _first_turns(steps: list[Step]) -> set[Step]:
    """The waits with which a loop starts, on events that only its later turns have recorded.

    PyTorch skips them, and code relies on that. They order nothing, so no race comes or goes with them.
    """
    recorded, early, useful = set(), set(), set()
    for step in steps:
        if step.kind == "record":
            recorded.add(step.event)
        elif step.event in recorded:
            useful.add(step.site)
        elif step.event:
            early.add(step)
    return {step for step in early if step.site in useful and step.event in recorded}


def _stopped(error: BaseException) -> str:
    places = [
        f"{frame.f_code.co_filename}:{line}: "
        for frame, line in traceback.walk_tb(error.__traceback__)
        if is_users(frame)
    ]
    return f"{''.join(places[-1:])}the code stopped early with {summary(error)}"
