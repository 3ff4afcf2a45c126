"""The values that an assignment writes, and that a condition tests, as expressions over its reads."""

from __future__ import annotations

import ast
import re
from collections import ChainMap
from collections.abc import Sequence
from typing import Any

from ordain.model import terms
from ordain.model.linear import simplified
from ordain.model.program import Access
from ordain.model.terms import Term
from ordain.model.values import TRUTH, Apply, Expression, Index, Read, Store, Unknown, literal
from ordain.readers.python.expressions import Expressions
from ordain.readers.python.values import Choice, Data, Part, Range, Temporary, Truth, is_term

_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "pow"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Eq: "==", ast.NotEq: "!=", ast.Gt: "<", ast.GtE: "<="}
_FALSE, _TRUE = Index(False, TRUTH), Index(True, TRUTH)


def stores_of(
    node: ast.stmt, scope: Expressions, writes: Sequence[Access], before: object
) -> tuple[Store, ...]:
    """Of a statement with one target. `before` is what the name in `name += ...` stood for."""
    values, accesses = scope.values, (*scope.reads, *writes)
    match node:
        case ast.Assign([target], source) | ast.AnnAssign(target, _, ast.expr() as source):
            pass
        case ast.AugAssign(target, op, value):
            source = ast.BinOp(target, op, value)
        case _:
            return ()
    written = values.get(target)
    part = written.cell if isinstance(written, Temporary) else written
    stored = [position for position, access in enumerate(accesses) if access.mode == "write"]
    if len(stored) != 1 or not isinstance(part, Part) or (lengths := _lengths(part)) is None:
        return ()
    trees = _Trees(scope, lengths, {target: before} if isinstance(written, Temporary) else {})
    return (Store(stored[0], trees.of(source)),)


def outcome_of(node: ast.expr, scope: Expressions) -> Expression:
    return _Trees(scope, [], {}).truth(node)


class _Trees:
    def __init__(self, scope: Expressions, lengths: list[Term], earlier: dict[ast.AST, object]) -> None:
        self._scope, self._lengths, self._values = scope, lengths, ChainMap(earlier, scope.values)

    def of(self, node: ast.expr) -> Expression:
        value: Any = self._values.get(node)
        if known := self._known(value):
            return known
        match node:
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return Apply(_ARITHMETIC[type(op)], (self.of(left), self.of(right)), "")
            case ast.UnaryOp(ast.USub(), operand):
                return Apply("neg", (self.of(operand),), "")
            case ast.Compare() | ast.UnaryOp(ast.Not()):
                return self.truth(node)
            case ast.IfExp(test, then, otherwise):
                return Apply("select", (self.truth(test), self.of(then), self.of(otherwise)), "")
            case ast.Call(callee, args, []) if not self._lengths and (name := self._function(callee)):
                if args and (name not in ("min", "max") or len(args) == 2):
                    return Apply(name, tuple(map(self.of, args)), "")
        return Unknown(f"`{ast.unparse(node)[:40]}`")

    def truth(self, node: ast.expr) -> Expression:
        match node:
            case _ if isinstance(known := self._known(self._values.get(node)), Index):
                return known if known.type == TRUTH else Index(terms.negate(terms.eq(known.term, 0)), TRUTH)
            case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS:
                sides = self.of(left), self.of(right)
                return Apply(
                    _COMPARISONS[type(op)], sides[::-1] if isinstance(op, ast.Gt | ast.GtE) else sides, TRUTH
                )
            case ast.Compare():
                return Unknown(f"`{ast.unparse(node)[:40]}`", TRUTH)
            case ast.UnaryOp(ast.Not(), operand):
                return Apply("select", (self.truth(operand), _FALSE, _TRUE), TRUTH)
            case ast.BoolOp(op, [*first, last]):
                result = self.truth(last)
                for test in map(self.truth, reversed(first)):
                    sides = (result, _FALSE) if isinstance(op, ast.And) else (_TRUE, result)
                    result = Apply("select", (test, *sides), TRUTH)
                return result
        return Apply("cast", (self.of(node),), TRUTH)

    def _known(self, value: Any) -> Expression | None:
        match value:
            case Temporary(part) | (Part() as part):
                return self._read(part)
            case Truth(formula) if not terms.is_opaque(formula):
                return Index(formula, TRUTH)
            case Data(form=(ast.Constant(float(number)), ())):
                return (
                    Index(int(number), "") if number.is_integer() and number < 2**53 else literal(number, "")
                )
            case Choice([*cases, (_, last)]) if not any(terms.is_opaque(when) for when, _ in cases):
                result = self._known(last)
                for when, case in reversed(cases):
                    side = self._known(case)
                    result = side and result and Apply("select", (Index(when, TRUTH), side, result), "")
                return result
        return Index(value, "") if is_term(value) and not terms.is_opaque(value) else None

    def _read(self, part: Part) -> Expression:
        """One cell, or a slice whose cells go one by one to those of the target."""
        own = part.accesses("read")[0]
        for position, access in enumerate(self._scope.reads if _lengths(part) in ([], self._lengths) else ()):
            if (access.array, access.index) == (own.array, own.index) and (
                own.index is not None or access == own
            ):
                return Read(position, "")
        return Unknown(f"which cell of {part.array.name} is read")

    def _function(self, callee: ast.expr) -> str:
        """The name of a function from outside. One of the file's own may differ between two versions."""
        text = ast.unparse(callee)
        if self._scope.builtin(callee) in ("min", "max", "abs") or re.fullmatch(r"math\.\w+", text):
            return text.removeprefix("math.")
        return "" if self._scope.helper(callee) or "." not in text else text


def _lengths(part: Part) -> list[Term] | None:
    """Of its sliced axes, where each rises by ones."""
    ranges = [axis for axis in part.axes if isinstance(axis, Range)]
    if len(part.axes) != len(part.array.shape) or (ranges and part.window):
        return None
    if any(axis.step != 1 or axis.rising is not True for axis in ranges):
        return None
    return [simplified(terms.sub(axis.stop, axis.start)) for axis in ranges]
