"""A loop program as a flat list of statements, whichever language it was written in.

A statement's terms are over the program's parameters and the statement's own loop variables, whose
names are distinct from each other and from the parameters.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from ordain.model import terms
from ordain.model.errors import InputError, Position, nearest
from ordain.model.linear import tidy
from ordain.model.names import isl_names
from ordain.model.sync import Sync
from ordain.model.terms import Formula, Term, Var
from ordain.model.values import Expression, Store, with_terms
from ordain.model.values import Literal as Number

Mode = Literal["read", "write", "atomic", "index"]
Kind = Literal[
    "op", "test", "alloc", "free", "record", "wait", "mark", "join", "barrier", "start",
    "acquire", "release", "hold",
]  # fmt: skip


@dataclass(frozen=True)
class Array:
    """Anything that is declared with a shape. An extent is None where the source does not give it."""

    name: str
    shape: tuple[Term | None, ...]
    kind: Literal["buffer", "view", "event", "stream", "actor", "barrier", "group"] = "buffer"
    role: Literal["", "default", "blocking", "ordered"] = ""
    line: int = 0
    count: Term = 1
    """The arrivals that end a phase of a barrier."""
    local: bool = False
    """It holds no value when the program starts."""
    observable: bool = True
    """Whether what it holds when the program ends is a result."""
    assumed: Term | None = None
    """The first extent, where subscripts are assumed to keep to it and not held to it."""
    initial: tuple[Number, ...] = ()
    """What a constant table of one axis holds."""


@dataclass(frozen=True)
class Place:
    """One member of an array of streams, events or actors."""

    array: str
    index: tuple[Term, ...] = ()

    def spelled(self, values: Mapping[str, Term]) -> str:
        index = ", ".join(terms.show(tidy(terms.substitute(term, values))) for term in self.index)
        return f"{self.array}[{index}]" if index else self.array


@dataclass(frozen=True)
class Access:
    """The cells `terms.ys(rank)` of an array that satisfy `cells`.

    The mode "index" touches no memory and is only held to the array's bounds: an access through a
    view is one of these on the view and a real one on its base. An Opaque in `cells` makes it a
    may-access. `index` is the subscript where the access names a single cell.
    """

    mode: Mode
    array: str
    cells: Formula
    index: tuple[Term, ...] | None = None
    value: Place | None = None
    """The name and the index of what its author says is read or written there."""

    @staticmethod
    def at(mode: Mode, array: str, index: tuple[Term, ...]) -> Access:
        return Access(mode, array, terms.all_equal(terms.ys(len(index)), index), index)


class Caveat(NamedTuple):
    """A sentence that the verdict repeats if the formula holds for some instance."""

    when: Formula
    text: str


class Body(NamedTuple):
    """What a statement computes, for telling it in another version of the source."""

    kind: Literal["unseen", "kernel", "expression"] = "unseen"
    form: str = ""
    """A kernel's name, or an expression with its subscripts left out."""
    operands: tuple[Term, ...] = ()
    """The integer terms that it uses as values, each a hole in `form`."""
    reduction: str = ""
    """The operator, one of `+ * min max`, where this only folds a value into the cell that it writes."""


_UNSEEN = Body()


class Call(NamedTuple):
    function: str
    line: int


@dataclass(frozen=True)
class Loop:
    """A loop around a statement. Statements in one loop hold equal Loop objects.

    `level` is the position in the statement's time that this loop counts in. Iterations of a
    parallel loop are unordered, unless their times there lie `window` or more apart.
    """

    variable: str
    level: int
    line: int = 0
    column: int = 0
    parallel: bool = False
    window: int | None = None


