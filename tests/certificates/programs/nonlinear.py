"""Programs that are not affine. Those named `bad_*` break a rule; the rest are safe."""

from ordain.lang import (
    alloc,
    assume,
    buffer,
    event,
    free,
    host,
    op,
    parallel,
    program,
    record,
    size,
    stream,
    synchronize,
    view,
    wait,
)


@program
def four_stage_ring(N: size, D: size):
    a, b, c = buffer(D), buffer(D), buffer(D)
    s = stream(4)
    full, empty = event(3, D), event(3, D)
    for i in range(N):
        with s[0]:
            if i >= D:
                wait(empty[0, i % D])
            op("load", writes=[a[i % D]])
            record(full[0, i % D])
        with s[1]:
            wait(full[0, i % D])
            if i >= D:
                wait(empty[1, i % D])
            op("decode", reads=[a[i % D]], writes=[b[i % D]])
            record(empty[0, i % D])
            record(full[1, i % D])
        with s[2]:
            wait(full[1, i % D])
            if i >= D:
                wait(empty[2, i % D])
            op("gemm", reads=[b[i % D]], writes=[c[i % D]])
            record(empty[1, i % D])
            record(full[2, i % D])
        with s[3]:
            wait(full[2, i % D])
            op("store", reads=[c[i % D]])
            record(empty[2, i % D])


@program
def one_back_edge(N: size, D: size, M: size):
    a, b = buffer(D, M), buffer(D, M)
    copy, compute, drain = stream(), stream(), stream()
    done = event(D)
    for i in range(N):
        with copy:
            if i >= D:
                wait(done[i % D])
            op("load", writes=[a[i % D, :]])
        with compute:
            wait(copy)
            op("gemm", reads=[a[i % D, :]], writes=[b[i % D, :]])
        with drain:
            wait(compute)
            op("store", reads=[b[i % D, :]])
            record(done[i % D])


@program
def flat_ring(N: size, D: size, C: size):
    ring = buffer(D * C)
    copy, compute = stream(), stream()
    full, empty = event(D), event(D)
    for i in range(N):
        slot = i % D
        with copy:
            if i >= D:
                wait(empty[slot])
            op("load", writes=[ring[slot * C : (slot + 1) * C]])
            record(full[slot])
        with compute:
            wait(full[slot])
            op("gemm", reads=[ring[slot * C : (slot + 1) * C]])
            record(empty[slot])


@program
def prefetch_ring(N: size, D: size):
    ring = buffer(D)
    copy, compute = stream(), stream()
    full, empty = event(D), event(D)
    with copy:
        for k in range(min(D, N)):
            op("prime", writes=[ring[k]])
            record(full[k])
    for i in range(N):
        with compute:
            wait(full[i % D])
            op("gemm", reads=[ring[i % D]])
            record(empty[i % D])
        if i + D < N:
            with copy:
                wait(empty[i % D])
                op("load", writes=[ring[(i + D) % D]])
                record(full[i % D])


@program
def nested_ring(N: size, M: size, D: size):
    ring = buffer(D)
    copy, compute = stream(), stream()
    empty = event(D)
    for i in range(N):
        for j in range(M):
            step = i * M + j
            with copy:
                if step >= D:
                    wait(empty[step % D])
                op("load", writes=[ring[step % D]])
            with compute:
                wait(copy)
                op("gemm", reads=[ring[step % D]])
                record(empty[step % D])


@program
def event_per_step(N: size, D: size):
    ring = buffer(D)
    copy, compute = stream(), stream()
    used = event(N)
    for i in range(N):
        with copy:
            if i >= D:
                wait(used[i - D])
            op("load", writes=[ring[i % D]])
        with compute:
            wait(copy)
            op("gemm", reads=[ring[i % D]])
            record(used[i])


@program
def bad_spare_slot(N: size, D: size):
    assume(D >= 3)
    ring = buffer(D)
    copy, compute = stream(), stream()
    empty = event(D + 1)
    for i in range(N):
        with copy:
            if i > D:
                wait(empty[i % (D + 1)])
            op("load", writes=[ring[i % D]])
        with compute:
            wait(copy)
            op("gemm", reads=[ring[i % D]])
            record(empty[i % (D + 1)])


@program
def ring_on_two_lanes(N: size, D: size):
    ring = buffer(D)
    copy, compute = stream(2), stream(2)
    empty = event(D)
    for i in range(N):
        with copy[i % 2]:
            if i >= D:
                wait(empty[i % D])
            op("load", writes=[ring[i % D]])
        with compute[i % 2]:
            wait(copy[i % 2])
            op("gemm", reads=[ring[i % D]])
            record(empty[i % D])


@program
def round_robin(N: size, P: size):
    scratch, out = buffer(P), buffer(N)
    lanes, main = stream(P), stream()
    for i in range(N):
        with lanes[i % P]:
            op("work", writes=[scratch[i % P], out[i]])
    with main:
        for p in range(P):
            wait(lanes[p])
        op("reduce", reads=[out])


@program
def bad_round_robin(N: size, P: size):
    out = buffer(N)
    lanes, main = stream(P), stream()
    for i in range(N):
        with lanes[i % P]:
            op("work", writes=[out[i]])
    with main:
        for p in range(min(P, 4)):
            wait(lanes[p])
        op("reduce", reads=[out])


