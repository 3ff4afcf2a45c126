"""Stages and what ties them together, as plain data. Sets and maps are in isl notation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

Pair = tuple[int, int]


class StageData(NamedTuple):
    name: str
    domain: str
    transform: str
    line: int = 0
    exact: bool = True
    """False where its domain depends on data or is not affine, and `domain` only bounds it."""


class DomainMatch(NamedTuple):
    """Whether two transformed domains are equal. It is true only where they always are."""

    always: bool
    condition: str | None
    """Exactly the parameter values at which they are, in isl notation; None where that is not known."""
    when: str
    """The same in words, less what is assumed anyway; empty where they always or never are."""

    def __bool__(self) -> bool:
        return self.always


@dataclass(frozen=True)
class StageModel:
    """Pairs are of positions in `stages`, which is the order in which a group runs its members."""

    stages: tuple[StageData, ...]
    context: str
    links: tuple[Pair, ...]
    """From a stage to each that takes it as an input."""
    depends: frozenset[Pair]
    """The links and every other dependence, less those that a loop around all the stages keeps."""
    reordered: Mapping[Pair, str]
    """The pairs with a dependence that one nest would break, each with its least case in words."""
    alike: tuple[int, ...]
    """For each stage, the first whose transformed domain always equals its own."""
    name: str = ""
    file: str = ""
    assumptions: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()
