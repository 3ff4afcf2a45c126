"""The custom forms of `func`, `affine`, `scf`, `memref`, `arith` and `math`, as MLIR 19 to 22 have them."""

from __future__ import annotations

from collections.abc import Sequence

from ordain.model.errors import InputError
from ordain.readers.mlir.syntax.attributes import unpacked
from ordain.readers.mlir.syntax.operations import Form, Parser
from ordain.readers.mlir.syntax.scanner import STRING, WORD
from ordain.readers.mlir.syntax.tree import (
    DYNAMIC,
    AffineExpr,
    AffineInput,
    AffineMap,
    FunctionType,
    IntegerSet,
    MemRefType,
    Operation,
    Type,
    Value,
    Verbatim,
)

PREDICATES = {
    "arith.cmpi": ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"],
    "arith.cmpf": [
        "false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord",
        "ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true",
    ],
}  # fmt: skip
CASTS = [
    "index_cast", "index_castui", "extsi", "extui", "trunci", "extf", "truncf",
    "sitofp", "uitofp", "fptosi", "fptoui", "bitcast",
]  # fmt: skip
ARITY = {
    f"{dialect}.{name}": count
    for dialect, count, names in (
        ("arith", 1, " ".join(["negf", *CASTS])),
        ("arith", 2, "addi subi muli divsi divui ceildivsi ceildivui floordivsi remsi remui andi ori xori"),
        ("arith", 2, "shli shrsi shrui minsi minui maxsi maxui cmpi cmpf"),
        ("arith", 2, "addf subf mulf divf remf minimumf maximumf minnumf maxnumf"),
        ("arith", 3, "select"),
        ("math", 1, "absf absi acos acosh asin asinh atan atanh cbrt ceil cos cosh ctlz ctpop cttz erf erfc"),
        ("math", 1, "exp exp2 expm1 floor log log10 log1p log2 round roundeven rsqrt sin sinh sqrt"),
        ("math", 1, "tan tanh trunc"),
        ("math", 2, "atan2 copysign fpowi ipowi powf"),
        ("math", 3, "fma"),
    )
    for name in names.split()
}
"""The operations on scalars, with how many operands each takes."""

_ROUNDINGS = ["to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away"]
Types = Sequence[Type]


def _one_of(p: Parser, words: Sequence[str]) -> int:
    choice = "|".join(words)
    return words.index(p.need(rf'(?:{choice})\b|"(?:{choice})"', f"one of {', '.join(words)}").strip('"'))


def _reduction(p: Parser) -> str:
    """The generic form has a number instead, which differs between versions of MLIR."""
    return p.need(rf"{WORD}|{STRING}", "a reduction such as addf").strip('"')


def _flag(p: Parser, op: Operation, word: str, name: str = "") -> None:
    if p.take(word):
        op.attributes[name or word] = True


def _operands(p: Parser, opener: str = "(") -> list[Value]:
    return p.bracketed(opener, p.operand)


def _segmented(op: Operation, *groups: Sequence[Value]) -> None:
    op.operands = [value for group in groups for value in group]
    op.attributes["operandSegmentSizes"] = list(map(len, groups))


def _colon(p: Parser, op: Operation) -> Type:
    """Reads the attributes and the type that most forms end with."""
    op.attributes |= p.dictionary()
    p.expect(":")
    return p.type()


def _arrow(p: Parser) -> Types:
    return p.result_types() if p.take("->") else []


def _plain(p: Parser, op: Operation) -> Types:
    """`%a, %b : types`, or nothing."""
    op.attributes |= p.dictionary()
    if p.sees("%") and not p.sees(r"%[^=:\n]*(?::\d+\s*)?="):
        op.operands = p.separated(p.operand)
        p.expect(":")
        p.typed(op, op.operands, p.separated(p.type))
    return []


# builtin and func


def _module(p: Parser, op: Operation) -> Types:
    if p.sees("@"):
        op.attributes["sym_name"] = p.symbol().name
    if p.take("attributes"):
        op.attributes |= p.dictionary()
    op.regions = [p.region()]
    return []


def _function(p: Parser, op: Operation) -> Types:
    def unnamed() -> tuple[str, Type]:
        type = p.type()
        p.dictionary()
        p.location()
        return "", type

    if visibility := p.match(r"(?:private|public|nested)\b"):
        op.attributes["sym_visibility"] = visibility
    op.attributes["sym_name"] = p.symbol().name
    arguments = p.bracketed("(", lambda: p.argument() if p.sees("%") else unnamed())
    results = []
    if p.take("->"):
        results = [type for _, type in p.bracketed("(", unnamed)] if p.sees(r"\(") else [p.type()]
    op.attributes["function_type"] = FunctionType(tuple(type for _, type in arguments), tuple(results))
    if p.take("attributes"):
        op.attributes |= p.dictionary()
    op.regions = [p.region([named for named in arguments if named[0]]) if p.sees(r"\{(?!-#)") else []]
    return []


