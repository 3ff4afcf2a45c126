"""Comparing stages in their transformed coordinates."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import islpy as isl

from ordain.engines.symbolic.notation import in_words
from ordain.engines.symbolic.witness import least
from ordain.model import isl_limits
from ordain.model.stages import DomainMatch, StageData

_PARAM, _IN, _OUT = isl.dim_type.param, isl.dim_type.in_, isl.dim_type.out


class Placement:
    """Where each stage's instances lie in a nest of its own. Tuple names play no part."""

    def __init__(self, stages: Sequence[StageData], context: str, library: Any = None) -> None:
        library = library or isl_limits.context()
        self.stages = stages
        self.context = isl.Set.read_from_str(library, context)
        self.points = []
        for stage in stages:
            transform = isl.Map.read_from_str(library, stage.transform)
            placed = transform.intersect_domain(isl.Set.read_from_str(library, stage.domain))
            self.points.append(self.bare(placed))

    def bare(self, relation: Any) -> Any:
        """A map without tuple names, over the context's parameters and within the context."""
        relation = relation.flatten().reset_tuple_id(_IN).reset_tuple_id(_OUT)
        return relation.align_params(self.context.get_space()).intersect_params(self.context)

    def classes(self) -> tuple[int, ...]:
        firsts: list[int] = []
        for number in range(len(self.stages)):
            firsts.append(
                next((first for first in dict.fromkeys(firsts) if self._always(first, number)), number)
            )
        return tuple(firsts)

    def _always(self, a: int, b: int) -> bool:
        first, second = self.points[a].range(), self.points[b].range()
        exact = self.stages[a].exact and self.stages[b].exact
        return a == b or (exact and first.get_space().is_equal(second.get_space()) and first.is_equal(second))

    def match(self, a: int, b: int) -> DomainMatch:
        if a != b and not (self.stages[a].exact and self.stages[b].exact):
            return DomainMatch(False, None, "")
        first, second = self.points[a].range(), self.points[b].range()
        if not first.get_space().is_equal(second.get_space()):
            return DomainMatch(False, str(isl.Set.empty(self.context.get_space())), "")
        differ = first.subtract(second).union(second.subtract(first)).params()
        equal = self.context.subtract(differ).coalesce()
        words = "" if equal.is_empty() else in_words(equal, self.context, self._params())
        return DomainMatch(differ.is_empty(), str(equal), words)

    def _params(self) -> list[str]:
        return [self.context.get_dim_name(_PARAM, k) for k in range(self.context.dim(_PARAM))]

    def too_early(self, a: int, b: int, dependence: Any, parallel: Iterable[int] = ()) -> str | None:
        """The least pair of a dependence that one nest for both stages would run the wrong way round.

        The nest goes through its points in order, and at each through the stages in theirs. Points that
        first differ at one of the `parallel` loops have no order.
        """
        first, second = self.points[a], self.points[b]
        if first.dim(_OUT) != second.dim(_OUT):
            return None  # they have no nest in common
        late = first.lex_gt_map(second) if a < b else first.lex_ge_map(second)
        for axis in parallel:
            beside = isl.Map.universe(first.get_space().range().map_from_set()).order_lt(
                _IN, axis, _OUT, axis
            )
            for outer in range(axis):
                beside = beside.equate(_IN, outer, _OUT, outer)
            late = late.union(first.apply_range(beside).apply_range(second.reverse()))
        if (broken := self.bare(dependence).intersect(late)).is_empty():
            return None
        witness = least(broken)
        sizes = ", ".join(f"{name}={value}" for name, value in zip(self._params(), witness.params))
        source, target = (
            f"{self.stages[k].name}{list(at)}" for k, at in ((a, witness.first), (b, witness.second))
        )
        return f"{target} needs {source} first{f', at {sizes}' * bool(sizes)}"

    def within_one_pass(self, a: int, b: int, dependence: Any, shared: int) -> bool:
        """Whether some of a dependence is not kept by the outer `shared` loops alone."""
        first, second = (
            self.points[k].project_out(_OUT, shared, self.points[k].dim(_OUT) - shared) for k in (a, b)
        )
        return not self.bare(dependence).is_subset(first.lex_lt_map(second))
