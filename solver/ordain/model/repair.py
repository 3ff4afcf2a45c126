"""The answer to `fix`."""

from __future__ import annotations

import difflib
from dataclasses import dataclass, field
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

    def __bool__(self) -> bool:
        return bool(self.verdict)

    @property
    def diff(self) -> str:
        """The changes as a unified diff; empty where there are none."""
        before, after = ([f"{row}\n" for row in _rows(text)] for text in (self.original, self.text))
        return "".join(difflib.unified_diff(before, after, self.file, self.file))

    def to_json(self) -> dict[str, Any]:
        return {
            **self.verdict.to_json(),
            "version": JSON_VERSION,
            "changes": list(self.changes),
            "diff": self.diff,
            **({"reason": self.reason} if self.reason else {}),
        }


def _rows(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n")
