"""The smallest sizes at which running the two versions shows different results."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

import islpy as isl

from ordain.analyses.equivalence.dataflow import Graph
from ordain.analyses.equivalence.definitions import Definitions
from ordain.analyses.equivalence.instances import Budget, compiled
from ordain.analyses.equivalence.probes import Probe
from ordain.analyses.equivalence.runs import Cell, Pool, Runner, Starts, Write
from ordain.analyses.equivalence.samples import TRIALS, Sample, contrasted, may_trap, reachable
from ordain.engines.symbolic.witness import smallest
from ordain.model.errors import UndecidedError
from ordain.model.isl_terms import formula_of
from ordain.model.program import Program
from ordain.model.terms import Var
from ordain.model.verdict import Element, Finding, Instance

Sizes = tuple[int, ...]
RULE = "different_result"

_SET, _PARAM = isl.dim_type.set, isl.dim_type.param
_MAX_LISTED = 2000
"""Smaller sizes are run one by one if there are no more than these."""
_FEW = 200
"""With fewer values than this, each kind of input is tried four times."""
_REGROUPED = "they differ only by rounding; --reductions lets sums and products be regrouped"


class Difference(NamedTuple):
    sizes: Sizes
    pool: Pool
    cell: Cell
    values: tuple[int, int]
    writes: tuple[Write | None, Write | None]


class Search:
    """`allowed` is the isl set of sizes that a witness may have. `exact` overlooks rounding."""

    def __init__(
        self,
        versions: tuple[Definitions, Definitions],
        params: Sequence[str],
        allowed: Any,
        results: Collection[str],
        preset: Collection[str],
        exact: bool,
    ) -> None:
        self._versions, self._params, self._results = versions, params, results
        self._starts, self._exact = Starts(versions, params, preset), exact
        self._points = isl.Set.from_params(allowed).move_dims(_SET, 0, _PARAM, 0, len(params))
        self._allows = compiled(formula_of(self._points, list(map(Var, params)), ()), params)
        self._found: dict[Sizes, Difference | None] = {}
        self._doubtful: set[Sizes] = set()
        """Sizes at which the expressions differ, though no input showed it."""
        self.budget = Budget(0)
        self.obstacle = ""
        """Why some run could not be made."""

    @cached_property
    def _runners(self) -> list[Runner]:
        return [Runner(version, self._params, self._starts) for version in self._versions]

    @property
    def failure(self) -> str:
        """Why there is no witness."""
        return (
            "no input was found on which the results differ"
            if self._found or not self.obstacle
            else self.obstacle
        )

    def at(self, sizes: Sizes) -> Difference | None:
        if sizes not in self._found and self._allows(sizes):
            try:
                self._found[sizes] = self._compared(sizes)
            except UndecidedError as error:
                self.obstacle = self.obstacle or str(error)
        return self._found.get(sizes)

    def first(self, candidates: Iterable[Sizes], steps: int) -> Difference | None:
        self.budget = Budget(steps)
        return next(filter(None, map(self.at, candidates)), None)

    def probed(
        self, graphs: Sequence[Graph], sizes: Sizes, suspects: Iterable[Cell], steps: int
    ) -> Difference | None:
        """A difference in one of a few cells, at sizes that take too long to run."""
        if sizes in self._found or not self._allows(sizes):
            return None
        probes, budget = [Probe(graph, self._starts) for graph in graphs], Budget(steps)
        lists = [list(probe.cells(name, sizes)) for name in sorted(self._results) for probe in probes]
        cells = chain(
            (cell for cell in suspects if cell[0] in self._results), filter(None, chain(*zip_longest(*lists)))
        )
        for cell in dict.fromkeys(cells):
            pool, rank = Pool(), len(cell[1])
            (first, old), (second, new) = (
                probe.last(graph.result(cell[0], rank), sizes, cell, pool, budget)
                for probe, graph in zip(probes, graphs)
            )
            if first != second and _unlike(pool, {cell: (first, second)}, self._exact, budget):
                self._found[sizes] = Difference(sizes, pool, cell, (first, second), (old, new))
                break
        return self._found.get(sizes)

    def near(self, scales: Iterable[int]) -> Iterator[Sizes]:
        """Sizes that are all about alike, and those of which only one is large."""
        count = len(self._params)
        for scale in scales if not self._points.is_empty() else ():
            alone = [[scale if k == axis else 3 for k in range(count)] for axis in range(count)]
            for goal in (*alone * (scale > 5), [scale] * count, [scale + k for k in range(count)]):
                yield self._nearest(tuple(goal))

    def least(
        self, found: Difference, steps: int, below: Callable[[int], Sizes | bool]
    ) -> tuple[Difference, bool]:
        """The smallest difference, and whether it is sure to be.

        `below(n)` is True if the results are equal at all sizes that sum to less than n, and may else
        give some at which to look.
        """
        self.budget = Budget(steps)
        while True:
            found = self._shrunk(found)
            smaller = list(islice(self._in_order(_rank(found.sizes)), _MAX_LISTED + 1))
            if len(smaller) <= _MAX_LISTED:
                for sizes in smaller:
                    if better := self.at(sizes):
                        found = better
                        break
                settled = self._found.keys() - self._doubtful
                if all(sizes in settled for sizes in smaller if _rank(sizes) < _rank(found.sizes)):
                    return found, True
            hint = below(_rank(found.sizes)[0])
            if isinstance(hint, bool) or not (better := self.at(hint)):
                return found, hint is True
            found = better

    def finding(self, found: Difference) -> Finding:
        element, programs = Element(*found.cell), [version.program for version in self._versions]
        old, new, in_part = contrasted(found.pool, *found.values)
        verb = "is computed from" if in_part else "ends as"
        message = f"{element} {verb} `{old}` in the old version and `{new}` in the new one"
        instances = tuple(_instance(p, write) for p, write in zip(programs, found.writes) if write)
        regrouped = not self._exact and not _unlike(
            found.pool, {found.cell: found.values}, True, Budget(10**6)
        )
        params = dict(zip(self._params, found.sizes))
        return Finding(
            RULE,
            instances,
            message,
            None,
            element,
            params,
            suggestion=_REGROUPED * regrouped or None,
            wanted=old,
            found=new,
        )

    def _compared(self, sizes: Sizes) -> Difference | None:
        self.budget.spend(20)
        pool = Pool()
        memories = [runner.run(sizes, pool, self.budget) for runner in self._runners]
        writes, pairs = {}, {}
        for cell in sorted({cell for memory in memories for cell in memory if cell[0] in self._results}):
            old, new = writes[cell] = [
                memory.get(cell) if version.is_outer(cell[0]) else None
                for memory, version in zip(memories, self._versions)
            ]
            if not old and not new:
                continue
            first, second = (
                write.value if write else runner.outer(cell)
                for write, runner in zip((old, new), self._runners)
            )
            if first != second:
                pairs[cell] = first, second
        divides = pairs and any(map(may_trap, pool.values))
        defined = [write.value for write in memories[0].values()] if divides else []
        at = _unlike(pool, pairs, self._exact, self.budget, defined) if pairs else None
        self._doubtful |= {sizes} if pairs and not at else set()
        return at and Difference(sizes, pool, at, pairs[at], (writes[at][0], writes[at][1]))

    def _nearest(self, goal: Sizes) -> Sizes:
        if self._allows(goal):
            return goal
        names = [f"v{k}" for k in range(len(goal))]
        moved = ", ".join(f"{name} - {number}" for name, number in zip(names, goal))
        shift = isl.Map.read_from_str(self._points.get_ctx(), f"{{ [{', '.join(names)}] -> [{moved}] }}")
        return tuple(map(sum, zip(goal, smallest(self._points.apply(shift)))))

    def _shrunk(self, found: Difference) -> Difference:
        """Lessens one size at a time, trying the small values first and then halving."""
        before = None
        while before != (before := found.sizes):
            for axis in range(len(before)):
                sizes, low = found.sizes, 0
                while low < (high := found.sizes[axis]):
                    trial = low if low < 10 else (low + high) // 2
                    better = self.at((*sizes[:axis], trial, *sizes[axis + 1 :]))
                    found, low = (better, low) if better else (found, trial + 1)
        return found

    def _in_order(self, limit: tuple[Any, ...]) -> Iterator[Sizes]:
        """The allowed sizes that rank below a limit. Where there are too many to list, any will do."""
        ball = self._points
        for axis in range(len(self._params)):
            ball = ball.lower_bound_val(_SET, axis, -limit[0]).upper_bound_val(_SET, axis, limit[0])
        pieces = [isl.Set.from_basic_set(piece) for piece in ball.get_basic_sets() if not piece.is_empty()]
        spans = [
            range(
                min(p.dim_min_val(k).to_python() for p in pieces),
                max(p.dim_max_val(k).to_python() for p in pieces) + 1,
            )
            for k in range(len(self._params))
        ]
        found = list(islice(_within(spans, limit[0]), 5 * _MAX_LISTED + 1))
        if len(found) > 5 * _MAX_LISTED:
            return iter(found)
        return iter(sorted((s for s in found if _rank(s) < limit and self._allows(s)), key=_rank))


def _within(spans: Sequence[range], total: int) -> Iterator[Sizes]:
    """The points of a box whose absolute values sum to at most a total."""
    if not spans:
        yield ()
        return
    room = total - sum(max(0, span.start, 1 - span.stop) for span in spans[1:])
    for value in range(max(spans[0].start, -room), min(spans[0].stop, room + 1)):
        yield from ((value, *rest) for rest in _within(spans[1:], total - abs(value)))


def _rank(sizes: Sizes) -> tuple[Any, ...]:
    return sum(map(abs, sizes)), [(abs(size), -size) for size in sizes]


def _unlike(
    pool: Pool, pairs: dict[Cell, tuple[int, int]], exact: bool, budget: Budget, defined: Sequence[int] = ()
) -> Cell | None:
    """The first cell whose two values differ on some input, on which none of the `defined` values traps."""
    needed = reachable(pool, chain(*pairs.values(), defined))
    with suppress(UndecidedError):
        for trial in range(len(TRIALS) * (4 if len(needed) < _FEW else 1)):
            budget.spend(len(needed) * bool(trial))
            sample = Sample(pool, needed, trial, exact)
            if not sample.trapped.isdisjoint(defined):
                continue
            cells = [cell for cell, values in pairs.items() if sample.differ(*values)]
            if cells and exact:  # a cast may round just as the other version's operators do
                sample = Sample(pool, needed, trial, False)
                cells = [cell for cell in cells if sample.differ(*pairs[cell])]
            if cells:
                return cells[0]
    return None


def _instance(program: Program, write: Write) -> Instance:
    s = program.statements[write.statement]
    source = "".join(program.source.split("\n")[s.line - 1 : s.line])
    return Instance(s.name, s.line, write.instance, s.variables, "host", program.file, source, calls=s.calls)
