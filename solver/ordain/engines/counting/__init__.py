"""Exact counts of the integer points of isl sets and maps, as piecewise closed forms in the parameters."""

from ordain.engines.counting.count import count, count_each
from ordain.engines.counting.formulas import Parameter

__all__ = ["Parameter", "count", "count_each"]
