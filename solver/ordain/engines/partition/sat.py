"""Z3 as an incremental solver of clauses over numbered variables."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterable, Sequence
from functools import cached_property
from typing import Any

from ordain.model.progress import remaining

TRUE, FALSE = 1, -1

_CONFLICTS = 20_000  # in one turn, after which other work gets its own
_BATCH = 20_000  # clauses


class Z3:
    """One search's context. Z3 is loaded only if the search comes to need it."""

    @cached_property
    def context(self) -> Any:
        from ordain.engines.smt.solver import new_context

        return new_context()


class Sat:
    """A literal is a variable's number, or its negative. Clauses reach Z3 as text, the fast way in."""

    def __init__(self, shared: Z3) -> None:
        import z3

        self._z3, self._context = z3, shared.context
        self._solver = z3.SolverFor("QF_FD", ctx=self._context)
        self._solver.set("ctrl_c", False, "max_conflicts", _CONFLICTS, "core.minimize", True)
        self._count = 0
        self._text: list[str] = []
        self._terms: dict[int, Any] = {}
        self._literal_of: dict[int, int] = {}
        self._declarations: dict[int, Any] = {}
        self._counters: dict[tuple[tuple[int, ...], int], int] = {}
        self._text.append(f"(assert b{self.fresh()})")

    def fresh(self) -> int:
        self._count += 1
        self._text.append(f"(declare-const b{self._count} Bool)")
        return self._count

    def add(self, *literals: int) -> None:
        if TRUE not in literals:
            terms = " ".join(f"b{n}" if n > 0 else f"(not b{-n})" for n in literals if n != FALSE)
            self._text.append(f"(assert (or {terms}))" if terms else "(assert false)")
            if len(self._text) > _BATCH:
                self._flush()

    def at_least(self, literals: tuple[int, ...], count: int) -> int:
        """A literal that holds if that many of these do: one output of a totalizer, built on demand."""
        if not 0 < count <= len(literals):
            return TRUE if count <= 0 else FALSE
        if len(literals) == 1:
            return literals[0]
        if (literals, count) not in self._counters:
            output = self._counters[literals, count] = self.fresh()
            left, right = literals[: len(literals) // 2], literals[len(literals) // 2 :]
            for share in range(max(0, count - len(right)), min(count, len(left)) + 1):
                self.add(-self.at_least(left, share), -self.at_least(right, count - share), output)
        return self._counters[literals, count]

    def solve(self, assumptions: Sequence[int] = ()) -> Generator[None, None, bool]:
        """Whether the clauses and the assumptions can all hold. It yields before each turn of work."""
        z3 = self._z3
        while True:
            yield
            self._flush()
            if (seconds := remaining()) < math.inf:
                self._solver.set("timeout", min(int(seconds * 1000) + 1, 2**31))
            terms = (z3.Ast * len(assumptions))(*(self._term(literal).ast for literal in assumptions))
            answer = z3.Z3_solver_check_assumptions(
                self._context.ref(), self._solver.solver, len(terms), terms
            )
            if answer != z3.Z3_L_UNDEF:
                return bool(answer == z3.Z3_L_TRUE)

    def core(self) -> list[int]:
        """After a refusal, assumptions that cannot hold together."""
        z3, context, core = self._z3, self._context.ref(), self._solver.unsat_core()
        terms = (z3.Z3_ast_vector_get(context, core.vector, k) for k in range(len(core)))
        return sorted(self._literal_of[term.value] for term in terms)

    def true_among(self, variables: Iterable[int]) -> set[int]:
        """After a success, those that its model makes true."""
        z3, model, context = self._z3, self._solver.model(), self._context.ref()
        truth = z3.BoolVal(True, self._context)
        found = set()
        for variable in variables:
            if variable not in self._declarations:
                self._declarations[variable] = self._term(variable).decl()
            value = z3.Z3_model_get_const_interp(context, model.model, self._declarations[variable].ast)
            if value.value == truth.ast.value:
                found.add(variable)
        return found

    def _term(self, literal: int) -> Any:
        if literal not in self._terms:
            z3 = self._z3
            term = z3.Bool(f"b{literal}", self._context) if literal > 0 else z3.Not(self._term(-literal))
            self._terms[literal], self._literal_of[term.ast.value] = term, literal
        return self._terms[literal]

    def _flush(self) -> None:
        if self._text:
            self._solver.from_string("".join(self._text))
            self._text.clear()
