"""The sizes up to which no offset, mask or loop bound wraps, and the first line that does beyond them.

The other proofs take integers to be unbounded. They hold of the real kernel wherever each value that is
compared, divided, widened or added to a pointer fits its type: a sum that wraps on the way there wraps back.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from ordain.analyses.kernels.sizes import Sizes
from ordain.analyses.kernels.witnesses import instance
from ordain.engines.smt.solver import Point, in_time
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.grid import PROGRAM, Access, Computed, Use, bound
from ordain.model.launch import Descriptor, Integer, Launch, Pointer
from ordain.model.terms import Formula, Term, Var, conj, le, negate
from ordain.model.verdict import Finding, Verdict
from ordain.readers.kernels import extents

_MEMORY = 2**48
"""No tensor has more elements, and no size is larger."""
_HALF = 2**30
_NEAR_LIMITS: Sequence[int] = (2**31, *(2**31 - 2**k for k in range(31)))

_Site = tuple[Access, Use]


def check(launch: Launch, sizes: Sizes, accesses: Sequence[Access], deny: bool) -> Verdict:
    """Its assumptions give the range. With `deny`, a wrap at any size is a finding."""
    sites, limits = _sites(accesses), _Range(launch, sizes)
    tight = [site for site in sites if limits.tighten(*site)]
    if not tight:
        return Verdict("proved", assumptions=("no offset or mask wraps at any of these sizes",))
    finding = _first_wrap(launch, sizes, tight, sites)
    doubts = [f"the integers at line {line} may wrap at any size" for line in limits.failed]
    if not all(extents.value(m, launch.sizes) <= most for m, most in limits.most.items()):
        doubts += (
            [] if is_exact(sizes, accesses, launch.sizes) else ["integers wrap at the sizes of this run"]
        )
    if deny:
        unsettled = f"the integers at line {tight[0][1].value.place.line} may wrap"
        return Verdict.of([finding]) if finding else Verdict.of([], [unsettled])
    notes = (
        [f"no offset or mask wraps, which holds while {limits}"] if limits.most and not limits.failed else []
    )
    if finding:
        at = ", ".join(f"{name}={number}" for name, number in finding.params.items())
        where = f"line {finding.instances[0].line} is the first to wrap" + f", at {at}" * bool(at)
        wrap = f"{where}: {finding.suggestion}"
        notes, doubts = (notes, [*doubts, wrap]) if doubts else ([f"{notes[0]}; {wrap}"], doubts)
    return Verdict.of([], doubts, assumptions=tuple(notes))


def is_exact(sizes: Sizes, accesses: Sequence[Access], point: Point) -> bool:
    """Whether nothing that these accesses depend on wraps at these sizes."""
    wraps = terms.disj(*(_wraps(use, True) for _, use in _sites(accesses)))
    return sizes.problem(terms.substitute(wraps, point)).refuted()


def _sites(accesses: Sequence[Access]) -> list[_Site]:
    found: dict[object, _Site] = {}
    for access in accesses:
        for use in access.uses:
            if use.bits and use.fits is not True:
                found.setdefault((use.fits, use.guard), (access, use))
    return list(found.values())


def _wraps(use: Use, upper: bool) -> Formula:
    return conj(bound(use.guard, upper), negate(use.fits))


class _Range:
    """Limits on sizes and on tensors' spans, each added only when some value needs it."""

    def __init__(self, launch: Launch, sizes: Sizes) -> None:
        self._launch, self._sizes = launch, sizes
        self.most: dict[Term, int] = {}
        self.failed: list[int] = []
        self._kept: dict[Formula, bool] = {}
        self._names: dict[Term, list[str]] = defaultdict(list)
        for argument in launch.arguments:
            if isinstance(argument, Pointer | Descriptor):
                self._names[extents.span(argument.tensor)].append(argument.name)
        self._measures = [
            m for m in dict.fromkeys([*map(Var, sizes.names), *self._names]) if terms.variables(m)
        ]

    def tighten(self, access: Access, use: Use) -> bool:
        """Makes the limits keep a value from wrapping. False if they did already."""
        if self._keeps(use, [], _MEMORY):
            return False
        if self._keeps(use, self._measures, _HALF):
            group, limits = self._needed(access, use), _NEAR_LIMITS
        else:
            relevant = terms.variables(conj(bound(use.guard, True), use.fits))
            group = [
                measure for measure in self._measures if isinstance(measure, Var) and measure.name in relevant
            ]
            limits = range(_HALF, 0, -1)
        if not self._keeps(use, group, limits[-1]):
            self.failed.append(use.value.place.line)
        elif self._keeps(use, group, limits[0]):
            self.most = self._with(group, limits[0])
        else:
            first = bisect_left(limits, True, 1, len(limits) - 1, key=lambda n: self._keeps(use, group, n))
            self.most = self._with(group, limits[first])
        return True

    def _needed(self, access: Access, use: Use) -> list[Term]:
        """Few measures that bound a value. One size is best, and then the span of its own tensor."""
        own = extents.span(extents.named(self._launch, access.cell.argument).tensor)
        for measure in sorted(self._measures, key=lambda m: (not isinstance(m, Var), m != own)):
            if self._keeps(use, [measure], _HALF):
                return [measure]
        group = self._measures
        for measure in self._measures[::-1]:
            group = rest if self._keeps(use, rest := [m for m in group if m != measure], _HALF) else group
        return group

    def _with(self, group: Sequence[Term], limit: int) -> dict[Term, int]:
        return self.most | {measure: min(self.most.get(measure, limit), limit) for measure in group}

    def _keeps(self, use: Use, group: Sequence[Term], limit: int) -> bool:
        in_time()
        most = (dict.fromkeys(self._measures, _MEMORY) if use.bits > 32 else {}) | self._with(group, limit)
        formula = conj(self._sizes.facts, *map(le, most, most.values()), _wraps(use, True))
        if formula not in self._kept:
            hints = [terms.sub(measure, use.value.term) for measure in self._measures]
            self._kept[formula] = self._sizes.problem(formula, hints).refuted()
        return self._kept[formula]

    def __str__(self) -> str:
        """Limits just below 2**31 are given as one, the least."""
        groups: dict[tuple[bool, int], list[Term]] = defaultdict(list)
        for measure in (measure for measure in self._measures if measure in self.most):
            groups[isinstance(measure, Var), min(self.most[measure], _HALF)].append(measure)
        clauses = []
        for (is_size, _), measures in groups.items():
            most = _power(min(self.most[measure] for measure in measures))
            if is_size:
                clauses.append(f"{', '.join(map(terms.show, measures))} <= {most}")
            else:
                names = [name for measure in measures for name in self._names[measure]]
                clauses.append(f"{', '.join(names)} span{'s' * (len(names) == 1)} at most {most} elements")
        return " and ".join(clauses)


