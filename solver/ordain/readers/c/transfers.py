"""A device has memory of its own. Do the copies to and from it give what one memory would?

The model of a program has one memory. That is right if every access is inside what is mapped, neither side
uses an array while the other holds a write to it that was not copied over, and nothing is read or copied
back that was never copied in or written.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal, NamedTuple

from ordain.model import terms
from ordain.model.program import Loop
from ordain.model.terms import Formula, Term, Var, conj, conjuncts
from ordain.readers.execution.datatypes import Record, split
from ordain.readers.execution.layout import Index, Rows, Use, monomials
from ordain.readers.execution.memory import Draft, Region, Storage, Touch
from ordain.readers.execution.prover import Prover, bearing_on
from ordain.readers.execution.spans import Span, divided, nonnegative, summed

_MAX_NESTED = 4
"""How many times over an array may be mapped."""


@dataclass(frozen=True, eq=False)
class Transfer:
    """What one directive does to one item, before the draft at `position` runs."""

    action: Literal["enter", "exit", "delete", "to", "from"]
    span: Span
    copies: bool
    """Whether it copies where it makes or ends the device's copy."""
    line: int
    position: int
    region: Region | None
    guards: tuple[Formula, ...]
    loops: tuple[Loop, ...]


class Offload(NamedTuple):
    """One run of a `target` construct."""

    drafts: range
    passed: frozenset[Storage]
    """The variables whose values it takes from the host as it starts."""
    reachable: frozenset[Storage]
    """The host's locals and allocations. Any other that it touches is its own."""
    optional: bool
    """Whether an `if` may keep it on the host."""


@dataclass
class Log:
    transfers: list[Transfer] = field(default_factory=list)
    offloads: list[Offload] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """Why results may differ from those of one memory. They bear on comparisons, and not on races."""
    devices: set[str] = field(default_factory=set)
    declared: frozenset[str] = frozenset()
    """The names of the global variables that have a lasting copy on the device."""
    attached: set[Storage] = field(default_factory=set)
    """The pointers through which sections are mapped. The device's copies of them point to its own memory."""
    outside: list[str] = field(default_factory=list)
    """The directives that move data outside every region."""
    sent: dict[Storage, object] = field(default_factory=dict)
    """The integers and pointers that have a lasting copy on the device, each with the value sent."""


@dataclass(frozen=True, eq=False)
class _Access:
    position: int
    draft: Draft
    touch: Touch
    offload: Offload | None

    @property
    def guards(self) -> tuple[Formula, ...]:
        return conjuncts(self.draft.domain)

    @property
    def known(self) -> Formula:
        return conj(*self.draft.region.reach, self.draft.domain, self.touch.when)


_Event = Transfer | _Access


def _histories(log: Log, drafts: Sequence[Draft]) -> dict[Storage, list[_Event]]:
    """What happens to each storage, in the order of the source."""
    offloads = {position: offload for offload in log.offloads for position in offload.drafts}
    histories: dict[Storage, list[_Event]] = defaultdict(list)
    for position, draft in enumerate(drafts):
        for touch in draft.touches:
            storage, offload = touch.storage, offloads.get(position)
            while storage.combines:
                storage = storage.combines[0]
            root = storage.root
            if offload and any(part in offload.passed for part in _wholes(storage)):
                offload = None
            elif offload and root.origin in ("local", "heap") and root not in offload.reachable:
                continue
            histories[storage].append(_Access(position, draft, touch, offload))
    for storage in (part for transfer in log.transfers for part in transfer.span.storage.family()):
        cell = storage.cell or storage.type
        if not isinstance(cell, Record) or len(storage.children) < len(cell.fields):
            histories.setdefault(storage, [])  # what nothing uses is copied too
    for storage, events in histories.items():
        events[:0] = [transfer for transfer in log.transfers if transfer.span.storage in _wholes(storage)]
        events.sort(key=lambda event: event.position)
    return histories