@program
def relay(N: size, P: size):
    total = buffer()
    lanes, baton = stream(P), event()
    for i in range(N):
        with lanes[i % P]:
            if i > 0:
                wait(baton)
            op("add", reads=[total[()]], writes=[total[()]])
            record(baton)


@program
def fork_and_join(N: size, P: size, C: size):
    data = buffer(N * C)
    lanes, main, ready = stream(P), stream(), event()
    with main:
        op("fill", writes=[data])
        record(ready)
    for i in range(N):
        with lanes[i % P]:
            wait(ready)
            op("scale", reads=[data[i * C : (i + 1) * C]], writes=[data[i * C : (i + 1) * C]])
    synchronize()
    with host:
        op("print", reads=[data])


@program
def leading_dimension(N: size, M: size, lda: size):
    assume(lda >= M)
    a = buffer(N * lda)
    for i in parallel(N):
        for j in parallel(M):
            a[i * lda + j] = 0


@program
def bad_leading_dimension(N: size, M: size, lda: size):
    a = buffer(N * lda + M)
    for i in parallel(N):
        for j in range(M):
            a[i * lda + j] = 0


@program
def three_axes(N: size, M: size, K: size):
    a = buffer(N * M * K)
    for i in parallel(N):
        for j in parallel(M):
            for k in parallel(K):
                a[(i * M + j) * K + k] = 0


@program
def ragged_chunks(N: size, C: size, P: size):
    data = buffer(N)
    lanes = stream(P)
    for i in range((N + C - 1) // C):
        with lanes[i % P]:
            op("copy", writes=[data[i * C : min((i + 1) * C, N)]])


@program
def bad_ragged_chunks(N: size, C: size):
    data = buffer(N)
    lanes = stream(2)
    for i in range((N + C - 1) // C):
        with lanes[i % 2]:
            op("copy", writes=[data[i * C : (i + 1) * C]])


@program
def even_shares(N: size, P: size):
    data = buffer(N)
    lanes = stream(P)
    for p in range(P):
        with lanes[p]:
            op("copy", writes=[data[p * N // P : (p + 1) * N // P]])


@program
def ceiling_shares(N: size, P: size):
    data = buffer(N)
    lanes = stream(P)
    share = (N + P - 1) // P
    for p in range(P):
        with lanes[p]:
            op("copy", writes=[data[p * share : min((p + 1) * share, N)]])


@program
def strided_loop(N: size, C: size):
    data = buffer(N)
    for i in parallel(0, N, C):
        op("tile", writes=[data[i : min(i + C, N)]])


@program
def strided_pipeline(N: size, C: size):
    ring, data = buffer(2, C), buffer(N)
    copy, compute = stream(), stream()
    empty = event(2)
    for i in range(0, N, C):
        slot = i // C % 2
        with copy:
            if i >= 2 * C:
                wait(empty[slot])
            op("load", reads=[data[i : min(i + C, N)]], writes=[ring[slot, :]])
        with compute:
            wait(copy)
            op("gemm", reads=[ring[slot, :]])
            record(empty[slot])


@program
def grid_stride(N: size, P: size):
    data = buffer(N)
    lanes = stream(P)
    for p in range(P):
        with lanes[p]:
            for i in range(p, N, P):
                op("one", writes=[data[i]])
            op("all", reads=[data[p::P]])


@program
def strided_view(N: size, M: size, S: size):
    assume(S >= M)
    base = buffer(N * S)
    rows = view(base, shape=(N, M), strides=(S, 1))
    for i in parallel(N):
        op("row", writes=[rows[i, :]])


@program
def bad_strided_view(N: size, M: size, S: size):
    assume(S >= M - 1)
    base = buffer(N * S + 1)
    rows = view(base, shape=(N, M), strides=(S, 1))
    for i in parallel(N):
        op("row", writes=[rows[i, :]])


@program
def chunk_lifetimes(N: size, C: size):
    pool = buffer(2 * C)
    main = stream()
    for i in range(N):
        with main:
            alloc(pool[i % 2 * C : (i % 2 + 1) * C])
            op("use", writes=[pool[i % 2 * C : (i % 2 + 1) * C]])
            free(pool[i % 2 * C : (i % 2 + 1) * C])


@program
def divisible(N: size, C: size):
    assume(N % C == 0)
    data = buffer(N)
    for i in parallel(0, N, C):
        op("tile", writes=[data[i : i + C]])


@program
def backwards(N: size, k: int):
    assume(k < 0)
    data = buffer(-k)
    for i in range(N):
        data[-(i % k)] = 0


@program
def bad_backwards(N: size, k: int):
    assume(k < 0)
    data = buffer(-k)
    for i in range(N):
        data[i % k] = 0


@program
def squares(N: size):
    a = buffer(N * N)
    for i in parallel(N):
        a[i * i] = 0


@program
def packed_triangle(N: size):
    a = buffer(N * (N + 1) // 2)
    for i in parallel(N):
        for j in range(i + 1):
            a[i * (i + 1) // 2 + j] = 0


@program
def bad_squares(N: size):
    a = buffer(16)
    for i in parallel(N):
        a[i * i % 16] = 0


@program
def bad_products(N: size, M: size):
    a = buffer(N * M + 1)
    for i in parallel(1, N):
        for j in range(1, M):
            a[i * j] = 0


@program
def bad_remainders(N: size):
    a = buffer(N)
    for i in parallel(2, N):
        a[N % i] = 0
