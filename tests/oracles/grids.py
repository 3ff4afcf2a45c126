"""Generated Triton kernels, and the accesses that Triton's own interpreter makes of them."""

import importlib.util
import itertools
import re
from collections import defaultdict
from unittest import mock

import numpy as np
import torch
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime import interpreter

from ordain.analyses.kernels.grid import check_grid
from ordain.analyses.kernels.overflow import is_exact
from ordain.analyses.kernels.sizes import Sizes
from ordain.model import terms
from ordain.model.grid import PROGRAM
from ordain.model.launch import Integer, Launch, Pointer, Tensor
from ordain.readers.kernels.footprint import footprint

M, N = terms.Var("M"), terms.Var("N")
HEAD = """\
import triton
import triton.language as tl

@triton.jit
def kernel(x, y, M, N):
    p, q = tl.program_id(0), tl.program_id(1)
    i, j = tl.arange(0, 4)[:, None], tl.arange(0, 2)[None, :]
"""
MAX_TURNS = 12
FAR = 2**40
"""The distance between the addresses of the two tensors, which have no memory."""


def up(size, block):
    return terms.div(terms.add(size, block - 1), block)


def wild(source):
    """Any integer operations, under loops and branches."""
    pick = source.choice

    def scalar(depth, names):
        if not depth:
            return pick(names)
        a, b, c = scalar(depth - 1, names), scalar(source.randrange(depth), names), pick((1, 2, 3, 4, 6))
        divisor = pick(("M", "N", "(N + 1)", "(0 - N)", c, -c))
        return pick((
            f"({a} + {b})", f"({a} - {b})", f"({a} * {pick(('M', 'N', c))})", f"({a} // {divisor})",
            f"({a} % {divisor})", f"tl.minimum({a}, {b})", f"tl.maximum({a}, {b})", f"({a} - {c})",
            f"({a} & {c})", f"({a} ^ {c})", f"({a} | {c})", f"({a} >> 1)", f"({a} << 2)", f"{a}.to(tl.int64)",
            f"tl.where({test(depth - 1, names)}, {a}, {b})", f"({test(depth - 1, names)}).to(tl.int32)",
        ))  # fmt: skip

    def test(depth, names):
        a, b = scalar(depth, names), scalar(0, names)
        plain = f"({a} {pick(('<', '<=', '>', '>=', '==', '!='))} {b})"
        unsigned = f"({a}.to(tl.uint32) < {b}.to(tl.uint32))"
        return pick((plain, plain, unsigned, f"({plain} {pick('&|^')} ({pick(names)} < N))", f"(~{plain})"))

    def block(names):
        lanes = f"({scalar(2, [*names, 'i', 'j'])} + i * {pick((0, 2, 'N'))} + j)"
        halves = f"tl.join(tl.split({lanes})[1], tl.split({lanes})[0])"
        return pick((lanes, lanes, lanes, f"tl.reshape(tl.trans({lanes}), (4, 2))", halves))

    def access(names):
        at, mask = pick((f"{pick('xy')} + {block(names)}", "at")), test(1, [*names, "i", "j"])
        mask = f"mask={mask} & (i + j >= 0)"
        return pick(
            (
                f"tl.store({at}, 1, {mask})",
                f"tl.atomic_add({at}, 1, {mask})",
                f"tl.store(at, tl.load({at}, {mask}), {mask})",
            )
        )

    names = ["p", "q", "M", "N"]
    step = pick(("1", "2", "N", "tl.num_programs(0)"))
    k, n = "(k + 0 * p)", "(n + 0 * p)"  # to the interpreter, a loop's counter is a Python int
    inner = [access([*names, k, "c"]), f"at += {scalar(1, names)}", f"c += {pick(('1', 'N', 'p'))}"]
    nested = ["for n in range(q, N):", f"    {access([*names, k, n])}", "    at += 1"]
    loop = pick((
        [f"for k in range({pick(('0', 'p', 'q - 2'))}, {pick(('M', 'N + p'))}, {step}):"],
        ["for k in range(M, p, -2):"],
        ["k = p", "while k < M:", f"    k += {step}"],
    ))  # fmt: skip
    lines = [f"at = {pick('xy')} + {block(names)}", "c = q", access(names)]
    lines += pick(([], [f"if {test(1, names)}:", "    return"], [f"if {test(1, names)}:", "    at += N"]))
    lines += loop + [f"    {line}" for line in source.sample(inner, 3) + pick(([], nested))]
    lines += [access([*names, "c"])] * ("while" not in "".join(loop))
    return lines, (pick((M, 3, up(M, 2))), pick((1, 2, up(N, 2))), 1)


