"""Small jobs of two ranks, and what can go wrong in them, by a search that shares nothing with the capture.

A rank has the streams main and side, the tensors x and y, and the eager groups a and b.
"""

import itertools

from hypothesis import strategies as st

STREAM, TENSOR, GROUP = (st.sampled_from(names) for names in (["main", "side"], ["x", "y"], ["a", "b"]))
ACTION = st.one_of(
    st.tuples(st.sampled_from(["all_reduce", "iall_reduce", "message"]), STREAM, TENSOR, GROUP),
    st.tuples(st.sampled_from(["read", "write"]), STREAM, TENSOR),
    st.tuples(st.sampled_from(["wait", "wait", "synchronize"]), STREAM),
)


@st.composite
def jobs(draw):
    """The same actions on both ranks, but that the second may skip one or swap two. Rank 0 sends."""
    first = draw(st.lists(ACTION, min_size=2, max_size=6))
    second, k = list(first), draw(st.integers(0, len(first) - 2))
    second[k : k + 2] = draw(st.sampled_from([first[k : k + 2], first[k : k + 2][::-1], first[k : k + 1]]))
    return first, second


def script(job):
    calls = {
        "all_reduce": "dist.all_reduce({0}, group={1})",
        "iall_reduce": "works.append(dist.all_reduce({0}, group={1}, async_op=True))",
        "message": "works.append((dist.irecv if rank else dist.isend)({0}, right, {1}))",
        "read": "kept.append({0} + 1)",
        "write": "{0}.zero_()",
        "wait": "works and works[-1].wait()",
        "synchronize": "torch.cuda.current_stream().synchronize()",
    }
    lines = ["a, b, works, kept = dist.new_group(), dist.new_group(), [], []"]
    for rank, actions in enumerate(job):
        lines.append(f"if rank == {rank}:")
        lines += (f"    with {stream}: {calls[kind].format(*rest)}" for kind, stream, *rest in actions)
    return "\n".join(lines)


def faults(job):
    needs, uses, sides, turns = {}, {}, {}, {}
    for rank, actions in enumerate(job):
        last, latest = {}, None
        for k, (kind, stream, *rest) in enumerate(actions):
            step, own = (rank, k), kind in ("iall_reduce", "message")
            lane = rest[1] if own else "host" if kind == "synchronize" else stream
            needs[step] = {last.get(each) for each in ("host", stream, lane)} | {
                latest if kind == "wait" else None
            }
            needs[step].discard(None)
            last[lane], latest = step, step if own else latest
            if rest:
                uses[step] = (rest[0], kind != "read" and (kind, rank) != ("message", 0))
            if len(rest) == 2:
                turns[step] = {(rank, j) for j in range(k) if actions[j][3:] == (rest[1],)}
                sides.setdefault((rest[1], kind == "message"), ([], []))[rank].append(step)
    partner = {
        a: b
        for calls in sides.values()
        for pair in itertools.zip_longest(*calls)
        for a, b in (pair, pair[::-1])
    }
    ended = set()
    for _ in needs:
        begun = {step for step in needs if needs[step] | turns.get(step, set()) <= ended}
        ended = {step for step in begun if partner.get(step, step) in begun}
    if len(ended) < len(needs):
        return {"deadlock"}
    before = {}
    for step in sorted(needs):  # only rank 0 sends, so nothing comes back to order a rank's own steps
        before[step] = needs[step].union(*(before[need] for need in needs[step]))
    for a, b in itertools.combinations(sorted(uses), 2):
        if a[0] == b[0] and uses[a][0] == uses[b][0] and (uses[a][1] or uses[b][1]) and a not in before[b]:
            return {"race"}
    return set()
