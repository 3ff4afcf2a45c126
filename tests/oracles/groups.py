"""Random pipelines of one-dimensional stages, run in their own order or group by group.

It shares no code with Ordain. A stage is (extent, written array, [(read array, offset), ...]).
"""

ARRAYS = "abcd"


def pipeline(rng):
    return [
        (
            rng.choice(["N", "N", "N", "M"]),
            rng.choice(ARRAYS),
            [(rng.choice(ARRAYS), rng.choice([1, 1, 1, 0, 2])) for _ in range(rng.randint(1, 2))],
        )
        for _ in range(rng.randint(3, 6))
    ]


def source(stages):
    lines = ["from ordain.lang import *", "@program", "def f(N: size, M: size):"]
    lines += [f"    {name} = buffer(N + M + 2)" for name in ARRAYS]
    for extent, written, reads in stages:
        value = " + ".join(f"{name}[i + {offset}]" for name, offset in reads)
        lines += [f"    for i in range({extent}):", f"        {written}[i + 1] = {value}"]
    return "\n".join(lines) + "\n"


def history(stages, groups, sizes):
    """For each cell, the writes to it in order, and the reads that come between each two of them."""
    cells = {}
    for group in groups:
        (extent,) = {stages[number][0] for number in group}
        for i in range(sizes[extent]):
            for number in group:
                _, written, reads = stages[number]
                for name, offset in reads:
                    cells.setdefault((name, i + offset), [set()])[-1].add((number, i))
                cells.setdefault((written, i + 1), [set()]).extend([(number, i), set()])
    return cells


def keeps_everything(stages, groups):
    if any(len({stages[number][0] for number in group}) > 1 for group in groups):
        return False
    alone, sizes = [[number] for number in range(len(stages))], {"N": 4, "M": 5}
    return history(stages, groups, sizes) == history(stages, alone, sizes)
