"""Named steps as text: `shift(j, 1); fuse(i, j); tile(S1.i=32)`."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ordain.model import terms
from ordain.model.errors import InputError, Position, nearest
from ordain.model.terms import Term
from ordain.model.threads import parse_python

MAX_STEPS = 1000
_MAX_AMOUNT_LENGTH = 200
_STEP = re.compile(r"(\w+)\s*\((.*)\)")
_OPERATORS = {ast.Add: terms.add, ast.Sub: terms.sub, ast.Mult: terms.mul}


class Step(NamedTuple):
    """A step's name, and each argument as it was written, such as `i`, `32` or `i=32`."""

    name: str
    args: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(self.args)})"


def written(steps: Iterable[Step]) -> str:
    return "; ".join(map(str, steps))


def read_steps(given: str | Sequence[str]) -> list[Step]:
    """Each text of several is a line of its own, so that a comment in one ends with it."""
    texts = given if isinstance(given, list | tuple) else [given]
    for text in texts:
        if not isinstance(text, str):
            raise InputError(f"steps are text, such as 'interchange(i, j)', not {type(text).__name__}")
    steps = []
    for number, line in enumerate("\n".join(map(str, texts)).splitlines(), 1):
        for part in re.finditer(r"[^;\s][^;]*", line.partition("#")[0]):
            found = _STEP.fullmatch(part[0].rstrip())
            if not found or not _balanced(found[2]):
                message = (
                    f"expected a step such as interchange(i, j), and ; between steps, not {part[0][:60]!r}"
                )
                raise InputError(message, Position("<steps>", number, part.start() + 1))
            args = found[2].strip().removesuffix(",").split(",") if found[2].strip() else ()
            steps.append(Step(found[1], tuple(map(_tidy, args))))
            if len(steps) > MAX_STEPS:
                raise InputError(f"there are more than {MAX_STEPS} steps", Position("<steps>", number))
    return steps


def _balanced(text: str) -> bool:
    return text.count("(") == text.count(")") and text.find("(") <= text.find(")")


def _tidy(arg: str) -> str:
    return "=".join(side.strip().strip("'\"") for side in arg.split("="))


def read_amount(text: str, params: Mapping[str, Term]) -> Term:
    """An integer, or an affine expression of the parameters such as `N - 1`."""

    def value(node: ast.expr) -> Term:
        match node:
            case ast.Constant(int(number)) if not isinstance(number, bool):
                return number
            case ast.Name(name):
                if name not in params:
                    raise InputError(f"there is no parameter {name!r}{nearest(name, params)}")
                return params[name]
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return terms.mul(-1 if isinstance(sign, ast.USub) else 1, value(operand))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)](value(left), value(right))
        raise SyntaxError

    try:
        if len(text) <= _MAX_AMOUNT_LENGTH and re.fullmatch(r"[\w\s()+*-]+", text):
            amount = value(parse_python(text, mode="eval").body)
            if not any(terms.non_affine(amount)):
                return amount
    except SyntaxError:
        pass
    raise InputError(f"expected an integer or an affine expression of the parameters, not {text[:60]!r}")
