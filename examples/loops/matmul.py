"""A matrix product, whose innermost loop is a reduction."""

from ordain.lang import buffer, program, size


@program
def matmul(N: size):
    a, b, c = buffer(N, N), buffer(N, N), buffer(N, N)
    for i in range(N):
        for j in range(N):
            c[i, j] = 0
            for k in range(N):
                c[i, j] += a[i, k] * b[k, j]
