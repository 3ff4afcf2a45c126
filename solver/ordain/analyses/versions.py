"""`legal BEFORE AFTER`: by pairing instances where that proves it, and otherwise by value."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain

from ordain.algebra.rules import RuleOptions
from ordain.analyses.equivalence.compare import Equivalence, Terms
from ordain.analyses.equivalence.interface import data_of
from ordain.analyses.equivalence.witness import RULE
from ordain.analyses.legal.verdicts import legal_rules
from ordain.analyses.matching.compare import Comparison
from ordain.analyses.problem import Posed, Problem, answer
from ordain.model import progress
from ordain.model.errors import InputError, Position, UndecidedError, nearest
from ordain.model.files import PathLike
from ordain.model.verdict import Verdict
from ordain.readers.c import Setting, Version

_ON_ORDER = ("broken_dependence", "lost_instance", "repeated_instance")
_OF_PAIRING = re.compile("^more than the order changes|^the instances could not|^lost_instance of")
"""Reasons that say nothing more, once values have been compared."""
_ANY_START = "the regions are compared from any values, whatever the code before them leaves"


@dataclass(frozen=True)
class Versions:
    old: Version
    new: Version
    asked: Terms
    smt2: PathLike | None = None
    functions: Callable[[], Sequence[tuple[Version, Version]]] = tuple
    """Where the two are only regions: the functions around them, entire."""

    def problems(self) -> list[Problem]:
        """What the pairing asks of a solver."""
        return [posed.problem] if isinstance(posed := self._posed(), Posed) else []

    def verdict(self, solver: Callable[[Problem], Verdict]) -> Verdict:
        self._check_scratch()
        if self.asked.options != RuleOptions():  # a proof by value would not notice a bad file or name
            legal_rules(self.old.program, self.asked.options)
        by_order = cache(lambda: self._by_order(solver))
        pairing, own_rules = self._pairing, bool(self.asked.options.files)
        asked_for = own_rules or self.smt2 or set(self.asked.options.allow) & set(_ON_ORDER)
        if asked_for or (pairing and pairing.is_plain):
            order = by_order()
            if order or _disagrees(order) or any(finding.rule not in _ON_ORDER for finding in order.findings):
                return order
        verdict = self._by_value(
            by_order if asked_for or (pairing and not pairing.is_intricate) else _unpaired
        )
        if verdict and own_rules and by_order().reason:
            return verdict.doubted([f"the results are equal, but rules need a pairing: {by_order().reason}"])
        if verdict and self.smt2:
            return replace(
                verdict, assumptions=(*verdict.assumptions, "a proof by value writes no SMT-LIB files")
            )
        if verdict.status != "unknown" or not pairing or _disagrees(verdict):
            return verdict
        if order := by_order():
            return order
        changes = [f"the order changes ({f.rule}: {f.message})" for f in order.findings[:1]]
        reasons = chain(
            *(reason.split("; ") for reason in (verdict.reason, *changes, order.reason) if reason)
        )
        return replace(
            verdict, reason="; ".join(dict.fromkeys(r for r in reasons if not _OF_PAIRING.search(r)))
        )

    @cached_property
    def _pairing(self) -> Comparison | None:
        """None where statements have no text to pair them by, or where isl runs out of steps."""
        statements = self.old.program.statements
        with suppress(UndecidedError):
            if not statements or any(statement.body.kind != "unseen" for statement in statements):
                return Comparison(self.old, self.new)
        return None

    def _posed(self) -> Posed | Verdict:
        with suppress(UndecidedError):
            if self._pairing:
                return self._pairing.pose(
                    self.asked.options, self.asked.reductions, self.asked.certify, self.smt2
                )
        return _unpaired()

    def _by_order(self, solver: Callable[[Problem], Verdict]) -> Verdict:
        """A finding on the order is no verdict yet, so none is published."""
        with suppress(UndecidedError), progress.adapting(lambda so_far: replace(so_far, findings=())):
            return answer(self._posed(), solver)
        return _unpaired()

    def _check_scratch(self) -> None:
        known = {array.name for version in (self.old, self.new) for array in version.program.arrays}
        known.update(*(v.setting.declared for v in (self.old, self.new) if v.setting))
        for name in self.asked.scratch:
            if name not in known:
                message = f"neither version has a buffer {name!r}{nearest(name, known)}"
                raise InputError(message, Position(self.new.program.file))

    def _by_value(self, order: Callable[[], Verdict]) -> Verdict:
        """Regions that differ may lie in functions that do not, so those have the last word."""
        regions = Equivalence(self.old, self.new, self.asked).verdict(order)
        if regions:
            return regions
        try:
            wholes = [Equivalence(old, new, self.asked) for old, new in self.functions()]
        except UndecidedError:
            wholes = []
        if regions.findings and self.old.setting and self.old.setting.has_other_code:
            alone = self._among_other_code(regions, self.old.setting)
        else:
            alone = regions
        if not wholes or not all(whole.interface.comparable for whole in wholes):
            return alone
        with progress.watching(on_partial=None):
            verdicts = [whole.verdict(_unpaired) for whole in wholes]
        if all(verdicts):
            return verdicts[0] if len(verdicts) == 1 else replace(Verdict.joining(verdicts), parts=())
        if refuted := [verdict for verdict in verdicts if verdict.findings]:
            return regions if regions.findings else refuted[0]
        if regions.findings and not all(whole.is_transparent for whole in wholes):
            return alone
        return next(verdict for verdict in verdicts if not verdict)

    def _among_other_code(self, regions: Verdict, setting: Setting) -> Verdict:
        """Other code may rule out the inputs on which regions differ, or overwrite the cells that do."""
        bound = sorted(setting.constrained & data_of(self.old.program, self.new.program))
        if not bound or any(finding.rule != RULE for finding in regions.findings):
            return replace(regions, assumptions=(*regions.assumptions, _ANY_START))
        reason = (
            f"the regions differ ({regions.findings[0].message}), "
            f"but the code around them sets or tests {', '.join(bound)}, and is not followed"
        )
        return replace(regions, status="unknown", findings=(), reason=reason, certified=False)


def _unpaired() -> Verdict:
    return Verdict("unknown", reason="the instances could not be paired")


def _disagrees(verdict: Verdict) -> bool:
    return "THE ENGINES DISAGREE" in (verdict.reason or "")
