"""Every partition of a small graph, judged with plain sets. A rule is a text and a Python function."""

from dataclasses import dataclass
from functools import cache
from itertools import product
from math import inf

TYPES = ("Conv", "Relu", "Add", "MaxPool")


@dataclass(frozen=True)
class Case:
    types: tuple
    tensors: tuple  # of (bytes, producers, consumers)
    ordered: tuple
    supported: frozenset

    @property
    def nodes(self):
        return range(len(self.types))

    @property
    def feeds(self):
        return {(p, c) for _, producers, consumers in self.tensors for p in producers for c in consumers}

    def typed(self, *names):
        return {n for n in self.nodes if self.types[n] in names}


def random_case(random, most=7):
    count = random.randint(1, most)
    rank = random.sample(range(count), count) if random.random() < 0.3 else list(range(count))
    density, tensors = random.choice([0.25, 0.4, 0.6]), []
    for first in [*range(count), *random.sample(range(count), random.randint(0, min(2, count)))]:
        producers = {first, *([random.randint(0, first)] if random.random() < 0.15 else [])}
        consumers = [n for n in range(first + 1, count) if random.random() < density]
        size = random.choice([0, 1, 2, 3, 5, 8, 40, 100])
        tensors.append((size, tuple(rank[p] for p in producers), tuple(rank[c] for c in consumers)))
    pairs = [(rank[a], rank[b]) for a in range(count) for b in range(a + 1, count) if rank[a] < rank[b]]
    ordered = [pair for pair in pairs if random.random() < 0.2] if random.random() < 0.3 else []
    share = random.choice([0.6, 0.8, 1])
    supported = frozenset(n for n in range(count) if random.random() < share)
    return Case(tuple(random.choices(TYPES, k=count)), tuple(tensors), tuple(ordered), supported)


def partitions(items):
    if not items:
        yield []
        return
    for rest in partitions(items[1:]):
        yield [[items[0]], *rest]
        for k in range(len(rest)):
            yield [*rest[:k], [items[0], *rest[k]], *rest[k + 1 :]]


def together(case, groups):
    return {(n, n) for n in case.nodes} | {pair for group in groups for pair in product(group, group)}


def compose(r, s):
    return {(a, d) for a, b in r for c, d in s if b == c}


def closure(r):
    while (larger := r | compose(r, r)) != r:
        r = larger
    return r


def inverse(r):
    return {(b, a) for a, b in r}


def is_acyclic(case, groups):
    name = {n: min(group) for group in groups for n in group}
    edges = {(name.get(a, a), name.get(b, b)) for a, b in case.feeds | set(case.ordered)}
    return all(a != b for a, b in closure({(a, b) for a, b in edges if a != b}))


def is_connected(case, groups):
    inner = case.feeds & together(case, groups)
    joined = closure(inner | inverse(inner))
    return all((group[0], n) in joined for group in groups for n in group[1:])


def fits_kernels(case, groups):
    same = together(case, groups)
    small = all(len(group) <= 8 and len(case.typed("Conv") & set(group)) <= 1 for group in groups)
    return small and not any(case.types[a] == "MaxPool" for a, _ in case.feeds & same)


def is_legal(case, groups, mode, extra=(), ordered=True):
    return (
        (not ordered or is_acyclic(case, groups))
        and (mode != "connected" or is_connected(case, groups))
        and (mode != "kernel" or fits_kernels(case, groups))
        and all(holds(case, together(case, groups)) for _, holds in extra)
    )


def cost(case, groups, mode):
    if mode != "kernel":
        return len(groups)
    same = together(case, groups)
    return sum(size for size, *ends in case.tensors if not same.issuperset(product(*ends)))


def legal_partitions(case, mode, extra=(), ordered=True):
    return [p for p in partitions(sorted(case.supported)) if is_legal(case, p, mode, extra, ordered)]


def narrow_case(random, count):
    """Too large for all partitions, but with few sets of nodes that can have run."""
    sources = [{random.randint(max(n - 4, 0), n - 1) for _ in range(2)} if n else set() for n in range(count)]
    tensors = [
        (random.choice([1, 2, 3, 7, 20]), (n,), tuple(m for m in range(count) if n in sources[m]))
        for n in range(count)
    ]
    supported = frozenset(n for n in range(count) if random.random() < 0.85)
    return Case(tuple(random.choices(TYPES, [2, 5, 5, 1], k=count)), tuple(tensors), (), supported)


