"""A new schedule in isl's notation: a relation from instances to times, or a schedule tree."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import islpy as isl

from ordain.model.errors import InputError, Position, UndecidedError, nearest
from ordain.model.files import MAX_NESTING, MAX_RANK
from ordain.model.isl_terms import bind_params, formula_of, parse_isl, terms_of
from ordain.model.names import isl_names
from ordain.model.program import Program
from ordain.model.schedule import Mark, NewSchedule, Run
from ordain.model.terms import Term, Var

_IN, _OUT = isl.dim_type.in_, isl.dim_type.out
_NODE = isl.schedule_node_type
_TREE = re.compile(r"""[{\s]*["']?domain["']?\s*:""")
_MAX_TREE_NODES = 2000
_PARALLEL_MARKS = ("parallel", "vectorize", "simd")
_COINCIDENT = (
    "the loops of every band run in order: a `coincident` flag is not a request to run one in parallel, "
    'a `mark: "parallel"` above the band is'
)

Leaves = Iterator[tuple[Any, tuple[Mark, ...]]]


def is_notation(text: str) -> bool:
    """Whether a text is meant as isl notation, as against steps or the name of a file."""
    return "{" in text


def read_schedule(text: str, program: Program, position: Position) -> NewSchedule:
    """The runs that a text gives the statements which it names. Any other statement gets none."""
    text = re.sub(r"(?m)^\s*#.*$", "", text).strip()
    known: dict[str, Term] = {
        name: dict(program.fixed).get(param, Var(param))
        for name, param in zip(isl_names(program.params), program.params)
    }
    notes: list[str] = []
    if _TREE.match(text):
        root = _tree(text, position).get_root()
        leaves = _leaves(
            root, isl.UnionMap.from_domain(root.domain_get_domain()), (), 0, False, notes, position
        )
    else:
        relation = parse_isl(text, position, list(known))
        if not isinstance(relation, isl.UnionMap):
            raise InputError("a schedule maps instances to times, like '{ S0[i, j] -> [j, i] }'", position)
        leaves = iter([(relation, ())])
    numbers = {name: k for k, name in enumerate(program.tuple_names[: len(program.statements)])}
    runs: list[list[Run]] = [[] for _ in program.statements]
    for relation, marks in leaves:
        for part in maps_of(relation):
            number = _statement_of(part, numbers, program, position)
            variables = [Var(name) for name in program.statements[number].variables]
            runs[number].append(run_of(nameless(part), variables, bind_params(part, known, position), marks))
    return NewSchedule(tuple(map(tuple, runs)), assumptions=tuple(dict.fromkeys(notes)))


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


def _tree(text: str, position: Position) -> Any:
    """isl's reader recurses without a limit and stops at the first thing that it cannot use."""
    quoted = re.findall(r'"([^"]*)"', text)
    outside = re.sub(r'"[^"]*"', '""', text)
    if len(re.findall(r"[:\[{(]", outside)) > _MAX_TREE_NODES:
        raise InputError(f"a schedule tree has at most {_MAX_TREE_NODES} entries", position)
    for piece in quoted:
        depth = 0
        for char in piece:
            if (depth := depth + (char in "([{") - (char in ")]}")) > MAX_NESTING:
                raise InputError(f"this isl notation nests more than {MAX_NESTING} deep", position)
    if not text.isascii() or "\0" in text or re.search(r"(?i)\b(rat|nan|infty|infinity)\b", text):
        raise InputError("isl notation takes ASCII names and integer values only", position)
    try:
        tree = isl.Schedule.read_from_str(isl.DEFAULT_CONTEXT, text)
    except isl.Error:
        raise InputError("this is not a schedule tree in isl's notation", position) from None
    for key in ("domain", "schedule", "filter", "mark", "guard", "context", "extension", "expansion"):
        written, read = (len(re.findall(rf"\b{key}\s*:", part)) for part in (outside, str(tree)))
        if written > read:
            raise InputError(f"a `{key}` is not part of the schedule tree; check its indentation", position)
    return tree


def _leaves(
    node: Any,
    times: Any,
    marks: tuple[Mark, ...],
    depth: int,
    marked: bool,
    notes: list[str],
    position: Position,
) -> Leaves:
    """The times at each leaf. The children of a `set` node may run in any order, so its level is marked."""
    while (kind := node.get_type()) not in (_NODE.leaf, _NODE.sequence, _NODE.set):
        if kind == _NODE.band:
            members = node.band_n_member()
            if members:
                times = times.flat_range_product(node.band_get_partial_schedule_union_map())
            if any(node.band_member_get_coincident(k) for k in range(members)):
                notes.append(_COINCIDENT)
            if marked and members:
                marks, marked = (*marks, Mark(depth)), False
            depth += members
        elif kind == _NODE.filter:
            times = times.intersect_domain(node.filter_get_filter())
        elif kind == _NODE.mark:
            marked = marked or node.mark_get_id().get_name().lower() in _PARALLEL_MARKS
        elif kind in (_NODE.context, _NODE.guard):
            limit = node.context_get_context() if kind == _NODE.context else node.guard_get_guard()
            if limit.involves_dims(isl.dim_type.set, 0, limit.dim(isl.dim_type.set)):
                raise UndecidedError("a context or guard node may only speak of parameters", position)
            times = times.intersect_params(limit.params())
        elif kind != _NODE.domain:
            raise UndecidedError("extension and expansion nodes change which statements there are", position)
        node = node.get_child(0)
    if kind == _NODE.leaf:
        yield times, marks
        return
    if depth >= 4 * MAX_RANK:
        raise InputError(f"a time has at most {4 * MAX_RANK} dimensions", position)
    if kind == _NODE.set:
        marks = (*marks, Mark(depth))
    for k in range(node.n_children()):
        place = isl.UnionMap.from_domain_and_range(times.domain().universe(), isl.UnionSet(f"{{ [{k}] }}"))
        child = times.flat_range_product(place)
        yield from _leaves(node.get_child(k), child, marks, depth + 1, marked, notes, position)
