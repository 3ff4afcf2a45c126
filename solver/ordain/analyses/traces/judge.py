"""From a trace and the rules to a verdict."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ordain.algebra.rules import Rule, RuleSet
from ordain.analyses.traces.actors import of_all_runs
from ordain.analyses.traces.causes import with_causes
from ordain.analyses.traces.certificate import certified
from ordain.analyses.traces.rules import engine_for, trace_rules
from ordain.analyses.traces.sources import instances, site_of
from ordain.engines.indexed.engine import Engine, Violation
from ordain.model import progress
from ordain.model import trace as t
from ordain.model.trace import TraceData
from ordain.model.verdict import MAX_FINDINGS, AddEvent, Finding, Instance, Verdict, word

# How many findings are offered early to a caller that has a time limit.
_PREVIEW = 20


@progress.without_collection()
def judge_trace(
    trace: TraceData, ruleset: RuleSet, *, certify: bool, decided: Callable[[Verdict], None]
) -> Verdict:
    if not trace.run:
        return _judged(trace, ruleset, certify=certify, decided=decided)
    # Whether there is an overrun must be known, even where that is allowed.
    options, review = ruleset.options, partial(of_all_runs, trace, trace.run, ruleset)
    if "overrun" in options.allow:
        ruleset = trace_rules(trace, replace(options, allow=tuple(set(options.allow) - {"overrun"})))
    with progress.watching(on_partial=None):
        verdict = _judged(trace, ruleset, certify=certify, decided=lambda _: None)
    return review(verdict)


def _judged(
    trace: TraceData, ruleset: RuleSet, *, certify: bool, decided: Callable[[Verdict], None]
) -> Verdict:
    engine, rules = engine_for(trace), ruleset.rules
    found: dict[tuple[object, ...], tuple[Rule, Violation]] = {}
    doubts = ["the trace has no steps, so there is nothing to check"] * (not len(trace))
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
    if verdict.findings and (trace.advise or trace.has_libraries):
        progress.publish(verdict)
        verdict = replace(
            verdict, findings=with_causes(engine, [rule for rule, _ in ordered], verdict.findings)
        )
    if not certify:
        return verdict
    decided(replace(verdict, uncertified="the time limit ran out before the trace was replayed"))
    return certified(engine.steps.trace, ruleset, verdict, [rule for rule, _ in ordered])


def _verdict(engine: Engine, found: Sequence[tuple[Rule, Violation]], doubts: Sequence[str]) -> Verdict:
    trace, shown = engine.steps.trace, found[:MAX_FINDINGS]
    named = instances(trace, (step for _, violation in shown for step in violation.steps))
    findings = [_finding(engine, rule, violation, named) for rule, violation in shown]
    findings = [_advised(trace.advise, finding) for finding in findings] if trace.advise else findings
    return Verdict.of(findings, doubts, truncated=len(found) > len(shown))


def _advised(adviser: t.Adviser, finding: Finding) -> Finding:
    if changes := adviser.changes(finding):
        finding = replace(finding, remedy=None, suggestion=changes[0].text)
    return adviser.worded(finding)


def idle_accesses(trace: TraceData) -> Iterator[str]:
    """Names each place that holds no cell, at its first use."""

    def is_empty(place: t.Place) -> bool:
        if isinstance(place, t.Box):
            return any(map(operator.eq, place.lower, place.upper))
        return 0 in (trace.shapes.get(place, ()) if isinstance(place, str) else place.shape)

    if len(trace) and not len(trace.access_places) and not trace.run:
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
    racing = rule.unordered and not engine.steps.trace.run and violation.steps[0] < violation.steps[1]
    wanted, found = engine.values(violation, element) if element and rule.names_values else (None, None)
    return Finding(
        rule.name,
        parties,
        word(rule.message, rule.name, parties, element, wanted, found),
        rule.kind,
        element,
        condition="{  :  }",
        remedy=AddEvent() if racing else None,
        count=violation.repeats,
        wanted=wanted,
        found=found,
    )
