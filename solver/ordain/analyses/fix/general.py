"""Fixes for programs that are not affine: fix them at a few sizes, and read the parameters back in."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from ordain.algebra.rules import RuleOptions
from ordain.analyses.fix.draft import ProgramDraft
from ordain.analyses.fix.ordering import fix_all, without_idle_waits, without_spare_fixes
from ordain.model import terms
from ordain.model.linear import total
from ordain.model.program import Program
from ordain.model.terms import Term, Var

_NUMBER = re.compile(r"\b\d+\b")
_USUAL, _STEP = 5, 2  # large enough that no loop or ring degenerates


def nonlinear_params(program: Program) -> list[str]:
    """Parameters that, once fixed, leave the program affine if any do."""
    chosen: list[str] = []
    parts: list[Term] = [n for array in program.arrays for n in array.shape if n is not None]
    for statement in program.statements:
        parts += [statement.domain, *(access.cells for access in statement.accesses)]
        parts += [term for place in (statement.stream, statement.event) if place for term in place.index]
    for product in (product for part in parts for product in terms.non_affine(part)):
        sides = [terms.variables(side) for side in product.args[product.op != "*" :]]
        options = [side for side in sides if side <= set(program.params)]
        if options and not any(side <= set(chosen) for side in options):
            chosen += sorted(options[-1] - set(chosen))
    return chosen


def fix_in_general(program: Program, params: Sequence[str], options: RuleOptions) -> ProgramDraft | None:
    """A guess, still to be proved: each number in the new lines as the linear function that fits."""
    usual = dict.fromkeys(params, _USUAL)
    samples = [usual, *({**usual, name: _USUAL + _STEP} for name in params)]
    drafts = [
        without_spare_fixes(
            fix_all(without_idle_waits(ProgramDraft.of(program.specialise(values)), options), options),
            options,
        )
        for values in samples
    ]
    if len({tuple(_NUMBER.sub("0", row.text) for row in draft.rows) for draft in drafts}) > 1:
        return None
    rows = []
    for versions in zip(*(draft.rows for draft in drafts)):
        columns = zip(*(map(int, _NUMBER.findall(row.text)) for row in versions))
        fitted = [_fitted(params, first, others) for first, *others in columns]
        pieces = _NUMBER.split(versions[0].text)
        text = "".join(piece + number for piece, number in zip(pieces, [*fitted, ""]))
        rows.append(versions[0] if len(set(versions)) == 1 else versions[0]._replace(text=text))
    return replace(ProgramDraft.of(program), rows=tuple(rows))


def _fitted(params: Sequence[str], first: int, others: Sequence[int]) -> str:
    weights: dict[Term, int] = {Var(name): (value - first) // _STEP for name, value in zip(params, others)}
    weights[1] = first - _USUAL * sum(weights.values())
    return terms.show(total({part: weight for part, weight in weights.items() if weight}), 7)
