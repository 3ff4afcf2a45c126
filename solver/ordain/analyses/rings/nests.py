"""What the proofs for persistent kernels share."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from ordain.analyses.actors.search import Runs
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.program import Program, Statement
from ordain.model.terms import Formula, Op, Var
from ordain.readers.execution.prover import Prover

_FIRST_RUNS, _MOST_RUNS = 4, 200
_SAMPLES = ((0, 7), (1, 13), (2, 5), (4, 3), (7, 2), (0, 2), (3, 10))


def products_of(statement: Statement, with_cells: bool = True) -> list[Op]:
    """Its terms that are not affine."""
    found = (statement if with_cells else replace(statement, accesses=())).all_terms()
    return [part for term in found for part in terms.non_affine(term)]


def inner_lengths(program: Program) -> list[Var]:
    """The parameters by which some loop's turn is multiplied."""
    names = (
        name
        for s in program.statements
        for part in products_of(s)
        if part.op == "*" and terms.variables(part) & set(s.variables)
        for name in sorted(terms.variables(part))
    )
    return [Var(name) for name in dict.fromkeys(names) if name in program.params]


def guessed(program: Program) -> Program:
    """With the phases that some runs show. Raises UndecidedError, also where one of them is not clean."""
    runs = Runs(program, (), _MOST_RUNS)
    varied = (next(runs.rising(bounds)) for bounds in _varied(program))
    for sizes in (*islice(runs.rising(True), _FIRST_RUNS), *varied):
        if not runs.verdict(sizes):
            raise UndecidedError("a run is not clean")
    return runs.guesser.guessed()


def _varied(program: Program) -> Iterator[Formula]:
    """Short inner loops and many tiles, in no fixed proportion, so that a wrong formula does not fit."""
    prover, parts = Prover(), [part for s in program.statements for part in products_of(s)]
    inner = {*inner_lengths(program), *(part.args[1] for part in parts if part.op != "*")}
    for steps, others in _SAMPLES:
        bounds: Formula = True
        for k, param in enumerate(map(Var, program.params)):
            least = (
                max(1, prover.least(terms.conj(program.context, terms.le(0, param)), param.name) or 0) + steps
                if param in inner
                else others + k * k * steps
            )
            if not prover.implies(terms.conj(program.context, bounds), terms.lt(param, least)):
                bounds = terms.conj(bounds, terms.le(least, param))
        yield bounds
