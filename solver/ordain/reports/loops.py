"""Transformed loops and dependences for a terminal."""

from __future__ import annotations

from collections.abc import Iterator

from rich.text import Text

from ordain.analyses.deps.results import Dependence, Dependences, LoopFreedom
from ordain.analyses.legal.verdicts import LoopVerdict
from ordain.reports.terminal import line


def code_lines(verdict: LoopVerdict) -> Iterator[Text]:
    if verdict.loops:
        yield from (line(row) for row in verdict.loops.split("\n"))
        yield line()


def dependence_lines(found: Dependences, relations: bool = False) -> Iterator[Text]:
    for title, listed in (("memory-based", found.memory), ("value-based", found.value)):
        yield line((f"{title} dependences", "bold"), "" if listed else ": none")
        for dependence in listed:
            yield _dependence(dependence)
            if relations:
                yield line("      ", (dependence.relation, "dim"))
    yield line(("loops", "bold"), "" if found.loops else ": none")
    for loop in found.loops:
        yield line("  " * (loop.depth + 1), f"{loop.name} (line {loop.line}): ", _freedom(loop))
    for band in found.permutable:
        yield line(("permutable", "bold"), f": {', '.join(band)}")
    for assumption in found.assumptions:
        yield line(("note: ", "bold"), assumption)
    if found.reason:
        yield line(("unknown", "bold yellow"), f": there may be more, as {found.reason}")


def _dependence(dependence: Dependence) -> Text:
    vectors = " ".join(f"({', '.join(map(str, vector))})" for vector in dependence.distances)
    return line(
        (f"  {dependence.kind} ", "cyan"),
        f"{dependence.source} -> {dependence.target} on {', '.join(dependence.buffers)}",
        f", distance in ({', '.join(dependence.loops)}): {vectors}" if dependence.loops else "",
        ("" if dependence.exact else ", perhaps", "yellow"),
    )


def _freedom(loop: LoopFreedom) -> tuple[str, str]:
    if loop.parallel:
        return "parallel", "green"
    if loop.reduction:
        return "parallel only with --reductions", "yellow"
    return ("not known to be parallel", "yellow") if loop.parallel is None else ("sequential", "")
