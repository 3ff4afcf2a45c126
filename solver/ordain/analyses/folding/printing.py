"""Folded programs in the program language. A user's text is only ever a string or a comment."""

from __future__ import annotations

import builtins
import json
import keyword
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, groupby

from ordain.analyses.folding.cases import Case
from ordain.analyses.folding.fitting import Function, Piece
from ordain.analyses.folding.folded import Folded, Repeat, Statement
from ordain.model import terms
from ordain.model.linear import tidy
from ordain.model.terms import Term, Var
from ordain.readers.python.names import ACTOR_WORDS, WORDS

RESERVED = frozenset({*WORDS, *ACTOR_WORDS, *keyword.kwlist, *dir(builtins), "ordain", "lang"})
_INDENT = "    "


class _Names:
    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = {*RESERVED, *taken}

    def fresh(self, text: str, fallback: str) -> str:
        """An identifier like the text, without its numbers: those count layers and steps."""
        owners = r"^rank\d+\.|\b(self|torch|\w*ctx|the|of)\b|\(.*"
        stem = "_".join(re.findall(r"[A-Za-z]\w*", re.sub(owners, " ", text), re.ASCII)[-3:]) or fallback
        name = next(n for k in count(1) if (n := f"{stem}_{k}" if k > 1 else stem) not in self._taken)
        self._taken.add(name)
        return name


def source_of(cases: Sequence[Case], script: str, args: Sequence[str]) -> str:
    """A file with a program for each case, and in it for each actor that differs."""
    lines = [
        _comment(f"Folded from captures of: {' '.join([script, *args])}"),
        "# Work on memory that stays on one stream is left out, unless its reuse could race.",
        "from ordain.lang import *",
    ]
    titles = _Names(())
    for case in cases:
        actors: dict[Folded, list[str | None]] = {}
        for actor, folded in case.programs.items():
            actors.setdefault(folded, []).append(actor)
        for folded, (actor, *alike) in actors.items():
            title = titles.fresh(os.path.splitext(os.path.basename(script))[0], "script")
            notes = [f"{name} = {value}" for name, value in case.fixed.items()]
            notes += [str(each) for each in (actor, *alike) if each]
            lines += ["", "", *[_comment(f"For {', '.join(notes)}")] * bool(notes), "@program"]
            lines.append(f"def {title}({', '.join(f'{name}: size' for name in case.least)}):")
            lines += _indented(_Printer(folded, case).lines())
    return "\n".join(lines) + "\n"


def conditions_of(case: Case) -> list[str]:
    least = [f"{name} >= {case.first(name, value)}" for name, value in case.least.items()]
    return least + [f"{k} % {p} == {case.origin[k] % p}" for k, p in case.periods.items() if p > 1]


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (_INDENT + line for line in lines)


def _comment(text: str) -> str:
    """One line, which neither Python nor the reader takes for a directive."""
    return "# " + re.sub(r"(coding|ordain)([:=])", r"\1 \2", json.dumps(text)[1:-1].replace("#", " "))


