"""The edges of happens-before, from the steps themselves and not from rule text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ordain.model import trace as t
from ordain.model.trace import TraceData

_ORDERED_WITH = {"default": "blocking", "blocking": "default"}


def edges(trace: TraceData) -> Iterator[list[int]]:
    """For each step, those on other streams that it waits for. A wait that binds to nothing has -1."""
    numbers, hosts = range(len(trace.streams)), trace.hosts or [0] * len(trace.streams)
    roles = [trace.roles.get(name) for name in trace.streams]
    streams_of: dict[tuple[int, str | None], list[int]] = defaultdict(list)
    for stream in numbers:
        for role in {"any", roles[stream]}:
            streams_of[hosts[stream], role].append(stream)
    implied = [
        [hosts[s]] * (hosts[s] != s) + streams_of[hosts[s], _ORDERED_WITH.get(roles[s] or "", "")]
        for s in numbers
    ]
    matched = defaultdict(list)
    for first, second in trace.matching:
        matched[second].append(first)
    last = [-1] * len(trace.streams)
    records: dict[tuple[int, int], int] = {}
    for step, (kind, stream, event) in enumerate(zip(trace.kinds, trace.stream_ids, trace.event_ids)):
        sources = matched.pop(step, [])
        if awaited := streams_of[hosts[stream], "any"] if kind == t.BARRIER else implied[stream]:
            # What ended before this stream's last step was issued, that step has waited for already.
            since = -1 if kind == t.BARRIER else last[stream]
            sources += [last[other] for other in awaited if last[other] > since]
        if kind == t.RECORD:
            records[hosts[stream], event] = step
        elif kind == t.WAIT:
            sources.append(records.get((hosts[stream], event), -1))
        elif kind == t.JOIN:
            sources.append(step - 1)  # its mark
        last[stream] = step
        yield sources
