"""Random affine kernels go through mlir-opt's passes, and `legal`'s verdict is held against runs of both."""

import random
import re
import subprocess
from contextlib import suppress

import numpy as np

import ordain
from oracles.random_mlir import Writer

RANKS = {"a": 2, "b": 2, "x": 1, "y": 1}
PASSES = [
    "--affine-loop-tile=tile-size=4",
    "--affine-loop-tile=tile-size=3",
    "--affine-loop-fusion",
    "--affine-loop-fusion=mode=producer",
    "--affine-loop-fusion=mode=sibling",
    "--affine-loop-unroll=unroll-factor=2",
    "--affine-loop-unroll=unroll-factor=3",
    "--affine-loop-unroll-jam=unroll-jam-factor=2",
    "--affine-loop-invariant-code-motion",
    "--affine-loop-normalize",
    "--affine-loop-coalescing",
    "--affine-scalrep",
    "--affine-parallelize",
    "--affine-simplify-structures",
    "--affine-data-copy-generate=generate-dma=false fast-mem-space=0",
    "--lower-affine",
    "--canonicalize",
]
MUTATIONS = {
    r"\+ 1\b": "- 1", r"- 1\b": "+ 0", r"\+ [2-9]\b": "+ 1", "addf": "subf", r"= [01] to": "= 2 to",
    r"step \d": "step 5", r".*\.store .*": "", r"to \d+": "to 6", ">= 0": "== 0",
}  # fmt: skip


class Kernel(Writer):
    """A few loop nests over square matrices and vectors. Counters stay one short of each edge."""

    def __init__(self, rng):
        super().__init__(rng)
        self.size = self.pick(8, 9, 10, 12, "?", "?")
        self.ranks, self.values = dict(RANKS), []
        arguments = ", ".join(f"%{name}: {self.type(name)}" for name in RANKS)
        with self.region(f"func.func @f({arguments})"):
            self.emit("%half = arith.constant 0.5 : f32")
            if self.size == "?":
                self.emit(f"%n = memref.dim %x, {self.constant(0)} : {self.type('x')}")
            if rng.random() < 0.4:
                self.temporary()
            for _ in range(self.pick(1, 2, 2, 3) - ("t" in self.ranks) or 1):
                self.nest(self.pick(1, 2, 2, 2, 3))
            self.emit("return")
        self.text = "".join(line[2:] + "\n" for line in self.lines)

    def type(self, name):
        return f"memref<{f'{self.size}x' * self.ranks[name]}f32>"

    def edge(self, short):
        return f"affine_map<()[s0] -> (s0 - {short})>()[%n]" if self.size == "?" else self.size - short

    def temporary(self):
        self.ranks["t"] = rank = self.pick(1, 2)
        sizes = ", ".join(["%n"] * rank * (self.size == "?"))
        self.emit(f"%t = memref.alloc({sizes}) : {self.type('t')}")
        source, index = "xa"[rank - 1], ["%i", "%j"][:rank]
        self.emit(" ".join(f"affine.for {name} = 0 to {self.edge(0)} {{" for name in index))
        value = self.let(f"affine.load %{source}[{', '.join(index)}] : {self.type(source)}")
        value = self.let(f"arith.mulf {value}, %half : f32")
        self.emit(f"affine.store {value}, %t[{', '.join(index)}] : {self.type('t')}")
        self.emit("}" * rank)

    def cell(self):
        name = self.pick(*self.ranks, *["t"] * ("t" in self.ranks))
        counters = (self.dims * 2)[-self.ranks[name] :]
        if self.rng.random() < 0.3:
            counters = [self.pick(*self.dims) for _ in counters]
        index = ", ".join(counter + self.pick("", "", "", " + 1", " - 1") for counter in counters)
        return f"%{name}[{index}] : {self.type(name)}"

    def expression(self, first):
        for _ in range(self.pick(1, 1, 2)):
            other = self.let(f"affine.load {self.cell()}")
            other = self.let(f"arith.mulf {other}, %half : f32") if self.rng.random() < 0.3 else other
            first = self.let(f"arith.{self.pick('addf', 'subf')} {first}, {other} : f32")
        return first

    def statement(self):
        target = self.cell()
        value = self.expression(self.let(f"affine.load {self.pick(target, self.cell(), self.cell())}"))
        self.emit(f"affine.store {value}, {target}")

    def nest(self, depth):
        counter = f"%{'ijk'[len(self.dims)]}"
        upper = f"affine_map<(d0) -> (d0)>({self.dims[-1]})" if self.dims else self.edge(1)
        head = f"affine.for {counter} = 1 to {self.pick(*[self.edge(1)] * 6, upper)}"
        head += self.pick(*[""] * 9, " step 2")
        if depth == 1 and self.dims and self.rng.random() < 0.15:
            total = self.name()
            with self.region(f"{total} = {head} iter_args(%sum = %half) -> f32", dims=[counter]):
                self.emit(f"affine.yield {self.expression('%sum')} : f32")
            return self.emit(f"affine.store {total}, {self.cell()}")
        with self.region(head, dims=[counter]):
            if depth == 1 or self.rng.random() < 0.2:
                self.statement()
            if depth > 1:
                self.nest(depth - 1)
            elif self.rng.random() < 0.1:
                with self.region(f"affine.if affine_set<(d0) : (d0 - 3 >= 0)>({self.pick(*self.dims)})"):
                    self.statement()
            elif self.rng.random() < 0.25:
                self.statement()

    def call(self, sizes, default):
        """Arguments with the sizes of a witness, and otherwise with the default."""
        extent, numbers = default if self.size == "?" else self.size, np.random.default_rng(self.count)
        self.count += 1
        shapes = [[sizes.get(f"{name}_dim{k}", extent) for k in range(rank)] for name, rank in RANKS.items()]
        return [numbers.uniform(-2, 2, shape).astype(np.float32) for shape in shapes]


