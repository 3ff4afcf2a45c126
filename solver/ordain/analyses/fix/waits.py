"""The narrowest wait that orders one race.

Each instance of the later statement waits, just before it starts, for the latest instance that it
races with, and for nothing issued after that. Any fix must order those two, so this costs no overlap
that another fix would keep. What is left to choose is how to spell it: with a record that is there
already, with a wait for the stream, or with a new event.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import islpy as isl

from ordain.algebra.rules import RuleOptions
from ordain.analyses.fix.draft import Insertion, ProgramDraft
from ordain.analyses.fix.races import Race, RaceAnalysis
from ordain.engines.symbolic.notation import in_words
from ordain.model import terms
from ordain.model.isl_terms import terms_of
from ordain.model.linear import tidy
from ordain.model.program import Place, Statement
from ordain.model.terms import Term, Var

_IN, _OUT, _SET, _PARAM = isl.dim_type.in_, isl.dim_type.out, isl.dim_type.set, isl.dim_type.param


@dataclass(frozen=True)
class Anchor:
    """The nearest place to a statement where it is sure to be legal, and certain, to record or wait."""

    node: ast.stmt
    statement: Statement
    elsewhere: bool
    """Whether the statement's stream is not the current one there."""

    @staticmethod
    def near(draft: ProgramDraft, statement: Statement) -> Anchor:
        path = draft.path_to(statement)
        tests = [draft.path_to(draft.program.statements[k])[-1] for k in statement.tests]
        parallel = [(loop.line, loop.column) for loop in statement.loops if loop.parallel]
        whole = [*tests, draft.copied_from(statement)]
        closed = (k for k, n in enumerate(path) if n in whole or (n.lineno, n.col_offset + 1) in parallel)
        k = next(closed, len(path) - 1)
        while draft.is_elif(path[k]):
            k -= 1
        elsewhere = bool(statement.calls) or any(isinstance(node, ast.With) for node in path[k:])
        return Anchor(path[k], statement, elsewhere)

    def insertion(self, after: bool, action: str, guard: str = "") -> Insertion:
        lines = [f"if {guard}:"] * bool(guard) + [f"with {spelled(self.statement.stream)}:"] * self.elsewhere
        return Insertion(self.node, after, list(enumerate([*lines, action])))

    def waiting(self, what: str, guard: str = "") -> Insertion:
        return self.insertion(False, f"{'wait' if self.statement.stream else 'synchronize'}({what})", guard)


def spelled(place: Place | None, values: dict[str, Term] | None = None) -> str:
    return place.spelled(values or {}) if place else "host"