def _call(p: Parser, op: Operation) -> Types:
    op.attributes["callee"] = p.symbol()
    op.operands = _operands(p)
    op.attributes |= p.dictionary()
    return p.signature(op)


# arith and math


def _constant(p: Parser, op: Operation) -> Types:
    op.attributes |= p.dictionary()
    op.attributes["value"], type = p.typed_attribute()
    return [type]


def _scalar(p: Parser, op: Operation) -> Types:
    if op.name in PREDICATES:
        op.attributes["predicate"] = _one_of(p, PREDICATES[op.name])
        p.expect(",")
    op.operands = p.separated(p.operand)
    _flag(p, op, "exact", "isExact")
    if op.name == "arith.truncf" and p.sees("|".join(_ROUNDINGS)):
        op.attributes["roundingmode"] = _one_of(p, _ROUNDINGS)
    if word := p.match(r"(?:fastmath|overflow)(?=\s*<)"):
        flags = Verbatim(f"#arith.{word}", p.balanced()[1:-1].strip())
        op.attributes["fastmath" if word == "fastmath" else "overflowFlags"] = flags
    type = _colon(p, op)
    if op.name == "math.fpowi":
        p.expect(",")
        p.typed(op, op.operands, [type, p.type()])
        return [type]
    if op.name == "arith.select":
        types = [type, *[p.type()] * 2] if p.take(",") else ["i1", type, type]
        p.typed(op, op.operands, types)
        return types[-1:]
    p.typed(op, op.operands, [type] * len(op.operands))
    if op.name.partition(".")[2] in CASTS:
        p.expect("to")
        return [p.type()]
    if op.name in PREDICATES:  # of vectors, it gives a vector of truth values
        return ["" if "<" in str(type) else "i1"]
    return [type]


# affine


def _applied(p: Parser, op: Operation, kind: type, name: str) -> list[Value]:
    """Reads `#map(%i)[%n]`, and gives the operands."""
    position, op.attributes[name] = p.position, p.attribute()
    if not isinstance(op.attributes[name], kind):
        raise InputError(f"this is not an affine {'map' if kind is AffineMap else 'set'}", position)
    return _operands(p) + (_operands(p, "[") if p.sees(r"\[") else [])


def _expression(p: Parser, operands: list[Value]) -> AffineExpr:
    """An affine expression of values, which are added to `operands`."""

    def leaf() -> AffineExpr:
        if p.take("symbol"):
            p.expect("(")
            operands.append(p.operand())
            p.expect(")")
        else:
            operands.append(p.operand())
        return AffineInput(len(operands) - 1)

    return p.affine(leaf)


def _apply(p: Parser, op: Operation) -> Types:
    op.operands = _applied(p, op, AffineMap, "map")
    op.attributes |= p.dictionary()
    return ["index"]


def _delinearize(p: Parser, op: Operation) -> Types:
    op.operands = [p.operand()]
    p.expect("into")
    op.operands += _mixed(p, op, "static_basis", "(")
    op.attributes |= p.dictionary()
    p.expect(":")
    return p.separated(p.type)


def _linearize(p: Parser, op: Operation) -> Types:
    _flag(p, op, "disjoint")
    index = _operands(p, "[")
    p.expect("by")
    _segmented(op, index, _mixed(p, op, "static_basis", "("))
    return [_colon(p, op)]


def _carried(p: Parser, word: str = "iter_args") -> tuple[list[tuple[str, Type]], list[Value]]:
    """Reads `iter_args(%a = %x) -> (f32)`: the arguments, and their first values."""

    def pair() -> tuple[str, Value]:
        name = p.name()
        p.location()
        p.expect("=")
        return name, p.operand()

    pairs = p.bracketed("(", pair) if p.take(word) else []
    position, types = p.position, _arrow(p)
    if len(types) != len(pairs):
        raise InputError(f"a loop needs one result type for each of its {word}", position)
    return [(name, type) for (name, _), type in zip(pairs, types)], [value for _, value in pairs]


def _affine_for(p: Parser, op: Operation) -> Types:
    def bound(word: str, name: str) -> list[Value]:
        picks = p.take(word)
        if p.sees(r"-?\d"):
            op.attributes[name] = AffineMap(0, (p.integer(),))
            return []
        if p.sees("%"):
            op.attributes[name] = AffineMap(1, (AffineInput(0),))
            return [p.operand()]
        operands = _applied(p, op, AffineMap, name)
        op.expect(
            picks or len(op.attributes[name].results) == 1, f"'{word}' before a bound with several results"
        )
        return operands

    counter = p.name()
    p.location()
    p.expect("=")
    lower = bound("max", "lowerBoundMap")
    p.expect("to")
    upper = bound("min", "upperBoundMap")
    op.attributes["step"] = p.integer() if p.take("step") else 1
    arguments, first = _carried(p)
    _segmented(op, lower, upper, first)
    op.regions = [p.region([(counter, "index"), *arguments], "affine.yield")]
    op.attributes |= p.dictionary()
    return [type for _, type in arguments]


