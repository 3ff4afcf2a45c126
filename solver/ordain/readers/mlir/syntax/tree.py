"""Operations, regions, attributes and types. An operation in custom form has the tree of its generic form."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar

from ordain.model.errors import InputError, Position

DYNAMIC = -(2**63)
"""In a list of sizes, stands for the next operand."""

_T = TypeVar("_T")


@dataclass(frozen=True)
class AffineOp:
    """One of `+ - * floordiv ceildiv mod`."""

    op: str
    left: AffineExpr
    right: AffineExpr


@dataclass(frozen=True)
class AffineInput:
    """The dimensions are numbered first, and then the symbols."""

    number: int


AffineExpr: TypeAlias = int | AffineInput | AffineOp


@dataclass(frozen=True)
class AffineMap:
    inputs: int
    results: tuple[AffineExpr, ...]


@dataclass(frozen=True)
class IntegerSet:
    """The points where each result of the map is zero, or else at least zero."""

    map: AffineMap
    equalities: tuple[bool, ...]


@dataclass(frozen=True)
class Strided:
    strides: tuple[int | None, ...]
    offset: int | None


@dataclass(frozen=True)
class MemRefType:
    shape: tuple[int | None, ...]
    element: Type
    layout: AffineMap | Strided | None = None
    rest: tuple[Attribute, ...] = ()
    """The memory space, and a layout of another kind."""

    def __str__(self) -> str:
        extents = "".join(f"{'?' if n is None else n}x" for n in self.shape)
        return f"memref<{extents}{self.element}{', ...' * bool(self.layout or self.rest)}>"


@dataclass(frozen=True)
class FunctionType:
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]

    def __str__(self) -> str:
        return "({}) -> ({})".format(*(", ".join(map(str, side)) for side in (self.inputs, self.results)))


Type: TypeAlias = str | MemRefType | FunctionType
"""Any other type is its text. That is empty for a result of an operation whose custom form is not known."""


class Real(NamedTuple):
    value: float


class Symbol(NamedTuple):
    name: str


class Verbatim(NamedTuple):
    """An attribute such as `dense<[1, 2]>` or `#arith.fastmath<fast>`: its name, and the text in brackets."""

    name: str
    body: str


Attribute: TypeAlias = Any
"""A bool (True for a unit), an untyped int, a str, list or dict, one of the classes above, or a type."""


@dataclass(eq=False)
class Value:
    name: str
    type: Type = ""
    definition: Operation | None = field(default=None, repr=False)
    """None for a block's argument."""


@dataclass(eq=False)
class Block:
    arguments: list[Value]
    operations: list[Operation]
    label: str = ""


@dataclass(eq=False)
class Operation:
    name: str
    position: Position
    """Where its text starts."""
    operands: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    attributes: dict[str, Attribute] = field(default_factory=dict)
    """Its properties too."""
    regions: list[list[Block]] = field(default_factory=list)
    successors: list[str] = field(default_factory=list)
    location: Position | None = None
    """The first place that its `loc(...)` names."""
    understood: bool = True
    """False for a custom form that is not known. Only the name and the results' names are then filled in."""

    def walk(self) -> Iterator[Operation]:
        yield self
        for block in (block for region in self.regions for block in region):
            for operation in block.operations:
                yield from operation.walk()

    def expect(self, holds: object, need: str) -> None:
        if not holds:
            raise InputError(f"{self.name} needs {need}", self.position)

    def attribute(self, name: str, kind: type[_T]) -> _T:
        self.expect(isinstance(self.attributes.get(name), kind), f"a valid attribute {name}")
        return self.attributes[name]

    def integers(self, name: str) -> list[int]:
        numbers = self.attribute(name, list)
        self.expect(all(isinstance(n, int) for n in numbers), f"integers in {name}")
        return numbers

    def segments(self, count: int) -> list[list[Value]]:
        """The operands, in their groups."""
        sizes, rest = self.integers("operandSegmentSizes"), iter(self.operands)
        fits = len(sizes) == count and min(sizes) >= 0 and sum(sizes) == len(self.operands)
        self.expect(fits, f"{count} operandSegmentSizes that add up to its operands")
        return [[next(rest) for _ in range(size)] for size in sizes]
