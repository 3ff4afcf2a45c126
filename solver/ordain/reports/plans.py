"""Plans and a repository's entries, for the terminal."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Sequence
from typing import Any

from rich.text import Text

from ordain.plans.database import Entry
from ordain.plans.fft.plan import FFTPlan
from ordain.plans.streams.plan import StreamPlan
from ordain.reports.terminal import line

SHORT_KEY = 12


def plan_lines(plan: StreamPlan) -> Iterator[Text]:
    kernels, waits = counted(len(plan.kernels), "kernel"), counted(plan.waits, "wait")
    streams = counted(len({kernel.stream for kernel in plan.kernels}), "stream")
    yield line(("proved", "bold green"), f": {kernels} on {streams}, with {waits}")
    scratch = f"scratch: {plan.scratch_bytes:,} bytes ({plan.unshared_bytes:,} with no reuse)"
    if plan.scratch_lower_bound == plan.scratch_bytes:
        scratch += ", the least for this schedule"
    elif plan.scratch_lower_bound is not None:
        scratch += f"; this schedule needs at least {plan.scratch_lower_bound:,}"
    yield line(scratch)
    yield line(
        f"critical path: {micro(plan.critical_path)} through {counted(len(plan.critical_kernels), 'kernel')}"
    )
    yield line(f"finishes after: {micro(plan.makespan)} ({micro(plan.serial_time)} on one stream)")
    yield line(f"cost model: {plan.cost_model}")
    if not plan.fusion_optimal:
        yield line(("note", "bold"), ": the fusion is legal, but the search ended before proving it the best")
    for text in plan.verdict.assumptions:
        yield line(("assuming", "bold"), f": {text}")


def kept_lines(value: Any) -> Iterator[Text]:
    """Whatever a repository holds: a plan in full, and anything else as JSON or as Python shows it."""
    if isinstance(value, StreamPlan):
        yield from plan_lines(value)
        for kernel in value.kernels:
            waits = f", waits for {', '.join(f'k{k}' for k in kernel.waits)}" * bool(kernel.waits)
            yield line(f"  {micro(kernel.start):>12}  stream {kernel.stream}  {kernel.name}{waits}")
    elif isinstance(value, FFTPlan):
        yield from map(line, str(value).splitlines())
    else:
        yield from map(line, json.dumps(kept_json(value), indent=2, ensure_ascii=False).splitlines())


def kept_json(value: Any) -> Any:
    if hasattr(value, "to_json"):
        return value.to_json()
    try:
        return json.loads(json.dumps(value, default=repr))
    except TypeError:  # a mapping whose keys JSON cannot have
        return repr(value)


def entry_lines(entries: Sequence[Entry]) -> Iterator[Text]:
    for entry in entries:
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.used))
        yield line(
            (entry.key[:SHORT_KEY], "bold"), f"  {entry.kind:<6} {entry.size:>10,} B  {used}  {entry.summary}"
        )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def micro(nanoseconds: int) -> str:
    return f"{nanoseconds / 1000:,.1f} us"
