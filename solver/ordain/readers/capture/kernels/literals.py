"""Rewrites a script so that more of its own sizes stay formulas.

In `n = 1024; x = torch.empty(n); kernel[grid(n)](x, n)` no tensor is ever asked for its size. So a literal
that reaches a new tensor's sizes through a variable becomes a symbol where it is written. `len`, `min`, `max`
and `int`, which Python would reduce to plain numbers, keep their formulas too.
"""

from __future__ import annotations

import ast
import builtins
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ordain.readers.capture.device import Device
from ordain.readers.capture.kernels.mode import is_launcher
from ordain.readers.capture.kernels.sizes import Real, Size, Sizes, extreme

HELPER = "__ordain__"
_FACTORIES = {"empty", "zeros", "ones", "full", "rand", "randn", "randint", "arange", "empty_strided"}
_BUILTINS = {"len", "min", "max", "int", "float"}
_Function = ast.FunctionDef | ast.AsyncFunctionDef


def rewritten(tree: ast.Module) -> ast.Module:
    return ast.fix_missing_locations(_Rewriter(_size_literals(tree)).visit(tree))


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _bound(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    sequence = ast.Tuple | ast.List
    if isinstance(target, sequence) and isinstance(value, sequence) and len(target.elts) == len(value.elts):
        for pair in zip(target.elts, value.elts):
            yield from _bound(*pair)
    else:
        yield from ((name, value) for name in sorted(_names(target)))


def _bindings(tree: ast.Module) -> Iterator[tuple[str, ast.expr]]:
    """Each variable with an expression that it may be given. Scopes are not told apart."""
    functions = {node.name: node.args for node in ast.walk(tree) if isinstance(node, _Function)}
    for node in ast.walk(tree):
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    yield from _bound(target, value)
            case ast.AnnAssign(target, _, ast.expr() as value):
                yield from _bound(target, value)
            case ast.For(target, source):
                for value in source.elts if isinstance(source, ast.Tuple | ast.List) else [source]:
                    yield from _bound(target, value)
            case ast.arguments(_, parameters, defaults=defaults):
                yield from zip((parameter.arg for parameter in parameters[::-1]), defaults[::-1])
            case ast.Call(ast.Name(name), args, keywords) if name in functions:
                yield from zip((parameter.arg for parameter in functions[name].args), args)
                yield from ((keyword.arg, keyword.value) for keyword in keywords if keyword.arg)


def _size_literals(tree: ast.Module) -> dict[ast.AST, str]:
    wanted: set[str] = set()
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(_, name), args, keywords) if name.removeprefix("new_") in _FACTORIES:
                wanted = wanted.union(*map(_names, [*args, *(k.value for k in keywords if k.arg == "size")]))
    bindings, found = list(_bindings(tree)), dict[ast.AST, str]()
    while reached := [binding for binding in bindings if binding[0] in wanted]:
        bindings = [binding for binding in bindings if binding[0] not in wanted]
        for name, value in reached:
            wanted |= _names(value)
            if _is_literal(value):
                found[value] = name
            elif isinstance(value, ast.Tuple | ast.List):
                found |= {part: "" for part in value.elts if _is_literal(part)}
    return found


def _is_literal(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_literal(node.left) and _is_literal(node.right)
    return isinstance(node, ast.Constant) and type(node.value) is int


def _helper(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(HELPER, ast.Load()), name, ast.Load()), list(args), [])


class _Rewriter(ast.NodeTransformer):
    """Triton reads a kernel from its file, so what this does to one has no effect."""

    def __init__(self, literals: dict[ast.AST, str]) -> None:
        self._literals = literals

    def visit(self, node: Any) -> Any:
        if node in self._literals:
            return ast.copy_location(_helper("literal", node, ast.Constant(self._literals[node])), node)
        self.generic_visit(node)
        match node:
            case ast.Call(ast.Name(name)) if name in _BUILTINS:
                node.func = ast.copy_location(_helper("builtin", node.func), node.func)
            case ast.Assert(test):
                node.test = ast.copy_location(ast.BoolOp(ast.Or(), [test, _helper("excused")]), test)
        return node


class Helper:
    """What the rewritten script calls."""

    def __init__(self, device: Device, sizes: Sizes) -> None:
        self._device, self._sizes = device, sizes

    def literal(self, value: Any, name: str) -> Any:
        if type(value) is not int or value < 2 or is_launcher(sys._getframe(1)):
            return value
        return self._sizes.number(self._sizes.symbol(value, name), value)

    def excused(self) -> bool:
        """Whether a failed assert may be a check of results, which no kernel has computed."""
        if seen := self._device.values.were_seen:
            text = f"{self._sizes.place()}: this assert failed only because no kernel was run"
            self._device.timeline.assumptions[text] = None
        return seen

    def builtin(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def keeping_formulas(*args: Any, **kwargs: Any) -> Any:
            first: Any = args[0] if len(args) == 1 and not kwargs else None
            if function is builtins.len and isinstance(first, torch.Tensor):
                return first.__len__()
            if function is builtins.float and type(first) in (Size, Real):
                return first * 1.0
            if function is builtins.int and type(first) is Size:
                return first
            if function is builtins.int and type(first) is Real and first.ratio and min(first.ratio) > 0:
                return math.floor(first)
            if function in (min, max) and not kwargs:
                given = list(first if isinstance(first, tuple | list) else args)
                if {Size} <= set(map(type, given)) <= {Size, int} and len(args) + len(given) > 2:
                    return extreme(function, given)
            return function(*args, **kwargs)

        return keeping_formulas
