"""Iteration spaces, and the cells of arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import hypot

from ordain.analyses.pictures.scenes import Footprint, Iterations, Order, Rectangle, members
from ordain.reports.html.lanes import HINT, at_sizes, place_of
from ordain.reports.html.markup import (
    GLYPH,
    Markup,
    Point,
    arrow,
    classes,
    clickable,
    clipped,
    drawing,
    figure,
    tag,
)

_PITCH, _RADIUS, _LEFT, _TOP = 50, 13, 58, 66
_MAP_WIDTH, _MAP_HEIGHT, _LARGEST_CELL, _LEAST_RULED = 420, 150, 26, 7


def iterations_figure(scene: Iterations) -> Markup:
    keys = {
        ("first", "the first"): len(scene.marked) > 1,
        ("second", "the second" if len(scene.marked) > 1 else "the finding"): True,
        ("line other", "dependence kept"): any(order.kept for order in scene.orders),
        ("line broken", "dependence broken"): any(order.broken for order in scene.orders),
    }
    caption = (
        f"Iterations near the finding{at_sizes(scene.params)}, numbered in the order in which they run. "
        "Those with one number are unordered"
    )
    panels = (tag("div", tag("h4", order.title), _space(scene, order)) for order in scene.orders)
    return figure(caption, tag("div", panels, kind="row"), (key for key, used in keys.items() if used), HINT)


def _space(scene: Iterations, order: Order) -> Markup:
    centres: dict[int, Point] = {}
    labels, width, height = [], 0.0, 0.0
    for number, (title, (down, across)) in enumerate(scene.grids):
        dots = {k: dot for k, dot in enumerate(scene.dots) if dot.grid == number}
        rows, columns = (
            sorted({dot.row for dot in dots.values()}),
            sorted({dot.column for dot in dots.values()}),
        )
        left = (
            width + max(_LEFT, 6.1 * len(f"{clipped(down, 8)}={rows[-1]}") + 2 * _RADIUS)
            if down
            else width + 30
        )
        pitch = max(_PITCH, 6.1 * len(f"{clipped(across, 8)}={columns[-1]}") + 8)
        xs = {column: left + pitch * k for k, column in enumerate(columns)}
        ys = {row: _TOP + _PITCH * k for k, row in enumerate(rows)}
        centres |= {k: (xs[dot.column], ys[dot.row]) for k, dot in dots.items()}
        labels.append(tag("text", title := clipped(title, 40), x=width + 8, y=14, kind="head"))
        labels += (
            tag("text", f"{clipped(across, 8)}={c}", x=x, y=38, kind="small") for c, x in xs.items() if across
        )
        labels += (
            tag("text", f"{clipped(down, 8)}={r}", x=width + 8, y=y, kind="small head")
            for r, y in ys.items()
            if down
        )
        width = max(max(xs.values()) + 34, width + GLYPH * len(title) + 24)
        height = max(height, max(ys.values()) + 36)

    def link(a: int, b: int, kind: str) -> Markup:
        (x0, y0), (x1, y1) = centres[a], centres[b]
        length = hypot(x1 - x0, y1 - y0) or 1
        bow = 0 if length < 1.5 * _PITCH else 34 / length  # around the dots between them
        bend = (x0 + x1) / 2 - bow * (y1 - y0), (y0 + y1) / 2 + bow * (x1 - x0)
        return arrow(_towards(centres[a], bend), bend, bend, _towards(centres[b], bend), kind)

    own, turns = tuple(scene.marked), _turns(order.before)
    return drawing(
        width,
        height,
        f"iterations, {order.title}",
        labels,
        (link(a, b, "witness" if (a, b) == own else "other") for a, b in order.kept),
        (link(a, b, "broken witness" if (a, b) == own else "broken") for a, b in order.broken),
        (
            clickable(
                tag("circle", cx=centres[k][0], cy=centres[k][1], r=_RADIUS),
                tag("text", turns[k], x=centres[k][0], y=centres[k][1]),
                kind=classes(dot=True, first=k in own[:-1], second=k in own[-1:]),
                name=str(dot.instance),
                before=order.before[k],
                place=place_of(dot.instance),
                source=dot.instance.source,
            )
            for k, dot in enumerate(scene.dots)
        ),
    )


def _turns(before: Sequence[int]) -> list[int | str]:
    """The length of the longest chain that ends at each. One that never runs is before and after all."""
    absent = sum(1 << k for k, mask in enumerate(before) if mask >> k & 1)
    turns: dict[int, int] = {}
    for k in sorted(range(len(before)), key=lambda k: before[k].bit_count()):
        if not absent >> k & 1:
            turns[k] = 1 + max((turns.get(other, 0) for other in members(before[k])), default=0)
    return [turns.get(k, "–") for k in range(len(before))]


def _towards(centre: Point, aim: Point) -> Point:
    share = (_RADIUS + 1) / (hypot(aim[0] - centre[0], aim[1] - centre[1]) or 1)
    return centre[0] + share * (aim[0] - centre[0]), centre[1] + share * (aim[1] - centre[1])


def cells_figure(scene: Footprint, colours: Sequence[str]) -> Markup:
    """`colours` has a class for each layer."""
    top, left, bottom, right = scene.window
    rows, columns = bottom - top, right - left
    height, width = min(_MAP_HEIGHT, _LARGEST_CELL * rows), min(_MAP_WIDTH, _LARGEST_CELL * columns)

    def rectangle(cells: Rectangle, kind: str) -> Markup:
        y0, y1 = (1 + height * (row - top) / rows for row in cells[::2])
        x0, x1 = (1 + width * (column - left) / columns for column in cells[1::2])
        return tag("rect", x=x0, y=y0, width=max(2.0, x1 - x0), height=max(2.0, y1 - y0), kind=kind)

    def rulings() -> Iterator[Markup]:
        for k in range(1, rows if height >= _LEAST_RULED * rows else 0):
            yield tag("path", d=f"M1,{1 + height * k / rows:.1f}h{width}", kind="ruling")
        for k in range(1, columns if width >= _LEAST_RULED * columns else 0):
            yield tag("path", d=f"M{1 + width * k / columns:.1f},1v{height}", kind="ruling")

    cell = scene.cell and rectangle((*scene.cell, scene.cell[0] + 1, scene.cell[1] + 1), "element")
    painted = (
        rectangle(r, f"cells {kind}") for layer, kind in zip(scene.layers, colours) for r in layer.rectangles
    )
    picture = drawing(
        width + 4, height + 4, "cells", rectangle(scene.window, "array"), painted, rulings(), cell
    )
    entries = (
        tag("li", tag("i", kind=f"key cells {kind}"), f"{layer.label} ", tag("code", layer.cells))
        for layer, kind in zip(scene.layers, colours)
    )
    return figure(
        ["The cells of ", tag("code", scene.plane)], tag("div", picture, tag("ul", entries), kind="row"), ()
    )
