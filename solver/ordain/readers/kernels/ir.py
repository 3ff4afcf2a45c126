"""Triton's IR as a tree of operations, each at the line of Python that it came from."""

from __future__ import annotations

import re

from ordain.model.errors import InputError, Position
from ordain.readers.mlir.syntax.forms import FORMS
from ordain.readers.mlir.syntax.operations import Parser
from ordain.readers.mlir.syntax.scanner import STRING, SUFFIX
from ordain.readers.mlir.syntax.tree import Block, Operation, Type, Value

_LIBRARY = re.compile(r"[/\\](triton[/\\](experimental[/\\]gluon[/\\])?language[/\\]|triton_helpers\.py$)")
_FRAME = re.compile(rf"{STRING}(?::\d+:\d+)?|#{SUFFIX}")
_TENSOR = re.compile(r"tensor<((?:\d{1,9}x)*)(!tt\.ptr<[^>]*>|[^,>]*)")


class _Parser(Parser):
    def _place(self, text: str) -> Position | None:
        """The innermost call that is the user's: `tl.cdiv` is inlined from a file of Triton's."""
        places = map(super()._place, _FRAME.findall(text))
        return next((place for place in places if place and not _LIBRARY.search(place.file)), None)


def parse(text: str, file: str) -> Operation:
    return _Parser(text, file, FORMS).module()


def place(op: Operation) -> Position:
    """An operation's line of Python, or else its line in the IR."""
    return op.location or op.position


def entry(module: Operation) -> Operation:
    """The kernel itself, as against the functions that it calls."""
    functions = [op for op in module.walk() if op.name == "tt.func"]
    public = [op for op in functions if op.attributes.get("sym_visibility", "public") == "public"]
    if len(public) != 1:
        raise InputError(f"a kernel's IR has one public tt.func, not {len(public)}", module.position)
    return public[0]


def shape_of(type: Type) -> tuple[int, ...]:
    """The extents of a tensor; none for a scalar."""
    return tuple(map(int, found[1].split("x")[:-1])) if (found := _TENSOR.match(str(type))) else ()


def element_of(type: Type) -> str:
    """The type of a tensor's elements, or a scalar's own."""
    return found[2] if (found := _TENSOR.match(str(type))) else str(type)


def functions(module: Operation) -> dict[str, Operation]:
    return {op.attribute("sym_name", str): op for op in module.walk() if op.name == "tt.func"}


def jumps(op: Operation) -> list[tuple[str, list[Value]]]:
    """The blocks that a branch may go to, each with its arguments."""
    return list(zip(op.successors, op.segments(3)[1:] if op.name == "cf.cond_br" else [op.operands]))


def partitions(op: Operation) -> list[tuple[list[Block], list[Value], list[Value]]]:
    """The workers of a `warp_specialize`, each with its arguments and the values that they capture."""
    holders = op.regions[1][0].operations if op.name == "ttg.warp_specialize" else []
    return [
        (part, part[0].arguments, each.operands or op.operands) for each in holders for part in each.regions
    ]
