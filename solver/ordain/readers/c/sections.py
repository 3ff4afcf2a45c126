"""The items of `map` and `reduction` clauses, such as `a[first:length]`, as runs of cells."""

from __future__ import annotations

from ordain.model import terms
from ordain.model.errors import InputError
from ordain.model.terms import Term
from ordain.readers.c.clauses import has_side_effect
from ordain.readers.c.directives import Directive, split
from ordain.readers.c.expressions import Expressions
from ordain.readers.execution import datatypes
from ordain.readers.execution.memory import Value
from ordain.readers.execution.spans import Span, offset


def section_of(expressions: Expressions, directive: Directive, item: str) -> Span | None:
    """The cells from an item's first to its last; None where it is not known which those are."""
    try:
        return _section(expressions, directive, item)
    except InputError:  # such as `([n][m]) a`, which is OpenMP's and not C
        return None


def _section(expressions: Expressions, directive: Directive, item: str) -> Span | None:
    head = item
    ranges: list[list[str]] = []
    while head.endswith("]"):
        start = _opening(head)
        head, ranges = head[:start].rstrip(), [split(head[start + 1 : -1], ":"), *ranges]

    def number(text: str) -> Term:
        if has_side_effect(node := directive.expression(text)):
            expressions.run.gaps.append(
                f"line {expressions.run.line}: OpenMP does not say how often {text} is run"
            )
        return expressions.arithmetic.integer(expressions.evaluate(node))

    first = last = expressions.locate(directive.expression(head))
    through_pointer = bool(ranges) and isinstance(first.type, datatypes.PointerTo)
    pointer = (
        first.address.storage if through_pointer and first.address and not any(first.address.path) else None
    )
    for bounds in ranges:
        low = number(bounds[0] or "0")
        extent = first.type.extent if isinstance(first.type, datatypes.ArrayOf) else None
        if len(bounds) == 1:
            high = low
        elif len(bounds) == 2 and bounds[1]:
            high = terms.add(low, terms.sub(number(bounds[1]), 1))
        elif len(bounds) == 2 and extent is not None:
            high = terms.sub(extent, 1)
        else:
            return None
        first, last = _element(expressions, first, low), _element(expressions, last, high)
    a, b, extents = first.address, last.address, datatypes.split(last.type)[0]
    if not a or not b or not a.storage or a.storage is not b.storage or a.path[:-1] != b.path[:-1]:
        return None
    if not ranges and not any(a.path) and not item.startswith("*"):
        return Span(a.storage)
    cells = offset(((extents, 1),))
    return Span(a.storage, (offset(a.path[-1]), terms.add(offset(b.path[-1]), cells)), a.path[:-1], pointer)


def _element(expressions: Expressions, place: Value, subscript: Term) -> Value:
    return expressions.places.target(expressions.places.step(expressions.places.load(place), subscript))


def _opening(text: str) -> int:
    """Where the bracket that ends a text is opened."""
    depth = 0
    for at in reversed(range(len(text))):
        depth += (text[at] == "]") - (text[at] == "[")
        if depth == 0:
            return at
    return 0
