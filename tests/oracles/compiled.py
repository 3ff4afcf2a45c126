"""The C reader's model of a function, held against the accesses that the function makes when gcc compiles it.

gcc instruments the very text that the reader reads. The model's terms are evaluated here, over intervals.
"""

import itertools
import random
import re
import subprocess
from collections import Counter
from pathlib import Path

from oracles import random_c
from ordain.model.terms import Op, Opaque, Var
from ordain.readers.c import read_c

SIZES = [(3, 5), (4, 2), (1, 1), (0, 3), (2, -1), (-2, 0)]
FLAGS = """-O0 -w -fno-builtin -fsanitize=thread,signed-integer-overflow -fsanitize-undefined-trap-on-error
    -fsanitize-coverage=trace-pc -fsigned-char -Dmemset=logged_memset -Dmemcpy=logged_memcpy
    -D__assert_fail=failed -U_FORTIFY_SOURCE"""
ARRAYS = ("a", "b", "c", "d", "g", "r", "r[]", "s.x", "s.y")
COUNTERS, HUGE = (-(2**17), 2**17), 2**200
MAX_STEPS = 20_000
_STILL_SOUND = re.compile("how often this loop runs|switch is not modelled")


def runs(gcc, functions, folder):
    """For each function and each of SIZES, its accesses in order; None where the run does not count."""
    table = f"void *const kernels[] = {{{', '.join(f'f{k}' for k in range(len(functions)))}}};"
    (folder / "all.c").write_text(random_c.HEAD + "".join(functions) + table)
    logger = Path(__file__).with_name("logger.c")
    subprocess.run([gcc, *FLAGS.split(), "-c", "all.c"], cwd=folder, check=True)
    subprocess.run([gcc, "-w", "all.o", logger, "-o", "all"], cwd=folder, check=True)
    calls = "".join(f"{k} {n} {m}\n" for k in range(len(functions)) for n, m in SIZES)
    output = subprocess.run([folder / "all"], input=calls, capture_output=True, text=True, check=True).stdout
    logs = [
        [_cell(*line.split()) for line in lines.splitlines()] if end == "done" else None
        for lines, end in re.findall(r"(?s)(.*?)(done|void)\n", output)
    ]
    return [logs[k : k + len(SIZES)] for k in range(0, len(logs), len(SIZES))]


