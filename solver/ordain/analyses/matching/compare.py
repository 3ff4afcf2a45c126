"""Is a second version of a source only a new order for the work of the first?

It is if its instances pair one to one with the first's, each doing the same thing to the same cells,
and the order that this gives the first's instances is legal.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import islpy as isl

from ordain.algebra.rules import RuleOptions
from ordain.analyses.check import about
from ordain.analyses.legal.verdicts import legal_rules
from ordain.analyses.matching.faults import checked, is_concurrent
from ordain.analyses.matching.mapping import Pairing, Relations, assumes_more, covered, is_one_to_one, pair
from ordain.analyses.matching.signatures import Signature, variable_of
from ordain.analyses.matching.temporaries import copied, same_flow
from ordain.analyses.problem import Posed, Problem
from ordain.engines.symbolic.witness import least
from ordain.model import progress, terms
from ordain.model.files import PathLike
from ordain.model.schedule import Mark, NewSchedule, Run
from ordain.model.terms import Var
from ordain.model.verdict import Finding, Instance, Verdict
from ordain.readers.c import Temporary, Version
from ordain.readers.schedule import run_of

_MAX_NAMED = 3
"""How many unpaired statements a reason names."""
_EFFORT = 3_000_000
_MAX_PIECES = 8


class Comparison:
    """It raises UndecidedError where isl runs out of steps."""

    def __init__(self, old: Version, new: Version) -> None:
        self.before, self.after = old.program, new.program
        self.params = tuple(dict.fromkeys(self.before.params + self.after.params))
        self.relations = Relations(self.params, terms.conj(self.before.context, self.after.context))
        with self.relations.limited(_EFFORT):
            self._pair(old, new)
            self.is_plain = self._is_plain()
            """Whether the new version is just the old one's work, in an order that is quick to judge."""

    def _is_plain(self) -> bool:
        if self.doubts or self.is_intricate or self.pairing.undetermined or self.pairing.arbitrary:
            return False
        return not self.loses_work() and is_one_to_one(self.pairing.pairs)

    @property
    def is_intricate(self) -> bool:
        """Whether some statement's new times come in so many pieces that following values is quicker."""
        pieces: Counter[Signature] = Counter()
        tiled = set()
        for (old, new), relation in self.pairing.pairs.items():
            pieces[old] += relation.n_basic_map()
            tiled |= {old} if len(new.statement.loops) > len(old.statement.loops) + 1 else set()
        return any(count > (1 if old in tiled else _MAX_PIECES) for old, count in pieces.items())

    def pose(
        self, options: RuleOptions, reductions: bool, certify: bool, smt2: PathLike | None
    ) -> Posed | Verdict:
        program, rules = self.program, legal_rules(self.program, options)
        with self.relations.limited(_EFFORT):
            if self.incompatible or (self.pairing.undetermined and not self.loses_work()):
                return about(program, Verdict.of((), self.doubts))
            schedule = self.schedule()

        def review(verdict: Verdict) -> Verdict:
            with self.relations.limited(_EFFORT):
                return self.reviewed(verdict)

        def finish(verdict: Verdict) -> Verdict:
            with progress.watching(on_partial=None), self.relations.limited(_EFFORT):
                verdict = self.certified(verdict) if verdict.certified else verdict
                return self.with_own_faults(verdict, options, certify) if verdict else verdict

        problem = Problem(program, rules, certify, None if self.doubts else smt2, schedule, reductions)
        return Posed(problem, review, finish)

    def _pair(self, old: Version, new: Version) -> None:
        before, after, context = self.before, self.after, self.relations.context
        self.incompatible = self.relations.bounds(True, 0, 0)[1].is_empty()
        self.pairing: Pairing = pair(before, after, self.relations)
        self.extras = dict(self._unpaired(self.pairing.new.values()))
        self.doubts = [*(f"in the new version, {gap}" for gap in after.gaps), *self._differences()]
        self.hides_work = bool(after.gaps)
        """Whether the new version may do work that its statements do not show."""
        if old.setting and new.setting:
            self.doubts += old.setting.differences(new.setting)
            homonyms = sorted(old.setting.homonyms | new.setting.homonyms)
            self.doubts += [f"{name} is declared in several ways" for name in homonyms]
            self.hides_work |= bool(old.setting.changed_code(new.setting))
        self.assumptions = list(after.assumptions)
        self.assumptions += old.setting.narrowed(new.setting) if old.setting and new.setting else ()
        self.free = self._freed_variables(old, new)
        self.program = replace(
            before,
            params=self.params,
            context=context,
            fixed=tuple(dict(before.fixed + after.fixed).items()),
            statements=tuple(
                replace(
                    s, accesses=tuple(a for a in s.accesses if variable_of(before, a)[0] not in self.free)
                )
                for s in before.statements
            ),
            assumptions=(*before.assumptions, *self.assumptions),
        )

    def _unpaired(self, signatures: Iterable[Signature]) -> Iterator[tuple[Signature, Any]]:
        for signature in signatures:
            rest, paired = self.relations.instances(signature), covered(self.pairing.pairs, signature)
            if not (rest := rest if paired is None else rest.subtract(paired)).is_empty():
                yield signature, rest

    def loses_work(self) -> bool:
        """Whether some old instance has no partner under any pairing."""
        return any(self._unpaired(self.pairing.old.values()))

    def _differences(self) -> Iterator[str]:
        yield from assumes_more(self.before, self.after, self.relations)
        lengths = {array.name: array.assumed for array in self.before.arrays}
        for array in self.after.arrays:
            if array.assumed is not None and lengths.get(array.name, array.assumed) != array.assumed:
                yield f"the length of {array.name} differs"
        given = {array.name for array in self.before.arrays if array.observable and not array.local}
        for array in self.after.arrays:
            if array.local and array.name in given and not isinstance(array, Temporary):
                yield f"{array.name} starts with nothing in the new version"
        shapes = {array.name: array.shape for array in self.after.arrays if not isinstance(array, Temporary)}
        for array in self.before.arrays:
            extents = zip(array.shape, shapes.get(array.name, ())) if array.kind == "buffer" else ()
            same = terms.conj(*(terms.eq(a, b) for a, b in extents if a is not None and b is not None))
            if (
                not isinstance(array, Temporary)
                and not self.relations.bounds(terms.negate(same), 0, 0)[1].is_empty()
            ):
                yield f"the shape of {array.name} differs"
        for signature in self.pairing.undetermined[:_MAX_NAMED]:
            statement = signature.statement
            yield (
                f"line {statement.line}: the subscripts of {statement.name} do not determine "
                "which of its instances is which in the new version"
            )
        for signature, rest in () if self.pairing.undetermined else islice(self.extras.items(), _MAX_NAMED):
            statement, witness = signature.statement, least(isl.Map.from_range(rest))
            instance = Instance(statement.name, statement.line, witness.second, statement.variables)
            sizes = ", ".join(f"{name}={value}" for name, value in zip(self.params, witness.params))
            yield (
                f"more than the order changes: the old version has nothing like {instance}, "
                f"at line {statement.line} of the new one{f' when {sizes}' * bool(sizes)}"
            )

    def _freed_variables(self, old: Version, new: Version) -> set[str]:
        """The variables with private copies whose accesses need not keep their order."""
        pairing, free = self.pairing, set()
        whole = not self.extras and not self.loses_work() and is_one_to_one(pairing.pairs)
        for variable in copied(self.before, self.after):
            if (
                whole
                and pairing.pairs
                and not same_flow(variable, self.before, self.after, pairing, self.relations)
            ):
                self.doubts.append(f"the values read from {variable}, which has private copies, may change")
                continue
            if any(v.setting and variable in v.setting.shared for v in (old, new)):
                self.doubts.append(f"{variable} has private copies, but other code may see it")
                continue
            free.add(variable)
            if any(
                array.name == variable and not isinstance(array, Temporary) for array in self.before.arrays
            ):
                self.assumptions.append(
                    f"{variable} has become private, so its last value is assumed not to be used"
                )
            elif any(array.name == variable and array.observable for array in self.after.arrays):
                self.assumptions.append(
                    f"{variable} is no longer private, so other code is assumed not to use it"
                )
        if free and not whole:
            self.doubts += [f"{', '.join(sorted(free))} cannot be followed while instances are unpaired"] * (
                not self.extras
            )
        return free

    @cached_property
    def _runs(self) -> dict[tuple[Signature, Signature], Run]:
        """For each pair of statements, the old one's instances at their partners' times."""
        runs = {}
        for (old, new), relation in self.pairing.pairs.items():
            rank = len(time := new.statement.time)
            times = self.relations.of(new.statement, terms.all_equal(terms.ys(rank), time), rank)[1]
            marks = tuple(Mark(loop.level, loop.window) for loop in new.statement.loops if loop.parallel)
            runs[old, new] = self._run(old, relation.apply_range(times), marks)
        return runs

    def _run(self, source: Signature, relation: Any, marks: tuple[Mark, ...] = ()) -> Run:
        variables, params = (list(map(Var, names)) for names in (source.statement.variables, self.params))
        return run_of(relation, variables, params, marks, self.relations.instances(source))

    def schedule(self) -> NewSchedule:
        runs: list[list[Run]] = [[] for _ in self.before.statements]
        for (old, _), run in self._runs.items():
            runs[old.number].append(run)
        return NewSchedule(tuple(map(tuple, runs)))

    def certified(self, verdict: Verdict) -> Verdict:
        from ordain.analyses.matching.certificate import (  # Z3 loads only when it is needed
            Partners,
            certified,
        )

        pairs = [
            Partners(
                old, new, self._run(old, relation), self._run(new, relation.reverse()), self._runs[old, new]
            )
            for (old, new), relation in self.pairing.pairs.items()
        ]
        return certified(verdict, self.program.context, self.pairing.old, self.pairing.new, pairs)

    def reviewed(self, verdict: Verdict) -> Verdict:
        """The verdict without the findings that another reading of the new version would not have."""
        arbitrary = [old.statement for old in self.pairing.chosen if self._may_pair_otherwise(old)]
        # An instance is lost only where nothing is like it, so that holds whichever pairing is meant.
        kept = tuple(
            f
            for f in verdict.findings
            if (f.rule == "lost_instance" or not (arbitrary or self.pairing.undetermined))
            and not self._perhaps_rewritten(f)
        )
        if verdict.findings and not kept:
            doubts = [
                f"line {s.line}: it is not determined which instance of {s.name} is which" for s in arbitrary
            ]
            return replace(verdict, status="unknown", findings=()).doubted(self.doubts + doubts)
        return replace(verdict, findings=kept).doubted(self.doubts)

    def _may_pair_otherwise(self, old: Signature) -> bool:
        """Whether another choice of partners might keep what this one breaks."""
        accesses = self.program.statements[old.number].accesses
        private = copied(self.before, self.after)
        return any(variable_of(self.before, access)[0] in private for access in accesses) or (
            bool(accesses) and old in self.pairing.arbitrary
        )

    def _perhaps_rewritten(self, finding: Finding) -> bool:
        """Whether work that only the new version has may take the place of an instance that seems lost."""
        if finding.rule != "lost_instance" or not (self.extras or self.hides_work):
            return False
        (instance,) = finding.instances
        old = self.pairing.old[instance.number]
        if self.hides_work or covered(self.pairing.pairs, old) is None:
            return True
        point = {**finding.params, **dict(zip(old.statement.variables, instance.index))}
        sizes = terms.conj(*(terms.eq(Var(name), value) for name, value in finding.params.items()))
        for lost in (access for access in old.statement.accesses if access.mode != "read"):
            rank = len(self.before.array(lost.array).shape)
            for new, rest in self.extras.items():
                for access in new.statement.accesses:
                    if (
                        access.mode == "read"
                        or variable_of(self.after, access)[0] != variable_of(self.before, lost)[0]
                    ):
                        continue
                    if len(self.after.array(access.array).shape) != rank:
                        return True
                    both = terms.conj(sizes, access.cells, terms.substitute(lost.cells, point))
                    if not self.relations.of(new.statement, both, rank)[1].intersect_domain(rest).is_empty():
                        return True
        return False

    def with_own_faults(self, verdict: Verdict, options: RuleOptions, certify: bool) -> Verdict:
        """Adds what the old version's dependences cannot show: the new one's own races."""
        if not is_concurrent(self.after):
            return verdict
        known = replace(self.after, params=self.params, context=self.program.context, gaps=())
        own = checked(known, (*options.allow, "out_of_bounds"), certify)
        if own.findings:
            return replace(verdict, status="violated", findings=own.findings, certified=own.certified)
        verdict = replace(
            verdict,
            certified=verdict.certified and own.certified,
            uncertified=verdict.uncertified or own.uncertified,
        )
        return verdict.doubted([f"in the new version, {own.reason}"] * (own.status == "unknown"))
