"""The MLIR reader's model of a function, evaluated here on numbers and held against a real run.

None is a value that the model does not know, such as one that was stored under a condition on data.
"""

import itertools
import math
import operator
import random

import numpy as np

from oracles import random_mlir
from oracles.compiled import SearchTooLongError, points, settled, span
from oracles.mlir_runs import DTYPES
from ordain.model import terms
from ordain.model.values import Index, Input, Literal, Read, Unknown
from ordain.readers.mlir.reader import read_mlir

SIZES = [(3, 5, 2), (5, 2, -7), (0, 0, 2**31 - 1), (-2, 3, 130)]
"""`n`, the size of `d`, and `k`."""
COUNTERS = (-8, 23)
PRINTS = [None, [], ["--mlir-print-op-generic"], ["--lower-affine"], ["--canonicalize", "--cse"]]

_COMPARISONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne}
_ON_FLOATS = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "neg": np.negative, "min": np.minimum,
    "max": np.maximum, "fmin": np.fmin, "fmax": np.fmax, "fmod": np.fmod, "fabs": np.fabs, "sqrt": np.sqrt,
    "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc,
}  # fmt: skip
_ON_INTEGERS = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "neg": operator.neg, "min": min, "max": max,
    "&": operator.and_, "|": operator.or_, "^": operator.xor, "<<": operator.lshift, ">>": operator.rshift,
    "/": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "%": lambda a, b: abs(a) % abs(b) * (1 if a >= 0 else -1),
}  # fmt: skip


def _typed(number, type):
    if type[0] == "f":
        return DTYPES[type](number)
    size = 2 ** int(type[1:])
    low = -size // 2 if type[0] == "i" else 0
    return (int(number) - low) % size + low


def _evaluated(value, box, read, inputs):
    match value:
        case Literal(text, type):
            return _typed(float(text), type)
        case Index(term, type):
            number = span(term, box)[0]
            assert _typed(number, type) == number, f"{value} leaves its type"
            return int(number)
        case Input(name):
            return inputs[name]
        case Read(access):
            return read(access)
        case Unknown():
            return None
    args = [_evaluated(arg, box, read, inputs) for arg in value.args]
    function = (_COMPARISONS | (_ON_FLOATS if value.type[0] == "f" else _ON_INTEGERS)).get(value.op)
    if any(arg is None for arg in args) or not (function or value.op in ("cast", "select")):
        return None
    if value.op == "select":
        return args[1] if args[0] else args[2]
    assert value.op in ("cast", *_COMPARISONS) or {arg.type for arg in value.args} == {value.type}, value
    return _typed(function(*args) if function else args[0], value.type)


def _instances(program, box):
    """Each statement's instances that may run, in order, with whether they must."""
    found = []
    for statement in program.statements:
        known = {*box, *statement.variables}
        may, must = (settled(statement.domain, known, guess) for guess in (True, False))
        for point in points(may, box | dict.fromkeys(statement.variables, COUNTERS), statement.variables):
            time = [span(part, point)[0] for part in statement.time]
            found.append((time, statement, point, span(must, point)[0]))
    return sorted(found, key=operator.itemgetter(0))


def evaluated(program, sizes, inputs):
    """What the arrays hold at the end, by name and subscripts."""
    box = {name: (value, value) for name, value in sizes.items()}
    memory = {
        (name, index): cell if data.dtype.kind == "f" else int(cell)
        for name, data in inputs.items()
        for index, cell in np.ndenumerate(data)
    }
    for _, statement, point, sure in _instances(program, box):
        cells = [
            (a.array, tuple(None if terms.is_opaque(i) else span(i, point)[0] for i in a.index or ()))
            for a in statement.accesses
        ]
        for access, (name, index) in zip(statement.accesses, cells):
            for at, extent in zip(index, program.array(name).shape):
                exact = sure and None not in (at, extent)
                assert not exact or 0 <= at < span(extent, box)[0], f"{name}{list(index)} is out of bounds"
            assert not sure or access.mode != "read" or None in index or (name, index) in memory, (
                f"{name}{list(index)} is read before it is written"
            )
        olds = [memory.get(cell) for cell in cells]
        news = {k: _evaluated(v, point, olds.__getitem__, inputs) for k, v in statement.stores if sure}
        for k, (name, index) in enumerate(cells):
            if statement.kind == "op" and statement.accesses[k].mode == "write":
                shape = program.array(name).shape
                axes = [range(span(n, box)[0]) if at is None else [at] for at, n in zip(index, shape)]
                memory |= {(name, cell): news.get(k) for cell in itertools.product(*axes)}
    return memory


def arguments(rng, n, size, k):
    def reals(*shape):
        pool = [*(rng.uniform(-9, 9) for _ in range(30)), 0.0, 2.0, 2.0, math.inf, math.nan]
        return np.array(rng.choices(pool, k=math.prod(shape))).reshape(shape)

    wholes = np.array(rng.choices([-(2**31), 2**31 - 1, 200, *range(-4, 6)], k=8), np.int32)
    floats = [reals(*shape).astype(np.float32) for shape in ((8,), (4, 6), ())]
    return [*floats[:2], wholes, reals(size), np.array(n, np.int64), np.array(k, np.int32), floats[2]]


def compare(program, names, call, real):
    """Asserts that each cell which the model knows is that of the real run."""
    inputs = {name: data[()] for name, data in zip(names, call)}
    sizes = {names[4]: int(call[4]), f"{names[3]}_dim0": len(call[3]), names[5]: int(call[5])}
    assert span(program.context, {name: (n, n) for name, n in sizes.items()})[0], "these sizes are left out"
    with np.errstate(all="ignore"):
        memory = evaluated(program, sizes, inputs)
    whole = True
    for name, data in zip([*names, "result0", "result1"], real, strict=True):
        for index, cell in np.ndenumerate(data):
            if (model := memory[name, index]) is None:
                whole = False
            else:
                same = model == cell or (np.isnan(cell) and np.isnan(model))
                assert same, f"{name}{list(index)} is {cell}, and {model} in the model"
    return "equal" if whole else "equal where the model knows a value"


def outcomes(toolchain, seed, folder):
    """How each run of a seed's function compares. The reader gets it in one of several ways of printing."""
    rng = random.Random(seed)
    text, flags = random_mlir.function(rng), PRINTS[seed % len(PRINTS)]
    text = text if flags is None else toolchain.optimised(text, *flags)
    names = list(random_mlir.ARGUMENTS) if flags is None else [f"arg{k}" for k in range(7)]
    (folder / "f.mlir").write_text(text, encoding="utf-8")
    (program,) = read_mlir(str(folder / "f.mlir"), "f")
    if program.gaps:
        return [f"with the gap: {program.gaps[0].partition(': ')[2]}"]
    calls = [arguments(rng, *sizes) for sizes in SIZES]
    types = list(random_mlir.ARGUMENTS.values())
    runs = toolchain.run(toolchain.optimised(text), types, random_mlir.RESULTS, calls)
    try:
        return [compare(program, names, call, real) for call, real in zip(calls, runs)]
    except SearchTooLongError:
        return ["too long a search"]
