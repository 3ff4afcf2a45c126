"""Evaluating expressions and resolving the types that they name."""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Protocol

from pycparser import c_ast

from ordain.model import terms
from ordain.model.errors import InputError
from ordain.model.terms import Term
from ordain.model.values import Literal, literal
from ordain.readers.c.directives import has_pragmas
from ordain.readers.c.parse import Node, Unit, assigns, is_volatile, names_in, show, walk
from ordain.readers.execution import trees
from ordain.readers.execution.arithmetic import Arithmetic
from ordain.readers.execution.datatypes import (
    ATOMIC,
    BOOL,
    DOUBLE,
    FUNCTION,
    INT,
    LONG,
    SIZE,
    STRING,
    UNKNOWN,
    VOID,
    ArrayOf,
    Integer,
    PointerTo,
    Record,
    Type,
    common,
    layout,
    named,
    size_of,
    spelling,
    split,
)
from ordain.readers.execution.machine import Machine
from ordain.readers.execution.memory import ANYWHERE, NULL, Storage, Value
from ordain.readers.execution.places import Places, form_of

_INTEGER = re.compile(r"(0x[0-9a-f]{1,16}|0b[01]{1,64}|0[0-7]{0,22}|[1-9]\d{0,19})([ul]*)")
_CHARACTER = re.compile(r"""'([ -\[\]-~]|\\([abfnrtv'"\\]|1?[0-7]{1,2}|x[0-7]?[0-9a-fA-F]))'""")
"""Those below 128, which are the same whether or not `char` is signed."""
_REAL_CONSTANTS = re.compile(r"M_[A-Z0-9_]+|(L?DBL|FLT)_[A-Z]+|HUGE_VALF?|INFINITY|NAN|I")
_KNOWN_REALS = {
    "M_PI": literal(math.pi, "f64"),
    "M_E": literal(math.e, "f64"),
    "INFINITY": literal(math.inf, "f32"),
    "HUGE_VAL": literal(math.inf, "f64"),
    "FLT_MAX": literal((2 - 2**-23) * 2.0**127, "f32"),
    "DBL_MAX": literal((2 - 2**-52) * 2.0**1023, "f64"),
}


class Callees(Protocol):
    def call(self, node: Node) -> Value: ...
    def not_followed(self, names: Iterable[str]) -> None: ...


