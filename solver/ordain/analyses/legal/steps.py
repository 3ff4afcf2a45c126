"""The named steps. Each rewrites a nest; none asks whether that is legal."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from ordain.analyses.legal.naming import fork, nested, nested_or_apart, siblings, single, things
from ordain.analyses.legal.nest import Dim, Named, Nest, Path, Row, strength
from ordain.model import terms
from ordain.model.errors import InputError, nearest
from ordain.model.files import MAX_RANK
from ordain.model.linear import tidy
from ordain.model.terms import Term, Var
from ordain.readers.steps import Step, read_amount

_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_MAX_SUBTERMS = 400


def applied(nest: Nest, step: Step) -> Nest:
    if step.name not in _STEPS:
        hint = nearest(step.name, _STEPS) or f"; the steps are {', '.join(_STEPS)}"
        raise InputError(f"there is no step {step.name!r}{hint}")
    rewrite, least, most, usage = _STEPS[step.name]
    try:
        if not least <= len(step.args) <= most:
            raise InputError(f"write it as {usage}")
        return rewrite(nest, *step.args)
    except InputError as error:
        raise InputError(f"{step}: {error.message}") from None


def interchange(nest: Nest, first: str, second: str) -> Nest:
    """for i: for j: S  ->  for j: for i: S"""
    a, b = nested(nest, (first, second))
    return _permuted(nest, sorted((a, b), key=lambda loop: -loop.depth))


def reorder(nest: Nest, *names: str) -> Nest:
    """Nested loops, outermost first: for i: for j: for k  ->  for k: for i: for j.

    Or statements and loops side by side, earliest first: S0; S1  ->  S1; S0.
    """
    chosen = nested_or_apart(nest, names)
    paths = [thing.path for thing in chosen]
    if (depth := fork(paths)) is None:
        if any(len(row.dims) < len(path) for path in paths for row in nest.inside(path)):
            raise InputError("a statement cannot change places with a loop around it")
        return _permuted(nest, chosen)
    slots = [path[depth] for path in paths]
    places, parent = dict(zip(slots, sorted(slots))), paths[0][:depth]
    return nest.moved(
        lambda row: (
            _put(row.positions, depth, places.get(row.positions[depth], row.positions[depth]))
            if row.within(parent)
            else row.positions
        )
    )


def tile(nest: Nest, *args: str) -> Nest:
    """for i: for j: S  ->  for i_tile: for j_tile: for i: for j: S"""
    names, sizes = tile_sizes(args)
    band = sorted(zip(nested(nest, names), sizes), key=lambda pair: pair[0].depth)
    nest, path = _isolated(nest, band[0][0].path, band[-1][0].path)
    top = band[0][0].depth

    def tiled(row: Row) -> Row:
        if len(row.dims) + len(band) > MAX_RANK:
            raise InputError(f"loops nest at most {MAX_RANK} deep")
        tiles: list[Dim] = []
        for loop, size in band:
            dim = row.dims[loop.depth]
            name = dim.name and _unused(f"{dim.name}_tile", [d.name for d in (*row.dims, *tiles)])
            # Iterations a window apart are ordered, and running the tiles in order keeps that.
            tiles.append(
                Dim(name, terms.div(dim.term, size), "" if dim.window else dim.mark, origin=dim.origin)
            )
        positions = row.positions[: top + 1] + (0,) * len(band) + row.positions[top + 1 :]
        return Row(row.number, positions, (*row.dims[:top], *tiles, *row.dims[top:]))

    return nest.changed(path, tiled)


def reverse(nest: Nest, name: str) -> Nest:
    """for i = 0 .. N  ->  for i = N .. 0"""
    loop = single(nest, name)
    return _recounted(nest, loop.path, loop.depth, lambda row, term: terms.sub(0, term))


def skew(nest: Nest, name: str, by: str, factor: str = "1") -> Nest:
    """Iteration i of one loop runs at i + factor * t, where t is that of the other."""
    loop, other = nested(nest, (name, by))
    weight = _integer(factor, "factor")
    return _recounted(
        nest,
        max(loop.path, other.path, key=len),
        loop.depth,
        lambda row, term: terms.add(term, terms.mul(weight, row.dims[other.depth].term)),
    )


def shift(nest: Nest, name: str, amount: str) -> Nest:
    """Iteration i runs at i + amount. In a fused loop, only the part of that name moves."""
    loop, program = single(nest, name), nest.program
    params: dict[str, Term] = {param: dict(program.fixed).get(param, Var(param)) for param in program.params}
    text = _value(amount, "amount", "by")
    delay = int(text) if _INTEGER.fullmatch(text) else read_amount(text, params)
    return _recounted(
        nest,
        loop.path,
        loop.depth,
        lambda row, term: terms.add(term, delay) if row.dims[loop.depth].origin in loop.origins else term,
    )


def fuse(nest: Nest, *names: str) -> Nest:
    """for i: S0; T; for j: S1  ->  for i: (S0; S1); T"""
    paths = [loop.path for loop in siblings(nest, names)]
    depth = len(paths[0]) - 1
    strongest = max((nest.inside(path)[0].dims[depth] for path in paths), key=strength)
    for k, path in enumerate(paths):

        def joined(dim: Dim, k: int = k) -> Dim:
            return dim._replace(mark=strongest.mark, window=strongest.window, origin=(k, *dim.origin))

        nest = _each(nest, path, joined)

    def place(row: Row) -> list[tuple[int, int]]:
        keys = [(0, position) for position in row.positions]
        if row.positions[: depth + 1] in paths:
            keys[depth : depth + 2] = (0, paths[0][depth]), (row.positions[depth], row.positions[depth + 1])
        return keys

    return nest.moved(place)


def distribute(nest: Nest, name: str, *cuts: str) -> Nest:
    """for i: (S0; S1)  ->  for i: S0; for i: S1. With statements named, it cuts only before those."""
    loop = single(nest, name)
    rows, body = nest.inside(loop.path), loop.depth + 1
    starts = {row.positions[body] for row in rows}
    if cuts:
        starts = set()
        for cut in cuts:
            inside = [t.path for t in things(nest, cut) if t.path[:body] == loop.path and t.depth >= body]
            if not inside:
                raise InputError(f"{cut} is not inside {name}")
            starts.update(path[body] for path in inside)
    else:  # a condition on data stays with what it controls
        child = {row.number: row.positions[body] for row in rows}
        for number, position in child.items():
            for test in nest.program.statements[number].tests:
                starts -= set(range(child.get(test, position) + 1, position + 1))
    return _split(nest, loop.path, lambda row: sum(start <= row.positions[body] for start in starts))


def unroll(nest: Nest, name: str, factor: str | None = None) -> Nest:
    """Changes no order; the printed loop asks for it."""
    hint = "unroll" if factor is None else f"unroll {_size(factor, 'factor')}"
    return _each(nest, single(nest, name).path, lambda dim: dim._replace(hint=hint))


def parallel(nest: Nest, name: str) -> Nest:
    """The loop's iterations are no longer ordered."""
    return _marked(nest, single(nest, name).path, "parallel")


