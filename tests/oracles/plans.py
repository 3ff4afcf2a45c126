"""Brute force for plans: layouts by listing every element, and traces by running them."""

import itertools
from collections import defaultdict, deque


def offsets(shape, strides, offset=0):
    """The offset of every element, in row-major order."""
    return [
        offset + sum(i * s for i, s in zip(index, strides)) for index in itertools.product(*map(range, shape))
    ]


def interleaving(lines, rng):
    """The ops of a plan's trace in a random order that its streams and events allow.

    Each event is recorded once. A stream tends to run on for a while, so that some get far ahead.
    """
    queues, recorded = defaultdict(deque), set()
    for line in lines:
        if line["kind"] in ("op", "record", "wait"):
            queues[line["stream"]].append(line)
    eagerness = {name: rng.random() ** 4 + 1e-6 for name in queues}
    while any(queues.values()):
        able = [n for n, q in queues.items() if q and (q[0]["kind"] != "wait" or q[0]["event"] in recorded)]
        line = queues[rng.choices(able, [eagerness[name] for name in able])[0]].popleft()
        if line["kind"] == "record":
            recorded.add(line["event"])
        elif line["kind"] == "op":
            yield line


def longest_path(needs, times):
    finish = []
    for sources, time in zip(needs, times):
        finish.append(time + max((finish[source] for source in sources), default=0))
    return max(finish, default=0)