def _counters(p: Parser) -> list[tuple[str, Type]]:
    def counter() -> tuple[str, Type]:
        name = p.name()
        p.location()
        return name, "index"

    return p.bracketed("(", counter)


def _affine_parallel(p: Parser, op: Operation) -> Types:
    def bounds(word: str, side: str) -> None:
        operands: list[Value] = []

        def one() -> AffineExpr:
            return _expression(p, operands)

        groups = p.bracketed("(", lambda: p.bracketed("(", one) if p.take(word) else [one()])
        op.attributes[f"{side}BoundsMap"] = AffineMap(len(operands), tuple(e for g in groups for e in g))
        op.attributes[f"{side}BoundsGroups"] = list(map(len, groups))
        op.operands += operands

    counters = _counters(p)
    p.expect("=")
    bounds("max", "lower")
    p.expect("to")
    bounds("min", "upper")
    op.attributes["steps"] = p.bracketed("(", p.integer) if p.take("step") else [1] * len(counters)
    op.attributes["reductions"] = p.bracketed("(", lambda: _reduction(p)) if p.take("reduce") else []
    types = _arrow(p)
    op.regions = [p.region(counters, "affine.yield")]
    op.attributes |= p.dictionary()
    return types


def _branches(p: Parser, op: Operation) -> Types:
    """Both `affine.if` and `scf.if`."""
    dialect = op.name.partition(".")[0]
    op.operands = [p.operand()] if dialect == "scf" else _applied(p, op, IntegerSet, "condition")
    types, end = _arrow(p), f"{dialect}.yield"
    op.regions = [p.region((), end), p.region((), end) if p.take("else") else []]
    op.attributes |= p.dictionary()
    return types


def _access(p: Parser, op: Operation) -> Types:
    """The loads and stores of `affine` and `memref`."""
    if op.name == "memref.atomic_rmw":
        op.attributes["kind"] = _reduction(p)
    if not op.name.endswith("load"):
        op.operands.append(p.operand())
        p.expect(",")
    memref, index = p.operand(), list[Value]()
    if op.name.startswith("affine"):
        results = p.bracketed("[", lambda: _expression(p, index))
        op.attributes["map"] = AffineMap(len(index), tuple(results))
    else:
        index = _operands(p, "[")
    op.operands += [memref, *index]
    type = _colon(p, op)
    if op.name == "memref.atomic_rmw" and isinstance(type, FunctionType):
        p.typed(op, op.operands[:2], type.inputs)
        return type.results
    if not isinstance(type, MemRefType):
        raise InputError(f"{op.name} needs a memref type with a rank, not {type}", op.position)
    p.typed(op, [memref], [type])
    return [type.element] if op.name.endswith("load") else []


# scf


def _scf_for(p: Parser, op: Operation) -> Types:
    _flag(p, op, "unsigned", "unsignedCmp")
    counter = p.name()
    p.location()
    for word in ("=", "to", "step"):
        p.expect(word)
        op.operands.append(p.operand())
    arguments, first = _carried(p)
    op.operands += first
    op.regions = [p.region([(counter, p.type() if p.take(":") else "index"), *arguments], "scf.yield")]
    op.attributes |= p.dictionary()
    return [type for _, type in arguments]


def _scf_parallel(p: Parser, op: Operation) -> Types:
    counters, groups = _counters(p), []
    for word in ("=", "to", "step"):
        p.expect(word)
        groups.append(_operands(p))
    _segmented(op, *groups, _operands(p) if p.take("init") else [])
    types = _arrow(p)
    op.regions = [p.region(counters, "scf.reduce")]
    op.attributes |= p.dictionary()
    return types


def _reduce(p: Parser, op: Operation) -> Types:
    if p.take("("):
        _plain(p, op)
        p.expect(")")
        op.regions = p.separated(p.region)
    op.attributes |= p.dictionary()
    return []


def _mixed(p: Parser, op: Operation, name: str, opener: str) -> list[Value]:
    """Reads a list of numbers and values into an attribute, and gives the values."""
    items: list[Value | int] = p.bracketed(opener, lambda: p.operand() if p.sees("%") else p.integer())
    op.attributes[name] = [DYNAMIC if isinstance(item, Value) else item for item in items]
    return [item for item in items if isinstance(item, Value)]


