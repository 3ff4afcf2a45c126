"""Types, attributes and affine expressions."""

from __future__ import annotations

import re
from collections.abc import Callable

from ordain.model.errors import InputError
from ordain.model.files import MAX_NESTING, MAX_RANK
from ordain.readers.mlir.syntax.scanner import STRING, SUFFIX, WORD, Scanner
from ordain.readers.mlir.syntax.tree import (
    AffineExpr,
    AffineInput,
    AffineMap,
    AffineOp,
    Attribute,
    FunctionType,
    IntegerSet,
    MemRefType,
    Real,
    Strided,
    Symbol,
    Type,
    Verbatim,
)

_SCALAR = r"(?:index|none|[su]?i\d{1,8}|bf16|tf32|f(?:16|32|64|80|128)|f\dE\dM\d\w*)(?![\w$.])"
_SHAPED = r"(?:memref|tensor|vector|complex|tuple)(?=\s*<)"


class Attributes(Scanner):
    def __init__(self, text: str, file: str) -> None:
        super().__init__(text, file)
        self.aliases: dict[str, Attribute] = {}
        self._operators = 0

    def type(self) -> Type:
        if self.sees(r"\("):
            inputs = self.bracketed("(", self.type)
            self.expect("->")
            return FunctionType(tuple(inputs), tuple(self.result_types()))
        if self.match(r"memref\s*<(?!\s*\*)"):
            with self.nested():
                return self._memref()
        if self.sees("!"):
            found = self._named(rf"!{SUFFIX}")
            return found.name + f"<{found.body}>" * bool(found.body) if isinstance(found, Verbatim) else found
        if name := self.match(_SHAPED):
            return name + self.balanced()
        return self.need(_SCALAR, "a type")

    def result_types(self) -> list[Type]:
        return self.bracketed("(", self.type) if self.sees(r"\(") else [self.type()]

    def _memref(self) -> MemRefType:
        shape = []
        while self.sees(r"[\d?]"):
            shape.append(self._extent(r"\d+"))
            self.need("x", "'x'")
        if len(shape) > MAX_RANK:
            raise InputError(f"this memref has more than {MAX_RANK} dimensions", self.position)
        element, rest = self.type(), self.separated(self.attribute) if self.take(",") else []
        layout = rest.pop(0) if rest and isinstance(rest[0], AffineMap | Strided) else None
        if layout == AffineMap(len(shape), tuple(map(AffineInput, range(len(shape))))):
            layout = None
        if isinstance(layout, Strided) and len(layout.strides) != len(shape):
            raise InputError("this memref needs one stride for each dimension", self.position)
        self.expect(">")
        return MemRefType(tuple(shape), element, layout, tuple(part for part in rest if part != 0))

    def _extent(self, pattern: str = r"-?\d+") -> int | None:
        return None if self.take("?") else self.integer(pattern)

    def _named(self, pattern: str) -> Attribute:
        """An alias's value, or else a dialect's attribute or type."""
        position, name = self.position, self.need(pattern, "a name")
        if self.sees("<") and not self.starts_line:
            return Verbatim(name, self.balanced()[1:-1].strip())
        if name not in self.aliases and "." not in name:
            raise InputError(f"{name} is not defined", position)
        return self.aliases.get(name, Verbatim(name, ""))

    def string(self) -> str:
        return self.need(STRING, "a string")[1:-1]

    def symbol(self) -> Symbol:
        name = rf"@(?:{STRING}|{SUFFIX})"
        return Symbol(self.need(rf"{name}(?:::{name})*", "a name such as @f")[1:].strip('"'))

    def dictionary(self) -> dict[str, Attribute]:
        """The attributes in braces, if there are any."""

        def entry() -> tuple[str, Attribute]:
            name = self.string() if self.sees('"') else self.need(WORD, "an attribute's name")
            return name, self.attribute() if self.take("=") else True

        return dict(self.bracketed("{", entry)) if self.sees(r"\{(?!-#)") else {}

    def attribute(self) -> Attribute:
        return self.typed_attribute()[0]

    def typed_attribute(self) -> tuple[Attribute, Type]:
        value = self._attribute()
        if isinstance(value, bool):
            return value, "i1"
        if isinstance(value, int | str | Real | Verbatim) and self.take(":"):
            type = self.type()
        else:
            type = "f64" if isinstance(value, Real) else "i64"
        return unpacked(value, type), type

    def _attribute(self) -> Attribute:
        if text := self.match(r"-?\d+\.\d*(?:[eE][-+]?\d+)?"):
            return Real(float(text))
        if self.sees(r"-?\d"):
            return self.integer()
        if word := self.match(r"(?:true|false|unit)\b"):
            return word != "false"
        if self.match(r"array\s*<"):
            self.need(_SCALAR, "a type")
            with self.nested():
                numbers = self.separated(self._attribute) if self.take(":") else []
            self.expect(">")
            return numbers
        if word := self.match(r"(?:affine_map|affine_set|strided)(?=\s*<)"):
            self.expect("<")
            found = {"affine_map": self.affine_map, "affine_set": self._set, "strided": self._strided}[word]()
            self.expect(">")
            return found
        if word := self.match(r"(?:dense|dense_resource|sparse)(?=\s*<)|loc(?=\s*\()"):
            return Verbatim(word, self.balanced()[1:-1].strip())
        if word := self.match(r"distinct\[\d+\](?=<)"):
            return Verbatim(word, self.balanced()[1:-1].strip())
        readers: dict[str, Callable[[], Attribute]] = {
            '"': self.string,
            "@": self.symbol,
            r"\{": self.dictionary,
            r"\[": lambda: self.bracketed("[", self.attribute),
            "#": lambda: self._named(rf"#{SUFFIX}"),
            rf"[(!]|{_SCALAR}|{_SHAPED}": self.type,
        }
        for start, read in readers.items():
            if self.sees(start):
                return read()
        self.fail("an attribute")

    def _strided(self) -> Strided:
        strides = tuple(self.bracketed("[", self._extent))
        if not self.take(","):
            return Strided(strides, 0)
        self.expect("offset", ":")
        return Strided(strides, self._extent())

    def _inputs(self) -> tuple[int, Callable[[], AffineExpr]]:
        """Reads `(d0, d1)[s0]`. Gives the count, and what reads one of the names."""
        names = self.bracketed("(", lambda: self.need(WORD, "a dimension"))
        names += self.bracketed("[", lambda: self.need(WORD, "a symbol")) if self.sees(r"\[") else []
        if len(set(names)) < len(names):
            raise InputError("two dimensions or symbols have one name", self.position)

        def named() -> AffineExpr:
            position, name = self.position, self.need(WORD, "an affine expression")
            if name not in names:
                raise InputError(f"{name} is neither a dimension nor a symbol", position)
            return AffineInput(names.index(name))

        return len(names), named

    def affine_map(self) -> AffineMap:
        count, named = self._inputs()
        self.expect("->")
        return AffineMap(count, tuple(self.bracketed("(", lambda: self.affine(named))))

    def _set(self) -> IntegerSet:
        count, named = self._inputs()

        def constraint() -> tuple[AffineExpr, bool]:
            left, sign = self.affine(named), self.need(r"[<>=]\s*=", "'>=', '<=' or '=='")
            sides = (left, self.affine(named))
            return AffineOp("-", *(sides[::-1] if sign[0] == "<" else sides)), sign[0] == "="

        self.expect(":")
        parts = self.bracketed("(", constraint)
        return IntegerSet(AffineMap(count, tuple(p for p, _ in parts)), tuple(equal for _, equal in parts))

    def affine(self, leaf: Callable[[], AffineExpr]) -> AffineExpr:
        self._operators = 0
        return self._sum(leaf)

    def _sum(self, leaf: Callable[[], AffineExpr]) -> AffineExpr:
        total = self._product(leaf)
        while sign := self._operator(r"[-+]"):
            total = AffineOp(sign, total, self._product(leaf))
        return total

    def _product(self, leaf: Callable[[], AffineExpr]) -> AffineExpr:
        total = self._factor(leaf)
        while sign := self._operator(r"\*|(?:floordiv|ceildiv|mod)\b"):
            total = AffineOp(sign, total, self._factor(leaf))
        return total

    def _factor(self, leaf: Callable[[], AffineExpr]) -> AffineExpr:
        if self._operator("-"):
            return AffineOp("-", 0, self._factor(leaf))
        if self._operator(r"\("):
            inner = self._sum(leaf)
            self.expect(")")
            return inner
        return self.integer() if self.sees(r"\d") else leaf()

    def _operator(self, pattern: str) -> str:
        sign = self.match(pattern)
        self._operators += bool(sign)
        if self._operators > MAX_NESTING:
            raise InputError(f"this affine expression has more than {MAX_NESTING} operators", self.position)
        return sign


def unpacked(value: Attribute, type: Type) -> Attribute:
    """A short `dense` row of integers as a list."""
    row = re.fullmatch(r"tensor<(\d{1,2})xi\d+>", str(type))
    if not (row and isinstance(value, Verbatim) and value.name == "dense"):
        return value
    if not re.fullmatch(r"\[?(?:\s*-?\d{1,20}\b\s*,?)*\]?", value.body):
        return value
    numbers = list(map(int, re.findall(r"-?\d+", value.body)))
    return numbers if value.body.startswith("[") else numbers * int(row[1])
