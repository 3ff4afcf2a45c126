"""isl sets, maps and functions as terms, and users' isl notation as isl objects."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import islpy as isl

from ordain.model import terms
from ordain.model.errors import InputError, Position, nearest
from ordain.model.files import MAX_NESTING
from ordain.model.terms import Formula, Term, Var

_PARAM, _IN, _OUT, _DIV = isl.dim_type.param, isl.dim_type.in_, isl.dim_type.out, isl.dim_type.div


def parse_isl(text: str, position: Position, params: Sequence[str] = ()) -> Any:
    """The UnionMap or UnionSet that a text spells, which may use `params` without declaring them."""
    text = text.strip()
    depth = 0
    for k, char in enumerate(text):
        depth += (char in "([{") - (char in ")]}")
        if depth > MAX_NESTING:
            raise InputError(f"this isl notation nests more than {MAX_NESTING} deep", position)
        if char == "}" and depth == 0 and text[k + 1 :]:  # isl would stop here and ignore the rest
            raise InputError(f"unexpected text after the closing brace: {text[k + 1 :][:40]!r}", position)
    if not text.isascii() or "\0" in text or re.search(r"(?i)\b(rat|nan|infty|infinity)\b", text):
        raise InputError("isl notation takes ASCII names and integer values only", position)
    whole = f"[{', '.join(params)}] -> {text}" if text.startswith("{") else text
    for reader in (isl.UnionMap, isl.UnionSet):
        try:
            return reader(whole)
        except isl.Error:
            continue
    raise InputError(f"this is not a set or a relation in isl notation: {text[:200]}", position)


def bind_params(value: Any, known: Mapping[str, Term], position: Position) -> list[Term]:
    """The term for each parameter of an isl object, by name."""
    space = value.get_space()
    names = [space.get_dim_name(_PARAM, k) for k in range(space.dim(_PARAM))]
    for name in names:
        if name not in known:
            raise InputError(f"there is no parameter {name!r}{nearest(name, known)}", position)
    return [known[name] for name in names]


def formula_of(value: Any, coordinates: Sequence[Term], params: Sequence[Term] | None = None) -> Formula:
    """That `coordinates` lie in an isl Set, or in a Map with its inputs first. It has no quantifiers.

    `params` stand for the object's parameters, in order; by default each is the variable of its name.
    """
    points = value.wrap().flatten() if isinstance(value, isl.Map | isl.BasicMap) else value
    known = _known(points, coordinates, params)
    cases = []
    for basic in points.compute_divs().get_basic_sets():
        parts = []
        for constraint in basic.get_constraints():
            scaled, _ = _fraction(constraint.get_aff(), known)
            parts.append(terms.eq(scaled, 0) if constraint.is_equality() else terms.le(0, scaled))
        cases.append(terms.conj(*parts))
    return terms.disj(*cases)


def terms_of(function: Any, inputs: Sequence[Term], params: Sequence[Term] | None = None) -> tuple[Term, ...]:
    """The values of an isl PwMultiAff at `inputs`. Outside its domain they are arbitrary."""
    known = _known(function, inputs, params)
    pieces: list[tuple[Any, Any]] = []
    function.foreach_piece(lambda where, values: pieces.append((where, values)))
    result: list[Term] = [0] * function.dim(_OUT)
    for number, (where, values) in enumerate(reversed(pieces)):
        test = number == 0 or formula_of(where, inputs, params)
        for k, otherwise in enumerate(result):
            value = terms.div(*_fraction(values.get_aff(k), known))
            result[k] = value if value == otherwise else terms.choose(test, value, otherwise)
    return tuple(result)


def _known(value: Any, coordinates: Sequence[Term], params: Sequence[Term] | None) -> list[Term]:
    if params is None:
        space = value.get_space()
        params = [Var(space.get_dim_name(_PARAM, k)) for k in range(space.dim(_PARAM))]
    return [*params, *coordinates]


def _fraction(aff: Any, known: Sequence[Term]) -> tuple[Term, int]:
    """An affine expression as a numerator with integer coefficients, and its positive denominator."""
    denominator = aff.get_denominator_val()
    aff = aff.scale_val(denominator)
    slots = [(kind, k) for kind in (_PARAM, _IN) for k in range(aff.dim(kind))]
    weights = [aff.get_coefficient_val(*slot).to_python() for slot in slots]
    total = terms.dot(weights, known)
    for k in range(aff.dim(_DIV)):
        if weight := aff.get_coefficient_val(_DIV, k).to_python():
            total = terms.add(total, terms.mul(weight, terms.div(*_fraction(aff.get_div(k), known))))
    return terms.add(total, aff.get_constant_val().to_python()), denominator.to_python()
