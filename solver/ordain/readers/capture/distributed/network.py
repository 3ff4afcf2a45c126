"""One rank's calls on the others, as steps on the streams that `ProcessGroupNCCL` and Gloo use."""

from __future__ import annotations

import os
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from ordain.readers.capture.advice import SENDING
from ordain.readers.capture.device import Call as Calling
from ordain.readers.capture.distributed.calls import Call, call_of, for_nccl
from ordain.readers.capture.distributed.exchange import Exchange, Pending, unseen
from ordain.readers.capture.distributed.futures import Future
from ordain.readers.capture.distributed.link import Ask, Link, Urgency
from ordain.readers.capture.distributed.work import Work
from ordain.readers.capture.faults import refuse
from ordain.readers.capture.memory import storage_of, tensors
from ordain.readers.capture.steps import DEFAULT, HOST, Marker, Meeting, Queue, Span
from ordain.readers.capture.streams import Streams

_SIDE_BY_SIDE = "the GPU runs side by side the calls of two communicators that no stream orders"
_OWN_GPU = "ranks that use the same cuda:{} each see their own GPU; if not, NCCL needs set_device"


class Place(NamedTuple):
    """Which rank of how many this process is."""

    rank: int
    size: int


@dataclass(eq=False)
class Group:
    name: str
    team: tuple[int, ...]
    backends: dict[str, str]
    """By the type of device."""
    eager: bool = False
    """Whether its communicator was made with it, and so serves its sends and receives too."""
    device: int | None = None
    batch: list[tuple[Call, bool]] | None = None
    """While it coalesces: the calls so far, and whether each is asynchronous."""


@dataclass
class _Thread(threading.local):
    from_python: bool = False
    factor: Any = 1
    works: list[Work] = field(default_factory=list)


