"""From a parse tree to a typed expression."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from lark import Token

from ordain.algebra.expr import FLOWS, Expr, apply, base, identity
from ordain.algebra.syntax import position_of, unquote
from ordain.algebra.vocabulary import Vocabulary
from ordain.model.errors import InputError, nearest
from ordain.model.facts import SORTS
from ordain.model.files import MAX_NESTING

# An expression has one reading, except that `id` and what is made from it alone has one for each sort.
Readings = tuple[Expr, ...]

_MAX_TERMS = 20_000


def _alike(a: Expr, b: Expr) -> bool:
    return (a.source, a.target) == (b.source, b.target)


def _access(*args: Expr) -> bool:
    return all((arg.source, arg.target) == ("instance", "cell") for arg in args)


_SQUARE = (lambda r: r.source == r.target, "a relation within instances or within cells")
_RELATION = (lambda r: r.source is not None, "a relation")
_FITS: Mapping[str, tuple[Callable[..., bool], str]] = {
    "union": (_alike, "two sides of one type"),
    "intersection": (_alike, "two sides of one type"),
    "difference": (_alike, "two sides of one type"),
    "compose": (
        lambda a, b: a.source is not None and a.target == b.source,
        "two relations, the second starting where the first ends ([S] makes one of a set)",
    ),
    "closure": _SQUARE,
    "star": _SQUARE,
    "maybe": _SQUARE,
    "inverse": _RELATION,
    "domain": _RELATION,
    "range": _RELATION,
    "diagonal": (lambda s: s.source is None, "a set"),
    "product": (lambda s, t: s.source is None and t.source is None, "two sets"),
    "latest": (lambda r: r.source == "instance", "a relation from instances"),
    **dict.fromkeys(FLOWS, (_access, "three relations from instances to cells")),
}
_SIGNS = {
    "union": "|", "intersection": "&", "difference": "\\", "compose": ";", "closure": "+",
    "star": "*", "maybe": "?", "inverse": "^-1", "diagonal": "[ ]",
}  # fmt: skip
_ARITY = {"domain": 1, "range": 1, "product": 2, "latest": 1, "flow": 3, "stale_flow": 3}


def describe(expr: Expr) -> str:
    if expr.source is None:
        return f"a set of {expr.target}s"
    return f"a relation from {expr.source}s to {expr.target}s"


def primitives(vocabulary: Vocabulary) -> dict[str, Readings]:
    """The names that exist before any `let`."""
    names: dict[str, Readings] = {name: (expr,) for name, expr in vocabulary.relations.items()}
    names["id"] = tuple(identity(sort) for sort in SORTS)
    for sort in SORTS:
        names[f"{sort}s"] = (base("all", None, sort, sort),)
    return names


class Checker:
    def __init__(self, vocabulary: Vocabulary, names: Mapping[str, Readings], file: str) -> None:
        self.vocabulary, self.names, self.file = vocabulary, names, file

    def readings(self, node: Any, depth: int = 0) -> Readings:
        if isinstance(node, Token):
            self.fail(node, f"a set or a relation belongs here, not {node}")
        if depth > MAX_NESTING:
            self.fail(node, f"this expression nests more than {MAX_NESTING} deep")
        match str(node.data), node.children:
            case "name", [name]:
                if name not in self.names:
                    self.fail(name, f"unknown name {str(name)!r}{nearest(name, self.names)}")
                return self.names[name]
            case "literal", [text]:
                from ordain.algebra.literals import read_literal

                return read_literal(str(text), self.vocabulary, position_of(text, self.file))
            case "call", [name, *args]:
                return self._call(name, args, depth)
            case op, args:
                return self._operate(node, op, args, depth)
        raise AssertionError(node)

    def fail(self, node: Any, message: str) -> NoReturn:
        raise InputError(message, position_of(node, self.file))

    def _call(self, name: Token, args: list[Any], depth: int) -> Readings:
        known = {"domain", "range", "product", *self.vocabulary.functions}
        if name not in known:
            self.fail(
                name, f"there is no function {str(name)!r} for this kind of input{nearest(name, known)}"
            )
        if name in _ARITY:
            if len(args) != _ARITY[name]:
                self.fail(name, f"{name} takes {_FITS[name][1]}")
            return self._operate(name, str(name), args, depth)
        kinds = [arg.type if isinstance(arg, Token) else None for arg in args]
        if name == "same_block":
            if kinds != ["INT"] or int(args[0]) < 1:
                self.fail(name, "same_block takes one positive number of cells, as in same_block(64)")
            return (base("same_block", "cell", "cell", int(args[0])),)
        if set(kinds) != {"STRING"}:
            self.fail(name, f'{name} takes quoted names, as in {name}("gemm")')
        for arg in args:
            if name == "stage" and (label := unquote(arg)) not in self.vocabulary.stages:
                self.fail(arg, f"there is no stage {label!r}{nearest(label, self.vocabulary.stages)}")
        return (base(str(name), None, "instance", *map(unquote, args)),)

    def _operate(self, node: Any, op: Any, args: list[Any], depth: int) -> Readings:
        choices: list[tuple[Expr, ...]] = [()]
        for arg in args:
            readings = self.readings(arg, depth + 1)
            choices = [(*choice, reading) for choice in choices for reading in readings]
        fits, wanted = _FITS[op]
        results = tuple(_build(op, choice) for choice in choices if fits(*choice))
        if not results:
            found = " and ".join(map(describe, choices[0]))
            self.fail(node, f"type error: `{_SIGNS.get(op, op)}` takes {wanted}, but has {found}")
        if results[0].depth > MAX_NESTING:
            self.fail(node, f"this expression nests more than {MAX_NESTING} deep")
        if results[0].size > _MAX_TERMS:
            self.fail(node, f"with its names written out, this is over the limit of {_MAX_TERMS} terms")
        return results


def _build(op: Any, args: tuple[Expr, ...]) -> Expr:
    if op not in ("star", "maybe"):
        return apply(op, *args)
    (relation,) = args
    return apply("union", apply("closure", relation) if op == "star" else relation, identity(relation.target))
