"""OpenScop, the constraint matrices that Clan, Clay, Candl and Pluto exchange."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import islpy as isl

from ordain.model.errors import InputError, Position, UndecidedError
from ordain.model.files import PathLike, read_text
from ordain.model.program import Program
from ordain.readers.openscop_text import Cursor, Matrix, relation_of
from ordain.readers.scop import Scop, ScopStatement, Touch, parameter_space, program_of

_OUT = isl.dim_type.out
_ACCESSES = ("READ", "WRITE", "MAY_WRITE")
_CONCURRENT = 1 | 2 | 4  # the parallel, MPI and vector bits of a loop's directive
# Extensions that are read, or that only describe what the relations say. Any other is not modelled.
_STATEMENT_EXTENSIONS = ("body", "extbody", "comment", "null")
_EXTENSIONS = (
    *("arrays", "scatnames", "loop", "comment", "coordinates", "dependence", "symbols", "strings", "null"),
    "clay",
)
_FOLDS = {"+": "+", "-": "+", "*": "*"}
_LOOSER = {"+": "<>&|^?,", "-": "<>&|^?,", "*": "<>&|^?,+-/%"}  # operators that would take in `x op ...`
_ASSIGNS = re.compile(r"(?<![=!<>])=(?!=)|<<=|>>=|\+\+|--")
_UPDATE = re.compile(
    r"(?P<cell>(?P<array>\w+)(?:\[[^=;]*\])?)(?:(?P<short>[-+*])=|=(?P=cell)(?P<long>[-+*]))(?P<value>[^=;]*);?"
)


@dataclass
class _Part:
    """One statement as it is written."""

    line: int
    relations: list[list[Matrix]]
    iterators: list[str] = field(default_factory=list)
    body: str = ""
    gaps: list[str] = field(default_factory=list)


def read_openscop(path: PathLike) -> Program:
    return program_of(parse_openscop(path))


def parse_openscop(path: PathLike, transformed: bool = False) -> Scop:
    """A `<clay>` script is a request to Clay, so a file that is said to be `transformed` may not have one."""
    file, text = os.fspath(path), read_text(path)
    cursor = Cursor(text, file)
    regions: list[Scop] = []
    while cursor.seek("<OpenScop>"):
        regions.append(_region(cursor, sum(len(region.statements) for region in regions), transformed))
    if not regions:
        raise InputError("this is not OpenScop: it has no <OpenScop> line", Position(file))
    return replace(regions[0] if len(regions) == 1 else _in_sequence(regions), source=text)


def _region(cursor: Cursor, earlier: int, transformed: bool) -> Scop:
    cursor.words("the language")
    context = cursor.relation(("CONTEXT",))
    count = context[0].params
    names = cursor.extension()[1].rest() if cursor.count("whether parameters are named") else []
    params = tuple(names or (f"P{k + 1}" for k in range(count)))
    if len(params) != count or len(set(filter(str.isidentifier, params))) != count:
        raise InputError(f"the context needs {count} distinct parameter names", context[0].position)
    parts = [_part(cursor) for _ in range(cursor.count("the number of statements"))]
    extensions: dict[str, Cursor] = {}
    gaps = [gap for part in parts for gap in part.gaps]
    while not cursor.accept("</OpenScop>"):
        tag, content = cursor.extension()
        if tag in extensions and tag in ("arrays", "scatnames", "loop"):
            raise InputError(f"this region has <{tag}> twice", content.position)
        if tag not in _EXTENSIONS or (tag == "clay" and transformed and not content.is_done()):
            gaps.append(_not_modelled(f"the extension <{tag}>", content))
        extensions[tag] = content
    values = _set(context, params).params()
    if context[0].outputs or values.is_empty():
        raise InputError("the context must be a set of parameter values with a member", context[0].position)
    arrays = _array_names(extensions["arrays"]) if "arrays" in extensions else {}
    statements = [
        _statement(part, f"S{k}", params, arrays, cursor.file) for k, part in enumerate(parts, earlier + 1)
    ]
    gaps += _mark_loops(statements, extensions) if "loop" in extensions else []
    return Scop(Path(cursor.file).stem, cursor.file, params, values, tuple(statements), gaps=tuple(gaps))


def _not_modelled(what: str, content: Cursor) -> str:
    return f"line {content.position.line}: {what} in {content.file} is not modelled"


def _part(cursor: Cursor) -> _Part:
    count = cursor.count("the number of a statement's relations")
    part = _Part(
        cursor.position.line, [cursor.relation(("DOMAIN", "SCATTERING", *_ACCESSES)) for _ in range(count)]
    )
    for _ in range(cursor.count("the number of a statement's extensions")):
        tag, content = cursor.extension()
        if tag not in _STATEMENT_EXTENSIONS:
            part.gaps.append(_not_modelled(f"the extension <{tag}>", content))
        if tag == "extbody":
            for _ in range(content.count("the number of accesses")):
                content.words("the place of an access")
        if tag in ("body", "extbody") and not part.body:
            part.iterators = (
                content.words("the iterators") if content.count("the number of iterators") else []
            )
            part.body, part.line = " ".join(content.rest()), content.position.line
    if _ASSIGNS.search(part.body) and not any(union[0].kind.endswith("WRITE") for union in part.relations):
        part.gaps.append(f"line {part.line}: this body assigns, but no relation says what it writes")
    return part


def _set(union: Sequence[Matrix], params: Sequence[str]) -> Any:
    if union[0].inputs:
        raise InputError(f"a {union[0].kind} has no input dimensions", union[0].position)
    return relation_of(union, params).range()


def _array_names(content: Cursor) -> dict[int, str]:
    names: dict[int, str] = {}
    for _ in range(content.count("the number of arrays")):
        words = content.words("an array's number and name")
        if len(words) != 2 or not re.fullmatch(r"[0-9]{1,9}", words[0]):
            raise InputError("expected an array's number and name", content.position)
        if names.setdefault(int(words[0]), words[1]) != words[1]:
            raise InputError("two arrays have the same number", content.position)
    content.finish("the arrays")
    if len(set(names.values())) < len(names):
        raise InputError("two arrays have the same name", content.position)
    return names


def _statement(
    part: _Part, name: str, params: Sequence[str], arrays: Mapping[int, str], file: str
) -> ScopStatement:
    def only(kind: str) -> list[Matrix]:
        found = [union for union in part.relations if union[0].kind == kind]
        if not found:
            raise UndecidedError(f"{name} has no {kind} relation", Position(file, part.line))
        if len(found) > 1:
            raise InputError(f"{name} has two {kind} relations", found[1][0].position)
        return found[0]

    domain = _set(only("DOMAIN"), params)
    rank = domain.dim(isl.dim_type.set)
    for first, *_ in part.relations:
        if first.kind != "DOMAIN" and first.inputs != rank:
            raise InputError(f"{name} has {rank} iterators, not {first.inputs}", first.position)
    touches = tuple(
        _touch(matrix, params, arrays)
        for union in part.relations
        for matrix in union
        if matrix.kind in _ACCESSES
    )
    named = len(part.iterators) == rank and all(map(str.isidentifier, part.iterators))
    variables = tuple(part.iterators if named else (f"i{k}" for k in range(rank)))
    schedule = relation_of(only("SCATTERING"), params)
    return ScopStatement(
        name, part.line, variables, domain, schedule, touches, part.body, _reduction(part.body, touches)
    )


def _touch(matrix: Matrix, params: Sequence[str], arrays: Mapping[int, str]) -> Touch:
    """The first output of an access is the number of its array."""
    rows = [row for row in matrix.rows if matrix.outputs and row[1]]
    if len(rows) != 1 or rows[0][0] or abs(rows[0][1]) != 1 or any(rows[0][2:-1]):
        raise InputError("an access must fix its first output to an array's number", matrix.position)
    number = -rows[0][-1] * rows[0][1]
    cells = relation_of([matrix], params).project_out(_OUT, 0, 1)
    mode: Any = "read" if matrix.kind == "READ" else "write"
    return Touch(mode, arrays.get(number, f"#{number}"), cells, matrix.kind != "MAY_WRITE")


def _reduction(body: str, touches: Sequence[Touch]) -> str:
    """The operator of `x op= value` or `x = x op value`, where nothing else writes or reads x's array."""
    found = _UPDATE.fullmatch("".join(body.split()))
    if not found or sum(touch.mode == "write" for touch in touches) != 1:
        return ""
    operator, value = found["short"] or found["long"], found["value"]
    if found["long"] and set(_outside_brackets(value)) & set(_LOOSER[operator]):
        return ""
    others = re.findall(r"\w+", f"{found['cell']} {value}")[1:]
    return "" if found["array"] in others else _FOLDS[operator]


