"""The body of a program as a flat list of statements."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from ordain.model import terms
from ordain.model.errors import nearest
from ordain.model.files import MAX_RANK
from ordain.model.program import Access, Array, Kind, Loop, Mode, Place, Statement
from ordain.model.terms import Formula, Term, Var
from ordain.readers.python.declarations import DECLARING, arguments, declare
from ordain.readers.python.expressions import WORDS, Expressions, is_term
from ordain.readers.python.forms import form_of, reduction_of, text_of
from ordain.readers.python.values import Data, Items, Part, Range, Temporary, Truth, Unusable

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


@dataclass(frozen=True)
class _Where:
    """What encloses the statement being read."""

    loops: tuple[Loop, ...] = ()
    domain: Formula = True
    time: tuple[Term, ...] = ()
    tests: tuple[int, ...] = ()
    stream: Place | None = None
    placed: bool = False
    conditional: bool = False
    position: list[int] = field(default_factory=lambda: [0])


class Body:
    def __init__(self, scope: Expressions, params: Sequence[str], has_streams: bool) -> None:
        self.scope = scope
        self.arrays: dict[str, Array] = {}
        self.statements: list[Statement] = []
        self.assumed: list[Formula] = []
        self._params = params
        self._declared: dict[str, Part] = {}
        self._assignments = 0
        self._at = _Where(placed=not has_streams)

    def read(self, block: Sequence[ast.stmt]) -> None:
        for node in block:
            self.scope.reads = []
            match node:
                case ast.Pass() | ast.Expr(ast.Constant()):
                    pass
                case ast.Expr(ast.Call() as call):
                    self._word(call)
                case ast.Assign(targets, value):
                    self._assign(node, targets, value)
                case ast.AnnAssign(target, _, ast.expr() as value):
                    self._assign(node, [target], value)
                case ast.AugAssign():
                    self._update(node)
                case ast.For(orelse=[]):
                    self._loop(node)
                case ast.If():
                    self._branch(node)
                case ast.With():
                    self._with(node)
                case _:
                    advice = _INSTEAD.get(type(node), "write op(...), an assignment, `for`, `if` or `with`")
                    self.scope.fail(node, f"this statement is outside the program language; {advice}")

    @contextmanager
    def _inside(self, **changes: Any) -> Iterator[None]:
        outer, self._at = self._at, replace(self._at, **changes)
        yield
        self._at = outer

    def _next_time(self) -> tuple[Term, ...]:
        self._at.position[0] += 1
        return (*self._at.time, self._at.position[0] - 1)

    def _issue(self, node: Any, name: str, kind: Kind, accesses: Sequence[Access] = (), **rest: Any) -> None:
        at, scope = self._at, self.scope
        if not at.placed:
            scope.fail(node, "with streams, put every statement under `with a_stream:` or `with host:`")
        if "form" not in rest:
            rest["form"], rest["operands"] = form_of(node, scope.values)
        rest.update(
            stream=at.stream, tests=at.tests, column=node.col_offset + 1, text=text_of(node, scope.values)
        )
        time, touched = self._next_time(), (*scope.reads, *accesses)
        self.statements.append(Statement(name, node.lineno, at.loops, at.domain, time, touched, kind, **rest))
        scope.reads = []

    def _tests(self, node: ast.expr, name: str) -> tuple[int, ...]:
        """The tests that decide what comes under a condition or a range, after issuing its reads."""
        if not self.scope.reads:
            return self._at.tests
        self._issue(node, name, "test")
        return (*self._at.tests, len(self.statements) - 1)

    def _word(self, call: ast.Call) -> None:
        scope = self.scope
        match word := scope.word(call.func):
            case "op":
                given = arguments(scope, call, ("name", *_MODES), required=1)
                name = given.pop("name")
                if not (isinstance(name, ast.Constant) and isinstance(name.value, str) and name.value):
                    scope.fail(name, 'the name of an op is a quoted text, as in op("load", ...)')
                accesses = [
                    a for key in _MODES if key in given for a in self._accesses(given[key], _MODES[key])
                ]
                self._issue(call, name.value, "op", accesses, form=f"op({name.value!r})")
            case "alloc" | "free":
                cells = arguments(scope, call, ("cells",), required=1)["cells"]
                self._issue(call, word, word, self._accesses(cells, "write"))
            case "record" | "wait" | "synchronize":
                self._order(call, word)
            case "assume":
                fact = scope.condition(arguments(scope, call, ("condition",), required=1)["condition"])
                if self._at.loops or self._at.conditional or terms.is_opaque(fact):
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
        found = self.scope.value(node)
        items = found.values if isinstance(found, Items) else [found]
        nodes = getattr(node, "elts", [node] * len(items))
        parts = (item.cell if isinstance(item, Temporary) and mode == "read" else item for item in items)
        return [
            access for at, part in zip(nodes, parts) for access in self.scope.cells(at, part).accesses(mode)
        ]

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
        if marked := place is not None and self.arrays[place.array].kind == "stream":
            with self._inside(stream=place, placed=True):
                self._issue(call, word, "mark")
        kind: Any = "join" if marked else "barrier" if place is None else word.replace("synchronize", "wait")
        with self._inside(stream=None if word == "synchronize" else self._at.stream, placed=True):
            self._issue(call, word, kind, event=None if marked else place)

    def _place(self, node: ast.expr, kinds: tuple[str, ...]) -> Place:
        found, text = self.scope.value(node), ast.unparse(node)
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
        stream = None if self.scope.word(chosen) == "host" else self._place(chosen, ("stream",))
        with self._inside(stream=stream, placed=True):
            self.read(node.body)

    def _loop(self, node: ast.For) -> None:
        scope, at, call = self.scope, self._at, node.iter
        parallel = isinstance(call, ast.Call) and scope.word(call.func) == "parallel"
        if not isinstance(call, ast.Call) or not (parallel or ast.unparse(call.func) == "range"):
            scope.fail(call, "a loop runs over range(...) or parallel(...); count down with a negative step")
        if call.keywords or not 1 <= len(call.args) <= 3:
            scope.fail(call, "write (stop), (start, stop) or (start, stop, step)")
        if not isinstance(node.target, ast.Name):
            scope.fail(node.target, "a loop has one variable; nest loops for more")
        name = node.target.id
        if name in self._params or name in self._declared or (name != "_" and name in _variables(at.loops)):
            scope.fail(node.target, f"`{name}` is already in use here; give this loop another variable")
        if len(at.loops) >= MAX_RANK:
            scope.fail(node, f"loops nest more than {MAX_RANK} deep")
        variable = Var(name if name not in _variables(at.loops) else f"_{len(at.loops)}")
        limits = [0, *map(scope.integer, call.args[:2])][-2:]
        span = Range(limits[0], limits[1], *scope.stepping(call.args[2] if len(call.args) == 3 else None))
        tests, start = self._tests(call, "for"), self._next_time()
        changed = dict.fromkeys(
            self._rebound(node),
            Unusable(
                "changes from one iteration to the next; compute it from the loop variable, or use a buffer"
            ),
        )
        scope.names.update({**changed, name: variable})
        with self._inside(
            loops=(*at.loops, Loop(variable.name, len(start), node.lineno, node.col_offset + 1, parallel)),
            domain=terms.conj(at.domain, span.contains(variable)),
            time=(*start, terms.choose(span.rising, variable, terms.sub(0, variable))),
            tests=tests,
            position=[0],
        ):
            self.read(node.body)
        scope.names.update(
            dict.fromkeys(changed, Unusable("is set in a loop that has ended; set it again here"))
        )

    def _rebound(self, node: ast.For) -> set[str]:
        updated = {n.target for n in ast.walk(node) if isinstance(n, ast.AugAssign)}
        return {
            n.id
            for n in ast.walk(node)
            if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store) and n.id not in self._declared
            if not (n in updated and isinstance(self.scope.names.get(n.id), Part))
        }

    def _branch(self, node: ast.If) -> None:
        scope = self.scope
        test = scope.condition(node.test)
        tests, before, after = self._tests(node.test, "if"), scope.names, []
        for block, holds in ((node.body, test), (node.orelse, terms.negate(test))):
            scope.names = dict(before)
            with self._inside(domain=terms.conj(self._at.domain, holds), tests=tests, conditional=True):
                self.read(block)
            after.append(scope.names)
        scope.names = {
            name: _merged(test, after[0].get(name), after[1].get(name)) for name in after[0] | after[1]
        }

    def _assign(self, node: ast.stmt, targets: Sequence[ast.expr], value: ast.expr) -> None:
        scope = self.scope
        pairs = [pair for target in targets for pair in self._unpacked(target, value)]
        found: dict[ast.expr, object] = {}
        for target, source in pairs:
            if isinstance(source, ast.Call) and scope.word(source.func) in DECLARING:
                found[source] = found.get(source) or self._declare(target, source)
            elif isinstance(target, ast.Name) and target.id in self._declared:
                scope.fail(
                    target, f"`{target.id}` is declared already; to write to it, use `{target.id}[()] = ...`"
                )
            elif source not in found:
                found[source] = (
                    scope.value(source) if self._is_alias(target, source) else scope.operand(source)
                )
        written = [(t, scope.cells(t, scope.value(t))) for t, _ in pairs if not isinstance(t, ast.Name)]
        for target, source in pairs:
            if isinstance(target, ast.Name):
                scope.names[target.id] = kept = self._kept(target, found[source])
                written += [(target, kept.cell)] if isinstance(kept, Temporary) else []
        if written:
            self._compute(node, [part for _, part in written])
        elif scope.reads:
            scope.fail(
                node, "a name cannot stand for cells chosen by data; load the index first, as `k = idx[i]`"
            )

    def _is_alias(self, target: ast.expr, source: ast.expr) -> bool:
        """Whether `target = source` only names something. One cell of a buffer is loaded instead."""
        if not isinstance(target, ast.Name):
            return False
        reads = list(self.scope.reads)
        found, self.scope.reads = self.scope.value(source), reads
        if not isinstance(found, Part):
            return isinstance(found, Items)
        single = isinstance(source, ast.Subscript) and found.accesses("read")[-1].index is not None
        return found.array.kind in ("stream", "event") or not single

    def _unpacked(self, target: ast.expr, value: ast.expr) -> list[tuple[ast.expr, ast.expr]]:
        if not isinstance(target, ast.Tuple | ast.List):
            return [(target, value)]
        if not isinstance(value, ast.Tuple | ast.List) or len(value.elts) != len(target.elts):
            self.scope.fail(
                target, "give one value for each name on the left, as in `a, b = stream(), stream()`"
            )
        return [pair for sides in zip(target.elts, value.elts) for pair in self._unpacked(*sides)]

    def _declare(self, target: ast.expr, call: ast.Call) -> Part:
        if not isinstance(target, ast.Name) or target.id in self._declared or target.id in self._params:
            self.scope.fail(target, "a declaration needs a name of its own")
        if self._at.loops:
            self.scope.fail(
                call, "a declaration cannot be in a loop; declare an array before it and index that"
            )
        part = declare(self.scope, target.id, call)
        if part.array.role == "default":  # there is one legacy stream, under however many names
            part = next((old for old in self._declared.values() if old.array.role == "default"), part)
        self._declared[target.id], self.arrays[part.array.name] = part, part.array
        return part

    def _kept(self, target: ast.Name, value: object) -> object:
        """What a name holds after an assignment. Loaded data gets a cell, so that its uses depend on it."""
        inner: Any = value.formula if isinstance(value, Truth) else value
        if value != Data(True) and not (is_term(inner) and terms.is_opaque(inner)):
            return value
        name = target.id
        while name in self.arrays:
            name += "'"
        self.arrays[name] = Array(name, (None,) * len(self._at.loops), line=target.lineno)
        cell = Temporary(Part(self.arrays[name], tuple(map(Var, _variables(self._at.loops)))))
        self.scope.values[target] = cell
        return cell

    def _update(self, node: ast.AugAssign) -> None:
        scope = self.scope
        result = scope.arithmetic(node, node.op, node.target, node.value)
        if isinstance(current := scope.values[node.target], Part):
            self._compute(node, [current])
        elif isinstance(node.target, ast.Name):
            scope.names[node.target.id] = kept = self._kept(node.target, result)
            if isinstance(kept, Temporary):
                self._compute(node, [kept.cell])
        else:
            scope.cells(node.target, current)

    def _compute(self, node: ast.stmt, written: list[Part]) -> None:
        writes = [access for part in written for access in part.accesses("write")]
        rereads = [read for read in self.scope.reads if read.array == writes[0].array]
        folds = len(written) == 1 and len(rereads) == 1 and rereads[0].cells == writes[0].cells
        reduction = reduction_of(node, self.scope.values) if folds else ""
        self._issue(node, f"S{self._assignments}", "op", writes, reduction=reduction)
        self._assignments += 1


def _variables(loops: Sequence[Loop]) -> list[str]:
    return [loop.variable for loop in loops]


def _merged(test: Formula, then: Any, otherwise: Any) -> object:
    """What a name holds after an `if`."""
    if isinstance(test, int) or then == otherwise:
        found = otherwise if test is False else then
    elif terms.is_opaque(test):
        return Unusable("is set under a condition on data; keep it in a buffer instead")
    elif is_term(then) and is_term(otherwise):
        found = terms.choose(test, then, otherwise)
    elif isinstance(then, Truth) and isinstance(otherwise, Truth):
        found = Truth(
            terms.disj(terms.conj(test, then.formula), terms.conj(terms.negate(test), otherwise.formula))
        )
    else:
        found = None
    return (
        Unusable("has no one value after this `if`; set it to an integer on every path")
        if found is None
        else found
    )
