"""What the names around a program are bound to, and which of them stand for words of the language."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

WORDS = frozenset(
    {"alloc", "assume", "buffer", "default_stream", "event", "free", "host", "op", "parallel"}
    | {"program", "record", "size", "stream", "synchronize", "view", "wait"}
)
ACTOR_WORDS = frozenset({"actor", "arrive", "barrier", "collective", "commit", "group", "recv", "send"})
"""These are words only where they are imported by name, or the code has actors. Elsewhere they are free."""
DECLARING = ("buffer", "view", "stream", "default_stream", "event", "actor", "barrier", "group")
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LEAVES = (ast.Name, ast.Constant, ast.operator)
_SCOPED = (*FUNCTIONS, ast.ClassDef, ast.Lambda, ast.comprehension, ast.arguments)
Scope = ast.Module | ast.FunctionDef | ast.AsyncFunctionDef

# What a name stands for where nothing binds it, as after `from ordain.lang import *`.
_UNBOUND = {"ordain": "ordain", "lang": "ordain.lang", **{word: f"ordain.lang.{word}" for word in WORDS}}


class Binding(NamedTuple):
    """One place where a name is set. `path` is the dotted name of what it imports, if it does."""

    name: str
    line: int
    path: str = ""


class Live(NamedTuple):
    """An object from around a decorated function, with its dotted name if it belongs to the language."""

    path: str


@dataclass(frozen=True)
class Words:
    """The names that lead into `ordain.lang`, and the line at which each of the others was rebound.

    That is -1 where the line is not known.
    """

    paths: Mapping[str, str]
    rebound: Mapping[str, int]

    @staticmethod
    def around(scopes: Iterable[Scope], before: float = float("inf"), actors: bool = False) -> Words:
        """As seen inside the last of some nested scopes, from the bindings above the line `before`."""
        paths, rebound = dict(_UNBOUND), dict[str, int]()
        paths |= {word: f"ordain.lang.{word}" for word in ACTOR_WORDS if actors}
        for scope in scopes:
            found = sorted((b for b in bindings(scope) if b.line < before), key=lambda b: b.line)
            ours = {b.name: path for b in found if (path := _within_ordain(b.path))}
            paths |= ours
            rebound = {name: line for name, line in rebound.items() if name not in ours}
            for name, line, path in found:
                path = _within_ordain(path)
                if name in paths and (name not in ours or path != ours[name]):
                    rebound.setdefault(name, line)
        return Words(paths, rebound)

    def knowing(self, values: Mapping[str, object]) -> Words:
        """With what some names are really bound to, where the program is given as a live function."""
        paths, rebound = dict(self.paths), dict(self.rebound)
        for name, value in values.items():
            if isinstance(value, Live) and value.path and (name in paths or name not in ACTOR_WORDS):
                paths[name] = value.path
                rebound.pop(name, None)
            elif isinstance(value, Live) and name in paths:
                rebound.setdefault(name, -1)
        return Words(paths, rebound)

    def spelled(self, node: ast.AST) -> tuple[str, int]:
        """The word that a name or a dotted name spells or "", and the line that rebinds it or 0."""
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes, node = [node.attr, *attributes], node.value
        if not isinstance(node, ast.Name) or node.id not in self.paths:
            return "", 0
        module, _, word = ".".join([self.paths[node.id], *attributes]).rpartition(".")
        known = module in ("ordain", "ordain.lang") and (word in WORDS or word in ACTOR_WORDS)
        return (word, self.rebound.get(node.id, 0)) if known else ("", 0)


def has_actors(function: ast.FunctionDef) -> bool:
    """Whether it calls `actor`, and either calls a helper or has a `with` that is for no stream."""
    nodes = list(statements_of(function))
    values = "\n".join(ast.unparse(node.value) for node in nodes if isinstance(node, ast.Assign))
    if not re.search(r"\bactor\(", values):
        return False
    sets = (n for n in nodes if isinstance(n, ast.Assign) and not isinstance(n.targets[0], ast.Subscript))
    made = (_names(n.targets[0]) for n in sets if "actor" in _names(n.value))
    entered = {name for n in nodes if isinstance(n, ast.With) for name in _names(n.items[0].context_expr)}
    on_host = all(ast.unparse(n.items[0]).endswith("host") for n in nodes if isinstance(n, ast.With))
    called = (getattr(getattr(n.value, "func", None), "id", "op") for n in nodes if isinstance(n, ast.Expr))
    if "stream" in values or not re.search(r"\bactor\([^\[]*\)", values):
        return any(entered & names for names in made)
    return not on_host or not WORDS.issuperset(called)


def _names(root: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(root) if isinstance(node, ast.Name)}


@lru_cache(maxsize=64)
def nodes_of(root: ast.AST) -> tuple[ast.AST, ...]:
    """`ast.walk`, done once for all that search the same function or loop."""
    nodes = [root]
    for node in nodes:
        nodes += children_of(node)
    return tuple(nodes)


def children_of(node: ast.AST) -> list[ast.AST]:
    """`ast.iter_child_nodes`, less the marks of loads and stores, in a third of the time."""
    children: list[ast.AST] = []
    if isinstance(node, _LEAVES):
        return children
    for field in node._fields:
        if type(value := getattr(node, field, None)) is list:
            children += [item for item in value if isinstance(item, ast.AST)]
        elif field != "ctx" and isinstance(value, ast.AST):
            children.append(value)
    return children


def statements_of(root: ast.AST) -> Iterator[ast.AST]:
    """Every statement, in source order."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        stack.extend(reversed([c for c in children_of(node) if not isinstance(c, ast.expr)]))


