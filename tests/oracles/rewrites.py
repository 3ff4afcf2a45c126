"""Random C kernels, what a tensor compiler makes of them, mutants of that, and what gcc's builds compute.

It shares no code with Ordain. A kernel has a producer, and a consumer that reads a window of its output.
"""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

GRID = [(n, m) for n in range(-1, 12) for m in range(-1, 5)]
FLAGS = """-O0 -w -fwrapv -ffp-contract=off -ftrivial-auto-var-init=pattern
    -fsanitize=bounds,vla-bound -fsanitize-undefined-trap-on-error"""
_TYPES = ("double", "double", "float", "int", "unsigned", "short")


class Case(NamedTuple):
    before: str
    after: str
    type: str
    reductions: bool
    mutated: bool


def _expression(rng, leaves, type):
    """A tree that uses every leaf. Its other leaves are lists of ways to spell a constant."""
    constants = [["2"], ["3"], ["0.5", ".5", "5e-1"], ["1.5f", "1.50f"]][: 4 if type in _TYPES[:3] else 2]
    nodes = [*leaves, *rng.choices(constants, k=rng.randint(0, 1))]
    while len(nodes) > 1:
        first, second = (nodes.pop(rng.randrange(len(nodes))) for _ in range(2))
        nodes.append((rng.choice(["+", "+", "-", "*", "*", "max"]), first, second))
    return nodes[0]


def _text(tree, rng=None):
    """With `rng`, operands are commuted and constants respelled."""
    if not isinstance(tree, tuple):
        return tree if isinstance(tree, str) else rng.choice(tree) if rng else tree[0]
    op, (a, b) = tree[0], (_text(side, rng) for side in tree[1:])
    if op == "max":
        return f"({b} < {a} ? {a} : {b})" if rng else f"({a} > {b} ? {a} : {b})"
    return f"({b} {op} {a})" if op != "-" and rng and rng.random() < 0.3 else f"({a} {op} {b})"


def _each(rng, body, rising):
    """Some way to run `body(i)` for i below n."""
    size = rng.randint(2, 4)
    whole = " ".join(body(f"(i + {k})") for k in range(size))
    ways = [
        f"for (int i = 0; i < n; i++) {body('i')}",
        f"for (int io = 0; io < n; io += {size}) for (int i = io; i < io + {size} && i < n; i++) {body('i')}",
        f"for (int io = 0; io < (n + {size - 1}) / {size}; io++) for (int ii = 0; ii < {size}; ii++) "
        f"if (io * {size} + ii < n) {body(f'(io * {size} + ii)')}",
        f"{{ int i = 0; for (; i + {size} <= n; i += {size}) {{ {whole} }} for (; i < n; i++) {body('i')} }}",
        f"if (n > 0) {body('0')} for (int i = 1; i < n; i++) {body('i')}",
        f"for (int i = n - 1; i >= 0; i--) {body('i')}",
    ]
    return rng.choice(ways[: -1 if rising else None])


def case(rng):
    type, halo = rng.choice(_TYPES), rng.randint(0, 2)
    made = _expression(rng, ["a[@]", rng.choice(["a[@ + 1]", "s", "@"])], type)
    used = _expression(rng, [f"<{k}>" for k in range(halo + 1)], type)
    kind = rng.choice(["map", "map", "sum", "sum", "guarded", "scan"])
    steps, reductions = kind != "sum" and rng.random() < 0.3, kind == "sum" and rng.random() < 0.3
    reductions &= type in ("int", "unsigned")  # so that regrouping is exact

    def produce(i, rng=None):
        return _text(made, rng).replace("@", f"({i})")

    def consume(i, cell, rng=None):
        value = re.sub(r"<(\d)>", lambda k: cell(f"{i} + {k[1]}"), _text(used, rng))
        over, term = "for (int k = 0; k < m; k++)", f"{value} * w[k]"
        ways = {
            "map": [f"b[{i}] = {value};", f"b[{i}] = 1; b[{i}] = {value};"],
            "scan": [f"b[{i} + 1] = b[{i}] + {value};", f"{type} v = b[{i}]; b[{i} + 1] = {value} + v;"],
            "guarded": [
                f"if (w[{i}] > 1) b[{i}] = {value};",
                f"if (1 < w[{i}]) {{ {type} v = {value}; b[{i}] = v; }}",
            ],
            "sum": [
                f"b[{i}] = 0; {over} b[{i}] += {term};",
                f"{type} v = 0; {over} v += {term}; b[{i}] = v;",
                f"{type} p[2] = {{0}}; {over} p[{'k % 2' if reductions else 1}] += {term}; "
                f"b[{i}] = {'p[0] + ' * reductions}p[1];",
            ],
        }[kind]
        return f"{{ {rng.choice(ways) if rng else ways[0]} }}"

    size, rising, ring = rng.randint(2, 4), kind == "scan", halo + rng.randint(1, 2)
    whole = f"{type} t[n + 4]; for (int j = 0; j < n + {halo}; j++) t[j] ="
    plain = f"{whole} {produce('j')}; for (int i = 0; i < n; i++) {consume('i', 't[{}]'.format)}"

    def at_root():
        return f"{whole} {produce('j', rng)}; {_each(rng, lambda i: consume(i, 't[{}]'.format, rng), rising)}"

    def inlined():
        return _each(rng, lambda i: consume(i, lambda j: f"({type}) {produce(j, rng)}", rng), rising)

    def by_tile():
        fill = (
            f"for (int j = 0; j < {size + halo} && io + j < n + {halo}; j++) u[j] = {produce('io + j', rng)};"
        )
        use = f"for (int i = io; i < io + {size} && i < n; i++) {consume('i', 'u[{} - io]'.format, rng)}"
        return f"for (int io = 0; io < n; io += {size}) {{ {type} u[{size + halo}]; {fill} {use} }}"

    def folded():
        def step(i):
            fill = f"r[({i} + {halo}) % {ring}] = {produce(f'{i} + {halo}', rng)};"
            return f"{{ {fill} {consume(i, lambda j: f'r[({j}) % {ring}]', rng)} }}"

        start = f"{type} r[{ring}]; for (int j = 0; j < {halo}; j++) r[j] = {produce('j', rng)};"
        return f"{start} {_each(rng, step, True)}"

    bodies = [plain, rng.choice([at_root, inlined, by_tile, folded])()]
    if steps:
        back = "for (int i = 0; i < n; i++) a[i] = b[i];"
        strips = "for (int so = 0; so < m; so += 2) for (int step = so; step < so + 2 && step < m; step++)"
        loops = ["for (int step = 0; step < m; step++)"] * 2 + [strips]
        bodies = [f"{loop} {{ {body} {back} }}" for loop, body in zip((loops[0], rng.choice(loops)), bodies)]
    if mutated := rng.random() < 0.6:
        bodies[1] = _mutant(rng, bodies[1])
    head = f"void f(int n, int m, {type} s, {type} *a, {type} *b, {type} *w) {{\nif (n < -1) return;\n"
    texts = (re.sub(r"([;{}]) (?=[a-z{}]\w* ?[^<>+= ])", "\\1\n", body) for body in bodies)
    return Case(
        *(f"{head}#pragma scop\n{text}\n#pragma endscop\n}}\n" for text in texts), type, reductions, mutated
    )


