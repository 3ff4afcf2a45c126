"""From a script to a program with actors, which has as few parameters and statements as will do."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ordain.model import terms
from ordain.model.program import Access, Array, Loop, Mode, Place, Program, Statement
from ordain.model.sync import Sync
from ordain.model.terms import Formula, Op, Opaque, Term, Var, conj, conjuncts, le
from ordain.readers.execution.prover import Prover
from ordain.readers.kernels.ir import place
from ordain.readers.rings.periods import Simplifier
from ordain.readers.rings.quantities import is_turn
from ordain.readers.rings.recurrences import Recurrences
from ordain.readers.rings.steps import Script, Step
from ordain.readers.rings.views import NotModelledError, View, line_of

FAULTS = "fault."
"""An array of no cells, which each step that must not happen indexes."""


class VaryingError(NotModelledError):
    """A step's synchronisation is not known from turn to turn."""

    def __init__(self, step: Step) -> None:
        super().__init__(step.op, "depends on data, or on a counter for which no formula was found")
        self.step = step


@dataclass(frozen=True)
class Rings:
    program: Program
    steps: tuple[Step, ...] = ()
    """That of each statement."""
    meanings: Mapping[str, Term] = field(default_factory=dict)
    """Each parameter in terms of the kernel's inputs."""
    conditions: tuple[Formula, ...] = ()
    """What is known of the inputs."""
    guards: tuple[Formula, ...] = ()
    """What else holds of them wherever any step runs."""
    data: frozenset[str] = frozenset()
    doubts: tuple[str, ...] = ()
    """Why the program may break a rule that the kernel does not."""
    turnwise: tuple[tuple[Formula, Formula, str], ...] = ()
    """The script's, in terms of inputs and turns."""

    def unmet(self, inputs: Mapping[str, int]) -> Iterator[str]:
        """The claims within loops that a witness with these inputs may break."""
        for domain, claim, words in self.turnwise:
            names = terms.variables(claim)
            if names and not any(name in inputs or is_turn(name) for name in names):
                continue  # it is about other inputs
            known, wanted = (
                terms.substitute(each, inputs) for each in (conj(*self.conditions, domain), claim)
            )
            if not Prover().implies(known, wanted):
                yield f"{words} for some inputs, which these may not be"


