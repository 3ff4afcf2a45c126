"""The verdict on two versions by the values that they leave: a proof for all sizes, or a run that differs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import islpy as isl

from ordain.algebra.rules import RuleOptions
from ordain.analyses.equivalence.bounds import held, overrun_sizes, unmeasured
from ordain.analyses.equivalence.dataflow import Graph
from ordain.analyses.equivalence.definitions import Definitions
from ordain.analyses.equivalence.interface import Interface
from ordain.analyses.equivalence.sums import Sums
from ordain.analyses.equivalence.walk import MismatchError, Pair, Walk, invariant
from ordain.analyses.equivalence.witness import Difference, Search, Sizes
from ordain.analyses.legal.verdicts import REDUCTIONS
from ordain.analyses.matching.faults import own_faults, unordered_updates
from ordain.analyses.matching.mapping import Relations, assumes_more
from ordain.engines.symbolic.notation import in_words
from ordain.engines.symbolic.witness import least
from ordain.model import progress, terms
from ordain.model.errors import UndecidedError
from ordain.model.isl_terms import formula_of
from ordain.model.program import Program
from ordain.model.terms import Var
from ordain.model.values import Unknown, parts
from ordain.model.verdict import Decided, Finding, Verdict
from ordain.readers.c import Version

_EFFORT = 20_000_000
"""Of isl's steps for a proof: about ten seconds. A look at smaller sizes gets a fifth."""
_QUICK, _THOROUGH = 30_000, 600_000
"""Steps of running, before a proof is tried and after one has failed. Half a million take about a second."""
_INSIDE = "subscripts are assumed to stay inside "
_SMALLER = "a smaller witness may exist"
_KERNELS = (
    "an op is taken as a function of its name and of what it reads, which sets every cell that it writes"
)


@dataclass(frozen=True)
class Terms:
    """On what terms two versions are compared."""

    options: RuleOptions
    reductions: bool = False
    scratch: tuple[str, ...] = ()
    certify: bool = True


