"""Evaluating the program language's expressions to terms, conditions and parts of arrays."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import reduce
from typing import Any, NoReturn

from ordain.model import terms
from ordain.model.errors import InputError, Position, nearest
from ordain.model.linear import tidy
from ordain.model.program import Access, Caveat, Mode, Place
from ordain.model.terms import Formula, Op, Opaque, Term, Var
from ordain.readers.python.calls import asks_to_write, taken_for_pure
from ordain.readers.python.integers import COMPARISONS, excess, is_nonzero, negated, operate
from ordain.readers.python.names import DECLARING, Words
from ordain.readers.python.slices import bound, from_end, list_bounds
from ordain.readers.python.values import (
    MAX_ITEMS,
    Choice,
    Data,
    Helper,
    Items,
    Part,
    Range,
    Temporary,
    Truth,
    Unusable,
    as_list,
    cases_of,
    is_loaded,
    is_term,
    unfollowed,
)

LIST_IS_FIXED = "a list cannot be changed; to write to its item, add `[...]`"
_MAX_CASES = 64


class Expressions:
    """Evaluates within `names`, and collects in `reads` the memory that evaluation touches."""

    def __init__(self, file: str, names: Mapping[str, object], words: Words) -> None:
        self.file = file
        self.names = dict(names)
        self.around_comprehension: dict[str, object] | None = None
        self.sizes: set[str] = set()
        self.reads: list[Access] = []
        self.caveats: list[Caveat] = []
        """Those of the slices and calls that have been evaluated since the last statement."""
        self.values: dict[ast.AST, object] = {}
        self._words = words
        self._guard: Formula = True
        self.helpers: dict[str, Helper] = {}
        """The functions around the program. As values they are data, like any other name from there."""
        self.inline: Callable[[ast.Call, Helper], object] = lambda *_: None
        """The integers that a helper computes, or None where it computes something else."""

    def fail(self, node: Any, message: str) -> NoReturn:
        raise InputError(message, Position(self.file, node.lineno, node.col_offset + 1))

    def word(self, node: ast.AST) -> str:
        """The word of the language that a name or a dotted name stands for, or ""."""
        word, rebound = self._words.spelled(node)
        return "" if rebound or self._is_variable(node) else word

    def refuse_rebound(self, node: ast.expr) -> None:
        """Fails where something is used as a word of the language, and has been set to something else."""
        word, line = self._words.spelled(node)
        if word and not self.word(node):
            where = f"at line {line}" if line > 0 else "outside the program" if line else "in this program"
            self.fail(node, f"`{word}` is a word of the language, but is rebound {where}; rename the other")

    def _is_variable(self, node: ast.AST) -> bool:
        while isinstance(node, ast.Attribute):
            node = node.value
        return isinstance(node, ast.Name) and node.id in self.names

    def builtin(self, node: ast.AST) -> str:
        """The name, where it is one that neither the program nor its module has set."""
        return node.id if isinstance(node, ast.Name) and node.id not in self.names else ""

    def helper(self, node: ast.AST) -> Helper | None:
        found = self.names.get(node.id) if isinstance(node, ast.Name) else None
        outer = self.helpers.get(getattr(node, "id", ""))
        return found if isinstance(found, Helper) else outer if outer and outer.value is found else None

    @contextmanager
    def seeing(self, names: Mapping[str, object]) -> Iterator[None]:
        outer, self.names = self.names, dict(names)
        try:
            yield
        finally:
            self.names = outer

    def text(self, node: ast.expr) -> tuple[str, tuple[Term, ...]]:
        """A name, with each integer that varies left in braces; and those integers."""
        if isinstance(node, ast.FormattedValue) and is_term(number := self.peek(node.value)):
            known = self.fixed_integer(node.value)
            if isinstance(number, int) and node.conversion < 0:
                with suppress(ValueError):
                    return format(number, self.text(node.format_spec)[0] if node.format_spec else ""), ()
            return f"{{{terms.show(known)}}}", (known,)
        if isinstance(node, ast.JoinedStr) or (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add)):
            pieces = list(
                map(self.text, node.values if isinstance(node, ast.JoinedStr) else (node.left, node.right))
            )
            return "".join(text for text, _ in pieces), tuple(hole for _, holes in pieces for hole in holes)
        match self.value(node.value if isinstance(node, ast.FormattedValue) else node):
            case Data(form=(ast.Constant(str(text)), holes)) if text:
                return text, holes
        self.fail(node, 'a name is a quoted text, a constant or an f-string, as in op("load", ...)')

    def kind_of(self, node: ast.expr) -> str:
        found = self.peek(node)
        return found.array.kind if isinstance(found, Part) else ""

    def place(self, node: ast.expr, kinds: tuple[str, ...]) -> Place:
        """One member of an array of one of these kinds."""
        found, text = self.value(node), ast.unparse(node)
        if isinstance(found, Choice):
            self.fail(node, f"choose a {' or '.join(kinds)} by index, as in s[i % 2] with s = {kinds[-1]}(2)")
        if not isinstance(found, Part) or found.array.kind not in kinds:
            self.fail(node, f"`{text}` is not a declared {' or '.join(kinds)}")
        index = tuple(axis for axis in found.index if not isinstance(axis, Range))
        if len(index) < len(found.array.shape):
            example = f"{found.array.name}[{', '.join('0' * len(found.array.shape))}]"
            self.fail(node, f"`{text}` is an array of {found.array.kind}s; name one, as in {example}")
        if found.array.kind in ("stream", "actor") and any(map(terms.is_opaque, index)):
            kind = found.array.kind
            self.fail(node, f"the choice of a {kind} cannot depend on data; use `if` on the data instead")
        return Place(found.array.name, index)

    def span(self, call: ast.Call) -> Range:
        """The arguments of `range`."""
        if call.keywords or not 1 <= len(call.args) <= 3:
            self.fail(call, "write (stop), (start, stop) or (start, stop, step)")
        limits = [0, *map(self.integer, call.args[:2])][-2:]
        return Range(limits[0], limits[1], *self.stepping(call.args[2] if len(call.args) == 3 else None))

    def length(self, span: Range) -> Term:
        beyond = terms.sub(
            terms.add(terms.sub(span.stop, span.start), span.step), terms.choose(span.rising, 1, -1)
        )
        count = tidy(terms.div(beyond, span.step))
        return count if self._positive(count) else terms.maximum(0, count)

    def value(self, node: ast.expr) -> object:
        found = self.values[node] = self.limited(node, self._evaluate(node))
        return found

    def limited(self, node: Any, found: object) -> Any:
        if len(cases_of(found)) > _MAX_CASES:
            self.fail(node, f"this has over the limit of {_MAX_CASES} cases")
        inner: Any = found.formula if isinstance(found, Truth) else found
        if limit := is_term(inner) and excess(inner):
            self.fail(node, f"written out, this expression is over the limit of {limit}")
        return found

    def peek(self, node: ast.expr) -> object:
        """A value, without the reads that it takes to get it."""
        reads, caveats = list(self.reads), list(self.caveats)
        found, self.reads, self.caveats = self.value(node), reads, caveats
        return found

    def operand(self, node: ast.expr) -> Any:
        """A value to compute with: a term, a Truth or Data. Naming cells here reads them."""
        return self._loaded(node, self.value(node))

    def _loaded(self, node: ast.expr, found: object) -> Any:
        match found:
            case Temporary(cell, value):
                self._loaded(node, cell)
                return value
            case Part():
                for access in self.accesses(node, found, "read"):
                    self.reads.append(replace(access, cells=terms.conj(self._guard, access.cells)))
                return Data(loaded=True)
            case Items(items):
                return unfollowed([self._loaded(node, item) for item in items])
            case Choice(cases):
                values = []
                for when, case in cases:
                    with self._only_if(when):
                        values.append(self._loaded(node, case))
                if any(isinstance(value, Data) for value in values):
                    return unfollowed([*values, *(when for when, _ in cases)])
                result = self._as_term(node, values[-1])
                for (when, _), value in zip(cases, values[:-1]):
                    result = terms.choose(when, self._as_term(node, value), result)
                return self.limited(node, result)
        return found

    def accesses(self, node: ast.expr, found: object, mode: Mode) -> list[Access]:
        """Those of cells, of a list of them, or of a choice between them."""
        match found:
            case Items(items):
                nodes = getattr(node, "elts", [node] * len(items))
                return [access for pair in zip(nodes, items) for access in self.accesses(*pair, mode)]
            case Choice(cases):
                chosen: list[Access] = []
                for when, case in cases:
                    with self._only_if(when):
                        own = self.accesses(node, case, mode)
                    chosen += (replace(a, cells=terms.conj(when, a.cells), index=None) for a in own)
                return chosen
            case Temporary(copies=True):
                self.fail(node, f"`{ast.unparse(node)}` was loaded from a cell; name the cell itself here")
            case Temporary(cell) if mode == "read":
                return cell.accesses(mode)
        part = self.cells(node, found)
        slices = (axis for axis in part.index if isinstance(axis, Range))
        self.caveats += (
            Caveat(terms.conj(self._guard, when), text) for axis in slices for when, text in axis.caveats
        )
        return part.accesses(mode)

    def integer(self, node: ast.expr) -> Term:
        found = self.operand(node)
        if isinstance(found, Data) and not found.loaded:
            advice = "write it with integers, parameters, loop variables, + - * // %, min and max"
            self.fail(node, f"`{ast.unparse(node)}` is not an integer that Ordain can follow; {advice}")
        return self._as_term(node, found)

    def fixed_integer(self, node: ast.expr) -> Term:
        """An integer that does not depend on data."""
        if terms.is_opaque(found := self.integer(node)):
            self.fail(node, "this cannot depend on data; write it with parameters and constants")
        return found

    def condition(self, node: ast.expr) -> Formula:
        found = self.operand(node)
        if isinstance(found, Data) and not found.loaded:
            advice = "compare integers, or read a buffer to branch on data"
            self.fail(node, f"`{ast.unparse(node)}` is not a condition that Ordain can follow; {advice}")
        return self._as_formula(node, found)

    def cells(self, node: ast.expr, found: object) -> Part:
        if not isinstance(found, Part) or found.array.kind not in ("buffer", "view"):
            self.fail(
                node, f"`{ast.unparse(node)}` is not memory; name a buffer or a part of one, as in x[i, :]"
            )
        return found

    def stepping(self, node: ast.expr | None) -> tuple[Term, Formula]:
        """The step of a range or a slice, and whether it is positive."""
        step = 1 if node is None else self.fixed_integer(node)
        if step == 0:
            self.fail(node, "a step cannot be zero")
        return step, self._positive(step) or (not self._positive(negated(step)) and terms.lt(0, step))

    def _positive(self, term: Term) -> bool:
        if isinstance(term, Op):
            return term.op in ("+", "*", "min", "max") and all(map(self._positive, term.args))
        return term > 0 if isinstance(term, int) else isinstance(term, Var) and term.name in self.sizes

    def _as_term(self, node: ast.expr, found: Any) -> Term:
        if isinstance(found, Truth):
            return terms.choose(found.formula, 1, 0)
        return Opaque(ast.unparse(node), node.lineno) if isinstance(found, Data) else found

    def _as_formula(self, node: ast.expr, found: Any) -> Formula:
        if isinstance(found, Truth):
            return found.formula
        return is_nonzero(self._as_term(node, found), Opaque(ast.unparse(node), node.lineno))

    @contextmanager
    def _only_if(self, formula: Formula) -> Iterator[None]:
        outer, self._guard = self._guard, terms.conj(self._guard, formula)
        yield
        self._guard = outer

    def _evaluate(self, node: ast.expr) -> object:
        match node:
            case ast.Constant(bool() as truth):
                return Truth(truth)
            case ast.Constant(number):
                return number if isinstance(number, int) else Data(False, (node, ()))
            case ast.JoinedStr():
                text, holes = self.text(node)
                return Data(False, (ast.Constant(text), holes))
            case ast.ListComp():
                return self._comprehension(node)
            case ast.Name(name):
                return self._lookup(node, name)
            case ast.Attribute(owner, "shape") if (
                isinstance(part := self.value(owner), Part) and not part.index
            ):
                return Items(part.array.shape)
            case ast.Attribute() if self._is_foreign(node):
                return Data(False)
            case ast.Tuple(items) | ast.List(items):
                return self._list(node, items)
            case ast.Subscript():
                return self._subscript(node, self.value(node.value))
            case ast.UnaryOp(op, argument):
                found = self.operand(argument)
                if isinstance(op, ast.Not) and found != Data(False):
                    return Truth(terms.negate(self._as_formula(argument, found)))
                if isinstance(op, ast.Invert) or isinstance(found, Data):
                    return unfollowed([found])
                term = self._as_term(argument, found)
                return terms.sub(0, term) if isinstance(op, ast.USub) else term
            case ast.BinOp(left, op, right):
                return self.arithmetic(node, op, left, right)
            case ast.Compare():
                return self._compare(node)
            case ast.BoolOp():
                return self._connect(node)
            case ast.IfExp():
                return self._choose(node)
            case ast.Call():
                return self._call(node)
        advice = "use names, subscripts, arithmetic, comparisons and calls of pure functions"
        self.fail(node, f"`{ast.unparse(node)[:60]}` is outside the program language; {advice}")

    def arithmetic(self, node: Any, op: ast.operator, left: ast.expr, right: ast.expr) -> object:
        sides = [as_list(self.value(left)), as_list(self.value(right))]
        if any(isinstance(case, Items) for side in sides for _, case in cases_of(side)):
            return self._concatenated(node, op, *sides)
        found = list(map(self._loaded, (left, right), sides))
        if Data(False) in found:
            return unfollowed(found)
        a, b = map(self._as_term, (left, right), found)
        if isinstance(op, ast.FloorDiv | ast.Mod) and b == 0:
            self.fail(node, "this divides by zero")
        result = operate(type(op), a, b)
        # `x % 1` is 0 for an integer, but data need not be one.
        if result is None or (any(map(is_loaded, found)) and not is_loaded(result)):
            return unfollowed(found)
        return self.limited(node, result)

    def _concatenated(self, node: Any, op: ast.operator, left: object, right: object) -> Items:
        if isinstance(node, ast.AugAssign):
            self.fail(node, "a list cannot be changed in place; write `both = first + second`")
        if not (isinstance(op, ast.Add) and isinstance(left, Items) and isinstance(right, Items)):
            self.fail(node, "the one operator on lists is `+`, between two of them")
        if len(values := left.values + right.values) > MAX_ITEMS:
            self.fail(node, f"this list has over the limit of {MAX_ITEMS} items")
        return Items(values, max(left.depth, right.depth), left.mutable)

    def _list(self, node: ast.expr, items: list[ast.expr]) -> Items:
        values = tuple(map(self.value, items))
        inner = (case for value in values for _, case in cases_of(value) if isinstance(case, Items))
        if (depth := 1 + max((case.depth for case in inner), default=0)) > 2:
            self.fail(node, "lists nest at most two deep; declare an array instead")
        return Items(values, depth, isinstance(node, ast.List))

    def _comprehension(self, node: ast.ListComp) -> Items:
        (loop, *more) = node.generators
        over: Any = loop.iter
        if isinstance(over, ast.Call) and self.builtin(over.func) == "range":
            limits: Any = self.span(over)[:3]
            over = range(*limits)[: MAX_ITEMS + 1] if all(isinstance(n, int) for n in limits) else None
        else:
            over = getattr(as_list(self.value(over)), "values", None)
        if over is None or more or loop.ifs or not isinstance(loop.target, ast.Name) or len(over) > MAX_ITEMS:
            self.fail(
                node,
                f"a comprehension has one plain `for`, over a list or a constant range of up to {MAX_ITEMS}",
            )
        values: list[object] = []
        outer, self.around_comprehension = self.around_comprehension, self.around_comprehension or self.names
        try:
            for item in over:
                with self.seeing({**self.names, loop.target.id: item}):
                    values += self._list(node, [node.elt]).values
        finally:
            self.around_comprehension = outer
        return Items(tuple(values), 1 + any(isinstance(value, Items) for value in values), True)

    def _lookup(self, node: ast.expr, name: str) -> object:
        if word := self.word(node):
            self.fail(node, f"`{word}` is a word of the language, not a value")
        if name not in self.names:
            advice = (
                nearest(name, self.names) or f"; make it a parameter, as in `{name}: size`, or a constant"
            )
            self.fail(node, f"`{name}` is not defined{advice}")
        if isinstance(found := self.names[name], Unusable):
            self.fail(node, f"`{name}` {found.why}")
        if isinstance(found, Helper):
            self.fail(node, f"`{name}` is a function; call it")
        return found

    def _is_foreign(self, node: ast.expr) -> bool:
        """Whether this is a name or a dotted name from outside the program, such as `math.sqrt`."""
        while isinstance(node, ast.Attribute):
            node = node.value
        return isinstance(node, ast.Name) and self.names.get(node.id, Data(False)) == Data(False)

    def _subscript(self, node: ast.Subscript, whole: object) -> object:
        if isinstance(whole, Choice):
            cases = []
            for when, case in whole.cases:
                with self._only_if(when):
                    cases.append((when, self._subscript(node, case)))
            return Choice.of(cases)
        if isinstance(whole, Items):
            if isinstance(node.ctx, ast.Store):
                self.fail(node, LIST_IS_FIXED)
            k = self.integer(node.slice) if not isinstance(node.slice, ast.Slice) else None
            match k:
                case Op("%", (_, int(count))) if 0 < count <= len(whole.values):
                    return Choice.of((terms.eq(k, n), whole.values[n]) for n in range(count))
            if not isinstance(k, int) or not -len(whole.values) <= k < len(whole.values):
                self.fail(node, "a list takes a constant index within it, or a remainder, as in pair[i % 2]")
            return whole.values[k]
        if not isinstance(whole, Part):
            self.fail(node, f"`{ast.unparse(node.value)}` is not an array; declare one with buffer(...)")
        if any(isinstance(axis, Range) for axis in whole.index):
            self.fail(node, "a slice cannot be subscripted again; give every axis in one subscript")
        given = list(node.slice.elts) if isinstance(node.slice, ast.Tuple) else [node.slice]
        extents: Any = whole.array.shape[len(whole.index) :]
        dots = [k for k, axis in enumerate(given) if isinstance(axis, ast.Constant) and axis.value is ...]
        if dots:
            given[dots[0] : dots[0] + 1] = [ast.Slice()] * (len(extents) - len(given) + 1)
        if len(given) > len(extents):
            rank = len(whole.array.shape)
            self.fail(
                node, f"too many subscripts: {whole.array.name} has {rank} ax{'i' if rank == 1 else 'e'}s"
            )
        index = list(whole.index)
        for pair in zip(given, extents):
            index.append((self._list_axis if len(index) < whole.listed else self._axis)(*pair))
        return replace(whole, index=tuple(index))

    def _list_axis(self, node: ast.expr, length: Term) -> Term | Range:
        """As Python subscripts a list."""
        if not isinstance(node, ast.Slice):
            return from_end(self.integer(node), length)
        step, rising = self.stepping(node.step)
        start, stop = (self.integer(given) if given else None for given in (node.lower, node.upper))
        return Range(*list_bounds(start, stop, length, rising), step, rising)

    def _axis(self, node: ast.expr, extent: Term) -> Term | Range:
        if not isinstance(node, ast.Slice):
            return self.integer(node)
        step, rising = self.stepping(node.step)
        limits = [terms.choose(rising, 0, terms.sub(extent, 1)), terms.choose(rising, extent, -1)]
        caveats: list[Caveat] = []
        for k, given in enumerate((node.lower, node.upper)):
            if given:
                limits[k], caveat = bound(given, self.integer(given), extent, rising, self._positive)
                caveats += caveat
        return Range(limits[0], limits[1], step, rising, tuple(caveats))

    def _compare(self, node: ast.Compare) -> object:
        holds: Formula = True
        sides, found = [node.left, *node.comparators], [self.operand(node.left)]
        for k, op in enumerate(node.ops):
            if type(op) not in COMPARISONS:
                self.fail(node, "compare with <, <=, ==, !=, >= or >, and join cases with `or`")
            with self._only_if(holds):
                found.append(self.operand(sides[k + 1]))
            a, b = (self._as_term(sides[n], found[n]) for n in (k, k + 1))
            on_data = any(isinstance(side, Data) or terms.is_opaque(t) for side, t in zip(found[k:], (a, b)))
            link = Opaque(ast.unparse(node), node.lineno) if on_data else COMPARISONS[type(op)](a, b)
            holds = terms.conj(holds, link)
        return Data(False) if Data(False) in found and not unfollowed(found).loaded else Truth(holds)

    def _connect(self, node: ast.BoolOp) -> object:
        both = isinstance(node.op, ast.And)
        found: list[Any] = []
        goes_on: list[Formula] = []
        for side in node.values:
            with self._only_if(terms.conj(*goes_on)):
                found.append(self.operand(side))
            truth = self._as_formula(side, found[-1])
            goes_on.append(truth if both else terms.negate(truth))
        if Data(False) in found:
            return unfollowed(found)
        if all(isinstance(side, Truth) for side in found):
            return Truth(terms.conj(*goes_on) if both else terms.negate(terms.conj(*goes_on)))
        result = self._as_term(node.values[-1], found[-1])
        for k in reversed(range(len(found) - 1)):  # Python gives the operand that settled it
            result = terms.choose(goes_on[k], result, self._as_term(node.values[k], found[k]))
        return result

    def _choose(self, node: ast.IfExp) -> object:
        decider, sides = self.operand(node.test), []
        test = self._as_formula(node.test, decider)
        for side, when in ((node.body, test), (node.orelse, terms.negate(test))):
            with self._only_if(when):
                sides.append(self.value(side))
        if not all(is_term(side) or isinstance(side, Truth | Data) for side in sides):
            return Choice.between(test, *sides)
        if any(isinstance(side, Data) for side in sides) or decider == Data(False):
            return unfollowed([decider, *sides])
        return terms.choose(test, *map(self._as_term, (node.body, node.orelse), sides))

    def _call(self, node: ast.Call) -> object:
        if word := self.word(node.func):
            declares = word in DECLARING
            advice = (
                f"give it a name first, as in `x = {word}(...)`"
                if declares
                else "put it on a line of its own"
            )
            self.fail(node, f"`{word}` cannot be part of an expression; {advice}")
        self.refuse_rebound(node.func)
        if helper := self.helper(node.func):
            if helper.issues:
                self.fail(
                    node,
                    f"`{helper.function.name}` issues work; call it on a line of its own",
                )
            if (result := self.inline(node, helper)) is not None:
                return result
        if not self._is_foreign(node.func):
            if isinstance(node.func, ast.Attribute) and node.func.attr == "value":
                return self._valued(node, node.func.value)
            self.fail(
                node, "only a pure function can be called here, as in f(x[i]); use op(...) for the rest"
            )
        if any(map(asks_to_write, node.keywords)):
            self.fail(node, "a call here only reads its arguments; assign its result, or use op(...)")
        name = "" if node.keywords else self.builtin(node.func)
        match name, node.args:
            case "len", [whole]:
                return self._length(whole)
            case "divmod", [a, b]:
                return Items(tuple(self.arithmetic(node, op, a, b) for op in (ast.FloorDiv(), ast.Mod())))
        given = (*node.args, *(keyword.value for keyword in node.keywords))
        found = list(map(self.operand, given))
        if trust := taken_for_pure(node.func, self.builtin(node.func), {a: self.values[a] for a in given}):
            self.caveats.append(Caveat(self._guard, trust))
        if Data(False) not in found:
            args = [self._as_term(*pair) for pair in zip(node.args, found)]
            if name in ("min", "max") and len(args) > 1:
                return reduce(terms.minimum if name == "min" else terms.maximum, args)
            if name == "abs" and len(args) == 1:
                return terms.maximum(args[0], terms.sub(0, args[0]))
        return unfollowed(found)

    def _valued(self, node: ast.Call, owner: ast.expr) -> object:
        """`x[i].value("tile", i)`: the same cells, with the value that they are read or written as."""
        found = self.value(owner)
        if node.keywords or not node.args:
            self.fail(node, 'write a name and then any integers, as in ring[i % 2].value("tile", i)')
        name, holes = self.text(node.args[0])
        if holes or "[" in name:
            self.fail(
                node.args[0],
                'a value\'s name is a constant with no `[`; its index follows, as in value("tile", i)',
            )
        value = Place(name, tuple(map(self.fixed_integer, node.args[1:])))
        parts = [(when, self.cells(owner, case)) for when, case in cases_of(found)]
        if any(part.value for _, part in parts):
            self.fail(node, f"`{ast.unparse(owner)}` names a value already")
        return Choice.of((when, replace(part, value=value)) for when, part in parts)

    def _length(self, node: ast.expr) -> object:
        match self.value(node):
            case Items(items):
                return len(items)
            case Part(array, index) if array.shape[len(index) :] and all(map(is_term, index)):
                return array.shape[len(index)]
        self.fail(node, "len takes a list, an array or a row of one; write the length of a slice out")
