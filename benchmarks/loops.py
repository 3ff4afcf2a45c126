"""Verdict-only candidates: Ordain against Tadashi, on the same kernels and the same steps.

    pip install tadashi
    python benchmarks/loops.py POLYBENCH [MACRO...]    # the folder of PolyBench/C 4.2, and macros to define

Each candidate is one step that both tools have, at each place where Tadashi offers it. Loading and
dependence analysis are outside the clock for both, and no candidate is timed twice on one load, so
nothing is answered from memory of the same question. Times are CPU time.
"""

import re
import sys
import time
from pathlib import Path
from statistics import geometric_mean

from tadashi import TrEnum
from tadashi.node_type import NodeType
from tadashi.translators import Pet

import ordain

KERNELS = (
    "gemm 2mm 3mm atax bicg mvt doitgen gemver gesummv syrk syr2k trmm lu cholesky trisolv "
    "covariance jacobi-1d jacobi-2d seidel-2d fdtd-2d heat-3d floyd-warshall"
)
ROUNDS = 3


def loop_name(node, statements):
    """A band as Ordain names it. pet numbers statements as Ordain does, but with gaps."""
    statement, variable = re.search(r"(S_\d+)\[[^]]*\] -> \[\(-?(\w+)\)\]", node.expr).groups()
    return f"S{statements.index(statement)}.{variable}"


def candidates(scop):
    """Each as (Ordain's steps, Tadashi's node, its transformation, the arguments)."""
    nodes = scop.schedule_tree
    statements = sorted(set(re.findall(r"S_\d+", nodes[0].yaml_str)), key=lambda name: int(name[2:]))
    for node in nodes:
        if node.node_type == NodeType.BAND:
            outer = loop_name(node, statements)
            yield f"tile({outer}=32)", node, TrEnum.TILE_1D, (32,)
            if node.valid_transformation(TrEnum.INTERCHANGE):
                inner = loop_name(node.children[0], statements)
                yield f"interchange({outer}, {inner})", node, TrEnum.INTERCHANGE, ()
                yield f"tile({outer}=16, {inner}=8)", node, TrEnum.TILE_2D, (16, 8)
        elif node.node_type == NodeType.SEQUENCE:
            for k in range(len(node.children) - 1):
                if node.valid_args(TrEnum.FUSE, k, k + 1):
                    names = (loop_name(child.children[0], statements) for child in node.children[k : k + 2])
                    yield f"fuse({', '.join(names)})", node, TrEnum.FUSE, (k, k + 1)


def measure(source, include, macros):
    translator = Pet().set_source(source, [f"-I{include}", *(f"-D{macro}" for macro in macros)])
    (scop,) = translator.scops
    listed = list(candidates(scop))
    theirs = ours = float("inf")
    for _ in range(ROUNDS):
        start, expected = time.process_time(), []
        for _, node, transformation, args in listed:
            expected.append(node.transform(transformation, *args))
            scop.rollback()
        theirs = min(theirs, time.process_time() - start)

        schedule = ordain.Schedule(source, include_dirs=include, defines=dict.fromkeys(macros, 1))
        assert ordain.legal_many(schedule, [""])[
            0
        ]  # as Tadashi does on loading, judge the program as written
        start = time.process_time()
        verdicts = ordain.legal_many(schedule, [steps for steps, *_ in listed])
        ours = min(ours, time.process_time() - start)
    differing = [
        f"{steps}: Tadashi {legal}, Ordain {verdict.status}"
        for (steps, *_), legal, verdict in zip(listed, expected, verdicts)
        if verdict.status != ("proved" if legal else "violated")
    ]
    return len(listed), expected.count(False), theirs / len(listed), ours / len(listed), differing


def main(folder, macros):
    print(f"{'kernel':16}{'candidates':>11}{'illegal':>8}{'Tadashi ms':>12}{'Ordain ms':>11}{'ratio':>7}")
    ratios, differences = [], []
    for kernel in KERNELS.split():
        (source,) = folder.glob(f"**/{kernel}.c")
        count, illegal, theirs, ours, differing = measure(source, folder / "utilities", macros)
        print(f"{kernel:16}{count:11}{illegal:8}{theirs * 1e3:12.2f}{ours * 1e3:11.2f}{theirs / ours:7.1f}")
        ratios.append(theirs / ours)
        differences += [f"{kernel} {text}" for text in differing]
    print(f"ratio: least {min(ratios):.1f}, geometric mean {geometric_mean(ratios):.1f}")
    print("\n".join(differences) or "all verdicts are equal")
    return bool(differences)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
