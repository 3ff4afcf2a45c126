"""Rule text as a parse tree."""

from __future__ import annotations

import re
from functools import cache, lru_cache
from importlib.resources import files

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from ordain.model.errors import InputError, Position

_EXPECTED = {
    "NAME": "a name",
    "STRING": "a quoted text",
    "INT": "a number",
    "ISL": "{ ... }",
    "$END": "the end",
}


@cache
def _parser() -> Lark:
    grammar = files("ordain.algebra").joinpath("grammar.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", lexer="basic", start=["file", "query"], propagate_positions=True)


@lru_cache(maxsize=64)
def parse(text: str, file: str, start: str = "file") -> Tree[Token]:
    try:
        return _parser().parse(text, start=start)
    except UnexpectedInput as error:
        if isinstance(error, UnexpectedToken):
            found = "the end" if error.token.type == "$END" else repr(str(error.token)[:40])
            options = sorted(_spelling(name) for name in error.accepts or error.expected)
            message = f"found {found} where {' or '.join(options)} should be"
        else:
            message = f"unexpected character {text[error.pos_in_stream or 0]!r}"
        raise InputError(message, Position(file, max(error.line, 1), max(error.column, 1))) from None


def position_of(node: Tree[Token] | Token, file: str) -> Position:
    if isinstance(node, Token):
        return Position(file, node.line or 0, node.column or 0)
    return Position(file, node.meta.line, node.meta.column)


def unquote(token: str) -> str:
    return re.sub(r"\\(.)", r"\1", token[1:-1])


def _spelling(terminal: str) -> str:
    return _EXPECTED.get(terminal) or f"'{_parser().get_terminal(terminal).pattern.value}'"
