"""Z3's word on an invariant. isl's dataflow and relations are only hints to it."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, product
from typing import Any

import islpy as isl

from ordain.analyses.equivalence.bounds import overruns
from ordain.analyses.equivalence.dataflow import Graph, Node, Scope, truth_of
from ordain.analyses.equivalence.definitions import Load, Slice
from ordain.analyses.equivalence.walk import Pair, Walk, agreement, same_offsets
from ordain.engines.smt.solver import Solver
from ordain.model import progress, terms
from ordain.model.errors import UndecidedError
from ordain.model.isl_terms import formula_of, terms_of
from ordain.model.program import Program
from ordain.model.terms import Formula, Term, Var, all_equal, conj, disj, negate, xs, ys
from ordain.model.values import Input
from ordain.model.verdict import Verdict

Point = tuple[Term, ...]
Fault = tuple[str, Formula]
_SECONDS = 30


def certified(
    walk: Walk,
    results: Sequence[Pair],
    params: Sequence[str],
    context: Formula,
    new: Program,
    within: Formula,
) -> Verdict:
    """With Z3's word that the invariant holds and that, `within` these sizes, nothing is overrun."""
    solver = Solver()
    outside = ((f"{name} is overrun", conj(within, formula)) for _, name, formula in overruns(new))
    exact = (fault for fault in outside if not terms.is_opaque(fault[1]))
    try:
        with progress.watching(deadline=time.monotonic() + min(progress.remaining(), _SECONDS)):
            for what, formula in chain(_Checker(walk, params).faults(results), exact):
                if formula is not False and solver.example(conj(context, formula)) is not None:
                    reason = (
                        f"THE ENGINES DISAGREE on the values: Z3 finds that {what}. This is a fault in Ordain"
                    )
                    return Verdict("unknown", reason=f"{reason}; please report it with this input")
    except (UndecidedError, RecursionError, isl.Error):
        return Verdict("proved", uncertified="Z3 could not confirm the invariant within its limit")
    return Verdict("proved", certified=True)


