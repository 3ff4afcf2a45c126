"""What reads find, by trying every interleaving on single cells; and random inputs that name values."""

import itertools
import random
from collections import defaultdict
from typing import NamedTuple

import numpy as np

import ordain

RULES = {"stale_read", "uninitialised_read"}
DENY = ["uninitialised_read"]
SHAPE = (2, 4)
ALLOCATED = object()


class Step(NamedTuple):
    """Each access is a cell and the value that it names."""

    needs: set
    reads: list = ()
    writes: list = ()
    atomics: list = ()


def broken_in_some_run(steps, scratch):
    """A cell holds the names of all that went into it; at first it holds None."""
    broken, seen, todo = set(), set(), [(frozenset(), frozenset())]
    while todo:
        if (state := todo.pop()) in seen:
            continue
        seen.add(state)
        done, before = state[0], dict(state[1])
        for k, step in enumerate(steps):
            if k in done or not step.needs <= done:
                continue
            if any(value is not None and before.get(cell) != {value} for cell, value in step.reads):
                broken.add("stale_read")
            blank = {
                cell: frozenset([ALLOCATED if cell[0] in scratch else None])
                for cell, _ in (*step.reads, *step.atomics)
            }
            if any(ALLOCATED in before.get(cell, first) for cell, first in blank.items()):
                broken.add("uninitialised_read")
            after = before | {cell: frozenset() for cell, _ in step.writes}
            for cell, value in (*step.writes, *step.atomics):
                after[cell] = after.get(cell, blank.get(cell)) | {value}
            todo.append((done | {k}, frozenset(after.items())))
    return broken


def random_trace(seed, length=9):
    """Its lines, and its steps. Most reads name what the listing has left in their first cell."""
    rng, lines, steps, last, held = random.Random(seed), [], [], defaultdict(set), {}
    lines += [{"kind": "buffer", "name": name, "shape": SHAPE, "scratch": name == "s"} for name in "xs"]
    streams, atomic = rng.choice(["a", "a", "ab"]), rng.random() < 0.3

    def place():
        name, kind = rng.choice("xss"), rng.random()
        if kind < 0.25:
            return {"buffer": name}, [(name, cell) for cell in range(8)]
        if kind < 0.8:
            lower = [rng.randrange(n) for n in SHAPE]
            upper = [rng.randint(low + 1, n) for low, n in zip(lower, SHAPE)]
            cells = itertools.product(*map(range, lower, upper))
            return {"buffer": name, "lower": lower, "upper": upper}, [(name, 4 * i + j) for i, j in cells]
        offset, stride, count = rng.randrange(2), rng.randint(1, 3), rng.randint(1, 3)
        window = {"buffer": name, "offset": offset, "shape": [count], "strides": [stride]}
        return window, [(name, offset + stride * k) for k in range(count)]

    def issue(line, needs=(), **accesses):
        lines.append(line)
        steps.append(Step(last[line["stream"]] | set(needs), **accesses))
        last[line["stream"]] = {len(steps) - 1}

    for name in rng.choice(["xs", "xs", "x", "s"]):
        cells = [((name, cell), "u") for cell in range(8)]
        issue(
            {"kind": "op", "name": name, "stream": "a", "writes": [{"buffer": name, "value": "u"}]},
            writes=cells,
        )
        held.update(cells)
    for number in range(rng.randint(2, length)):
        stream = rng.choice(streams)
        if len(streams) > 1 and rng.random() < 0.8:
            other = streams.replace(stream, "")
            issue({"kind": "wait", "stream": stream, "on": other}, last[other])
        if rng.random() < 0.08:
            where, cells = place()
            issue(
                {"kind": "alloc", "stream": stream, "buffer": where}, writes=[(c, ALLOCATED) for c in cells]
            )
            continue
        line, accesses = {"kind": "op", "name": f"op{number}", "stream": stream}, defaultdict(list)
        for key in sorted(
            rng.choices(["reads", "writes", "atomics"], [3, 2, atomic], k=rng.randint(1, 2)),
            key=lambda key: "rwa".find(key[0]),
        ):
            where, cells = place()
            value = (
                held.get(cells[0])
                if key != "writes" and rng.random() < 0.9
                else rng.choice(["u", "u", "v", None])
            )
            line.setdefault(key, []).append(where | {"value": value})
            accesses[key] += [(cell, value) for cell in cells]
        held.update(accesses["writes"])
        issue(line, **accesses)
    return lines, steps


