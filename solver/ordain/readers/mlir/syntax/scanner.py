"""A cursor in MLIR's text. There is no token stream, as what a token is depends on where it stands."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NoReturn, TypeVar

from ordain.model.errors import InputError, Position
from ordain.model.files import MAX_NESTING

WORD = r"[A-Za-z_][\w$.]*"
SUFFIX = r"(?:\d+|[A-Za-z_$.-][\w$.-]*)"
STRING = r'"(?:[^"\\\n]|\\.)*"'

_MAX_DIGITS = 160
_SPACE = re.compile(r"(?:\s+|//[^\n]*)*")
_PIECE = re.compile(rf'{STRING}|->|[\w$.%#@^!]+|[^"]', re.ASCII)
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_T = TypeVar("_T")


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


@cache
def _literal(text: str) -> str:
    return re.escape(text) + r"(?![\w$.])" * text[-1].isalpha()


class Scanner:
    def __init__(self, text: str, file: str) -> None:
        self.text, self.file = text, file
        self._lines = [0, *(found.end() for found in re.finditer("\n", text))]
        self._depth = 0
        self._advance(0)

    def _advance(self, end: int) -> None:
        space = _SPACE.match(self.text, end)
        assert space
        self._end, self.at = end, space.end()

    @property
    def position(self) -> Position:
        line = bisect_right(self._lines, self.at)
        return Position(self.file, line, self.at - self._lines[line - 1] + 1)

    @property
    def done(self) -> bool:
        return self.at == len(self.text)

    @property
    def starts_line(self) -> bool:
        return "\n" in self.text[self._end : self.at]

    def fail(self, expected: str) -> NoReturn:
        found = "the end" if self.done else repr(self.text[self.at : self.at + 30].split()[0])
        raise InputError(f"found {found} where {expected} should be", self.position)

    def sees(self, pattern: str) -> bool:
        return bool(_compiled(pattern).match(self.text, self.at))

    def match(self, pattern: str) -> str:
        """Takes the text that matches, if any does."""
        if not (found := _compiled(pattern).match(self.text, self.at)):
            return ""
        self._advance(found.end())
        return found[0]

    def need(self, pattern: str, expected: str) -> str:
        return self.match(pattern) or self.fail(expected)

    def take(self, text: str) -> bool:
        return bool(self.match(_literal(text)))

    def expect(self, *texts: str) -> None:
        for text in texts:
            self.need(_literal(text), repr(text))

    def integer(self, pattern: str = r"-?(?:0x[\da-fA-F]+|\d+)") -> int:
        position, text = self.position, self.need(pattern, "an integer")
        if len(text) > _MAX_DIGITS:
            raise InputError(f"this integer has more than {_MAX_DIGITS} digits", position)
        return int(text, 16 if "x" in text else 10)

    def separated(self, item: Callable[[], _T]) -> list[_T]:
        items = [item()]
        while self.take(","):
            items.append(item())
        return items

    def bracketed(self, opener: str, item: Callable[[], _T]) -> list[_T]:
        self.expect(opener)
        with self.nested():
            items = [] if self.sees(_literal(_CLOSERS[opener])) else self.separated(item)
        self.expect(_CLOSERS[opener])
        return items

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise InputError(f"this nests more than {MAX_NESTING} deep", self.position)
        yield
        self._depth -= 1

    def balanced(self) -> str:
        """Takes one word or sign, or a bracket with all that it holds."""
        start = self.at
        waiting: list[str] = []
        while True:
            if not (found := _PIECE.match(self.text, self.at)):
                self.fail(repr(waiting[-1]) if self.done and waiting else "a whole string")
            if found[0] in _CLOSERS:
                waiting.append(_CLOSERS[found[0]])
            elif waiting and found[0] == waiting[-1]:
                waiting.pop()
            elif found[0] in (")", "]", "}"):  # a `>` may be a comparison
                self.fail(repr(waiting[-1]) if waiting else "an operation")
            self._advance(found.end())
            if not waiting:
                return self.text[start : found.end()]
