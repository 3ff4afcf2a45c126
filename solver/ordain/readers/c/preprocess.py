"""The C preprocessor, with empty system headers and with every line kept at its own number."""

from __future__ import annotations

import copy
import io
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pcpp

from ordain.model.errors import InputError, Position
from ordain.model.files import MAX_NESTING, MAX_TEXT_BYTES, opened, read_text
from ordain.readers.c import tvm
from ordain.readers.c.hidden import ATTRIBUTE_WORDS, Guess, guessed, is_default, unmodelled_attributes

MAX_TOKENS = 2_000_000
"""How many tokens macro expansion may look at, each counted once for every macro that it is within."""

_PREDEFINED = (
    "_OPENMP 201511", "__STDC__ 1", "__STDC_VERSION__ 201112L",
    "__pragma(...) _Pragma(#__VA_ARGS__)",
    "__extension__", "__restrict restrict", "__restrict__ restrict", "__inline inline", "__inline__ inline",
    "__const const", "__volatile__ volatile", "__thread _Thread_local", "__builtin_expect(x, y) (x)",
    "va_arg(list, type) (*(type *) va_next(list))", "INT_MAX 2147483647", "INT_MIN (-2147483647 - 1)",
    "UINT_MAX 4294967295u", "RAND_MAX 2147483647", "EXIT_SUCCESS 0", "EXIT_FAILURE 1", "CHAR_BIT 8",
    "EOF (-1)", "__has_builtin(name) __has_builtin_##name", "__has_builtin___builtin_assume 1",
    "UCHAR_MAX 255", "SHRT_MAX 32767", "USHRT_MAX 65535", "LONG_MAX 9223372036854775807L",
    "ULONG_MAX 18446744073709551615UL", "SIZE_MAX 18446744073709551615UL", "UINT8_MAX 255",
    "UINT16_MAX 65535", "UINT32_MAX 4294967295u", "UINT64_MAX 18446744073709551615UL",
)  # fmt: skip
_FROM_HEADERS = frozenset(text.split()[0] for text in _PREDEFINED if text[0].isupper())
_SYSTEM_HEADERS = frozenset(
    f"{name}.h"
    for name in "assert complex ctype float limits malloc math omp stdbool stddef stdint stdio stdlib string time unistd".split()  # noqa: E501, SIM905
)
_OTHER_STANDARD = re.compile(
    r"(errno|fcntl|fenv|getopt|inttypes|locale|memory|pthread|sched|setjmp|signal|stdalign|stdarg|stdatomic"
    r"|strings|tgmath|threads|wchar|wctype|sys/(mman|resource|stat|time|times|types|wait))\.h"
)
_VERSIONS = {"_OPENMP": "201511", "__STDC_VERSION__": "201112"}
_WITHOUT_EFFECT = re.compile(r"line|\d+|warning|ident|sccs")
_NO_ASSERT = "assert(...) ((void) 0)"
_DIGRAPHS = {"<:": "[ ", ":>": " ]", "<%": "{ ", "%>": " }", "%:": " #", "%:%:": " ## "}
_DIGRAPH = re.compile(
    r"""/\*(?s:.*?)\*/|//.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|<<|%:%:|<:|:>|<%|%>|%:"""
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
    gaps: tuple[str, ...]
    assumptions: tuple[str, ...]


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
    from_tvm = tvm.plain(text)
    engine.parse(engine.plain(from_tvm or text, engine.main), path)
    declaration = 0
    try:
        while token := engine.token():
            if token.value.isspace() or not token.value:
                indent = 0 if "\n" in token.value else indent + len(token.value)
                pieces.append(previous := " " * max(1, len(token.value)))
                continue
            if token.value in ATTRIBUTE_WORDS:
                engine.skip_attribute(token, "".join(pieces[declaration:]))
                continue
            if token.value.startswith('"') and "".join(pieces[-6:]).replace(" ", "").endswith("_Pragma("):
                token = engine.with_macros_expanded(token)
            declaration = len(pieces) if token.value == ";" else declaration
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
    assumptions = [
        f"<{name}> (line {line}) was not found, and is taken to define no macro that this file uses"
        for name, line, system in engine.absent
        if system and not _OTHER_STANDARD.fullmatch(name)
    ]
    assumptions += [*guessed(engine.guesses), *[tvm.ASSUMPTION] * bool(from_tvm)]
    return Expanded("".join(pieces), table, tuple(engine.absent), tuple(engine.gaps), tuple(assumptions))


def _spliced(lines: re.Match[str]) -> str:
    """Lines that backslashes join, as one where that may happen inside a word or a comment.

    pcpp takes a splice for a space. Elsewhere that is right, and keeps each token on its own line.
    """
    text = lines[0]
    if "//" not in text and not re.search(r"\S\\[ \t]*\n\S|\n\\", text):
        return text
    return re.sub(r"\\[ \t]*\n", "", text) + "\n" * text.count("\n")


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
        self.gaps: list[str] = []
        self.guesses: list[Guess] = []
        self.auto_pragma_once_enabled = False  # a guard may be undefined again
        self._undefined = {"__cplusplus"}
        self._directive: Any = None
        self._just_guessed = 0
        """Where the guesses begin that the last directive, other than a `#define`, made."""
        self._defaults: list[list[Guess]] = [[]]
        """For each open conditional, the guesses that are no news unless it has an `#else`."""
        self._has_assert_h = False
        self._evaluate: Any = vars(self)["evaluator"]
        self.evaluator = self._evaluated
        self.macros.pop("__PCPP__", None)
        self._tokens_seen = 0
        self._fixed = set(macros)
        self.path = list(include_dirs)
        for definition in _PREDEFINED:
            self.define(definition)
        for name, value in macros.items():
            if not re.fullmatch(r"[^\W\d]\w*(\([\w\s,.]*\))?", name) or "\n" in str(value):
                raise InputError(f"-D {name}={value} does not define a macro")
            self.define(f"{name} {int(value) if isinstance(value, bool) else value}")
        if "NDEBUG" in macros:
            self.define(_NO_ASSERT)

    def plain(self, text: str, file: str) -> str:
        """The text without the spellings that pcpp does not know."""
        text = _one_kind_of_line(text)
        if found := re.search(r"(?m)\?\?/[ \t]*$", text):
            line = text.count("\n", 0, found.start()) + 1
            self._gap(file, line, "the trigraph ??/ joins two lines under some compilers and not others")
        if "__LINE__" in text and (found := re.search(r"(?m)^[ \t]*#[ \t]*(line\b|\d)", text)):
            self._gap(file, text.count("\n", 0, found.start()) + 1, "#line is not modelled for __LINE__")
        text = re.sub(r"(?m)^(?:.*\\[ \t]*\n)+.*", _spliced, text)
        text = _DIGRAPH.sub(lambda found: _DIGRAPHS.get(found[0], found[0]), text)
        return re.sub(
            r"(?m)^([ \t]*#[ \t]*elif)(n?)def\b", lambda m: f"{m[1]} {'!' * len(m[2])}defined", text
        )

    def _gap(self, file: str, line: int, what: str) -> None:
        self.gaps.append(f"line {line if file in (self.main, '', None) else self.included_at}: {what}")

    def _guess(self, name: str, meaning: str = "undefined") -> None:
        if name not in self._undefined:
            source, line = self._directive.source, self._directive.lineno
            where = ("", line) if source == self.main else (source, self.included_at)
            self.guesses.append(Guess(name, meaning, *where))

    def with_macros_expanded(self, string: Any) -> Any:
        """The operand of `_Pragma`, in which OpenMP expands macros as it does after `#pragma`."""
        if not re.match(r'"\s*omp\b[^"]*"$', string.value):
            return string
        words, expanded = self.tokenize(string.value[1:-1]), copy.copy(string)
        for word in words:
            word.source, word.lineno = string.source, string.lineno
        expanded.value = f'"{"".join(word.value for word in self.expand_macros(words))}"'
        return expanded

    def skip_attribute(self, word: Any, declaration: str) -> None:
        text, depth = "", 0
        while depth or not text.strip():
            if not (token := self.token()):
                raise InputError(f"{word.value} is not closed", self._at(word.source, word.lineno))
            text += token.value
            depth += (token.value == "(") - (token.value == ")")
        for name in unmodelled_attributes(text, declaration):
            self._gap(word.source, word.lineno, f"the attribute {name} is not modelled")

    def evalexpr(self, tokens: list[Any]) -> Any:
        words = [token.value for token in tokens if token.value.strip()]
        for number, word in enumerate(words):
            if word in _VERSIONS.keys() - self._fixed and "defined" not in words[max(0, number - 2) : number]:
                self._guess(word, _VERSIONS[word])

        def answered(question: re.Match[str]) -> str:
            if question[1] in self.macros:
                return question[0]
            self._guess(question[0], "false")
            return "0"

        text = "".join(token.value for token in tokens)
        if (plain := re.sub(r"\b(__has_\w+)\s*\([^()]*\)", answered, text)) != text:
            tokens = self.tokenize(plain)
            for token in tokens:
                token.source, token.lineno = self._directive.source, self._directive.lineno
        return super().evalexpr(tokens)

    def _evaluated(self, tokens: list[Any], **names: Any) -> Any:
        """pcpp takes a remainder as Python does, and divides in floating point."""
        text = "".join(str(token.value) for token in tokens)
        negative, huge = re.search("[-~]", text), re.search(r"(?i)<<|\w{14}|[-~].*u|u.*[-~]", text)
        if ("%" in text and negative) or ("/" in text and huge):
            self._gap(self._directive.source, self._directive.lineno, "this division in #if is not modelled")
        return self._evaluate(tokens, **names)

    def on_unknown_macro_in_defined_expr(self, token: Any) -> bool:
        self._guess(token.value)
        return False

    def on_unknown_macro_in_expr(self, name: str) -> int:
        self._guess(name)
        return 0

    def on_unknown_macro_function_in_expr(self, name: str) -> Any:
        self._guess(name)
        return lambda _: 0

    def define(self, tokens: Any) -> None:
        super().define(tokens)
        if not isinstance(tokens, str) and is_default(name := tokens[0].value, has_value=len(tokens) > 1):
            last = self.guesses[self._just_guessed :]
            self.guesses[self._just_guessed :] = [guess for guess in last if guess.name != name]
            self._defaults[-1] += [guess for guess in last if guess.name == name]

    def undef(self, tokens: Any) -> None:
        self._undefined.add(tokens if isinstance(tokens, str) else tokens[0].value)
        super().undef(tokens)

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
        return io.StringIO(self.plain(source_text(path), path))

    def on_include_not_found(self, is_malformed: bool, is_system: bool, folder: str, name: str) -> None:
        if is_malformed:
            raise InputError('#include takes <name> or "name"', self.position)
        if name not in _SYSTEM_HEADERS:
            self.absent.append((name, self.included_at, is_system))
        # Any header may bring in assert.h. Each time that it is included, it looks at NDEBUG again.
        if "NDEBUG" in self.macros and (name == "assert.h" or not self._has_assert_h):
            self.define(_NO_ASSERT)
        elif name == "assert.h":
            self.macros.pop("assert", None)
        self._has_assert_h |= name == "assert.h"
        if name == "complex.h":
            self.define("complex _Complex")
        raise pcpp.OutputDirective(pcpp.Action.IgnoreAndRemove)

    def on_directive_handle(self, directive: Any, tokens: list[Any], passing: bool, before: Any) -> bool:
        self.position = self._at(directive.source, directive.lineno)
        self._directive = directive
        if directive.value in ("if", "ifdef", "ifndef"):
            self._defaults.append([])
        elif directive.value in ("else", "elif"):
            self.guesses += self._defaults[-1]
        elif directive.value == "endif" and len(self._defaults) > 1:
            self._defaults.pop()
        if directive.value != "define":
            self._just_guessed = len(self.guesses)
        if directive.value in ("if", "elif", "ifdef", "ifndef"):
            for name in {token.value for token in tokens} & _FROM_HEADERS - self._fixed:
                self._guess(name, "defined")
        if directive.value == "pragma" and not tokens:
            raise pcpp.OutputDirective(pcpp.Action.IgnoreAndRemove)
        if directive.value == "include" and directive.source == self.main:
            self.included_at = directive.lineno
        if directive.value in ("define", "undef") and tokens and tokens[0].value in self._fixed:
            raise pcpp.OutputDirective(pcpp.Action.IgnoreAndRemove)  # the command line has the last word
        return True

    def on_directive_unknown(self, directive: Any, tokens: list[Any], passing: bool, before: Any) -> Any:
        if directive.value == "error":
            raise InputError(f"#error {''.join(token.value for token in tokens)}", self.position)
        if directive.value != "pragma":
            if not _WITHOUT_EFFECT.fullmatch(directive.value):
                self._gap(directive.source, directive.lineno, f"#{directive.value} is not modelled")
            return True
        words = self.expand_macros(list(tokens)) if tokens[0].value == "omp" else tokens
        text = "".join(word.value if word.value.strip() else " " for word in words)
        for token in (directive, *tokens):
            token.value = ""
        before[0].value = f"#pragma {text}\n"
        return None
