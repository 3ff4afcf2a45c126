"""`fix`, for programs and traces. Whatever is offered has been checked afresh from its own text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

from ordain.algebra.rules import RuleOptions
from ordain.analyses.check import check_model
from ordain.analyses.fix.ordering import UnfixableError
from ordain.analyses.fix.programs import ProgramEditor
from ordain.model import progress
from ordain.model.errors import InputError, Position
from ordain.model.program import Program
from ordain.model.repair import Repair
from ordain.model.verdict import Verdict

if TYPE_CHECKING:
    from ordain.model.trace import TraceData

_NO_OPTIONS = RuleOptions()


class Editor(Protocol):
    """A model with its text. An edit that raises UnfixableError changes nothing that is offered."""

    @property
    def model(self) -> Program | TraceData: ...

    @property
    def text(self) -> str: ...

    @property
    def changes(self) -> Sequence[str]: ...

    @property
    def origins(self) -> Sequence[int] | None: ...

    def fix(self, verdict: Verdict) -> None:
        """Adds the synchronisation that is missing."""

    def prune(self) -> str | None:
        """Removes the waits that are needless, and says why some may remain."""


def fix_model(model: Program | TraceData, options: RuleOptions = _NO_OPTIONS, prune: bool = False) -> Repair:
    editor: Editor
    if model.has_actors:
        raise InputError(
            "fix does not edit actors; `ordain check` suggests what to change", Position(model.file)
        )
    if isinstance(model, Program):
        editor = ProgramEditor(model, options)
    else:
        from ordain.analyses.fix.traces import TraceEditor

        editor = TraceEditor(model, options)
    # A trace's races would each get an interleaving, which is of no use here.
    first = check_model(model, options, certify=isinstance(model, Program))
    progress.publish(first)
    unchanged = Repair(first, editor.text, editor.text, file=model.file)
    with progress.watching(on_partial=None):
        try:
            if not first:
                editor.fix(first)
            doubt = editor.prune() if prune else None
        except UnfixableError as error:
            return replace(unchanged, reason=error.message)
        same = editor.text == unchanged.original
        verdict = (
            first if same and isinstance(model, Program) else check_model(editor.model, options, certify=True)
        )
    broken = ", ".join(dict.fromkeys(finding.rule for finding in verdict.findings))
    reason = f"no synchronisation helps with {broken}" if broken else doubt
    changes = () if same else tuple(editor.changes)
    return Repair(
        verdict, unchanged.original, editor.text, changes, reason, model.file, origins=editor.origins
    )
