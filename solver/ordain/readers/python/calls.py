"""Calls in expressions, whose code is not read. They are taken to be pure."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterable, Iterator, Mapping

from ordain.readers.python.values import Items, Part, cases_of, is_term

_NAMED_FOR_WRITING = r"(?i)atomic|_$"  # as `atomic_add` and PyTorch's `relu_` are


def asks_to_write(keyword: ast.keyword) -> bool:
    if keyword.arg == "inplace":
        return ast.unparse(keyword.value) != "False"
    return keyword.arg in ("out", None)


def taken_for_pure(function: ast.expr, builtin: str, arguments: Mapping[ast.expr, object]) -> str:
    """What a verdict says of a call that could write what it is given, or return a view of it; else ""."""
    name, parts = ast.unparse(function), list(parts_of(arguments.values()))
    lists = (
        value.mutable
        for n, value in arguments.items()
        if isinstance(n, ast.Name) and isinstance(value, Items)
    )
    exposed = any(map(is_array, parts)) or any(lists) or (parts and re.search(_NAMED_FOR_WRITING, name))
    if not exposed or builtin in vars(builtins):
        return ""
    return f"`{name}` is taken to only read its arguments, and to return a value of its own"


def parts_of(values: Iterable[object]) -> Iterator[Part]:
    for _, case in (case for value in values for case in cases_of(value)):
        if isinstance(case, Items):
            yield from parts_of(case.values)
        elif isinstance(case, Part):
            yield case


def is_array(part: Part) -> bool:
    """One cell is passed as a number, which no call can change."""
    return sum(map(is_term, part.index)) < len(part.array.shape)
