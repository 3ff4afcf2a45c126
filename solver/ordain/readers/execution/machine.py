"""The state of one pass over a file: known values, the way here, and the statements found so far.

The reader runs the file once with terms for values. A loop's body is run once, after forgetting
whatever the loop may write. Values are those of a sequential run. That is exact for races: up to the
first race, a parallel run reads the same values.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal, TypeVar

from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.program import Call, Loop
from ordain.model.terms import Formula, Opaque, Term, Var, conj, conjuncts
from ordain.model.values import Expression
from ordain.readers.execution.datatypes import Integer, PointerTo, Type, split
from ordain.readers.execution.memory import (
    ANYWHERE,
    NULL,
    Address,
    Draft,
    Knowledge,
    Level,
    Origin,
    Region,
    State,
    Storage,
    Task,
    Team,
    Touch,
    Value,
)
from ordain.readers.execution.prover import Prover, bearing_on

MAX_STATEMENTS = 5000
MAX_TERM = 2000
"""A value that takes more operators than this to write down is treated as data."""

_T = TypeVar("_T")
Node = Any
"""A piece of the reader's own syntax tree, which only names things here."""


class Scoped:
    @contextmanager
    def changed(self, **fields: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in fields}
        vars(self).update(fields)
        yield
        vars(self).update(before)


