"""Stream capture: which streams belong to a graph, and what CUDA refuses meanwhile."""

from __future__ import annotations

import threading
import weakref
from collections import defaultdict
from typing import NoReturn

from ordain.readers.capture.current import default_on
from ordain.readers.capture.device import Device
from ordain.readers.capture.faults import refuse
from ordain.readers.capture.graphs.values import Addresses, Recorder
from ordain.readers.capture.steps import HOST, Block, Clock, Marker, Pool, Queue, Span, Step, join

_NOT_PERMITTED = "operation not permitted when stream is capturing"
_INVALIDATED = "operation failed due to a previous error during capture"
_PAGEABLE = (
    "Cannot copy between CPU and CUDA tensors during CUDA graph capture unless the CPU tensor is pinned."
)


class Capture:
    """One capture that is under way."""

    def __init__(self, origin: Queue, pool: Pool, mode: str, recorder: Recorder) -> None:
        self.origin, self.pool, self.mode, self.recorder = origin, pool, mode, recorder
        self.thread = threading.get_ident()
        self.steps: list[Step] = []
        self.clocks: dict[Queue, Clock] = {origin: {}}
        """For each stream that has joined, the captured work that it comes after."""
        self.records: dict[Marker, Clock] = {}
        self.deferred: list[Block] = []
        self.invalid = False

    def fail(self, message: str) -> NoReturn:
        self.invalid = True
        refuse(RuntimeError(f"CUDA error: {message}"))


class Captures:
    """Takes from the timeline the steps that are captured, which do not run."""

    def __init__(self, device: Device) -> None:
        self.device, self._timeline = device, device.timeline
        self.current: Capture | None = None
        self.pools: dict[tuple[int, int], Pool] = defaultdict(Pool)
        self.external: set[Marker] = set()
        self.replayed: set[Queue] = set()
        """The stream that orders the replays of each graph that has run."""
        self._captured: set[Marker] = set()
        """The events whose latest record was captured."""
        self._addresses: Addresses = weakref.WeakKeyDictionary()

    @property
    def capturing(self) -> bool:
        return self.current is not None

    def captures(self, queue: Queue | None) -> bool:
        return self.current is not None and queue in self.current.clocks

    def steps(self) -> list[Step] | None:
        return self.current.steps if self.current and self.captures(self.device.queue) else None

    def begin(self, pool: Pool, mode: str) -> Capture:
        queue = self.device.queue
        if queue is default_on(queue.device):
            refuse(RuntimeError("CUDA graphs must be captured on a non-default stream."))
        if self.current:
            self._timeline.lose_track("two captures of CUDA graphs at once are not modelled")
            refuse(RuntimeError("only one capture may be under way at a time"))
        self._timeline.collect()
        self._timeline.graphs = self
        self.current = Capture(queue, pool, mode, Recorder(self.device.memory, self._addresses))
        if not self.device.values.meta:
            self.current.recorder.start()
        return self.current

    def end(self, capture: Capture) -> None:
        if self.device.queue is not capture.origin:
            refuse(RuntimeError("Capture must end on the same stream it began on."))
        self.abandon()
        if capture.invalid:
            capture.fail(_INVALIDATED)
        joined = capture.clocks[capture.origin]
        if any(clock.get(queue, 0) > joined.get(queue, 0) for queue, clock in capture.clocks.items()):
            capture.fail("capturing stream has unjoined work")

    def abandon(self) -> None:
        if capture := self.current:
            self._timeline.collect()
            self.current = None
            capture.recorder.stop()
            self._timeline.released.extend(capture.deferred)

    def check_hidden(self, block: Block) -> None:
        """A plain NumPy array may change pinned memory unseen while a replay copies it."""
        if block.kind != "device" and self.device.memory.block_at(block.address) is block:
            self._timeline.doubt("a CUDA graph's copy of memory that NumPy has seen is not modelled")

    def allocating(self, block: Block) -> None:
        if self.current and block.kind == "device" and self.captures(block.home):
            block.pool, block.dated = self.current.pool, False

    def defers(self, block: Block) -> bool:
        """A capture cannot ask whether a stream has finished, so `record_stream` holds a block to its end."""
        if self.current and block.pool and block.recorded - {block.home}:
            self.current.deferred.append(block)
            return True
        return False

    def takes(self, step: Step) -> bool:
        capture = self.current
        involved = capture is not None and (
            step.queue in capture.clocks or step.on in capture.clocks
            or (step.kind != "record" and step.event in capture.records)
        )  # fmt: skip
        if capture and involved:
            if threading.get_ident() != capture.thread:
                self._timeline.lose_track("a second thread's use of a capturing stream is not modelled")
            self._take(capture, step)
            return True
        if capture and step.kind == "synchronize" and threading.get_ident() == capture.thread:
            if step.queue is None and step.event is None:
                capture.fail(_NOT_PERMITTED)
            if capture.mode != "relaxed":
                self._timeline.doubt("CUDA may refuse this wait of the host, as a graph is being captured")
        for part in step.reads if step.queue is HOST else ():  # `numpy()` is such a read
            if isinstance(part, Span) and part.block in self._timeline.freed_at:
                self.check_hidden(part.block)
        if step.kind == "record" and step.event:
            self._captured.discard(step.event)
            if capture:
                capture.records.pop(step.event, None)
        elif step.event in self._captured:
            self._timeline.lose_track("a wait for an event that was recorded in a CUDA graph is not modelled")
        return False

    def _take(self, capture: Capture, step: Step) -> None:
        if capture.invalid:
            capture.fail(_INVALIDATED)
        if step.kind == "synchronize" or step.queue is None:
            capture.fail(_NOT_PERMITTED)
        if step.event in self.external:
            self._timeline.lose_track("an external event in a CUDA graph is not modelled")
        elif step.kind == "wait":
            self._wait(capture, step, step.queue)
        elif step.kind == "record" and step.event:
            capture.records[step.event] = dict(capture.clocks[step.queue])
            self._captured.add(step.event)
            capture.steps.append(step)
        else:
            self._launch(capture, step, step.queue)

    def _wait(self, capture: Capture, step: Step, queue: Queue) -> None:
        """A stream joins the capture by waiting for a part of it."""
        work = capture.records.get(step.event) if step.event else capture.clocks.get(step.on or queue)
        if work is None:
            if step.on or step.event in self._captured or self._timeline.was_recorded(step.event):
                capture.fail("dependency created on uncaptured work in another stream")
            return  # PyTorch skips a wait on an event that was never recorded
        if queue is default_on(queue.device):
            capture.fail("operation would make the legacy stream depend on a capturing blocking stream")
        join(capture.clocks.setdefault(queue, {}), work)
        capture.steps.append(step)

    def _launch(self, capture: Capture, step: Step, queue: Queue) -> None:
        blocks = [part.block for part in step.reads + step.writes if isinstance(part, Span)]
        uploads = step.name in ("aten.copy_", "aten._to_copy") and not step.reads
        if any(b.kind == "pageable" for b in blocks) or (
            uploads and self.device.call.name in ("to", "copy_")
        ):
            refuse(RuntimeError(_PAGEABLE))
        for block in blocks:
            self._timeline.freed_at.setdefault(block, None)
            block.dated = False
        clock = capture.clocks[queue]
        clock[queue] = clock.get(queue, 0) + 1
        capture.steps.append(step)
        capture.recorder.keep(step)
