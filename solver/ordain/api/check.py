"""`ordain.check`."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from ordain.analyses.check import rules_of
from ordain.analyses.problem import Problem
from ordain.api.cache import CacheOption, caching
from ordain.api.inputs import Names, Paths, is_path, models_of, rule_options, several_of
from ordain.api.limits import cut_short, limited_each, limited_or_undecided
from ordain.api.solving import solver_for
from ordain.model import progress
from ordain.model.errors import InputError, UndecidedError
from ordain.model.files import PathLike
from ordain.model.verdict import Decided, Verdict
from ordain.readers.folders import contents
from ordain.readers.load import Defines, format_of, split_name


def check(
    source: Any,
    *,
    defines: Defines | None = None,
    include_dirs: Paths = (),
    rules: Paths = None,
    allow: Names = None,
    deny: Names = None,
    certify: bool = True,
    smt2: PathLike | None = None,
    cache: CacheOption = False,
    timeout: float | None = None,
    jobs: int = 1,
    transport: str = "pair",
) -> Verdict:
    """Proves that no rule is broken at any size, or finds the least case where one is.

    `source` is a path, an `@program` or a trace; or a folder or a list of these, checked `jobs` at a
    time. Among several, one that cannot be read does not stop the rest: its part has an `error`.

    A pipeline table or a schedule of `torch.distributed.pipelining` runs on a `transport` that serialises the
    messages of each "pair" of ranks, of each "rank", or "none".
    """
    if jobs < 1:
        raise InputError(f"jobs must be at least 1, not {jobs}")
    start, given = time.monotonic(), _listed(source)
    expand = partial(_expanded, given, defines or {}, several_of(include_dirs))
    try:
        sources, skipped = limited_or_undecided(expand, timeout) if any(map(_is_folder, given)) else expand()
    except UndecidedError as error:
        return Verdict("unknown", reason=str(error))
    sources = [given[item] if isinstance(item, int) else item for item in sources]
    several = len(sources) > 1
    options = rule_options(rules, allow, deny)

    def pose(model: Any) -> Problem:
        return Problem(model, rules_of(model, options), certify)

    def reread(source: Any, macros: Defines) -> Iterable[Problem]:
        return map(pose, models_of(source, macros, include_dirs, lenient=True))

    def check_source(number: int) -> Verdict:
        parts: list[Verdict] = []
        solve = solver_for(store, partial(reread, sources[number]), defines)
        try:
            if is_path(sources[number]) and format_of(split_name(sources[number])[0]) == "triton":
                from ordain.analyses.rings.saved import check_saved

                folder = os.path.join(smt2, f"{number + 1}-1") if smt2 and several else smt2
                return check_saved(
                    os.fspath(sources[number]), defines or {}, several, options, certify, folder
                )
            models = models_of(sources[number], defines, include_dirs, lenient=several, transport=transport)
            for k, model in enumerate(models, 1):
                apart = several or len(models) > 1
                folder = os.path.join(smt2, f"{number + 1}-{k}") if smt2 and apart else smt2
                with progress.adapting(partial(_after, parts, k == len(models))):
                    parts.append(solve(replace(pose(model), smt2=folder)))
        except UndecidedError as error:
            parts.append(Verdict("unknown", reason=str(error), file=_name(sources[number])))
        except InputError as error:
            if not several:
                raise
            parts.append(
                Verdict("unknown", reason=error.message, error=str(error), file=_name(sources[number]))
            )
        return Verdict.joining(parts)

    def stopped(number: int, so_far: Verdict | Decided | None, reason: str) -> Verdict:
        if isinstance(so_far, Decided):
            return so_far.verdict
        return replace(cut_short(so_far, reason), file=_name(sources[number]), parts=())

    works: list[Callable[[], Verdict]] = [partial(check_source, number) for number in range(len(sources))]
    with caching(cache) as store:
        verdict = Verdict.joining(limited_each(works, timeout, stopped, jobs, start))
    return replace(verdict, assumptions=(*verdict.assumptions, *skipped))


def _after(parts: list[Verdict], is_last: bool, so_far: Verdict | Decided) -> Verdict | Decided:
    """What one program has published, as what is known of its whole file."""
    if not isinstance(so_far, Decided):
        return Verdict.joining([*parts, so_far])
    whole = Verdict.joining([*parts, so_far.verdict])
    return Decided(whole) if is_last else whole


def _listed(source: Any) -> list[Any]:
    if not isinstance(source, list | tuple):
        return [source]
    if not source:
        raise InputError("there is nothing to check")
    return [item for part in source for item in _listed(part)]


def _is_folder(source: Any) -> bool:
    return is_path(source) and os.path.isdir(source)


def _expanded(given: list[Any], defines: Defines, include_dirs: Any) -> tuple[list[Any], list[str]]:
    """A folder's files, or the position of any other source; and what was skipped."""
    sources: list[Any] = []
    skipped: list[str] = []
    for number, source in enumerate(given):
        if _is_folder(source):
            found = contents(source, defines, include_dirs)
            sources += found.inputs
            skipped += found.skipped
        else:
            sources.append(number)
    return sources, skipped


def _name(source: Any) -> str:
    return os.fspath(source) if is_path(source) else ""
