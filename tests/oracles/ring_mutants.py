"""Small changes to a kernel's TTGIR, and the comparison of a verdict with the oracle's runs."""

from __future__ import annotations

import itertools
from contextlib import suppress

from oracles.rings import broken
from ordain.analyses.rings.judge import judge_kernel
from ordain.readers.mlir.syntax.tree import Operation, Value
from ordain.readers.rings.memory import OPERATIONS

NUMBERS = ("num", "pendings", "count", "size")
TURNS = {"K": 64, "N": 64, "M": 128, "steps": 1, "count": 1}
"""For each argument that sets a loop's length, what makes one turn."""


def mutations(function):
    """Each is a description, and what makes the change in place."""
    wanted = feeding(function)
    blocks = [block for op in function.walk() for region in op.regions for block in region]
    for block, (k, op) in ((b, each) for b in blocks for each in enumerate(b.operations[:-1])):
        where, ops = f"{op.name} at {op.position.line}", block.operations
        if op.name in OPERATIONS:
            for key, change in itertools.product(sorted(op.attributes.keys() & NUMBERS), (1, -1)):
                if (new := op.attributes[key] + change * (16 if key == "size" else 1)) >= (key == "count"):
                    yield (
                        f"{where}: {key}={new}",
                        lambda op=op, key=key, new=new: op.attributes.update({key: new}),
                    )
            if not any("memdesc" in value.type for value in op.results):
                yield f"{where}: dropped", lambda ops=ops, k=k: ops.pop(k)
                if later := next((j for j in range(k + 1, len(ops) - 1) if is_step(ops[j])), None):
                    yield f"{where}: later", lambda ops=ops, k=k, j=later: ops.insert(j, ops.pop(k))
        if op.name == "arith.cmpi" and op in wanted:
            other = op.attributes["predicate"] ^ 1
            yield (
                f"{where}: predicate={other}",
                lambda op=op, other=other: op.attributes.update(predicate=other),
            )
        for j, value in enumerate(op.operands if op in wanted else ()):
            if value.definition and value.definition.name == "arith.constant" and value.type == "i32":
                for change in (1, -1):
                    new = value.definition.attributes["value"] + change
                    if new > 0 or (op.name, j) not in (
                        ("scf.for", 2),
                        ("arith.divsi", 1),
                        ("arith.remsi", 1),
                    ):
                        yield f"{where}: operand {j}={new}", lambda a=(ops, k, j, new): replace_operand(*a)


def is_step(op):
    return op.name in OPERATIONS and "memdesc" not in op.name


def feeding(function):
    """The operations on shared memory, the loops, and the integer operations that may lead to them."""
    stack = [op for op in function.walk() if op.name in OPERATIONS or op.name.startswith("scf.")]
    found = set(stack)
    while stack:
        for value in stack.pop().operands:
            if value.type in ("i1", "i32") and value.definition and value.definition not in found:
                found.add(value.definition)
                stack.append(value.definition)
    return found


def replace_operand(ops, k, j, number):
    constant = Operation("arith.constant", ops[k].position, attributes={"value": number})
    constant.results = [Value("%mutant", "i32", constant)]
    ops[k].operands[j] = constant.results[0]
    ops.insert(k, constant)


def samples(kernel, most):
    names = [name for name in kernel.integers if name in TURNS]
    outer = [name for name in names if name in ("M", "count")]
    inner = [name for name in names if name not in outer][-1:]
    for turns, tiles in itertools.product(range(most + 1), (1, 2, 3) if outer else (1,)):
        if turns * tiles <= most:
            inputs = {n: turns * TURNS[n] for n in inner} | {n: tiles * TURNS[n] for n in outer}
            inputs |= {"num_programs(0)": TURNS["M"]} if kernel.name == "rows" else {}
            yield inputs | {"load": itertools.cycle((0, turns)).__next__}


def compare(kernel, most=7):
    """The verdict, and how many runs of the oracle bore it out."""
    verdict, runs = judge_kernel(kernel, {}, certify=False), 0
    if verdict.findings:
        with suppress(OverflowError, ZeroDivisionError):
            first = verdict.findings[0]
            inputs = dict.fromkeys(TURNS.keys() & set(kernel.integers), 16) | dict(first.params)
            found = broken(kernel.function, inputs)
            assert first.rule in found or (
                found and first.rule in ("overrun", "deadlock") and "overrun" in found
            ), (first, found)
            runs += 1
    for inputs in samples(kernel, most) if verdict else ():
        try:
            found = broken(kernel.function, inputs)
        except (OverflowError, ZeroDivisionError):
            continue
        assert not found, (inputs, found)
        runs += 1
    return verdict, runs
