"""What preprocessing takes away before parsing: attributes, and the branches of `#if` not taken."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

ATTRIBUTE_WORDS = ("__attribute__", "__attribute", "__declspec")

_HARMLESS = frozenset(
    """access align aligned alloc_align alloc_size always_inline artificial assume_aligned cdecl cold const
    deprecated dllexport dllimport error externally_visible fallthrough flatten format format_arg gnu_inline
    hot leaf malloc maybe_unused no_instrument_function no_sanitize no_sanitize_address no_sanitize_thread
    noalias noclone noinline noipa nonnull nonstring noreturn nothrow optimize optnone packed pure restrict
    returns_nonnull section sentinel simd stdcall target target_clones unused used visibility
    warn_unused_result warning""".split()  # noqa: SIM905
)
"""The attributes that change neither which code runs, nor a value, nor which names share memory."""

_OF_THE_SYSTEM = re.compile(r"_\w+|M_\w+|\w+_(MAX|MIN|BIT|EPSILON)|BUFSIZ|EOF")


def unmodelled_attributes(text: str, declaration: str) -> list[str]:
    """The attributes in `((aligned(8), weak))` that may matter, given the declaration so far."""
    inner = re.sub(r'"(\\.|[^"\\])*"', "", text)
    while (shorter := re.sub(r"(\w)\s*\([^()]*\)|(?<=[^\w\s(])\s*\([^()]*\)", r"\1", inner)) != inner:
        inner = shorter
    names = [name.strip("_") for name in re.findall(r"\w+", inner)]
    narrows, wraps = re.search(r"\benum\b", declaration), re.search("wrapv|strict-overflow", text)
    return [
        name
        for name in names
        if name not in _HARMLESS or (name == "packed" and narrows) or (name == "optimize" and wraps)
    ]


def is_default(name: str, has_value: bool) -> bool:
    """Whether `#ifndef name` and then `#define name value` is an include guard, or a default of the file's
    own, and not a stand-in for what a compiler or a system header defines.
    """
    return not has_value or not _OF_THE_SYSTEM.fullmatch(name)


class Guess(NamedTuple):
    """A macro that a condition asks about, and that nothing in sight defines."""

    name: str
    meaning: str
    header: str
    """Empty in the main file."""
    line: int


def guessed(guesses: Iterable[Guess]) -> Iterator[str]:
    """One sentence for each file and meaning, with each macro named once."""
    groups: dict[tuple[str, str], list[Guess]] = defaultdict(list)
    seen = set()
    for guess in guesses:
        if guess.name not in seen:
            seen.add(guess.name)
            groups[guess.header, guess.meaning].append(guess)
    for (header, meaning), group in groups.items():
        names = ", ".join(g.name if header else f"{g.name} (line {g.line})" for g in group)
        where = f" in {os.path.basename(header)} (line {group[0].line})" if header else ""
        yield f"`#if`{where} takes {names} to be {meaning}"
