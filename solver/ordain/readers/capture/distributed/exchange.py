"""The values of calls: each is sent as it is issued, and arrives by the time that it is needed.

Nothing here judges a job. It only keeps every rank going for as long as a real one would go.
"""

from __future__ import annotations

import weakref
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ordain.readers.capture.device import Device
from ordain.readers.capture.distributed.calls import Call, sizes
from ordain.readers.capture.distributed.link import Arrival, Ask, Link, Urgency
from ordain.readers.capture.memory import storage_of, without_functions
from ordain.readers.capture.steps import HOST, Clock, Queue, Span, Step

_EARLY = "the path does not depend on values that a kernel was given before another rank had sent them"
_COMBINING = {
    **dict.fromkeys(("SUM", "AVG", "PREMUL_SUM"), torch.add),
    **{"PRODUCT": torch.mul, "MIN": torch.minimum, "MAX": torch.maximum},
    **{"BAND": torch.bitwise_and, "BOR": torch.bitwise_or, "BXOR": torch.bitwise_xor},
}


@contextmanager
def unseen() -> Iterator[None]:
    """For the capture's own work on tensors."""
    with without_functions(), torch._C._DisableTorchDispatch(), torch.no_grad():
        yield


class _Target(NamedTuple):
    """Where values are to go. It does not keep that memory alive."""

    storage: weakref.ref[Any]
    nbytes: int
    dtype: torch.dtype
    geometry: tuple[int, torch.Size, tuple[int, ...]]

    @staticmethod
    def of(tensor: Tensor) -> _Target:
        storage: Any = storage_of(tensor)
        geometry: Any = tensor.storage_offset(), tensor.shape, tensor.stride()
        return _Target(weakref.ref(storage), storage.nbytes(), tensor.dtype, geometry)

    def tensor(self) -> Tensor | None:
        if (storage := self.storage()) is None or storage.nbytes() < self.nbytes:
            return None
        return torch.empty(0, dtype=self.dtype).set_(storage, *self.geometry)


class _Parcel(NamedTuple):
    """What one rank sends to another in one call."""

    name: str
    sizes: str
    values: list[bytes | None]
    invented: bool = False
    tag: int = 0


@dataclass(eq=False)
class Pending:
    """A call that its partners may not have made yet."""

    step: Step
    name: str
    keys: dict[int, Hashable]
    """By the partner's rank."""
    expected: dict[int, str]
    targets: dict[int, list[_Target]]
    reduction: str
    written: list[Span]
    """Empty once its values have come too late."""
    meeting: Hashable = None
    tag: int = 0
    is_lost: bool = False
    """Whether it was given zeros, as its values did not come or do not fit."""


