"""Gluon kernels with rings of their own. Each is right with FAULT=0, and each other value breaks it."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell, hopper
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

LANES = gl.constexpr(gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0]))
ROW = gl.constexpr(gl.BlockedLayout([1], [32], [4], [0]))
PLAIN = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [0]))
WGMMA = gl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16]))


@gluon.jit
def barriers(SLOTS: gl.constexpr, COUNT: gl.constexpr = 1):
    made = gl.allocate_shared_memory(gl.int64, [SLOTS, 1], mbarrier.MBarrierLayout())
    for slot in range(SLOTS):
        mbarrier.init(made.index(slot), count=COUNT)
    return made


@gluon.jit
def slots(tiles, SLOTS: gl.constexpr):
    return gl.allocate_shared_memory(gl.float16, [SLOTS, 64, 64], tiles.layout)


@gluon.jit
def fetch(tiles, ring, full, n, pred=True, BYTES: gl.constexpr = 8192):
    slot = n % ring.shape[0]
    mbarrier.expect(full.index(slot), BYTES, pred=pred)
    tma.async_load(tiles, [n * 64, 0], full.index(slot), ring.index(slot), pred=pred)


@gluon.jit
def arrived(ring, full, n):
    mbarrier.wait(full.index(n % ring.shape[0]), n // ring.shape[0] & 1)
    return ring.index(n % ring.shape[0])


@gluon.jit
def copies(src, dst, steps, FAULT: gl.constexpr):
    if gl.program_id(0) >= steps:
        return
    ring, at = gl.allocate_shared_memory(gl.float32, [3, 128], PLAIN), gl.arange(0, 128, ROW)
    for first in gl.static_range(2):
        async_copy.async_load(ring.index(first), src + at)
        async_copy.commit_group()
    for i in range(steps):
        async_copy.async_load(ring.index((i + 2) % (3 + (FAULT == 2))), src + at)
        async_copy.commit_group()
        async_copy.wait_group(2 + (FAULT == 1))
        gl.store(dst + at, ring.index(i % 3).load(ROW))
    async_copy.wait_group(0)


@gluon.jit
def swapped(src, dst, steps, FAULT: gl.constexpr):
    front, at = gl.allocate_shared_memory(gl.float32, [128], PLAIN), gl.arange(0, 128, ROW)
    back = gl.allocate_shared_memory(gl.float32, [128], PLAIN)
    async_copy.async_load(front, src + at)
    async_copy.commit_group()
    for _ in range(steps):
        async_copy.async_load(back, src + at)
        async_copy.commit_group()
        async_copy.wait_group(1)
        gl.store(dst + at, front.load(ROW))
        front, back = back, (back if FAULT == 1 else front)
    async_copy.wait_group(0)


@gluon.jit
def halves(src, dst, steps, FAULT: gl.constexpr):
    both, at = gl.allocate_shared_memory(gl.float32, [256], PLAIN), gl.arange(0, 128, ROW)
    for _ in range(steps):
        async_copy.async_load(both.slice(128, 128), src + at)
        async_copy.commit_group()
        gl.store(dst + at, both.slice(128 * FAULT, 128).load(ROW))
        async_copy.wait_group(0)


@gluon.jit
def stores(tiles, steps, FAULT: gl.constexpr):
    ring, full, out = slots(tiles, 2), barriers(2), slots(tiles, 2)
    fetch(tiles, ring, full, 0, steps > 0)
    for i in range(steps):
        fetch(tiles, ring, full, i + 1, i + 1 < steps + (FAULT == 2), 8192 * (1 + (FAULT == 3)))
        tile = arrived(ring, full, i).load(LANES)
        tma.store_wait(1 + (FAULT == 1))
        out.index(i % 2).store(tile)
        hopper.fence_async_shared()
        tma.async_store(tiles, [i * 64, 0], out.index(i % 2))
        if FAULT == 4 and i == 5:
            mbarrier.arrive(full.index(0))
    tma.store_wait(0)
    for slot in gl.static_range(2):
        mbarrier.invalidate(full.index(slot))
    if FAULT == 5:
        mbarrier.wait(full.index(0), 1)


@gluon.jit
def dots(tiles, dst, count, steps, FAULT: gl.constexpr):
    """Persistent. The ring goes on from tile to tile, but is filled anew for each."""
    ring, full = slots(tiles, 3), barriers(3)
    loads, uses = 0, 0
    for _ in range(count):
        total = hopper.warpgroup_mma_init(gl.zeros([64, 64], gl.float32, WGMMA))
        fetch(tiles, ring, full, loads)
        loads += 1
        for _ in range(steps):
            fetch(tiles, ring, full, loads)
            tile = arrived(ring, full, uses)
            total = hopper.warpgroup_mma(tile, tile, total, is_async=True)
            total = hopper.warpgroup_mma_init(hopper.warpgroup_mma_wait(1 + FAULT, deps=[total]))
            loads, uses = loads + 1, uses + 1
        tile = arrived(ring, full, uses)
        uses += 1
        total = hopper.warpgroup_mma(tile, tile, total, is_async=True)
        gl.store(dst, gl.sum(hopper.warpgroup_mma_wait(0, deps=[total])))


@gluon.jit
def segments(tiles, dst, ends, count, FAULT: gl.constexpr):
    """The length of each segment is data."""
    ring = slots(tiles, 2)
    for segment in range(count):
        full, steps = barriers(2), gl.load(ends + segment)
        fetch(tiles, ring, full, 0, steps > 0)
        for i in range(steps):
            fetch(tiles, ring, full, i + 1, i + 1 < steps + FAULT)
            gl.store(dst, gl.sum(arrived(ring, full, i).load(LANES).to(gl.float32)))


@gluon.jit
def feed_pairs(tiles, ring, full, empty, steps):
    for n in range(2 * steps):
        mbarrier.wait(empty.index(n % 3), n // 3 & 1 ^ 1)
        fetch(tiles, ring, full, n)


@gluon.jit
def take(dst, ring, full, empty, slot, phase):
    mbarrier.wait(full.index(slot), phase)
    gl.store(dst, gl.sum(ring.index(slot).load(LANES).to(gl.float32)))
    mbarrier.arrive(empty.index(slot))
    return (slot + 1) % 3, phase ^ (slot == 2)


@gluon.jit
def take_pairs(dst, ring, full, empty, steps):
    slot, phase = 0, 0
    for _ in range(steps):
        slot, phase = take(dst, ring, full, empty, slot, phase)
        slot, phase = take(dst, ring, full, empty, slot, phase)


@gluon.jit
def pairs(tiles, dst, steps, FAULT: gl.constexpr):
    """Keys and values share a ring, which two partitions read."""
    ring, full, empty = slots(tiles, 3), barriers(3), barriers(3, 2 - (FAULT == 1) + (FAULT == 2))
    taking, feeding = (dst, ring, full, empty, steps), (tiles, ring, full, empty, steps)
    gl.warp_specialize([(take_pairs, taking), (take_pairs, taking), (feed_pairs, feeding)], [4, 1], [80, 24])


@gluon.jit
def load(tiles, ring, full, empty, count, steps):
    n = 0
    for _ in range(count):
        for _ in range(steps):
            mbarrier.wait(empty.index(n % 3), n // 3 & 1 ^ 1)
            fetch(tiles, ring, full, n)
            n += 1


@gluon.jit
def multiply(ring, full, empty, totals, done, free, count, steps, FAULT: gl.constexpr):
    n = 0
    for t in range(count):
        mbarrier.wait(free.index(t % 2), t // 2 & 1 ^ 1, pred=FAULT != 1)
        for _ in range(steps):
            tile = arrived(ring, full, n)
            blackwell.tcgen05_mma(tile, tile, totals.index(t % 2))
            if FAULT == 2:
                mbarrier.arrive(empty.index(n % 3))
            else:
                blackwell.tcgen05_commit(empty.index(n % 3))
            n += 1
        blackwell.tcgen05_commit(done.index(t % 2))


@gluon.jit
def finish(dst, totals, done, free, count, FAULT: gl.constexpr):
    for t in range(count):
        mbarrier.wait(done.index(t % 2), t // 2 & 1)
        if FAULT == 3:
            mbarrier.arrive(free.index(t % 2))
        gl.store(dst, gl.sum(gl.sum(totals.index(t % 2).load(), 0)))
        mbarrier.arrive(free.index(t % 2), pred=FAULT != 3)


@gluon.jit
def tensor_core(tiles, dst, count, steps, FAULT: gl.constexpr):
    """Persistent, with a partition each for loads, multiplies and results."""
    ring, full, empty, done, free = slots(tiles, 3), barriers(3), barriers(3), barriers(2), barriers(2)
    totals = blackwell.allocate_tensor_memory(
        gl.float32, [2, 64, 64], blackwell.TensorMemoryLayout([64, 64], 1)
    )
    gl.warp_specialize(
        [
            (finish, (dst, totals, done, free, count, FAULT)),
            (multiply, (ring, full, empty, totals, done, free, count, steps, FAULT)),
            (load, (tiles, ring, full, empty, count, steps)),
        ],
        [1, 1],
        [24, 24],
    )
