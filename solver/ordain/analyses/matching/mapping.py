"""Pairing the instances of two versions.

Instances pair where their signatures are equal. Where that leaves a choice, as between the steps of a
time loop, a few pairings are tried and one that is one to one is kept. Any such pairing is good for a
proof. For a refutation it must also keep the order of equal instances, which then leaves no other.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from itertools import combinations, product
from typing import Any

import islpy as isl

from ordain.analyses.matching.signatures import Signature, signatures
from ordain.engines.symbolic.lowering import Lowering
from ordain.model import isl_limits, terms
from ordain.model.isl_terms import formula_of
from ordain.model.linear import slope
from ordain.model.names import isl_names
from ordain.model.program import Program, Statement
from ordain.model.terms import Formula, Var, xs, ys

_IN, _OUT = isl.dim_type.in_, isl.dim_type.out
Pairs = dict[tuple[Signature, Signature], Any]
"""For an old statement and a new one, an isl map between their instances."""
_Selves = Callable[[Signature], Any]
"""For a statement, the map between its instances that have one signature."""


class Relations:
    """Formulas as isl maps, at the sizes that both versions allow."""

    def __init__(self, params: tuple[str, ...], context: Formula) -> None:
        self._library, self._params = isl_limits.context(), params
        self._convex: dict[Hashable, Formula] = {}
        self.lowering = Lowering(self._library, params, isl_names(params))
        self.context = context

    def where(self, context: Formula) -> Relations:
        """At other sizes, with objects that may be mixed with these."""
        other = copy.copy(self)
        other.context = context
        return other

    def limited(self, effort: int) -> AbstractContextManager[None]:
        return isl_limits.limited(self._library, effort)

    def bounds(self, formula: Formula, source: int, target: int) -> tuple[Any, Any]:
        return self.lowering.relation(terms.conj(self.context, formula), source, target)

    def alike(self, a: Signature, b: Signature) -> tuple[Any, Any]:
        a, b = (replace(end, domain=self.convex(end.statement.variables, end.domain)) for end in (a, b))
        return self.bounds(a.alike(b), len(a.statement.loops), len(b.statement.loops))

    def of(self, statement: Statement, formula: Formula, rank: int) -> tuple[Any, Any]:
        """A formula over a statement's own variables and `ys(rank)`, as maps from its instances."""
        own = dict(zip(statement.variables, xs(len(statement.loops))))
        return self.bounds(terms.substitute(formula, own), len(own), rank)

    def instances(self, signature: Signature) -> Any:
        statement = signature.statement
        return self.of(statement, self.convex(statement.variables, signature.domain), 0)[1].domain()

    def convex(self, variables: tuple[str, ...], domain: Formula) -> Formula:
        """An equal domain, in one piece if it can be. Bounds with `min` and `max` split it into dozens."""
        if (key := (variables, domain, self.context)) not in self._convex:
            own, sizes = tuple(map(Var, variables)), list(map(Var, self._params))
            whole = points = self.lowering.points(self.context, own)[1]
            pieces = 1
            for part in terms.conjuncts(domain):
                lower, upper = self.lowering.points(part, own)
                if lower is not upper:
                    break
                points = points.intersect(upper)
                pieces = max(pieces, points.n_basic_set())
                points = _joined(points)
            else:
                if points.n_basic_set() == 1 < pieces:
                    domain = formula_of(points.gist(whole), own, sizes)
            self._convex[key] = domain
        return self._convex[key]

    def earlier(self, a: Statement, b: Statement) -> Any:
        times = (s.substitute(dict(zip(s.variables, at(len(s.loops))))).time for s, at in ((a, xs), (b, ys)))
        return self.bounds(terms.lex_less(*times), len(a.loops), len(b.loops))[0]


def _joined(points: Any) -> Any:
    if points.n_basic_set() <= 1:
        return points
    lattice = points.affine_hull()
    for hull in (points.plain_unshifted_simple_hull(), points.remove_divs().simple_hull()):
        if (joined := isl.Set.from_basic_set(hull.intersect(lattice))).is_subset(points):
            return joined.remove_redundancies()
    return points.coalesce()


def assumes_more(before: Program, after: Program, relations: Relations) -> Iterator[str]:
    values = {name: Var(f"new.{k}") for k, name in enumerate(after.params) if name not in before.params}
    allowed = terms.exists(*values.values(), terms.substitute(after.context, values))
    if not relations.lowering.relation(terms.conj(before.context, terms.negate(allowed)), 0, 0)[1].is_empty():
        yield f"the new version assumes more of the sizes than the old: {terms.show(after.context)}"


