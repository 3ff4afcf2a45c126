"""OpenMP's constructs: which work is parallel, and what is protected.

A team's work is laid out task after task, as if a barrier followed each. That finds the races within
a task. Tasks that no barrier really parts are noted, and are a gap if they touch one array.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from pycparser import c_ast

from ordain.model import terms
from ordain.model.errors import InputError
from ordain.model.terms import Formula, Var
from ordain.readers.c.directives import LOOP_WORDS, Directive, Item, Scop
from ordain.readers.c.loops import Sharing, header_of
from ordain.readers.c.memory import Level, Team
from ordain.readers.c.parse import show, walk
from ordain.readers.c.privates import Privates
from ordain.readers.c.statements import Target

_ONE_THREAD = ("single", "master", "masked")
_CLAUSES = frozenset(
    """private firstprivate lastprivate shared default reduction linear collapse safelen simdlen schedule
    dist_schedule nowait ordered if num_threads num_teams thread_limit proc_bind copyin aligned nontemporal
    order bind map device defaultmap is_device_ptr has_device_addr allocate filter critical hint read write
    update capture compare seq_cst relaxed acquire release acq_rel threads""".split()  # noqa: SIM905
)


class OpenMP(Privates):
    alone = False
    """Whether this is inside a `parallel` that has one thread."""

    def construct(self, directive: Directive) -> None:
        strange = [name for name, _ in directive.clauses if name not in _CLAUSES]
        strange += ["nowait"] if directive.has("target") and directive.texts("nowait") else []
        strange += [f"ordered({text})" for text in directive.texts("ordered") if text]
        strange += [
            f"reduction({t})" for t in directive.texts("reduction") if t.startswith(("inscan", "task,"))
        ]
        if directive.body is None:
            self._standalone(directive)
        elif directive.has("task", "taskloop", "section") or not directive.words:
            self._unmodelled_construct(directive, f"`{directive}` is not modelled")
        elif strange:
            self._unmodelled_construct(directive, f"`{directive}` with {strange[0]} is not modelled")
        elif directive.has("critical", "atomic", "ordered"):
            self._protected(directive)
        elif not directive.has("parallel", "teams", "sections", *LOOP_WORDS, *_ONE_THREAD):
            self._offloaded(directive)
        else:
            settled, test = self.region is None, self._runs_in_parallel(directive)
            with self.inside(scop=False):
                self.check_entry()
                self.branch(test, lambda: self._parallel(directive, settled), lambda: self._serial(directive))

    def _standalone(self, directive: Directive) -> None:
        if directive.has("barrier") and self.teams and not self.teams[-1].task:
            self._barrier()
        elif directive.has("threadprivate"):
            for name in directive.names("threadprivate"):
                self.mark("threadprivate", self.lookup(name))
        elif any(name == "variant" for name, _ in directive.clauses):
            self.mark("variants", None)
        elif directive.has("flush") and self.region:
            self.region.synchronises = True
        elif directive.has("ordered", "barrier") or str(directive).split()[1] in (
            "cancel",
            "cancellation",
            "scan",
        ):
            self.gap(f"`{directive}` is not modelled here", doubtful=True)
        elif directive.has("target") and (directive.texts("nowait") or self.region):
            with self.inside(scop=False):
                self.gap(f"`{directive}` is not modelled beside other work")

    def _unmodelled_construct(self, directive: Directive, what: str) -> None:
        """Nothing under it is sure to happen, nor to have happened by its end."""
        with self.inside(scop=False):
            self.gap(what)
            target = Target(self.key(directive.node), self.state.given(), is_loop=False)
            with self.watching(target.key):
                self.resume(target)
                self.assume(self.opaque(str(directive)))
                self.run(directive.body)
            self.resume(target)

    def _offloaded(self, directive: Directive) -> None:
        """A device runs the body as the host would, but what it leaves in variables may not come back."""
        with self.privatised(directive, len(self.levels)), self.watching(key := self.key(directive.node)):
            self.run(directive.body)
        self.forget(self.written(key))

    def _protected(self, directive: Directive) -> None:
        lock = " ".join([directive.words[0], *directive.texts("critical")])
        if self.region:
            self.region.synchronises = True
            leagues = any(outer.has("teams", "distribute") for outer in self.parallel_constructs)
            if (lock != "atomic" and leagues) or (lock == "ordered" and len(self.teams) > 1):
                self.gap(f"`{directive}` does not hold back the threads of other teams")
            # It also orders what comes before it in one iteration and after it in a later one.
            self.region.doubtful |= lock == "ordered"
        target = _atomic_place(directive) if lock == "atomic" else ""
        if lock == "atomic" and not target:
            self.gap("it is not clear which variable this `omp atomic` protects", doubtful=True)
        with self.changed(lock=self.lock or ("" if target else lock), atomic=target):
            self.run(directive.body)

    def _runs_in_parallel(self, directive: Directive) -> Formula:
        """The condition that `if` and `num_threads` put on there being more than one thread."""
        test: Formula = True
        if directive.has("teams", "distribute") or (directive.has("simd") and not directive.lanes_only):
            return test  # there is a second kind of parallelism, which the clause leaves on
        for clause, text in directive.clauses:
            word, colon, rest = text.partition(":")
            if colon and word.strip().isidentifier():
                text = rest if word.strip() in ("parallel", "simd") else ""
            if clause in ("if", "num_threads") and text:
                with self.statement(directive.node, "test") as draft:
                    value = self.evaluate(directive.expression(text))
                    self.describe(draft, text, value)
                part = self.truth(value) if clause == "if" else terms.lt(1, self.integer(value))
                # A count that is not constant is meant to be above 1 some of the time.
                if isinstance(part, int) or (clause == "if" and (self.region or not terms.is_opaque(part))):
                    test = terms.conj(test, part)
        return test

    def _serial(self, directive: Directive) -> None:
        if self.teams and not directive.has(*LOOP_WORDS):
            self._unmodelled_construct(directive, f"a nested `{directive}` with one thread is not modelled")
            return
        with self.privatised(directive, len(self.levels)), self.changed(alone=self.alone or directive.forks):
            if directive.has("sections"):
                self.run_all([item for section in self._sections_of(directive) for item in section])
            else:
                self.run(directive.body)

    def _parallel(self, directive: Directive, settled: bool) -> None:
        team = self.teams[-1] if self.teams else None
        joins_team = not directive.forks and not directive.lanes_only
        if joins_team and not team:
            if not self.alone:
                self.gap(f"`{directive}` is in no parallel region that this file shows")
            if not directive.has("simd"):
                self._serial(directive)
                return
        if joins_team and team and team.task:
            self._unmodelled_construct(directive, f"`{directive}` inside shared-out work is not modelled")
            return
        if self.lock:
            self.gap(f"`{directive}` inside `{self.lock}` is not modelled")
        for outer in self.parallel_constructs:
            if not joins_team or directive.has("simd", "parallel"):
                self.mark("nests", self.key(outer.node))
        with ExitStack() as stack:
            if team and not team.task and not joins_team:
                stack.enter_context(self._in_every_thread(directive))
            stack.enter_context(self.changed(parallel_constructs=(*self.parallel_constructs, directive)))
            if directive.forks or (joins_team and not team):
                stack.enter_context(self._team(directive))
            if directive.has(*LOOP_WORDS, "sections", *_ONE_THREAD):
                self._share_out(directive, settled)
            else:
                with self.privatised(directive, len(self.levels)):
                    self.run(directive.body)

    @contextmanager
    def _in_every_thread(self, directive: Directive) -> Iterator[None]:
        (loop, pair), guards, team = self.two_threads(), self.state.guards, self.teams[-1]
        self.assume(pair)
        with self.looping(Level(loop), Var(loop.variable)):
            team.task = self.begin(directive.node, len(self.levels), "everyone")
            yield
            team.task = None
        self.state = replace(self.state, guards=guards)

    @contextmanager
    def _team(self, directive: Directive) -> Iterator[None]:
        """Starts threads, and waits for them at the end. Their own lasting variables may hold anything."""
        running = self.state.running
        self._barrier()
        own = [s for s in self.knowledge.storages.values() if self.marked("threadprivate", s.root)]
        self.forget(s for s in own if s.root.name not in directive.names("copyin"))
        with self.changed(teams=[*self.teams, Team()]):
            yield
        self.forget(own)
        self.state = replace(self.state, running=running)

    def _barrier(self) -> None:
        self.state = replace(self.state, running=frozenset())

    def _share_out(self, directive: Directive, settled: bool) -> None:
        """Runs a construct that divides work among threads or lanes, or gives it to one thread."""
        loops = self._loop_count(directive)
        if loops is None:
            self._unmodelled_construct(directive, f"`{directive}` is not on a nest of loops that count")
            return
        depth, team = len(self.levels), None if directive.lanes_only else self.teams[-1]
        if team:
            # The lanes of a thread, and the threads of a team, see one copy of what it has to itself.
            inner = not directive.forks and directive.has("simd", "parallel")
            team.task = self.begin(directive.node, depth + (0 if inner else loops))
        key = self.key(directive.node, "work")
        with self.watching(key), self.privatised(directive, depth + loops, loops) as linear:
            safelen = self._count(directive, "safelen") if directive.lanes_only else None
            if loops > 1 and (safelen or linear):
                self.gap("safelen and linear are not modelled together with collapse", doubtful=True)
            if directive.has("sections"):
                self._sections(directive)
            elif loops:
                self.loop(directive.body, Sharing(loops, safelen if loops == 1 else None, settled, linear))
            else:
                self.run(directive.body)
        if team:
            team.task = None
            self.forget(s for s in self.written(key) if s.root.team or self.marked("threadprivate", s.root))
            if not directive.texts("nowait") and not directive.has("distribute", "master", "masked"):
                self._barrier()

    def _loop_count(self, directive: Directive) -> int | None:
        """How many parallel loops a construct makes; None where its statement is not such a nest."""
        if not directive.has(*LOOP_WORDS):
            return int(directive.has("sections"))
        count, item = self._count(directive, "collapse") or 1, directive.body
        for _ in range(count):
            if not header_of(item):
                return None
            item = self.only_item(item.stmt)
        return count

    def _count(self, directive: Directive, clause: str) -> int | None:
        for text in directive.texts(clause):
            with self.changed(draft=None):
                count = self.evaluate(directive.expression(text)).term
            if not isinstance(count, int) or count < 1:
                raise InputError(f"{clause} takes a positive constant, not {text!r}", directive.position)
            return count
        return None

    def _sections_of(self, directive: Directive) -> list[list[Item]]:
        body = directive.body
        sections: list[list[Item]] = [[]]
        for item in self.items(body) if isinstance(body, c_ast.Compound) else [body]:
            if isinstance(item, Directive) and item.has("section"):
                sections.append([item.body])
            else:
                sections[-1].append(item)
        return [section for section in sections if section]

    def _sections(self, directive: Directive) -> None:
        """Sections are the iterations of a loop, each with a body of its own."""
        loop = self.new_loop("section", parallel=True)
        target = Target(self.key(directive.node, "sections"), self.state.given(), is_loop=False)
        with self.watching(target.key), self.looping(Level(loop), Var(loop.variable)):
            for number, items in enumerate(self._sections_of(directive)):
                self.resume(target)
                self.assume(terms.eq(Var(loop.variable), number))
                self.run_all(items)
        self.resume(target)


def _atomic_place(directive: Directive) -> str:
    """The x of `x += e`, `v = x` or `v = x++`. Nothing else in the statement is atomic."""
    if isinstance(directive.body, Directive | Scop):
        return ""
    nodes = list(walk(directive.body))
    assignments = [node for node in nodes if isinstance(node, c_ast.Assignment)]
    if directive.texts("read"):
        return show(assignments[0].rvalue) if assignments else ""
    updated = [
        show(node.expr) for node in nodes if isinstance(node, c_ast.UnaryOp) and node.op[-2:] in ("++", "--")
    ]
    updated += [show(node.lvalue) for node in assignments if node.op != "="]
    written = [show(node.lvalue) for node in assignments]
    if not directive.texts("capture"):
        return (written or updated or [""])[0]
    named = [
        show(node)
        for node in nodes
        if isinstance(node, c_ast.ID | c_ast.ArrayRef | c_ast.StructRef | c_ast.UnaryOp)
    ]
    candidates = {*updated, *(text for text in written if named.count(text) > 1)}
    return candidates.pop() if len(candidates) == 1 else ""
