"""The statements that `omp atomic` takes, and the one location that it protects in each."""

from __future__ import annotations

from pycparser import c_ast

from ordain.readers.c.directives import Directive, Scop
from ordain.readers.c.parse import Node, show, walk

_STEPS = ("++", "--", "p++", "p--")
_Form = tuple[Node, list[Node]] | None
"""The location, and the other operands. Those are read or written as if there were no pragma."""


def atomic_place(directive: Directive) -> str:
    """The x of `x += e`, `v = x` or `v = x++`; "" where the statement has none of OpenMP's forms."""
    if isinstance(directive.body, Directive | Scop):
        return ""
    kinds = {name for name, _ in directive.clauses}
    change = _compare if "compare" in kinds else _update
    match _statements(directive.body):
        case [c_ast.Assignment(op="=", lvalue=v, rvalue=x)] if "read" in kinds:
            forms: list[_Form] = [(x, [v])]
        case [node] if "write" in kinds:
            forms = [_write(node)]
        case [c_ast.Assignment(op="=", lvalue=v, rvalue=node)] if "capture" in kinds:
            forms = [(form := change(node)) and (form[0], [v, *form[1]])]
        case [first, second] if "capture" in kinds:
            forms = [_captured(first, change(second) or _write(second)), _captured(second, change(first))]
        case [node]:
            forms = [change(node)]
        case _:
            forms = []
    for x, others in filter(None, forms):
        is_place = isinstance(x, c_ast.ID | c_ast.ArrayRef | c_ast.StructRef) or getattr(x, "op", "") == "*"
        if is_place and not any(_mentions(other, x) for other in others):
            return show(x)
    return ""


def _statements(node: Node) -> list[Node]:
    return list(node) if isinstance(node, c_ast.Compound) else [node]


def _mentions(node: Node, x: Node) -> bool:
    fields = {part.field for part in walk(node) if isinstance(part, c_ast.StructRef)}
    return any(type(part) is type(x) and part not in fields and show(part) == show(x) for part in walk(node))


def _write(node: Node) -> _Form:
    return (node.lvalue, [node.rvalue]) if isinstance(node, c_ast.Assignment) and node.op == "=" else None


def _update(node: Node) -> _Form:
    if isinstance(node, c_ast.UnaryOp) and node.op in _STEPS:
        return node.expr, []
    if not isinstance(node, c_ast.Assignment):
        return None
    if node.op != "=":
        return node.lvalue, [node.rvalue]
    return _without(node.lvalue, _operands(node.rvalue))


def _operands(node: Node) -> list[Node]:
    return [*_operands(node.left), node.right] if isinstance(node, c_ast.BinaryOp) else [node]


def _without(x: Node, operands: list[Node], times: int = 1) -> _Form:
    others = [operand for operand in operands if show(operand) != show(x)]
    return (x, others) if len(others) == len(operands) - times else None


def _compare(node: Node) -> _Form:
    match node:
        case c_ast.Assignment(op="=", rvalue=c_ast.TernaryOp(cond=c_ast.BinaryOp() as test) as choice):
            return _without(node.lvalue, [test.left, test.right, choice.iftrue, choice.iffalse], times=2)
        case c_ast.If(cond=c_ast.BinaryOp() as test):
            then = _statements(node.iftrue)
            written = _write(then[0]) if len(then) == 1 else None
            form = written and _without(written[0], [test.left, test.right, *written[1]])
            if node.iffalse is None:
                return form
            otherwise = _statements(node.iffalse)
            return _captured(otherwise[0], form) if len(otherwise) == 1 else None
    return None


def _captured(node: Node, form: _Form) -> _Form:
    """A form together with the `v = x` that stands beside it."""
    read = _write(node)
    if not form or not read or show(read[1][0]) != show(form[0]):
        return None
    return form[0], [read[0], *form[1]]
