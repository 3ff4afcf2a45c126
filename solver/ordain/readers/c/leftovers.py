"""The values that regions leave in loop counters.

A counter is no array of the program, so no dependence protects its last value, which a new order may change.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ordain.model import terms
from ordain.readers.execution.memory import Address, Knowledge, LaterRead, Storage


def counters(knowledge: Knowledge) -> list[Storage]:
    """The variables that the headers of loops in regions set."""
    storages = knowledge.storages.values()
    return [s for s in storages if ("counts in a region", s) in knowledge.marks]


def read_counters(knowledge: Knowledge, reads: Iterable[LaterRead]) -> Iterator[str]:
    first = {read.storage: read.line for read in reversed(list(reads))}
    for counter in counters(knowledge):
        if counter in first:
            what = "is read after its loop, and a new order may leave another value in it"
            yield f"line {first[counter]}: the counter {counter.name} {what}"


def exposed_counters(knowledge: Knowledge) -> Iterator[str]:
    for counter in counters(knowledge):
        if ("exposed", counter.root) in knowledge.marks and not counter.root.temporary:
            what = "is taken, and a new order may leave another value in it"
            yield f"line {counter.line}: the address of the counter {counter.name} {what}"


def lasting_counters(knowledge: Knowledge) -> Iterator[str]:
    if names := dict.fromkeys(s.name for s in counters(knowledge) if s.origin == "global"):
        yield f"other calls are assumed not to use what the loops leave in {', '.join(names)}"


def last_values(knowledge: Knowledge, reads: Iterable[LaterRead]) -> dict[str, frozenset[str | None]]:
    """What is read from each variable after a region, as text: None where a counter's value is not known,
    and empty where dependences settle it.
    """
    values: dict[str, set[str | None]] = defaultdict(set)
    counting = counters(knowledge)
    for read in reads:
        name, value = read.storage.name, read.value
        if read.in_region and read.storage not in counting:
            continue
        # A value that was not known may since have become a parameter of the variable's name.
        if (
            value is None
            or isinstance(value, Address)
            or terms.is_opaque(value)
            or any(variable.startswith(f"{name}#") for variable in terms.variables(value))
        ):
            values[name].add(None if read.storage in counting else "")
        else:
            values[name].add(re.sub(r"#\d+", "", repr(value)))
    return {name: frozenset(texts) for name, texts in values.items()}
