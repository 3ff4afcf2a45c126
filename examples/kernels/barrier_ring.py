"""A producer warp feeds tiles to a consumer through full and empty barriers."""

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor


@gluon.jit
def produce(tiles, ring, full, empty, steps, SLOTS: gl.constexpr):
    for i in range(steps):
        slot = i % SLOTS
        mbarrier.wait(empty.index(slot), (i // SLOTS & 1) ^ 1)
        mbarrier.expect(full.index(slot), tiles.block_type.nbytes)
        tma.async_load(tiles, [i * 32, 0], full.index(slot), ring.index(slot))


@gluon.jit
def consume(dst, ring, full, empty, steps, SLOTS: gl.constexpr):
    lanes: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0])
    total = gl.zeros([32, 32], gl.float32, lanes)
    slot, phase = 0, 0
    for _ in range(steps):
        mbarrier.wait(full.index(slot), phase)
        total += ring.index(slot).load(lanes)
        mbarrier.arrive(empty.index(slot))
        wraps = slot == SLOTS - 1
        slot = gl.where(wraps, 0, slot + 1)
        phase = gl.where(wraps, phase ^ 1, phase)
    gl.store(dst + gl.arange(0, 32, gl.SliceLayout(0, lanes)), gl.sum(total, 0))


@gluon.jit
def column_sum(tiles, dst, steps, SLOTS: gl.constexpr):
    ring = gl.allocate_shared_memory(gl.float32, [SLOTS, 32, 32], tiles.layout)
    full = gl.allocate_shared_memory(gl.int64, [SLOTS, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [SLOTS, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(SLOTS):
        mbarrier.init(full.index(slot), count=1)
        mbarrier.init(empty.index(slot), count=1)
    gl.warp_specialize(
        [
            (consume, (dst, ring, full, empty, steps, SLOTS)),
            (produce, (tiles, ring, full, empty, steps, SLOTS)),
        ],
        [1],
        [24],
    )


if __name__ == "__main__":
    x = torch.randn(64, 32, device="cuda")
    y = torch.empty(32, device="cuda")
    tiles = TensorDescriptor.from_tensor(x, [32, 32], gl.NVMMASharedLayout(128, 32, rank=2))
    column_sum[(1,)](tiles, y, x.shape[0] // 32, SLOTS=3)
