"""Every operation against NumPy, for regions held as plain boxes and as isl sets."""

import math
import pickle
from functools import reduce
from operator import or_

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from oracles.regions import cells, painted
from ordain import Access, Region

shapes = st.lists(st.sampled_from([1, 2, 3, 4, 4, 5, 6, 6, 0]), max_size=3).map(tuple)


@st.composite
def regions(draw, shape):
    def span(n):
        start = draw(st.integers(0, max(0, n - 1)))
        return start, n - draw(st.integers(0, n - start))

    kinds = draw(st.sampled_from([[0], [1], [0, 1, 2, 3]]))
    boxes = []
    for _ in range(draw(st.sampled_from([1, 2, 3, 4, 0]))):
        spans = [span(n) for n in shape]
        boxes.append(([a for a, _ in spans], [b for _, b in spans], draw(st.sampled_from(kinds))))
    parts = [Region.box(lower, upper, Access(kind)) for lower, upper, kind in boxes]
    if draw(st.booleans()):
        parts = [Region.from_isl(part.isl, part.access) for part in parts]
    return reduce(or_, parts or [Region.empty(len(shape))]), painted(shape, boxes)


def agrees(region, flags):
    boxes = [(box.lower, box.upper, box.access.value) for box in region.boxes()]
    listed = cells(box[:2] for box in boxes)
    assert sorted(listed) == [tuple(cell) for cell in np.argwhere(flags)]
    assert (painted(flags.shape, boxes) == flags).all()
    assert (region.rank, region.size, region.is_empty) == (flags.ndim, len(listed), not listed)
    assert type(region.size) is int


@given(shapes, st.data())
def test_set_operations(shape, data):
    (a, x), (b, y) = data.draw(regions(shape)), data.draw(regions(shape))
    agrees(a | b, x | y)
    agrees(a & b, np.where(x & y, x | y, 0))
    agrees(a - b, np.where(y, 0, x))
    agrees(pickle.loads(pickle.dumps(a)), x)
    assert (a <= b) == (b >= a) == bool(a.subset_condition(b)) == ((x > 0) <= (y > 0)).all()
    assert (a == b) == ((x > 0) == (y > 0)).all()
    assert bool(a.overlap_condition(b)) == (x & y).any()
    assert hash(a) == hash((a - b) | (a & b)) == hash(Region.from_isl(a.isl))
    assert [index in a for index in np.ndindex(shape)] == list(x.ravel() > 0)


def spans(flags):
    return [(column.min(), column.max() + 1) for column in np.argwhere(flags).T] if flags.any() else None


@given(shapes.filter(len), st.data())
def test_bounds_and_merging(shape, data):
    (a, x), (b, y) = data.draw(regions(shape)), data.draw(regions(shape))
    hull = (a | b).bounds()
    assert list(zip(hull.lower, hull.upper)) == (spans(x | y) or [(0, 0)] * len(shape))
    one_box = hull.size == np.count_nonzero(x | y)
    assert (a | b).is_box == bool(a.merge_condition(b)) == one_box
    apart = {k for k, (s, t) in enumerate(zip(spans(x) or [], spans(y) or [])) if s != t}
    axes = [k for k in range(len(shape)) if one_box and apart <= {k}]
    assert [k for k in range(len(shape)) if a.merge_condition(b, k)] == axes
    assert a.merge_axis(b) == min(axes, default=None)


@given(shapes, st.data())
def test_layouts(shape, data):
    region, flags = data.draw(regions(shape))
    perm = data.draw(st.permutations(range(len(shape))))
    agrees(region.transpose(perm), flags.transpose(perm))
    agrees(region.flip(shape, perm[1:]), np.flip(flags, perm[1:]))
    wider = (2, *(3 if n == 1 else n for n in shape))
    agrees(region.broadcast(shape, wider), np.broadcast_to(flags, wider))
    key = [data.draw(st.slices(n) | st.integers(-n, n - 1) if n else st.slices(0)) for n in shape]
    key = data.draw(st.sampled_from([tuple(key), (None, *key[:1]), (..., *key[-1:])]))
    agrees(region.slice(shape, key), np.asarray(flags[key]))


@settings(max_examples=80)
@given(shapes, st.data())
def test_reshape(shape, data):
    region, flags = data.draw(regions(shape))
    target, left = [], math.prod(shape)
    for _ in range(data.draw(st.integers(0, 3))):
        target.append(data.draw(st.sampled_from([n for n in range(1, left + 1) if left % n == 0] or [2])))
        left //= target[-1]
    target.append(left)
    moved = region.reshape(shape, target)
    agrees(moved, flags.reshape(target))
    assert Region.from_isl(moved.isl).size == region.size
    window = Region.box([2] * len(target), [n + 2 for n in target])
    shifted = region.reshape(shape, window)
    agrees(shifted, np.pad(flags.reshape(target), [(2, 0)] * len(target)))
    assert shifted.reshape(window, shape) == region


@settings(max_examples=30)
@given(regions((4, 5)), regions((8,)))
def test_image_and_preimage(plane, line):
    diagonal = "{ A[i, j] -> B[i + j] : 0 <= i < 4 and 0 <= j < 5 }"
    sums = np.add.outer(range(4), range(5))
    agrees(plane[0].image(diagonal), np.array([np.bitwise_or.reduce(plane[1][sums == k]) for k in range(8)]))
    agrees(line[0].preimage(diagonal), line[1][sums])


@settings(max_examples=40)
@given(regions((5, 6)), st.lists(st.lists(st.integers(-1, 7), max_size=2), max_size=2))
def test_cut(drawn, points):
    region, flags = drawn
    rows, columns = (
        [sum(p <= k for p in cuts) for k in range(n)] for cuts, n in zip([*points, [], []], (5, 6))
    )
    labels = np.add.outer(np.multiply(rows, 10), columns)
    for piece, label in zip(region.cut(points), np.unique(labels[flags > 0]), strict=True):
        agrees(piece, np.where(labels == label, flags, 0))


@settings(max_examples=40)
@given(st.lists(regions((4, 4)) | regions((5,)) | regions(()), max_size=5))
def test_merge_keeps_each_cells_access(drawn):
    given = [region for region, _ in drawn]
    totals = [reduce(or_, (f for _, f in drawn if f.ndim == rank), np.zeros((), int)) for rank in range(3)]
    exact = [np.where(flags == kind, flags, 0) for flags in totals for kind in np.unique(flags[flags > 0])]
    for region, flags in zip(Region.merge(given), exact, strict=True):
        agrees(region, flags)
    wide = [np.where(flags, np.bitwise_or.reduce(flags, axis=None), 0) for flags in totals if flags.any()]
    for region, flags in zip(Region.merge(given, widen=True), wide, strict=True):
        agrees(region, flags)
    assert Region.any_modified(given) == any((flags & 2).any() for flags in totals)
    assert Region.any_touched(given) == any((flags & 3).any() for flags in totals)
