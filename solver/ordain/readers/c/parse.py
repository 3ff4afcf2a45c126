"""From a C file to pycparser's tree, with positions in the user's own lines."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from pycparser import c_ast, c_generator, c_lexer, c_parser

from ordain.model.errors import InputError, Position
from ordain.model.files import MAX_NESTING
from ordain.readers.c.preprocess import Expanded, preprocess, source_text

Node = Any

_SIZED = {8: "char", 16: "short", 32: "int", 64: "long"}
_SYSTEM_TYPES = {
    **{f"int{bits}_t": f"signed {word}" for bits, word in _SIZED.items()},
    **{f"uint{bits}_t": f"unsigned {word}" for bits, word in _SIZED.items()},
    **{f"int_least{bits}_t": f"signed {word}" for bits, word in _SIZED.items()},
    **{f"uint_least{bits}_t": f"unsigned {word}" for bits, word in _SIZED.items()},
    **{f"int_fast{bits}_t": "signed char" if bits == 8 else "long" for bits in _SIZED},  # as in glibc
    **{f"uint_fast{bits}_t": "unsigned char" if bits == 8 else "unsigned long" for bits in _SIZED},
    **dict.fromkeys(("size_t", "uintptr_t", "uintmax_t"), "unsigned long"),
    **dict.fromkeys(("ssize_t", "ptrdiff_t", "intptr_t", "intmax_t", "off_t", "time_t", "clock_t"), "long"),
    **{name: f"struct {name}" for name in ("FILE", "va_list", "omp_lock_t", "omp_nest_lock_t")},
    **{f"atomic_{word}": "_Atomic long" for word in ("bool", "int", "uint", "long", "ulong", "size_t")},
    "bool": "_Bool",
}
_KEYWORDS = frozenset(
    """auto break case char const continue default do double else enum extern float for goto if inline int
    long register restrict return short signed sizeof static struct switch typedef union unsigned void
    volatile while _Bool _Complex _Atomic _Noreturn _Thread_local""".split()  # noqa: SIM905
)
_NOT_CODE = re.compile(r"""^#.*|"(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])*'""", re.MULTILINE)
_ESCAPE = re.compile(r"\$([0-9a-f]{1,5})\$")


@dataclass(frozen=True)
class Unit:
    """A translation unit."""

    path: str
    source: str
    expanded: Expanded
    tree: Node
    variables: Mapping[str, int]
    """The `-D` values that name a variable of the file, and so are no macros."""

    def line(self, node: Node) -> int:
        """The line of the main file that a node stands on, or that includes it."""
        coord = next((part.coord for part in walk(node) if part.coord), None)
        return _main_line(self.expanded, coord.file, coord.line) if coord else 0

    @cached_property
    def volatile(self) -> frozenset[str]:
        """The variables, fields and types that have `volatile` anywhere in their type."""
        names: set[str] = set()
        for node in walk(self.tree) if "volatile" in self.expanded.text else ():
            if isinstance(node, c_ast.Decl | c_ast.Typedef) and node.name and is_volatile(node.type, names):
                names.add(node.name)
        return frozenset(names)

    def position(self, node: Node) -> Position:
        return Position(self.path, self.line(node))


def parse_file(path: str, defines: Mapping[str, object], include_dirs: Sequence[str]) -> Unit:
    source = source_text(path)

    def attempt(variables: Mapping[str, int]) -> Unit:
        macros = {name: value for name, value in defines.items() if name not in variables}
        expanded = preprocess(path, source, macros, include_dirs)
        return Unit(path, source, expanded, _parse(expanded), variables)

    try:
        return attempt({})
    except InputError as error:
        # As a macro, `-D n=8` breaks the declaration of a variable n. It then fixes that parameter.
        numbers = {name: value for name, value in defines.items() if isinstance(value, int)}
        if not numbers:
            raise
        try:
            declared = {node.name for node in walk(attempt(numbers).tree) if isinstance(node, c_ast.Decl)}
        except InputError:
            raise error from None
        return attempt({name: value for name, value in numbers.items() if name in declared})


def parse_expression(text: str, like: Node, position: Position) -> Node:
    """An expression from a pragma, placed where the node `like` is."""
    try:
        tree = c_parser.CParser().parse(f"{_typedefs(_SYSTEM_TYPES)} int x = ({_escaped(text)});")
    except c_parser.ParseError:
        raise InputError(f"{text.strip()!r} is not an expression", position) from None
    for node in walk(expression := _restored(tree).ext[-1].init):
        node.coord = like.coord
    return expression


def walk(node: Node) -> Iterator[Node]:
    stack = [node]
    while stack:
        yield (top := stack.pop())
        stack.extend(reversed(list(top)))


