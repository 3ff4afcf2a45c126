"""Four stages: the first two can share a loop, the blur reads ahead, and the last is one shorter."""

from ordain.lang import buffer, program, size


@program
def pipeline(N: size):
    x, scaled, lit, blurred, edges = buffer(N), buffer(N), buffer(N + 1), buffer(N), buffer(N)
    for i in range(N):
        scaled[i] = 2 * x[i]
    for j in range(N):
        lit[j] = scaled[j] + 1
    for k in range(N):
        blurred[k] = lit[k] + lit[k + 1]
    for m in range(N - 1):
        edges[m] = blurred[m] - x[m]
