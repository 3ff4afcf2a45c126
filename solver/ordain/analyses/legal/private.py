"""Variables that are local to an iteration. The readers give each iteration its own copy of them."""

from __future__ import annotations

import re

from ordain.model.program import Program


def is_python(program: Program) -> bool:
    return bool(re.search(r"(?m)^[ \t]*def \w+\s*\(", program.source))


def private_arrays(program: Program) -> dict[str, tuple[str, int]]:
    """For each array that holds such copies, the variable's name, and how many axes say whose copy it is."""
    python, found = is_python(program), {}
    for array in program.arrays:
        if python and None in array.shape:  # a declared buffer has every extent
            found[array.name] = array.name.rstrip("'"), len(array.shape)
        elif copies := getattr(array, "copies", 0):
            found[array.name] = getattr(array, "variable", array.name), copies
    return found


def private_note(program: Program) -> tuple[str, ...]:
    names = ", ".join(dict.fromkeys(variable for variable, _ in private_arrays(program).values()))
    return (
        f"each iteration keeps its own copy of {names}, also where its statements are moved apart",
    ) * bool(names)
