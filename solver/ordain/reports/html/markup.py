"""HTML and SVG in which whatever is not built here is text."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape
from math import hypot
from typing import Any

from ordain.reports.terminal import printable

Point = tuple[float, float]

GLYPH, SMALL_GLYPH = 7.3, 6.1
"""The width of a character in a drawing's labels."""


class Markup(str):
    """Text that is not escaped again."""


def join(*children: Any) -> Markup:
    """None and empty text are left out, and an iterable gives its items."""
    return Markup("".join(map(_child, children)))


def tag(name: str, /, *children: Any, **attributes: Any) -> Markup:
    """In an attribute's name `_` is `-`, and `kind` is the class. An attribute that is None is left out."""
    pairs = (
        f' {"class" if key == "kind" else key.replace("_", "-")}="{_text(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{''.join(pairs)}>{join(*children)}</{name}>")


def classes(**flags: object) -> str:
    return " ".join(name for name, on in flags.items() if on)


def clipped(text: str, length: int) -> str:
    text = printable(text)
    return text if len(text) <= length else f"{text[: max(length - 1, 0)]}…"


def drawing(width: float, height: float, description: str, *children: Any) -> Markup:
    """An SVG at its natural size, which scrolls where it does not fit."""
    svg = tag("svg", *children, width=width, height=height, role="group", aria_label=description)
    return tag("div", svg, kind="canvas")


def arrow(start: Point, bend: Point, second_bend: Point, end: Point, kind: str) -> Markup:
    """A cubic curve with a head. The head is drawn outright: a marker needs an id, unique on the page."""
    dx, dy = end[0] - second_bend[0], end[1] - second_bend[1]
    dx, dy = (7 * part / (hypot(dx, dy) or 1) for part in (dx, dy))
    x, y = end[0] - dx, end[1] - dy
    curve = tag("path", d=f"M{_pairs(start)}C{_pairs(bend, second_bend, (x, y))}")
    head = tag("polygon", points=_pairs(end, (x - dy / 2, y + dx / 2), (x + dy / 2, y - dx / 2)))
    return tag("g", curve, head, kind=f"arrow {kind}")


def clickable(*shapes: Any, kind: str, name: str, before: int, place: str = "", source: str = "") -> Markup:
    """A step. `before` is a mask over the steps of its drawing, in the order in which they are written."""
    return tag(
        "g",
        tag("title", name),
        *shapes,
        kind=f"step {kind}".strip(),
        tabindex=0,
        role="button",
        data_name=name,
        data_before=f"0x{before:x}",
        data_place=place or None,
        data_source=source.strip() or None,
    )


def figure(caption: Any, content: Any, keys: Iterable[tuple[str, str]], hint: str = "") -> Markup:
    """A drawing with its legend and, given a hint, the panel that a click on a step fills."""
    legend = tag("p", (tag("span", tag("i", kind=f"key {kind}"), text) for kind, text in keys), kind="legend")
    panel = tag("div", hint, kind="panel", aria_live="polite", data_hint=hint) if hint else None
    return tag("figure", tag("figcaption", caption), content, legend, panel)


def _child(child: Any) -> str:
    if isinstance(child, Markup):
        return child
    if isinstance(child, Iterable) and not isinstance(child, str):
        return join(*child)
    return "" if child is None else _text(child)


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.1f}".removesuffix(".0")
    return escape("\n".join(map(printable, str(value).split("\n"))))


def _pairs(*points: Point) -> str:
    return " ".join(f"{_text(x)},{_text(y)}" for x, y in points)
