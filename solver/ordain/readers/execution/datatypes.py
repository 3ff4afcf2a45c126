"""C's types, as far as they decide which cell is meant and how integers behave. Sizes are LP64's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ordain.model import terms
from ordain.model.terms import Term


@dataclass(frozen=True)
class Integer:
    bits: int = 32
    signed: bool = True

    @property
    def least(self) -> int:
        return -(2 ** (self.bits - 1)) if self.signed else 0


@dataclass(frozen=True)
class Plain:
    """A type whose values are not followed: floating point, void, a function, or one that is not known."""

    name: str


@dataclass(frozen=True)
class PointerTo:
    target: Type


@dataclass(frozen=True)
class ArrayOf:
    target: Type
    extent: Term | None


@dataclass(unsafe_hash=True)
class Record:
    """A struct or union, told by its tag. The rest is filled in where it is defined."""

    tag: str
    union: bool = field(default=False, compare=False)
    fields: dict[str, Type] = field(default_factory=dict, compare=False, repr=False)


Type = Integer | Plain | PointerTo | ArrayOf | Record

INT, LONG, SIZE, BOOL = Integer(), Integer(64), Integer(64, False), Integer(1, False)
DOUBLE, VOID, FUNCTION, UNKNOWN = Plain("double"), Plain("void"), Plain("function"), Plain("unknown")


ATOMIC, STRING = Plain("_Atomic"), Plain("string")


def named(words: Sequence[str]) -> Type:
    """The type that keywords such as `unsigned long` spell."""
    if {"float", "double", "void", "_Complex"} & set(words):
        return Plain(" ".join(sorted(words)))
    if "_Bool" in words:
        return BOOL
    bits = 8 if "char" in words else 16 if "short" in words else 64 if "long" in words else 32
    return Integer(128 if "__int128" in words else bits, "unsigned" not in words)


def common(a: Integer, b: Integer = INT) -> Integer:
    """The type in which C does arithmetic on two integers."""
    a, b = (INT if t.bits < 32 else t for t in (a, b))
    return max(a, b, key=lambda t: (t.bits, not t.signed))


def split(whole: Type) -> tuple[tuple[Term | None, ...], Type]:
    """The extents of an array, outermost first, and the type of its cells."""
    extents = []
    while isinstance(whole, ArrayOf):
        extents.append(whole.extent)
        whole = whole.target
    return tuple(extents), whole


def spelling(type: Type) -> str:
    if isinstance(type, Integer):
        return f"{'' if type.signed else 'u'}int{type.bits}_t"
    return type.name if isinstance(type, Plain) else "struct" if isinstance(type, Record) else "pointer"


def layout(type: Type) -> str:
    """A type in full, with its extents and members. What a pointer points to is left out."""
    match type:
        case ArrayOf(target, extent):
            return f"{layout(target)}[{'' if extent is None else terms.show(extent)}]"
        case Record(fields=fields):
            return f"{{{', '.join(f'{name}: {layout(member)}' for name, member in fields.items())}}}"
    return spelling(type)


def size_of(whole: Type) -> Term | None:
    match whole:
        case Integer(bits):
            return max(1, bits // 8)
        case Plain("float" | "double" as name):
            return 4 if name == "float" else 8
        case PointerTo():
            return 8
        case ArrayOf(target, extent) if extent is not None and (size := size_of(target)) is not None:
            return terms.mul(extent, size)
    return None


def interchangeable(a: Type, b: Type) -> bool:
    """Whether a subscript counts the same cells in either type."""
    if isinstance(a, PointerTo) != isinstance(b, PointerTo):
        return False  # an address that passes through a number is lost
    return a == b or (size_of(a) is not None and size_of(a) == size_of(b))
