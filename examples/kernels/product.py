"""A pipelined product whose programs walk the tiles in bands."""

import torch
import triton
import triton.language as tl


@triton.jit
def product(a, b, c, M, N, K, lda, ldb, ldc, TILE: tl.constexpr, DEPTH: tl.constexpr, BAND: tl.constexpr):
    down, across = tl.cdiv(M, TILE), tl.cdiv(N, TILE)
    top = tl.program_id(0) // (BAND * across) * BAND
    place = tl.program_id(0) % (BAND * across)
    height = tl.minimum(down - top, BAND)
    i = (top + place % height) * TILE + tl.arange(0, TILE)[:, None]
    j = place // height * TILE + tl.arange(0, TILE)[None, :]
    k = tl.arange(0, DEPTH)
    left, right = a + i * lda + k[None, :], b + k[:, None] * ldb + j
    total = tl.zeros((TILE, TILE), tl.float32)
    for done in range(0, K, DEPTH):
        x = tl.load(left, mask=(i < M) & (k[None, :] < K - done), other=0.0)
        y = tl.load(right, mask=(k[:, None] < K - done) & (j < N), other=0.0)
        total = tl.dot(x, y, total)
        left += DEPTH
        right += DEPTH * ldb
    tl.store(c + i * ldc + j, total.to(tl.float16), mask=(i < M) & (j < N))


if __name__ == "__main__":
    M, N, K = 256, 384, 160
    a = torch.randn(M, K, device="cuda", dtype=torch.float16)
    b = torch.randn(K, N, device="cuda", dtype=torch.float16)
    c = torch.empty(M, N, device="cuda", dtype=torch.float16)
    grid = (triton.cdiv(M, 64) * triton.cdiv(N, 64),)
    product[grid](
        a, b, c, M, N, K, a.stride(0), b.stride(0), c.stride(0), TILE=64, DEPTH=32, BAND=4, num_stages=3
    )