def _wholes(storage: Storage) -> Iterator[Storage]:
    """A storage and the structs that hold it. What a pointer points to is no part of the pointer."""
    yield storage
    if storage.parent and storage.parent.children.get("*") is not storage:
        yield from _wholes(storage.parent)


def _inside(access: _Access, span: Span, prover: Prover) -> bool:
    margins = span.margins(access.touch.path)
    return all(nonnegative(margin, lambda claim: prover.implies(access.known, claim)) for margin in margins)


def _is_part(transfer: Transfer, whole: Span, prover: Prover) -> bool:
    part, known = transfer.span, conj(*transfer.guards, *(transfer.region.reach if transfer.region else ()))
    if not whole.bounds or whole.entire:
        return True
    if not part.bounds or (part.storage, part.within) != (whole.storage, whole.within):
        return False
    margins = terms.sub(part.bounds[0], whole.bounds[0]), terms.sub(whole.bounds[1], part.bounds[1])
    return all(nonnegative(margin, lambda claim: prover.implies(known, claim)) for margin in margins)


class Overrun(NamedTuple):
    """An access on the device that is not sure to be inside what is mapped."""

    line: int
    name: str
    depends_on: Literal["data", "other sizes", "nothing else"]

    def __str__(self) -> str:
        return f"line {self.line}: this may be outside the part of {self.name} that is mapped"


def overruns(log: Log, drafts: Sequence[Draft], prover: Prover) -> Iterator[Overrun]:
    for storage, events in _histories(log, drafts).items() if log.offloads else ():
        mapped: list[Span] = []
        for event in events:
            if isinstance(event, Transfer):
                if event.action == "enter":
                    mapped.append(event.span)
                elif event.action in ("exit", "delete"):
                    del mapped[-1 if event.action == "exit" else 0 :]
            elif event.offload and mapped and not _inside(event, mapped[0], prover):
                yield Overrun(event.draft.line, storage.name, _cause(event, mapped[0]))


def _cause(access: _Access, span: Span) -> Literal["data", "other sizes", "nothing else"]:
    claim = conj(*(terms.le(0, margin) for margin in span.margins(access.touch.path)))
    counters = {loop.variable for loop in access.draft.loops}
    relevant = conj(claim, *bearing_on(conjuncts(access.known), terms.variables(claim)))
    if terms.is_opaque(claim):
        return "data"
    own = counters.union(*map(terms.variables, span.bounds or ()))
    others = terms.variables(relevant) - own or any(terms.non_affine(relevant))
    return "other sizes" if others or terms.is_opaque(access.known) else "nothing else"


class Outcome(NamedTuple):
    """What the transfers of a file mean for one storage."""

    storage: Storage
    faults: list[str]
    lost: str
    """Set where the device's last writes stay there, which matters only if they are used."""
    sides: set[str]
    """Where it is used: on the "host", or on the "device" under the region's own mapping, or "unmapped"."""


def outcomes(log: Log, drafts: Sequence[Draft], prover: Prover) -> Iterator[Outcome]:
    for storage, events in _histories(log, drafts).items():
        outcome = Outcome(storage, [], "", set())
        regions = groupby(events, lambda e: e.region if isinstance(e, Transfer) else e.draft.region)
        for history in (list(group) for region, group in regions if region):
            for mapping, pending in _Replay(outcome, history, prover).through(history, 0, _ABSENT).items():
                if mapping.references:
                    outcome.faults.append(f"line {mapping.line}: {storage.name} is left on the device")
                for write in sorted(pending, key=lambda access: access.position)[:1]:
                    lost = f"line {write.draft.line}: what this writes to {storage.name} is never copied back"
                    outcome = outcome._replace(lost=lost)
        yield outcome


class _Mapping(NamedTuple):
    references: int = 0
    made_by: Transfer | None = None
    blank: bool = False
    """The device's copy did not start with the host's values."""

    @property
    def line(self) -> int:
        return self.made_by.line if self.made_by else 0


_States = dict[_Mapping, frozenset[_Access]]
"""Each way in which a storage may be mapped, with the writes that one side has and the other may lack."""
_ABSENT: _States = {_Mapping(): frozenset()}


