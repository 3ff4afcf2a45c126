"""Results in Jupyter."""

from __future__ import annotations

from typing import Any

from ordain.reports.html.markup import tag
from ordain.reports.html.page import asset, content

_PICTURES = 3


def fragment(result: Any) -> str:
    """Its styles reach nothing outside it, and without its script only the clicking is lost."""
    parts = tag("style", asset("report.css")), content(result, _PICTURES), tag("script", asset("report.js"))
    return str(tag("div", parts, kind="ordain"))
