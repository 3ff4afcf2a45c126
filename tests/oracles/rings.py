"""Runs one program of a kernel's TTGIR on numbers, and hands its steps to the actors' oracle.

Integers wrap, descriptors are arrays of cells, and every use of a barrier reads its memory.
"""

from __future__ import annotations

import operator
import re
from collections import defaultdict

import numpy as np

from oracles.actors import Array, Builder, Machine

COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
MOST_STEPS, MOST_STATES = 260, 15_000


class Stopped(Exception):
    """The run breaks a rule after which nothing is defined."""


def towards_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


BINARY = {
    "addi": operator.add, "subi": operator.sub, "muli": operator.mul, "andi": operator.and_,
    "ori": operator.or_, "xori": operator.xor, "minsi": min, "maxsi": max, "divsi": towards_zero,
    "remsi": lambda a, b: a - b * towards_zero(a, b), "ceildivsi": lambda a, b: -(-a // b),
}  # fmt: skip


def shape(value):
    return [int(n) for n in re.search(r"<((?:\d+x)*)", value.type)[1].split("x")[:-1]]


class Run(Builder):
    def __init__(self, inputs):
        super().__init__()
        self.inputs, self.values, self.memory = inputs, {}, {}
        self.live, self.freed, self.cells = {}, set(), 0
        self.current = ("actor", ("main",))
        self.queues = {name: self.group(ordered=name == "tc") for name in ("cp", "dot", "tma", "tc")}

    def region(self, blocks, arguments):
        block = blocks[0]
        while True:
            self.values.update(zip(block.arguments, arguments))
            for op in block.operations[:-1]:
                results = self.run(op, [self.values.get(value) for value in op.operands])
                self.values.update(zip(op.results, results or [None] * len(op.results)))
                if len(self.steps) > MOST_STEPS:
                    raise OverflowError
            last = block.operations[-1]
            arguments = [self.values.get(value) for value in last.operands]
            if not last.successors:
                return arguments
            taken = int(last.name == "cf.cond_br" and not arguments[0])
            if last.name == "cf.cond_br":
                arguments = [self.values.get(value) for value in last.segments(3)[1 + taken]]
            block = next(each for each in blocks if each.label == last.successors[taken])

    def run(self, op, given):
        dialect, _, name = op.name.partition(".")
        if dialect == "arith":
            return [self.arith(op, name, given)]
        if name == "for":
            first, stop, step, *carried = given
            for index in range(first, stop, step):
                carried = self.region(op.regions[0], [index, *carried])
            return carried
        if name == "if":
            return self.region(region, []) if (region := op.regions[not given[0]]) else []
        if name in ("get_program_id", "get_num_programs"):
            return [self.inputs.get(f"{name[4:]}({op.attributes['axis']})", int(name == "get_num_programs"))]
        if op.name == "tt.load" and op.results[0].type == "i32":
            return [self.inputs["load"]()]
        return self.fork(op) if name == "warp_specialize" else self.shared(op, name, given)

    def arith(self, op, name, given):
        if not re.fullmatch(r"i\d+", op.results[0].type) and name != "select":
            return None
        if name == "select":
            return None if given[0] is None else given[1] if given[0] else given[2]
        if None in given:
            return None
        bits = int(op.results[0].type[1:])
        if name == "cmpi":
            return int(COMPARISONS[op.attributes["predicate"]](*given))
        value = BINARY[name](*given) if name in BINARY else given[0] if given else op.attributes["value"]
        return value % 2 if bits == 1 else (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)

    def fork(self, op):
        holder, main = op.regions[1][0].operations[0], self.current
        start, ends = self.last[main], 0
        for number, region in enumerate(holder.regions):
            self.current = ("actor", (id(op), number))
            self.last[self.current] = start
            self.region(region, [self.values.get(value) for value in holder.operands or op.operands])
            ends |= self.last[self.current]
        self.current = main
        results = self.region(op.regions[0], [])
        self.place(step := self.add("join", ends), step)
        return results

    def touch(self, name, reads=(), writes=(), queue=None, **fields):
        sides = [frozenset(int(n) for view in views for n in np.unique(view)) for views in (reads, writes)]
        if -1 in sides[0] | sides[1]:
            raise Stopped("out_of_bounds")
        if self.freed & (sides[0] | sides[1]) and name not in ("local_dealloc", "inval_barrier"):
            raise Stopped("use_after_free")
        step = self.add(name, reads=sides[0], writes=sides[1], **fields)
        if queue != "apart":
            self.place(step, step, queue and self.queues[queue])
        return step

    def named(self, view):
        cell = int(view.flat[0])
        if not self.live.get(cell):
            raise Stopped(
                "out_of_bounds"
                if cell < 0
                else "use_after_free"
                if cell in self.live
                else "uninitialised_read"
            )
        return self.live[cell]

    def shared(self, op, name, given):
        views, attributes = [v for v in given if isinstance(v, np.ndarray)], defaultdict(int, op.attributes)
        on = all(number for value, number in zip(op.operands, given) if value.type == "i1")
        match name:
            case "local_alloc" | "tmem_alloc":
                if op not in self.memory:
                    extents = shape(op.results[0])
                    coarse = np.ix_(*(np.arange(n) // max(1, n // 8) for n in extents))
                    self.memory[op] = self.cells + np.ravel_multi_index(coarse, [min(n, 16) for n in extents])
                    self.cells = int(self.memory[op].max()) + 1
                self.freed -= set(np.unique(self.memory[op]).tolist())
                if given:
                    self.touch(name, writes=[self.memory[op]])
                return [self.memory[op], None]
            case "local_dealloc":
                self.touch(name, writes=views)
                self.freed |= set(np.unique(views[0]).tolist())
            case "memdesc_index":
                return [
                    views[0][given[1]] if 0 <= given[1] < len(views[0]) else np.full_like(views[0][0], -1)
                ]
            case "memdesc_subslice":
                return [
                    views[0][
                        tuple(slice(a, a + n) for a, n in zip(attributes["offsets"], shape(op.results[0])))
                    ]
                ]
            case "memdesc_trans":
                return [views[0].transpose(attributes["order"])]
            case "local_load" | "tmem_load":
                self.touch(name, views)
            case "local_store" | "tmem_store" if on:
                self.touch(name, writes=views)
            case "async_copy_global_to_local":
                self.touch(name, writes=views, queue="cp")
            case "async_commit_group":
                self.commit(self.queues["cp"])
            case "async_wait":
                self.wait(self.queues["cp"], pending=attributes["num"])
            case "warp_group_dot" | "async_tma_copy_local_to_global":
                self.touch(name, views, queue=(queue := "dot" if "dot" in name else "tma"))
                self.commit(self.queues[queue])
                if queue == "dot" and not attributes["isAsync"]:
                    self.wait(self.queues["dot"], pending=0)
            case "warp_group_dot_wait" | "async_tma_store_wait":
                self.wait(self.queues["dot" if "dot" in name else "tma"], pending=attributes["pendings"])
                return given
            case "init_barrier" | "inval_barrier":
                self.touch(name, writes=views)
                new = Array(self, "barrier", (), attributes["count"]), ()
                self.live[int(views[0].flat[0])] = new if name == "init_barrier" else None
            case "arrive_barrier" | "barrier_expect" if on:
                arrivals = attributes["count"] or 1
                self.touch(
                    name, views, barrier=self.named(views[0]), arrivals=arrivals, nbytes=attributes["size"]
                )
            case "wait_barrier" if on:
                if given[1] not in (-1, 0, 1):
                    raise Stopped("phase")
                self.touch(name, views[:1], barrier=self.named(views[0]), parity=given[1] % 2)
            case "async_tma_copy_global_to_local" if on:
                barrier, copy = self.named(views[0]), self.touch(name, writes=views[1:], queue="apart")
                self.touch(
                    "lands",
                    views[:1],
                    queue="apart",
                    after=copy.bit,
                    barrier=barrier,
                    nbytes=-2 * views[1].size,
                )
            case "tc_gen5_mma" if self.values[op.segments(8)[5][0]]:
                self.touch(name, views[:2], views[2:3], "tc")
                for view, wanted in zip(views[3:], op.segments(8)[7]):
                    if self.values[wanted]:
                        self.touch("commit", [view], queue="tc", barrier=self.named(view), arrivals=1)
            case "tc_gen5_commit" if on:
                self.touch(name, views, queue="tc", barrier=self.named(views[0]), arrivals=1)
        return None


def broken(function, inputs):
    """The rules that some interleaving breaks. Raises OverflowError where there are too many."""
    run, body = Run(inputs), function.regions[0]
    try:
        run.region(body, [inputs.get(v.name[1:], 1) if v.type == "i32" else None for v in body[0].arguments])
    except Stopped as stop:
        return {str(stop)}
    Machine(run, buffered=False).explore(MOST_STATES)
    return set(run.found)
