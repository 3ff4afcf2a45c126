"""Typed rule expressions, with every `let` already replaced by its value."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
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
    "latest",  # R \ (listed_before ; R)
    "flow",  # flow(A, B, K): a is listed before b, and they share a cell that no K touches in between
    "stale_flow",  # the same, through a cell that b reads as one value and a leaves as another, or as none
]
FLOWS = ("flow", "stale_flow")


@dataclass(frozen=True, eq=False, repr=False)
class Expr:
    """A set (`source` is None) or a relation. Equal expressions are one object, so `is` compares them."""

    op: Operator
    args: tuple[Expr, ...]
    leaf: Leaf
    source: Sort | None
    target: Sort
    forward: bool
    """Whether it is known to lie within `listed_before`. For a base relation, the model says so."""
    transitive: bool
    depth: int
    size: int
    """How many terms it has, written out."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _intern, (
            self.op,
            self.args,
            self.leaf,
            self.source,
            self.target,
            self.forward,
            self.transitive,
        )

    @cached_property
    def pointwise(self) -> bool:
        """Whether it says of two elements something that involves no third."""
        joins = self.op in ("union", "intersection", "product")
        return self.op == "base" or (joins and all(arg.pointwise for arg in self.args))

    def __repr__(self) -> str:
        return self.leaf.name if self.op == "base" else f"{self.op}({', '.join(map(repr, self.args))})"


_NO_LEAF = Leaf("")
_interned: WeakValueDictionary[Hashable, Expr] = WeakValueDictionary()
_lock = fork_safe_lock()


def _intern(op: Operator, args: tuple[Expr, ...], *rest: Any) -> Expr:
    depth, size = 1 + max((arg.depth for arg in args), default=0), 1 + sum(arg.size for arg in args)
    fields: Any = (op, args, *rest)
    fresh = Expr(*fields, depth, size)  # type: ignore[call-arg]
    with _lock:
        return _interned.setdefault(fields, fresh)


def base(
    name: str,
    source: Sort | None,
    target: Sort,
    *args: Hashable,
    forward: bool = False,
    transitive: bool = False,
) -> Expr:
    return _intern("base", (), Leaf(name, args), source, target, forward, transitive)


def identity(sort: Sort) -> Expr:
    return base("id", sort, sort, sort, transitive=True)


LISTED_BEFORE = base("listed_before", "instance", "instance", forward=True, transitive=True)
NO_PAIR = base("literal", "instance", "instance")
INSTANCES = base("all", None, "instance", "instance")


def apply(op: Operator, *args: Expr) -> Expr:
    """An operator on arguments whose types fit it. An argument that can change nothing is left out."""
    first, last = args[0], args[-1]
    source, target, forward, transitive = first.source, first.target, False, False
    match op:
        case "union" if NO_PAIR in args:
            return last if first is NO_PAIR else first
        case "union":
            forward = first.forward and last.forward
        case "intersection" if last.op == "product" and last.args == (INSTANCES, INSTANCES):
            return first
        case "intersection":
            forward, transitive = first.forward or last.forward, first.transitive and last.transitive
        case "difference" if first.forward and any(map(_backward, alternatives(last))):
            kept = [term for term in alternatives(last) if not _backward(term)]
            return apply(op, first, fold("union", kept)) if kept else first
        case "difference" | "latest" | "closure":
            forward, transitive = first.forward, op == "closure"
        case "compose":
            target, forward = last.target, first.forward and last.forward
        case "inverse":
            source, target = target, source or target
        case "diagonal":
            source = target
        case "domain":
            source, target = None, source or target
        case "range":
            source = None
        case "product":
            source, target, transitive = target, last.target, True
        case "flow" | "stale_flow":
            target, forward = "instance", order_of(args).forward
    return _intern(op, args, _NO_LEAF, source, target, forward, transitive)


def fold(op: Operator, args: Iterable[Expr]) -> Expr:
    return reduce(partial(apply, op), args)


def order_of(args: Sequence[Expr]) -> Expr:
    """The order that a flow with these arguments follows. Only `reordered` gives one a fourth."""
    return args[3] if args[3:] else LISTED_BEFORE


def reordered(expr: Expr, order: Expr) -> Expr:
    """An expression without `latest`, with another order in place of `listed_before`."""
    if expr.op == "base":
        return order if expr is LISTED_BEFORE else expr
    args = [reordered(arg, order) for arg in expr.args]
    return apply(expr.op, *args, *[order] * (expr.op in FLOWS))


def rewritten(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """With a change to each base relation."""
    if expr.op == "base":
        return change(expr)
    args = tuple(rewritten(arg, change) for arg in expr.args)
    return expr if args == expr.args else apply(expr.op, *args)


def value_case(first: int, second: int) -> tuple[Expr, Expr, Expr]:
    """For an access of each of two statements, by position: their cells, and that their values differ."""
    own, other = (base("access", "instance", "cell", k) for k in (first, second))
    return own, other, base("other_value", "instance", "instance", first, second)


def _backward(expr: Expr) -> bool:
    return expr.op == "inverse" and expr.args[0].forward


def expand_latest(expr: Expr) -> Expr:
    """`latest(R)` by its definition."""
    (relation,) = expr.args
    return apply("difference", relation, apply("compose", LISTED_BEFORE, relation))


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
