"""What the findings of one run say of all runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ordain.algebra.rules import RuleSet
from ordain.analyses.traces.calls import Calls
from ordain.analyses.traces.sources import instances
from ordain.model.trace import Run, TraceData
from ordain.model.verdict import Finding, Verdict

OVERRUN_ALLOWED = "there is an overrun, so timing decides which phase a wait meets"
_WHATEVER_THE_PHASES = ("overrun", "deadlock", "mismatch", "out_of_bounds", "unrecorded_wait")


def of_all_runs(trace: TraceData, run: Run, rules: RuleSet, verdict: Verdict) -> Verdict:
    """After an overrun, this run's order is one of several, and shows no race. A deadlock is one finding."""
    findings: Sequence[Finding] = verdict.findings
    overruns = any(finding.rule == "overrun" for finding in findings)
    hidden = "overrun" in rules.options.allow
    if overruns:
        findings = [
            f for f in findings if f.rule in _WHATEVER_THE_PHASES and not (hidden and f.rule == "overrun")
        ]
        firsts = {f.kind: f for f in reversed(findings) if f.rule == "overrun"}  # the rest follow from these
        findings = [f for f in findings if f.rule != "overrun" or f is firsts[f.kind]]
    doubts = []
    if any(finding.rule == "deadlock" for finding in findings):
        deadlock, findings = _deadlock(trace, run), [f for f in findings if f.rule != "deadlock"]
        if trace.gaps and not trace.instances:  # what is missing may be the partner
            doubts.append(f"as it stands the trace would hang: {deadlock.message}")
        else:
            findings = [deadlock, *findings]
    if verdict.findings and not findings:
        return Verdict("unknown", reason=doubts[0] if doubts else OVERRUN_ALLOWED)
    places = {id(finding): k for k, finding in enumerate(findings)}
    findings = [
        f if f.cause is None else replace(f, cause=places[id(verdict.findings[f.cause])]) for f in findings
    ]
    findings = [_compared(trace, f) if f.rule == "mismatch" else f for f in findings]
    if findings and (trace.advise or trace.has_libraries):
        findings = Calls(trace, run).explained(findings)
    return replace(verdict, findings=tuple(findings)).doubted(doubts)


def _deadlock(trace: TraceData, run: Run) -> Finding:
    shown = {step: text for step, text in run.stuck.items() if text}
    named = instances(trace, shown)
    waits = [f"{run.actors[step]} waits at {named[step]} for {text}" for step, text in shown.items()]
    waits += [f"{len(run.stuck) - len(shown)} more are blocked"] * (len(run.stuck) > len(shown))
    return Finding("deadlock", tuple(named.values()), "; ".join(waits), condition="{  :  }")


def _compared(trace: TraceData, finding: Finding) -> Finding:
    first, second = (trace.syncs[instance.number].values for instance in finding.instances)
    words = ("names", "tags", "numbers of cells", "numbers of cells")
    differing = (
        f"the {what} are {a} and {b}"
        for what, a, b in zip(words, first, second)
        if a != b and None not in (a, b)
    )
    parties = " meets ".join(f"{instance} on {instance.stream}" for instance in finding.instances)
    return replace(finding, message=f"{parties}, but {next(differing)}")
