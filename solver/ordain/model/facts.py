"""What the symbolic and smt engines ask of a model: its elements, and its base relations as formulas.

Elements come in spaces: the instances of one statement, or the cells of one array. A relation is a
matrix with one block for each pair of spaces, and a set is a relation from the one-point space UNIT.

A block's formula says whether two elements are related *provided that both exist*. Whether they do
is the space's `domain`. So a statement under a condition on data keeps its exact place in every
order, and only a path that leads through it is in doubt.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from ordain.model import terms
from ordain.model.names import isl_names
from ordain.model.program import Place
from ordain.model.terms import Formula, xs, ys
from ordain.model.verdict import Instance

Sort = Literal["instance", "cell"]
SORTS: tuple[Sort, Sort] = ("instance", "cell")


@dataclass(frozen=True, eq=False)
class Space:
    """A family of elements. Spaces of one model are compared by identity and ordered by `number`."""

    number: int
    name: str
    """Its isl tuple name."""
    label: str
    """What its author calls it."""
    sort: Sort | None
    dims: tuple[str, ...] = ()
    domain: Formula = True
    """Which points `ys(rank)` exist. Every cell does, in bounds or not."""
    line: int = 0

    @property
    def rank(self) -> int:
        return len(self.dims)

    def __lt__(self, other: Space) -> bool:
        return self.number < other.number


UNIT = Space(-1, "", "", None)


class Leaf(NamedTuple):
    """A base relation by name, with its arguments if it is one like `same_block(64)`."""

    name: str
    args: tuple[Hashable, ...] = ()


class Piece(NamedTuple):
    """One block of a relation that was written in isl notation. `source` is "" in a set."""

    source: str
    target: str
    formula: Formula


class Facts(ABC):
    """A model as base relations. Subclasses add their own to those that every model has:

    `id(sort)`, `all(sort)`, `sorted_before(sort)` (some total order), `stage(*labels)` and
    `literal(*pieces)`.
    """

    params: tuple[str, ...]
    context: Formula
    spaces: Sequence[Space]
    has_actors: bool = False
    queues: int = 1
    """How many FIFO queues there are, as a guide to how far a closure is worth following."""
    pair_by_pair: bool = False
    """Whether the engines are to work out even the blocks that `follows_listing` settles."""

    @cached_property
    def param_names(self) -> tuple[str, ...]:
        """The parameters as isl notation names them."""
        return tuple(isl_names(self.params))

    def of_sort(self, sort: Any) -> list[Space]:
        return [UNIT] if sort is None else [space for space in self.spaces if space.sort == sort]

    def instance(self, space: Space, index: Sequence[int]) -> Instance:
        """An element of an instance space, as a finding shows it."""
        return Instance(space.label, space.line, tuple(index), space.dims, number=space.number)

    def allows(self, rule: str, space: Space) -> bool:
        """Whether the model's author lets a space's elements break a rule."""
        return False

    def value_cases(self, source: Space, target: Space) -> Sequence[tuple[int, int]]:
        """By position, each change of the first and read of the second whose values may differ on a cell.

        The leaves `access(k)` and `other_value(j, k)` then say where, and when.
        """
        return ()

    def named(self, space: Space, index: Sequence[int], reading: bool) -> Sequence[tuple[Leaf, Place | None]]:
        """The reads of an instance, or else its changes, each with the value that it names."""
        return ()

    def follows_listing(self, leaf: Leaf, source: Space) -> frozenset[Space]:
        """Spaces whose block with `source` plainly has every pair of `listed_before`. It may name too few."""
        return frozenset()

    def targets(self, leaf: Leaf, source: Space) -> Sequence[Space]:
        """The spaces that `source` may have a block with. Naming too many only costs time."""
        match leaf.name:
            case "id":
                return [source]
            case "all":
                return self.of_sort(leaf.args[0])
            case "sorted_before":
                return [space for space in self.of_sort(source.sort) if not space < source]
            case "stage":
                return [s for s in self.of_sort("instance") if s.label in leaf.args or s.name in leaf.args]
            case "literal":
                named = {piece.target for piece in _pieces(leaf) if piece.source == source.name}
                return [space for space in self.spaces if space.name in named]
        return self.own_targets(leaf, source)

    def holds(self, leaf: Leaf, source: Space, target: Space) -> Formula:
        """The block from `xs(source.rank)` to `ys(target.rank)`, for one of `targets(leaf, source)`."""
        match leaf.name:
            case "id":
                return terms.all_equal(xs(source.rank), ys(target.rank))
            case "all" | "stage":
                return True
            case "sorted_before":
                return source is not target or terms.lex_less(xs(source.rank), ys(target.rank))
            case "literal":
                pair = (source.name, target.name)
                return terms.disj(*(piece.formula for piece in _pieces(leaf) if piece[:2] == pair))
        return self.own_block(leaf, source, target)

    @abstractmethod
    def own_targets(self, leaf: Leaf, source: Space) -> Sequence[Space]: ...

    @abstractmethod
    def own_block(self, leaf: Leaf, source: Space, target: Space) -> Formula: ...


def _pieces(leaf: Leaf) -> list[Piece]:
    return [piece for piece in leaf.args if isinstance(piece, Piece)]
