"""Runs a program with actors at concrete sizes, through every interleaving.

The file is executed by Python, with the words defined here, so it must be trusted. That yields a list
of steps. The steps then run on a machine that holds each barrier's phase, pending count and bytes.
Nothing here assumes which phase a wait or an arrival belongs to.
"""

from __future__ import annotations

import ast
import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

MAX_STATES = 400_000
CLASHES = {
    "reads": {"writes", "atomics"},
    "writes": {"reads", "writes", "atomics"},
    "atomics": {"reads", "writes"},
}
WORDS = [
    "actor",
    "arrive",
    "assume",
    "barrier",
    "buffer",
    "collective",
    "commit",
    "group",
    "op",
    "recv",
    "send",
    "wait",
]


class Excluded(Exception):
    """The sizes do not meet the program's assumptions."""


@dataclass(eq=False)
class Step:
    name: str
    number: int
    after: int = 0  # a mask of the steps that must have run
    may_need: int = 0  # further ones, if the transport buffers nothing
    reads: frozenset = frozenset()
    writes: frozenset = frozenset()
    atomics: frozenset = frozenset()
    barrier: tuple | None = None
    arrivals: int = 0
    nbytes: int = 0  # positive where expected, negative where delivered
    parity: int | None = None
    phase: int | None = None

    def __post_init__(self) -> None:
        self.bit = 1 << self.number
        self.is_wait = self.parity is not None or self.phase is not None


@dataclass(eq=False)
class Array:
    """Buffers, actors, barriers and groups alike, or a part of one."""

    owner: Builder
    kind: str
    shape: tuple
    option: int = 0  # a barrier's count; whether a group is ordered
    whole: Array | None = None
    axes: list = field(default_factory=list)

    def __getitem__(self, index) -> Array:
        index = index if isinstance(index, tuple) else (index,)
        if self.whole or len(index) > len(self.shape):
            raise ValueError("index an array once, with at most one index for each axis")
        axes = []
        for i, extent in zip(index, self.shape):
            i = i if isinstance(i, slice) else slice(i, i + 1)
            axes.append(range(i.start or 0, extent if i.stop is None else i.stop, i.step or 1))
            if any(not 0 <= k < extent for k in axes[-1]):
                self.owner.found.setdefault("out_of_bounds", f"{self.kind}{list(index)}")
        return Array(self.owner, self.kind, self.shape, self.option, self, axes)

    def cells(self) -> frozenset:
        axes = self.axes + [range(extent) for extent in self.shape[len(self.axes) :]]
        return frozenset((self.whole or self, at) for at in itertools.product(*axes))

    def one(self, kind: str) -> tuple:
        if self.kind != kind or len(self.cells()) != 1:
            raise ValueError(f"expected one {kind}")
        return next(iter(self.cells()))

    def __enter__(self) -> None:
        if self.owner.current:
            raise ValueError("actors do not nest")
        self.owner.current = self.one("actor")

    def __exit__(self, *_) -> None:
        self.owner.current = None


def cells_of(parts) -> frozenset:
    return frozenset().union(*(part.cells() for part in parts))


