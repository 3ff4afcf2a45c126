"""The write that each instance of a read sees. isl's own analysis is quick, but can be wrong on strides."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import islpy as isl

_IN = isl.dim_type.in_


class Touches(NamedTuple):
    """Maps from instances: to the cell that each touches, and to its time."""

    cells: Any
    times: Any


def last_writes(read: Touches, writes: Sequence[Touches]) -> tuple[list[Any], Any]:
    """For each write, the map to it from the reads that see it; and the cells of the reads that see none."""
    if not writes:
        return [], read.cells
    earlier = [
        read.cells.apply_range(w.cells.reverse()).intersect(read.times.lex_gt_map(w.times)) for w in writes
    ]
    sources, unset = _by_isl(read, writes, earlier)
    if not _are_last(read, writes, earlier, sources, unset):
        sources = [
            reduce(
                isl.Map.subtract,
                (e.apply_range(w.times.lex_gt_map(own.times)) for e, w in zip(earlier, writes)),
                some,
            )
            for some, own in zip(earlier, writes)
        ]
        unset = reduce(isl.Map.subtract_domain, (some.domain() for some in earlier), read.cells)
    return [source.coalesce() for source in sources], unset.coalesce()


def _by_isl(read: Touches, writes: Sequence[Touches], earlier: Sequence[Any]) -> tuple[list[Any], Any]:
    question = isl.UnionAccessInfo.from_sink(_union([read.cells], "read"))
    question = question.set_must_source(_union([write.cells for write in writes], "write"))
    schedule = _union([write.times for write in writes], "write").union(_union([read.times], "read"))
    flow = question.set_schedule_map(schedule).compute_flow()
    sources = [isl.Map.empty(some.get_space()) for some in earlier]
    for found in _maps(flow.get_must_dependence()):
        number = int(found.get_tuple_name(_IN).removeprefix("write"))
        sources[number] = found.reset_tuple_id(_IN).reverse().reset_tuple_id(_IN).coalesce()
    unset = (found.reset_tuple_id(_IN) for found in _maps(flow.get_must_no_source()))
    return sources, reduce(isl.Map.union, unset, isl.Map.empty(read.cells.get_space())).coalesce()


def _are_last(
    read: Touches, writes: Sequence[Touches], earlier: Sequence[Any], sources: Sequence[Any], unset: Any
) -> bool:
    """Whether each read has an answer, which is an earlier write of its cell that no other follows."""
    rivals = [(some, write) for some, write in zip(earlier, writes) if not some.is_empty()]
    if not unset.is_subset(read.cells) or not all(
        some.intersect_domain(unset.domain()).is_empty() for some, _ in rivals
    ):
        return False
    for source, some, own in zip(sources, earlier, writes):
        if source.is_empty():
            continue
        times = source.apply_range(own.times)
        if not source.is_subset(some) or not all(r.is_disjoint(times.lex_lt_map(w.times)) for r, w in rivals):
            return False
    answered = reduce(isl.Set.union, (source.domain() for source in sources), unset.domain())
    return bool(read.cells.domain().is_subset(answered))


def _union(maps: Sequence[Any], stem: str) -> Any:
    named = (isl.UnionMap.from_map(m.set_tuple_name(_IN, f"{stem}{k}")) for k, m in enumerate(maps))
    return reduce(isl.UnionMap.union, named)


def _maps(union: Any) -> list[Any]:
    found: list[Any] = []
    union.foreach_map(found.append)
    return found
