"""Running loops. One that counts towards a bound gets its exact range; any other may run for ever."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace

from pycparser import c_ast

from ordain.model import terms
from ordain.model.terms import Op, Opaque, Term, Var, conj
from ordain.readers.c.declarations import Declarations
from ordain.readers.c.directives import Item
from ordain.readers.c.expressions import Expressions
from ordain.readers.c.parse import Node, Unit, assigns, names_in, show, walk
from ordain.readers.c.statements import Statements, Target
from ordain.readers.execution.arithmetic import Arithmetic
from ordain.readers.execution.bounds import Bounds, bounds_of
from ordain.readers.execution.datatypes import INT, Integer
from ordain.readers.execution.machine import Machine
from ordain.readers.execution.memory import Level, Storage
from ordain.readers.execution.places import Places
from ordain.readers.execution.prover import at_most


@dataclass(frozen=True)
class Header:
    """`for (...; ...; before, name += step, after)`. A step of None is 1."""

    name: str
    sign: int
    step: Node | None
    before: tuple[Node, ...]
    after: tuple[Node, ...]


@dataclass(frozen=True)
class Sharing:
    """How a construct runs the loops of a nest."""

    loops: int
    """How many of them, from this one inwards, are parallel."""
    safelen: int | None = None
    settled: bool = False
    """The bounds are worked out before any thread starts, so what they read is a parameter."""
    linear: tuple[tuple[Storage, Term, Term], ...] = ()
    """Variables that advance with the iterations: each with its first value and its step."""


def header_of(node: Item | None) -> Header | None:
    if not isinstance(node, c_ast.For) or not node.cond or not node.next:
        return None
    tested = names_in(node.cond)
    parts = node.next.exprs if isinstance(node.next, c_ast.ExprList) else [node.next]
    for number, part in enumerate(parts):
        if (found := _increment(part)) and found[0] in tested and not (found[2] and assigns(found[2])):
            return Header(*found, tuple(parts[:number]), tuple(parts[number + 1 :]))
    return None


def _increment(node: Node) -> tuple[str, int, Node | None] | None:
    match node:
        case c_ast.UnaryOp(op="++" | "p++" | "--" | "p--" as op, expr=c_ast.ID(name=name)):
            return name, 1 if "+" in op else -1, None
        case c_ast.Assignment(op="+=" | "-=" as op, lvalue=c_ast.ID(name=name), rvalue=step):
            return name, 1 if "+" in op else -1, step
        case c_ast.Assignment(
            op="=", lvalue=c_ast.ID(name=name), rvalue=c_ast.BinaryOp(op="+" | "-") as total
        ):
            if show(total.left) == name:
                return name, 1 if total.op == "+" else -1, total.right
            if show(total.right) == name and total.op == "+":
                return name, 1, total.left
    return None


@dataclass
class Loops:
    unit: Unit
    run: Machine
    places: Places
    arithmetic: Arithmetic
    expressions: Expressions
    declarations: Declarations
    statements: Statements

    def loop(self, node: Node, sharing: Sharing | None = None) -> None:
        if _runs_once(node):
            self.statements.execute(node.stmt)
            return
        header, key, line, tests = (
            header_of(node),
            self.run.key(node),
            self.unit.line(node),
            self.run.state.tests,
        )
        with self.run.changed(scope=self.run.scope.new_child(), line=line):
            first = len(self.run.drafts)
            if isinstance(node, c_ast.For):
                with self.run.changed(counting=header is not None, line=line):
                    self._start(node.init)
            counter = header and self.expressions.lookup(header.name)
            if (
                header
                and isinstance(counter, Storage)
                and isinstance(counter.type, Integer)
                and counter not in self.run.written(key)
                and not self.run.marked("erratic", key)
            ):
                target = self._counted(node, header, counter, sharing, first)
            else:
                if sharing:
                    self.run.gap("this loop does not count with one integer that only its header changes")
                target = self._uncounted(node)
        if not target.left:
            self.run.state = replace(self.run.state, tests=tests)

    def _start(self, node: Node) -> None:
        if node is None or isinstance(node, c_ast.DeclList) or not self.run.counting:
            self.statements.execute(node)
            return
        with self.run.statement(node, "test") as draft:
            self.declarations.describe(draft, show(node), self.expressions.evaluate(node))

    def _counted(
        self, node: Node, header: Header, counter: Storage, sharing: Sharing | None, first: int
    ) -> Target:
        key, place = self.run.key(node), self.places.place_of(counter)
        start = self._settled(self.arithmetic.integer(self.places.peek(place)), sharing)
        if not any(
            t.writes and t.storage is counter for draft in self.run.drafts[first:] for t in draft.touches
        ):
            with self.run.changed(counting=True), self.run.statement(node, "test") as draft:
                self.declarations.describe(
                    draft, show(node.next), self.expressions.assign(place, self.places.load(place))
                )
        if terms.is_opaque(start) and self.run.drafts[first:]:
            self.statements.decides(self.run.drafts[-1])
        # Around a scop, or around nothing of interest, the counter is only a parameter.
        counts = self.run.region or (
            self.run.marked("holds a construct", key) and not self.run.marked("holds a scop", key)
        )
        if counts:
            self.run.note_outside()
        target = Target(key, self.run.state.given(), is_loop=True)
        with ExitStack() as stack:
            stack.enter_context(self.run.watching(key))
            self.statements.resume(target)
            self.run.forget([counter])
            step = self._step(header, sharing, key)
            rising = step > 0 if isinstance(step, int) else header.sign > 0
            stride = step if rising else terms.sub(0, step)
            window = sharing and sharing.safelen and terms.mul(sharing.safelen, stride)
            if not isinstance(window, int | None):
                self.run.gap("safelen is not modelled for a step that is not constant", doubtful=True)
                window = None
            loop = self.run.new_loop(counter.name, node.coord.column or 0, sharing is not None, window)
            index = Var(loop.variable)
            travelled = terms.sub(index, start) if rising else terms.sub(start, index)
            self.run.assume(
                at_most(start, index) if rising else at_most(index, start),
                terms.lt(0, stride),
                terms.eq(terms.mod(travelled, stride or 1), 0),
            )
            self.run.state.values[counter] = index
            irregular = self.run.marked("broken", key) or self.run.marked("unbounded", key)
            if counts:
                chain = self._chain(node) if irregular and not sharing else None
                stack.enter_context(
                    self.run.looping(Level(loop, chain), index if rising else terms.sub(0, index))
                )
            stack.enter_context(self.places.changed(counters=self.places.counters | {counter}))
            stack.enter_context(self.statements.changed(targets=[*self.statements.targets, target]))
            end = self._bound(node, counter, index, start, step, rising, sharing)
            if self.run.marked("broken", key) and not sharing:
                self.run.assume(
                    terms.disj(terms.eq(index, start), self.run.opaque("whether the loop was left"))
                )
                end = None
            for storage, value, rise in sharing.linear if sharing else ():
                self.run.state.values[storage] = terms.add(
                    value, terms.mul(rise, terms.div(travelled, stride))
                )
            self._iterate(node, target, sharing, bool(header.before or header.after))
            self.statements.run_all(header.before)
            current = self.run.state.values[counter]
            self.run.state.values[counter] = terms.add(index, step) if current == index else current
            self.statements.run_all(header.after)
            if counts:
                self.run.note_outside()
        self.statements.resume(target)
        self.run.state.values[counter] = (
            self.run.opaque(counter.name) if end is None else self.run.bounded(end)
        )
        return target

    def _step(self, header: Header, sharing: Sharing | None, key: Hashable) -> Term:
        """The step, worked out once ahead of the loop. One that does more than give a number cannot be."""
        if header.step is None:
            return header.sign
        with self.run.watching(effects := (key, "step")), self.run.statement(header.step, "test") as draft:
            value = self.expressions.evaluate(header.step)
            self.declarations.describe(draft, show(header.step), value)
        if any(s.origin != "local" or self.run.marked("exposed", s.root) for s in self.run.written(effects)):
            self.run.mark("erratic", key)
        return terms.mul(header.sign, self._settled(self.arithmetic.integer(value), sharing))

    def _bound(
        self,
        node: Node,
        counter: Storage,
        index: Var,
        start: Term,
        step: Term,
        rising: bool,
        sharing: Sharing | None,
    ) -> Term | None:
        """Narrows the state to the iterations that run, and gives the counter's last value if known."""
        key, before = self.run.key(node), self.run.state.guards[:-3]
        first, named = len(self.run.drafts), self.run.names
        with self.run.statement(node.cond, "test") as draft:
            value = self.expressions.evaluate(node.cond)
            self.declarations.describe(draft, show(node.cond), replace(value, form=f"while {value.form}"))
            truth = self._settled(self.arithmetic.truth(value), sharing)
        counters = {loop.variable for loop in self.run.loops} | {index.name}
        assumed: list[str] = []

        def granted(claim: Term, what: str, endless: bool) -> bool:
            """Whether to rely on a claim: one on sizes alone is assumed if the loop would else not end."""
            if self.run.prover.implies(True, claim) or sharing:
                return True
            with self.run.changed(state=replace(self.run.state, guards=before)):
                if self.run.sure(claim):
                    return True
                on_sizes = not terms.is_opaque(claim) and not terms.variables(claim) & counters
                if (
                    not endless
                    or not on_sizes
                    or self.run.marked("broken", key)
                    or self.run.sure(terms.negate(claim))
                ):
                    return False
            assumed.append(f"the loop at line {self.unit.line(node)} is assumed {what}")
            return True

        bounds = bounds_of(
            truth,
            index,
            start,
            step,
            rising,
            lambda claim, alone: granted(claim, "not to start past the value that ends it", alone),
        )
        kept, exact, end = bounds.kept, bounds.exact, bounds.end
        unknown = self.run.opaque(show(node.cond)[:60])
        if draft and sharing and sharing.settled:
            draft.touches.clear()
        elif draft:  # it is tested once more than the body runs
            passed = terms.substitute(conj(*kept, exact or unknown), {index.name: terms.sub(index, step)})
            for made in self.run.drafts[first:]:
                made.domain = conj(made.domain, terms.disj(terms.eq(index, start), passed))
                if self.run.marked("broken", key):
                    left = self.run.opaque("whether the loop was left")
                    made.domain = conj(made.domain, terms.disj(terms.eq(index, start), left))
            if not exact:
                self.statements.decides(draft)
        stride = step if rising else terms.sub(0, step)
        steady = (
            stride != 0
            and not terms.is_opaque(step)
            and (isinstance(step, int) or (self.run.region is not None and end is not None))
            and granted(terms.lt(0, stride), "to step towards its bound", exact)
        )
        if not steady or not self._stays_in_type(counter, start, step, bounds, rising):
            if self.run.region and not sharing:
                self.run.mark("erratic", key)
            self.run.state = replace(self.run.state, guards=(*before, terms.le(0, index)))
            self.run.forget([counter])
            kept, exact, assumed = (), False, []
        self.run.assume(*kept, exact or unknown)
        self.run.assumptions += assumed
        if not exact and not sharing:
            self.run.mark("unbounded", key)
        # Outside a region, a value that the loop changes is a parameter that stands for one iteration only.
        given = {name for v in self.run.initial.values() if isinstance(v, Var) for name in v}
        made_here = {n for n in terms.variables(truth) - given if int(n.rpartition("#")[2]) > named}
        return end if exact and (sharing or not made_here) else None

    def _stays_in_type(self, counter: Storage, start: Term, step: Term, bounds: Bounds, rising: bool) -> bool:
        type, end = counter.type, bounds.end
        assert isinstance(type, Integer)
        span = 2**type.bits
        if type.bits >= 32 and type.signed:
            return not isinstance(step, int) or abs(step) < span // 2
        if end is not None and self.run.sure(
            terms.lt(end, type.least + span) if rising else terms.le(type.least, end)
        ):
            return True
        furthest = terms.add(start, step) if end is None else end
        return type.bits >= 32 and rising and not self.arithmetic.may_be_huge(furthest, span)

    def _settled(self, term: Term, sharing: Sharing | None) -> Term:
        """The term with a parameter for each value that is read, if that is done before threads start."""
        if not sharing or not sharing.settled or not terms.is_opaque(term):
            return term
        if isinstance(term, Opaque):
            return self.run.variable(term.text if term.text.isidentifier() else "bound")
        assert isinstance(term, Op)
        logical = term.op in ("and", "or", "not", "if")
        args = [a if logical and isinstance(a, Opaque) else self._settled(a, sharing) for a in term.args]
        return terms.BUILD[term.op](*args)

    def _uncounted(self, node: Node) -> Target:
        target = Target(self.run.key(node), self.run.state.given(), is_loop=True)
        with (
            self.run.watching(target.key),
            self.statements.changed(targets=[*self.statements.targets, target]),
        ):
            self.statements.resume(target)
            loop = self.run.new_loop("round", node.coord.column or 0)
            index = Var(loop.variable)
            if self.run.region:
                self.run.region.spins = True
                self.run.assume(
                    terms.le(0, index),
                    terms.disj(terms.eq(index, 0), self.run.opaque("whether the loop goes on")),
                )
            with (
                self.run.looping(Level(loop, self._chain(node)), index) if self.run.region else nullcontext()
            ):
                afterwards = isinstance(node, c_ast.DoWhile)
                if node.cond and not afterwards:
                    self.run.assume(self.statements.test(node.cond))
                last = node.cond if afterwards else getattr(node, "next", None)
                self._iterate(node, target, None, bool(last))
                self.statements.execute(last)
        self.statements.resume(target)
        return target

    def _chain(self, node: Node) -> Storage | None:
        if not self.run.region:
            return None
        if self.run.region.scop:
            self.run.gap(
                "how often this loop runs is not an affine function of the sizes and the outer counters"
            )
        chain = self.run.storage(
            self.run.key(node, "chain"), f"the loop at line {self.run.line}", INT, "local"
        )
        self.places.in_memory.add(chain)
        return chain

    def _iterate(self, node: Node, target: Target, sharing: Sharing | None, has_more: bool) -> None:
        """Runs the body, and goes on to any more that the header does, which `continue` also reaches."""
        start, jumps = self.run.state.given(), self.run.jumps
        if sharing and sharing.loops > 1:
            self.loop(self.only_item(node.stmt), replace(sharing, loops=sharing.loops - 1, settled=False))
        else:
            self.statements.execute(node.stmt)
        if self.run.jumps != jumps:
            self.statements.resume(replace(target, start=start, left=False))
            self.run.assume(not has_more or self.run.opaque("whether a jump was taken"))
        self.run.jumps = self.run.jumps if target.left else jumps

    def only_item(self, item: Item) -> Node:
        """The one statement that a block holds, however many braces are around it."""
        while isinstance(item, c_ast.Compound):
            inner = [
                part for part in self.statements.items(item) if not isinstance(part, c_ast.EmptyStatement)
            ]
            if len(inner) != 1:
                return None
            item = inner[0]
        return item


def _runs_once(node: Node) -> bool:
    """Whether this is the `do { ... } while (0)` of a macro."""
    if not isinstance(node, c_ast.DoWhile) or show(node.cond) != "0":
        return False
    return not any(isinstance(part, c_ast.Break | c_ast.Continue) for part in walk(node.stmt))