def mutant(rng, text):
    spots = [(found, new) for old, new in MUTATIONS.items() for found in re.finditer(old, text)]
    found, new = rng.choice(spots)
    return text[: found.start()] + new + text[found.end() :]


def backwards(toolchain, text):
    """With each parallel loop taking its iterations last to first."""

    def turned(found):
        counter, lower, upper, step = found.groups()
        last = "affine_map<(i)[l, u, s] -> (l * 2 + ((u - l - 1) floordiv s) * s - i)>"
        head = found[0].replace(f"({counter})", f"({counter}_up)")
        return f"{head}\n{counter} = affine.apply {last}({counter}_up)[{lower}, {upper}, {step}]"

    loop = r"scf\.parallel \((%\w+)\) = \((%\w+)\) to \((%\w+)\) step \((%\w+)\) \{"
    return re.sub(loop, turned, toolchain.optimised(text, "--lower-affine"))


def difference(toolchain, kernel, new, calls):
    """What real runs show, if anything."""
    types = [kernel.type(name) for name in RANKS]
    old = toolchain.run(kernel.text, types, [], calls, checked=True)
    assert old is not None, "the old version overruns at these sizes"
    for text in [new, backwards(toolchain, new)] if "parallel " in new else [new]:
        if (outputs := toolchain.run(text, types, [], calls, checked=True)) is None:
            return "overruns"
        pairs = (pair for runs in zip(old, outputs) for pair in zip(*runs))
        if not all(np.array_equal(*pair, equal_nan=True) for pair in pairs):
            return "gives other results"
    return ""


def transformed(toolchain, rng, text, count):
    """The text after some passes that change it, and those passes. One that fails is passed over."""
    text, used = toolchain.optimised(text), []
    for flag in rng.sample(PASSES, len(PASSES)):
        with suppress(subprocess.CalledProcessError):
            if len(used) < count and (changed := toolchain.optimised(text, flag)) != text:
                toolchain.optimised(changed, "--lower-affine")
                text, used = changed, [*used, flag]
    return text, used


def outcome(toolchain, seed, folder, mutated=False, timeout=None):
    """What was done to a seed's kernel, and what came of it. Asserts that runs bear the verdict out."""
    rng = random.Random(seed)
    kernel = Kernel(rng)
    new, used = transformed(toolchain, rng, kernel.text, 1 + (seed % 4 == 0))
    new = mutant(rng, new) if mutated else new
    files = [folder / f"{seed}_{name}.mlir" for name in ("before", "after")]
    for file, text in zip(files, (kernel.text, f"{new}// {' '.join(used)}\n")):
        file.write_text(text, encoding="utf-8")
    verdict = ordain.legal(*files, timeout=timeout)
    if verdict.status == "violated":
        sizes = verdict.findings[0].params
        seen = difference(toolchain, kernel, new, [kernel.call(sizes, 0) for _ in range(8)])
        assert seen, f"no run bears out {verdict.findings[0]}"
    else:
        seen = difference(toolchain, kernel, new, [kernel.call({}, n) for n in (0, 1, 3, 4, 7, 10, 13)])
        assert not seen or verdict.status == "unknown", f"proved, but the new version {seen}"
    name = "a mutant" if mutated else "two passes" if len(used) > 1 else used[0].partition("=")[0]
    return name, f"{verdict.status}, and {seen or 'gives the same results'}"
