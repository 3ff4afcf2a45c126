"""Futures that know of CUDA, as `c10::ivalue::Future` does when it is given devices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, ClassVar

import torch

from ordain.readers.capture.device import Device
from ordain.readers.capture.faults import forward, guarded_methods
from ordain.readers.capture.functions import as_users
from ordain.readers.capture.memory import contents, tensors
from ordain.readers.capture.steps import Marker, Queue

_Base: Any = torch.futures.Future


class Callbacks:
    """The streams that callbacks run on. PyTorch takes any from its pool, so none may add an order."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._queues: list[Queue] = []

    def after(self, event: Marker, index: int) -> Queue:
        timeline = self.device.timeline
        before = timeline.recorded(event)
        for queue in self._queues:
            work = {q: tick for q, tick in timeline.clock(queue).items() if tick > before.get(q, 0)}
            if queue.device == index and timeline.has_ended(work):
                return queue
        self._queues.append(Queue("callback", index))
        return self._queues[-1]


@guarded_methods
class Future(_Base):
    """Its value is there as soon as the work is issued. Who waits for it has a stream wait."""

    callbacks: ClassVar[Callbacks]

    def __init__(self, *, devices: Sequence[Any] | None = None) -> None:
        super().__init__()
        device = self.callbacks.device
        self.gpus = [device.named(d if isinstance(d, int) else torch.device(d).index) for d in devices or ()]
        self.events: dict[int, Marker] = {}
        self.block: Callable[[], Any] | None = None
        """What the host must do first, where the work itself is not on a stream."""
        self.can_end: Callable[[], bool] = lambda: True
        self._continuations: list[Callable[[], Any]] = []

    def __class_getitem__(cls, item: Any) -> Any:
        """DDP compares a hook's annotations with this."""
        return _Base[item]

    def set_result(self, result: Any) -> None:
        device = self.callbacks.device
        for index in device.memory.gpus_of(tensors(result)):
            if index in self.gpus and index not in self.events:
                self.events[index] = Marker("future")
                device.timeline.record(self.events[index], device.queue_on(index))
        forward(super().set_result, result)
        while self._continuations:
            self._continuations.pop(0)()

    def wait(self) -> Any:
        if self.block:
            self.block()
        result, device = forward(super().wait), self.callbacks.device
        for index, event in self.events.items():
            device.timeline.wait(device.queue_on(index), event)
        for block in (device.memory.block(part) for tensor in tensors(result) for part in contents(tensor)):
            if block and block.kind == "device" and block.home.device in self.gpus:
                block.recorded |= {device.queue_on(block.home.device)}
        return result

    def add_done_callback(self, callback: Callable[[Any], Any]) -> None:
        device = self.callbacks.device

        def run() -> None:
            with ExitStack() as streams:
                index = device.index
                for gpu in self.gpus:
                    event = self.events.get(gpu) or Marker("future")
                    streams.enter_context(device.using(self.callbacks.after(event, gpu)))
                device.index = index
                if self.block:
                    device.timeline.assumptions[_AT_ONCE] = None
                    if not self.can_end():
                        device.timeline.lose_track(_LATER)
                if self.block or self.events:
                    self.wait()
                as_users(device, callback)(self)

        run() if self.done() else self._continuations.append(run)

    def then(self, callback: Callable[[Any], Any]) -> Future:
        child = Future(devices=self.gpus)
        self.add_done_callback(lambda done: child.set_result(forward(callback, done)))
        return child


_AT_ONCE = "a callback of a Gloo future runs before the thread that added it goes on"
_LATER = "a callback of a Gloo call that the other ranks join only later, or never, is not modelled"


def collect_all(futures: list[Any]) -> Future:
    """It has no devices, so it orders no stream."""
    combined, left = Future(), len(futures)

    def count(_: Any) -> None:
        nonlocal left
        if not (left := left - 1):
            combined.set_result(list(futures))

    left += 1
    for future in futures:
        future.add_done_callback(count)
    count(None)
    return combined