def scopes_around(tree: ast.Module, inner: ast.stmt) -> list[Scope]:
    """The module and the functions that enclose a definition, outermost first."""
    scopes: list[Scope] = [tree]
    stack: list[ast.AST] = [tree]
    while stack:
        for child in children_of(stack.pop()):
            first, last = getattr(child, "lineno", 0), getattr(child, "end_lineno", inner.lineno)
            if not isinstance(child, ast.expr) and child is not inner and first <= inner.lineno <= last:
                stack.append(child)
                scopes += [child] if isinstance(child, FUNCTIONS) else []
    return scopes


@lru_cache(maxsize=64)
def bindings(root: Scope) -> tuple[Binding, ...]:
    """Each time that a scope may set or delete a name, its own or by `global` or `nonlocal` within it."""
    return tuple(_bindings(root))


def _bindings(root: Scope) -> Iterator[Binding]:
    stack: list[tuple[Any, bool]] = [(child, True) for child in ast.iter_child_nodes(root)]
    while stack:
        node, top = stack.pop()
        if not top and isinstance(node, ast.expr):
            continue  # only a statement reaches out of its scope
        if isinstance(node, ast.Constant) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)):
            continue
        if isinstance(node, ast.Global if isinstance(root, ast.Module) else ast.Nonlocal):
            yield from (Binding(name, node.lineno) for name in node.names)
        elif top:
            yield from _bound_by(node)
        if not isinstance(node, _SCOPED):
            stack += [(child, top) for child in children_of(node)]
            continue
        for field, value in ast.iter_fields(node):
            own_scope = isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.Lambda)) and field == "body"
            own_name = (isinstance(node, ast.comprehension) and field == "target") or (
                isinstance(node, ast.arguments) and node is not getattr(root, "args", None)
                and "defaults" not in field
            )  # fmt: skip
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    stack.append((child, top and not own_scope and not own_name))


def _bound_by(node: Any) -> Iterator[Binding]:
    match node:
        case ast.Name(name, ast.Store() | ast.Del()) | ast.arg(name) | ast.MatchMapping(rest=str(name)):
            yield Binding(name, node.lineno)
        case ast.Attribute(owner, word, ast.Store()) if word in WORDS and ast.unparse(owner).endswith("lang"):
            yield from (Binding(name, node.lineno) for name in (word, ast.unparse(owner).partition(".")[0]))
        case ast.Import(names):
            for alias in names:
                package = alias.name.partition(".")[0]
                yield Binding(alias.asname or package, node.lineno, alias.name if alias.asname else package)
        case ast.ImportFrom(module, names, level):
            for alias in names:
                path = f"{'.' * level}{module or ''}.{alias.name}"
                yield Binding(alias.asname or alias.name, node.lineno, path)
        case ast.alias():
            pass
        case _ if isinstance(getattr(node, "name", None), str):  # def, class, except, case
            yield Binding(node.name, node.lineno)


def _within_ordain(path: str) -> str:
    """The path, where it is the package, the language or one of its words."""
    module, _, last = path.rpartition(".")
    if module in ("ordain", "ordain.lang") and last in WORDS | ACTOR_WORDS:
        return f"ordain.lang.{last}"
    return path if path in ("ordain", "ordain.lang") else ""
