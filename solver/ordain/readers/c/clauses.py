"""What the clauses of a construct say, as far as syntax shows it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pycparser import c_ast

from ordain.readers.c.directives import Directive, names_under, split, variable_in
from ordain.readers.c.loops import header_of
from ordain.readers.c.parse import Node, names_in, show, walk

_LIMITED = {"num_threads": "parallel", "num_teams": "teams", "thread_limit": "thread_limit"}
_PLACES = (c_ast.ID, c_ast.ArrayRef, c_ast.StructRef)


def expressions(directive: Directive) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    """Each expression that is evaluated as a construct starts: its clause, text, and the words it limits."""
    for clause, text in directive.clauses:
        *before, last = split(text, ":")
        if clause == "if":
            # Only since OpenMP 5.2 does a plain `if` apply to `teams`, so that is not relied on.
            yield clause, last, tuple(before) or ("parallel", "simd")
        elif clause in _LIMITED:
            yield from ((clause, lower, ()) for lower in before)
            yield clause, last, (_LIMITED[clause],)
        elif clause in ("schedule", "dist_schedule"):
            yield from ((clause, chunk, ()) for chunk in split(last, ",")[1:])
        elif clause in ("device", "filter"):
            yield clause, last, ()


def has_side_effect(node: Node) -> bool:
    return any(_changed(part) is not None for part in walk(node))


def _changed(node: Node) -> Node:
    if isinstance(node, c_ast.UnaryOp) and node.op[-2:] in ("++", "--"):
        return node.expr
    return node.lvalue if isinstance(node, c_ast.Assignment) else None


class DataClause(NamedTuple):
    clause: str
    item: str = ""
    """The variable as it is listed; "" where no clause names it."""
    modifier: str = ""
    """A reduction's operator, or a linear step."""


def data_clauses(directive: Directive, nest: Sequence[Node]) -> dict[str, DataClause]:
    """Each variable that is not shared, with the clause that says so."""
    found: dict[str, DataClause] = {}
    for default in {"private", "firstprivate"} & set(directive.texts("default")):
        kept = directive.names("shared")
        found = {name: DataClause(default) for name in names_under(directive.body) if name not in kept}
    counters = _counters(nest)
    found |= {name: DataClause("counter") for name, declared in counters.items() if not declared}
    for clause in ("private", "firstprivate", "lastprivate", "linear", "reduction"):
        for item, modifiers in directive.listed(clause):
            name, modifier = variable_in(item), modifiers[-1] if modifiers else ""
            if clause == "linear":
                name = variable_in(re.sub(r"^val\s*\(", "", item))
                steps = [re.sub(r"^step\s*(?=\()", "", text) for text in modifiers if text != "val"]
                modifier = steps[0] if steps else "1"
            found[name] = DataClause(
                "lastprivate" if clause == "linear" and name in counters else clause, item, modifier
            )
    return found


def _counters(nest: Sequence[Node]) -> dict[str, bool]:
    """Each counter, and whether its loop declares it."""
    return {
        header.name: isinstance(loop.init, c_ast.DeclList) for loop in nest if (header := header_of(loop))
    }


def increments(name: str, body: Node) -> list[tuple[int, Node]] | None:
    """The sign and amount of each change to a variable; None unless each is made once in every iteration."""
    statements = list(body) if isinstance(body, c_ast.Compound) else [body]
    found: list[tuple[int, Node]] = []
    for statement in statements:
        parts = list(walk(statement))
        changes = [part for part in parts if (place := _changed(part)) is not None and show(place) == name]
        chooses = any(isinstance(p, c_ast.TernaryOp) or getattr(p, "op", "") in ("&&", "||") for p in parts)
        plain = isinstance(statement, c_ast.Assignment | c_ast.UnaryOp | c_ast.Decl | c_ast.FuncCall)
        if (changes and (chooses or not plain)) or any(isinstance(p, c_ast.Continue) for p in parts):
            return None
        for change in changes:
            header = header_of(c_ast.For(None, c_ast.ID(name), change, None))
            if not header or (header.step and has_side_effect(header.step)):
                return None
            found.append((header.sign, header.step))
    return found


def bound_operands(nest: Sequence[Node]) -> Iterator[Node]:
    """The places that the headers of some loops read, other than their counters."""
    counters = _counters(nest).keys()
    for part in (part for loop in nest for part in (loop.init, loop.cond, loop.next) if part):
        nodes = list(walk(part))
        names = {n.field for n in nodes if isinstance(n, c_ast.StructRef)}
        names |= {n.name for n in nodes if isinstance(n, c_ast.FuncCall)}
        for node in nodes:
            is_place = isinstance(node, _PLACES) or (isinstance(node, c_ast.UnaryOp) and node.op == "*")
            runs_code = has_side_effect(node) or any(isinstance(p, c_ast.FuncCall) for p in walk(node))
            if is_place and node not in names and not runs_code and not names_in(node) & counters:
                yield node


def asks_for_one_thread(tree: Node) -> bool:
    calls = (node for node in walk(tree) if isinstance(node, c_ast.FuncCall))
    return any(
        getattr(call.name, "name", "") == "omp_set_num_threads" and show(call)[-3:] == "(1)" for call in calls
    )
