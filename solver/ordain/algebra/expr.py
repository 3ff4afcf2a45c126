"""Typed rule expressions, with every `let` already replaced by its value."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Literal
from weakref import WeakValueDictionary

from ordain.model.facts import Leaf, Sort
from ordain.model.threads import fork_safe_lock

Operator = Literal[
    "base",  # the relation or set `leaf`
    "union",
    "intersection",
    "difference",
    "compose",
    "inverse",
    "closure",  # R+; `R*` and `R?` are unions with `id`
    "diagonal",  # [S]
    "domain",
    "range",
    "product",
    "latest",  # R \ (issued_before ; R)
    "flow",  # flow(A, B, K): a is issued before b, and they share a cell that no K touches in between
]


@dataclass(frozen=True, eq=False, repr=False)
class Expr:
    """A set (`source` is None) or a relation. Equal expressions are one object, so `is` compares them."""

    op: Operator
    args: tuple[Expr, ...]
    leaf: Leaf
    source: Sort | None
    target: Sort
    depth: int
    size: int
    """How many terms it has, written out."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _intern, (self.op, self.args, self.leaf, self.source, self.target)

    def __repr__(self) -> str:
        return self.leaf.name if self.op == "base" else f"{self.op}({', '.join(map(repr, self.args))})"


_NO_LEAF = Leaf("")
_interned: WeakValueDictionary[Hashable, Expr] = WeakValueDictionary()
_lock = fork_safe_lock()


def _intern(op: Operator, args: tuple[Expr, ...], leaf: Leaf, source: Sort | None, target: Sort) -> Expr:
    depth, size = 1 + max((arg.depth for arg in args), default=0), 1 + sum(arg.size for arg in args)
    fresh = Expr(op, args, leaf, source, target, depth, size)
    with _lock:
        return _interned.setdefault((op, args, leaf, source, target), fresh)


def base(name: str, source: Sort | None, target: Sort, *args: Hashable) -> Expr:
    return _intern("base", (), Leaf(name, args), source, target)


def identity(sort: Sort) -> Expr:
    return base("id", sort, sort, sort)


def apply(op: Operator, *args: Expr) -> Expr:
    """An operator on arguments whose types fit it."""
    first, last = args[0], args[-1]
    source, target = first.source, first.target
    match op:
        case "compose":
            target = last.target
        case "inverse":
            source, target = target, source or target
        case "diagonal":
            source = target
        case "domain":
            source, target = None, source or target
        case "range":
            source = None
        case "product":
            source, target = target, last.target
        case "flow":
            target = "instance"
    return _intern(op, args, _NO_LEAF, source, target)


ISSUED_BEFORE = base("issued_before", "instance", "instance")


def expand_latest(expr: Expr) -> Expr:
    """`latest(R)` by its definition."""
    (relation,) = expr.args
    return apply("difference", relation, apply("compose", ISSUED_BEFORE, relation))


def alternatives(expr: Expr) -> tuple[Expr, ...]:
    """The terms of a union, however it was bracketed."""
    if expr.op != "union":
        return (expr,)
    return tuple(dict.fromkeys(term for arg in expr.args for term in alternatives(arg)))


def parts(expr: Expr) -> Iterator[Expr]:
    """Each distinct subexpression, the whole first."""
    seen, stack = set(), [expr]
    while stack:
        if (top := stack.pop()) not in seen:
            seen.add(top)
            yield top
            stack.extend(reversed(top.args))
