"""The base relations that each kind of model gives to the rules."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from ordain.algebra.expr import Expr, base
from ordain.model.facts import Facts, Sort
from ordain.model.terms import Term, Var


@dataclass(frozen=True)
class Vocabulary:
    """What a rule file may name: the kind of model's relations, and one model's stages and tuples."""

    relations: tuple[Expr, ...]
    functions: frozenset[str] = frozenset({"stage"})
    """Which of `stage`, `op_type`, `same_block`, `latest` and `flow` have a meaning here."""
    stages: Collection[str] = ()
    """What `stage("...")` accepts."""
    tuples: Mapping[str, tuple[Sort, int]] = field(default_factory=dict)
    """The sort and rank of each isl tuple name, for relations written in isl notation."""
    params: Mapping[str, Term] = field(default_factory=dict)

    def naming(self, facts: Facts) -> Vocabulary:
        """This vocabulary with the names of one model."""
        steps = facts.of_sort("instance")
        return replace(
            self,
            stages={space.label for space in steps} | {space.name for space in steps},
            tuples={space.name: (space.sort, space.rank) for space in facts.spaces if space.sort},
            params={name: Var(param) for name, param in zip(facts.param_names, facts.params)},
        )


_ACCESSES = ("reads", "writes", "atomics", "allocs", "frees", "records", "waits", "indexes")
_ORDERS = ("issued_before", "same_stream", "stream_order", "host_order", "legacy_order", "joins", "controls")

STEPS = Vocabulary(
    relations=(
        *(base(name, "instance", "cell") for name in _ACCESSES),
        *(base(name, "instance", "instance") for name in _ORDERS),
        base("declared", None, "cell"),
    ),
    functions=frozenset({"stage", "same_block", "latest", "flow"}),
)
"""Programs and traces."""

TRANSITIVE = frozenset({"issued_before", "same_stream", "stream_order", "host_order", "sorted_before", "id"})
"""Base relations that one step closes."""

FORWARD = frozenset({"issued_before", "stream_order", "host_order", "legacy_order", "joins", "controls"})
"""Base relations that lie within issue order, in the models that exist today."""


def runs_forward(expr: Expr) -> bool:
    """Whether the expression's shape shows that it lies within issue order."""
    match expr.op:
        case "base":
            return expr.leaf.name in FORWARD
        case "union" | "compose":
            return all(map(runs_forward, expr.args))
        case "intersection":
            return any(map(runs_forward, expr.args))
        case "difference" | "closure" | "latest":
            return runs_forward(expr.args[0])
    return expr.op == "flow"
