"""C's operators and conversions on values.

Signed arithmetic does not overflow, or the program is undefined. Unsigned arithmetic is done on
unbounded integers and wrapped where the result is looked at, since `+ - *` commute with wrapping.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace

from ordain.model import terms
from ordain.model.terms import Formula, Op, Term
from ordain.readers.execution import trees
from ordain.readers.execution.datatypes import (
    BOOL,
    DOUBLE,
    INT,
    LONG,
    STRING,
    Integer,
    Plain,
    PointerTo,
    Record,
    Type,
    common,
    spelling,
)
from ordain.readers.execution.machine import Machine
from ordain.readers.execution.memory import ANYWHERE, NULL, Value
from ordain.readers.execution.places import Places

SMALL_SIZES = "unsigned arithmetic on sizes is assumed not to reach the top of its type"

_MODEST = 2**16
_WHOLE_DOUBLES = 2**53
_COMPARISONS = {
    "<": terms.lt,
    "<=": terms.le,
    ">": lambda a, b: terms.lt(b, a),
    ">=": lambda a, b: terms.le(b, a),
    "==": terms.eq,
    "!=": lambda a, b: terms.negate(terms.eq(a, b)),
}
_BITWISE = {"&": operator.and_, "|": operator.or_, "^": operator.xor}


@dataclass
class Arithmetic:
    run: Machine
    places: Places

    def number(self, value: Term, type: Integer = INT) -> Value:
        return self.places.result(type, value, "?")

    def integer(self, value: Value) -> Term:
        """The number that a value is, with any wrapping done."""
        if value.term is None:
            return self.run.opaque(value.form or "a pointer")
        return (
            self._wrapped(value.term, value.type)
            if value.unwrapped and isinstance(value.type, Integer)
            else value.term
        )

    def truth(self, value: Value) -> Formula:
        if value.truth is not None:
            return value.truth
        return terms.negate(terms.eq(self.integer(value), 0))

    def of_truth(self, truth: Formula, form: str, *parts: Value) -> Value:
        return self.places.result(INT, terms.choose(truth, 1, 0), form, *parts, truth=truth)

    def _wrapped(self, term: Term, type: Integer) -> Term:
        span = 2**type.bits
        if isinstance(term, int):
            return (term - type.least) % span + type.least
        if type.bits < 32 or self.may_be_huge(term, span):
            fits = self.run.sure(terms.conj(terms.le(type.least, term), terms.lt(term, type.least + span)))
            return term if fits else terms.add(terms.mod(terms.sub(term, type.least), span), type.least)
        if type.signed:
            return term
        if not self._natural(term):
            return terms.mod(term, span)
        if not self.run.sure(terms.lt(term, span)) and self.run.region:
            self.run.assumptions.append(SMALL_SIZES)
        return term

    def may_be_huge(self, term: Term, span: int) -> bool:
        """Whether a term may pass half of a range even where the sizes are modest, as a hash does."""
        if terms.is_opaque(term) or any(terms.non_affine(term)):
            return _has_large_constant(term)
        return not self.run.sure(terms.conj(terms.le(-span // 2, term), terms.lt(term, span // 2)), _MODEST)

    def _in_double(self, value: Value) -> Term | None:
        """The whole number that a value is, unless a `double` may round it."""
        whole = None if value.term is None else self.integer(value)
        if whole is None or not _has_large_constant(whole):
            return whole
        return None if self.may_be_huge(whole, 2 * _WHOLE_DOUBLES) else whole

    def _natural(self, term: Term) -> bool:
        """Whether a term is sure not to be negative."""
        if self.run.sure(terms.le(0, term)):
            return True
        return (
            isinstance(term, Op) and term.op in ("+", "*", "//", "%") and all(map(self._natural, term.args))
        )

    def convert(self, value: Value, type: Type, wrap: bool = True) -> Value:
        """The value in another type. Its form stays, as the conversion is not written in the source."""
        tree = trees.cast(trees.tree_of(value), trees.type_name(type))
        return replace(self._converted(value, type, wrap), tree=tree)

    def _converted(self, value: Value, type: Type, wrap: bool) -> Value:
        if isinstance(type, PointerTo):
            # Like a null pointer, a string constant is never written through.
            address = value.address or (NULL if value.term == 0 or value.type == STRING else ANYWHERE)
            return Value(type, address=address, form=value.form, operands=value.operands, fresh=value.fresh)
        if isinstance(type, Record):
            return replace(value, address=value.address or ANYWHERE)
        if not isinstance(type, Integer):
            whole = self._in_double(value) if type == DOUBLE else None
            return Value(type, whole, form=value.form, operands=value.operands, ratio=value.ratio)
        if type == BOOL:
            return replace(self.of_truth(self.truth(value), "{}", value), type=BOOL)
        source, term = value.type, value.term
        if term is None:
            return self.places.result(type, value.ratio and self._quotient(*value.ratio), "{}", value)
        if isinstance(source, Integer) and source.bits < type.bits:
            term = self.integer(value)
        if isinstance(source, Integer) and source.signed and type.signed and source.bits <= type.bits:
            return self.places.result(type, term, "{}", value, truth=value.truth)
        loose = value.unwrapped or not isinstance(source, Integer) or source.signed or source.bits > type.bits
        narrows = isinstance(source, Integer) and type.signed and source.bits >= type.bits
        if (loose or narrows) and (wrap or type.signed):
            wrapped, loose = self._wrapped(term, type), False
            if narrows and wrapped is term and not self.run.sure(terms.lt(term, -type.least)):
                self.run.rely(
                    term, f"sizes are assumed to fit {spelling(type)} where they are converted to it"
                )
            term = wrapped
        return self.places.result(type, term, "{}", value, unwrapped=loose, truth=value.truth)

    def binary(self, op: str, a: Value, b: Value) -> Value:
        return replace(self._binary(op, a, b), tree=trees.binary(op, trees.tree_of(a), trees.tree_of(b)))

    def _binary(self, op: str, a: Value, b: Value) -> Value:
        form = f"({{}} {op} {{}})"
        if isinstance(a.type, PointerTo) or isinstance(b.type, PointerTo):
            return self._on_pointers(op, a, b)
        if not (isinstance(a.type, Integer) and isinstance(b.type, Integer)):
            return self._on_reals(op, form, a, b)
        type = common(a.type) if op in ("<<", ">>") else common(a.type, b.type)
        form = _typed(form, type)
        ring = op in ("+", "-", "*")
        x, y = (self._converted(side, type, wrap=not ring).term for side in (a, b))
        assert x is not None and y is not None
        if op in _COMPARISONS:
            return self.of_truth(_COMPARISONS[op](x, y), form, a, b)
        if op in ("&", "|") and None not in (a.truth, b.truth) and all(map(_is_zero_or_one, (x, y))):
            both = (terms.conj if op == "&" else terms.disj)(self.truth(a), self.truth(b))
            return replace(self.of_truth(both, form, a, b), type=type)
        term = terms.BUILD[op](x, y) if ring else self._on_integers(op, x, y)
        return self.places.result(type, term, form, a, b, unwrapped=not type.signed and (ring or op == "<<"))

    def _on_integers(self, op: str, x: Term, y: Term) -> Term | None:
        if op in "/%":
            if y == 0:
                return None
            if self._natural(x) and self._natural(y):
                return terms.div(x, y) if op == "/" else terms.mod(x, y)
            return self._quotient(x, y) if op == "/" else terms.sub(x, terms.mul(self._quotient(x, y), y))
        if op in ("<<", ">>"):
            if not isinstance(y, int) or not 0 <= y < 64:
                return None
            return terms.mul(x, 2**y) if op == "<<" else terms.div(x, 2**y)
        if isinstance(x, int):
            x, y = y, x
        if not isinstance(y, int):
            return None
        if isinstance(x, int):
            return _BITWISE[op](x, y)
        if op == "&" and y & (y + 1) == 0:  # the low bits
            return terms.mod(x, y + 1) if y >= 0 else x
        if op == "&" and y < 0 and -y & (-y - 1) == 0:  # all but the low bits
            return terms.sub(x, terms.mod(x, -y))
        if y == 1 and op != "&":
            return terms.sub(terms.add(x, 1), terms.mul(1 if op == "|" else 2, terms.mod(x, 2)))
        return None

    def _quotient(self, x: Term, y: Term) -> Term:
        """`x / y` as C has it: rounded towards zero."""
        down, up = terms.div(x, y), terms.sub(0, terms.div(terms.sub(0, x), y))
        if self._natural(y):
            return down if self._natural(x) else terms.choose(terms.le(0, x), down, up)
        return terms.choose(
            terms.le(0, y), *(terms.choose(t, down, up) for t in (terms.le(0, x), terms.le(x, 0)))
        )

    def _on_reals(self, op: str, form: str, a: Value, b: Value) -> Value:
        whole = a.term is not None and b.term is not None and None not in map(self._in_double, (a, b))
        x, y = self.integer(a), self.integer(b)
        if op in _COMPARISONS:
            truth = _COMPARISONS[op](x, y) if whole else self.run.opaque(form.format(a.form, b.form)[:60])
            return self.of_truth(truth, form, a, b)
        type = next(
            (side.type for side in (a, b) if side.type != DOUBLE and isinstance(side.type, Plain)), DOUBLE
        )
        term = terms.BUILD[op](x, y) if whole and op in ("+", "-", "*") else None
        term = self._in_double(Value(type, term))
        ratio = (x, y) if whole and op == "/" and isinstance(y, int) and y > 0 else None
        return self.places.result(type, term, form, a, b, ratio=ratio)

    def _on_pointers(self, op: str, a: Value, b: Value) -> Value:
        pointer, steps = (a, b) if isinstance(a.type, PointerTo) else (b, a)
        if op not in "+-" or isinstance(steps.type, PointerTo):
            return self.places.unknown(LONG if op == "-" else INT, f"({{}} {op} {{}})", a, b)
        # A 64-bit subscript wraps just as the address does.
        wide = isinstance(steps.type, Integer) and steps.type.bits == 64 and steps.term is not None
        distance = steps.term if wide and steps.term is not None else self.integer(steps)
        if wide and isinstance(distance, int):
            distance = self._wrapped(distance, LONG)
        moved = self.places.step(pointer, distance if op == "+" else terms.sub(0, distance))
        if not terms.is_opaque(distance):
            return moved
        return replace(
            moved, form=f"{moved.form}[{op}{steps.form}]", operands=moved.operands + steps.operands
        )

    def select(self, test: Value, a: Value, b: Value) -> Value:
        """`test ? a : b`, where the two sides have been converted under their own conditions."""
        sides = (trees.cast(tree, trees.common(tree)) for tree in map(trees.tree_of, (a, b)))
        return replace(self._selected(test, a, b), tree=trees.select(trees.condition(test), *sides))

    def _selected(self, test: Value, a: Value, b: Value) -> Value:
        truth, form = self.truth(test), "({} ? {} : {})"
        if isinstance(a.type, PointerTo) or isinstance(b.type, PointerTo):
            type = a.type if isinstance(a.type, PointerTo) else b.type
            return Value(
                type, address=self.run.either(truth, *(self.convert(v, type).address for v in (a, b)))
            )
        integers = isinstance(a.type, Integer) and isinstance(b.type, Integer)
        type = b.type if isinstance(a.type, Integer) else a.type
        if isinstance(a.type, Integer) and isinstance(b.type, Integer):
            form = _typed(form, type := common(a.type, b.type))
        if a.term is None or b.term is None:
            return self.places.unknown(type, form, test, a, b)
        x, y = (self.integer(self.convert(side, type) if integers else side) for side in (a, b))
        return self.places.result(type, self._simplest(truth, x, y), form, test, a, b)

    def _simplest(self, test: Formula, x: Term, y: Term) -> Term:
        """`x if test else y`, without the choice where it spells `min`, `max`, `floord` or `ceild`."""
        chosen = terms.choose(test, x, y)
        if isinstance(test, int) or terms.is_opaque(chosen):
            return chosen
        for first, second, pick in ((x, y, terms.minimum), (y, x, terms.maximum)):
            if test in (terms.le(first, second), terms.lt(first, second)):
                return pick(x, y)
        if self.run.prover.implies(test, terms.eq(x, y)):
            return y
        return x if self.run.prover.implies(terms.negate(test), terms.eq(x, y)) else chosen


def _is_zero_or_one(term: Term) -> bool:
    return term in (0, 1) or (isinstance(term, Op) and term.op == "if" and term.args[1:] == (1, 0))


def _has_large_constant(term: Term) -> bool:
    return any(isinstance(part, int) and abs(part) >= _MODEST for part in terms.subterms(term))


def _typed(form: str, type: Integer) -> str:
    """An operation's form, with the type that it is done in: the holes for its operands do not show that."""
    return form if type == INT else f"{form} as {spelling(type)}"
