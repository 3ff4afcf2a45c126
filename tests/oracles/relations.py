"""Random rule expressions, each with its value on a run of a program as a plain Python set."""

from oracles.programs import happens_before


def base_relations(steps):
    """Instances are positions in the run, and cells are (buffer, index)."""
    every, before = range(len(steps)), happens_before(steps)
    pairs = [(j, k) for j in every for k in every]
    return {
        "reads": {(k, cell) for k in every for cell in steps[k].reads},
        "writes": {(k, cell) for k in every for cell in steps[k].writes},
        "issued_before": {(j, k) for j, k in pairs if j < k},
        "same_stream": {(j, k) for j, k in pairs if steps[j].stream == steps[k].stream},
        "hb": {(j, k) for j, k in pairs if before[k] >> j & 1},
        "id": {(k, k) for k in every},
    }


def compose(left, right):
    successors = {}
    for b, c in right:
        successors.setdefault(b, []).append(c)
    return {(a, c) for a, b in left for c in successors.get(b, ())}


def closure(relation):
    while not (longer := compose(relation, relation)) <= relation:
        relation = relation | longer
    return relation


def flow(start, use, kill):
    shared = ((a, b, cell) for a, cell in start for b, other in use if cell == other and a < b)
    return {(a, b) for a, b, cell in shared if not any((k, cell) in kill for k in range(a + 1, b))}


def random_expression(random, depth):
    """The text of a relation between instances, and a function from base relations to its value."""
    if depth == 0:
        if random.random() < 0.3:
            a, b = random.choices(["reads", "writes"], k=2)
            return f"({a} ; {b}^-1)", lambda base: compose(base[a], {(c, k) for k, c in base[b]})
        if random.random() < 0.15:
            names = random.choices(["reads", "writes"], k=3)
            return f"flow({', '.join(names)})", lambda base: flow(*(base[name] for name in names))
        name = random.choice(["issued_before", "same_stream", "hb", "hb", "id"])
        return name, lambda base: base[name]
    (a, left), (b, right) = (random_expression(random, random.randrange(depth)) for _ in range(2))
    return random.choice(
        [
            (f"({a} | {b})", lambda base: left(base) | right(base)),
            (f"({a} & {b})", lambda base: left(base) & right(base)),
            (f"({a} \\ {b})", lambda base: left(base) - right(base)),
            (f"({a} ; {b})", lambda base: compose(left(base), right(base))),
            (f"{a}^-1", lambda base: {(y, x) for x, y in left(base)}),
            (f"{a}?", lambda base: left(base) | base["id"]),
            (f"({a} & issued_before)+", lambda base: closure(left(base) & base["issued_before"])),
            (f"latest({a})", lambda base: left(base) - compose(base["issued_before"], left(base))),
            (
                f"product(domain({a}), range({b}))",
                lambda base: {
                    (x, y) for x in {x for x, _ in left(base)} for y in {y for _, y in right(base)}
                },
            ),
            (f"([range({a})] ; {b})", lambda base: compose({(y, y) for _, y in left(base)}, right(base))),
        ]
    )
