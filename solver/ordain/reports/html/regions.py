"""A region, with its cells coloured by access."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from ordain.analyses.pictures.footprints import footprint
from ordain.model.errors import UndecidedError
from ordain.regions import Access, Region
from ordain.reports.html.grids import cells_figure
from ordain.reports.html.markup import Markup, tag

_LOOKS = {
    Access.NONE: ("cells", "plain"),
    Access.READ: ("read", "first"),
    Access.WRITE: ("written", "second"),
    Access.READ_WRITE: ("read and written", "both"),
}


def region_html(region: Region) -> Iterator[Markup]:
    yield tag("p", tag("code", repr(region)))
    with suppress(UndecidedError):  # an unbounded region has only its text
        if not isinstance(size := region.size, int) or region.isl.params().n_param():
            yield tag("p", tag("b", "Size: "), tag("code", size), kind="note")
        elif size and region.rank:
            parts = Region.merge([region])
            layers = [(_LOOKS[part.access][0], part) for part in parts]
            from_origin = Region.full([max(0, end) for end in region.upper])
            yield cells_figure(
                footprint("", layers, from_origin), [_LOOKS[part.access][1] for part in parts], {}
            )
