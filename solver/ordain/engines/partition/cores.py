"""Why no legal partition exists, from an unsat core."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import replace

from ordain.engines.partition.links import Links
from ordain.engines.partition.problem import Best, Violation
from ordain.engines.partition.sat import Z3, Sat
from ordain.model.graph import Edge


def refute(best: Best, pinned: Edge | None = None) -> Generator[None, None, list[Violation] | None]:
    """Violations of which every partition with the pinned pair together has one, none of them needless.

    Where some such partition is legal, `best` gets it and the result is None. Each violation met has an
    assumption literal, so that a core names it.
    """
    sat = Sat(Z3())
    links = Links(sat, replace(best.problem, joined=False))
    if pinned:
        sat.add(*links.joining(*pinned))
    guards: dict[Violation, int] = {}
    while (yield from sat.solve(list(guards.values()))):
        if not (objections := best.offer(links.read())):
            return None
        for clause, nogood in links.clauses(objections):
            if nogood.violation not in guards:
                guards[nogood.violation] = sat.fresh()
            sat.add(-guards[nogood.violation], *clause)
    core = sat.core()
    for guard in list(core):
        if guard in core and not (yield from sat.solve([other for other in core if other != guard])):
            core = sat.core()
    return [violation for violation, guard in guards.items() if guard in core]
