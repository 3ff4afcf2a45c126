"""isl's schedule trees. They are read here as YAML, since isl's own reader crashes on some malformed ones."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import islpy as isl
import yaml

from ordain.model.errors import InputError, Position, UndecidedError, nearest
from ordain.model.isl_terms import parse_isl
from ordain.model.schedule import Mark

MAX_DEPTH = 200
MAX_NODES = 10_000
_COINCIDENT = (
    "the loops of every band run in order: a `coincident` flag is not a request to run one in parallel, "
    'a `mark: "parallel"` above the band is'
)

_KINDS = ("domain", "schedule", "sequence", "set", "filter", "mark", "context", "guard", "leaf")
_BAND_KEYS = ("permutable", "coincident", "options")
_UNSUPPORTED = ("extension", "expansion", "contraction")
_PARALLEL_MARKS = ("parallel", "vectorize", "simd")
_CONCURRENT = re.compile(r"(?i)parallel|vector|simd|thread|(?<![a-z])(omp|openmp|kernel|forall)(?![a-z])")
_UNQUOTED = re.compile(r"(?m)^([ -]*(?:domain|schedule|filter|context|guard) *: *)([^\s\"'].*)$")
_PARAMS = r"(?:\[[\w\s,']*\]\s*->\s*)?"
_MEMBER = _PARAMS + r"\{[^{}]*\}"
_BAND = re.compile(rf"\s*({_PARAMS})\w*\[\s*({_MEMBER}(?:\s*,\s*{_MEMBER})*)?\s*\]\s*")


@dataclass(frozen=True)
class Branch:
    """The instances that reach a node, with the part of their times that the nodes above it give."""

    times: Any
    length: int = 0
    marks: tuple[Mark, ...] = ()
    parallel: bool = False
    """A mark above asks for the next loop to be parallel."""

    def then(self, values: Any, unordered: bool) -> Branch:
        marks = (*self.marks, Mark(self.length)) if unordered else self.marks
        return replace(self, times=self.times.flat_range_product(values), length=self.length + 1, marks=marks)


class TreeReader:
    def __init__(self, file: str, params: Sequence[str]) -> None:
        self._file, self._params = file, params
        self._nodes = 0
        self.notes: dict[str, None] = {}
        """What the tree says that is taken to change no order."""

    def leaves(self, text: str) -> list[Branch]:
        quoted = _UNQUOTED.sub(lambda found: found[1] + json.dumps(found[2]), text.expandtabs(8))
        try:
            root = yaml.compose(quoted, yaml.SafeLoader)
        except yaml.YAMLError as error:
            mark, problem = (
                getattr(error, "problem_mark", None),
                getattr(error, "problem", "a stray character"),
            )
            position = Position(self._file, mark.line + 1 if mark else 0)
            raise InputError(f"this is not a schedule tree: {problem}", position) from None
        except RecursionError:
            raise InputError(f"a schedule tree is at most {MAX_DEPTH} deep", Position(self._file)) from None
        return list(self._walk(root, None, 0))

    def _walk(self, node: Any, branch: Branch | None, depth: int) -> Iterator[Branch]:
        self._nodes += 1
        if depth > MAX_DEPTH or self._nodes > MAX_NODES:
            self._fail(node, f"a schedule tree is at most {MAX_DEPTH} deep and has {MAX_NODES} nodes")
        kind, entries = self._entries(node)
        value = entries[kind]
        if (kind == "domain") != (branch is None):
            self._fail(node, "a schedule tree has a `domain` at its root, and nowhere else")
        if branch is None:
            branch = Branch(isl.UnionMap.from_domain(self._set(value)))
        elif kind in ("sequence", "set"):
            yield from self._children(value, branch, kind == "set", depth)
            return
        elif kind == "schedule":
            branch = self._band(value, branch)
            flags = entries["coincident"].value if "coincident" in entries else ()
            if any(getattr(flag, "value", flag) != "0" for flag in flags):
                self.notes[_COINCIDENT] = None
        elif kind == "filter":
            branch = replace(branch, times=branch.times.intersect_domain(self._set(value)))
        elif kind == "mark":
            branch = replace(branch, parallel=self._is_parallel(value) or branch.parallel)
        elif kind in ("context", "guard"):
            branch = replace(branch, times=branch.times.intersect_params(self._limit(value)))
        elif value is not node and value.value not in ("", [], "~", "null"):
            self._fail(value, "a `leaf` holds nothing")
        if "child" in entries:
            yield from self._walk(entries["child"], branch, depth + 1)
        else:
            yield branch

    def _is_parallel(self, node: Any) -> bool:
        if (mark := self._text(node)).lower() in _PARALLEL_MARKS:
            return True
        if _CONCURRENT.search(mark):
            raise UndecidedError(
                f"the mark {mark!r:.80} is not modelled; for a parallel loop write 'parallel'", self._at(node)
            )
        self.notes[f"line {self._at(node).line}: the mark {mark!r:.80} is taken to change no order"] = None
        return False

    def _entries(self, node: Any) -> tuple[str, dict[str, Any]]:
        """A node's kind, and the value of each of its keys."""
        if node.value == "leaf":
            return "leaf", {"leaf": node}
        if not isinstance(node, yaml.MappingNode):
            self._fail(node, "expected a node of a schedule tree, such as `schedule: ...`")
        entries = {self._text(key): value for key, value in node.value}
        if entries.keys() & _UNSUPPORTED:
            raise UndecidedError("extension and expansion nodes change the statements", self._at(node))
        kind = next((key for key in entries if key in _KINDS), "")
        allowed = [
            kind,
            *["child"] * (kind not in ("sequence", "set", "leaf")),
            *_BAND_KEYS * (kind == "schedule"),
        ]
        for key, _ in node.value:
            if key.value not in allowed:
                hint = "" if key.value in _KINDS else nearest(key.value, (*_KINDS, *_BAND_KEYS, "child"))
                self._fail(key, f"this is not a schedule tree: {key.value!r} cannot stand here{hint}")
        if not kind or len(entries) < len(node.value):
            self._fail(node, f"a node of a schedule tree has each key once, and one of {', '.join(_KINDS)}")
        return kind, entries

    def _children(self, node: Any, branch: Branch, unordered: bool, depth: int) -> Iterator[Branch]:
        """The children of a `set` may run in any order, so its level is marked."""
        if not isinstance(node, yaml.SequenceNode):
            self._fail(node, "expected a list of `filter` nodes")
        instances = branch.times.domain().universe()
        for k, child in enumerate(node.value):
            if self._entries(child)[0] != "filter":
                self._fail(child, "each child of a `sequence` or a `set` is a `filter`")
            place = isl.UnionMap.from_domain_and_range(instances, isl.UnionSet(f"{{ [{k}] }}"))
            yield from self._walk(child, branch.then(place, unordered), depth + 1)

    def _band(self, node: Any, branch: Branch) -> Branch:
        if not (found := _BAND.fullmatch(self._text(node))):
            self._fail(node, 'expected the members of a band, such as "[{ S0[i] -> [(i)] }]"')
        for text in re.findall(_MEMBER, found[2] or ""):
            member = parse_isl(found[1] * text.startswith("{") + text, self._at(node), self._params)
            if not isinstance(member, isl.UnionMap) or not member.every_map(_is_one_value):
                self._fail(node, "each member of a band gives an instance one value")
            branch = replace(branch.then(member, branch.parallel), parallel=False)
        return branch

    def _set(self, node: Any) -> Any:
        points = parse_isl(self._text(node), self._at(node), self._params)
        if isinstance(points, isl.UnionMap):
            return (
                points.domain() if points.is_empty() else self._fail(node, "expected a set, not a relation")
            )
        return points

    def _limit(self, node: Any) -> Any:
        """Outside it nothing is claimed to run."""
        points = self._set(node)
        if not points.universe().intersect_params(points.params()).is_subset(points):
            raise UndecidedError("a context or a guard may only speak of parameters", self._at(node))
        return points.params()

    def _text(self, node: Any) -> str:
        return node.value if isinstance(node, yaml.ScalarNode) else self._fail(node, "expected a quoted text")

    def _at(self, node: Any) -> Position:
        return Position(self._file, node.start_mark.line + 1)

    def _fail(self, node: Any, message: str) -> NoReturn:
        raise InputError(message, self._at(node))


def _is_one_value(part: Any) -> bool:
    return part.dim(isl.dim_type.out) == 1
