"""Brute force for the program language: runs a program at fixed sizes and lists what is wrong.

It executes the text with stand-ins for the language's words, and shares no code with Ordain.
"""

import ast
import functools
import itertools
from dataclasses import dataclass, field

HOST = ("host", ())


@dataclass
class Step:
    kind: str  # op, alloc, free, record, wait, mark, join or barrier
    name: str
    line: int
    index: tuple
    stream: tuple  # (name, member)
    role: str
    lanes: dict  # the iteration of each run of a parallel loop that this is in
    reads: set = field(default_factory=set)  # of (buffer, index)
    writes: set = field(default_factory=set)
    atomics: set = field(default_factory=set)
    event: tuple | None = None
    outside: set = field(default_factory=set)


class Value:
    """A number in memory, remembering the cells it was computed from."""

    def __init__(self, run, parts):
        self.run, self.parts = run, parts

    def _with(self, other=None):
        return Value(self.run, self.parts + getattr(other, "parts", []))

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __neg__ = _with

    def __gt__(self, other):
        self.run.issue("op", "if", reads=self.parts)
        return self.run.data(2) == 1

    def __index__(self):
        self.run.pending += self.parts
        return self.run.data(3)


class Array(Value):
    def __init__(self, run, kind, shape, role="", window=None):
        self.run, self.kind, self.shape, self.role, self.window = run, kind, shape, role, window
        self.name, self.whole, self.axes = None, self, None

    @property
    def parts(self):
        return [self]

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        part = Array(self.run, self.kind, self.shape, self.role, self.window)
        part.whole, part.axes = self.whole, [_axis(k, n) for k, n in zip(key, self.shape)]
        return part

    def __setitem__(self, key, value):
        self.run.issue("op", "S", reads=getattr(value, "parts", []), writes=[self[key]])

    def points(self):
        axes = self.axes or []
        return list(itertools.product(*axes, *(range(n) for n in self.shape[len(axes) :])))

    def cells(self):
        if not self.window:
            return {(self.whole.name, point) for point in self.points()}
        base, strides, offset = self.window
        return {(base.name, (offset + sum(s * k for s, k in zip(strides, p)),)) for p in self.points()}

    def outside(self):
        found = {
            (self.whole.name, p) for p in self.points() if any(not 0 <= k < n for k, n in zip(p, self.shape))
        }
        if self.window:
            found |= {cell for cell in self.cells() if not 0 <= cell[1][0] < self.window[0].shape[0]}
        return found

    def __enter__(self):
        self.run.streams.append(self)

    def __exit__(self, *error):
        self.run.streams.pop()


def _axis(key, extent):
    if not isinstance(key, slice):
        return [key.__index__()]
    step = 1 if key.step is None else key.step
    start, stop = (0, extent) if step > 0 else (extent - 1, -1)
    return range(start if key.start is None else key.start, stop if key.stop is None else key.stop, step)


class _NotAssumed(Exception):
    pass


class _Instrument(ast.NodeTransformer):
    """Tells the run each statement's line, each loop's value and each declaration's name."""

    def visit_For(self, node):
        self.generic_visit(node)
        node.iter = ast.Call(ast.Name("_loop", ast.Load()), [node.iter], [])
        return node

    def visit(self, node):
        result = super().visit(node)
        if isinstance(node, ast.Expr | ast.Assign | ast.AugAssign | ast.If):
            return [ast.parse(f"_at({node.lineno}, locals())").body[0], result]
        return result


