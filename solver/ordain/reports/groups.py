"""A stage graph, given as its JSON, for a terminal and for Graphviz."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from rich.text import Text

from ordain.reports import dot
from ordain.reports.terminal import line


def group_lines(graph: Mapping[str, Any]) -> Iterator[Text]:
    lines = {stage["name"]: stage["line"] for stage in graph["stages"]}
    for number, group in enumerate(graph["groups"], 1):
        members = (f"{name} (line {lines[name]})" if lines[name] else name for name in group)
        yield line((f"group {number}", "bold green"), f": {', '.join(members)}")
    for refusal in graph["apart"]:
        first, second = refusal["stages"]
        yield line(
            (f"{first} and {second} stay apart", "bold"), f" ({refusal['rule']}): {refusal['message']}"
        )
    if not graph["groups"]:
        yield line("There are no stages.")
    for assumption in graph.get("assumptions", ()):
        yield line(("  note: ", "bold"), assumption)
    if "reason" in graph:
        yield line(("unknown", "bold yellow"), f": {graph['reason']}")


def as_dot(graph: Mapping[str, Any]) -> str:
    rules = defaultdict(list)
    for refusal in graph["apart"]:
        rules[frozenset(refusal["stages"])].append(refusal["rule"])
    statements = [
        dot.cluster(number, f"group {number}", map(dot.node, group))
        for number, group in enumerate(graph["groups"], 1)
    ]
    for link in graph["links"]:
        broken = rules[frozenset(link)]
        statements.append(
            dot.edge(*link, **({"label": "\n".join(broken), "style": "dashed"} if broken else {}))
        )
    return dot.digraph(graph.get("name", "stages"), statements)
