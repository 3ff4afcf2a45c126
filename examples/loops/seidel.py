"""Repeated smoothing in place. It can be tiled over time once it is skewed."""

from ordain.lang import buffer, program, size


@program
def seidel(T: size, N: size):
    a = buffer(N)
    for t in range(T):
        for i in range(1, N - 1):
            a[i] = (a[i - 1] + a[i] + a[i + 1]) / 3
