"""What the syntax of a whole file shows: its functions, who calls whom, and which names never change."""

from __future__ import annotations

from collections import Counter

from pycparser import c_ast

from ordain.readers.c.directives import has_pragmas, pragma_text
from ordain.readers.c.parse import Node, names_in, walk

_MAX_UNMARKED = 2000
"""A file with no pragma is taken for a kernel only up to so many nodes of syntax."""
_LOOPS = (c_ast.For, c_ast.While, c_ast.DoWhile)


class Outline:
    def __init__(self, tree: Node, whole: bool) -> None:
        nodes = list(walk(tree))
        self.functions = {node.decl.name: node for node in tree.ext if isinstance(node, c_ast.FuncDef)}
        self.marked = {name for name, function in self.functions.items() if has_pragmas(function)}
        self.scops = {n for n in self.marked if "scop" in map(pragma_text, walk(self.functions[n]))}
        self._mentions = {
            name: names_in(function.body) & set(self.functions) for name, function in self.functions.items()
        }
        self._with_goto = {
            f for f in self.functions.values() if any(isinstance(n, c_ast.Goto) for n in walk(f))
        }
        self.kernels: set[str] = set()
        """The functions whose whole body is taken as a scop."""
        if not self.scops and (whole or not self.marked):
            kernels = self._kernels()
            size = sum(
                1
                for name in kernels
                for callee in self.reached_from(name)
                for _ in walk(self.functions[callee])
            )
            self.kernels = self.scops = kernels if whole or size <= _MAX_UNMARKED else set()
            self.marked |= self.kernels

        uses = Counter(node.name for node in nodes if isinstance(node, c_ast.ID))
        called = Counter(_name(node.name) for node in nodes if isinstance(node, c_ast.FuncCall))
        self.callbacks = {name for name in self.functions if uses[name] > called[name]}
        self.procedures = {
            item for node in nodes for item in _statements(node) if isinstance(item, c_ast.FuncCall)
        }
        """The calls whose result is not used."""
        assignments = [node for node in nodes if isinstance(node, c_ast.Assignment)]
        changes = [n.expr for n in nodes if isinstance(n, c_ast.UnaryOp) and n.op[-2:] in ("++", "--", "&")]
        self.changed = {_base(node) for node in changes + [a.lvalue for a in assignments]}
        """The names of which some part is assigned, or has its address taken, anywhere."""
        self.redirected = {_name(a.lvalue) for a in assignments if not _is_new(a.rvalue)}
        """The names that are assigned anything but a constant or the result of a call."""
        subscripted = Counter(_name(node.name) for node in nodes if isinstance(node, c_ast.ArrayRef))
        self.only_looked_up = {name for name in uses if uses[name] == subscripted[name]} - self.changed

    def has_goto(self, function: Node) -> bool:
        return function in self._with_goto

    def reached_from(self, name: str) -> set[str]:
        reached = {name}
        while more := {callee for caller in reached for callee in self._mentions[caller]} - reached:
            reached |= more
        return reached

    def _kernels(self) -> set[str]:
        """The outermost functions that lead to a loop; `main` only where it has one of its own."""
        looping = {name for name, f in self.functions.items() if has_loop(f)}
        candidates = {name for name in self.functions if name != "main" and self.reached_from(name) & looping}
        inner = {callee for name in candidates for callee in self.reached_from(name) - {name}}
        if "main" in looping:
            return {"main"} | (candidates - inner - self.reached_from("main"))
        return candidates - inner


def has_loop(node: Node) -> bool:
    return any(isinstance(part, _LOOPS) for part in walk(node))


def parameters(function: Node) -> list[Node]:
    """A definition's named parameters. In the old style, one that is not declared stays a bare name."""
    listed = getattr(function.decl.type, "args", None)
    declared = {decl.name: decl for decl in function.param_decls or ()}
    return [declared.get(p.name, p) for p in (listed.params if listed else ()) if getattr(p, "name", None)]


def _name(node: Node) -> str:
    return node.name if isinstance(node, c_ast.ID) else ""


def _base(node: Node) -> str:
    while isinstance(node, c_ast.ArrayRef | c_ast.StructRef):
        node = node.name
    return _name(node)


def _is_new(node: Node) -> bool:
    while isinstance(node, c_ast.Cast):
        node = node.expr
    return isinstance(node, c_ast.FuncCall | c_ast.Constant) or _name(node) == "NULL"


def _statements(node: Node) -> list[Node]:
    nested = [getattr(node, "stmt", None), *(getattr(node, "stmts", None) or ())]
    if isinstance(node, c_ast.If):
        return [node.iftrue, node.iffalse]
    return list(node) if isinstance(node, c_ast.Compound) else nested