@dataclass
class _Replay:
    outcome: Outcome
    history: list[_Event]
    prover: Prover

    def through(self, events: Sequence[_Event], depth: int, states: _States) -> _States:
        """The states after some events. Those under a further guard may run any number of times."""
        for guard, group in groupby(events, lambda event: event.guards[depth : depth + 1]):
            if guard:
                inner, before = list(group), None
                while states != before:
                    before = states
                    states = _joined([*states.items(), *self.through(inner, depth + 1, states).items()])
                continue
            for event in group:
                states = _joined([self._after(event, *state) for state in states.items()])
        return states

    def _fault(self, line: int, what: str) -> None:
        if (text := f"line {line}: {what.format(self.outcome.storage.name)}") not in self.outcome.faults:
            self.outcome.faults.append(text)

    def _after(
        self, event: _Event, mapping: _Mapping, pending: frozenset[_Access]
    ) -> tuple[_Mapping, frozenset[_Access]]:
        if isinstance(event, _Access):
            self._use(event, mapping, pending)
            return mapping, pending | {event} if event.touch.writes and mapping.references else pending
        if mapping.made_by and not _is_part(event, mapping.made_by.span, self.prover):
            self._fault(event.line, f"this may name more of {{}} than line {mapping.line} has mapped")
        if event.action == "enter" and mapping.references:
            return mapping._replace(references=min(mapping.references + 1, _MAX_NESTED)), pending
        if event.action == "enter":
            if pending and event.copies:
                self._fault(event.line, "{} is copied in again, and was not copied back")
            return _Mapping(1, event, blank=not event.copies), pending
        if not mapping.references:
            self.outcome.sides.update(["host", "unmapped"] if event.copies else [])
            return mapping, pending
        if mapping.references == _MAX_NESTED:
            self._fault(event.line, "{} is mapped too many times over to be followed")
        if event.action == "exit" and mapping.references > 1:
            return mapping._replace(references=mapping.references - 1), pending
        if event.copies:
            mapping, pending = self._copy(event, mapping, pending)
        if event.action in ("exit", "delete"):
            return _Mapping(), frozenset(write for write in pending if write.offload)
        return mapping, pending

    def _use(self, access: _Access, mapping: _Mapping, pending: frozenset[_Access]) -> None:
        line, on_device = access.draft.line, access.offload is not None
        self.outcome.sides.add("host" if not on_device else "device" if mapping.references else "unmapped")
        for write in pending:
            if (write.offload is not None) != on_device:
                self._fault(line, f"this uses {{}} without a copy of what line {write.draft.line} wrote")
        if not access.offload or not mapping.made_by:
            return
        if access.offload.optional and mapping.made_by.position != access.offload.drafts.start:
            self._fault(line, "this may run on the host while {} is on the device")
        if mapping.blank and not access.touch.writes and not self._written(mapping.made_by, access):
            self._fault(line, "this reads {}, which is not copied to the device")

    def _copy(
        self, transfer: Transfer, mapping: _Mapping, pending: frozenset[_Access]
    ) -> tuple[_Mapping, frozenset[_Access]]:
        assert mapping.made_by
        back = transfer.action != "to"
        for write in pending:
            if (write.offload is not None) != back:
                self._fault(transfer.line, f"this copies {{}} over what line {write.draft.line} wrote")
        if back and mapping.blank and not self._written(mapping.made_by, transfer):
            self._fault(transfer.line, "this may copy back cells of {} that the device never set")
        if not back and transfer.span == mapping.made_by.span:
            mapping = mapping._replace(blank=False)
        return mapping, frozenset(
            write
            for write in pending
            if write.position >= transfer.position or not _inside(write, transfer.span, self.prover)
        )

    def _written(self, start: Transfer, event: _Event) -> bool:
        """Whether the device is sure to have written, since `start`, each cell that an event reads."""
        storage = self.outcome.storage
        accesses = [
            access
            for access in self.history
            if isinstance(access, _Access) and access.offload and access.position >= start.position
            if access is event or (access.touch.writes and access.position < event.position)
        ]
        if any(any(access.touch.path[:-1]) for access in accesses) or (
            isinstance(event, Transfer) and event.span.bounds and event.span.storage is not storage
        ):
            return False
        uses = [
            Use(a.touch.path[-1], a.known, frozenset(loop.variable for loop in a.draft.loops), True)
            for a in accesses
        ]
        declared = () if storage.origin in ("heap", "foreign") else split(storage.type)[0]
        shape, indices = Rows(self.prover, {}).lay_out(uses, declared)
        cell = terms.ys(len(shape))
        if isinstance(event, Transfer):
            wanted = conj(*event.guards, *(event.region.reach if event.region else ()))
            wanted = conj(wanted, _cells(event.span, declared or shape, cell))
        else:
            wanted = conj(event.known, terms.all_equal(cell, indices[accesses.index(event)]))
        ways = []
        for write, index in _either_way(
            [(a, index) for a, index in zip(accesses, indices) if a is not event]
        ):
            own = {loop.variable: Var(f"w.{k}") for k, loop in enumerate(write.draft.loops)}
            own = {name: new for name, new in own.items() if all(name != o.variable for o in start.loops)}
            made = terms.substitute(
                conj(write.draft.domain, write.touch.when, terms.all_equal(cell, index)), own
            )
            if isinstance(event, _Access):
                time = [terms.substitute(part, own) for part in write.draft.time]
                made = conj(made, terms.lex_less(time, event.draft.time))
            ways.append(terms.exists(*own.values(), made))
        return self.prover.implies(wanted, terms.disj(*ways))


