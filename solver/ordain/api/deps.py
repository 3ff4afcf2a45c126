"""`ordain.deps`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ordain.analyses.deps.dependences import dependences
from ordain.analyses.deps.results import Dependences
from ordain.api.inputs import Paths
from ordain.api.limits import limited_or_undecided
from ordain.api.loaded import schedule_of
from ordain.readers.load import Defines
from ordain.readers.steps import read_steps


def deps(
    source: Any,
    *,
    apply: str | Sequence[str] | None = None,
    defines: Defines | None = None,
    include_dirs: Paths = (),
    timeout: float | None = None,
) -> Dependences:
    """Memory- and value-based dependences with their distances, and the parallel and permutable loops.

    For an `ordain.Schedule`, or with steps to `apply`, distances and loops are those after the steps.
    """

    def work() -> Dependences:
        return dependences(schedule_of(source, defines, include_dirs)._then(*read_steps(apply or ""))._nest)

    return limited_or_undecided(work, timeout)
