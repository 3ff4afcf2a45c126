"""Closed forms for the integers that a loop carries from one iteration to the next.

A form is guessed from a few numbers, and stands only once induction has confirmed it.
"""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping
from itertools import product

from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.linear import simplified, summands, total
from ordain.model.terms import Formula, Op, Term, Var
from ordain.readers.execution.prover import Prover

TURNS = Var("turns.")
"""How many iterations have ended."""
_TRIALS, _FEWEST_TURNS, _MOST_TURNS = 6, 26, 1100
_LONGEST_PERIOD = 8


def placeholder(name: str, depth: int) -> Var:
    """A name's value at the start of an iteration."""
    return Var(f"{name}.{depth}")


def closed_forms(
    starts: Mapping[Var, Term], nexts: Mapping[Var, Term], variable: Var, at_turn: Term
) -> dict[Var, Term]:
    """Guesses, in terms of TURNS. `nexts` are the values after a turn, whose `variable` is `at_turn`."""
    steps = {name: terms.substitute(term, {variable.name: at_turn}) for name, term in nexts.items()}
    carried = {name.name for name in starts}
    while lost := [
        v for v, term in steps.items() if terms.variables(term) & carried - {s.name for s in steps}
    ]:
        steps = {name: term for name, term in steps.items() if name not in lost}
    forms = {}
    for greatest in (1, 0):
        runs = [run for seed in range(_TRIALS) if (run := _run(starts, steps, random.Random(seed), greatest))]
        for name in (name for name in steps if name not in forms and runs):
            for guess in _guesses(name, starts, steps):
                if all(terms.substitute(guess, state) == state[name.name] for run in runs for state in run):
                    forms[name] = simplified(guess)
                    break
    before = {v.name: terms.substitute(form, {TURNS.name: terms.sub(TURNS, 1)}) for v, form in forms.items()}
    for name, step in steps.items():  # one that only remembers, as in `previous = slot`
        if name not in forms and not terms.variables(step) & carried - before.keys():
            last = simplified(terms.substitute(step, {**before, TURNS.name: terms.sub(TURNS, 1)}))
            forms[name] = terms.choose(terms.le(TURNS, 0), starts[name], last)
    return forms


def _run(
    starts: Mapping[Var, Term], steps: Mapping[Var, Term], rng: random.Random, greatest: int
) -> list[dict[str, Term]]:
    """A loop's states at some values of all else. An enclosing loop's counters are at most `greatest`."""
    free = set().union(*map(terms.variables, (*starts.values(), *steps.values())))
    state: dict[str, Term] = {
        name: rng.randint(0, greatest) if "." in name else rng.randint(2, 7) for name in sorted(free)
    }
    state |= {name.name: terms.substitute(start, state) for name, start in starts.items()}
    numbers = (abs(n) for step in steps.values() for n in terms.subterms(step) if isinstance(n, int))
    states = []
    for turn in range(min(_FEWEST_TURNS + 2 * max(numbers, default=0), _MOST_TURNS)):
        states.append(state := state | {TURNS.name: turn})
        state = state | {name.name: terms.substitute(step, state) for name, step in steps.items()}
        if not all(isinstance(value, int) and abs(value) < 2**256 for value in state.values()):
            return []
    return states


def _guesses(name: Var, starts: Mapping[Var, Term], steps: Mapping[Var, Term]) -> Iterator[Term]:
    """A counter, or the number of times that one has wrapped; perhaps wrapping itself."""
    varying = {TURNS.name, *(other.name for other in starts)}
    strides: dict[Term, None] = {1: None, -1: None}
    moduli: dict[Term, None] = {2: None, 1: None}
    for part in (part for step in steps.values() for part in terms.subterms(step) if isinstance(part, Op)):
        if part.op in ("+", "-"):
            strides[total({p: w for p, w in summands(part).items() if not terms.variables(p) & varying})] = (
                None
            )
        if part.op in ("%", "==", "<="):
            fixed = [arg for arg in part.args if not terms.variables(arg) & varying and arg not in (0, 1)]
            moduli |= dict.fromkeys([*fixed, *(simplified(terms.add(arg, 1)) for arg in fixed)])
    counts = [terms.mul(n, stride) for n in _turns_counted(steps) for stride in strides]
    wraps = (terms.div(terms.add(start, n), m) for n, start, m in product(counts, starts.values(), moduli))
    for growth in (*counts, *wraps):
        yield (value := terms.add(starts[name], growth))
        yield from (terms.mod(value, modulus) for modulus in moduli)


def _turns_counted(steps: Mapping[Var, Term]) -> Iterator[Term]:
    """All of them; or under a condition, those before or after some turn, or every m-th."""
    yield TURNS
    for part in dict.fromkeys(
        p for step in steps.values() for p in terms.subterms(step) if isinstance(p, Op)
    ):
        sums = summands(terms.sub(*part.args)) if part.op == "<=" else {}
        if abs(weight := sums.pop(TURNS, 0)) == 1:
            pivot = terms.maximum(0, simplified(terms.add(terms.mul(-weight, total(sums)), int(weight > 0))))
            yield from (terms.minimum(TURNS, pivot), terms.maximum(0, terms.sub(TURNS, pivot)))
        if (
            part.op == "%"
            and TURNS.name in terms.variables(part)
            and part.args[1] in range(2, _LONGEST_PERIOD + 1)
        ):
            yield from (terms.div(terms.add(TURNS, k), part.args[1]) for k in range(_LONGEST_PERIOD))


def are_equal(known: Formula, a: Term, b: Term) -> bool:
    """Whether two terms are sure to be equal. isl decides what is affine, and Z3 tries the rest."""
    a, b = simplified(a), simplified(b)
    if simplified(terms.sub(a, b)) == 0 and not terms.is_opaque(a):
        return True
    claim = terms.eq(a, b)
    if terms.is_opaque(claim):
        return False
    known = terms.conj(*(part for part in terms.conjuncts(known) if not terms.is_opaque(part)))
    products = (part for part in terms.non_affine(claim) if part.op == "*")
    claim = terms.replaced(
        claim, {part: Var(f"product.{k}") for k, part in enumerate(dict.fromkeys(products))}
    )
    if not any(terms.non_affine(claim)):
        return Prover().implies(known, claim)
    from ordain.engines.smt.solver import Solver

    try:
        return Solver().example(terms.conj(known, terms.negate(claim))) is None
    except UndecidedError:
        return False
