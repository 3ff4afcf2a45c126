"""A graph with its groups."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean

from ordain.analyses.fuse.results import Fusion
from ordain.reports.fusion import fusion_lines
from ordain.reports.html.markup import GLYPH, Markup, Point, arrow, clickable, clipped, drawing, figure, tag
from ordain.reports.html.verdicts import banner
from ordain.reports.plans import counted

MAX_OPERATORS = 1500
_HEIGHT, _SPACE, _PADDING, _TITLE, _HUES = 26, 20, 12, 24, 6
_HINT = "Click an operator to see its tensors and all that must run before and after it."


def fusion_html(fusion: Fusion) -> Iterator[Markup]:
    graph = fusion._graph
    status, summary = list(fusion_lines(fusion))[-1].plain.split(": ", 1)
    yield banner(
        status,
        f"{graph.file or graph.name or 'the graph'}: {summary}",
        "proved" if fusion.optimal else "unknown",
    )
    active = set(graph.active)
    shown = [index for index in fusion.order if index in active][:MAX_OPERATORS]
    caption = "The operators in their groups, without constants"
    if len(shown) < len(active):
        caption += f": the first {len(shown):,} of {len(active):,}"
    keys = [
        ("hue0", "a group, with its number"),
        *[("plain", "unsupported")] * (sum(map(len, fusion.groups)) < len(active)),
    ]
    yield figure(caption, tag("div", _graph(fusion, shown), kind="tall"), keys, _HINT)
    rows = (
        tag("tr", (tag("td", cell) for cell in (k, *(", ".join(names) for names in lists))))
        for k, lists in enumerate(zip(fusion.names, fusion.inputs, fusion.outputs))
    )
    head = tag("tr", (tag("th", text) for text in ("group", "operators", "inputs", "outputs")))
    yield tag(
        "details",
        tag("summary", f"{counted(len(fusion.groups), 'group')} as a table"),
        tag("table", head, rows),
    )


def _graph(fusion: Fusion, shown: Sequence[int]) -> Markup:
    """Each group is laid out on its own, and then as one box among the others."""
    operators = [fusion._graph.operators[index] for index in shown]
    position = {index: k for k, index in enumerate(shown)}
    pairs = (*fusion._graph.feeds, *fusion._graph.ordered)
    edges = sorted({(position[a], position[b]) for a, b in pairs if a in position and b in position})
    labels = [clipped(operator.op_type, 24) for operator in operators]
    widths = [GLYPH * len(label) + 20 for label in labels]
    group_of = {position[i]: n for n, group in enumerate(fusion.groups) for i in group if i in position}
    unit_of = [group_of.get(k, ~k) for k in range(len(shown))]
    units: dict[int, dict[int, Point]] = {}
    for k, unit in enumerate(unit_of):
        units.setdefault(unit, {})[k] = widths[k], _HEIGHT
    inner: dict[int, Point] = {}
    sizes: dict[int, Point] = {}
    for unit, boxes in units.items():
        spots, (width, height) = _layered(boxes, edges)
        pad, title = (_PADDING, _TITLE) if unit >= 0 else (0, 0)
        sizes[unit] = width + 2 * pad, height + pad + title
        inner |= {k: (x, y + title) for k, (x, y) in spots.items()}
    outer, (width, height) = _layered(sizes, [(unit_of[a], unit_of[b]) for a, b in edges])
    outer = {unit: (x + width / 2 + 4 * _SPACE, y + _SPACE) for unit, (x, y) in outer.items()}
    tops = [(outer[unit][0] + inner[k][0], outer[unit][1] + inner[k][1]) for k, unit in enumerate(unit_of)]
    before = [0] * len(shown)
    for a, b in edges:
        before[b] |= before[a] | 1 << a

    def frame(unit: int) -> Markup:
        (x, y), (wide, high) = outer[unit], sizes[unit]
        title = tag("text", unit, x=x - wide / 2 + 7, y=y + 12, kind="small head")
        return tag(
            "g",
            tag("rect", x=x - wide / 2, y=y, width=wide, height=high, rx=8),
            title,
            kind=f"group hue{unit % _HUES}",
        )

    def link(a: int, b: int) -> Markup:
        (x0, y0), (x1, y1) = tops[a], tops[b]
        y0 += _HEIGHT
        drop = min(40, max(10, (y1 - y0) / 2))
        skips = y1 - y0 > 3 * _SPACE + _TITLE and abs(x1 - x0) < 60
        bow = (110 if x0 + x1 >= width + 8 * _SPACE else -110) * skips  # around the operators between them
        return arrow((x0, y0), (x0 + bow, y0 + drop), (x1 + bow, y1 - drop), (x1, y1), "feed")

    def node(k: int) -> Markup:
        operator, (x, y) = operators[k], tops[k]
        return clickable(
            tag("rect", x=x - widths[k] / 2, y=y, width=widths[k], height=_HEIGHT, rx=5),
            tag("text", labels[k], x=x, y=y + _HEIGHT / 2),
            kind="" if k in group_of else "plain",
            name=operator.name,
            before=before[k],
            place=f"operator {shown[k]}, " + (f"group {group_of[k]}" if k in group_of else "unsupported"),
            source=f"{', '.join(operator.outputs)} = {operator.op_type}({', '.join(operator.inputs)})",
        )

    frames = (frame(unit) for unit in units if unit >= 0)
    links = (link(a, b) for a, b in edges)
    return drawing(
        width + 8 * _SPACE,
        height + 2 * _SPACE,
        "operators in groups",
        frames,
        links,
        map(node, range(len(shown))),
    )


def _layered(sizes: Mapping[int, Point], edges: Iterable[tuple[int, int]]) -> tuple[dict[int, Point], Point]:
    """The top centre of each box, about x = 0, and the size of all. Boxes come in a runnable order."""
    sources: dict[int, list[int]] = {item: [] for item in sizes}
    for a, b in edges:
        if a != b and a in sizes and b in sizes:
            sources[b].append(a)
    depth: dict[int, int] = {}
    layers: dict[int, list[int]] = {}
    for item in sizes:
        depth[item] = 1 + max((depth.get(source, 0) for source in sources[item]), default=0)
        layers.setdefault(depth[item], []).append(item)
    spots: dict[int, Point] = {}
    widest, y = 0.0, 0.0
    for _, layer in sorted(layers.items()):
        layer.sort(key=lambda item: fmean([spots[s][0] for s in sources[item] if s in spots] or [0]))
        total = sum(sizes[item][0] + _SPACE for item in layer) - _SPACE
        x = -total / 2
        for item in layer:
            spots[item] = x + sizes[item][0] / 2, y
            x += sizes[item][0] + _SPACE
        widest, y = max(widest, total), y + max(sizes[item][1] for item in layer) + _SPACE
    return spots, (widest, max(0, y - _SPACE))
