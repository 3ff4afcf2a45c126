"""A program's text under edit. Edits add and remove whole lines, so comments and layout stay."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from ordain.model.program import Program, Statement
from ordain.readers.python.modules import Module
from ordain.readers.python.names import WORDS

_BLOCKS = ("body", "orelse")


class Row(NamedTuple):
    """A line: `number` is its place in the user's file, or `fix` counts the repair that added it."""

    text: str
    number: int = 0
    fix: int = 0


class Insertion(NamedTuple):
    """Lines to put before or after a statement, each with its depth below that statement."""

    node: ast.stmt
    after: bool
    lines: Sequence[tuple[int, str]]


@dataclass(frozen=True)
class ProgramDraft:
    original: Program
    rows: tuple[Row, ...]
    budget: Any = None
    """The isl context, where the work on this draft and its successors has one limit for all."""

    @staticmethod
    def of(program: Program) -> ProgramDraft:
        return ProgramDraft(
            program, tuple(Row(text, k) for k, text in enumerate(program.source.split("\n"), 1))
        )

    @cached_property
    def text(self) -> str:
        return "\n".join(row.text for row in self.rows)

    @cached_property
    def program(self) -> Program:
        assert self.original.origin
        program = self._module.program(self.function, self.original.origin.constants)
        return program.specialise(dict(self.original.fixed))

    @cached_property
    def function(self) -> ast.FunctionDef:
        assert self.original.origin
        return self._module.definitions[self.original.origin.number]

    @cached_property
    def _module(self) -> Module:
        return Module(self.text, self.original.file)

    @property
    def fixes(self) -> list[int]:
        return sorted({row.fix for row in self.rows} - {0})

    def added(self, fix: int) -> list[Statement]:
        return [s for s in self.program.statements if self.rows[s.line - 1].fix == fix]

    def without(self, fix: int) -> ProgramDraft:
        return replace(self, rows=tuple(row for row in self.rows if row.fix != fix))

    def path_to(self, statement: Statement) -> list[ast.stmt]:
        """The statements of the source that enclose one of the model's, outermost first, and itself.

        For one in a helper, the path ends at the program's own call.
        """
        place, path = (statement.line, statement.column - 1), []
        if statement.calls:
            name, line = statement.calls[0]
            calls = [n for n in ast.walk(self.function) if isinstance(n, ast.Call) and n.lineno == line]
            place = _start(min(calls, key=lambda call: ast.unparse(call.func) != name))
        inner: Any = self.function
        while inner := next((n for n in _children(inner) if _start(n) <= place < _end(n)), None):
            path.append(inner)
        return path

    def copied_from(self, statement: Statement) -> ast.stmt | None:
        """The loop over a list, or else the call of a helper, that may make a line several statements."""
        path, loops = self.path_to(statement), {(loop.line, loop.column - 1) for loop in statement.loops}
        unrolled = (node for node in path if isinstance(node, ast.For) and _start(node) not in loops)
        return next(unrolled, path[-1] if statement.calls else None)

    def fresh_name(self, wanted: str) -> str:
        name = re.sub(r"\W", "_", wanted)
        name = name if name.isidentifier() else f"_{name}".encode("ascii", "ignore").decode()
        taken = set(re.findall(r"\w+", self.text))
        return next(
            option for k in range(1, len(taken) + 2) if (option := f"{name}{k if k > 1 else ''}") not in taken
        )

    def is_elif(self, node: ast.stmt) -> bool:
        return isinstance(node, ast.If) and self.rows[node.lineno - 1].text.lstrip().startswith("elif")

    def inserting(self, insertions: Sequence[Insertion], fix: int) -> ProgramDraft:
        rows = list(self.rows)
        places = [
            (i.node.end_lineno or 0 if i.after else self._top_of(i.node), k) for k, i in enumerate(insertions)
        ]
        for place, k in sorted(places, reverse=True):
            indent = self._indent(insertions[k].node)
            rows[place:place] = [
                Row(indent + self._unit * d + text, 0, fix) for d, text in insertions[k].lines
            ]
        return replace(self, rows=tuple(rows))

    def declaration(self, text: str) -> Insertion:
        """A line after the declarations with which the program starts."""
        body, lines = self.function.body, [(0, text)]
        first = body.index(self.path_to(self.program.statements[0])[0])
        if first and self._is_alone(body[first - 1]):
            return Insertion(body[first - 1], True, lines)
        return Insertion(body[first], False, lines)

    def guarding(self, node: ast.stmt, condition: str) -> ProgramDraft:
        span = slice(node.lineno - 1, node.end_lineno)
        rows = list(self.rows)
        deeper = [row._replace(text=self._unit + row.text) for row in rows[span]]
        rows[span] = [Row(f"{self._indent(node)}if {condition}:"), *deeper]
        return replace(self, rows=tuple(rows))

    def removing(self, path: Sequence[ast.stmt]) -> ProgramDraft:
        """Without a statement, and without the blocks that held nothing else. Comments stay."""
        *outer, node = path
        while outer and _children(outer[-1]) == [node] and not self._does_more(outer[-1]):
            node = outer.pop()
        parent = outer[-1] if outer else self.function
        indent, span = self._indent(node), slice(node.lineno - 1, node.end_lineno)
        remarks = (re.search(r"#.*", row.text) for row in self.rows[span])  # these statements hold no strings
        kept = [Row(indent + remark[0]) for remark in remarks if remark]
        if not self.is_elif(node) and any(getattr(parent, block, None) == [node] for block in _BLOCKS):
            kept.append(Row(f"{indent}pass"))
        rows = list(self.rows)
        rows[span] = kept
        return replace(self, rows=tuple(rows))

    def unfolded(self, statements: Sequence[Statement]) -> ProgramDraft:
        """With these statements on lines of their own, where they shared one after `:` or `;`."""
        for statement in statements:
            path = [self.function, *self.path_to(statement)]
            for parent, node in pairwise(path):
                if not self._is_alone(node):
                    block = next(b for name in _BLOCKS if node in (b := getattr(parent, name, [])))
                    index = self.program.statements.index
                    draft = self._splitting(parent, block)
                    return draft.unfolded([draft.program.statements[index(s)] for s in statements])
        return self

    def with_imports(self) -> ProgramDraft:
        """With the words that the added lines use among those imported from `ordain.lang`."""
        used = {word for row in self.rows if row.fix for word in re.findall(r"\w+(?=\()", row.text)} & WORDS
        imports = [n for n in self._module.tree.body if isinstance(n, ast.ImportFrom | ast.Import)]
        ours = [node for node in imports if "ordain" in ast.unparse(node)]
        missing = used - {alias.asname or alias.name for node in ours for alias in node.names}
        if not ours or not missing or any(alias.name == "*" for node in ours for alias in node.names):
            return self
        last, rows = ours[-1], list(self.rows)
        row = rows[last.lineno - 1]
        if plain := re.fullmatch(r"(from ordain\.lang import )(\w+(?:, \w+)*)(\s*(?:#.*)?)", row.text):
            names = ", ".join(sorted({*plain[2].split(", "), *missing}))
            rows[last.lineno - 1] = row._replace(text=f"{plain[1]}{names}{plain[3]}")
        else:
            rows.insert(last.end_lineno or 0, Row(f"from ordain.lang import {', '.join(sorted(missing))}"))
        return replace(self, rows=tuple(rows))

    def _splitting(self, parent: ast.stmt, block: Sequence[ast.stmt]) -> ProgramDraft:
        indent = self._indent(block[0] if not self._before(block[0]).strip() else parent)
        indent += self._unit * bool(self._before(block[0]).strip())
        rows = list(self.rows)
        for node in reversed(block):
            if (before := self._before(node)).strip():
                row = rows[node.lineno - 1]
                head, tail = before.rstrip().removesuffix(";").rstrip(), row.text[len(before) :]
                rows[node.lineno - 1 : node.lineno] = [
                    row._replace(text=head),
                    row._replace(text=indent + tail),
                ]
        return replace(self, rows=tuple(rows))

    def _does_more(self, node: ast.stmt) -> bool:
        """Whether the head of a block reads memory."""
        return any(s.kind == "test" and self.path_to(s)[-1] is node for s in self.program.statements)

    def _is_alone(self, node: ast.stmt) -> bool:
        shared = any(
            s is not node and s.lineno == node.end_lineno and _start(s) >= _end(node) for s in self._all
        )
        return not shared and not self._before(node).strip()

    def _before(self, node: ast.stmt) -> str:
        return self.rows[node.lineno - 1].text.encode()[: node.col_offset].decode()

    def _indent(self, node: ast.stmt) -> str:
        text = self.rows[node.lineno - 1].text
        return text[: len(text) - len(text.lstrip())]

    def _top_of(self, node: ast.stmt) -> int:
        """How many lines lie above a statement and the comments that lead up to it."""
        floor = max((s.end_lineno or 0 for s in self._all if (s.end_lineno or 0) < node.lineno), default=0)
        top = node.lineno - 1
        while top > floor and self.rows[top - 1].text.lstrip().startswith("#"):
            top -= 1
        return top

    @cached_property
    def _all(self) -> list[ast.stmt]:
        found = _children(self.function)
        for node in found:
            found.extend(_children(node))
        return found

    @cached_property
    def _unit(self) -> str:
        return self._indent(self.function.body[0]).removeprefix(self._indent(self.function)) or "    "


def _children(node: ast.stmt) -> list[ast.stmt]:
    return [child for block in _BLOCKS for child in getattr(node, block, ())]


def _start(node: ast.stmt | ast.expr) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _end(node: ast.stmt) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0
