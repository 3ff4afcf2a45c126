"""Steps on a lane for each stream."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ordain.analyses.pictures.scenes import Card, Timeline
from ordain.engines.finite import bits
from ordain.model.verdict import Instance
from ordain.reports.html.markup import (
    GLYPH,
    SMALL_GLYPH,
    Markup,
    arrow,
    classes,
    clickable,
    clipped,
    drawing,
    figure,
    tag,
)

Span = tuple[float, float]

HINT = "Click a step to see its source and all that is ordered before and after it."
_LANE, _BOX, _TOP, _SPACE, _GAP = 74, 30, 8, 8, 36
_LONGEST_NAME, _LONGEST_EVENT = 26, 12
_WORK = ("op", "test", "alloc", "free")
_STARTS = ("record", "mark")


def lanes_figure(timeline: Timeline, suggested: bool = False) -> Markup:
    """`suggested` draws the wait that would put the first marked step before the second."""
    steps, sizes = timeline.steps, at_sizes(timeline.params)
    kinds = {step.kind for step in steps}
    keys = {
        **marked_keys([steps[k].instance for k in timeline.marked]),
        ("record", "record"): kinds.intersection(_STARTS),
        ("wait", "wait"): kinds.difference(_WORK, _STARTS),
        ("line signal", "event"): timeline.signals,
        ("line other", "ordered otherwise"): set(timeline.hops()).difference(timeline.signals),
        ("line suggested", "the order that the suggested wait adds"): suggested,
        ("maybe", "depends on data"): not all(step.sure for step in steps),
    }
    caption = f"One way to run it{sizes}" + ". Steps are left out at the dotted lines" * bool(timeline.gaps)
    content = lanes(timeline, spans_of(timeline), suggested)
    return figure(caption, content, (key for key, used in keys.items() if used), HINT)


def marked_keys(instances: Sequence[Instance]) -> dict[tuple[str, str], object]:
    return dict.fromkeys(zip(("first", "second")[-len(instances) :], map(str, instances)), True)


def at_sizes(params: Mapping[str, int]) -> str:
    return f" at {', '.join(f'{name}={value}' for name, value in params.items())}" if params else ""


def place_of(instance: Instance) -> str:
    return f"{instance.file}:{instance.line}" if instance.file and instance.line else instance.file


def spans_of(timeline: Timeline) -> list[Span]:
    """Each step as early as its order allows, except that two marked steps run at once if they can."""
    spans = _earliest(timeline, {})
    if _unordered(timeline):
        return _earliest(timeline, dict.fromkeys(timeline.marked, max(spans[k][0] for k in timeline.marked)))
    return spans


def lanes(timeline: Timeline, spans: Sequence[Span], suggested: bool = False) -> Markup:
    steps, marked = timeline.steps, timeline.marked
    names = sorted(dict.fromkeys(step.instance.stream for step in steps), key=lambda name: name != "host")
    middles = {name: _TOP + _LANE * (k + 0.5) for k, name in enumerate(names)}
    ys = [middles[step.instance.stream] for step in steps]
    width = max((end for _, end in spans), default=0) + _GAP + 2 * _SPACE
    height = 2 * _TOP + _LANE * len(names)

    def link(a: int, b: int, kind: str) -> Markup:
        way = 1 if ys[b] > ys[a] else -1
        (x0, reach0), (x1, reach1) = _anchor(steps[a], spans[a], True), _anchor(steps[b], spans[b], False)
        y0, y1 = ys[a] + way * reach0, ys[b] - way * reach1
        return arrow((x0, y0), (x0, y0 + way * 26), (x1, y1 - way * 26), (x1, y1), kind)

    # A synchronize is signalled by every earlier step; the last of each stream stands for the rest.
    crossing = list({(ys[a], b): (a, b) for a, b in timeline.signals if ys[a] != ys[b]}.values())
    others = sorted(set(timeline.hops()).difference(crossing))
    uppers = {min(edge, key=ys.__getitem__) for edge in (*crossing, *others)}
    body = drawing(
        width,
        height,
        "steps on streams",
        (tag("line", x1=0, x2=width, y1=y, y2=y, kind="lane") for y in middles.values()),
        (tag("line", x1=x, x2=x, y1=0, y2=height, kind="gap") for x in _gap_lines(timeline, spans)),
        _overlap(timeline, spans, ys),
        (link(a, b, "other") for a, b in others),
        (link(a, b, "signal") for a, b in crossing),
        link(marked[0], marked[1], "suggested") if suggested and ys[marked[0]] != ys[marked[1]] else None,
        (_step(timeline, k, spans[k], ys[k], k in uppers) for k in range(len(steps))),
    )
    labels = [clipped(name, 20) for name in names]
    margin = GLYPH * max(map(len, labels), default=0) + 2 * _SPACE
    heads = (tag("text", label, x=_SPACE, y=y, kind="head") for label, y in zip(labels, middles.values()))
    return tag("div", tag("svg", heads, width=margin, height=height), body, kind="lanes")


def _unordered(timeline: Timeline) -> bool:
    marked = sorted(timeline.marked)
    if len(marked) != 2 or timeline.before[marked[1]] >> marked[0] & 1:
        return False
    first, second = (timeline.steps[k].instance.stream for k in marked)
    return first != second


def _earliest(timeline: Timeline, held: Mapping[int, float]) -> list[Span]:
    spans: list[Span] = []
    free: dict[str, float] = {}
    floor = 0.0
    for k, step in enumerate(timeline.steps):
        if k in timeline.gaps:
            floor = max((end for _, end in spans), default=0) + _GAP
        waited = (spans[other][1] for other in bits(timeline.before[k]) if other < k)
        start = max(floor, free.get(step.instance.stream, 0), *waited) + _SPACE
        if not any(k < gap <= max(held, default=0) for gap in timeline.gaps):
            start = max(start, held.get(k, 0))
        width = (
            GLYPH * len(_label(step)) + 18 if step.kind in _WORK else max(14, SMALL_GLYPH * len(_label(step)))
        )
        spans.append((start, start + width))
        free[step.instance.stream] = start + width
    return spans


def _gap_lines(timeline: Timeline, spans: Sequence[Span]) -> Iterator[float]:
    return (max((end for _, end in spans[:gap]), default=0) + _GAP / 2 + 4 for gap in timeline.gaps)


def _overlap(timeline: Timeline, spans: Sequence[Span], ys: Sequence[float]) -> Markup | None:
    if not _unordered(timeline):
        return None
    a, b = timeline.marked
    start, end = max(spans[a][0], spans[b][0]), min(spans[a][1], spans[b][1])
    band = tag(
        "rect", x=start, y=min(ys[a], ys[b]), width=end - start, height=abs(ys[a] - ys[b]), kind="overlap"
    )
    return band if start < end else None


def _label(step: Card) -> str:
    if step.kind not in _WORK:
        return clipped(step.event or "all" * (step.kind == "barrier"), _LONGEST_EVENT)
    index = ",".join(map(str, step.instance.index))
    return clipped(step.instance.stage, _LONGEST_NAME) + f"({index})" * bool(index)


def _anchor(step: Card, span: Span, leaving: bool) -> tuple[float, float]:
    """Where an arrow meets a step: its x, and its distance from the lane."""
    if step.kind in _WORK:
        return span[1] - 4 if leaving else span[0] + 4, _BOX / 2
    return sum(span) / 2, 7


def _step(timeline: Timeline, k: int, span: Span, y: float, arrow_below: bool) -> Markup:
    step, (start, end) = timeline.steps[k], span
    x, instance = (start + end) / 2, step.instance
    if step.kind in _WORK:
        shape = tag("rect", x=start, y=y - _BOX / 2, width=end - start, height=_BOX, rx=5)
        label = tag("text", clipped(_label(step), int((end - start - 6) / GLYPH)), x=x, y=y)
    else:
        shape = tag("circle", cx=x, cy=y, r=6)
        label = tag("text", _label(step), x=x, y=y - 16 if arrow_below else y + 16, kind="small")
    second = k in timeline.marked[-1:]
    name = f"record for {instance}" if step.kind == "mark" else f"{instance} {step.event}".strip()
    return clickable(
        shape,
        label,
        kind=classes(
            record=step.kind in _STARTS,
            first=k in timeline.marked and not second,
            second=second,
            maybe=not step.sure,
        ),
        name=f"{name} on {instance.stream}",
        before=timeline.before[k],
        place=place_of(instance),
        source=instance.source,
    )
