"""Which pictures go with a verdict."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from ordain.analyses.pictures import loops, programs
from ordain.analyses.pictures.scenes import Footprint, Iterations, Timeline
from ordain.model.program import Program
from ordain.model.schedule import Rescheduled
from ordain.model.trace import TraceData
from ordain.model.verdict import Finding, Verdict

if TYPE_CHECKING:
    from ordain.analyses.pictures.traces import TracePictures


class Pictures:
    """Each method gives None where there is nothing to draw, and raises UndecidedError where it cannot."""

    def __init__(self, verdict: Verdict) -> None:
        self._subject = verdict.subject

    def order(self, finding: Finding | None) -> Timeline | Iterations | None:
        """Streams get lanes; plain loops get their iteration space, which needs a finding to centre on."""
        match self._subject:
            case TraceData():
                return self._trace.timeline(finding)
            case Program() as program if program.synchronises:
                return None
            case Program() as program if any(s.stream or s.actor for s in program.statements):
                return programs.timeline(program, finding)
            case Program() as program if finding and finding.instances:
                return loops.iterations(program, None, finding)
            case Rescheduled(program, schedule) if finding and finding.instances:
                return loops.iterations(program, schedule, finding)
        return None

    def cells(self, finding: Finding) -> Footprint | None:
        match self._subject:
            case TraceData():
                return self._trace.cells(finding)
            case (Program() as program) | Rescheduled(program, _):
                return programs.cells(program, finding)
        return None

    @cached_property
    def _trace(self) -> TracePictures:
        from ordain.analyses.pictures.traces import TracePictures  # it loads NumPy

        return TracePictures(self._subject)
