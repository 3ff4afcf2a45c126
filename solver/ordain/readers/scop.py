"""What JSCoP and OpenScop files both hold, and the program that it describes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import islpy as isl

from ordain.model import isl_limits, terms
from ordain.model.errors import InputError, Position
from ordain.model.isl_terms import formula_of, terms_of
from ordain.model.program import Access, Array, Body, Caveat, Loop, Mode, Program, Statement
from ordain.model.program_builder import ProgramBuilder
from ordain.model.schedule import Mark
from ordain.model.terms import Opaque, Term, Var, ys
from ordain.readers.schedule import function_on, padded

_OUT = isl.dim_type.out


class Touch(NamedTuple):
    """One access relation. Like every isl object here it has nameless tuples and all the parameters."""

    mode: Mode
    array: str
    cells: Any
    certain: bool = True


@dataclass(frozen=True)
class ScopStatement:
    name: str
    line: int
    variables: tuple[str, ...]
    domain: Any
    schedule: Any
    touches: tuple[Touch, ...]
    text: str = ""
    reduction: str = ""
    parallel: tuple[int, ...] = ()
    """The levels of its schedule that the file marks as parallel."""
    listed: int = 0
    """How many accesses a JSCoP file lists, empty ones included."""
    empty: tuple[Mode, ...] = ()
    """Those whose relation is empty. isl keeps no array's name for them."""

    @property
    def marks(self) -> tuple[Mark, ...]:
        return tuple(map(Mark, self.parallel))


@dataclass(frozen=True)
class Scop:
    name: str
    file: str
    params: tuple[str, ...]
    context: Any
    statements: tuple[ScopStatement, ...]
    shapes: Mapping[str, tuple[int | None, ...]] = field(default_factory=dict)
    layouts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each declared array, its element type and its sizes after the first, as they are written."""
    source: str = ""
    gaps: tuple[str, ...] = ()


def parameter_space(params: Sequence[str]) -> Any:
    space = isl.Space.params_alloc(isl_limits.SHARED, len(params))
    for k, name in enumerate(params):
        space = space.set_dim_name(isl.dim_type.param, k, name)
    return space


def program_of(scop: Scop) -> Program:
    ranks: dict[str, int] = {}
    for touch in (touch for statement in scop.statements for touch in statement.touches):
        ranks[touch.array] = max(ranks.get(touch.array, 0), touch.cells.dim(_OUT))
    builder = ProgramBuilder(gaps=[*scop.gaps, *_ties(scop)])
    for name, rank in ranks.items():
        shape = scop.shapes.get(name, ())
        builder.arrays[name] = Array(name, shape if len(shape) == rank else (None,) * rank)
    builder.statements += (_statement(statement, scop, ranks, builder.gaps) for statement in scop.statements)
    return builder.build(
        scop.name, scop.params, formula_of(scop.context, ()), file=scop.file, source=scop.source
    )


def _statement(given: ScopStatement, scop: Scop, ranks: Mapping[str, int], gaps: list[str]) -> Statement:
    names = _fresh(given.variables, scop.params)
    variables = [Var(name) for name in names]
    domain = given.domain.intersect_params(scop.context)
    function = function_on(given.schedule, domain)
    if function is None or not domain.is_subset(function.domain()):
        message = f"the schedule does not give each instance of {given.name} exactly one time"
        raise InputError(message, Position(scop.file, given.line))
    time = terms_of(function, variables)
    levels = [_level(variable, time) for variable in variables]
    if not set(given.parallel) <= set(levels):
        gaps.append(f"line {given.line}: a parallel loop of {given.name} is not one of its iterators")
    loops = (Loop(name, level, given.line, 0, level in given.parallel) for name, level in zip(names, levels))
    accesses = tuple(_access(touch, variables, ranks[touch.array], given) for touch in given.touches)
    where = formula_of(given.domain, variables)
    return Statement(
        given.name,
        given.line,
        tuple(loops),
        where,
        time,
        accesses,
        text=given.text,
        body=Body(reduction=given.reduction),
        caveats=tuple(
            Caveat(True, f"{given.name} has a {mode} that touches no cell") for mode in given.empty
        ),
    )


def _fresh(names: Sequence[str], taken: Sequence[str]) -> list[str]:
    result: list[str] = []
    for name in names:
        while name in taken or name in result:
            name += "_"
        result.append(name)
    return result


def _level(variable: Var, time: Sequence[Term]) -> int:
    """The last level that is a function of a variable alone, or else the last that uses it."""
    uses = [(terms.variables(part) == {variable.name}, k) for k, part in enumerate(time)]
    return max(
        (use for use in uses if variable.name in terms.variables(time[use[1]])), default=(0, len(time))
    )[1]


def _access(touch: Touch, variables: Sequence[Var], rank: int, owner: ScopStatement) -> Access:
    """Subscripts that are left out stand for a whole axis."""
    given = touch.cells.dim(_OUT)
    cells = formula_of(touch.cells, (*variables, *ys(given)))
    if not touch.certain:
        return Access(
            touch.mode, touch.array, terms.conj(cells, Opaque(f"a may-write of {touch.array}", owner.line))
        )
    if given == rank and touch.cells.is_single_valued() and owner.domain.is_subset(touch.cells.domain()):
        return Access.at(touch.mode, touch.array, terms_of(touch.cells.as_pw_multi_aff(), variables))
    return Access(touch.mode, touch.array, cells)


def _ties(scop: Scop) -> Iterator[str]:
    """Conflicts between instances that share a time. No dependence would be seen between those."""
    length = max((statement.schedule.dim(_OUT) for statement in scop.statements), default=0)
    times = [
        padded(s.schedule, length).intersect_domain(s.domain).intersect_params(scop.context)
        for s in scop.statements
    ]
    for k, first in enumerate(scop.statements):
        for second, time in zip(scop.statements[k:], times[k:]):
            shared = [
                (a.cells, b.cells)
                for a, b in product(first.touches, second.touches)
                if a.array == b.array and "write" in (a.mode, b.mode)
            ]
            if not shared:
                continue
            tied = times[k].apply_range(time.reverse())
            if first is second:
                tied = tied.subtract(isl.Map.identity(tied.get_space()))
            if not tied.is_empty() and any(not tied.is_disjoint(_meet(a, b)) for a, b in shared):
                yield (
                    f"line {first.line}: {first.name} and {second.name} conflict at one time "
                    f"in {scop.file}, so there is no order between them to keep"
                )


def _meet(a: Any, b: Any) -> Any:
    rank = min(a.dim(_OUT), b.dim(_OUT))
    a, b = (side.project_out(_OUT, rank, side.dim(_OUT) - rank) for side in (a, b))
    return a.apply_range(b.reverse())
