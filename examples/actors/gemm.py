"""A warp-specialised GEMM. One warp group loads tiles by TMA, and another multiplies them."""

from ordain.lang import actor, arrive, barrier, buffer, commit, group, op, program, size, wait

STAGES, TILE_BYTES = 4, 16384


@program
def gemm(K: size):
    a, b, acc, c = buffer(STAGES), buffer(STAGES), buffer(), buffer()
    loader, math = actor(), actor()
    full, empty, wgmma = barrier(STAGES), barrier(STAGES), group(ordered=True)
    with loader:
        stage, phase = 0, 1
        for k in range(K):
            wait(empty[stage], parity=phase)
            arrive(full[stage], expect=2 * TILE_BYTES)
            op("load_a", writes=[a[stage]], signals=full[stage], nbytes=TILE_BYTES)
            op("load_b", writes=[b[stage]], signals=full[stage], nbytes=TILE_BYTES)
            stage = (stage + 1) % STAGES
            phase ^= stage == 0
    with math:
        for k in range(K):
            wait(full[k % STAGES], parity=k // STAGES % 2)
            op("mma", reads=[a[k % STAGES], b[k % STAGES]], writes=[acc], group=wgmma)
            commit(wgmma)
            wait(wgmma, pending=1)
            if k >= 1:
                arrive(empty[(k - 1) % STAGES])
        wait(wgmma, pending=0)
        op("epilogue", reads=[acc], writes=[c])
