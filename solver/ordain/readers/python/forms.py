"""What an assignment computes: its text, its form without subscripts, and whether it is a reduction."""

from __future__ import annotations

import ast
import copy
from collections.abc import Mapping
from typing import Any

from ordain.model import terms
from ordain.model.terms import Term
from ordain.readers.python.expressions import is_term
from ordain.readers.python.values import Part, Temporary, Truth

Values = Mapping[ast.AST, object]
_OPERATORS = {ast.Add: "+", ast.Sub: "+", ast.Mult: "*"}


def text_of(node: ast.AST, values: Values) -> str:
    """The source, with each integer variable replaced by its value in loop variables and parameters."""

    def spelled(part: ast.AST) -> ast.AST | None:
        value: Any = values.get(part)
        known = isinstance(part, ast.Name) and is_term(value) and not terms.is_opaque(value)
        return ast.Name(terms.show(value, 7)) if known else None

    return ast.unparse(_rewritten(node, spelled))


def form_of(node: ast.AST, values: Values) -> tuple[str, tuple[Term, ...]]:
    """The source with each access as its array's name and each integer as `_`, and those integers."""
    operands: list[Term] = []

    def hole(part: ast.AST) -> ast.AST | None:
        value: Any = values.get(part)
        if isinstance(value, Temporary):
            value = value.cell
        if isinstance(value, Part):
            return ast.Name(value.array.name)
        if isinstance(value, Truth):
            value = terms.choose(value.formula, 1, 0)
        if not is_term(value) or terms.is_opaque(value):
            return None
        operands.append(value)
        return ast.Name("_")

    return ast.unparse(_rewritten(node, hole)), tuple(operands)


def reduction_of(node: ast.stmt, values: Values) -> str:
    """The operator of `c += e`, `c = c + e` or `c = min(c, e)`. The caller checks that e does not read c."""
    match node:
        case ast.AugAssign(op=op):
            return _OPERATORS.get(type(op), "")
        case ast.Assign([target], ast.BinOp(left, op, right)):
            sides, name = [left] if isinstance(op, ast.Sub) else [left, right], _OPERATORS.get(type(op), "")
        case ast.Assign([target], ast.Call(ast.Name("min" | "max" as name), [_, _] as sides, [])):
            pass
        case _:
            return ""
    return name if any(values.get(side) == values.get(target) for side in sides) else ""


def _rewritten(node: Any, change: Any) -> Any:
    if isinstance(node, list):
        return [_rewritten(item, change) for item in node]
    if not isinstance(node, ast.AST):
        return node
    if (changed := change(node)) is not None:
        return changed
    twin = copy.copy(node)
    for field, value in ast.iter_fields(node):
        setattr(twin, field, _rewritten(value, change))
    return twin
