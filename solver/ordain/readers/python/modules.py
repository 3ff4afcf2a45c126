"""Finding the programs in a Python file, and the module-level constants that they may use."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from numbers import Integral

from ordain.model import terms
from ordain.model.errors import InputError, Position
from ordain.model.program import Origin, Program
from ordain.model.terms import Var
from ordain.model.threads import parse_python
from ordain.readers.python.allowances import with_allowances
from ordain.readers.python.expressions import Expressions
from ordain.readers.python.helpers import helpers_around, words_in
from ordain.readers.python.marks import marked_functions, taken_on_trust
from ordain.readers.python.names import (
    Live,
    Scope,
    Words,
    bindings,
    children_of,
    has_actors,
    scopes_around,
    statements_of,
)
from ordain.readers.python.statements import Statements
from ordain.readers.python.values import Data, Items, Truth, Unusable

_MAX_DEPTH = 200
_ONLY_READING = ("len", "max", "min", "print", "sorted", "sum", "tuple")
_TOO_DEEP = f"this nests more than {_MAX_DEPTH} deep; split it up"


class Module:
    """A parsed Python file."""

    def __init__(self, text: str, file: str) -> None:
        self.text, self.file = text, file
        self.tree = _parse(text, file)
        self.definitions = [node for node in statements_of(self.tree) if isinstance(node, ast.FunctionDef)]

    def has_programs(self) -> bool:
        """Raises InputError for a function that is nearly marked as one."""
        return bool(marked_functions(self.tree, self.file, whole=True))

    def programs(self, name: str | None = None) -> list[Program]:
        """Every program of the file, or the one of that name."""
        with self._counting_characters(1):
            functions = marked_functions(self.tree, self.file, whole=name is None)
        names = [function.name for function in functions]
        if not names:
            raise InputError("there is no function marked @program here", Position(self.file, 1))
        if name is not None and names.count(name) != 1:
            problem = "several programs are" if name in names else "no program is"
            raise InputError(
                f"{problem} called {name!r}; the file has {', '.join(names)}", Position(self.file)
            )
        constants, programs = self._constants(self.tree, {}), []
        for function in (f for f in functions if name in (None, f.name)):
            seen = constants
            for scope in scopes_around(self.tree, function)[1:]:
                seen = self._constants(scope, seen)
            programs.append(self.program(function, seen))
        return programs

    def program(self, function: ast.FunctionDef, constants: Mapping[str, object]) -> Program:
        with self._counting_characters(function.lineno):
            return self._read(function, constants)

    @contextmanager
    def _counting_characters(self, default_line: int) -> Iterator[None]:
        """ast counts a line's bytes, and an editor its characters."""
        try:
            yield
        except InputError as error:
            file, line, column = error.position or Position(self.file, default_line, 1)
            before = self.text.split("\n")[line - 1].encode()[: column - 1].decode(errors="ignore")
            raise InputError(error.message, Position(file, line, len(before) + 1)) from None

    def _read(self, function: ast.FunctionDef, constants: Mapping[str, object]) -> Program:
        _check_depth(function, self.file)
        local = {binding.name for binding in bindings(function)}
        around = scopes_around(self.tree, function)
        imported = any(b.path.endswith("ordain.lang.actor") for each in around for b in bindings(each))
        words = Words.around(around, actors=imported or has_actors(function)).knowing(constants)
        early = Words.around(around, function.lineno)
        names = {
            name: Data(False) if isinstance(value, Live) else value
            for name, value in constants.items()
            if (name not in words.paths or name in words.rebound)
        }
        helpers = {helper.function.name: helper for helper in helpers_around(around, function)}
        names |= {name: helper.value for name, helper in helpers.items()}
        scope = Expressions(self.file, {name: names[name] for name in names.keys() - local}, words)
        scope.helpers = helpers
        for name, found in helpers.items():
            with scope.seeing(names):
                helpers[name] = replace(found, issues=any(words_in(scope, found.function)))
        params = _parameters(function, scope, Expressions(self.file, {}, early))
        body = Statements(scope, params, function, names)
        try:
            body.read(function.body)
        except RecursionError:
            scope.fail(function, _TOO_DEEP)
        context = terms.conj(
            *(terms.le(1, Var(name)) for name in params if name in scope.sizes), *body.assumed
        )
        origin = Origin(self.definitions.index(function), constants)
        body.builder.assumptions += taken_on_trust(around, function, early)
        program = body.builder.build(
            function.name, params, context, file=self.file, source=self.text, origin=origin
        )
        kinds = {array.kind: array for array in program.arrays}
        if "actor" in kinds and (other := kinds.get("stream") or kinds.get("event")):
            raise InputError(
                "a program with actors has no streams or events", Position(self.file, other.line, 1)
            )
        if program.has_pools:
            program = replace(program, order_gaps=("a new order may change what a pool reuses",))
        return with_allowances(program, function)

    def _constants(self, root: Scope, outer: Mapping[str, object]) -> dict[str, object]:
        """What a module or an enclosing function sets. A constant is set once, by a plain assignment."""
        stores = Counter(binding.name for binding in bindings(root))
        scope = Expressions(self.file, {**outer, **dict.fromkeys(stores, Data(False))}, Words({}, {}))
        for node in root.body:
            if not isinstance(node, ast.Assign | ast.AnnAssign) or node.value is None:
                continue
            try:
                _check_depth(node, self.file)
                value = scope.value(node.value)
            except InputError:
                continue  # other module-level code is ignored
            for target in (targets := node.targets if isinstance(node, ast.Assign) else [node.target]):
                for name, item in _assigned(target, value):
                    if stores[name] > 1:
                        item = Unusable(
                            "is set more than once outside the program; set it once, to an integer"
                        )
                    elif _is_mutable(item) and (name in self._exposed or len(targets) > 1):
                        item = Unusable("is a list, which other code may set more than once; make it a tuple")
                    scope.names[name] = item
        return scope.names

    @cached_property
    def _exposed(self) -> set[str]:
        """The names that code outside the programs uses for more than reading their items."""
        marked = marked_functions(self.tree, self.file, whole=False)
        harmless: set[ast.AST] = {node for function in marked for node in ast.walk(function)}
        for node in ast.walk(self.tree):
            match node:
                case ast.Subscript(value, _, ast.Load()) if not isinstance(value, ast.Subscript):
                    harmless.add(value)
                case ast.Call(ast.Name(name), args) if name in _ONLY_READING:
                    harmless.update(args)
                case ast.For(_, value) | ast.comprehension(_, value) | ast.FormattedValue(value):
                    harmless.add(value)
                case ast.Assign([ast.Tuple()], value):
                    harmless.add(value)
        loads = (n for n in ast.walk(self.tree) if isinstance(n, ast.Name) and not _is_store(n))
        inner = {
            name.id
            for node in ast.walk(self.tree)
            if isinstance(node, ast.Attribute) or (isinstance(node, ast.Subscript) and _is_store(node))
            for name in ast.walk(node.value)
            if isinstance(name, ast.Name) and node not in harmless
        }
        return inner | {name.id for name in loads if name not in harmless}


