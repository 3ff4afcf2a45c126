"""The least shift that makes a fusion legal, and the least skew that makes a tiling or an interchange so."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import combinations_with_replacement, count, islice

from ordain.analyses.legal.naming import nested, siblings
from ordain.analyses.legal.nest import Nest
from ordain.analyses.legal.steps import applied, tile_sizes
from ordain.model import terms
from ordain.model.errors import InputError
from ordain.model.terms import Var
from ordain.readers.steps import Step

_MAX_SHIFT = 2**20
_MAX_SKEWS = 100

Legal = Callable[[Nest], bool]


def repaired(nest: Nest, steps: Sequence[Step], legal: Legal) -> list[Step] | None:
    """The steps with shifts and skews put before those that need them, if the whole is then legal."""
    result: list[Step] = []
    try:
        for step in steps:
            extra: list[Step] = []
            if step.name in _REMEDIES and not legal(applied(nest, step)):
                extra = _REMEDIES[step.name](nest, step, legal) or []
            result += (*extra, step)
            nest = _after(nest, (*extra, step))
    except InputError:  # the added steps have made a loop's value too large
        return None
    return result if len(result) > len(steps) and legal(nest) else None


def _after(nest: Nest, steps: Sequence[Step]) -> Nest:
    return reduce(applied, steps, nest)


def _shifts(nest: Nest, step: Step, legal: Legal) -> list[Step] | None:
    parts = [nest.names(loop.path) for loop in siblings(nest, step.args)]
    found: list[Step] = []
    for k in range(1, len(parts)):
        fusion = Step("fuse", tuple(names[0] for names in parts[: k + 1]))
        shifts = _least_shift(_after(nest, found), parts[k], fusion, legal)
        if shifts is None:
            return None
        found += shifts
    return found


def _least_shift(nest: Nest, names: Sequence[str], fusion: Step, legal: Legal) -> list[Step] | None:
    """Dependences run from the earlier loops to the later, so a longer delay of that never breaks more
    of them, and bisection finds the least. Where no constant will do, a parameter is added to it."""
    free = [Var(name) for name in nest.program.params if name not in dict(nest.program.fixed)]
    # A delay by a loop's own length is tried last, as it leaves next to nothing fused.
    bounds = set().union(*(terms.variables(statement.domain) for statement in nest.program.statements))
    bases: list[terms.Term] = [0, *sorted(free, key=lambda param: param.name in bounds)]
    for base in bases:

        def shifts(offset: int, base: terms.Term = base) -> list[Step]:
            amount = terms.add(base, offset) if offset >= 0 else terms.sub(base, -offset)
            return [Step("shift", (name, terms.show(amount))) for name in names if amount != 0]

        def works(offset: int) -> bool:
            return legal(_after(nest, (*shifts(offset), fusion)))

        offsets = range(-_MAX_SHIFT if base else 0, _MAX_SHIFT + 1)
        if works(offsets[-1]):
            return shifts(offsets[bisect_left(offsets, True, key=works)])
    return None


def _skews(nest: Nest, step: Step, legal: Legal) -> list[Step] | None:
    """From the outside in, skews each loop by those around it, with the least sum of factors."""
    names, sizes = tile_sizes(step.args) if step.name == "tile" else (list(step.args), [1, 1])
    band = sorted(zip(nested(nest, names), sizes), key=lambda pair: pair[0].depth)
    names = [nest.names(loop.path)[0] for loop, _ in band]
    tiles = [f"{name}={size}" for name, (_, size) in zip(names, band)]
    found: list[Step] = []
    for k in range(1, len(band)):
        part = Step("tile", tuple(tiles[: k + 1])) if step.name == "tile" else step
        for factors in islice(_by_sum(names[:k]), _MAX_SKEWS):
            skews = [Step("skew", (names[k], outer, str(factor))) for outer, factor in factors.items()]
            if legal(_after(nest, (*found, *skews, part))):
                found += skews
                break
        else:
            return None
    return found


def _by_sum(names: Sequence[str]) -> Iterator[Counter[str]]:
    for total in count():
        yield from map(Counter, combinations_with_replacement(names, total))


_REMEDIES = {"fuse": _shifts, "tile": _skews, "interchange": _skews}