def is_volatile(type: Node, names: Collection[str]) -> bool:
    while not isinstance(type, c_ast.IdentifierType):
        if "volatile" in (getattr(type, "quals", None) or ()):
            return True
        if (type := getattr(type, "type", None)) is None:
            return False
    return type.names[0] in names


def names_in(node: Node) -> frozenset[str]:
    return frozenset(part.name for part in walk(node) if isinstance(part, c_ast.ID))


def assigns(node: Node) -> bool:
    """Whether an expression has an assignment, `++` or `--` in it."""
    return any(
        isinstance(part, c_ast.Assignment) or getattr(part, "op", "")[-2:] in ("++", "--")
        for part in walk(node)
    )


def show(node: Node) -> str:
    """A node as one line of C."""
    return " ".join(c_generator.CGenerator(reduce_parentheses=True).visit(node).split())


def _parse(expanded: Expanded) -> Node:
    text = _escaped(expanded.text)
    try:
        return _tree(text, _SYSTEM_TYPES, expanded)
    except InputError as error:
        guessed = {name: f"struct {name}" for name in _used_as_types(text)}
        try:
            return _tree(text, {**guessed, **_SYSTEM_TYPES}, expanded)
        except InputError as second:
            raise max(error, second, key=lambda e: e.position.line if e.position else 0) from None


def _tree(text: str, types: Mapping[str, str], expanded: Expanded) -> Node:
    parser = c_parser.CParser(lexer=_Lexer)
    try:
        tree = parser.parse(_typedefs(types) + text, "0")
    except (c_parser.ParseError, AssertionError, AttributeError, IndexError, ValueError) as error:
        raise _syntax_error(error, parser.clex, expanded) from None
    depths = [(tree, 0)]
    while depths:
        node, depth = depths.pop()
        if depth > 2 * MAX_NESTING:
            line = _main_line(expanded, node.coord.file, node.coord.line) if node.coord else 0
            position = Position(expanded.files[0][0], line)
            raise InputError(f"this nests more than {2 * MAX_NESTING} deep", position)
        depths.extend((child, depth + 1) for child in node)
    return _restored(tree)


class _Lexer(c_lexer.CLexer):
    """Remembers how far it has read, for the errors to which pycparser gives no line."""

    reached = 0

    def token(self) -> Any:
        if token := super().token():
            self.reached = token.lineno
        return token


def _syntax_error(error: Exception, lexer: _Lexer, expanded: Expanded) -> InputError:
    found = re.match(r"(\d+)(?::(\d+))?(?::\d+)?: (.*)", str(error))
    number, line, what = (int(found[1]), int(found[2] or lexer.reached), found[3]) if found else (0, 0, "")
    message = f"this is not C that can be parsed{f' ({what[:80]})' if what else ''}"
    if expanded.absent:
        names = ", ".join(dict.fromkeys(name for name, _, _ in expanded.absent))
        message += f"; if it needs {names}, name the folder with -I"
    return InputError(
        message, Position(expanded.files[number if number < len(expanded.files) else 0][0], line)
    )


def _main_line(expanded: Expanded, file: str, line: int) -> int:
    return expanded.files[int(file)][1] if file.isdigit() and 0 < int(file) < len(expanded.files) else line


def _typedefs(types: Mapping[str, str]) -> str:
    return "".join(f"typedef {meaning} {name};" for name, meaning in types.items())


def _used_as_types(text: str) -> set[str]:
    """Names that only a missing header's typedef could make sense of, as in `MPI_Status status`."""
    words = re.findall(r"[\w$.]+|\S", _NOT_CODE.sub(" ", text))
    names = set()
    for before, (word, after) in zip(["", *words], pairwise(words)):
        if not word.isidentifier() or word in _KEYWORDS or before in ("struct", "union", "enum"):
            continue
        if word.startswith("__") and word.endswith("__"):  # an operator such as `__real__`
            continue
        if (after.isidentifier() and after not in _KEYWORDS) or (word.endswith("_t") and after == "*"):
            names.add(word)
    return names


def _escaped(text: str) -> str:
    """The text in ASCII, which is all that pycparser takes in names."""

    def escape(line: str) -> str:
        return re.sub(r"[^\0-\x7f]", lambda char: f"${ord(char[0]):x}$", line)

    return "\n".join(line if line.startswith("#") else escape(line) for line in text.split("\n"))


def _restored(tree: Node) -> Node:
    for node in walk(tree):
        for field in ("name", "declname"):
            if isinstance(name := getattr(node, field, None), str) and "$" in name:
                setattr(node, field, _ESCAPE.sub(lambda code: chr(int(code[1], 16)), name))
    return tree
