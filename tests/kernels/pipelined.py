"""Triton kernels to which the compiler adds rings."""

import triton
import triton.language as tl


@triton.jit
def matmul(a, b, c, M, N, K, lda, ldb, TILE: tl.constexpr, DEPTH: tl.constexpr):
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    j = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    k = tl.arange(0, DEPTH)
    left, right = a + i * lda + k[None, :], b + k[:, None] * ldb + j
    total = tl.zeros((TILE, TILE), tl.float32)
    for turn in range(tl.cdiv(K, DEPTH)):
        x = tl.load(left, mask=k[None, :] < K - turn * DEPTH, other=0.0)
        y = tl.load(right, mask=k[:, None] < K - turn * DEPTH, other=0.0)
        total = tl.dot(x, y, total)
        left += DEPTH
        right += DEPTH * ldb
    tl.store(c + i * N + j, total.to(tl.float16), mask=(i < M) & (j < N))


@triton.jit
def matmul_tma(da, db, dc, K, TILE: tl.constexpr, DEPTH: tl.constexpr, SPLIT: tl.constexpr):
    i, j = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    total = tl.zeros((TILE, TILE), tl.float32)
    for k in tl.range(0, K, DEPTH, warp_specialize=SPLIT):
        total = tl.dot(da.load([i, k]), db.load([j, k]).T, total)
    dc.store([i, j], total.to(tl.float16))


@triton.jit
def persistent(a, b, c, M, N, K, TILE: tl.constexpr, DEPTH: tl.constexpr, FLAT: tl.constexpr):
    across, k = tl.cdiv(N, TILE), tl.arange(0, DEPTH)
    for tile in tl.range(tl.program_id(0), tl.cdiv(M, TILE) * across, 132, flatten=FLAT):
        i = tile // across * TILE + tl.arange(0, TILE)[:, None]
        j = tile % across * TILE + tl.arange(0, TILE)[None, :]
        total = tl.zeros((TILE, TILE), tl.float32)
        for turn in range(tl.cdiv(K, DEPTH)):
            at = turn * DEPTH + k
            x = tl.load(a + i * K + at[None, :], mask=at[None, :] < K, other=0.0)
            y = tl.load(b + at[:, None] * N + j, mask=at[:, None] < K, other=0.0)
            total = tl.dot(x, y, total)
        tl.store(c + i * N + j, total.to(tl.float16), mask=(i < M) & (j < N))


@triton.jit
def persistent_tma(
    da, db, dc, M, N, K, TILE: tl.constexpr, DEPTH: tl.constexpr, FLAT: tl.constexpr, SPLIT: tl.constexpr
):
    across = tl.cdiv(N, TILE)
    tiles = tl.cdiv(M, TILE) * across
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=FLAT, warp_specialize=SPLIT):
        i, j = tile // across * TILE, tile % across * TILE
        total = tl.zeros((TILE, TILE), tl.float32)
        for turn in range(tl.cdiv(K, DEPTH)):
            total = tl.dot(da.load([i, turn * DEPTH]), db.load([j, turn * DEPTH]).T, total)
        dc.store([i, j], total.to(tl.float16))


@triton.jit
def _attend(q, keys, values, top, norm, total):
    scores = tl.dot(q, keys.T)
    higher = tl.maximum(top, tl.max(scores, 1))
    weights, decay = tl.exp2(scores - higher[:, None]), tl.exp2(top - higher)
    total = tl.dot(weights.to(tl.float16), values, total * decay[:, None])
    return higher, norm * decay + tl.sum(weights, 1), total


@triton.jit
def attention(a, b, c, out, N, TILE: tl.constexpr, DEPTH: tl.constexpr):
    """Causal: the blocks below the diagonal, and then those on it."""
    start = tl.program_id(0) * TILE
    i, j, d = start + tl.arange(0, TILE)[:, None], tl.arange(0, DEPTH)[:, None], tl.arange(0, DEPTH)[None, :]
    q = tl.load(a + i * DEPTH + d)
    top, norm = tl.full([TILE], -1e9, tl.float32), tl.zeros([TILE], tl.float32)
    total = tl.zeros([TILE, DEPTH], tl.float32)
    for n in range(0, start, DEPTH):
        at = (n + j) * DEPTH + d
        top, norm, total = _attend(q, tl.load(b + at), tl.load(c + at), top, norm, total)
    for n in range(start, tl.minimum(start + TILE, N), DEPTH):
        at = (n + j) * DEPTH + d
        top, norm, total = _attend(q, tl.load(b + at), tl.load(c + at), top, norm, total)
    tl.store(out + i * DEPTH + d, (total / norm[:, None]).to(tl.float16))


@triton.jit
def attention_tma(da, dk, dv, out, N, TILE: tl.constexpr, DEPTH: tl.constexpr, SPLIT: tl.constexpr):
    start = tl.program_id(0) * TILE
    q = da.load([start, 0])
    top, norm = tl.full([TILE], -1e9, tl.float32), tl.zeros([TILE], tl.float32)
    total = tl.zeros([TILE, DEPTH], tl.float32)
    for n in tl.range(0, N, DEPTH, warp_specialize=SPLIT):
        top, norm, total = _attend(q, dk.load([n, 0]), dv.load([n, 0]), top, norm, total)
    at = (start + tl.arange(0, TILE)[:, None]) * DEPTH + tl.arange(0, DEPTH)[None, :]
    tl.store(out + at, (total / norm[:, None]).to(tl.float16))


@triton.jit
def ragged(a, b, c, ends, TILE: tl.constexpr, DEPTH: tl.constexpr):
    """Its loop's bounds are data."""
    i, k = tl.arange(0, TILE), tl.arange(0, DEPTH)
    total = tl.zeros((TILE, TILE), tl.float32)
    for turn in range(tl.load(ends + tl.program_id(0)), tl.load(ends + tl.program_id(0) + 1)):
        at = turn * TILE * DEPTH
        x = tl.load(a + at + i[:, None] * DEPTH + k[None, :])
        total = tl.dot(x, tl.load(b + at + k[:, None] * TILE + i[None, :]), total)
    tl.store(c + i[:, None] * TILE + i[None, :], total.to(tl.float16))


@triton.jit
def rows(a, c, M, N, TILE: tl.constexpr):
    j = tl.arange(0, TILE)
    for i in tl.range(tl.program_id(0), M, tl.num_programs(0), num_stages=4):
        x = tl.load(a + i * N + j, mask=j < N, other=0.0).to(tl.float32)
        tl.store(c + i * N + j, (x / tl.sum(x, 0)).to(tl.float16), mask=j < N)