def _cell(mode, name, offset):
    """An access as its mode, the model's name for the array, and the subscripts of the source."""
    at = int(offset) // (4 if name == "d" else 8)
    if name == "s":
        return (mode, "s.y", (at // 3, at % 3 - 1)) if at % 3 else (mode, "s.x", (at // 3,))
    return (mode, "r[]", (int(name[1]), at)) if name[1:] else (mode, name, (at,))


def span(term, box):
    """The least and greatest values of a term, or bounds on them; 0 and 1 for false and true."""
    if isinstance(term, int):
        return term, term
    if isinstance(term, Var):
        return box[term.name]
    op, args = term
    if op in ("and", "or"):
        pick, decisive = (min, (0, 0)) if op == "and" else (max, (1, 1))
        low = high = int(op == "and")
        for arg in args:
            if (part := span(arg, box)) == decisive:
                return part
            low, high = pick(low, part[0]), pick(high, part[1])
        return low, high
    a, b = span(args[0], box)
    if op == "not":
        return 1 - b, 1 - a
    if op == "if":
        sides = [span(args[2 - truth], box) for truth in {int(a), int(b)}]
        return min(low for low, _ in sides), max(high for _, high in sides)
    c, d = span(args[1], box)
    match op:
        case "+":
            return a + c, b + d
        case "-":
            return a - d, b - c
        case "<=":
            return int(b <= c), int(a <= d)
        case "==":
            return int(a == b == c == d), int(a <= d and c <= b)
        case "min" | "max":
            return (min(a, c), min(b, d)) if op == "min" else (max(a, c), max(b, d))
        case "*":
            corners = a * c, a * d, b * c, b * d
        case _ if c <= 0 <= d:
            return (0, 0) if c == d else (-HUGE, HUGE)
        case "//":
            corners = a // c, a // d, b // c, b // d
        case "%":
            corners = (a % c, b % c) if c == d and a // c == b // c else (min(0, c + 1), max(0, d - 1))
    return min(corners), max(corners)


def _unknown(term, known):
    if isinstance(term, Op):
        return any(_unknown(arg, known) for arg in term.args)
    return isinstance(term, Opaque) or (isinstance(term, Var) and term.name not in known)


def settled(formula, known, guess):
    """A formula with all that depends on data going one way: True for what may hold, False for what must."""
    if isinstance(formula, Op) and formula.op in ("and", "or", "not"):
        inner = guess != (formula.op == "not")
        return Op(formula.op, tuple(settled(arg, known, inner) for arg in formula.args))
    return guess if _unknown(formula, known) else formula


class SearchTooLongError(Exception):
    pass


def points(formula, box, names, steps=None):
    """The values of some variables that satisfy a formula, by bisection."""
    if next(steps := steps or itertools.count()) > MAX_STEPS:
        raise SearchTooLongError
    if not span(formula, box)[1]:
        return
    if (name := next((n for n in names if box[n][0] < box[n][1]), None)) is None:
        yield box
        return
    low, high = box[name]
    middle = -1 if low < 0 <= high else (low + high) // 2
    halves = [(low, middle), (middle + 1, high)]
    for half in halves[:: 1 if low >= 0 else -1]:  # those near zero first
        yield from points(formula, box | {name: half}, names, steps)


class Model:
    def __init__(self, program, sizes):
        self.program, self.box = program, {name: (value, value) for name, value in sizes.items()}
        self.statements = [s for s in program.statements if s.kind != "outside"]

    def _subscripts(self, name, cell):
        """The model may have rows where the source has none."""
        shape = self.program.array(name).shape
        if not shape:
            return ()
        axis = int(name == "r[]")
        at, index = cell[axis], []
        for extent in reversed(shape[axis + 1 : axis + 1 + len(shape) - len(cell)]):
            at, rest = divmod(at, span(extent, self.box)[0] or 1)
            index.insert(0, rest)
        return (*cell[:axis], at, *index, *cell[axis + 1 :])

    def of(self, log):
        """A real run in the model's arrays. A scalar that is never written is none."""
        names = {array.name for array in self.program.arrays}
        return [
            (mode, name, self._subscripts(name, cell) if name in names else cell)
            for mode, name, cell in log
            if (mode, name) != ("read", "g") or name in names
        ]

    def _formula(self, statement, access, guess):
        cells = [f"y.{k}" for k in range(len(self.program.array(access.array).shape))]
        known = {*self.box, *statement.variables, *cells}
        return settled(Op("and", (statement.domain, access.cells)), known, guess), cells

    def sure(self):
        """The accesses that must happen, in a list for each instance, in order."""
        instances = {}
        for statement in self.statements:
            known = {*self.box, *statement.variables}
            domain, box = (
                settled(statement.domain, known, False),
                dict.fromkeys(statement.variables, COUNTERS),
            )
            accesses = [
                (a, *self._formula(statement, a, False)) for a in statement.accesses if a.array in ARRAYS
            ]
            for count, point in enumerate(points(domain, self.box | box, statement.variables)):
                assert count < 3000, f"{statement.name} runs without end"
                made = instances.setdefault(tuple(span(part, point)[0] for part in statement.time), [])
                for access, formula, cells in accesses:
                    for cell in points(formula, point | dict.fromkeys(cells, (-(2**70), 2**70)), cells):
                        made.append((access.mode, access.array, tuple(cell[y][0] for y in cells)))
        return [instances[time] for time in sorted(instances)]

    def allows(self, mode, name, cell):
        for statement in self.statements:
            for access in (a for a in statement.accesses if (a.mode, a.array) == (mode, name)):
                formula, cells = self._formula(statement, access, True)
                box = {y: (at, at) for y, at in zip(cells, cell)} | dict.fromkeys(
                    statement.variables, COUNTERS
                )
                if any(points(formula, self.box | box, statement.variables)):
                    return True
        return False

    def is_exact(self):
        return not self.program.gaps and all(
            self._formula(s, a, True) == self._formula(s, a, False)
            for s in self.statements
            for a in s.accesses
        )


def compare(program, sizes, log):
    """Asserts that sure accesses happen, in order, and that no others do but those that may."""
    model = Model(program, sizes)
    limited = any("fit the rows" in text for text in program.assumptions)
    if not span(settled(program.context, sizes, not limited), model.box)[1]:
        return "outside the assumed sizes"
    if any(_unknown(n, sizes) for array in program.arrays for n in array.shape):
        return "with rows of a length that is not known"
    real, at = model.of(log), 0
    sure = model.sure()
    for made in sure:
        for access in made:
            assert access in real[at:], f"{access} is sure, but does not happen, or not in that order"
        at = max((real.index(access, at) + 1 for access in made), default=at)
    if not all(map(_STILL_SOUND.search, program.gaps)):
        return "with gaps"
    certain = [access for made in sure for access in made]
    for access in set(real) - set(certain):
        assert model.allows(*access), f"{access} happens, but is not in the model"
    if not model.is_exact():
        return "bracketed"
    assert Counter(a for a in real if a[0] == "write") == Counter(a for a in certain if a[0] == "write")
    return "equal" if real else "equal and empty"


def outcomes(gcc, seeds, folder):
    """How each run of each seed's function compares; an AssertionError where it does not."""
    functions = [random_c.function(random.Random(seed), f"f{k}") for k, seed in enumerate(seeds)]
    for seed, function, logs in zip(seeds, functions, runs(gcc, functions, folder), strict=True):
        (folder / "f.c").write_text(random_c.HEAD + function)
        program = read_c(folder / "f.c")
        for (n, m), log in zip(SIZES, logs):
            if log is None:
                yield "undefined or too long"
            elif any("the loop at line" in text for text in program.assumptions) and min(n, m) <= 0:
                yield "outside the assumed sizes"
            else:
                try:
                    yield compare(program, {"n": n, "m": m}, log)
                except SearchTooLongError:
                    yield "too long a search"
                except AssertionError as error:
                    yield AssertionError(f"seed {seed}, n={n}, m={m}: {error}\n{function}")
                    break
