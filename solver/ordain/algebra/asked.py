"""Base relations as a query shows them: without the pairs that only a rule can afford to keep."""

from __future__ import annotations

from ordain.algebra.expr import Expr, apply, base, fold, rewritten


def as_asked(expr: Expr) -> Expr:
    return rewritten(expr, _narrowed)


def _narrowed(leaf: Expr) -> Expr:
    match leaf.leaf.name:
        case "same_block":
            # Each row-major place has endless other indices, beyond the bounds. Only those in use are cells.
            used = apply("range", base("indexes", "instance", "cell"))
            members = apply("union", base("declared", None, "cell"), used)
        case "new_order":
            # Every run of a step that has none is both before and after every other step.
            members = base("scheduled", None, "instance")
        case _:
            return leaf
    return fold("compose", [apply("diagonal", members), leaf, apply("diagonal", members)])
