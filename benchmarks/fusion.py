"""Fusion against torch.fx's partitioner and a greedy, in CPU time.

python benchmarks/fusion.py [fx] [scale] [kernel]
"""

import multiprocessing
import random
import resource
import sys
import time
from pathlib import Path

import ordain
from ordain.api.fuse import read_graph
from ordain.model.digraph import adjacency, topological

# One transformer layer: each operator's type, and how far back its inputs are.
LAYER = [
    *[
        ("mul", 1),
        ("mul", 2),
        ("mul", 3),
        ("relu", 3),
        ("relu", 3),
        ("relu", 3),
        ("mul", 3, 2),
        ("sigmoid", 1),
    ],
    *[("mul", 1, 3), ("relu", 1), ("mul", 1), ("add", 1, 12), ("sigmoid", 1), ("mul", 1), ("relu", 1)],
    *[("mul", 1, 2), ("mul", 1), ("add", 1, 5), ("sigmoid", 1), ("add", 1, 2)],
]
UNSUPPORTED = "sigmoid"


def layers(count):
    return [(kind, [n - k for k in back]) for n in range(count) for kind, *back in [LAYER[n % len(LAYER)]]]


def tangle(count):
    """Each operator reads one or two of the eight before it, and a fifth of them are unsupported."""
    choose, nodes = random.Random(0), []
    for n in range(count):
        kind = UNSUPPORTED if choose.random() < 0.2 else choose.choice(["relu", "add"])
        nodes.append((kind, [choose.randint(max(n - 8, -1), n - 1) for _ in range(1 + (kind == "add"))]))
    return nodes


def as_graph(nodes):
    graph = ordain.Graph()
    for n, (kind, sources) in enumerate(nodes):
        graph.op(f"n{n}", kind, [f"t{source}" for source in sources], f"t{n}")
    return graph


def as_fx(nodes):
    import torch

    graph = torch.fx.Graph()
    values = {-1: graph.placeholder("x")}
    for n, (kind, sources) in enumerate(nodes):
        padded = [values[source] for source in sources] + [2] * (kind == "mul" and len(sources) == 1)
        values[n] = graph.call_function(getattr(torch, kind), tuple(padded))
    graph.output([value for value in values.values() if not value.users])
    return torch.fx.GraphModule(torch.nn.Module(), graph)


def timed(work, repeat=1):
    seconds = []
    for _ in range(repeat):
        start = time.process_time()
        result = work()
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def against_fx(family):
    from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
    from torch.fx.passes.operator_support import create_op_support

    module = as_fx(family(2000))
    support = create_op_support(lambda _, n: n.op == "call_function" and n.target.__name__ != UNSUPPORTED)
    theirs, slow = timed(lambda: CapabilityBasedPartitioner(module, support, True).propose_partitions())
    print(f"{family.__name__}, 2,000 nodes: torch.fx {slow:.1f} s, {len(theirs)} groups")
    for mode in ("any", "connected"):
        partitioner = ordain.torch.Partitioner(module, support, True, mode=mode)
        ours, fast = timed(partitioner.propose_partitions, repeat=3)
        assert partitioner.result.optimal and (mode != "any" or len(ours) <= len(theirs))
        print(f"  {mode:9} {fast:.3f} s, {len(ours)} groups, optimal; {slow / fast:.0f} times faster")


def scaling(family, mode):
    times = []
    for count in (2000, 20_000):
        graph = as_graph(family(count))
        result, seconds = timed(
            lambda g=graph: ordain.fuse(g, unsupported=[UNSUPPORTED], mode=mode), repeat=2
        )
        times.append(seconds)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{family.__name__}, {mode}: 20,000 nodes in {times[1]:.2f} s, {times[1] / times[0]:.1f} times as"
        f" long as 2,000; {peak:.0f} MB; {result.cost} groups, gap {result.gap}"
    )


def heaviest_edge_first(graph):
    """Merges the ends of each edge in turn where the default kernel rules and acyclicity allow it."""
    active, kinds = set(graph.active), [operator.op_type for operator in graph.operators]
    tensors = [
        (graph.tensor[name].bytes, producer, graph.consumers[name])
        for name, (producer,) in graph.producers.items()
        if producer in active and name in graph.consumers
    ]
    edges = [(size, u, v) for size, u, consumers in tensors for v in consumers]
    label = list(range(len(kinds)))
    for _, u, v in sorted(edges, key=lambda edge: -edge[0]):
        trial = [label[u] if group == label[v] else group for group in label]
        members = [kind for kind, group in zip(kinds, trial) if group == label[u]]
        inner = (kinds[a] for _, a, b in edges if trial[a] == trial[b])
        between = adjacency(len(kinds), ((trial[a], trial[b]) for _, a, b in edges if trial[a] != trial[b]))
        if (
            len(members) <= 8
            and sum(kind in ("Conv", "Gemm", "MatMul") for kind in members) <= 1
            and not any(kind == "LRN" or "Pool" in kind for kind in inner)
            and len(topological(between)) == len(kinds)
        ):
            label = trial
    groups = [[n for n in active if label[n] == group] for group in {label[n] for n in active}]
    assert ordain.fuse(graph, mode="kernel", verify=groups)
    return sum(size for size, u, consumers in tensors if any(label[v] != label[u] for v in consumers))


def kernels():
    import onnx

    for path in sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx")):
        graph = read_graph(path)
        result, seconds = timed(lambda g=graph: ordain.fuse(g, mode="kernel"))
        greedy = heaviest_edge_first(graph)
        print(
            f"{path.stem:19} {result.cost:>11,} bytes, gap {result.gap}, {seconds:.2f} s;"
            f" greedy {greedy:>11,}, {greedy / result.cost:.3f} times as many"
        )


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["scale", "kernel", "fx"]
    if "scale" in wanted:  # First, and each in a process of its own, so that the peak memory is its own.
        for arguments in [(family, mode) for family in (layers, tangle) for mode in ("any", "connected")]:
            child = multiprocessing.get_context("spawn").Process(target=scaling, args=arguments)
            child.start()
            child.join()
    if "kernel" in wanted:
        kernels()
    if "fx" in wanted:
        against_fx(layers)
        against_fx(tangle)
