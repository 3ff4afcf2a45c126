"""The words that declare something: buffer, view, stream, default_stream and event."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from ordain.model.files import MAX_RANK
from ordain.model.program import Array
from ordain.model.terms import Term
from ordain.readers.python.expressions import Expressions
from ordain.readers.python.values import Items, Part, Truth, Window, is_term

DECLARING = ("buffer", "view", "stream", "default_stream", "event")


def arguments(
    scope: Expressions, call: ast.Call, names: Sequence[str], required: int = 0
) -> dict[str, ast.expr]:
    """A call's arguments by name, given by position or by keyword."""
    usage = f"{scope.word(call.func)}({', '.join(names)})"
    if len(call.args) > len(names):
        scope.fail(call, f"too many arguments; write {usage}")
    given = dict(zip(names, call.args))
    for keyword in call.keywords:
        if keyword.arg is None or keyword.arg not in names or keyword.arg in given:
            scope.fail(keyword, f"unexpected argument `{keyword.arg or '**'}`; write {usage}")
        given[keyword.arg] = keyword.value
    for name in names[:required]:
        if name not in given:
            scope.fail(call, f"`{name}` is missing; write {usage}")
    return given


def declare(scope: Expressions, name: str, call: ast.Call) -> Part:
    word: Any = scope.word(call.func)
    if word == "view":
        return _view(scope, name, call)
    if word == "default_stream":
        arguments(scope, call, ())
        return Part(Array(name, (), "stream", "default", call.lineno))
    role: Any = ""
    for keyword in call.keywords:
        if (word, keyword.arg) != ("stream", "blocking"):
            scope.fail(keyword, f"unexpected argument `{keyword.arg or '**'}`; write {word}(*shape)")
        if (blocking := scope.value(keyword.value)) not in (Truth(True), Truth(False)):
            scope.fail(keyword, "write blocking=True or blocking=False")
        role = "blocking" if blocking == Truth(True) else ""
    sizes = call.args[0] if len(call.args) == 1 else ast.copy_location(ast.Tuple(call.args), call)
    return Part(Array(name, _shape(scope, sizes), word, role, call.lineno))


def _view(scope: Expressions, name: str, call: ast.Call) -> Part:
    given = arguments(scope, call, ("base", "shape", "strides", "offset"), required=3)
    base = scope.cells(given["base"], scope.value(given["base"]))
    if base.index or base.window or len(base.array.shape) != 1:
        scope.fail(
            given["base"], "the base of a view is a whole one-dimensional buffer; use offset= for a part"
        )
    shape, strides = _shape(scope, given["shape"]), _integers(scope, given["strides"])
    if len(shape) != len(strides):
        scope.fail(call, f"the shape has {len(shape)} axes and the strides {len(strides)}; give one for each")
    offset = scope.fixed_integer(given["offset"]) if "offset" in given else 0
    return Part(Array(name, shape, "view", line=call.lineno), window=Window(base.array.name, strides, offset))


def _shape(scope: Expressions, node: ast.expr) -> tuple[Term, ...]:
    shape = _integers(scope, node)
    if len(shape) > MAX_RANK:
        scope.fail(node, f"a rank of {len(shape)} is over the limit of {MAX_RANK}")
    if any(isinstance(extent, int) and extent < 0 for extent in shape):
        scope.fail(node, "an extent cannot be negative")
    return shape


def _integers(scope: Expressions, node: ast.expr) -> tuple[Any, ...]:
    if isinstance(node, ast.Tuple | ast.List):
        return tuple(map(scope.fixed_integer, node.elts))
    found = scope.value(node)
    if isinstance(found, Items) and all(map(is_term, found.values)):
        return found.values
    return (scope.fixed_integer(node),)
