"""What the text of a source file says of its expressions and loops."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

from ordain.model.threads import parse_python

Use = Literal["", "assigned", "chained", "collected", "returned"]
_End = tuple[int | None, int | None]


class Expression(NamedTuple):
    name: str = ""
    """The variable that it is assigned to, or else its text."""
    use: Use = ""
    """In `x = f().g()`, g's result is "assigned" and f's "chained". A list's items are "collected"."""
    callee: str = ""
    is_whole_body: bool = False
    """Whether its function does nothing but pass its arguments on in this call."""
    is_forwarding: bool = False
    """Whether it is a call such as `function(*args, **kwargs)`."""

    @property
    def is_bound(self) -> bool:
        return self.use in ("assigned", "chained", "collected")


def expressions(file: str) -> dict[_End, Expression]:
    """Each call and operation of a file, by the line and column at which it ends."""
    linecache.checkcache(file)
    return _expressions(file, "".join(linecache.getlines(file)))


@lru_cache(256)
def _expressions(file: str, _text_now: str) -> dict[_End, Expression]:
    found: dict[_End, Expression] = {}
    wrappers: set[ast.AST] = set()

    def note(node: ast.expr, name: str, use: Use) -> None:
        if (end := (node.end_lineno, node.end_col_offset)) not in found:
            callee = _text(file, node.func) if isinstance(node, ast.Call) else ""
            found[end] = Expression(name or _text(file, node), use, callee, node in wrappers, _forwards(node))

    def bind(target: ast.expr | None, value: ast.expr, use: Use) -> None:
        item: Use = "collected" if target else use
        match target, value:
            case ast.Tuple(elts=targets), ast.Tuple(elts=values) if len(targets) == len(values):
                for pair in zip(targets, values):
                    bind(*pair, use)
            case _, ast.Tuple(elts=values) | ast.List(elts=values):
                for part in values:
                    bind(target, part, item)
            case _, ast.ListComp(elt=part) | ast.GeneratorExp(elt=part):
                bind(target, part, item)
            case ast.expr(), ast.Dict(keys=keys, values=values):
                for key, part in zip(keys, values):
                    bind(ast.Subscript(target, key) if key else target, part, use)
            case ast.expr(), ast.DictComp(key=key, value=part):
                bind(ast.Subscript(target, key), part, use)
            case _, ast.IfExp(body=one, orelse=other) | ast.BoolOp(values=[one, other]):
                bind(target, one, use)
                bind(target, other, use)
            case _:
                note(value, ast.unparse(target).strip("()") if target else "", use)
                match value:  # in `x = torch.ones(4).cuda().view(2, 2)`, all are `x`
                    case ast.Call(func=ast.Attribute(value=ast.Call() as inner)):
                        bind(target, inner, "chained" if target else use)

    for node in _nodes(file):
        match node:
            case ast.Assign(targets=[target, *_], value=value) | ast.NamedExpr(target=target, value=value):
                bind(target, value, "assigned")
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                bind(target, value, "assigned")
            case ast.withitem(context_expr=value, optional_vars=ast.Name() as target):
                bind(target, value, "assigned")
            case ast.Expr(ast.Call(func=ast.Attribute(value=target, attr="append"), args=[value])):
                bind(target, value, "collected")
            case ast.Return(value=ast.expr() as value):
                bind(None, value, "returned")
            case ast.FunctionDef(
                body=[*before, ast.Return(ast.Call() as call) | ast.Expr(ast.Call() as call)]
            ):
                inner = (part for part in ast.walk(call) if part is not call)
                if len(before) == bool(ast.get_docstring(node, clean=False)) and not any(
                    isinstance(part, ast.Call | ast.BinOp) for part in inner
                ):
                    wrappers.add(call)
            case ast.Call() | ast.BinOp() | ast.UnaryOp() | ast.Compare() | ast.Subscript():
                note(node, "", "")
    return found


def _forwards(node: ast.expr) -> bool:
    match node:
        case ast.Call(args=[*_, ast.Starred()], keywords=[ast.keyword(arg=None)]):
            return True
    return False


def _text(file: str, node: ast.expr) -> str:
    if node.end_lineno != node.lineno:
        return ""
    line = linecache.getline(file, node.lineno).encode()
    return line[node.col_offset : node.end_col_offset].decode(errors="replace")


def _nodes(file: str) -> Iterable[ast.AST]:
    """Outer nodes come before those within them."""
    linecache.checkcache(file)
    try:
        return ast.walk(parse_python("".join(linecache.getlines(file))))
    except (SyntaxError, ValueError, RecursionError):
        return ()


def spinning_lines(file: str) -> set[int]:
    lines: set[int] = set()
    for node in _nodes(file):
        if isinstance(node, ast.While | ast.For):
            within = set(range(node.lineno, (node.end_lineno or 0) + 1))
            endless = isinstance(node, ast.While) and not _may_give_up(node)
            lines = lines | within if endless else lines - within
    return lines


def _may_give_up(loop: ast.While) -> bool:
    """Whether a way out of the loop depends on a comparison, or on something that the loop counts."""
    nodes = list(ast.walk(loop))
    counted = {ast.unparse(node.target) for node in nodes if isinstance(node, ast.AugAssign)}
    exits = [
        node.test
        for node in nodes
        if isinstance(node, ast.If)
        and any(isinstance(part, ast.Break | ast.Return) for part in ast.walk(node))
    ]
    return any(
        isinstance(test, ast.BoolOp | ast.Compare)
        or any(ast.unparse(part) in counted for part in ast.walk(test))
        for test in (loop.test, *exits)
    )
