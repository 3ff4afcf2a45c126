"""Runs of neighbouring cells, and whether an access stays inside one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce

from ordain.model import terms
from ordain.model.terms import Formula, Opaque, Term
from ordain.readers.execution.layout import monomials
from ordain.readers.execution.memory import Offsets, Storage

Sure = Callable[[Formula], bool]
Polynomial = dict[tuple[Term, ...], int]
_MAX_PRODUCTS = 12


@dataclass(frozen=True)
class Span:
    storage: Storage
    bounds: tuple[Term, Term] | None = None
    """The first cell and the one past the last, with rows laid end to end. None is the whole storage."""
    within: tuple[Offsets, ...] = ()
    """For `s[i].x[0:n]`, the path to s[i]."""
    pointer: Storage | None = field(default=None, compare=False)
    """The variable that points to them, if the item goes through one."""
    entire: bool = field(default=False, compare=False)
    """The bounds are the constant ones that the array is declared with."""

    def margins(self, path: Sequence[Offsets]) -> list[Term]:
        """Terms of which none is negative just where an access along this path is inside."""
        if self.bounds is None or self.entire:
            return []
        apart = [terms.sub(offset(a), offset(b)) for a, b in zip(path, self.within)]
        cell, (first, end) = offset(path[len(self.within)]), self.bounds
        ends = [terms.sub(cell, first), terms.sub(terms.sub(end, 1), cell)]
        return [*apart, *(terms.sub(0, distance) for distance in apart), *ends]


def offset(offsets: Offsets) -> Term:
    """A distance in cells."""
    total: Term = 0
    for shape, steps in offsets:
        extents = (Opaque("an extent", 0) if extent is None else extent for extent in shape)
        total = terms.add(total, reduce(terms.mul, extents, steps))
    return total


def nonnegative(term: Term, sure: Sure) -> bool:
    """Whether a term is surely at least 0, where `sure` can only judge affine claims."""
    return not terms.is_opaque(term) and _nonnegative(monomials(term), sure)


def _nonnegative(total: Polynomial, sure: Sure) -> bool:
    """`x * q + r` is `x * (q - c) + (r + c * x)`, which is not negative if none of its three parts is."""
    products = [product for product, weight in total.items() if weight and len(product) > 1]
    if not products:
        return sure(terms.le(0, summed(total)))
    if sum(map(len, products)) > _MAX_PRODUCTS:
        return False
    for x, _ in Counter(factor for product in products for factor in product).most_common():
        q, r = divided(total, x)
        if sure(terms.le(0, x)) and any(
            _nonnegative({**q, (): q.get((), 0) - c}, sure) and _nonnegative({**r, (x,): c}, sure)
            for c in (1, 0, 2)
        ):
            return True
    return False


def divided(total: Polynomial, x: Term) -> tuple[Polynomial, Polynomial]:
    """The quotient and the remainder by one factor."""
    quotient, rest = {}, {}
    for product, weight in total.items():
        if x in product:
            quotient[product[: product.index(x)] + product[product.index(x) + 1 :]] = weight
        elif weight:
            rest[product] = weight
    return quotient, rest


def summed(total: Polynomial) -> Term:
    return terms.dot(list(total.values()), [reduce(terms.mul, (1, *product)) for product in total])
