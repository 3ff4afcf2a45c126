"""Z3's word on an invariant. isl's dataflow and relations are only hints to it."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain

import islpy as isl

from ordain.analyses.equivalence.bounds import overruns
from ordain.analyses.equivalence.dataflow import Graph, Node, truth_of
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
            for what, formula in chain(faults(walk, results, params), exact):
                if formula is not False and solver.example(conj(context, formula)) is not None:
                    reason = (
                        f"THE ENGINES DISAGREE on the values: Z3 finds that {what}. This is a fault in Ordain"
                    )
                    return Verdict("unknown", reason=f"{reason}; please report it with this input")
    except (UndecidedError, RecursionError, isl.Error):
        return Verdict("proved", uncertified="Z3 could not confirm the invariant within its limit")
    return Verdict("proved", certified=True)


def faults(walk: Walk, results: Sequence[Pair], params: Sequence[str]) -> Iterator[Fault]:
    """Formulas, each with what it means. If none can be met, the results are equal."""
    sizes = list(map(Var, params))
    loads: dict[object, tuple[Graph, Node]] = {}

    def claimed(pair: Pair, x: Point, y: Point) -> Formula:
        return pair in walk.claims and formula_of(walk.claims[pair].relation, (*x, *y), sizes)

    @cache
    def moves(graph: Graph, node: Node, point: Point, stem: str) -> list[tuple[Node, Point, Formula]]:
        if not node.moves:
            return [(node, point, True)]
        if node.chooses:
            test = node.scope.at(truth_of(node.args[0].value.term), point)
            return [(node.args[1], point, test), (node.args[2], point, negate(test))]
        if isinstance(node.value, Input):
            return [(edge.target, (), True) for edge in graph.edges(node)]
        loads[node.scope, node.value] = graph, node
        ends = [(edge, _point(stem, edge.target.scope.rank)) for edge in graph.edges(node)]
        return [(edge.target, end, formula_of(edge.relation, (*point, *end), sizes)) for edge, end in ends]

    for pair in results:
        cell = xs(pair[0].scope.rank)
        yield "a result is not claimed", negate(claimed(pair, cell, cell))
    for pair in walk.claims:
        x, y = xs(pair[0].scope.rank), ys(pair[1].scope.rank)
        given = conj(_exists(pair[0], x), _exists(pair[1], y), claimed(pair, x, y))
        where = f"the claim on lines {pair[0].scope.line} and {pair[1].scope.line}"
        for (a, b), _ in walk.leaves(pair):
            if a.moves or b.moves:
                for p, there, first in moves(walk.old, a, x, "u"):
                    wrong = (
                        conj(second, negate(claimed((p, q), there, at)))
                        for q, at, second in moves(walk.new, b, y, "v")
                    )
                    yield f"{where} needs one that is not made", conj(given, first, disj(*wrong))
                continue
            yield f"{where} is false", conj(given, negate(agreement(a, b)))
            if isinstance(a.value, Slice) and isinstance(b.value, Slice) and agreement(a, b) is not False:
                (p,), (q,) = a.args, b.args
                u, v = xs(p.scope.rank), ys(q.scope.rank)
                inner = conj(given, _exists(p, u), same_offsets(a, b), negate(claimed((p, q), u, v)))
                yield f"{where} needs one on slices that is not made", inner
    for graph, node in loads.values():
        yield from _of_load(graph, node, sizes)


def _of_load(graph: Graph, node: Node, sizes: Sequence[Term]) -> Iterator[Fault]:
    """That each instance is on an edge, which leads to the last write of its cell before it."""
    load: Load = node.value
    x, where = xs(node.scope.rank), f"the read of {load.array} at line {node.scope.line}"
    cell = [node.scope.at(i, x) for i in load.index]
    now = [node.scope.at(t, x) for t in graph.time_of(node.scope, 0)]
    exists, covered = _exists(node, x), []

    def earlier_write(writer: Node, point: Point) -> tuple[Formula, list[Term]]:
        assert writer.definition
        time = [
            writer.scope.at(t, point) for t in graph.time_of(writer.scope, writer.definition.position + 1)
        ]
        same = all_equal([writer.scope.at(i, point) for i in writer.definition.cells.index], cell)
        return conj(_exists(writer, point), same, terms.lex_less(time, now)), time

    writers = map(graph.root, graph.definitions.writers.get(load.array, ()))
    rivals = [earlier_write(writer, _point("w", writer.scope.rank)) for writer in writers]
    for edge in graph.edges(node):
        source = _point("u", edge.target.scope.rank)
        taken = conj(exists, formula_of(edge.relation, (*x, *source), sizes))
        covered.append(formula_of(edge.relation.domain(), x, sizes))
        # The edge is a function, so this gives it a value wherever it is said to have one.
        value = terms_of(isl.PwMultiAff.from_map(edge.relation), x, sizes)
        yield (
            f"{where} has no source",
            conj(exists, covered[-1], negate(formula_of(edge.relation, (*x, *value), sizes))),
        )
        if edge.target.definition is None:
            yield f"{where} is of another cell", conj(taken, negate(all_equal(source, cell)))
            later = [writes for writes, _ in rivals]
        else:
            writes, time = earlier_write(edge.target, source)
            yield f"{where} does not follow its source", conj(taken, negate(writes))
            later = [conj(rival, terms.lex_less(time, other)) for rival, other in rivals]
        for rival in later:
            yield f"{where} sees a later write", conj(taken, rival)
    yield f"{where} has no source", conj(exists, negate(disj(*covered)))


def _exists(node: Node, point: Point) -> Formula:
    return node.scope.at(node.scope.domain, point)


def _point(stem: str, rank: int) -> Point:
    return tuple(Var(f"{stem}.{k}") for k in range(rank))
