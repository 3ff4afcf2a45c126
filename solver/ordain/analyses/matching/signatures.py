"""What an instance does, apart from when: its form, the cells that it names and the integers that it uses.

Two instances with one signature are the same operation, so either may stand for the other.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass

from ordain.model import terms
from ordain.model.files import MAX_RANK
from ordain.model.program import Access, Program, Statement
from ordain.model.terms import Formula, Op, Opaque, Term, Var, conj, conjuncts, negate
from ordain.readers.c import Temporary

_SLICE_STEP = re.compile(r":[^:\],]*:([^\],]+)")
_TRUTHS = ("<=", "==", "not", "and", "or", "exists")


@dataclass(frozen=True, eq=False)
class Signature:
    number: int
    statement: Statement
    key: Hashable
    """All that does not vary with the instance."""
    values: tuple[Term, ...]
    ranges: tuple[tuple[int, Formula], ...]
    """The rank and cells of each access that is not to one cell."""
    domain: Formula
    """The instances that run if every condition on data lets them."""
    private: bool
    """Whether it uses private copies, which tell apart instances that are otherwise equal."""

    def alike(self, other: Signature) -> Formula:
        """That the instance `xs` of this does what the instance `ys` of another with the same key does."""
        first, second = self._at(terms.xs), other._at(terms.ys)
        parts = [terms.substitute(self.domain, first), terms.substitute(other.domain, second)]
        parts += [
            terms.eq(terms.substitute(a, first), terms.substitute(b, second))
            for a, b in zip(self.values, other.values)
        ]
        for (rank, a), (_, b) in zip(self.ranges, other.ranges):
            cell = {y.name: Var(f"cell.{k}") for k, y in enumerate(terms.ys(rank))}
            a, b = terms.substitute(a, first | cell), terms.substitute(b, second | cell)
            parts.append(
                negate(terms.exists(*cell.values(), terms.disj(conj(a, negate(b)), conj(b, negate(a)))))
            )
        return conj(*parts)

    def _at(self, coordinates: Callable[[int], tuple[Var, ...]]) -> dict[str, Var]:
        return dict(zip(self.statement.variables, coordinates(len(self.statement.loops))))


def variable_of(program: Program, access: Access) -> tuple[str, int]:
    """What the source calls an access's array, and how many of its axes only tell private copies apart."""
    array = program.array(access.array)
    return (array.variable, array.copies) if isinstance(array, Temporary) else (array.name, 0)


def signatures(program: Program) -> dict[int, Signature]:
    """The signature of each statement that does work. It includes those of the tests that control it."""
    found: dict[int, Signature] = {}
    for number, statement in enumerate(program.statements):
        if not statement.computes:
            continue
        values, ranges = list(statement.body.operands), []
        key: list[Hashable] = [statement.kind, *statement.body[:2]]
        for access in statement.accesses:
            name, copies = variable_of(program, access)
            rank = len(program.array(access.array).shape)
            # An expression's form already says which of its accesses write.
            key += [name, rank - copies, access.mode if statement.body.kind == "kernel" else ""]
            if access.index is not None:
                key += [_outline(part, statement, values) for part in access.index[copies:]]
                continue
            own = {y.name for y in terms.ys(copies)}
            parts = [part for part in conjuncts(access.cells) if not terms.variables(part) & own]
            key += [_outline(part, statement, values) for part in parts if terms.is_opaque(part)]
            shifted = {y.name: z for y, z in zip(terms.ys(rank)[copies:], terms.ys(rank))}
            ranges.append((rank - copies, terms.substitute(conj(*_exact(parts)), shifted)))
            key.append("range")
        if ranges and statement.body.kind != "kernel":
            key += _SLICE_STEP.findall(statement.text)  # x[::-1] has the cells of x, in another order
        guards = [part for part in conjuncts(statement.domain) if terms.is_opaque(part)]
        key += [_outline(guard, statement, values) for guard in guards]
        for test in (found[position] for position in statement.tests):
            key.append(test.key)
            values += test.values
            ranges += test.ranges
        if statement.body.kind == "unseen" or (guards and not statement.tests):
            key.append(object())  # nothing shows what it does, or when
        domain = conj(*_exact(conjuncts(statement.domain)))
        private = any(variable_of(program, access)[1] for access in statement.accesses)
        found[number] = Signature(
            number, statement, tuple(key), tuple(values), tuple(ranges), domain, private
        )
    return found


def _exact(parts: Iterable[Formula]) -> Iterator[Formula]:
    return (part for part in parts if not terms.is_opaque(part))


def _outline(term: Term, statement: Statement, values: list[Term]) -> Hashable:
    """How a term depends on data. Each part that does not is a hole, and is added to `values`."""
    if isinstance(term, Opaque):
        text = term.text
        while (shorter := re.sub(r"\[[^\[\]]*\]", "", text)) != text:  # subscripts are compared as accesses
            text = shorter
        values.extend(Var(word) for word in re.findall(r"\w+", text) if word in statement.variables)
        return text
    if isinstance(term, Op) and terms.is_opaque(term):
        return (term.op, *(_outline(arg, statement, values) for arg in term.args))
    if terms.variables(term) & {y.name for y in terms.ys(MAX_RANK)}:
        values.extend(Var(name) for name in sorted(terms.variables(term)) if name in statement.variables)
        return term
    values.append(terms.choose(term, 1, 0) if isinstance(term, Op) and term.op in _TRUTHS else term)
    return None
