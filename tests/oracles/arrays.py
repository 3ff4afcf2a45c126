"""Runs a program on NumPy arrays whose cells hold their own names, and logs the cells that each op is given.

Python evaluates every expression and NumPy every subscript, so neither is restated here.
"""

import contextlib
import sys

import numpy as np
from numpy.lib.stride_tricks import as_strided

_HEAD = """\
from ordain.lang import *

BACK, PAD = -2, 1


@program
def random(N: size, M: size):
    x, y, grid, cube, flat = buffer(N + 3), buffer(N + 3), buffer(N + 1, M + 2), buffer(2, 3, M), buffer(64)
    window = view(flat, shape=(N, 3), strides=({}, {}), offset={})
"""
_SHAPES = {
    "x": ["N + 3"],
    "y": ["N + 3"],
    "grid": ["N + 1", "M + 2"],
    "cube": ["2", "3", "M"],
    "window": ["N", "3"],
}


def touched(source, sizes):
    """{(op, loop values, mode, buffer, index)}."""
    log, names = set(), []

    def buffer(*shape):
        name = ("x", "y", "grid", "cube", "flat")[len({name for name, _ in names})]
        cells = np.arange(np.prod(shape)).reshape(shape) + len(names)
        names.extend((name, index) for index in np.ndindex(shape))
        return cells

    def view(base, shape, strides, offset):
        return as_strided(base[offset:], shape, [stride * base.itemsize for stride in strides])

    def op(name, **modes):
        scope = sys._getframe(1).f_locals
        instance = tuple(scope[variable] for variable in "ij"[: int(name[-1])])
        for mode, parts in modes.items():
            log.update((name, instance, mode, *names[k]) for part in parts for k in np.ravel(part))

    words = {"buffer": buffer, "view": view, "op": op, "size": int, "parallel": range}
    words |= {"program": lambda function: function, "host": contextlib.nullcontext()}
    exec(source.partition("\n")[2], words)
    words["random"](**sizes)
    return log


def random_program(random):
    """Subscripts stay in bounds, where the language and NumPy are meant to agree."""
    pick, lines = lambda *options: random.choice(options), []

    def integer(loops):
        a, b = pick(*loops, "N", "M"), pick(*loops, "N", "M", "2", "PAD")
        return pick(
            a, a, f"{a} - {b}", f"({a} - 3) // 2", f"{a} // -2", f"-{a} % 3", f"{a} % -3", f"abs({b} - {a})",
            f"min({a}, {b}, 3)", f"({a} << 1) - ({b} >> 1)", f"({a} ^ 1) + ({b} & 3)",
            f"divmod({a}, 3)[{pick(0, -1)}]", f"({a} > 1) + (1 <= {b} < 3)", f"({a} - 1 or {b})",
            f"({a} - 1 and {b})", f"({a} if {b} % 2 else 1)", "len(x) - grid.shape[-1]",
            f"(not {a} - 1) * 2", f"(4, {b})[{a} % 2]",
        )  # fmt: skip

    def axis(extent, loops):
        inside = f"min(max({integer(loops)}, 0), {extent} - 1)"
        if random.random() < 0.35:
            return inside
        ends = (
            "",
            "",
            "0",
            inside,
            "-1",
            "-2",
            "-7",
            "BACK",
            "-PAD",
            "-M",
            f"(-1 if {integer(loops)} else 0)",
        )
        return f"{pick(*ends)}:{pick(*ends)}:{pick('', '', '', '2', '3', '-1', '-2')}"

    def cells(loops):
        name = pick(*_SHAPES)
        axes = [axis(extent, loops) for extent in _SHAPES[name]]
        forms = [", ".join(axes[: random.randint(1, len(axes))]), f"..., {axes[-1]}", f"{axes[0]}, ..."]
        other = axis("N + 3", loops)
        chosen = f"(x if {integer(loops)} else y)[{other}]", f"(x, y)[({integer(loops)}) % 2][{other}]"
        return pick(*(f"{name}[{form}]" for form in forms), f"{name}[{', '.join(axes)}]", name, pick(*chosen))

    def block(depth, loops):
        for _ in range(pick(1, 2)):
            indent, roll = "    " * depth, random.random()
            if roll < 0.4 and len(loops) < 2:
                bounds = pick("N", "1, N, 2", "N, -1, -1", "M, -2, -2", f"{integer(loops)}, M + 1")
                lines.append(f"{indent}for {'ij'[len(loops)]} in {pick('range', 'parallel')}({bounds}):")
                block(depth + 1, [*loops, "ij"[len(loops)]])
            elif roll < 0.55 and depth < 4:
                for head in (f"if {integer(loops)}:", "else:")[: pick(1, 2)]:
                    lines.append(indent + head)
                    block(depth + 1, loops)
            else:
                part = f"part{len(lines)}"
                lines.append(f"{indent}{part} = [{cells(loops)}] + [{cells(loops)}]")
                lines.append(
                    f'{indent}op("k{len(lines)}_{len(loops)}", reads={part}, writes=[{cells(loops)}])'
                )

    block(1, [])
    return _HEAD.format(*pick((3, 1, 0), (1, 7, 2), (-3, 1, 30), (0, 2, 1))) + "\n".join(lines) + "\n"
