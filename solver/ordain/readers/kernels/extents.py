"""Which offsets are a tensor's."""

from __future__ import annotations

from collections.abc import Mapping

from ordain.engines.smt.purifying import Purifier
from ordain.model import terms
from ordain.model.launch import Descriptor, Launch, Pointer, Tensor
from ordain.model.linear import simplified
from ordain.model.terms import Formula, Term, conj, le, lt


def named(launch: Launch, number: int) -> Pointer | Descriptor:
    argument = launch.arguments[number]
    assert isinstance(argument, Pointer | Descriptor), argument
    return argument


def value(term: Term, point: Mapping[str, int]) -> int:
    number = terms.substitute(term, point)
    assert isinstance(number, int), number
    return number


def span(tensor: Tensor) -> Term:
    """The elements from a tensor's first to its last."""
    if 0 in tensor.sizes:
        return 0
    return simplified(terms.dot([terms.sub(size, 1) for size in tensor.sizes], tensor.strides, 1))


def axes(tensor: Tensor, run: Mapping[str, int]) -> list[tuple[Term, Term]]:
    """Sizes with their strides, outermost first. Axes with no gap between them are one."""
    kept = [(size, stride) for size, stride in zip(tensor.sizes, tensor.strides) if size != 1 and stride != 0]
    merged: list[tuple[Term, Term]] = [(1, 1)]
    for size, stride in sorted(kept, key=lambda axis: (value(axis[1], run), value(axis[0], run))):
        if not Purifier(run).polynomial(terms.sub(terms.mul(*merged[-1]), stride)):
            merged[-1] = (terms.mul(size, merged[-1][0]), merged[-1][1])
        else:
            merged.append((size, stride))
    return merged[::-1]


def within_span(tensor: Tensor, offset: Term, width: int) -> Formula:
    return conj(le(0, offset), le(terms.add(offset, width), terms.mul(tensor.item_size, span(tensor))))


def between_gaps(tensor: Tensor, offset: Term, width: int, run: Mapping[str, int]) -> tuple[Formula, Formula]:
    """What shows that an offset within the span is an element's, and where nothing else can be one.

    Dividing by each stride in turn gives an index. If that is in range, it has this offset. If each axis lies
    within one step of the next, no other index has.
    """
    *outer, (length, _) = axes(tensor, run)
    if not outer:
        return True, True
    digits, nested, rest = [], [], offset
    for size, stride in outer:
        step = terms.mul(tensor.item_size, stride)
        digits.append(conj(le(1, stride), lt(terms.div(rest, step), size)))
        rest = terms.mod(rest, step)
    reach = length
    for size, stride in reversed(outer):
        nested.append(le(reach, stride))
        reach = terms.add(reach, terms.mul(terms.sub(size, 1), stride))
    return conj(*digits, le(terms.add(rest, width), terms.mul(tensor.item_size, length))), conj(*nested)
