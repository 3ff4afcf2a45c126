"""From a trace and the rules to a verdict."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ordain.algebra.rules import Rule, RuleOptions
from ordain.analyses.traces.rules import engine_for, rules_for
from ordain.analyses.traces.sources import instances, site_of
from ordain.engines.indexed.clocks import Clocks
from ordain.engines.indexed.engine import Engine, Violation
from ordain.engines.indexed.relations import NoPatternError
from ordain.model import progress
from ordain.model import trace as t
from ordain.model.errors import UndecidedError
from ordain.model.trace import TraceData
from ordain.model.verdict import MAX_FINDINGS, AddEvent, Finding, Instance, Verdict, word

# An interleaving starts at the trace's first step up to here, and further on at the race's first step.
_WHOLE_PREFIX = 500
_INTERLEAVED_STEPS = 20_000
# How many findings are offered early to a caller that has a time limit.
_PREVIEW = 20


def check_trace(trace: TraceData, options: RuleOptions | None = None, certify: bool = False) -> Verdict:
    engine = engine_for(trace)
    rules = rules_for(engine.steps, options).rules
    found: dict[tuple[object, ...], tuple[Rule, Violation]] = {}
    doubts = [*trace.gaps, *["the trace has no steps, so there is nothing to check"] * (not len(trace))]
    for done, rule in enumerate(rules):
        progress.advance("checking", done, len(rules))
        violations, doubt = engine.violations(rule)
        doubts += [doubt] if doubt else []
        for k, violation in enumerate(violations):
            subject = tuple(engine.steps.groups[list(violation.steps)].tolist()) or (done, k)
            found.setdefault((rule.name, rule.kind, subject), (rule, violation))
        if violations and progress.remaining() < float("inf"):
            progress.publish(_verdict(engine, [*found.values()][:_PREVIEW], doubts))
    progress.advance("checking", len(rules), len(rules))
    ordered = sorted(found.values(), key=lambda each: sorted(each[1].steps, reverse=True))
    verdict = _verdict(engine, ordered, doubts)
    if certify and verdict.findings:
        progress.publish(verdict)
        verdict = _with_interleavings(engine, verdict, [rule for rule, _ in ordered])
    return replace(verdict, subject=trace, uncertified="a proof of a trace has no certificate")


def _verdict(engine: Engine, found: Sequence[tuple[Rule, Violation]], doubts: Sequence[str]) -> Verdict:
    trace, shown = engine.steps.trace, found[:MAX_FINDINGS]
    named = instances(trace, (step for _, violation in shown for step in violation.steps))
    findings = [_finding(engine, rule, violation, named) for rule, violation in shown]
    return about_trace(trace, Verdict.of(findings, doubts, truncated=len(found) > len(shown)))


def about_trace(trace: TraceData, verdict: Verdict) -> Verdict:
    """A verdict with all that names the trace's lines: its notes, and its maker's own suggestions."""

    def advised(finding: Finding) -> Finding:
        text = trace.advise and trace.advise(finding)
        return replace(finding, remedy=None, suggestion=text) if text else finding

    return replace(
        verdict,
        findings=tuple(map(advised, verdict.findings)),
        assumptions=tuple(dict.fromkeys((*trace.assumptions, *_idle_accesses(trace)))),
        file=trace.file,
        name=trace.name,
    )


def _idle_accesses(trace: TraceData) -> Iterator[str]:
    """Names each place that holds no cell, at its first use."""

    def is_empty(place: t.Place) -> bool:
        if isinstance(place, t.Box):
            return any(map(operator.eq, place.lower, place.upper))
        return 0 in (trace.shapes.get(place, ()) if isinstance(place, str) else place.shape)

    if len(trace) and not len(trace.access_places):
        yield "no step touches any memory"
    if empty := [k for k, place in enumerate(trace.places) if is_empty(place)]:
        uses = np.flatnonzero(np.isin(trace.access_places, empty))
        _, firsts = np.unique(np.asarray(trace.access_places)[uses], return_index=True)
        for use in uses[np.sort(firsts)].tolist():
            step, buffer = trace.access_steps[use], t.buffer_of(trace.places[trace.access_places[use]])
            name = trace.names[trace.name_ids[step]]
            yield f"line {site_of(trace, step).line}: {name} has an access that touches no cell of {buffer}"


def _finding(engine: Engine, rule: Rule, violation: Violation, named: Mapping[int, Instance]) -> Finding:
    parties, element = tuple(named[step] for step in violation.steps), engine.element(violation)
    racing = _order_missed(engine, rule, violation.steps) is not None
    return Finding(
        rule.name,
        parties,
        word(rule.message, rule.name, parties, element),
        rule.kind,
        element,
        condition="{  :  }",
        remedy=AddEvent() if racing else None,
        count=violation.repeats,
    )


def _order_missed(engine: Engine, rule: Rule, steps: Sequence[int]) -> Clocks | None:
    """The order that a pair is missing from, where that is what is wrong with it."""
    if (wanted := rule.unordered) and steps[0] < steps[1]:
        with suppress(NoPatternError):
            return engine.patterns.clocks(wanted.order)
    return None


def _with_interleavings(engine: Engine, verdict: Verdict, rules: Sequence[Rule]) -> Verdict:
    """Has Z3 run each race the wrong way round, until `_INTERLEAVED_STEPS` steps are spent."""
    import z3

    from ordain.engines.smt.interleave import MAX_STEPS, interleave

    trace, context = engine.steps.trace, z3.Context()
    orders: dict[int, list[int]] = {}
    left = _INTERLEAVED_STEPS
    for k, (rule, finding) in enumerate(zip(rules, verdict.findings)):
        steps = [instance.number for instance in finding.instances]
        if (clocks := _order_missed(engine, rule, steps)) is None:
            continue
        # Every edge runs forward, so all before the window may run first, and no path leaves it and returns.
        start = 0 if steps[1] < _WHOLE_PREFIX else steps[0]
        if (count := steps[1] + 1 - start) > min(left, MAX_STEPS):
            continue
        left -= max(count, 50)
        try:
            order = interleave(
                count, _edges(engine, clocks, start, count), steps[0] - start, count - 1, context
            )
        except UndecidedError:
            break
        if order is None:
            reason = (
                f"the engines disagree: Z3 cannot reorder the steps of {finding.message!r}; please report it"
            )
            return replace(verdict, status="unknown", findings=(), reason=reason)
        orders[k] = [start + step for step in order if trace.kinds[start + step] != t.MARK]
    named = instances(trace, {step for order in orders.values() for step in order})
    findings = tuple(
        replace(finding, interleaving=tuple(map(named.__getitem__, orders[k]))) if k in orders else finding
        for k, finding in enumerate(verdict.findings)
    )
    return replace(verdict, findings=findings, certified=len(orders) == len(findings))


def _edges(engine: Engine, clocks: Clocks, start: int, count: int) -> list[tuple[int, int]]:
    low, high = np.searchsorted(clocks.targets, [start, start + count])
    crossing = zip((clocks.sources[low:high] - start).tolist(), (clocks.targets[low:high] - start).tolist())
    edges = [(source, target) for source, target in crossing if source >= 0]
    last: dict[int, int] = {}
    for step, stream in enumerate(engine.steps.trace.stream_ids[start : start + count]):
        if stream in last:
            edges.append((last[stream], step))
        last[stream] = step
    return edges