def _mutant(rng, text):
    changes = [
        (r"(?<![\w.])(?<!\+= )(?<!% )(?<!/ )\d(?![\w.])", lambda n: str(abs(int(n) + rng.choice([-1, 1])))),
        (r" < ", lambda _: " <= "),
        (r" [+*] ", lambda _: " - "),
        (r"\b(double|float|unsigned|short)\b", lambda _: rng.choice(["float", "double", "short", "int"])),
        (r"(?<=\] )\+=|(?<=v )\+=", lambda _: "="),
        (r"\b[ab](?=\[)", lambda name: "ab"[name == "a"]),
    ]
    places = [(found, change) for pattern, change in changes for found in re.finditer(pattern, text)]
    found, change = rng.choice(places)
    mutant = text[: found.start()] + change(found[0]) + text[found.end() :]
    return _mutant(rng, text) if re.search(r"\w r\[0\];", mutant) else mutant  # gcc holds that to no bounds


def outcomes(gcc, case, sizes, folder):
    """At each size: "same", "different", "stops" where the new version traps, "void" where the old does."""
    for name, text in (("before", case.before), ("after", case.after)):
        (folder / f"{name}.c").write_text(text)
    driver = Path(__file__).with_name("both.c")
    flags = [*FLAGS.split(), f"-DT={case.type}", "-I", folder]
    subprocess.run([gcc, *flags, driver, "-o", folder / "both"], check=True)
    calls = "".join(f"{n} {m}\n" for n, m in sizes)
    lines = subprocess.run([folder / "both"], input=calls, capture_output=True, text=True, check=True).stdout
    return dict(zip(sizes, lines.split(), strict=True))


def disagreement(gcc, case, legal, folder):
    """The status that `legal` gives a case, and what gcc's builds have against it, if anything."""
    runs = outcomes(gcc, case, GRID, folder)
    wrong = [sizes for sizes, outcome in runs.items() if outcome in ("different", "stops")]
    verdict = legal(folder / "before.c", folder / "after.c", reductions=case.reductions)
    assert case.mutated or not wrong, "the rewrite itself is faulty"
    if "DISAGREE" in (verdict.reason or ""):
        return verdict.status, verdict.reason
    if verdict.status == "proved" and wrong:
        return verdict.status, f"the results differ at {wrong[0]}"
    for finding in verdict.findings:
        n, m = sizes = tuple(finding.params.get(name, 0) for name in "nm")
        seen = runs.get(sizes) or outcomes(gcc, case, [sizes], folder)[sizes]
        if seen not in ("stops", "different" if finding.rule != "out_of_bounds" else ""):
            return verdict.status, f"{finding.rule} does not show at {sizes}"
        smaller = [s for s in wrong if runs[s] == "different" and sum(map(abs, s)) < abs(n) + abs(m)]
        if finding.rule == "different_result" and smaller and not verdict.reason:
            return verdict.status, f"the results differ at {smaller[0]} too"
    return verdict.status, ""
