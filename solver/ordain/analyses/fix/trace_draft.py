"""A trace as the lines of its file, so that a repair leaves every other line as it was."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from ordain.model.actor_builder import ActorBuilder
from ordain.model.files import encoding_of, opened
from ordain.model.trace import HOST, TraceData
from ordain.readers.jsonl import add_lines, encoded, lines_of, records
from ordain.readers.migraphx import parse_migraphx


@dataclass(frozen=True)
class TraceDraft:
    trace: TraceData
    lines: Sequence[bytes]
    origins: Sequence[int]
    """For each line its number in the input, or 0 where it is new."""
    mark: bytes = b""

    @staticmethod
    def of(trace: TraceData) -> TraceDraft:
        mark = b""
        if trace.format and os.path.isfile(trace.file):
            with opened(trace.file) as file:
                mark = codecs.BOM_UTF8 * bool(encoding_of(file.read(3))[0])
                file.seek(0)
                lines = list(lines_of(file, trace.file))
        else:
            lines = list(encoded(record for _, record in records(trace)))
            trace = _read(replace(trace, format=""), lines)
        return TraceDraft(trace, lines, range(1, len(lines) + 1), mark)

    @property
    def text(self) -> str:
        return (self.mark + b"".join(self.lines)).decode(errors="surrogateescape")

    @property
    def waits_on_streams(self) -> bool:
        """Whether the format has a wait on a whole stream."""
        return self.trace.format != "migraphx"

    def line_of(self, step: int) -> int:
        """A step's line in the input."""
        return self.origins[self.trace.lines[step] - 1]

    def fresh_events(self) -> Iterator[str]:
        taken = set(self.trace.events)
        names = (str(k) if self.trace.format == "migraphx" else f"sync{k + 1}" for k in count())
        return (name for name in names if name not in taken)

    def edited(
        self,
        dropped: Collection[int] = (),
        before: Mapping[int, Sequence[dict[str, Any]]] | None = None,
        after: Mapping[int, Sequence[dict[str, Any]]] | None = None,
    ) -> TraceDraft:
        """Without some steps, and with records and waits put before and after others."""
        numbers = self.trace.lines
        gone = {numbers[step] for step in dropped}
        above, below = (
            {numbers[step]: new for step, new in (side or {}).items()} for side in (before, after)
        )
        ending = b"".join(line[len(line.rstrip(b"\r\n")) :] for line in self.lines[:1]) or b"\n"
        spell = _Instructions(self.lines) if self.trace.format == "migraphx" else _json_line
        rows: list[tuple[bytes, int]] = []
        for number, row in enumerate(zip(self.lines, self.origins), 1):
            rows += ((spell(record) + ending, 0) for record in above.get(number, ()))
            if number not in gone:
                rows.append(row)
            rows += ((spell(record) + ending, 0) for record in below.get(number, ()))
        lines = [line for line, _ in rows]
        return TraceDraft(_read(self.trace, lines), lines, [origin for _, origin in rows], self.mark)


def _read(like: TraceData, lines: Sequence[bytes]) -> TraceData:
    if like.format == "migraphx":
        return parse_migraphx(lines, like.file)
    builder = ActorBuilder(like.file, like.format)
    add_lines(builder, lines)
    return builder.build()


def _json_line(record: dict[str, Any]) -> bytes:
    if record["stream"] == HOST:
        record = {
            "kind": "synchronize",
            **({"stream": record["on"]} if "on" in record else {"event": record["event"]}),
        }
    return next(encoded([record])).rstrip()


class _Instructions:
    """Spells MIGraphX instructions, numbered on from the highest. Each takes its neighbour's stream."""

    def __init__(self, lines: Sequence[bytes]) -> None:
        taken = (int(found[1]) for line in lines if (found := re.match(rb"\s*@([0-9]{1,20}) ", line)))
        self._numbers = count(max(taken, default=0) + 1)

    def __call__(self, record: dict[str, Any]) -> bytes:
        op = f"gpu::{record['kind']}_event[event={record['event']}]"
        return f"@{next(self._numbers)} = {op} -> float_type, {{}}, {{}}".encode()
