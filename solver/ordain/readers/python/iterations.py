"""What a `for` runs over."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import Any, NamedTuple

from ordain.model import terms
from ordain.model.linear import tidy
from ordain.model.terms import Var
from ordain.readers.python.expressions import Expressions
from ordain.readers.python.values import Items, Part, Range, as_list

_ADVICE = "a loop runs over range(...), parallel(...) or a list, perhaps in reversed(...) or enumerate(...)"


class Iteration(NamedTuple):
    """A loop over a range, or over the first axis of an `array`. With `counter`, it is an `enumerate`."""

    span: Range
    item: str
    parallel: bool = False
    array: Part | None = None
    counter: str = ""

    @property
    def names(self) -> list[str]:
        return list(filter(None, (self.counter, self.item)))

    @property
    def variable(self) -> str:
        return self.counter or f"{self.item}_index" if self.array else self.item

    def bound(self, variable: Var) -> dict[str, object]:
        item = replace(self.array, index=(*self.array.index, variable)) if self.array else variable
        turn = tidy(terms.div(terms.sub(variable, self.span.start), self.span.step))
        return dict(zip(self.names, (turn, item) if self.counter else (item,)))


def iteration(scope: Expressions, node: ast.For) -> Iteration | list[dict[str, object]]:
    """A list that is not an array is unrolled: this gives the names of each turn."""
    over: Any = node.iter
    if isinstance(over, ast.Call) and scope.builtin(over.func) == "zip":
        return _zipped(scope, node, over)
    counts, over = _unwrapped(scope, over, "enumerate")
    backwards, over = _unwrapped(scope, over, "reversed")
    targets = node.target.elts if counts and isinstance(node.target, ast.Tuple) else [node.target]
    if len(targets) != 1 + counts or not all(isinstance(target, ast.Name) for target in targets):
        scope.fail(node.target, "a loop has one variable, or two for enumerate; nest loops for more")
    *counter, item = map(ast.unparse, targets)
    scope.refuse_rebound(getattr(over, "func", over))
    parallel, array = isinstance(over, ast.Call) and scope.word(over.func) == "parallel", None
    if isinstance(over, ast.Call) and (parallel or scope.builtin(over.func) == "range"):
        span = scope.span(over)
    elif isinstance(over, ast.Call):
        scope.fail(over, _ADVICE)
    elif isinstance(whole := scope.value(over), Items):
        values = enumerate(reversed(whole.values) if backwards else whole.values)
        return [{**dict.fromkeys(counter, k), item: value} for k, value in values]
    elif (
        isinstance(whole, Part)
        and _is_iterable(whole)
        and isinstance(axis := whole.axes[len(whole.index)], Range)
    ):
        span, array = axis, whole
    else:
        scope.fail(over, _ADVICE)
    if backwards:
        unit = span.step == 1
        turns = terms.sub(span.stop, span.start) if unit else scope.length(span)
        last = tidy(terms.add(span.start, terms.mul(span.step, terms.sub(turns, 1))))
        span = Range(
            last, terms.sub(span.start, span.step), terms.sub(0, span.step), terms.negate(span.rising)
        )
    return Iteration(span, item, parallel, array, "".join(counter))


def _zipped(scope: Expressions, node: ast.For, call: ast.Call) -> list[dict[str, object]]:
    names = [target.id for target in getattr(node.target, "elts", ()) if isinstance(target, ast.Name)]
    lists = [found.values for arg in call.args if isinstance(found := as_list(scope.value(arg)), Items)]
    if call.keywords or not len(names) == len(lists) == len(call.args) == len(
        getattr(node.target, "elts", ())
    ):
        scope.fail(call, "zip takes lists of constant length, and a name for each")
    return [dict(zip(names, items)) for items in zip(*lists)]


def _is_iterable(part: Part) -> bool:
    """A buffer's cells are data, so only a list of buffers is."""
    rank = part.listed if part.array.kind in ("buffer", "view") else len(part.array.shape)
    return len(part.index) < rank and not any(isinstance(axis, Range) for axis in part.index)


def _unwrapped(scope: Expressions, node: ast.expr, name: str) -> tuple[bool, ast.expr]:
    if (
        isinstance(node, ast.Call)
        and scope.builtin(node.func) == name
        and len(node.args) == 1
        and not node.keywords
    ):
        return True, node.args[0]
    return False, node