class Run:
    def __init__(self, data):
        self.data = data
        self.steps, self.streams, self.index, self.pending = [], [], [], []
        self.lanes, self.line = {}, 0
        self.host = Array(self, "stream", ())
        self.host.name = "host"

    def issue(self, kind, name, on=None, event=None, reads=(), writes=(), atomics=()):
        on = on or (self.streams or [self.host])[-1]
        (stream,) = on.cells()
        step = Step(kind, name, self.line, tuple(self.index), stream, on.role, dict(self.lanes))
        reads, self.pending = [*reads, *self.pending], []
        for cells, parts in ((step.reads, reads), (step.writes, writes), (step.atomics, atomics)):
            cells.update(*(part.cells() for part in parts))
        step.outside.update(*(part.outside() for part in (*reads, *writes, *atomics, on, event or on)))
        (step.event,) = event.cells() if event else (None,)
        self.steps.append(step)

    def wait(self, what, name="wait", on=None):
        if what is None:
            self.issue("barrier", name, on)
        elif what.kind == "event":
            self.issue("wait", name, on, what)
        else:
            self.issue("mark", name, what)
            self.issue("join", name, on)

    def words(self):
        def at(line, names):
            self.line = line
            for name, value in names.items():
                if isinstance(value, Array) and value.whole.name is None:
                    value.whole.name = name

        def loop(values):
            run = object()
            for value in values:
                self.index.append(value)
                if isinstance(values, list):
                    self.lanes[run] = value
                yield value
                self.index.pop()
                self.lanes.pop(run, None)

        def assume(fact):
            if not fact:
                raise _NotAssumed

        return {
            "_at": at,
            "_loop": loop,
            "program": lambda function: function,
            "size": int,
            "host": self.host,
            "assume": assume,
            "parallel": lambda *bounds: list(range(*bounds)),
            "f": lambda *values: sum(values, Value(self, [])),
            "buffer": lambda *shape: Array(self, "buffer", shape),
            "view": lambda base, shape, strides, offset=0: Array(
                self, "buffer", shape, "", (base, strides, offset)
            ),
            "event": lambda *shape: Array(self, "event", shape),
            "stream": lambda *shape, blocking=False: Array(self, "stream", shape, "blocking" * blocking),
            "default_stream": lambda: Array(self, "stream", (), "default"),
            "op": lambda name, **accesses: self.issue("op", name, **accesses),
            "alloc": lambda cells: self.issue("alloc", "alloc", writes=[cells]),
            "free": lambda cells: self.issue("free", "free", writes=[cells]),
            "record": lambda event: self.issue("record", "record", event=event),
            "wait": self.wait,
            "synchronize": lambda what=None: self.wait(what, "synchronize", self.host),
        }


@functools.lru_cache(maxsize=8)
def _compiled(source):
    tree = ast.parse(source)
    tree.body = [node for node in tree.body if not isinstance(node, ast.ImportFrom)]
    code = compile(ast.fix_missing_locations(_Instrument().visit(tree)), "<program>", "exec")
    return code, tree.body[-1].name


def execute(source, params, data=lambda choices: 0):
    """The steps of the file's last function in issue order, or None where its assumptions fail.

    `data(n)` picks one of n outcomes wherever the program depends on data.
    """
    code, name = _compiled(source)
    run = Run(data)
    names = run.words()
    exec(code, names)
    try:
        names[name](**params)
    except _NotAssumed:
        return None
    return run.steps


def happens_before(steps):
    """For each step, the set of earlier steps that surely end before it starts, as bits."""
    before, records = [], {}
    for k, step in enumerate(steps):
        direct = [j for j in range(k) if _ordered(steps[j], step)]
        if step.kind == "record":
            records[step.event] = k
        elif step.kind == "wait" and step.event in records:
            direct.append(records[step.event])
        elif step.kind == "join":
            direct.append(k - 1)
        bits = 0
        for j in direct:
            bits |= before[j] | 1 << j
        before.append(bits)
    return before


def _ordered(a, b):
    if any(b.lanes.get(loop, lane) != lane for loop, lane in a.lanes.items()):
        return False
    return a.stream in (b.stream, HOST) or b.kind == "barrier" or {a.role, b.role} == {"default", "blocking"}


def violations(steps):
    """{(rule, kind, lines): {(the instances' indices, a cell), ...}} of the built-in rules."""
    found = {}

    def note(rule, kind, parties, cells):
        for cell in cells:
            key = (rule, kind, tuple(step.line for step in parties))
            found.setdefault(key, set()).add((tuple(step.index for step in parties), cell))

    before, recorded, freed = happens_before(steps), set(), {}
    for k, b in enumerate(steps):
        for j, a in enumerate(steps[:k]):
            if not before[k] >> j & 1:
                note("race", "RAW", (a, b), (a.writes | a.atomics) & b.reads)
                note("race", "WAR", (a, b), a.reads & (b.writes | b.atomics))
                note("race", "WAW", (a, b), a.writes & (b.writes | b.atomics) | a.atomics & b.writes)
        if b.kind == "record":
            recorded.add(b.event)
        if b.kind == "wait" and b.event not in recorded:
            note("unrecorded_wait", None, (b,), [b.event])
        note("out_of_bounds", None, (b,), b.outside)
        for cell in b.reads | b.writes | b.atomics:
            if b.kind == "alloc":
                freed.pop(cell, None)
            for a in freed.get(cell, ()):
                note("use_after_free", None, (a, b), [cell])
            if b.kind == "free":
                freed.setdefault(cell, []).append(b)
    return found
