"""The public face of a set of cells."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from itertools import pairwise, product
from operator import or_
from typing import Any

import islpy

from ordain.model.display import Displayed
from ordain.model.errors import InputError, UndecidedError
from ordain.regions import cells, foreign, hulls, layouts, slabs
from ordain.regions.access import Access
from ordain.regions.cells import Cells, General, Plain
from ordain.regions.frame import concrete, scalar, scalars
from ordain.regions.lazy import LazyList
from ordain.regions.slabs import DIFFERENCE, INTERSECTION, UNION, Corners

_BOXES_SHOWN = 4


class Region(Displayed):
    """An immutable set of a tensor's cells, each with an access. Make one with `box`, `full` or `from_isl`.

    Bounds may be sympy expressions. A question with a yes or no answer then asks whether it holds at every
    value that the symbols' assumptions allow; the `_condition` methods say at which values.
    """

    __slots__ = ("_cells", "_corners", "_given", "_marks")

    def __init__(
        self, members: Cells, marks: Access | tuple[Cells, Cells], corners: Corners | None = None
    ) -> None:
        self._cells, self._corners, self._given = members, corners, None
        self._marks = marks  # the access of every cell, or else the cells read and the cells written

    @staticmethod
    def box(lower: Iterable[Any], upper: Iterable[Any], access: Access | str = Access.NONE) -> Region:
        """The cells from `lower` up to, and not including, `upper`."""
        starts, stops = scalars(lower, "a corner"), scalars(upper, "a corner")
        if len(starts) != len(stops):
            raise InputError(f"the corners {starts} and {stops} have ranks {len(starts)} and {len(stops)}")
        foreign.check_rank(len(starts))
        for start, stop in zip(starts, stops):
            if extent < 0 if type(extent := stop - start) is int else extent.is_negative:
                raise InputError(f"the lower corner {starts} is above the upper corner {stops}")
        kind = access if type(access) is Access else Access(access)
        return Region(cells.box(starts, stops), kind, (starts, stops))

    @staticmethod
    def full(shape: Iterable[Any], access: Access | str = Access.NONE) -> Region:
        extents = layouts.shape_of(shape)
        return Region.box([0] * len(extents), extents, access)

    @staticmethod
    def empty(rank: int, access: Access | str = Access.NONE) -> Region:
        foreign.check_rank(rank := scalar(rank, "a rank"))
        return Region(Plain(rank, ()), Access(access))

    @staticmethod
    def from_isl(value: Any, access: Access | str = Access.NONE) -> Region:
        """From an isl set or its text. The names of its tuple and axes play no part in any operation."""
        given = foreign.single(value, islpy.Set)
        region = Region(foreign.cells_of(given), Access(access))
        foreign.check_rank(region.rank)
        region._given = given
        return region

    @staticmethod
    def merge(regions: Iterable[Region], widen: bool = False) -> list[Region]:
        """Disjoint regions, one for each rank and access that occurs, with every cell's own access.

        With `widen` there is one for each rank, with all the accesses of that rank combined.
        """
        alike: dict[tuple[int, Any], list[Cells]] = defaultdict(list)
        for region in map(_region, regions):
            alike[region._cells.rank, region._marks].append(region._cells)
        ranks: dict[int, list[Region]] = defaultdict(list)
        for (rank, marks), group in alike.items():
            ranks[rank].append(Region(cells.union_all(group), marks))
        parts = [reduce(or_, ranks[rank])._by_access() for rank in sorted(ranks)]
        if widen:
            unions = [reduce(or_, part) for part in parts if part]
            return [union.with_access(union.access) for union in unions]
        return [region for part in parts for region in part]

    @staticmethod
    def any_modified(regions: Iterable[Region]) -> bool:
        """Whether some cell is written, at some value of the symbols."""
        return any(Access.WRITE in _region(region).access and not region.is_empty for region in regions)

    @staticmethod
    def any_touched(regions: Iterable[Region]) -> bool:
        """Whether some cell is read or written, at some value of the symbols."""
        return any(_region(region).access and not region.is_empty for region in regions)

    @property
    def rank(self) -> int:
        return self._cells.rank

    @property
    def isl(self) -> Any:
        return self._cells.general().set if self._given is None else self._given

    @property
    def is_empty(self) -> bool:
        return self._cells.is_empty()

    @property
    def is_box(self) -> bool:
        return self._cells.is_box()

    @property
    def size(self) -> Any:
        """The number of cells: an integer, or a sympy expression."""
        return self._cells.size()

    @property
    def lower(self) -> tuple[Any, ...]:
        return self._bounds()[0]

    @property
    def upper(self) -> tuple[Any, ...]:
        return self._bounds()[1]

    @property
    def access(self) -> Access:
        """The accesses of all its cells, combined."""
        if isinstance(self._marks, Access):
            return self._marks
        reads, writes = (not part.is_empty() for part in self._marks)
        return Access(reads + 2 * writes)

    def with_access(self, access: Access | str) -> Region:
        return Region(self._cells, Access(access), self._corners)

    def bounds(self) -> Region:
        """The least box around the cells."""
        if self.rank == 0:
            return self.with_access(self.access)
        corners = self._cells.bounds()
        return Region(cells.box(*corners), self.access, corners)

    def boxes(self) -> Sequence[Region]:
        """Few disjoint boxes with one access each, in a fixed order. They are found as they are read."""
        parts = [self] if isinstance(self._marks, Access) else self._by_access()
        return LazyList(
            Region(cells.box(*corners) if self.rank else part._cells, part._marks, corners)
            for part in parts
            for corners in part._cells.boxes()
        )

    def cut(self, points: Sequence[Any] | Mapping[int, Any]) -> list[Region]:
        """The pieces that are not empty, in row-major order, after a cut before each point of each axis."""
        edges = [[start, stop] for start, stop in zip(*self._cells.bounds())]
        for axis, given in points.items() if isinstance(points, Mapping) else enumerate(points):
            ends = edges[layouts.axis_of(axis, self.rank)]
            cuts = scalars(given if isinstance(given, Iterable) else [given], "cut")
            if len(cuts) > 1 and not concrete(*cuts):
                raise InputError(f"the order of the points {cuts} is not known; cut at one at a time")
            ends[1:-1] = sorted(cuts)
        windows = (tuple(zip(*spans)) or ((), ()) for spans in product(*map(pairwise, edges)))
        pieces = (self & Region(cells.box(*corners), Access.NONE) for corners in windows)
        return [piece for piece in pieces if not piece.is_empty]

    def flat_index(self, index: Iterable[Any]) -> Any:
        """The row-major position of a cell in this box, counted from its lower corner."""
        point, flat = self._index(index), 0
        for x, start, stop in zip(point, *self._as_box()):
            if concrete(x, start, stop) and not start <= x < stop:
                raise InputError(f"the index {point} is outside {self!r}")
            flat = flat * (stop - start) + x - start
        return flat

    def coordinates(self, flat_index: Any) -> tuple[Any, ...]:
        """The cell at a row-major position in this box."""
        (lower, upper), rest, point = self._as_box(), scalar(flat_index, "a flat index"), []
        if concrete(rest, *lower, *upper) and not 0 <= rest < self.size:
            raise InputError(f"the flat index {rest} is outside {self!r}, which has {self.size} cells")
        for start, stop in zip(lower[:0:-1], upper[:0:-1]):
            point.append(start + rest % (stop - start))
            rest //= stop - start
        return scalars([*(start + rest for start in lower[:1]), *reversed(point)], "an index")

    def subs(self, values: Mapping[Any, Any]) -> Region:
        """The region with some symbols, given as such or by name, replaced."""
        named = {str(symbol): scalar(value, "subs") for symbol, value in values.items()}
        return self._moved(lambda old: cells.substituted(old, named) if isinstance(old, General) else old)

    def reshape(self, from_shape: Iterable[Any] | Region, to_shape: Iterable[Any] | Region) -> Region:
        """The same cells after a row-major reshape. Either shape may be a box with an origin of its own."""
        source, target = (s if isinstance(s, Region) else Region.full(s) for s in (from_shape, to_shape))
        self._same_rank(source)
        return self._moved(lambda old: layouts.reshaped(old, source._as_box(), target._as_box()))

    def transpose(self, perm: Iterable[int]) -> Region:
        """Axis k of the result is axis `perm[k]` of this region."""
        return self._moved(layouts.transposed(perm, self.rank).apply)

    def flip(self, shape: Iterable[Any], axes: Iterable[int] | int) -> Region:
        given = axes if isinstance(axes, Iterable) else [axes]
        return self._moved(layouts.flipped(layouts.shape_of(shape, self.rank), given).apply)

    def slice(self, shape: Iterable[Any], key: Any) -> Region:
        """The cells that `tensor[key]` keeps, in its coordinates. `key` is a basic NumPy subscript."""
        return self._moved(layouts.sliced(layouts.shape_of(shape, self.rank), key).apply)

    def broadcast(self, from_shape: Iterable[Any], to_shape: Iterable[Any]) -> Region:
        return self._moved(
            layouts.broadcast(layouts.shape_of(from_shape, self.rank), layouts.shape_of(to_shape)).apply
        )

    def image(self, relation: Any) -> Region:
        """Under an isl map or its text. A cell that several reach gets all their accesses."""
        pairs = foreign.single(relation, islpy.Map)
        return self._moved(lambda old: foreign.image(old, pairs))

    def preimage(self, relation: Any) -> Region:
        return self.image(foreign.single(relation, islpy.Map).reverse())

    def overlap_condition(self, other: Region) -> Any:
        """Exactly when the two share a cell, as a sympy condition on their symbols."""
        a, b = self._aligned(other)
        return a.condition(a.set.intersect(b.set).params())

    def subset_condition(self, other: Region) -> Any:
        """Exactly when `other` holds every cell of this region."""
        a, b = self._aligned(other)
        return a.condition(a.set.subtract(b.set).params().complement())

    def merge_condition(self, other: Region, axis: int | None = None) -> Any:
        """Exactly when the two form one box; with `axis`, also with equal bounds on each other axis."""
        a, b = self._aligned(other)
        return a.condition(
            _unmergeable(a, b, axis if axis is None else layouts.axis_of(axis, self.rank)).complement()
        )

    def merge_axis(self, other: Region) -> int | None:
        """The first axis along which the two form one box, or None."""
        if not (self | self._same_rank(other)).is_box:
            return None
        if isinstance(self._cells, Plain) and isinstance(other._cells, Plain):
            spans = zip(zip(*self._cells.bounds()), zip(*other._cells.bounds()))
            apart = {k for k, (a, b) in enumerate(spans) if a != b and self and other}
            return next((k for k in range(self.rank) if apart <= {k}), None)
        a, b = self._aligned(other)
        return next((k for k in range(self.rank) if a.never(_unmergeable(a, b, k))), None)

    def __or__(self, other: Region) -> Region:
        if type(other) is Region and self._marks is other._marks:  # the hot path of merging many tiles
            a, b = self._cells, other._cells
            if type(a) is Plain and type(b) is Plain and a.rank == b.rank:
                return Region(a.union(b), self._marks)
        return self._combined(other, UNION)

    def __and__(self, other: Region) -> Region:
        return self._combined(other, INTERSECTION)

    def __sub__(self, other: Region) -> Region:
        return self._combined(other, DIFFERENCE)

    def __le__(self, other: Region) -> bool:
        return cells.combine(self._cells, self._same_rank(other)._cells, DIFFERENCE).is_empty()

    def __lt__(self, other: Region) -> bool:
        return self <= other and not other <= self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Region):
            return NotImplemented
        return self.rank == other.rank and self <= other <= self

    def __hash__(self) -> int:
        return hash(cells.fingerprint(self._cells))

    def __contains__(self, index: Any) -> bool:
        if isinstance(index, Region):
            return index <= self
        point = self._index(index)
        if isinstance(self._cells, Plain) and concrete(*point):
            return slabs.contains(self._cells.tree, point)
        return Region.box(point, [x + 1 for x in point]) <= self

    def __bool__(self) -> bool:
        return not self.is_empty

    def __reduce__(self) -> tuple[Any, ...]:
        return Region, (self._cells, self._marks, self._corners)

    def __repr__(self) -> str:
        try:
            boxes = [self] if self._corners and self.rank else self.boxes()[: _BOXES_SHOWN + 1]
        except UndecidedError:
            return f"Region({self.isl}{_suffix(self.access)})"
        parts = [
            f"[{', '.join(f'{a}:{b}' for a, b in zip(box.lower, box.upper))}]{_suffix(box.access)}"
            for box in boxes[:_BOXES_SHOWN]
        ]
        return (
            f"Region({' | '.join(parts + ['...'] * (len(boxes) > len(parts))) or f'empty, rank {self.rank}'})"
        )

    def _bounds(self) -> Corners:
        if self._corners is None:
            return self._cells.bounds()
        return self._corners

    def _as_box(self) -> Corners:
        if self._corners is None and not self.is_box:
            raise InputError(f"{self!r} is not a box")
        return self._bounds()

    def _index(self, index: Any) -> tuple[Any, ...]:
        point = scalars(index if isinstance(index, Iterable) else [index], "an index")
        if len(point) != self.rank:
            raise InputError(f"the index {point} has rank {len(point)}, and the region has rank {self.rank}")
        return point

    def _same_rank(self, other: Region) -> Region:
        if _region(other)._cells.rank != self._cells.rank:
            raise InputError(f"{self!r} has rank {self.rank}, and {other!r} has rank {other.rank}")
        return other

    def _aligned(self, other: Region) -> tuple[General, General]:
        return cells.aligned(self._cells, self._same_rank(other)._cells)

    def _moved(self, move: Callable[[Cells], Cells]) -> Region:
        marks = self._marks
        return Region(
            move(self._cells), marks if isinstance(marks, Access) else (move(marks[0]), move(marks[1]))
        )

    def _marked(self) -> tuple[Cells, Cells]:
        if not isinstance(marks := self._marks, Access):
            return marks
        nothing = Plain(self.rank, ())
        return (
            self._cells if Access.READ in marks else nothing,
            self._cells if Access.WRITE in marks else nothing,
        )

    def _combined(self, other: Region, keep: slabs.Keep) -> Region:
        if not isinstance(other, Region):
            return NotImplemented
        result, a, b = (
            cells.combine(self._cells, self._same_rank(other)._cells, keep),
            self._marks,
            other._marks,
        )
        if keep is DIFFERENCE:
            return self._moved(
                lambda old: result if old is self._cells else cells.combine(old, other._cells, keep)
            )
        if isinstance(a, Access) and isinstance(b, Access) and (a is b or keep is INTERSECTION):
            return Region(result, a if a is b else a | b)
        reads, writes = (cells.combine(x, y, UNION) for x, y in zip(self._marked(), other._marked()))
        if keep is INTERSECTION:
            reads, writes = (cells.combine(part, result, keep) for part in (reads, writes))
        return Region(result, (reads, writes))

    def _by_access(self) -> list[Region]:
        parts = [(self._cells, Access.NONE)]
        for marked, access in zip(self._marked(), (Access.READ, Access.WRITE)):
            parts = [(cells.combine(part, marked, DIFFERENCE), kind) for part, kind in parts] + [
                (cells.combine(part, marked, INTERSECTION), kind | access) for part, kind in parts
            ]
        return [Region(part, kind) for part, kind in parts if not part.is_empty()]


def _region(value: Any) -> Region:
    if not isinstance(value, Region):
        raise InputError(f"expected a Region, not {value!r}")
    return value


def _suffix(access: Access) -> str:
    return f" {access.name}".lower().replace("_", "-") if access else ""


def _unmergeable(a: General, b: General, axis: int | None) -> Any:
    left, right = a.possible(), b.possible()
    where = hulls.not_a_box(left.union(right))
    for k in range(a.rank):
        if axis not in (None, k):
            where = where.union(hulls.bounds_differ(left, right, k))
    return where
