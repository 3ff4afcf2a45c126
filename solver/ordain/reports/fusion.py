"""The answers of `fuse`, for a terminal and for Graphviz."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from ordain.analyses.fuse.results import BY_BYTES
from ordain.reports import dot
from ordain.reports.terminal import line

if TYPE_CHECKING:
    from ordain.analyses.fuse.results import Explanation, Fusion
    from ordain.model.verdict import Finding, Verdict

_LISTED = 10  # names on one line


def fusion_lines(fusion: Fusion) -> Iterator[Text]:
    graph = fusion._graph
    for number, (names, inputs, outputs) in enumerate(zip(fusion.names, fusion.inputs, fusion.outputs)):
        yield line((f"group {number}", "bold"), ": ", _some(names))
        live = [name for name in inputs if not graph.tensor[name].constant]
        yield line((f"  {_some(live)} -> {_some(outputs)}", "dim"))
    grouped = sum(map(len, fusion.groups))
    summary = f"{_counted(len(fusion.groups), 'group')} of {_counted(grouped, 'operator')}"
    if rest := len(graph.active) - grouped:
        summary += f", {rest:,} unsupported"
    if fusion.mode in BY_BYTES:
        summary += f"; {fusion.cost:,} bytes cross"
    if fusion.optimal:
        yield line(("optimal", "bold green"), f": {summary}")
    else:
        unit = "bytes" if fusion.mode in BY_BYTES else "groups"
        bound = f"no partition has under {fusion.lower_bound:,} {unit}, a gap of {fusion.gap:,}"
        yield line(("best found", "bold yellow"), f": {summary}; {bound}")


def explanation_lines(explanation: Explanation) -> Iterator[Text]:
    yield line((explanation.answer, "bold"), f": {explanation.message}")
    yield from _finding_lines(explanation.reasons, "  ")


def partition_verdict_lines(verdict: Verdict) -> Iterator[Text]:
    yield from _finding_lines(verdict.findings, "")
    if verdict.status == "proved":
        yield line(("proved", "bold green"), ": the partition breaks no rule")
        yield from (line(("assuming", "bold"), f": {text}") for text in verdict.assumptions)
    elif verdict.status == "unknown":
        yield line(("unknown", "bold yellow"), f": {verdict.reason}")
    else:
        findings = "over " * verdict.truncated + _counted(len(verdict.findings), "finding")
        yield line(("violated", "bold red"), f": {verdict.reason or findings}")


def fusion_dot(fusion: Fusion) -> str:
    """Groups are clusters, unsupported operators grey and ordering edges dashed. Constants are left out."""
    graph = fusion._graph

    def box(index: int, **style: str) -> str:
        operator = graph.operators[index]
        return dot.node(f"n{index}", label=f"{operator.name}\n{operator.op_type}", **style)

    statements = [dot.cluster(k, f"group {k}", map(box, group)) for k, group in enumerate(fusion.groups)]
    grouped, active = {index for group in fusion.groups for index in group}, set(graph.active)
    statements += (box(i, style="filled", fillcolor="lightgrey") for i in graph.active if i not in grouped)
    for target in graph.active:
        operator = graph.operators[target]
        for name in operator.inputs:
            sources = active.intersection(graph.producers.get(name, ()))
            statements += (dot.edge(f"n{source}", f"n{target}", tooltip=name) for source in sorted(sources))
        earlier = sorted(active.intersection(operator.after))
        statements += (dot.edge(f"n{source}", f"n{target}", style="dashed") for source in earlier)
    return dot.digraph(graph.name, statements)


def _finding_lines(findings: Iterable[Finding], indent: str) -> Iterator[Text]:
    return (line(indent, (finding.rule, "bold red"), f": {finding.message}") for finding in findings)


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return (", ".join(names[:_LISTED]) or "nothing") + more


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
