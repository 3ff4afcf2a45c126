"""Dependences by the rules' own definitions, with their distances in the loops of a nest."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile
from typing import Any, NamedTuple

import islpy as isl

from ordain.algebra.rules import load_rules
from ordain.analyses.deps.results import Dependence, Dependences, Distance, LoopFreedom
from ordain.analyses.legal.nest import Nest, Path
from ordain.analyses.legal.verdicts import VOCABULARY
from ordain.engines.symbolic.bounds import Bounds
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.engines.symbolic.notation import named
from ordain.model import terms
from ordain.model.facts import Space
from ordain.model.schedule_facts import ScheduleFacts
from ordain.model.terms import Var, xs, ys

_SET = isl.dim_type.set
_KINDS = {"RAW": ("changes", "reads"), "WAR": ("reads", "changes"), "WAW": ("changes", "changes")}


class _Spread(NamedTuple):
    """The distances of some pairs in the loops around both, over all values of the parameters."""

    path: Path
    lower: Any
    upper: Any


def dependences(nest: Nest) -> Dependences:
    program = nest.program
    analysis = _Analysis(nest)
    with analysis.evaluator.limited():
        memory, value = (tuple(analysis.listed(prefix)) for prefix in ("", "value_"))
        every, stubborn = analysis.spreads("conflict"), analysis.spreads("conflict \\ same_reduction")
        sure = not program.gaps
        loops = tuple(_freedom(nest, path, every, stubborn, sure) for path in nest.loops())
        bands = tuple(tuple(_name(nest, path) for path in band) for band in _bands(nest, every) if sure)
    reason = "; ".join(program.gaps) or None
    return Dependences(memory, value, loops, bands, reason, program.assumptions, program.file, program.name)


class _Analysis:
    def __init__(self, nest: Nest) -> None:
        self.nest = nest
        self.rows = {row.number: row for row in nest.rows}
        facts = ScheduleFacts(nest.program, nest.schedule, reductions=True)
        self.evaluator = Evaluator(facts)
        self.rules = load_rules(["dependences.rules"], VOCABULARY.naming(facts))

    def listed(self, prefix: str) -> Iterator[Dependence]:
        for kind in _KINDS:
            for source, target, bounds in self.evaluator.blocks(self.rules.expression(prefix + kind.lower())):
                if prefix and self.nest.program.gaps:  # what was not modelled may write in between
                    bounds = Bounds(isl.Map.empty(bounds.upper.get_space()), bounds.upper)
                spread = self._spread(source, target, bounds)
                relation, certain = (self._text(b, source, target) for b in (bounds.upper, bounds.lower))
                yield Dependence(
                    kind,
                    source.name,
                    target.name,
                    (source.line, target.line),
                    tuple(self._buffers(kind, source, target, bounds)),
                    tuple(dim.name for dim in self.rows[target.number].dims[: len(spread.path)]),
                    tuple(_vectors(spread.upper)),
                    relation,
                    certain,
                    bounds.exact or bounds.upper.is_subset(bounds.lower),
                )

    def spreads(self, text: str) -> list[_Spread]:
        return [self._spread(*block) for block in self.evaluator.blocks(self.rules.expression(text))]

    def _text(self, relation: Any, source: Space, target: Space) -> str:
        return str(named(relation.detect_equalities().remove_redundancies().coalesce(), source, target))

    def _buffers(self, kind: str, source: Space, target: Space, pairs: Bounds) -> Iterator[str]:
        evaluator = self.evaluator
        first, second = map(self.rules.expression, _KINDS[kind])
        for cells in sorted(evaluator.support.targets(first, source)):
            a, b = evaluator.block(first, source, cells), evaluator.block(second, target, cells)
            if a and b and not a.upper.apply_range(b.upper.reverse()).is_disjoint(pairs.upper):
                yield cells.label

    def _spread(self, source: Space, target: Space, pairs: Bounds) -> _Spread:
        a, b = self.rows[source.number], self.rows[target.number]
        around = zip(a.positions[:-1], b.positions[:-1])
        path = tuple(position for position, _ in takewhile(lambda pair: pair[0] == pair[1], around))
        x, y = xs(source.rank), ys(target.rank)
        gaps = tuple(Var(f"gap.{depth}") for depth in range(len(path)))
        first, second = dict(zip(source.dims, x)), dict(zip(target.dims, y))
        differences = [
            terms.sub(terms.substitute(late.term, second), terms.substitute(early.term, first))
            for early, late, _ in zip(a.dims, b.dims, path)
        ]
        measures = self.evaluator.lowering.points(terms.all_equal(gaps, differences), x + y + gaps)
        both = []
        for relation, measure in zip((pairs.lower, pairs.upper), measures):
            points = relation.wrap().flatten().add_dims(_SET, len(gaps)).intersect(measure)
            points = points.project_out(_SET, 0, len(x + y))
            both.append(points.project_out(isl.dim_type.param, 0, points.dim(isl.dim_type.param)).coalesce())
        return _Spread(path, *both)


def _tied(distances: Any, depth: int) -> Any:
    """Those that no loop above a depth carries."""
    for outer in range(depth):
        distances = distances.fix_val(_SET, outer, 0)
    return distances


def _signed(distances: Any, depth: int, sign: int) -> Any:
    bound = isl.Set.lower_bound_val if sign > 0 else isl.Set.upper_bound_val
    return bound(distances, _SET, depth, isl.Val.int_from_si(distances.get_ctx(), sign))


def _vectors(distances: Any) -> Iterator[tuple[Distance, ...]]:
    rank = distances.dim(_SET)
    parts = [_signed(_tied(distances, depth), depth, sign) for depth in range(rank) for sign in (1, -1)]
    for part in (*parts, _tied(distances, rank)):
        if not part.is_empty():
            yield tuple(_summary(part, depth) for depth in range(rank))


def _summary(distances: Any, depth: int) -> Distance:
    low, high = distances.dim_min_val(depth), distances.dim_max_val(depth)
    if low.eq(high):
        return low.to_python()
    if low.is_nonneg():
        return "+" if low.is_pos() else "0+"
    return "-" if high.is_neg() else "0-" if high.is_zero() else "*"


def _within(spreads: list[_Spread], path: Path) -> list[_Spread]:
    return [spread for spread in spreads if spread.path[: len(path)] == path]


def _carries(distances: Any, depth: int) -> bool:
    return any(not _signed(_tied(distances, depth), depth, sign).is_empty() for sign in (1, -1))


def _name(nest: Nest, path: Path) -> str:
    return nest.names(path)[0]


def _freedom(
    nest: Nest, path: Path, every: list[_Spread], stubborn: list[_Spread], sure: bool
) -> LoopFreedom:
    depth, rows, program = len(path) - 1, nest.inside(path), nest.program
    may = any(_carries(spread.upper, depth) for spread in _within(every, path))
    must = any(_carries(spread.lower, depth) for spread in _within(every, path))
    reduction = sure and may and not any(_carries(spread.upper, depth) for spread in _within(stubborn, path))
    first = program.statements[rows[0].number]
    line = next((loop.line for loop in first.loops if loop.variable == rows[0].dims[depth].name), first.line)
    statements = tuple(program.tuple_names[row.number] for row in rows)
    parallel = False if must else True if sure and not may else None
    return LoopFreedom(_name(nest, path), line, depth, statements, parallel, reduction)


def _bands(nest: Nest, spreads: list[_Spread]) -> Iterator[list[Path]]:
    """Loops are permutable where no pair that the loops outside them leave tied goes backwards in any."""
    last: Path = ()
    for top in (loops := nest.loops()):
        rows, depth = nest.inside(top), len(top) - 1
        open_pairs = [_tied(spread.upper, depth) for spread in _within(spreads, top)]
        band: list[Path] = []
        for inner in range(depth, len(rows[0].dims)):
            path = rows[0].positions[: inner + 1]
            if len(nest.inside(path)) < len(rows) or not all(
                _signed(d, inner, -1).is_empty() for d in open_pairs
            ):
                break
            band += [path] * (path in loops)
        if len(band) > 1 and band[-1] != last:
            last = band[-1]
            yield band
