"""What results offer as methods, from the layers above their own. Each loads on first use."""

from typing import Any


def page(result: Any) -> str:
    from ordain.reports.html.page import page

    return page(result)


def fragment(result: Any) -> str:
    from ordain.reports.notebook import fragment

    return fragment(result)


def sarif(result: Any) -> dict[str, Any]:
    from ordain.reports.sarif import sarif

    return sarif(result)


def chrome(result: Any) -> dict[str, Any]:
    from ordain.reports.chrome import chrome

    return chrome(result)


def trace(data: Any) -> Any:
    from ordain.api.trace import Trace

    return Trace._of(data)
