"""A loop program at fixed sizes: its steps on their streams, and the cells that a finding is about."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import islice
from typing import Any

import islpy as isl

from ordain.algebra.rules import RuleOptions
from ordain.analyses.check import stream_rules
from ordain.analyses.pictures.excerpts import Excerpt, Point, time_of, touched
from ordain.analyses.pictures.footprints import clash, relations_of
from ordain.analyses.pictures.scenes import NEAR, REACH, WHOLE, Card, Footprint, Timeline, edges_of
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.engines.symbolic.witness import least
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.facts import UNIT
from ordain.model.program import Program
from ordain.model.program_facts import ProgramFacts
from ordain.model.terms import Var, conj, disj, lex_less, negate, xs, ys
from ordain.model.verdict import Element, Finding
from ordain.regions import Region

EFFORT = 10_000_000
"""isl's steps for one picture: a few seconds."""
_SAMPLE_SIZE = 3

Time = tuple[int, ...]


def timeline(program: Program, finding: Finding | None) -> Timeline:
    """The steps around a finding at its sizes, or else the first steps at some small sizes."""
    params = dict(finding.params) if finding else _sample_sizes(program)
    facts = ProgramFacts(program.specialise(params))
    evaluator, rules = Evaluator(facts), stream_rules(facts, RuleOptions())
    marked = points_of(facts, finding) if finding else []
    with evaluator.limited(EFFORT):
        times = _times(evaluator, facts)
        spans = _spans(times, [time_of(facts, *point) for point in marked])
        chosen = {}
        for space in facts.of_sort("instance"):
            time = time_of(facts, space, ys(space.rank))
            chosen[space] = disj(
                *(conj(negate(lex_less(time, a)), negate(lex_less(b, time))) for a, b in spans)
            )
        excerpt = Excerpt(evaluator, facts, chosen)
        issued = [time_of(facts, *point) for point in excerpt.points]
        gaps = [issued.index(start) for start, _ in spans if any(True for _ in _walk(times, start, -1))]
        gaps += [len(issued) for _, end in spans[-1:] if any(True for _ in _walk(times, end, 1))]
        return Timeline(
            [_step(facts, point, sure) for point, sure in zip(excerpt.points, excerpt.sure)],
            excerpt.sources(rules.builtin["hb"]),
            edges_of(excerpt.sources(rules.builtin["signals"])),
            [excerpt.position[point] for point in marked],
            gaps,
            params,
        )


def cells(program: Program, finding: Finding) -> Footprint | None:
    facts = ProgramFacts(program.specialise(finding.params))
    arrays = [s for s in facts.of_sort("cell") if finding.element and s.label == finding.element.buffer]
    if not arrays:
        return None
    evaluator, shape = Evaluator(facts), facts.program.array(arrays[0].label).shape
    with evaluator.limited(EFFORT):
        regions = [
            Region.from_isl(touched(evaluator, relations, point, arrays[0]))
            for relations, point in zip(relations_of(finding), points_of(facts, finding))
        ]
    return clash(finding, regions, Region.full([max(n, 0) if isinstance(n, int) else 0 for n in shape]))


def points_of(facts: ProgramFacts, finding: Finding) -> list[Point]:
    return [(facts.spaces[instance.number], instance.index) for instance in finding.instances]


def _sample_sizes(program: Program) -> Mapping[str, int]:
    evaluator = Evaluator(ProgramFacts(program))
    roomy = conj(
        *(terms.le(_SAMPLE_SIZE, Var(name)) for name in program.params if name not in dict(program.fixed))
    )
    for wish in (roomy, True):
        allowed, _ = evaluator.lowering.relation(conj(program.context, wish), UNIT.rank, UNIT.rank)
        if not allowed.is_empty():
            return dict(zip(program.params, least(allowed).params))
    raise UndecidedError("no sizes were found that the program allows")


def _step(facts: ProgramFacts, point: Point, sure: bool) -> Card:
    statement, event = facts.statement(point[0]), ""
    if statement.event:
        values = dict(zip(statement.variables, point[1]))
        index: Any = tuple(terms.show(terms.substitute(part, values)) for part in statement.event.index)
        event = str(Element(statement.event.array, index))
    return Card(facts.instance(*point), statement.kind, event, sure)


def _times(evaluator: Evaluator, facts: ProgramFacts) -> Any:
    """The isl set of the times at which something may be issued; None where there are no statements."""
    parts = []
    for space in facts.of_sort("instance"):
        time = time_of(facts, space, ys(space.rank))
        formula = conj(facts.context, space.domain, terms.all_equal(xs(len(time)), time))
        _, issued = evaluator.lowering.relation(formula, len(time), space.rank)
        parts.append(issued.domain().project_out_all_params())
    if not parts:
        raise UndecidedError("the program has no statements")
    return reduce(isl.Set.union, parts).coalesce()


def _walk(times: Any, start: Time | None, direction: int) -> Iterator[Time]:
    """The times after `start`, nearest first, or those before it. None starts at the very first."""
    rest = times if direction > 0 else times.neg()
    at = start and tuple(direction * x for x in start)
    while not (ahead := _after(rest, at) if at else rest).is_empty():
        at = least(isl.Map.from_range(ahead)).second
        yield tuple(direction * x for x in at)


def _after(times: Any, time: Time) -> Any:
    point = isl.Set.read_from_str(times.get_ctx(), f"{{ {list(time)} }}")
    return times.lex_gt_set(point).domain()


def _spans(times: Any, centres: Sequence[Time]) -> list[tuple[Time, Time]]:
    """The first and last time of each stretch to show."""
    first = list(islice(_walk(times, None, 1), WHOLE + 1))
    if len(first) <= WHOLE or not centres:
        return [(first[0], first[:WHOLE][-1])] if first else []

    def away(centre: Time, steps: int, direction: int) -> Time:
        return [centre, *islice(_walk(times, centre, direction), steps)][-1]

    early, late = min(centres), max(centres)
    start, end = away(early, REACH, -1), away(late, REACH, 1)
    if away(early, 2 * REACH, 1) >= late:
        return [(start, end)]
    return [(start, away(early, NEAR, 1)), (away(late, NEAR, -1), end)]
