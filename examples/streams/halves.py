"""Two streams fill the halves of a buffer. That is safe, but the halves may share a 64-cell line."""

from ordain.lang import buffer, op, program, size, stream


@program
def halves(N: size):
    x = buffer(2 * N)
    left, right = stream(), stream()
    with left:
        op("fill_left", writes=[x[:N]])
    with right:
        op("fill_right", writes=[x[N:]])
