"""The body of a program as a flat list of statements."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ordain.model import terms
from ordain.model.errors import InputError, nearest
from ordain.model.files import MAX_RANK
from ordain.model.program import Access, Body, Call, Kind, Mode, Place, Statement
from ordain.model.program_builder import Nesting, ProgramBuilder
from ordain.model.sync import Sync
from ordain.model.terms import Formula, Var
from ordain.readers.python.actors import SyncReader
from ordain.readers.python.assignments import Assignments, merged
from ordain.readers.python.calls import is_array, parts_of
from ordain.readers.python.carrying import Carrier, Turns
from ordain.readers.python.declarations import arguments
from ordain.readers.python.expressions import Expressions
from ordain.readers.python.forms import form_of, reduction_of, text_of
from ordain.readers.python.helpers import MAX_DEPTH, frame_of, words_in
from ordain.readers.python.iterations import iteration
from ordain.readers.python.names import DECLARING, WORDS, nodes_of
from ordain.readers.python.stores import outcome_of, stores_of
from ordain.readers.python.values import (
    Helper,
    Items,
    Part,
    Temporary,
    Truth,
    Unusable,
    is_term,
)

_MODES: Mapping[str, Mode] = {"reads": "read", "writes": "write", "atomics": "atomic"}
_CARRIED = Unusable(
    "changes from one iteration to the next; compute it from the loop variable, or use a buffer"
)
_INSTEAD = {
    ast.While: "write a `for` loop over range(...)",
    ast.Break: "put the bound in range(...)",
    ast.Continue: "put the rest of the body under an `if`",
    ast.Return: "put the rest under an `if`; only a function's last line can return",
    ast.Assert: "write assume(...) for a fact about the parameters",
    ast.Nonlocal: "pass the value to the function, and return the new one",
    ast.Delete: "write free(...)",
}


class Statements:
    def __init__(
        self,
        scope: Expressions,
        params: Sequence[str],
        function: ast.FunctionDef,
        surroundings: Mapping[str, object],
    ) -> None:
        self.scope = scope
        self._assignments = Assignments(scope, params, function)
        self.builder = ProgramBuilder(self._assignments.arrays)
        self.assumed: list[Formula] = []
        self._params = params
        self._computed = 0
        self._surroundings = surroundings
        self._program_names: dict[str, object] | None = None
        """While a helper is being read: the program's own names, which one inside it can see."""
        scope.inline = self._computed_by
        words = set(words_in(scope, function))
        self._actors = "actor" in words
        self._placed = words.isdisjoint(("stream", "default_stream", "actor"))
        self._conditions = 0
        self._carrier = Carrier(scope, self._trial)

    def read(self, block: Sequence[ast.stmt]) -> None:
        for node in block:
            self.scope.reads, self.scope.caveats = [], []
            match node:
                case ast.Pass() | ast.Expr(ast.Constant()):
                    pass
                case ast.Expr(ast.Call() as call):
                    self._word(call)
                case ast.FunctionDef(name) if name not in self._assignments.declared and not self._at.calls:
                    issues = any(words_in(self.scope, node))
                    self.scope.names[name] = Helper(node, issues, dict(self.scope.names))
                case ast.Assign(targets, ast.Call() as call) if (
                    helper := self.scope.helper(call.func)
                ) and helper.issues:
                    self._compute(
                        node, self._assignments.assign(targets, self._result_of(call, helper), self._at.loops)
                    )
                case ast.Assign(targets, value):
                    self._compute(node, self._assignments.assign(targets, value, self._at.loops))
                case ast.AnnAssign(target, _, ast.expr() as value):
                    self._compute(node, self._assignments.assign([target], value, self._at.loops))
                case ast.AugAssign():
                    before = self.scope.names.get(getattr(node.target, "id", ""))
                    self._compute(node, self._assignments.update(node, self._at.loops), before)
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
            if self._actors:
                scope.fail(node, "with actors, put every statement under `with an_actor:`")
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
        return (
            *self._at.tests,
            self._issue(node, name, "test", outcome=outcome_of(node, self.scope) if name == "if" else None),
        )

    def _word(self, call: ast.Call) -> None:
        scope = self.scope
        scope.refuse_rebound(call.func)
        word, reader = scope.word(call.func), SyncReader(scope)
        if self._actors and word in ("alloc", "free", "record", "synchronize"):
            scope.fail(call, f"`{word}` cannot be used in a program with actors")
        match word:
            case "arrive" | "commit" | "wait" if self._actors:
                self._synchronise(call, word, reader, getattr(reader, word)(call))
            case "send" | "recv" | "collective":
                sync, accesses = reader.call(call, word)
                self._synchronise(call, sync.values[0], reader, sync, accesses)
            case "arrive" | "commit":
                scope.fail(call, f"`{word}` is for programs with actors")
            case "" if helper := scope.helper(call.func):
                self._inlined(call, helper)
            case "op":
                keys = ("name", *_MODES, *("group", "signals", "nbytes") * self._actors)
                given = arguments(scope, call, keys, required=1)
                name, holes = scope.text(given["name"])
                accesses = [
                    a for key in _MODES if key in given for a in self._accesses(given[key], _MODES[key])
                ]
                if asynchronous := reader.of_op(call, given):
                    self._synchronise(call, name, reader, asynchronous, accesses)
                else:
                    self._issue(call, name, "op", accesses, body=Body("kernel", name, holes))
            case "alloc" | "free":
                given = arguments(
                    scope, call, ("cells", "pool", *["recorded"] * (word == "free")), required=1
                )
                if any(part.value for part in parts_of([scope.peek(given["cells"])])):
                    scope.fail(
                        given["cells"], f"`{word}` leaves no value in its cells; leave .value(...) out"
                    )
                if len(given) > 1:
                    self._pooled(call, word, given)
                else:
                    self._issue(call, word, word, self._accesses(given["cells"], "write"))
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

    def _pooled(self, call: ast.Call, word: str, given: Mapping[str, ast.expr]) -> None:
        scope = self.scope
        self._outside_parallel(call, word)
        if "pool" not in given:
            scope.fail(call, "`recorded` defers the reuse of a pool's memory; give pool= too")
        if not isinstance(recorded := given.get("recorded", ast.List([])), ast.List | ast.Tuple):
            scope.fail(recorded, "write the streams out, as in recorded=[side]")
        for place in [scope.place(node, ("stream",)) for node in recorded.elts]:
            with self._on(place):
                self._issue(call, "record_stream", "hold")
        pool = scope.place(given["pool"], ("stream",))
        cells = [replace(access, mode="index") for access in self._accesses(given["cells"], "write")]
        if scope.reads:
            scope.fail(call, "what a pool gives or takes cannot depend on data; use `if` on the data instead")
        with self._on(None):
            kind: Kind = "acquire" if word == "alloc" else "release"
            self._issue(call, word, kind, [*cells, Access.at("index", pool.array, pool.index)])

    def _synchronise(
        self,
        call: ast.Call,
        name: str,
        reader: SyncReader,
        sync: Sync[Place],
        accesses: Sequence[Access] = (),
    ) -> None:
        if terms.is_opaque(self._at.domain):
            self.scope.fail(
                call, "synchronisation cannot stand under a condition or a range that depends on data"
            )
        if not self._actors:
            self.scope.fail(call, "this is for programs with actors")
        self._issue(call, name, "op", (*accesses, *reader.indexes), body=Body("kernel", name), sync=sync)

    def _inlined(self, call: ast.Call, helper: Helper) -> object:
        """Reads a function's body in place, and gives what it returns."""
        scope, calls, assignments = self.scope, self._at.calls, self._assignments
        if len(calls) >= MAX_DEPTH or any(each.function == helper.function.name for each in calls):
            scope.fail(
                call, f"`{helper.function.name}` calls itself, or calls nest more than {MAX_DEPTH} deep"
            )
        outer, declared = self._program_names, assignments.declared
        program = scope.around_comprehension or scope.names if outer is None else outer
        frame = frame_of(scope, call, helper, self._surroundings if helper.defined_with is None else program)
        if scope.reads:
            scope.fail(call, "the arguments of a function cannot be chosen by data; subscript them inside it")
        self._program_names = program
        assignments.declared = {
            k: v for k, v in declared.items() if helper.defined_with is not None and k not in frame.own
        }
        try:
            with (
                scope.seeing(frame.names),
                self.builder.inside(calls=(*calls, Call(helper.function.name, call.lineno))),
            ):
                self.read(frame.body)
                result = frame.result and scope.value(frame.result)
                if scope.reads:
                    scope.fail(frame.result, "a function cannot return data; have it write to a buffer")
                return result
        finally:
            self._program_names, assignments.declared = outer, declared

    def _result_of(self, call: ast.Call, helper: Helper) -> ast.expr:
        """A name for what a call returns."""
        if (result := self._inlined(call, helper)) is None:
            self.scope.fail(call, f"`{helper.function.name}` returns nothing")
        self.scope.names[name := f"{helper.function.name}()"] = result
        return ast.copy_location(ast.Name(name, ast.Load()), call)

    def _computed_by(self, call: ast.Call, helper: Helper) -> object:
        """The integers that a function gives for integers. Any other is taken for a pure function of data."""
        scope = self.scope
        reads, caveats, arrays = scope.reads, scope.caveats, set(self._assignments.arrays)
        name, inner, result = helper.function.name, helper.defined_with is not None, None
        with self._trial() as issued:
            try:
                scope.reads, scope.caveats, self._placed = [], [], True
                result = self._inlined(call, helper)
            except InputError:
                if inner:
                    raise
            finally:
                scope.reads, scope.caveats = reads, caveats
        written = [a.array for s in issued for a in s.accesses if a.mode == "write" and a.array in arrays]
        if written or (inner and issued):
            does = f"writes `{written[0]}`" if written else "loads data"
            scope.fail(call, f"`{name}` {does}, so it cannot be part of an expression")
        if result is None:
            return None
        given = {
            arg: scope.peek(arg)
            for arg in (*call.args, *(k.value for k in call.keywords))
            if not isinstance(arg, ast.Starred)
        }
        values = result.values if isinstance(result, Items) else [result]
        integers = all(is_term(v) or isinstance(v, Truth) for v in values)
        data = [arg for arg, value in given.items() if isinstance(value, Temporary) or any(parts_of([value]))]
        if not inner:
            return result if integers and not issued and not data else None
        for arg in data if integers else ():
            if not any(map(is_array, parts_of([given[arg]]))):
                scope.operand(arg)
        return result

    @contextmanager
    def _trial(self) -> Iterator[list[Statement]]:
        """The enclosed reading leaves nothing in the program. Gives the statements that it makes."""
        state, arrays, assumed = dict(vars(self)), self._assignments.arrays, list(self.assumed)
        self._assignments.arrays = dict(arrays)
        self.builder = ProgramBuilder(self._assignments.arrays, at=self._at)
        try:
            yield self.builder.statements
        finally:
            vars(self).update(state, assumed=assumed)
            self._assignments.arrays = arrays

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
        place = scope.place(given["what"], kinds) if given else None
        if scope.reads:
            scope.fail(call, "the choice of an event cannot depend on data; use `if` on the data instead")
        if marked := place is not None and self.builder.arrays[place.array].kind == "stream":
            with self._on(place):
                self._issue(call, word, "mark")
        kind: Any = "join" if marked else "barrier" if place is None else word.replace("synchronize", "wait")
        with self._on(None if word == "synchronize" else self._at.stream):
            self._issue(call, word, kind, event=None if marked else place)

    def _outside_parallel(self, node: Any, word: str) -> None:
        if any(loop.parallel for loop in self._at.loops):
            self.scope.fail(
                node, f"`{word}` cannot be inside a parallel loop; move it out, or use range(...)"
            )

    def _with(self, node: ast.With) -> None:
        scope = self.scope
        self._outside_parallel(node, "with")
        if len(node.items) > 1 or node.items[0].optional_vars:
            self.scope.fail(node, "`with` takes one stream, or `host`, and no `as`")
        chosen = node.items[0].context_expr
        if not isinstance(self.scope.names.get(getattr(chosen, "id", "")), Part):
            self.scope.refuse_rebound(chosen)
        if self._actors:
            if self._at.actor or scope.word(chosen) == "host":
                scope.fail(node, "actors do not nest, and a program with actors has no streams or host")
            with self.builder.inside(actor=scope.place(chosen, ("actor",))), self._on(None):
                if terms.is_opaque(self._at.domain):
                    scope.fail(node, "an actor cannot be entered under a condition on data")
                self.read(node.body)
            return
        stream = None if self.scope.word(chosen) == "host" else scope.place(chosen, ("stream",))
        with self._on(stream):
            self.read(node.body)

    def _loop(self, node: ast.For) -> None:
        scope, at = self.scope, self._at
        over = iteration(scope, node)
        if isinstance(over, list):
            for names in over:
                scope.names.update(names)
                self.read(node.body)
            return
        if over.parallel and self._actors:
            scope.fail(node, "a program with actors has no parallel loops; use range(...)")
        taken = {*self._params, *(loop.variable for loop in at.loops)}
        for name in over.names:
            if name in self._assignments.declared or (name != "_" and name in taken and not at.calls):
                scope.fail(node.target, f"`{name}` is already in use here; give this loop another variable")
        if len(at.loops) >= MAX_RANK:
            scope.fail(node, f"loops nest more than {MAX_RANK} deep")
        variable = Var(over.variable)
        while variable.name in taken:  # `_` may name nested loops, and a helper's loop any
            variable = Var(f"{variable.name}{len(at.loops)}")
        tests, changed = self._tests(node.iter, "for"), self._assignments.rebound(node)
        before = dict(scope.names) | dict.fromkeys(changed, _CARRIED)

        def body(carried: Mapping[str, object]) -> None:
            scope.names = {**before, **carried, **over.bound(variable)}
            time = terms.choose(over.span.rising, variable, terms.sub(0, variable))
            loop = {"line": node.lineno, "column": node.col_offset + 1, "parallel": over.parallel}
            with (
                self.builder.inside(tests=tests, branches=at.branches if tests == at.tests else ()),
                self.builder.looping(variable.name, over.span.contains(variable), time, **loop),
            ):
                self.read(node.body)

        used = {n.id for n in nodes_of(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
        used |= {ast.unparse(n.target) for n in nodes_of(node) if isinstance(n, ast.AugAssign)}
        sizes = (terms.le(1, Var(name)) for name in sorted(scope.sizes))
        turns = Turns(over.span, variable, len(at.loops), terms.conj(*sizes, *self.assumed, at.domain), body)
        carried = self._carrier.carried(
            [] if over.parallel else sorted(changed & used - set(over.names)), turns
        )
        body(carried.after(turns.current))
        last = carried.after(scope.length(over.span)) if carried.forms or carried.rotation else {}
        scope.names.update(
            dict.fromkeys(changed, Unusable("is set in a loop that has ended; set it again here")), **last
        )

    def _branch(self, node: ast.If) -> None:
        scope = self.scope
        test = scope.condition(node.test)
        tests, before, after = self._tests(node.test, "if"), scope.names, []
        self._conditions += 1
        at = self._at
        for block, side, holds in ((node.body, True, test), (node.orelse, False, terms.negate(test))):
            scope.names, branches = dict(before), at.branches
            if terms.is_opaque(test):
                followed = tests != at.tests and (at.branches or not terms.is_opaque(at.domain))
                branches = (*at.branches, (tests[-1], side)) if followed else ()
            with self.builder.inside(holds, tests=tests, branches=branches):
                self.read(block)
            after.append(scope.names)
        self._conditions -= 1
        scope.names = {
            name: scope.limited(node, merged(test, after[0].get(name), after[1].get(name)))
            for name in after[0] | after[1]
        }

    def _compute(self, node: ast.stmt, writes: list[Access], before: object = None) -> None:
        if not writes:
            return
        rereads = [read for read in self.scope.reads if read.array == writes[0].array]
        single = sum(write.mode == "write" for write in writes) == 1
        folds = single and len(rereads) == 1 and rereads[0].cells == writes[0].cells
        reduction = reduction_of(node, self.scope.values) if folds else ""
        self._issue(
            node,
            f"S{self._computed}",
            "op",
            writes,
            reduction=reduction,
            stores=stores_of(node, self.scope, writes, before),
        )
        self._computed += 1
