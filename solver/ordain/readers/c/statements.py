"""Running blocks, conditions and jumps."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from textwrap import shorten
from typing import Any

from pycparser import c_ast

from ordain.model import terms
from ordain.model.errors import InputError
from ordain.model.terms import Formula
from ordain.readers.c.calls import Frame
from ordain.readers.c.declarations import Declarations
from ordain.readers.c.directives import Directive, Item, Scop, has_pragmas, pragma_text, structure
from ordain.readers.c.memory import Draft, State, Value
from ordain.readers.c.parse import Node, show

_FOLDS = {"fmin": "min", "fminf": "min", "min": "min", "fmax": "max", "fmaxf": "max", "max": "max"}


@dataclass
class Target:
    """A loop or `switch` that a jump may leave."""

    key: Hashable
    start: State
    is_loop: bool
    left: bool = False
    """Whether a jump went past its end."""


class Statements(Declarations):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.targets: list[Target] = []
        self._outer_targets: list[Target] = []
        self._blocks: dict[Node, tuple[Item, ...]] = {}
        self._ran: set[Node] = set()
        self._passed_over: dict[Node, None] = {}

    @abstractmethod
    def loop(self, node: Node) -> None: ...

    @abstractmethod
    def construct(self, directive: Directive) -> None: ...

    def items(self, node: Node) -> tuple[Item, ...]:
        """What a block or a `case` holds."""
        if node not in self._blocks:
            nodes = node.block_items if isinstance(node, c_ast.Compound) else node.stmts
            self._blocks[node] = structure(nodes or (), self.unit)
        return self._blocks[node]

    def run(self, item: Item | None) -> None:
        if item is None:
            return
        if not self.state.dead:
            self._ran.add(_node_of(item))
        else:
            self._pass_over(item)
            if not isinstance(item, _NEVER_SKIPPED):
                return
        self.line = self.unit.line(_node_of(item)) or self.line
        match item:
            case Scop():
                with self.inside(scop=True):
                    self.check_entry()
                    self.run_all(item.items)
            case Directive():
                self.construct(item)
            case c_ast.Compound():
                with self.changed(scope=self.scope.new_child()):
                    self.run_all(self.items(item))
            case c_ast.Decl():
                self.declare(item)
            case c_ast.DeclList() | c_ast.ExprList():
                self.run_all(list(item))
            case c_ast.Typedef():
                self.scope[item.name] = self.resolve(item.type)
            case c_ast.If():
                tests, truth = self.state.tests, self.test(item.cond)
                jumps = self.jumps
                self.branch(truth, lambda: self.run(item.iftrue), lambda: self.run(item.iffalse))
                if isinstance(truth, bool):
                    self._pass_over(item.iffalse if truth else item.iftrue)
                if self.jumps == jumps:
                    self.state = replace(self.state, tests=tests)
            case c_ast.For() | c_ast.While() | c_ast.DoWhile():
                self.loop(item)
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
                with self.statement(item) as draft:
                    value = self.evaluate(_without_result(item))
                    if draft:
                        self.describe(draft, show(item), value)
                        draft.reduction = _reduction(item, draft, value)

    def run_all(self, items: Sequence[Item]) -> None:
        for item in items:
            self.run(item)

    def _pass_over(self, item: Item | None) -> None:
        """Notes the work, of a region or with one in it, that constants keep from running here."""
        if isinstance(item, c_ast.Compound):
            for part in self.items(item):
                self._pass_over(part)
        elif item is not None and not isinstance(item, _NO_WORK):
            node = _node_of(item)
            if (self.region or has_pragmas(node)) and (not isinstance(node, c_ast.Decl) or node.init):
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
        with self.statement(node, "test") as draft:
            value = self.evaluate(node)
            self.describe(draft, show(node), replace(value, form=f"if {value.form}"))
            truth = self.truth(value)
        if draft and terms.is_opaque(truth):
            self.decides(draft)
        return truth

    def decides(self, draft: Draft) -> None:
        draft.decides = True
        if draft.loops == self.loops:
            self.state = replace(self.state, tests=(*self.state.tests, draft))

    # Functions and jumps

    def run_function(self, frame: Frame) -> None:
        body, exits, jumps = frame.function.body, self.exits, self.jumps
        if jump := self.outline.unstructured.get(frame.function):
            self.mark("after a label", frame.key)
            self.gaps.append(
                f"line {self.unit.line(jump)}: a goto or case that leads into a block is not modelled"
            )
        outer = [*self._outer_targets, *self.targets]
        with self.watching(frame.key), self.changed(targets=[], _outer_targets=outer):
            if frame.function.decl.name in self.outline.kernels and not self.region:
                with self.inside(scop=True):
                    self.check_entry()
                    self.run(body)
            else:
                self.run(body)
        self.jumps = jumps + self.exits - exits
        ends = [*frame.returns, self.state]
        if frame.irregular:
            self.state = replace(frame.start.given(), running=frozenset().union(*(e.running for e in ends)))
            self.forget_all_of(frame.key)
        else:
            self.join(frame.start, ends, complete=self.exits == exits)

    def _jump(self, node: Node) -> None:
        word, frame = type(node).__name__.lower(), self.frames[-1]
        if word == "return":
            if node.expr:
                with self.statement(node) as draft:
                    value = self.evaluate(node.expr)
                    value = self.assign(self.place_of(frame.result), value) if frame.result else value
                    self.describe(draft, f"return {show(node.expr)}", value)
            self._leave(self.targets)
            frame.irregular |= bool(self.targets) or self.region is not frame.region
            frame.returns.append(self.state.given())
        elif word == "goto":
            self.gap("goto is not modelled", doubtful=True)
            self._leave(self.targets)
            frame.irregular = True
        else:
            inner = [t for t in self.targets if t.is_loop or word == "break"]
            if not inner:
                raise InputError(f"this {word} is in no loop", self.unit.position(node))
            self._leave(self.targets[self.targets.index(inner[-1]) + 1 :])
            self.knowledge.running.setdefault(inner[-1].key, set()).update(self.state.running)
            if word == "break":
                self.mark("broken", inner[-1].key)
        self.jumps += 1
        self.assume(False)

    def leave_program(self) -> None:
        self._leave([*self._outer_targets, *self.targets])
        if self.region and self.region.scop:
            self.gap("leaving the program from inside a scop is not modelled")
        self.exits += 1
        self.jumps += 1
        self.assume(False)

    def _leave(self, targets: Sequence[Target]) -> None:
        for target in targets:
            target.left = True
            self.mark("broken", target.key)

    def _label(self, node: Node) -> None:
        frame = self.frames[-1]
        if self.outline.has_goto(frame.function):
            frame.labelled = frame.irregular = True
            self.check_entry()
            if self.state.dead:
                self.state = replace(self.state, guards=() if self.region else frame.start.guards)
            self.forget_all_of(frame.key)
        self.run(node.stmt)

    def check_entry(self) -> None:
        """Notes what makes it unsure, at the start of a region, which code runs there and with what."""
        if self.marked("variants", None):
            self.gap("`omp declare variant` may change which function is called", doubtful=True)
        if any(frame.labelled or self.marked("after a label", frame.key) for frame in self.frames):
            self.gap("a goto may lead here, and goto is not modelled", doubtful=True)

    def _switch(self, node: Node) -> None:
        tests = self.state.tests
        if self.region and self.region.scop:
            self.gap("switch is not modelled in a scop")
        self.test(node.cond)
        target = Target(self.key(node), self.state.given(), is_loop=False)
        with self.watching(target.key), self.changed(targets=[*self.targets, target]):
            self.assume(self.opaque("a case of a switch"))
            self.run(node.stmt)
        self.resume(target)
        self.state = replace(self.state, tests=tests)

    def _case(self, node: Node) -> None:
        if not self.targets or self.targets[-1].is_loop:
            self.gap("a case label inside a loop is not modelled", doubtful=True)
        else:
            self.resume(self.targets[-1])
            self.assume(self.opaque("a case of a switch"))
        self.run_all(self.items(node))

    def resume(self, target: Target) -> None:
        """Goes on from the start of a loop or `switch`, after any amount of it has run."""
        running = self.knowledge.running.setdefault(target.key, set())
        running |= self.state.running
        self.state = replace(target.start.given(), running=target.start.running | running)
        self.forget_all_of(target.key)
        if target.left:
            self.assume(self.opaque("whether a jump was taken"))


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
        return _FOLDS.get(show(right.name), "")
    match right:
        case c_ast.TernaryOp(cond=c_ast.BinaryOp(op="<" | "<=" | ">" | ">=" as op, left=a, right=b)):
            sides, picks = [show(a), show(b)], [show(right.iftrue), show(right.iffalse)]
            if own in sides and sorted(sides) == sorted(picks):
                return "max" if (">" in op) == (sides == picks) else "min"
    return next((op for op in "+*" if isinstance(right, c_ast.BinaryOp) and _is_operand(own, right, op)), "")


def _is_operand(text: str, node: Node, op: str) -> bool:
    """Whether `text` is one of the terms that `op` combines, however they are bracketed."""
    if isinstance(node, c_ast.BinaryOp) and node.op in (op, "-" if op == "+" else op):
        return _is_operand(text, node.left, op) or (node.op == op and _is_operand(text, node.right, op))
    return show(node) == text
