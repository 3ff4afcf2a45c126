"""`ordain.legal` and `ordain.legal_many`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

import islpy as isl

from ordain.algebra.rules import RuleOptions
from ordain.analyses.legal.checker import Candidate, Notation
from ordain.analyses.legal.verdicts import LoopVerdict, as_loop_verdict, legal_rules
from ordain.analyses.problem import Posed, Problem, answer
from ordain.api.cache import CacheOption, caching
from ordain.api.candidates import judge_all
from ordain.api.inputs import Names, Paths, is_path, rule_options, several_of
from ordain.api.limits import limited_verdict
from ordain.api.loaded import Loaded, candidate_of, loop_program, schedule_of
from ordain.api.solving import solver_for
from ordain.model.errors import InputError, Position
from ordain.model.files import PathLike
from ordain.model.verdict import Verdict
from ordain.readers.load import Defines, format_of, specialised, split_name

if TYPE_CHECKING:
    from ordain.analyses.equivalence.compare import Terms
    from ordain.analyses.versions import Versions

_POLYHEDRAL = ("jscop", "openscop")


def legal(
    before: Any,
    after: Any = None,
    *,
    schedule: Any = None,
    apply: str | Sequence[str] | Loaded | None = None,
    reductions: bool = False,
    scratch: Names = None,
    loops: bool | None = None,
    defines: Defines | None = None,
    include_dirs: Paths = (),
    rules: Paths = None,
    allow: Names = None,
    deny: Names = None,
    certify: bool = True,
    smt2: PathLike | None = None,
    cache: CacheOption = False,
    timeout: float | None = None,
) -> LoopVerdict:
    """Proves that a new order keeps every dependence and runs every instance once, at every size.

    The order is one of: `after`, a second version of the program; `schedule`, a relation or schedule
    tree in isl notation, or a file that holds one; `apply`, named steps; or `before` itself, where
    that is an `ordain.Schedule`. `loops` asks for the transformed loops, which steps give by default.

    A second version may also compute in another way: it is proved if its results are the same, and
    `scratch` names the buffers that are not results.
    """
    given = [order for order in (after, schedule, apply) if order is not None]
    if len(given) > 1 or not (given or isinstance(before, Loaded)):
        raise InputError("give exactly one new order: a second version, a schedule, or steps to apply")
    options = rule_options(rules, allow, deny)

    kinds = _kinds(before, after) if after is not None and not _is_candidate(after) else None
    in_source = kinds is not None and kinds[0] not in _POLYHEDRAL
    if scratch and not in_source:
        raise InputError("scratch buffers are for comparing two versions of a source")

    def versions(defines: Defines | None) -> Versions:
        from ordain.analyses.equivalence.compare import Terms

        asked = Terms(options, reductions, several_of(scratch), certify or smt2 is not None)
        return _versions(before, after, defines, include_dirs, asked, smt2)

    def pose(defines: Defines | None) -> Posed | Verdict:
        if kinds:
            return _scops(
                before, after, defines, options, {"reductions": reductions, "certify": certify, "smt2": smt2}
            )
        start = schedule_of(before, defines, include_dirs)
        candidate = candidate_of(start, next(iter(given), "") if schedule is None else {"schedule": schedule})
        printed = not isinstance(candidate, Notation) if loops is None else loops
        return start._checker(options, reductions).pose(candidate, certify, smt2, printed)

    def problems(defines: Defines) -> list[Problem]:
        if in_source:
            return versions(defines).problems()
        return [posed.problem] if isinstance(posed := pose(defines), Posed) else []

    with caching(cache) as store:
        solver = solver_for(store, problems, defines)
        work = (
            (lambda: versions(defines).verdict(solver))
            if in_source
            else lambda: answer(pose(defines), solver)
        )
        return as_loop_verdict(limited_verdict(work, timeout))


def legal_many(
    program: Any,
    candidates: Iterable[Any],
    executor: Executor | None = None,
    *,
    reductions: bool = False,
    witnesses: bool = False,
    certify: bool = False,
    defines: Defines | None = None,
    include_dirs: Paths = (),
    rules: Paths = None,
    allow: Names = None,
    deny: Names = None,
    timeout: float | None = None,
) -> list[LoopVerdict]:
    """A verdict for each candidate, in order: steps, a schedule in isl notation, or an `ordain.Schedule`.

    Findings are worked out when `.findings` is first read, or at once with `witnesses` or `certify`.
    A candidate that is malformed, or takes longer than `timeout`, is `unknown` and loses no other.
    """
    if isinstance(candidates, str | Mapping | Loaded):
        raise InputError("candidates is a list; for one, use ordain.legal")
    start = schedule_of(program, defines, include_dirs)
    checker = start._checker(rule_options(rules, allow, deny), reductions)
    read: list[Candidate | InputError] = []
    for candidate in candidates:
        try:
            read.append(candidate_of(start, candidate))
        except InputError as error:
            read.append(error)
    return judge_all(checker, read, executor, witnesses or certify, certify, timeout)


def _is_candidate(after: Any) -> bool:
    if isinstance(after, str):
        return not os.path.exists(split_name(after)[0]) and after.rstrip().endswith(("}", ")"))
    return isinstance(after, list | tuple | Loaded | isl.UnionMap | isl.Map | isl.BasicMap | isl.Schedule)


def _kinds(before: Any, after: Any) -> list[str]:
    kinds = [format_of(split_name(source)[0]) if is_path(source) else "python" for source in (before, after)]
    if (kinds[0] in _POLYHEDRAL) != (kinds[1] in _POLYHEDRAL):
        raise InputError("a JSCoP or OpenScop file can only be compared with another", Position(str(after)))
    if "mlir" in kinds and kinds[0] != kinds[1]:
        raise InputError("an MLIR file can only be compared with another", Position(str(after)))
    return kinds


def _versions(
    before: Any, after: Any, defines: Defines | None, include_dirs: Paths, asked: Terms, smt2: PathLike | None
) -> Versions:
    from ordain.analyses.versions import Versions
    from ordain.readers.c import Sources, Version

    kinds = _kinds(before, after)
    if kinds[0] == "mlir":
        from ordain.readers.mlir.reader import read_pair

        pair = read_pair(split_name(before), split_name(after), defines or {}, asked.reductions)
        old, new = map(Version, specialised(pair, defines or {}))
        return Versions(old, new, asked, smt2)
    sources = list(zip((before, after), kinds))
    in_c = Sources([source for source, kind in sources if kind == "c"], defines, include_dirs)
    regions = iter(in_c.regions)
    old, new = (
        next(regions) if kind == "c" else Version(loop_program(source, defines, include_dirs))
        for source, kind in sources
    )
    return Versions(old, new, asked, smt2, in_c.functions)


def _scops(
    before: Any, after: Any, defines: Defines | None, options: RuleOptions, how: dict[str, Any]
) -> Posed | Verdict:
    from ordain.analyses.legal.pairs import pose_pair
    from ordain.readers.jscop import parse_jscop
    from ordain.readers.openscop import parse_openscop
    from ordain.readers.scop import program_of

    kinds = _kinds(before, after)
    old = parse_jscop(before) if kinds[0] == "jscop" else parse_openscop(before)
    new = parse_jscop(after, old) if kinds[1] == "jscop" else parse_openscop(after, transformed=True)
    (program,) = specialised([program_of(old)], defines or {})
    return pose_pair(old, new, Problem(program, legal_rules(program, options), **how))
