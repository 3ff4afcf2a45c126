"""The scheme that gives statements, buffers and parameters their names in isl notation."""

from __future__ import annotations

import re
from collections.abc import Sequence

# isl reads these in any case as words of its own.
_KEYWORDS = frozenset(
    {"exists", "and", "or", "implies", "not", "infty", "infinity", "nan", "min", "max", "rat"}
    | {"true", "false", "ceild", "floord", "mod", "ceil", "floor"}
)


def isl_names(labels: Sequence[str]) -> list[str]:
    """A distinct isl identifier for each label.

    The first holder of a valid identifier keeps it. In the others each character outside
    `A-Za-z0-9_` becomes `_`, a leading digit gets `_` before it and an isl keyword `_` after it;
    a name that is taken then gets `_2`, `_3` and so on.
    """
    stems = [_identifier(label) for label in labels]
    reserved = {stem for stem, label in zip(stems, labels) if stem == label}
    given: set[str] = set()
    copies: dict[str, int] = {}
    names = []
    for stem, label in zip(stems, labels):
        name = stem
        while name in given or (name in reserved and name != label):
            copies[stem] = copies.get(stem, 1) + 1
            name = f"{stem}_{copies[stem]}"
        given.add(name)
        names.append(name)
    return names


def _identifier(label: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]", "_", label)
    if not name or name[0].isdigit():
        name = f"_{name}"
    return f"{name}_" if name.lower() in _KEYWORDS else name
