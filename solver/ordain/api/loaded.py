"""A loop program that is read once, for any number of questions about its order."""

from __future__ import annotations

import copy
import os
from typing import Any, Self

import islpy as isl

from ordain.algebra.rules import RuleOptions
from ordain.analyses.legal.checker import Candidate, LegalityChecker, Notation
from ordain.analyses.legal.nest import Nest
from ordain.analyses.legal.steps import applied
from ordain.analyses.legal.verdicts import legal_rules
from ordain.api.inputs import Paths, is_path, model_of
from ordain.model.errors import InputError, Position
from ordain.model.files import read_text
from ordain.model.program import Program
from ordain.readers.load import Defines
from ordain.readers.schedule import is_notation
from ordain.readers.steps import Step, read_steps


def loop_program(source: Any, defines: Defines | None, include_dirs: Paths) -> Program:
    program = model_of(source, defines, include_dirs)
    if not isinstance(program, Program):
        raise InputError(
            "a trace has no loops; this takes a program", Position(str(source) * is_path(source))
        )
    if program.has_actors:
        raise InputError("this takes a program without actors", Position(program.file))
    return program


class Loaded:
    """What `legal` needs of an `ordain.Schedule`."""

    def __init__(self, program: Any, *, defines: Defines | None = None, include_dirs: Paths = ()) -> None:
        self._nest = Nest.of(loop_program(program, defines, include_dirs))
        self._steps: tuple[Step, ...] = ()
        self._checkers: dict[Any, LegalityChecker] = {}

    def _then(self, *steps: Step) -> Self:
        result = copy.copy(self)
        for step in steps:
            result._nest = applied(result._nest, step)
        result._steps += steps
        return result

    def _checker(self, options: RuleOptions, reductions: bool) -> LegalityChecker:
        """A user's rule files are read at each call, as they may have changed."""
        program = self._nest.program
        rules = legal_rules(program, options) if options.files else None
        key = (options, reductions, rules and rules.texts)
        if key not in self._checkers:
            self._checkers[key] = LegalityChecker(program, rules or legal_rules(program, options), reductions)
        return self._checkers[key]


def schedule_of(source: Any, defines: Defines | None, include_dirs: Paths) -> Loaded:
    if not isinstance(source, Loaded):
        return Loaded(source, defines=defines, include_dirs=include_dirs)
    if defines or include_dirs:
        raise InputError("give defines and include_dirs to ordain.Schedule, which has loaded the program")
    return source


def candidate_of(start: Loaded, given: Any) -> Candidate:
    """Steps continue from `start`; a schedule in isl notation takes the place of its steps."""
    match given:
        case Loaded():
            if given._nest.program is not start._nest.program and given._nest.program != start._nest.program:
                raise InputError("this schedule is of another program")
            return list(given._steps)
        case str() if not is_notation(given):
            return [*start._steps, *read_steps(given)]
        case str() | isl.UnionMap() | isl.Map() | isl.BasicMap() | isl.Schedule():
            return Notation(str(given))
        case os.PathLike():
            return Notation(read_text(given), os.fspath(given))
        case {"schedule": str(text), **rest} if not rest and not is_notation(text):
            if not os.path.exists(text):
                message = "neither a file nor isl notation, such as '{ S0[i, j] -> [j, i] }'"
                raise InputError(f"the schedule {text[:80]!r} is {message}")
            return Notation(read_text(text), text)
        case {"schedule": inner, **rest} | {"apply": inner, **rest} if not rest:
            return candidate_of(start, inner)
        case list() | tuple():
            return [*start._steps, *read_steps(given)]
    raise InputError(f"expected steps, isl notation or an ordain.Schedule, not {type(given).__name__}")
