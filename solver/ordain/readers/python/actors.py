"""The words for barriers, groups and messages, as what their statements do."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from typing import Any

from ordain.model import terms
from ordain.model.linear import tidy
from ordain.model.program import Access, Place
from ordain.model.sync import EVERY_MEMBER, Sync
from ordain.model.terms import Term
from ordain.readers.python.declarations import arguments
from ordain.readers.python.expressions import Expressions
from ordain.readers.python.values import Choice, Items, Part, Range

_MAX_PENDING = 32
Given = Mapping[str, ast.expr]


class SyncReader:
    """Each method leaves in `indexes` the members of arrays that it names, which are held to their bounds."""

    def __init__(self, scope: Expressions) -> None:
        self._scope = scope
        self.indexes: list[Access] = []

    def of_op(self, call: ast.Call, given: Given) -> Sync[Place] | None:
        scope = self._scope
        if "signals" in given and "group" in given:
            scope.fail(call, "an op takes a group or signals a barrier, and not both")
        if "signals" in given:
            nbytes = self._number(given, "nbytes", 1, least=1)
            return Sync("signal", self._member(given["signals"], "barrier"), (0, terms.sub(0, nbytes)))
        if "nbytes" in given:
            scope.fail(given["nbytes"], "nbytes is for an op that signals a barrier")
        return Sync("", group=self._group(given)) if "group" in given else None

    def arrive(self, call: ast.Call) -> Sync[Place]:
        given = arguments(self._scope, call, ("barrier", "count", "expect"), required=1)
        values = (self._number(given, "count", 1, least=0), self._number(given, "expect", 0, least=0))
        return Sync("arrive", self._member(given["barrier"], "barrier"), values)

    def commit(self, call: ast.Call) -> Sync[Place]:
        return Sync("commit", group=self._group(arguments(self._scope, call, ("group",), required=1)))

    def wait(self, call: ast.Call) -> Sync[Place]:
        scope = self._scope
        given = arguments(scope, call, ("what", "parity", "phase", "pending"), required=1)
        place = scope.place(what := given.pop("what"), ("barrier", "group"))
        self._named(what, place)
        if scope.kind_of(what) == "group":
            pending = self._number(given, "pending", EVERY_MEMBER, least=0)
            if given.keys() - {"pending"} or not isinstance(pending, int) or pending > _MAX_PENDING:
                scope.fail(call, f"a wait on a group takes only pending=, a constant up to {_MAX_PENDING}")
            return Sync("pending", None, (pending,), place)
        if list(given) not in (["parity"], ["phase"]):
            scope.fail(call, "a wait on a barrier takes either parity= or phase=")
        ((key, node),) = given.items()
        if isinstance(value := scope.fixed_integer(node), int) and key == "parity" and value not in (0, 1):
            scope.fail(node, "a parity is 0 or 1")
        return Sync("parity" if key == "parity" else "phase", place, (value,))

    def call(self, call: ast.Call, word: Any) -> tuple[Sync[Place], list[Access]]:
        """A send, a receive or a collective, with its accesses."""
        scope = self._scope
        peer = {"send": "to", "recv": "source", "collective": "among"}[word]
        keys = ("name", peer, "reads", "writes") if word == "collective" else ("name", "cells", peer)
        given = arguments(scope, call, (*keys, "tag", "group"), required=2 + (word != "collective"))
        name, holes = scope.text(given["name"])
        if holes:
            scope.fail(given["name"], "the name of a call is a constant; put what varies in tag=")
        sides: Any = {"send": {"cells": "read"}, "recv": {"cells": "write"}}.get(
            word, {"reads": "read", "writes": "write"}
        )
        accesses, sizes = list[Access](), list[Term]()
        for key, mode in sides.items():
            cells = scope.value(given[key]) if key in given else Items(())
            accesses += scope.accesses(given.get(key, call), cells, mode)
            sizes.append(tidy(_size(cells, scope)))
        if any(map(terms.is_opaque, sizes)):
            scope.fail(call, "the number of cells in a call cannot depend on data")
        target = self._team(given[peer]) if word == "collective" else self._member(given[peer], "actor")
        group = self._group(given) if "group" in given else None
        return Sync(word, target, (name, self._number(given, "tag", 0), *sizes), group), accesses

    def _number(self, given: Given, key: str, default: int, least: int | None = None) -> Term:
        if key not in given:
            return default
        value = self._scope.fixed_integer(given[key])
        if least is not None and isinstance(value, int) and value < least:
            self._scope.fail(given[key], f"{key} is at least {least}")
        return value

    def _group(self, given: Given) -> Place:
        return self._member(given["group"], "group")

    def _member(self, node: ast.expr, kind: str) -> Place:
        return self._named(node, self._scope.place(node, (kind,)))

    def _named(self, node: ast.expr, place: Place) -> Place:
        if any(map(terms.is_opaque, place.index)):
            self._scope.fail(node, "the choice of a barrier, a group or an actor cannot depend on data")
        self.indexes.append(Access.at("index", place.array, place.index))
        return place

    def _team(self, node: ast.expr) -> Place:
        """Equal teams get equal values, however they are spelt."""
        team = self._scope.value(node)
        if not isinstance(team, Part) or team.array.kind != "actor":
            self._scope.fail(node, "a team is an array of actors or a slice of one, as in rank[i, :]")
        index: list[Term] = []
        for axis in team.axes:
            start, stop, step = axis[:3] if isinstance(axis, Range) else (axis, terms.add(axis, 1), 1)
            if not isinstance(step, int) or step < 0 or terms.is_opaque(terms.add(start, stop)):
                self._scope.fail(
                    node, "a team's slice has a constant positive step, and does not depend on data"
                )
            last = tidy(
                terms.add(start, terms.mul(step, terms.div(terms.sub(terms.sub(stop, start), 1), step)))
            )
            index += start, last, step if step == 1 else terms.choose(terms.lt(start, last), step, 1)
        self.indexes += team.accesses("index")
        return Place(team.array.name, tuple(index))


def _size(cells: object, scope: Expressions) -> Term:
    """The number of cells, counting each item of a list apart."""
    if isinstance(cells, Items):
        return terms.dot([1] * len(cells.values), [_size(item, scope) for item in cells.values])
    if isinstance(cells, Choice):
        return terms.dot(
            [1] * len(cells.cases), [terms.choose(c, _size(v, scope), 0) for c, v in cells.cases]
        )
    size: Term = 1
    for length in _lengths(cells, scope) if isinstance(cells, Part) else ():
        size = terms.mul(size, length)
    return size


def _lengths(part: Part, scope: Expressions) -> Iterator[Term]:
    return (scope.length(axis) for axis in part.axes if isinstance(axis, Range))
