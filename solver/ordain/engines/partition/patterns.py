"""The patterns of rule that have a method of their own. Any other rule is learnt from its violations."""

from __future__ import annotations

from ordain.algebra.expr import Expr, alternatives, apply, identity, parts
from ordain.algebra.rules import Rule
from ordain.engines.partition.relations import EDGES, FEEDS, ORDERED, SAME_GROUP

_CROSSING = apply("difference", apply("union", FEEDS, ORDERED), SAME_GROUP)
_CYCLES = (apply("compose", _CROSSING, SAME_GROUP), apply("compose", SAME_GROUP, _CROSSING))
_INNER = apply("intersection", apply("union", FEEDS, apply("inverse", FEEDS)), SAME_GROUP)
_DISCONNECTED = apply(
    "difference", SAME_GROUP, apply("union", apply("closure", _INNER), identity("instance"))
)


def orders_groups(rule: Rule) -> bool:
    """Whether it says that the graph of groups is acyclic."""
    return rule.form == "acyclic" and rule.expr in _CYCLES


def connects_groups(rule: Rule) -> bool:
    """Whether it says that producers and consumers join each group."""
    return rule.form == "forbid" and rule.expr is _DISCONNECTED


def is_local(rule: Rule) -> bool:
    """Whether it bounds the successors in `M & same_group`, for an M that no partition changes."""
    return rule.form != "acyclic" and _within_groups(rule.expr, {})


def is_sparse(rule: Rule) -> bool:
    """Whether it bounds `same_group`, or the edges within groups, between sets that no partition changes."""
    expr = rule.expr
    while expr.op == "compose":
        side, rest = expr.args if expr.args[0].op == "diagonal" else expr.args[::-1]
        if side.op != "diagonal" or not _is_static(side):
            return False
        expr = rest
    inner = expr.op == "intersection" and SAME_GROUP in expr.args and any(arg in EDGES for arg in expr.args)
    return rule.form != "acyclic" and (inner or expr is SAME_GROUP)


def is_monotone(rule: Rule) -> bool:
    """Whether `same_group` is never subtracted, so that splitting a group cannot break it."""
    seen, stack = set(), [(rule.expr, True)]
    while stack:
        if (top := stack.pop()) not in seen:
            seen.add(top)
            expr, positive = top
            flips = expr.op == "difference"
            stack.extend((arg, positive != (flips and k == 1)) for k, arg in enumerate(expr.args))
    return (SAME_GROUP, False) not in seen


def _is_static(expr: Expr) -> bool:
    return SAME_GROUP not in parts(expr)


def _within_groups(expr: Expr, known: dict[Expr, bool]) -> bool:
    if expr not in known:
        args, found = expr.args, expr is SAME_GROUP
        if expr.op in ("union", "inverse"):
            found = all(_within_groups(arg, known) for arg in (alternatives(expr) if len(args) > 1 else args))
        elif expr.op == "difference":
            found = _within_groups(args[0], known) and _is_static(args[1])
        elif expr.op in ("intersection", "compose"):
            rest = [arg for arg in args if not _within_groups(arg, known)]
            if expr.op == "compose":
                found = len(rest) == 1 and rest[0].op == "diagonal" and _is_static(rest[0])
            else:
                found = len(rest) < 2 and all(map(_is_static, rest))
        known[expr] = found
    return known[expr]
