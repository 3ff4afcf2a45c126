"""The aliases that a file itself shows, among pointers that would otherwise be assumed distinct."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import combinations

from pycparser import c_ast

from ordain.model.terms import Term
from ordain.readers.c.parse import Node, walk
from ordain.readers.execution.datatypes import ArrayOf, PointerTo, Record, Type
from ordain.readers.execution.memory import Address, Storage


def routes_to_pointers(route: str, type: Type, within: tuple[Type, ...] = ()) -> Iterator[str]:
    """The places that hold a pointer and can be reached from one, as `Outline.redirected` writes them."""
    if isinstance(type, PointerTo):
        yield route
    if isinstance(type, PointerTo | ArrayOf):
        yield from routes_to_pointers(f"{route}[]", type.target, within)
    elif isinstance(type, Record) and type not in within and len(within) < 4:
        inner = [
            r for n, t in type.fields.items() for r in routes_to_pointers(f"{route}.{n}", t, (*within, type))
        ]
        yield from [route, *inner] if inner else ()


def names_memory(initialiser: Node, variables: Collection[str]) -> bool:
    """Whether a constant initialiser may hold an address."""
    return any(
        isinstance(node, c_ast.CompoundLiteral) or (isinstance(node, c_ast.ID) and node.name in variables)
        for node in walk(initialiser)
    )


def shared_memory(
    arguments: Sequence[Storage],
    variables: Sequence[Storage],
    values: Mapping[Storage, Term | Address],
    is_tangled: Callable[[Storage], bool],
) -> Iterator[str]:
    """How a call gives its function two ways to one storage, from what its arguments point to and the
    global variables that the function uses.
    """
    reached = [_reached(storage, values) for storage in arguments]
    for first, second in combinations(reached, 2):
        if shared := [storage for storage in first if storage in second]:
            yield f"two pointers into {shared[0].name}"
    known = {storage for variable in variables for storage in _reached(variable, values)}
    for storages in reached:
        if shared := [storage for storage in storages if storage in known]:
            yield f"a pointer into {shared[0].name}, which it also reaches through a global variable"
        if shared := [storage for storage in storages if storages.count(storage) > 1]:
            yield f"two pointers into {shared[0].name}"
        if shared := [storage for storage in storages if is_tangled(storage)]:
            yield f"{shared[0].name}, whose rows may overlap"


def _reached(start: Storage, values: Mapping[Storage, Term | Address]) -> list[Storage]:
    """The storages that known pointers lead to, each as often as there is a pointer to it."""
    found, followed = list(start.family()), set()
    for storage in found:
        value = values.get(storage)
        if storage not in followed and isinstance(value, Address) and value.storage:
            followed.add(storage)
            found += value.storage.family()
    return found
