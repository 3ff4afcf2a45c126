"""What a capture notes: queues, allocations, and the steps that use them. No tensor is kept alive here."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeVar

from ordain.readers.capture.sites import Site

T = TypeVar("T")

Clock = dict["Queue", int]
"""For each queue, how many of its steps are sure to have ended."""


@dataclass(eq=False)
class Queue:
    """A CUDA stream, or the host."""

    name: str
    device: int = 0


@dataclass(eq=False)
class Marker:
    """A CUDA event."""

    name: str


HOST = Queue("host")
DEFAULT = Queue("default")


@dataclass(eq=False)
class Pool:
    """The memory that one CUDA graph, or several, keep to themselves."""

    graphs: int = 0
    """How many of them are alive."""


@dataclass(eq=False, slots=True)
class Block:
    """One allocation, on the device or in host memory that the device copies to or from."""

    name: str
    kind: Literal["device", "pinned", "pageable"]
    address: int = 0
    size: int = 0
    shape: tuple[int, ...] = ()
    """The shape of the tensor that it was made for."""
    home: Queue = DEFAULT
    """The stream that was current when it was allocated."""
    born: int = 0
    """How many blocks had been freed by then."""
    recorded: frozenset[Queue] = frozenset()
    """The streams given to `record_stream`."""
    last: dict[Queue, Step] = field(default_factory=dict)
    """Its latest use on each stream."""
    writers: tuple[Queue, ...] = ()
    follows: int = 0
    """How many steps its stream had been given when it was allocated."""
    freed: bool = False
    since: int = 0
    until: int | None = None
    """How many steps there were when it was allocated, and when it was freed."""
    died: int | None = None
    """How many blocks had been freed before it was."""
    pool: Pool | None = None
    dated: bool = True
    """Whether these dates say which blocks may share memory. With CUDA graphs or threads they do not."""


class Span(NamedTuple):
    """The part of a block that a tensor sees. The offset and strides are in bytes."""

    block: Block
    offset: int = 0
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    itemsize: int = 1

    @property
    def end(self) -> int:
        return self.offset + sum((n - 1) * s for n, s in zip(self.shape, self.strides)) + self.itemsize

    def may_overlap(self, other: Span) -> bool:
        return self.block is other.block and self.offset < other.end and other.offset < self.end


@dataclass(eq=False)
class Reuse:
    """Memory that the allocator may hand from the `old` block to the `new` one."""

    old: Block
    new: Block

    @property
    def name(self) -> str:
        return f"the freed memory of {self.old.name}"


class Lost(Reuse):
    """Memory that a CUDA graph takes for `old`'s, although it was freed, or has passed to another block."""

    @property
    def name(self) -> str:
        return f"the memory of {self.old.name}"


class Meeting(NamedTuple):
    """What makes an op a call on other ranks."""

    action: Literal["send", "recv", "collective"]
    ranks: tuple[int, ...]
    """The peer, or the team."""
    communicator: str
    signature: str
    """All that the calls which meet must agree on."""
    end: Marker | None = None
    follows: tuple[Marker, ...] = ()
    """The ends of the communicator's calls on other streams that must be over before this one can begin."""


@dataclass(eq=False, slots=True)
class Step:
    kind: Literal["op", "record", "wait", "synchronize", "free"]
    site: Site
    queue: Queue | None = None
    """Where it runs; for `synchronize`, the stream that the host waits for, or None for every device."""
    name: str = ""
    reads: tuple[Span | Reuse, ...] = ()
    writes: tuple[Span | Reuse, ...] = ()
    event: Marker | None = None
    on: Queue | None = None
    tick: int = 0
    """An op's position among the ops of its queue, from 1."""
    meeting: Meeting | None = None


def join(clock: dict[T, int], other: dict[T, int]) -> None:
    for queue, tick in other.items():
        if tick > clock.get(queue, 0):
            clock[queue] = tick