class _Checker:
    """It states the faults: formulas, each with what it means. If none can be met, the results are equal."""

    def __init__(self, walk: Walk, params: Sequence[str]) -> None:
        self._walk, self._sizes = walk, list(map(Var, params))
        self._loads: dict[object, tuple[Graph, Node]] = {}
        self._domains: dict[Scope, Formula] = {}
        self._moves, self._claim = cache(self._ways), cache(self._relation)

    def faults(self, results: Sequence[Pair]) -> Iterator[Fault]:
        for pair in results:
            cell = xs(pair[0].scope.rank)
            yield "a result is not claimed", negate(self._claimed(pair, cell, cell))
        for pair in self._walk.claims:
            yield from self._of_claim(pair)
        for graph, node in self._loads.values():
            yield from self._of_load(graph, node)
        for scope, plain in self._domains.items():
            if plain != scope.domain:
                apart = disj(conj(plain, negate(scope.domain)), conj(scope.domain, negate(plain)))
                yield f"line {scope.line} has other instances", apart

    def _of_claim(self, pair: Pair) -> Iterator[Fault]:
        walk, x, y = self._walk, xs(pair[0].scope.rank), ys(pair[1].scope.rank)
        given = conj(self._exists(pair[0], x), self._exists(pair[1], y), self._claimed(pair, x, y))
        where = f"the claim on lines {pair[0].scope.line} and {pair[1].scope.line}"
        for (a, b), _ in walk.leaves(pair):
            if a.moves or b.moves:
                ways = product(self._moves(walk.old, a, x), self._moves(walk.new, b, y))
                wrong = (conj(m, n, negate(self._claimed((p, q), u, v))) for (p, u, m), (q, v, n) in ways)
                yield f"{where} needs one that is not made", conj(given, disj(*wrong))
                continue
            yield f"{where} is false", conj(given, negate(agreement(a, b)))
            if isinstance(a.value, Slice) and isinstance(b.value, Slice):
                (p,), (q,) = a.args, b.args
                u, v = xs(p.scope.rank), ys(q.scope.rank)
                inner = conj(
                    given, self._exists(p, u), same_offsets(a, b), negate(self._claimed((p, q), u, v))
                )
                yield f"{where} needs one on slices that is not made", inner

    def _of_load(self, graph: Graph, node: Node) -> Iterator[Fault]:
        """That each instance is on an edge, which leads to the last write of its cell before it."""
        load: Load = node.value
        x, where = xs(node.scope.rank), f"the read of {load.array} at line {node.scope.line}"
        cell = [node.scope.at(i, x) for i in load.index]
        now = [node.scope.at(t, x) for t in graph.time_of(node.scope, 0)]
        exists, ways = self._exists(node, x), self._moves(graph, node, x)

        def earlier_write(writer: Node, point: Point) -> tuple[Formula, list[Term]]:
            assert writer.definition
            own = graph.time_of(writer.scope, writer.definition.position + 1)
            time = [writer.scope.at(t, point) for t in own]
            same = all_equal([writer.scope.at(i, point) for i in writer.definition.cells.index], cell)
            return conj(self._exists(writer, point), same, terms.lex_less(time, now)), time

        writers = list(map(graph.root, graph.definitions.writers.get(load.array, ())))
        rivals = [earlier_write(writer, _point("w", writer.scope.rank)) for writer in writers]
        yield f"{where} has no source", conj(exists, negate(disj(*(when for *_, when in ways))))
        for target, moved, when in ways:
            source = _point("u", target.scope.rank)
            taken = conj(exists, when, all_equal(source, moved))
            if target in writers:
                writes, time = earlier_write(target, source)
                yield f"{where} does not follow its source", conj(taken, negate(writes))
                later = [conj(rival, terms.lex_less(time, other)) for rival, other in rivals]
            else:
                own = target is graph.initial(load.array) and all_equal(source, cell)
                yield f"{where} is of another cell", conj(taken, negate(own))
                later = [writes for writes, _ in rivals]
            yield from ((f"{where} sees a later write", conj(taken, rival)) for rival in later)

    def _ways(self, graph: Graph, node: Node, point: Point) -> list[tuple[Node, Point, Formula]]:
        """Each node that an instance may get its value from, with the instance of that, and when."""
        if node.chooses:
            test = node.scope.at(truth_of(node.args[0].value.term), point)
            return [(node.args[1], point, test), (node.args[2], point, negate(test))]
        if isinstance(node.value, Input):
            return [(graph.given(node.value.name), (), True)]
        if not node.moves:
            return [(node, point, True)]
        self._loads[node.scope, node.value] = graph, node
        pieces: list[tuple[Node, Any, Any]] = []
        for target, relation in graph.edges(node):
            pieces += ((target, *piece) for piece in _pieces(relation))
        instances = graph.instances(node.scope)
        return [
            (
                target,
                terms_of(isl.PwMultiAff.from_multi_aff(function), point, self._sizes),
                formula_of(where.gist(instances), point, self._sizes),
            )
            for target, where, function in pieces
        ]

    def _relation(self, pair: Pair) -> Formula:
        point = (*xs(pair[0].scope.rank), *ys(pair[1].scope.rank))
        return pair in self._walk.claims and formula_of(self._walk.claims[pair].relation, point, self._sizes)

    def _claimed(self, pair: Pair, x: Point, y: Point) -> Formula:
        names = (var.name for var in (*xs(len(x)), *ys(len(y))))
        return terms.substitute(self._claim(pair), dict(zip(names, (*x, *y))))

    def _exists(self, node: Node, point: Point) -> Formula:
        """By isl's shorter form of the domain, which is checked once."""
        scope = node.scope
        if scope not in self._domains:
            self._domains[scope] = self._walk.old.relations.convex(scope.variables, scope.domain)
        return scope.at(self._domains[scope], point)


def _pieces(function: Any) -> list[tuple[Any, Any]]:
    pieces: list[tuple[Any, Any]] = []
    isl.PwMultiAff.from_map(function).foreach_piece(lambda *piece: pieces.append(piece))
    return pieces


def _point(stem: str, rank: int) -> Point:
    return tuple(Var(f"{stem}.{k}") for k in range(rank))
