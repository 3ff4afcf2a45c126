"""Any result as a whole page, or as a part of someone else's."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any

from ordain.model.verdict import Verdict
from ordain.regions import Region
from ordain.reports.html.markup import Markup, tag
from ordain.reports.html.verdicts import MAX_PICTURES, banner, verdict_html


def page(result: Any, pictures: int = MAX_PICTURES) -> str:
    """Its policy lets the page load nothing, and run no script but its own."""
    digest = b64encode(sha256(asset("report.js").encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    title = getattr(result, "title", "") or getattr(result, "name", "")
    body = tag("body", content(result, pictures), tag("script", asset("report.js")), kind="ordain page")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        f"{tag('title', f'Ordain: {title}' if title else 'Ordain')}{tag('style', asset('report.css'))}</head>"
        f"{body}</html>\n"
    )


@cache
def asset(name: str) -> Markup:
    return Markup(files("ordain.reports.html").joinpath(name).read_text(encoding="utf-8"))


def content(result: Any, pictures: int = MAX_PICTURES) -> Iterable[Markup]:
    """Each kind of result loads only what draws it."""
    if isinstance(result, Verdict):
        return verdict_html(result, pictures)
    if isinstance(result, Region):
        from ordain.reports.html.regions import region_html

        return region_html(result)
    from ordain.analyses.fuse.results import Explanation, Fusion
    from ordain.reports.html import graphs, plans

    if isinstance(result, Explanation):
        reasons = (tag("p", tag("b", f"{reason.rule}: "), reason.message) for reason in result.reasons)
        return [banner(result.answer, result.message, "unknown"), *reasons]
    if isinstance(result, Fusion):
        return graphs.fusion_html(result)
    return plans.plan_html(result) if hasattr(result, "kernels") else plans.fft_html(result)
