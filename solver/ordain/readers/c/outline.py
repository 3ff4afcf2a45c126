"""What the syntax of a whole file shows: its functions, who calls whom, and which names never change."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from pycparser import c_ast

from ordain.readers.c import library
from ordain.readers.c.directives import has_pragmas, pragma_text
from ordain.readers.c.parse import Node, assigns, names_in, walk

_MAX_UNMARKED = 2000
"""A file with no pragma is taken for a kernel only up to so many nodes of syntax."""
_LOOPS = (c_ast.For, c_ast.While, c_ast.DoWhile)


class Outline:
    def __init__(self, tree: Node, whole: bool, only: str = "") -> None:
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
        self.unstructured = {
            f: jump for f in self.functions.values() if (jump := _into_a_block(f, f in self._with_goto))
        }
        """The functions in which control may arrive in the middle of a block, each with such a place."""
        self.public = {name for name, f in self.functions.items() if "static" not in f.decl.storage} - {
            "main"
        }
        self.kernels: set[str] = set()
        """The functions whose whole body is taken as a scop."""
        if only:
            self.kernels, self.scops, self.marked = {only}, {only}, {only}
        elif not self.scops and (whole or not self.marked):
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
        self.redirected = {_route(a.lvalue) for a in assignments if a.op != "=" or not self._is_new(a.rvalue)}
        """The places, such as `v.p[]`, that are assigned anything but a constant or new memory."""
        passed_out = [
            n.args
            for n in nodes
            if isinstance(n, c_ast.FuncCall)
            and n.args
            and _name(n.name) not in self.functions.keys() | library.FILLERS
        ]
        harmless = {part for arguments in passed_out for part in walk(arguments)}
        self.redirected |= {
            _route(n.expr)
            for n in nodes
            if isinstance(n, c_ast.UnaryOp) and n.op == "&" and n not in harmless
        }
        subscripted = Counter(_name(node.name) for node in nodes if isinstance(node, c_ast.ArrayRef))
        self.only_looked_up = {name for name in uses if uses[name] == subscripted[name]} - self.changed

    def _is_new(self, node: Node, within: tuple[str, ...] = ()) -> bool:
        """Whether a value is a constant, or comes from a call that the file does not show to be an alias."""
        while isinstance(node, c_ast.Cast):
            node = node.expr
        if not isinstance(node, c_ast.FuncCall):
            return isinstance(node, c_ast.Constant) or _name(node) == "NULL"
        if (name := _name(node.name)) not in self.functions:
            return name not in library.RETURNS_ARGUMENT
        if name in within:
            return False
        nodes = list(walk(self.functions[name].body))
        own = {n.name for n in nodes if isinstance(n, c_ast.Decl) and not n.storage}
        results = [n.expr for n in nodes if isinstance(n, c_ast.Return) and n.expr]
        held = own & set(map(_name, results))
        sources = [result for result in results if _name(result) not in held]
        sources += [n.init for n in nodes if isinstance(n, c_ast.Decl) and n.name in held and n.init]
        sources += [n.rvalue for n in nodes if isinstance(n, c_ast.Assignment) and _name(n.lvalue) in held]
        return all(self._is_new(source, (*within, name)) for source in sources)

    def globals_of(self, name: str) -> set[str]:
        """The names that a function, or one that it may call, uses and does not declare."""
        names: set[str] = set()
        for function in (self.functions[callee] for callee in self.reached_from(name)):
            own = {n.name for n in walk(function) if isinstance(n, c_ast.Decl) and "extern" not in n.storage}
            names |= names_in(function.body) - own
        return names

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


def has_effect(node: Node, defined: Collection[str]) -> bool:
    """Whether an expression may change anything, in a file that defines these functions."""
    calls = {_name(part.name) for part in walk(node) if isinstance(part, c_ast.FuncCall)}
    pure = library.PURE_REAL | library.PURE_INTEGER
    return assigns(node) or any(name in defined or name not in pure for name in calls)


def _into_a_block(function: Node, has_goto: bool) -> Node:
    """A label or `case` below the top of its function or `switch`, or a jump out of an expression."""
    nodes = list(walk(function.body))
    plain = set(function.body.block_items or ())
    for node in nodes:  # parents come first
        if isinstance(node, c_ast.Switch):
            items = list(node.stmt) if isinstance(node.stmt, c_ast.Compound) else [node.stmt]
            plain.update(item for item in items if not isinstance(item, c_ast.Label))
        elif isinstance(node, c_ast.Label) and node in plain:
            plain.add(node.stmt)
        elif isinstance(node, c_ast.Case | c_ast.Default) and node in plain:
            plain.update(item for item in node.stmts if not isinstance(item, c_ast.Label))
    entries = (c_ast.Case, c_ast.Default, *[c_ast.Label] * has_goto)
    blocks = {function.body, *(item for node in nodes for item in _statements(node))}
    expressions = [node for node in nodes if isinstance(node, c_ast.Compound) and node not in blocks]
    jumps = (c_ast.Break, c_ast.Continue, c_ast.Return, c_ast.Goto)
    found = [node for node in nodes if isinstance(node, entries) and node not in plain]
    found += [part for node in expressions for part in walk(node) if isinstance(part, jumps)]
    return found[0] if found else None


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


def _route(node: Node) -> str:
    """A place without its subscripts: `v->p[i]` is `v[].p[]`."""
    match node:
        case c_ast.ArrayRef(name=inner) | c_ast.UnaryOp(op="*", expr=inner):
            return f"{_route(inner)}[]"
        case c_ast.StructRef():
            return f"{_route(node.name)}{'[]' * (node.type == '->')}.{node.field.name}"
        case c_ast.BinaryOp(op="+" | "-", left=inner) | c_ast.Cast(expr=inner):
            return _route(inner)
    return _name(node)


def _statements(node: Node) -> list[Node]:
    nested = [getattr(node, "stmt", None), *(getattr(node, "stmts", None) or ())]
    if isinstance(node, c_ast.If):
        return [node.iftrue, node.iffalse]
    return list(node) if isinstance(node, c_ast.Compound) else nested
