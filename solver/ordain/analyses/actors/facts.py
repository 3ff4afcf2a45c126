"""The base relations of actors.rules and matching.rules, for an expanded program with its guesses."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

from ordain.analyses.actors.counting import Tally
from ordain.engines.symbolic.lowering import Lowering
from ordain.model import isl_limits, terms
from ordain.model.facts import UNIT, Leaf, Space
from ordain.model.isl_terms import formula_of
from ordain.model.names import isl_names
from ordain.model.program import Place, Program, Statement
from ordain.model.program_facts import ProgramFacts
from ordain.model.sync import BARRIER_WAITS, CALLS, CONTRIBUTIONS, EVERY_MEMBER, Sync
from ordain.model.terms import Formula, Term, all_equal, conj, disj, eq, le, lt, negate, xs, ys

_Blocks = dict[tuple[Space, Space], Formula]
_Found = Iterator[tuple[str, Formula]]


class ActorFacts(ProgramFacts):
    def __init__(self, program: Program, relays: Mapping[int, Formula] | None = None) -> None:
        """`relays` has, by a wait's number, the pairs of its instances that are taken to be in order."""
        super().__init__(program)
        context = isl_limits.context()
        lowering = Lowering(context, program.params, isl_names(program.params))
        with isl_limits.limited(context):
            self._tallies = {
                a.name: Tally(program, a, lowering) for a in program.arrays if a.kind == "barrier"
            }
        self.ranks: Mapping[Space, Sequence[Term]] = {}
        """Over `xs`. They are set before `ranked_before` is first asked for."""
        self._blocks: dict[str, _Blocks] = {name: {} for name in _NAMES}
        syncing = [space for space in self._steps if self.statement(space).sync]
        for source, target in product(syncing, repeat=2):
            for name, formula in self._between(self._first[source.number], self._second[target.number]):
                start = self._steps[source.number - (name == "rendezvous")]
                self._add(name, start, self._steps[target.number - (name == "opens")], formula)
        for space in syncing:
            for name, formula in self._about(self._second[space.number]):
                self._add(name, UNIT, space, formula)
            self._add_call(space, self._first[space.number])
            if self._may_block(space):
                for number in range(space.number - (self._sync(space).action in CALLS), space.number + 1):
                    self._add("may_block", UNIT, self._steps[number], True)
        with isl_limits.limited(context):
            for (source, target), meets in self._blocks["meets"].items():
                self._add("paired", source, target, self._simplified(meets, source, target, lowering))
        for (number, formula), name in product((relays or {}).items(), ("matched", "relayed")):
            self._add(name, self._steps[number], self._steps[number], formula)
        for name, tally in self._tallies.items():
            self._add("miscounted", UNIT, self._cells[name], tally.miscounted())

    def given(self, name: str, blocks: _Blocks) -> ActorFacts:
        """These facts, with the same spaces, and one more base relation."""
        facts = copy.copy(self)
        facts._blocks = self._blocks | {name: blocks}
        return facts

    def watching(self, buffers: Collection[str]) -> ActorFacts:
        return self.given("watched", {(UNIT, s): True for name, s in self._cells.items() if name in buffers})

    def own_targets(self, leaf: Leaf, source: Space) -> Sequence[Space]:
        if leaf.name == "ranked_before":
            return self._steps
        if leaf.name in self._blocks:
            return [target for start, target in self._blocks[leaf.name] if start is source]
        return super().own_targets(leaf, source)

    def own_block(self, leaf: Leaf, source: Space, target: Space) -> Formula:
        if leaf.name == "ranked_before":
            moved = {x.name: y for x, y in zip(xs(target.rank), ys(target.rank))}
            second = [terms.substitute(term, moved) for term in self.ranks.get(target, ())]
            return terms.lex_less(self.ranks.get(source, ()), second)
        if leaf.name in self._blocks:
            return self._blocks[leaf.name][source, target]
        return super().own_block(leaf, source, target)

    def allows(self, rule: str, space: Space) -> bool:
        """Every proof rests on the other built-in rules."""
        return rule not in _NEEDED and super().allows(rule, space)

    def _simplified(self, formula: Formula, source: Space, target: Space, lowering: Lowering) -> Formula:
        existing = conj(self.context, self._first[source.number].domain, target.domain)
        pairs, known = (
            lowering.relation(f, source.rank, target.rank)[1] for f in (conj(existing, formula), existing)
        )
        simple = pairs.detect_equalities().coalesce().gist(known)
        return formula_of(simple, xs(source.rank) + ys(target.rank), list(map(terms.Var, self.params)))

    def _add(self, name: str, source: Space, target: Space, formula: Formula) -> None:
        if formula is not False:
            self._blocks[name][source, target] = disj(
                self._blocks[name].get((source, target), False), formula
            )

    def _sync(self, space: Space) -> Any:
        return self.statement(space).sync

    def _may_block(self, space: Space) -> bool:
        """A group of plain ops holds nothing up for ever, so it is on no cycle."""
        sync = self._sync(space)
        if sync.group is None or sync.action in ("arrive", *CALLS):
            return True
        calls = (s.sync for s in self.program.statements if s.sync and s.sync.action in CALLS)
        return sync.action != "" and any(
            call.group and call.group.array == sync.group.array for call in calls
        )

    def _phase(self, sync: Sync[Place], offset: int = 0) -> tuple[Term, ...]:
        return *sync.target.index, terms.add(sync.values[-1], offset)

    def _has_reached(self, sync: Sync[Place], phase: int) -> Formula:
        """That its phase is at least this one, which is -1, 0 or 1."""
        return le(phase, sync.values[-1])

    def _has_parity(self, sync: Sync[Place]) -> Formula:
        return eq(terms.mod(sync.values[-1], 2), sync.values[0])

    def _between(self, a: Statement, b: Statement) -> _Found:
        first: Any = a.sync
        second: Any = b.sync
        if first.group and second.group and second.action in ("commit", "pending"):
            later = conj(
                _same(a.actor, b.actor), _same(first.group, second.group), terms.lex_less(a.time, b.time)
            )
            yield "matched", _passes_on(first, second) and later
        if first.action in CALLS and second.action in CALLS:
            yield from _calls(a, b, first, second)
        elif {first.action, second.action} <= {
            *CONTRIBUTIONS,
            *BARRIER_WAITS,
        } and first.target.array == second.target.array:
            yield from self._on_barrier(first, second)

    def _on_barrier(self, first: Sync[Place], second: Sync[Place]) -> _Found:
        same, following = (all_equal(self._phase(first, step), self._phase(second)) for step in (0, 1))
        ends = self._tallies[second.target.array].ends(self._phase(second))
        if first.action in CONTRIBUTIONS and second.action in BARRIER_WAITS:
            yield "matched", same
            yield "opens", second.action == "parity" and following
        elif first.action in CONTRIBUTIONS:
            yield "next_phase", following
            yield (
                "announces",
                conj(first.action == "arrive", eq(first.values[0], 0), lt(0, second.values[0]), same),
            )
        elif first.action == "parity" and second.action in CONTRIBUTIONS:
            yield "closes", conj(following, ends)

    def _about(self, statement: Statement) -> _Found:
        """`stuck` has the waits whose phase never ends, and `surplus` whatever breaks a phase's count."""
        sync: Any = statement.sync
        if sync.action == "collective" and statement.actor:
            yield (
                "surplus",
                negate(
                    conj(
                        statement.actor.array == sync.target.array,
                        _in_team(sync.target, statement.actor.index),
                    )
                ),
            )
        if sync.action not in (*CONTRIBUTIONS, *BARRIER_WAITS):
            return
        tally, count = self._tallies[sync.target.array], self.program.array(sync.target.array).count
        reached = partial(self._has_reached, sync)
        yield "surplus", lt(count, 1)
        if sync.action in BARRIER_WAITS:
            yield "stuck", conj(reached(0), negate(tally.ends(self._phase(sync))))
            yield (
                "surplus",
                sync.action == "parity" and negate(conj(reached(-1), self._has_parity(sync))),
            )
            return
        arrivals, nbytes = tally.totals(self._phase(sync))
        sound = (
            lt(sync.values[1], 0) if sync.action == "signal" else conj(*(le(0, n) for n in sync.values[:2]))
        )
        in_turn = conj(reached(0), disj(negate(reached(1)), tally.ends(self._phase(sync, -1))))
        yield (
            "surplus",
            negate(conj(sound, in_turn, disj(lt(arrivals, count), conj(eq(arrivals, count), le(0, nbytes))))),
        )

    def _add_call(self, space: Space, statement: Statement) -> None:
        if (sync := statement.sync) and sync.action in CALLS and (actor := statement.actor):
            own = all_equal(ys(len(actor.index)), actor.index)
            self._add("issuer", space, cells := self._cells[actor.array], own)
            peers = self._cells[sync.target.array]
            if sync.action == "collective":
                self._add(
                    "peers",
                    space,
                    peers,
                    conj(_in_team(sync.target, ys(peers.rank)), negate(peers is cells and own)),
                )
            else:
                self._add("peers", space, peers, all_equal(ys(peers.rank), sync.target.index))


