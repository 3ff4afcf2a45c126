"""What OpenMP may change in a program's results without any race. It bears only on comparing versions."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ordain.readers.c import pragmas, transfers
from ordain.readers.c.interpreter import Interpreter
from ordain.readers.execution.memory import Draft

_ASKS_THE_RUNTIME = re.compile(r"\bomp_(get|in|is)_\w+(?=\()")


class Caveats(NamedTuple):
    doubts: list[str]
    homes: list[tuple[str, str]]
    """For each variable, whose memory holds it as the regions start and end."""


def caveats(parts: Interpreter, used_outside: set[str]) -> Caveats:
    log = parts.openmp.device
    doubts = [*log.doubts, *(doubt for draft in parts.run.drafts for doubt in _of_statement(draft))]
    doubts += [
        str(o)
        for o in transfers.overruns(log, parts.run.drafts, parts.run.prover)
        if o.depends_on == "other sizes"
    ]
    homes, unified = [], pragmas.shares_memory(parts.unit)
    for storage, faults, lost, sides in transfers.outcomes(log, parts.run.drafts, parts.run.prover):
        root = storage.root
        if (parts.run.marked("constant", root) or storage in log.attached) and not (faults or lost):
            continue
        doubts += faults
        if lost and (root.origin != "local" or root.name in used_outside):
            doubts.append(lost)
        # The caller, or a directive outside the regions, may have left it on the device.
        lasting = root.origin == "global" and root.name in log.declared and bool(sides - {"host"})
        apart = bool(log.outside) or lasting or ("unmapped" in sides and not unified)
        if apart and "host" in sides and len(sides) > 1:
            doubts.append(
                f"{storage.name} is used on the host and on the device, and its copies are not followed"
            )
        home = "the device" if apart and sides - {"host"} else "the host"
        homes.append((storage.name, "; ".join([home, *log.outside])))
    return Caveats(list(dict.fromkeys(doubts)), homes)


def _of_statement(draft: Draft) -> Iterator[str]:
    if asked := _ASKS_THE_RUNTIME.search(draft.form):
        yield f"line {draft.line}: what {asked[0]} gives depends on where and when it runs"
    # A share starts from the operator's identity, so only folding into it does what the plain code does.
    for share in dict.fromkeys(touch.storage for touch in draft.touches if touch.storage.combines):
        updates = len({touch.writes for touch in draft.touches if touch.storage is share}) == 2
        chooses = draft.decides or bool(draft.tests)
        parallel = any(loop.parallel for loop in draft.loops)
        written = any(touch.writes and touch.storage is share for touch in draft.touches)
        folds = bool(draft.reduction) and written
        if not folds and not (parallel and (updates or (chooses and (written or draft.decides)))):
            yield f"line {draft.line}: {share.name} holds only a part of its reduction here"
