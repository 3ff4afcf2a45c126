"""Pragmas: their words and clauses, and the statements that they apply to."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pycparser import c_ast

from ordain.model.errors import InputError, Position
from ordain.readers.c.parse import Node, Unit, parse_expression, walk

LOOP_WORDS = ("for", "simd", "distribute", "loop")
_WORDS = frozenset(
    """parallel for simd target teams distribute loop sections section single master masked critical atomic
    ordered barrier flush data task taskloop taskgroup taskwait taskyield threadprivate""".split()  # noqa: SIM905
)
_STANDALONE = re.compile(
    r"barrier|flush|taskwait|taskyield|threadprivate|declare|end|cancel|begin|requires|scan|depobj|nothing"
    r"|error|interop|assumes|allocate\b"
    r"|target (enter|exit|update)|ordered (depend|doacross)"
)
_CLAUSE = re.compile(r"[\s,]*(\w+)\s*")


@dataclass(frozen=True, eq=False)
class Directive:
    """`#pragma omp words clauses`, with the statement under it."""

    node: Node
    position: Position
    words: tuple[str, ...]
    clauses: tuple[tuple[str, str], ...]
    """Each clause's name and the text in its brackets. `critical(name)` is both a word and a clause."""
    body: Node = None
    """A node, or a further Directive; None where the pragma stands alone."""

    def __str__(self) -> str:
        return f"omp {' '.join(self.words or [name for name, _ in self.clauses[:1]])}"

    @property
    def forks(self) -> bool:
        """Whether it starts a team of its own. `distribute parallel for` divides the work of one."""
        return self.has("teams") or (self.has("parallel") and not self.has("distribute"))

    @property
    def lanes_only(self) -> bool:
        return self.has("simd") and not self.has("parallel", "teams", "for", "distribute")

    def has(self, *words: str) -> bool:
        return any(word in self.words for word in words)

    def texts(self, clause: str) -> list[str]:
        return [text for name, text in self.clauses if name == clause]

    def names(self, clause: str) -> list[str]:
        """The variables that clauses of this name list."""
        return [name for text in self.texts(clause) for name in listed(clause, text)[0]]

    def expression(self, text: str) -> Node:
        if text not in self._expressions:
            self._expressions[text] = parse_expression(text, self.node, self.position)
        return self._expressions[text]

    @cached_property
    def _expressions(self) -> dict[str, Node]:
        return {}


@dataclass(frozen=True, eq=False)
class Scop:
    """The statements from `#pragma scop` to `#pragma endscop`."""

    node: Node
    items: tuple[Item, ...]


Item = Node | Directive | Scop


def listed(clause: str, text: str) -> tuple[list[str], str]:
    """The variables of a clause, and its modifier: the `+` of `reduction(+: s)`, the 2 of `linear(j: 2)`."""
    first, _, second = re.sub(r"\[[^\]]*\]", "", text).rpartition(":")
    names, modifier = (first, second) if clause == "linear" and first else (second, first)
    return re.findall(r"[^\W\d]\w*", names), modifier.strip()


def pragma_text(node: Node) -> str:
    if not isinstance(node, c_ast.Pragma):
        return ""
    return " ".join((node.string if isinstance(node.string, str) else node.string.value[1:-1]).split())


def is_openmp(node: Node) -> bool:
    return pragma_text(node).partition(" ")[0] == "omp"


def has_pragmas(node: Node) -> bool:
    return any(is_openmp(part) or pragma_text(part) == "scop" for part in walk(node))


def structure(nodes: Sequence[Node], unit: Unit) -> tuple[Item, ...]:
    """A block's items, with each pragma joined to what it applies to. Other tools' pragmas are dropped."""
    done: list[Item] = []  # built from the end, so that what follows a pragma is ready
    ends: list[tuple[int, Node]] = []
    for node in reversed(_flattened(nodes)):
        text = pragma_text(node)
        if text == "endscop":
            ends.append((len(done), node))
        elif text == "scop":
            if not ends:
                raise InputError("#pragma scop has no #pragma endscop in its block", unit.position(node))
            start, _ = ends.pop()
            done[start:] = [Scop(node, tuple(reversed(done[start:])))]
        elif is_openmp(node):
            body = None
            if not _STANDALONE.match(text[4:]):
                if len(done) == (ends[-1][0] if ends else 0):
                    raise InputError(f"no statement follows #pragma {text}", unit.position(node))
                body = done.pop()
            done.append(directive(node, unit, body))
        elif not isinstance(node, c_ast.Pragma):
            done.append(node)
    if ends:
        raise InputError("#pragma endscop has no #pragma scop in its block", unit.position(ends[0][1]))
    return tuple(reversed(done))


def directive(node: Node, unit: Unit, body: Item | None = None) -> Directive:
    text, position = pragma_text(node)[3:].rstrip(" ;,"), unit.position(node)
    words: list[str] = []
    clauses: list[tuple[str, str]] = []
    at = 0
    while at < len(text):
        if not (found := _CLAUSE.match(text, at)):
            raise InputError(f"#pragma omp has {text[at:].strip()[:30]!r} where a clause belongs", position)
        name, at = found[1], found.end()
        end = _closing(text, at, position) if text[at : at + 1] == "(" else at
        # After `for`, `ordered` is a clause.
        if is_word := name in _WORDS and not clauses and not (name == "ordered" and words):
            words.append(name)
        if end > at or not is_word:
            clauses.append((name, text[at + 1 : end - 1].strip() if end > at else ""))
        at = end
    return Directive(node, position, tuple(words), tuple(clauses), body)


def _closing(text: str, start: int, position: Position) -> int:
    depth = 0
    for at in range(start, len(text)):
        depth += (text[at] == "(") - (text[at] == ")")
        if depth == 0:
            return at + 1
    raise InputError("a bracket of this #pragma omp is not closed", position)


def _flattened(nodes: Sequence[Node]) -> list[Node]:
    """The nodes, with each label as a statement of its own, since pycparser nests what follows it."""
    flat = []
    for node in nodes:
        while isinstance(node, c_ast.Label):
            flat.append(c_ast.Label(node.name, c_ast.EmptyStatement(), node.coord))
            node = node.stmt
        flat.append(node)
    return flat