class Assembly:
    def __init__(self, script: Script) -> None:
        self._script, self._simplifier = script, Simplifier()
        self._quantities, self._meanings = script.quantities, script.quantities.meanings

    def rings(self, name: str, file: str) -> Rings:
        script = self._script
        resolved = Recurrences(script, self._simplifier).resolved
        steps = [replace(step, domain=resolved(step.domain)).mapped(resolved) for step in script.steps]
        used = _variables(steps)
        steps = list(self._certain(_without_idle(list(_settled(self._simplified(steps))))))
        steps = self._simplified(self._clamped(steps))
        steps, always = self._unconditional(_without_idle(steps))
        steps = _merged(steps)
        params = [name for name in self._meanings if name in _variables(steps)]
        known = [part for part in always if terms.variables(part) <= set(params)]
        context = conj(*map(self._quantities.bound, params), *known)
        inputs = {
            name for each in used & self._meanings.keys() for name in terms.variables(self._meanings[each])
        }
        script.assumptions += [words for claim, words in script.claims if terms.variables(claim) & inputs]
        program = self._program(steps, Program(name, tuple(params), context, (), (), file))
        meanings = {name: self._meanings[name] for name in params}
        guards = tuple(terms.substitute(part, self._meanings) for part in always)
        conditions, data = tuple(script.quantities.conditions), frozenset(script.quantities.data)
        meaning = script.quantities.meaning
        turnwise = tuple(
            (meaning(resolved(at)), meaning(resolved(claim)), words) for at, claim, words in script.turnwise
        )
        return Rings(
            program, tuple(steps), meanings, conditions, guards, data, tuple(script.doubts), turnwise
        )

    def _context(self, step: Step) -> Formula:
        return self._quantities.bounds(step.domain, *step.values)

    def _simplified(self, steps: Sequence[Step]) -> list[Step]:
        """A loop's range stays as it is, since the analyses know it by its form."""
        simplifier, kept = self._simplifier, []
        for step in steps:
            context, domain = self._context(step), list[Formula]()
            for part in conjuncts(step.domain):
                domain.append(simplifier.truth(conj(context, *domain), part))
            whole = conj(*dict.fromkeys(conjuncts(*domain)))
            known = conj(context, whole)
            if whole is not False and not simplifier.implies(known, False):
                kept.append(replace(step, domain=whole).mapped(lambda t, k=known: simplifier.term(k, t)))  # type: ignore[misc]
        return kept

    def _certain(self, steps: Sequence[Step]) -> Iterator[Step]:
        """Under a condition on data, work is taken to happen and a group's waits are taken not to."""
        for step in steps:
            unsure = [part for part in conjuncts(step.domain) if terms.is_opaque(part)]
            sure = conj(*(part for part in conjuncts(step.domain) if part not in unsure))
            ranges = [part for part in conjuncts(sure) if not any(terms.non_affine(part))]
            bounded = all(any(_bounds(part, loop.turn) for part in ranges) for loop in step.loops)
            on_barrier = bool(step.fault or (step.sync and step.sync.target))
            if not bounded or any(map(terms.is_opaque, step.values)) or (unsure and on_barrier):
                raise VaryingError(step)
            if unsure:
                self._script.doubts.append(f"{line_of(step.op)}: whether {step.op.name} runs depends on data")
            if not unsure or step.touches:
                yield replace(step, domain=sure)

    def _clamped(self, steps: Sequence[Step]) -> Sequence[Step]:
        """A quantity that acts like 0 wherever it is negative is replaced by its maximum with 0."""
        implies = self._simplifier.implies
        for name in sorted(_variables(steps) & self._meanings.keys()):
            negative, zero = terms.lt(Var(name), 0), {name: 0}

            def is_alike(step: Step, negative: Formula = negative, zero: dict[str, int] = zero) -> bool:
                known, other = conj(self._context(step), negative), terms.substitute(step.domain, zero)
                if other != step.domain and not (
                    implies(conj(known, step.domain), other) and implies(conj(known, other), step.domain)
                ):
                    return False
                known = conj(known, step.domain)
                pairs = [(term, at) for term in step.values if (at := terms.substitute(term, zero)) != term]
                decided = self._simplifier.decided
                return (
                    not pairs
                    or implies(known, False)
                    or all(self._simplifier.are_equal(known, decided(known, a), b) for a, b in pairs)
                )

            if self._quantities.bound(name) is True and all(map(is_alike, steps)):
                self._quantities.clamp(name)
        return steps

    def _unconditional(self, steps: Sequence[Step]) -> tuple[list[Step], list[Formula]]:
        """What guards every step is taken out. A guard that bears on no loop becomes one bit."""
        is_invariant = self._script.quantities.is_invariant
        guards = [[part for part in conjuncts(step.domain) if is_invariant(part)] for step in steps]
        always = [part for part in guards[0] if all(part in each for each in guards)] if steps else []
        bare = [
            replace(s, domain=conj(*(p for p in conjuncts(s.domain) if p not in own)))
            for s, own in zip(steps, guards)
        ]
        used, bits = _variables(bare), dict[Term, Formula]()
        for part in dict.fromkeys(part for each in guards for part in each):
            test = part.args[0] if isinstance(part, Op) and part.op == "not" else part
            if part not in always and test not in bits and not terms.variables(part) & used:
                name = self._quantities.unused(f"[{terms.show(test)}]")
                self._meanings[name] = terms.choose(self._quantities.meaning(test), 1, 0)
                bits[test] = le(1, Var(name))
        changes = {**bits, **dict.fromkeys(always, True)}
        domains = (
            conj(*(terms.replaced(p, changes) if p in own else p for p in conjuncts(s.domain)))
            for s, own in zip(steps, guards)
        )
        return [replace(step, domain=domain) for step, domain in zip(steps, domains)], always

    def _program(self, steps: Sequence[Step], program: Program) -> Program:
        """A buffer keeps only the axes along which some view is less than all of it."""
        script, views = self._script, [view for step in steps for _, view in step.touches]
        axes: dict[int, set[int]] = {}
        for view in views:
            for number, _ in script.choices(view):
                axes.setdefault(number, set()).update(
                    k for k, n in enumerate(view.whole) if view.extents[k] < n
                )
        buffers = [
            Array(script.buffers[number].name, tuple(script.buffers[number].shape[k] for k in sorted(kept)))
            for number, kept in axes.items()
        ]

        def accesses(step: Step) -> Iterator[Access]:
            for mode, view in step.touches:
                for number, when in script.choices(view):
                    yield _access(mode, script.buffers[number].name, view, sorted(axes[number]), when)
            yield from [Access.at("index", FAULTS, (0,))] * bool(step.fault)

        statements = tuple(
            Statement(
                step.name,
                place(step.op).line,
                tuple(Loop(loop.turn.name, loop.level, loop.op.position.line) for loop in step.loops),
                step.domain,
                step.time,
                tuple(dict.fromkeys(accesses(step))),
                actor=Place(step.actor),
                sync=step.sync,
            )
            for step in steps
        )
        named = {each.array for s in statements if s.sync for each in (s.sync.target, s.sync.group) if each}
        others = [a for a in script.arrays.values() if a.kind == "actor" or a.name in named]
        arrays = (*buffers, *others, *[Array(FAULTS, (0,))] * any(step.fault for step in steps))
        return replace(program, arrays=arrays, statements=statements, assumptions=tuple(script.assumptions))