def narrow(source):
    """The same in eight bits, which small sizes overflow."""
    lines, grid = wild(source)
    scaled = [
        re.sub(r"\* ([MN])\)", lambda found: f"* {found[1]} * {source.choice((1, 9, 40))})", line)
        for line in lines
    ]
    casts = [f"{name} = {name}.to(tl.int8)" for name in "pqijMN"]
    return casts + [re.sub(r"\b(c|k) = ([pq])$", r"\1 = \2.to(tl.int32)", line) for line in scaled], grid


def tiled(source):
    """A right way to cover a matrix with tiles, most often with one slip."""
    pick = source.choice
    down, across = "((M + 3) // 4)", "((N + 1) // 2)"
    tiles = terms.mul(up(M, 4), up(N, 2))
    band = [f"top = t // (2 * {across}) * 2", f"h = tl.minimum({down} - top, 2)", f"w = t % (2 * {across})"]
    order = pick((
        [f"a, b = t // {across}, t % {across}"], [f"a, b = t % {down}, t // {down}"],
        [*band, f"a, b = top + {pick('tw')} % h, w // h"],
    ))  # fmt: skip
    head, grid = pick((
        (["for t in range(p, p + 1):", *order], (tiles, 1, 1)),
        ([f"for t in range(p, {down} * {across}, tl.num_programs(0)):", *order], (3, 1, 1)),
        ([f"for b in range(0, {across}):", "a = p"], (up(M, 4), 1, 1)),
        ([f"for a in range(p, {down}, 2):", "b = q"], (2, up(N, 2), 1)),
    ))  # fmt: skip
    offsets = ("r * N + c", "c * M + r", "(M - 1 - r) * N + c", "r * N + N - 1 - c", "r * N + (c + r) % N")
    body = ["r, c = a * 4 + i, b * 2 + j", "mask = (r < M) & (c < N)"]
    body.append(f"tl.store(y + {pick(offsets)}, tl.load({pick('xxxy')} + {pick(offsets)}, mask), mask)")
    text = "\n    ".join(head + body)
    slips = {
        " < ": " <= ",
        r"\bM\b": "N",
        r"\bN\b": "M",
        r"\b4\b": "3",
        r"\b2\b": "3",
        r"\b1\b": "2",
        "&": "|",
    }
    places = [(found, new) for old, new in slips.items() for found in re.finditer(old, text)]
    if source.random() < 0.75:
        found, new = pick(places)
        text = text[: found.start()] + new + text[found.end() :]
    return text.split("\n"), grid


def built(path, lines, grid):
    """The kernel, and its launch on two matrices of M by N."""
    path.write_text(HEAD + "".join(f"    {line}\n" for line in lines))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    backend = make_backend(target := GPUTarget("cuda", 90, 32))
    options, context, stages = backend.parse_options({"enable_fp_fusion": True}), ir.context(), {}
    ir.load_dialects(context)
    backend.load_dialects(context)
    code = ASTSource(module.kernel, {"x": "*i32", "y": "*i32", "M": "i32", "N": "i32"})
    backend.add_stages(stages, options, code.language)
    helpers = backend.get_codegen_implementation(options), backend.get_module_map()
    ttir = stages["ttir"](code.make_ir(target, options, *helpers, context), {})
    ttir.set_attr("generic", ir.builder(context).get_int32_attr(1))
    matrices = (Pointer(name, Tensor((M, N), (N, 1), 0, 4, name, terms.mul(M, N))) for name in "xy")
    arguments = (*matrices, Integer("M", M), Integer("N", N))
    limits = (terms.lt(M, 2**31), terms.lt(N, 2**31))
    return module.kernel, Launch(
        "kernel", str(path), 5, str(ttir), "", arguments, grid, {"M": 5, "N": 3}, limits
    )


