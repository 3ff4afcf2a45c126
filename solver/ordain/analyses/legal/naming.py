"""Which loops a step's names mean. A name that several loops have will do where only one fits the step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations, islice, pairwise, product

from ordain.analyses.legal.nest import Named, Nest, Path
from ordain.model.errors import InputError

_MAX_READINGS = 10_000


def single(nest: Nest, name: str) -> Named:
    return _one(nest, (name,), [nest.named(name)], lambda paths: True)[0]


def nested(nest: Nest, names: Sequence[str]) -> Sequence[Named]:
    """The loops so named that lie one inside another."""
    problem = "these must be different loops, one inside the other"
    return _one(nest, names, [nest.named(name) for name in names], _is_chain, problem)


def siblings(nest: Nest, names: Sequence[str]) -> list[Named]:
    """The loops so named that lie side by side, earliest first. A name that repeats means the next such."""

    def fits(paths: Sequence[Path]) -> bool:
        in_turn = all(a < b for (x, a), (y, b) in combinations(zip(names, paths), 2) if x == y)
        return in_turn and len({path[:-1] for path in paths}) == 1 and len(set(paths)) == len(paths)

    problem = "these must be different loops in one body; fuse the loops around them first"
    return sorted(_one(nest, names, [nest.named(name) for name in names], fits, problem))


def nested_or_apart(nest: Nest, names: Sequence[str]) -> Sequence[Named]:
    """The loops and statements so named that lie one inside another, or all part at one depth."""
    problem = "these must be loops one inside another, or statements and loops side by side"
    meanings = [things(nest, name) for name in names]
    return _one(nest, names, meanings, lambda paths: _is_chain(paths) or fork(paths) is not None, problem)


def _one(
    nest: Nest,
    names: Sequence[str],
    meanings: Sequence[Sequence[Named]],
    fits: Callable[[Sequence[Path]], bool],
    problem: str = "",
) -> Sequence[Named]:
    """The only reading of some names under which a step makes sense."""
    readings = list(islice(product(*meanings), _MAX_READINGS))
    fitting = [reading for reading in readings if fits([loop.path for loop in reading])]
    if len(readings) < _MAX_READINGS:
        if len(fitting) == 1:
            return fitting[0]
        if not fitting:
            raise InputError(problem)
        readings = fitting
    name, loops = next((n, set(loops)) for n, loops in zip(names, zip(*readings)) if len(set(loops)) > 1)
    variable = name.rpartition(".")[2]
    choices = []
    for loop in sorted(loops):
        rows = [r for r in nest.inside(loop.path) if variable in (d.name for d in r.dims[loop.depth :][:1])]
        owner = nest.program.tuple_names[(rows or nest.inside(loop.path))[0].number]
        choices.append(f"{owner}.{variable}" if rows else owner)
    raise InputError(f"{name} is ambiguous; write {' or '.join(choices)}")


def things(nest: Nest, name: str) -> list[Named]:
    """The statements of a name, or else the loops."""
    return [Named(row.positions, frozenset()) for row in nest.statements(name)] or nest.named(name)


def _is_chain(paths: Sequence[Path]) -> bool:
    return all(len(a) < len(b) and b[: len(a)] == a for a, b in pairwise(sorted(paths, key=len)))


def fork(paths: Sequence[Path]) -> int | None:
    """The depth at which the paths part, if they all part there."""
    for depth, column in enumerate(zip(*paths)):
        if len(set(column)) > 1:
            return depth if len(set(column)) == len(paths) else None
    return None
