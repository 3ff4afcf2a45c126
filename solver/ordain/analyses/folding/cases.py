"""Which values to capture, and the programs that cover all the others between them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from ordain.analyses.folding.folded import Folded, foldings
from ordain.analyses.folding.runs import Run
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.terms import Var

Values = Mapping[str, int]
Runs = Callable[[Values], Mapping[str | None, Run]]
"""Captures at some values, and gives the run of each actor."""

FIRST_FIT = 6
_FITS = (FIRST_FIT, 12, 18)  # where fitting is tried; the last only for a single parameter
_TURNS = 3  # the turns of a period that a run must have room for


class NoPeriodError(UndecidedError):
    pass


class Case(NamedTuple):
    """Programs, one for each actor, for the values from `least` on that differ from `origin` by periods."""

    fixed: Values
    least: Values
    origin: Values
    periods: Values
    programs: Mapping[str | None, Folded]

    def holds_at(self, runs: Runs, values: Values) -> bool:
        found = runs({**self.fixed, **values})
        return found.keys() == self.programs.keys() and all(
            program.gives(found[actor], values) for actor, program in self.programs.items()
        )

    def first(self, name: str, least: int) -> int:
        """Its least value of a parameter from `least` on."""
        return least + (self.origin[name] - least) % self.periods[name]


def spelled(values: Values) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def cover(runs: Runs, least: Values, fixed: Values) -> Iterator[Case]:
    """Cases for all values from `least` on, but for a few that have been given to `runs`."""
    if not least:
        runs(fixed)
        return
    cases = _periodic(runs, least, fixed)
    start = _start(runs, cases, least)
    yield from (case._replace(least=start) for case in cases)
    rest = dict(least)
    for name in least:
        for value in range(least[name], start[name]):
            yield from cover(runs, {k: v for k, v in rest.items() if k != name}, {**fixed, name: value})
        rest[name] = start[name]


def _periodic(runs: Runs, least: Values, fixed: Values) -> list[Case]:
    for size in _FITS[: None if len(least) + len(fixed) == 1 else -1]:
        origin = {name: max(size, low) for name, low in least.items()}
        if case := _case(runs, fixed, origin, dict.fromkeys(origin, 1)):
            return [case]
        periods = {}
        for name in origin:
            tried = range(1 + (len(origin) == 1), size // _TURNS + 1)
            others = {**fixed, **origin}
            periods[name] = next(
                (p for p in tried if _case(runs, others, {name: origin[name]}, {name: p})), 0
            )
        if min(periods.values()) < 1 or max(periods.values()) == 1:
            continue
        cases = []
        for values in product(*(range(origin[name], origin[name] + periods[name]) for name in origin)):
            if not (case := _case(runs, fixed, dict(zip(origin, values)), periods)):
                break
            cases.append(case)
        else:
            return cases
    at = f" at {spelled(fixed)}" * bool(fixed)
    raise NoPeriodError(f"no period in {' and '.join(least)} fits the captures{at}")


def _case(runs: Runs, fixed: Values, origin: Values, periods: Values) -> Case | None:
    """Fitted at the corners of one period, and tested beyond: at the next one, and at twice each value."""
    names = list(origin)
    corners = [dict(zip(names, each)) for each in product(*((v, v + periods[k]) for k, v in origin.items()))]
    tests = [{name: value + 2 * periods[name] for name, value in origin.items()}]
    tests += [{**origin, k: v + (max(v // periods[k], 2) + 1) * periods[k]} for k, v in origin.items()]
    sizes = {terms.div(Var(k), periods[k]): [corner[k] // periods[k] for corner in corners] for k in names}
    fit = [runs({**fixed, **corner}) for corner in corners]
    if any(each.keys() != fit[0].keys() for each in fit):
        return None

    def passes(program: Folded, actor: str | None) -> bool:
        found = ((runs({**fixed, **values}).get(actor), values) for values in (*corners, *tests))
        return all(run is not None and program.gives(run, values) for run, values in found)

    programs: dict[str | None, Folded] = {}
    for actor in fit[0]:
        known, guesses = programs.values(), foldings([each[actor] for each in fit], sizes)
        program = next((p for each in (known, guesses) for p in each if passes(p, actor)), None)
        if program is None:
            return None
        programs[actor] = program
    case = Case(fixed, origin, origin, periods, programs)
    return case if all(runs({**fixed, **values}).keys() == programs.keys() for values in tests) else None


def _start(runs: Runs, cases: Sequence[Case], least: Values) -> dict[str, int]:
    """How far down the programs give the captures: along each axis, and then at the corners."""
    start = dict(least)
    for case, name in product(cases, least):
        below = range(case.origin[name] - case.periods[name], least[name] - 1, -case.periods[name])
        wrong = next((v for v in below if not case.holds_at(runs, {**case.origin, name: v})), 0)
        start[name] = max(start[name], wrong + 1)
    while name := next(_wrong_corners(runs, cases, start), ""):
        start[name] += 1
    return start


def _wrong_corners(runs: Runs, cases: Sequence[Case], start: Values) -> Iterator[str]:
    """Tries the two least values of each parameter, and its origin. Gives the least one where that fails."""
    for case in cases:
        lows = {
            name: range(case.first(name, v), case.origin[name], case.periods[name])
            for name, v in start.items()
        }
        for point in product(*([*lows[name][:2], case.origin[name]] for name in start)):
            values = dict(zip(start, point))
            low = [name for name in start if values[name] < case.origin[name]]
            if len(low) > 1 and not case.holds_at(runs, values):
                yield min(low, key=values.__getitem__)
