"""A kernel with several pipelined loops, one after another, as a program for each.

A cut lies where no barrier is used on both sides. Each stage ends by writing what it has used asynchronously
and a later one uses too. If that is no race, nothing that matters is in flight at the cut.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from ordain.model import terms
from ordain.model.program import Access, Place, Program, Statement
from ordain.model.terms import Term
from ordain.readers.rings.steps import MAIN


def stages_of(program: Program) -> list[Program]:
    """If each is proved, so is the whole."""
    statements = program.statements
    ends = [0, *_cuts(statements), len(statements)]
    return [_stage(program, statements[a:b], statements[b:]) for a, b in pairwise(ends)]


def _barriers(statements: Sequence[Statement]) -> set[str]:
    return {s.sync.target.array for s in statements if s.sync and s.sync.target}


def _cuts(statements: Sequence[Statement]) -> Iterator[int]:
    """After the buffers of a loop are freed, where another loop is to come."""
    start = 0
    for k, (last, first) in enumerate(pairwise(statements), 1):
        before, after = statements[start:k], statements[k:]
        ends = last.name == "local_dealloc" and not last.loops and last.actor == first.actor == Place(MAIN)
        if ends and first.name not in ("local_dealloc", "inval_barrier"):
            loops = all(any(s.loops for s in side) for side in (before, after))
            if loops and _barriers(before).isdisjoint(_barriers(after)):
                yield (start := k)


def _stage(program: Program, own: Sequence[Statement], later: Sequence[Statement]) -> Program:
    held = {a.array for s in own if s.sync and s.sync.is_asynchronous for a in s.accesses}
    shared = sorted(held & {a.array for s in later for a in s.accesses})
    writes = tuple(Access("write", name, _all_of(program.array(name).shape)) for name in shared)
    end = replace(own[-1], name="the next stage", domain=True, time=(*own[-1].time, 1), accesses=writes)
    statements = (*own, *[end] * bool(shared))
    used = {name for s in statements for term in s.all_terms() for name in terms.variables(term)}
    params = tuple(name for name in program.params if name in used)
    context = terms.conj(
        *(part for part in terms.conjuncts(program.context) if terms.variables(part) <= {*params})
    )
    return replace(program, params=params, context=context, statements=statements)


def _all_of(shape: Sequence[Term | None]) -> Term:
    ranges = zip(terms.ys(len(shape)), shape)
    return terms.conj(*(terms.conj(terms.le(0, y), terms.lt(y, n)) for y, n in ranges if n is not None))
