"""The edits that `fix` makes to a program."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import islpy as isl

from ordain.algebra.rules import RuleOptions
from ordain.analyses.check import check_model, stream_rules
from ordain.analyses.fix.draft import ProgramDraft
from ordain.analyses.fix.general import fix_in_general, nonlinear_params
from ordain.analyses.fix.ordering import UnfixableError, fix_all, without_idle_waits, without_spare_fixes
from ordain.analyses.fix.races import RaceAnalysis
from ordain.analyses.vacuity import NO_CELL, vacuity_notes
from ordain.engines.symbolic.evaluator import Evaluator
from ordain.engines.symbolic.findings import claims_of, decide
from ordain.model.errors import InputError, OrdainError, Position
from ordain.model.program import Program, Statement
from ordain.model.program_facts import ProgramFacts
from ordain.model.verdict import Verdict
from ordain.readers.python.slices import MAY_BE_NEGATIVE

_NEAREST = 8


class ProgramEditor:
    origins = None

    def __init__(self, program: Program, options: RuleOptions) -> None:
        if program.origin is None:
            raise InputError("fix edits programs in Ordain's language, and traces", Position(program.file))
        self._draft, self._options = ProgramDraft.of(program), options

    @property
    def _finished(self) -> ProgramDraft:
        draft = self._draft
        return draft if draft.text == draft.original.source else draft.with_imports()

    @property
    def model(self) -> Program:
        return self._finished.program

    @property
    def text(self) -> str:
        return self._finished.text

    @property
    def changes(self) -> tuple[str, ...]:
        return _changes(self._finished)

    def fix(self, verdict: Verdict) -> None:
        with _within_budget():
            self._draft = _fixed(self._draft.original, self._options)

    def prune(self) -> str | None:
        if not (doubt := _reason_not_to_prune(self._draft.original)):
            with _within_budget():
                self._draft = _pruned(self._draft, self._options)
        return doubt


@contextmanager
def _within_budget() -> Iterator[None]:
    try:
        yield
    except isl.Error:
        raise UnfixableError("isl ran out of steps before a fix was found") from None


def _fixed(program: Program, options: RuleOptions) -> ProgramDraft:
    rules = RaceAnalysis(ProgramDraft.of(program), options).rules.rules
    fixable = {rule.name for rule in rules if rule.unordered or rule.name == "unrecorded_wait"}
    others = {rule.name for rule in rules} - fixable
    only = replace(options, allow=(*options.allow, *others), deny=tuple(set(options.deny) - others))
    if check_model(program, only):
        return ProgramDraft.of(program)
    for draft in _attempts(program, options, "unrecorded_wait" in fixable):
        if check_model(draft.program, only):
            return _needed(draft, only) if nonlinear_params(program) else draft
    raise UnfixableError("no fix was found that could be proved for all sizes")


def _attempts(program: Program, options: RuleOptions, idle: bool) -> Iterator[ProgramDraft]:
    if params := nonlinear_params(program):
        with suppress(OrdainError, isl.Error):
            if guess := fix_in_general(program, params, options):
                yield guess
    draft = without_idle_waits(ProgramDraft.of(program), options) if idle else ProgramDraft.of(program)
    yield without_spare_fixes(fix_all(draft, options), options)


def _needed(draft: ProgramDraft, options: RuleOptions) -> ProgramDraft:
    """Without the added waits that isl's bounds asked for and Z3 shows to be needless."""
    for fix in draft.fixes:
        with suppress(InputError):
            if check_model(draft.without(fix).program, options):
                draft = draft.without(fix)
    return draft


def _reason_not_to_prune(program: Program) -> str | None:
    """A wait may look needless only because a slice is not the one that was meant."""
    unsure = (note for note in vacuity_notes(program) if MAY_BE_NEGATIVE in note or NO_CELL in note)
    return next(
        (f"no wait was removed, as a slice may not be what was meant: {note}" for note in unsure), None
    )


def _pruned(draft: ProgramDraft, options: RuleOptions) -> ProgramDraft:
    """Each removal is proved on what the earlier ones left. The broadest waits are tried first,
    and twice as many at once after each success.
    """
    if not check_model(draft.program, options):
        return draft
    for on_host, kind in (
        (True, "barrier"),
        (True, "join"),
        (True, "wait"),
        (False, "join"),
        (False, "wait"),
    ):
        waits = (s for s in draft.program.statements if (s.stream is None, s.kind) == (on_host, kind))
        needless = [s for s in waits if not _is_final(draft, s, options) and not draft.copied_from(s)]
        firsts = {(s.line, s.column): draft.program.statements.index(s) for s in reversed(needless)}
        numbers, count = list(firsts.values()), 1
        while numbers:  # the last first, so that the others keep their numbers
            fewer, line = _removing(draft, numbers[:count])
            if not _fails_near(fewer.program, line, options) and check_model(fewer.program, options):
                draft, numbers, count = fewer, numbers[count:], 2 * count
            else:
                numbers, count = numbers[count == 1 :], 1
    return draft


def _removing(draft: ProgramDraft, numbers: list[int]) -> tuple[ProgramDraft, int]:
    """The draft without these statements, and the line where the last of them was."""
    # A removal moves none of those above it, so they are not read again.
    statements = draft.program.statements
    for number in numbers:
        if (apart := draft.unfolded([statements[number]])) is not draft:
            statements = apart.program.statements
        draft = apart.removing(apart.path_to(statements[number]))
    return draft, statements[numbers[-1]].line


def _fails_near(program: Program, line: int, options: RuleOptions) -> bool:
    """Most waits order the statements around them, which is quick to see. False settles nothing."""
    facts = ProgramFacts(program)
    evaluator = Evaluator(facts)
    claims = list(
        claims_of(evaluator, [rule for rule in stream_rules(facts, options).rules if rule.unordered])
    )
    claims.sort(key=lambda claim: abs(claim.source.line - line) + abs(claim.target.line - line))
    return any(decide(evaluator, (claim,)).finding for claim in claims[:_NEAREST])


def _is_final(draft: ProgramDraft, statement: Statement, options: RuleOptions) -> bool:
    """Whether this is the host waiting after all the work: that is for the program's caller, so it stays."""
    if statement.stream:
        return False
    analysis, statements = RaceAnalysis(draft, options), draft.program.statements
    later = (k for k, other in enumerate(statements) if other.computes)
    return all(analysis.block("issued_before", statements.index(statement), k) is None for k in later)


def _changes(draft: ProgramDraft) -> tuple[str, ...]:
    kept = {row.number for row in draft.rows}
    lines = draft.original.source.split("\n")
    waits = (s for s in draft.original.statements if s.line not in kept and s.kind != "mark")
    changes = [(s.line, f"removed `{lines[s.line - 1].strip()}`") for s in waits]
    above, pending = 0, ""
    for row in draft.rows:
        above = row.number or above
        if not row.number and not row.text.lstrip().startswith(("#", "pass")):
            pending = f"{pending} {row.text.strip()}".lstrip()
        if pending and (row.number or not pending.endswith(":")):
            changes.append((above + (not row.number), f"added `{pending}`"))
            pending = ""
    return tuple(f"line {line}: {what}" for line, what in sorted(changes, key=lambda change: change[0]))