@dataclass(frozen=True)
class Statement:
    """Something that is issued once for each point of its domain.

    A "test" reads a condition on data. A "wait" is for `event`; on the host it is a synchronize.
    Waiting for a stream is a "mark" on that stream and then, as the next statement, a "join" where
    the waiting is done. A "barrier" is the host waiting for everything.

    An "acquire" takes cells from the pool of a stream and a "release" returns them. Both are on the host, and
    only index the cells and the stream. Each "hold" just before a release marks a stream that it waits for.
    """

    name: str
    line: int
    loops: tuple[Loop, ...]
    domain: Formula
    time: tuple[Term, ...]
    """Instances are listed in the lexicographic order of these, and each actor issues its own in that order.
    For source code: position, loop, position, ..."""
    accesses: tuple[Access, ...] = ()
    kind: Kind = "op"
    stream: Place | None = None
    """None is the host. Each actor has a host and streams of its own."""
    event: Place | None = None
    tests: tuple[int, ...] = ()
    """Positions in the program of the tests that decide whether this runs; `domain` is then opaque."""
    column: int = 0
    text: str = ""
    """The statement as source code, for printing loops."""
    body: Body = _UNSEEN
    caveats: tuple[Caveat, ...] = ()
    actor: Place | None = None
    """The thread of control that issues it. None is the program's own."""
    calls: tuple[Call, ...] = ()
    """The calls that were followed to reach it, outermost first."""
    sync: Sync[Place] | None = None
    allows: tuple[str, ...] = ()
    """The rules that it may break."""
    stores: tuple[Store, ...] = ()
    """What it writes. A write that is not listed has a value that is not known."""
    outcome: Expression | None = None
    """The truth value that a test finds."""
    branches: tuple[tuple[int, bool], ...] = ()
    """Tests by position, each with an outcome, where these say all that is opaque in `domain`."""

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(loop.variable for loop in self.loops)

    @property
    def computes(self) -> bool:
        """Whether it does work, as against only ordering other work."""
        return self.kind in ("op", "test", "alloc", "free")

    def substitute(self, values: Mapping[str, Term]) -> Statement:
        return self.mapped(lambda term: terms.substitute(term, values))

    def all_terms(self) -> list[Term]:
        """Each of its terms and formulas."""
        found: list[Term] = []
        self.mapped(lambda term: found.append(term) or term)  # type: ignore[func-returns-value]
        return found

    def mapped(self, change: Callable[[Term], Term]) -> Statement:
        """With a change to each of its terms and formulas."""

        def each(parts: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(part if isinstance(part, str) else change(part) for part in parts)

        def placed(place: Place | None) -> Place | None:
            return place and Place(place.array, each(place.index))

        sync = self.sync
        return replace(
            self,
            domain=change(self.domain),
            time=each(self.time),
            accesses=tuple(
                replace(a, cells=change(a.cells), index=a.index and each(a.index), value=placed(a.value))
                for a in self.accesses
            ),
            stream=placed(self.stream),
            event=placed(self.event),
            actor=placed(self.actor),
            body=self.body._replace(operands=each(self.body.operands)),
            stores=tuple(Store(access, with_terms(value, change)) for access, value in self.stores),
            outcome=self.outcome and with_terms(self.outcome, change),
            caveats=tuple(Caveat(change(when), text) for when, text in self.caveats),
            sync=sync and Sync(sync.action, placed(sync.target), each(sync.values), placed(sync.group)),
        )


@dataclass(frozen=True)
class Origin:
    """Which function of its source a program is, counted in source order, and the constants around it."""

    number: int
    constants: Mapping[str, object]


@dataclass(frozen=True)
class Program:
    name: str
    params: tuple[str, ...]
    context: Formula
    """What is known of the parameters."""
    arrays: tuple[Array, ...]
    statements: tuple[Statement, ...]
    file: str = ""
    source: str = field(default="", repr=False)
    """The text of the file, which statements' lines count in."""
    fixed: tuple[tuple[str, int], ...] = ()
    """Parameters whose value was given. They stay in `params` and `context`, and are in no other term."""
    assumptions: tuple[str, ...] = ()
    """Sentences that a verdict on this program must repeat."""
    origin: Origin | None = field(default=None, repr=False, compare=False)
    """Set for the program language, whose text `fix` can edit and read again."""
    gaps: tuple[str, ...] = ()
    """What the reader could not model, each with its line. With any, no verdict is `proved`."""
    order_gaps: tuple[str, ...] = ()
    """What a new order may change though no access shows it. With any, no new order is `proved`."""
    order_assumptions: tuple[str, ...] = ()
    """Sentences that only a verdict on a new order must repeat."""
    matching: Mapping[tuple[int, int], Formula] = field(default_factory=dict, hash=False)
    """For two statements by position: which instances `xs` of the first end before `ys` of the second."""

    @cached_property
    def tuple_names(self) -> tuple[str, ...]:
        """The isl tuple name of each statement, then of each array."""
        return tuple(isl_names([s.name for s in self.statements] + [a.name for a in self.arrays]))

    @cached_property
    def has_actors(self) -> bool:
        return any(statement.actor for statement in self.statements)

    @cached_property
    def synchronises(self) -> bool:
        """Whether it uses barriers, groups or messages."""
        return any(statement.sync for statement in self.statements)

    @cached_property
    def has_pools(self) -> bool:
        return any(statement.kind in ("acquire", "release") for statement in self.statements)

    @cached_property
    def _arrays(self) -> Mapping[str, Array]:
        return {array.name: array for array in self.arrays}

    def array(self, name: str) -> Array:
        return self._arrays[name]

    def specialise(self, values: Mapping[str, int]) -> Program:
        """The program with some parameters fixed, which can make a product of parameters affine."""
        if not values:
            return self
        given = ", ".join(f"{name}={value}" for name, value in values.items())
        for name in values:
            if name not in self.params:
                message = f"{self.name} has no parameter {name!r}{nearest(name, self.params)}"
                raise InputError(message, Position(self.file))
        context = terms.substitute(self.context, values)
        if context is False:
            message = f"{given} contradicts what {self.name} assumes: {terms.show(self.context)}"
            raise InputError(message, Position(self.file))
        return replace(
            self,
            context=terms.conj(context, *(terms.eq(Var(name), value) for name, value in values.items())),
            arrays=tuple(
                replace(
                    a,
                    shape=tuple(None if n is None else terms.substitute(n, values) for n in a.shape),
                    count=terms.substitute(a.count, values),
                    assumed=a.assumed and terms.substitute(a.assumed, values),
                )
                for a in self.arrays
            ),
            statements=tuple(statement.substitute(values) for statement in self.statements),
            matching={ends: terms.substitute(pairs, values) for ends, pairs in self.matching.items()},
            fixed=tuple({**dict(self.fixed), **values}.items()),
        )
