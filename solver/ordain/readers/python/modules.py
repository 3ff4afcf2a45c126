"""Finding the programs in a Python file, and the module-level constants that they may use."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from numbers import Integral

from ordain.model import terms
from ordain.model.errors import InputError, Position
from ordain.model.program import Origin, Program
from ordain.model.terms import Var
from ordain.model.threads import parse_python
from ordain.readers.python.expressions import Expressions
from ordain.readers.python.statements import Body
from ordain.readers.python.values import Data, Items, Truth, Unusable

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_Scope = ast.Module | ast.FunctionDef | ast.AsyncFunctionDef
_MAX_DEPTH = 200
_TOO_DEEP = f"this nests more than {_MAX_DEPTH} deep; split it up"


class Module:
    """A parsed Python file."""

    def __init__(self, text: str, file: str) -> None:
        self.text, self.file = text, file
        self.tree = _parse(text, file)
        self._aliases = dict(_aliases(self.tree))
        words = Expressions(file, {}, self._aliases)
        self.definitions = [
            node for node in _outside_expressions(self.tree) if isinstance(node, ast.FunctionDef)
        ]
        self.functions = [
            node for node in self.definitions if any(words.word(d) == "program" for d in node.decorator_list)
        ]
        for node in _outside_expressions(self.tree):  # passing over one would leave it unchecked
            for mark in () if node in self.functions else getattr(node, "decorator_list", ()):
                if words.word(getattr(mark, "func", mark)) == "program":
                    words.fail(mark, "write a plain @program, above a plain `def`")

    def programs(self, name: str | None = None) -> list[Program]:
        """Every program of the file, or the one of that name."""
        names = [function.name for function in self.functions]
        if not names:
            raise InputError("there is no function marked @program here", Position(self.file, 1))
        if name is not None and names.count(name) != 1:
            problem = "several programs are" if name in names else "no program is"
            raise InputError(
                f"{problem} called {name!r}; the file has {', '.join(names)}", Position(self.file)
            )
        constants, programs = self._constants(self.tree, {}), []
        scopes = [node for node in _outside_expressions(self.tree) if isinstance(node, _FUNCTIONS)]
        for function in (f for f in self.functions if name in (None, f.name)):
            seen = constants
            for scope in (s for s in scopes if s.lineno < function.lineno <= (s.end_lineno or 0)):
                seen = self._constants(scope, seen)
            programs.append(self.program(function, seen))
        return programs

    def program(self, function: ast.FunctionDef, constants: Mapping[str, object]) -> Program:
        try:
            return self._read(function, constants)
        except InputError as error:  # ast counts a line's bytes, and an editor its characters
            file, line, column = error.position or Position(self.file, function.lineno, 1)
            before = self.text.split("\n")[line - 1].encode()[: column - 1].decode(errors="ignore")
            raise InputError(error.message, Position(file, line, len(before) + 1)) from None

    def _read(self, function: ast.FunctionDef, constants: Mapping[str, object]) -> Program:
        _check_depth(function, self.file)
        local = {node.id for node in ast.walk(function) if _is_store(node) and isinstance(node, ast.Name)}
        scope = Expressions(self.file, {k: v for k, v in constants.items() if k not in local}, self._aliases)
        params = _parameters(function, scope)
        body = Body(scope, params, function)
        try:
            body.read(function.body)
        except RecursionError:
            scope.fail(function, _TOO_DEEP)
        context = terms.conj(
            *(terms.le(1, Var(name)) for name in params if name in scope.sizes), *body.assumed
        )
        arrays, statements = tuple(body.arrays.values()), tuple(body.statements)
        origin = Origin(self.definitions.index(function), constants)
        return Program(
            function.name, params, context, arrays, statements, self.file, self.text, origin=origin
        )

    def _constants(self, root: _Scope, outer: Mapping[str, object]) -> dict[str, object]:
        """What a module or an enclosing function sets. A constant is set once, by a plain assignment."""
        stores = Counter(_stores(root))
        scope = Expressions(self.file, {**outer, **dict.fromkeys(stores, Data(False))}, self._aliases)
        for node in root.body:
            if not isinstance(node, ast.Assign | ast.AnnAssign) or node.value is None:
                continue
            try:
                _check_depth(node, self.file)
                value = scope.value(node.value)
            except InputError:
                continue  # other module-level code is ignored
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                for name, item in _bindings(target, value):
                    changes = stores[name] > 1 or (isinstance(item, Items) and name in self._mutated)
                    unsure = Unusable("is set more than once outside the program; set it once, to an integer")
                    scope.names[name] = unsure if changes else item
        return scope.names

    @cached_property
    def _mutated(self) -> set[str]:
        """The names whose items are assigned, or whose methods are called."""
        return {
            node.value.id
            for node in ast.walk(self.tree)
            if isinstance(node, ast.Attribute)
            or (isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load))
            if isinstance(node.value, ast.Name)
        }


def constant(value: object) -> object:
    """What a Python value from around a decorated function is to its program."""
    if isinstance(value, bool):
        return Truth(value)
    if isinstance(value, tuple | list) and all(isinstance(item, Integral) for item in value):
        return Items(tuple(map(int, value)))
    if isinstance(value, float):
        return Data(False, (ast.Constant(float(value)), ()))
    return int(value) if isinstance(value, Integral) else Data(False)


def _parse(text: str, file: str) -> ast.Module:
    try:
        return parse_python(text, file)
    except SyntaxError as error:
        line = error.lineno or text.count("\n", 0, text.find("\0")) + 1
        raise InputError(error.msg, Position(file, line, error.offset or 1)) from None
    except (ValueError, RecursionError, MemoryError):
        raise InputError(
            "Python cannot parse this: it nests too deep or is not text", Position(file, 1)
        ) from None


def _check_depth(root: ast.stmt, file: str) -> None:
    stack: list[tuple[ast.AST, int]] = [(root, 0)]
    while stack:
        node, depth = stack.pop()
        if depth > _MAX_DEPTH and isinstance(node, ast.expr | ast.stmt):
            raise InputError(_TOO_DEEP, Position(file, node.lineno, node.col_offset + 1))
        stack.extend((child, depth + 1) for child in ast.iter_child_nodes(node))


def _parameters(function: ast.FunctionDef, scope: Expressions) -> tuple[str, ...]:
    args = function.args
    if args.vararg or args.kwarg or args.defaults or any(args.kw_defaults):
        scope.fail(function, "a program has plain parameters with no defaults; fix a value with -D")
    given = [*args.posonlyargs, *args.args, *args.kwonlyargs]
    for arg in given:
        kind = arg.annotation and (scope.word(arg.annotation) or ast.unparse(arg.annotation).strip("'"))
        if kind not in ("size", "int"):
            scope.fail(
                arg, f"write `{arg.arg}: size` for an integer of at least 1, or `{arg.arg}: int` for any"
            )
        if [other.arg for other in given].count(arg.arg) > 1:
            scope.fail(arg, f"two parameters are called `{arg.arg}`")
        if kind == "size":
            scope.sizes.add(arg.arg)
    scope.names.update({arg.arg: Var(arg.arg) for arg in given})
    return tuple(arg.arg for arg in given)


def _outside_expressions(root: ast.AST) -> Iterator[ast.AST]:
    """Every statement, in source order."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        stack.extend(reversed([c for c in ast.iter_child_nodes(node) if not isinstance(c, ast.expr)]))


