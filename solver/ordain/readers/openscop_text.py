"""The lines, matrices and tagged extensions that an OpenScop file is made of."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import islpy as isl

from ordain.model.errors import InputError, Position
from ordain.model.files import MAX_RANK
from ordain.readers.scop import parameter_space

MAX_PARAMETERS = 256
_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")


class Matrix(NamedTuple):
    """One convex relation. A row is: 0 for `= 0` or 1 for `>= 0`, outputs, inputs, locals, parameters, 1."""

    kind: str
    outputs: int
    inputs: int
    locals: int
    params: int
    rows: tuple[tuple[int, ...], ...]
    position: Position


class Cursor:
    """Reads the lines of a text that hold more than a comment."""

    def __init__(self, text: str, file: str, start: int = 1) -> None:
        self.file = file
        self._lines = text.split("\n")
        self._start, self._next = start, 0

    @property
    def position(self) -> Position:
        """That of the line last read."""
        return Position(self.file, self._start + max(self._next - 1, 0))

    def _peek(self) -> tuple[int, list[str]]:
        for k in range(self._next, len(self._lines)):
            if words := self._lines[k].partition("#")[0].split():
                return k + 1, words
        return len(self._lines), []

    def words(self, what: str) -> list[str]:
        self._next, words = self._peek()
        if not words:
            raise InputError(f"expected {what}, but there is no more", self.position)
        return words

    def rest(self) -> list[str]:
        found = []
        while self._peek()[1]:
            found += self.words("a line")
        return found

    def is_done(self) -> bool:
        return not self._peek()[1]

    def finish(self, what: str) -> None:
        if not self.is_done():
            self.words(what)
            raise InputError(f"there is more here than the number of {what} says", self.position)

    def accept(self, tag: str) -> bool:
        return self._peek()[1] == [tag] and bool(self.words(tag))

    def seek(self, tag: str) -> bool:
        """Moves past the next line that is this tag. The format ignores whatever stands outside its tags."""
        while self._peek()[1]:
            if (words := self.words(tag)) == [tag]:
                return True
            if words[0].startswith(tag) or words[0] == tag.replace("<", "</"):
                raise InputError(f"a region starts with {tag} on a line of its own", self.position)
        return False

    def integers(self, what: str) -> list[int]:
        words = self.words(what)
        if not all(map(_INTEGER.fullmatch, words)):
            raise InputError(f"expected {what}, not {' '.join(words)[:60]!r}", self.position)
        return [int(word) for word in words]

    def count(self, what: str, alone: bool = True) -> int:
        words = self.words(what)
        if not re.fullmatch(r"[0-9]{1,9}", words[0]) or (alone and len(words) > 1):
            raise InputError(f"expected {what}, not {' '.join(words)[:60]!r}", self.position)
        return int(words[0])

    def extension(self) -> tuple[str, Cursor]:
        """The name and content of `<name> ... </name>`."""
        words = self.words("an extension or </OpenScop>")
        if not (found := re.match(r"<(\w+)>", words[0])):
            raise InputError(f"expected an extension such as <body>, not {words[0][:60]!r}", self.position)
        opening, closing, first = self.position, f"</{found[1]}>", self._next - 1
        for last in range(first, len(self._lines)):
            if closing in self._lines[last]:
                inside = "\n".join(self._lines[first : last + 1]).partition(found[0])[2].partition(closing)[0]
                self._next = last + 1
                if self._lines[last].partition(closing)[2].partition("#")[0].strip():
                    raise InputError(f"{closing} must end its line", self.position)
                return found[1], Cursor(inside, self.file, opening.line)
        raise InputError(f"{found[0]} is never closed", opening)

    def relation(self, kinds: Sequence[str]) -> list[Matrix]:
        """A relation's kind and then its matrices, with their number first where there are several."""
        words = self.words(" or ".join(kinds))
        if len(words) > 1 or words[0] not in kinds:
            raise InputError(f"expected {' or '.join(kinds)}, not {' '.join(words)[:60]!r}", self.position)
        parts = self.count("the number of parts of a union") if len(self._peek()[1]) == 1 else 1
        if not parts:
            raise InputError("a union needs at least one part", self.position)
        return [self._matrix(words[0]) for _ in range(parts)]

    def _matrix(self, kind: str) -> Matrix:
        what = "six counts: rows, columns, outputs, inputs, locals and parameters"
        header, position = self.integers(what), self.position
        if len(header) != 6 or min(header) < 0 or header[1] != sum(header[2:]) + 2:
            raise InputError(f"expected {what}; columns are two more than the last four together", position)
        if max(header[2:5]) > MAX_RANK or header[5] > MAX_PARAMETERS:
            raise InputError(
                f"the limits are {MAX_RANK} dimensions and {MAX_PARAMETERS} parameters", position
            )
        rows = []
        for _ in range(header[0]):
            row = self.integers("a row of integers")
            if len(row) != header[1] or row[0] not in (0, 1):
                raise InputError(f"a row here has {header[1]} integers, the first 0 or 1", self.position)
            rows.append(tuple(row))
        return Matrix(kind, header[2], header[3], header[4], header[5], tuple(rows), position)


def relation_of(union: Sequence[Matrix], params: Sequence[str]) -> Any:
    """The isl map of a union. Parts with fewer outputs are padded with zeros, as only times may differ so."""
    outputs = max(matrix.outputs for matrix in union)
    for matrix in union:
        if matrix.params != len(params):
            raise InputError(
                f"the context has {len(params)} parameters, not {matrix.params}", matrix.position
            )
        if matrix.inputs != union[0].inputs or (matrix.outputs != outputs and matrix.kind != "SCATTERING"):
            raise InputError("the parts of this union differ in their dimensions", matrix.position)
    return reduce(isl.Map.union, (_convex(matrix, params, outputs) for matrix in union))


def _convex(matrix: Matrix, params: Sequence[str], outputs: int) -> Any:
    kinds = isl.dim_type
    space = parameter_space(params).set_from_params().map_from_set()
    space = space.add_dims(kinds.in_, matrix.inputs).add_dims(kinds.out, outputs + matrix.locals)
    columns = [
        *((kinds.out, k) for k in range(matrix.outputs)),
        *((kinds.in_, k) for k in range(matrix.inputs)),
        *((kinds.out, outputs + k) for k in range(matrix.locals)),
        *((kinds.param, k) for k in range(matrix.params)),
    ]
    result, local = isl.Map.universe(space), isl.LocalSpace.from_space(space)
    for inequality, *weights, constant in matrix.rows:
        start = isl.Constraint.alloc_inequality if inequality else isl.Constraint.alloc_equality
        constraint = start(local).set_constant_val(isl.Val(str(constant)))
        for column, weight in zip(columns, weights):
            if weight:
                constraint = constraint.set_coefficient_val(*column, isl.Val(str(weight)))
        result = result.add_constraint(constraint)
    for k in range(matrix.outputs, outputs):
        result = result.fix_val(kinds.out, k, 0)
    return result.project_out(kinds.out, outputs, matrix.locals)
