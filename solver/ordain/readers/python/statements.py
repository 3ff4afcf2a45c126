"""The body of a program as a flat list of statements."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ordain.model import terms
from ordain.model.errors import nearest
from ordain.model.files import MAX_RANK
from ordain.model.program import Access, Body, Kind, Mode, Place
from ordain.model.program_builder import Nesting, ProgramBuilder
from ordain.model.terms import Formula, Var
from ordain.readers.python.assignments import Assignments, merged
from ordain.readers.python.declarations import DECLARING, arguments
from ordain.readers.python.expressions import Expressions
from ordain.readers.python.forms import form_of, reduction_of, text_of
from ordain.readers.python.names import WORDS
from ordain.readers.python.values import Choice, Part, Range, Unusable

_MODES: Mapping[str, Mode] = {"reads": "read", "writes": "write", "atomics": "atomic"}
_INSTEAD = {
    ast.While: "write a `for` loop over range(...)",
    ast.Break: "put the bound in range(...)",
    ast.Continue: "put the rest of the body under an `if`",
    ast.Return: "put the rest of the program under an `if`",
    ast.Assert: "write assume(...) for a fact about the parameters",
    ast.FunctionDef: "write the statements in place",
    ast.Delete: "write free(...)",
}


class Statements:
    def __init__(self, scope: Expressions, params: Sequence[str], function: ast.FunctionDef) -> None:
        self.scope = scope
        self._assignments = Assignments(scope, params, function)
        self.builder = ProgramBuilder(self._assignments.arrays)
        self.assumed: list[Formula] = []
        self._params = params
        self._computed = 0
        words = {scope.word(node.func) for node in ast.walk(function) if isinstance(node, ast.Call)}
        self._placed = words.isdisjoint(("stream", "default_stream"))
        self._conditions = 0

    def read(self, block: Sequence[ast.stmt]) -> None:
        for node in block:
            self.scope.reads, self.scope.caveats = [], []
            match node:
                case ast.Pass() | ast.Expr(ast.Constant()):
                    pass
                case ast.Expr(ast.Call() as call):
                    self._word(call)
                case ast.Assign(targets, value):
                    self._compute(node, self._assignments.assign(targets, value, self._at.loops))
                case ast.AnnAssign(target, _, ast.expr() as value):
                    self._compute(node, self._assignments.assign([target], value, self._at.loops))
                case ast.AugAssign():
                    self._compute(node, self._assignments.update(node, self._at.loops))
                case ast.For(orelse=[]):
                    self._loop(node)
                case ast.If():
                    self._branch(node)
                case ast.With():
                    self._with(node)
                case _:
                    advice = _INSTEAD.get(type(node), "write op(...), an assignment, `for`, `if` or `with`")
                    self.scope.fail(node, f"this statement is outside the program language; {advice}")

    @property
    def _at(self) -> Nesting:
        return self.builder.at

    @contextmanager
    def _on(self, stream: Place | None) -> Iterator[None]:
        outer, self._placed = self._placed, True
        with self.builder.inside(stream=stream):
            yield
        self._placed = outer

    def _issue(
        self,
        node: Any,
        name: str,
        kind: Kind,
        accesses: Sequence[Access] = (),
        reduction: str = "",
        **rest: Any,
    ) -> int:
        scope = self.scope
        if not self._placed:
            scope.fail(node, "with streams, put every statement under `with a_stream:` or `with host:`")
        if "body" not in rest:
            rest["body"] = Body("expression", *form_of(node, scope.values), reduction)
        rest.update(column=node.col_offset + 1, text=text_of(node, scope.values))
        touched, rest["caveats"] = (*scope.reads, *accesses), tuple(dict.fromkeys(scope.caveats))
        scope.reads, scope.caveats = [], []
        return self.builder.issue(name, node.lineno, touched, kind=kind, **rest)

    def _tests(self, node: ast.expr, name: str) -> tuple[int, ...]:
        """The tests that decide what comes under a condition or a range, after issuing its reads."""
        if not self.scope.reads:
            return self._at.tests
        return (*self._at.tests, self._issue(node, name, "test"))

    def _word(self, call: ast.Call) -> None:
        scope = self.scope
        scope.refuse_rebound(call.func)
        match word := scope.word(call.func):
            case "op":
                given = arguments(scope, call, ("name", *_MODES), required=1)
                name = given.pop("name")
                if not (isinstance(name, ast.Constant) and isinstance(name.value, str) and name.value):
                    scope.fail(name, 'the name of an op is a quoted text, as in op("load", ...)')
                accesses = [
                    a for key in _MODES if key in given for a in self._accesses(given[key], _MODES[key])
                ]
                self._issue(call, name.value, "op", accesses, body=Body("kernel", name.value))
            case "alloc" | "free":
                cells = arguments(scope, call, ("cells",), required=1)["cells"]
                self._issue(call, word, word, self._accesses(cells, "write"))
            case "record" | "wait" | "synchronize":
                self._order(call, word)
            case "assume":
                fact = scope.condition(arguments(scope, call, ("condition",), required=1)["condition"])
                if self._at.loops or self._conditions or terms.is_opaque(fact):
                    scope.fail(
                        call, "assume states a fact about the parameters alone, outside any loop or `if`"
                    )
                self.assumed.append(fact)
            case _ if word in DECLARING:
                scope.fail(call, f"give this a name, as in `x = {word}(...)`")
            case _:
                name_ = ast.unparse(call.func)
                advice = nearest(name_, WORDS - {name_}) or '; write op("name", reads=[...], writes=[...])'
                scope.fail(call, f"what `{name_}` touches is not known{advice}")

    def _accesses(self, node: ast.expr, mode: Mode) -> list[Access]:
        return self.scope.accesses(node, self.scope.value(node), mode)

    def _order(self, call: ast.Call, word: str) -> None:
        scope = self.scope
        self._outside_parallel(call, word)
        given = arguments(scope, call, ("what",), required=word != "synchronize")
        if word != "synchronize" and self._at.stream is None:
            advice = "put it under `with a_stream:`" + ", or write synchronize(...)" * (word == "wait")
            scope.fail(call, f"the host cannot {word}; {advice}")
        kinds = ("event",) if word == "record" else ("event", "stream")
        place = self._place(given["what"], kinds) if given else None
        if scope.reads:
            scope.fail(call, "the choice of an event cannot depend on data; use `if` on the data instead")
        if marked := place is not None and self.builder.arrays[place.array].kind == "stream":
            with self._on(place):
                self._issue(call, word, "mark")
        kind: Any = "join" if marked else "barrier" if place is None else word.replace("synchronize", "wait")
        with self._on(None if word == "synchronize" else self._at.stream):
            self._issue(call, word, kind, event=None if marked else place)

    def _place(self, node: ast.expr, kinds: tuple[str, ...]) -> Place:
        found, text = self.scope.value(node), ast.unparse(node)
        if isinstance(found, Choice):
            self.scope.fail(node, "choose a stream or an event by index, as in s[i % 2] with s = stream(2)")
        if not isinstance(found, Part) or found.array.kind not in kinds:
            self.scope.fail(node, f"`{text}` is not a declared {' or '.join(kinds)}")
        index = tuple(axis for axis in found.index if not isinstance(axis, Range))
        if len(index) < len(found.array.shape):
            example = f"{found.array.name}[{', '.join('0' * len(found.array.shape))}]"
            self.scope.fail(node, f"`{text}` is an array of {found.array.kind}s; name one, as in {example}")
        if found.array.kind == "stream" and any(map(terms.is_opaque, index)):
            self.scope.fail(
                node, "the choice of a stream cannot depend on data; use `if` on the data instead"
            )
        return Place(found.array.name, index)

    def _outside_parallel(self, node: Any, word: str) -> None:
        if any(loop.parallel for loop in self._at.loops):
            self.scope.fail(
                node, f"`{word}` cannot be inside a parallel loop; move it out, or use range(...)"
            )

    def _with(self, node: ast.With) -> None:
        self._outside_parallel(node, "with")
        if len(node.items) > 1 or node.items[0].optional_vars:
            self.scope.fail(node, "`with` takes one stream, or `host`, and no `as`")
        chosen = node.items[0].context_expr
        if not isinstance(self.scope.names.get(getattr(chosen, "id", "")), Part):
            self.scope.refuse_rebound(chosen)
        stream = None if self.scope.word(chosen) == "host" else self._place(chosen, ("stream",))
        with self._on(stream):
            self.read(node.body)

    def _loop(self, node: ast.For) -> None:
        scope, at, call = self.scope, self._at, node.iter
        scope.refuse_rebound(getattr(call, "func", call))
        parallel = isinstance(call, ast.Call) and scope.word(call.func) == "parallel"
        if not isinstance(call, ast.Call) or not (parallel or scope.builtin(call.func) == "range"):
            scope.fail(call, "a loop runs over range(...) or parallel(...); count down with a negative step")
        if call.keywords or not 1 <= len(call.args) <= 3:
            scope.fail(call, "write (stop), (start, stop) or (start, stop, step)")
        if not isinstance(node.target, ast.Name):
            scope.fail(node.target, "a loop has one variable; nest loops for more")
        name = node.target.id
        taken = {*self._params, *(loop.variable for loop in at.loops)}
        if name in self._assignments.declared or (name != "_" and name in taken):
            scope.fail(node.target, f"`{name}` is already in use here; give this loop another variable")
        if len(at.loops) >= MAX_RANK:
            scope.fail(node, f"loops nest more than {MAX_RANK} deep")
        variable = Var(name)
        while variable.name in taken:  # `_` may name nested loops
            variable = Var(f"{variable.name}{len(at.loops)}")
        limits = [0, *map(scope.integer, call.args[:2])][-2:]
        span = Range(limits[0], limits[1], *scope.stepping(call.args[2] if len(call.args) == 3 else None))
        tests = self._tests(call, "for")
        changed = dict.fromkeys(
            self._assignments.rebound(node),
            Unusable(
                "changes from one iteration to the next; compute it from the loop variable, or use a buffer"
            ),
        )
        scope.names.update({**changed, name: variable})
        time = terms.choose(span.rising, variable, terms.sub(0, variable))
        loop = {"line": node.lineno, "column": node.col_offset + 1, "parallel": parallel}
        with (
            self.builder.inside(tests=tests),
            self.builder.looping(variable.name, span.contains(variable), time, **loop),
        ):
            self.read(node.body)
        scope.names.update(
            dict.fromkeys(changed, Unusable("is set in a loop that has ended; set it again here"))
        )

    def _branch(self, node: ast.If) -> None:
        scope = self.scope
        test = scope.condition(node.test)
        tests, before, after = self._tests(node.test, "if"), scope.names, []
        self._conditions += 1
        for block, holds in ((node.body, test), (node.orelse, terms.negate(test))):
            scope.names = dict(before)
            with self.builder.inside(holds, tests=tests):
                self.read(block)
            after.append(scope.names)
        self._conditions -= 1
        scope.names = {
            name: scope.limited(node, merged(test, after[0].get(name), after[1].get(name)))
            for name in after[0] | after[1]
        }

    def _compute(self, node: ast.stmt, writes: list[Access]) -> None:
        if not writes:
            return
        rereads = [read for read in self.scope.reads if read.array == writes[0].array]
        single = sum(write.mode == "write" for write in writes) == 1
        folds = single and len(rereads) == 1 and rereads[0].cells == writes[0].cells
        reduction = reduction_of(node, self.scope.values) if folds else ""
        self._issue(node, f"S{self._computed}", "op", writes, reduction=reduction)
        self._computed += 1
