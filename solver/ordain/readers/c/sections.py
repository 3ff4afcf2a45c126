"""The items of `map` and `reduction` clauses, such as `a[first:length]`, as runs of cells."""

from __future__ import annotations

from ordain.model import terms
from ordain.model.terms import Term
from ordain.readers.c import datatypes
from ordain.readers.c.directives import Directive, split
from ordain.readers.c.expressions import Expressions
from ordain.readers.c.memory import Value
from ordain.readers.c.spans import Span, offset


def section_of(run: Expressions, directive: Directive, item: str) -> Span | None:
    """The cells from an item's first to its last; None where it is not known which those are."""
    head = item
    ranges: list[list[str]] = []
    while head.endswith("]"):
        start = _opening(head)
        head, ranges = head[:start].rstrip(), [split(head[start + 1 : -1], ":"), *ranges]

    def number(text: str) -> Term:
        return run.integer(run.evaluate(directive.expression(text)))

    first = last = run.locate(directive.expression(head))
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
        first, last = _element(run, first, low), _element(run, last, high)
    a, b, extents = first.address, last.address, datatypes.split(last.type)[0]
    if not a or not b or not a.storage or a.storage is not b.storage or a.path[:-1] != b.path[:-1]:
        return None
    if not ranges and not any(a.path) and not item.startswith("*"):
        return Span(a.storage)
    cells = offset(((extents, 1),))
    return Span(a.storage, (offset(a.path[-1]), terms.add(offset(b.path[-1]), cells)), a.path[:-1])


def _element(run: Expressions, place: Value, subscript: Term) -> Value:
    return run.target(run.step(run.load(place), subscript))


def _opening(text: str) -> int:
    """Where the bracket that ends a text is opened."""
    depth = 0
    for at in reversed(range(len(text))):
        depth += (text[at] == "]") - (text[at] == "[")
        if depth == 0:
            return at
    return 0
