"""Rule files: loading the built-in ones and a user's, and choosing which rules are on."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, Literal

from ordain.algebra.checker import Checker, Readings, describe, primitives
from ordain.algebra.expr import Expr, apply, base, identity, parts
from ordain.algebra.patterns import Unordered, unordered
from ordain.algebra.syntax import parse, position_of, unquote
from ordain.algebra.vocabulary import Vocabulary
from ordain.model.errors import InputError, Position, UndecidedError, nearest
from ordain.model.files import MAX_NESTING, PathLike, read_text

_MAX_SUCCESSORS = 32
STALE, UNINITIALISED = VALUE_RULES = ("stale_read", "uninitialised_read")


@dataclass(frozen=True)
class Rule:
    name: str
    form: Literal["forbid", "acyclic", "at_most"]
    expr: Expr
    position: Position
    kind: str | None = None
    limit: int = 0
    message: str | None = None
    optional: bool = False
    builtin: bool = False

    @property
    def unordered(self) -> Unordered | None:
        return unordered(self.expr) if self.form == "forbid" else None

    @property
    def names_values(self) -> bool:
        """Whether its findings are about a read that names a value."""
        return any(part.op == "stale_flow" or part.leaf.name == "wants" for part in parts(self.expr))

    def forbidden(self) -> Expr:
        """The set or relation that is empty exactly when the rule holds."""
        if self.form == "forbid":
            return self.expr
        sort = self.expr.target
        if self.form == "acyclic":
            return apply("domain", apply("intersection", identity(sort), apply("closure", self.expr)))
        if self.limit > _MAX_SUCCESSORS:
            raise UndecidedError(f"{self.name}: for all sizes, at_most counts up to {_MAX_SUCCESSORS}")
        # Each round drops every element's least successor; what is left after K had more than K.
        rest, smaller = self.expr, base("sorted_before", sort, sort, sort, transitive=True)
        for _ in range(self.limit):
            rest = apply("intersection", self.expr, apply("compose", rest, smaller))
        return apply("domain", rest)


@dataclass(frozen=True)
class RuleOptions:
    """A user's choices: more rule files, and rules to turn off or on by name."""

    files: tuple[PathLike, ...] = ()
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()


@dataclass(frozen=True)
class RuleSet:
    rules: tuple[Rule, ...]
    """The rules that are on."""
    names: Mapping[str, Readings]
    vocabulary: Vocabulary
    texts: tuple[str, ...]
    """The text of every file that went into it."""
    builtin: Mapping[str, Expr]
    """The names as the built-in files leave them. Analyses use these, as a user's `let` may take any name."""
    options: RuleOptions

    def expression(self, text: str) -> Expr:
        """An expression over the rules' names."""
        (node,) = parse(text, "<expression>", "query").children
        return Checker(self.vocabulary, self.names, "<expression>").readings(node)[0]


@cache
def builtin_files() -> Sequence[str]:
    return sorted(entry.name for entry in files("ordain.rules").iterdir() if entry.name.endswith(".rules"))


@cache
def builtin_text(name: str) -> str:
    return files("ordain.rules").joinpath(name).read_text(encoding="utf-8")


def declared_rules(text: str, file: str) -> list[str]:
    """The names of the rules that a text itself states, in order."""
    statements: list[Any] = parse(text, file).children
    named = (
        s.children[2 if s.data == "at_most" else 1] for s in statements if s.data not in ("let", "include")
    )
    return list(dict.fromkeys(map(str, named)))


def load_rules(builtin: Sequence[str], vocabulary: Vocabulary, options: RuleOptions | None = None) -> RuleSet:
    """The named built-in files and then the user's, each seeing the names of those before it."""
    options = options or RuleOptions()
    texts, relations = tuple(map(builtin_text, builtin_files())), tuple(vocabulary.relations.items())
    loader = _built_in(tuple(builtin), relations, vocabulary.functions, texts).fork(vocabulary)
    own = {name: readings[0] for name, readings in loader.names.items()}
    for path in options.files:
        loader.load(os.fspath(path), builtin=False)
    check_names([*options.allow, *options.deny], {rule.name for rule in loader.rules})
    for name in set(options.allow) & set(options.deny):
        raise InputError(f"the rule {name!r} is both allowed and denied")
    on = (
        r for r in loader.rules if r.name not in options.allow and (r.name in options.deny or not r.optional)
    )
    return RuleSet(tuple(on), loader.names, vocabulary, tuple(loader.texts), own, options)


