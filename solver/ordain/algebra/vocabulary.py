"""The base relations that each kind of model gives to the rules."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from ordain.algebra.expr import FLOWS, INSTANCES, LISTED_BEFORE, NO_PAIR, Expr, apply, base
from ordain.model.facts import Facts, Sort
from ordain.model.terms import Term, Var


@dataclass(frozen=True)
class Vocabulary:
    """What a rule file may name: the kind of model's relations, and one model's stages and tuples."""

    relations: Mapping[str, Expr]
    functions: frozenset[str] = frozenset({"stage"})
    """Which of `stage`, `op_type`, `same_block`, `latest` and the flows have a meaning here."""
    stages: Collection[str] = ()
    """What `stage("...")` accepts."""
    tuples: Mapping[str, tuple[Sort, int]] = field(default_factory=dict)
    """The sort and rank of each isl tuple name, for relations written in isl notation."""
    params: Mapping[str, Term] = field(default_factory=dict)

    def naming(self, facts: Facts) -> Vocabulary:
        """This vocabulary with the names of one model."""
        steps = facts.of_sort("instance")
        return replace(
            self.with_actors(forward=False) if facts.has_actors else self,
            stages={space.label for space in steps} | {space.name for space in steps},
            tuples={space.name: (space.sort, space.rank) for space in facts.spaces if space.sort},
            params={name: Var(param) for name, param in zip(facts.param_names, facts.params)},
        )

    def extended(self, *bases: Expr) -> Vocabulary:
        return replace(self, relations={**self.relations, **by_name(bases)})

    def with_actors(self, forward: bool) -> Vocabulary:
        """For a model with several actors. `forward` says that it lists its steps in a topological order."""
        return self.extended(_order("same_actor", transitive=True), _order("matched", forward=forward))

    def with_phases(self) -> Vocabulary:
        """With the base relations of actors.rules."""
        return self.extended(
            *map(_order, PHASE_RELATIONS), *(base(n, None, "instance") for n in ("stuck", "surplus"))
        )

    def with_pools(self) -> Vocabulary:
        """With the base relations of pools.rules."""
        cells = (base(name, "instance", "cell") for name in ("acquires", "releases", "pools"))
        return self.extended(*cells, _order("defers", forward=True))


PHASE_RELATIONS = ("next_phase", "opens", "closes", "announces", "meets", "alike")


def by_name(bases: Iterable[Expr]) -> dict[str, Expr]:
    return {expr.leaf.name: expr for expr in bases}


def _order(name: str, forward: bool = False, transitive: bool = False) -> Expr:
    return base(name, "instance", "instance", forward=forward, transitive=transitive)


_ACCESSES = (
    "reads",
    "writes",
    "atomics",
    "allocs",
    "frees",
    "records",
    "waits",
    "indexes",
    "wants",
    "renews",
)
_ONE_ACTOR = {"same_actor": apply("product", INSTANCES, INSTANCES), "matched": NO_PAIR}

STEPS = Vocabulary(_ONE_ACTOR, frozenset({"stage", "same_block", "latest", *FLOWS})).extended(
    *(base(name, "instance", "cell") for name in _ACCESSES),
    *(base(name, None, "instance") for name in ("on_host", "on_default", "on_blocking", "device_syncs")),
    *(base(name, None, "cell") for name in ("declared", "scratch")),
    LISTED_BEFORE,
    _order("sequenced_before", forward=True, transitive=True),
    _order("same_stream", transitive=True),
    _order("marked", forward=True),
    _order("controls", forward=True),
)
"""Programs and traces."""