class Builder:
    """The words of the language. Each adds steps to the current actor."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.found: dict[str, str] = {}
        self.current: tuple | None = None
        self.last = defaultdict(int)  # actor -> its newest step that is not asynchronous
        self.batches = defaultdict(lambda: [0])  # (actor, group) -> masks; the last is uncommitted
        self.newest = defaultdict(int)  # (actor, group) -> its newest member
        self.calls = defaultdict(list)  # (link or team, side) -> (label, post, transfer), in order
        self.meetings: list[tuple[int, str]] = []  # posts that disagree, and how

    def buffer(self, *shape):
        return Array(self, "buffer", shape)

    def actor(self, *shape):
        return Array(self, "actor", shape)

    def barrier(self, *shape, count=1):
        return Array(self, "barrier", shape, count)

    def group(self, *shape, ordered=False):
        return Array(self, "group", shape, ordered)

    def assume(self, condition) -> None:
        if not condition:
            raise Excluded

    def add(self, name: str, after: int = 0, **fields) -> Step:
        if not self.current:
            raise ValueError(f"{name} stands outside any actor")
        name = f"{name}#{len(self.steps)} on {list(self.current[1])}"
        self.steps.append(Step(name, len(self.steps), after | self.last[self.current], **fields))
        return self.steps[-1]

    def place(self, first: Step, final: Step, group: Array | None = None) -> None:
        """Makes the actor wait for `final`, or else leaves it to a group."""
        if group is None:
            self.last[self.current] = final.bit
            return
        key = self.current, group.one("group")
        first.after |= self.newest[key] if group.option else 0
        self.newest[key] = final.bit
        self.batches[key][-1] |= final.bit

    def op(self, name, reads=(), writes=(), atomics=(), group=None, signals=None, nbytes=1) -> None:
        step = self.add(name, reads=cells_of(reads), writes=cells_of(writes), atomics=cells_of(atomics))
        if signals is not None:
            self.add(f"{name} lands", step.bit, barrier=signals.one("barrier"), nbytes=-nbytes)
        if signals is None or group is not None:
            self.place(step, step, group)

    def arrive(self, barrier, count=1, expect=0) -> None:
        step = self.add("arrive", barrier=barrier.one("barrier"), arrivals=count, nbytes=expect)
        self.place(step, step)

    def commit(self, group) -> None:
        self.batches[self.current, group.one("group")].append(0)

    def wait(self, what, parity=None, phase=None, pending=None) -> None:
        if what.kind == "group":
            batches = self.batches[self.current, what.one("group")]
            done = batches if pending is None else batches[: max(0, len(batches) - 1 - pending)]
            step = self.add("wait", sum(done))
        elif (parity is None) == (phase is None) or parity not in (None, 0, 1):
            raise ValueError("a wait on a barrier takes a parity of 0 or 1, or a phase")
        else:
            step = self.add("wait", barrier=what.one("barrier"), parity=parity, phase=phase)
        self.place(step, step)

    def call(self, key, name, tag, group, reads=(), writes=()) -> None:
        post = self.add(f"post {name}")
        transfer = self.add(name, post.bit, reads=cells_of(reads), writes=cells_of(writes))
        sizes = len(transfer.reads), len(transfer.writes)
        self.calls[key].append(((name, tag, sizes if key[0] == "team" else sum(sizes)), post, transfer))
        self.place(post, transfer, group)

    def send(self, name, cells, to, tag=0, group=None) -> None:
        self.call(("link", (self.current, to.one("actor")), "send"), name, tag, group, reads=[cells])

    def recv(self, name, cells, source, tag=0, group=None) -> None:
        self.call(("link", (source.one("actor"), self.current), "recv"), name, tag, group, writes=[cells])

    def collective(self, name, among, reads=(), writes=(), tag=0, group=None) -> None:
        if self.current not in among.cells():
            self.found.setdefault("mismatch", f"{name} is called from outside its team")
        self.call(("team", among.cells(), self.current), name, tag, group, reads, writes)

    def connect(self) -> None:
        """Joins the k-th call of each side. A call with no partner needs a step that does not exist."""
        never = 1 << len(self.steps)
        for (kind, who, side), calls in self.calls.items():
            others = who - {side} if kind == "team" else ["recv" if side == "send" else "send"]
            for (k, (label, post, transfer)), other in itertools.product(enumerate(calls), others):
                theirs = self.calls.get((kind, who, other), [])[k : k + 1]
                if side == "recv":
                    transfer.after |= theirs[0][2].bit if theirs else never
                else:
                    transfer.may_need |= theirs[0][1].bit if theirs else never
                if theirs and theirs[0][0] != label:
                    self.meetings.append((post.bit | theirs[0][1].bit, f"{label} meets {theirs[0][0]}"))


def members(mask: int):
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


class Machine:
    """One transport: `buffered` lets a send or a collective end before its partners begin."""

    def __init__(self, built: Builder, buffered: bool) -> None:
        self.steps, self.meetings, self.found = built.steps, built.meetings, built.found
        self.needs = [s.after | (0 if buffered else s.may_need) for s in self.steps]
        self.followers = defaultdict(list)
        for n, needs in enumerate(self.needs):
            for m in members(needs):
                self.followers[m].append(n)
        self.rivals = [0] * len(self.steps)  # for each step, the others that it conflicts with
        users = defaultdict(int)
        accesses = [(s, kind, cell) for s in self.steps for kind in CLASHES for cell in getattr(s, kind)]
        for step, kind, cell in accesses:
            users[kind, cell] |= step.bit
        for (step, kind, cell), other in itertools.product(accesses, CLASHES):
            if other in CLASHES[kind]:
                self.rivals[step.number] |= users[other, cell] & ~step.bit
        self.barriers = {
            b: k for k, b in enumerate(dict.fromkeys(s.barrier for s in self.steps if s.barrier))
        }
        self.first = sum(1 << n for n, needs in enumerate(self.needs) if not needs)

    def report(self, rule: str, steps: int) -> None:
        if rule not in self.found:
            self.found[rule] = "; ".join(self.steps[n].name for n in itertools.islice(members(steps), 4))

    def advance(self, n: int, done: int, ready: int) -> tuple[int, int]:
        done |= 1 << n
        return done, ready & ~done | sum(1 << m for m in self.followers[n] if not self.needs[m] & ~done)

    def finish(self, done: int, ready: int) -> None:
        if stuck := (1 << len(self.steps)) - 1 & ~done:
            self.report("deadlock", ready or stuck)
        for posts, text in self.meetings:
            if not posts & ~done:
                self.found.setdefault("mismatch", text)

    def run_once(self) -> None:
        """Enough without barriers: `needs` is fixed and no step disables another, so every run ends
        alike, and two steps can be ready together exactly if both run and neither descends from the other."""
        done, ready, ancestors = 0, self.first, {}
        while ready:
            n = next(members(ready))
            ancestors[n] = self.needs[n]
            for m in members(self.needs[n]):
                ancestors[n] |= ancestors[m]
            if unordered := self.rivals[n] & done & ~ancestors[n]:
                self.report("race", 1 << n | unordered & -unordered)
            done, ready = self.advance(n, done, ready)
        self.finish(done, ready)

    def passes(self, step: Step, state: tuple) -> bool:
        if not step.is_wait:
            return True
        current = state[self.barriers[step.barrier]][0]
        return current > step.phase if step.parity is None else current % 2 != step.parity

    def signal(self, step: Step, state: tuple) -> tuple:
        k = self.barriers[step.barrier]
        phase, pending, nbytes = state[k]
        pending, nbytes = pending - step.arrivals, nbytes + step.nbytes
        if pending < 0:
            self.report("overrun", step.bit)  # undefined on a device; here the phase never ends
        if pending == 0 and nbytes == 0:
            phase, pending = phase + 1, step.barrier[0].option
        return (*state[:k], (phase, pending, nbytes), *state[k + 1 :])

    def explore(self, most: int = MAX_STATES) -> None:
        """Visits every state. A step with no barrier and no rival commutes with all, so it goes first."""
        quiet = sum(s.bit for s in self.steps if not s.barrier and not self.rivals[s.number])
        start = 0, tuple((0, array.option, 0) for array, _ in self.barriers)
        seen, stack, met = {start}, [(*start, self.first)], {}
        while stack:
            done, state, ready = stack.pop()
            enabled = [n for n in members(ready) if self.passes(self.steps[n], state)]
            if not enabled:
                self.finish(done, ready)
            for n in [next(members(ready & quiet))] if ready & quiet else enabled:
                step, after = self.steps[n], state
                if both := self.rivals[n] & ready:
                    self.report("race", step.bit | both & -both)
                if step.barrier and step.phase is None:
                    current = state[self.barriers[step.barrier]][0]
                    if met.setdefault(n, current) != current:  # timing picks the phase that it meets
                        self.report("overrun", step.bit)
                if step.barrier and not step.is_wait:
                    after = self.signal(step, state)
                    for m in enabled:
                        if not self.passes(self.steps[m], after):  # a waiter has missed its phase
                            self.report("overrun", step.bit | 1 << m)
                more, following = self.advance(n, done, ready)
                if (more, after) not in seen:
                    seen.add((more, after))
                    stack.append((more, after, following))
            if len(seen) > most:
                raise OverflowError(f"more than {most} states")


def load(path: Path, builder: Builder):
    """The file's one program, bound to the builder's words, and its search box."""
    tree = ast.parse(path.read_text(), str(path))
    tree.body = [node for node in tree.body if not isinstance(node, ast.ImportFrom)]
    programs = []
    scope = {word: getattr(builder, word) for word in WORDS} | {"size": int, "program": programs.append}
    exec(compile(tree, str(path), "exec"), scope)
    (function,) = programs
    return function, scope.get("SEARCH", {})


def check(path: Path, sizes: dict[str, int], always_explore: bool = False) -> dict[str, str]:
    """Each rule broken at these sizes, with an example."""
    built = Builder()
    load(path, built)[0](**sizes)
    built.connect()
    for buffered in (False, True) if built.calls else (False,):
        machine = Machine(built, buffered)
        machine.explore() if machine.barriers or always_explore else machine.run_once()
    return built.found
