"""`ordain.check`."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ordain.algebra.rules import RuleOptions
from ordain.analyses.check import check_program
from ordain.analyses.fix.suggest import with_suggestions
from ordain.api.cache import CacheOption, caching
from ordain.api.inputs import Names, Paths, is_path, models_of, rule_options, several_of
from ordain.api.limits import cut_short, limited_each, limited_or_undecided
from ordain.model import progress
from ordain.model.errors import InputError, UndecidedError
from ordain.model.files import PathLike
from ordain.model.program import Program
from ordain.model.verdict import Verdict
from ordain.readers.folders import contents
from ordain.readers.load import Defines


class _Decided(NamedTuple):
    """A whole verdict. It stands at the time limit, as only its certificate and suggestions are to come."""

    verdict: Verdict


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
) -> Verdict:
    """Proves that no rule is broken at any size, or finds the least case where one is.

    `source` is a path, an `@program` or a trace; or a folder or a list of these, checked `jobs` at a
    time. Among several, one that cannot be read does not stop the rest: its part has an `error`.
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

    def check_source(number: int) -> Verdict:
        parts: list[Verdict] = []
        try:
            models = models_of(sources[number], defines, include_dirs, lenient=several)
            for k, model in enumerate(models, 1):
                folder = smt2
                if smt2 and (several or len(models) > 1):
                    folder = os.path.join(smt2, f"{number + 1}-{k}")
                judge = partial(_check_model, model, options, certify, folder)
                if kept and not smt2:  # the obligations' files come only from judging
                    from ordain.api.cached import checked

                    reread = partial(models_of, sources[number], include_dirs=include_dirs, lenient=True)
                    judge = partial(checked, kept, model, options, certify, judge, reread, defines)
                with progress.adapting(partial(_after, parts, k == len(models))):
                    parts.append(judge())
        except UndecidedError as error:
            parts.append(Verdict("unknown", reason=str(error), file=_name(sources[number])))
        except InputError as error:
            if not several:
                raise
            parts.append(
                Verdict("unknown", reason=error.message, error=str(error), file=_name(sources[number]))
            )
        return Verdict.joining(parts)

    def stopped(number: int, so_far: Verdict | _Decided | None, reason: str) -> Verdict:
        if isinstance(so_far, _Decided):
            return so_far.verdict
        return replace(cut_short(so_far, reason), file=_name(sources[number]), parts=())

    works: list[Callable[[], Verdict]] = [partial(check_source, number) for number in range(len(sources))]
    with caching(cache) as kept:
        verdict = Verdict.joining(limited_each(works, timeout, stopped, jobs, start))
    return replace(verdict, assumptions=(*verdict.assumptions, *skipped))


def _check_model(model: Any, options: RuleOptions, certify: bool, smt2: PathLike | None) -> Verdict:
    if isinstance(model, Program):
        verdict = check_program(model, options, certify=certify, smt2=smt2, decided=_publish_decided)
        _publish_decided(verdict)
        return with_suggestions(model, verdict, options)
    if smt2:
        raise InputError("SMT-LIB obligations exist for loop programs, not for traces")
    from ordain.analyses.traces.check import check_trace

    return check_trace(model, options, certify)


def _publish_decided(verdict: Verdict) -> None:
    progress.publish(_Decided(verdict))


def _after(parts: list[Verdict], is_last: bool, so_far: Verdict | _Decided) -> Verdict | _Decided:
    """What one program has published, as what is known of its whole file."""
    if not isinstance(so_far, _Decided):
        return Verdict.joining([*parts, so_far])
    whole = Verdict.joining([*parts, so_far.verdict])
    return _Decided(whole) if is_last else whole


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
