"""Start times that respect every ordering and still run two steps the wrong way round."""

from __future__ import annotations

from collections.abc import Iterable

import z3

from ordain.engines.smt.solver import limit, new_context
from ordain.model.errors import UndecidedError

MAX_STEPS = 10_000
_DIFFERENCE_LOGIC = 1


def interleave(
    count: int, edges: Iterable[tuple[int, int]], first: int, second: int, context: z3.Context | None = None
) -> list[int] | None:
    """An order of `range(count)` that respects each edge (before, after) and runs `second` before `first`.

    None means that Z3 has shown there is no such order. Raises UndecidedError where it runs out of time.
    """
    # Z3 lowers earlier times as each edge arrives, which takes linear time only if late edges come first.
    constraints = [*sorted(set(edges), reverse=True), (second, first)]
    named = sorted({step for edge in constraints for step in edge})
    solver = z3.SimpleSolver(ctx=context or new_context())
    solver.set("auto_config", False, "arith.solver", _DIFFERENCE_LOGIC)
    limit(solver, effort=0)
    solver.from_string(
        "".join(f"(declare-const t{step} Int)" for step in named)
        + "".join(f"(assert (<= (- t{before} t{after}) (- 1)))" for before, after in constraints)
    )
    answer = solver.check()
    if answer == z3.unsat:
        return None
    if answer != z3.sat:
        raise UndecidedError("Z3 ran out of time while solving for start times")
    model = solver.model()
    start = {int(name.name()[1:]): model[name].as_long() for name in model.decls()}
    return sorted(range(count), key=lambda step: start.get(step, 0))