class Machine(Scoped):
    def __init__(self, knowledge: Knowledge, prover: Prover, column_of: Callable[[Node], int]) -> None:
        self.knowledge, self.prover, self._column_of = knowledge, prover, column_of
        # Where the pass is.
        self.state = State()
        self.scope: ChainMap[str, Storage | Value | Type] = ChainMap()
        self.calls: tuple[Node, ...] = ()
        self.call_path: tuple[Call, ...] = ()
        self.root, self.line = "", 0
        self.region: Region | None = None
        self.levels: list[Level] = []
        self.time: list[Term] = [0]
        self.teams: list[Team] = []
        self.lock = ""
        self.atomic = ""
        """The text of the one place that an enclosing `omp atomic` protects."""
        self.draft: Draft | None = None
        self._open: tuple[Draft, ...] = ()
        """The statements that are waiting for a call to return."""
        self.decisions: tuple[tuple[Draft, bool, Formula], ...] = ()
        """For each enclosing `if` on data: its test, the side that this is, and that side's guard."""
        self.when: Formula = True
        """The condition on the part of an expression that is being evaluated."""
        self.watchers: list[Hashable] = []
        self.counting = False
        """Whether a loop's header is being run."""
        self.jumps = 0
        self.disturbed = False
        """Whether code outside any region has written something since the last one."""
        self.initial: dict[Storage, Term | Address] = {}
        self.constants: dict[Storage, Expression] = {}
        # What it has found.
        self.drafts: list[Draft] = []
        self.gaps: list[str] = []
        self.assumptions: list[str] = []
        self.incomparable: list[str] = []
        """The gaps that matter only where two versions are compared."""
        self.unvalued: list[str] = []
        """The gaps that matter only where values are compared."""
        self.aliased: list[str] = []
        """The gaps that say that a function is passed overlapping memory."""
        self.touches = 0
        self.overlaps: set[tuple[Task, Task]] = set()
        self.ranges: dict[str, Formula] = {}
        """What its type says of each parameter."""
        self.facts: set[Formula] = set()
        """The guards that hold because C demands it."""
        self.regions = 0
        self.order: dict[str, int] = {}
        """For each parameter that a variable gives, how early the variable was declared."""
        self.names = 0
        """How many variables have been made. Each has its number after a `#`."""
        self.reliances: list[tuple[set[str], str]] = []
        """Assumptions, each of which matters only if the program has one of these variables."""

    def key(self, node: Any, *more: Hashable) -> Hashable:
        """Names a node, as reached through the present calls, alike in every pass."""
        return (self.root, self.calls, node, *more)

    def mark(self, fact: str, about: Hashable) -> None:
        self.knowledge.marks.add((fact, about))

    def marked(self, fact: str, about: Hashable) -> bool:
        return (fact, about) in self.knowledge.marks

    def variable(self, name: str, type: Type | None = None) -> Var:
        """A new variable. It is a parameter unless a loop counts with it."""
        self.names += 1
        fresh = Var(f"{name}#{self.names}")
        if isinstance(type, Integer) and (type.bits < 32 or not type.signed):
            top = type.bits >= 32 or terms.lt(fresh, type.least + 2**type.bits)
            self.ranges[fresh.name] = conj(terms.le(type.least, fresh), top)
        return fresh

    def opaque(self, text: str) -> Opaque:
        return Opaque(text, self.line)

    def gap(self, what: str, doubtful: bool = False) -> None:
        """Notes something that is not modelled. Outside a region it is enough to forget what it may write."""
        if self.region and not self.state.dead:
            self.gaps.append(f"line {self.line}: {what}")
            self.region.doubtful |= doubtful

    def not_comparable(self, what: str) -> None:
        if self.region and not self.state.dead:
            self.incomparable.append(f"line {self.line}: {what} is not compared")

    def not_valued(self, what: str) -> None:
        if self.region and not self.state.dead:
            self.unvalued.append(f"line {self.line}: {what}")

    def rely(self, about: Term, assumption: str) -> None:
        if not self.state.dead:
            self.reliances.append((terms.variables(about), assumption))

    def sure(self, claim: Formula, sizes_below: int | None = None) -> bool:
        """Whether a claim holds here; if asked, only for parameters of less than some magnitude."""
        if isinstance(claim, int):
            return bool(claim)
        if self.prover.implies(
            self.when, claim
        ):  # often enough, and the same answer wherever a macro is used
            return True
        known = conjuncts(*(self.region.reach if self.region else ()), *self.state.guards)
        relevant = bearing_on([*known, *self.ranges.values()], terms.variables(claim))
        if sizes_below:
            sizes = terms.variables(conj(claim, *relevant)) - {loop.variable for loop in self.loops}
            relevant += [
                conj(terms.lt(-sizes_below, Var(n)), terms.lt(Var(n), sizes_below)) for n in sorted(sizes)
            ]
        return self.prover.implies(conj(*relevant), claim)

    # Memory

    def storage(self, key: Hashable, name: str, type: Type, origin: Origin) -> Storage:
        """The storage of a key, made anew at this point of the pass."""
        made = self.knowledge.storages.setdefault(
            key, Storage(key, name, type, origin, len(self.knowledge.storages))
        )
        made.name, made.type, made.line, made.cell = name, type, self.line, split(type)[1]
        made.table = ()
        if origin in ("local", "heap"):
            made.temporary = self.region is not None
            made.copies = len(self.levels) if self.region else 0
            made.tasks = tuple(team.task for team in self.teams if team.task)
            made.team = self.teams[-1] if self.teams and not self.teams[-1].task else None
        return made

    def value_of(self, storage: Storage, type: Type) -> Term | Address:
        if storage in self.state.values:
            return self.state.values[storage]
        return self._at_start(storage, type)

    def _at_start(self, storage: Storage, type: Type) -> Term | Address:
        """What a variable that nothing has set holds: a parameter, or a pointer to memory of its own."""
        if storage not in self.initial:
            if isinstance(type, PointerTo) and storage.parent and self.marked("entangled", storage.root):
                return ANYWHERE
            if isinstance(type, PointerTo):
                target = self.storage((storage.key, "*"), storage.name, type.target, "foreign")
                target.length = storage.length
                target.cell = None
                if self.marked("entangled", storage):
                    self.mark("entangled", target)
                self.initial[storage] = Address(target)
            else:
                self.initial[storage] = self.parameter(storage, type)
        return self.initial[storage]

    def parameter(self, storage: Storage, type: Type) -> Var:
        fresh = self.variable(storage.name, type)
        self.order[fresh.name] = storage.number
        return fresh

    def wrote(self, storage: Storage) -> None:
        for key in self.watchers:
            self.knowledge.written[key].add(storage)
            if self.region:
                self.written((key, "in a region")).add(storage)
        self.disturbed |= self.region is None and not self.counting

    def forget(self, storages: Iterable[Storage]) -> None:
        for storage in storages:
            pointer = isinstance(storage.cell or storage.type, PointerTo)
            self.state.values[storage] = ANYWHERE if pointer else self.opaque(storage.name)

    def clobber(self, storages: Iterable[Storage]) -> None:
        """Something has written these, and what is not known."""
        for storage in list(storages):
            self.wrote(storage)
            self.forget([storage])

    def forget_all_of(self, key: Hashable) -> None:
        """Any amount of the code that this key watches may have run."""
        self.forget(self.written(key))
        if not self.region:
            self.state = replace(self.state, left=self.state.left | self.written((key, "in a region")))

    def written(self, key: Hashable) -> set[Storage]:
        return self.knowledge.written.setdefault(key, set())

    @contextmanager
    def watching(self, key: Hashable) -> Iterator[None]:
        self.written(key)
        with self.changed(watchers=[*self.watchers, key]):
            yield

    # Ways through the code

    def assume(self, *guards: Formula) -> None:
        self.state = replace(self.state, guards=(*self.state.guards, *guards))

    def require(self, fact: Formula, doubt: str) -> None:
        """Notes what the program has no meaning without. Where every run passes here, it limits the sizes."""
        if self.region and not self.levels and self.facts.issuperset(self.state.guards):
            self.region.reach += (fact,)
        elif self.region and not self.sure(fact):
            self.not_valued(doubt)
        self.facts.add(fact)
        self.assume(fact)

    def branch(self, test: Formula, then: Callable[[], _T], otherwise: Callable[[], _T]) -> list[_T | None]:
        """Runs both sides of a condition, or the one that a constant picks, and joins what they leave."""
        start, jumps, ends = self.state, self.jumps, []
        results: list[_T | None] = []
        for guard, side in ((test, then), (terms.negate(test), otherwise)):
            self.state = start.given(guard)
            with self.changed(when=conj(self.when, guard)):
                results.append(None if guard is False else side())
            ends.append(self.state)
        self.join(start, ends, complete=self.jumps == jumps)
        return results

    def join(self, start: State, ends: Sequence[State], complete: bool) -> None:
        """Continues from all the `ends` at once. They are `complete` if each way from `start` is in one."""
        alive = [end for end in ends if not end.dead]
        if not alive:
            self.state = start.given(False)
            return
        paths = [conj(*end.guards[len(start.guards) :]) for end in alive]
        values = dict(alive[-1].values)
        for end, path in zip(alive[-2::-1], paths[-2::-1]):
            if not self.region and terms.is_opaque(path):
                path = terms.le(1, self.variable(f"branch{self.line}"))
            for storage in [*end.values, *(s for s in values if s not in end.values)]:
                a, b = end.values.get(storage), values.get(storage)
                if a is not b:
                    type = storage.cell or storage.type
                    a, b = (self._at_start(storage, type) if v is None else v for v in (a, b))
                    values[storage] = self.either(path, a, b)
        self.state = State(
            values,
            start.guards if complete else (*start.guards, terms.disj(*paths)),
            start.tests if complete else tuple(dict.fromkeys(t for end in alive for t in end.tests)),
            frozenset().union(*(end.running for end in alive)),
            frozenset().union(*(end.left for end in alive)),
        )

    def either(self, test: Formula, a: Any, b: Any) -> Any:
        """The term or address that is `a` where the test holds and `b` elsewhere."""
        if a == b:
            return a
        if not isinstance(a, Address) and not isinstance(b, Address):
            return self.bounded(terms.choose(test, a, b))
        if NULL in (a, b):  # a null pointer is never followed
            return b if a == NULL else a
        if not (isinstance(a, Address) and isinstance(b, Address) and a.storage and a.storage is b.storage):
            return ANYWHERE
        path = []
        for first, second in zip(map(dict, a.path), map(dict, b.path)):
            shapes = {**first, **second}
            path.append(tuple((s, self.either(test, first.get(s, 0), second.get(s, 0))) for s in shapes))
        return Address(a.storage, tuple(path))

    def bounded(self, term: Term) -> Term:
        too_long = any(count > MAX_TERM for count, _ in zip(range(MAX_TERM + 2), terms.subterms(term)))
        return self.opaque("a long calculation") if too_long else term

    # Statements

    @contextmanager
    def inside(self, scop: bool) -> Iterator[None]:
        """Enters a region. What is not known by then becomes a parameter."""
        if self.region:
            yield
            return
        self.regions += 1
        for key in self.watchers:
            self.mark("holds a scop" if scop else "holds a construct", key)
        for storage, value in self.state.values.items():
            if not isinstance(value, Address) and terms.is_opaque(value):
                self.state.values[storage] = self.parameter(storage, storage.type)
        outer = self.state
        reach = tuple(part for part in conjuncts(*outer.guards) if not terms.is_opaque(part))
        key = self.key("region", self.line)
        with self.changed(region=Region(scop, reach, self.root), draft=None), self.watching(key):
            self.state = State(outer.values, left=outer.left)
            self.note_outside()
            yield
        inner, left = self.state, self.state.left | self.written(key)
        self.state = replace(outer, values=inner.values, guards=(*outer.guards, *inner.guards), left=left)

    def note_outside(self) -> None:
        """Stands in for the code that ran between regions, so that no transformation moves work past it."""
        if self.disturbed and (self.drafts or self.levels):
            region = self.region or Region(False, (), self.root)
            self._finish(Draft("outside", region, self.line, 0, self.loops, conj(*self.state.guards)))
        self.disturbed = False

    @property
    def loops(self) -> tuple[Loop, ...]:
        return tuple(level.loop for level in self.levels)

    @contextmanager
    def looping(self, level: Level, time: Term) -> Iterator[None]:
        with self.changed(levels=[*self.levels, level], time=[*self.time, time, 0]):
            yield
        self.time[-1] = terms.add(self.time[-1], 1)

    def new_loop(self, name: str, column: int = 0, parallel: bool = False, window: int | None = None) -> Loop:
        return Loop(self.variable(name).name, len(self.time), self.line, column, parallel, window)

    @contextmanager
    def statement(self, node: Node, kind: Literal["op", "test"] = "op") -> Iterator[Draft | None]:
        """Gathers the accesses that are made meanwhile into one statement, if this is a region."""
        if not self.region or self.state.dead:
            with self.changed(draft=None):
                yield None
            return
        column = self._column_of(node)
        tasks = tuple(team.task for team in self.teams if team.task)
        guards, tests = conj(*self.state.guards), self.state.tests
        draft = Draft(
            kind, self.region, self.line, column, self.loops, guards, tests, tasks, calls=self.call_path
        )
        if everyone := len(tasks) < len(self.teams):
            thread, pair = self.two_threads()
            draft.loops, draft.domain = (*draft.loops, thread), conj(draft.domain, pair)
            draft.tasks += (self.begin(node, len(draft.loops), kind),)
        if self.decisions and [*filter(terms.is_opaque, self.state.guards)] == [d[2] for d in self.decisions]:
            draft.branches = tuple(decision[:2] for decision in self.decisions)
        with self.changed(draft=draft, when=True, _open=(*self._open, draft)):
            yield draft
        for earlier in (touch for outer in self._open for touch in outer.touches):
            if any(t.storage is earlier.storage and (t.writes or earlier.writes) for t in draft.touches):
                self.not_valued(
                    f"{earlier.storage.name} is used both in a call and earlier in its expression"
                )
        if everyone and any(t.writes and not t.task for t in draft.touches):
            self.not_valued("how often this runs depends on the number of threads")
        if everyone:
            self.begin(node, len(draft.loops), kind)  # a call within it may have passed a barrier
        for depth, level in enumerate(self.levels):
            if level.chain and not any(loop.parallel for loop in draft.loops[depth:]):
                copy = tuple(Var(loop.variable) for loop in draft.loops[:depth])
                task = draft.tasks[self.teams.index(level.chain.team)] if level.chain.team else None
                draft.touches.append(Touch(True, level.chain, ((),), self.opaque("a jump"), copy, task))
        self._finish(draft)

    def two_threads(self) -> tuple[Loop, Formula]:
        """A loop over two threads and its range. No term can tell threads apart, so two stand for all."""
        loop = self.new_loop("thread", parallel=True)
        return loop, conj(terms.le(0, Var(loop.variable)), terms.le(Var(loop.variable), 1))

    def begin(self, node: Any, depth: int, *more: Hashable) -> Task:
        """Starts a task of the innermost team, beside those that no barrier has ended."""
        task = self.knowledge.tasks.setdefault(self.key(node, *more), Task(self.line))
        task.depth = depth
        self.overlaps.update((other, task) for other in self.state.running)
        self.state = replace(self.state, running=self.state.running | {task})
        return task

    def _finish(self, draft: Draft) -> None:
        draft.time = (*self.time, *(Var(loop.variable) for loop in draft.loops[len(self.levels) :]))
        self.time[-1] = terms.add(self.time[-1], 1)
        self.drafts.append(draft)
        if len(self.drafts) > MAX_STATEMENTS:
            message = f"the marked regions have more than {MAX_STATEMENTS:,} statements"
            raise UndecidedError(f"line {self.line}: {message}")
