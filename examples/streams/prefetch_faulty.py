"""Tile i + 1 is loaded while tile i is multiplied. Nothing races, but the multiply lags a slot behind."""

from ordain.lang import buffer, op, program, size, stream, wait


@program
def prefetch(N: size, M: size):
    src, out, ring = buffer(N, M), buffer(N, M), buffer(3, M, scratch=True)
    copy, compute = stream(), stream()
    with copy:
        op("first", reads=[src[0]], writes=[ring[0].value("tile", 0)])
    for i in range(N):
        with compute:
            wait(copy)
        with copy:
            wait(compute)
            if i + 1 < N:
                op("load", reads=[src[i + 1]], writes=[ring[(i + 1) % 3].value("tile", i + 1)])
        with compute:
            op("gemm", reads=[ring[max(i - 1, 0) % 3].value("tile", i)], writes=[out[i]])
