"""Stage models, from a program's statements or from stages that are given in isl notation."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import islpy as isl

from ordain.algebra.rules import load_rules
from ordain.algebra.vocabulary import STEPS
from ordain.analyses.groups.domains import Placement
from ordain.analyses.legal.nest import Nest
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.engines.symbolic.notation import named
from ordain.model import isl_limits, terms
from ordain.model.digraph import adjacency, topological
from ordain.model.errors import InputError, Position, nearest
from ordain.model.facts import UNIT
from ordain.model.isl_terms import parse_isl
from ordain.model.program_facts import ProgramFacts
from ordain.model.stages import Pair, StageData, StageModel
from ordain.readers.schedule import maps_of

_IN, _OUT = isl.dim_type.in_, isl.dim_type.out
_BY_NAME = "an input that is only named is taken to be used at the point where it is computed, or later"


def from_nest(nest: Nest) -> StageModel:
    """Each statement is a stage, transformed into the loops that are around it."""
    program, facts = nest.program, ProgramFacts(nest.program)
    evaluator, rules = Evaluator(facts), load_rules(["memory.rules"], STEPS.naming(facts))
    place = {row.number: position for position, row in enumerate(nest.rows)}
    stages = []
    with evaluator.limited():
        for row in nest.rows:
            space, statement = facts.spaces[row.number], program.statements[row.number]
            own = dict(zip(statement.variables, terms.xs(space.rank)))
            loops = [terms.substitute(dim.term, own) for dim in row.dims]
            moved = evaluator.lowering.relation(
                terms.all_equal(terms.ys(len(loops)), loops), space.rank, len(loops)
            )
            lower, upper = evaluator.lowering.relation(terms.conj(facts.context, space.domain), 0, space.rank)
            transform = moved[1].set_tuple_name(_IN, space.name)
            exact = lower is upper and moved[0] is moved[1]
            stages.append(
                StageData(space.name, str(named(upper, UNIT, space)), str(transform), statement.line, exact)
            )

        def pairs(expression: str) -> dict[Pair, Any]:
            blocks = evaluator.blocks(rules.expression(expression))
            return {(place[a.number], place[b.number]): bounds for a, b, bounds in blocks if a is not b}

        links, dependences = pairs("raw | controls"), pairs("conflict | controls")
        context = str(evaluator.lowering.points(facts.context, ())[1].params())
        placement = Placement(stages, context, evaluator.context)
        shared = _shared_loops(nest)
        reordered = {}
        for (a, b), bounds in dependences.items():
            parallel = [
                k for end in (a, b) for k, dim in enumerate(nest.rows[end].dims) if dim.mark and k >= shared
            ]
            if case := placement.too_early(a, b, bounds.lower, parallel):
                reordered[a, b] = case
            elif placement.too_early(a, b, bounds.upper, parallel):
                reordered[a, b] = "that cannot be ruled out, as what they touch is not known exactly"
        depends = (
            ends
            for ends, bounds in dependences.items()
            if placement.within_one_pass(*ends, bounds.upper, shared)
        )
        return StageModel(
            tuple(stages), context, tuple(sorted(links)), frozenset(depends), reordered, placement.classes(),
            program.name, program.file, program.assumptions, program.gaps,
        )  # fmt: skip


def _shared_loops(nest: Nest) -> int:
    """How many loops are around every statement. They stay around every group."""
    depth = 0
    while nest.rows and all(
        len(r.dims) > depth and r.within(nest.rows[0].positions[: depth + 1]) for r in nest.rows
    ):
        depth += 1
    return depth


@dataclass(frozen=True)
class Described:
    """A stage whose isl notation has been checked."""

    data: StageData
    inputs: tuple[str, ...]
    reads: tuple[str, ...]
    """Maps from its instances to those of its inputs, for the inputs that say which they use."""


def describe(name: str | None, domain: str, transform: str | None, inputs: Iterable[str]) -> Described:
    where = Position(f"stage {name}" if name else "a stage")
    points = _single(parse_isl(domain, where), isl.UnionSet, "its domain must be one set", where)
    name = name or points.get_tuple_name()
    if not name:
        raise InputError("give it a name, or name the tuple of its domain, as in { blur[i] : ... }", where)
    where, params = Position(f"stage {name}"), list(points.get_var_names(isl.dim_type.param))
    rank = points.dim(isl.dim_type.set)

    def from_points(relation: Any, what: str) -> Any:
        if relation.dim(_IN) != rank:
            raise InputError(
                f"{what} starts from {relation.dim(_IN)} coordinates, but its domain has {rank}", where
            )
        return relation.flatten_domain().set_tuple_name(_IN, _own_name(points))

    points = points.flatten().set_tuple_name(_own_name(points))
    moved = points.identity()
    if transform is not None:
        moved = _single(
            parse_isl(transform, where, params), isl.UnionMap, "its transform must be one map", where
        )
        placed = (moved := from_points(moved, "its transform")).intersect_domain(points)
        if not placed.is_single_valued() or not points.is_subset(placed.domain()):
            raise InputError("its transform must take each point of its domain to exactly one", where)
    names, reads = [], []
    for text in inputs:
        if "{" not in text:
            names.append(text)
            continue
        relation = parse_isl(text, where, params)
        if not isinstance(relation, isl.UnionMap) or not all(
            m.has_tuple_name(_OUT) for m in maps_of(relation)
        ):
            raise InputError(
                "an input is a name, or a map to a named tuple, as in { [i] -> blur[i + 1] }", where
            )
        reads += [str(from_points(part, "an input")) for part in maps_of(relation)]
    return Described(StageData(name, str(points), str(moved)), tuple(names), tuple(reads))


def _own_name(points: Any) -> str:
    return points.get_tuple_name() or "S"


def _single(value: Any, kind: Any, message: str, where: Position) -> Any:
    parts: list[Any] = []
    if isinstance(value, kind):
        (value.foreach_set if kind is isl.UnionSet else value.foreach_map)(parts.append)
    if len(parts) != 1 or (kind is isl.UnionSet and parts[0].is_params()):
        raise InputError(f"{message}, and not an empty one", where)
    return parts[0]


def from_stages(
    given: Sequence[Described], extra: Iterable[tuple[str, str]], context: str | None
) -> StageModel:
    """Inputs that are not stages, and links from a stage to itself, are left out."""
    numbers: dict[str, int] = {}
    for number, stage in enumerate(given):
        if numbers.setdefault(stage.data.name, number) != number:
            raise InputError(f"two stages are called {stage.data.name!r}")
    library = isl_limits.context()
    domains = [isl.Set.read_from_str(library, stage.data.domain) for stage in given]
    tuples = [domain.get_tuple_name() for domain in domains]
    aliases = {name: number for number, name in enumerate(tuples) if tuples.count(name) == 1} | numbers
    inputs = [(name, b) for b, stage in enumerate(given) for name in stage.inputs]
    inputs += [(name, _number(consumer, numbers)) for name, consumer in extra]
    by_name = {(numbers[name], b) for name, b in inputs if name in numbers}
    uses: dict[Pair, list[Any]] = {}
    for b, stage in enumerate(given):
        for read in (isl.Map.read_from_str(library, text) for text in stage.reads):
            if (a := aliases.get(read.get_tuple_name(_OUT), b)) != b:
                if read.dim(_OUT) != domains[a].dim(isl.dim_type.set):
                    raise InputError(
                        f"its input {given[a].data.name} has another number of coordinates",
                        Position(f"stage {stage.data.name}"),
                    )
                uses.setdefault((a, b), []).append(read.reverse())
    links = {(a, b) for a, b in by_name | uses.keys() if a != b}
    order = topological(adjacency(len(given), links))
    order += [number for number in range(len(given)) if number not in set(order)]
    place = {number: position for position, number in enumerate(order)}

    texts = [text for stage in given for text in (stage.data.transform, *stage.reads)]
    spaces = [
        part.get_space().params() for part in (*domains, *(isl.Map.read_from_str(library, t) for t in texts))
    ]
    known = reduce(isl.Set.intersect, map(isl.Set.universe, spaces), isl.Set.read_from_str(library, "{ : }"))
    if context is not None:
        known = known.intersect(isl.Set.read_from_str(library, _condition(context, known)))
    stages = tuple(given[number].data for number in order)
    placement = Placement(stages, str(known), library)
    reordered = {}
    for (a, b), parts in uses.items():
        dependence = reduce(isl.Map.union, map(placement.bare, parts))
        if case := placement.too_early(place[a], place[b], dependence):
            reordered[place[a], place[b]] = case
    pairs = tuple(sorted((place[a], place[b]) for a, b in links))
    assumptions = (_BY_NAME,) * bool(links - uses.keys())
    return StageModel(
        stages, str(known), pairs, frozenset(pairs), reordered, placement.classes(), assumptions=assumptions
    )


def _condition(text: str, known: Any) -> str:
    where = Position("the context")
    value = parse_isl(text, where, list(known.get_var_names(isl.dim_type.param)))
    if not isinstance(value, isl.UnionSet) or not value.is_params() or value.is_empty():
        raise InputError(
            "expected a condition that some parameters satisfy, as in [N] -> { : N >= 1 }", where
        )
    return str(value.params())


def _number(name: str, numbers: Mapping[str, int]) -> int:
    if name not in numbers:
        raise InputError(f"there is no stage {name!r}{nearest(name, numbers)}")
    return numbers[name]