class Edge:
    """From just after one statement to just before another, as a function of the later one's instance."""

    def __init__(self, draft: ProgramDraft, race: Race, options: RuleOptions) -> None:
        self._draft, self._options, self._race = draft, options, race
        self._number = max(draft.fixes, default=0) + 1
        self._source, self._target = (Anchor.near(draft, draft.program.statements[k]) for k in race[:2])
        probes = [self._source.insertion(True, 'op("from")'), self._target.insertion(False, 'op("to")')]
        probed = draft.inserting(probes, self._number)
        self._analysis = RaceAnalysis(probed, options)
        self._from, self._to = sorted(probed.added(self._number), key=lambda probe: probe.name)
        self._r, self._w = map(probed.program.statements.index, (self._from, self._to))
        self._params = draft.program.params

    def fixed(self) -> ProgramDraft | None:
        """The draft with the wait added; None where no wait can stand between the two."""
        if self._latest is None or self._source.statement.stream is None:
            return None
        guard = self._condition(self._latest.range(), self._w, self._to)
        for record in self._records_at_hand():
            draft = self._adding(self._target.waiting(spelled(record.event, self._values), guard))
            if self._binds(draft, self._draft.program.statements.index(record)):
                return draft
        if self._is_last_on_stream():
            return self._adding(self._target.waiting(spelled(self._from.stream, self._values), guard))
        return self._with_new_event(guard)

    @cached_property
    def _latest(self) -> Any:
        """For each instance of the wait, the one record that it needs."""
        pairs = isl.Map.read_from_str(self._analysis.evaluator.context, str(self._race.pairs))
        for kind, probe in ((_IN, self._from), (_OUT, self._to)):
            pairs = pairs.project_out(kind, len(probe.loops), pairs.dim(kind) - len(probe.loops))
        forward, later = (self._analysis.block("issued_before", self._r, k) for k in (self._w, self._r))
        if forward is None or not pairs.is_subset(forward):
            return None
        return (pairs if later is None else pairs.subtract(later.apply_range(pairs))).coalesce()

    @cached_property
    def _values(self) -> dict[str, Term]:
        """The loop variables at the record, in terms of those at the wait."""
        function = self._latest.reverse().as_pw_multi_aff().coalesce().gist(self._latest.range())
        return dict(zip(self._from.variables, self._terms(function, self._to.variables)))

    def _terms(self, function: Any, inputs: Sequence[str]) -> tuple[Term, ...]:
        return terms_of(function, [Var(name) for name in inputs], [Var(name) for name in self._params])

    def _condition(self, points: Any, number: int, probe: Statement) -> str:
        return in_words(points, self._analysis.instances(number), self._params, probe.variables)

    def _adding(self, *insertions: Insertion) -> ProgramDraft:
        return self._draft.inserting(insertions, self._number)

    def _records_at_hand(self) -> Iterator[Statement]:
        """The records that follow the earlier statement on its stream with nothing else in between."""
        first = self._source.statement
        for statement in self._draft.program.statements[self._race.first + 1 :]:
            if statement.stream and first.stream and statement.stream.array == first.stream.array:
                if statement.kind != "record" or statement.loops != self._from.loops or statement.tests:
                    return
                if statement.stream == first.stream:
                    yield statement

    def _binds(self, draft: ProgramDraft, record: int) -> bool:
        """Whether the added wait binds to exactly the wanted instances of a record."""
        analysis, (wait,) = RaceAnalysis(draft, self._options), draft.added(self._number)
        number = draft.program.statements.index(wait)
        bound = analysis.block("bound", record + (record >= number), number)
        wanted = isl.Map.read_from_str(analysis.evaluator.context, str(self._latest))
        return bound is not None and bound.is_equal(wanted)

    def _between(self, number: int, leaving: str) -> Any:
        """From each needed record to the instances of a statement that are issued before its wait."""
        after = self._analysis.block(leaving, self._r, number)
        before = self._analysis.block("issued_before", number, self._w)
        if after is None or before is None:
            return None
        found = after.intersect(self._latest.apply_range(before.reverse()))
        return None if found.is_empty() else found

    def _is_last_on_stream(self) -> bool:
        stream, program = self._from.stream, self._analysis.program
        if stream is None or program.array(stream.array).role:
            return False  # a later record on the legacy stream, or beside it, would wait for more
        return all(
            self._between(number, "stream_order") is None
            for number, other in enumerate(program.statements)
            if other.kind not in ("record", "mark") and number not in (self._r, self._w)
        )

    def _with_new_event(self, guard: str) -> ProgramDraft:
        needed, everywhere = self._latest.domain(), self._analysis.instances(self._r)
        choices = [
            (self._slots(everywhere), ""),
            (self._slots(needed), self._condition(needed, self._r, self._from)),
        ]
        slots, only = min(choices, key=lambda choice: len(choice[0]))
        name = self._draft.fresh_name(f"{self._source.statement.name}_done")
        event = Place(name, tuple(index for index, _ in slots))
        return self._adding(
            self._draft.declaration(f"{name} = event({', '.join(terms.show(tidy(n)) for _, n in slots)})"),
            self._source.insertion(True, f"record({spelled(event)})", only),
            self._target.waiting(spelled(event, self._values), guard),
        )

    def _slots(self, recorded: Any) -> list[tuple[Term, Term]]:
        """Index and extent of each axis of an event array in which no record is hidden before its wait."""
        hiding = self._between(self._r, "issued_before")
        if hiding is None:
            return []
        distances = hiding.intersect_range(recorded).deltas()
        distances = distances.project_out(_PARAM, 0, distances.dim(_PARAM))
        axes = list(range(distances.dim(_SET)))
        for axis in list(axes):
            alike = distances
            for other in set(axes) - {axis}:
                alike = alike.fix_val(_SET, other, 0)
            if alike.is_empty():
                axes.remove(axis)
        return [self._slot(axis, distances, recorded) for axis in axes]

    def _slot(self, axis: int, distances: Any, recorded: Any) -> tuple[Term, Term]:
        variable = Var(self._from.variables[axis])
        farthest = distances.dim_max_val(axis).abs().max(distances.dim_min_val(axis).abs())
        if farthest.is_int():
            return terms.mod(variable, farthest.to_python() + 1), farthest.to_python() + 1
        ends = (recorded.dim_min(axis), recorded.dim_max(axis))
        (low,), (high,) = (self._terms(isl.PwMultiAff.from_pw_aff(end.coalesce()), ()) for end in ends)
        return terms.sub(variable, low), terms.add(terms.sub(high, low), 1)
