"""The findings of a capture in PyTorch's terms, with the changes that would remove them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from ordain.model.trace import HOST, Change
from ordain.model.verdict import Finding, Instance

Line = tuple[str, int]

_CODE = re.compile(r"[^\W\d]\w*(\.\w+|\[[^\[\]]+\])*")
_NCCL = "nccl"
SENDING = ", sending"
"""Ends the name of the stream on which a collective reads what it also receives in."""
_BRANCH = " in the graph "


class Buffer(NamedTuple):
    kind: str
    """It is "reused" for memory that passes from one tensor to the next. In CUDA graphs that is
    "pooled", and memory that a graph uses after it has passed on is "lost"."""
    tensor: str
    successor: str = ""
    home: str = ""
    last_use: tuple[Line, str] | None = None
    """The line and the stream that were still using reused memory."""


@dataclass(frozen=True)
class Advice:
    buffers: Mapping[str, Buffer]
    """Those that are no one tensor's own."""
    enclosing: frozenset[Line] = frozenset()
    """The lines within which other lines issue work, such as a `backward()` that runs hooks."""
    actors: frozenset[str] = frozenset()
    events: Mapping[str, str] = field(default_factory=dict)
    """The event that is recorded straight after some work, by its `work_of`."""
    lanes: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """With threads, the stream and the thread that each stream of the trace stands for."""

    def __or__(self, other: Advice) -> Advice:
        """For the trace that holds the steps of both."""
        return Advice(
            {**self.buffers, **other.buffers},
            self.enclosing | other.enclosing,
            self.actors | other.actors,
            {**self.events, **other.events},
            {**self.lanes, **other.lanes},
        )

    def worded(self, finding: Finding) -> Finding:
        """Its message calls a tensor what the code does, without the rank and number that make it unique."""
        if finding.rule == "unrecorded_wait":
            text = (
                "PyTorch skips a wait on an event that was never recorded; call record() first,"
                " or allow unrecorded_wait if that is meant"
            )
            finding = replace(finding, suggestion=text)
        if not (element := finding.element):
            return finding
        if finding.rule == "use_after_free" and (lost := self.buffers.get(element.buffer)):
            finding = replace(finding, suggestion=_keep(lost))
        name = re.sub(r"#\d+$", "", self._local(element.buffer))
        shown = str(replace(element, buffer=name)) if _CODE.fullmatch(name) else name
        return replace(finding, message=finding.message.replace(str(element), shown))

    def changes(self, finding: Finding) -> list[Change]:
        """Each removes the race. The first is the one to suggest, unless another removes more."""
        if finding.rule != "race" or len(finding.instances) != 2 or not finding.element:
            return []
        buffer = self.buffers.get(finding.element.buffer)
        first, second = finding.instances
        if first.issuer == second.issuer and SENDING in first.stream + second.stream:
            return [Change("give the call a separate output; only a rank's own part may be in place")]
        if first.issuer == second.issuer and _BRANCH in first.stream + second.stream:
            return [Change("in the graph's capture, make the second step's stream wait for the first's")]
        if buffer is None or buffer.kind != "reused":
            threads = [self.lanes.get(self._unranked(each.stream), ("", ""))[1] for each in (first, second)]
            if threads[0] != threads[1]:
                return [self._hand_over(first, second, threads)]
            return self._waits(first, second)
        return [change._replace(indirect=True) for change in self._for_reuse(buffer, first, second)]

    def _for_reuse(self, buffer: Buffer, first: Instance, second: Instance) -> list[Change]:
        earlier, later = self._local(first.stream), self._local(second.stream)
        if earlier.startswith(_NCCL):
            return self._waits(first, second)
        if buffer.last_use != (
            first.issuer,
            self._unranked(first.stream),
        ):  # as another thread's may come second
            return (
                [self._record_stream(buffer, second)] if later != buffer.home else self._waits(first, second)
            )
        if earlier == buffer.home:
            risk = f"{_tensor(buffer.successor)} may get memory that {_stream(earlier)} is still using"
            order = _order(self._local(second.stream), earlier)
            text = f"{risk}; {order} after allocating it and before {second.place(first)}"
            return [Change(text, None if second.issuer in self.enclosing else "before")]
        return [self._record_stream(buffer, first), *self._waits(first, second)]

    def _hand_over(self, first: Instance, second: Instance, threads: list[str]) -> Change:
        earlier, later = self._local(first.stream), self._local(second.stream)
        text = (
            f"let {threads[1]} reach {second.place(first)} only after {threads[0]} has passed"
            f" {first.place(second)}, as by a queue, an event or a join"
        )
        if earlier not in (later, HOST):
            text += f", and between the two {_order(later, earlier)}"
        return Change(text)

    def _waits(self, first: Instance, second: Instance) -> list[Change]:
        earlier, later = self._local(first.stream), self._local(second.stream)
        after, before = f"after {first.place(second)}", f"before {second.place(first)}"
        if earlier.startswith(_NCCL):
            where = "before the second of these steps" if second.issuer in self.enclosing else before
            stream = "" if later == HOST or later.startswith(_NCCL) else f", with {_stream(later)} current,"
            then = ", and then synchronize the current stream" * (later == HOST)
            return [Change(f"call `wait()` on the work of {first.place(second)}{stream} {where}{then}")]
        if later == HOST:
            order = f"a copy with non_blocking=True goes on after it returns; {_order(later, earlier)}"
            other = ", or record an event after the copy and call its synchronize()"
        else:
            event = self.events.get(work_of(first.issuer, self._unranked(first.stream)), "")
            order = _order(later, earlier)
            other = f" (the event `{event}` marks the end of the first step)" * bool(_CODE.fullmatch(event))
        changes = []
        if second.issuer not in self.enclosing:
            follows = first.issuer[0] != second.issuer[0] or first.issuer < second.issuer
            span = f"{after} and {before}" if follows else before
            changes.append(Change(f"{order} {span}{other}", "before", f"{order} just {before}{other}"))
        if first.issuer not in self.enclosing and not later.startswith(_NCCL):
            changes.append(Change(f"{order} just {after}{other}", "after"))
        return changes or [Change(f"{order} between these two steps{other}")]

    def _record_stream(self, buffer: Buffer, first: Instance) -> Change:
        stream = self._local(first.stream)
        held = self._by_last_use.get(buffer.last_use, [])
        call = f"record_stream({_stream_code(stream) or '...'})"
        code, _, module = buffer.tensor.partition(" in ")
        if _CODE.fullmatch(code):
            text = (
                f"call `{_indexed(code)}.{call}`{f' in {module}' * bool(module)} before the tensor is freed"
            )
        else:
            text = f"call `{call}` on {buffer.tensor} before it is freed"
        if len({self.buffers[name].tensor for name in held}) > 1:
            text += f", and likewise for the other tensors that {first.place(first)} uses"
        home, other = _stream_code(buffer.home), _stream_code(stream)
        waited = (
            f"after `{home}.wait_stream({other})`"
            if home and other
            else f"{_stream(buffer.home)} has waited for {_stream(stream)}"
        )
        return Change(f"{text}, or keep it until {waited}", buffers=frozenset(held))

    @cached_property
    def _by_last_use(self) -> dict[object, list[str]]:
        found: dict[object, list[str]] = {}
        for name, buffer in self.buffers.items():
            if buffer.kind == "reused" and buffer.last_use and self._local(buffer.last_use[1]) != buffer.home:
                found.setdefault(buffer.last_use, []).append(name)
        return found

    def _local(self, name: str) -> str:
        """What its own rank calls a stream or a buffer."""
        name = self._unranked(name)
        return self.lanes[name][0] if name in self.lanes else name

    def _unranked(self, name: str) -> str:
        actor, _, rest = name.partition(".")
        return (rest or HOST) if actor in self.actors else name


