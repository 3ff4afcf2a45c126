"""What the reader works with: pieces of memory, addresses, values, and statements in the making."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from ordain.model import terms
from ordain.model.program import Call, Loop
from ordain.model.terms import Formula, Term
from ordain.model.values import Expression
from ordain.model.values import Literal as Number
from ordain.readers.execution.datatypes import Type

Origin = Literal["local", "global", "heap", "foreign"]
Offsets = tuple[tuple[tuple[Term | None, ...], Term], ...]
"""A distance in cells, as a sum: so many sub-arrays of this shape, so many of that."""


@dataclass(eq=False)
class Task:
    """A piece of a team's work with no barrier inside: a shared-out loop, a `single`, or a statement."""

    line: int
    depth: int = 0
    """How many of the loops around its statements tell threads apart."""


@dataclass(eq=False)
class Team:
    """The threads of one `omp parallel`, or the teams of one `omp teams`."""

    task: Task | None = None
    league: bool = False
    """Whether these are teams, which no barrier parts."""


@dataclass(eq=False)
class Storage:
    """A variable, an allocation, one field of all the structs in either, or what their pointers point to.

    Two of them never overlap. For those of "foreign" origin, which come from outside, that is assumed.
    """

    key: Hashable
    name: str
    type: Type
    origin: Origin
    number: int
    line: int = 0
    copies: int = 0
    """Each iteration of so many enclosing loops has its own."""
    team: Team | None = None
    """Each thread of this team has its own."""
    tasks: tuple[Task, ...] = ()
    """Each run of these has its own."""
    temporary: bool = False
    """It ends with the marked region."""
    cell: Type | None = None
    """The type that offsets count in; the first use of an allocation sets it."""
    combines: tuple[Storage, str] | None = None
    """The variable and operator that this is a reduction's share of."""
    inherits: bool = False
    """It is a private copy that starts with the value of its original."""
    blank: bool = False
    """It is a private copy that starts with no value."""
    length: Term | None = None
    """For an argument that is declared as an array, and for what it points to: the first extent."""
    size: Term | None = None
    """How many bytes were allocated."""
    reals: tuple[Number, ...] = ()
    """What a constant array of floating-point numbers holds."""
    undefined: bool = False
    """It is made without a value."""
    section: tuple[Term, Term] | None = None
    """The first cell that a reduction covers and the one past the last, with rows laid end to end."""
    table: tuple[int, ...] = ()
    """The contents of an array that is plainly constant."""
    parent: Storage | None = None
    children: dict[str, Storage] = field(default_factory=dict)

    def __hash__(self) -> int:
        return self.number  # sets of them then have one order in every run

    def family(self) -> Iterator[Storage]:
        yield self
        for child in self.children.values():
            yield from child.family()

    @property
    def root(self) -> Storage:
        return self.parent.root if self.parent else self


@dataclass(frozen=True)
class Address:
    """A cell of a storage; None is anywhere. `s[i].x[j]` has one member of `path` for i and one for j."""

    storage: Storage | None
    path: tuple[Offsets, ...] = ((),)

    def moved(self, shape: tuple[Term | None, ...], steps: Term) -> Address:
        last = dict(self.path[-1])
        last[shape] = terms.add(last.get(shape, 0), steps)
        return replace(self, path=(*self.path[:-1], tuple(last.items())))

    @property
    def steps(self) -> tuple[Term, ...]:
        return tuple(steps for offsets in self.path for _, steps in offsets)


ANYWHERE, NULL = Address(None), Address(None, ((), ()))


@dataclass(frozen=True)
class Value:
    """What an expression gives. One that names memory is a value with that `address` and its type."""

    type: Type
    term: Term | None = None
    """Always there for an integer, and for a floating-point number that is known to be whole."""
    address: Address | None = None
    form: str = ""
    operands: tuple[Term, ...] = ()
    truth: Formula | None = None
    ratio: tuple[Term, int] | None = None
    """A floating-point number as a fraction, which `floor` and `ceil` make an integer of."""
    unwrapped: bool = False
    """An unsigned `term` that is right only modulo the type's range."""
    fresh: bool = False
    """A pointer that nothing else holds yet."""
    atomic: bool = False
    """A place that `omp atomic` protects."""
    rounded: bool = False
    """The result of an assignment that cut off a fraction or all but one bit."""
    tree: Expression | None = field(default=None, compare=False)
    """How it is computed. A Read in it has the `number` of a Touch."""


