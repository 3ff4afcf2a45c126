"""The 1F1B pipeline schedule, on P ranks with M microbatches."""

from ordain.lang import actor, buffer, group, op, program, recv, send, size, wait


@program
def one_f_one_b(P: size, M: size):
    inputs, outputs = buffer(P, M), buffer(P, M)
    output_grads, input_grads = buffer(P, M), buffer(P, M)
    rank, isend = actor(P), group()

    def forward(r, m):
        if r > 0:
            recv("activation", inputs[r, m], source=rank[r - 1], tag=m)
        op("forward", reads=[inputs[r, m]], writes=[outputs[r, m]])
        if r < P - 1:
            send("activation", outputs[r, m], to=rank[r + 1], tag=m, group=isend)

    def backward(r, m):
        if r < P - 1:
            recv("gradient", output_grads[r, m], source=rank[r + 1], tag=m)
        op("backward", reads=[outputs[r, m], output_grads[r, m]], writes=[input_grads[r, m]])
        if r > 0:
            send("gradient", input_grads[r, m], to=rank[r - 1], tag=m, group=isend)

    for r in range(P):
        with rank[r]:
            warmup = P - 1 - r
            for turn in range(M + warmup):
                if turn < M:
                    forward(r, turn)
                if turn >= warmup:
                    backward(r, turn - warmup)
            wait(isend)
