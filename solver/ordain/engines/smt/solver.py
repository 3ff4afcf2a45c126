"""Running scripts in Z3, with bounded effort."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property

import z3

from ordain.engines.smt.smtlib import Script
from ordain.model import progress
from ordain.model.errors import UndecidedError

Point = Mapping[str, int]
"""A value for each variable, by name."""

_EFFORT = 2_000_000
"""Z3's own count of work for one query, which gives the same answers on a fast machine and a slow one."""
_SECONDS = 20.0
"""For the parts of Z3 that do not count their work."""
_LONG_SHOT = 1.0
"""Seconds for products under a quantifier, which Z3 decides at once or not at all."""


def in_time() -> None:
    """Raises UndecidedError once the caller's time is nearly up, so that it can still give its verdict."""
    if not progress.remaining():
        raise UndecidedError("Z3 ran out of time")


def limit(solver: z3.Solver, effort: int = _EFFORT, seconds: float = _SECONDS) -> None:
    """Bounds a solver's next check, leaving the caller half of its time to report. Effort 0 is any."""
    in_time()
    seconds = min(seconds, progress.remaining() / 2)
    solver.set("ctrl_c", False, "rlimit", effort, "timeout", max(1, int(seconds * 1000)))


class Solver:
    """One Z3 context, for one thread. A script is solved once however often it is asked."""

    def __init__(self) -> None:
        self._answers: dict[str, dict[str, int] | str | None] = {}
        self._declared: set[str] = set()

    @cached_property
    def context(self) -> z3.Context:
        return z3.Context()

    def solve(self, script: Script) -> Point | None:
        """Values that satisfy the script, or None where there are none. Raises UndecidedError."""
        if "false" in script.assertions:
            return None
        if (body := script.body) not in self._answers:
            self._answers[body] = self._run(script, body)
        answer = self._answers[body]
        if isinstance(answer, str):
            raise UndecidedError(answer)
        return answer and {name: answer[symbol] for name, symbol in script.symbols.items()}

    @cached_property
    def _linear(self) -> z3.Solver:
        """Setting a solver up costs more than a typical linear query, so those share one, a scope each."""
        return z3.SimpleSolver(ctx=self.context)

    def _run(self, script: Script, body: str) -> dict[str, int] | str | None:
        if script.logic == "QF_LIA":
            fresh = [symbol for symbol in script.constants if symbol not in self._declared]
            self._declared.update(fresh)
            self._linear.push()
            try:
                return self._check(self._linear, script, _declarations(fresh) + body)
            finally:
                self._linear.pop()
        solver = (
            z3.SolverFor("LIA", ctx=self.context) if script.quantified else z3.SimpleSolver(ctx=self.context)
        )
        return self._check(solver, script, _declarations(script.constants) + body)

    def _check(self, solver: z3.Solver, script: Script, text: str) -> dict[str, int] | str | None:
        solver.from_string(text)
        if script.linear:
            limit(solver, 10 * _EFFORT)
        else:
            limit(solver, seconds=_LONG_SHOT if script.quantified else _SECONDS)
        answer = solver.check()
        if answer == z3.unsat:
            return None
        if answer != z3.sat:
            return "Z3 could not decide it within its limit"
        model = solver.model()
        return {s: model.eval(z3.Int(s, self.context), True).as_long() for s in script.symbols.values()}


def _declarations(symbols: Iterable[str]) -> str:
    return "".join(f"(declare-const {symbol} Int)" for symbol in symbols)