def _is_mutable(value: object) -> bool:
    return isinstance(value, Items) and (value.mutable or any(map(_is_mutable, value.values)))


def constant(value: object, path: str) -> object:
    """What a Python value from around a decorated function is to its program. See `Live` for `path`."""
    if isinstance(value, bool):
        return Truth(value)
    if isinstance(value, tuple | list) and all(isinstance(item, Integral) for item in value):
        return Items(tuple(map(int, value)))
    if isinstance(value, str):
        return Data(False, (ast.Constant(value), ()))
    if isinstance(value, float):
        return Data(False, (ast.Constant(float(value)), ()))
    return int(value) if isinstance(value, Integral) else Live(path)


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
        stack += [(child, depth + 1) for child in children_of(node)]


def _parameters(function: ast.FunctionDef, scope: Expressions, early: Expressions) -> tuple[str, ...]:
    """`early` has the words as they are when the function is defined, which is when annotations are read."""
    args = function.args
    if args.vararg or args.kwarg or args.defaults or any(args.kw_defaults):
        scope.fail(function, "a program has plain parameters with no defaults; fix a value with -D")
    given = [*args.posonlyargs, *args.args, *args.kwonlyargs]
    for arg in given:
        if arg.annotation:
            early.refuse_rebound(arg.annotation)
        kind = arg.annotation and (early.word(arg.annotation) or ast.unparse(arg.annotation).strip("'"))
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


def _is_store(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _assigned(target: ast.expr, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(target, ast.Name):
        yield target.id, value
    elif isinstance(target, ast.Tuple) and isinstance(value, Items) and len(target.elts) == len(value.values):
        for pair in zip(target.elts, value.values):
            yield from _assigned(*pair)