def _access(mode: Mode, name: str, view: View, axes: Sequence[int], when: Formula) -> Access:
    index = tuple(view.starts[k] for k in axes)
    if when is True and all(view.extents[k] == 1 for k in axes):
        return Access.at(mode, name, index)
    ranges = (
        conj(le(at, y), terms.lt(y, terms.add(at, view.extents[k])))
        for k, at, y in zip(axes, index, terms.ys(len(axes)))
    )
    return Access(mode, name, conj(when, *ranges))


def _bounds(part: Formula, turn: Var) -> bool:
    match part:
        case Op("not", (Op("<=", (_, other)),)):
            return other == turn
    return False


def _variables(steps: Sequence[Step]) -> set[str]:
    return {name for step in steps for term in (step.domain, *step.values) for name in terms.variables(term)}


def _settled(steps: Sequence[Step]) -> Iterator[Step]:
    """Work that is committed and awaited at once is synchronous."""

    def scope(step: Step) -> object:
        data = [id(part) for part in terms.subterms(step.domain) if isinstance(part, Opaque)]
        return step.actor, step.loops, step.domain, data

    for k, step in enumerate(steps):
        group = step.sync.group if step.sync and not step.sync.action else None
        awaited = [Sync("commit", group=group), Sync("pending", None, (0,), group)]
        following = [other.sync for other in steps[k + 1 : k + 3] if group and scope(other) == scope(step)]
        yield replace(step, sync=None) if following == awaited else step


def _without_idle(steps: Sequence[Step]) -> list[Step]:
    """Only a buffer that is shared, or used asynchronously, can be raced on. A group may have no members."""
    members = {(s.actor, s.sync.group) for s in steps if s.sync and s.sync.is_asynchronous}
    users: dict[Term, set[str | None]] = {}
    for step in steps:
        for _, view in step.touches:
            users.setdefault(view.buffer, set()).update([step.actor], [None] * bool(step.sync))
    fixed = all(isinstance(buffer, int) for buffer in users)
    kept = (
        replace(s, touches=tuple(t for t in s.touches if not fixed or len(users[t[1].buffer]) > 1))
        for s in steps
    )
    return [
        s
        for s in kept
        if s.touches or s.fault or (s.sync and (s.sync.target or (s.actor, s.sync.group) in members))
    ]


def _merged(steps: Sequence[Step]) -> list[Step]:
    """Neighbours of one kind and one line become one step, and so do a multiply and its first commit."""
    merged: list[Step] = []
    for step in steps:
        last = merged[-1] if merged else None
        if last and (last.actor, last.loops, last.domain, last.name) == (
            step.actor,
            step.loops,
            step.domain,
            step.name,
        ):
            same_line = line_of(last.op) == line_of(step.op) and not (last.fault or step.fault)
            plain = same_line and not (last.sync or step.sync)
            commits = (
                last.op is step.op
                and step.sync
                and step.sync.target
                and last.sync == Sync("", group=step.sync.group)
            )
            if plain or commits:
                merged[-1] = replace(step, touches=(*last.touches, *step.touches))
                continue
        merged.append(step)
    return merged
