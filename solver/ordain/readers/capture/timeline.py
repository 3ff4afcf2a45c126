"""The steps of a run in issue order, with what each stream is known to come after."""

from __future__ import annotations

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Protocol

from ordain.readers.capture.allocator import Allocator, share
from ordain.readers.capture.history import History
from ordain.readers.capture.private_pools import Contents, Sharing
from ordain.readers.capture.sites import Site, Sites
from ordain.readers.capture.steps import HOST, Block, Clock, Lost, Marker, Queue, Span, Step, join

SCRATCH = "no kernel or copy takes temporary memory of its own, which could share a block with a tensor here"


class Diversion(Protocol):
    """CUDA graphs, which see each step and allocation first."""

    @property
    def capturing(self) -> bool: ...

    def captures(self, queue: Queue | None) -> bool: ...

    def steps(self) -> list[Step] | None: ...

    def takes(self, step: Step) -> bool: ...

    def allocating(self, block: Block) -> None: ...

    def defers(self, block: Block) -> bool: ...


class Timeline:
    """Its clocks choose among the allocator's options and answer `query()`. The rules judge the steps.

    With several threads the clocks follow the timing of this run, and `threads.lanes` orders the steps anew.
    """

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.doubts: dict[str, str] = {}
        self.assumptions: dict[str, None] = {}
        self.end: int | None = None
        """How many steps there were when the capture lost track."""
        self.may_hang = False
        """Whether a call on other ranks was not seen to end."""
        self.sites = Sites()
        self.allocator = Allocator()
        self.released: deque[Block] = deque()
        """Blocks whose storage has died. The garbage collector may add one at any moment."""
        self.before_host_waits: Callable[[], None] | None = None
        self.after_host_waits: Callable[[Clock], None] | None = None
        self.graphs: Diversion | None = None
        """Set when the first CUDA graph is captured."""
        self.freed_at: dict[Block, Site | None] = {}
        """The line that freed each block that a graph uses."""
        self.history = History()
        self.entries_at_end: int | None = None
        self.held: Callable[[], Iterable[Block]] = tuple
        """The blocks that this thread is sure to keep alive just now."""
        self._current = self.history.current
        self._lock = threading.RLock()
        self._clocks: dict[Queue, Clock] = defaultdict(dict)
        self._records: dict[Marker, Clock] = {}
        self._sharing, self._contents = Sharing(), Contents()

    @property
    def capturing(self) -> bool:
        """Whether a CUDA graph is being captured."""
        return self.graphs is not None and self.graphs.capturing

    def issued(self) -> list[Step]:
        """The steps that the current stream's next one is added to: those of its graph, while it captures."""
        captured = self.graphs.steps() if self.graphs else None
        return self.steps if captured is None else captured

    def doubt(self, what: str, site: Site | None = None) -> None:
        """Names something that the trace leaves out, with the first line that did it."""
        if what not in self.doubts:
            site = site or self.sites.here()
            self.doubts[what] = f"{site.file}:{site.line}: {what}" if site.file else what

    def lose_track(self, what: str) -> None:
        """A doubt about what may order work. A race after it might not be real, so the trace ends."""
        self.doubt(what)
        if self.end is None:
            self.end, self.entries_at_end = len(self.steps), len(self.history.entries or ())

    def is_own_thread(self) -> bool:
        """Whether the capture saw this thread start."""
        return self._current.thread is not None

    def may_issue(self) -> bool:
        """Whether this thread may add steps. What any other asks for becomes a doubt."""
        if self._current.thread:
            return True
        self.lose_track("CUDA work from a thread whose start was not seen is not modelled")
        return False

    def expect_threads(self) -> None:
        with self._lock:
            self.collect()
            self.history.begin(len(self.steps), self.allocator.freed)

    def clock(self, queue: Queue) -> Clock:
        """All that comes before the next step of the queue."""
        with self._lock:
            if queue is HOST:
                return self._ended()
            join(self._clocks[queue], self._ended())
            return self._clocks[queue] if self.history.entries is None else dict(self._clocks[queue])

    def recorded(self, event: Marker) -> Clock:
        return self._records.get(event, {})

    def was_recorded(self, event: Marker | None) -> bool:
        return event in self._records

    def has_ended(self, work: Clock) -> bool:
        """Whether this thread has waited for all of it."""
        host = self._ended()
        return all(tick <= host.get(queue, 0) for queue, tick in work.items())

    def is_over(self, subject: Marker | Queue, work: Clock) -> bool:
        """`has_ended`, for a thread that is told so. With threads it might be so by chance, and is a wait."""
        if self.graphs:
            self.graphs.takes(_waiting_for(subject, self.sites.here()))
        if not self.has_ended(work):
            return False
        if work and self.history.entries is not None:
            self.history.note("step", _waiting_for(subject, self.sites.here()))
        return True

    def allocate(self, block: Block) -> None:
        """Dates a new block."""
        with self._lock:
            if self.released:
                self.collect()
            block.born, block.since = self.allocator.freed, len(self.steps)
            block.follows = self._clocks[block.home].get(block.home, 0)
            if self.graphs:
                self.graphs.allocating(block)
            if self.history.entries is not None:
                self.history.note("allocate", block)

    def release(self, block: Block) -> None:
        """A device block has died. This may interrupt any other method, so it waits for `collect`."""
        self.released.append(block)
        if block in self.freed_at:
            self.freed_at[block] = self.sites.here()
        if self.history.entries is not None:
            self.history.note("free", block)

    def collect(self) -> None:
        """Frees the released blocks. No step was added since, so the clocks are those of that moment."""
        with self._lock:
            while self.released:
                block = self.released.popleft()
                if self.graphs and self.graphs.defers(block):
                    continue
                block.until = len(self.steps)
                ended = self._ended()
                if block.recorded:
                    ended = dict(ended)
                    for queue in block.recorded - {block.home}:
                        join(ended, self._clocks[queue])
                self.allocator.free(block, ended)

    def op(self, name: str, queue: Queue, reads: Iterable[Span] = (), writes: Iterable[Span] = ()) -> Step:
        read, written = tuple(dict.fromkeys(reads)), tuple(dict.fromkeys(writes))
        return self.issue(Step("op", self.sites.here(), queue, name, read, written))

    def host_op(self, name: str, reads: Iterable[Span] = (), writes: Iterable[Span] = ()) -> None:
        """Host memory that no stream has used yet is left out: the host precedes all that it issues later."""
        if not reads and not writes:
            return
        reads, writes = list(reads), list(writes)
        read, written = ([span for span in spans if span.block.last] for spans in (reads, writes))
        if read or written:
            self.op(name, HOST, read, written)
        thread = self._current.thread
        if self.history.entries is not None and thread and not thread.pins:
            read, written = [s for s in reads if s not in read], [s for s in writes if s not in written]
            if read or written:
                self.history.note("step", Step("op", self.sites.here(), HOST, name, (*read,), (*written,)))

    def record(self, event: Marker, queue: Queue) -> None:
        self.issue(Step("record", self.sites.here(), queue, event=event))

    def wait(self, queue: Queue, until: Marker | Queue) -> None:
        if isinstance(until, Marker):
            self.issue(Step("wait", self.sites.here(), queue, event=until))
        elif until is not queue:
            self.issue(Step("wait", self.sites.here(), queue, on=until))

    def synchronize_device(self, index: int) -> None:
        queues = list(self._clocks)
        own = [queue for queue in queues if queue.device == index]
        for until in own if len(own) < len(queues) else [None]:
            self.synchronize(until)

    def synchronize(self, until: Marker | Queue | None = None) -> None:
        """The host waits for an event, a stream or all devices."""
        if not self.may_issue():
            return
        if self.before_host_waits:
            self.before_host_waits()
        self.issue(_waiting_for(until, self.sites.here()))
        if self.after_host_waits:
            self.after_host_waits(self._ended())

    def issue(self, step: Step) -> Step:
        thread = self._current.thread
        if thread is None:
            self.may_issue()
            return step
        with self._lock:
            if self.released:
                self.collect()
            if self.graphs:
                if self.graphs.takes(step):
                    return step
                for writer, memory in self._contents.use(step):
                    self.use_lost(step, memory, writer.name, writer.site)
            self.steps.append(step)
            if step.kind != "op":
                self._order(step, thread.ended)
            elif step.queue and step.queue is not HOST:
                self._launch(step, step.queue, thread.ended)
            if self.history.entries is not None:
                self.history.note("step", step)
                for block in self.held() if step.kind in ("wait", "synchronize") else ():
                    self.history.note("hold", block)
        return step

    def use_lost(self, step: Step, memory: Lost, cause: str, site: Site) -> None:
        """Has a step that is about to be issued use memory after its release."""
        self.issue(Step("free", site, step.queue, cause, writes=(memory,)))
        step.reads += (memory,)

    def _launch(self, step: Step, queue: Queue, ended: Clock) -> None:
        clock = self._clocks[queue]
        join(clock, ended)
        if not self.allocator.is_safe(queue, clock):
            self.assumptions[SCRATCH] = None
        for part in step.writes:
            if type(part) is Span:
                block = part.block
                block.last[queue] = step
                if queue not in block.writers and block.kind == "device" and not block.pool:
                    if not block.writers and clock.get(block.home, 0) < block.follows:
                        self.assumptions[SCRATCH] = None
                    block.writers += (queue,)
                    self.allocator.first_write(block, step, clock)
        for part in step.reads:
            if type(part) is Span:
                part.block.last[queue] = step
        step.tick = clock[queue] = clock.get(queue, 0) + 1
        if self.graphs:
            for earlier, memory in self._sharing.use(step, queue, step.tick, clock):
                share(memory, earlier, step)

    def _order(self, step: Step, ended: Clock) -> None:
        clocks, queue = self._clocks, step.queue
        if step.kind == "record" and queue and step.event:
            join(clocks[queue], ended)
            self._records[step.event] = dict(clocks[queue])
        elif step.kind == "wait" and queue:
            work = self.recorded(step.event) if step.event else clocks[step.on or queue]
            join(ended if queue is HOST else clocks[queue], work)
        elif step.kind == "synchronize" and step.event:
            join(ended, self.recorded(step.event))
        elif step.kind == "synchronize":
            for work in [clocks[queue]] if queue else clocks.values():
                join(ended, work)

    def _ended(self) -> Clock:
        return self._current.thread.ended if self._current.thread else {}


def _waiting_for(until: Marker | Queue | None, site: Site) -> Step:
    if isinstance(until, Marker):
        return Step("synchronize", site, event=until)
    return Step("synchronize", site, until)
