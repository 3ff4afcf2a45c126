"""Pairs of loop programs, the second a right or wrong rewriting of the first, and what running them shows.

It shares no code with Ordain. A run lists each assignment with the cells that it reads and writes.
"""

import itertools
import textwrap

HEAD = "from ordain.lang import *\n@program\ndef f(N: size):\n    a, b = buffer(99, 99), buffer(99, 99)\n"


def _assignment(rng, constant):
    def cell(subscripts):
        return f"{rng.choice('ab')}[{', '.join(f'{s} + {rng.randint(8, 9)}' for s in subscripts)}]"

    written = rng.choice([("{i}", "{j}"), ("{i}", "{j}"), ("{j}", "{i}"), ("{i}", "0"), ("0", "{j}")])
    read = rng.choice([("{i}", "{j}"), ("{j}", "{i}"), written])
    return f"{cell(written)} = {cell(read)} * {constant}"


def _axis(rng, name):
    """Ways to go through range(N), some of them faulty: each part is its loop headers and its value."""
    every, tiles = f"for {name} in range(N):", f"for {name}{name} in range(0, N, 2):"
    return rng.choice(
        [
            [([every], name)],
            [([every], name)],
            [([f"for {name} in parallel(N):"], name)],
            [([every], f"(N - 1 - {name})")],
            [([f"for {name} in range(1, N + 1):"], f"({name} - 1)")],
            [
                (
                    [
                        tiles,
                        f"for {name} in range({name}{name}, min({name}{name} + {rng.choice([2, 2, 3])}, N)):",
                    ],
                    name,
                )
            ],
            [([], "0"), ([f"for {name} in range({rng.choice([1, 1, 0, 2])}, N):"], name)],
            [([f"for {name} in range({start}, N, 2):"], name) for start in range(rng.choice([2, 2, 1]))],
        ]
    )


def _nest(headers, body):
    return "".join(
        " " * depth + line + "\n" for depth, line in [*enumerate(headers), *((len(headers), s) for s in body)]
    )


def versions(rng):
    """The bodies of the two versions."""
    statements = [_assignment(rng, rng.choice([2, 3])) for _ in range(rng.randint(1, 2))]
    before = _nest(["for i in range(N):", "for j in range(N):"], [s.format(i="i", j="j") for s in statements])
    rows, columns, swapped = _axis(rng, "i"), _axis(rng, "j"), rng.random() < 0.3
    after = ""
    for body in rng.choice([[statements], [statements], [[s] for s in statements], [statements[::-1]]]):
        for (outer, i), (inner, j) in itertools.product(rows, columns):
            after += _nest(inner + outer if swapped else outer + inner, [s.format(i=i, j=j) for s in body])
    return before, after


def source(body):
    return HEAD + textwrap.indent(body, "    ")


def run(body, size):
    """Each assignment as ((written, read, constant), the iterations of the parallel loops that it is in)."""
    steps, lanes, serial = [], [], itertools.count()

    class Read(tuple):
        def __mul__(self, constant):
            return tuple(self), constant

    class Buffer(str):
        def __getitem__(self, index):
            return Read((str(self), index))

        def __setitem__(self, index, value):
            steps.append((((str(self), index), *value), tuple(lanes)))

    def parallel(count):
        this = next(serial)
        for k in range(count):
            lanes.append((this, k))
            yield k
            lanes.pop()

    exec(body, {"N": size, "a": Buffer("a"), "b": Buffer("b"), "parallel": parallel})
    return steps


def results(body, size):
    """For each cell that ends changed: the cell whose first value it then holds, and times what."""
    memory = {}
    for (written, read, constant), _ in run(body, size):
        origin, factor = memory.get(read, (read, 1))
        memory[written] = origin, factor * constant
    return frozenset(memory.items())


def has_race(body, size):
    steps = itertools.combinations(run(body, size), 2)
    return any(_clash(first, second) and _beside(a, b) for (first, a), (second, b) in steps)


def _clash(first, second):
    return first[0] in second[:2] or second[0] == first[1]


def _beside(first, second):
    return any(x[0] == y[0] and x[1] != y[1] for x, y in zip(first, second))
