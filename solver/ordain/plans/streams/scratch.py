"""Places tensors in one buffer, and shares bytes only where that needs no further wait."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ordain.model import progress
from ordain.model.errors import UndecidedError
from ordain.model.terms import Var, add, conj, disj, le
from ordain.plans.streams.plan import ALIGNMENT, room_for

_CLIQUE_STEPS = 2000
_MAX_PAIRS = 2000  # of rivals, for Z3
_QUERIES = 8
_Z3_SHARE = 0.25  # of the time that is left


class Layout(NamedTuple):
    offsets: list[int]
    lower_bound: int
    """No aligned placement that keeps the same tensors apart fits in fewer bytes."""


def place(
    sizes: Sequence[int],
    users: Sequence[Sequence[int]],
    stream_of: Sequence[int],
    clocks: Sequence[list[int]],
) -> Layout:
    """`users` are each tensor's kernels in issue order, of which the first makes it. Tensors are as made.

    Two tensors may overlap only if every user of one already ends before the maker of the other
    starts, so reuse never holds a stream back. Three greedy orders are tried, and then Z3.
    """
    if not sizes:
        return Layout([], 0)
    packing = _Packing(sizes, _earlier_rivals(users, stream_of, clocks))
    room = packing.room.tolist()
    for order in (
        lambda t: -room[t],
        lambda t: -room[t] * (users[t][-1] - users[t][0] + 1),
        lambda t: users[t][0],
    ):
        if packing.height > packing.lower:
            packing.first_fit(sorted(range(len(sizes)), key=order))
    if packing.height > packing.lower and sum(map(len, packing.earlier)) <= _MAX_PAIRS:
        with progress.watching(deadline=time.monotonic() + _Z3_SHARE * progress.remaining()):
            packing.tighten()
    return Layout(packing.offsets, packing.lower)


def _earlier_rivals(
    users: Sequence[Sequence[int]], stream_of: Sequence[int], clocks: Sequence[list[int]]
) -> list[Any]:
    """For each tensor, those before it that may still be in use when it is made."""
    dead = np.full((len(users), len(clocks[0])), -1, np.int32)
    for tensor, kernels in enumerate(users):
        for kernel in kernels:
            dead[tensor, stream_of[kernel]] = kernel
    # What a stream has seen end stays ended, so each tensor asks only about the rivals of its stream's last.
    latest: dict[int, int] = {}
    found: list[Any] = []
    for tensor, (maker, *_) in enumerate(users):
        last, latest[stream_of[maker]] = latest.get(stream_of[maker], 0), tensor
        others = np.concatenate([*found[last : last + 1], np.arange(last, tensor, dtype=np.int32)])
        found.append(others[(dead[others] > clocks[maker]).any(axis=1)])
    return found


class _Packing:
    """The lowest placement so far, and a height that none is below."""

    def __init__(self, sizes: Sequence[int], earlier: list[Any]) -> None:
        self.sizes, self.earlier = [max(size, 1) for size in sizes], earlier
        self.room = np.array(list(map(room_for, sizes)), np.int64)
        firsts = np.concatenate(earlier)
        seconds = np.repeat(np.arange(len(sizes), dtype=np.int32), list(map(len, earlier)))
        ends = np.cumsum(np.bincount(firsts, minlength=len(sizes)))
        later = np.split(seconds[np.argsort(firsts, kind="stable")], ends[:-1])
        self.rivals = list(map(np.concatenate, zip(earlier, later)))
        self.offsets: list[int] = []
        self.height = int(self.room.sum()) + 1
        # Rivals of each other lie one above another, and only the topmost needs no padding.
        clique = self._heavy_clique()
        self.lower = int(self.room[clique].sum() - max(self.room[t] - self.sizes[t] for t in clique))

    def _heavy_clique(self) -> list[int]:
        """By branch and bound, for a fixed number of steps. On one stream the first branch is the best."""
        room = self.room
        stack = [([t], int(room[t]), others) for t, others in enumerate(self.earlier)]
        stack.sort(key=lambda branch: branch[1] + room[branch[2]].sum())
        best, most, steps = [0], 0, _CLIQUE_STEPS
        while stack and steps:
            clique, weight, others = stack.pop()
            if weight + room[others].sum() <= most:
                continue
            steps -= most > 0
            if not len(others):
                best, most = clique, weight
                continue
            pick = int(others[room[others].argmax()])
            with_it = np.intersect1d(others, self.rivals[pick], assume_unique=True)
            if len(with_it) < len(others) - 1:
                stack.append((clique, weight, others[others != pick]))
            stack.append(([*clique, pick], weight + int(room[pick]), with_it))
        return best

    def first_fit(self, order: Sequence[int]) -> None:
        room, offsets = self.room, np.full(len(self.room), -1, np.int64)
        for tensor in order:
            others = self.rivals[tensor][offsets[self.rivals[tensor]] >= 0]
            others = others[np.argsort(offsets[others])]
            floors = np.concatenate(([0], np.maximum.accumulate(offsets[others] + room[others])))
            gaps = np.flatnonzero(offsets[others] - floors[:-1] >= room[tensor])
            offsets[tensor] = floors[gaps[0] if len(gaps) else -1]
        if (height := int((offsets + self.sizes).max())) < self.height:
            self.offsets, self.height = offsets.tolist(), height

    def tighten(self) -> None:
        """Asks Z3 for a placement at the bound, and then for one below the best, until there is none."""
        from ordain.engines.smt.solver import Solver

        solver, units = Solver(), (self.room // ALIGNMENT).tolist()
        starts = [Var(f"t{tensor}") for tensor in range(len(units))]
        apart = [
            disj(le(add(starts[a], units[a]), starts[b]), le(add(starts[b], units[b]), starts[a]))
            for b, others in enumerate(self.earlier)
            for a in others.tolist()
        ]

        def fit(height: int) -> None:
            inside = (conj(le(0, s), le(s, (height - n) // ALIGNMENT)) for s, n in zip(starts, self.sizes))
            if (point := solver.example(conj(*inside, *apart), quick=True)) is None:
                self.lower = height + 1
            else:  # Taken from the bottom up, no tensor lands higher than Z3 put it.
                self.first_fit(sorted(range(len(units)), key=lambda tensor: point[starts[tensor].name]))

        with suppress(UndecidedError):
            fit(self.lower)
        with suppress(UndecidedError):
            for _ in range(_QUERIES):
                if self.height > self.lower:
                    fit(self.height - 1)
