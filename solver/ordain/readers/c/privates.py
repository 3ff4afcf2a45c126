"""The clauses that give a construct its own copies of variables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

from ordain.model import terms
from ordain.model.errors import InputError
from ordain.model.terms import Term, Var
from ordain.readers.c.calls import Calls
from ordain.readers.c.clauses import data_clauses, increments
from ordain.readers.c.constructs import Nesting, is_concurrent
from ordain.readers.c.declarations import Declarations
from ordain.readers.c.directives import LOOP_WORDS, Directive
from ordain.readers.c.expressions import Expressions
from ordain.readers.c.loops import Loops, header_of
from ordain.readers.c.outline import Outline
from ordain.readers.c.parse import Node
from ordain.readers.c.sections import section_of
from ordain.readers.execution.arithmetic import Arithmetic
from ordain.readers.execution.datatypes import VOID, ArrayOf, Integer, PointerTo, Record, split
from ordain.readers.execution.machine import Machine, Scoped
from ordain.readers.execution.memory import Address, Draft, Storage, Value
from ordain.readers.execution.places import Places

Linear = tuple[tuple[Storage, Term, Term], ...]
_OPERATORS = ("+", "-", "*", "&", "|", "^", "&&", "||", "min", "max")


@dataclass
class Privates(Scoped):
    outline: Outline
    run: Machine
    places: Places
    arithmetic: Arithmetic
    expressions: Expressions
    calls: Calls
    declarations: Declarations
    loops: Loops
    parallel_constructs: tuple[Directive, ...] = ()
    """The enclosing constructs that start threads or divide work."""
    nesting: Nesting = ()
    """All the enclosing constructs that others bind to, as they are written."""

    @contextmanager
    def reading_clause(self, directive: Directive, text: str) -> Iterator[None]:
        """What a clause reads is a statement only where another thread may write it meanwhile."""
        beside_others = is_concurrent(self.nesting)
        with self.run.statement(directive.node, "test") if beside_others else nullcontext() as draft:
            with self.run.changed(draft=draft):
                yield
            self.declarations.describe(draft, text, Value(VOID, form=text))

    def nest(self, directive: Directive, loops: int) -> list[Node]:
        """The loops that a construct divides, outermost first."""
        nest: list[Node] = []
        item = directive.body
        while directive.has(*LOOP_WORDS) and len(nest) < loops and header_of(item):
            nest.append(item)
            item = self.loops.only_item(item.stmt)
        return nest

    @contextmanager
    def privatised(self, directive: Directive, copies: int, nest: Sequence[Node] = ()) -> Iterator[Linear]:
        """Runs a construct on its copies, and then hands their results back."""
        key = self.run.key(directive.node, "private", directive.words)
        scope, results = self.run.scope.new_child(), []
        linear: Linear = ()
        originals: dict[Storage, str] = {}
        seen_before = key in self.run.knowledge.written
        for name, (clause, item, modifier) in data_clauses(directive, nest).items():
            original = self.run.scope.get(name)
            if not isinstance(original, Storage):
                if not item:
                    continue
                raise InputError(
                    f"{clause}({name}) names no variable that is declared here", directive.position
                )
            if not item and (
                self.run.marked("threadprivate", original) or self.run.marked("constant", original)
            ):
                continue
            copy, place = self._copy(directive, original, copies, name), self.places.place_of(original)
            copy.inherits = clause in ("linear", "firstprivate") or name in directive.names("firstprivate")
            copy.blank = not copy.inherits and clause in ("private", "lastprivate")
            changes = {*copy.family(), *original.family()} & self.run.written(key)
            if clause == "firstprivate" and seen_before and not changes:
                if is_concurrent(self.nesting) and self.run.region and not self.run.region.scop:
                    self._hand_in(directive, place, copy)
                continue  # never written, a copy cannot be told from the original
            scope[name] = copy
            if copy.inherits:
                self._hand_in(directive, place, copy)
            lanes = directive.has("simd") or directive.words == ("teams", "loop")
            if lanes and changes and (clause == "firstprivate" or (clause == "private" and not item)):
                self.run.gap(f"iterations of `{directive}` that run at once may share the {clause} {name}")
            if clause == "linear":
                linear += self._linear(directive, copy, place, modifier, nest)
            elif clause == "reduction":
                place = self._share(directive, item, modifier, place, copy)
            storage = place.address and place.address.storage
            if storage and clause not in ("private", "counter"):
                originals.update(dict.fromkeys(storage.family(), clause))
            if clause == "reduction" and storage and self._combines(directive, storage):
                self.run.clobber(storage.family())
            elif clause in ("reduction", "lastprivate", "linear") or (
                clause == "counter" and directive.lanes_only
            ):
                results.append((name, place, clause))
            elif clause == "counter" and directive.has("simd", "loop"):
                self.run.clobber([original])
        first = len(self.run.drafts)
        with self.run.changed(scope=scope), self.run.watching(key):
            yield linear
        self.run.line = directive.position.line
        if directive in self.parallel_constructs:
            for name, clause in _also_used(self.run.drafts[first:], originals):
                self.run.gap(f"{name} is {clause} here, and the construct also uses the original")
        for name, place, clause in results:
            self._hand_back(directive, f"{clause}({name})", place, clause == "counter")

    def _linear(
        self, directive: Directive, copy: Storage, place: Value, step: str, nest: Sequence[Node]
    ) -> Linear:
        """A variable's first value and its step, which each iteration must add to it just once."""
        if not isinstance(copy.type, Integer) or not nest:
            self.run.forget([copy])
            return ()
        with self.reading_clause(directive, step):
            rise = self.arithmetic.integer(self.expressions.evaluate(directive.expression(step)))
        steps = increments(copy.name, nest[-1].stmt)
        with self.run.changed(draft=None):
            amounts = [
                self.arithmetic.integer(self.expressions.evaluate(node)) if node else 1
                for _, node in steps or ()
            ]
        added = terms.dot([sign for sign, _ in steps or ()], amounts)
        if steps is None or not self.run.sure(terms.eq(added, rise)):
            self.run.gap(f"it is not clear that each iteration adds {step} to the linear {copy.name}", True)
        return ((copy, self.arithmetic.integer(self.places.peek(place)), rise),)

    def _share(self, directive: Directive, item: str, operator: str, place: Value, copy: Storage) -> Value:
        """Makes a copy a reduction's share, and gives the place that it is combined into."""
        if operator not in _OPERATORS and not self.run.marked("reduction", operator):
            self.run.gap(f"the reduction {operator} is not declared here")
        with self.run.changed(draft=None):
            span = section_of(self.expressions, directive, item)
        name = copy.name
        if isinstance(place.type, PointerTo):
            place, copy = self._share_of_target(directive, place, copy, copy.copies)
        assert place.address
        storage = place.address.storage
        if span and span.storage is storage:
            copy.section = span.bounds
        else:
            self.run.gap(f"it is not known which cells {item} are", doubtful=True)
        if storage and self._combines(directive, storage):
            copy.combines = (storage, operator)
        among_teams = directive.has("distribute", "loop") and not directive.forks and self.run.teams[-1:]
        if among_teams and among_teams[0].league and storage and storage.root.team is not among_teams[0]:
            self.run.gap(f"each team combines into {name}, and nothing holds the other teams back")
        return place

    def _combines(self, directive: Directive, storage: Storage) -> bool:
        """Whether updates of a reduction's share can stand as protected updates of the original.

        They cannot where the construct has parallelism outside or inside it, other than its own team's.
        """
        others = [outer for outer in self.parallel_constructs if outer is not directive]
        joins = directive in self.parallel_constructs and not directive.forks and not directive.lanes_only
        nested = len(others) > joins or self.run.marked("nests", self.run.key(directive.node))
        return not nested and not isinstance(storage.cell or split(storage.type)[1], Record)

    def _copy(self, directive: Directive, original: Storage, copies: int, tag: str) -> Storage:
        key = self.run.key(directive.node, "copy", directive.words, tag)
        copy = self.run.storage(key, original.name, original.type, "local")
        copy.copies, copy.cell, copy.combines = copies, original.cell, None
        self.declarations.clear(copy)
        return copy

    def _share_of_target(
        self, directive: Directive, place: Value, copy: Storage, copies: int
    ) -> tuple[Value, Storage]:
        """For `reduction(+: p[0:n])`: points the copy of p at a copy of its array; gives both arrays."""
        array = self.places.target(self.places.peek(place))
        address = array.address
        if not address or not address.storage or len(address.path) > 1:
            self.run.gap(f"it is not known what {copy.name} points to", doubtful=True)
            return place, copy
        share = self._copy(directive, address.storage, copies, f"*{copy.name}")
        self.run.state.values[copy] = replace(address, storage=share)
        return Value(ArrayOf(array.type, None), address=Address(address.storage)), share

    def _hand_in(self, directive: Directive, place: Value, copy: Storage) -> None:
        with self.run.statement(directive.node, "test") as draft:
            if self._beside_other_work(directive):
                for leaf in self.places.leaves(place):
                    self.places.touch(leaf, writes=False)
            self.declarations.describe(draft, copy.name, Value(place.type, form=f"firstprivate({copy.name})"))
        with self.run.changed(draft=None, watchers=[]):
            whole = isinstance(place.type, ArrayOf)
            self.places.store(
                self.places.place_of(copy),
                self.places.unknown(place.type, "a copy") if whole else self.places.peek(place),
            )

    def _hand_back(self, directive: Directive, text: str, place: Value, counter: bool) -> None:
        """The write with which a construct ends. It is made once, however many threads the construct has."""
        storage = place.address and place.address.storage
        in_memory = storage in self.places.in_memory
        with self.run.statement(directive.node) as draft:
            if draft and draft.loops != self.run.loops:
                draft.domain = terms.conj(draft.domain, terms.eq(Var(draft.loops[-1].variable), 0))
            with self.run.changed(
                draft=draft if self._beside_other_work(directive) else None, counting=counter
            ):
                for leaf in self.places.leaves(place):
                    self.places.store(leaf, self.places.unknown(leaf.type, text))
            self.declarations.describe(draft, text, Value(place.type, form=text))
        if counter and storage and storage in self.places.in_memory and not in_memory:
            self.places.in_memory.remove(storage)  # until something reads it
            self.run.assumptions.append(
                f"the value that `omp simd` leaves in the shared {storage.name} is assumed unused"
            )

    def _beside_other_work(self, directive: Directive) -> bool:
        others = [outer for outer in self.parallel_constructs if outer is not directive]
        return bool(others) or bool(self.run.region and self.run.region.scop)


def _also_used(drafts: Sequence[Draft], originals: dict[Storage, str]) -> list[tuple[str, str]]:
    """The originals that a construct uses while some thread may be copying from or to them."""
    touches = (touch for draft in drafts for touch in draft.touches if touch.storage in originals)
    used = [t.storage for t in touches if t.writes or originals[t.storage] != "firstprivate"]
    words = {"reduction": "reduced"}
    return [(s.name, words.get(originals[s], originals[s])) for s in dict.fromkeys(used)]
