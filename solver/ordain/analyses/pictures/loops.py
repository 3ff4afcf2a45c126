"""The iterations around a finding, with the order that they run in and their dependences."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ordain.algebra.expr import LISTED_BEFORE
from ordain.algebra.rules import RuleOptions
from ordain.analyses.check import stream_rules
from ordain.analyses.legal.verdicts import NEW_ORDER, legal_rules
from ordain.analyses.pictures.excerpts import Excerpt, Point
from ordain.analyses.pictures.programs import EFFORT, points_of
from ordain.analyses.pictures.scenes import Dot, Edge, Grid, Iterations, Order, edges_of
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.model import terms
from ordain.model.errors import InputError, UndecidedError
from ordain.model.facts import Space
from ordain.model.program import Program
from ordain.model.program_facts import ProgramFacts
from ordain.model.schedule import NewSchedule
from ordain.model.schedule_facts import ScheduleFacts
from ordain.model.terms import Formula, conj, disj, ys
from ordain.model.verdict import Finding

_ROOMY_SIZE = 6
_REACH = 3


class _Plane(NamedTuple):
    """The instances near `centre` that differ from it on two axes at most."""

    space: Space
    centre: tuple[int, ...]
    axes: tuple[int, ...]

    def formula(self, index: Sequence[terms.Term]) -> Formula:
        reach = [_REACH * (k in self.axes) for k in range(len(index))]
        return conj(
            *(conj(terms.le(c - r, x), terms.le(x, c + r)) for x, c, r in zip(index, self.centre, reach))
        )

    def holds(self, point: Point) -> bool:
        return point[0] is self.space and bool(self.formula(point[1]))

    def grid(self) -> Grid:
        names = self.space.dims
        fixed = ", ".join(f"{names[k]}={x}" for k, x in enumerate(self.centre) if k not in self.axes)
        down, across = ["", "", *(names[k] for k in self.axes)][-2:]
        return Grid(f"{self.space.label} at {fixed}" if fixed else self.space.label, (down, across))


def iterations(program: Program, schedule: NewSchedule | None, finding: Finding) -> Iterations:
    """The least sizes make a poor picture, so larger ones are used where the same pair breaks the rule."""
    fixed = dict(program.fixed)
    roomy = {name: fixed.get(name, max(value, _ROOMY_SIZE)) for name, value in finding.params.items()}
    # A verdict does not say whether reductions may be reordered. What is broken if they may is broken anyway.
    for params in (roomy, finding.params):
        for reductions in (True, False) if schedule else (False,):
            with suppress(InputError):
                scene, again = _drawn(program, schedule, finding, params, reductions)
                if scene and (again or (params is finding.params and not reductions)):
                    return scene
    raise UndecidedError("the instances of the finding were not found again")


def _drawn(
    program: Program,
    schedule: NewSchedule | None,
    finding: Finding,
    params: Mapping[str, int],
    reductions: bool,
) -> tuple[Iterations | None, bool]:
    """The scene, and whether the finding's pair breaks its rule in it."""
    program = program.specialise(params)
    if schedule:
        runs = tuple(tuple(run.substitute(params) for run in each) for each in schedule.runs)
        facts: ProgramFacts = ScheduleFacts(program, replace(schedule, runs=runs), reductions)
        rules = legal_rules(program)
    else:
        rules = stream_rules(facts := ProgramFacts(program), RuleOptions())
    evaluator, parties = Evaluator(facts), points_of(facts, finding)
    planes = _planes(parties)
    chosen = {s: disj(*(p.formula(ys(s.rank)) for p in planes if p.space is s)) for s, _ in parties}
    with evaluator.limited(EFFORT):
        excerpt = Excerpt(evaluator, facts, chosen)
        if not all(point in excerpt.position for point in parties):
            return None, False
        marked = [excerpt.position[point] for point in parties]
        wanted, broken = set(), set()
        for rule in rules.rules:
            paired = rule.expr.op == "difference" and rule.expr.source == rule.expr.target == "instance"
            if paired and (rule.name, rule.kind) == (finding.rule, finding.kind):
                wanted.update(edges_of(excerpt.sources(rule.expr.args[0])))
                broken.update(edges_of(excerpt.sources(rule.expr)))
        own = [(marked[0], marked[1])] if len(marked) == 2 else []
        kept, faults = _nearest(wanted - broken), sorted({*_nearest(broken), *own})
        if schedule:
            # Nothing contradicts the order of an instance that never runs: it even comes before itself.
            new = excerpt.sources(NEW_ORDER)
            lost = sum(mask & 1 << k for k, mask in enumerate(new))
            new = [0 if lost >> k & 1 else mask & ~lost for k, mask in enumerate(new)]
            orders = [
                Order("as written", excerpt.sources(LISTED_BEFORE), kept + faults, []),
                Order("new order", new, kept, faults, lost),
            ]
        else:
            orders = [Order("as it runs", excerpt.sources(rules.builtin["hb"]), kept, faults)]
    dots = []
    for point in excerpt.points:
        k = next(k for k, plane in enumerate(planes) if plane.holds(point))
        dots.append(
            Dot(facts.instance(*point), k, *[0, 0, *(point[1][axis] for axis in planes[k].axes)][-2:])
        )
    return Iterations([plane.grid() for plane in planes], dots, orders, marked, params), bool(
        broken.intersection(own)
    )


def _planes(parties: Sequence[Point]) -> list[_Plane]:
    """A plane through each instance, or one through both. It takes the axes on which they differ."""
    apart = {k for k, values in enumerate(zip(*(index for _, index in parties))) if len(set(values)) > 1}
    planes: list[_Plane] = []
    for space, index in parties:
        if not any(plane.holds((space, index)) for plane in planes):
            axes = sorted(range(space.rank), key=lambda k: k not in apart)[:2]
            planes.append(_Plane(space, index, tuple(sorted(axes))))
    return planes


def _nearest(edges: set[Edge]) -> list[Edge]:
    """Of the edges into each instance, the one from the latest source."""
    return list({target: (source, target) for source, target in sorted(edges)}.values())
