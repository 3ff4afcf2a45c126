"""What a file's regions rely on that their statements do not show: declarations, and the code around them.

Two versions with the same statements compute the same only if this is the same too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import NamedTuple

from pycparser import c_ast

from ordain.model.program import Program
from ordain.readers.c import library
from ordain.readers.c.constructs import is_region
from ordain.readers.c.data_uses import DataUses
from ordain.readers.c.directives import Directive, Item, Scop, has_pragmas, names_under, pragma_text
from ordain.readers.c.equivalence import caveats
from ordain.readers.c.interpreter import Interpreter
from ordain.readers.c.leftovers import last_values
from ordain.readers.c.outline import has_effect, parameters
from ordain.readers.c.parse import Node, names_in, show, walk
from ordain.readers.execution.datatypes import Integer, Record, layout, spelling, split
from ordain.readers.execution.memory import Storage, Touch

_HOMES = {"local": "local", "global": "global", "heap": "allocated", "foreign": "passed in"}


class _Piece(NamedTuple):
    text: str
    line: int = 0
    names: frozenset[str] = frozenset()
    sets: str = ""
    """The local variable that it gives a value, if that is all that it does."""
    node: Node = None
    tests: Node = None
    """The condition under which a region that follows it runs."""


_REGION = _Piece("a region")


@dataclass(frozen=True)
class Setting:
    facts: Mapping[tuple[str, str], str]
    """For a variable and a property of it, such as its type: that property, as text."""
    arguments: Mapping[str, tuple[str, ...]]
    """Those of each function that has a region. Two versions' functions pair in this order."""
    results: Mapping[str, frozenset[str | None]]
    """The variables that regions write and later code reads, each with its value where that is known."""
    code: tuple[_Piece, ...]
    doubts: tuple[str, ...] = ()
    """Why its OpenMP constructs may not compute what their statements show."""
    around: frozenset[str] = frozenset()
    """The names that the code around the regions uses."""
    declared: frozenset[str] = frozenset()
    """The variables that exist before a region starts."""
    preset: frozenset[str] = frozenset()
    """The lasting variables that have an initialiser."""
    statics: frozenset[str] = frozenset()
    """The static variables of functions, which no other code can name."""
    hidden: frozenset[str] = frozenset()
    """The static variables that only the regions of one function name. Only its next call sees them."""
    constrained: frozenset[str] = frozenset()
    """The variables whose data the code around the regions may set or test."""
    asserted: frozenset[str] = frozenset()
    """The variables of whose data an `assert` or a `__builtin_assume` says something."""
    shared: frozenset[str] = frozenset()
    """The memory that other code may see, though no read follows a region. No private copy will do."""
    homonyms: frozenset[str] = frozenset()
    """The names with several unlike declarations, of which `facts` do not tell which is used where."""
    widths: Mapping[str, int] = field(default_factory=dict)
    """The bits of each integer argument."""

    @property
    def has_other_code(self) -> bool:
        return any(piece is not _REGION for piece in self.code)

    def narrowed(self, new: Setting) -> Iterator[str]:
        for name, bits in self.widths.items():
            if new.widths.get(name, bits) < bits:
                yield f"{name} is assumed to fit its narrower type in the new version"

    def differences(self, new: Setting, ignored: Collection[str] = ()) -> Iterator[str]:
        yield from (f"in the old version, {doubt}" for doubt in self.doubts)
        yield from (f"in the new version, {doubt}" for doubt in new.doubts)
        for (name, what), old in self.facts.items():
            if (changed := new.facts.get((name, what), old)) != old and name not in ignored:
                yield f"the {what} of {name} differs: {old[:40]}, and then {changed[:40]}"
        for (name, first), (other, second) in zip(self.arguments.items(), new.arguments.items()):
            if name != other and (name in new.arguments or other in self.arguments):
                yield f"the regions of {name} and {other} come in another order"
            elif [a for a in first if a in second] != [a for a in second if a in first]:
                yield "the arguments come in another order"
        for name in sorted({*self.results, *new.results}):
            if self.results.get(name) != new.results.get(name) or None in self.results[name]:
                yield f"{name} is read after the region, which may leave another value in it"
        yield from filter(None, [self.changed_code(new)])

    def changed_code(self, new: Setting) -> str:
        for first, second in zip_longest(self.code, new.code, fillvalue=_REGION):
            if first.text != second.text:
                which, line = ("new", second.line) if second.line else ("old", first.line)
                return f"the code outside the regions differs, at line {line} of the {which} version"
        return ""


class Version(NamedTuple):
    """A program to compare with another. One in the program language has no setting."""

    program: Program
    setting: Setting | None = None
    value_gaps: tuple[str, ...] = ()
    """Why the values in its statements do not say what it computes."""