class _Printer:
    def __init__(self, folded: Folded, case: Case) -> None:
        self._folded, self._case = folded, case
        self._names = _Names(case.least)
        self._variables = {
            f"i.{d}": Var(self._names.fresh("ijkmn"[d % 5], "")) for d in range(_depth(folded.body))
        }
        self._streams = [self._names.fresh(name, "side") for name in folded.streams]
        self._arrays = [self._names.fresh(a.name, "done" if a.is_event else "tensor") for a in folded.arrays]

    def lines(self) -> Iterator[str]:
        yield f"assume({' and '.join(conditions_of(self._case))})"
        yield from (f"{name} = stream()" for name in self._streams)
        for name, array in zip(self._arrays, self._folded.arrays):
            shape = ", ".join(map(self._term, array.members + array.cells))
            yield f"{name} = {'event' if array.is_event else 'buffer'}({shape})"
        yield from self._body(self._folded.body)

    def _term(self, term: Term) -> str:
        return terms.show(terms.substitute(term, self._variables))

    def _body(self, body: Sequence[Statement | Repeat]) -> Iterator[str]:
        for when, parts in groupby(body, lambda part: part.when):
            lines = [line for lane, each in groupby(parts, self._lane) for line in self._on(lane, list(each))]
            yield from lines if when is True else (f"if {self._term(when)}:", *_indented(lines))

    def _lane(self, part: Statement | Repeat) -> str:
        if isinstance(part, Repeat) or part.key.kind in ("alloc", "free", "synchronize"):
            return ""
        return "host" if part.key.stream is None else self._streams[part.key.stream]

    def _on(self, lane: str, parts: Sequence[Statement | Repeat]) -> Iterable[str]:
        lines: list[str] = []
        for _, group in groupby(enumerate(parts), lambda each: _call(*each)):
            alike = [part for _, part in group]
            if isinstance(loop := alike[0], Repeat):
                turns = f"range({self._term(loop.turns)})"
                over = f"reversed({turns})" if loop.falls else turns
                lines += [
                    f"for {self._term(Var(loop.variable))} in {over}:",
                    *_indented(self._body(loop.body)),
                ]
            else:
                lines += self._statement([part for part in alike if isinstance(part, Statement)])
        return (f"with {lane}:", *_indented(lines)) if lane else lines

    def _statement(self, alike: Sequence[Statement]) -> Iterator[str]:
        """The accesses of one op, neighbouring allocations or frees, or one step that orders."""
        key, target = alike[0].key, alike[0].target
        others = ", ".join(self._streams[other] for other in key.others)
        note = f"  {_comment(_brief(key.site))}" * bool(key.site)

        def cells(kind: str) -> str:
            return ", ".join(self._cells(s.target) for s in alike if s.target and s.key.kind == kind)

        if key.kind in ("read", "write"):
            lists = [f"{mode}s=[{cells(mode)}]" for mode in ("read", "write") if cells(mode)]
            yield f"op({', '.join([ascii(key.name), *lists])}){note}"
        elif key.kind in ("alloc", "free") and key.stream is not None:
            blocks = f"[{cells(key.kind)}]" if len(alike) > 1 else cells(key.kind)
            recorded = f", recorded=[{others}]" * bool(others)
            yield f"{key.kind}({blocks}, pool={self._streams[key.stream]}{recorded})"
        elif target:
            yield from self._for_event(key.kind, target, note)
        else:
            yield f"{key.kind}({others}){note}"

    def _for_event(self, word: str, target: Function, note: str) -> Iterator[str]:
        if isinstance(target, Piece):
            yield f"{word}({self._cells(target)}){note}"
            return
        yield f"if {self._term(target.test)}:"
        yield from _indented(self._for_event(word, target.then, note))
        yield "else:"
        yield from _indented(self._for_event(word, target.otherwise, note))

    def _cells(self, target: Function, inner: bool = False) -> str:
        if not isinstance(target, Piece):
            then, otherwise = self._cells(target.then, True), self._cells(target.otherwise)
            text = f"{then} if {self._term(target.test)} else {otherwise}"
            return f"({text})" if inner else text
        rank = len((array := self._folded.arrays[target.label]).members)
        index, box = list(map(self._term, target.values[:rank])), target.values[rank:]
        while box and box[-2:] == (0, array.cells[len(box) // 2 - 1]):
            box = box[:-2]
        for start, stop in zip(box[::2], box[1::2]):
            is_single = tidy(terms.sub(stop, start)) == 1
            index.append(self._term(start) if is_single else f"{self._term(start)} : {self._term(stop)}")
        return self._arrays[target.label] + f"[{', '.join(index)}]" * bool(index)


def _call(position: int, part: Statement | Repeat) -> object:
    """The same for neighbours that are written as one call."""
    if isinstance(part, Repeat) or part.key.kind in ("record", "wait", "synchronize"):
        return position
    return part.key._replace(kind=part.key.kind.replace("read", "write"), origin=None)


def _depth(body: Sequence[Statement | Repeat]) -> int:
    return max((1 + _depth(part.body) for part in body if isinstance(part, Repeat)), default=0)


def _brief(site: str) -> str:
    return ", in ".join(map(os.path.basename, site.split("\0")))
