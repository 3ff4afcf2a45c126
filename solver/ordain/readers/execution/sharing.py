"""What locks, reductions and missing barriers mean for the accesses of a region."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ordain.model import terms
from ordain.model.program import Mode
from ordain.readers.execution.memory import Draft, Region, Storage, Task, Touch

_EXCLUSIVE = ("atomic", "critical", "the team's reduction")
"""The locks that hold among tasks. A loop's reduction or `ordered` holds only within one run of it."""


def fold_reductions(drafts: Iterable[Draft]) -> Iterator[str]:
    """Makes each access to a reduction's share a protected one to its variable. Yields the gaps."""
    for draft in drafts:
        for number, touch in enumerate(draft.touches):
            while touch.storage.combines:
                original, operator = touch.storage.combines
                if touch.writes and draft.reduction not in ("", "+" if operator == "-" else operator):
                    yield f"line {draft.line}: this updates with {draft.reduction}, not with {operator}"
                copy = touch.copy[: original.root.copies]
                lock = "the team's reduction" if touch.storage.team else "reduction"
                touch = replace(touch, storage=original, copy=copy, task=None, lock=lock)
            draft.touches[number] = touch


class Protection:
    """Gives protected accesses their modes.

    A protected write is an atomic. A protected read must clash with plain writes alone, and no mode
    does just that; so it takes the one that is right for what else the region does to its storage.
    """

    def __init__(self, drafts: Sequence[Draft]) -> None:
        self._kinds: dict[tuple[Region, Storage], set[tuple[bool, bool]]] = defaultdict(set)
        locks: dict[tuple[Region, Storage, Task | None], dict[str, int]] = defaultdict(dict)
        for draft in drafts:
            for touch in draft.touches:
                self._kinds[draft.region, touch.storage].add((touch.writes, bool(touch.lock)))
                if touch.lock:
                    locks[draft.region, touch.storage, draft.tasks[0] if draft.tasks else None][
                        touch.lock
                    ] = draft.line
        self.gaps = [
            f"line {max(lines.values())}: {storage.name} is protected by {' and by '.join(lines)}, "
            "which do not exclude each other"
            for (region, storage, _), lines in locks.items()
            if len(lines) > 1 and (True, True) in self._kinds[region, storage]
        ]

    def mode(self, draft: Draft, touch: Touch) -> tuple[Mode, terms.Formula] | None:
        """An access's mode and condition; None where it adds nothing."""
        kinds = self._kinds[draft.region, touch.storage]
        if touch.writes or not touch.lock or (True, True) not in kinds:
            return ("read" if not touch.writes else "atomic" if touch.lock else "write"), touch.when
        if (False, False) not in kinds or replace(touch, writes=True) in draft.touches:
            return "atomic", touch.when
        if (True, False) not in kinds:
            return None
        return "atomic", terms.conj(touch.when, terms.Opaque(f"a read of {touch.storage.name}", draft.line))


def unordered_tasks(drafts: Iterable[Draft], overlaps: Iterable[tuple[Task, Task]]) -> list[str]:
    """A gap for each pair of tasks that no barrier parts, and that may get in each other's way."""
    touched: dict[Task, dict[Storage, set[tuple[bool, str]]]] = defaultdict(lambda: defaultdict(set))
    for draft in drafts:
        for number, task in enumerate(draft.tasks):
            for touch in draft.touches:
                own = touch.task in draft.tasks[number:] or task in touch.storage.root.tasks
                if not own:
                    touched[task][touch.storage].add((touch.writes, touch.lock))
    gaps = set()
    for first, second in overlaps:
        for storage in touched[first].keys() & touched[second].keys():
            pairs = ((a, b) for a in touched[first][storage] for b in touched[second][storage])
            if any((a[0] or b[0]) and not (a[1].startswith(_EXCLUSIVE) and a[1] == b[1]) for a, b in pairs):
                gaps.add((second.line, first.line, storage.name))
    return [
        f"line {line}: no barrier parts this from line {other}, and both use {name}"
        for line, other, name in sorted(gaps)
    ]
