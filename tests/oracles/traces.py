"""Random traces, and brute force for them over single cells. It shares no code with Ordain."""

import itertools
import math
import re

from hypothesis import strategies as st

from oracles.programs import Step, violations

SHAPES = {"line": (24,), "grid": (4, 6), "cube": (2, 3, 4), "cell": ()}
STREAMS = ["a", "b", "c", "main", "slow", "host"]


def traces(**options):
    return st.randoms(use_true_random=True).map(lambda random: random_trace(random, **options))


def random_place(random, faults=True, buffers=("line", "line", "grid", "grid", "cube", "cell")):
    buffer = random.choice(buffers)
    shape, roll = SHAPES[buffer], random.random()
    slack = faults and random.random() < 0.06
    if roll < 0.15 or not shape:
        return buffer
    if roll < 0.6:
        ends = [sorted(random.sample(range(-slack, n + 1 + 2 * slack), 2)) for n in shape]
        upper = [low if random.random() < 0.02 else high for low, high in ends]
        return {"buffer": buffer, "lower": [low for low, _ in ends], "upper": upper}
    while True:
        rank = random.choice([0, 1, 1, 1, 2, 2, 3])
        place = {
            "buffer": buffer,
            "offset": random.randrange(24),
            "shape": [random.choice([1, 2, 2, 3, 4, 5]) for _ in range(rank)],
            "strides": [random.choice([1, 1, 2, 2, 3, 4, 5, 6, 6, 12, 0, -1, -2, -6]) for _ in range(rank)],
        }
        if slack or all(0 <= k < 24 for k in _offsets(place)):
            return place


def random_trace(random, length=None, faults=True, names=None):
    """JSON objects. `names` is how many names the ops share; by default each has its own."""
    lines = [{"kind": "buffer", "name": name, "shape": list(shape)} for name, shape in SHAPES.items()]
    lines.append({"kind": "stream", "name": "main", "role": "default"})
    lines.append(
        {"kind": "stream", "name": "slow", "role": random.choice(["blocking", "blocking", "default"])}
    )
    streams = random.sample(STREAMS, random.randint(2, 5))
    buffers = random.sample(list(SHAPES), random.randint(1, 3))
    made, recorded, ordering = [], [], random.choice([0.2, 0.5, 0.7])

    def place():
        return random_place(random, faults, buffers)

    for k in range(random.randint(0, 24) if length is None else length):
        stream, roll, event = random.choice(streams), random.random(), random.choice("efg")
        if random.random() < ordering:
            if roll < 0.35:
                lines.append({"kind": "record", "stream": stream, "event": event})
                recorded.append(event)
            elif roll < 0.65 and (event in recorded or (faults and roll < 0.4)):
                lines.append({"kind": "wait", "stream": stream, "event": event})
            elif roll < 0.92:
                lines.append({"kind": "wait", "stream": stream, "on": random.choice(streams)})
            else:
                events = [{"event": event}] * (event in recorded)
                lines.append({"kind": "synchronize", **random.choice([{}, {"stream": stream}, *events])})
        elif roll < 0.25 and faults:
            lines.append({"kind": random.choice(["alloc", "free"]), "stream": stream, "buffer": place()})
        elif roll > 0.92 and made:
            lines.append({"kind": "view", "name": f"v{k}", "inputs": random.choices(made, k=2)})
            made.append(f"v{k}")
        else:
            line = {"kind": "op", "name": f"k{random.randrange(names) if names else k}", "stream": stream}
            for mode in random.choices(
                ["reads", "reads", "writes", "writes", "atomics"], k=random.randint(0, 3)
            ):
                line.setdefault(mode, []).append(place())
            if made and random.random() < 0.2:
                line["inputs"] = [random.choice(made)]
            lines.append(line)
            made.append(line["name"])
    return lines


def _offsets(place):
    indexes = itertools.product(*map(range, place["shape"]))
    return [place["offset"] + sum(i * s for i, s in zip(index, place["strides"])) for index in indexes]


