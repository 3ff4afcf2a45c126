"""The base relations of a program under a new schedule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations_with_replacement, product

from ordain.model import terms
from ordain.model.facts import Leaf, Space
from ordain.model.program import Access, Program, Statement
from ordain.model.program_facts import ProgramFacts
from ordain.model.schedule import NewSchedule, Run, both_run, coincide, precedes
from ordain.model.terms import Formula, Var, conj, disj, negate, xs, ys


class ScheduleFacts(ProgramFacts):
    """Adds to a program's relations:

    `new_order`: every run of the first is over before any run of the second starts.
    `same_reduction`: both only fold values in with one operator. It is empty unless `reductions` is set.
    `work`, `scheduled`, `repeated`: the instances that need a time, that have one, and that have two.
    """

    def __init__(self, program: Program, schedule: NewSchedule, reductions: bool = False) -> None:
        super().__init__(program)
        self.schedule, self.reductions = schedule, reductions
        self._work = [space for space in self._steps if self.statement(space).computes]

    def own_targets(self, leaf: Leaf, source: Space) -> Sequence[Space]:
        match leaf.name:
            case "new_order":
                return self._steps
            case "work" | "scheduled" | "repeated":
                return self._work
            case "same_reduction":
                operator = self.reductions and self.statement(source).body.reduction
                return [s for s in self._work if operator and self.statement(s).body.reduction == operator]
        return super().own_targets(leaf, source)

    def own_block(self, leaf: Leaf, source: Space, target: Space) -> Formula:
        match leaf.name:
            case "new_order":
                return self._new_order(source, target)
            case "work":
                return True
            case "scheduled":
                runs = self._runs(target, ys(target.rank))
                cases = (terms.exists(*map(Var, run.hidden), run.when) for run in runs)
                return target.number in self.schedule.unscheduled_guards or disj(*cases)
            case "repeated":
                pairs = combinations_with_replacement(self._runs(target, ys(target.rank)), 2)
                return disj(*(_differ(a.apart(".a"), b.apart(".b")) for a, b in pairs))
            case "same_reduction":
                a, b = (source, xs(source.rank)), (target, ys(target.rank))
                return negate(disj(self._feeds_on(*a, *b), self._feeds_on(*b, *a)))
        return super().own_block(leaf, source, target)

    def _runs(self, space: Space, coordinates: tuple[Var, ...]) -> list[Run]:
        statement = self.statement(space)
        values = dict(zip(statement.variables, coordinates))
        return [run.substitute(values) for run in self.schedule.runs[space.number] if statement.computes]

    def _new_order(self, source: Space, target: Space) -> Formula:
        guards = (
            source.number in self.schedule.unscheduled_guards
            and source.number in self.statement(target).tests
        )
        own = guards and terms.all_equal(xs(source.rank), ys(source.rank))
        firsts = [run.apart(".a") for run in self._runs(source, xs(source.rank))]
        seconds = [run.apart(".b") for run in self._runs(target, ys(target.rank))]
        faults = (
            both_run(a, b, negate(disj(precedes(a, b), own and conj(own, coincide(a, b)))))
            for a, b in product(firsts, seconds)
        )
        return negate(disj(*faults))

    def _feeds_on(self, reader: Space, at: Sequence[Var], writer: Space, to: Sequence[Var]) -> Formula:
        """That the value which one reduction folds in is read from a cell that the other changes."""
        first, second = self.statement(reader), self.statement(writer)
        operands = [access for access in first.accesses if access.mode == "read"]
        for own in _changes(first):
            if (old := replace(own, mode="read")) in operands:
                operands.remove(old)
        cases = []
        for read, write in product(operands, _changes(second)):
            if read.array == write.array:
                cell = [Var(f"cell.{k}") for k in range(len(self.program.array(read.array).shape))]
                both = conj(_touches(first, at, read, cell), _touches(second, to, write, cell))
                cases.append(terms.exists(*cell, both))
        return disj(*cases)


def _differ(a: Run, b: Run) -> Formula:
    return both_run(a, b, negate(coincide(a, b)))


def _changes(statement: Statement) -> list[Access]:
    return [access for access in statement.accesses if access.mode in ("write", "atomic")]


def _touches(statement: Statement, instance: Sequence[Var], access: Access, cell: Sequence[Var]) -> Formula:
    names = [*statement.variables, *(var.name for var in ys(len(cell)))]
    return terms.substitute(access.cells, dict(zip(names, [*instance, *cell])))