def random_program(seed, kind):
    """The body of a ring that is right, but for a choice or two. `kind` is what runs its two sides."""
    rng = random.Random(seed)

    def mostly(right, *wrong):
        return rng.choice(wrong) if rng.random() < 0.14 else right

    depth = rng.choice([1, 2, 2, 3])
    tile = mostly('.value("t", i)', "", '.value("u", i)', '.value("t", min(i, 2))', '.value("t", i, 0)')
    load = [f'op("load", writes=[ring[i % {depth}, {mostly(":", "1:", ":1")}]{tile}])']
    if rng.random() < 0.3:
        load.append(f'op("add", atomics=[ring[i % {depth}, 0].value("t", {mostly("i", "0")})])')
    if rng.random() < 0.2:
        patched = f'ring[{mostly(2 % depth, 0)}, 1].value("t", {mostly(2, 1)})'
        load.append(f'if i == 2: op("patch", writes=[{patched}])')
    if kind != "actors" and rng.random() < 0.2:
        load.insert(mostly(0, 1), f"alloc(ring[i % {depth}, :])")
    slot = mostly("i", "i + 1", "0", "min(i, 2)", "i // 2")
    used = f'ring[({slot}) % {depth}, {rng.choice(":01")}].value("t", {mostly("i", "i // 2")})'
    use = [f'op("use", reads=[{used}])']

    def under(head, *lines):
        return [head, *(f"    {line}" for line in lines)]

    loop, lines = "for i in range(N):", [f"ring = buffer({depth}, 2, scratch=True)"]
    if kind == "streams":
        lines += ["p, c = stream(), stream()"]
        lines += under(
            loop,
            *under("with p:", mostly("wait(c)", "pass"), *load),
            *under("with c:", mostly("wait(p)", "pass"), *use),
        )
    elif kind == "parallel":
        guard = f"if i < {mostly(depth, depth + 1)}:"
        for side in (load, use):
            lines += under("for i in parallel(N):", *under(guard, *side))
    else:
        lines += ["p, c, full, empty = actor(), actor(), barrier(), barrier()"]
        lag = mostly(depth, depth + 1, 1)
        sides = [
            under("with p:", *under(loop, f"wait(empty, phase=i - {lag})", *load, "arrive(full)")),
            under(
                "with c:", *under(loop, f"wait(full, phase={mostly('i', 'i - 1')})", *use, "arrive(empty)")
            ),
        ]
        lines += itertools.chain(*rng.sample(sides, 2))
    return "\n".join(lines)


class _Cells:
    def __init__(self, numbers, named=None):
        self.numbers, self.named = numbers, named

    def __getitem__(self, index):
        return _Cells(self.numbers[index])

    def value(self, *named):
        return _Cells(self.numbers, named)

    def listed(self):
        return [(("ring", int(cell)), self.named) for cell in np.ravel(self.numbers)]


def steps_of_program(body, size):
    """Runs a body of `random_program` with words that note its steps."""
    steps, phases, blocked = [], defaultdict(list), []

    class Lane:
        def __init__(self):
            self.last = set()

        def __enter__(self):
            lanes.append(self)

        def __exit__(self, *_):
            lanes.pop()

    lanes = [Lane()]

    def issue(needs=(), **accesses):
        steps.append(Step(lanes[-1].last | set(needs), **accesses))
        lanes[-1].last = {len(steps) - 1}

    def op(name, **sides):
        issue(**{key: [access for part in parts for access in part.listed()] for key, parts in sides.items()})

    def wait(what, phase=None):
        issue(what.last if phase is None else ())
        blocked.extend([(steps[-1], what, phase)] if phase is not None and phase >= 0 else [])

    def arrive(barrier):
        issue()
        phases[barrier].append(len(steps) - 1)

    def parallel(count):
        start, ends = lanes[-1].last, set()
        for i in range(count):
            lanes[-1].last = start
            yield i
            ends |= lanes[-1].last
        lanes[-1].last = ends

    words = {"op": op, "wait": wait, "arrive": arrive, "parallel": parallel, "stream": Lane, "actor": Lane}
    words["buffer"] = lambda *shape, scratch: _Cells(np.arange(np.prod(shape)).reshape(shape))
    words["alloc"] = lambda part: issue(writes=[(cell, ALLOCATED) for cell, _ in part.listed()])
    exec(body, {**words, "barrier": object, "N": size})
    for step, barrier, phase in blocked:
        step.needs.add(phases[barrier][phase])
    return steps


def trace_of(lines):
    trace = ordain.Trace()
    for line in lines:
        trace.add(line)
    return trace


def compare_trace(seed):
    lines, steps = random_trace(seed)
    trace, expected = trace_of(lines), broken_in_some_run(steps, {"s"})
    verdict = ordain.check(trace, deny=DENY)
    found = {finding.rule for finding in verdict.findings}
    if "race" in found:
        allowed = ordain.check(trace, deny=DENY, allow=["race"])
        assert found & RULES <= {finding.rule for finding in allowed.findings} <= expected
        assert not (allowed and expected)
    else:
        assert (found, verdict.reason, verdict.certified) == (expected, None, True)
    return verdict


def compare_program(path, body):
    expected = {size: broken_in_some_run(steps_of_program(body, size), {"ring"}) for size in range(1, 6)}
    verdict = ordain.check(path, deny=DENY)
    assert verdict.certified and not verdict.reason, body
    found = [finding for finding in verdict.findings if finding.rule in RULES]
    assert all(finding.rule in expected[finding.params["N"]] for finding in found), body
    for size in (size for size, broken in expected.items() if broken):
        smaller = {finding.rule for finding in verdict.findings if finding.params["N"] <= size}
        assert "race" in smaller or (smaller & RULES if "actor" in body else expected[size] <= smaller), body
    return verdict
