"""Launches of the kinds that people write. Each kernel's `FAULT` is 0 where it is right."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def banded(c, M, N, FAULT: tl.constexpr):
    down, across = tl.cdiv(M, 16), tl.cdiv(N, 16)
    for tile in range(tl.program_id(0), down * across, tl.num_programs(0)):
        top = tile // (4 * across) * (3 if FAULT else 4)
        height = tl.minimum(down - top, 4)
        i = (top + tile % height) * 16 + tl.arange(0, 16)[:, None]
        j = tile % (4 * across) // height * 16 + tl.arange(0, 16)[None, :]
        tl.store(c + i * N + j, 1.0, mask=(i < M) & (j < N))


@triton.jit
def heads(x, H, T, D, FAULT: tl.constexpr):
    batch, head = tl.program_id(1) // H, tl.program_id(1) % H
    t = tl.program_id(0) * 8 + tl.arange(0, 8)[:, None]
    at = x + batch * T * H * D + t * H * D + head * (T if FAULT else D) + tl.arange(0, 8)[None, :]
    for d in range(0, D, 8):
        tl.store(at, 1.0, mask=(t < T) & (d + tl.arange(0, 8)[None, :] < D))
        at += 8


@triton.jit
def permuted(x, y, A, B, C, n, FAULT: tl.constexpr):
    at = tl.program_id(0) * 16 + tl.arange(0, 16)
    a, b, c = at // (B * C), at // C % B, at % C
    tl.store(y + (c * A + a) * (C if FAULT else B) + b, tl.load(x + at, mask=at < n), mask=at < n)


@triton.jit
def shares(x, rows, cols, each, FAULT: tl.constexpr):
    start = tl.multiple_of(tl.program_id(0) * each, 1)
    col = tl.arange(0, 16)
    x += start * cols
    for _ in range(start, tl.minimum(start + each + FAULT, rows)):
        tl.store(x + col, 1.0, mask=col < cols)
        x += cols


@triton.jit
def summed(x, total, n, FAULT: tl.constexpr):
    at = tl.program_id(0) * 16 + tl.arange(0, 16)
    part = tl.sum(tl.load(x + at, mask=at < n, other=0.0))
    if FAULT == 1:
        tl.store(total, tl.load(total) + part)
    else:
        if FAULT == 2 and tl.program_id(0) == 0:
            tl.store(total, 0.0)
        tl.atomic_add(total, part, scope="cta" if FAULT == 3 else "gpu")


@triton.jit
def shifted(src, dst, n, FAULT: tl.constexpr):
    at = tl.program_id(0) * 16 + tl.arange(0, 16)
    tl.store(dst + at, tl.load(src + at, mask=at < n), mask=at < n)


@triton.jit
def windowed(x, cols, stride, FAULT: tl.constexpr):
    col = tl.arange(0, 16)
    tl.store(x + tl.program_id(0) * (cols if FAULT else stride) + col, 1.0, mask=col < cols)


@triton.jit
def early(x, y, n, FAULT: tl.constexpr):
    row = tl.program_id(0)
    if row >= 2 * n + FAULT:
        return
    target = x + row if row < n else y + (row - n)
    tl.store(target, 1.0)


@triton.jit
def counted(x, n, FAULT: tl.constexpr):
    at = tl.program_id(0)
    while at < n:
        tl.store(x + at, 1.0)
        at += tl.num_programs(0) - FAULT


@triton.jit
def boxes(out, FAULT: tl.constexpr):
    out.store([tl.program_id(0) * (16 - FAULT), tl.program_id(1) * 16], tl.zeros((16, 16), tl.float32))


@triton.jit
def described(x, M, N, FAULT: tl.constexpr):
    out = tl.make_tensor_descriptor(x, [M + FAULT, N], [N, 1], [16, 16])
    out.store([tl.program_id(0) * 16, tl.program_id(1) * 16], tl.zeros((16, 16), tl.float32))


@triton.jit
def words(x, n, FAULT: tl.constexpr):
    at = tl.program_id(0)
    tl.store(x.to(tl.pointer_type(tl.int32)) + at, 0, mask=4 * at + (1 if FAULT else 4) <= n)


@triton.jit
def locked(locks, sums, FAULT: tl.constexpr):
    group = tl.program_id(0) % 4
    lock = locks + (tl.program_id(0) % 3 if FAULT == 1 else group)
    while tl.atomic_cas(lock, 0, 1, sem="relaxed" if FAULT == 2 else "acquire") == 1:
        pass
    at = sums + group * 16 + tl.arange(0, 16)
    tl.store(at, tl.load(at) + 1)
    if FAULT == 3:
        tl.store(locks + (group + 1) % 4, 0)
    if FAULT != 4:
        tl.debug_barrier()
    tl.atomic_xchg(lock, 0)
    if FAULT == 5:
        tl.store(at, 0.0)


@triton.jit
def data(index, x, FAULT: tl.constexpr):
    row = tl.program_id(0)
    value = tl.load(index + row)
    if FAULT == 1:
        tl.store(x + value, 1.0)
    elif FAULT == 2:
        tl.store(x, 1.0, mask=value > 0)
    elif FAULT == 3:
        tl.inline_asm_elementwise("st.global.b32 [$1], 0;", "=r,l", [x], tl.int32, is_pure=False, pack=1)
    elif value > 0:
        tl.store(x + row, 1.0)


@triton.jit
def wide(x, cols, FAULT: tl.constexpr):
    row = tl.program_id(0) if FAULT else tl.program_id(0).to(tl.int64)
    start = row * cols
    tl.store(x + (start + tl.arange(0, 16)), 1.0, mask=tl.arange(0, 16) < cols)


@triton.jit
def narrow(x, FAULT: tl.constexpr):
    tl.store(x + tl.program_id(0).to(tl.int8), 1.0)


@triton.jit
def unsigned(x, FAULT: tl.constexpr):
    tl.store(x + tl.program_id(0).to(tl.uint8), 1.0)


@triton.jit
def pointed(x, M, N, FAULT: tl.constexpr):
    block = tl.make_block_ptr(x, (M, N), (N, 1), (tl.program_id(0) * 16, 0), (16, 16), (1, 0))
    for _ in range(0, N, 16):
        tl.store(block, tl.zeros((16, 16), tl.float32), boundary_check=(1,) if FAULT else (0, 1))
        block = tl.advance(block, (0, 16))


@triton.jit
def padded(x, N, FAULT: tl.constexpr):
    row = x + tl.program_id(0) * (N + 1)
    for col in range(N + 1 + FAULT):
        tl.store(row + col, 1.0)


@triton.jit(noinline=True)
def put(x, at, n):
    if at >= n:
        return 0
    tl.store(x + at, 1.0)
    return 1


@triton.jit
def calling(x, y, n, FAULT: tl.constexpr):
    at = tl.program_id(0)
    tl.store(y + at, 1.0, mask=put(x, at, n) + FAULT > 0)


@triton.jit
def assumed(x, n, FAULT: tl.constexpr):
    if not FAULT:
        tl.assume(n % 16 == 0)
    tl.store(x + tl.program_id(0) * 16 + tl.arange(0, 16), 1.0)


@triton.jit
def divided(x, n, FAULT: tl.constexpr):
    tl.store(x + tl.program_id(0), tl.load(x + tl.program_id(0), mask=n // (n - FAULT) > 0))


@triton.jit
def pooled(x, y, H, W, n, FAULT: tl.constexpr):
    at = tl.program_id(0) * 16 + tl.arange(0, 16)
    h, w = H // 2, W // 2
    plane, i, j = at // (h * w), at // w % h, at % w
    value = tl.load(x + plane * H * W + (2 * i + 1) * W + 2 * j + 1 + FAULT, mask=at < n)
    stride = 1 * (1 >= w) + w * (w > 1)  # noqa: SIM300
    tl.store(y + j + i * stride + plane * stride * tl.maximum(1, h), value, mask=at < n)


@triton.jit(debug=True)
def asserted(x, n, FAULT: tl.constexpr):
    if FAULT == 1 or FAULT == 2:
        if n < 1000:
            tl.device_assert(n > (7 if FAULT == 1 else 3))
    elif FAULT == 3:
        for _ in range(n):
            tl.assume(n > 7)
    if FAULT == 4:
        for at in range(100):
            tl.device_assert(at != n)
            tl.store(x + at, 1.0)
    else:
        tl.store(x + 7, 1.0)
    if FAULT == 5:
        tl.device_assert(n > 7)
    elif FAULT == 6:
        tl.assume(n > 7)


@triton.jit
def relocked(locks, sums, FAULT: tl.constexpr):
    while tl.atomic_cas(locks + tl.program_id(0) % 4, 0, 1) != 0:
        pass
    at = sums + tl.program_id(0) % (2 if FAULT == 1 else 4)
    tl.store(at, tl.load(at) + 1)
    tl.debug_barrier()
    tl.atomic_xchg(locks + tl.program_id(0) % (2 if FAULT == 2 else 4), 0)


@triton.jit
def reflected(x, y, n, FAULT: tl.constexpr):
    at = tl.program_id(0) * 16 + tl.arange(0, 16)
    value = tl.load(x + tl.abs(at - 1), mask=(at < n) * (n > 1 - FAULT))
    tl.store(y + at, value, mask=(at < n - 1) + (at == n - 1))


def empty(*shape, dtype=torch.float32):
    return torch.zeros(shape, device="cuda", dtype=dtype)


def main():
    matrix, cube, batches = empty(100, 72), empty(5, 6, 7), empty(2, 19, 3, 11)
    vector, thin = empty(101), empty(37, 13)
    (M, N), (A, B, C), (Z, T, H, D) = matrix.shape, cube.shape, batches.shape
    n, (rows, cols) = len(vector), thin.shape
    tiles, blocks = (triton.cdiv(M, 16), triton.cdiv(N, 16)), (triton.cdiv(n, 16),)
    for fault in (0, 1):
        banded[(8,)](matrix, M, N, fault)
        heads[(triton.cdiv(T, 8), Z * H)](batches, H, T, D, fault)
        permuted[(triton.cdiv(cube.numel(), 16),)](cube, empty(C, A, B), A, B, C, cube.numel(), fault)
        shares[(8,)](thin, rows, cols, triton.cdiv(rows, 8), fault)
        line = empty(50)
        shifted[(triton.cdiv(len(line), 16),)](line[fault:], line, len(line) - fault, fault)
        window = thin[:, 1:]
        windowed[(rows,)](window, window.shape[1], window.stride(0), fault)
        early[(3 * n,)](vector, torch.empty_like(vector), n, fault)
        counted[(8,)](vector, n, fault)
        boxes[tiles](TensorDescriptor.from_tensor(matrix, [16, 16]), fault)
        described[tiles](matrix, M, N, fault)
        words[(n,)](empty(n, dtype=torch.int8), n, fault)
        wide[(rows,)](thin, cols, fault)
        images = empty(3, 5, 14, 30)
        out = empty(*images.shape[:2], images.shape[2] // 2, images.shape[3] // 2)
        pooled[(-(out.numel() // -16),)](images, out, *images.shape[2:], out.numel(), fault)
        padded[(rows,)](empty(rows, cols + 1), cols, fault)
        calling[(2 * n,)](vector, torch.empty_like(vector), n, fault)
        assumed[blocks](vector, n, fault)
        divided[(n,)](vector, n, fault)
        reflected[blocks](vector, torch.empty_like(vector), n, fault)
        if triton.__version__.startswith("3.7."):  # later ones have no block pointers
            pointed[tiles[:1]](matrix, M, N, fault)
    for fault in range(4):
        summed[blocks](vector, empty(1), n, fault)
        data[(n,)](empty(n, dtype=torch.int32), vector, fault)
    for fault in range(3):
        relocked[(n,)](empty(4, dtype=torch.int32), empty(4), fault)
    for fault in range(1, 7):
        asserted[(1,)](vector, n, fault)
    for fault in range(6):
        locked[(n,)](empty(4, dtype=torch.int32), empty(64), fault)
    for fault, length in enumerate((n, 2 * n)):
        narrow[(length,)](empty(length), fault)
    unsigned[(2 * n,)](empty(2 * n), 0)


if __name__ == "__main__":
    main()
