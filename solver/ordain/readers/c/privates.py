"""The clauses that give a construct its own copies of variables."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from pycparser import c_ast

from ordain.model import terms
from ordain.model.errors import InputError
from ordain.model.terms import Term, Var
from ordain.readers.c.datatypes import ArrayOf, Integer, PointerTo
from ordain.readers.c.directives import LOOP_WORDS, Directive, Item, Scop, listed
from ordain.readers.c.loops import Loops, header_of
from ordain.readers.c.memory import Address, Storage, Value
from ordain.readers.c.parse import names_in

Linear = tuple[tuple[Storage, Term, Term], ...]


class Privates(Loops):
    parallel_constructs: tuple[Directive, ...] = ()
    """The enclosing constructs that start threads or divide work."""

    @contextmanager
    def privatised(self, directive: Directive, copies: int, loops: int = 0) -> Iterator[Linear]:
        """Runs a construct on its copies, and then hands their results back."""
        key = self.key(directive.node, "private")
        scope, linear, results = self.scope.new_child(), [], []
        for name, (clause, modifier) in self._data_clauses(directive, loops).items():
            original = self.scope.get(name)
            if not isinstance(original, Storage):
                if clause in ("counter", "default"):
                    continue
                raise InputError(
                    f"{clause}({name}) names no variable that is declared here", directive.position
                )
            copy = self._copy(directive, original, copies, name)
            starts_alike = clause in ("linear", "default") or name in directive.names("firstprivate")
            changes = {*copy.family(), *original.family()} & self.written(key)
            if starts_alike and not changes and clause != "linear":
                continue  # never written, a copy cannot be told from the original
            scope[name], place = copy, self.place_of(original)
            if starts_alike:
                copy.inherits = True
                self._hand_in(directive, place, copy)
            if clause == "linear" and isinstance(copy.type, Integer):
                step = self.integer(self.evaluate(directive.expression(modifier or "1")))
                linear.append((copy, self.integer(self.peek(place)), step))
            elif clause == "linear":
                self.forget([copy])
            elif clause == "reduction" and isinstance(original.type, PointerTo):
                place, copy = self._share_of_target(directive, place, copy, copies)
            if clause == "reduction":
                copy.section = self._section(directive, name, original)
            if (
                clause == "reduction"
                and place.address
                and place.address.storage
                and not self._nested(directive)
            ):
                copy.combines = (place.address.storage, modifier.split(",")[-1].strip())
                self.clobber(place.address.storage.family())
            elif clause in ("reduction", "lastprivate", "linear") or (
                clause == "counter" and directive.lanes_only
            ):
                results.append((name, place, clause))
            elif clause == "counter" and directive.has("simd", "loop"):
                self.clobber([original])
        with self.changed(scope=scope), self.watching(key):
            yield tuple(linear)
        self.line = directive.position.line
        for name, place, clause in results:
            self._hand_back(directive, f"{clause}({name})", place, clause == "counter")

    def _section(self, directive: Directive, name: str, original: Storage) -> tuple[Term, Term] | None:
        """The bounds in `reduction(+: a[first:length])`, counted from the start of the array."""
        found = re.search(
            rf"\b{re.escape(name)}\s*\[([^:\[\]]*):([^:\[\]]+)\]", ",".join(directive.texts("reduction"))
        )
        place = self.place_of(original)
        start = (self.peek(place) if isinstance(original.type, PointerTo) else place).address
        if not found or not start or any(steps != 0 for steps in start.steps):
            return None
        with self.changed(draft=None):
            first, length = (
                self.evaluate(directive.expression(text.strip() or "0")) for text in found.groups()
            )
        return self.integer(first), self.integer(length)

    def _nested(self, directive: Directive) -> bool:
        """Whether a construct has parallelism outside or inside it, other than that of its own team."""
        others = [outer for outer in self.parallel_constructs if outer is not directive]
        allowed = 0 if directive.forks or directive.lanes_only else 1
        return len(others) > allowed or self.marked("nests", self.key(directive.node))

    def _data_clauses(self, directive: Directive, loops: int) -> dict[str, tuple[str, str]]:
        """Each variable that is not shared, with the clause that says so and the clause's modifier."""
        found: dict[str, tuple[str, str]] = {}
        if {"private", "firstprivate"} & set(directive.texts("default")):
            shared = directive.names("shared")
            found = {name: ("default", "") for name in _names_in(directive.body) if name not in shared}
        item, counters = directive.body, set()
        for _ in range(loops if directive.has(*LOOP_WORDS) else 0):
            header = header_of(item)
            assert header
            counters.add(header.name)
            if not isinstance(item.init, c_ast.DeclList):
                found[header.name] = ("counter", "")
            item = self.only_item(item.stmt)
        for clause in ("private", "firstprivate", "lastprivate", "linear", "reduction"):
            for text in directive.texts(clause):
                names, modifier = listed(clause, text)
                for name in names:
                    found[name] = (
                        "lastprivate" if clause == "linear" and name in counters else clause,
                        modifier,
                    )
        return found

    def _copy(self, directive: Directive, original: Storage, copies: int, tag: str) -> Storage:
        copy = self.storage(self.key(directive.node, "copy", tag), original.name, original.type, "local")
        copy.copies, copy.cell, copy.combines = copies, original.cell, None
        self.clear(copy)
        return copy

    def _share_of_target(
        self, directive: Directive, place: Value, copy: Storage, copies: int
    ) -> tuple[Value, Storage]:
        """For `reduction(+: p[0:n])`: points the copy of p at a copy of its array; gives both arrays."""
        array = self.target(self.peek(place))
        address = array.address
        if not address or not address.storage or len(address.path) > 1:
            self.gap(f"it is not known what {copy.name} points to", doubtful=True)
            return place, copy
        share = self._copy(directive, address.storage, copies, f"*{copy.name}")
        self.state.values[copy] = replace(address, storage=share)
        return Value(ArrayOf(array.type, None), address=Address(address.storage)), share

    def _hand_in(self, directive: Directive, place: Value, copy: Storage) -> None:
        with self.statement(directive.node, "test") as draft:
            if self._beside_other_work(directive):
                for leaf in self.leaves(place):
                    self.touch(leaf, writes=False)
            self.describe(draft, copy.name, Value(place.type, form=f"firstprivate({copy.name})"))
        with self.changed(draft=None, watchers=[]):
            whole = isinstance(place.type, ArrayOf)
            self.store(self.place_of(copy), self.unknown(place.type, "a copy") if whole else self.peek(place))

    def _hand_back(self, directive: Directive, text: str, place: Value, counter: bool) -> None:
        """The write with which a construct ends. It is made once, however many threads the construct has."""
        storage = place.address and place.address.storage
        in_memory = storage in self.in_memory
        with self.statement(directive.node) as draft:
            if draft and draft.loops != self.loops:
                draft.domain = terms.conj(draft.domain, terms.eq(Var(draft.loops[-1].variable), 0))
            with self.changed(draft=draft if self._beside_other_work(directive) else None, counting=counter):
                for leaf in self.leaves(place):
                    self.store(leaf, self.unknown(leaf.type, text))
            self.describe(draft, text, Value(place.type, form=text))
        if counter and storage and storage in self.in_memory and not in_memory:
            self.in_memory.remove(storage)  # until something reads it
            self.assumptions.append(
                f"the value that `omp simd` leaves in the shared {storage.name} is assumed unused"
            )

    def _beside_other_work(self, directive: Directive) -> bool:
        others = [outer for outer in self.parallel_constructs if outer is not directive]
        return bool(others) or bool(self.region and self.region.scop)


def _names_in(item: Item) -> list[str]:
    if isinstance(item, Directive | Scop):
        parts = item.items if isinstance(item, Scop) else [item.body] if item.body else []
        return [name for part in parts for name in _names_in(part)]
    return sorted(names_in(item))
