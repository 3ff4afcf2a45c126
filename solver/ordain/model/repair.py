"""The answer to `fix`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import Match, SequenceMatcher
from itertools import groupby
from typing import Any

from ordain.model.verdict import JSON_VERSION, Verdict


@dataclass(frozen=True)
class Repair:
    """A program or trace with synchronisation added or removed.

    `verdict` is that of `text`. Where nothing could be fixed, `text` is the input as it was and
    `reason` says why. It is true only when the verdict is `proved`.
    """

    verdict: Verdict
    original: str = field(default="", repr=False)
    text: str = field(default="", repr=False)
    changes: tuple[str, ...] = ()
    """Each change in words."""
    reason: str | None = None
    file: str = ""
    origins: Sequence[int] | None = field(default=None, kw_only=True, repr=False, compare=False)
    """For each line of `text` its number in `original`, or 0. Not part of the public interface."""

    def __bool__(self) -> bool:
        return bool(self.verdict)

    @property
    def diff(self) -> str:
        """The changes as a unified diff; empty where there are none."""
        before, after = _rows(self.original), _rows(self.text)
        matcher = _Known(self.origins, len(before)) if self.origins else SequenceMatcher(None, before, after)
        rows = []
        for hunk in matcher.get_grouped_opcodes():
            (_, start, _, new_start, _), (_, _, stop, _, new_stop) = hunk[0], hunk[-1]
            rows.append(f"@@ -{_span(start, stop)} +{_span(new_start, new_stop)} @@")
            for change, i, j, k, m in hunk:
                rows += [("-" if change != "equal" else " ") + row for row in before[i:j]]
                rows += ["+" + row for row in after[k:m] if change != "equal"]
        return "\n".join([f"--- {self.file}", f"+++ {self.file}", *rows, ""]) if rows else ""

    def to_json(self) -> dict[str, Any]:
        return {
            **self.verdict.to_json(),
            "version": JSON_VERSION,
            "changes": list(self.changes),
            "diff": self.diff,
            **({"reason": self.reason} if self.reason else {}),
        }


class _Known(SequenceMatcher[str]):
    """A matcher that is told the matches. A search for them would be quadratic in a long trace."""

    def __init__(self, origins: Sequence[int], size: int) -> None:
        super().__init__()
        self._blocks: list[Match] = []
        for shift, run in groupby(
            enumerate(origins), lambda line: line[1] - 1 - line[0] if line[1] else None
        ):
            if shift is not None and (lines := list(run)):
                self._blocks.append(Match(lines[0][1] - 1, lines[0][0], len(lines)))
        self._blocks.append(Match(size, len(origins), 0))

    def get_matching_blocks(self) -> list[Match]:
        return self._blocks


def _span(start: int, stop: int) -> str:
    return str(stop) if stop - start == 1 else f"{start + (stop > start)},{stop - start}"


def _rows(text: str) -> list[str]:
    printable = text.encode(errors="surrogateescape").decode(errors="replace")
    return [row.removesuffix("\n") for row in re.findall(r"[^\r\n]*(?:\r?\n|\r)|[^\r\n]+", printable)]
