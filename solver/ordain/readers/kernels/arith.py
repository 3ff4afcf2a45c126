"""The integer operations of `arith`, on one lane, as terms.

A value of type `i1` is a formula. Any other is a term that is congruent to its bits, so sums, products and
truncations never wrap. `reads_exactly` says where the operands must also be within their type's signed range
for a result to be right: it is for the caller to prove or assume that.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence

from ordain.model import terms
from ordain.model.terms import Formula, Term, choose, conj, disj, eq, le, lt, negate
from ordain.readers.kernels.ir import element_of
from ordain.readers.mlir.integers import bits_of, ceiling
from ordain.readers.mlir.syntax.forms import PREDICATES
from ordain.readers.mlir.syntax.tree import Operation, Verbatim

Sure = Callable[[Formula], bool]
"""Whether a formula is known to hold. A no only makes a result longer."""

DIVISIONS = frozenset(f"arith.{name}" for name in ("divsi", "remsi", "divui", "remui", "ceildivsi"))
"""Their results mean nothing where the second operand is 0."""

_RING = {"addi": terms.add, "subi": terms.sub, "muli": terms.mul}
_BITWISE = {"andi": operator.and_, "ori": operator.or_, "xori": operator.xor}
_ON_TRUTHS = {
    **dict.fromkeys(("andi", "muli", "minui"), "and"),
    **dict.fromkeys(("ori", "maxui"), "or"),
    **dict.fromkeys(("xori", "addi", "subi"), "xor"),
}
_MODULAR = {*_RING, *_BITWISE, "shli", "trunci", "select", "bitcast", "constant"}


def width(op: Operation, operand: int = 0) -> int:
    """The bits of an operand's integers, or else 0."""
    return bits_of(element_of(op.operands[operand].type))


def reads_exactly(op: Operation) -> bool:
    """Whether the operands' signed values matter, and not only their remainders by a power of two."""
    return op.name.removeprefix("arith.") not in _MODULAR and width(op) > 1


def reads_unsigned(op: Operation) -> bool:
    """Whether it is also right for operands in the upper half of their type's unsigned range."""
    if op.name == "arith.cmpi":
        return PREDICATES[op.name][op.attribute("predicate", int)].startswith("u")
    return op.name.removeprefix("arith.") in ("extui", "divui", "remui", "shrui", "minui", "maxui")


def is_logical(op: Operation) -> bool:
    """Whether it joins two truths, as the product of two masks does."""
    return op.name.removeprefix("arith.") in _ON_TRUTHS and width(op) == 1


def constant(op: Operation) -> Term | None:
    """The integer or truth that each lane of an `arith.constant` has, if there is one."""
    value, bits = op.attributes.get("value"), bits_of(element_of(op.results[0].type))
    if isinstance(value, list) and len(set(value)) == 1:
        value = value[0]
    elif isinstance(value, Verbatim) and re.fullmatch(r"-?\d{1,20}|true|false", value.body):
        value = value.body == "true" if value.body.isalpha() else int(value.body)
    if not (bits and isinstance(value, int)):
        return None
    return bool(value) if bits == 1 else _signed(value, bits)


def evaluate(op: Operation, operands: Sequence[Term], sure: Sure = lambda _: False) -> Term | None:
    """The result of an operation, or None where it is no integer or has no term."""
    name = op.name.removeprefix("arith.")
    if name == op.name or len(op.results) != 1 or not (bits := bits_of(element_of(op.results[0].type))):
        return None
    if name == "constant":
        return constant(op)
    if not operands or not all(width(op, k) for k in range(len(operands))):
        return None
    match name, operands:
        case "select", [test, a, b]:
            return select(test, a, b, bits)
        case "cmpi", [a, b]:
            number, names = op.attribute("predicate", int), PREDICATES[op.name]
            op.expect(0 <= number < len(names), "a valid predicate")
            result: Term | None = _compare(names[number], a, b, width(op), sure)
        case "extsi" | "extui" | "trunci" | "bitcast", [a]:
            result = _convert(name, a, width(op), bits, sure)
        case _, [a, b]:
            result = _logical(name, a, b) if bits == 1 else _binary(name, a, b, bits, sure)
        case _:
            return None
    return _signed(result, bits) if bits > 1 and isinstance(result, int) else result


