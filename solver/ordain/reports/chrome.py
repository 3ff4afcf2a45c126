"""Traces, programs and plans in Chrome's trace event format, which Perfetto opens."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from ordain.model.errors import InputError, UndecidedError
from ordain.model.program import Program
from ordain.model.trace import KINDS, OP, TraceData
from ordain.model.verdict import Finding, Verdict

if TYPE_CHECKING:
    from ordain.plans.streams.plan import StreamPlan

Json = dict[str, Any]

# A trace has no times. These are nominal, in the format's unit of microseconds.
_WORK, _ORDERING = 10, 1


class _Slice(NamedTuple):
    name: str
    kind: str
    stream: str
    start: float
    duration: float
    args: Json


def chrome(result: Any) -> Json:
    return {"displayTimeUnit": "ns", "traceEvents": list(_events(result))}


def chrome_text(result: Any) -> str:
    """The same as JSON, an event to a line, without holding every event as an object."""
    events = ",\n".join(map(json.dumps, _events(result)))
    return f'{{"displayTimeUnit": "ns", "traceEvents": [\n{events}\n]}}\n'


def _events(result: Any) -> Iterator[Json]:
    """Each input is a process, each stream a thread, and each ordering between streams a flow."""
    flows = count(1)
    parts = [part for part in getattr(result, "parts", ()) if part.subject is not None]
    for pid, part in enumerate(parts or [result], 1):
        name, slices, edges = _run(part)
        yield {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name or "ordain"}}
        threads: dict[str, int] = {}
        spots = []
        for each in slices:
            if each.stream not in threads:
                tid = threads[each.stream] = len(threads) + 1
                yield {
                    "ph": "M",
                    "name": "thread_name",
                    "pid": pid,
                    "tid": tid,
                    "args": {"name": each.stream},
                }
            where = {"pid": pid, "tid": threads[each.stream], "ts": each.start}
            spots.append((threads[each.stream], each.start + each.duration / 2))
            yield {
                "ph": "X",
                "name": each.name,
                "cat": each.kind,
                **where,
                "dur": each.duration,
                "args": each.args,
            }
        for source, target in edges:
            flow = {"name": "order", "cat": "order", "id": next(flows), "pid": pid}
            yield {"ph": "s", **flow, "tid": spots[source][0], "ts": spots[source][1]}
            yield {"ph": "f", "bp": "e", **flow, "tid": spots[target][0], "ts": spots[target][1]}


Run = tuple[str, Iterable[_Slice], Sequence[tuple[int, int]]]


def _run(result: Any) -> Run:
    if isinstance(result, TraceData):
        return _of_trace(result, ())
    if not isinstance(result, Verdict):
        return _of_plan(result)
    if isinstance(result.subject, TraceData):
        return _of_trace(result.subject, result.findings)
    if isinstance(result.subject, Program):
        return _of_program(result)
    if result.subject is None and result.status == "unknown":
        raise UndecidedError(result.reason or "unknown")
    raise InputError("a Chrome trace shows a plan, or what `check` was given")


def _of_plan(plan: StreamPlan) -> Run:
    critical = set(plan.critical_kernels)
    slices = [
        _Slice(
            kernel.name,
            "op",
            f"stream{kernel.stream}",
            kernel.start / 1000,
            (kernel.finish - kernel.start) / 1000,
            {key: list(getattr(kernel, key)) for key in ("operators", "inputs", "outputs")}
            | {"critical": k in critical},
        )
        for k, kernel in enumerate(plan.kernels)
    ]
    return (
        plan.name,
        slices,
        [(source, k) for k, kernel in enumerate(plan.kernels) for source in kernel.waits],
    )


def _of_trace(trace: TraceData, findings: Sequence[Finding]) -> Run:
    from ordain.analyses.pictures.traces import TracePictures
    from ordain.analyses.traces.sources import site_of

    edges = list(TracePictures(trace).crossings())
    blamed = {
        instance.number: finding.message for finding in reversed(findings) for instance in finding.instances
    }

    def slices() -> Iterator[_Slice]:
        for k, kind in enumerate(trace.kinds):
            file, line, *_ = site_of(trace, k)
            args = {"file": file, "line": line} | ({"finding": blamed[k]} if k in blamed else {})
            event = f" {trace.events[trace.event_ids[k]]}" if trace.event_ids[k] >= 0 else ""
            name, stream = trace.names[trace.name_ids[k]] + event, trace.streams[trace.stream_ids[k]]
            yield _Slice(name, KINDS[kind], stream, 0, _WORK if kind == OP else _ORDERING, args)

    return trace.name or trace.file, _earliest(slices(), edges), edges


def _of_program(verdict: Verdict) -> Run:
    from ordain.analyses.pictures.programs import timeline

    finding = next(iter(verdict.findings), None)
    scene = timeline(verdict.subject, finding)
    slices = []
    for k, (instance, kind, event, _) in enumerate(scene.steps):
        args = {
            "file": instance.file,
            "line": instance.line,
            **({"finding": finding.message} if finding and k in scene.marked else {}),
        }
        slices.append(
            _Slice(
                f"{instance} {event}".strip(),
                kind,
                instance.stream,
                0,
                _WORK if kind == "op" else _ORDERING,
                args,
            )
        )
    edges = list(scene.hops())
    sizes = "".join(f" {name}={value}" for name, value in scene.params.items())
    return verdict.title + sizes, _earliest(slices, edges), edges


def _earliest(slices: Iterable[_Slice], edges: Sequence[tuple[int, int]]) -> Iterator[_Slice]:
    """Each step as soon as its stream is free and its edges have arrived. Edges come by rising target."""
    ends: list[float] = []
    free: dict[str, float] = {}
    arrived = 0
    for k, each in enumerate(slices):
        start = free.get(each.stream, 0)
        while arrived < len(edges) and edges[arrived][1] == k:
            start, arrived = max(start, ends[edges[arrived][0]]), arrived + 1
        ends.append(start + each.duration)
        free[each.stream] = ends[-1]
        yield each._replace(start=start)
