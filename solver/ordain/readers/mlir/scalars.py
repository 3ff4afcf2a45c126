"""`arith`, `math` and the affine operations that only compute."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from ordain.model import terms
from ordain.model.files import MAX_RANK
from ordain.model.terms import Term, conj, disj, le, lt, negate
from ordain.model.values import TRUTH, Apply, Expression, Index, Unknown, cast, literal
from ordain.readers.mlir.integers import Integers, bits_of, is_short
from ordain.readers.mlir.run import Run, Scalar, value_type
from ordain.readers.mlir.sizes import is_exact
from ordain.readers.mlir.syntax.forms import ARITY, CASTS, PREDICATES
from ordain.readers.mlir.syntax.tree import DYNAMIC, AffineMap, Operation, Real, Type, Value, Verbatim

_PACKED = {"f16": "<e", "bf16": "<f", "f32": "<f", "f64": "<d"}
_ON_FLOATS = {
    "addf": "+", "subf": "-", "mulf": "*", "divf": "/", "negf": "neg", "remf": "fmod", "absf": "fabs",
    "powf": "pow", "minimumf": "min", "maximumf": "max", "minnumf": "fmin", "maxnumf": "fmax",
}  # fmt: skip
_ON_INTEGERS = {
    "addi": "+", "subi": "-", "muli": "*", "andi": "&", "ori": "|", "xori": "^", "shli": "<<", "shrsi": ">>",
    "divsi": "/", "remsi": "%", "minsi": "min", "maxsi": "max",
}  # fmt: skip
_INTEGER_MATH = ("absi", "ctlz", "cttz", "ctpop", "ipowi")


def is_float(type: Type) -> bool:
    return bool(re.fullmatch(r"[bt]?f\d\w*", str(type)))


def known(term: Term, type: Type, otherwise: Expression | None = None) -> Scalar:
    """`otherwise` spells the value where its term is not affine."""
    return Scalar(
        str(type), otherwise if otherwise and not is_exact(term) else Index(term, value_type(type)), term
    )


def flags_of(op: Operation) -> str:
    """Those that change what an operation may give."""
    flags = []
    for name in ("fastmath", "overflowFlags"):
        if name in op.attributes:
            flags += sorted(set(re.findall(r"\w+", op.attribute(name, Verbatim).body)) - {"none"})
    flags += ["exact"] * ("isExact" in op.attributes)
    if "roundingmode" in op.attributes:
        flags.append(f"rounding {op.attribute('roundingmode', int)}")
    return ",".join(flags)


@dataclass
class Scalars:
    run: Run
    integers: Integers

    def constant(self, op: Operation) -> list[Scalar]:
        op.expect(len(op.results) == 1 and "value" in op.attributes, "a value and one result")
        value, type = op.attributes["value"], op.results[0].type
        if bits := bits_of(type):
            op.expect(
                isinstance(value, int) and -(2 ** (bits - 1)) <= value < 2**bits, f"a value that fits {type}"
            )
            return [known(bool(value) if bits == 1 else self.integers.wrapped(value, type), type)]
        if not is_float(type):
            raise self.run.not_modelled(f"of type {type}")
        op.expect(isinstance(value, Real | int), "a number")
        return [Scalar(str(type), _number(op, value, str(type)))]

    def affine(self, op: Operation) -> list[Scalar]:
        results = self.integers.affine(op.attribute("map", AffineMap), self.run.integers(op.operands))
        op.expect(len(results) == 1 or (results and op.name != "affine.apply"), "a map with a result")
        return [self._index(op, reduce(terms.maximum if op.name == "affine.max" else terms.minimum, results))]

    def _index(self, op: Operation, term: Term) -> Scalar:
        if terms.is_opaque(term) or not is_short(term):
            unknown = Unknown(f"line {self.run.line}: {op.name} of data", "i64")
            return Scalar("index", Apply(op.name, (unknown, *self.run.sources(op.operands)), "i64"))
        return known(term, "index")

    def _basis(self, op: Operation, operands: Sequence[Value], rank: int) -> tuple[Term, ...]:
        """The extents of all axes but the outermost, which is only a hint."""
        sizes = op.integers("static_basis") if "static_basis" in op.attributes else [DYNAMIC] * len(operands)
        op.expect(0 < rank <= MAX_RANK and rank - len(sizes) in (0, 1), "an extent for each inner axis")
        basis = self.run.filled(sizes, operands)[len(sizes) - rank + 1 :]
        for extent in basis:
            self.run.require(le(1, extent), "with an extent that may not be positive")
        return basis

    def delinearize(self, op: Operation) -> list[Scalar]:
        op.expect(op.operands, "an index")
        (rest,), index = self.run.integers(op.operands[:1]), list[Term]()
        self.run.require(le(0, rest), "of an index that may be negative")
        for extent in reversed(self._basis(op, op.operands[1:], len(op.results))):
            index.insert(0, terms.mod(rest, extent))
            rest = terms.div(rest, extent)
        return [self._index(op, term) for term in (rest, *index)]

    def linearize(self, op: Operation) -> list[Scalar]:
        index, extents = op.segments(2)
        basis, (flat, *rest) = self._basis(op, extents, len(index)), self.run.integers(index)
        for position, extent in zip(rest, basis):
            if "disjoint" in op.attributes:
                self.run.require(conj(le(0, position), lt(position, extent)), "that may not be disjoint")
            flat = terms.add(terms.mul(flat, extent), position)
        return [self._index(op, flat if terms.is_opaque(flat) else self.integers.wrapped(flat, "index"))]

    def operation(self, op: Operation) -> list[Scalar]:
        op.expect(len(op.operands) == ARITY[op.name], f"{ARITY[op.name]} operands")
        op.expect(len(op.results) == 1, "one result")
        name, type = op.name.partition(".")[2], op.results[0].type
        args = [self.run.scalar(value) for value in op.operands]
        for other in (*(arg.type for arg in args), type):
            if not (bits_of(other) or is_float(other)):
                raise self.run.not_modelled(f"of type {other}")
        op.expect(
            _well_typed(op.name, [arg.type for arg in args], str(type)),
            "operands and a result of other types",
        )
        predicate = ""
        if op.name in PREDICATES:
            op.expect(0 <= op.attribute("predicate", int) < len(PREDICATES[op.name]), "a known predicate")
            predicate = PREDICATES[op.name][op.attributes["predicate"]]
        if name == "select" and not flags_of(op):
            return [self.select(*args)]
        return [self.computed(name, args, str(type), predicate, flags_of(op))]

    def select(self, test: Scalar, a: Scalar, b: Scalar) -> Scalar:
        if isinstance(test.term, int):
            return a if test.term else b
        value = Apply("select", (test.value, a.value, b.value), a.value.type)
        if test.term is None or a.term is None or b.term is None:
            return Scalar(a.type, value)
        if a.type == "i1":
            term = disj(conj(test.term, a.term), conj(negate(test.term), b.term))
        else:
            term = _picked(test.term, a.term, b.term)
        return known(term, a.type, value) if is_short(term) else Scalar(a.type, value)

    def computed(
        self, name: str, args: Sequence[Scalar], type: str, predicate: str = "", flags: str = ""
    ) -> Scalar:
        operands, result = tuple(arg.value for arg in args), value_type(type)
        value = None if flags else _expression(name, operands, result, predicate)
        # Any other name is a function of which nothing is known, so it equals only itself.
        value = value or Apply(
            f"{name}<{predicate}{',' * bool(predicate and flags)}{flags}>", operands, result
        )
        given = [arg.term for arg in args if arg.term is not None]
        term = None
        if len(given) == len(args) and bits_of(type):
            if name == "cmpi":
                term = self.integers.compare(predicate, given[0], given[1], args[0].type)
            elif name in CASTS:
                term = None if flags else self.integers.convert(name, given[0], args[0].type, type)
            elif name not in _INTEGER_MATH:
                term = self.integers.binary(name, given[0], given[1], type, flags)
        return known(term, type, value) if term is not None and is_short(term) else Scalar(type, value)


def _picked(test: Term, a: Term, b: Term) -> Term:
    """`a if test else b`, as a `min` or `max` where it spells one."""
    for x, y, pick in ((a, b, terms.minimum), (b, a, terms.maximum)):
        if test in (terms.le(x, y), terms.lt(x, y)):
            return pick(a, b)
    return a if a == b else terms.choose(test, a, b)


def _well_typed(op: str, operands: Sequence[str], result: str) -> bool:
    name, first = op.partition(".")[2], operands[0]
    if name == "select":
        return list(operands) == ["i1", result, result]
    if name == "fpowi":
        return is_float(first) and first == result and bool(bits_of(operands[1]))
    if name in CASTS:
        floats = name in ("extf", "truncf")
        kinds = (floats or name.startswith("fpto"), floats or name.endswith("tofp"))
        return name == "bitcast" or (is_float(first), is_float(result)) == kinds
    on_floats = name not in _INTEGER_MATH if op.startswith("math") else name.endswith("f")
    alike = len(set(operands)) == 1 and result == ("i1" if op in PREDICATES else first)
    return alike and is_float(first) == on_floats


def _number(op: Operation, value: Real | int, type: str) -> Expression:
    """A floating-point constant. An integer gives its bits."""
    if type in _PACKED and isinstance(value, int):
        size, bits = struct.calcsize(_PACKED[type]), value << 16 * (type == "bf16")
        op.expect(0 <= bits < 256**size, f"a value that fits {type}")
        (number,) = struct.unpack(_PACKED[type], bits.to_bytes(size, "little"))
        value = value if math.isnan(number) else Real(number)
    if type in _PACKED and isinstance(value, Real):
        return literal(value.value, type)
    return Apply(f"constant<{value.value if isinstance(value, Real) else hex(value)}>", (), type)


def _unsigned(value: Expression) -> Expression:
    return cast(value, f"u{value.type[1:]}")


def _signed(value: Expression) -> Expression:
    return Apply("neg", (cast(value, "i8"),), "i8") if value.type == TRUTH else value


def _not(test: Expression) -> Expression:
    return Apply("select", (test, Index(False, TRUTH), Index(True, TRUTH)), TRUTH)


def _expression(name: str, args: tuple[Expression, ...], type: str, predicate: str) -> Expression | None:
    first = args[0]
    if predicate:
        return _comparison(name, predicate, *args)
    if name in CASTS:
        if name == "bitcast":
            return first if first.type == type else None
        if type == TRUTH:
            low = Apply("&", (first, Index(1, first.type)), first.type)
            return None if is_float(first.type) else Apply("!=", (low, Index(0, first.type)), TRUTH)
        if name == "fptoui":
            return cast(cast(first, f"u{type[1:]}"), type)
        return cast(_unsigned(first) if name.endswith("ui") or name == "uitofp" else _signed(first), type)
    if is_float(type):
        return None if name in ("fpowi", "rsqrt") else Apply(_ON_FLOATS.get(name, name), args, type)
    if type == TRUTH:
        return Apply(_ON_INTEGERS[name], args, type) if name in ("andi", "ori", "xori") else None
    if op := _ON_INTEGERS.get(name):
        return Apply(op, args, type)
    if name.endswith("ui") and (op := _ON_INTEGERS.get(name.replace("ui", "si"))):
        return cast(Apply(op, tuple(map(_unsigned, args)), f"u{type[1:]}"), type)
    return None


def _comparison(name: str, predicate: str, a: Expression, b: Expression) -> Expression:
    if name == "cmpi" and len(predicate) == 3:
        a, b = map(_unsigned if predicate[0] == "u" else _signed, (a, b))
    elif predicate in ("true", "false"):
        return Index(predicate == "true", TRUTH)
    elif predicate == "one":
        return Apply("|", (Apply("<", (a, b), TRUTH), Apply("<", (b, a), TRUTH)), TRUTH)
    elif predicate == "ord":
        return Apply("&", (Apply("==", (a, a), TRUTH), Apply("==", (b, b), TRUTH)), TRUTH)
    elif predicate[0] == "u" and predicate != "une":
        opposite = {"eq": "one", "gt": "ole", "ge": "olt", "lt": "oge", "le": "ogt", "no": "ord"}
        return _not(_comparison(name, opposite[predicate[1:]], a, b))
    sign = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": "<", "ge": "<="}[predicate[-2:]]
    return Apply(sign, (b, a) if predicate[-2] == "g" else (a, b), TRUTH)
