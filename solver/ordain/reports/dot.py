"""Graphviz's DOT language, in which users' text stays text."""

from __future__ import annotations

from collections.abc import Iterable

from ordain.reports.terminal import printable


def quote(text: str) -> str:
    """A DOT string that shows as `text`, with each newline as a line break."""
    lines = (printable(part).replace("\\", "\\\\").replace('"', '\\"') for part in text.split("\n"))
    return '"' + "\\n".join(lines).replace("&", "&amp;") + '"'


def node(name: str, **attributes: str) -> str:
    return f"{quote(name)}{_listed(attributes)};"


def edge(source: str, target: str, **attributes: str) -> str:
    return f"{quote(source)} -> {quote(target)}{_listed(attributes)};"


def cluster(number: int, label: str, statements: Iterable[str]) -> str:
    return _braced(f"subgraph cluster_{number}", [f"label={quote(label)};", "style=rounded;", *statements])


def digraph(name: str, statements: Iterable[str]) -> str:
    return _braced(f"digraph {quote(name)}", ["node [shape=box];", *statements]) + "\n"


def _listed(attributes: dict[str, str]) -> str:
    return (
        f" [{', '.join(f'{key}={quote(value)}' for key, value in attributes.items())}]" if attributes else ""
    )


def _braced(head: str, statements: Iterable[str]) -> str:
    body = (f"  {line}" for statement in statements for line in statement.split("\n"))
    return "\n".join([f"{head} {{", *body, "}"])
