"""What `deps` finds, as plain data."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from ordain.model.verdict import JSON_VERSION

Distance = int | str
"""How much later the second instance comes in one loop: a number, or one of `+ 0+ - 0- *`."""


@dataclass(frozen=True)
class Dependence:
    """All the pairs of one kind from one statement to another."""

    kind: str
    source: str
    target: str
    lines: tuple[int, int]
    buffers: tuple[str, ...]
    loops: tuple[str, ...]
    """The loops around both."""
    distances: tuple[tuple[Distance, ...], ...]
    """A vector for each loop that carries some pair, and one of zeros for the pairs that none carries."""
    relation: str
    """Every pair that may depend, in isl notation."""
    certain: str
    """Those that surely do."""
    exact: bool


@dataclass(frozen=True)
class LoopFreedom:
    name: str
    """As steps would name it."""
    line: int
    depth: int
    statements: tuple[str, ...]
    parallel: bool | None
    """None where that depends on data, or on a term that is not affine."""
    reduction: bool
    """It carries only the updates of reductions."""


@dataclass(frozen=True)
class Dependences:
    """The answer to `deps`."""

    memory: tuple[Dependence, ...]
    value: tuple[Dependence, ...]
    loops: tuple[LoopFreedom, ...]
    permutable: tuple[tuple[str, ...], ...]
    """The longest runs of perfectly nested loops that may be put in any order, and so be tiled."""
    reason: str | None = None
    """What the reader could not model. With any, there may be more dependences than these."""
    assumptions: tuple[str, ...] = ()
    file: str = ""
    name: str = ""

    @property
    def parallel(self) -> tuple[str, ...]:
        return tuple(loop.name for loop in self.loops if loop.parallel)

    def to_json(self) -> dict[str, Any]:
        return {"version": JSON_VERSION, **_listed(asdict(self)), "parallel": list(self.parallel)}


def _listed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _listed(item) for key, item in value.items()}
    return [_listed(item) for item in value] if isinstance(value, tuple) else value
