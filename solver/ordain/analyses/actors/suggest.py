"""A small change that makes a program with actors safe. Each that is offered has been proved."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from ordain.algebra.rules import RuleSet
from ordain.analyses.actors.judge import judge_actors
from ordain.analyses.actors.search import Runs, Sizes
from ordain.analyses.racing_reads import value_rules
from ordain.model import terms
from ordain.model.errors import OrdainError
from ordain.model.linear import tidy
from ordain.model.program import Access, Array, Place, Program, Statement
from ordain.model.sync import BARRIER_WAITS, CONTRIBUTIONS, EVERY_MEMBER, Sync
from ordain.model.terms import Op, Term, Var
from ordain.model.verdict import Verdict

_MAX_TRIED, _MAX_PROOFS = 60, 3
_MOST_STEPS = 2000
_Change = tuple[str, Program]
_Changes = Callable[[Program], Iterator[_Change]]


def with_suggestion(
    program: Program, verdict: Verdict, rules: RuleSet, changes: _Changes | None = None
) -> Verdict:
    """A change is first tried on the witness, which rules most out. By default they are the language's."""
    if (
        not verdict.findings
        or not getattr(verdict.subject, "run", None)
        or len(verdict.subject) > _MOST_STEPS
    ):
        return verdict
    first, *others = verdict.findings
    aims: list[tuple[RuleSet, tuple[str, ...], str]] = [(rules, (), "")]
    if first.rule in ("deadlock", "overrun", "mismatch"):  # these hide races, which may need a second change
        hidden = ("race", *value_rules(rules))
        ordering = replace(rules, rules=tuple(rule for rule in rules.rules if rule.name not in hidden))
        aims.append((ordering, hidden, ", and check again for races"))
    for aim, allowed, caveat in aims:
        if text := _proved_change((changes or _changes)(program), tuple(first.params.values()), aim, allowed):
            return replace(verdict, findings=(replace(first, suggestion=text + caveat), *others))
    return verdict


def _proved_change(
    changes: Iterator[_Change], witness: Sizes, rules: RuleSet, allowed: tuple[str, ...]
) -> str | None:
    proofs = 0
    for text, changed in islice(changes, _MAX_TRIED):
        with suppress(OrdainError):
            if Runs(changed, allowed).verdict(witness).findings:
                continue
            if judge_actors(changed, rules, most_runs=30):
                return text
            if (proofs := proofs + 1) == _MAX_PROOFS:
                break
    return None


def _changes(program: Program) -> Iterator[_Change]:
    for kind in (_parities, _counts, _bytes, _pending, _barrier_waits, _group_waits, _asynchronous_sends):
        yield from kind(program)


def _having(program: Program, *actions: str) -> Iterator[tuple[Statement, Sync[Place]]]:
    return ((s, s.sync) for s in program.statements if s.sync and s.sync.action in actions)


def _with_values(program: Program, statement: Statement, sync: Sync[Place], *values: Term) -> Program:
    new = replace(statement, sync=sync._replace(values=values))
    return replace(program, statements=tuple(new if s is statement else s for s in program.statements))


def _parities(program: Program) -> Iterator[_Change]:
    for statement, sync in _having(program, "parity"):
        other = tidy(terms.mod(terms.add(sync.values[0], 1), 2))
        yield (
            f"wait for the other parity at line {statement.line}",
            _with_values(program, statement, sync, other),
        )
    for statement, sync in _having(program, "phase"):
        for step, word in ((1, "next"), (-1, "previous")):
            changed = _with_values(program, statement, sync, terms.add(sync.values[0], step))
            yield f"wait for the {word} phase at line {statement.line}", changed


def _counts(program: Program) -> Iterator[_Change]:
    actors = [extent for array in program.arrays if array.kind == "actor" for extent in array.shape if extent]
    for barrier in (array for array in program.arrays if array.kind == "barrier"):
        brought = [s.values[0] for _, s in _having(program, "arrive") if s.target.array == barrier.name]
        whole = terms.dot([1] * len(brought), brought)
        counts = (
            whole,
            *(terms.mul(whole, n) for n in actors),
            terms.sub(barrier.count, 1),
            terms.add(barrier.count, 1),
        )
        for count in dict.fromkeys(n for n in counts if n not in (0, barrier.count)):
            arrays = tuple(replace(a, count=count) if a is barrier else a for a in program.arrays)
            yield f"declare {barrier.name} with count={terms.show(count)}", replace(program, arrays=arrays)