def _outside_brackets(text: str) -> Iterator[str]:
    depth = 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        yield character * (depth == 0)


def _mark_loops(statements: list[ScopStatement], extensions: Mapping[str, Cursor]) -> list[str]:
    """Applies the parallel and vector directives of a <loop> extension, and returns those that it cannot."""
    content, gaps = extensions["loop"], []
    levels = extensions["scatnames"].rest() if "scatnames" in extensions else []
    for _ in range(content.count("the number of loops")):
        iterator = content.words("a loop's iterator")[0]
        members = [content.count("a statement's number") for _ in range(content.count("a loop's size"))]
        private = set(re.findall(r"\w+", " ".join(content.words("the private variables"))))
        directive = content.count("a loop's directive", alone=False)
        if directive & ~_CONCURRENT:
            gaps.append(_not_modelled(f"the directive {directive} of the loop {iterator!r}", content))
        if not directive & _CONCURRENT:
            continue
        if copied := private.intersection(touch.array for s in statements for touch in s.touches):
            gaps.append(_not_modelled(f"the private copy of {min(copied)}", content))
            continue
        if iterator not in levels or not all(1 <= member <= len(statements) for member in members):
            gaps.append(f"line {content.position.line}: cannot tell which loop {iterator!r} is")
            continue
        for member in members:
            statement = statements[member - 1]
            statements[member - 1] = replace(
                statement, parallel=(*statement.parallel, levels.index(iterator))
            )
    content.finish("the loops")
    return gaps


def _in_sequence(regions: Sequence[Scop]) -> Scop:
    """Regions that run one after another, each where its own context holds."""
    params = tuple(dict.fromkeys(name for region in regions for name in region.params))
    space = parameter_space(params)
    statements = [
        replace(
            s,
            domain=s.domain.intersect_params(region.context).align_params(space),
            schedule=s.schedule.insert_dims(_OUT, 0, 1).fix_val(_OUT, 0, number).align_params(space),
            touches=tuple(touch._replace(cells=touch.cells.align_params(space)) for touch in s.touches),
            parallel=tuple(level + 1 for level in s.parallel),
        )
        for number, region in enumerate(regions)
        for s in region.statements
    ]
    gaps = tuple(gap for region in regions for gap in region.gaps)
    whole = isl.Set.universe(space)
    return replace(regions[0], params=params, context=whole, statements=tuple(statements), gaps=gaps)