def cells_of(place, shapes):
    if isinstance(place, str):
        return {(place, index) for index in itertools.product(*map(range, shapes[place]))}
    name = place["buffer"]
    if "lower" in place:
        return {(name, index) for index in itertools.product(*map(range, place["lower"], place["upper"]))}
    shape = shapes[name]
    weights = [math.prod(shape[k + 1 :]) for k in range(len(shape))]
    return {
        (name, tuple(k // w % n if axis else k // w for axis, (w, n) in enumerate(zip(weights, shape))))
        for k in _offsets(place)
    }


def steps_of(lines, first_line=2):
    """A result is the cell (op's name, its line), which no buffer has."""
    shapes, roles, results, steps = {}, {}, {}, []

    def issue(kind, name, stream, event=None):
        steps.append(Step(kind, name, number, (), (stream, ()), roles.get(stream, ""), {}))
        steps[-1].event = event and (event, ())
        return steps[-1]

    def touch(step, mode, places):
        for cell in set().union(*(cells_of(place, shapes) for place in places)):
            getattr(step, mode).add(cell)
            if not all(0 <= k < n for k, n in zip(cell[1], shapes[cell[0]])):
                step.outside.add(cell)

    for number, line in enumerate(lines, first_line):
        kind, stream = line["kind"], line.get("stream")
        inputs = set().union(*(results[name] for name in line.get("inputs", ())))
        if kind == "buffer":
            shapes[line["name"]] = line["shape"]
        elif kind == "stream":
            roles[line["name"]] = line.get("role")
        elif kind == "view":
            results[line["name"]] = inputs
        elif kind == "op":
            step = issue("op", line["name"], stream)
            for mode in ("reads", "writes", "atomics"):
                touch(step, mode, line.get(mode, ()))
            results[line["name"]] = {(line["name"], number)}
            step.reads |= inputs
            step.writes |= results[line["name"]]
        elif kind in ("alloc", "free"):
            touch(issue(kind, kind, stream), "writes", [line["buffer"]])
        elif kind == "record":
            issue(kind, kind, stream, line["event"])
        elif kind in ("wait", "synchronize"):
            waiter, on = (stream, line.get("on")) if kind == "wait" else ("host", stream)
            if on:
                issue("mark", kind, on)
            issue("join" if on else "wait" if "event" in line else "barrier", kind, waiter, line.get("event"))
    return steps


def faults(lines):
    """{(rule, kind, lines): the least cell}."""
    found = violations(steps_of(lines))
    cells = {key: {cell for _, cell in cases} for key, cases in found.items()}
    return {
        key: min((name, () if isinstance(at, int) else at) for name, at in each)
        for key, each in cells.items()
    }


def unrolled(steps, shapes):
    """The JSON objects of a program's run, with a box for each cell and the program's lines as sources."""

    def label(member):
        return member[0] if member[0] == "host" else f"{member[0]}{list(member[1])}"

    def boxes(cells):
        return [{"buffer": b, "lower": list(at), "upper": [k + 1 for k in at]} for b, at in sorted(cells)]

    lines = [{"kind": "buffer", "name": name, "shape": shape} for name, shape in shapes.items()]
    lines += [{"kind": "stream", "name": label(s.stream), "role": s.role} for s in steps if s.role]
    for k, step in enumerate(steps):
        common = {"stream": label(step.stream), "source": {"file": "program", "line": step.line}}
        if step.kind == "op":
            modes = {mode: boxes(getattr(step, mode)) for mode in ("reads", "writes", "atomics")}
            lines.append({"kind": "op", "name": step.name, **common, **modes})
        elif step.kind in ("alloc", "free"):
            lines += [{"kind": step.kind, **common, "buffer": box} for box in boxes(step.writes)]
            # It orders other steps even where it has no cells.
            lines.append({"kind": "op", "name": "nothing", **common})
        elif step.kind == "join":
            lines.append({"kind": "wait", **common, "on": label(steps[k - 1].stream)})
        elif step.kind == "barrier":
            lines.append({"kind": "synchronize", "source": common["source"]})
        elif step.kind != "mark":
            lines.append({"kind": step.kind, **common, "event": label(step.event)})
    return lines


_SPLICES = [
    "0",
    "1",
    "-1",
    "7",
    "9" * 19,
    "9" * 5000,
    "1e3",
    "null",
    "[]",
    "{}",
    '""',
    ",",
    "(",
    "]",
    "\n",
    "\0",
    "é",
]


def mutated(random, text):
    """The text with a few tokens dropped, repeated or replaced, as bytes."""
    tokens = re.findall(r"\w+|\s+|.", text)
    for _ in range(random.randint(1, 3)):
        numbers = [k for k, token in enumerate(tokens) if token.isdigit()]
        k = random.choice(numbers) if random.random() < 0.5 else random.randrange(len(tokens))
        tokens[k] = random.choice(["", tokens[k] * 2, random.choice(tokens), *random.sample(_SPLICES, 4)])
    return "".join(tokens).encode()
