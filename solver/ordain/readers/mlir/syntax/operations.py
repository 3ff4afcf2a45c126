"""Operations in generic form, regions, and the names of values."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence

from ordain.model.errors import InputError, Position
from ordain.readers.mlir.syntax.attributes import Attributes
from ordain.readers.mlir.syntax.scanner import STRING, SUFFIX, WORD
from ordain.readers.mlir.syntax.tree import Block, FunctionType, Operation, Type, Value, Verbatim

Form = Callable[["Parser", Operation], Sequence[Type]]
"""Reads the rest of an operation in custom form, and gives the types of its results."""

_VALUE = rf"%{SUFFIX}"
_RESULTS = rf"{_VALUE}(?::\d+)?(?:\s*,\s*{_VALUE}(?::\d+)?)*\s*=(?!=)"
_NEXT_OPERATION = rf"{_RESULTS}|{STRING}\s*\(|\w+\.\w|(?:return|call|module)\b|\^|[#!]{SUFFIX}\s*=|\{{-#"
_PLACE = re.compile(rf"({STRING}):(\d{{1,9}}):(\d{{1,9}})|{STRING}|(#{SUFFIX})")
_RESOURCE = re.compile(rf'({STRING}|(?<![\w$.-])[\w$.-]+)\s*:\s*"(0x\w*)"')
_SHORT_NAMES = {"module": "builtin", "unrealized_conversion_cast": "builtin"}


class Parser(Attributes):
    def __init__(self, text: str, file: str, forms: Mapping[str, Form]) -> None:
        super().__init__(text, file)
        self._forms = forms
        self.named_results = 0
        """How many the operation that was last begun has."""
        self._scope: ChainMap[str, Value] = ChainMap()
        self._undefined: dict[str, tuple[Value, Position]] = {}
        self._locations: list[tuple[Operation, str]] = []
        self._places: dict[str, Position | None] = {}

    def module(self) -> Operation:
        """The whole file, as a module around its operations."""
        operations, resources = [], dict[str, str]()
        while not self.done:
            if name := self.match(rf"[#!]{SUFFIX}"):
                if name in self.aliases:
                    raise InputError(f"{name} is defined twice", self.position)
                self.expect("=")
                self.aliases[name] = value = self.type() if name[0] == "!" else self.attribute()
                if isinstance(value, Verbatim) and value.name == "loc":
                    self._places[name] = self._place(value.body)
            elif self.sees(r"\{-#"):
                resources |= {key.strip('"'): blob for key, blob in _RESOURCE.findall(self.balanced())}
            else:
                operations.append(self.operation())
        for name, (_, position) in self._undefined.items():
            raise InputError(f"{name} is not defined", position)
        for operation, text in self._locations:  # their aliases come last in a file
            operation.location = self._place(text)
        module = Operation("builtin.module", Position(self.file, 1, 1), regions=[[Block([], operations)]])
        module.attributes["resources"] = resources
        return module

    def _place(self, text: str) -> Position | None:
        for file, line, column, alias in _PLACE.findall(text):
            if place := Position(file[1:-1], int(line), int(column)) if file else self._places.get(alias):
                return place
        return None

    def location(self) -> str:
        return self.balanced() if self.match(r"loc(?=\s*\()") else ""

    def operation(self) -> Operation:
        position, names = self.position, []
        if self.sees("%"):
            names = self.separated(lambda: (self.name(), self.integer(r"\d{1,4}") if self.take(":") else 1))
            self.expect("=")
        self.named_results = count = sum(number for _, number in names)
        if self.sees('"'):
            operation = Operation(self.string(), position)
            types = self._generic(operation)
        else:
            name = self.need(
                rf"(?=\w+\.|(?:return|call\w*|constant|{'|'.join(_SHORT_NAMES)})\b){WORD}", "an operation"
            )
            operation = Operation(
                name if "." in name else f"{_SHORT_NAMES.get(name, 'func')}.{name}", position
            )
            form = self._forms.get(operation.name)
            types = form(self, operation) if form else self._skip(operation, count)
        if names and count != len(types):
            raise InputError(f"{operation.name} has {len(types)} results, not {count}", position)
        labels = [name + f"#{k}" * bool(k) for name, number in names for k in range(number)]
        for k, type in enumerate(types):
            operation.results.append(self._define(labels[k], type, position) if names else Value("%", type))
            operation.results[-1].definition = operation
        if text := self.location():
            self._locations.append((operation, text))
        return operation

    def _generic(self, operation: Operation) -> Sequence[Type]:
        operation.operands = self.bracketed("(", self.operand)
        if self.sees(r"\["):
            operation.successors = self.bracketed("[", lambda: self.need(rf"\^{SUFFIX}", "a block's name"))
        if self.take("<"):
            operation.attributes = self.dictionary()
            self.expect(">")
        if self.sees(r"\("):
            operation.regions = self.bracketed("(", self.region)
        operation.attributes |= self.dictionary()
        return self.signature(operation)

    def signature(self, operation: Operation) -> Sequence[Type]:
        """Reads `: (inputs) -> results`."""
        self.expect(":")
        if not self.sees(r"\("):
            self.fail("a function type")
        type = self.type()
        assert isinstance(type, FunctionType)
        self.typed(operation, operation.operands, type.inputs)
        return type.results

    def _skip(self, operation: Operation, count: int) -> Sequence[Type]:
        """Passes over a custom form that is not known: up to a line that starts like an operation."""
        operation.understood = False
        while not (self.done or self.sees(r"\}") or (self.starts_line and self.sees(_NEXT_OPERATION))):
            self.balanced()
        return [""] * count

    def typed(self, operation: Operation, values: Sequence[Value], types: Sequence[Type]) -> None:
        operation.expect(len(values) == len(types), "one type for each operand")
        for value, type in zip(values, types):
            if value.type not in ("", type):
                raise InputError(f"{value.name} has type {value.type}, not {type}", operation.position)

    def name(self) -> str:
        return self.need(_VALUE, "a name such as %x")

    def operand(self) -> Value:
        position = self.position
        name = self.need(rf"{_VALUE}(?:#\d+)?", "a value such as %x").removesuffix("#0")
        return self._scope.get(name) or self._undefined.setdefault(name, (Value(name), position))[0]

    def _define(self, name: str, type: Type, position: Position) -> Value:
        if name in self._scope:
            raise InputError(f"{name} is defined twice", position)
        self._scope[name] = value = self._undefined.pop(name)[0] if name in self._undefined else Value(name)
        value.type = type
        return value

    def argument(self) -> tuple[str, Type]:
        name = self.name()
        self.expect(":")
        type = self.type()
        self.dictionary()
        self.location()
        return name, type

    def region(self, arguments: Sequence[tuple[str, Type]] = (), terminator: str = "") -> list[Block]:
        """A custom form names the first block's arguments ahead of it, and may leave out its terminator."""
        position = self.position
        self.expect("{")
        self._scope = self._scope.new_child()
        blocks = []
        with self.nested():
            if arguments or terminator or not self.sees(r"[\^}]"):
                blocks.append(self._block(arguments))
            while label := self.match(rf"\^{SUFFIX}"):
                named = self.bracketed("(", self.argument) if self.sees(r"\(") else []
                self.expect(":")
                blocks.append(self._block(named, label))
        self.expect("}")
        self._scope = self._scope.parents
        if terminator and [last.name for last in blocks[0].operations[-1:]] != [terminator]:
            blocks[0].operations.append(Operation(terminator, position))
        return blocks

    def _block(self, arguments: Sequence[tuple[str, Type]], label: str = "") -> Block:
        block = Block([self._define(name, type, self.position) for name, type in arguments], [], label)
        while not (self.done or self.sees(r"[\^}]")):
            block.operations.append(self.operation())
        return block