@dataclass
class Pairing:
    old: Mapping[int, Signature]
    new: Mapping[int, Signature]
    pairs: Pairs = field(default_factory=dict)
    undetermined: list[Signature] = field(default_factory=list)
    """Old statements for which no pairing was found. `pairs` gives their instances every possible partner."""
    chosen: list[Signature] = field(default_factory=list)
    """Old statements whose pairing is one of several."""
    arbitrary: list[Signature] = field(default_factory=list)
    """Those of them whose pairing does not keep the order of equal instances."""


def pair(before: Program, after: Program, relations: Relations) -> Pairing:
    pairing = Pairing(signatures(before), signatures(after))
    copies: dict[Hashable, list[Signature]] = defaultdict(list)
    for signature in pairing.new.values():
        copies[signature.key].append(signature)
    possible: Pairs = {}
    inexact = set()
    for old in pairing.old.values():
        for new in copies[old.key]:
            lower, upper = relations.alike(old, new)
            if not upper.is_empty():
                possible[old, new] = upper.detect_equalities().coalesce()
                inexact |= set() if lower is upper else {old}
    selves = cache(lambda signature: relations.alike(signature, signature)[1])
    # Those with the least choice come first, as they guide the rest.
    for part in sorted(_connected(possible), key=lambda p: _choice_in(p, selves)):
        olds = list(dict.fromkeys(old for old, _ in part))
        exact = not inexact & set(olds)
        if exact and _injective(part):
            pairing.pairs |= part
        elif exact and (chosen := _best(part, pairing.pairs, selves, relations)):
            pairing.pairs |= chosen
            pairing.chosen += olds
            pairing.arbitrary += [] if _keeps_order(chosen, relations) else olds
        else:
            pairing.pairs |= part
            pairing.undetermined += olds
    if not pairing.undetermined and (astray := dict.fromkeys(_astray(pairing))):
        pairing.undetermined += astray
        pairing.pairs = possible
    return pairing


def _choice_in(part: Pairs, selves: _Selves) -> int:
    return 0 if _injective(part) else 1 + max(len(_free_axes(selves(old))) for old, _ in part)


def _astray(pairing: Pairing) -> Iterator[Signature]:
    """The tests that were paired in one way, and the statements that they control in another."""
    for (old, new), relation in pairing.pairs.items():
        for first, second in zip(old.statement.tests, new.statement.tests):
            a, b = tests = pairing.old[first], pairing.new[second]
            if a in pairing.chosen and not (
                tests in pairing.pairs and _outer(relation, a, b).is_subset(pairing.pairs[tests])
            ):
                yield a


def _outer(relation: Any, old: Signature, new: Signature) -> Any:
    """A map between instances, cut down to as many outer loops as two other statements have."""
    for side, end in ((_IN, old), (_OUT, new)):
        depth = len(end.statement.loops)
        relation = relation.project_out(side, depth, relation.dim(side) - depth)
    return relation


def _best(part: Pairs, settled: Pairs, selves: _Selves, relations: Relations) -> Pairs | None:
    """A one-to-one choice: for work on private copies, that of its neighbours; else one that keeps order."""
    if any(end.private for ends in part for end in ends):
        guided = {ends: _by_neighbour(relation, *ends, settled) for ends, relation in part.items()}
        if _is_whole(guided := {ends: r for ends, r in guided.items() if not r.is_empty()}, part):
            return guided
    fallback = None
    for choice in (choice for choice in _choices(part, selves) if _is_whole(choice, part)):
        if _keeps_order(choice, relations):
            return choice
        fallback = fallback or choice
    return fallback


def _connected(pairs: Pairs) -> Iterator[Pairs]:
    rest = dict(pairs)
    while rest:
        members = set(next(iter(rest)))
        while more := {end for ends in rest if members & set(ends) for end in ends} - members:
            members |= more
        yield {ends: rest.pop(ends) for ends in list(rest) if ends[0] in members}


def _reversed(pairs: Pairs) -> Pairs:
    return {(new, old): relation.reverse() for (old, new), relation in pairs.items()}


def _injective(pairs: Pairs) -> bool:
    """Whether each new instance has at most one old one."""
    return all(relation.is_injective() for relation in pairs.values()) and all(
        pairs[a].range().is_disjoint(pairs[b].range()) for a, b in combinations(pairs, 2) if a[1] is b[1]
    )


