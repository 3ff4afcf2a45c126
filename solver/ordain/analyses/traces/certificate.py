"""A trace's certificate: a replay that must break the same rules, and Z3's interleaving of each race."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

from ordain.algebra.rules import VALUE_RULES, Rule, RuleSet
from ordain.analyses.traces.sources import instances
from ordain.engines.replay.checker import RULES, Replay
from ordain.engines.replay.edges import edges
from ordain.model import progress
from ordain.model import trace as t
from ordain.model.errors import UndecidedError
from ordain.model.trace import TraceData
from ordain.model.verdict import Verdict

# An interleaving starts at the trace's first step up to here, and further on at the race's first step.
_WHOLE_PREFIX = 500
_INTERLEAVED_STEPS = 20_000


@progress.without_collection()
def certified(trace: TraceData, rules: RuleSet, verdict: Verdict, broken: Sequence[Rule] = ()) -> Verdict:
    """`broken` has the rule of each finding."""
    known = {rule.name for rule in rules.rules if rule.builtin and rule.name in RULES}
    own = [rule.name for rule in rules.rules if not rule.builtin or rule.name not in RULES]
    lacking = f"a replay does not confirm the rule {own[0]}" if own else None
    try:
        replayed = Replay(trace).broken(known)
    except IndexError:
        replayed, known = {"out_of_bounds"}, known & {"out_of_bounds"}
        lacking = "a trace that runs out of bounds is not replayed"
    except UndecidedError as error:
        replayed, known, lacking = set(), set(), f"the trace was not replayed, as {error.message}"
    if "the run" in replayed:
        return _disagreement("a replay finds a step that ends before what it waits for")
    reported = {rule.name for rule in broken if rule.builtin}
    whole = not verdict.reason and not verdict.truncated
    if differing := known & (reported ^ replayed if whole else reported - replayed):
        return _disagreement(f"a replay of the trace says otherwise of {min(differing)}")
    if verdict.findings:
        verdict = _with_interleavings(trace, rules, verdict, broken)
        # The replay itself confirms what a run shows, such as a deadlock.
        shown = (
            f.interleaving or ((trace.run or r.name in VALUE_RULES) and r.builtin and r.name in known)
            for f, r in zip(verdict.findings, broken)
        )
        return replace(verdict, certified=bool(verdict.findings) and all(shown))
    return replace(verdict, certified=bool(verdict) and not lacking, uncertified=lacking)


def _disagreement(how: str) -> Verdict:
    return Verdict("unknown", reason=f"the engines disagree: {how}; please report it")


def _with_interleavings(
    trace: TraceData, rules: RuleSet, verdict: Verdict, broken: Sequence[Rule]
) -> Verdict:
    """Has Z3 run each race the wrong way round, until `_INTERLEAVED_STEPS` steps are spent."""
    from ordain.engines.smt.interleave import MAX_STEPS, interleave  # Z3 loads only when it is needed
    from ordain.engines.smt.solver import new_context

    windows, left, context = {}, _INTERLEAVED_STEPS, new_context()
    for k, (rule, finding) in enumerate(zip(broken, verdict.findings)):
        steps = [instance.number for instance in finding.instances]
        if rule.unordered and rule.unordered.order is rules.builtin["hb"] and steps[0] < steps[1]:
            # Every edge runs forward: all before the window may run first, and no path leaves it and returns.
            window = range(0 if steps[1] < _WHOLE_PREFIX else steps[0], steps[1] + 1)
            if len(window) <= min(left, MAX_STEPS):
                windows[k] = steps[0], window
                left -= max(len(window), 50)
    wanted = {step for _, window in windows.values() for step in window}
    sources = {
        k: each for k, each in enumerate(islice(edges(trace), max(wanted, default=0) + 1)) if k in wanted
    }
    orders: dict[int, list[int]] = {}
    for k, (first, window) in windows.items():
        try:
            order = interleave(
                len(window), _within(window, trace, sources), first - window[0], len(window) - 1, context
            )
        except UndecidedError:
            break
        if order is None:
            return _disagreement(f"Z3 cannot reorder the steps of {verdict.findings[k].message!r}")
        orders[k] = [window[step] for step in order if trace.kinds[window[step]] not in (t.MARK, t.START)]
    named = instances(trace, {step for order in orders.values() for step in order})
    findings = tuple(
        replace(finding, interleaving=tuple(map(named.__getitem__, orders[k]))) if k in orders else finding
        for k, finding in enumerate(verdict.findings)
    )
    return replace(verdict, findings=findings)


def _within(window: range, trace: TraceData, sources: dict[int, list[int]]) -> Iterable[tuple[int, int]]:
    last: dict[int, int] = {}
    for step in window:
        for source in (*sources[step], last.get(trace.stream_ids[step], -1)):
            if source in window:
                yield source - window.start, step - window.start
        last[trace.stream_ids[step]] = step
