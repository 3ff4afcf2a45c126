"""Iteration spaces, and the cells of arrays."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import hypot

from ordain.analyses.pictures.scenes import Footprint, Iterations, Order, Rectangle
from ordain.engines.finite import bits
from ordain.reports.html.lanes import HINT, at_sizes, marked_keys, place_of
from ordain.reports.html.markup import (
    GLYPH,
    SMALL_GLYPH,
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

_PITCH, _RADIUS, _TOP = 50, 13, 66
_MAP_WIDTH, _MAP_HEIGHT, _LARGEST_CELL, _LEAST_RULED = 420, 150, 26, 7


def iterations_figure(scene: Iterations) -> Markup:
    keys = {
        **marked_keys([scene.dots[k].instance for k in scene.marked]),
        ("line other", "dependence kept"): any(order.kept for order in scene.orders),
        ("line broken", "dependence broken"): any(order.broken for order in scene.orders),
    }
    caption = (
        f"Iterations near the finding{at_sizes(scene.params)}, numbered in the order in which they run. "
        "Equal numbers are unordered"
    )
    panels = (tag("div", tag("h4", order.title), _space(scene, order)) for order in scene.orders)
    return figure(caption, tag("div", panels, kind="row"), (key for key, used in keys.items() if used), HINT)


def _placed(scene: Iterations) -> tuple[dict[int, Point], list[Markup], Point]:
    """The centre of each dot, the grids' labels, and the size of it all. Single rows go one above another."""
    stacked = not any(down for _, (down, _) in scene.grids)
    centres: dict[int, Point] = {}
    labels, width, height = [], 0.0, 0.0
    for number, grid in enumerate(scene.grids):
        title, (down, across) = clipped(grid.title, 40), (clipped(name, 8) for name in grid.axes)
        dots = {k: dot for k, dot in enumerate(scene.dots) if dot.grid == number}
        rows, columns = (sorted(set(values)) for values in zip(*(dot[2:] for dot in dots.values())))
        left, top = (8, height) if stacked else (width + 8, 0)
        margin = SMALL_GLYPH * len(f"{down}={rows[-1]}") + 2 * _RADIUS
        pitch = max(_PITCH, SMALL_GLYPH * len(f"{across}={columns[-1]}") + 8)
        xs = {column: left + margin + pitch * k for k, column in enumerate(columns)}
        ys = {row: top + _TOP + _PITCH * k for k, row in enumerate(rows)}
        centres |= {k: (xs[dot.column], ys[dot.row]) for k, dot in dots.items()}
        labels.append(tag("text", title, x=left, y=top + 14, kind="head"))
        labels += (
            tag("text", f"{across}={c}", x=x, y=top + 38, kind="small") for c, x in xs.items() if across
        )
        labels += (tag("text", f"{down}={r}", x=left, y=y, kind="small head") for r, y in ys.items() if down)
        width = max(width, max(xs.values()) + 34, left + GLYPH * len(title) + 16)
        height = max(height, max(ys.values()) + 36)
    return centres, labels, (width, height)


def _space(scene: Iterations, order: Order) -> Markup:
    centres, labels, (width, height) = _placed(scene)

    def link(a: int, b: int, kind: str) -> Markup:
        (x0, y0), (x1, y1) = centres[a], centres[b]
        length = hypot(x1 - x0, y1 - y0) or 1
        straight = length < 1.5 * _PITCH or (scene.dots[a].grid != scene.dots[b].grid and y0 != y1)
        bow = 0 if straight else 34 / length  # around the dots between them
        bend = (x0 + x1) / 2 - bow * (y1 - y0), (y0 + y1) / 2 + bow * (x1 - x0)
        return arrow(_towards(centres[a], bend), bend, bend, _towards(centres[b], bend), kind)

    own, turns = tuple(scene.marked), _turns(order.before)
    return drawing(
        width,
        height,
        f"iterations, {order.title}",
        (link(a, b, "witness" if (a, b) == own else "other") for a, b in order.kept),
        (link(a, b, "broken witness" if (a, b) == own else "broken") for a, b in order.broken),
        labels,
        (
            clickable(
                tag("circle", cx=centres[k][0], cy=centres[k][1], r=_RADIUS),
                tag("text", "–" if order.lost >> k & 1 else turns[k], x=centres[k][0], y=centres[k][1]),
                kind=classes(dot=True, first=k in own[:-1], second=k in own[-1:]),
                name=str(dot.instance),
                before=order.before[k],
                place=place_of(dot.instance),
                source=dot.instance.source,
            )
            for k, dot in enumerate(scene.dots)
        ),
    )


def _turns(before: Sequence[int]) -> list[int]:
    """The length of the longest chain that ends at each."""
    turns = [0] * len(before)
    for k in sorted(range(len(before)), key=lambda k: before[k].bit_count()):
        turns[k] = 1 + max((turns[other] for other in bits(before[k])), default=0)
    return turns


def _towards(centre: Point, aim: Point) -> Point:
    share = (_RADIUS + 1) / (hypot(aim[0] - centre[0], aim[1] - centre[1]) or 1)
    return centre[0] + share * (aim[0] - centre[0]), centre[1] + share * (aim[1] - centre[1])


def cells_figure(scene: Footprint, colours: Sequence[str], params: Mapping[str, int]) -> Markup:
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
        ["The cells of ", tag("code", scene.plane), at_sizes(params)],
        tag("div", picture, tag("ul", entries), kind="row"),
        (),
    )