def least_cost(case, mode, most=None):
    """By dynamic programming over the sets of nodes that can have run, adding one group or node a step."""
    feeds, done = case.feeds, [frozenset()]
    for n in case.nodes:
        done += [ran | {n} for ran in done if all(a in ran for a, b in feeds if b == n)]

    @cache
    def price(group):
        if (not group <= case.supported and len(group) > 1) or len(group) > (most or len(group)):
            return inf
        if mode == "kernel":
            leaving = (
                size for size, (p,), readers in case.tensors if p in group and not group.issuperset(readers)
            )
            return sum(leaving) if fits_kernels(case, [group]) else inf
        joined = {min(group)}
        while more := {n for edge in feeds if not joined.isdisjoint(edge) for n in edge} & group - joined:
            joined |= more
        return int(group <= case.supported) if mode == "any" or joined == group else inf

    least = {}
    for ran in sorted(done, key=len):
        least[ran] = min(
            (cost + price(ran - before) for before, cost in least.items() if before < ran), default=0
        )
    return least[frozenset(case.nodes)]


def random_set(random, depth):
    if depth <= 0 or random.random() < 0.7:
        names = random.sample(TYPES, random.randint(1, 2))
        return random.choice(
            [(f"op_type({', '.join(f'{chr(34)}{n}{chr(34)}' for n in names)})", lambda c, _: c.typed(*names))]
            * 4
            + [("supported", lambda c, _: set(c.supported)), ("instances", lambda c, _: set(c.nodes))]
        )
    if random.random() < 0.3:
        (a, f), (b, g) = random_set(random, depth - 1), random_set(random, depth - 1)
        return f"({a} \\ {b})", lambda c, s: f(c, s) - g(c, s)
    (text, f), side = random_relation(random, depth - 1), random.randint(0, 1)
    return f"{('domain', 'range')[side]}({text})", lambda c, s: {pair[side] for pair in f(c, s)}


def random_relation(random, depth):
    if depth <= 0:
        return random.choice(
            [("same_group", lambda _, s: s)] * 4
            + [("feeds", lambda c, _: c.feeds)] * 3
            + [("ordered", lambda c, _: set(c.ordered)), ("id", lambda c, _: together(c, []))]
        )
    (a, f), (b, g) = (random_relation(random, depth - random.randint(1, 2)) for _ in range(2))
    (t, p), (u, q) = random_set(random, depth - 1), random_set(random, depth - 1)
    return random.choice(
        [
            (f"({a} | {b})", lambda c, s: f(c, s) | g(c, s)),
            (f"({a} & {b})", lambda c, s: f(c, s) & g(c, s)),
            (f"({a} \\ {b})", lambda c, s: f(c, s) - g(c, s)),
            (f"({a} \\ {b})", lambda c, s: f(c, s) - g(c, s)),
            (f"({a} ; {b})", lambda c, s: compose(f(c, s), g(c, s))),
            (f"({a})+", lambda c, s: closure(f(c, s))),
            (f"({a})^-1", lambda c, s: inverse(f(c, s))),
            (f"([{t}] ; {a})", lambda c, s: f(c, s) & set(product(p(c, s), c.nodes))),
            (f"([{t}] ; {a} ; [{u}])", lambda c, s: f(c, s) & set(product(p(c, s), q(c, s)))),
            (f"(product({t}, {u}) \\ {a})", lambda c, s: set(product(p(c, s), q(c, s))) - f(c, s)),
        ]
    )


def random_rule(random, name):
    form = random.choice(["forbid", "forbid", "set", "at_most", "at_most", "acyclic", "inputs"])
    limit = random.randint(1, 3)
    text, f = random_set(random, 3) if form == "set" else random_relation(random, random.randint(0, 3))
    if form == "inputs":
        return f"at_most {limit} {name} = (same_group ; reads) \\ (same_group ; writes)", lambda c, s: all(
            sum(any((n, m) in s for m in cs) and not any((n, m) in s for m in ps) for _, ps, cs in c.tensors)
            <= limit
            for n in c.nodes
        )
    if form == "at_most":
        return f"at_most {limit} {name} = {text}", lambda c, s: _most_successors(f(c, s)) <= limit
    if form == "acyclic":
        return f"acyclic {name} = {text}", lambda c, s: all(a != b for a, b in closure(f(c, s)))
    return f"forbid {name} = {text}", lambda c, s: not f(c, s)


def _most_successors(r):
    sources = [a for a, _ in r]
    return max(map(sources.count, sources), default=0)


def telling_rule(random, case, name):
    """A random rule, for choice one that some partitions of this case keep and others break."""
    sample = [together(case, p) for p in partitions(sorted(case.supported))]
    sample = random.sample(sample, min(len(sample), 12))
    for _ in range(30):
        rule = random_rule(random, name)
        if len({rule[1](case, same) for same in sample}) == 2:
            break
    return rule