def _either_way(writes: Sequence[tuple[_Access, Index]]) -> list[tuple[_Access, Index]]:
    """The writes, and one that needs no test for each cell that both sides of a test on data write."""
    found: list[tuple[_Access, Index]] = []
    for write, index in writes:
        found.append((write, index))
        while write.draft.tests and write.touch.when is True:
            test, shared = write.draft.tests[-1], len(conjuncts(write.draft.tests[-1].domain))
            opposite = terms.negate(conj(*write.guards[shared:]))
            if not any(
                (other.draft.tests, other.draft.loops, other.touch.when, at)
                == (write.draft.tests, write.draft.loops, True, index)
                and conj(*other.guards[shared:]) == opposite
                for other, at in found
            ):
                break
            write = replace(write, draft=replace(write.draft, domain=test.domain, tests=test.tests))
            found.append((write, index))
    return found


def _joined(states: Sequence[tuple[_Mapping, frozenset[_Access]]]) -> _States:
    joined: _States = {}
    for mapping, pending in states:
        joined[mapping] = joined.get(mapping, frozenset()) | pending
    return joined


def _cells(span: Span, shape: Sequence[Term | None], cell: Sequence[Term]) -> Formula:
    """At least the cells of a span, in an array of some shape."""
    rows = conj(*(conj(terms.le(0, y), terms.lt(y, n)) for y, n in zip(cell, shape) if n is not None))
    if not span.bounds or not shape:
        return rows
    place, (first, end) = cell[0], span.bounds
    for y, extent in zip(cell[1:], shape[1:]):
        place = terms.add(terms.mul(place, extent or 0), y)
    if all(isinstance(extent, int) for extent in shape[1:]):
        return conj(rows, terms.le(first, place), terms.lt(place, end))
    first_row, end_row = (_in_rows(bound, shape[1:]) for bound in span.bounds)
    if first_row is None or end_row is None:
        return rows
    return conj(rows, terms.le(first_row, cell[0]), terms.lt(cell[0], end_row))


def _in_rows(cells: Term, extents: Sequence[Term | None]) -> Term | None:
    """A count of cells as a count of whole rows, if it is one."""
    total = monomials(cells)
    for extent in extents:
        if isinstance(extent, int) and extent:
            rest = {product: weight for product, weight in total.items() if weight % extent}
            total = {product: weight // extent for product, weight in total.items()}
        else:
            total, rest = divided(total, extent or 0)
        if rest:
            return None
    return summed(total)
