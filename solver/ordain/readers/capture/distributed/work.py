"""The handle of a call that is under way."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch import Tensor

from ordain.readers.capture.distributed.exchange import Exchange, Pending
from ordain.readers.capture.distributed.futures import Future
from ordain.readers.capture.distributed.link import Urgency
from ordain.readers.capture.faults import guarded_methods
from ordain.readers.capture.steps import Marker, Queue
from ordain.readers.capture.streams import Streams

_BLOCKING = ("TORCH_NCCL_BLOCKING_WAIT", "NCCL_BLOCKING_WAIT")


@guarded_methods
class Work(dist.Work):
    """`ProcessGroupNCCL::WorkNCCL`. It is made just after its calls have been issued to `queue`."""

    def __init__(self, streams: Streams, exchange: Exchange, queue: Queue, calls: Sequence[Pending]) -> None:
        super().__init__()
        self._streams, self._device, self._exchange = streams, streams.device, exchange
        self._queue, self.calls, self.end = queue, calls, Marker("work")
        self._device.timeline.record(self.end, queue)
        self.outputs: list[Tensor] = []
        self.stash: list[Tensor] = []
        """Kept from the allocator until `wait`."""
        self.met: Marker | None = None
        """On Gloo, what `wait` makes the host wait for."""
        self.on_device = True
        self.is_barrier = False
        self.for_cpp = False
        """Whether C++ holds it. That is not seen to let go, so it is taken to once it has waited."""
        self.on_future: Callable[[Future], None] | None = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        timeline, current = self._device.timeline, self._device.queue_on(self._queue.device)
        if self.met:
            timeline.synchronize(self.met)
        if self.on_device:
            timeline.wait(current, self.end)
        self.stash = []
        if not self.met and (timeout or any(os.environ.get(name) == "1" for name in _BLOCKING)):
            timeline.synchronize(self.end)
        elif self.is_barrier and not self.met:
            timeline.synchronize(current)
        self._exchange.await_(self.calls, Urgency.EARLY)
        self.outputs = [] if self.for_cpp else self.outputs
        return True

    def synchronize(self) -> None:
        if self.on_device:
            self._device.timeline.wait(self._device.queue_on(self._queue.device), self.end)
        self.stash = []

    block_current_stream = synchronize

    def is_completed(self) -> bool:
        end = self.met or self.end
        return self._streams.poll(end, self._device.timeline.recorded(end))

    def is_success(self) -> bool:
        return True

    def exception(self) -> Any:
        return None

    def result(self) -> list[Tensor]:
        return list(self.outputs)

    def get_future(self) -> Any:
        self._exchange.await_(self.calls, Urgency.EARLY)
        future, timeline, met = Future(), self._device.timeline, self.met
        future.set_result(list(self.outputs))
        if self.on_device:
            future.gpus, future.events = [self._queue.device], {self._queue.device: self.end}
        if met:
            future.block = lambda: timeline.synchronize(met)
            future.can_end = lambda: self._exchange.can_end(self.calls)
        if self.for_cpp:
            self._let_go()
        if self.on_future:
            self.on_future(future)
        return future

    def _let_go(self) -> None:
        """With no `wait`, the watchdog keeps the tensors until the call has ended."""
        for block in map(self._device.memory.block, self.stash):
            if block:
                block.recorded |= {self._queue}
        self.stash, self.outputs = [], []

    __del__ = _let_go
