"""A tensor as a function from a lane's index to a term. Only what an access needs is worked out."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from math import prod

from ordain.model import terms
from ordain.model.grid import Computed, Use, datum
from ordain.model.terms import Formula, Op, Opaque, Term
from ordain.readers.kernels import arith
from ordain.readers.kernels.global_ops import is_address, touch
from ordain.readers.kernels.ir import element_of, place, shape_of
from ordain.readers.mlir.integers import bits_of
from ordain.readers.mlir.syntax.tree import Operation, Type

Index = tuple[Term, ...]

_MAX_TERM = 2000
_SAME = ("ttg.convert_layout", "gluon.set_auto_layout")


@dataclass(frozen=True)
class Lane:
    """An integer, a truth, or an address: so many bytes into the argument whose number is `base`."""

    value: Computed
    uses: tuple[Use, ...] = ()
    """What must not wrap for the value to be right."""
    base: Term | None = None
    box: tuple[tuple[Term, Term], ...] = ()
    """A descriptor's extent and stride in bytes, along each axis."""
    item: int = 0
    """The bytes of a descriptor's elements."""

    @property
    def term(self) -> Term:
        return self.value.term

    def exact(self, bits: int, guard: Formula, unsigned: bool = False) -> Lane:
        """This lane, where its value is needed and not only its bits."""
        use = Use(self.value, bits, guard, unsigned)
        return self if datum(self.term) or use.fits is True else replace(self, uses=(*self.uses, use))

    def under(self, condition: Formula) -> Lane:
        return replace(self, uses=tuple(use.under(condition) for use in self.uses))


Lanes = Callable[[Index], Lane]


def uses_of(lanes: Iterable[Lane]) -> tuple[Use, ...]:
    return tuple(dict.fromkeys(use for lane in lanes for use in lane.uses))


def plain(op: Operation, term: Term, *sources: Lane) -> Lane:
    return Lane(Computed(term, place(op)), uses_of(sources))


def opaque(op: Operation, what: str = "") -> Lane:
    what = what or ("a value loaded from memory" if touch(op) else f"the result of {op.name}")
    return plain(op, Opaque(what, place(op).line))


