"""`solve`, through the cache where there is one. The cache's own code loads only then."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

from ordain.analyses.problem import Problem
from ordain.analyses.solve import solve
from ordain.api.cache import Cache
from ordain.model.verdict import Verdict
from ordain.readers.load import Defines


def solver_for(
    cache: Cache | None, pose: Callable[[Defines], Iterable[Problem]], defines: Defines | None
) -> Callable[[Problem], Verdict]:
    if not cache:
        return solve
    from ordain.api import cached

    return partial(cached.solve, cache, pose, defines)
