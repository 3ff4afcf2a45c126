"""The state of a walk through a kernel: what its values are, and where the present block runs."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from ordain.model import terms
from ordain.model.grid import Cell, Use
from ordain.model.terms import Formula, Var
from ordain.readers.kernels.lanes import Lane, Lanes
from ordain.readers.mlir.syntax.tree import Value


@dataclass(frozen=True)
class Frame:
    values: ChainMap[Value, Lanes] = field(default_factory=ChainMap)
    domain: Formula = True
    uses: tuple[Use, ...] = ()
    """What must not wrap for the domain to be right."""
    turns: tuple[Var, ...] = ()
    lock: Cell | None = None
    recording: bool = True
    """False for a trial walk, which only finds out what a loop's turn does to its carried values."""

    def where(self, test: Lane) -> Frame:
        uses = (*self.uses, *(use.under(self.domain) for use in test.uses))
        return replace(self, domain=terms.conj(self.domain, test.term), uses=uses)

    def binding(self, names: Iterable[Value], values: Iterable[Lanes]) -> Frame:
        return replace(self, values=self.values.new_child(dict(zip(names, values, strict=True))))

    def scalar(self, value: Value) -> Lane:
        return self.values[value](())

    def each(self, values: Iterable[Value]) -> list[Lanes]:
        return [self.values[value] for value in values]
