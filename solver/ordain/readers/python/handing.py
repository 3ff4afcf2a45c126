"""Which assignments name a cell for a word such as `op`. Any other `t = x[i]` loads it."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator

from ordain.readers.python.expressions import Expressions
from ordain.readers.python.names import bindings, children_of, nodes_of

_GIVEN_CELLS = ("op", "alloc", "free", "send", "recv", "collective")
_LISTS = (ast.List, ast.Tuple, ast.ListComp)
_Variable = tuple[ast.FunctionDef, str]


def handed_targets(scope: Expressions, program: ast.FunctionDef) -> set[ast.Name]:
    """The targets whose value may reach such a word, through names, lists, loops and helpers."""
    return _Flow(scope, program).handed()


class _Flow:
    def __init__(self, scope: Expressions, program: ast.FunctionDef) -> None:
        self._program = program
        self._inner = [node for node in nodes_of(program) if isinstance(node, ast.FunctionDef)]
        self._functions = [*self._inner, *(helper.function for helper in scope.helpers.values())]
        self._own = {f: {binding.name for binding in bindings(f)} for f in self._functions}
        self._given: dict[_Variable, list[tuple[ast.FunctionDef, ast.AST]]] = defaultdict(list)
        self._targets: dict[_Variable, list[ast.Name]] = defaultdict(list)
        self._handed: list[_Variable] = []
        words = []
        for function in self._functions:
            for node in _within(function):
                match node:
                    case ast.Call(word) if scope.word(word) in _GIVEN_CELLS:
                        words.append((function, node))
                    case ast.Call():
                        self._pass(function, node)
                    case ast.Assign(targets, value):
                        for target in targets:
                            self._set(function, target, value)
                    case ast.AnnAssign(target, _, ast.expr() as value):
                        self._set(function, target, value)
                    case ast.For(target, value) | ast.comprehension(target, value):
                        self._set(function, target, ast.Starred(value))
                    case ast.Return(ast.expr() as value):
                        self._given[function, "return"].append((function, value))
        for function, call in words:
            self._handed += self._sources(function, ast.Starred(call))

    def handed(self) -> set[ast.Name]:
        seen = set(todo := self._handed)
        while todo:
            found = {source for given in self._given[todo.pop()] for source in self._sources(*given)}
            todo += found - seen
            seen |= found
        return {target for variable in seen for target in self._targets[variable]}

    def _variable(self, function: ast.FunctionDef, name: str) -> _Variable:
        return self._program if function in self._inner and name not in self._own[
            function
        ] else function, name

    def _called(self, call: ast.Call) -> list[ast.FunctionDef]:
        return [function for function in self._functions if function.name == getattr(call.func, "id", "")]

    def _set(self, function: ast.FunctionDef, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Name):
            self._given[variable := self._variable(function, target.id)].append((function, value))
            self._targets[variable].append(target)
        elif isinstance(target, ast.Tuple | ast.List):
            for pair in zip(target.elts, getattr(value, "elts", [value] * len(target.elts))):
                self._set(function, *pair)

    def _pass(self, function: ast.FunctionDef, call: ast.Call) -> None:
        for helper in self._called(call):
            names = [arg.arg for arg in (*helper.args.posonlyargs, *helper.args.args)]
            for name, value in (*zip(names, call.args), *((k.arg or "", k.value) for k in call.keywords)):
                self._given[helper, name].append((function, value))

    def _sources(self, function: ast.FunctionDef, node: ast.AST) -> Iterator[_Variable]:
        """The variables whose cells a value holds as they are. A star stands for a call's own arguments."""
        parts: list[ast.AST] = []
        match node:
            case ast.Name(name):
                yield self._variable(function, name)
            case ast.Call(ast.Attribute(inner, "value")):
                parts = [inner]
            case ast.Call():
                yield from ((helper, "return") for helper in self._called(node))
            case ast.Starred(ast.Call() as call):
                parts = [call, *map(ast.Starred, call.args), *(keyword.value for keyword in call.keywords)]
            case ast.Starred(inner) | ast.Subscript(inner) | ast.ListComp(inner):
                parts = [inner]
            case ast.List(items) | ast.Tuple(items):
                parts = [*items]
            case ast.IfExp(_, first, second):
                parts = [first, second]
            case ast.BinOp(first, _, second) if self._is_list(function, node):
                parts = [first, second]
        for part in parts:
            yield from self._sources(function, part)

    def _is_list(self, function: ast.FunctionDef, node: ast.expr) -> bool:
        if isinstance(node, ast.BinOp):
            return self._is_list(function, node.left) or self._is_list(function, node.right)
        given = self._given[self._variable(function, node.id)] if isinstance(node, ast.Name) else []
        return isinstance(node, _LISTS) or any(isinstance(value, _LISTS) for _, value in given)


def _within(function: ast.FunctionDef) -> Iterator[ast.AST]:
    """Its nodes, less those of the functions inside it."""
    todo: list[ast.AST] = [*function.body]
    while todo:
        if not isinstance(node := todo.pop(), ast.FunctionDef):
            yield node
            todo += children_of(node)
