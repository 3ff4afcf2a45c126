"""Brute force for small PyTorch programs: reachability between all steps, and every reuse of every block.

A program is a list of tuples over numbered streams, events and variables:
("new", stream, variable), ("del", variable), ("read" | "write", stream, variable, start, stop, step),
("record_stream", variable, stream), ("record", stream, event), ("wait", stream, event),
("wait_stream", stream, other) and ("synchronize", stream).
"""

from dataclasses import dataclass, field
from itertools import combinations

SIZE = 6


@dataclass(eq=False)
class _Tensor:
    home: int
    born: int
    died: float = float("inf")
    recorded: set = field(default_factory=set)
    over_before_reuse: set = field(default_factory=set)
    uses: list = field(default_factory=list)


def races(program):
    """Whether two conflicting steps are unordered, for some choice that the allocator may make."""
    after = {stream: set() for stream in range(8)}
    events, live, tensors = {}, {}, []
    ancestors = {}

    def free(variable, time):
        if tensor := live.pop(variable, None):
            tensor.died = time
            for stream in tensor.recorded - {tensor.home}:
                tensor.over_before_reuse |= after[stream]

    for time, (kind, *rest) in enumerate(program):
        if kind == "new":
            free(rest[1], time - 0.5)
            tensors.append(live.setdefault(rest[1], _Tensor(rest[0], time)))
        elif kind == "del":
            free(rest[0], time)
        elif kind in ("read", "write") and rest[1] in live:
            stream, variable, *bounds = rest
            ancestors[time] = set(after[stream])
            after[stream].add(time)
            live[variable].uses.append((time, kind == "write", set(range(SIZE)[slice(*bounds)])))
        elif kind == "record_stream" and rest[0] in live:
            live[rest[0]].recorded.add(rest[1])
        elif kind == "record":
            events[rest[1]] = set(after[rest[0]])
        elif kind == "wait":
            after[rest[0]] |= events.get(rest[1], set())
        elif kind == "wait_stream":
            after[rest[0]] |= after[rest[1]]
        elif kind == "synchronize":
            for stream in after:
                after[stream] |= after[rest[0]]

    for tensor in tensors:
        for (first, writes, cells), (second, also_writes, others) in combinations(tensor.uses, 2):
            if (writes or also_writes) and cells & others and first not in ancestors[second]:
                return True
    return any(
        writes and first not in ancestors[second] | old.over_before_reuse
        for old, new in combinations(tensors, 2)
        if old.home == new.home and old.died < new.born
        for first, _, _ in old.uses
        for second, writes, _ in new.uses
    )
