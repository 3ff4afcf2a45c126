"""A ring all-reduce in place. Only the way round the whole ring says that a chunk has been sent."""

from ordain.lang import actor, assume, buffer, group, op, program, recv, send, size, wait


@program
def all_reduce(P: size):
    assume(P >= 2)
    data, inbox = buffer(P, P), buffer(P)
    rank, sends = actor(P), group()
    for r in range(P):
        with rank[r]:
            for s in range(P - 1):
                send("reduce", data[r, (r - s) % P], to=rank[(r + 1) % P], tag=s, group=sends)
                recv("reduce", inbox[r], source=rank[(r - 1) % P], tag=s)
                op("add", reads=[inbox[r]], writes=[data[r, (r - s - 1) % P]])
            for s in range(P - 1):
                send("gather", data[r, (r + 1 - s) % P], to=rank[(r + 1) % P], tag=s, group=sends)
                recv("gather", data[r, (r - s) % P], source=rank[(r - 1) % P], tag=s)
            wait(sends)