def vectorize(nest: Nest, name: str, width: str | None = None) -> Nest:
    """As `parallel`. With a width, the loop is first tiled by that."""
    path = single(nest, name).path
    if width is not None:
        nest, path = tile(nest, f"{name}={_size(width, 'width')}"), (*path, 0)
    return _marked(nest, path, "vectorize")


_ANY = 2 * MAX_RANK
_STEPS: dict[str, tuple[Callable[..., Nest], int, int, str]] = {
    "interchange": (interchange, 2, 2, "interchange(i, j)"),
    "tile": (tile, 1, _ANY, "tile(i=32, j=32)"),
    "reverse": (reverse, 1, 1, "reverse(i)"),
    "skew": (skew, 2, 3, "skew(i, t, 1)"),
    "shift": (shift, 2, 2, "shift(j, 1)"),
    "fuse": (fuse, 2, _ANY, "fuse(i, j)"),
    "distribute": (distribute, 1, _ANY, "distribute(i)"),
    "reorder": (reorder, 2, _ANY, "reorder(k, i, j) or reorder(S1, S0)"),
    "unroll": (unroll, 1, 2, "unroll(i) or unroll(i, 4)"),
    "parallel": (parallel, 1, 1, "parallel(i)"),
    "vectorize": (vectorize, 1, 2, "vectorize(i) or vectorize(i, 8)"),
}


