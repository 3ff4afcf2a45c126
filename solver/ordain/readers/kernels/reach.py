"""How far into its tensors a launch at fixed sizes reads and writes."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress

from ordain.engines.smt.linearisation import Linearisation
from ordain.engines.smt.solver import new_context
from ordain.model import terms
from ordain.model.errors import UndecidedError
from ordain.model.grid import Access, bound
from ordain.model.launch import Launch
from ordain.model.terms import Formula, Term, Var, conj, le
from ordain.readers.kernels import extents
from ordain.readers.kernels.footprint import footprint

_GAP = Var("reach.gap")


class StrayError(Exception):
    """The launch surely touches what is not its tensor's, and so may race with anything."""


def reach(launch: Launch) -> dict[tuple[str, bool], range] | None:
    """For an argument's name and whether it is written, the bytes from the first that is touched to the last.

    They count from the tensor's first element, and are taken to lie within it. None where that is not known.
    Raises StrayError where they are known not to.
    """
    context = new_context()

    def implies(given: Formula, claim: Formula) -> bool:
        return Linearisation(context, conj(given, terms.negate(claim)), ()).refuted()

    def least(access: Access, gap: Term) -> int | None:
        formula = conj(bound(access.condition, True), le(0, _GAP), terms.eq(_GAP, gap))
        point = Linearisation(context, formula, ()).least([[_GAP.name]])
        return None if point is None else point[_GAP.name]

    def strays(access: Access) -> bool:
        argument, (_, offset, width) = extents.named(launch, access.cell.argument), access.cell
        member, nested = extents.between_gaps(argument.tensor, offset, width, {})
        inside = conj(
            extents.within_span(argument.tensor, offset, width), terms.disj(member, terms.negate(nested))
        )
        formula = conj(bound(access.condition, False), terms.negate(inside))
        with suppress(UndecidedError):
            return Linearisation(context, formula, ()).example() is not None
        return False

    ends: dict[tuple[str, bool], list[int]] = defaultdict(list)
    try:
        found = footprint(launch, implies)
        if found.gaps:
            return None
        for access in found.accesses:
            argument, (_, offset, width) = extents.named(launch, access.cell.argument), access.cell
            tensor, own = argument.tensor, ends[argument.name, "write" in access.kind]
            if not all(implies(bound(use.guard, True), use.fits) for use in access.uses):
                return None
            if strays(access):
                raise StrayError(f"line {access.place.line} does not stay within {argument.name}")
            size = extents.value(extents.span(tensor), {}) * tensor.item_size
            if not {0, size}.issubset(own):
                first, spare = least(access, offset), least(access, terms.sub(size - width, offset))
                own += [] if first is None or spare is None else [first, size - spare]
    except UndecidedError:
        return None
    return {key: range(min(own), max(own)) for key, own in ends.items() if own}
