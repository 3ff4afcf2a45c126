"""Which of its arguments a kernel may read and write, whatever the sizes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ordain.model.launch import Descriptor, Launch, Pointer
from ordain.readers.kernels import ir
from ordain.readers.kernels.global_ops import is_address, is_harmless, not_modelled, touch
from ordain.readers.mlir.syntax.tree import Operation, Symbol, Value


class Effects(NamedTuple):
    """Names of arguments. They hold provided that the kernel stays within each tensor."""

    reads: frozenset[str]
    writes: frozenset[str]
    atomics: frozenset[str]
    """Those that it updates atomically."""
    doubts: tuple[str, ...]
    """Why it may touch something else."""


def effects(launch: Launch) -> Effects:
    module = ir.parse(launch.ttir or launch.ttgir, launch.kernel)
    functions = ir.functions(module)
    sources: dict[Value, list[Value]] = defaultdict(list)
    for op in module.walk():
        for value, source in _flows(op, functions):
            sources[value].append(source)
    parameters = zip(ir.entry(module).regions[0][0].arguments, launch.arguments, strict=True)
    names = {value: given.name for value, given in parameters if isinstance(given, Pointer | Descriptor)}
    touched: dict[str, set[str]] = defaultdict(set)
    doubts = []
    for op in (op for function in functions.values() for op in function.walk()):
        if (use := touch(op)) is None:
            doubts += [] if is_harmless(op) else [not_modelled(op)]
            continue
        reached = [use.target]
        for value in reached:
            reached += [source for source in dict.fromkeys(sources[value]) if source not in reached]
            if value in names:
                touched[use.kind].add(names[value])
            elif not sources[value]:
                doubts.append(f"the address at line {ir.place(op).line} does not come from a tensor argument")
    reads, atomics = touched["read"] | touched["atomic read"], touched["atomic write"]
    return Effects(
        frozenset(reads), frozenset(touched["write"]), frozenset(atomics), (*dict.fromkeys(doubts),)
    )


def _flows(op: Operation, functions: dict[str, Operation]) -> Iterator[tuple[Value, Value]]:
    """Each address that an operation defines, with an address that it may be derived from."""

    def exits(region: Operation, *names: str) -> list[list[Value]]:
        last = (block.operations[-1] for blocks in region.regions for block in blocks if block.operations)
        return [end.operands[end.name == "scf.condition" :] for end in last if end.name in names]

    entries = [blocks[0].arguments for blocks in op.regions if blocks]
    edges: list[tuple[list[Value], list[Value]]] = []
    match op.name:
        case "scf.for":
            given = [op.operands[3:], *exits(op, "scf.yield")]
            edges = [(values, each) for values in (op.results, entries[0][1:]) for each in given]
        case "scf.while":
            edges = [(entries[0], each) for each in (op.operands, *exits(op, "scf.yield"))]
            edges += [(values, exits(op, "scf.condition")[0]) for values in (op.results, entries[1])]
        case "scf.if" | "ttg.warp_specialize":
            edges = [(op.results, each) for each in exits(op, "scf.yield", "ttg.warp_yield")]
            edges += [(values, given) for _, values, given in ir.partitions(op)]
        case "tt.call":
            callee = functions[op.attribute("callee", Symbol).name]
            edges = [(op.results, each) for each in exits(callee, "tt.return")]
            edges.append((callee.regions[0][0].arguments, op.operands))
        case "tt.func":
            blocks = {block.label: block for block in op.regions[0]}
            jumps = (jump for block in op.regions[0] for jump in ir.jumps(block.operations[-1]))
            edges = [(blocks[label].arguments, given) for label, given in jumps]
        case _ if is_harmless(op) and not op.regions:
            edges = [([result], [operand]) for result in op.results for operand in op.operands]
    for values, given_values in edges:
        yield from ((a, b) for a, b in zip(values, given_values) if is_address(a) and is_address(b))
