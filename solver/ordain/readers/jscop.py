"""JSCoP, the JSON in which Polly exports and imports a static control part."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from typing import Any, Literal

import islpy as isl
import msgspec

from ordain.model.errors import InputError, Position
from ordain.model.files import MAX_RANK, PathLike, read_text
from ordain.model.isl_terms import parse_isl
from ordain.model.program import Program
from ordain.readers.schedule import maps_of, nameless, united
from ordain.readers.scop import Scop, ScopStatement, Touch, parameter_space, program_of

_PARAM, _IN, _OUT, _SET = isl.dim_type.param, isl.dim_type.in_, isl.dim_type.out, isl.dim_type.set


class _Access(msgspec.Struct):
    kind: Literal["read", "write"]
    relation: str


class _Statement(msgspec.Struct):
    name: str
    domain: str
    schedule: str
    accesses: list[_Access]


class _Array(msgspec.Struct):
    name: str
    sizes: list[str | int] = []
    type: str = ""
    allocation: str = ""


class _File(msgspec.Struct):
    context: str
    statements: list[_Statement]
    name: str = ""
    location: str = ""
    arrays: list[_Array] = []


def read_jscop(path: PathLike) -> Program:
    return program_of(parse_jscop(path))


def parse_jscop(path: PathLike, original: Scop | None = None) -> Scop:
    """A file's content. Given the `original`, it must fit that as Polly requires of a file to import."""
    file, text = os.fspath(path), read_text(path)
    content, document = _decode(text, file)
    context = _set(content.context, "the context", Position(file, _line(text, "context", content.context)))
    if not context.is_params() or context.is_empty():
        message = "the context must be a set of parameter values with a member, like '[n] -> { : n > 0 }'"
        raise InputError(message, Position(file, _line(text, "context", content.context)))
    params = tuple(context.get_var_names(_PARAM))
    statements: dict[str, ScopStatement] = {}
    for given in content.statements:
        position = Position(file, _line(text, "name", given.name))
        if given.name in statements:
            raise InputError(f"two statements are named {given.name!r}", position)
        statements[given.name] = _statement(given, params, position)
    shapes = {array.name: tuple(map(_extent, array.sizes)) for array in content.arrays}
    layouts = {array.name: (array.type, *map(str, array.sizes[1:])) for array in content.arrays}
    if len(shapes) < len(content.arrays):
        raise InputError("two arrays have the same name", Position(file, _line(text, "arrays")))
    gaps = tuple(
        f"line {_line(text, key)}: the key {key!r:.80} in {file} is not modelled"
        for key in dict.fromkeys(_unread(content, document))
    )
    scop = Scop(content.name, file, params, context, tuple(statements.values()), shapes, layouts, gaps=gaps)
    _check_ranks(scop)
    if original:
        _check_fit(scop, original)
    return scop


