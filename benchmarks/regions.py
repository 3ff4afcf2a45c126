"""Regions, views and counts against their peers, in CPU time. Run: python benchmarks/regions.py"""

import itertools
import random
import time
import timeit
from contextlib import suppress
from functools import partial, reduce
from operator import or_

import islpy as isl
import numpy as np
from numpy.lib.stride_tricks import as_strided

from ordain import Region, View
from ordain.engines.counting import count
from ordain.regions.slabs import by_halves

NUMPY_CAP = 5.0


def seconds(work, repeat=3):
    return min(timeit.repeat(work, "gc.enable()", time.process_time, repeat, number=1, globals=vars(timeit)))


def tiles(grid):
    lowers = list(itertools.product(*(range(0, 8 * n, 8) for n in grid)))
    random.Random(0).shuffle(lowers)
    return [Region.box(lower, [x + 8 for x in lower]) for lower in lowers]


def merging(grid, larger):
    small, large = tiles(grid), tiles(larger)
    sets = [tile.isl for tile in small]
    # Taking the union one tile at a time would cost isl over a hundred times more.
    peer = seconds(lambda: by_halves(isl.Set.union, sets).coalesce())
    print(f"merge {len(small):,} tiles in {len(grid)}-D: isl's union by halves and coalesce {peer:.2f} s")
    for name, merge in (("Region.merge", lambda boxes: Region.merge(boxes)[0]), ("|", partial(reduce, or_))):
        mine, grown = (merged(merge, boxes) for boxes in (small, large))
        print(
            f"  {name}: {mine:.3f} s, {peer / mine:.0f} times faster;"
            f" {len(large):,} tiles take {grown / mine:.1f} times as long"
        )


def merged(merge, boxes):
    def work():
        assert len(merge(boxes).boxes()) == 1

    return seconds(work)


def reshaping():
    def cost(n):
        window = Region.box((1, 2), (n - 3, n // 2))
        return seconds(lambda: window.reshape((n, n - 1), (n - 1, n)).size, repeat=100)

    small, large = cost(32), cost(10**6)
    print(
        f"reshape and size: {1e3 * small:.2f} ms at 10^3 elements, {1e3 * large:.2f} ms at 10^12,"
        f" {large / small:.2f} times as long"
    )


def hard_arrays():
    """From NumPy's documentation of `shares_memory`."""
    base = np.zeros([192163377], dtype=np.int8)
    return (
        as_strided(base, strides=(36674, 61119, 85569), shape=(1049, 1049, 1049)),
        as_strided(base[64023025:], strides=(12223, 12224, 1), shape=(1049, 1049, 1)),
    )


def ask_numpy(arrays):
    """Doubles NumPy's limit on work until it answers or passes the cap, and times the last attempt."""
    work, spent = 2**20, 0.0
    while spent < NUMPY_CAP:
        work, start = 2 * work, time.process_time()
        with suppress(np.exceptions.TooHardError):
            np.shares_memory(*arrays, max_work=work)
            return time.process_time() - start, "answered"
        spent = time.process_time() - start
    return spent, "gave up"


def overlapping():
    first, second = hard_arrays()
    mine, (peer, outcome) = seconds(lambda: View(first).overlaps(second)), ask_numpy((first, second))
    print(f"NumPy's hard case: {1e3 * mine:.1f} ms; NumPy {outcome} after {peer / mine:.0f} times as long")


def counting():
    def cost(n):
        domain = isl.Set(f"{{ [t, i, j] : 0 <= j <= i < {n} and 32t <= i < 32t + 32 }}")
        return seconds(lambda: count(domain), repeat=10), domain

    (small, domain), (large, _) = cost(10**5), cost(10**15)
    peer = seconds(domain.count_val, repeat=1)
    print(
        f"count a tiled triangle: {1e3 * small:.1f} ms at side 10^5, isl's count_val {peer / small:.0f} times"
        f" as long; {1e3 * large:.1f} ms at side 10^15"
    )


if __name__ == "__main__":
    merging((100, 100), (250, 400))
    merging((20, 20, 25), (40, 50, 50))
    reshaping()
    overlapping()
    counting()