class Address:
    """What the interpreter needs of a tensor."""

    dtype = torch.int32

    def __init__(self, number):
        self.data_ptr = lambda: (number + 1) * FAR


def interpreted(kernel, launch, sizes):
    """Each (program, kind, argument, element) that Triton's interpreter touches."""
    seen, builder = set(), interpreter.interpreter_builder

    def record(kind, pointers, mask):
        live = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        for address in live.tolist():
            number = round(address / FAR)
            seen.add((tuple(builder.grid_idx), kind, number - 1, (address - number * FAR) // 4))
        return interpreter.TensorHandle(np.zeros(pointers.data.shape, np.int32), pointers.get_element_ty())

    hooks = {
        "create_masked_load": lambda pointers, mask, *_: record("read", pointers, mask),
        "create_masked_store": lambda pointers, _, mask, *rest: record("write", pointers, mask),
        "create_atomic_rmw": lambda _, pointers, value, mask, *rest: record("atomic write", pointers, mask),
    }
    copying = {"_init_args_hst": lambda _, *given: given, "_restore_args_dev": lambda *_: None}
    with mock.patch.multiple(builder, **hooks), mock.patch.multiple(interpreter.GridExecutor, **copying):
        grid = tuple(terms.substitute(extent, sizes) for extent in launch.grid)
        interpreter.InterpretedFunction(kernel.fn)[grid](Address(0), Address(1), sizes["M"], sizes["N"])
    return seen


def modelled(found, launch, sizes):
    """The same, from Ordain's terms."""
    seen, grid = set(), [terms.substitute(extent, sizes) for extent in launch.grid]
    for access, program in itertools.product(found.accesses, itertools.product(*map(range, grid))):
        ranges = {at.name: MAX_TURNS for at in access.turns}
        ranges |= {at.name: int(at.name.split(".")[-1]) for at in access.lanes}

        def visit(point, condition, offset, rest, access=access, program=program):
            if (condition := terms.substitute(condition, point)) is False:
                return
            offset = terms.substitute(offset, point)
            if not rest:
                assert condition is True, condition
                seen.add((program, access.kind, access.cell.argument, offset // 4))
            for number in range(rest[0][1]) if rest else ():
                visit({rest[0][0]: number}, condition, offset, rest[1:])

        start = sizes | {at.name: number for at, number in zip(PROGRAM, program)}
        visit(start, access.condition, access.cell.offset, list(ranges.items()))
    return seen


def faults(seen, sizes):
    cells = defaultdict(set)
    for program, kind, *cell in seen:
        cells[tuple(cell)].add((program, kind))
    found = {"out_of_bounds" for _, element in cells if not 0 <= element < sizes["M"] * sizes["N"]}
    pairs = (pair for uses in cells.values() for pair in itertools.permutations(uses, 2))
    racing = any(p != q and "write" in a and {a, b} != {"atomic write"} for (p, a), (q, b) in pairs)
    return found | ({"race"} if racing else set())


def compare(path, lines, grid, source):
    """The verdict's status, and at how many sizes it and the model agreed with the interpreter."""
    kernel, launch = built(path, lines, grid)
    facts = Sizes(launch)
    found, verdict = footprint(launch, facts.implies), check_grid(launch)
    assert not found.gaps, found.gaps
    compared = 0
    divides = any(use.bits == 0 for access in found.accesses for use in access.uses)
    small = [(1, 1), *((source.randint(1, 6), source.randint(1, 5)) for _ in range(2))]
    for m, n in small + [*itertools.product((2, 5, 9, 13), (1, 3, 4, 7))] * bool(verdict):
        sizes = {"M": m, "N": n}
        if not divides and is_exact(facts, found.accesses, sizes):
            seen, compared = interpreted(kernel, launch, sizes), compared + 1
            assert (m, n) not in small or modelled(found, launch, sizes) == seen, sizes
            assert verdict.reason or faults(seen, sizes) <= {f.rule for f in verdict.findings}, sizes
    for rule, sizes in {(f.rule, tuple(f.params.items())) for f in verdict.findings}:
        assert rule in faults(interpreted(kernel, launch, dict(sizes)), dict(sizes)), (rule, sizes)
    return verdict.status, compared
