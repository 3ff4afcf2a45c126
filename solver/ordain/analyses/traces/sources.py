"""Where a step came from: its file, its line, and that line's text."""

from __future__ import annotations

import linecache
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from ordain.model.errors import InputError
from ordain.model.files import opened
from ordain.model.trace import Site, TraceData
from ordain.model.verdict import Instance
from ordain.readers.jsonl import lines_of

# A trace from elsewhere may name any file as its source. Only code is quoted in a report.
_CODE = (
    ".py",
    ".c",
    ".cc",
    ".cpp",
    ".cxx",
    ".cu",
    ".cuh",
    ".h",
    ".hpp",
    ".hip",
    ".mlir",
    ".ttgir",
    ".rs",
    ".jl",
)
_LONGEST = 400


def site_of(trace: TraceData, step: int) -> Site:
    site = trace.site_ids[step]
    return trace.sites[site] if site >= 0 else Site(trace.file, trace.lines[step])


def instances(trace: TraceData, steps: Iterable[int]) -> dict[int, Instance]:
    if trace.instances and trace.run:
        origins, lanes = trace.run.origins, trace.stream_ids
        return {
            k: replace(trace.instances[origins[k]], number=k, stream=trace.streams[lanes[k]]) for k in steps
        }
    sites = {step: site_of(trace, step) for step in steps}
    wanted: dict[str, set[int]] = {}
    for site in set(sites.values()):
        for file, line in ((site.file, site.line), site.issuer):
            wanted.setdefault(file, set()).add(line)
    texts = {
        file: _texts(file, lines, file == trace.file and trace.format != "csv")
        for file, lines in wanted.items()
    }

    def text(file: str, line: int) -> str:
        return texts[file].get(line, "").rstrip()[:_LONGEST]

    return {
        step: Instance(
            trace.names[trace.name_ids[step]],
            site.line,
            stream=trace.streams[trace.stream_ids[step]],
            file=site.file,
            source=text(site.file, site.line),
            number=step,
            calls=site.calls,
            library=site.library,
            library_source=text(*site.issuer) if site.library else "",
        )
        for step, site in sites.items()
    }


def source_line(file: str, line: int) -> str:
    """The text of a line of code, where it can be read."""
    return _texts(file, {line}).get(line, "").rstrip()[:_LONGEST]


def _texts(file: str, lines: set[int], is_input: bool = False) -> dict[int, str]:
    if not os.path.isfile(file):  # a notebook's cell is known only to linecache
        return {line: linecache.getline(file, line) for line in lines} if file in linecache.cache else {}
    if is_input or file.endswith(_CODE):
        with suppress(InputError), opened(file) as opening:
            numbered = enumerate(islice(lines_of(opening, file), max(lines)), 1)
            return {line: text.decode(errors="replace") for line, text in numbered if line in lines}
    return {}
