"""The integers that stay the same while a program runs, such as a loop's number of turns.

Each is a variable of its own, however it is computed, which keeps a kernel's control affine. That forgets how
they are related: a proof covers more cases than exist, and a witness has to be traced back to the inputs.
"""

from __future__ import annotations

from itertools import count

from ordain.model import terms
from ordain.model.linear import simplified, summands, total
from ordain.model.terms import Formula, Op, Term, Var
from ordain.readers.execution.prover import Prover

_LONGEST_NAME = 40


class Quantities:
    def __init__(self) -> None:
        self.meanings: dict[str, Term] = {}
        """Each as a term over the inputs: arguments, program ids and loaded values. An input means itself."""
        self.data: set[str] = set()
        """The inputs that no launch chooses."""
        self.conditions: list[Formula] = []
        """What is known of the inputs."""
        self._bounds: dict[str, Formula] = {}
        self._names: dict[Term, Var] = {}
        self._counts: dict[tuple[Term, Term], None] = {}

    def unused(self, name: str) -> str:
        names = (name + f"_{k}" * (k > 1) for k in count(1))
        return next(each for each in names if each not in self.meanings and not is_turn(each))

    def input(self, name: str, bits: int, is_data: bool = False) -> Var:
        variable = Var(self.unused(name))
        self.meanings[variable.name] = variable
        self.data |= {variable.name} if is_data else set()
        low, high = (0, 2) if bits == 1 else (-(2 ** (bits - 1)), 2 ** (bits - 1))
        self.conditions.append(terms.conj(terms.le(low, variable), terms.lt(variable, high)))
        return variable

    def is_invariant(self, term: Term) -> bool:
        return not terms.is_opaque(term) and terms.variables(term) <= self.meanings.keys()

    def meaning(self, term: Term) -> Term:
        return terms.substitute(term, self.meanings)

    def bound(self, name: str) -> Formula:
        """The sign of a quantity, where that is plain from its meaning."""
        if name not in self._bounds:
            meaning, implies = self.meanings[name], Prover().implies
            given = terms.conj(*(c for c in self.conditions if terms.variables(c) & terms.variables(meaning)))
            low = next((n for n in (1, 0) if implies(given, terms.le(n, meaning))), None)
            is_bit = low is not None and implies(given, terms.le(meaning, 1))
            bounds = () if low is None else (terms.le(low, Var(name)), not is_bit or terms.le(Var(name), 1))
            self._bounds[name] = terms.conj(*bounds)
        return self._bounds[name]

    def bounds(self, *used: Term) -> Formula:
        names = {name for term in used for name in terms.variables(term)} & self.meanings.keys()
        return terms.conj(*map(self.bound, sorted(names)))

    def clamp(self, name: str) -> None:
        """From now on it stands for its maximum with 0."""
        self.meanings[name], self._bounds[name] = (
            terms.maximum(0, self.meanings[name]),
            terms.le(0, Var(name)),
        )

    def named(self, term: Term, name: str, fallback: str) -> Term:
        """A variable in place of an invariant term; any other term as it is."""
        if not isinstance(term, Op) or not self.is_invariant(term):
            return term
        if term not in self._names:
            self._names[term] = Var(self.unused(name if len(name) <= _LONGEST_NAME else fallback))
            self.meanings[self._names[term].name] = self.meaning(term)
        return self._names[term]

    def turns(self, span: Term, step: Term, fallback: str) -> Term:
        """`ceil(span / step)`, for a positive step. Spans that differ by whole steps share a variable."""
        weights = summands(simplified(span))
        shift = 0
        if isinstance(step, int):
            shift = -(-weights.get(1, 0) // step)
            weights = summands(terms.sub(total(weights), shift * step))
        base = total(weights)
        if isinstance(base, int) and isinstance(step, int):
            return shift
        if self.is_invariant(terms.add(base, step)):
            self._counts[base, step] = None
        return terms.add(self._count(base, step, fallback), shift)

    def _count(self, base: Term, step: Term, fallback: str = "") -> Term:
        weights = summands(base)
        is_multiple = len(weights) == 1 and all(isinstance(part, Var) for part in weights)
        if is_multiple and (multiple := _quotient(weights, step)) is not None:
            return multiple
        name = terms.show(base) if step == 1 else f"cdiv({terms.show(base)}, {terms.show(step)})"
        return self.named(terms.div(simplified(terms.add(base, terms.sub(step, 1))), step), name, fallback)

    def in_turns(self, term: Term) -> Term:
        """With `64 * turn + 128 < K` as `turn + 2 < cdiv(K, 64)`, where that is some loop's count."""
        if not isinstance(term, Op):
            return term
        args = [self.in_turns(arg) for arg in term.args]
        if term.op in ("<=", "==") and not terms.is_opaque(term):
            a, b = args
            if (forward := self._compared(a, b)) is not None:
                if term.op == "<=":
                    return forward
                if (backward := self._compared(b, a)) is not None:
                    return terms.conj(forward, backward)
        return terms.BUILD[term.op](*args)

    def _compared(self, a: Term, b: Term) -> Formula | None:
        """`step * x < base` holds just where `x < ceil(base / step)`, as x is an integer."""
        sides = ((terms.sub(b, a), False), (terms.sub(terms.sub(a, b), 1), True))
        for base, step in self._counts:
            for slack, negated in sides if (type(base), step) != (Var, 1) else ():
                rest = summands(simplified(terms.sub(terms.sub(base, 1), slack)))
                x = _quotient(rest, step)
                if x is not None and not terms.variables(x) & self.meanings.keys():
                    holds = terms.lt(x, self._count(base, step))
                    return terms.negate(holds) if negated else holds
        return None


def turn_at(depth: int) -> Var:
    """How many turns have ended of a loop under so many others."""
    return Var("turn" + f"{depth + 1}" * bool(depth))


def is_turn(name: str) -> bool:
    return name.rstrip("0123456789") in ("turn", "turns.")


def _quotient(weights: dict[Term, int], step: Term) -> Term | None:
    """None where the division is not exact."""
    if isinstance(step, int):
        exact = not any(weight % step for weight in weights.values())
        return total({part: weight // step for part, weight in weights.items()}) if exact else None
    factors: dict[Term, int] = {}
    for part, weight in weights.items():
        if part == step:
            factors[1] = weight
        elif isinstance(part, Op) and part.op == "*" and step in part.args:
            factors[part.args[part.args[0] == step]] = weight
        else:
            return None
    return total(factors)
