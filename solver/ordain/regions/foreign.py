"""Users' isl sets and maps, as cells and as moves of cells."""

from __future__ import annotations

from typing import Any

import islpy as isl

from ordain.model import isl_limits
from ordain.model.errors import InputError, Position
from ordain.model.files import MAX_RANK
from ordain.model.isl_terms import parse_isl
from ordain.regions.cells import Cells, General
from ordain.regions.frame import AXIS, PARAM, Frame

_IN, _OUT = isl.dim_type.in_, isl.dim_type.out


def single(value: Any, kind: Any) -> Any:
    """An isl Set or Map, from any isl object or text that stands for exactly one."""
    if isinstance(value, str):
        text, value = value, parse_isl(value, Position(""))
        if value.is_empty() and ":" in text:  # a union forgets the space of an empty member
            value = (isl.Map if "->" in text[text.index("{") :] else isl.Set)(text)
    if isinstance(value, isl.MultiAff | isl.PwMultiAff):
        value = value.as_map()
    elif isinstance(value, isl.BasicSet | isl.BasicMap):
        value = value.to_set() if isinstance(value, isl.BasicSet) else isl.Map.from_basic_map(value)
    elif isinstance(value, isl.UnionSet) and value.isa_set():
        value = value.as_set()
    elif isinstance(value, isl.UnionMap) and value.n_map() == 1:
        value = value.as_map()
    if not isinstance(value, kind):
        raise InputError(f"expected one isl {kind.__name__.lower()}, not {value!r}")
    return value if value.get_ctx() == isl_limits.SHARED else kind(str(value))


def cells_of(value: Any) -> General:
    points = value.from_params() if value.is_params() else value.flatten().reset_tuple_id()
    points = points.drop_unused_params().reset_user()
    names = points.get_var_names(PARAM)
    if not names:
        return General(points, {})
    from ordain.engines.counting import Parameter

    frame = Frame(0)
    return General(frame.adopt(points, {name: Parameter(name) for name in names}), frame.symbols)


def image(old: Cells, relation: Any) -> General:
    if relation.dim(_IN) != old.rank:
        raise InputError(f"the map takes rank {relation.dim(_IN)}, and the region has rank {old.rank}")
    check_rank(relation.dim(_OUT))
    general, pairs = old.general(), cells_of(relation.wrap())
    frame = Frame(0, general.symbols)
    starts = general.set.add_dims(AXIS, relation.dim(_OUT))
    return General(
        frame.adopt(pairs.set, pairs.symbols).intersect(starts).project_out(AXIS, 0, old.rank), frame.symbols
    )


def check_rank(rank: int) -> None:
    if not 0 <= rank <= MAX_RANK:
        raise InputError(f"a rank is from 0 to {MAX_RANK}, not {rank}")
