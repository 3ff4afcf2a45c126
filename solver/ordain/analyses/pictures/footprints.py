"""Regions as rectangles on one plane."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import islice
from operator import or_

from ordain.analyses.pictures.scenes import Footprint, Layer, Rectangle
from ordain.model.verdict import Finding
from ordain.regions import Region

_MOST_RECTANGLES = 300
_ZOOM = 12
_LISTED = 3
_READS, _CHANGES = ("reads",), ("writes", "atomics")


def relations_of(finding: Finding) -> list[tuple[str, ...]]:
    """For each instance of a finding, the base relations that give the cells in question."""
    if finding.kind in ("RAW", "WAR", "WAW") and len(finding.instances) == 2:
        return [_READS if letter == "R" else _CHANGES for letter in finding.kind[::-2]]
    return [_READS + _CHANGES] * len(finding.instances)


def clash(finding: Finding, touched: Sequence[Region], whole: Region) -> Footprint | None:
    """What each instance of a finding touches in the array of its element, and what both do."""
    if not (finding.element and whole.rank and touched and all(touched)):
        return None
    verbs = {_READS: "reads", _CHANGES: "writes"}
    layers = [
        (f"{instance} {verbs.get(relations, 'uses')}", region)
        for instance, relations, region in zip(finding.instances, relations_of(finding), touched)
    ]
    if len(touched) == 2:
        layers.append(("both", touched[0] & touched[1]))
    return footprint(finding.element.buffer, layers, whole, finding.element.index)


def footprint(
    name: str, layers: Sequence[tuple[str, Region]], whole: Region, cell: Sequence[int] | None = None
) -> Footprint:
    """Concrete regions on their two longest axes, through `cell`; with too many boxes, only near it."""
    hull = reduce(or_, (region.bounds() for _, region in layers), whole).bounds()
    centre = cell or next(region.boxes()[0].lower for _, region in layers if region)
    axes = sorted(sorted(range(hull.rank), key=lambda k: hull.upper[k] - hull.lower[k])[-2:])

    def flat(box: Region) -> Rectangle:
        (top, left), (bottom, right) = (
            [edge, *(ends[k] for k in axes)][-2:] for edge, ends in enumerate((box.lower, box.upper))
        )
        return top, left, bottom, right

    def around(reach: int) -> Region:
        spans = [(x - reach, x + reach + 1) if k in axes else (x, x + 1) for k, x in enumerate(centre)]
        return Region.box(*zip(*spans))

    for window in (hull & around(hull.size), hull & around(_ZOOM)):
        boxes = [list(islice((region & window).boxes(), _MOST_RECTANGLES + _ZOOM**2)) for _, region in layers]
        if max(map(len, boxes)) <= _MOST_RECTANGLES:
            break
    subscript = (
        f"{window.lower[k]}:{window.upper[k]}" if k in axes else str(x) for k, x in enumerate(centre)
    )
    return Footprint(
        f"{name}[{', '.join(subscript)}]",
        flat(window),
        [
            Layer(label, _in_words(name, region), [*map(flat, some)])
            for (label, region), some in zip(layers, boxes)
        ],
        flat(around(0))[:2] if cell else None,
    )


def _in_words(name: str, region: Region) -> str:
    boxes = region.boxes()[: _LISTED + 1]
    spans = [(str(a) if b == a + 1 else f"{a}:{b}" for a, b in zip(box.lower, box.upper)) for box in boxes]
    listed = [f"{name}[{', '.join(parts)}]" for parts in spans[:_LISTED]] + ["..."] * (len(boxes) > _LISTED)
    return f"{', '.join(listed) or 'nothing'} ({region.size:,} cell{'s' * (region.size != 1)})"
