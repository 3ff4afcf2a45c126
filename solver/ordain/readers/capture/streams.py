"""Stand-ins for CUDA's streams and events."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict, deque
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import torch

from ordain.readers.capture.current import cuda, default_on
from ordain.readers.capture.device import Device
from ordain.readers.capture.faults import guarded_methods, refuse
from ordain.readers.capture.steps import Clock, Marker, Queue

_POLLED = "query() says False until a loop keeps asking; other answers were not tried"
_MOST_POLLS = 256
_POOL = 32
_HIGHEST = -3


class Streams:
    """The streams of one capture, by number, and the answers to `query()`."""

    active: ClassVar[Streams | None] = None
    _numbers = itertools.count(1)

    def __init__(self, device: Device) -> None:
        self.device = device
        self._known: dict[Queue, Stream] = {}
        self._numbered: dict[int, Stream] = {}
        self._pools: dict[tuple[int, int], deque[Stream]] = defaultdict(deque)
        self._polls: Counter[Any] = Counter()

    def stream(self, device: Any = None, priority: int = 0, **named: Any) -> Stream:
        """What `torch.cuda.Stream(...)` returns: the next of its pool, or the one that has the given id."""
        if "stream_id" in named:
            number = named["stream_id"]
            return self._numbered[number] if number else self.default(named.get("device_index"))
        if not isinstance(device, int | None):
            device = torch.device(device).index
        index = self.device.named(device)
        priority = min(max(priority, _HIGHEST), 0)
        pool = self._pools[index, priority]
        if len(pool) < _POOL:
            pool.append(
                Stream(
                    Queue(self.device.timeline.sites.handle("stream"), index), next(self._numbers), priority
                )
            )
            self.queue_of(pool[-1])
        else:
            pool.rotate(-1)
        return pool[-1]

    def event(self) -> Event:
        return Event(Marker(self.device.timeline.sites.handle("event")))

    def default(self, index: int | None = None) -> Stream:
        return self.stream_of(default_on(self.device.named(index)))

    def current(self, index: int | None = None) -> Stream:
        return self.stream_of(self.device.queue_on(self.device.named(index)))

    def stream_of(self, queue: Queue) -> Stream:
        if queue not in self._known:
            self.queue_of(Stream(queue, 0 if queue is default_on(queue.device) else next(self._numbers)))
        return self._known[queue]

    def queue_of(self, stream: Stream | None) -> Queue:
        if stream is None:
            return self.device.queue
        self._known[stream._queue] = self._numbered[stream.stream_id] = stream
        return stream._queue

    def make_current(self, stream: Stream | None) -> None:
        self.device.queue = self.queue_of(stream)

    def poll(self, subject: Marker | Queue, work: Clock) -> bool:
        """`query()` may well say False, also several times. A loop that asks until True is a wait."""
        timeline = self.device.timeline
        if timeline.is_over(subject, work):
            return True
        timeline.assumptions[_POLLED] = None
        site = timeline.sites.here()
        key = (subject, frozenset(work.items()), site)
        self._polls[key] += 1
        if self._polls[key] <= (1 if timeline.sites.spins(site) else _MOST_POLLS):
            return False
        timeline.synchronize(subject)
        return True


def _streams() -> Streams:
    if Streams.active is None:
        raise RuntimeError("this stream or event was made by ordain.torch.capture(), which has ended")
    return Streams.active


@guarded_methods
class Stream:
    device_type = 1

    def __init__(self, queue: Queue, number: int, priority: int = 0) -> None:
        self._queue, self.stream_id, self.priority = queue, number, priority
        self.device, self.device_index = cuda(queue.device), queue.device
        self._guards: list[AbstractContextManager[None]] = []

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return torch.cuda.Stream

    @property
    def cuda_stream(self) -> int:
        device = _streams().device
        if not device.declaring or device.declaring.queue is not self._queue:
            device.timeline.lose_track("a raw stream handle, as for a custom kernel, is not modelled")
        return self.stream_id

    native_handle = cuda_stream

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    def wait_stream(self, stream: Stream) -> None:
        streams = _streams()
        streams.device.timeline.wait(streams.queue_of(self), streams.queue_of(stream))

    def record_event(self, event: Event | None = None) -> Event:
        event = event or _streams().event()
        event.record(self)
        return event

    def synchronize(self) -> None:
        _streams().device.timeline.synchronize(self._queue)

    def query(self) -> bool:
        streams = _streams()
        return streams.poll(self._queue, streams.device.timeline.clock(self._queue))

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, _HIGHEST

    def is_capturing(self) -> bool:
        graphs = _streams().device.timeline.graphs
        return graphs is not None and graphs.captures(self._queue)

    def __enter__(self) -> Stream:
        streams = _streams()
        self._guards.append(streams.device.using(streams.queue_of(self)))
        self._guards[-1].__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._guards.pop().__exit__(None, None, None)

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} {self._queue.name}>"


@guarded_methods
class Event:
    device: torch.device | None = None
    """That of the stream on which it was first recorded."""

    def __init__(self, marker: Marker) -> None:
        self._marker = marker

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return torch.cuda.Event

    @property
    def cuda_event(self) -> int:
        _streams().device.timeline.lose_track("a raw event handle, as for a custom kernel, is not modelled")
        return 0

    def record(self, stream: Stream | None = None) -> None:
        streams = _streams()
        queue = streams.queue_of(stream)
        if self.device and self.device.index != queue.device:
            refuse(
                RuntimeError(
                    f"Event device {self.device.index} does not match the stream's device {queue.device}."
                )
            )
        self.device = cuda(queue.device)
        streams.device.timeline.record(self._marker, queue)

    def wait(self, stream: Stream | None = None) -> None:
        streams = _streams()
        streams.device.timeline.wait(streams.queue_of(stream), self._marker)

    def synchronize(self) -> None:
        _streams().device.timeline.synchronize(self._marker)

    def query(self) -> bool:
        streams = _streams()
        return streams.poll(self._marker, streams.device.timeline.recorded(self._marker))

    def elapsed_time(self, end_event: Event) -> float:
        """A placeholder, and not zero, since scripts divide by it. It waits for nothing, as on CUDA."""
        return 1.0

    def __repr__(self) -> str:
        return f"<torch.cuda.Event {self._marker.name}>"
