"""Running scripts in Z3, with bounded effort."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import islice

import z3

from ordain.engines.smt.quantifiers import Grounding
from ordain.engines.smt.smtlib import Script, script
from ordain.model import progress
from ordain.model.errors import UndecidedError
from ordain.model.terms import Formula

Point = Mapping[str, int]
"""A value for each variable, by name."""

_EFFORT = 2_000_000
"""Z3's own count of work for one query, which gives the same answers on a fast machine and a slow one."""
_SECONDS = 20.0
"""For the parts of Z3 that do not count their work."""
_PATIENCE = 4
"""After this many undecided scripts, each further one gets only a quick try."""
_LONG_SHOT = 1.0
"""Seconds for products under a quantifier, which Z3 decides at once or not at all."""
_GLANCE = 10_000
"""The effort for a script that is expected to be plainly unsatisfiable."""
_GLANCES = 2_000
"""How many of those one context serves."""


def new_context() -> z3.Context:
    """A context belongs to one thread, and Z3's default one is the user's."""
    return z3.Context()


def in_time() -> None:
    """Raises UndecidedError once the caller's time is nearly up, so that it can still give its verdict."""
    if not progress.remaining():
        raise UndecidedError("Z3 ran out of time")


def limit(solver: z3.Solver, effort: int = _EFFORT, seconds: float | None = _SECONDS) -> None:
    """Bounds a solver's next check, leaving the caller half of its time to report. Effort 0 is any."""
    in_time()
    solver.set("ctrl_c", False, "rlimit", effort)
    if seconds is not None:
        solver.set("timeout", max(1, int(min(seconds, progress.remaining() / 2) * 1000)))


class _Standing(threading.local):
    """A solver that each thread keeps, as setting one up costs more than a small certificate's queries.

    It holds no assertion between scripts. Its past may steer its search, so only `unsat` is taken from it.
    """

    left = 0

    def refutes(self, script: Script) -> bool:
        if not self.left:
            self._solver, self._declared = z3.SimpleSolver(ctx=new_context()), set[str]()
        left, self.left = (self.left or _GLANCES) - 1, 0  # one that is interrupted is not used again
        with _asserting(self._solver, self._declared, script):
            limit(self._solver, _GLANCE, None)  # waking the timer's thread would take longer than the check
            answer = self._solver.check()
        self.left = left
        return bool(answer == z3.unsat)


_STANDING = _Standing()


class Solver:
    """One Z3 context, for one thread. A script is solved once however often it is asked."""

    def __init__(self) -> None:
        self._answers: dict[str, dict[str, int] | str | None] = {}
        self._declared: set[str] = set()
        self._failures = 0

    @cached_property
    def context(self) -> z3.Context:
        return new_context()

    def solve(self, script: Script, quick: bool = False) -> Point | None:
        """Values that satisfy the script, or None where there are none. Raises UndecidedError."""
        if "false" in script.assertions:
            return None
        if (body := script.body) not in self._answers:
            self._answers[body] = self._run(script, quick)
        answer = self._answers[body]
        if isinstance(answer, str):
            raise UndecidedError(answer)
        return answer and {name: answer[symbol] for name, symbol in script.symbols.items()}

    def glance(self, script: Script) -> None:
        """Lets `solve` answer at once, if the script is linear and plainly unsatisfiable."""
        wanted = script.linear and not script.quantified and "false" not in script.assertions
        if wanted and script.body not in self._answers and _STANDING.refutes(script):
            self._answers[script.body] = None

    def example(self, formula: Formula, quick: bool = False) -> Point | None:
        """Values that make a formula true, or None where there are none. Raises UndecidedError."""
        return self.solve(script([Grounding(None).ground(formula)]), quick)

    @cached_property
    def _linear(self) -> z3.Solver:
        """Setting a solver up costs more than a typical linear query, so those share one, a scope each."""
        return z3.SimpleSolver(ctx=self.context)

    def _run(self, script: Script, quick: bool) -> dict[str, int] | str | None:
        quick |= self._failures >= _PATIENCE
        for solver, declared, effort in islice(self._attempts(script), 1 if quick else None):
            with _asserting(solver, declared, script):
                limit(solver, effort, _LONG_SHOT if script.quantified and not script.linear else _SECONDS)
                if (answer := solver.check()) == z3.unsat:
                    return None
                if answer == z3.sat:
                    model = solver.model()
                    values = (model.eval(z3.Int(s, self.context), True) for s in script.symbols.values())
                    return {symbol: value.as_long() for symbol, value in zip(script.symbols.values(), values)}
        self._failures += not quick
        return "Z3 could not decide it within its limit"

    def _attempts(self, script: Script) -> Iterator[tuple[z3.Solver, set[str], int]]:
        """Solvers, each with the symbols it knows and its effort. Where one wanders, another may not."""
        context = self.context
        if script.quantified:
            yield z3.SolverFor("LIA", ctx=context), set(), _EFFORT
            return
        if script.linear:
            yield self._linear, self._declared, _EFFORT // 4
        else:
            yield z3.SimpleSolver(ctx=context), set(), _EFFORT // 4
        steps = ("simplify", "propagate-values", "solve-eqs", "simplify", "smt")
        yield z3.Then(*steps, ctx=context).solver(), set(), _EFFORT
        yield z3.Tactic("default", context).solver(), set(), _EFFORT
        if script.linear:
            yield z3.SimpleSolver(ctx=context), set(), 10 * _EFFORT


@contextmanager
def _asserting(solver: z3.Solver, declared: set[str], script: Script) -> Iterator[None]:
    solver.push()
    try:
        fresh = [symbol for symbol in script.constants if symbol not in declared]
        solver.from_string("".join(f"(declare-const {symbol} Int)" for symbol in fresh) + script.body)
        declared.update(fresh)
        yield
    finally:
        solver.pop()
