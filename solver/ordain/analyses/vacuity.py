"""The parts of a program that a proof says nothing of, because they never happen."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from ordain.engines.symbolic.evaluator import Evaluator
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.program import Access, Program, Statement
from ordain.model.program_facts import ProgramFacts
from ordain.model.terms import Formula, Var, conj

NO_CELL = "no cell of"

_EFFORT = 2_000_000
_SAMPLE_SIZES = (2, 8)
_VERBS = {"read": "reads", "write": "writes", "atomic": "updates"}


@lru_cache(maxsize=8)
def vacuity_notes(program: Program) -> tuple[str, ...]:
    """Names the statements that never run, the accesses that touch nothing, and the caveats that apply.

    A function that is read at several calls gives several statements for one place in the source. That
    place is named only where the same is true of them all.
    """
    if not program.statements:
        return () if program.gaps else ("there are no statements",)
    places: dict[tuple[int, int, str], list[Statement]] = {}
    for statement in program.statements:
        if statement.kind != "mark":
            place = (statement.line, statement.column, statement.kind if statement.column else statement.name)
            places.setdefault(place, []).append(statement)
    solver = _Satisfiability(program)
    return tuple(dict.fromkeys(note for alike in places.values() for note in _notes(alike, solver)))


def _notes(alike: list[Statement], solver: _Satisfiability) -> Iterator[str]:
    fixed = ", ".join(f"{name}={value}" for name, value in solver.program.fixed)
    where, given = f"line {alike[0].line}: " * bool(alike[0].line), f", given {fixed}" * bool(fixed)
    running = [statement for statement in alike if solver.possible(statement, True)]
    if not running:
        yield f"{where}{alike[0].name} runs at no size{given}"
        return
    idle = [_idle_accesses(statement, solver) for statement in running]
    for text in idle[0]:
        if all(text in others for others in idle):
            yield f"{where}{running[0].name} {text} at any size{given}"
    for statement in running:
        yield from (where + text for when, text in statement.caveats if solver.possible(statement, when))


def _idle_accesses(statement: Statement, solver: _Satisfiability) -> list[str]:
    touching: dict[tuple[str, str], list[bool]] = {}
    for access in statement.accesses:
        if access.mode in _VERBS:
            single = access.index is not None and access == Access.at(access.mode, access.array, access.index)
            touches = single or solver.possible(statement, access.cells)
            touching.setdefault((_VERBS[access.mode], access.array), []).append(touches)
    return [
        f"has an access that {verb} {NO_CELL} {array}" if any(each) else f"{verb} {NO_CELL} {array}"
        for (verb, array), each in touching.items()
        if not all(each)
    ]


class _Satisfiability:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._evaluator = Evaluator(ProgramFacts(program))

    def possible(self, statement: Statement, formula: Formula) -> bool:
        """False only where no size and no instance satisfy the formula, whatever the data."""
        whole = conj(self.program.context, statement.domain, formula)
        try:
            if not self._may_hold(whole):
                return False
            if terms.is_opaque(whole) or not any(terms.non_affine(whole)):
                return True
            for size in _SAMPLE_SIZES:
                sample = terms.substitute(whole, dict.fromkeys(self.program.params, size))
                if not any(terms.non_affine(sample)) and self._may_hold(sample):
                    return True
            from ordain.engines.smt.solver import Solver  # Z3 loads only when it is needed

            return Solver().example(whole, quick=True) is not None
        except UndecidedError:
            return True

    def _may_hold(self, formula: Formula) -> bool:
        unknowns = tuple(map(Var, sorted(terms.variables(formula) - set(self.program.params))))
        with self._evaluator.limited(_EFFORT):
            return not self._evaluator.lowering.points(formula, unknowns)[1].is_empty()
