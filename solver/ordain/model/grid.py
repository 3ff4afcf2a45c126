"""What a kernel's programs do to global memory, as terms of sizes, program ids, turns and lanes."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from ordain.model import terms
from ordain.model.errors import Position
from ordain.model.terms import Formula, Op, Opaque, Term, Var

PROGRAM = tuple(Var(f"program.{axis}") for axis in range(3))

Kind = Literal["read", "write", "atomic read", "atomic write"]


@dataclass(frozen=True, eq=False)
class Computed:
    """An integer as if nothing wrapped, with the operands of the sum or product that made it."""

    term: Term
    place: Position
    parts: tuple[Computed, ...] = ()


@dataclass(frozen=True, eq=False)
class Use:
    """A value that the model is right about only if it fits in `bits`; with no bits, only if it is not 0."""

    value: Computed
    bits: int
    guard: Formula
    """Where it matters."""
    unsigned: bool = False
    """Whether it is read without a sign, so that the upper half of the type fits too."""

    @property
    def fits(self) -> Formula:
        term, half = self.value.term, 2**self.bits // 2
        if not self.bits:
            return terms.negate(terms.eq(term, 0))
        return terms.conj(terms.le(-half, term), terms.lt(term, 2 * half if self.unsigned else half))

    def under(self, condition: Formula) -> Use:
        parts = dict.fromkeys(terms.conjuncts(self.guard, condition))
        return replace(self, guard=terms.conj(*parts))


class Cell(NamedTuple):
    argument: int
    offset: Term
    """In bytes, from the first element of the argument's tensor."""
    width: int


@dataclass(frozen=True, eq=False)
class Access:
    """One operation's use of one argument. It touches `cell` wherever `condition` holds."""

    name: str
    place: Position
    kind: Kind
    cell: Cell
    condition: Formula
    """It has an Opaque for each test of data."""
    turns: tuple[Var, ...]
    lanes: tuple[Var, ...]
    uses: tuple[Use, ...]
    lock: Cell | None = None
    """The spin lock that is held meanwhile."""
    locking: bool = False
    """Whether it takes or gives back a lock."""


@dataclass
class Footprint:
    accesses: list[Access] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    hints: list[int] = field(default_factory=list)
    """The lines of values that the compiler may trust to be aligned or contiguous, and so widen an access."""
    waits: list[str] = field(default_factory=list)
    """Whatever may make one program wait for another, apart from a single lock."""


def bound(formula: Formula, upper: bool) -> Formula:
    """A formula that holds for some data, or else for all data."""
    if isinstance(formula, Opaque):
        return upper
    if isinstance(formula, Op) and formula.op in ("and", "or", "not"):
        return terms.BUILD[formula.op](
            *(bound(part, upper != (formula.op == "not")) for part in formula.args)
        )
    return formula


def datum(formula: Term) -> Opaque | None:
    """The first thing in it of which nothing is known. An integer is either that as a whole, or has none."""
    if isinstance(formula, Op) and formula.op in ("and", "or", "not"):
        return next(filter(None, map(datum, formula.args)), None)
    return formula if isinstance(formula, Opaque) else None