_NEEDED = ("overrun", "deadlock", "mismatch", "counting", "pairing", "cycle", "relaying", "sequence")
_NAMES = (
    *("matched", "next_phase", "opens", "closes", "announces", "meets", "alike", "stuck", "surplus"),
    *("miscounted", "peers", "issuer", "paired", "same_link", "rendezvous", "may_block", "relayed"),
)


def _same(a: Place | None, b: Place | None) -> Formula:
    return (
        bool(a and b and a.array == b.array)
        and a is not None
        and b is not None
        and all_equal(a.index, b.index)
    )


def _passes_on(first: Sync[Place], second: Sync[Place]) -> bool:
    """Whether the second step of a group ends only after the first."""
    (level,) = second.values
    if first.action == "commit":
        return first.values[0] == level - (second.action == "commit")
    return first.is_asynchronous and level == (0 if second.action == "commit" else EVERY_MEMBER)


def _calls(a: Statement, b: Statement, first: Sync[Place], second: Sync[Place]) -> _Found:
    if first.action == second.action:
        yield "same_link", conj(_same(a.actor, b.actor), _same(first.target, second.target))
    if first.action == second.action == "collective":
        joined = conj(_same(first.target, second.target), negate(_same(a.actor, b.actor)))
    elif {first.action, second.action} == {"send", "recv"}:
        joined = conj(_same(first.target, b.actor), _same(second.target, a.actor))
    else:
        return
    (name, tag, *sizes, turn), (other_name, other_tag, *other_sizes, other_turn) = first.values, second.values
    meets = conj(name == other_name, joined, eq(tag, other_tag), eq(turn, other_turn))
    yield "meets", meets
    yield "alike", all_equal(sizes, other_sizes)
    yield "matched" if first.action == "send" else "rendezvous", meets


def _in_team(team: Place, member: Sequence[Term]) -> Formula:
    parts: list[Formula] = []
    for at, first, last, step in zip(member, team.index[::3], team.index[1::3], team.index[2::3]):
        stride = (
            step.args[1] if isinstance(step, terms.Op) else step
        )  # where it is 1 instead, there is one member
        parts += le(first, at), le(at, last), eq(terms.mod(terms.sub(at, first), stride), 0)
    return conj(*parts)
