"""Brute force for loop transformations: random loop trees, steps as surgery on them, and every pair tried."""

from dataclasses import dataclass, field
from itertools import combinations, count, product

SIZES = [{"N": n, "M": m} for n, m in product(range(1, 5), range(1, 4))]


@dataclass(eq=False)
class Assign:
    name: str
    write: tuple[str, str]
    reads: list[tuple[str, str]]
    around: list[tuple[str, str]]
    """Each loop's variable, and the arguments of its range."""
    guard: str = ""

    @property
    def text(self):
        return "{}[{}] = ".format(*self.write) + " + ".join("{}[{}]".format(*read) for read in self.reads)

    def instances(self, params):
        points = [dict(params)]
        for variable, bounds in self.around:
            points = [{**at, variable: k} for at in points for k in eval(f"range({bounds})", {}, at)]
        return [at for at in points if eval(self.guard or "True", {}, at)]


@dataclass(eq=False)
class For:
    body: list
    names: dict = field(default_factory=dict)
    values: dict = field(default_factory=dict)
    """For each statement inside, what it calls this loop, and the loop's value as Python source."""
    parts: dict = field(default_factory=dict)
    parallel: bool = False

    def around(self, body):
        """A copy of this loop with another body."""
        inside = statements(body)
        kept = [{s: table[s] for s in inside} for table in (self.names, self.values, self.parts)]
        return For(body, *kept, self.parallel)


def statements(body):
    return [s for node in body for s in (statements(node.body) if isinstance(node, For) else [node])]


def loops(body, outer=()):
    """Each loop, as the chain of loops from the top down to it."""
    for node in body:
        if isinstance(node, For):
            yield (*outer, node)
            yield from loops(node.body, (*outer, node))


def random_program(rng):
    """A tree, and its source."""
    numbers, lines = count(), []

    def subscript(around):
        names = [variable for variable, _ in around] or ["0"]
        a, b = rng.choice(names), rng.choice(names)
        return rng.choice(
            [a, a, a, f"{a} + 1", f"{a} - 1", f"{a} + {b}", f"2 * {a}", f"N - {a}", "0", f"{a} // 2"]
        )

    def cell(around):
        array = rng.choice("abcd")
        return array, subscript(around) + f", {subscript(around)}" * (array in "ab")

    def block(around, width):
        body, indent = [], "    " * (len(around) + 1)
        for _ in range(width):
            if len(around) < 3 and rng.random() < (0.95, 0.6, 0.25)[len(around)]:
                variable = rng.choice([v for v in "ijkl" if v not in dict(around)])
                outer = around[-1][0] if around else "M"
                bounds = rng.choice(["N", "N", "M", "1, N", f"{outer} + 1", "N - 1, -1, -1", "0, N, 2", "3"])
                lines.append(f"{indent}for {variable} in range({bounds}):")
                inner = block([*around, (variable, bounds)], rng.choice([1, 1, 2]))
                inside, value = statements(inner), "-" * bounds.endswith("-1") + variable
                body.append(For(inner, *(dict.fromkeys(inside, entry) for entry in (variable, value, ()))))
            else:
                guard = f"{around[-1][0]} != 1" if around and rng.random() < 0.15 else ""
                reads = [cell(around) for _ in range(rng.choice([1, 2]))]
                body.append(Assign(f"S{next(numbers)}", cell(around), reads, around, guard))
                lines.append(indent + f"if {guard}: " * bool(guard) + body[-1].text)
        return body

    body = block([], rng.choice([1, 2]))
    head = "from ordain.lang import *\n@program\ndef random(N: size, M: size):\n"
    head += "    a, b, c, d = buffer(9, 9), buffer(9, 9), buffer(9), buffer(9)\n"
    return body, head + "\n".join(lines) + "\n"


