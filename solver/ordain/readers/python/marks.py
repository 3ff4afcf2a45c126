"""Which functions of a file are programs. One that is nearly marked is an error, and is not passed over."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from ordain.model.errors import InputError, Position
from ordain.readers.python.names import (
    FUNCTIONS,
    Scope,
    Words,
    bindings,
    children_of,
    nodes_of,
    scopes_around,
    statements_of,
)

_TELLING = ("program", "buffer", "op")
_CELLS = ("reads", "writes", "atomics")
_SCOPES = (*FUNCTIONS, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_ADVICE = "write a plain @program, above a plain `def`"


def marked_functions(tree: ast.Module, file: str, whole: bool) -> list[ast.FunctionDef]:
    """With `whole`, the file is to be checked entire, so no other function may look like a program."""

    def fail(node: Any, message: str) -> NoReturn:
        raise InputError(message, Position(file, node.lineno, node.col_offset + 1))

    imports = (node for node in statements_of(tree) if isinstance(node, ast.alias))
    spellings = {*_TELLING, *(alias.asname for alias in imports if alias.name in _TELLING)}

    def may_tell(node: ast.expr) -> bool:
        """A quick test, so that scopes are worked out only where it matters."""
        node = getattr(node, "func", node)
        return getattr(node, "attr", getattr(node, "id", "")) in spellings

    marked, others = [], list[Scope]()
    for node in statements_of(tree):
        if not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            continue
        marks = []
        for mark in filter(may_tell, node.decorator_list):
            words = Words.around(scopes_around(tree, node), node.lineno)
            word, line = words.spelled(getattr(mark, "func", mark))
            if word != "program":
                continue
            marks.append(mark)
            if line:
                fail(mark, f"`program` is a word of the language, but is rebound at line {line}")
            if isinstance(mark, ast.Call) or not isinstance(node, ast.FunctionDef):
                fail(mark, _ADVICE)
        if marks and isinstance(node, ast.FunctionDef):
            marked.append(node)
        elif isinstance(node, FUNCTIONS):
            others.append(node)
    reached, size = set[ast.AST](marked), 0
    while others and size < (size := len(reached)):  # a function that a program calls is read there
        inside = [node for function in reached for node in nodes_of(function)]
        called = {getattr(node.func, "id", "") for node in inside if isinstance(node, ast.Call)}
        reached |= {other for other in others if getattr(other, "name", "") in called}
    for scope in [tree, *(other for other in others if other not in reached)] if whole else ():
        for call in filter(may_tell, _own_calls(scope)):
            inner = [*scopes_around(tree, scope), scope] if isinstance(scope, FUNCTIONS) else [tree]
            word, rebound = Words.around(inner).spelled(call.func)
            if rebound or word not in _TELLING:
                continue
            if word == "program":
                fail(call, f"a program that is marked by a call would not be checked; {_ADVICE}")
            if word == "op" and marked and isinstance(scope, FUNCTIONS) and _takes_cells(scope):
                continue
            if isinstance(scope, FUNCTIONS):
                fail(scope, f"`{scope.name}` uses `{word}` but is not marked as a program; {_ADVICE}")
            fail(call, f"`{word}` has a meaning only inside a function marked @program")
    return marked


def _takes_cells(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """Whether its ops touch a parameter, as a helper's may and no program's can."""
    names = {arg.arg for arg in ast.walk(function.args) if isinstance(arg, ast.arg)}
    lists = (k.value for k in nodes_of(function) if isinstance(k, ast.keyword) and k.arg in _CELLS)
    items = (getattr(item, "value", item) for each in lists for item in getattr(each, "elts", [each]))
    return any(getattr(item, "id", "") in names for item in items)


def taken_on_trust(around: Sequence[Scope], function: ast.FunctionDef, words: Words) -> Iterator[str]:
    """What code that is not read could do to a program."""
    for name, line, path in sorted(b for scope in around for b in bindings(scope)):
        if name == "*" and path != "ordain.lang.*":
            yield f"line {line}: `from {path[:-2]} import *` is taken to rebind no name that is used here"
    for call in (call for scope in around for call in _own_calls(scope)):
        if (name := ast.unparse(call.func)) in ("globals", "locals", "vars", "exec", "eval", "setattr"):
            yield f"line {call.lineno}: `{name}` is taken to bind no name that the program uses"
    for decorator in function.decorator_list:
        if words.spelled(decorator)[0] != "program":
            name = ast.unparse(getattr(decorator, "func", decorator))
            yield f"line {decorator.lineno}: `@{name}` is taken to leave the program as it is written"


def _own_calls(scope: Scope) -> Iterator[ast.Call]:
    stack: list[ast.AST] = list(scope.body)
    while stack:
        if not isinstance(node := stack.pop(), _SCOPES):
            stack += children_of(node)
        if isinstance(node, ast.Call):
            yield node
