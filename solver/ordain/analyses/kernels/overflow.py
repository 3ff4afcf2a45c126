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

from ordain.analyses.kernels import extents
from ordain.analyses.kernels.sizes import Sizes
from ordain.analyses.kernels.witnesses import instance
from ordain.engines.smt.solver import Point, in_time
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.grid import PROGRAM, Access, Computed, Use, bound
from ordain.model.launch import Descriptor, Integer, Launch, Pointer
from ordain.model.terms import Formula, Term, Var, conj, le, negate
from ordain.model.verdict import Finding, Verdict

_MEMORY = 2**48
"""No tensor has more elements, and no size is larger."""
_LIMITS = (2**31, *(2**31 - 2**k for k in range(31)), *(2**k for k in range(29, -1, -1)))
_HALF = _LIMITS.index(2**30)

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
                found.setdefault((use.value.term, use.bits, use.guard), (access, use))
    return list(found.values())


def _wraps(use: Use, upper: bool) -> Formula:
    return conj(bound(use.guard, upper), negate(use.fits))


class _Range:
    """Limits on sizes and on tensors' spans, each added only when some value needs it."""

    def __init__(self, launch: Launch, sizes: Sizes) -> None:
        self._launch, self._sizes = launch, sizes
        self.most: dict[Term, int] = {}
        self.failed: list[int] = []
        self._names: dict[Term, list[str]] = defaultdict(list)
        for argument in launch.arguments:
            if isinstance(argument, Pointer | Descriptor):
                self._names[extents.span(argument.tensor)].append(argument.name)
        self._measures = [
            m for m in dict.fromkeys([*map(Var, sizes.names), *self._names]) if terms.variables(m)
        ]

    def tighten(self, access: Access, use: Use) -> bool:
        """Makes the limits keep a value from wrapping. False if they did already."""
        if self._keeps(use, [], 0):
            return False
        relevant = terms.variables(conj(bound(use.guard, True), use.fits))
        own = extents.span(extents.named(self._launch, access.cell.argument).tensor)
        near = [m for m in self._measures if terms.variables(m) & relevant]
        alone = sorted(near, key=lambda measure: (not isinstance(measure, Var), measure != own))
        if self._keeps(use, self._measures, _HALF):
            # Each measure that the value can do without is left out, the most restrictive first.
            single = next(([m] for m in alone if self._keeps(use, [m], _HALF)), None)
            group = single or list(self._measures)
            for measure in [] if single else self._measures[::-1]:
                group = rest if self._keeps(use, rest := [m for m in group if m != measure], _HALF) else group
            rung = 0 if self._keeps(use, group, 0) else self._rung(use, group, 1, _HALF)
        else:
            group = [m for m in self._measures if isinstance(m, Var) and m.name in relevant]
            rung = (
                self._rung(use, group, _HALF, len(_LIMITS)) if self._keeps(use, group, -1) else len(_LIMITS)
            )
        if rung == len(_LIMITS):
            self.failed.append(use.value.place.line)
        else:
            self.most = self._with(group, rung)
        return True

    def _rung(self, use: Use, group: Sequence[Term], low: int, high: int) -> int:
        """The first of the limits that is shown to be enough."""
        return bisect_left(range(len(_LIMITS)), True, low, high, key=lambda k: self._keeps(use, group, k))

    def _with(self, group: Sequence[Term], rung: int) -> dict[Term, int]:
        return self.most | {m: min(self.most.get(m, _MEMORY), _LIMITS[rung]) for m in group}

    def _keeps(self, use: Use, group: Sequence[Term], rung: int) -> bool:
        in_time()
        most = (dict.fromkeys(self._measures, _MEMORY) if use.bits > 32 else {}) | self._with(group, rung)
        limits = (le(measure, number) for measure, number in most.items())
        hints = [terms.sub(measure, use.value.term) for measure in most]
        return self._sizes.problem(conj(self._sizes.facts, *limits, _wraps(use, True)), hints).refuted()

    def __str__(self) -> str:
        groups: dict[tuple[bool, int], list[str]] = defaultdict(list)
        for measure, most in self.most.items():
            names = [measure.name] if isinstance(measure, Var) else self._names[measure]
            groups[isinstance(measure, Var), most] += names
        return ", and ".join(
            f"{', '.join(names)} <= {_power(most)}"
            if size
            else f"{', '.join(names)} span{'s' * (len(names) == 1)} at most {_power(most)} elements"
            for (size, most), names in groups.items()
        )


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
    operands = [part.term for part in computed.parts if terms.variables(part.term)]
    arguments = [a.name for a in launch.arguments if isinstance(a, Integer) and a.value in operands]
    axes = [axis for axis, at in enumerate(PROGRAM) if at.name in terms.variables(computed.term)]
    if axes:
        return f"compute it in 64 bits, from `tl.program_id({axes[0]}).to(tl.int64)`"
    return f"compute it in 64 bits, from `tl.cast({arguments[0] if arguments else '...'}, tl.int64)`"