@dataclass
class Expressions:
    unit: Unit
    run: Machine
    places: Places
    arithmetic: Arithmetic
    calls: Callees = field(init=False)

    def evaluate(self, node: Node) -> Value:
        match node:
            case c_ast.Constant():
                return self._constant(node)
            case c_ast.ID() if isinstance(meaning := self.lookup(node.name), Value):
                return meaning
            case c_ast.ID() | c_ast.ArrayRef() | c_ast.StructRef() | c_ast.UnaryOp(op="*"):
                return self.places.load(self.locate(node))
            case c_ast.UnaryOp():
                return self._unary(node)
            case c_ast.BinaryOp(op="&&" | "||"):
                return self._logical(node)
            case c_ast.BinaryOp():
                return self.arithmetic.binary(node.op, self.evaluate(node.left), self.evaluate(node.right))
            case c_ast.TernaryOp():
                test = self.evaluate(node.cond)
                sides = (lambda: self.evaluate(node.iftrue), lambda: self.evaluate(node.iffalse))
                a, b = self.run.branch(self.arithmetic.truth(test), *sides)
                if a and b:
                    return self.arithmetic.select(test, a, b)
                return self._as_if_beside(a or b or test, node.iffalse if a else node.iftrue)
            case c_ast.Assignment():
                place = self.locate(node.lvalue)
                if node.op == "=":
                    return self._effect(place, self.evaluate(node.rvalue))
                return self._effect(
                    place,
                    self.arithmetic.binary(node.op[:-1], self.places.load(place), self.evaluate(node.rvalue)),
                )
            case c_ast.Cast():
                if is_volatile(node.to_type, self.unit.volatile):
                    self._volatile(show(node.expr)[:40])
                return self._cast(self.evaluate(node.expr), self.resolve(node.to_type))
            case c_ast.FuncCall():
                return self.calls.call(node)
            case c_ast.ExprList():
                *effects, last = map(self.evaluate, node.exprs)
                whole = self.places.unknown(VOID, f"({', '.join(['{}'] * len(node.exprs))})", *effects, last)
                return last if last.address else replace(last, form=whole.form, operands=whole.operands)
        return self._unmodelled(node)

    def _as_if_beside(self, value: Value, other: Node) -> Value:
        """The side of `?:` that a constant picks, in the type that it shares with the other side."""
        if value.address:
            return value
        if assigns(other) or any(isinstance(part, c_ast.FuncCall | c_ast.Compound) for part in walk(other)):
            return self.places.unknown(UNKNOWN, "({} beside {})", value, Value(VOID, form=show(other)))
        with (
            self.run.changed(state=self.run.state.given(False), draft=None),
            self.places.changed(consulted=set(), in_memory=set()),
        ):
            beside = self.evaluate(other)
        tree = trees.cast(trees.tree_of(value), trees.common(*map(trees.tree_of, (value, beside))))
        return replace(self._widened(value, beside.type), tree=tree)

    def _widened(self, value: Value, type: Type) -> Value:
        if isinstance(value.type, Integer):
            type = common(value.type, type) if isinstance(type, Integer) else type
        if type == value.type or (isinstance(type, Integer) and not isinstance(value.type, Integer)):
            return value
        if not isinstance(value.type, Integer):
            return self.places.unknown(UNKNOWN, f"({{}} beside {spelling(type)})", value)
        return self._cast(value, type)

    def _cast(self, value: Value, type: Type) -> Value:
        """A conversion that shows in the value's form."""
        value = self.arithmetic.convert(value, type)
        exact = isinstance(type, Integer) and not terms.is_opaque(self.arithmetic.integer(value))
        return value if exact or value.address else replace(value, form=f"({spelling(type)}){value.form}")

    def _volatile(self, name: str) -> None:
        if self.run.region and self.run.region.scop:
            self.run.gap(f"the order of accesses to the volatile {name} is not modelled")
        self.run.assumptions.append(f"only this file's code is assumed to change the volatile {name}")

    def _unmodelled(self, node: Node) -> Value:
        """Anything else, such as a compound literal: it may write whatever it can name."""
        self.run.gap(f"`{show(node)[:40]}` is an expression of a kind that is not modelled")
        if has_pragmas(node):
            self.run.gaps.append(f"line {self.run.line}: a pragma inside an expression is not modelled")
        if not isinstance(node, c_ast.CompoundLiteral | c_ast.InitList):
            for storage in self.run.knowledge.storages.values():
                self.places.note_read(storage if storage.root.name in names_in(node) else None)
            self.run.clobber(self.run.knowledge.storages.values())
            self.run.mark("tangled", None)
            self.calls.not_followed(names_in(node))
        else:
            for part in (node.init if isinstance(node, c_ast.CompoundLiteral) else node).exprs:
                self.evaluate(part.expr if isinstance(part, c_ast.NamedInitializer) else part)
        return Value(UNKNOWN, address=ANYWHERE, form="?")

    def lookup(self, name: str) -> Storage | Value:
        """What a name means. One that is not declared is an integer from a header, and so a parameter."""
        meaning = self.run.scope.get(name)
        if isinstance(meaning, Storage | Value):
            return meaning
        if name in ("true", "false"):
            return self.arithmetic.number(int(name == "true"))
        if name == "NULL":
            return Value(PointerTo(VOID), address=NULL)
        if name == "errno":
            self.run.gap("errno is not modelled")
            return self.places.unknown(INT, name)
        if _REAL_CONSTANTS.fullmatch(name):
            return Value(DOUBLE, form=name, tree=_KNOWN_REALS.get(name))
        return self.run.storage(("global", name), name, INT, "global")

    def locate(self, node: Node) -> Value:
        """The place that an expression names."""
        name = node.field if isinstance(node, c_ast.StructRef) else node
        if isinstance(name, c_ast.ID) and name.name in self.unit.volatile:
            self._volatile(name.name)
        return replace(self._place(node), atomic=bool(self.run.atomic) and show(node) == self.run.atomic)

    def _place(self, node: Node) -> Value:
        match node:
            case c_ast.ID() if isinstance(meaning := self.lookup(node.name), Storage):
                return self.places.place_of(meaning)
            case c_ast.ArrayRef():
                return self.places.target(
                    self.arithmetic.binary("+", self.evaluate(node.name), self.evaluate(node.subscript))
                )
            case c_ast.UnaryOp(op="*"):
                return self.places.target(self.evaluate(node.expr))
            case c_ast.StructRef():
                whole = (
                    self.places.target(self.evaluate(node.name))
                    if node.type == "->"
                    else self.locate(node.name)
                )
                return self.places.member(whole, node.field.name)
        value = self.evaluate(node)
        return value if isinstance(value.type, Record) else Value(value.type, address=ANYWHERE)

    def assign(self, place: Value, value: Value) -> Value:
        rounded = place.type == BOOL or (
            isinstance(place.type, Integer) and not isinstance(value.type, Integer)
        )
        value = self.arithmetic.convert(value, place.type)
        self.places.store(place, value)
        whole = self.places.unknown(
            VOID, "({} = {})", Value(VOID, form=form_of(place), operands=place.operands), value
        )
        if isinstance(place.type, PointerTo):
            value = self.places.peek(place)
        return replace(value, form=whole.form, operands=whole.operands, fresh=False, rounded=rounded)

    def _effect(self, place: Value, value: Value) -> Value:
        """An assignment that may be a part of a larger expression."""
        assigned = self.assign(place, value)
        if self.run.draft and place.address and place.address.storage and not self.run.state.dead:
            self.run.draft.effects.append((place.address.storage, assigned))
        return assigned

    def _constant(self, node: Node) -> Value:
        text = node.value.lower()
        if found := _INTEGER.fullmatch(text):
            digits, suffix = found.groups()
            value = int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
            fills = value.bit_length() in ((64,) if "l" in suffix else (32, 64))
            unsigned = "u" in suffix or (digits[0] == "0" and fills)
            bits = 64 if "l" in suffix or value.bit_length() > (32 if unsigned else 31) else 32
            return self.arithmetic.number(value, Integer(bits, not unsigned))
        if node.type == "string":
            return Value(STRING, form=node.value)
        if "'" in text:
            if _CHARACTER.fullmatch(node.value):
                return self.arithmetic.number(ord(codecs.decode(node.value[1:-1], "unicode_escape")))
            return self.places.unknown(INT, "{}", Value(VOID, form=node.value))
        try:
            whole = float(text).is_integer() and float(text) < 2**53
        except ValueError:
            whole = False
        tree = trees.real(text)
        form = tree.text + "f" * (tree.type == "f32") if isinstance(tree, Literal) else text
        return Value(named(node.type.split()), int(float(text)) if whole else None, form=form, tree=tree)

    def _unary(self, node: Node) -> Value:
        op = node.op
        if op == "&":
            place = self.locate(node.expr)
            if place.address and place.address.storage:
                self.run.mark("exposed", place.address.storage.root)
            return replace(place, type=PointerTo(place.type))
        if op[-2:] in ("++", "--"):
            old = self.places.load(place := self.locate(node.expr))
            new = self._effect(place, self.arithmetic.binary(op[-1], old, self.arithmetic.number(1)))
            return replace(old, form=f"({new.form})'", operands=new.operands) if op[0] == "p" else new
        if op not in ("+", "-", "!", "~"):
            type = self._type_of(node.expr) if op == "sizeof" else UNKNOWN
            size, varies = size_of(type), not all(isinstance(n, int) for n in split(type)[0])
            if varies and not isinstance(node.expr, c_ast.Typename):
                self.locate(node.expr)  # an array of variable length is evaluated
            cell = split(type)[1]
            if size is None and (cell == UNKNOWN or isinstance(cell, Record)):
                self.run.not_comparable(f"the value of `{show(node)[:40]}`")
            form = f"{op}({layout(type)})" if size is None and type != UNKNOWN else show(node)
            return self.places.result(SIZE, size, "{}", Value(VOID, form=form))
        value = self.evaluate(node.expr)
        if op == "!":
            opposite = self.arithmetic.of_truth(terms.negate(self.arithmetic.truth(value)), "!{}", value)
            tree = trees.select(trees.condition(value), trees.FALSE, trees.TRUE)
            return replace(opposite, tree=trees.cast(tree, "i32"))
        if op == "-" and not isinstance(value.type, Integer):  # of zero, that is not `0 - x`
            negated = None if value.term is None else terms.sub(0, value.term)
            tree = trees.applied("neg", [trees.tree_of(value)], trees.tree_of(value).type)
            return self.places.result(value.type, negated, "(-{})", value, tree=tree)
        return (
            value
            if op == "+"
            else self.arithmetic.binary("-", self.arithmetic.number(0 if op == "-" else -1), value)
        )

    def _type_of(self, node: Node) -> Type:
        """The type of the operand of `sizeof`, which is not evaluated."""
        match node:
            case c_ast.Typename():
                return self.resolve(node)
            case c_ast.ID():
                return self.lookup(node.name).type
            case c_ast.ArrayRef(name=inner) | c_ast.UnaryOp(op="*", expr=inner):
                whole = self._type_of(inner)
                return whole.target if isinstance(whole, ArrayOf | PointerTo) else UNKNOWN
        return UNKNOWN

    def _logical(self, node: Node) -> Value:
        left, both = self.evaluate(node.left), node.op == "&&"
        first = self.arithmetic.truth(left)

        def second() -> Value:
            value = self.evaluate(node.right)
            return replace(value, truth=self.arithmetic.truth(value))

        right, _ = self.run.branch(first if both else terms.negate(first), second, lambda: left)
        truth = (terms.conj if both else terms.disj)(first, self.arithmetic.truth(right or left))
        rest = trees.condition(right or left)
        tree = trees.select(trees.condition(left), *((rest, trees.FALSE) if both else (trees.TRUE, rest)))
        result = self.arithmetic.of_truth(truth, f"({{}} {node.op} {{}})", left, right or left)
        return replace(result, tree=trees.cast(tree, "i32"))

    # Types

    def resolve(self, node: Node) -> Type:
        match node:
            case c_ast.TypeDecl() if "_Atomic" in node.quals:
                return ATOMIC
            case c_ast.Typename() | c_ast.TypeDecl():
                return self.resolve(node.type)
            case c_ast.IdentifierType(names=[name]) if name in self.run.scope:
                meaning = self.run.scope[name]
                return UNKNOWN if isinstance(meaning, Storage | Value) else meaning
            case c_ast.IdentifierType():
                return named(node.names)
            case c_ast.PtrDecl():
                return PointerTo(self.resolve(node.type))
            case c_ast.ArrayDecl():
                return ArrayOf(self.resolve(node.type), self._extent(node.dim))
            case c_ast.FuncDecl():
                return FUNCTION
            case c_ast.Struct() | c_ast.Union():
                return self._record(node)
            case c_ast.Enum():
                return self._enumeration(node)
        return UNKNOWN

    def _enumeration(self, node: Node) -> Type:
        """As in GCC and Clang, one with no negative member is unsigned, though its members are `int`."""
        if not node.values:
            known = self.run.scope.get(f"enum {node.name}")
            return known if isinstance(known, Integer) else UNKNOWN
        values: list[Term] = [-1]
        for member in node.values.enumerators:
            value = (
                self.arithmetic.integer(self.evaluate(member.value))
                if member.value
                else terms.add(values[-1], 1)
            )
            fits = not isinstance(value, int) or INT.least <= value < -INT.least
            self.run.scope[member.name] = (
                self.arithmetic.number(value) if fits else self.places.unknown(LONG, member.name)
            )
            values.append(value if fits else self.run.opaque(member.name))
        numbers = [value for value in values[1:] if isinstance(value, int)]
        type = Integer(32, min(numbers) < 0) if len(numbers) == len(values) - 1 else UNKNOWN
        self.run.scope[f"enum {node.name}"] = type
        return type

    def _extent(self, node: Node) -> Term | None:
        if node is None or (isinstance(node, c_ast.ID) and node.name == "*"):
            return None
        extent = self.arithmetic.integer(self.arithmetic.convert(self.evaluate(node), LONG))
        if terms.is_opaque(extent):
            return extent if self.run.region else self.run.variable("extent")
        if not isinstance(extent, int):
            self.run.require(terms.le(1, extent), "the length of this array may not be positive")
        elif extent < 0:
            raise InputError(f"an array cannot have {extent} members", self.unit.position(node))
        return extent

    def _record(self, node: Node) -> Record:
        tag = f"struct {node.name or id(node)}"
        known = self.run.scope.get(tag)
        if node.decls is None and isinstance(known, Record):
            return known
        members = [decl for decl in node.decls or () if isinstance(decl, c_ast.Decl)]
        # Neighbouring bit-fields are one memory location, as the members of a union are.
        overlap = isinstance(node, c_ast.Union) or any(decl.bitsize or not decl.name for decl in members)
        declared_only = isinstance(known, Record) and not known.fields
        record = self.run.scope[tag] = known if declared_only and isinstance(known, Record) else Record(tag)
        fields = {decl.name: self.resolve(decl.type) for decl in members}
        if any(_contains(type, record) for type in fields.values()):
            raise InputError(f"{tag} contains itself", self.unit.position(node))
        record.union = overlap
        record.fields.update(fields)
        return record


def _contains(type: Type, record: Record) -> bool:
    if isinstance(type, ArrayOf):
        return _contains(type.target, record)
    return type is record or (
        isinstance(type, Record) and any(_contains(t, record) for t in type.fields.values())
    )
