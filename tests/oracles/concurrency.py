"""Brute force for small PyTorch programs with threads or CUDA graphs, by sets of ancestors.

Threads are lists of tuples. Tensors 0 and 1 exist from the start, and each thread has a third of its own:
("read" | "write", stream, tensor), ("new", stream), ("del",), ("record_stream", stream), ("record", stream,
event), ("wait", stream, event), ("wait_stream", stream, other), ("synchronize", stream or None),
("set" | "await", flag) and ("acquire" | "release",). Every interleaving is run.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import combinations

OWN = 2


@dataclass(eq=False)
class _Tensor:
    home: int = 0
    born: float = -1
    died: float = float("inf")
    pool: object = None
    recorded: set = field(default_factory=set)
    over: set = field(default_factory=set)
    uses: list = field(default_factory=list)


def interleavings(threads, done=(), flags=frozenset(), locked=False):
    """Each is a tuple of (thread, index)."""
    counts = [sum(thread == each for each, _ in done) for thread in range(len(threads))]
    if counts == list(map(len, threads)):
        yield done
    for thread, index in enumerate(counts):
        if index < len(threads[thread]):
            kind, *rest = threads[thread][index]
            if not (kind == "await" and rest[0] not in flags) and not (kind == "acquire" and locked):
                now = flags | {rest[0]} if kind == "set" else flags
                held = {"acquire": True, "release": False}.get(kind, locked)
                yield from interleavings(threads, (*done, (thread, index)), now, held)


def threads_race(threads):
    """Whether some timing leaves a conflict unordered, or one outside the lock comes in both orders."""
    orders = set()
    for timing in interleavings(threads):
        unordered, conflicts = _run(threads, timing)
        if unordered:
            return True
        orders |= conflicts
    return any((b, a) in orders and not (_locked(threads, *a) and _locked(threads, *b)) for a, b in orders)


def _locked(threads, thread, index):
    return threads[thread][:index].count(("acquire",)) > threads[thread][:index].count(("release",))


def _run(threads, timing):
    streams, hosts, events, sent = defaultdict(set), defaultdict(set), {}, {}
    shared, own, tensors, ancestors = [_Tensor(), _Tensor()], {}, [], {}

    def free(thread, time):
        if tensor := own.pop(thread, None):
            tensor.died = time
            tensor.over = hosts[thread].union(*(streams[s] for s in tensor.recorded - {tensor.home}))

    for time, step in enumerate(timing):
        thread, (kind, *rest) = step[0], threads[step[0]][step[1]]
        if kind in ("read", "write") and (tensor := own.get(thread) if rest[1] == OWN else shared[rest[1]]):
            streams[rest[0]] |= hosts[thread]
            ancestors[step] = set(streams[rest[0]])
            streams[rest[0]].add(step)
            tensor.uses.append((step, kind == "write"))
        elif kind == "new":
            free(thread, time - 0.5)
            tensors.append(own.setdefault(thread, _Tensor(rest[0], time)))
        elif kind == "del":
            free(thread, time)
        elif kind == "record_stream" and thread in own:
            own[thread].recorded.add(rest[0])
        elif kind == "record":
            events[rest[1]] = streams[rest[0]] | hosts[thread]
        elif kind == "wait":
            streams[rest[0]] |= events.get(rest[1], set())
        elif kind == "wait_stream":
            streams[rest[0]] |= streams[rest[1]]
        elif kind == "synchronize":
            hosts[thread].update(*(streams.values() if rest[0] is None else [streams[rest[0]]]))
        elif kind in ("set", "release"):
            sent[tuple(rest)] = set(hosts[thread])
        elif kind in ("await", "acquire"):
            hosts[thread] |= sent.get(tuple(rest), set())

    conflicts = {
        (first, second)
        for tensor in shared + tensors
        for (first, writes), (second, also_writes) in combinations(tensor.uses, 2)
        if writes or also_writes
    }
    reused = any(
        writes and first not in ancestors[second] | old.over
        for old, new in combinations(tensors, 2)
        if old.home == new.home and old.died < new.born
        for first, _ in old.uses
        for second, writes in new.uses
    )
    return reused or any(first not in ancestors[second] for first, second in conflicts), conflicts


def graphs_fail(graphs, shared_pool, program):
    """Whether there is a race, or a read of private memory that another block may have overwritten.

    A graph is a list of ("new", variable), ("del", variable), ("read" | "write", branch, variable) and
    ("wait", branch). Branch 1 forks from branch 0 at the start, and joins it at the end. Variable 0 is made
    outside. The program has ("replay", stream, graph), ("read" | "write", stream, variable) and
    ("wait", stream), where each of two streams or branches waits for the other.
    """
    live, tensors, bodies, time = {0: _Tensor()}, [], [], 0
    for number, graph in enumerate(graphs):
        bodies.append([])
        for kind, *rest in graph:
            time += 1
            if kind in ("new", "del") and rest[0] in live:
                live.pop(rest[0]).died = time - 0.5
            if kind == "new":
                live[rest[0]] = _Tensor(born=time, pool="one" if shared_pool else f"graph {number}")
                tensors.append(live[rest[0]])
                bodies[-1].append(("write", 0, live[rest[0]]))
            elif kind == "wait" or (kind != "del" and rest[1] in live):
                bodies[-1].append((kind, rest[0], *(live[variable] for variable in rest[1:])))
    uses, streams, replays = [], [set(), set()], defaultdict(set)

    def run(lanes, kind, lane, tensor=None):
        if kind == "wait":
            lanes[lane] |= lanes[1 - lane]
        else:
            uses.append((tensor, kind == "write", set(lanes[lane])))
            lanes[lane].add(len(uses) - 1)

    for kind, stream, *rest in program:
        if kind == "replay":
            lanes = [streams[stream] | replays[rest[0]] for _ in range(2)]
            for step in bodies[rest[0]]:
                run(lanes, *step)
            replays[rest[0]] = lanes[0] | lanes[1]
            streams[stream] = lanes[0] | lanes[1]
        elif kind == "wait" or rest[0] in live:
            run(streams, kind, stream, *(live[variable] for variable in rest))

    def alias(a, b):
        return a.pool and a.pool == b.pool and (a.died < b.born or b.died < a.born)

    for later, (tensor, writes, before) in enumerate(uses):
        for earlier, (other, also_writes, _) in enumerate(uses[:later]):
            if (
                (other is tensor or alias(other, tensor))
                and (writes or also_writes)
                and earlier not in before
            ):
                return True
        writers = [
            other for other, wrote, _ in uses[:later] if wrote and (other is tensor or alias(other, tensor))
        ]
        if not writes and tensor in writers and writers[-1] is not tensor:
            return True
    return False
