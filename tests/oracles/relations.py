"""Brute force for rule expressions: random ones, with their values on one run as Python sets."""

from oracles.programs import happens_before


def base_relations(steps):
    """An instance is its place in `steps`, and a cell is (buffer, index)."""
    every, before = list(enumerate(steps)), happens_before(steps)
    pairs = [(j, k) for j, _ in every for k, _ in every]
    return {
        "reads": {(k, cell) for k, step in every for cell in step.reads},
        "writes": {(k, cell) for k, step in every for cell in step.writes},
        "atomics": {(k, cell) for k, step in every for cell in step.atomics},
        "records": {(k, step.event) for k, step in every if step.kind == "record"},
        "waits": {(k, step.event) for k, step in every if step.kind == "wait"},
        "issued_before": {(j, k) for j, k in pairs if j < k},
        "same_stream": {(j, k) for j, k in pairs if steps[j].stream == steps[k].stream},
        "hb": {(j, k) for j, k in pairs if before[k] >> j & 1},
    }


def _inverse(r):
    return {(b, a) for a, b in r}


def _compose(r, s):
    onward = {}
    for b, c in s:
        onward.setdefault(b, set()).add(c)
    return {(a, c) for a, b in r for c in onward.get(b, ())}


def _closure(r):
    while (more := r | _compose(r, r)) != r:
        r = more
    return r


def _flow(start, use, kill):
    shared = ((a, b, cell) for a, cell in start for b, other in use if cell == other and a < b)
    return {(a, b) for a, b, cell in shared if not any((k, cell) in kill for k in range(a + 1, b))}


_ACCESSES = ("reads", "writes", "writes", "atomics", "records", "waits")
_OPERATORS = {
    "({} | {})": set.union,
    "({} & {})": set.intersection,
    "({} \\ {})": set.difference,
    "({} ; {})": _compose,
    "({})^-1": _inverse,
    "({})+": _closure,
    "[domain({})]": lambda r: {(a, a) for a, _ in r},
    "[range({})]": lambda r: {(b, b) for _, b in r},
    "product(range({}), domain({}))": lambda r, s: {(a, b) for _, a in r for b, _ in s},
    "latest({})": lambda r: {(a, b) for a, b in r if not any(c > a for c, other in r if other == b)},
}
_THROUGH_CELLS = {"({} ; {}^-1)": lambda r, s: _compose(r, _inverse(s)), "flow({}, {}, {})": _flow}


def random_relation(random, depth):
    """The text of a relation between instances, and a function from `base_relations` to its value."""
    if depth:
        form, function = random.choice(list(_OPERATORS.items()))
        parts = [random_relation(random, random.randrange(depth)) for _ in range(form.count("{}"))]
    elif random.random() < 0.5:
        return _named(random.choice(("issued_before", "same_stream", "hb")))
    else:
        form, function = random.choice(list(_THROUGH_CELLS.items()))
        parts = [_named(random.choice(_ACCESSES)) for _ in range(form.count("{}"))]
    return form.format(*(text for text, _ in parts)), lambda base: function(*(f(base) for _, f in parts))


def _named(name):
    return name, lambda base: base[name]
