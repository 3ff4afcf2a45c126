"""The value of an expression on a trace, in isl's terms. Each step is a tuple with no coordinates."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import islpy as isl
import numpy as np

from ordain.algebra.asked import as_asked
from ordain.algebra.expr import Expr
from ordain.algebra.rules import RuleOptions
from ordain.analyses.traces.rules import engine_for, trace_rules
from ordain.engines.finite import bits
from ordain.engines.indexed.engine import Engine
from ordain.engines.indexed.relations import NoPatternError
from ordain.model.errors import UndecidedError
from ordain.model.trace import TraceData

MAX_PARTS = 200_000

_Part = tuple[int | None, int, Any]
"""The source, if there is one, the target, and the cells of those that are arrays."""


def query_trace(trace: TraceData, text: str, options: RuleOptions | None = None) -> Any:
    """An isl UnionMap, or a UnionSet where the expression is a set."""
    engine = engine_for(trace)
    steps = engine.steps
    expr = as_asked(trace_rules(steps.trace, options).expression(text))
    names = {
        "instance": dict(enumerate(steps.tuple_names[: steps.size])),
        "cell": dict(zip(steps.existing_arrays(), steps.tuple_names[steps.size :])),
    }
    parts: list[Any] = []
    for source, target, cells in _parts(engine, expr):
        if len(parts) == MAX_PARTS:
            raise UndecidedError(f"the answer has over {MAX_PARTS:,} parts; narrow the expression")
        if expr.source and source is not None:
            cells = cells.set_tuple_name(isl.dim_type.in_, names[expr.source][source])
            parts.append(
                isl.UnionMap.from_map(cells.set_tuple_name(isl.dim_type.out, names[expr.target][target]))
            )
        else:
            parts.append(isl.UnionSet.from_set(cells.set_tuple_name(names[expr.target][target])))
    while len(parts) > 1:  # in halves, as each union copies its arguments
        parts = [a.union(b) for a, b in zip(parts[::2], parts[1::2])] + parts[len(parts) & ~1 :]
    return parts[0] if parts else (isl.UnionMap if expr.source else isl.UnionSet)("{ }")


def _parts(engine: Engine, expr: Expr) -> Iterator[_Part]:
    point, pair = isl.Set("{ [] }"), isl.Map("{ [] -> [] }")
    patterns = engine.patterns
    with suppress(NoPatternError):
        if (expr.source, expr.target) == (None, "instance"):
            return ((None, step, point) for step in np.flatnonzero(patterns.members(expr)).tolist())
        if expr.source == expr.target == "instance":
            pairs = patterns.listed(patterns.terms(expr))
            return ((int(a), int(b), pair) for a, b in zip(pairs.first, pairs.second))
    value = engine.naive.value(expr)
    match expr.source, expr.target:
        case None, "instance":
            return ((None, step, point) for step in bits(value))
        case None, "cell":
            return ((None, array, cells) for array, cells in value.items())
        case "instance", "instance":
            return ((a, b, pair) for a, row in enumerate(value) for b in bits(row))
        case "cell", "cell":
            return ((a, b, cells) for (a, b), cells in value.items())
    accesses = ((step, array, cells) for step, row in enumerate(value) for array, cells in row.items())
    if expr.source == "instance":
        return ((step, array, isl.Map.from_range(cells)) for step, array, cells in accesses)
    return ((array, step, isl.Map.from_domain(cells)) for step, array, cells in accesses)
