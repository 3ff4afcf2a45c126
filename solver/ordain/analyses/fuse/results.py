"""What `fuse` answers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from ordain.model.display import Displayed
from ordain.model.graph import GraphData
from ordain.model.verdict import JSON_VERSION, Finding

Mode = Literal["connected", "any", "kernel", "transformer"]

BY_BYTES = ("kernel", "transformer")
"""The modes whose cost is bytes, and which need sizes."""


@dataclass(frozen=True)
class Fusion(Displayed):
    """A legal partition, and how near it is to the best."""

    mode: Mode
    groups: tuple[tuple[int, ...], ...]
    """Operator indices. The groups, and the operators of each, are in a runnable order."""
    inputs: tuple[tuple[str, ...], ...]
    """For each group, the tensors that it takes from outside, weights included."""
    outputs: tuple[tuple[str, ...], ...]
    order: tuple[int, ...]
    """Every operator in a runnable order that keeps each group in one piece."""
    cost: int
    """The number of groups or, in the modes for kernels, the bytes that cross between them."""
    lower_bound: int
    """No legal partition costs less."""
    _graph: GraphData = field(repr=False, compare=False)
    """The model that was split, for drawing it."""
    chain: tuple[int, ...] = ()
    """Where it is the proof of the bound: operators on one path, no two of which can share a group."""
    unsized: tuple[str, ...] = ()
    """Tensors of unknown size that cross in every partition. `cost` and `lower_bound` leave them out."""
    views: tuple[tuple[int, ...], ...] = ()
    """Where views were folded: for each group, those through which it reads and writes."""

    @property
    def optimal(self) -> bool:
        return self.lower_bound == self.cost

    @property
    def gap(self) -> int:
        return self.cost - self.lower_bound

    @property
    def names(self) -> tuple[tuple[str, ...], ...]:
        """`groups`, by the operators' names."""
        return tuple(tuple(self._graph.operators[index].name for index in group) for group in self.groups)

    def to_json(self) -> dict[str, Any]:
        extras = {"chain": self.chain, "unsized": self.unsized}
        return {
            "version": JSON_VERSION,
            "mode": self.mode,
            "groups": [list(group) for group in self.groups],
            "optimal": self.optimal,
            "lower_bound": self.lower_bound,
            "cost": self.cost,
            "gap": self.gap,
            "names": [list(names) for names in self.names],
            "inputs": [list(names) for names in self.inputs],
            "outputs": [list(names) for names in self.outputs],
            "order": list(self.order),
            **{key: list(value) for key, value in extras.items() if value},
            **({"views": [list(views) for views in self.views]} if self.views else {}),
        }


@dataclass(frozen=True)
class Explanation:
    """Why two operators are in different groups."""

    operators: tuple[str, str]
    answer: Literal["fused", "impossible", "costlier", "tie", "possible"]
    """`possible` is for a time limit that came before the costs could be compared."""
    message: str
    reasons: tuple[Finding, ...] = ()
    """For `impossible`: every partition that has them together breaks a rule in one of these ways."""
    cost: int | None = None
    """Of the best partition found."""
    cost_together: int | None = None
    """Of the best one found that has them together."""

    def __str__(self) -> str:
        return "\n".join([self.message, *(f"  {reason.rule}: {reason.message}" for reason in self.reasons)])

    def to_json(self) -> dict[str, Any]:
        return {
            "version": JSON_VERSION,
            "operators": list(self.operators),
            "answer": self.answer,
            "message": self.message,
            "reasons": [reason.to_json() for reason in self.reasons],
            "cost": self.cost,
            "cost_together": self.cost_together,
        }
