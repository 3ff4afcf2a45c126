"""The scratch buffer and its lower bound, against every order of stacking the tensors."""

import itertools
from random import Random

import pytest

from ordain.plans.streams import scratch
from ordain.plans.streams.schedule import synchronise


def random_schedule(random, count):
    """One tensor for each kernel. Gives the arguments of `place`, and the pairs that may not overlap."""
    stream_of = random.choices(range(random.choice([1, 1, 3])), k=count)
    needs = [set(random.sample(range(k), min(k, random.randint(0, 2)))) for k in range(count)]
    users = [[k, *(later for later in range(count) if k in needs[later])] for k in range(count)]
    before = []
    for k in range(count):
        direct = needs[k] | {j for j in range(k) if stream_of[j] == stream_of[k]}
        before.append(direct.union(*(before[j] for j in direct)))
    rivals = {(a, b) for b in range(count) for a in range(b) if not before[b].issuperset(users[a])}
    sizes = random.choices([0, 100, 256, 512, 700, 768, 1024, 1280], k=count)
    return (sizes, users, stream_of, synchronise(needs, stream_of)[1]), rivals


def least_height(sizes, rivals):
    """A placement can sink until each tensor rests on a rival, so some order of stacking is least."""

    def height(order):
        ends = {}
        for t in order:
            floor = max((ends[u] for u in ends if (min(t, u), max(t, u)) in rivals), default=0)
            ends[t] = -(-floor // 256) * 256 + max(sizes[t], 1)
        return max(ends.values())

    return min(map(height, itertools.permutations(range(len(sizes)))))


def test_z3_closes_the_gaps_that_the_greedy_and_the_clique_leave():
    lowered = raised = 0
    for seed in range(60):
        arguments, rivals = random_schedule(Random(seed), 6)
        sizes, (offsets, bound) = arguments[0], scratch.place(*arguments)
        ends = [offset + max(size, 1) for offset, size in zip(offsets, sizes)]
        assert all(ends[a] <= offsets[b] or ends[b] <= offsets[a] for a, b in rivals)
        assert bound == max(ends) == least_height(sizes, rivals) and not any(o % 256 for o in offsets)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(scratch, "_MAX_PAIRS", -1)
            greedy, clique = scratch.place(*arguments)
        top = max(offset + max(size, 1) for offset, size in zip(greedy, sizes))
        assert clique <= bound <= top
        lowered, raised = lowered + (top > bound), raised + (clique < bound)
    assert lowered and raised