def _bytes(program: Program) -> Iterator[_Change]:
    for statement, sync in _having(program, "arrive"):
        copies = [
            c.values[1]
            for s, c in _having(program, "signal")
            if (c.target, s.loops) == (sync.target, statement.loops)
        ]
        if (nbytes := tidy(terms.dot([-1] * len(copies), copies))) != sync.values[1]:
            changed = _with_values(program, statement, sync, sync.values[0], nbytes)
            yield f"write expect={terms.show(nbytes)} at line {statement.line}", changed


def _pending(program: Program) -> Iterator[_Change]:
    for statement, sync in _having(program, "pending"):
        for fewer in reversed(range(max(0, sync.values[0] - 2), sync.values[0])):
            yield (
                f"write pending={fewer} at line {statement.line}",
                _with_values(program, statement, sync, fewer),
            )


def _before(program: Program, statement: Statement, sync: Sync[Place], code: str) -> _Change:
    place = sync.group or sync.target
    indexes = (Access.at("index", place.array, place.index),)
    wait = replace(statement, name="wait", kind="op", accesses=indexes, sync=sync, time=(*statement.time, -1))
    padded = [replace(s, time=(*s.time, 0)) for s in program.statements]
    return f"add `{code}` before line {statement.line}", replace(program, statements=(*padded, wait))


def _barrier_waits(program: Program) -> Iterator[_Change]:
    """At the top of a loop, for a barrier that its actor never waits on, indexed as another signals it."""
    heads = {(s.actor, s.loops): s for s in reversed(program.statements) if s.loops}
    for source, sync in _having(program, *CONTRIBUTIONS):
        waiters = [
            s.actor for s, wait in _having(program, *BARRIER_WAITS) if wait.target.array == sync.target.array
        ]
        for head in (s for s in heads.values() if s.actor not in (source.actor, *waiters) and source.loops):
            renamed = dict(zip(reversed(source.variables), map(Var, reversed(head.variables))))
            index = tuple(terms.substitute(i, renamed) for i in sync.target.index)
            if not all(terms.variables(i) <= {*head.variables, *program.params} for i in index):
                continue
            slot = index[-1] if index else 0
            own = slot if isinstance(slot, Op) and slot.op == "%" else Op("%", (Var(head.variables[-1]), 1))
            for count, offset in dict.fromkeys(
                (c, k) for c in (own.args[0], Var(head.variables[-1])) for k in (1, 0)
            ):
                place = Place(
                    sync.target.array, (*index[:-1], terms.mod(count, own.args[1])) if own is slot else index
                )
                parity = terms.mod(terms.add(terms.div(count, own.args[1]), offset), 2)
                code = f"wait({place.spelled({})}, parity={terms.show(parity)})"
                yield _before(program, head, Sync("parity", place, (parity,)), code)


def _group_waits(program: Program) -> Iterator[_Change]:
    for member, sync in _having(program, "", "send", "recv", "collective"):
        changed = {access.array for access in member.accesses if access.mode != "index"}
        for user in reversed(program.statements) if sync.group and not sync.group.index else ():
            if (
                sync.group
                and user.actor == member.actor
                and changed & {access.array for access in user.accesses}
            ):
                yield _before(
                    program,
                    user,
                    Sync("pending", None, (EVERY_MEMBER,), sync.group),
                    f"wait({sync.group.array})",
                )


def _asynchronous_sends(program: Program) -> Iterator[_Change]:
    if blocking := [s for s, sync in _having(program, "send") if not sync.group]:
        group = Array("sends.", (), "group")
        statements = tuple(
            replace(s, sync=s.sync._replace(group=Place(group.name))) if s.sync and s in blocking else s
            for s in program.statements
        )
        text = "give every send a `group=`, so that it does not block, and wait for that group at the end"
        yield text, replace(program, arrays=(*program.arrays, group), statements=statements)
