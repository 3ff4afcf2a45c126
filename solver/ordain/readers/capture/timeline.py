"""The steps of a run in issue order, with what each stream is known to come after."""

from __future__ import annotations

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable

from ordain.readers.capture.allocator import Allocator
from ordain.readers.capture.sites import Site, Sites
from ordain.readers.capture.steps import HOST, Block, Clock, Marker, Queue, Span, Step, join

_SCRATCH = "no kernel or copy takes temporary memory of its own, which could share a block with a tensor here"


class Timeline:
    """Its clocks choose among the allocator's options and answer `query()`. The rules judge the steps."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.doubts: dict[str, str] = {}
        self.assumptions: dict[str, None] = {}
        self.end: int | None = None
        """How many steps there were when the capture lost track."""
        self.sites = Sites()
        self.allocator = Allocator()
        self.released: deque[Block] = deque()
        """Blocks whose storage has died. The garbage collector may add one at any moment."""
        self.before_host_waits: Callable[[], None] | None = None
        self.after_host_waits: Callable[[Clock], None] | None = None
        self.capturing = False
        """Whether a CUDA graph is being captured."""
        self._thread = threading.get_ident()
        self._clocks: dict[Queue, Clock] = defaultdict(dict)
        self._records: dict[Marker, Clock] = {}

    def doubt(self, what: str, site: Site | None = None) -> None:
        """Names something that the trace leaves out, with the first line that did it."""
        if what not in self.doubts:
            site = site or self.sites.here()
            self.doubts[what] = f"{site.file}:{site.line}: {what}" if site.file else what

    def lose_track(self, what: str) -> None:
        """A doubt about what may order work. A race after it might not be real, so the trace ends."""
        self.doubt(what)
        if self.end is None:
            self.end = len(self.steps)

    def is_own_thread(self) -> bool:
        return threading.get_ident() == self._thread

    def may_issue(self) -> bool:
        """Whether this thread may add steps. What any other asks for becomes a doubt."""
        if self.is_own_thread():
            return True
        self.lose_track("CUDA work from a second thread is not modelled")
        return False

    def clock(self, queue: Queue) -> Clock:
        """All that comes before the next step of the queue."""
        join(self._clocks[queue], self._clocks[HOST])
        return self._clocks[queue]

    def recorded(self, event: Marker) -> Clock:
        return self._records.get(event, {})

    def has_ended(self, work: Clock) -> bool:
        """Whether the host has waited for all of it."""
        host = self._clocks[HOST]
        return all(tick <= host.get(queue, 0) for queue, tick in work.items())

    def collect(self) -> None:
        """Frees the released blocks. No step was added since, so the clocks are those of that moment."""
        while self.released and self.is_own_thread():
            block = self.released.popleft()
            block.until = len(self.steps)
            ended = dict(self._clocks[HOST])
            for queue in block.recorded - {block.home}:
                join(ended, self._clocks[queue])
            self.allocator.free(block, ended)

    def op(self, name: str, queue: Queue, reads: Iterable[Span] = (), writes: Iterable[Span] = ()) -> Step:
        read, written = tuple(dict.fromkeys(reads)), tuple(dict.fromkeys(writes))
        step = Step("op", self.sites.here(), queue, name, read, written)
        if not self._add(step) or queue is HOST:
            return step
        clock = self.clock(queue)
        if not self.allocator.is_safe(queue, clock):
            self.assumptions[_SCRATCH] = None
        for block in dict.fromkeys(span.block for span in written):
            if block.kind == "device" and queue not in block.writers:
                if not block.writers and clock.get(block.home, 0) < block.follows:
                    self.assumptions[_SCRATCH] = None
                block.writers.add(queue)
                self.allocator.first_write(block, step, clock)
        step.tick = clock[queue] = clock.get(queue, 0) + 1
        for span in read + written:
            span.block.last[queue] = step
        return step

    def host_op(self, name: str, reads: Iterable[Span] = (), writes: Iterable[Span] = ()) -> None:
        """Host memory that no stream has used yet is left out: the host precedes all that is issued later."""
        read, written = ([span for span in spans if span.block.last] for spans in (reads, writes))
        if read or written:
            self.op(name, HOST, read, written)

    def record(self, event: Marker, queue: Queue) -> None:
        if self._add(Step("record", self.sites.here(), queue, event=event)):
            self._records[event] = dict(self.clock(queue))

    def wait(self, queue: Queue, until: Marker | Queue) -> None:
        site = self.sites.here()
        if isinstance(until, Marker):
            if self._add(Step("wait", site, queue, event=until)):
                join(self._clocks[queue], self.recorded(until))
        elif until is not queue and self._add(Step("wait", site, queue, on=until)):
            join(self._clocks[queue], self._clocks[until])

    def synchronize_device(self, index: int) -> None:
        queues = [queue for queue in self._clocks if queue is not HOST]
        own = [queue for queue in queues if queue.device == index]
        for until in own if len(own) < len(queues) else [None]:
            self.synchronize(until)

    def synchronize(self, until: Marker | Queue | None = None) -> None:
        """The host waits for an event, a stream or all devices."""
        if not self.may_issue():
            return
        if self.before_host_waits:
            self.before_host_waits()
        site = self.sites.here()
        if isinstance(until, Marker):
            step, ended = Step("synchronize", site, event=until), [self.recorded(until)]
        else:
            step = Step("synchronize", site, until)
            ended = [self._clocks[until]] if until else list(self._clocks.values())
        self._add(step)
        for clock in ended:
            join(self._clocks[HOST], clock)
        if self.after_host_waits:
            self.after_host_waits(self._clocks[HOST])

    def _add(self, step: Step) -> bool:
        if not self.may_issue():
            return False
        self.collect()
        self.steps.append(step)
        return True
