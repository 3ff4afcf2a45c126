"""Integer operations on values that depend only on sizes and loop counters.

A term is the signed value of its bits, and wraps at its type's width. Only `index` is taken not to overflow,
and only where sizes below 2**31 could not make it.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from ordain.model import terms
from ordain.model.linear import tidy
from ordain.model.terms import Formula, Term, Var, choose, conj, disj, le, lt, negate
from ordain.readers.mlir.run import Run
from ordain.readers.mlir.sizes import is_exact
from ordain.readers.mlir.syntax.tree import AffineExpr, AffineInput, AffineMap, Type

_MAX_TERM = 300
_MAX_BITS = 512
_LARGE = 2**16
_RING = {"addi": terms.add, "subi": terms.sub, "muli": terms.mul}
_BITWISE = {"andi": operator.and_, "ori": operator.or_, "xori": operator.xor}


def bits_of(type: Type) -> int:
    """The width of a signless integer type, or else 0."""
    bits = int(found[1]) if (found := re.fullmatch(r"i(\d+)", str(type))) else 64 * (type == "index")
    return bits if bits <= _MAX_BITS else 0


def in_range(term: Term, bits: int) -> Formula:
    return conj(le(-(2 ** (bits - 1)), term), lt(term, 2 ** (bits - 1)))


def is_short(term: Term) -> bool:
    return not any(True for _ in islice(terms.subterms(term), _MAX_TERM, None))


def ceiling(a: Term, b: Term) -> Term:
    """For a positive divisor."""
    return terms.div(terms.add(a, terms.sub(b, 1)), b)


@dataclass
class Integers:
    run: Run

    def wrapped(self, term: Term, type: Type) -> Term:
        if not is_short(term):
            return term
        term, bits = tidy(term), bits_of(type)
        if isinstance(term, int) or not self._fits(term, type):
            return tidy(terms.sub(terms.mod(terms.add(term, 2 ** (bits - 1)), 2**bits), 2 ** (bits - 1)))
        return term

    def _fits(self, term: Term, type: Type) -> bool:
        claim, domain = in_range(term, bits_of(type)), self.run.builder.at.domain
        if type != "index":
            return self.run.sure(claim)
        parts = (part for whole in (term, domain) for part in terms.subterms(whole))
        if not any(isinstance(part, int) and abs(part) >= _LARGE for part in parts):
            return True
        if not is_exact(term):
            return not any(isinstance(part, int) and abs(part) >= _LARGE for part in terms.subterms(term))
        modest = conj(*(in_range(Var(name), 32) for name in self.run.sizes.params))
        return self.run.sizes.sure(conj(domain, modest), claim)

    def choose(self, test: Formula, a: Term, b: Term) -> Term:
        return a if a == b else choose(self.decided(test), a, b)

    def decided(self, test: Formula) -> Formula:
        return True if self.run.sure(test) else False if self.run.sure(negate(test)) else test

    def unsigned(self, term: Term, type: Type) -> Term:
        return self.choose(le(0, term), term, terms.add(term, 2 ** bits_of(type)))

    def affine(self, map: AffineMap, inputs: Sequence[Term]) -> list[Term]:
        def value(expr: AffineExpr) -> Term:
            if isinstance(expr, int | AffineInput):
                return expr if isinstance(expr, int) else inputs[expr.number]
            a, b = value(expr.left), value(expr.right)
            if expr.op in "+-*":
                return terms.BUILD[expr.op](a, b)
            self.run.require(le(1, b), "with a divisor that may not be positive")
            return {"floordiv": terms.div, "mod": terms.mod, "ceildiv": ceiling}[expr.op](a, b)

        self.run.op.expect(len(inputs) == map.inputs, f"{map.inputs} operands for its map, not {len(inputs)}")
        results = [value(result) for result in map.results]
        if not all(is_short(result) for result in results):
            raise self.run.not_modelled(f"with an expression of more than {_MAX_TERM} terms")
        # What wraps before a division would not be the same after it.
        for part in {p for r in results for p in terms.subterms(r) if isinstance(p, terms.Op)}:
            if not terms.is_opaque(part) and part.op in "+-*" and not self._fits(tidy(part), "index"):
                raise self.run.not_modelled("with an expression that may overflow")
        if any(isinstance(result, int) and not in_range(result, 64) for result in results):
            raise self.run.not_modelled("with an expression that overflows")
        return [result if terms.is_opaque(result) else tidy(result) for result in results]

    def compare(self, predicate: str, a: Term, b: Term, type: Type) -> Formula:
        if type == "i1":
            a, b = choose(a, -1, 0), choose(b, -1, 0)
        if predicate[0] == "u":
            a, b = self.unsigned(a, type), self.unsigned(b, type)
        cases = {"eq": terms.eq(a, b), "lt": lt(a, b), "le": le(a, b), "gt": lt(b, a), "ge": le(b, a)}
        return self.decided(negate(cases["eq"]) if predicate == "ne" else cases[predicate[-2:]])

    def convert(self, name: str, term: Term, source: Type, target: Type) -> Term:
        term = choose(term, -1, 0) if source == "i1" else term
        if name.endswith("ui"):
            term = self.unsigned(term, source)
        if target == "i1":
            return terms.eq(terms.mod(term, 2), 1)
        wider, same = bits_of(target) > bits_of(source), bits_of(target) == bits_of(source)
        if wider or (same and not name.endswith("ui")):
            return term
        return self.wrapped(term, f"i{bits_of(target)}")

    def binary(self, name: str, a: Term, b: Term, type: Type, flags: str) -> Term | None:
        """None where the result is best treated as data."""
        if "exact" in flags:
            return None
        if type == "i1":
            logic = {
                "andi": conj(a, b),
                "ori": disj(a, b),
                "xori": disj(conj(a, negate(b)), conj(negate(a), b)),
            }
            return logic.get(name)
        if name in ("shli", "shrsi", "shrui"):
            if not (isinstance(b, int) and 0 <= b < bits_of(type)) or (name == "shli" and flags):
                return None
            name, b = "muli" if name == "shli" else name, 2**b
        if name in _RING:
            exact = _RING[name](a, b)
            if "nuw" in flags and not self.run.sure(conj(le(0, a), le(0, b), le(0, exact))):
                return None
            wrapped = self.wrapped(exact, type)
            return wrapped if not flags or (is_short(exact) and wrapped == tidy(exact)) else None
        if name in _BITWISE:
            return _bitwise(name, a, b)
        if name.endswith("ui"):
            x, y = self.unsigned(a, type), b if name == "shrui" else self.unsigned(b, type)
            result = self._signed(name.replace("ui", "si"), x, y, type)
            return result if result is None or (x, y) == (a, b) else self.wrapped(result, f"i{bits_of(type)}")
        return self._signed(name, a, b, type)

    def _signed(self, name: str, a: Term, b: Term, type: Type) -> Term | None:
        if name in ("minsi", "maxsi"):
            return terms.BUILD[name[:3]](a, b)
        if isinstance(b, int) and b < -1:
            mirrored = {"floordivsi": "ceildivsi", "ceildivsi": "floordivsi"}.get(name, name)
            result = self._signed(mirrored, a, -b, type)
            return result if result is None or name == "remsi" else terms.sub(0, result)
        asks = type == "index" and self.run.sizes.require(self.run.builder.at.domain, le(1, b))
        if not (asks or self.run.sure(le(1, b))):
            return None
        if name in ("floordivsi", "shrsi", "ceildivsi"):
            return (ceiling if name == "ceildivsi" else terms.div)(a, b)
        divide = terms.div if name == "divsi" else terms.mod
        return self.choose(le(0, a), divide(a, b), terms.sub(0, divide(terms.sub(0, a), b)))


def _bitwise(name: str, a: Term, b: Term) -> Term | None:
    a, b = (b, a) if isinstance(a, int) else (a, b)
    if not isinstance(b, int):
        return None
    if isinstance(a, int):
        return _BITWISE[name](a, b)
    if b in (0, -1) and name != "andi":
        return a if b == 0 else -1 if name == "ori" else terms.sub(-1, a)
    if name == "andi" and b >= 0 and b & (b + 1) == 0:  # the low bits
        return terms.mod(a, b + 1)
    if name == "andi" and b < 0 and -b & (-b - 1) == 0:  # all but the low bits
        return terms.sub(a, terms.mod(a, -b))
    return None