class Exchange:
    def __init__(self, device: Device, rank: int, link: Link | None) -> None:
        self._device, self._rank, self._link = device, rank, link
        self._turns: Counter[Hashable] = Counter()
        self._open: dict[Queue, list[tuple[int, Hashable]]] = defaultdict(list)
        """The tick and the meeting of each call that the host has not waited for."""
        self.pending: dict[Pending, None] = {}
        self._asked: set[Hashable] = set()
        self._strays: dict[Hashable, Step] = {}
        """The tags that receives have asked for, and the receive that each has come to unasked."""

    def post(
        self, call: Call, team: Sequence[int], communicator: str, step: Step, follows: Sequence[Pending]
    ) -> Pending:
        """`team` has the rank in the job of each rank in the group."""
        if self._link and self._device.timeline.capturing:
            return Pending(step, step.name, {}, {}, {}, "", [])
        me, partners = self._rank, team if call.action == "collective" else [team[call.peer]]
        line = (communicator, call.action) if call.action == "collective" else (communicator, "message")
        self._turns[key := (communicator, call.action, *partners[:1])] += 1
        turn = self._turns[key]
        with unseen():
            targets = {team[peer]: list(map(_Target.of, parts)) for peer, parts in call.receives.items()}
            expected = {team[peer]: sizes(parts) for peer, parts in call.receives.items()}
            keys: dict[int, Hashable] = {
                peer: (*line, turn, peer, me) for peer in partners if call.action != "send"
            }
            written = self._device.memory.spans(call.writes)
            pending = Pending(step, step.name, keys, expected, targets, call.reduction, written, tag=call.tag)
            if self._link is None:
                self._invent(call, team, pending)
            else:
                parcels = self._parcels(call, team, step.name)
                empty = _Parcel(step.name, "", [])
                ends = (me, *partners) if call.action == "send" else (*partners, me)
                meeting = (*line, turn) if call.action == "collective" else (*line, turn, ends)
                queue = step.queue or HOST
                after = self._latest(self._device.timeline.clock(queue))
                after += [earlier.meeting for earlier in follows if earlier.meeting]
                pending.meeting, self._device.timeline.may_hang = meeting, True
                self._link.put(
                    {(*line, turn, me, p): parcels.get(p, empty) for p in partners if call.action != "recv"},
                    Arrival(meeting, len(team) if call.action == "collective" else 2, after),
                )
                if queue is HOST:
                    self._link.ask(Ask([meeting], Urgency.BLOCKED, take=False))
                else:
                    self._open[queue].append((step.tick, meeting))
                self.pending.update({pending: None} if keys else {})
        return pending

    def await_(self, calls: Iterable[Pending], urgency: Urgency) -> None:
        for call in list(calls):
            if self._link is None or call not in self.pending:
                continue
            parcels = self._link.ask(Ask(list(call.keys.values()), urgency))
            with unseen():
                if parcels is not None:
                    del self.pending[call]
                    self._deliver(call, dict(zip(call.keys, parcels)))
                elif urgency is Urgency.VALUES:
                    self._device.timeline.assumptions[_EARLY] = None
                    self._give_up(call)

    def can_end(self, calls: Sequence[Pending]) -> bool:
        """Whether the other ranks join the calls with no more help from this one."""
        meetings = [call.meeting for call in calls if call.meeting]
        return not self._link or self._link.ask(Ask(meetings, Urgency.VALUES, take=False)) is not None

    def finish(self, urgency: Urgency) -> None:
        """Sizes are compared as values arrive, so it waits for all that are still to come."""
        self.await_(self.pending, urgency)
        if self._link:
            last = [calls[-1][1] for calls in self._open.values() if calls]
            self._device.timeline.may_hang = self._link.ask(Ask(last, urgency, take=False)) is None

    def before_kernel(self, given: list[Tensor]) -> None:
        spans = self._device.memory.spans(given)
        touched = (
            call for call in self.pending if any(a.may_overlap(b) for a in call.written for b in spans)
        )
        self.await_(touched, Urgency.VALUES)

    def after_host_wait(self, ended: Clock) -> None:
        if self._link and (meetings := self._latest(ended)):
            self._link.ask(Ask(meetings, Urgency.BLOCKED, take=False))
            for queue, calls in self._open.items():
                del calls[: bisect_right(calls, ended.get(queue, 0), key=itemgetter(0))]
            over = (call for call in self.pending if call.step.tick <= ended.get(call.step.queue or HOST, -1))
            self.await_(over, Urgency.BLOCKED)

    def _latest(self, clock: Clock) -> list[Hashable]:
        """The meeting of the last open call of each stream that is among the work."""
        ends = (
            (calls, bisect_right(calls, clock.get(q, 0), key=itemgetter(0)))
            for q, calls in self._open.items()
        )
        return [calls[end - 1][1] for calls, end in ends if end]

    def _parcels(self, call: Call, team: Sequence[int], name: str) -> dict[int, _Parcel]:
        packed: dict[int, _Parcel] = {}
        for parts in call.sends.values():
            if id(parts) not in packed:
                values = [self._packed(part, call.factor) for part in parts]
                invented = any(map(self._device.values.is_invented, parts))
                packed[id(parts)] = _Parcel(name, sizes(parts), values, invented, call.tag)
        return {team[peer]: packed[id(parts)] for peer, parts in call.sends.items()}

    def _packed(self, tensor: Tensor, factor: Any) -> bytes | None:
        if not self._device.has_values(tensor) or not tensor.numel():
            return None
        flat = tensor.detach().resolve_conj().clone(memory_format=torch.contiguous_format).view(-1)
        return (flat if factor == 1 else flat.mul_(factor)).view(torch.uint8).numpy().tobytes()

    def _invent(self, call: Call, team: Sequence[int], pending: Pending) -> None:
        """Alone, a rank takes each other to send what it sends itself. A broadcast changes nothing."""
        own = self._parcels(call, team, pending.name).get(self._rank)
        own = own and own._replace(invented=own.invented or len(team) > 1)
        if own and all(size == own.sizes for size in pending.expected.values()):
            self._deliver(pending, dict.fromkeys(team, own))
        elif call.name == "broadcast":
            self._device.values.invent(call.writes)
        else:
            self._give_up(pending)

    def _deliver(self, call: Pending, parcels: dict[int, _Parcel]) -> None:
        if any(parcel.name != call.name for parcel in parcels.values()):
            return self._give_up(call)  # the trace shows this mismatch
        for peer, size in call.expected.items():
            if parcels[peer].sizes != size and call.step.meeting:
                self._differs(call.step, f"expects {size} from rank{peer}, and is sent {parcels[peer].sizes}")
                return self._give_up(call)
            if call.step.meeting and call.step.meeting.action == "recv":
                self._compare_tags(
                    call.step, (call.step.meeting.communicator, peer), call.tag, parcels[peer].tag
                )
        if not call.reduction:
            for peer, targets in call.targets.items():
                for target, values in zip(targets, parcels[peer].values):
                    self._fill(
                        target, _unpacked(values, target.dtype) if values else None, parcels[peer].invented
                    )
            return None
        invented, rows = any(p.invented for p in parcels.values()), zip(*(p.values for p in parcels.values()))
        for target, row in zip(next(iter(call.targets.values()), []), rows):
            total = None
            if all(row):
                total = reduce(
                    _COMBINING[call.reduction], (_unpacked(values, target.dtype) for values in row)
                )
                total = total / len(row) if call.reduction == "AVG" else total
            self._fill(target, total, invented)
        return None

    def _compare_tags(self, step: Step, line: tuple[str, int], asked: int, sent: int) -> None:
        """NCCL ignores tags. They show a fault only where one receive gets what another asks for."""
        self._asked.add((line, asked))
        if sent != asked:
            self._strays[line, sent] = step
        for tag in (asked, sent):
            if (line, tag) in self._asked and (stray := self._strays.pop((line, tag), None)):
                self._differs(stray, f"gets the message with tag {tag}, as NCCL ignores tags")

    def _differs(self, step: Step, how: str) -> None:
        if step.meeting:
            step.name += f" ({how})"
            step.meeting = step.meeting._replace(signature=f"rank{self._rank}")

    def _give_up(self, call: Pending) -> None:
        for targets in call.targets.values():
            for target in targets:
                self._fill(target, None, True)
        call.targets, call.written, call.is_lost = {}, [], True

    def _fill(self, target: _Target, values: Tensor | None, invented: bool) -> None:
        """Zeros are safe as indices and sizes, which what the memory held may not be."""
        if (tensor := target.tensor()) is None or not tensor.numel():
            return
        if self._device.has_values(tensor):
            tensor.zero_() if values is None else tensor.copy_(values.view(tensor.shape))
        if invented or values is None:
            self._device.values.invent([tensor])
        else:
            self._device.values.replaced(tensor)


def _unpacked(values: bytes, dtype: torch.dtype) -> Tensor:
    return torch.frombuffer(bytearray(values), dtype=dtype)
