"""The engine's sets and maps as users see them: in isl notation with names, and conditions in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import islpy as isl

from ordain.model import terms
from ordain.model.facts import UNIT, Space
from ordain.model.isl_terms import formula_of
from ordain.model.names import isl_names
from ordain.model.terms import Op, Term, Var


def named(block: Any, source: Space, target: Space) -> Any:
    """A block with its tuple and coordinate names, as a Set where the source is UNIT."""
    params = [block.get_dim_name(isl.dim_type.param, k) for k in range(block.dim(isl.dim_type.param))]
    for kind, space in ((isl.dim_type.in_, source), (isl.dim_type.out, target)):
        for k, name in enumerate(isl_names([*params, *space.dims])[len(params) :]):
            block = block.set_dim_name(kind, k, name)
        if space is not UNIT:
            block = block.set_tuple_name(kind, space.name)
    return block.range() if source is UNIT else block


def in_words(condition: Any, params: Sequence[str]) -> str:
    """A set of parameter values as a Python condition, such as `N >= 3 and M % 2 == 0`; "" if it is all."""
    formula = formula_of(isl.Set.from_params(condition.params()), (), [Var(name) for name in params])
    cases = [_operands(case, "and") for case in _operands(formula, "or")]
    if formula is True:
        return ""
    texts = [" and ".join(sorted(map(_comparison, case))) for case in cases]
    return " or ".join(
        f"({text})" if len(case) > 1 < len(cases) else text for text, case in zip(texts, cases)
    )


def _operands(formula: Term, op: str) -> tuple[Term, ...]:
    return formula.args if isinstance(formula, Op) and formula.op == op else (formula,)


def _comparison(atom: Term) -> str:
    """`0 <= t` or `t == 0`, with each summand moved to the side on which it is positive."""
    if not isinstance(atom, Op):
        return terms.show(atom)
    weights: dict[Term, int] = {}
    _collect(atom.args[atom.op == "<="], 1, weights)
    _fold_remainders(weights)
    constant = weights.pop(1, 0)
    sign = "==" if atom.op == "==" else ">="
    if all(weight < 0 for weight in weights.values()):
        weights, constant = {part: -weight for part, weight in weights.items()}, -constant
        sign = sign.replace(">", "<")
    left = _sum({part: weight for part, weight in weights.items() if weight > 0})
    right = _sum({part: -weight for part, weight in weights.items() if weight < 0})
    right = terms.add(right, -constant) if constant <= 0 else terms.sub(right, constant)
    return f"{terms.show(left)} {sign} {terms.show(right)}"


def _collect(term: Term, factor: int, weights: dict[Term, int]) -> None:
    if isinstance(term, Op) and term.op == "+":
        for arg in term.args:
            _collect(arg, factor, weights)
    elif isinstance(term, Op) and term.op == "*" and isinstance(term.args[0], int):
        _collect(term.args[1], factor * term.args[0], weights)
    else:
        part, amount = (1, factor * term) if isinstance(term, int) else (term, factor)
        weights[part] = weights.get(part, 0) + amount
        if not weights[part]:
            del weights[part]


def _fold_remainders(weights: dict[Term, int]) -> None:
    """Rewrites `m * (t // m)` as `t - t % m` where that leaves fewer summands."""
    for part, weight in list(weights.items()):
        if isinstance(part, Op) and isinstance(divisor := part.args[1], int) and weight % divisor == 0:
            trial = {other: w for other, w in weights.items() if other != part}
            _collect(part.args[0], weight // divisor, trial)
            trial[terms.mod(*part.args)] = -weight // divisor
            if len(trial.keys() - {1}) < len(weights.keys() - {1}):
                weights.clear()
                weights.update(trial)


def _sum(weights: dict[Term, int]) -> Term:
    return terms.dot(list(weights.values()), list(weights))
