"""Random OpenMP functions, as trees that are both printed as C and run to list their races.

It shares no code with Ordain. Expressions are C text, which Python evaluates with C's division.
"""

import itertools
import re

HEAD = "void f(int n, double a[], double c[][3], double v[][n]) {\nint i, j, k = 1; double t;\n"
ROWS = {"a": None, "c": "3", "v": "n"}


class Int(int):
    """An integer whose `/` and `%` round towards zero."""

    def __truediv__(self, other):
        return Int(abs(self) // abs(other) * (1 if (self < 0) == (other < 0) else -1))

    def __mod__(self, other):
        return Int(self - self / other * other)


for _operator in (int.__add__, int.__sub__, int.__mul__):
    setattr(Int, _operator.__name__, lambda a, b, op=_operator: Int(op(a, b)))


def expression(rng, names):
    name, other = rng.choice(names), rng.choice([*names, "n", "2"])
    offset = rng.randint(0, 3)
    forms = [
        name,
        name,
        name,
        f"{name} + {offset}",
        f"{name} - {offset}",
        f"2 * {name} + {offset}",
        str(offset),
    ]
    forms += [
        f"{name} + {other}",
        f"{other} - {name}",
        f"({name} - {offset}) / 2",
        f"({name} - {offset}) % 3",
    ]
    return rng.choice(forms)


def place(rng, names):
    array = rng.choice("aaaccvt")
    if array == "v":  # near its row, so that it stays affine
        return "v", (rng.choice(names), rng.choice(["0", "n - 1", "n", "0 - 1"]))
    return array, tuple(expression(rng, names) for _ in range({"a": 1, "c": 2, "t": 0}[array]))


def block(rng, names, free, in_parallel, in_simd):
    body = []
    for _ in range(rng.randint(1, 2)):
        kind = rng.choice(["copy", "copy", "if", "continue", "index"] + ["loop"] * 2 * bool(free))
        test = f"{expression(rng, names)} {rng.choice(['<', '==', '>='])} {expression(rng, names)}"
        if kind == "loop":
            body.append(loop(rng, names, free, not in_parallel or rng.random() < 0.2, in_parallel, in_simd))
        elif kind == "if":
            body.append(("if", test, [("copy", place(rng, names), place(rng, names))]))
        elif kind == "continue":
            body.append(("if", test, [("continue",)]))
        elif kind == "index":
            body += [("index", expression(rng, names)), ("copy", place(rng, ["k"]), place(rng, names))]
        else:
            body.append(("copy", place(rng, names), place(rng, names)))
    return body


def loop(rng, names, free, parallel, in_parallel=False, in_simd=False):
    name, step = free[0], rng.choice([1, 1, 1, 2, -1, -2])
    ends = [rng.choice(["0", "1", "0 - 2", *names]), rng.choice(["n", "n", "3", "n - 1"])]
    private = [own for own in ("j", "k", "t") if own != name and rng.random() < 0.8] if parallel else None
    # OpenMP lets no `parallel` stand in a `simd`.
    window = rng.choice([2] if in_simd else [None, None, None, 2]) if parallel else None
    body = block(rng, [*names, name], free[1:], in_parallel or parallel, in_simd or bool(window))
    return ("loop", name, *(ends if step > 0 else ends[::-1]), step, private, window, body)


def function(rng):
    if rng.random() < 0.8:
        return [loop(rng, [], ["i", "j"], True)]
    return [("loop", "i", "0", "2", 1, None, None, [loop(rng, ["i"], ["j"], True)])]


def text(body):
    return HEAD + _printed(body) + "}\n"


def _printed(body):
    lines = []
    for kind, *parts in body:
        if kind == "loop":
            name, start, end, step, private, window, inner = parts
            if private is not None:
                clause = f" private({', '.join(private)})" * bool(private)
                lines.append(f"#pragma omp {f'simd safelen({window})' if window else 'parallel for'}{clause}")
            advance = f"{name} {'+' if step > 0 else '-'}= {abs(step)}"
            lines.append(f"for ({name} = {start}; {name} {'<' if step > 0 else '>='} {end}; {advance}) {{")
            lines.append(_printed(inner) + "}")
        elif kind == "if":
            lines.append(f"if ({parts[0]}) {{\n{_printed(parts[1])}}}")
        elif kind == "copy":
            lines.append(" = ".join(array + "".join(f"[{i}]" for i in index) for array, index in parts) + ";")
        else:
            lines.append(f"k = {parts[0]};" if kind == "index" else "continue;")
    return "\n".join(lines) + "\n"


def races(body, n):
    """The variables on which two accesses, one of them a write, are unordered."""
    values, accesses, serial = {"n": Int(n), "k": Int(1)}, {}, itertools.count()

    def touch(name, cell, writes, owners, lanes):
        accesses.setdefault((name, owners.get(name), cell), []).append((writes, lanes))

    def value(source, owners, lanes):
        for name in re.findall(r"[jk]", source):
            touch(name, 0, False, owners, lanes)
        return eval(re.sub(r"\d+", r"Int(\g<0>)", source), {"Int": Int}, values)

    def run(items, owners, lanes):
        for kind, *parts in items:
            if kind == "continue" or (
                kind == "if" and value(parts[0], owners, lanes) and run(parts[1], owners, lanes)
            ):
                return True
            if kind == "index":
                values["k"] = value(parts[0], owners, lanes)
                touch("k", 0, True, owners, lanes)
            elif kind == "copy":
                for writes, (array, index) in zip((True, False), parts):
                    *row, last = [value(part, owners, lanes) for part in index] or [0]
                    cell = last + (row[0] * value(ROWS[array], owners, lanes) if row else 0)
                    touch(array, cell, writes, owners, lanes)
            elif kind == "loop":
                name, start, end, step, private, window, inner = parts
                start, end, this = value(start, owners, lanes), value(end, owners, lanes), next(serial)
                if private is None:
                    touch(name, 0, True, owners, lanes)
                for count, at in enumerate(range(start, end if step > 0 else end - 1, step)):
                    values[name] = Int(at)
                    if private is None:
                        run(inner, owners, lanes)
                    else:
                        own = dict.fromkeys([name, *private], (this, count))
                        run(inner, owners | own, (*lanes, (this, count, window)))
        return False

    run(body, {}, ())
    return {
        name
        for (name, _, _), made in accesses.items()
        if any((a[0] or b[0]) and _unordered(a[1], b[1]) for a, b in itertools.combinations(set(made), 2))
    }


def _unordered(first, second):
    for (loop_a, a, window), (loop_b, b, _) in zip(first, second):
        if loop_a != loop_b:
            return False
        if a != b:
            return window is None or abs(a - b) < window
    return False