def tile_sizes(args: Sequence[str]) -> tuple[list[str], list[int]]:
    """From `i=32, j=16`, or from `i, j, 32, 16`."""
    words = [word for arg in args for word in arg.split("=")]
    names = [word for word in words if not _INTEGER.fullmatch(word)]
    sizes = [_size(word) for word in words if _INTEGER.fullmatch(word)]
    if len(names) != len(sizes):
        raise InputError("each loop needs one size, an integer, as in tile(i=32, j=32)")
    return names, sizes


def _value(arg: str, *keywords: str) -> str:
    key, equals, value = arg.partition("=")
    return value if equals and key in keywords else arg


def _integer(arg: str, *keywords: str) -> int:
    if not _INTEGER.fullmatch(text := _value(arg, *keywords)):
        raise InputError(f"expected an integer, not {text[:60]!r}")
    return int(text)


def _size(arg: str, *keywords: str) -> int:
    if (size := _integer(arg, *keywords)) < 1:
        raise InputError(f"a size is at least 1, not {size}")
    return size


def _unused(name: str, taken: Sequence[str]) -> str:
    return next(n for n in (name, *(f"{name}{k}" for k in range(2, len(taken) + 3))) if n not in taken)


def _put(values: tuple[Any, ...], index: int, value: Any) -> tuple[Any, ...]:
    return (*values[:index], value, *values[index + 1 :])


def _each(nest: Nest, path: Path, change: Callable[[Dim], Dim]) -> Nest:
    depth = len(path) - 1
    return nest.changed(path, lambda row: row._replace(dims=_put(row.dims, depth, change(row.dims[depth]))))


def _marked(nest: Nest, path: Path, mark: str) -> Nest:
    return _each(nest, path, lambda dim: dim._replace(mark=mark, window=None))


def _recounted(nest: Nest, path: Path, depth: int, count: Callable[[Row, Term], Term]) -> Nest:
    def change(row: Row) -> Row:
        dim = row.dims[depth]
        return row._replace(dims=_put(row.dims, depth, dim._replace(term=_collected(count(row, dim.term)))))

    return nest.changed(path, change)


def _collected(term: Term) -> Term:
    """A sum with its like parts gathered, so that repeated steps do not make it grow."""
    total = tidy(term)
    if next(islice(terms.subterms(total), _MAX_SUBTERMS, None), None) is not None:
        raise InputError(f"a loop's value may have at most {_MAX_SUBTERMS} parts")
    return total


def _split(nest: Nest, path: Path, part: Callable[[Row], int]) -> Nest:
    """The loop as one copy for each part of its statements."""
    depth = len(path) - 1
    return nest.moved(
        lambda row: [
            (position, part(row) if d == depth and row.within(path) else 0)
            for d, position in enumerate(row.positions)
        ]
    )


def _isolated(nest: Nest, outer: Path, inner: Path) -> tuple[Nest, Path]:
    """Distributes the outer loop so that a copy holds the inner one alone, and gives that one's path."""
    members = nest.inside(inner)
    if len(members) == len(nest.inside(outer)):
        return nest, inner
    nest = _split(nest, outer, lambda row: 0 if row.within(inner) else -1 if row.positions < inner else 1)
    return nest, next(row for row in nest.rows if row.number == members[0].number).positions[: len(inner)]


def _permuted(nest: Nest, order: Sequence[Named]) -> Nest:
    """Nested loops put into the depths that they hold between them, in the order given."""
    depths = sorted(loop.depth for loop in order)
    sources = dict(zip(depths, (loop.depth for loop in order)))
    paths = sorted((loop.path for loop in order if sources[loop.depth] != loop.depth), key=len)
    if not paths:
        return nest
    nest, path = _isolated(nest, paths[0], paths[-1])
    return nest.changed(
        path, lambda row: row._replace(dims=tuple(row.dims[sources.get(d, d)] for d in range(len(row.dims))))
    )