class Network:
    def __init__(self, streams: Streams, place: Place, link: Link | None) -> None:
        self.streams, self.place, self.link = streams, place, link
        self._device, self._timeline = streams.device, streams.device.timeline
        self.exchange = Exchange(self._device, place.rank, link)
        self.groups: dict[str, Group] = {}
        self.labels: dict[int, str] = {}
        """Tags that stand for what a library means a message to be."""
        self.on_cpp_future: Callable[[Future], None] | None = None
        self.buckets_on: int | None = None
        """The GPU that C++ means while DDP makes its buckets."""
        self.rebuilding = False
        """Whether DDP's ranks are agreeing on new buckets."""
        self._queues: dict[tuple[str, int], Queue] = {}
        self._lanes: dict[tuple[str, int], list[Queue]] = defaultdict(list)
        self._latest: dict[str, list[Pending]] = {}
        self._local, self._kept = _Thread(), list[Any]()
        self._thread: int | None = None
        self._timeline.after_host_waits = self.exchange.after_host_wait

    @contextmanager
    def from_python(self, arguments: Iterable[Any]) -> Iterator[None]:
        """C++ keeps no Python object alive. A handle that is on its way to Python needs only get there."""
        outer, self._local.from_python = self._local.from_python, True
        for op in (getattr(argument, "reduceOp", argument) for argument in arguments):
            if isinstance(op, dist.ReduceOp) and op == dist.ReduceOp.PREMUL_SUM:  # the dispatcher hides this
                self._local.factor = op.__getstate__()[1]
        try:
            yield
        finally:
            self._local.from_python, self._local.works, self._local.factor = outer, [], 1

    def keep(self, work: Any) -> None:
        if isinstance(work, Work):
            work.for_cpp = True
            self._kept.append(work)

    def before_kernel(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Calling | None:
        """Brings the values that an operator needs. Gives its place, where that is not the usual one."""
        if self.exchange.pending and not func.is_view:
            self.exchange.before_kernel(tensors([args, kwargs]))
        if self.buckets_on is not None and func is torch.ops.aten.empty.memory_format:
            dtype = kwargs.get("dtype") or torch.float32
            if dtype.is_floating_point or dtype.is_complex:
                return Calling("empty", "device", gpu=self.buckets_on)
        return None

    def dispatch(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Runs an operator of c10d."""
        name, memory = func.overloadpacket.__name__, self._device.memory
        if name == "check_for_nan":
            return None
        given = dict(zip((argument.name for argument in func._schema.arguments), args)) | kwargs
        group = self.groups[dist.ProcessGroup.unbox(given["process_group"]).group_name]
        with unseen():
            plain = all(storage_of(tensor) is not None for tensor in tensors(given))
            call = plain and call_of(name, given, group.team.index(self.place.rank), len(group.team))
        if not call:
            refuse(
                NotImplementedError(f"{func.name()} is not modelled{'' if plain else ' on such a tensor'}")
            )
        call.factor, on_device = self._local.factor, any(map(memory.on_device, tensors(given)))
        if call.name == "barrier" or not self._local.from_python:  # C++ cannot see which tensors are on a GPU
            on_device = on_device or "cpu" not in group.backends
        work = self.issue(group, call, given.get("async_op", True), on_device)
        if self._local.from_python:
            self._local.works.append(work)
        else:
            self.keep(work)
            work.on_future = self.on_cpp_future
            if self.rebuilding and call.name == "broadcast":
                self._read_by_cpp(work)
        return work.boxed() if len(func._schema.returns) == 1 else (args[0], work.boxed())

    def _read_by_cpp(self, work: Work) -> None:
        """`Reducer::sync_bucket_indices` copies the result to the host, and would crash on zeros."""
        work.wait()
        if work.on_device:
            self._timeline.synchronize(self._device.queue_on(self.buckets_on or 0))
        if any(call.is_lost for call in work.calls):
            refuse(RuntimeError("DDP's broadcast of its buckets met another call"))

    def issue(self, group: Group, call: Call, asynchronous: bool, on_device: bool) -> Work:
        side, timeline = "cuda" if on_device else "cpu", self._timeline
        if side not in group.backends:
            refuse(RuntimeError(f"No backend type associated with device type {side}"))
        if timeline.capturing:
            timeline.lose_track("a call on other ranks within a CUDA graph is not modelled")
        if self._thread not in (None, threading.get_ident()) and self.link:
            timeline.lose_track("calls on other ranks from several threads are not modelled")
        self._thread = threading.get_ident()
        if (
            not self.link
            and self._device.values.were_seen
            and 0 in map(torch.numel, call.reads + call.writes)
        ):
            timeline.doubt("a call's tensor is empty, perhaps as its size was invented; drop --rank")
        if group.backends[side] == "gloo":
            return self._on_gloo(group, call)
        with unseen():
            for_nccl(call)
        if group.batch is None:
            return self._on_nccl(group, [call], asynchronous, batched=False)
        group.batch.append((call, asynchronous))
        return Work(self.streams, self.exchange, self._device.queue, [])

    def end_batch(self, group: Group) -> Work | None:
        batch, group.batch = group.batch, None
        if not batch:
            return None
        work = self._on_nccl(group, [call for call, _ in batch], batch[-1][1], batched=True)
        work.outputs = []
        return work if batch[-1][1] else None

    def meet_on_host(self, name: str, team: tuple[int, ...], communicator: str) -> None:
        """The host blocks until all have come, as in making a communicator."""
        self.exchange.await_([self._post(Call(name), team, communicator, HOST)], Urgency.BLOCKED)

    def connect(self, communicator: str, team: tuple[int, ...], index: int, blocks: bool = True) -> Queue:
        """A communicator's stream. Its first use makes it."""
        if (communicator, index) not in self._queues:
            if any(name == communicator for name, _ in self._queues):
                self._timeline.lose_track("one process group on several GPUs of a rank is not modelled")
            if blocks:
                self._initialise(communicator, team, index)
            self._queues[communicator, index] = Queue(f"nccl({communicator})", index)
        return self._queues[communicator, index]

    def _initialise(self, communicator: str, team: tuple[int, ...], index: int) -> None:
        """A launcher may show each rank another GPU as cuda:0, so the same one twice is no sure fault."""
        node = self.place.rank // self._device.count
        if self.link:
            self.link.put(
                {("gpu", communicator, self.place.rank): (index, os.getenv("CUDA_VISIBLE_DEVICES"))}
            )
        self.meet_on_host("ncclCommInitRank", team, communicator)
        keys = [("gpu", communicator, rank) for rank in team if rank // self._device.count == node]
        gpus = self.link.ask(Ask(keys, Urgency.NONE, take=False)) if self.link else None
        for (twice, _), count in Counter(gpus or ()).items():
            if count > 1:
                self._timeline.assumptions[_OWN_GPU.format(twice)] = None

    def _on_nccl(self, group: Group, calls: list[Call], asynchronous: bool, batched: bool) -> Work:
        device, timeline, first = self._device, self._timeline, calls[0]
        used = [tensor for call in calls for tensor in call.reads + call.writes]
        gpus = device.memory.gpus_of(used)
        index = gpus[0] if gpus else device.index if group.device is None else group.device
        group.device = index if group.device is None else group.device
        communicator, team = group.name, group.team
        if first.action != "collective" and not (batched or group.eager):
            team = tuple(sorted({self.place.rank, group.team[first.peer]}))
            communicator = f"{group.name}, ranks {team[0]} and {team[-1]}"
        own, current = self.connect(communicator, team, index), device.queue_on(index)
        queue = own if asynchronous else current
        timeline.wait(queue, current)
        self._note_overlap(communicator, queue)
        lanes = [queue] if len(calls) == 1 else self._lanes_beside(own, len(calls))
        for lane in lanes:
            timeline.wait(lane, queue)
        follows = self._unordered(self._latest.get(communicator, []), queue)
        pending = [
            self._post(call, group.team, communicator, lane, follows) for call, lane in zip(calls, lanes)
        ]
        for lane in lanes:
            timeline.wait(queue, lane)
        self._latest[communicator] = pending
        work = Work(self.streams, self.exchange, queue, pending)
        work.outputs, work.is_barrier = first.writes or first.reads, first.name == "barrier"
        for call in calls:
            if call.action == "collective":
                work.stash += (call.reads + call.writes) * asynchronous
            for block in map(device.memory.block, call.reads + call.writes):
                if block and call.action != "collective":
                    block.recorded |= {own}
        if not asynchronous:
            if work.is_barrier:
                timeline.synchronize(current)
            self.exchange.await_(pending, Urgency.EARLY)
        return work

    def _note_overlap(self, communicator: str, queue: Queue) -> None:
        if any(
            self._unordered(calls, queue) for other, calls in self._latest.items() if other != communicator
        ):
            self._timeline.assumptions[_SIDE_BY_SIDE] = None

    def _unordered(self, calls: list[Pending], queue: Queue) -> list[Pending]:
        """Those that the queue's next step does not come after."""
        clock = self._timeline.clock(queue)
        return [call for call in calls if call.step.queue and call.step.tick > clock.get(call.step.queue, 0)]

    def _lanes_beside(self, queue: Queue, count: int) -> list[Queue]:
        """The calls of a batch are one kernel, and in no order."""
        lanes = self._lanes[queue.name, queue.device]
        lanes += [Queue(f"{queue.name}[{k}]", queue.device) for k in range(len(lanes), count)]
        return lanes[:count]

    def _on_gloo(self, group: Group, call: Call) -> Work:
        """Each call runs on a thread of Gloo's, which copies a device's tensors on a stream of its own."""
        device, timeline, used = self._device, self._timeline, call.reads + call.writes
        gpus = device.memory.gpus_of(used)
        if gpus and call.action != "collective":
            refuse(NotImplementedError("Gloo cannot send or receive a CUDA tensor"))
        for tensor in used:
            if not device.memory.block(tensor):
                device.memory.adopt(storage_of(tensor), "pageable", DEFAULT, tensor)
        lanes = self._lanes["gloo", index := gpus[0] if gpus else -1]
        lane = next((lane for lane in lanes if timeline.has_ended(timeline.clock(lane))), None)
        if lane is None:
            lanes.append(lane := Queue("gloo", index))
        if gpus:
            timeline.wait(lane, device.queue_on(index))
        tagged = call.action != "collective" and call.tag and call.tag not in self.labels
        communicator, met = f"{group.name}, gloo" + f", tag {call.tag}" * bool(tagged), Marker("gloo")
        pending = self._post(call, group.team, communicator, lane, met=met if gpus else None)
        work = Work(self.streams, self.exchange, lane, [pending])
        work.outputs, work.stash, work.on_device = call.writes or call.reads, used, bool(gpus)
        work.met = met if gpus else work.end
        for block in map(device.memory.block, used):
            if block:
                block.recorded |= {lane}
        return work

    def _post(
        self,
        call: Call,
        team: tuple[int, ...],
        communicator: str,
        queue: Queue,
        follows: Sequence[Pending] = (),
        met: Marker | None = None,
    ) -> Pending:
        """A call is two steps: one meets the other ranks, and one uses this rank's memory."""
        timeline, spans = self._timeline, self._device.memory.spans
        self.exchange.before_kernel(call.reads + call.writes)
        what = self.labels.get(call.tag, call.name)
        details, call.tag = call.details, 0 if call.tag in self.labels else call.tag
        used = (spans(call.reads), spans(call.writes))
        if call.action == "send":
            timeline.op("send", queue, *used)
        step = timeline.op(f"{what}({', '.join(details)})" if details else what, queue)
        if self.link:
            ends = tuple(end for each in follows if (end := each.step.meeting and each.step.meeting.end))
            ranks = team if call.action == "collective" else (team[call.peer],)
            step.meeting = Meeting(call.action, ranks, communicator, "", Marker("turn"), ends)
        if met:
            timeline.record(met, queue)
        if sent := self._overwritten(call, team, used[1]):
            timeline.wait(beside := Queue(f"{queue.name}{SENDING}", queue.device), queue)
            timeline.op(f"{call.name}'s send", beside, sent)
        if call.action != "send" and any(used):
            timeline.op("recv" if call.action == "recv" else call.name, queue, *used)
        if sent:
            timeline.wait(queue, beside)
        return self.exchange.post(call, team, communicator, step, follows)

    def _overwritten(self, call: Call, team: tuple[int, ...], written: list[Span]) -> list[Span]:
        """What a call sends from memory that it may be receiving in."""
        with unseen():
            sent = self._device.memory.spans(call.sent_meanwhile(team.index(self.place.rank)))
        return [span for span in sent if any(map(span.may_overlap, written))]
