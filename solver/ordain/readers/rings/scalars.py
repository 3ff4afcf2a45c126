"""Scalar `arith` operations, with a variable for each result that is invariant and not a sum."""

from __future__ import annotations

from collections.abc import Sequence

from ordain.model import terms
from ordain.model.linear import simplified, summands, tidy
from ordain.model.terms import Opaque, Term, choose, eq
from ordain.readers.kernels import arith
from ordain.readers.kernels.ir import place
from ordain.readers.mlir.integers import bits_of, is_short
from ordain.readers.mlir.syntax.tree import Operation
from ordain.readers.rings.quantities import Quantities

_SIGNS = {
    "muli": "*",
    "divsi": "/",
    "divui": "/",
    "remsi": "%",
    "remui": "%",
    "andi": "&",
    "ori": "|",
    "xori": "^",
}
_SIGNS |= {"shrsi": ">>", "shrui": ">>"}
_HASHING = 2**20
"""A factor as large as this is meant to overflow."""


def evaluate(op: Operation, operands: Sequence[Term], quantities: Quantities) -> Term | None:
    """None where the result is best treated as data. That includes all that is likely to wrap."""
    name, bits = op.name.removeprefix("arith."), bits_of(op.results[0].type)
    if op.name in arith.DIVISIONS and 0 in operands[1:]:
        return None
    result = arith.evaluate(op, operands)
    if result is None and name in ("andi", "ori", "xori") and len(operands) == 2 and bits > 1:
        a, b = operands  # a phase is often flipped by a value that turns out to be 0 or 1
        cases = [arith.evaluate(op, [a, bit]) for bit in (0, 1)]
        if not (quantities.is_invariant(terms.add(a, b)) or cases[0] is None or cases[1] is None):
            result = choose(eq(b, 0), cases[0], choose(eq(b, 1), cases[1], Opaque(op.name, place(op).line)))
    if result is None or isinstance(result, int):
        return result
    if not is_short(result) or 1 < bits < 32:
        return None
    if bits == 1 or terms.is_opaque(result):
        return result
    if name in ("muli", "shli"):
        result = simplified(result)
        if any(abs(factor) >= _HASHING for factor in summands(result).values()):
            return None
    if (
        name in ("addi", "subi", "shli")
        or len(operands) != 2
        or (name == "muli" and not any(terms.non_affine(result)))
    ):
        return tidy(result)
    x, y = (terms.show(each, 7 * (name in _SIGNS)) for each in operands)
    text = f"{x} {_SIGNS[name]} {y}" if name in _SIGNS else f"{name[:-2]}({x}, {y})"
    return quantities.named(tidy(result), text, op.results[0].name)
