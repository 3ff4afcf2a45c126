"""Adds the waits that a trace lacks, and takes out those that it does not need."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from ordain.algebra.rules import RuleOptions
from ordain.analyses.check import check_model
from ordain.analyses.fix.ordering import UnfixableError
from ordain.analyses.fix.trace_draft import TraceDraft
from ordain.analyses.fix.trace_waits import Demands, bindings, under_legacy_order
from ordain.analyses.traces.rules import engine_for, trace_rules
from ordain.engines.indexed.relations import NoPatternError
from ordain.engines.indexed.steps import Steps
from ordain.model import trace as t
from ordain.model.trace import TraceData
from ordain.model.verdict import Verdict

# Where each wait has to be tried by checking the whole trace again, this many steps are checked in all.
_RECHECKED_STEPS = 2_000_000


class TraceEditor:
    def __init__(self, trace: TraceData, options: RuleOptions) -> None:
        self._draft, self._options = TraceDraft.of(trace), options
        self.changes: list[str] = []

    @property
    def model(self) -> TraceData:
        return self._draft.trace

    @property
    def text(self) -> str:
        return self._draft.text

    @property
    def origins(self) -> Sequence[int]:
        return self._draft.origins

    def fix(self, verdict: Verdict) -> None:
        if verdict.status == "unknown":
            raise UnfixableError(f"nothing can be proved of it: {verdict.reason}")
        try:
            self._draft, self.changes = _fixed(self._draft, self._options)
        except NoPatternError:
            raise UnfixableError(
                "the rules ask for an order in a form that no waits are planned for"
            ) from None
        if not (outcome := check_model(self.model, self._options)):
            raise UnfixableError(f"waits cannot mend it: {_obstacle(outcome)}")

    def prune(self) -> str | None:
        spare, finished = _spare(self._draft, self._options)
        self.changes += [
            f"remove the wait on line {line}" for step in spare if (line := self._draft.line_of(step))
        ]
        self._draft = self._draft.edited(spare) if spare else self._draft
        return None if finished else "the search for needless waits reached its limit; more may remain"


def _obstacle(verdict: Verdict) -> str:
    return (
        f"{verdict.findings[0].rule}: {verdict.findings[0].message}"
        if verdict.findings
        else str(verdict.reason)
    )


def _fixed(draft: TraceDraft, options: RuleOptions) -> tuple[TraceDraft, list[str]]:
    engine = engine_for(draft.trace)
    rules = trace_rules(engine.steps.trace, options).rules
    idle = [wait for record, wait in bindings(engine.steps) if record < 0]
    changes = []
    if idle and any(rule.name == "unrecorded_wait" for rule in rules):
        changes = [
            f"remove the wait on line {draft.line_of(step)}, which no record precedes" for step in idle
        ]
        draft = draft.edited(idle)
        engine = engine_for(draft.trace)
    trace, fresh, markers = draft.trace, draft.fresh_events(), _Markers(engine.steps)
    before: dict[int, list[dict[str, Any]]] = {}
    after: dict[int, list[dict[str, Any]]] = {}
    for a, b in Demands(engine, rules).missing_waits():
        source, target = (trace.streams[trace.stream_ids[step]] for step in (a, b))
        event, quiet = (after[a][0]["event"], False) if a in after else markers.between(a, b)
        if event is None and not (quiet and draft.waits_on_streams):
            event = next(fresh)
            after[a] = [{"kind": "record", "stream": source, "event": event}]
            changes.append(f"record the event {event} on stream {source} after line {draft.line_of(a)}")
        what = {"on": source} if event is None else {"event": event}
        before.setdefault(b, []).append({"kind": "wait", "stream": target, **what})
        who = "the host" if target == t.HOST else f"stream {target}"
        awaited = f"stream {source}" if event is None else f"the event {event}"
        changes.append(f"make {who} wait for {awaited} before line {draft.line_of(b)}")
    return draft.edited((), before, after), changes


class _Markers:
    """Finds what already stands for a step's end, so that it needs no new record."""

    def __init__(self, steps: Steps) -> None:
        self._trace, self._legacy = steps.trace, under_legacy_order(steps)
        self._on_stream: list[list[int]] = [[] for _ in steps.trace.streams]
        self._records: list[list[int]] = [[] for _ in steps.trace.events]
        for step, stream in enumerate(steps.trace.stream_ids):
            self._on_stream[stream].append(step)
        for step in steps.of_kind(t.RECORD).tolist():
            self._records[steps.trace.event_ids[step]].append(step)

    def between(self, a: int, b: int) -> tuple[str | None, bool]:
        """An event that at b marks just the end of a; and whether a's stream is idle until b."""
        trace = self._trace
        queue = self._on_stream[trace.stream_ids[a]]
        start = bisect_right(queue, a)
        for step in queue[start : start + 16]:
            if step >= b:
                return None, not self._legacy[a] or b == a + 1
            if trace.kinds[step] not in (t.RECORD, t.MARK) or (self._legacy[a] and step > a + 1):
                return None, False
            if trace.kinds[step] == t.RECORD:
                records = self._records[event := trace.event_ids[step]]
                if records[bisect_right(records, b) - 1] == step:
                    return trace.events[event], False
        return None, start + 16 >= len(queue) and (not self._legacy[a] or b == a + 1)


def _spare(draft: TraceDraft, options: RuleOptions) -> tuple[list[int], bool]:
    """Waits that can all go, and whether all were tried. The host's stay: it may look at results."""
    engine = engine_for(draft.trace)
    steps, legacy = engine.steps, under_legacy_order(engine.steps)
    waits = [(record, wait) for record, wait in bindings(steps) if steps.streams[wait]]
    waits = waits[len(waits) == steps.size :]  # an empty trace is not proved
    simple = [(record, wait) for record, wait in waits if record >= 0 and not legacy[record] | legacy[wait]]
    others = sorted(set(waits).difference(simple), key=lambda edge: edge[1])
    try:
        spare = list(Demands(engine, trace_rules(steps.trace, options).rules).spare_waits(simple))
        planned = not spare or bool(check_model(draft.edited(spare).trace, options))
    except NoPatternError:
        planned = False
    if not planned:
        spare, others = [], waits
    tries = _RECHECKED_STEPS // max(steps.size, 1000)
    for _, wait in others[:tries]:
        if check_model(draft.edited([*spare, wait]).trace, options):
            spare.append(wait)
    return sorted(spare), len(others) <= tries
