"""What assignments do: they declare arrays, set names and write memory."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from ordain.model import terms
from ordain.model.program import Access, Array, Loop
from ordain.model.terms import Formula, Var
from ordain.readers.python.declarations import declare_all, is_declaration
from ordain.readers.python.expressions import LIST_IS_FIXED, Expressions
from ordain.readers.python.forms import outline
from ordain.readers.python.handing import handed_targets
from ordain.readers.python.names import nodes_of
from ordain.readers.python.values import (
    Choice,
    Data,
    Items,
    Part,
    Temporary,
    Truth,
    Unusable,
    cases_of,
    is_loaded,
    is_term,
    names_cells,
)

_MAX_KEPT = 50  # terms of a loaded value that its name remembers
_MAX_FORM = 100_000


class Assignments:
    """`assign` and `update` give the writes of a statement, and leave its reads in the scope."""

    def __init__(self, scope: Expressions, params: Sequence[str], function: ast.FunctionDef) -> None:
        self.scope = scope
        self.arrays: dict[str, Array] = {}
        self.declared: dict[str, object] = {}
        self._params = params
        self._handed = handed_targets(scope, function)

    def assign(self, targets: Sequence[ast.expr], value: ast.expr, loops: Sequence[Loop]) -> list[Access]:
        scope = self.scope
        pairs = [pair for target in targets for pair in self._unpacked(target, value)]
        found: dict[ast.expr, object] = {}
        for target, source in pairs:
            if is_declaration(scope, source):
                if loops:
                    advice = "declare an array before it and index that"
                    scope.fail(source, f"a declaration cannot be in a loop; {advice}")
                found[source] = found.get(source) or self._declare(target, source)
            elif isinstance(target, ast.Name) and target.id in self.declared:
                advice = f"to write to it, use `{target.id}[()] = ...`"
                scope.fail(target, f"`{target.id}` is declared already; {advice}")
            elif source not in found:
                evaluate = scope.value if self._is_alias(target, source) else scope.operand
                found[source] = self._outlined(source, evaluate(source))
        writes: list[Access] = []
        for target, source in pairs:  # left to right, so a subscript sees the names set before it
            if isinstance(target, ast.Name):
                writes += self._bind(target, found[source], loops, names_cells(scope.values.get(source)))
            else:
                whole = scope.peek(target.value) if isinstance(target, ast.Subscript) else None
                if any(isinstance(p, Part) and len(p.index) < p.listed for _, p in cases_of(whole)):
                    scope.fail(target, LIST_IS_FIXED)
                writes += self._written(target, scope.value(target))
        if scope.reads and not writes:
            scope.fail(targets[0], "a name cannot stand for cells chosen by data; subscript them at each use")
        return writes

    def update(self, node: ast.AugAssign, loops: Sequence[Loop]) -> list[Access]:
        scope, target = self.scope, node.target
        result = scope.arithmetic(node, node.op, target, node.value)
        if not isinstance(target, ast.Name) or names_cells(scope.values[target]):
            return self._written(target, scope.values[target])
        whole = ast.copy_location(ast.BinOp(target, node.op, node.value), node)
        return self._bind(target, self._outlined(whole, result), loops)

    def rebound(self, loop: ast.For) -> set[str]:
        """The names that a loop sets. `row += 1` writes the cells and leaves the name."""
        updated = {n.target for n in nodes_of(loop) if isinstance(n, ast.AugAssign)}
        own = {n.target for n in nodes_of(loop) if isinstance(n, ast.comprehension)}
        return {n.name for n in nodes_of(loop) if isinstance(n, ast.FunctionDef)} | {
            n.id
            for n in nodes_of(loop)
            if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store) and n.id not in self.declared
            if n not in own and not (n in updated and names_cells(self.scope.names.get(n.id)))
        }

    def _written(self, target: ast.expr, found: object) -> list[Access]:
        for _, case in cases_of(found):
            self.scope.cells(target, case)
        return self.scope.accesses(target, found, "write")

    def _is_alias(self, target: ast.expr, source: ast.expr) -> bool:
        """Whether `target = source` only names something. One cell is loaded, unless an op is given it."""
        if not isinstance(target, ast.Name):
            return False
        found = self.scope.peek(source)
        if target in self._handed and names_cells(found):
            return True

        def is_named(value: object) -> bool:
            if not isinstance(value, Part):
                return isinstance(value, Items)
            subscripted = bool(value.index) or _ends_in_unit(source)
            single = subscripted and value.accesses("read")[-1].index is not None
            return value.array.kind not in ("buffer", "view") or not single

        return all(is_named(case) for _, case in cases_of(found))

    def _unpacked(self, target: ast.expr, value: ast.expr) -> list[tuple[ast.expr, ast.expr]]:
        if not isinstance(target, ast.Tuple | ast.List):
            return [(target, value)]
        count, declares = len(target.elts), isinstance(value, ast.Call) and self.scope.word(value.func)
        if not declares and not isinstance(value, ast.Tuple | ast.List):  # as in `N, M = x.shape`
            lists = (case for _, case in cases_of(self.scope.peek(value)))
            if all(isinstance(case, Items) and len(case.values) == count for case in lists):
                items: list[ast.expr] = [
                    ast.Subscript(value, ast.Constant(k), ast.Load()) for k in range(count)
                ]
                value = ast.fix_missing_locations(ast.copy_location(ast.Tuple(items), value))
        if not isinstance(value, ast.Tuple | ast.List) or len(value.elts) != count:
            example = "`a, b = stream(), stream()`"
            self.scope.fail(target, f"give one value for each name on the left, as in {example}")
        return [pair for sides in zip(target.elts, value.elts) for pair in self._unpacked(*sides)]

    def _declare(self, target: ast.expr, source: ast.expr) -> object:
        if not isinstance(target, ast.Name) or target.id in (*self.declared, *self._params):
            self.scope.fail(target, "a declaration needs a name of its own")
        self.declared[target.id] = self._registered(declare_all(self.scope, self._fresh(target.id), source))
        return self.declared[target.id]

    def _fresh(self, name: str) -> str:
        while any(taken.partition("[")[0] == name for taken in self.arrays):
            name += "'"
        return name

    def _registered(self, made: Any) -> object:
        if isinstance(made, Items):
            return Items(tuple(map(self._registered, made.values)))
        if made.array.role == "default":  # there is one legacy stream, under however many names
            made = next((Part(old) for old in self.arrays.values() if old.role == "default"), made)
        self.arrays[made.array.name] = made.array
        return made

    def _outlined(self, node: ast.expr, value: object) -> object:
        if value != Data(False) or (isinstance(node, ast.JoinedStr) and isinstance(value, Data)):
            return value
        form = outline(node, self.scope.values)
        if len(ast.unparse(form[0])) > _MAX_FORM:
            self.scope.fail(node, f"written out, this is over the limit of {_MAX_FORM} characters")
        return Data(False, form)

    def _bind(
        self, target: ast.Name, value: object, loops: Sequence[Loop], copies: bool = False
    ) -> list[Access]:
        """Sets a name. Loaded data is written to a cell of its own, so that its uses depend on it."""
        if isinstance(value, Part | Items | Choice) or not is_loaded(value):
            self.scope.names[target.id] = value
            return []
        name = self._fresh(target.id)
        self.arrays[name] = Array(
            name, (None,) * len(loops), line=target.lineno, local=True, observable=False
        )
        cell = Part(self.arrays[name], tuple(Var(loop.variable) for loop in loops))
        inner: Any = value.formula if isinstance(value, Truth) else value
        known = value if len(list(terms.subterms(inner))) <= _MAX_KEPT else Data(True)
        self.scope.names[target.id] = self.scope.values[target] = Temporary(cell, known, copies)
        return cell.accesses("write")


def merged(test: Formula, then: Any, otherwise: Any) -> object:
    """What a name holds after an `if`."""
    unset = Unusable("is not set on every path through this `if`; give it a value before")
    alike = then is otherwise or (then == otherwise and not isinstance(then, Data | Items))
    if isinstance(test, int) or alike:
        found = otherwise if test is False else then
        return unset if found is None else found
    if terms.is_opaque(test):
        return Unusable("is set under a condition on data; keep it in a buffer instead")
    if is_term(then) and is_term(otherwise):
        return terms.choose(test, then, otherwise)
    if isinstance(then, Truth) and isinstance(otherwise, Truth):
        cases = terms.conj(test, then.formula), terms.conj(terms.negate(test), otherwise.formula)
        return Truth(terms.disj(*cases))
    if any(side is None or isinstance(side, Unusable) for side in (then, otherwise)):
        return unset
    return Choice.between(test, then, otherwise)


def _ends_in_unit(node: ast.expr) -> bool:
    """Whether this is `s[()]`, which has the same value as `s` and loads it."""
    if isinstance(node, ast.IfExp):
        return _ends_in_unit(node.body) or _ends_in_unit(node.orelse)
    return isinstance(node, ast.Subscript) and ast.unparse(node.slice) in ("()", "...")
