"""The variables whose data some code sets, tests or sees, as far as its text shows. It errs towards more."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from pycparser import c_ast

from ordain.readers.c import library
from ordain.readers.c.interpreter import Interpreter
from ordain.readers.c.parse import Node, names_in, show, walk
from ordain.readers.execution.datatypes import PointerTo, split
from ordain.readers.execution.memory import Storage

_ASSERTIONS = ("assert", "__builtin_assume")


class DataUses:
    def __init__(self, parts: Interpreter) -> None:
        self._functions, self._run = parts.outline.functions, parts.run
        self._pointers = {
            s.name for s in parts.run.knowledge.storages.values() if isinstance(s.type, PointerTo)
        }

    def asserted(self, code: Iterable[Node]) -> frozenset[str]:
        nodes = [node for top in code for node in walk(top)]
        calls = (node for node in nodes if _callee(node) in _ASSERTIONS and node.args)
        return _with_sources({name for call in calls for name in self._tested(call.args)}, nodes)

    def constrained(self, code: Iterable[Node], conditions: Iterable[Node]) -> frozenset[str]:
        nodes = [node for top in code for node in walk(top)]
        names = {name for node in nodes for name in self._of(node)}
        return _with_sources(names.union(*map(self._tested, conditions)), nodes)

    def shared(self, storages: Iterable[Storage], code: Iterable[Node]) -> frozenset[str]:
        """What a pointer leads to, what a call gets the address of, and what lasts until it is read."""
        nodes = [node for top in code for node in walk(top)]
        calls = (node for node in nodes if isinstance(node, c_ast.FuncCall) and node.args)
        passed = _with_sources({name for call in calls for name in names_in(call.args)}, nodes)
        targets = {node.lvalue for node in nodes if isinstance(node, c_ast.Assignment) and node.op == "="}
        read = {node.name for node in nodes if isinstance(node, c_ast.ID) and node not in targets}

        def is_shared(root: Storage) -> bool:
            addressed = self._run.marked("exposed", root) or bool(root.children or split(root.type)[0])
            lasts = root.origin == "global" and root.name in read
            return root.origin in ("foreign", "heap") or lasts or (addressed and root.name in passed)

        return frozenset(s.name for s in storages if not s.root.temporary and is_shared(s.root))

    def _of(self, node: Node) -> Iterator[str]:
        match node:
            case c_ast.Assignment(lvalue=place) | c_ast.UnaryOp(op="++" | "--" | "p++" | "p--", expr=place):
                yield from self._tested(place)
            case c_ast.Decl(name=name, init=value) if value and name not in self._pointers:
                yield name
            case c_ast.FuncCall(args=c_ast.ExprList(exprs=[first, *_])) if _callee(node) in library.FILLERS:
                yield from names_in(first)
            case c_ast.FuncCall(args=c_ast.ExprList()) if _callee(node) in self._functions:
                yield from names_in(node.args)
            case c_ast.FuncCall(args=c_ast.ExprList()) if _callee(node) in _ASSERTIONS:
                yield from self._tested(node.args)
            case _ if condition := getattr(node, "cond", None):
                yield from self._tested(condition)

    def _tested(self, node: Node) -> frozenset[str]:
        """A pointer counts only where it is followed: `p != NULL` says nothing of its data."""
        follows = (
            part
            for part in walk(node)
            if isinstance(part, c_ast.ArrayRef | c_ast.StructRef) or getattr(part, "op", "") == "*"
        )
        return (names_in(node) - self._pointers).union(*map(names_in, follows))


def _with_sources(names: set[str], nodes: list[Node]) -> frozenset[str]:
    """Adds the variables that these were made from, as a pointer is from its array."""
    copies = [(n.name, n.init) for n in nodes if isinstance(n, c_ast.Decl) and n.init]
    copies += [(show(n.lvalue), n.rvalue) for n in nodes if isinstance(n, c_ast.Assignment)]
    while more := {source for name, value in copies if name in names for source in names_in(value)} - names:
        names |= more
    return frozenset(names)


def _callee(node: Node) -> str:
    return show(node.name) if isinstance(node, c_ast.FuncCall) else ""