def select(test: Formula, a: Term, b: Term, bits: int) -> Term:
    if a == b:
        return a
    return disj(conj(test, a), conj(negate(test), b)) if bits == 1 else choose(test, a, b)


def _signed(value: int, bits: int) -> int:
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def _decided(test: Formula, sure: Sure) -> Formula:
    return test if isinstance(test, int) or not sure(test) else True


def _unsigned(a: Term, bits: int, sure: Sure) -> Term:
    return choose(_decided(le(0, a), sure), a, terms.add(a, 2**bits))


def _compare(predicate: str, a: Term, b: Term, bits: int, sure: Sure) -> Formula:
    if bits == 1:
        a, b = (choose(side, 1 if predicate[0] == "u" else -1, 0) for side in (a, b))
    elif predicate[0] == "u":
        a, b = _unsigned(a, bits, sure), _unsigned(b, bits, sure)
    cases = {"eq": eq(a, b), "lt": lt(a, b), "le": le(a, b), "gt": lt(b, a), "ge": le(b, a)}
    return negate(cases["eq"]) if predicate == "ne" else cases[predicate[-2:]]


def _convert(name: str, a: Term, source: int, target: int, sure: Sure) -> Term:
    if source == 1 < target:
        return choose(a, 1 if name == "extui" else -1, 0)
    if target == 1 < source:
        return eq(terms.mod(a, 2), 1)
    return _unsigned(a, source, sure) if name == "extui" else a


def _logical(name: str, a: Formula, b: Formula) -> Formula | None:
    return {"and": conj(a, b), "or": disj(a, b), "xor": select(b, negate(a), a, 1)}.get(
        _ON_TRUTHS.get(name, "")
    )


def _binary(name: str, a: Term, b: Term, bits: int, sure: Sure) -> Term | None:
    if name in _RING:
        return _RING[name](a, b)
    if name in _BITWISE:
        return _bitwise(name, *((b, a) if isinstance(a, int) else (a, b)))
    if name in ("shli", "shrsi", "shrui"):
        if not (isinstance(b, int) and 0 <= b < bits):
            return None
        a = _unsigned(a, bits, sure) if name == "shrui" else a
        return (terms.mul if name == "shli" else terms.div)(a, 2**b)
    if name in ("minsi", "maxsi"):
        return terms.BUILD[name[:3]](a, b)
    if unsigned := {"minui": "min", "maxui": "max", "divui": "//", "remui": "%"}.get(name):
        return terms.BUILD[unsigned](_unsigned(a, bits, sure), _unsigned(b, bits, sure))
    if name not in ("divsi", "remsi", "ceildivsi"):
        return None
    positive = _decided(le(1, b), sure)
    if name == "ceildivsi":
        return ceiling(a, b) if positive is True else _minus(terms.div(_minus(a), b))
    divide = terms.div if name == "divsi" else terms.mod
    # These round towards zero, which is down just where the signs agree.
    agree = select(positive, _decided(le(0, a), sure), le(a, 0), 1)
    return choose(agree, divide(a, b), _minus(divide(_minus(a), b)))


def _minus(a: Term) -> Term:
    return terms.sub(0, a)


def _bitwise(name: str, a: Term, b: Term) -> Term | None:
    if not isinstance(b, int):
        return None
    if isinstance(a, int):
        return _BITWISE[name](a, b)
    if name == "andi":
        mask = ~b if b < 0 else b
        low = mask & -mask or 1
        if mask & (mask + low):  # not one run of ones
            return None
        field = terms.sub(terms.mod(a, mask + low), terms.mod(a, low))
        return terms.sub(a, field) if b < 0 else field
    if (common := _bitwise("andi", a, b)) is None:
        return None
    return terms.sub(terms.add(a, b), terms.mul(1 if name == "ori" else 2, common))