def _power(number: int) -> str:
    return "2**31" if number == 2**31 else f"2**31 - {2**31 - number}" if number > 2**30 else str(number)


def _first_wrap(
    launch: Launch, sizes: Sizes, tight: Sequence[_Site], sites: Sequence[_Site]
) -> Finding | None:
    """The size that must grow least, while the others stay as they were run; or else several."""

    def grown(free: Sequence[str], among: Sequence[_Site], also: Formula = True) -> dict[str, int] | None:
        fixed = {name: number for name, number in launch.sizes.items() if name not in free}
        wraps = terms.disj(*(_wraps(use, False) for _, use in among))
        problem = sizes.problem(terms.substitute(conj(sizes.facts, also, wraps), fixed))
        try:
            point = problem.least([free])
        except UndecidedError:
            return None
        return None if point is None else fixed | {name: point[name] for name in free}

    candidates = {name: point for name in sizes.names if (point := grown([name], tight))}
    if candidates:
        name = min(candidates, key=lambda name: Fraction(candidates[name][name], launch.sizes[name]))
        least = grown([name], sites, terms.lt(Var(name), candidates[name][name])) or candidates[name]
    elif (several := grown(sizes.names, tight)) is not None:
        least = several
    else:
        return None
    for access, use in sites:
        formula = terms.substitute(_wraps(use, False), least)
        try:
            point = sizes.problem(formula).example()
        except UndecidedError:
            continue
        if point is not None:
            return _finding(launch, access, use, defaultdict(int, point | least), sizes.of(least))
    return None


def _finding(launch: Launch, access: Access, use: Use, point: Mapping[str, int], at: Point) -> Finding:
    def number(computed: Computed) -> Term:
        return terms.substitute(computed.term, {name: point[name] for name in terms.variables(computed.term)})

    def wraps(computed: Computed) -> bool:
        return replace(use, value=replace(computed, term=number(computed))).fits is False

    first = use.value
    while part := next(filter(wraps, first.parts), None):
        first = part
    who = replace(
        instance(launch, access, point, first.place),
        stage=f"an operand of the {access.name.partition('.')[2]}",
    )
    text = f"{who} reaches {number(first)}, which wraps in {use.bits} bits"
    return Finding("overflow", (who,), text, params=at, suggestion=_cast(launch, first))


def _cast(launch: Launch, computed: Computed) -> str:
    """Triton widens whatever is computed from a 64-bit value."""
    parts = set(terms.subterms(computed.term))
    casts = [f"tl.program_id({axis}).to(tl.int64)" for axis, at in enumerate(PROGRAM) if at in parts]
    for argument in launch.arguments:
        if isinstance(argument, Integer) and argument.name.isidentifier() and terms.variables(argument.value):
            casts += [f"tl.cast({argument.name}, tl.int64)"] * (argument.value in parts)
    return f"compute it in 64 bits, from `{casts[0]}`" if casts else "cast an operand with `.to(tl.int64)`"