def random_step(top, rng):
    """Changes the tree by one step, and returns that as text; None where the one drawn does not fit."""
    chains = list(loops(top))
    if not chains:
        return None
    chain = rng.choice(chains)
    loop, holder = chain[-1], chain[-2].body if len(chain) > 1 else top
    witness = rng.choice(statements(loop.body))
    name, place = f"{witness.name}.{loop.names[witness]}", holder.index(loop)
    kind = rng.choice(
        ["reverse", "shift", "parallel", "unroll", "distribute", "reorder", "fuse", "fuse", *["nested"] * 5]
    )
    if kind == "reverse":
        loop.values = {s: f"-({value})" for s, value in loop.values.items()}
        return f"reverse({name})"
    if kind == "shift":
        amount = rng.choice(["1", "-1", "2", "N - 1"])
        for s in (s for s, part in loop.parts.items() if part == loop.parts[witness]):
            loop.values[s] += f" + ({amount})"
        return f"shift({name}, {amount})"
    if kind == "parallel":
        loop.parallel = True
        return f"{rng.choice(['parallel', 'vectorize'])}({name})"
    if kind == "unroll":
        return f"unroll({name}, 2)"
    if kind == "distribute":
        holder[place : place + 1] = [loop.around([child]) for child in loop.body]
        return f"distribute({name})"
    if kind == "nested":
        return _nested_step(top, chain, witness, rng)
    later = [node for node in holder[place + 1 :] if isinstance(node, For) or kind == "reorder"]
    if not later:
        return None
    other = rng.choice(later)
    member = statements([other])[0]
    if kind == "reorder":
        holder[holder.index(other)], holder[place] = loop, other
        return f"reorder({member.name}, {name})"
    holder.remove(other)
    parts = {s: (k, part) for k, side in enumerate((loop, other)) for s, part in side.parts.items()}
    names, values = loop.names | other.names, loop.values | other.values
    holder[place] = For(loop.body + other.body, names, values, parts, loop.parallel or other.parallel)
    return f"fuse({name}, {member.name}.{other.names[member]})"


def _nested_step(top, chain, witness, rng):
    if len(chain) < 2:
        return None
    depth = rng.randrange(len(chain) - 1)
    outer, inner = (f"{witness.name}.{loop.names[witness]}" for loop in (chain[depth], chain[-1]))
    kind = rng.choice(["interchange", "interchange", "tile", "skew"])
    if kind == "skew":
        factor = rng.choice([1, 2, -1])
        for s in chain[-1].values:
            chain[-1].values[s] += f" + {factor} * ({chain[depth].values[s]})"
        return f"skew({inner}, {outer}, {factor})"
    if kind == "tile" and any("tile" in name for path in loops(top) for name in path[-1].names.values()):
        return None
    body, band = chain[-1].body, [loop.around(chain[-1].body) for loop in chain[depth:]]
    before, after = [], []
    for loop, child in reversed(list(zip(chain[depth:], chain[depth + 1 :]))):
        k = loop.body.index(child)
        before, after = (
            [loop.around(s)] if s else [] for s in (loop.body[:k] + before, after + loop.body[k + 1 :])
        )
    if kind == "interchange":
        band[0], band[-1] = band[-1], band[0]
        text = f"interchange({outer}, {inner})"
    else:
        tiles = [loop.around(body) for loop in (band[0], band[-1])]
        for loop, size in zip(tiles, (2, 3)):
            loop.names = {s: f"{name}_tile" for s, name in loop.names.items()}
            loop.values = {s: f"({value}) // {size}" for s, value in loop.values.items()}
        band, text = tiles + band, f"tile({inner}=3, {outer}=2)"
    for loop in reversed(band):
        body = [loop.around(body)]
    holder = chain[depth - 1].body if depth else top
    place = holder.index(chain[depth])
    holder[place : place + 1] = before + body + after
    return text


def timetable(body, params, outer=()):
    """For each (statement, index), its time: a list of (value, whether that level is parallel)."""
    times = {}
    for place, node in enumerate(body):
        if isinstance(node, For):
            times |= timetable(node.body, params, (*outer, (place, node)))
            continue
        for at in node.instances(params):
            levels = [((k, False), (eval(loop.values[node], {}, at), loop.parallel)) for k, loop in outer]
            index = tuple(at[variable] for variable, _ in node.around)
            times[node, index] = [level for pair in levels for level in pair] + [(place, False)]
    return times


def in_order(first, second):
    differing = ((a, b, parallel) for (a, parallel), (b, _) in zip(first, second) if a != b)
    a, b, parallel = next(differing, (0, 0, False))
    return a < b and not parallel


def touched(instance, params):
    """The cell that an instance writes, and those that it reads."""
    statement, index = instance
    at = params | dict(zip(dict(statement.around), index))
    cells = [(array, eval(f"({text},)", {}, at)) for array, text in (statement.write, *statement.reads)]
    return cells[0], set(cells[1:])


def dependences(times, params, value_based=False):
    """Each (kind, earlier instance, later instance)."""
    uses = {}
    for instance in sorted(times, key=times.get):
        write, reads = touched(instance, params)
        for cell in {write, *reads}:
            uses.setdefault(cell, []).append((instance, cell in reads, cell == write))
    found = set()
    for history in uses.values():
        for (m, (a, a_reads, a_writes)), (n, (b, b_reads, b_writes)) in combinations(enumerate(history), 2):
            if not (value_based and any(writes for _, _, writes in history[m + 1 : n])):
                kinds = {
                    "RAW": a_writes and b_reads,
                    "WAR": a_reads and b_writes,
                    "WAW": a_writes and b_writes,
                }
                found |= {(kind, a, b) for kind, holds in kinds.items() if holds}
    return found
