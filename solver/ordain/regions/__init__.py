"""Exact sets of a tensor's cells, and strided views of memory, at a cost that does not depend on size."""

from ordain.regions.access import Access
from ordain.regions.region import Region
from ordain.regions.view import View

__all__ = ["Access", "Region", "View"]