@lru_cache(maxsize=64)
def _built_in(
    names: tuple[str, ...],
    relations: tuple[tuple[str, Expr], ...],
    functions: frozenset[str],
    _texts: tuple[str, ...],
) -> _Loader:
    """Built-in files name nothing of any one model, so they are checked once for each kind of model."""
    loader = _Loader(Vocabulary(dict(relations), functions))
    for name in names:
        loader.load(name, builtin=True)
    return loader


def load_with_values(file: str, vocabulary: Vocabulary, options: RuleOptions, named: bool) -> RuleSet:
    """A file of `check`, with values.rules where reads have `named` their values or a flag asks for it.

    A flag that names a rule of the user's own means only that one.
    """
    if not named:
        rules = load_rules([file], vocabulary, options)
        if UNINITIALISED not in options.deny or any(rule.name == UNINITIALISED for rule in rules.rules):
            return rules
    return load_rules([file, "values.rules"], vocabulary, options)


def check_names(chosen: Iterable[str], known: set[str], position: Position | None = None) -> None:
    """Refuses a mistyped name. A built-in rule of another command passes, so one set of flags serves all."""
    if strangers := [name for name in chosen if name not in known]:
        known = known.union(*(declared_rules(builtin_text(file), file) for file in builtin_files()))
    for name in strangers:
        if name not in known:
            raise InputError(f"there is no rule {name!r}{nearest(name, known)}", position)


class _Loader:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.names = primitives(vocabulary)
        self.rules: list[Rule] = []
        self.texts: list[str] = []
        self._loaded: set[str] = set()
        self._open: list[str] = []

    def fork(self, vocabulary: Vocabulary) -> _Loader:
        """A loader that goes on from here with one model's names, and leaves this one as it is."""
        twin = copy(self)
        twin.vocabulary, twin.names, twin._loaded = vocabulary, dict(self.names), set(self._loaded)
        twin.rules, twin.texts, twin._open = list(self.rules), list(self.texts), []
        return twin

    def load(self, file: str, builtin: bool, wanted_at: Position | None = None) -> None:
        key = file if builtin else os.path.realpath(file)
        if key in self._open:
            raise InputError(f"{file} includes itself", wanted_at)
        if len(self._open) > MAX_NESTING:
            raise InputError(f"includes nest more than {MAX_NESTING} deep", wanted_at)
        if key in self._loaded:
            return
        self._loaded.add(key)
        self._open.append(key)
        self.texts.append(text := builtin_text(file) if builtin else read_text(file))
        checker = Checker(self.vocabulary, self.names, file)
        statement: Any
        for statement in parse(text, file).children:
            if statement.data == "let":
                self.names[str(statement.children[0])] = checker.readings(statement.children[1])
            elif statement.data == "include":
                self._include(unquote(statement.children[0]), builtin, position_of(statement, file))
            else:
                self.rules.append(replace(_rule(statement, checker), builtin=builtin))
        self._open.pop()

    def _include(self, name: str, builtin: bool, position: Position) -> None:
        beside = os.path.join(os.path.dirname(position.file), name)
        if not builtin and os.path.isfile(beside):
            self.load(beside, False, position)
        elif name in builtin_files():
            self.load(name, True, position)
        else:
            raise InputError(f"{name!r} is neither beside this file nor a built-in rule file", position)


def _rule(statement: Any, checker: Checker) -> Rule:
    optional, *head, body, message = statement.children
    form: Any = str(statement.data)
    limit = int(head.pop(0)) if form == "at_most" else 0
    kind = str(head[1]) if form == "forbid" and head[1] else None
    expr = checker.readings(body)[0]
    if form == "acyclic" and expr.source != expr.target:
        checker.fail(body, f"type error: acyclic takes a relation within one sort, but has {describe(expr)}")
    if form == "at_most" and expr.source is None:
        checker.fail(body, f"type error: at_most takes a relation, but has {describe(expr)}")
    for field in re.findall(r"\{(\w*)\}", message or ""):
        if field not in ("first", "second", "element", "wanted", "found"):
            known = "{first}, {second}, {element}, {wanted} and {found}"
            checker.fail(message, f"a message may use {known}, not {{{field}}}")
    position = position_of(statement, checker.file)
    return Rule(str(head[0]), form, expr, position, kind, limit, message and unquote(message), bool(optional))