class Equivalence:
    def __init__(self, old: Version, new: Version, asked: Terms) -> None:
        self._asked = asked
        self.interface = Interface(old, new, asked.scratch)
        self._old, self._new = held(old.program), held(new.program)
        self.params = tuple(dict.fromkeys(self._old.params + self._new.params))
        self._context = terms.conj(self._old.context, self._new.context)
        self._relations = Relations(self.params, self._context)
        self._gaps = list(self.interface.gaps)
        self._notes = [*self._old.assumptions, *self._new.assumptions, *self.interface.notes]
        self._notes += [_INSIDE + name for name in unmeasured(self._new) if new.setting]

    def verdict(self, order: Callable[[], Verdict]) -> Verdict:
        """`order` gives findings on the order, of which those that show in the results are kept."""
        try:
            with self._limited():
                self._restrict()
            return self._framed(self._decided(order))
        except UndecidedError as error:
            return self._framed(Verdict.of((), [*self._gaps, str(error)]))

    @property
    def is_transparent(self) -> bool:
        """Whether the value of every write is known."""
        values = (definition.value for version in self._definitions for definition in version.all)
        return not any(isinstance(part, Unknown) for value in values for part in parts(value))

    def _limited(self, effort: int = _EFFORT) -> AbstractContextManager[None]:
        return self._relations.limited(effort)

    def _restrict(self) -> None:
        """Leaves out the sizes at which the old version overruns an array, as it means nothing there."""
        everywhere = self._relations.bounds(True, 0, 0)[0].params()
        overrun = {name: sure for name, (sure, _) in overrun_sizes(self._old, self._relations).items()}
        self._defined = reduce(isl.Set.subtract, overrun.values(), everywhere).coalesce()
        self._within = terms.conj(self._context, self._formula(self._defined.gist(everywhere)))
        names = [name for name, sizes in overrun.items() if not sizes.is_empty()]
        domains = (self._relations.of(s, s.domain, 0)[1].params() for s in self._old.statements)
        # If some statement then never ran, a proof would say too little.
        if names and all(runs.is_empty() or not runs.is_disjoint(self._defined) for runs in domains):
            condition = in_words(self._defined, everywhere, self.params)
            self._notes.append(
                f"the old version stays inside {', '.join(names)} only if {condition}, which is assumed"
            )
            self._context, self._relations = self._within, self._relations.where(self._within)
        elif names:
            self._gaps.append(f"the old version itself overruns {', '.join(names)}")
        elif everywhere.is_empty():
            self._gaps.append("no sizes suit both versions")

    def _formula(self, sizes: Any) -> terms.Formula:
        return formula_of(isl.Set.from_params(sizes), (), list(map(Var, self.params)))

    def _decided(self, order: Callable[[], Verdict]) -> Verdict:
        asked, gaps = self._asked, self._gaps
        new = replace(self._new, params=self.params, context=self._within, gaps=(), assumptions=())
        with self._limited():
            gaps += self._narrower()
            overruns = overrun_sizes(new, self._relations.where(self._within))
            self._runnable = reduce(isl.Set.subtract, (sure for sure, _ in overruns.values()), self._defined)
        self._bounded = not overruns
        own, relied = Verdict("proved", certified=True), False
        if not self._defined.is_empty():
            own = own_faults(new, bool(overruns), asked.options, asked.certify)
            if own and (updates := unordered_updates(new, asked.reductions, asked.certify)) is not None:
                own, relied = updates, True
        if any(finding.rule != "out_of_bounds" for finding in own.findings):
            return _explained_races(own, order())
        gaps += [f"in the new version, {own.reason}"] * (own.status == "unknown")
        hints: list[Sizes] = []
        with self._limited():
            search = self._search
            found = search and search.first([*hints, *search.near((2, 3, 5))], _QUICK)
        if not found and not own.findings and self.interface.followed:
            try:
                with self._limited():
                    walk = self._walk()
                    if walk.sums or relied:
                        self._notes.append(REDUCTIONS)
                    return Verdict.of((), gaps) if gaps else self._certified(walk, own)
            except MismatchError as error:
                gaps.append(str(error))
                with suppress(UndecidedError), self._limited():
                    hints.append(least(error.relation).params)
            except UndecidedError as error:
                gaps.append(f"comparing the values, {error}")
        if search and not found and not own.findings:
            hints += self._sizes_in(order())
            with self._limited():
                found = search.first([*hints, *search.near((0, 1, 4, 7, 10, 19, 35, 67, 131))], _THOROUGH)
        if search and search.obstacle and not found and not own.findings:
            found = self._probed(search, hints, order())
        if found and search:
            return self._refuted(search, found, own, order)
        if own.findings:
            return own
        tried = [search.failure] if search else []
        tried += [f"what is asserted of {name} is not followed" for name in self.interface.asserted]
        return Verdict.of((), [*gaps, *tried])

    def _narrower(self) -> list[str]:
        """`double t[n]` needs n >= 1, which is no loss where the old version does nothing at other sizes."""
        if not (doubts := list(assumes_more(self._old, self._new, self._relations))):
            return []
        busy = (
            terms.conj(self._old.context, terms.negate(self._new.context), s.domain)
            for s in self._old.statements
        )
        everywhere = self._relations.where(True)
        if not all(everywhere.of(s, runs, 0)[1].is_empty() for s, runs in zip(self._old.statements, busy)):
            return doubts
        self._notes += doubts
        return []

    def _probed(self, search: Search, hints: list[Sizes], order: Verdict) -> Difference | None:
        suspects = [(f.element.buffer, f.element.index) for f in order.findings if f.element]
        with suppress(UndecidedError), self._limited():
            for sizes in list(dict.fromkeys([*hints, *search.near((3,))]))[:2]:
                if found := search.probed(self._graphs[:2], sizes, suspects, _THOROUGH):
                    return found
        return None

    def _sizes_in(self, verdict: Verdict) -> list[Sizes]:
        return [tuple(finding.params[name] for name in self.params) for finding in verdict.findings]

    @cached_property
    def _definitions(self) -> tuple[Definitions, Definitions]:
        return Definitions(self._old, self.interface.apart), Definitions(self._new, self.interface.apart)

    @cached_property
    def _search(self) -> Search | None:
        interface = self.interface
        if not interface.comparable:
            return None
        exact = self._asked.reductions or any(
            a.mode == "atomic" for s in self._old.statements for a in s.accesses
        )
        # No input is known to meet an assertion, so none is chosen for what one speaks of.
        arrays = {name for version in self._definitions for name in (*version.arrays, *version.types)}
        limited = {name for name in arrays if re.split(r"\W", name)[0] in interface.asserted}
        preset = interface.preset | limited
        return Search(self._definitions, self.params, self._runnable, self._results.keys(), preset, exact)

    @cached_property
    def _dataflow(self) -> list[Graph]:
        return [Graph(definitions, self._relations, self.params) for definitions in self._definitions]

    @cached_property
    def _results(self) -> dict[str, int]:
        """A static variable that each call sets before it reads it is only scratch."""
        results, hidden = self.interface.results, self.interface.hidden
        scratch = {n for n in hidden & results.keys() if not any(g.may_read_start(n) for g in self._dataflow)}
        return {name: rank for name, rank in results.items() if name not in scratch}

    @cached_property
    def _graphs(self) -> tuple[Graph, Graph, list[Pair]]:
        old, new = self._dataflow
        return (
            old,
            new,
            [(old.result(name, rank), new.result(name, rank)) for name, rank in self._results.items()],
        )

    def _walk(self, sizes: Any = None) -> Walk:
        try:
            return invariant(*self._graphs, sizes=sizes)
        except MismatchError:
            if not self._asked.reductions:
                raise
        return invariant(*self._graphs, sizes=sizes, sums=Sums(*self._graphs[:2]))

    def _certified(self, walk: Walk, own: Verdict) -> Verdict:
        if not self._asked.certify:
            return Verdict("proved")
        if walk.sums:
            return Verdict("proved", uncertified="Z3 does not confirm a regrouping of sums")
        from ordain.analyses.equivalence.certificate import certified  # Z3 loads only when it is needed

        late = Verdict("proved", uncertified="the time limit ran out before Z3 had confirmed it")
        progress.publish(Decided(self._framed(late)))
        verdict = certified(
            walk,
            self._graphs[2],
            self.params,
            self._context,
            self._new,
            self._within if self._bounded else False,
        )
        return replace(verdict, certified=False, uncertified=own.uncertified) if own.uncertified else verdict

    def _refuted(
        self, search: Search, found: Difference, own: Verdict, order: Callable[[], Verdict]
    ) -> Verdict:
        progress.publish(Decided(self._framed(Verdict.of([search.finding(found)], [_SMALLER]))))
        sure = False
        with suppress(UndecidedError), self._limited():
            found, sure = search.least(found, _THOROUGH, self._below)
        with progress.watching(on_partial=None):
            explanations = order()
        witnesses = zip(explanations.findings, self._sizes_in(explanations))
        kept = [finding for finding, sizes in witnesses if search.first([sizes], _QUICK)]
        confirmed = (explanations.certified or not kept) and (own.certified or not own.findings)
        findings = (*kept, *own.findings, search.finding(found))
        doubts = [_SMALLER] * (not sure)
        subject = explanations.subject if kept else None
        return Verdict.of(findings, doubts, certified=self._asked.certify and confirmed, subject=subject)

    def _below(self, total: int) -> Sizes | bool:
        sizes = [terms.maximum(Var(name), terms.sub(0, Var(name))) for name in self.params]
        try:
            with self._limited(_EFFORT // 5):
                self._walk(
                    self._relations.bounds(terms.lt(terms.dot([1] * len(sizes), sizes), total), 0, 0)[
                        0
                    ].params()
                )
        except MismatchError as error:
            return least(error.relation).params
        except UndecidedError:
            return False
        return True

    def _framed(self, verdict: Verdict) -> Verdict:
        fixed = tuple(dict(self._old.fixed + self._new.fixed).items())
        program = replace(self._old, params=self.params, context=self._context, fixed=fixed)
        kernels = any(
            s.body.kind == "kernel" and s.kind == "op" for s in (*program.statements, *self._new.statements)
        )
        notes = tuple(dict.fromkeys((*self._notes, *[_KERNELS] * kernels)))
        subject = Compared(program) if verdict.subject is None else verdict.subject
        return replace(verdict, assumptions=notes, file=program.file, name=program.name, subject=subject)


@dataclass(frozen=True)
class Compared:
    """What a verdict by value is about."""

    program: Program


def _explained_races(own: Verdict, explanations: Verdict) -> Verdict:
    """A race is better told as the dependence of the old version that it breaks, where there is one."""
    raced = set(_buffers(own.findings))
    broken = [f for f in explanations.findings if f.rule == "broken_dependence"]
    return (
        replace(explanations, findings=tuple(broken), reason=None) if raced & set(_buffers(broken)) else own
    )


def _buffers(findings: Sequence[Finding]) -> Iterator[str]:
    return (finding.element.buffer for finding in findings if finding.element)
