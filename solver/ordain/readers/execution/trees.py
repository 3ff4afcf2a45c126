"""Values as typed expressions, with C's implicit conversions written out."""

from __future__ import annotations

from collections.abc import Sequence

from ordain.model import terms, values
from ordain.model.values import TRUTH, Apply, Expression, Index, Unknown, integer_range
from ordain.readers.execution.datatypes import Integer, Plain, Type
from ordain.readers.execution.memory import Value

_REALS = {"float": "f32", "double": "f64", "double long": "f80"}
_MIRRORED = {">": "<", ">=": "<="}
FALSE, TRUE = Index(False, TRUTH), Index(True, TRUTH)


def type_name(type: Type) -> str:
    if isinstance(type, Integer):
        return f"{'i' if type.signed else 'u'}{type.bits}"
    return _REALS.get(type.name, "?") if isinstance(type, Plain) else "?"


def tree_of(value: Value) -> Expression:
    name = type_name(value.type)
    if isinstance(value.type, Integer) and value.term is not None and not terms.is_opaque(value.term):
        return cast(Index(value.term, "i256"), name) if value.unwrapped else Index(value.term, name)
    # Without a tree, a floating-point value's own type is only a guess.
    return value.tree or Unknown(f"`{value.form[:40]}`" if value.form else "a value", "?")


def cast(tree: Expression, type: str) -> Expression:
    if "?" in (tree.type, type):
        return Unknown(tree.what if isinstance(tree, Unknown) else "a conversion", type)
    return values.cast(tree, type)


def common(*trees: Expression) -> str:
    """The type of the usual arithmetic conversions."""
    types = [tree.type for tree in trees]
    if "?" in types:
        return "?"
    if reals := [type for type in types if not integer_range(type)]:
        return max(reals)
    promoted = [type if int(type[1:]) >= 32 else "i32" for type in types]
    return max(promoted, key=lambda type: (int(type[1:]), type[0] == "u"))


def applied(op: str, trees: Sequence[Expression], type: str) -> Expression:
    """An operator or function whose arguments are all converted to the type of its result."""
    converted = tuple(cast(tree, type) for tree in trees)
    return _first_unknown(trees) if type == "?" else Apply(op, converted, type)


def _first_unknown(trees: Sequence[Expression]) -> Unknown:
    return Unknown(next((tree.what for tree in trees if isinstance(tree, Unknown)), "a value"), "?")


def binary(op: str, a: Expression, b: Expression) -> Expression:
    if op in _MIRRORED:
        return binary(_MIRRORED[op], b, a)
    type = common(a) if op in ("<<", ">>") else common(a, b)
    if op in ("<", "<=", "==", "!=") and type != "?":
        return cast(Apply(op, (cast(a, type), cast(b, type)), TRUTH), "i32")
    return applied(op, (a, b), type)


def condition(value: Value) -> Expression:
    """That a value is not zero."""
    if value.truth is not None and not terms.is_opaque(value.truth):
        return Index(value.truth, TRUTH)
    match tree := tree_of(value):
        case Index(term):
            return Index(terms.negate(terms.eq(term, 0)), TRUTH)
        case Apply("cast", (inner,)) if inner.type == TRUTH:
            return inner
    return cast(tree, TRUTH)


def select(test: Expression, a: Expression, b: Expression) -> Expression:
    type = TRUTH if a.type == b.type == TRUTH else common(a, b)
    return (
        _first_unknown((a, b)) if type == "?" else Apply("select", (test, cast(a, type), cast(b, type)), type)
    )


def real(text: str) -> Expression:
    """A floating-point constant."""
    digits = text.removesuffix("f").removesuffix("l")
    type = {"": "f64", "f": "f32"}.get(text[len(digits) :], "f80")
    try:
        number = float.fromhex(digits) if digits.startswith("0x") else float(digits)
    except (ValueError, OverflowError):
        return Unknown(text, "?")
    # Rounding twice, to a double and then to a float, is only wrong where the double lies at a tie.
    below, above = (values.rounded(number * (1 + nudge), type) for nudge in (-(2**-51), 2**-51))
    if type == "f80" or (type == "f32" and below != above):
        return Apply(text, (), type)
    return values.literal(number, type)


def constant(tree: Expression) -> float | None:
    match tree:
        case values.Literal(text):
            return float(text)
        case Index(int(number)) if abs(number) < 2**53:
            return number
        case Apply("neg", (values.Literal(text),)):
            return -float(text)
    return None
