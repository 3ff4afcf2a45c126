"""How results draw and export themselves, with no knowledge of the reports that do it."""

from typing import Any, ClassVar, Protocol


class Hooks(Protocol):
    def page(self, result: Any) -> str: ...
    def fragment(self, result: Any) -> str: ...
    def sarif(self, result: Any) -> dict[str, Any]: ...
    def trace(self, data: Any) -> Any: ...
    def chrome(self, result: Any) -> dict[str, Any]: ...


class Displayed:
    """Shows itself in Jupyter, and as a page."""

    __slots__ = ()
    _hooks: ClassVar[Hooks]
    """The package sets this when it is imported."""

    def to_html(self) -> str:
        """A web page that needs nothing but itself."""
        return self._hooks.page(self)

    def _repr_html_(self) -> str:
        return self._hooks.fragment(self)
