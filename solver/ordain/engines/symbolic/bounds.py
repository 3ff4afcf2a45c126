"""A relation held between a lower and an upper bound, and the operators on such pairs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar

import islpy as isl

_F = TypeVar("_F", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Bounds:
    """Two isl maps with unnamed tuples. They are one object where the relation is known exactly.

    None stands for an empty relation throughout the engine, so `upper` is never empty.
    """

    lower: Any
    upper: Any

    @property
    def exact(self) -> bool:
        return self.lower is self.upper


def between(lower: Any, upper: Any) -> Bounds | None:
    if upper.is_empty():
        return None
    tidy = upper.coalesce()
    return Bounds(tidy, tidy) if lower is upper else Bounds(lower.coalesce(), tidy)


def _cached(method: _F) -> _F:
    @wraps(method)
    def lookup(self: Operators, *args: Any) -> Any:
        key = (method, *args)
        if key not in self.results:
            self.results[key] = method(self, *args)
        return self.results[key]

    return lookup  # type: ignore[return-value]


class Operators:
    """Operators on Bounds, each result kept by the identity of its operands.

    Equal formulas give one Bounds object, so stages that are alike are worked out once.
    """

    def __init__(self) -> None:
        self.results: dict[tuple[Any, ...], Any] = {}

    @_cached
    def monotone(self, function: Callable[..., Any], *operands: Bounds | None) -> Bounds | None:
        """A function of isl maps that grows with each argument, and is empty when any is."""
        given = [operand for operand in operands if operand]
        if len(given) < len(operands):
            return None
        upper = function(*(operand.upper for operand in given))
        exact = all(operand.exact for operand in given)
        return between(upper if exact else function(*(operand.lower for operand in given)), upper)

    def union(self, a: Bounds | None, b: Bounds | None) -> Bounds | None:
        return self.monotone(_unite, a, b) if a and b and a is not b else a or b

    def intersection(self, a: Bounds | None, b: Bounds | None) -> Bounds | None:
        return self.monotone(_intersect, a, b)

    def compose(self, a: Bounds | None, b: Bounds | None) -> Bounds | None:
        return self.monotone(_compose, a, b)

    def inverse(self, a: Bounds | None) -> Bounds | None:
        return self.monotone(_reverse, a)

    @_cached
    def difference(self, a: Bounds | None, b: Bounds | None) -> Bounds | None:
        if not a or not b:
            return a
        upper = a.upper.subtract(b.lower)
        return between(upper if a.exact and b.exact else a.lower.subtract(b.upper), upper)

    @_cached
    def side(self, a: Bounds | None, upper: bool) -> Bounds | None:
        """One bound, as an exact relation."""
        if not a or a.exact:
            return a
        bound = a.upper if upper else a.lower
        return between(bound, bound)

    @_cached
    def within(self, a: Bounds, b: Bounds) -> bool:
        """Whether one exact relation lies in another."""
        return a is b or a.upper.is_subset(b.lower)

    @_cached
    def span(self, lower: Bounds | None, upper: Bounds | None) -> Bounds | None:
        """The bounds that two exact relations give."""
        if not upper or lower is upper:
            return upper
        return Bounds(lower.lower if lower else isl.Map.empty(upper.upper.get_space()), upper.upper)


def _unite(a: Any, b: Any) -> Any:
    return a.union(b)


def _intersect(a: Any, b: Any) -> Any:
    return a.intersect(b)


def _compose(a: Any, b: Any) -> Any:
    return a.apply_range(b).detect_equalities()


def _reverse(a: Any) -> Any:
    return a.reverse()