def setting_of(parts: Interpreter, sizes: Iterable[str]) -> Setting:
    """Integers and pointers whose values the reader has put into the statements are left out."""
    touches = [
        touch
        for draft in parts.run.drafts
        for touch in draft.touches
        if parts.places.is_memory(touch.storage)
    ]
    tree, functions = parts.unit.tree, parts.outline.functions
    initialised = [
        node
        for top in tree.ext
        for node in walk(top)
        if isinstance(node, c_ast.Decl) and node.init and (node is top or "static" in node.storage)
    ]
    holders = parts.outline.scops | {draft.region.root for draft in parts.run.drafts}
    compared = [name for name in functions if name in holders]
    pieces = [piece for name in compared for piece in _function(parts, name)]
    used, size = {*sizes, *(touch.storage.root.name for touch in touches)}, -1
    enumerations = [node for node in walk(tree) if isinstance(node, c_ast.EnumeratorList)]
    while size < (size := len(used)):
        used.update(*(names_in(e) for e in enumerations if any(member.name in used for member in e)))
        used.update(*(piece.names for piece in pieces if not piece.sets or piece.sets in used))
        used.update(*(names_in(node.init) for node in initialised if node.name in used))
        for callee in sorted(used & functions.keys() - set(compared)):
            compared.append(callee)
            pieces += _function(parts, callee)
    kept = [piece for piece in pieces if not piece.sets or piece.sets in used]

    around = {name for piece in kept for name in (*piece.names, piece.sets)}
    facts: dict[tuple[str, str], set[str]] = defaultdict(set)
    for name, what, text in chain(
        _of_storages(parts, touches, around),
        _of_constants(enumerations, used),
        _of_records(tree),
        _of_types(tree, around, compared),
    ):
        facts[name, what].add(text)
    doubts, homes = caveats(parts, around)
    for name, home in homes:
        facts[name, "memory"].add(home)
    for node in (node for node in initialised if node.name in used):
        facts[node.name, "initial value"].add(show(node.init))
    for name in sorted(used & {node.name for node in tree.ext if isinstance(node, c_ast.Decl)}):
        facts.setdefault((name, "initial value"), {"0"})
    signatures = {name: tuple(p.name for p in parameters(functions[name])) for name in compared}
    arguments = tuple(dict.fromkeys(chain(*signatures.values())))
    preset = frozenset(node.name for node in initialised)
    lasting = {node.name for node in tree.ext if isinstance(node, c_ast.Decl)}
    uses, code = DataUses(parts), [piece.node for piece in kept if piece.node]
    conditions = [piece.tests for piece in kept if piece.tests]
    storages = {touch.storage for touch in touches}
    integers = (
        s for s in parts.run.knowledge.storages.values() if s.name in arguments and s.origin == "local"
    )
    return Setting(
        {key: " or ".join(sorted(texts)) for key, texts in facts.items()},
        {name: signature for name, signature in signatures.items() if name in holders},
        last_values(parts.run.knowledge, parts.places.read_later),
        tuple(piece for piece, last in zip(kept, [_REGION, *kept]) if not piece is last is _REGION),
        tuple(doubts),
        frozenset(around),
        frozenset({*arguments, *around, *lasting}),
        preset,
        frozenset(n.name for name in compared for n in walk(functions[name].body) if _is_static(n)) - lasting,
        _hidden(tree, holders) - around,
        uses.constrained(code, conditions),
        uses.asserted([functions[name] for name in compared]),
        uses.shared(storages, [*code, *conditions]),
        _homonyms(storages, facts),
        {s.name: s.type.bits for s in integers if isinstance(s.type, Integer)},
    )


def _homonyms(storages: Iterable[Storage], facts: Mapping[tuple[str, str], set[str]]) -> frozenset[str]:
    kinds: dict[tuple[str, str], set[str]] = defaultdict(set)
    for storage in storages:
        lasts = "lasting" if storage.root.origin == "global" else "passing"
        own = storage.root.copies or storage.root.team or storage.combines
        kinds[storage.name, "type"].add(_cell_type(storage))
        kinds[storage.name, "life"].update([lasts] * (not own))
    kinds.update(
        {key: texts for key, texts in facts.items() if key[1] in ("initial value", "definition", "value")}
    )
    return frozenset(name for (name, _), texts in kinds.items() if len(texts) > 1)


def _cell_type(storage: Storage) -> str:
    return spelling(storage.cell or split(storage.type)[1])


def _hidden(tree: Node, holders: Collection[str]) -> frozenset[str]:
    declarations = [node for node in walk(tree) if isinstance(node, c_ast.Decl) and node.name]
    statics = {n.name for n in declarations} - {n.name for n in declarations if not _is_static(n)}
    users: dict[str, list[Node]] = defaultdict(list)
    for top in tree.ext:
        for name in statics & names_in(top):
            users[name].append(top)
    return frozenset(
        name
        for name in statics
        if len(users[name]) <= 1
        and all(isinstance(top, c_ast.FuncDef) and top.decl.name in holders for top in users[name])
    )


