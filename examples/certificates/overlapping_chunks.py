"""Chunks of symbolic length go round three streams; the fault is one cell too many."""

from ordain.lang import buffer, op, program, size, stream


@program
def overlapping_chunks(N: size, C: size):
    data = buffer(N * C + 1)
    lanes = stream(3)
    for i in range(N):
        with lanes[i % 3]:
            op("copy", writes=[data[i * C : (i + 1) * C + 1]])
