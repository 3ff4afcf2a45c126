"""Running blocks, conditions and jumps."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from textwrap import shorten
from typing import Protocol

from pycparser import c_ast

from ordain.model import terms
from ordain.model.errors import InputError
from ordain.model.terms import Formula
from ordain.model.values import Apply, Expression, Index, integer_range
from ordain.readers.c.calls import Calls, Frame
from ordain.readers.c.declarations import Declarations
from ordain.readers.c.directives import Directive, Item, Scop, has_pragmas, pragma_text, structure
from ordain.readers.c.expressions import Expressions
from ordain.readers.c.outline import Outline
from ordain.readers.c.parse import Node, Unit, show
from ordain.readers.execution import trees
from ordain.readers.execution.arithmetic import Arithmetic
from ordain.readers.execution.machine import Machine, Scoped
from ordain.readers.execution.memory import Draft, State, Value
from ordain.readers.execution.places import Places

_FOLDS = {"fmin": "min", "fminf": "min", "min": "min", "fmax": "max", "fmaxf": "max", "max": "max"}


@dataclass
class Target:
    """A loop or `switch` that a jump may leave."""

    key: Hashable
    start: State
    is_loop: bool
    left: bool = False
    """Whether a jump went past its end."""


class LoopRunner(Protocol):
    def loop(self, node: Node) -> None: ...


class Constructs(Protocol):
    def construct(self, directive: Directive) -> None: ...


@dataclass
class Statements(Scoped):
    unit: Unit
    outline: Outline
    run: Machine
    places: Places
    arithmetic: Arithmetic
    expressions: Expressions
    calls: Calls
    declarations: Declarations
    loops: LoopRunner = field(init=False)
    openmp: Constructs = field(init=False)

    def __post_init__(self) -> None:
        self.targets: list[Target] = []
        self._outer_targets: list[Target] = []
        self._blocks: dict[Node, tuple[Item, ...]] = {}
        self._ran: set[Node] = set()
        self._passed_over: dict[Node, None] = {}

    def items(self, node: Node) -> tuple[Item, ...]:
        """What a block or a `case` holds."""
        if node not in self._blocks:
            nodes = node.block_items if isinstance(node, c_ast.Compound) else node.stmts
            self._blocks[node] = structure(nodes or (), self.unit)
        return self._blocks[node]

    def execute(self, item: Item | None) -> None:
        if item is None:
            return
        if not self.run.state.dead:
            self._ran.add(_node_of(item))
        else:
            self._pass_over(item)
            if not isinstance(item, _NEVER_SKIPPED):
                return
        self.run.line = self.unit.line(_node_of(item)) or self.run.line
        match item:
            case Scop():
                with self.run.inside(scop=True):
                    self.check_entry()
                    self.run_all(item.items)
            case Directive():
                self.openmp.construct(item)
            case c_ast.Compound():
                with self.run.changed(scope=self.run.scope.new_child()):
                    self.run_all(self.items(item))
            case c_ast.Decl():
                self.declarations.declare(item)
            case c_ast.DeclList() | c_ast.ExprList():
                self.run_all(list(item))
            case c_ast.Typedef():
                self.run.scope[item.name] = self.expressions.resolve(item.type)
            case c_ast.If():
                tests, truth = self.run.state.tests, self.test(item.cond)
                jumps = self.run.jumps
                test = self.run.state.tests[-1] if len(self.run.state.tests) > len(tests) else None
                self.run.branch(
                    truth,
                    lambda: self._side(item.iftrue, test, True, truth),
                    lambda: self._side(item.iffalse, test, False, terms.negate(truth)),
                )
                if isinstance(truth, bool):
                    self._pass_over(item.iffalse if truth else item.iftrue)
                if self.run.jumps == jumps:
                    self.run.state = replace(self.run.state, tests=tests)
            case c_ast.For() | c_ast.While() | c_ast.DoWhile():
                self.loops.loop(item)
            case c_ast.Switch():
                self._switch(item)
            case c_ast.Case() | c_ast.Default():
                self._case(item)
            case c_ast.Break() | c_ast.Continue() | c_ast.Return() | c_ast.Goto():
                self._jump(item)
            case c_ast.Label():
                self._label(item)
            case c_ast.EmptyStatement() | c_ast.StaticAssert() | c_ast.Pragma():
                pass
            case _:
                with self.run.statement(item) as draft:
                    value = self.expressions.evaluate(_without_result(item))
                    if draft:
                        self.declarations.describe(draft, show(item), value)
                        draft.reduction = _reduction(item, draft, value)

    def _side(self, item: Item | None, test: Draft | None, outcome: bool, guard: Formula) -> None:
        with self.run.changed(decisions=self.run.decisions + (((test, outcome, guard),) if test else ())):
            self.execute(item)

    def run_all(self, items: Sequence[Item]) -> None:
        for item in items:
            self.execute(item)

    def _pass_over(self, item: Item | None) -> None:
        """Notes the work, of a region or with one in it, that constants keep from running here."""
        if isinstance(item, c_ast.Compound):
            for part in self.items(item):
                self._pass_over(part)
        elif item is not None and not isinstance(item, _NO_WORK):
            node = _node_of(item)
            if (self.run.region or has_pragmas(node)) and (not isinstance(node, c_ast.Decl) or node.init):
                self._passed_over[node] = None

    def never_run(self) -> list[str]:
        """Names what was passed over wherever it was met. It has no statement for `vacuity` to find."""
        return [
            f"line {self.unit.line(node)}: `{_opening(node)}` runs at no size"
            for node in self._passed_over
            if node not in self._ran
        ]

    def test(self, node: Node) -> Formula:
        """Evaluates a condition. One on data comes to control the statements that follow."""
        with self.run.statement(node, "test") as draft:
            value = self.expressions.evaluate(node)
            self.declarations.describe(draft, show(node), replace(value, form=f"if {value.form}"))
            truth = self.arithmetic.truth(value)
        if draft and terms.is_opaque(truth):
            self.decides(draft)
            draft.outcome = trees.condition(value)
        return truth

    def decides(self, draft: Draft) -> None:
        draft.decides = True
        if draft.loops == self.run.loops:
            self.run.state = replace(self.run.state, tests=(*self.run.state.tests, draft))

    # Functions and jumps

    def run_function(self, frame: Frame) -> None:
        body, exits, jumps = frame.function.body, self.calls.exits, self.run.jumps
        if jump := self.outline.unstructured.get(frame.function):
            self.run.mark("after a label", frame.key)
            self.run.gaps.append(
                f"line {self.unit.line(jump)}: a goto or case that leads into a block is not modelled"
            )
        outer = [*self._outer_targets, *self.targets]
        with self.run.watching(frame.key), self.changed(targets=[], _outer_targets=outer):
            if frame.function.decl.name in self.outline.kernels and not self.run.region:
                with self.run.inside(scop=True):
                    self.check_entry()
                    self.execute(body)
            else:
                self.execute(body)
        self.run.jumps = jumps + self.calls.exits - exits
        ends = [*frame.returns, self.run.state]
        if frame.irregular:
            self.run.state = replace(
                frame.start.given(), running=frozenset().union(*(e.running for e in ends))
            )
            self.run.forget_all_of(frame.key)
        else:
            self.run.join(frame.start, ends, complete=self.calls.exits == exits)

    def _jump(self, node: Node) -> None:
        word, frame = type(node).__name__.lower(), self.calls.frames[-1]
        if word == "return":
            if node.expr:
                with self.run.statement(node) as draft:
                    value = self.expressions.evaluate(node.expr)
                    value = (
                        self.expressions.assign(self.places.place_of(frame.result), value)
                        if frame.result
                        else value
                    )
                    self.declarations.describe(draft, f"return {show(node.expr)}", value)
            self._leave(self.targets)
            frame.irregular |= bool(self.targets) or self.run.region is not frame.region
            frame.returns.append(self.run.state.given())
        elif word == "goto":
            self.run.gap("goto is not modelled", doubtful=True)
            self._leave(self.targets)
            frame.irregular = True
        else:
            inner = [t for t in self.targets if t.is_loop or word == "break"]
            if not inner:
                raise InputError(f"this {word} is in no loop", self.unit.position(node))
            self._leave(self.targets[self.targets.index(inner[-1]) + 1 :])
            self.run.knowledge.running.setdefault(inner[-1].key, set()).update(self.run.state.running)
            if word == "break":
                self.run.mark("broken", inner[-1].key)
        self.run.jumps += 1
        self.run.assume(False)

    def leave_program(self) -> None:
        self._leave([*self._outer_targets, *self.targets])
        if self.run.region and self.run.region.scop:
            self.run.gap("leaving the program from inside a scop is not modelled")
        self.calls.exits += 1
        self.run.jumps += 1
        self.run.assume(False)

    def _leave(self, targets: Sequence[Target]) -> None:
        for target in targets:
            target.left = True
            self.run.mark("broken", target.key)

    def _label(self, node: Node) -> None:
        frame = self.calls.frames[-1]
        if self.outline.has_goto(frame.function):
            frame.labelled = frame.irregular = True
            self.check_entry()
            if self.run.state.dead:
                self.run.state = replace(self.run.state, guards=() if self.run.region else frame.start.guards)
            self.run.forget_all_of(frame.key)
        self.execute(node.stmt)

    def check_entry(self) -> None:
        """Notes what makes it unsure, at the start of a region, which code runs there and with what."""
        if self.run.marked("variants", None):
            self.run.gap("`omp declare variant` may change which function is called", doubtful=True)
        if any(frame.labelled or self.run.marked("after a label", frame.key) for frame in self.calls.frames):
            self.run.gap("a goto may lead here, and goto is not modelled", doubtful=True)

    def _switch(self, node: Node) -> None:
        tests = self.run.state.tests
        if self.run.region and self.run.region.scop:
            self.run.gap("switch is not modelled in a scop")
        self.test(node.cond)
        target = Target(self.run.key(node), self.run.state.given(), is_loop=False)
        with self.run.watching(target.key), self.changed(targets=[*self.targets, target]):
            self.run.assume(self.run.opaque("a case of a switch"))
            self.execute(node.stmt)
        self.resume(target)
        self.run.state = replace(self.run.state, tests=tests)

    def _case(self, node: Node) -> None:
        if not self.targets or self.targets[-1].is_loop:
            self.run.gap("a case label inside a loop is not modelled", doubtful=True)
        else:
            self.resume(self.targets[-1])
            self.run.assume(self.run.opaque("a case of a switch"))
        self.run_all(self.items(node))

    def resume(self, target: Target) -> None:
        """Goes on from the start of a loop or `switch`, after any amount of it has run."""
        running = self.run.knowledge.running.setdefault(target.key, set())
        running |= self.run.state.running
        self.run.state = replace(target.start.given(), running=target.start.running | running)
        self.run.forget_all_of(target.key)
        if target.left:
            self.run.assume(self.run.opaque("whether a jump was taken"))


_NEVER_SKIPPED = (c_ast.Decl, c_ast.Typedef, c_ast.Label, c_ast.Case, c_ast.Default)
_NO_WORK = (
    *(c_ast.Typedef, c_ast.Label, c_ast.Case, c_ast.Default, c_ast.EmptyStatement, c_ast.StaticAssert),
    *(c_ast.Break, c_ast.Continue, c_ast.Return, c_ast.Goto),
)


def _node_of(item: Item) -> Node:
    return item.node if isinstance(item, Directive | Scop) else item


def _opening(node: Node) -> str:
    text = f"#pragma {pragma_text(node)}" if isinstance(node, c_ast.Pragma) else show(node)
    return shorten(text, 60, placeholder=" ...")


def _without_result(node: Node) -> Node:
    """`x++` as `++x`, which has the form of `x += 1`."""
    late = isinstance(node, c_ast.UnaryOp) and node.op in ("p++", "p--")
    return c_ast.UnaryOp(node.op[1:], node.expr, node.coord) if late else node


def _reduction(node: Node, draft: Draft, value: Value) -> str:
    """The operator with which a statement folds a value into the one cell that it writes, or ""."""
    writes = [touch for touch in draft.touches if touch.writes]
    if len(writes) != 1 or draft.touches.count(replace(writes[0], writes=False)) != 1:
        return ""
    if isinstance(node, c_ast.UnaryOp):
        return "+" if node.op[-2:] in ("++", "--") else ""
    if not isinstance(node, c_ast.Assignment) or value.rounded:
        return ""
    if node.op != "=":
        return {"+=": "+", "-=": "+", "*=": "*"}.get(node.op, "")
    own, right = show(node.lvalue), node.rvalue
    if isinstance(right, c_ast.FuncCall) and right.args and own in map(show, right.args.exprs):
        return "" if _cuts_its_choice(value) else _FOLDS.get(show(right.name), "")
    match right:
        case c_ast.TernaryOp(cond=c_ast.BinaryOp(op="<" | "<=" | ">" | ">=" as op, left=a, right=b)):
            sides, picks = [show(a), show(b)], [show(right.iftrue), show(right.iffalse)]
            if own in sides and sorted(sides) == sorted(picks) and not _cuts_its_choice(value):
                return "max" if (">" in op) == (sides == picks) else "min"
    return next((op for op in "+*" if isinstance(right, c_ast.BinaryOp) and _is_operand(own, right, op)), "")


def _cuts_its_choice(value: Value) -> bool:
    """Whether a minimum or a maximum is stored in an integer type that may not hold it."""
    match value.tree:
        case Apply("cast", (choice,), type) if integer_range(type):
            return not _fits(choice, type)
    return False


def _fits(tree: Expression, type: str) -> bool:
    own, room = integer_range(tree.type), integer_range(type)
    if own and room and room.start <= own.start and own.stop <= room.stop:
        return True
    match tree:
        case Index(int(number)) if room:
            return number in room
        case Apply("cast", (inner,)):
            return _fits(inner, tree.type) and _fits(inner, type)
        case Apply("select" | "min" | "max", args):
            return all(_fits(arg, type) for arg in args[-2:])
    return False


def _is_operand(text: str, node: Node, op: str) -> bool:
    """Whether `text` is one of the terms that `op` combines, however they are bracketed."""
    if isinstance(node, c_ast.BinaryOp) and node.op in (op, "-" if op == "+" else op):
        return _is_operand(text, node.left, op) or (node.op == op and _is_operand(text, node.right, op))
    return show(node) == text
