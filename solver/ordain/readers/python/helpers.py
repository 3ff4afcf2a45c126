"""The functions of a file that a program calls, which are read in place."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ordain.readers.python.expressions import Expressions
from ordain.readers.python.names import Scope, bindings, nodes_of
from ordain.readers.python.values import Helper, Items, Unusable, as_list

MAX_DEPTH = 16
_HIDDEN = Unusable("is also set in a function around the program; rename one of the two")


@dataclass(frozen=True)
class Frame:
    """A call, with what the names in the function's body stand for at its start."""

    function: ast.FunctionDef
    names: dict[str, object]
    own: frozenset[str]

    @property
    def body(self) -> list[ast.stmt]:
        """Without a last `return`. Where it gives no value, what follows an early one is an `else`."""
        return self.function.body[:-1] if self.result else _without_returns(self.function.body)

    @property
    def result(self) -> ast.expr | None:
        last = self.function.body[-1]
        return last.value if isinstance(last, ast.Return) else None


def _without_returns(block: list[ast.stmt]) -> list[ast.stmt]:
    for k, node in enumerate(block):
        if _leaves(node):
            return block[:k]
        if isinstance(node, ast.If) and any(map(_leaves, (*node.body, *node.orelse))):
            sides = (_without_returns([*side, *block[k + 1 :]]) for side in (node.body, node.orelse))
            return [*block[:k], ast.copy_location(ast.If(node.test, *sides), node)]
    return block


def _leaves(node: ast.stmt) -> bool:
    return isinstance(node, ast.Return) and node.value is None


def helpers_around(around: Sequence[Scope], program: ast.FunctionDef) -> Iterator[Helper]:
    """The plain functions of the scopes around a program, whose names nothing else sets."""
    stores = Counter(binding.name for each in around for binding in bindings(each))
    for depth, each in enumerate(around, 1):
        hidden = frozenset(binding.name for inner in around[depth:] for binding in bindings(inner))
        for node in (node for node in each.body if isinstance(node, ast.FunctionDef)):
            if not node.decorator_list and stores[node.name] == 1 and node not in (program, *around):
                yield Helper(node, False, hidden=hidden)


def frame_of(scope: Expressions, call: ast.Call, helper: Helper, outside: Mapping[str, object]) -> Frame:
    """`outside` is what the function can see besides its own names."""
    function, args = helper.function, helper.function.args
    outside = {**outside, **dict.fromkeys(helper.hidden, _HIDDEN)}
    if function.decorator_list or args.vararg or args.kwarg:
        scope.fail(call, f"`{function.name}` has a decorator, *args or **kwargs, so it is not read")
    positional = [arg.arg for arg in (*args.posonlyargs, *args.args)]
    names = [*positional, *(arg.arg for arg in args.kwonlyargs)]
    values = list(_values(scope, call.args))
    if len(values) > len(positional):
        scope.fail(call, f"too many arguments; write {function.name}({', '.join(names)})")
    given = dict(zip(positional, values))
    for keyword in call.keywords:
        if keyword.arg is None or keyword.arg not in names or keyword.arg in given:
            scope.fail(keyword, f"unexpected argument `{keyword.arg or '**'}` for {function.name}")
        given[keyword.arg] = scope.value(keyword.value)
    defaults: Any = dict(zip(reversed(positional), reversed(args.defaults)))
    defaults |= zip(names[len(positional) :], args.kw_defaults)
    for name in (name for name in names if name not in given):
        if defaults.get(name) is None:
            scope.fail(call, f"`{name}` is missing; write {function.name}({', '.join(names)})")
        with scope.seeing(helper.defined_with or outside):
            given[name] = scope.value(defaults[name])
    own = frozenset(binding.name for binding in bindings(function))
    return Frame(function, {name: value for name, value in outside.items() if name not in own} | given, own)


def _values(scope: Expressions, args: list[ast.expr]) -> Iterator[object]:
    for arg in args:
        if not isinstance(arg, ast.Starred):
            yield scope.value(arg)
        elif isinstance(items := as_list(scope.value(arg.value)), Items):
            yield from items.values
        else:
            scope.fail(arg, "`*` takes a list or a tuple")


def words_in(scope: Expressions, root: ast.AST) -> Iterator[str]:
    """The words of the language that some code calls, itself or through helpers."""
    todo, seen = [root], {root}
    while todo:
        for call in (node for node in nodes_of(todo.pop()) if isinstance(node, ast.Call)):
            if word := scope.word(call.func):
                yield word
            elif (helper := scope.helper(call.func)) and helper.function not in seen:
                seen.add(helper.function)
                todo.append(helper.function)
