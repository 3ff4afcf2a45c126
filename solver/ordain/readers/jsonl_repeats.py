"""Lines that repeat an earlier one, but for their `meta` and an op's name, are added many at a time.

Traces are mostly loops. A line's *form* is its JSON as written again without those two. The first line of
each form goes the ordinary way, and so does any line in doubt: nothing is refused here.
"""

from __future__ import annotations

import io
from collections.abc import Sequence
from itertools import compress, repeat
from typing import Any

import msgspec
import numpy as np

from ordain.model.trace_builder import Repeat, TraceBuilder
from ordain.readers.jsonl_lines import Line, Op

UNREADABLE = (msgspec.MsgspecError, UnicodeError, RecursionError)

_SAMPLE = 8
_ENCODER = msgspec.json.Encoder()


class Repeats:
    def __init__(self, trace: TraceBuilder) -> None:
        self._trace = trace
        self._decode = msgspec.json.Decoder(Line).decode
        self._steps: list[Repeat] = []
        self._forms: dict[bytes, int] = {}
        self._texts: dict[bytes, int] = {}
        """Positions in `_steps`. A line with no `meta` is also known by its text, which saves parsing it."""

    def remember(self, text: bytes, line: Line) -> None:
        """Takes note of a line that issued the last step and no other, and strips it."""
        if step := self._trace.last_step(line.name if isinstance(line, Op) else None):
            _, (meta,) = _stripped([line])
            self._forms.setdefault(_ENCODER.encode_lines([line]), len(self._steps))
            if meta is None:
                self._texts[text] = len(self._steps)
            self._steps.append(step)

    def add(self, text: bytes, number: int) -> bool:
        """Adds a line if its text is known."""
        if (known := self._texts.get(text)) is not None:
            self._trace.repeat(self._steps[known], number)
        return known is not None

    def add_all(self, texts: Sequence[bytes], first: int) -> bool:
        """Adds some lines if each is a repeat, and otherwise none."""
        if not self._forms or not self._recognised(texts[-_SAMPLE:]):
            return False
        which, unknown = np.full(len(texts), -1), texts
        if any(text in self._texts for text in texts[-_SAMPLE:]):
            which = np.fromiter(map(self._texts.get, texts, repeat(-1)), np.intp, len(texts))
            unknown = list(compress(texts, (which < 0).tolist()))
        fresh = which < 0
        if not (found := self._recognised(unknown)):
            return False
        known, given, metas = found
        which[fresh] = np.fromiter(known, np.intp, len(known))
        used = np.bincount(which) > 0
        steps, which = [self._steps[k] for k in np.flatnonzero(used).tolist()], used.cumsum()[which] - 1
        names = np.array([step.name for step in steps], object)[which]
        names[fresh] = np.fromiter(given, object, len(given))
        if len(metas) < len(texts):
            rest = iter(metas)
            metas = (
                [next(rest) if new else None for new in fresh.tolist()]
                if metas != [None] * len(metas)
                else []
            )
        self._trace.repeat_all(steps, which, names, metas, first)
        return True

    def _recognised(self, texts: Sequence[bytes]) -> tuple[list[int], list[str | None], list[Any]] | None:
        """The step, name and `meta` of each line; None unless all are well formed, and of known forms."""
        try:
            lines = list(map(self._decode, texts))
            names, metas = _stripped(lines)
            forms = _ENCODER.encode_lines(lines)
            steps = list(map(self._forms.__getitem__, io.BytesIO(forms)))
            return (steps, names, metas) if _no_key_twice(texts, forms, names, metas) else None
        except (KeyError, *UNREADABLE):
            return None


def _stripped(lines: Sequence[Line]) -> tuple[list[str | None], list[Any]]:
    """Takes each op's name and each `meta` out of some lines."""
    names, metas = [], []
    for line in lines:
        name = None
        if type(line) is Op:
            name, line.name = line.name, ""
        names.append(name)
        metas.append(line.meta)
        line.meta = None
    return names, metas


def _no_key_twice(texts: Sequence[bytes], forms: bytes, names: list[str | None], metas: list[Any]) -> bool:
    """Each key has a colon, and steps that are written again can only have lost some."""
    text = b",".join(texts)
    if b"\\" in text and b"\\u003" in text:  # a colon may be spelled that way
        return False
    kept = _colons(forms) + _colons(_ENCODER.encode((names, metas))) + len(metas) - metas.count(None)
    given = _colons(text)
    # A form leaves out the keys that are given their defaults, and the slower way does not.
    return given == kept or given == _colons(_ENCODER.encode(msgspec.json.decode(b"[%b]" % text)))


def _colons(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(":")))
