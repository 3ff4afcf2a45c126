"""What an assignment computes: its text, its form without subscripts, and whether it is a reduction."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

from ordain.model import terms
from ordain.model.terms import Term
from ordain.readers.python.values import Choice, Data, Items, Part, Temporary, Truth, is_term

Values = Mapping[ast.AST, object]
_NESTED = (ast.AST, list)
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
    tree, operands = outline(node, values)
    return ast.unparse(tree), operands


def outline(node: ast.AST, values: Values) -> tuple[Any, tuple[Term, ...]]:
    """`form_of`, as a tree. A name gives way to what it was set to."""
    operands: list[Term] = []

    def hole(value: Any) -> Any:
        match value:
            case Temporary(Part(array)) | Part(array):
                return ast.Name(array.name)
            case Data(form=(tree, inner)):
                operands.extend(inner)
                return tree
            case Truth(formula):
                return hole(terms.choose(formula, 1, 0))
        if not is_term(value) or terms.is_opaque(value):
            return None
        operands.append(value)
        return ast.Name("_")

    def named(value: Any) -> Any:
        if isinstance(value, Choice):
            return ast.List([named(Items((Truth(when), case))) for when, case in value.cases])
        if isinstance(value, Items):
            return ast.Tuple([named(item) or ast.Name("?") for item in value.values])
        return hole(value)

    def change(part: ast.AST) -> Any:
        return (named if isinstance(part, ast.Name) else hole)(values.get(part))

    return _rewritten(node, change), tuple(operands)


def reduction_of(node: ast.stmt, values: Values) -> str:
    """The operator of `c += e`, `c = c + e - f` or `c = min(c, e)`. The caller checks that c is read once."""
    match node:
        case ast.AugAssign(op=op):
            return _OPERATORS.get(type(op), "")
        case ast.Assign([target], ast.BinOp(op=op) as value) if type(op) in _OPERATORS:
            name = _OPERATORS[type(op)]
            sides = _combined(value, name)
        case ast.Assign([target], ast.Call(ast.Name("min" | "max" as name), [_, _] as sides, [])):
            pass
        case _:
            return ""
    return name if any(values.get(side) == values.get(target) for side in sides) else ""


def _combined(node: ast.expr, operator: str) -> list[ast.expr]:
    """What a chain of one operator adds or multiplies, however it is bracketed. Subtrahends are left out."""
    if not isinstance(node, ast.BinOp) or _OPERATORS.get(type(node.op)) != operator:
        return [node]
    sides = [node.left] if isinstance(node.op, ast.Sub) else [node.left, node.right]
    return [part for side in sides for part in _combined(side, operator)]


def _rewritten(node: Any, change: Any) -> Any:
    if isinstance(node, list):
        return [_rewritten(item, change) for item in node]
    if not isinstance(node, ast.AST):
        return node
    if (changed := change(node)) is not None:
        return changed
    if not node._fields:
        return node
    fields = {k: _rewritten(v, change) if isinstance(v, _NESTED) else v for k, v in vars(node).items()}
    twin = type(node).__new__(type(node))
    vars(twin).update(fields)
    return twin
