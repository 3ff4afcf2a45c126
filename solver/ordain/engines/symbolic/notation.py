"""The engine's sets and maps as users see them: in isl notation with names, and conditions in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import islpy as isl

from ordain.model import terms
from ordain.model.facts import UNIT, Space
from ordain.model.isl_terms import formula_of
from ordain.model.linear import summands, total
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


def in_words(points: Any, given: Any, params: Sequence[str], dims: Sequence[str] = ()) -> str:
    """A set as a Python condition, such as `N >= 3 and M % 2 == 0`, less what is `given`; "" for nothing."""
    points, given = (isl.Set.from_params(s) if s.is_params() else s for s in (points, given))
    hull = isl.Set.from_basic_set(points.remove_divs().simple_hull())
    convex = hull.intersect(given).is_subset(points)  # cases that join up are one case
    points = (hull if convex else points).coalesce().gist(given)
    formula = formula_of(points, [Var(name) for name in dims], [Var(name) for name in params])
    if formula is True:
        return ""
    cases = [terms.operands("and", case) for case in terms.operands("or", formula)]
    cases = [tuple(atom for atom in case if not _is_idle(atom)) or case for case in cases]
    texts = [" and ".join(sorted(_comparison(atom, dims) for atom in case)) for case in cases]
    return " or ".join(
        f"({text})" if len(case) > 1 < len(cases) else text for text, case in zip(texts, cases)
    )


def _is_idle(atom: Term) -> bool:
    """Whether this only says of a remainder what is true of every one. isl states that of its quotients."""
    if not isinstance(atom, Op) or atom.op != "<=":
        return False
    least = 0
    for part, weight in summands(atom.args[1]).items():
        if part == 1:
            least += weight
        elif isinstance(part, Op) and part.op == "%" and isinstance(part.args[1], int):
            least += min(0, weight * (part.args[1] - 1))
        else:
            return False
    return least >= 0


def _comparison(atom: Term, subjects: Sequence[str]) -> str:
    """`0 <= t` or `t == 0`, with a loop variable, or else whatever is positive, on the left."""
    if not isinstance(atom, Op):
        return terms.show(atom)
    weights = summands(atom.args[atom.op == "<="])
    if atom.op == "==" and len(weights) == 1:
        match next(iter(weights)):
            case Op("%", (dividend, int(modulus))):  # (N + 1) % 2 == 0 is N % 2 == 1
                rest = summands(dividend)
                remainder = -rest.pop(1, 0) % modulus
                return f"{terms.show(terms.mod(total(rest), modulus))} == {remainder}"
    sign = "==" if atom.op == "==" else ">="
    unknowns = [part for part in weights if part != 1]
    leading = [part for part in unknowns if terms.variables(part) & set(subjects)] or unknowns
    if all(weights[part] < 0 for part in leading):
        weights, sign = {part: -weight for part, weight in weights.items()}, sign.replace(">", "<")
    left = {part: weights[part] for part in leading if weights[part] > 0}
    right = {part: -weight for part, weight in weights.items() if part not in left}
    return f"{terms.show(total(left))} {sign} {terms.show(total(right))}"
