"""Laying a storage out as an array, so that two accesses name one cell just where they meet in memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from ordain.model import terms
from ordain.model.program import Array
from ordain.model.terms import Formula, Op, Opaque, Term, Var, conj
from ordain.readers.execution.memory import Offsets
from ordain.readers.execution.prover import Prover

Shape = tuple[Term | None, ...]
Index = tuple[Term, ...]

_MAX_ROWS_OFF = 3
_MAX_MONOMIALS = 200


@dataclass(frozen=True)
class Temporary(Array):
    """A variable that lives only inside a region. Its first `copies` axes say whose copy is meant."""

    variable: str = ""
    copies: int = 0
    inherits: bool = False
    """Whether a copy starts with the value of the original."""
    blank: bool = False
    """Whether it is a private copy that starts with no value."""


class Use(NamedTuple):
    """One access, with all that holds where it is made."""

    offsets: Offsets
    known: Formula
    counters: frozenset[str]
    in_scop: bool


class Rows:
    """Turns offsets into subscripts that stay within their rows, carrying what runs past into the next.

    In a scop, a size that alone would take a subscript past a constant extent is taken to fit, unless
    the file itself passes a greater one: `limits` gathers those assumptions.
    """

    def __init__(self, prover: Prover, passed: Mapping[str, int]) -> None:
        self.prover, self.passed = prover, passed
        self.limits: dict[str, int] = {}

    def lay_out(self, uses: Sequence[Use], declared: Shape) -> tuple[Shape, list[Index]]:
        """The extents of the axes, the outermost being unknown, and each use's subscripts."""
        shapes = [shape for use in uses for shape, _ in use.offsets]
        if not shapes and not declared:
            return (), [() for _ in uses]
        inner = max([declared[1:], *shapes], key=len)
        indices = [_by_axis(use.offsets, inner) for use in uses]
        if not inner and all(use.in_scop for use in uses) and (found := self._unflattened(uses, indices)):
            return found
        return (None, *inner), [self._carried(index, inner, use) for index, use in zip(indices, uses)]

    def _carried(self, index: Index, inner: Shape, use: Use) -> Index:
        result = list(index)
        for axis in range(len(inner), 0, -1):
            value, extent = result[axis], inner[axis - 1]
            if extent is None or terms.is_opaque(extent) or terms.is_opaque(value):
                parts = (*terms.subterms(value), *terms.subterms(extent or 0))
                unknown = next((p for p in parts if isinstance(p, Opaque)), Opaque("the length of a row", 0))
                return (unknown,) * len(index)
            carry, result[axis] = self._divided(value, extent, use)
            result[axis - 1] = terms.add(result[axis - 1], carry)
        return tuple(result)

    def _divided(self, value: Term, extent: Term, use: Use) -> tuple[Term, Term]:
        """The quotient and remainder of a subscript by its row's length, affine wherever they can be."""
        known = conj(use.known, *(terms.le(Var(name), most) for name, most in self.limits.items()))

        def within(first: int, last: int) -> bool:
            low, high = terms.mul(first, extent), terms.mul(last + 1, extent)
            return self.prover.implies(known, conj(terms.le(low, value), terms.lt(value, high)))

        if within(0, 0) or (
            use.in_scop and isinstance(extent, int) and self._fits(value, extent, known, use)
        ):
            return 0, value
        if isinstance(extent, int) or not within(-_MAX_ROWS_OFF, _MAX_ROWS_OFF):
            return terms.div(value, extent or 1), terms.mod(value, extent or 1)
        first = next(k for k in range(0, -_MAX_ROWS_OFF - 1, -1) if within(k, _MAX_ROWS_OFF))
        last = next(k for k in range(first, _MAX_ROWS_OFF + 1) if within(first, k))
        carry: Term = last
        rest = terms.sub(value, terms.mul(last, extent))
        for k in range(last - 1, first - 1, -1):
            here = terms.lt(value, terms.mul(k + 1, extent))
            carry, rest = (
                terms.choose(here, k, carry),
                terms.choose(here, terms.sub(value, terms.mul(k, extent)), rest),
            )
        return carry, rest

    def _fits(self, value: Term, extent: int, known: Formula, use: Use) -> bool:
        """Whether a limit on one size, of the order of the extent, keeps the subscript in its row."""
        past = conj(known, terms.le(extent, value))
        if not self.prover.implies(known, terms.le(0, value)):
            return False
        bounds = (
            (self.prover.least(past, name), name) for name in sorted(terms.variables(past) - use.counters)
        )
        least, name = max(((least, name) for least, name in bounds if least is not None), default=(0, ""))
        if least <= max(1, extent // 2) or self.passed.get(name, 0) >= least:
            return False
        self.limits[name] = least - 1
        return True

    def _unflattened(self, uses: Sequence[Use], indices: Sequence[Index]) -> tuple[Shape, list[Index]] | None:
        """`a[i * n + j]` as `a[i][j]`, where that is affine. It is exact: division by n > 0 is one to one."""
        sums = [monomials(index) for (index,) in indices]
        counters = frozenset().union(*(use.counters for use in uses))
        strides = {
            tuple(factor for factor in product if not terms.variables(factor) & counters)
            for total in sums
            for product in total
            if len(product) > 1 and any(terms.variables(factor) & counters for factor in product)
        }
        chain = sorted({*strides, ()}, key=len, reverse=True)
        rows = [_without(wide, narrow) for wide, narrow in zip(chain, chain[1:])]  # noqa: RUF007
        if not rows or any(row is None or len(row) != 1 for row in rows):
            return None
        inner = tuple(row[0] for row in rows if row)
        results = []
        for total, use in zip(sums, uses):
            index: list[Term] = [0] * len(chain)
            for product, weight in total.items():
                axis, rest = next(
                    (k, r) for k, s in enumerate(chain) if (r := _without(product, s)) is not None
                )
                index[axis] = terms.add(index[axis], reduce(terms.mul, (weight, *rest)))
            if not self.prover.implies(use.known, conj(*(terms.le(1, extent) for extent in inner))):
                return None
            results.append(self._carried(tuple(index), inner, use))
        parts = [part for index in results for part in index]
        return (
            None
            if any(terms.is_opaque(p) or any(terms.non_affine(p)) for p in parts)
            else ((None, *inner), results)
        )


def _by_axis(offsets: Offsets, inner: Shape) -> Index:
    """Offsets as subscripts of an array with these inner extents. Those of another shape go to the last."""
    index: list[Term] = [0] * (len(inner) + 1)
    for shape, steps in offsets:
        axis = len(inner) - len(shape)
        if shape != inner[axis:]:
            sizes = (Opaque("an extent", 0) if extent is None else extent for extent in shape)
            axis, steps = len(inner), reduce(terms.mul, sizes, steps)
        index[axis] = terms.add(index[axis], steps)
    return tuple(index)


def monomials(term: Term) -> dict[tuple[Term, ...], int]:
    """A term multiplied out: the weight of each product of factors."""
    if isinstance(term, int):
        return {(): term}
    if not isinstance(term, Op) or term.op not in ("+", "-", "*"):
        return {(term,): 1}
    left, right = map(monomials, term.args)
    if len(left) * len(right) > _MAX_MONOMIALS:
        return {(term,): 1}
    total = Counter({} if term.op == "*" else left)
    for product, weight in right.items():
        if term.op == "*":
            for other, more in left.items():
                total[tuple(sorted(product + other, key=repr))] += weight * more
        else:
            total[product] += weight if term.op == "+" else -weight
    return {product: weight for product, weight in total.items() if weight}


def _without(product: tuple[Term, ...], factors: tuple[Term, ...]) -> tuple[Term, ...] | None:
    rest = Counter(product)
    rest.subtract(factors)
    return None if any(count < 0 for count in rest.values()) else tuple(rest.elements())
