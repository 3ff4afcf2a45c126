"""The words that declare something, and lists of them."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ordain.model import terms
from ordain.model.files import MAX_RANK
from ordain.model.program import Array
from ordain.model.terms import Term
from ordain.readers.python.expressions import Expressions
from ordain.readers.python.names import DECLARING
from ordain.readers.python.values import Items, Part, Truth, Unusable, Window, is_term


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
    count: Term = 1
    for keyword in call.keywords:
        if (word, keyword.arg) == ("barrier", "count"):
            if isinstance(count := scope.fixed_integer(keyword.value), int) and count < 1:
                scope.fail(keyword, "a barrier's count is at least 1")
            continue
        if (word, keyword.arg) not in (("stream", "blocking"), ("group", "ordered"), ("buffer", "scratch")):
            scope.fail(keyword, f"unexpected argument `{keyword.arg or '**'}`; write {word}(*shape)")
        if (chosen := scope.value(keyword.value)) not in (Truth(True), Truth(False)):
            scope.fail(keyword, f"write {keyword.arg}=True or {keyword.arg}=False")
        role = keyword.arg if chosen == Truth(True) else ""
    plain = len(call.args) == 1 and not isinstance(call.args[0], ast.Starred)
    sizes = call.args[0] if plain else ast.copy_location(ast.Tuple(call.args), call)
    if role == "scratch":
        return Part(Array(name, _shape(scope, sizes), line=call.lineno, local=True, observable=False))
    return Part(Array(name, _shape(scope, sizes), word, role, call.lineno, count))


def is_declaration(scope: Expressions, node: ast.expr) -> bool:
    """Whether this is a declaring word, or a list or a comprehension of them."""
    if isinstance(node, ast.List | ast.Tuple):
        return bool(node.elts) and all(is_declaration(scope, item) for item in node.elts)
    if isinstance(node, ast.ListComp):
        return is_declaration(scope, node.elt)
    return isinstance(node, ast.Call) and scope.word(node.func) in DECLARING


def declare_all(scope: Expressions, name: str, node: Any) -> Part | Items:
    """A list of like things is one array with a further axis, so that any integer can pick from it."""
    if isinstance(node, ast.Call):
        return declare(scope, name, node)
    if isinstance(node, ast.ListComp):
        (loop, *more), over = node.generators, node.generators[0].iter
        if more or loop.ifs or not isinstance(over, ast.Call) or scope.builtin(over.func) != "range":
            scope.fail(node, "declare a list with one plain `for`, as in [stream() for _ in range(N)]")
        length = scope.length(scope.span(over))
        hidden = Unusable("cannot be used here, as the items of this list must be alike")
        with scope.seeing({**scope.names, ast.unparse(loop.target): hidden}):
            items = [declare_all(scope, name, node.elt)]
    else:
        length, items = len(node.elts), [declare_all(scope, name, item) for item in node.elts]
    first = items[0]
    if (
        isinstance(first, Part)
        and not first.window
        and first.array.role != "default"
        and not terms.is_opaque(length)
    ):
        arrays = {replace(item.array, line=0) if isinstance(item, Part) else None for item in items}
        if len(arrays) == 1:
            return Part(replace(first.array, shape=(length, *first.array.shape)), listed=first.listed + 1)
    if isinstance(node, ast.ListComp):
        scope.fail(node, "this cannot be declared by a comprehension; write the list out")
    return Items(tuple(declare_all(scope, f"{name}[{k}]", item) for k, item in enumerate(node.elts)))


def _view(scope: Expressions, name: str, call: ast.Call) -> Part:
    given = arguments(scope, call, ("base", "shape", "strides", "offset"), required=3)
    base = scope.cells(given["base"], scope.value(given["base"]))
    if base.index or base.window or base.value or len(base.array.shape) != 1:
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
        parts = (
            _integers(scope, n.value) if isinstance(n, ast.Starred) else (scope.fixed_integer(n),)
            for n in node.elts
        )
        return tuple(number for part in parts for number in part)
    found = scope.value(node)
    if isinstance(found, Items) and all(map(is_term, found.values)):
        return found.values
    return (scope.fixed_integer(node),)
