"""The hooks through which results draw and export themselves. The reports are loaded only on use."""

from importlib import import_module
from typing import Any


def report(module: str) -> Any:
    return import_module(f"ordain.reports.{module}")


class Displayed:
    """Shows itself in Jupyter, and as a page."""

    __slots__ = ()

    def to_html(self) -> str:
        """A web page that needs nothing but itself."""
        return report("html.page").page(self)

    def _repr_html_(self) -> str:
        return report("notebook").fragment(self)
