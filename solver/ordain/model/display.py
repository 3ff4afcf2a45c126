"""The hook through which results show themselves in Jupyter."""

from importlib import import_module


class Displayed:
    """Gives a result `_repr_html_`. The drawing lives in the reports, which are loaded only on display."""

    def _repr_html_(self) -> str:
        return import_module("ordain.reports.notebook").fragment(self)