def pointee_bytes(type: Type) -> int:
    bits = re.match(r"!tt\.ptr<(?:!tt\.ptr|[a-z]+(\d+))", element_of(type))
    return -(-int(bits[1] or 64) // 8) if bits else 0


def selected(op: Operation, test: Lane, a: Lane, b: Lane, type: Type) -> Lane:
    if a is b:
        return a
    bits = bits_of(element_of(type))
    if bits != 1 and (unknown := datum(a.term) or datum(b.term) or datum(test.term)):
        return plain(op, unknown)
    if a.box or b.box:
        return opaque(op, "a choice between descriptors")
    sources = (test, a.under(test.term), b.under(terms.negate(test.term)))
    base = None if a.base is None or b.base is None else arith.select(test.term, a.base, b.base, 0)
    term = arith.select(test.term, a.term, b.term, bits)
    return Lane(Computed(term, place(op), (a.value, b.value)), uses_of(sources), base)


def results(op: Operation, operands: Sequence[Lanes], domain: Formula, sure: arith.Sure) -> list[Lanes]:
    """The results of an operation with no regions. `domain` holds wherever it runs."""

    def result(number: int) -> Lanes:
        return cache(lambda index: _lane(op, number, operands, index, domain, sure))

    return [result(number) for number in range(len(op.results))]


def _lane(
    op: Operation, number: int, operands: Sequence[Lanes], index: Index, domain: Formula, sure: arith.Sure
) -> Lane:
    type = op.results[number].type
    if not (bits_of(element_of(type)) or is_address(op.results[number])):
        return opaque(op, "a floating-point value")
    if (moved := _source(op, number, index)) is not None:
        return operands[0](moved)
    match op.name:
        case "tt.make_range":
            return plain(op, terms.add(index[0], op.attribute("start", int)))
        case "tt.join":
            first = plain(op, terms.eq(index[-1], 0))
            return selected(op, first, operands[0](index[:-1]), operands[1](index[:-1]), type)
        case "arith.select":
            test = operands[0](index if shape_of(op.operands[0].type) else ())
            return selected(op, test, operands[1](index), operands[2](index), type)
        case "tt.addptr":
            start, step = operands[0](index), operands[1](index)
            if unknown := datum(start.term) or datum(step.term):
                return plain(op, unknown)
            if (bits := arith.width(op, 1)) == 1:
                return opaque(op)
            term = terms.add(start.term, terms.mul(pointee_bytes(type), step.term))
            uses = uses_of([start, step.exact(bits, domain) if bits < 64 else step])
            return Lane(Computed(term, place(op)), uses, start.base) if _is_short(term) else _long(op)
        case "math.absi" if arith.width(op) > 1:
            signed = operands[0](index).exact(arith.width(op), domain)
            size = datum(signed.term) or terms.maximum(signed.term, terms.sub(0, signed.term))
            return plain(op, size, signed) if _is_short(size) else _long(op)
        case "tt.make_tensor_descriptor":
            return _descriptor(op, [operand(()) for operand in operands], domain)
    if op.name.startswith("arith.") and all(arith.width(op, k) for k in range(len(operands))):
        return _arithmetic(op, [operand(index) for operand in operands], domain, sure)
    return opaque(op, "a floating-point value" * (op.name in ("arith.cmpf", "arith.fptosi", "arith.fptoui")))


def _source(op: Operation, number: int, index: Index) -> Index | None:
    """For an operation that only moves lanes, the index in its operand of this one."""
    source = shape_of(op.operands[0].type) if op.operands else ()
    match op.name:
        case "tt.splat" | "tt.unsplat" | "tt.broadcast":
            return tuple(0 if extent == 1 else index[axis] for axis, extent in enumerate(source))
        case "tt.expand_dims":
            axis = op.attribute("axis", int)
            return index[:axis] + index[axis + 1 :]
        case "tt.trans":
            return tuple(at for _, at in sorted(zip(op.integers("order"), index)))
        case "tt.split":
            return (*index, number)
        case "tt.reshape" if not op.attributes.get("allow_reorder"):
            shape = shape_of(op.results[0].type)
            flat = terms.dot([prod(shape[axis + 1 :]) for axis in range(len(shape))], index)
            digits = [terms.div(flat, prod(source[axis + 1 :])) for axis in range(len(source))]
            return (digits[0], *(terms.mod(digit, extent) for digit, extent in zip(digits[1:], source[1:])))
        case "tt.bitcast" if is_address(op.operands[0]) or arith.width(op):
            return index
    return index if op.name in _SAME else None


def _arithmetic(op: Operation, lanes: list[Lane], domain: Formula, sure: arith.Sure) -> Lane:
    if not arith.is_logical(op) and (
        unknown := next(filter(None, (datum(lane.term) for lane in lanes)), None)
    ):
        return plain(op, unknown)
    if (term := arith.evaluate(op, [lane.term for lane in lanes], sure)) is None:
        return opaque(op)
    if not _is_short(term):
        return _long(op)
    if op.name in ("arith.addi", "arith.maxsi", "arith.minsi"):
        term = _without_choices(term, sure)
    exact, unsigned = arith.reads_exactly(op), arith.reads_unsigned(op)
    uses = uses_of(lane.exact(arith.width(op), domain, unsigned) if exact else lane for lane in lanes)
    if op.name in arith.DIVISIONS:
        divisor = Use(Computed(lanes[1].term, place(op)), 0, domain)
        uses += () if divisor.fits is True or sure(divisor.fits) else (divisor,)
    parts = () if exact or op.name == "arith.trunci" else tuple(lane.value for lane in lanes)
    result = Lane(Computed(term, place(op), parts), uses)
    flags = getattr(op.attributes.get("overflowFlags"), "body", "none")
    return (
        result if flags == "none" else result.exact(arith.width(op), domain) if flags == "nsw" else opaque(op)
    )


def _without_choices(term: Term, sure: arith.Sure) -> Term:
    """Inductor writes the stride `max(1, n)` as `(1 >= n) + n * (n > 1)`, which is `n` for any size."""

    def chooses(part: Term) -> bool:
        return any(isinstance(each, Op) and each.op in ("if", "min", "max") for each in terms.subterms(part))

    if not chooses(term) or any("." in name for name in terms.variables(term)):
        return term
    compared = (p for p in terms.subterms(term) if isinstance(p, Op) and p.op in ("<=", "min", "max"))
    sides = dict.fromkeys(side for part in compared for side in part.args if not chooses(side))
    return next((side for side in sides if sure(terms.eq(term, side))), term)


def _descriptor(op: Operation, lanes: list[Lane], domain: Formula) -> Lane:
    if unknown := next(filter(None, (datum(lane.term) for lane in lanes)), None):
        return plain(op, unknown)
    rank, item = len(lanes) // 2, pointee_bytes(op.operands[0].type)
    shape, strides = [lane.exact(32, domain) for lane in lanes[1 : 1 + rank]], lanes[1 + rank :]
    box = tuple((extent.term, terms.mul(item, stride.term)) for extent, stride in zip(shape, strides))
    return replace(lanes[0], uses=uses_of([lanes[0], *shape, *strides]), box=box, item=item)


def _is_short(term: Term) -> bool:
    return next(islice(terms.subterms(term), _MAX_TERM, None), None) is None


def _long(op: Operation) -> Lane:
    return opaque(op, "an expression that is too long")