def _is_static(node: Node) -> bool:
    return isinstance(node, c_ast.Decl) and "static" in node.storage


def _of_storages(
    parts: Interpreter, touches: list[Touch], around: set[str]
) -> Iterator[tuple[str, str, str]]:
    written = {touch.storage for touch in touches if touch.writes}
    outside = (
        s for s in parts.run.knowledge.storages.values() if s.root.name in around and not s.root.temporary
    )
    for storage in dict.fromkeys((*(touch.storage for touch in touches), *outside)):
        yield storage.name, "type", _cell_type(storage)
        whole: Storage | None = storage
        while whole:
            if isinstance(whole.cell, Record) and whole.cell.fields:
                yield whole.name, "layout", layout(whole.cell)
            whole = whole.parent
        if not storage.root.copies and not storage.root.team and not storage.combines:
            static = storage.root.origin == "global" and storage.root.key != ("global", storage.root.name)
            yield storage.name, "storage", "static" if static else _HOMES[storage.root.origin]
        elif storage not in written:
            yield storage.name, "storage", "private and never set"


def _of_constants(enumerations: list[Node], used: set[str]) -> Iterator[tuple[str, str, str]]:
    for members in enumerations:
        for count, member in enumerate(members, 1):
            if member.name in used:
                yield member.name, "value", " ".join(map(show, members.enumerators[:count]))


def _of_records(tree: Node) -> Iterator[tuple[str, str, str]]:
    """The members of each struct, which is known by its tag or else by what it is declared for."""
    for node in walk(tree):
        record = getattr(node, "type", None)
        if isinstance(record, c_ast.Struct | c_ast.Union) and record.decls:
            name = f"struct {record.name}" if record.name else getattr(node, "declname", None) or "a struct"
            yield name, "definition", "; ".join(map(show, record.decls))


def _of_types(tree: Node, around: set[str], compared: list[str]) -> Iterator[tuple[str, str, str]]:
    """What the code around the regions means by the names in its text."""
    for node in walk(tree):
        if isinstance(node, c_ast.Typedef):
            yield node.name, "definition", show(node)
        elif isinstance(node, c_ast.FuncDef) and (name := node.decl.name) in compared:
            yield name, "result", show(c_ast.Typename(None, [], None, node.decl.type.type))
            if name in around:
                yield name, "parameters", ", ".join(map(show, parameters(node)))
        elif isinstance(node, c_ast.Decl) and isinstance(node.type, c_ast.FuncDecl):
            if node.name not in compared and node.name in around | library.CUSTOMARY:
                yield node.name, "prototype", show(c_ast.Typename(None, [], None, node.type))
        elif isinstance(node, c_ast.Decl) and node.name in around:
            for array in (part for part in walk(node.type) if isinstance(part, c_ast.ArrayDecl)):
                yield node.name, "shape", show(array)


def _function(parts: Interpreter, name: str) -> list[_Piece]:
    function = parts.outline.functions[name]
    if name in parts.outline.kernels:
        return [_REGION]
    own = {n.name for n in walk(function) if isinstance(n, c_ast.Decl) and "extern" not in n.storage}
    return [piece for item in parts.statements.items(function.body) for piece in _pieces(parts, item, own)]


def _pieces(parts: Interpreter, item: Item, own: set[str]) -> Iterator[_Piece]:
    if isinstance(item, Directive) and not is_region(item):
        yield _Piece(pragma_text(item.node), item.position.line, frozenset(names_under(item.node)))
        yield from _pieces(parts, item.body, own) if item.body else ()
        yield _Piece(f"the end of {item}", item.position.line)
    elif isinstance(item, Directive | Scop):
        yield _REGION
    elif isinstance(item, c_ast.Compound) and (has_pragmas(item) or not _declares(item)):
        for part in parts.statements.items(item):
            yield from _pieces(parts, part, own)
    elif has_pragmas(item):
        kind, line = type(item).__name__, parts.unit.line(item)
        for role, part in item.children():
            yield _Piece(f"the {role} of {kind}", line, tests=part if role == "cond" else None)
            yield from _pieces(parts, part, own)
        yield _Piece(f"the end of {kind}", line)
    elif not isinstance(item, c_ast.EmptyStatement) and (not isinstance(item, c_ast.Decl) or item.init):
        sets = _only_set(item, own, parts.outline.functions)
        yield _Piece(show(item), parts.unit.line(item), names_in(item), sets, item)


def _declares(block: Node) -> bool:
    return any(isinstance(part, c_ast.Decl) for part in block.block_items or ())


def _only_set(node: Node, own: set[str], defined: Collection[str]) -> str:
    match node:
        case c_ast.Decl(name=name, init=value) | c_ast.Assignment(lvalue=c_ast.ID(name=name), rvalue=value):
            return name if name in own and not has_effect(value, defined) else ""
    return ""
