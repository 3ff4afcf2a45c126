"""Places tensors in one buffer, and shares bytes only where that needs no further wait."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ordain.plans.streams.plan import room_for


def place(
    sizes: Sequence[int],
    users: Sequence[Sequence[int]],
    stream_of: Sequence[int],
    clocks: Sequence[list[int]],
) -> list[int]:
    """An offset for each tensor. `users` are its kernels in issue order, of which the first makes it.

    Two tensors may overlap only if every user of one already ends before the maker of the other
    starts, so reuse never holds a stream back. Placement is greedy, and the best of three orders wins.
    """
    if not sizes:
        return []
    room = list(map(room_for, sizes))
    born = np.array([clocks[kernels[0]] for kernels in users], np.int32).T.copy()
    dead = np.full_like(born, -1)
    for tensor, kernels in enumerate(users):
        for kernel in kernels:
            dead[stream_of[kernel], tensor] = kernel
    rivals: list[Any] = []
    for tensor in range(len(sizes)):
        apart = (dead <= born[:, [tensor]]).all(axis=0) | (dead[:, [tensor]] <= born).all(axis=0)
        rivals.append(np.flatnonzero(~apart).astype(np.int32))
    orders = (
        lambda t: -room[t],
        lambda t: -room[t] * (users[t][-1] - users[t][0] + 1),
        lambda t: users[t][0],
    )
    attempts = (_first_fit(sorted(range(len(sizes)), key=order), room, rivals) for order in orders)
    return min(attempts, key=lambda offsets: max(map(sum, zip(offsets, room))))


def _first_fit(order: Sequence[int], room: Sequence[int], rivals: Sequence[Any]) -> list[int]:
    sizes, offsets = np.array(room, np.int64), np.full(len(room), -1, np.int64)
    for tensor in order:
        others = rivals[tensor][offsets[rivals[tensor]] >= 0]
        others = others[np.argsort(offsets[others])]
        floors = np.concatenate(([0], np.maximum.accumulate(offsets[others] + sizes[others])))
        gaps = np.flatnonzero(offsets[others] - floors[:-1] >= room[tensor])
        offsets[tensor] = floors[gaps[0] if len(gaps) else -1]
    return offsets.tolist()
