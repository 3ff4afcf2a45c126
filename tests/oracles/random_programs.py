"""Random programs that use the whole language, as text."""

from hypothesis import strategies as st

SIZES = [{"N": n, "M": m, "k": k} for n in (1, 2, 3, 4, 5) for m in (1, 2, 3) for k in (-1, 0, 1)]

_HEAD = """\
from ordain.lang import *

TWO = 2


@program
def random(N: size, M: size, k: int):
    assume(-1 <= k <= 1)
    x, ring, flat, s = buffer(N + 2), buffer(3, M), buffer(2 * N + 8), buffer()
    window = view(flat, shape=(N, 2), strides=({}, {}), offset={})
"""
_STREAMS = """\
    a, b, lanes = stream(blocking={}), stream(), stream(3, blocking={})
    main = default_stream()
    done, slots = event(), event(3)
"""


def programs(**options):
    """A Hypothesis strategy. The options are those of `random_program`."""
    return st.randoms(use_true_random=True).map(lambda random: random_program(random, **options))


def random_program(random, streams=None, data=False, products=False, faults=True):
    """`data` adds conditions and indices that depend on data, and `products` terms that are not affine.

    Without `faults`, indices stay in bounds and nothing is freed, so that only order can be wrong.
    """
    streams = random.random() < 0.85 if streams is None else streams
    return _Writer(random, streams, data, products, faults).program()


class _Writer:
    def __init__(self, random, streams, data, products, faults):
        self.random, self.streams, self.data, self.products, self.faults = (
            random,
            streams,
            data,
            products,
            faults,
        )
        self.lines, self.budget, self.ops = [], random.randint(4, 11), 0

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def program(self):
        head = _HEAD.format(*self.pick((2, 1, 0), (1, 2, 3), (-2, 1, "2 * N"), (0, 1, 1), (2, 3, "k + 1")))
        if self.streams:
            head += _STREAMS.format(self.chance(0.4), self.chance(0.2))
        while self.budget > 0:
            self.statement(1, [], None if self.streams else "host", False)
        return head + "".join(self.lines)

    def emit(self, depth, text):
        self.lines.append(f"{'    ' * depth}{text}\n")

    def block(self, depth, *where):
        for _ in range(self.pick(1, 2, 2, 3, 4)):
            self.statement(depth, *where)
            if self.budget <= 0:
                break

    def term(self, loops):
        i = self.pick(*loops) if loops else self.pick("0", "1", "(N - 1)")
        choices = [i, i, i, f"{i} + 1", f"{i} - 1", f"{i} // TWO", f"N - 1 - {i}", f"min({i}, M)", f"{i} + k"]
        choices += [f"max({i} - 1, 0)", f"2 * {i}", f"{i} + {self.pick(*loops, '1')}", "0", f"{i} % -2"]
        return self.pick(*choices, *[f"{i} * M", f"{i} % M", f"{i} // M"] * self.products)

    def slot(self, loops):
        modulus = self.pick(2, 2, 3, 3, 3, 4 if self.faults else 1)
        i = self.pick(*loops) if loops else "0"
        return self.pick(f"{i} % {modulus}", f"{i} % {modulus}", f"({self.term(loops)}) % {modulus}", "0")

    def cells(self, loops):
        t, slot = self.term(loops), self.slot(loops)
        choices = [
            f"ring[{slot}]",
            f"ring[{slot}, :]",
            f"ring[{slot}, 0]",
            "s[()]",
            f"ring[:, {self.pick('0', '1:')}]",
        ]
        choices += [
            f"x[min(max({t}, 0), N)]",
            self.pick("x", "x[::2]", "x[1::2]", "x[::-2]", "window", "flat[3:6]"),
        ]
        if self.faults:
            choices += [
                f"x[{t}]",
                f"x[{t} : {self.term(loops)} + 2]",
                f"window[{t}]",
                f"flat[{t}]",
                f"window[{t}, 1]",
            ]
        return self.pick(*choices, *["x[s[()]]"] * self.data)

    def stream(self, loops):
        return self.pick("a", "a", "b", "b", "main", f"lanes[{self.slot(loops)}]")

    def event(self, loops):
        return self.pick("done", f"slots[{self.slot(loops)}]")

    def condition(self, loops):
        i = self.pick(*loops) if loops else "N"
        plain = (f"{i} >= {self.pick(1, 2, 3)}", f"{i} % 2 == 0", f"{self.term(loops)} < M", f"0 < {i} != 2")
        return self.pick(
            *plain, f"{self.pick(*plain)} {self.pick('and', 'or', 'and not')} {self.pick(*plain)}"
        )

    def statement(self, depth, loops, on, parallel):
        roll = self.random.random()
        if roll < (0.55, 0.08, 0)[len(loops)]:
            self.loop(depth, loops, on, parallel)
        elif roll > 0.88 and depth < 5:
            on_data = self.data and on and self.chance(0.6)
            self.emit(depth, f"if {self.cells(loops)} > 0:" if on_data else f"if {self.condition(loops)}:")
            self.block(depth + 1, loops, on, parallel)
            for clause in self.pick((), (), ("else:",), (f"elif {self.condition(loops)}:", "else:")):
                self.emit(depth, clause)
                self.statement(depth + 1, loops, on, parallel)
        elif self.streams and not parallel and self.chance(0.08):
            self.budget -= 1
            self.emit(depth, f"synchronize({self.pick('', self.stream(loops), self.event(loops))})")
        elif on is None or (self.streams and not parallel and depth < 4 and self.chance(0.1)):
            on = "host" if self.chance(0.12) else self.stream(loops)
            self.emit(depth, f"with {on}:")
            self.block(depth + 1, loops, on, parallel)
        else:
            self.budget -= 1
            self.step(depth, loops, on != "host" and not parallel)

    def loop(self, depth, loops, on, parallel):
        name = "ij"[len(loops)]
        outer = self.pick(*loops, "M")
        bounds = self.pick(
            "N", "N", "N", "N", "1, N", "N - 1, -1, -1", "0, N, 2", "N, 0, -2", outer, f"{outer}, N", "2"
        )
        unordered = on is not None and self.chance(0.4)
        self.emit(depth, f"for {name} in {'parallel' if unordered else 'range'}({bounds}):")
        if self.chance(0.15):
            self.emit(depth + 1, f"t{name} = {self.term([*loops, name])}")
            name = f"t{name}"
        self.block(depth + 1, [*loops, name], on, parallel or unordered)

    def step(self, depth, loops, may_order):
        roll = self.random.random()
        if may_order and roll < 0.5:
            choices = (
                f"record({self.event(loops)})",
                f"wait({self.event(loops)})",
                f"wait({self.stream(loops)})",
            )
            self.emit(depth, self.pick(*choices))
        elif roll > 0.9 and self.faults:
            self.emit(depth, f"{self.pick('alloc', 'free')}({self.cells(loops)})")
        elif self.chance(0.25):
            target = self.pick("s[()]", f"ring[{self.slot(loops)}, 0]", f"x[({self.term(loops)}) % 3]")
            self.emit(depth, f"{target} {self.pick('=', '+=')} 2 * f({self.cells(loops)})")
        else:
            self.ops += 1
            modes = self.pick(
                ["reads"], ["writes"], ["reads", "writes"], ["writes"], ["atomics"], ["reads", "atomics"]
            )
            self.emit(depth, f'op("k{self.ops}", {", ".join(f"{m}=[{self.cells(loops)}]" for m in modes)})')
