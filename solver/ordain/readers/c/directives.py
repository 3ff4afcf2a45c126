"""Pragmas: their words and clauses, and the statements that they apply to."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from pycparser import c_ast

from ordain.model.errors import InputError, Position
from ordain.readers.c.parse import Node, Unit, names_in, parse_expression, walk

LOOP_WORDS = ("for", "simd", "distribute", "loop")
_COMBINED = frozenset(
    "parallel for simd teams distribute loop sections master masked taskloop".split()  # noqa: SIM905
)
"""The words that may follow another in the name of a combined construct."""
_NAME = re.compile(
    r"\s*((target (enter |exit )?data|target update|cancellation point|(begin |end )?declare \w+"
    r"|(begin|end) \w+)\b|\w*)"
)
_STANDALONE = re.compile(
    r"(barrier|flush|taskwait|taskyield|threadprivate|declare|end|cancel|cancellation|begin|requires|scan"
    r"|depobj|nothing|error|interop|assumes|allocate|groupprivate|target (enter|exit|update)"
    r"|ordered\b.*\b(depend|doacross))\b"
)
_CLAUSE = re.compile(r"[\s,]*(\w+)\s*")
_EXPRESSIONS: WeakKeyDictionary[Node, dict[str, Node]] = WeakKeyDictionary()
"""Each pragma's expressions. They are parsed once, since every pass must meet the same nodes."""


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
        return " ".join(("omp", *self.words))

    @property
    def forks(self) -> bool:
        """Whether it starts a team of its own. `distribute parallel for` divides the work of one."""
        return self.has("teams") or (self.has("parallel") and not self.has("distribute"))

    @property
    def lanes_only(self) -> bool:
        return self.words == ("simd",)

    def has(self, *words: str) -> bool:
        return any(word in self.words for word in words)

    def texts(self, clause: str) -> list[str]:
        return [text for name, text in self.clauses if name == clause]

    def names(self, *clauses: str) -> list[str]:
        """The variables that clauses of these names list."""
        return [variable_in(item) for clause in clauses for item, _ in self.listed(clause)]

    def listed(self, clause: str) -> Iterator[tuple[str, list[str]]]:
        """Each item of these clauses, with its modifiers: `s` and `+` for `reduction(+: s)`."""
        for text in self.texts(clause):
            parts = split(text, ":")
            items = parts.pop(0 if clause in ("linear", "aligned") else -1)
            for item in split(items, ","):
                yield item, [modifier for part in parts for modifier in split(part, ",")]

    def expression(self, text: str) -> Node:
        parsed = _EXPRESSIONS.setdefault(self.node, {})
        if text not in parsed:
            parsed[text] = parse_expression(text, self.node, self.position)
        return parsed[text]


@dataclass(frozen=True, eq=False)
class Scop:
    """The statements from `#pragma scop` to `#pragma endscop`."""

    node: Node
    items: tuple[Item, ...]


Item = Node | Directive | Scop


def split(text: str, separator: str) -> list[str]:
    """The text cut at each separator that is in no bracket and no `?:`."""
    parts, depth, choices = [""], 0, 0
    for char in text:
        depth += (char in "([{") - (char in ")]}")
        if char == separator and depth == choices == 0:
            parts.append("")
        else:
            choices += depth == 0 and (char == "?") - (char == ":" and choices > 0)
            parts[-1] += char
    return [part.strip() for part in parts]


def variable_in(item: str) -> str:
    """The `a` of `a[0:n]`."""
    found = re.search(r"[^\W\d]\w*", item)
    return found[0] if found else item


def names_under(item: Item) -> list[str]:
    """The names in a statement, and those in the clauses of its pragmas."""
    if isinstance(item, Directive | Scop):
        parts = item.items if isinstance(item, Scop) else [item.body] if item.body else []
        return [name for part in (item.node, *parts) for name in names_under(part)]
    clauses = " ".join(pragma_text(part).partition("(")[2] for part in walk(item))
    return sorted({*names_in(item), *re.findall(r"\b[^\W\d]\w*", clauses)})


def pragma_text(node: Node) -> str:
    if not isinstance(node, c_ast.Pragma):
        return ""
    return " ".join((node.string if isinstance(node.string, str) else node.string.value[1:-1]).split())


def is_openmp(node: Node) -> bool:
    return re.match(r"omp\b", pragma_text(node)) is not None


def has_pragmas(node: Node) -> bool:
    return any(is_openmp(part) or pragma_text(part) == "scop" for part in walk(node))


def structure(nodes: Sequence[Node], unit: Unit) -> tuple[Item, ...]:
    """A block's items, each OpenMP pragma joined to its statement. `pragmas.unread` judges the others."""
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
            last = len(done) == (ends[-1][0] if ends else 0)
            if not _STANDALONE.match(text[4:]) and not (last and text.startswith("omp metadirective")):
                if last:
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
    start = _NAME.match(text)
    assert start
    words = start[1].split()
    clauses: list[tuple[str, str]] = []
    at = start.end()
    if text[at:].lstrip().startswith("(") and words:  # as in `critical(name)`
        at -= len(words[-1])
    while at < len(text):
        if not (found := _CLAUSE.match(text, at)):
            raise InputError(f"#pragma omp has {text[at:].strip()[:30]!r} where a clause belongs", position)
        name, at = found[1], found.end()
        end = _closing(text, at, position) if text[at : at + 1] == "(" else at
        if name in _COMBINED and end == at and not clauses and words != ["ordered"]:
            words.append(name)
        else:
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
