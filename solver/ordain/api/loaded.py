"""A loop program that is read once, for any number of questions about its order."""

from __future__ import annotations

import copy
from typing import Any, Self

from ordain.algebra.rules import RuleOptions
from ordain.analyses.legal.checker import LegalityChecker
from ordain.analyses.legal.nest import Nest
from ordain.analyses.legal.steps import applied
from ordain.analyses.legal.verdicts import legal_rules
from ordain.api.inputs import Paths, is_path, model_of
from ordain.model.errors import InputError, Position
from ordain.model.program import Program
from ordain.readers.load import Defines
from ordain.readers.steps import Step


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
