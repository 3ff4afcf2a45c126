"""The C preprocessor, with empty system headers and with every line kept at its own number."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pcpp

from ordain.model.errors import InputError, Position
from ordain.model.files import MAX_NESTING, MAX_TEXT_BYTES, opened, read_text

MAX_TOKENS = 2_000_000
"""How many tokens macro expansion may look at, each counted once for every macro that it is within."""

_PREDEFINED = (
    "_OPENMP 201511", "__STDC__ 1", "__STDC_VERSION__ 201112L", "__attribute__(x)", "__declspec(x)",
    "__extension__", "__restrict restrict", "__restrict__ restrict", "__inline inline", "__inline__ inline",
    "__const const", "__volatile__ volatile", "__thread _Thread_local", "__builtin_expect(x, y) (x)",
    "va_arg(list, type) (*(type *) va_next(list))", "INT_MAX 2147483647", "INT_MIN (-2147483647 - 1)",
    "UINT_MAX 4294967295u", "RAND_MAX 2147483647", "EXIT_SUCCESS 0", "EXIT_FAILURE 1",
)  # fmt: skip
_SYSTEM_HEADERS = frozenset(
    f"{name}.h"
    for name in "assert complex ctype float limits malloc math omp stdbool stddef stdint stdio stdlib string time unistd".split()  # noqa: E501, SIM905
)
_OPERATOR = re.compile(r"[-+*/%&|<>=!]+")  # pcpp gives `^=` as two tokens, which must stay together


@dataclass(frozen=True)
class Expanded:
    """Preprocessed text. Its line markers name a file by its position in `files`; 0 is the main one."""

    text: str
    files: tuple[tuple[str, int], ...]
    """Each file's path, and the line of the main file that brought it in."""
    absent: tuple[tuple[str, int, bool], ...]
    """The headers that were not found: name, line, and whether they may be a system's."""


def source_text(path: str) -> str:
    """A C file's text. Comments in an 8-bit encoding are common, so what is not UTF-8 is read as Latin-1."""
    try:
        return read_text(path)
    except InputError:
        with opened(path) as file:
            data = file.read(MAX_TEXT_BYTES + 1)
        if len(data) > MAX_TEXT_BYTES or b"\0" in data:
            raise
        return data.decode("latin-1").replace("\r\n", "\n").replace("\r", "\n")


def preprocess(path: str, text: str, macros: Mapping[str, object], include_dirs: Sequence[str]) -> Expanded:
    engine = _Preprocessor(path, macros, include_dirs)
    files, pieces = {engine.main: (0, 0)}, []
    place, previous, indent = (0, 0), "", 0
    engine.parse(_one_kind_of_line(text), path)
    try:
        while token := engine.token():
            if token.value.isspace() or not token.value:
                indent = 0 if "\n" in token.value else indent + len(token.value)
                pieces.append(previous := " " * max(1, len(token.value)))
                continue
            source = token.source or engine.main
            number, _ = files.setdefault(source, (len(files), engine.included_at))
            if place != (number, token.lineno) or previous.endswith("\n"):
                place = (number, token.lineno)
                pieces.append(f'\n# {token.lineno} "{number}"\n{" " * indent}')
            elif _OPERATOR.fullmatch(previous) and _OPERATOR.fullmatch(token.value):
                pieces.append(" ")  # `-N` with N as -1 is not a decrement
            pieces.append(previous := token.value)
    except (IndexError, AssertionError, AttributeError, TypeError):  # pcpp trusts directives to be complete
        raise InputError("this directive or macro is malformed", engine.position) from None
    table = tuple((path if number == 0 else name, line) for name, (number, line) in files.items())
    return Expanded("".join(pieces), table, tuple(engine.absent))


def _one_kind_of_line(text: str) -> str:
    """The text without the characters, such as form feeds, at which only Python would start a line."""
    return re.sub("[\v\f\x1c-\x1e\x85\u2028\u2029]", " ", text)


class _Preprocessor(pcpp.Preprocessor):
    def __init__(self, path: str, macros: Mapping[str, object], include_dirs: Sequence[str]) -> None:
        super().__init__()
        self.rewrite_paths: list[Any] = []
        self.given_path, self.main = path, os.path.abspath(path)
        self.position = Position(path)
        self.included_at = 0
        self.absent: list[tuple[str, int, bool]] = []
        self._tokens_seen = 0
        self._fixed = set(macros)
        self.path = list(include_dirs)
        for definition in _PREDEFINED:
            self.define(definition)
        for name, value in macros.items():
            if not re.fullmatch(r"[^\W\d]\w*(\([\w\s,.]*\))?", name) or "\n" in str(value):
                raise InputError(f"-D {name}={value} does not define a macro")
            self.define(f"{name} {int(value) if isinstance(value, bool) else value}")

    def _at(self, file: str, line: int) -> Position:
        return Position(self.given_path if file in (self.main, "") else file, line)

    def expand_macros(self, tokens: list[Any], expanding_from: Sequence[str] = ()) -> list[Any]:
        self._tokens_seen += len(tokens) * (1 + len(expanding_from))
        if self._tokens_seen > MAX_TOKENS:
            raise InputError(f"macros expand to more than {MAX_TOKENS:,} tokens", self.position)
        return super().expand_macros(tokens, list(expanding_from))

    def on_error(self, file: str, line: int, message: str) -> None:
        raise InputError(message[0].lower() + message[1:200], self._at(file, line))

    def on_file_open(self, is_system_include: bool, path: str) -> io.StringIO:
        if not os.path.isfile(path):
            raise FileNotFoundError(path)
        if self.include_depth > MAX_NESTING:
            raise InputError(f"includes nest more than {MAX_NESTING} deep", self.position)
        return io.StringIO(_one_kind_of_line(source_text(path)))

    def on_include_not_found(self, is_malformed: bool, is_system: bool, folder: str, name: str) -> None:
        if is_malformed:
            raise InputError('#include takes <name> or "name"', self.position)
        if name not in _SYSTEM_HEADERS:
            self.absent.append((name, self.included_at, is_system))
        if name == "complex.h":
            self.define("complex _Complex")
        raise pcpp.OutputDirective(pcpp.Action.IgnoreAndRemove)

    def on_directive_handle(self, directive: Any, tokens: list[Any], passing: bool, before: Any) -> bool:
        self.position = self._at(directive.source, directive.lineno)
        if directive.value == "include" and directive.source == self.main:
            self.included_at = directive.lineno
        if directive.value in ("define", "undef") and tokens and tokens[0].value in self._fixed:
            raise pcpp.OutputDirective(pcpp.Action.IgnoreAndRemove)  # the command line has the last word
        return True

    def on_directive_unknown(self, directive: Any, tokens: list[Any], passing: bool, before: Any) -> Any:
        if directive.value == "error":
            raise InputError(f"#error {''.join(token.value for token in tokens)}", self.position)
        if directive.value != "pragma":
            return True
        words = self.expand_macros(list(tokens)) if tokens[0].value == "omp" else tokens
        text = "".join(word.value if word.value.strip() else " " for word in words)
        for token in (directive, *tokens):
            token.value = ""
        before[0].value = f"#pragma {text}\n"
        return None