@dataclass(eq=False)
class Region:
    """A `#pragma scop`, or an outermost OpenMP construct."""

    scop: bool
    reach: tuple[Formula, ...]
    """What is known to hold wherever it starts."""
    root: str
    doubtful: bool = False
    """It may order its work in a way that is not modelled, so nothing in it is sure to clash."""
    synchronises: bool = False
    spins: bool = False


@dataclass(frozen=True)
class Level:
    """An enclosing loop."""

    loop: Loop
    chain: Storage | None = None
    """Stands for "no earlier iteration left the loop", where its bounds do not say so."""


@dataclass(frozen=True)
class Touch:
    writes: bool
    storage: Storage
    path: tuple[Offsets, ...]
    when: Formula = True
    copy: tuple[Term, ...] = ()
    """Which of the private copies."""
    task: Task | None = None
    """Set for a thread's own variable, of which each task is taken to have its own."""
    lock: str = ""
    number: int = field(default=-1, compare=False)
    value: Expression | None = field(default=None, compare=False)
    """What is written."""
    whole: bool = field(default=False, compare=False)
    """It is to every cell of the array, though its subscript is not known."""


@dataclass(frozen=True)
class LaterRead:
    """A read of what a region has left in a variable."""

    storage: Storage
    line: int
    value: Term | Address | None
    in_region: bool


@dataclass(eq=False)
class Draft:
    """A statement whose accesses have not yet been laid out in arrays."""

    kind: Literal["op", "test", "outside"]
    region: Region
    line: int
    column: int
    loops: tuple[Loop, ...]
    domain: Formula
    tests: tuple[Draft, ...] = ()
    tasks: tuple[Task, ...] = ()
    time: tuple[Term, ...] = ()
    touches: list[Touch] = field(default_factory=list)
    text: str = ""
    form: str = ""
    operands: tuple[Term, ...] = ()
    effects: list[tuple[Storage, Value]] = field(default_factory=list)
    """Its assignments. The form of an integer whose value is known does not show those inside it."""
    reduction: str = ""
    calls: tuple[Call, ...] = ()
    decides: bool = False
    """It tests a condition on data."""
    outcome: Expression | None = None
    branches: tuple[tuple[Draft, bool], ...] = ()


@dataclass(frozen=True)
class State:
    """One way through the code so far."""

    values: dict[Storage, Term | Address] = field(default_factory=dict)
    guards: tuple[Formula, ...] = ()
    tests: tuple[Draft, ...] = ()
    running: frozenset[Task] = frozenset()
    """The tasks begun since the last barrier."""
    left: frozenset[Storage] = frozenset()
    """What may still hold a value that a region which has ended gave it."""

    @property
    def dead(self) -> bool:
        return any(guard is False for guard in self.guards)

    def given(self, *guards: Formula) -> State:
        """A copy in which more is known to hold."""
        return replace(self, values=dict(self.values), guards=(*self.guards, *guards))


@dataclass
class Knowledge:
    """What one pass over the file needs to know in advance, and so takes from the pass before.

    It only grows. A pass that adds nothing to it has made no assumption that it went on to break.
    """

    storages: dict[Hashable, Storage] = field(default_factory=dict)
    tasks: dict[Hashable, Task] = field(default_factory=dict)
    written: dict[Hashable, set[Storage]] = field(default_factory=dict)
    """What each loop, construct and call may write."""
    running: dict[Hashable, set[Task]] = field(default_factory=dict)
    """The tasks that may not have ended when an iteration of a loop does."""
    marks: set[tuple[str, Hashable]] = field(default_factory=set)
    """Facts about a loop, a construct or a storage, such as ("broken", loop)."""

    def size(self) -> int:
        within = sum(map(len, self.written.values())) + sum(map(len, self.running.values()))
        return len(self.storages) + len(self.marks) + within