def _aliases(tree: ast.Module) -> Iterator[tuple[str, str]]:
    for node in _outside_expressions(tree):
        if isinstance(node, ast.Import) or (
            isinstance(node, ast.ImportFrom) and "ordain" in (node.module or "")
        ):
            yield from ((alias.asname, alias.name) for alias in node.names if alias.asname)


def _is_store(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _stores(root: _Scope) -> Iterator[str]:
    """A name for each time that a scope may set it."""
    stack: list[tuple[ast.AST, bool]] = [(child, True) for child in ast.iter_child_nodes(root)]
    while stack:
        node, top = stack.pop()
        if isinstance(node, ast.Global if isinstance(root, ast.Module) else ast.Nonlocal):
            yield from node.names
        elif top and isinstance(node, ast.Name) and _is_store(node):
            yield node.id
        elif top and isinstance(node, ast.arg):
            yield node.arg
        elif top and isinstance(node, ast.alias):
            yield (node.asname or node.name).partition(".")[0]
        elif top and isinstance(name := getattr(node, "name", None), str):  # def, class, except, case
            yield name
        top = top and not isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.Lambda, ast.comprehension))
        stack.extend((child, top) for child in ast.iter_child_nodes(node))


def _bindings(target: ast.expr, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(target, ast.Name):
        yield target.id, value
    elif isinstance(target, ast.Tuple) and isinstance(value, Items) and len(target.elts) == len(value.values):
        for pair in zip(target.elts, value.values):
            yield from _bindings(*pair)
