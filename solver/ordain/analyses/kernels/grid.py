"""Checks the programs of one launch against each other and against their tensors, at all sizes."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations_with_replacement, product

from ordain.analyses.kernels import overflow
from ordain.analyses.kernels.sizes import Sizes
from ordain.analyses.kernels.witnesses import VERBS, address, element, instance
from ordain.engines.smt.solver import Point, in_time
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.grid import PROGRAM, Access, Cell, Footprint, bound, datum
from ordain.model.launch import Launch
from ordain.model.linear import simplified, summands
from ordain.model.terms import Formula, Op, Term, Var, conj, lt, negate
from ordain.model.verdict import Finding, Verdict
from ordain.readers.kernels import extents
from ordain.readers.kernels.extents import named, value
from ordain.readers.kernels.footprint import footprint

_OTHER = "'"
"""Ends the variables of the second of two programs."""


def check_grid(launch: Launch, deny_overflow: bool = False, allow: Collection[str] = ()) -> Verdict:
    """`race` between programs, `out_of_bounds`, and the sizes up to which integers do not wrap."""
    sizes, findings, doubts, notes = Sizes(launch), list[Finding](), list[str](), list[str]()
    try:
        if terms.substitute(sizes.facts, launch.sizes) is not True:
            raise UndecidedError(
                f"CUDA refuses a grid of {tuple(value(n, launch.sizes) for n in launch.grid)}"
            )
        found = footprint(launch, sizes.implies)
        doubts += found.gaps
        notes += found.assumptions
        check = _Check(launch, sizes, found, findings, doubts)
        notes += check.idle_lines()
        if "out_of_bounds" not in allow:
            check.bounds()
        if "race" not in allow:
            check.races()
        for use in (use for access in found.accesses for use in access.uses if not use.bits):
            if not sizes.implies(bound(use.guard, True), use.fits):
                doubts.append(f"the divisor at line {use.value.place.line} may be 0")
        if found.hints and not findings:
            notes.append(f"hints such as `tl.multiple_of` hold (line {', '.join(map(str, found.hints))})")
        if deny_overflow or not (findings or doubts):
            wrapping = overflow.check(launch, sizes, found.accesses, deny_overflow)
            findings += wrapping.findings
            notes += wrapping.assumptions
            doubts += [wrapping.reason] if wrapping.reason else []
    except UndecidedError as error:
        doubts.append(str(error))
    assumptions = tuple(dict.fromkeys(notes))
    return Verdict.of(findings, doubts, assumptions=assumptions, file=launch.file, name=launch.kernel)


@dataclass
class _Check:
    launch: Launch
    sizes: Sizes
    found: Footprint
    findings: list[Finding]
    doubts: list[str]
    _reported: set[object] = field(default_factory=set)

    def idle_lines(self) -> list[str]:
        busy: dict[int, bool] = {}
        for access in self.found.accesses:
            if not busy.get(line := access.place.line):
                busy[line] = not self.sizes.never(bound(access.condition, True))
        return [f"line {line} touches no element at any of these sizes" for line in busy if not busy[line]]

    def bounds(self) -> None:
        for access in self.found.accesses:
            argument, (_, offset, width) = named(self.launch, access.cell.argument), access.cell
            tensor = argument.tensor
            inside = extents.within_span(tensor, offset, width)
            member, nested = extents.between_gaps(tensor, offset, width, self.launch.sizes)
            claim = f"line {access.place.line} stays within {argument.name}"
            point = self._witness(claim, [access], negate(inside))
            if between := point is None:
                point = self._witness(claim, [access], conj(inside, negate(member)), nested)
            if point is not None:
                who, cell = instance(self.launch, access, point), element(self.launch, access, point)
                shape, strides = ([value(t, point) for t in each] for each in (tensor.sizes, tensor.strides))
                where = "between the elements of" if between else "outside"
                layout = f"shape {shape}" + f" and strides {strides}" * (len(shape) > 1 or strides != [1])
                text = f"{who} {VERBS[access.kind]} {address(cell)}, {where} that tensor of {layout}"
                self.findings.append(Finding("out_of_bounds", (who,), text, None, cell, self.sizes.of(point)))

    def races(self) -> None:
        if self.launch.grid == (1, 1, 1):
            return
        accesses = list(
            {(a.kind, a.cell, a.condition, a.lock, a.place): a for a in self.found.accesses}.values()
        )
        waits = [*self.found.waits, *self._broken_locks()]
        apart = terms.lex_less(PROGRAM[::-1], [self._other(at) for at in PROGRAM[::-1]])
        for first, second in combinations_with_replacement(accesses, 2):
            kinds = (first.kind, second.kind)
            if not any("write" in kind for kind in kinds) or all("atomic" in kind for kind in kinds):
                continue
            other = self._of_other(second)
            if (meet := self._overlap(first.cell, other.cell)) is False:
                continue
            if first.lock and other.lock and len(waits) == len(self.found.waits):
                meet = conj(meet, negate(self._overlap(first.lock, other.lock)))
            same = terms.all_equal(PROGRAM, [self._other(at) for at in PROGRAM])
            lines = " and ".join(map(str, dict.fromkeys((first.place.line, second.place.line))))
            name = named(self.launch, first.cell.argument).name
            claim = f"programs do not race on {name} at line{'s' * (' ' in lines)} {lines}"
            clash = conj(meet, apart if first is second else negate(same), *self._cases(first, second))
            if (point := self._witness(claim, [first, other], clash, True, waits)) is not None:
                self.findings.append(self._race(first, second, point))

    def _cases(self, first: Access, second: Access) -> Iterator[Formula]:
        """These hold anyway. They make Z3 compare two programs' turns and quotients, not try their values."""
        parts = [dict.fromkeys(terms.subterms(access.cell.offset)) for access in (first, second)]
        for part in parts[0]:
            if part in parts[1] and (part in first.turns or (isinstance(part, Op) and part.op == "//")):
                other = self._other(part)
                yield terms.disj(lt(part, other), lt(other, part), terms.eq(part, other))

    def _race(self, first: Access, second: Access, point: Point) -> Finding:
        theirs = {name.removesuffix(_OTHER): at for name, at in point.items() if name.endswith(_OTHER)}
        pair = (instance(self.launch, first, point), instance(self.launch, second, theirs))
        cell = element(self.launch, first, point)
        kind = "WAR" if "read" in first.kind else "RAW" if "read" in second.kind else "WAW"
        text = (
            f"{pair[0]} {VERBS[first.kind]} {address(cell)} and {pair[1]} {VERBS[second.kind]} it, "
            "with nothing to order the two programs"
        )
        return Finding("race", pair, text, kind, cell, self.sizes.of(point))

    def _broken_locks(self) -> Iterator[str]:
        locks = [access for access in self.found.accesses if access.locking]
        writes = [access for access in self.found.accesses if "write" in access.kind and not access.locking]
        for lock, write in product(locks, map(self._of_other, writes) if locks else ()):
            both = bound(conj(lock.condition, write.condition), True)
            if not self.sizes.never(conj(both, self._overlap(lock.cell, write.cell))):
                yield f"the lock at line {lock.place.line}, which line {write.place.line} may overwrite,"

    def _witness(
        self,
        claim: str,
        accesses: Sequence[Access],
        fault: Formula,
        exact: Formula = True,
        waits: Sequence[str] = (),
    ) -> Point | None:
        """Where some accesses surely happen with a fault, which counts only where it is `exact`.

        With no such point, the claim is either proved, or reported already, or listed as in doubt.
        """
        in_time()
        conditions = conj(*(access.condition for access in accesses))
        if claim in self._reported or self.sizes.never(conj(bound(conditions, True), fault)):
            return None
        divisors = [use for access in accesses for use in access.uses if not use.bits]
        defined = conj(*(terms.disj(negate(bound(use.guard, True)), use.fits) for use in divisors))
        sure = conj(bound(conditions, False), exact, defined, fault)
        try:
            if waits:
                raise UndecidedError(f"{waits[0]} may order them")
            if (point := self.sizes.least(sure)) is None:
                if cause := datum(conditions):
                    raise UndecidedError(f"it depends on {cause.text} at line {cause.line}")
                if conj(exact, defined) is not True:
                    raise UndecidedError("a divisor may be 0" if exact is True else "its rows may overlap")
                return None
            if not overflow.is_exact(self.sizes, accesses, self.sizes.of(point)):
                raise UndecidedError("it fails only at sizes where integers may wrap")
        except UndecidedError as error:
            self.doubts.append(f"it is not known that {claim}: {error}")
            return None
        self._reported.add(claim)
        return point

    def _overlap(self, a: Cell, b: Cell) -> Formula:
        tensors = [named(self.launch, cell.argument).tensor for cell in (a, b)]
        if tensors[0].storage != tensors[1].storage:
            return False
        x, y = (terms.add(terms.mul(t.item_size, t.offset), cell.offset) for t, cell in zip(tensors, (a, b)))
        if a.width == b.width and all(
            weight % a.width == 0 for weight in summands(simplified(terms.sub(x, y))).values()
        ):
            return terms.eq(x, y)
        return conj(lt(x, terms.add(y, b.width)), lt(y, terms.add(x, a.width)))

    def _other(self, term: Term) -> Term:
        own = terms.variables(term).difference(self.sizes.names)
        return terms.substitute(term, {name: Var(name + _OTHER) for name in own})

    def _of_other(self, access: Access) -> Access:
        def moved(cell: Cell) -> Cell:
            return cell._replace(offset=self._other(cell.offset))

        uses = (
            use
            if use.bits
            else replace(
                use, value=replace(use.value, term=self._other(use.value.term)), guard=self._other(use.guard)
            )
            for use in access.uses
        )
        condition, lock = self._other(access.condition), access.lock and moved(access.lock)
        return replace(access, cell=moved(access.cell), condition=condition, lock=lock, uses=tuple(uses))
