"""OpenMP's constructs: which work is parallel, and what is protected.

A team's work is laid out task after task, as if a barrier followed each. That finds the races within
a task. Tasks that no barrier really parts are noted, and are a gap if they touch one array.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from pycparser import c_ast

from ordain.model import terms
from ordain.model.errors import InputError
from ordain.model.terms import Formula, Var
from ordain.readers.c import clauses, constructs, pragmas, targets
from ordain.readers.c.atomics import atomic_place
from ordain.readers.c.calls import Calls
from ordain.readers.c.declarations import Declarations
from ordain.readers.c.directives import LOOP_WORDS, Directive, Item, split
from ordain.readers.c.expressions import Expressions
from ordain.readers.c.loops import Loops, Sharing
from ordain.readers.c.parse import Node, Unit
from ordain.readers.c.privates import Privates
from ordain.readers.c.statements import Statements, Target
from ordain.readers.c.transfers import Log
from ordain.readers.execution.arithmetic import Arithmetic
from ordain.readers.execution.datatypes import PointerTo
from ordain.readers.execution.machine import Machine, Scoped
from ordain.readers.execution.memory import ANYWHERE, Address, Level, Storage, Team

_ONE_THREAD = ("single", "master", "masked")
_DECLARATIVE = ("declare", "threadprivate", "requires", "nothing")


@dataclass
class OpenMP(Scoped):
    unit: Unit
    run: Machine
    arithmetic: Arithmetic
    expressions: Expressions
    calls: Calls
    declarations: Declarations
    statements: Statements
    loops: Loops
    privates: Privates
    one_thread = False
    """Whether an enclosing `thread_limit` leaves each team a single thread."""

    def __post_init__(self) -> None:
        self.device = Log()
        self.on_device = pragmas.device_globals(self.unit)
        self._may_ask_for_one = clauses.asks_for_one_thread(self.unit.tree)

    def construct(self, directive: Directive) -> None:
        if directive.body is None and (directive.has(*_DECLARATIVE) or not self.calls.frames):
            self._declaration(directive)
        elif why := constructs.unmodelled(directive, self.privates.nesting):
            self._unmodelled_construct(directive, why)
        elif directive.has("critical", "atomic", "ordered"):
            self._protected(directive)
        elif directive.has("barrier"):
            if constructs.is_concurrent(constructs.innermost_team(self.privates.nesting)):
                self._barrier()
        elif directive.has("flush", "taskwait", "taskyield", "taskgroup"):
            if self.run.region:
                self.run.region.synchronises |= directive.has("flush")
            self.statements.execute(directive.body)
        elif constructs.moves_data(directive):
            self._limits(directive)
            with targets.data_moved(self.privates, self.device, directive):
                self.statements.execute(directive.body)
        else:
            self._executed(directive)

    def _declaration(self, directive: Directive) -> None:
        """`pragmas.unread` reports those that are not modelled, whether or not they are reached."""
        for name in directive.names("threadprivate"):
            self.run.mark("threadprivate", self.expressions.lookup(name))
        for text in directive.texts("reduction") if directive.has("declare") else ():
            self.run.mark("reduction", split(text, ":")[0])
        if directive.words == ("declare", "variant"):
            self.run.mark("variants", None)

    def _unmodelled_construct(self, directive: Directive, what: str) -> None:
        """Nothing under it is sure to happen, nor to have happened by its end. It may also order work."""
        with self.run.inside(scop=False):
            self.run.gap(what, doubtful=directive.body is None or directive.has("metadirective"))
            target = Target(self.run.key(directive.node), self.run.state.given(), is_loop=False)
            with self.run.watching(target.key):
                self.statements.resume(target)
                self.run.assume(self.run.opaque(str(directive)))
                self.statements.execute(directive.body)
            self.statements.resume(target)

    def _protected(self, directive: Directive) -> None:
        lock, weakness = constructs.lock_of(directive, self.privates.nesting)
        if self.run.region:
            self.run.region.synchronises = True
            # It also orders what comes before it in one iteration and after it in a later one.
            self.run.region.doubtful |= directive.has("ordered")
        if weakness:
            self.run.gap(weakness)
        target = atomic_place(directive) if lock == "atomic" else ""
        if lock == "atomic" and not target:
            self.run.gap("it is not clear which variable this `omp atomic` protects", doubtful=True)
        with self.run.changed(lock=self.run.lock or ("" if target else lock), atomic=target):
            self.statements.execute(directive.body)

    def _limits(self, directive: Directive) -> dict[str, Formula]:
        """Evaluates the clauses. Gives, for the words that they limit, when each has more than one."""
        limits: dict[str, Formula] = {}
        for clause, text, words in clauses.expressions(directive):
            try:
                node = directive.expression(text)
            except InputError as error:
                if clause in ("if", "num_threads"):
                    raise
                self.run.gaps.append(f"line {self.run.line}: in {clause}, {error.message}")
                continue
            if clauses.has_side_effect(node):
                self.run.gaps.append(
                    f"line {self.run.line}: OpenMP does not say how often {clause}({text}) is run"
                )
            with (
                self.run.statement(node, "test")
                if clause == "if"
                else self.privates.reading_clause(directive, text)
            ):
                value = self.expressions.evaluate(node)
                self.declarations.describe(self.run.draft, text, value)
            part = (
                self.arithmetic.truth(value)
                if clause == "if"
                else terms.lt(1, self.arithmetic.integer(value))
            )
            if clause == "filter":
                words, part = ("masked",), terms.eq(self.arithmetic.integer(value), 0)
            # A count that is not constant is meant to be above 1 some of the time.
            elif not isinstance(part, int) and (
                clause != "if" or (not self.run.region and terms.is_opaque(part))
            ):
                continue
            limits.update({word: terms.conj(limits.get(word, True), part) for word in words})
        return limits

    def _executed(self, directive: Directive) -> None:
        """Runs a construct that offloads its statement, starts threads for it, or divides it."""
        settled, limits = self.run.region is None, self._limits(directive)
        inherited = self.one_thread and not directive.has("target") and not directive.texts("thread_limit")
        one_thread = inherited or limits.get("thread_limit") is False
        if one_thread and directive.has("parallel"):
            limits["parallel"] = False
        with ExitStack() as stack:
            if constructs.is_region(directive):
                stack.enter_context(self.run.inside(scop=False))
                self.statements.check_entry()
            stack.enter_context(self.changed(one_thread=one_thread))
            if directive.has("target"):
                stack.enter_context(self._in_every_thread(directive, "target"))
                stack.enter_context(targets.on_device(self.privates, self.device, directive, self.on_device))
                outer = (*self.privates.nesting, constructs.Leaf("target", directive, False))
                stack.enter_context(self.privates.changed(nesting=outer))
                directive = replace(directive, words=directive.words[1:])
            if not directive.words:
                self.statements.execute(directive.body)
                return
            levels = [word for word in ("teams", "parallel", "simd") if directive.has(word)]
            test = terms.disj(*(limits.get(word, True) for word in levels))
            off = [word for word in levels if limits.get(word) is False]
            if isinstance(test, int) or directive.words[0] not in levels or directive.has("loop"):
                self._with(directive, off, limits, settled)
                return
            self.run.branch(
                test,
                lambda: self._with(directive, off, limits, settled),
                lambda: self._with(directive, levels, limits, settled),
            )

    def _with(self, written: Directive, off: list[str], limits: dict[str, Formula], settled: bool) -> None:
        """Runs a construct of which the words that are `off` have one team, thread or lane."""
        nest = self.privates.nest(written, loops := self._count(written, "collapse") or 1)
        if written.has(*LOOP_WORDS) and len(nest) < loops:
            self._unmodelled_construct(written, f"`{written}` is not on a nest of loops that count")
            return
        joins = written.words[0] not in ("teams", "parallel", "simd") and written.texts("bind") != ["thread"]
        if joins and not self.privates.nesting:
            self.run.gap(f"`{written}` is in no parallel region that this file shows")
        if terms.is_opaque(chosen := limits.get("masked", True)):
            self.run.gap("the filter of this `omp masked` may let several threads through")
        directive, inner = (
            constructs.as_it_runs(written, self.privates.nesting, off),
            constructs.leaves(written, off),
        )

        def execute() -> None:
            if directive.words:
                self._parallel(directive, nest, inner, settled)
            else:
                self._serial(written, nest, inner)

        if chosen is True:
            execute()
        else:
            self.run.branch(self.run.opaque("whether the filter names a thread"), execute, lambda: None)

    def _serial(self, directive: Directive, nest: list[Node], inner: constructs.Nesting) -> None:
        with (
            self._in_every_thread(directive),
            self.privates.privatised(directive, len(self.run.levels), nest),
            self.privates.changed(nesting=(*self.privates.nesting, *inner)),
        ):
            if directive.has("sections"):
                self.statements.run_all(
                    [item for section in self._sections_of(directive) for item in section]
                )
            else:
                self.statements.execute(directive.body)

    def _parallel(
        self, directive: Directive, nest: list[Node], inner: constructs.Nesting, settled: bool
    ) -> None:
        joins_team = not directive.forks and not directive.lanes_only
        if joins_team and self.run.teams[-1].task:
            self._unmodelled_construct(directive, f"`{directive}` inside shared-out work is not modelled")
            return
        if self.run.lock:
            self.run.gap(f"`{directive}` inside {self.run.lock} is not modelled")
        if directive.has("parallel") and not directive.texts("num_threads") and self.run.region:
            self.run.region.doubtful |= self._may_ask_for_one
        for outer in self.privates.parallel_constructs:
            if not joins_team or directive.has("simd", "parallel"):
                self.run.mark("nests", self.run.key(outer.node))
        first, line = len(self.run.drafts), self.run.line
        with ExitStack() as stack:
            if not joins_team:
                stack.enter_context(self._in_every_thread(directive))
            stack.enter_context(
                self.privates.changed(parallel_constructs=(*self.privates.parallel_constructs, directive))
            )
            if directive.forks:
                stack.enter_context(self._team(directive))
            if directive.has(*LOOP_WORDS, "sections", *_ONE_THREAD):
                self._share_out(directive, nest, inner, settled)
            else:
                with (
                    self.privates.privatised(directive, len(self.run.levels)),
                    self.privates.changed(nesting=(*self.privates.nesting, *inner)),
                ):
                    self.statements.execute(directive.body)
        if directive.has("teams", "loop") or directive.texts("order"):
            roots = (touch.storage.root for draft in self.run.drafts[first:] for touch in draft.touches)
            for name in {root.name for root in roots if self.run.marked("threadprivate", root)}:
                self.run.gaps.append(
                    f"line {line}: `{directive}` does not say whose threadprivate {name} it uses"
                )

    @contextmanager
    def _in_every_thread(self, directive: Directive, tag: str = "everyone") -> Iterator[None]:
        """Makes a construct one task, where all the threads of a team come to it."""
        if not self.run.teams or self.run.teams[-1].task:
            yield
            return
        (loop, pair), guards, team = self.run.two_threads(), self.run.state.guards, self.run.teams[-1]
        self.run.assume(pair)
        with self.run.looping(Level(loop), Var(loop.variable)):
            team.task = self.run.begin(directive.node, len(self.run.levels), tag)
            yield
            team.task = None
        self.run.state = replace(self.run.state, guards=guards)

    @contextmanager
    def _team(self, directive: Directive) -> Iterator[None]:
        """Starts threads, and waits for them at the end. Their own lasting variables may hold anything."""
        running, before, key = (
            self.run.state.running,
            dict(self.run.state.values),
            self.run.key(directive.node, "team"),
        )
        self._barrier()
        own = [s for s in self.run.knowledge.storages.values() if self.run.marked("threadprivate", s.root)]
        copied = [s for s in own if s.root.name in directive.names("copyin")]
        # A pointer that was taken earlier names the copy of the thread that took it, which no term can say.
        pointers = [s for s, value in before.items() if isinstance(value, Address) and value.storage in own]
        self.run.forget(s for s in own if s not in copied)
        self.run.state.values.update(dict.fromkeys(pointers, ANYWHERE))
        for storage in (s for s in copied if isinstance(s.cell, PointerTo)):
            self.run.mark("tangled", storage)
        with (
            self.run.changed(teams=[*self.run.teams, Team(league=directive.has("teams"))]),
            self.run.watching(key),
        ):
            yield
        self.run.forget(own)
        self.run.state.values.update(
            {s: before[s] for s in {*own, *pointers} - self.run.written(key) if s in before}
        )
        self.run.state = replace(self.run.state, running=running)

    def _barrier(self) -> None:
        self.run.state = replace(self.run.state, running=frozenset())

    def _share_out(
        self, directive: Directive, nest: list[Node], inner: constructs.Nesting, settled: bool
    ) -> None:
        """Runs a construct that divides work among threads or lanes, or gives it to one thread."""
        loops = len(nest) or int(directive.has("sections"))
        depth, team = len(self.run.levels), None if directive.lanes_only else self.run.teams[-1]
        if team:
            # The lanes of a thread, and the threads of a team, see one copy of what it has to itself.
            threads = directive.has("parallel") or (team.league and directive.has("loop"))
            alike = directive.has("simd") or (not directive.forks and threads)
            team.task = self.run.begin(directive.node, depth + (0 if alike else loops))
        key = self.run.key(directive.node, "work")
        with self.run.watching(key), self.privates.privatised(directive, depth + loops, nest) as linear:
            safelen = self._count(directive, "safelen") if directive.lanes_only else None
            if loops > 1 and (safelen or linear):
                self.run.gap("safelen and linear are not modelled together with collapse", doubtful=True)
            self._check_bounds(nest, self.run.written(key))
            with self.privates.changed(nesting=(*self.privates.nesting, *inner)):
                if directive.has("sections"):
                    self._sections(directive)
                elif loops:
                    self.loops.loop(
                        directive.body, Sharing(loops, safelen if loops == 1 else None, settled, linear)
                    )
                else:
                    self.statements.execute(directive.body)
        if team:
            team.task = None
            self.run.forget(
                s for s in self.run.written(key) if s.root.team or self.run.marked("threadprivate", s.root)
            )
            if not directive.texts("nowait") and not team.league and not directive.has("master", "masked"):
                self._barrier()

    def _check_bounds(self, nest: list[Node], written: set[Storage]) -> None:
        """Each thread works out the bounds for itself, perhaps after another has begun."""
        for node in clauses.bound_operands(nest):
            with self.run.changed(draft=None):
                address = self.expressions.locate(node).address
            storage = address and address.storage
            if storage and (storage in written or storage.root.blank):
                self.run.gap(
                    f"the bounds of this loop use {storage.name}, which the loop does not leave as it is"
                )

    def _count(self, directive: Directive, clause: str) -> int | None:
        for text in directive.texts(clause):
            with self.run.changed(draft=None):
                count = self.expressions.evaluate(directive.expression(text)).term
            if not isinstance(count, int) or count < 1:
                raise InputError(f"{clause} takes a positive constant, not {text!r}", directive.position)
            return count
        return None

    def _sections_of(self, directive: Directive) -> list[list[Item]]:
        body = directive.body
        sections: list[list[Item]] = [[]]
        for item in self.statements.items(body) if isinstance(body, c_ast.Compound) else [body]:
            if isinstance(item, Directive) and item.has("section"):
                sections.append([item.body])
            else:
                sections[-1].append(item)
        return [section for section in sections if section]

    def _sections(self, directive: Directive) -> None:
        """Sections are the iterations of a loop, each with a body of its own."""
        loop = self.run.new_loop("section", parallel=True)
        target = Target(self.run.key(directive.node, "sections"), self.run.state.given(), is_loop=False)
        with self.run.watching(target.key), self.run.looping(Level(loop), Var(loop.variable)):
            for number, items in enumerate(self._sections_of(directive)):
                self.statements.resume(target)
                self.run.assume(terms.eq(Var(loop.variable), number))
                self.statements.run_all(items)
        self.statements.resume(target)