def work_of(line: Line, stream: str) -> str:
    return f"{line[0]}:{line[1]} on {stream}"


def _keep(lost: Buffer) -> str:
    if not lost.successor:
        return f"a CUDA graph keeps only the address; keep {_tensor(lost.tensor)} until its last replay"
    return (
        f"{_tensor(lost.successor)} may have the same memory, as their graphs share a pool; replay them in"
        f" the order of their capture, or clone {_tensor(lost.tensor)} before the other runs"
    )


def _order(later: str, earlier: str) -> str:
    """Words that make one stream wait for another. NCCL's waits for the stream that is current at a call."""
    waiter = "torch.cuda.current_stream()" if later.startswith(_NCCL) else _stream_code(later)
    if not (waiter and (awaited := _stream_code(earlier))):
        return f"make {'the host' if later == HOST else _stream(later)} wait for {_stream(earlier)}"
    return f"call `{awaited}.synchronize()`" if later == HOST else f"call `{waiter}.wait_stream({awaited})`"


def _stream_code(name: str) -> str | None:
    if default := re.fullmatch(r"default(?::(\d+))?", name):
        return f"torch.cuda.default_stream({default[1] or ''})"
    return name if _CODE.fullmatch(name) else None


def _stream(name: str) -> str:
    return "the default stream" if name == "default" else name


def _tensor(name: str) -> str:
    return f"`{_indexed(name)}`" if _CODE.fullmatch(name) else name


def _indexed(path: str) -> str:
    """`layers.3.up` as Python: `layers[3].up`."""
    return re.sub(r"\.(\d+)\b", r"[\1]", path)