def _forall(p: Parser, op: Operation) -> Types:
    counters = _counters(p)
    if p.take("in"):
        op.attributes |= {"staticLowerBound": [0] * len(counters), "staticStep": [1] * len(counters)}
        groups = [[], _mixed(p, op, "staticUpperBound", "("), []]
    else:
        groups = []
        for word, name in (("=", "LowerBound"), ("to", "UpperBound"), ("step", "Step")):
            p.expect(word)
            groups.append(_mixed(p, op, f"static{name}", "("))
    arguments, shared = _carried(p, "shared_outs")
    _segmented(op, *groups, shared)
    op.regions = [p.region([*counters, *arguments], "scf.forall.in_parallel")]
    end = op.regions[0][0].operations[-1]
    end.regions = end.regions or [[]]
    op.attributes |= p.dictionary()
    return [type for _, type in arguments]


def _region(p: Parser, op: Operation) -> Types:
    types = _arrow(p)
    _flag(p, op, "no_inline")
    op.regions = [p.region()]
    op.attributes |= p.dictionary()
    return types


# memref


def _global(p: Parser, op: Operation) -> Types:
    if p.sees(STRING):
        op.attributes["sym_visibility"] = p.string()
    _flag(p, op, "constant")
    op.attributes["sym_name"] = p.symbol().name
    p.expect(":")
    op.attributes["type"] = type = p.type()
    if p.take("="):
        tensor = str(type).replace("memref", "tensor")
        op.attributes["initial_value"] = p.take("uninitialized") or unpacked(p.attribute(), tensor)
    op.attributes |= p.dictionary()
    return []


def _get_global(p: Parser, op: Operation) -> Types:
    op.attributes["name"] = p.symbol()
    type = _colon(p, op)
    op.attributes |= p.dictionary()
    return [type]


def _alloc(p: Parser, op: Operation) -> Types:
    _segmented(op, _operands(p), _operands(p, "[") if p.sees(r"\[") else [])
    return [_colon(p, op)]


def _on_memref(p: Parser, op: Operation) -> Types:
    """A memref, what is particular to the operation, its type, and perhaps a second type."""
    name = op.name.partition(".")[2]
    op.attributes |= p.dictionary()
    op.operands = [p.operand()]
    if name == "subview":
        parts = [_mixed(p, op, f"static_{part}", "[") for part in ("offsets", "sizes", "strides")]
        _segmented(op, op.operands, *parts)
    elif name in ("collapse_shape", "expand_shape"):
        op.attributes["reassociation"] = p.attribute()
        if name == "expand_shape":
            p.expect("output_shape")
            op.operands += _mixed(p, op, "static_output_shape", "[")
    elif name == "transpose":
        op.attributes["permutation"] = p.affine_map()
    elif name == "assume_alignment":
        p.expect(",")
        op.attributes["alignment"] = p.integer()
    elif name in ("dim", "copy"):
        p.expect(",")
        op.operands.append(p.operand())
    p.typed(op, op.operands[:1], [type := _colon(p, op)])
    if name == "assume_alignment":  # newer versions give the memref back
        return [type] * bool(p.named_results)
    if name in ("dim", "dealloc"):
        return ["index"] * (name == "dim")
    p.expect("into" if name.endswith("_shape") else "to")
    if name != "copy":
        return [p.type()]
    p.typed(op, op.operands[1:], [p.type()])
    return []


_FORMS: dict[Form, str] = {
    _module: "builtin.module",
    _function: "func.func",
    _call: "func.call",
    _plain: "func.return affine.yield scf.yield scf.reduce.return",
    _constant: "arith.constant",
    _scalar: " ".join(ARITY),
    _apply: "affine.apply affine.min affine.max",
    _delinearize: "affine.delinearize_index",
    _linearize: "affine.linearize_index",
    _affine_for: "affine.for",
    _affine_parallel: "affine.parallel",
    _branches: "affine.if scf.if",
    _access: "affine.load affine.store memref.load memref.store memref.atomic_rmw",
    _scf_for: "scf.for",
    _scf_parallel: "scf.parallel",
    _reduce: "scf.reduce",
    _forall: "scf.forall",
    _region: "scf.execute_region scf.forall.in_parallel",
    _global: "memref.global",
    _get_global: "memref.get_global",
    _alloc: "memref.alloc memref.alloca",
    _on_memref: "memref.dealloc memref.dim memref.copy memref.assume_alignment memref.cast memref.subview "
    "memref.collapse_shape memref.expand_shape memref.transpose",
}
FORMS = {name: form for form, names in _FORMS.items() for name in names.split()}


def parse(text: str, file: str) -> Operation:
    return Parser(text, file, FORMS).module()