def _decode(text: str, file: str) -> tuple[_File, Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(result := dict(pairs)) < len(pairs):
            raise InputError("an object has the same key twice", Position(file))
        return result

    try:
        document = json.loads(text, object_pairs_hook=unique)
        return msgspec.convert(document, _File), document
    except json.JSONDecodeError as error:
        raise InputError(
            f"this is not JSON: {error.msg}", Position(file, error.lineno, error.colno)
        ) from None
    except RecursionError:
        raise InputError("this JSON nests too deeply", Position(file)) from None
    except InputError:
        raise
    except (msgspec.ValidationError, ValueError) as error:
        raise InputError(f"this is not JSCoP: {error}", Position(file)) from None


def _unread(content: Any, document: Any) -> Iterator[str]:
    """The keys of a document that its decoding has no field for."""
    if isinstance(content, list):
        for pair in zip(content, document):
            yield from _unread(*pair)
    elif isinstance(content, msgspec.Struct):
        for key, value in document.items():
            yield from _unread(getattr(content, key), value) if key in content.__struct_fields__ else [key]


def _line(text: str, key: str, value: str | None = None) -> int:
    after = "" if value is None else re.escape(json.dumps(value))
    found = re.search(rf'"{re.escape(key)}"\s*:\s*{after}', text)
    return text.count("\n", 0, found.start()) + 1 if found else 0


def _extent(size: str | int) -> int | None:
    return int(size) if re.fullmatch(r"[0-9]{1,20}", str(size)) else None


def _parsed(text: str, what: str, position: Position) -> Any:
    try:
        return parse_isl(text, position)
    except InputError as error:
        raise InputError(f"{what}: {error.message}", position) from None


def _set(text: str, what: str, position: Position) -> Any:
    _parsed(text, what, position)
    try:
        return isl.Set(text)
    except isl.Error:
        raise InputError(f"{what} must be one set, not {text[:200]}", position) from None


def _aligned(value: Any, params: tuple[str, ...], what: str, position: Position) -> Any:
    for name in value.get_var_names(_PARAM):
        if name not in params:
            raise InputError(f"{what} has a parameter {name!r} that the context does not", position)
    return value.align_params(parameter_space(params))


def _statement(given: _Statement, params: tuple[str, ...], position: Position) -> ScopStatement:
    what = f"the domain of {given.name}"
    domain = _aligned(_set(given.domain, what, position), params, what, position)
    if domain.is_params() or domain.is_wrapping() or domain.get_tuple_name() != given.name:
        raise InputError(f"{what} must be a set of points named {given.name}", position)
    rank = domain.dim(_SET)

    def relation(text: str, role: str) -> list[Any]:
        what = f"{role} of {given.name}"
        value = _parsed(text, what, position)
        if not isinstance(value, isl.UnionMap):
            raise InputError(f"{what} must be a relation, not a set", position)
        parts = maps_of(_aligned(value, params, what, position) if value.is_empty() else value)
        for part in parts:
            if part.get_tuple_name(_IN) != given.name or part.dim(_IN) != rank:
                raise InputError(f"{what} must start from {given.name} with {rank} coordinates", position)
            if max(rank, part.dim(_OUT)) > MAX_RANK:
                raise InputError(f"{what} has more than {MAX_RANK} coordinates", position)
        return [_aligned(part, params, what, position) for part in parts]

    touches, empty = [], []
    for access in given.accesses:
        if not (parts := relation(access.relation, "an access")):
            empty.append(access.kind)
        if len(parts) > 1 or any(not part.get_tuple_name(_OUT) or part.range_is_wrapping() for part in parts):
            raise InputError(f"an access of {given.name} must lead to one named array", position)
        touches += [Touch(access.kind, part.get_tuple_name(_OUT), nameless(part)) for part in parts]
    variables = tuple((domain.get_dim_name(_SET, k) or f"i{k}").replace("'", "_") for k in range(rank))
    domain = domain.reset_tuple_id()
    schedule = united(relation(given.schedule, "the schedule"), domain)
    return ScopStatement(
        given.name,
        position.line,
        variables,
        domain,
        schedule,
        tuple(touches),
        listed=len(given.accesses),
        empty=tuple(empty),
    )


def _check_ranks(scop: Scop) -> None:
    ranks: dict[str, int] = {}
    for statement in scop.statements:
        for touch in statement.touches:
            rank = touch.cells.dim(_OUT)
            if ranks.setdefault(touch.array, rank) != rank:
                message = f"{touch.array} has {rank} subscripts here, but {ranks[touch.array]} before"
                raise InputError(message, Position(scop.file, statement.line))


def _check_fit(scop: Scop, original: Scop) -> None:
    def refuse(what: str, found: int, wanted: int, line: int = 0) -> None:
        if found != wanted:
            message = f"the number of {what} is {found}, but {wanted} in {original.file}"
            raise InputError(message, Position(scop.file, line))

    refuse("parameters", len(scop.params), len(original.params))
    refuse("statements", len(scop.statements), len(original.statements))
    known = {*scop.shapes, *original.shapes, *(t.array for s in original.statements for t in s.touches)}
    listed = {statement.name: statement.listed for statement in original.statements}
    for statement in scop.statements:
        wanted = listed.get(statement.name, statement.listed)
        refuse(f"accesses of {statement.name}", statement.listed, wanted, statement.line)
        for touch in statement.touches:
            if touch.array not in known:
                message = f"the array {touch.array} is neither declared here nor in {original.file}"
                raise InputError(message, Position(scop.file, statement.line))
