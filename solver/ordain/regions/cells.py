"""The two ways to hold a set of cells: boxes of plain integers, and any isl set."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from typing import Any, TypeAlias

import islpy as isl

from ordain.model.errors import UndecidedError
from ordain.regions import hulls, slabs
from ordain.regions.frame import AXIS, PARAM, Frame, concrete, number, renamed, scalar
from ordain.regions.slabs import Corners, Keep, Tree

_BOXES_WORTH_JOINING = 128
_TRIED_VALUES, _TRIED_POINTS = (1, 2, 3, 0, 5, -1, -2, 17), 4096


class Plain:
    """A union waits until it is looked at, so that any chain of `|` is merged in one sweep.

    It is then the union of the first `count` trees of `waiting`, a list that the whole chain shares.
    """

    __slots__ = ("_count", "_tree", "_waiting", "rank")

    def __init__(self, rank: int, tree: Tree, waiting: list[Tree] | None = None, count: int = 0) -> None:
        self.rank = rank
        self._tree = tree
        self._waiting = waiting
        self._count = count

    def __reduce__(self) -> tuple[Any, ...]:
        return Plain, (self.rank, self.tree)

    @property
    def tree(self) -> Tree:
        if waiting := self._waiting:
            self._tree = slabs.union_all(waiting[: self._count])
            self._waiting = None
        return self._tree

    def union(self, other: Plain) -> Plain:
        if other._waiting and (not self._waiting or other._count > self._count):
            self, other = other, self
        tree, trees, count = other.tree if other._waiting else other._tree, self._waiting, self._count
        if trees is None:
            return Plain(self.rank, None, [self._tree, tree], 2)
        if len(trees) == count:
            trees.append(tree)
        if trees[count] is not tree:  # another union, perhaps on another thread, has taken that place
            trees = [*trees[:count], tree]
        return Plain(self.rank, None, trees, count + 1)

    def general(self) -> General:
        frame = Frame(self.rank)
        parts = [frame.box(*corners) for corners in self.boxes()]
        nothing = isl.Set.empty(frame.universe.get_space())
        return General(slabs.by_halves(isl.Set.union, parts or [nothing]), {}, self)

    def is_empty(self) -> bool:
        return not self.tree

    def is_box(self) -> bool:
        return self.tree == slabs.box(*self.bounds()) or not self.tree

    def size(self) -> int:
        return slabs.size(self.tree)

    def bounds(self) -> Corners:
        return slabs.bounds(self.tree) if self.tree else ((0,) * self.rank,) * 2

    def boxes(self) -> Iterator[Corners]:
        return iter(slabs.boxes(self.tree))


class General:
    """`symbols` says what each parameter of the set stands for. `like` has as many cells, and is simpler."""

    __slots__ = ("like", "rank", "set", "symbols")

    def __init__(self, cells: Any, symbols: Mapping[str, Any], like: Cells | None = None) -> None:
        self.set, self.rank = cells, cells.dim(AXIS)
        self.like: Cells | None = like.like if isinstance(like, General) and like.like else like
        self.symbols = {name: symbols[name] for name in cells.get_var_names(PARAM)}

    def __reduce__(self) -> tuple[Any, ...]:
        # A parameter may be called like an axis, which isl's notation would confuse.
        text = str(renamed(self.set, [f"p{k}" for k in range(len(self.symbols))]))
        return _restored, (text, self.symbols, self.like)

    def general(self) -> General:
        return self

    def context(self) -> Any:
        return Frame(0, self.symbols).context()

    def possible(self) -> Any:
        """The set, at the parameter values that its symbols can take."""
        return self.set.intersect_params(self.context()) if self.symbols else self.set

    def condition(self, where: Any) -> Any:
        from ordain.engines.counting.formulas import condition

        return condition(where, self.context(), self.symbols)

    def never(self, where: Any) -> bool:
        """Whether no values of the symbols satisfy an isl set of parameter values."""
        where = where.intersect_params(self.context())
        if where.is_empty():
            return True
        products = [term for term in self.symbols.values() if not term.is_Symbol]
        if not products:
            return False
        # isl takes a product to be independent of its factors, so its point is no proof: find a real one.
        free = sorted({s for term in self.symbols.values() for s in term.free_symbols}, key=str)
        choices = [[v for v in _TRIED_VALUES if _allows(symbol, v)] for symbol in free]
        for values in islice(product(*choices), _TRIED_POINTS):
            point, at = where, dict(zip(free, values))
            for k, name in enumerate(where.get_var_names(PARAM)):
                value = self.symbols[name].subs(at)
                point = point.fix_val(PARAM, k, number(value)) if value.is_Integer else point.subtract(point)
            if not point.is_empty():
                return False
        raise UndecidedError(f"the answer depends on {', '.join(map(str, products))}, which is not affine")

    def is_empty(self) -> bool:
        return self.never(self.set.params())

    def is_box(self) -> bool:
        return self.never(hulls.not_a_box(self.possible()))

    def size(self) -> Any:
        if self.like is not None:
            return self.like.size()
        from ordain.engines.counting import count

        return scalar(count(self.set, self.context(), self.symbols), "a size")

    def bounds(self) -> Corners:
        return hulls.corners(self.possible(), self.symbols)

    def boxes(self) -> Iterator[Corners]:
        if self.symbols:
            return hulls.symbolic_boxes(self.possible(), self.symbols)
        first = list(islice(hulls.swept_boxes(self.set), _BOXES_WORTH_JOINING))
        return (
            of_boxes(self.rank, first).boxes()
            if len(first) < _BOXES_WORTH_JOINING
            else hulls.swept_boxes(self.set)
        )


Cells: TypeAlias = Plain | General


def box(lower: Sequence[Any], upper: Sequence[Any]) -> Cells:
    if concrete(*lower, *upper):
        return Plain(len(lower), slabs.box(lower, upper))
    frame = Frame(len(lower))
    return General(frame.box(lower, upper), frame.symbols)


def of_boxes(rank: int, boxes: Sequence[Corners]) -> Plain:
    return Plain(rank, slabs.union_all([slabs.box(*corners) for corners in boxes]))


def aligned(a: Cells, b: Cells) -> tuple[General, General]:
    """Both as isl sets with the same parameters."""
    left, right = a.general(), b.general()
    frame = Frame(a.rank, left.symbols)
    second = frame.adopt(right.set, right.symbols)
    second = second.align_params(left.set.get_space())
    return General(left.set.align_params(second.get_space()), frame.symbols), General(second, frame.symbols)


def combine(a: Cells, b: Cells, keep: Keep) -> Cells:
    if isinstance(a, Plain) and isinstance(b, Plain):
        if keep is slabs.UNION:
            return a.union(b)
        return Plain(a.rank, slabs.combine(a.tree, b.tree, keep))
    left, right = aligned(a, b)
    operation = isl.Set.union if keep.right else isl.Set.intersect if keep.both else isl.Set.subtract
    return General(operation(left.set, right.set), left.symbols)


def union_all(parts: Sequence[Cells]) -> Cells:
    plain = Plain(parts[0].rank, slabs.union_all([part.tree for part in parts if isinstance(part, Plain)]))
    others = [part for part in parts if isinstance(part, General)]
    return slabs.by_halves(lambda a, b: combine(a, b, slabs.UNION), [plain, *others])


def substituted(cells: General, values: Mapping[str, Any]) -> General:
    """The cells with each symbol whose name is in `values` replaced by its value."""
    frame, terms = Frame(cells.rank), cells.symbols.values()
    given = [
        t.subs({s: values[str(s)] for s in t.free_symbols if str(s) in values}, simultaneous=True)
        for t in terms
    ]
    coordinates = [
        *(frame.value(scalar(term, "subs")) for term in given),
        *map(frame.axis, range(cells.rank)),
    ]
    opened = cells.set.move_dims(AXIS, 0, PARAM, 0, len(given))
    return General(frame.preimage(opened, coordinates), frame.symbols)


def fingerprint(cells: Cells) -> object:
    """Equal for equal sets: their bounds, with each symbol at one value that it can take."""
    if isinstance(cells, General):
        free = {symbol for term in cells.symbols.values() for symbol in term.free_symbols}
        cells = substituted(cells, {str(symbol): -1 if symbol.is_nonpositive else 1 for symbol in free})
    try:
        return cells.bounds()
    except UndecidedError:
        return cells.rank


def _allows(symbol: Any, value: int) -> bool:
    import sympy

    return bool(sympy.check_assumptions(sympy.Integer(value), against=symbol))


def _restored(text: str, symbols: Mapping[str, Any], like: Cells | None) -> General:
    return General(renamed(isl.Set(text), list(symbols)), symbols, like)
