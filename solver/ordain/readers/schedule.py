"""A new schedule in isl's notation: a relation from instances to times, or a schedule tree."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import reduce
from typing import Any

import islpy as isl

from ordain.model.errors import InputError, Position, nearest
from ordain.model.files import MAX_RANK
from ordain.model.isl_terms import bind_params, formula_of, parse_isl, terms_of
from ordain.model.names import isl_names
from ordain.model.program import Program
from ordain.model.schedule import Mark, NewSchedule, Run
from ordain.model.terms import Term, Var

_IN, _OUT = isl.dim_type.in_, isl.dim_type.out
_TREE = re.compile(r"""[{\s]*["']?domain["']?\s*:""")


def is_notation(text: str) -> bool:
    """Whether a text is meant as isl notation, as against steps or the name of a file."""
    return "{" in text


def read_schedule(text: str, program: Program, position: Position) -> NewSchedule:
    """The runs that a text gives the statements which it names. Any other statement gets none."""
    text = re.sub(r"(?m)^[ \t]*#.*$", "", text)
    known: dict[str, Term] = {
        name: dict(program.fixed).get(param, Var(param))
        for name, param in zip(isl_names(program.params), program.params)
    }
    notes: tuple[str, ...] = ()
    if _TREE.match(text):
        from ordain.readers.schedule_tree import TreeReader

        reader = TreeReader(position.file, list(known))
        leaves = [(branch.times, branch.marks) for branch in reader.leaves(text)]
        notes = tuple(reader.notes)
    else:
        relation = parse_isl(text, position, list(known))
        if not isinstance(relation, isl.UnionMap):
            raise InputError("a schedule maps instances to times, like '{ S0[i, j] -> [j, i] }'", position)
        leaves = [(relation, ())]
    numbers = {name: k for k, name in enumerate(program.tuple_names[: len(program.statements)])}
    runs: list[list[Run]] = [[] for _ in program.statements]
    for relation, marks in leaves:
        for part in maps_of(relation):
            number = _statement_of(part, numbers, program, position)
            variables = [Var(name) for name in program.statements[number].variables]
            runs[number].append(run_of(nameless(part), variables, bind_params(part, known, position), marks))
    return NewSchedule(tuple(map(tuple, runs)), assumptions=notes)


def _statement_of(part: Any, numbers: dict[str, int], program: Program, position: Position) -> int:
    name = part.get_tuple_name(_IN) or ""
    if name not in numbers:
        hint = nearest(name, numbers) or f"; the statements are {', '.join(list(numbers)[:20])}"
        raise InputError(f"there is no statement {name!r}{hint}", position)
    variables = program.statements[numbers[name]].variables
    if part.dim(_IN) != len(variables) or part.domain_is_wrapping():
        message = f"{name} is {name}[{', '.join(variables)}], but is given {part.dim(_IN)} coordinates"
        raise InputError(message, position)
    if part.dim(_OUT) > 4 * MAX_RANK:
        raise InputError(f"a time has at most {4 * MAX_RANK} dimensions", position)
    return numbers[name]


def run_of(
    times: Any,
    variables: Sequence[Var],
    params: Sequence[Term] | None = None,
    marks: tuple[Mark, ...] = (),
    domain: Any = None,
) -> Run:
    """An isl map as a run. Given the statement's `domain`, it is right on that and as simple as can be."""
    function = function_on(times, domain)
    if function is None:
        hidden = [Var(f"t.{k}") for k in range(times.dim(_OUT))]
        when = formula_of(times, [*variables, *hidden], params)
        return Run(tuple(hidden), when, tuple(var.name for var in hidden), marks)
    total = domain is not None and domain.is_subset(function.domain())
    when = total or formula_of(function.domain().coalesce(), variables, params)
    return Run(terms_of(function, variables, params), when, marks=marks)


def function_on(times: Any, domain: Any) -> Any:
    """A map as a piecewise function that agrees with it on the domain, or None where it is not one."""
    if not times.is_single_valued():
        return None if domain is None else function_on(times.intersect_domain(domain), None)
    return times.as_pw_multi_aff()


def maps_of(relation: Any) -> list[Any]:
    parts: list[Any] = []
    relation.foreach_map(parts.append)
    return sorted(parts, key=lambda part: str(part.get_space()))


def nameless(relation: Any) -> Any:
    return relation.flatten().reset_tuple_id(_IN).reset_tuple_id(_OUT)


def padded(times: Any, length: int) -> Any:
    start = times.dim(_OUT)
    times = times.add_dims(_OUT, length - start)
    for level in range(start, length):
        times = times.fix_val(_OUT, level, 0)
    return times


def united(parts: Sequence[Any], domain: Any) -> Any:
    """One map from the domain's space for several whose times may differ in length."""
    length = max((part.dim(_OUT) for part in parts), default=0)
    nothing = isl.Map.empty(domain.get_space().from_domain().add_dims(_OUT, length))
    return reduce(isl.Map.union, (padded(nameless(part), length) for part in parts), nothing)
