"""The lines of a MIGraphX printout: `NAME = OP[ATTRIBUTES](ARGUMENTS), [MODULES] -> SHAPE`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ordain.model.errors import InputError, Position

_NUMBER = r"-?[0-9]{1,20}"
_LIST = rf"\{{((?:{_NUMBER}(?:, ?{_NUMBER})*)?)\}}"
_TENSOR = re.compile(rf"(\w+)_type, ?{_LIST}, ?{_LIST}")
_SHAPE = re.compile(r"\[.*\]|(dynamic, ?)?\w+, ?\{(?(1)|.*\}, ?\{)")
_DRIVER = re.compile(r"(Running )?\[ MIGraphX |Reading: |Compiling \.\.\.|Allocating params|Compilation time")
_BYTES = {"bool": 1, "half": 2, "bf16": 2, "float": 4, "double": 8}
_BYTES |= {f"{sign}int{8 * size}": size for sign in ("", "u") for size in (1, 2, 4, 8)}


class Tensor(NamedTuple):
    item: int
    """Bytes in one element."""
    lens: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def bytes(self) -> int:
        """From its first element to the end of its last."""
        last = sum((extent - 1) * stride for extent, stride in zip(self.lens, self.strides))
        return self.item * (last + 1) if all(self.lens) else 0


class Instruction(NamedTuple):
    line: int
    module: int
    name: str
    op: str
    attributes: str
    args: tuple[str, ...]
    calls: bool
    """Whether it runs other modules."""
    tensor: Tensor | None
    """None for a tuple, a dynamic shape, or an element type that is not known here."""
    elsewhere: bool = False
    """Whether it is for another target than the first."""

    def attribute(self, key: str) -> str | None:
        found = re.search(rf"(?:^|,) ?{key}=([^,]*)", self.attributes)
        return found[1].strip() if found else None

    def number(self, key: str, default: int | None = None) -> int:
        found = self.attribute(key)
        if found and re.fullmatch(_NUMBER, found):
            return int(found)
        if found is not None or default is None:
            raise InputError(f"{self.op} needs an integer {key}, as in {self.op}[{key}=0]")
        return default

    def numbers(self, key: str) -> tuple[int, ...] | None:
        found = re.search(rf"(?:^|,) ?{key}={_LIST}", self.attributes)
        return _integers(found[1]) if found else None


def instructions(lines: Iterable[bytes], file: str) -> Iterator[Instruction]:
    module = 0
    for number, data in enumerate(lines, 1):
        try:
            text = data.decode().strip()
            if re.fullmatch(r'module: ".*"', text):
                module += 1
            elif text and not (_DRIVER.match(text) and " = " not in text):
                yield _instruction(text, number, module)
        except UnicodeError:
            raise InputError("this is not UTF-8 text; save it as UTF-8", Position(file, number)) from None
        except InputError as error:
            raise InputError(error.message, Position(file, number)) from None


def _instruction(text: str, line: int, module: int) -> Instruction:
    name, equals, rest = text.partition(" = ")
    if equals and rest.startswith("@comment"):  # its text is free, and may hold any bracket
        rest = "@comment" + "".join(rest.rpartition(" -> ")[1:])
    head = re.match(r"@param:.+?(?= -> )|[^\s\[({,]+", rest)
    if not equals or not head:
        raise InputError("this is not an instruction of the form NAME = OPERATOR(ARGUMENTS) -> SHAPE")
    op, rest = head[0], rest[head.end() :]
    attributes, rest = _group(rest, "[]")
    _, rest = _group(rest, "{}")
    args, rest = _group(rest, "()")
    if calls := rest.startswith(", ["):
        _, rest = _group(rest[2:], "[]")
    shape = rest.partition(" # ")[0].removeprefix(" -> ")
    whole = rest.startswith(" -> ") and _SHAPE.match(shape) and shape.count("{") == shape.count("}")
    if not whole and not (op == "@return" and args):
        raise InputError("this instruction is cut off: it does not end with -> and a whole shape")
    if re.search(r"@[0-9]+ = ", rest):
        raise InputError("this line holds two instructions")
    names = tuple(arg.strip() for arg in args.split(",")) if args else ()
    return Instruction(
        line, module, name, op, attributes, names, calls, _tensor(shape), "target_id=" in shape
    )


def _group(text: str, brackets: str) -> tuple[str, str]:
    """What is inside the bracket that a text starts with, if it does, and what follows."""
    if not text.startswith(brackets[0]):
        return "", text
    depth = 0
    for found in re.finditer(f"[{re.escape(brackets)}]", text):
        if not (depth := depth + (1 if found[0] == brackets[0] else -1)):
            return text[1 : found.start()], text[found.end() :]
    raise InputError(f"this instruction is cut off: its {brackets[0]!r} is never closed")


def _tensor(shape: str) -> Tensor | None:
    if not (found := _TENSOR.match(shape)):
        return None
    item = 1 if found[1].startswith("fp8") else _BYTES.get(found[1])
    lens, strides = _integers(found[2]), _integers(found[3])
    return (
        Tensor(item, lens, strides)
        if item and len(lens) == len(strides) and min((0, *lens, *strides)) == 0
        else None
    )


def _integers(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(","))) if text else ()