def covered(pairs: Pairs, signature: Signature) -> Any:
    """The instances of a statement, old or new, that have a partner; None where none has."""
    sets = [
        r.domain() if old is signature else r.range()
        for (old, new), r in pairs.items()
        if signature in (old, new)
    ]
    return reduce(isl.Set.union, sets) if sets else None


def is_one_to_one(pairs: Pairs) -> bool:
    return _injective(pairs) and _injective(_reversed(pairs))


def _is_whole(chosen: Pairs, possible: Pairs) -> bool:
    """Whether a choice is one to one, and leaves out no instance that could have a partner."""
    ends = {end for ends in possible for end in ends}
    return is_one_to_one(chosen) and all(
        (got := covered(chosen, end)) is not None and covered(possible, end).is_subset(got) for end in ends
    )


def _choices(part: Pairs, selves: _Selves) -> Iterator[Pairs]:
    olds, news = (sorted({ends[side] for ends in part}, key=lambda s: s.number) for side in (0, 1))
    selections = [part]
    if len(olds) == len(news) > 1:
        selections.insert(0, {ends: part[ends] for ends in zip(olds, news) if ends in part})
    ways: tuple[Callable[..., Any], ...] = (_by_name, _by_count)
    for selection, way in product(selections, ways):
        narrowed = {(a, b): way(relation, a, b, selves) for (a, b), relation in selection.items()}
        yield {ends: relation for ends, relation in narrowed.items() if not relation.is_empty()}


def _free_axes(alike: Any) -> list[int]:
    """The loops in which instances with one signature differ."""
    return [k for k in range(alike.dim(_IN)) if not alike.is_subset(alike.equate(_IN, k, _OUT, k))]


def _by_neighbour(relation: Any, old: Signature, new: Signature, settled: Pairs) -> Any:
    """Loops pair as they do for the nearest statement inside them that lies as far off in both versions."""

    def inside(a: Signature, b: Signature) -> bool:
        return a.statement.loops[: len(b.statement.loops)] == b.statement.loops

    near = [(a, b) for a, b in settled if inside(a, old) and inside(b, new)]
    if not near:
        return relation
    ends = min(
        near,
        key=lambda e: (
            abs(e[0].number - old.number - e[1].number + new.number),
            abs(e[0].number - old.number),
        ),
    )
    return relation.intersect(_outer(settled[ends], old, new))


def _by_name(relation: Any, old: Signature, new: Signature, selves: _Selves) -> Any:
    """Loops that the subscripts leave open pair with those of the same name."""
    for axis in _free_axes(selves(old)):
        if (name := old.statement.variables[axis]) in new.statement.variables:
            relation = relation.equate(_IN, axis, _OUT, new.statement.variables.index(name))
    return relation


def _by_count(relation: Any, old: Signature, new: Signature, selves: _Selves) -> Any:
    """They pair from the innermost outwards, by how far each has come from its first equal instance."""
    for axes in zip(*(reversed(_free_axes(selves(end))) for end in (old, new))):
        first, second = (_progress(end.statement, selves(end), axis) for end, axis in zip((old, new), axes))
        if first is None or second is None:
            break
        relation = relation.intersect(first.apply_range(second.reverse()))
    return relation


def _progress(statement: Statement, alike: Any, axis: int) -> Any:
    loop = statement.loops[axis]
    falls = (slope(statement.time[loop.level], Var(loop.variable)) or 0) < 0

    def coordinate(relation: Any) -> Any:
        rest = relation.dim(_OUT) - axis - 1
        own = relation.project_out(_OUT, axis + 1, rest).project_out(_OUT, 0, axis)
        return own.neg() if falls else own

    try:
        least = coordinate(alike).lexmin()
    except isl.Error:  # the loop has no first iteration that is known
        return None
    return coordinate(isl.Map.identity(alike.get_space())).sum(least.neg())


def _keeps_order(pairs: Pairs, relations: Relations) -> bool:
    for ((a, new_a), first), ((b, new_b), second) in product(pairs.items(), repeat=2):
        ordered = relations.alike(a, b)[1].intersect(relations.earlier(a.statement, b.statement))
        moved = ordered.apply_domain(first).apply_range(second)
        if not moved.is_subset(relations.earlier(new_a.statement, new_b.statement)):
            return False
    return True
