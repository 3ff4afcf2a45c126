"""A stencil and its producer. They can be fused once the stencil runs one step behind."""

from ordain.lang import buffer, program, size


@program
def blur(N: size):
    x, t, y = buffer(N + 1), buffer(N + 1), buffer(N)
    for i in range(N + 1):
        t[i] = 2 * x[i]
    for j in range(N):
        y[j] = t[j] + t[j + 1]
