"""Z3's word on the pairing of two versions' instances. isl's maps are only hints to it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, NamedTuple

from ordain.engines.smt.solver import Solver
from ordain.model.errors import UndecidedError
from ordain.model.schedule import Run
from ordain.model.terms import Formula, Term, all_equal, conj, disj, negate, substitute, xs, ys
from ordain.model.verdict import Verdict

if TYPE_CHECKING:
    from ordain.analyses.matching.signatures import Signature


class Partners(NamedTuple):
    """Two statements, with `forth` from old instances to new ones, and `back`. `run` was judged."""

    old: Signature
    new: Signature
    forth: Run
    back: Run
    run: Run


def certified(
    verdict: Verdict,
    context: Formula,
    olds: Mapping[int, Signature],
    news: Mapping[int, Signature],
    pairs: Sequence[Partners],
) -> Verdict:
    faults = [
        *_unlike(pairs),
        *_not_lost(verdict, olds, news),
        *(_not_one_to_one(news, pairs) if verdict else ()),
    ]
    solver = Solver()
    try:
        for what, formula in faults:
            if solver.example(conj(context, formula)) is not None:
                reason = (
                    f"THE ENGINES DISAGREE on the pairing: Z3 finds that {what}. This is a fault in Ordain"
                )
                return Verdict(
                    "unknown", reason=f"{reason}; please report it with this input", file=verdict.file
                )
    except (UndecidedError, RecursionError):
        return replace(verdict, certified=False, uncertified="Z3 could not confirm the pairing of instances")
    return verdict


def _at(signature: Signature, run: Run, point: Sequence[Term]) -> tuple[Formula, tuple[Term, ...]]:
    """That a point is an instance that the run takes somewhere, and where to."""
    values = dict(zip(signature.statement.variables, point))
    moved = run.substitute(values)
    return conj(substitute(signature.domain, values), moved.when), moved.time


def _points(signature: Signature) -> tuple[tuple[Term, ...], tuple[Term, ...]]:
    return xs(len(signature.statement.loops)), ys(len(signature.statement.loops))


def _unlike(pairs: Sequence[Partners]) -> Iterator[tuple[str, Formula]]:
    for old, new, forth, _, run in pairs:
        x, y = _points(old)[0], _points(new)[1]
        (paired, partner), (runs, time) = _at(old, forth, x), _at(old, run, x)
        alike = old.key == new.key and old.alike(new)
        yield (
            f"{old.statement.name} is not like its partner",
            conj(paired, all_equal(y, partner), negate(alike)),
        )
        if not forth.hidden and not run.hidden:
            own = new.statement.substitute(dict(zip(new.statement.variables, partner))).time
            wrong = conj(disj(paired, runs), negate(conj(paired, runs, all_equal(own, time))))
            yield f"{old.statement.name} does not have its partner's time", wrong


def _not_lost(
    verdict: Verdict, olds: Mapping[int, Signature], news: Mapping[int, Signature]
) -> Iterator[tuple[str, Formula]]:
    for finding in (finding for finding in verdict.findings if finding.rule == "lost_instance"):
        (instance,) = finding.instances
        old = olds[instance.number]
        values = {**finding.params, **{x.name: k for x, k in zip(xs(len(instance.index)), instance.index)}}
        partners = (substitute(old.alike(new), values) for new in news.values() if new.key == old.key)
        yield f"{instance} has a partner", disj(*partners)


def _not_one_to_one(
    news: Mapping[int, Signature], pairs: Sequence[Partners]
) -> Iterator[tuple[str, Formula]]:
    for new in news.values():
        own, y = [pair for pair in pairs if pair.new is new], _points(new)[1]
        reached = []
        for pair in own:
            paired, partner = _at(pair.old, pair.forth, _at(new, pair.back, y)[1])
            reached.append(conj(paired, all_equal(partner, y)))
        exists = substitute(new.domain, dict(zip(new.statement.variables, y)))
        yield f"the new {new.statement.name} has no partner", conj(exists, negate(disj(*reached)))
        for a, b in combinations_with_replacement(own, 2):
            x, other = _points(a.old)[0], _points(b.old)[1]
            (first, here), (second, there) = _at(a.old, a.forth, x), _at(b.old, b.forth, other)
            distinct = a is not b or negate(all_equal(x, other))
            yield (
                f"the new {new.statement.name} has two partners",
                conj(first, second, distinct, all_equal(here, there)),
            )
