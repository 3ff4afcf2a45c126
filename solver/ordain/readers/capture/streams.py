"""Stand-ins for CUDA's streams and events."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict, deque
from typing import Any, ClassVar

import torch

from ordain.readers.capture.device import CUDA, Device
from ordain.readers.capture.faults import guarded_methods
from ordain.readers.capture.steps import DEFAULT, Clock, Marker, Queue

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
        self.default = Stream(DEFAULT, 0)
        self._known = {DEFAULT: self.default}
        self._numbered = {0: self.default}
        self._pools: dict[int, deque[Stream]] = defaultdict(deque)
        self._polls: Counter[Any] = Counter()

    def stream(self, device: Any = None, priority: int = 0, **named: Any) -> Stream:
        """What `torch.cuda.Stream(...)` returns: the next of its pool, or the one that has the given id."""
        if "stream_id" in named:
            return self._numbered[named["stream_id"]]
        if device is not None:
            self.device.select(device if isinstance(device, int) else torch.device(device).index)
        priority = min(max(priority, _HIGHEST), 0)
        pool = self._pools[priority]
        if len(pool) < _POOL:
            pool.append(Stream(Queue(self._name("Stream")), next(self._numbers), priority))
            self.queue_of(pool[-1])
        else:
            pool.rotate(-1)
        return pool[-1]

    def event(self) -> Event:
        return Event(Marker(self._name("Event")))

    def current(self) -> Stream:
        return self._known[self.device.queue]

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
        if timeline.has_ended(work):
            return True
        timeline.assumptions[_POLLED] = None
        site = timeline.sites.here()
        key = (subject, frozenset(work.items()), site)
        self._polls[key] += 1
        if self._polls[key] <= (1 if timeline.sites.spins(site) else _MOST_POLLS):
            return False
        timeline.synchronize(subject)
        return True

    def _name(self, kind: str) -> str:
        name = self.device.timeline.sites.here().name
        return name if name and "(" not in name else kind.lower()


def _streams() -> Streams:
    if Streams.active is None:
        raise RuntimeError("this stream or event was made by ordain.torch.capture(), which has ended")
    return Streams.active


@guarded_methods
class Stream:
    device, device_index, device_type = CUDA, 0, 1

    def __init__(self, queue: Queue, number: int, priority: int = 0) -> None:
        self._queue, self.stream_id, self.priority = queue, number, priority
        self._outer: list[Stream] = []

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return torch.cuda.Stream

    @property
    def cuda_stream(self) -> int:
        _streams().device.timeline.lose_track("a raw stream handle, as for a custom kernel, is not modelled")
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
        return False

    def __enter__(self) -> Stream:
        self._outer.append(_streams().current())
        _streams().make_current(self)
        return self

    def __exit__(self, *_: object) -> None:
        _streams().make_current(self._outer.pop())

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} {self._queue.name}>"


@guarded_methods
class Event:
    device = CUDA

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
        streams.device.timeline.record(self._marker, streams.queue_of(stream))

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
