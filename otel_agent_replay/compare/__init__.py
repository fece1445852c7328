"""Compares two runs step by step."""

from .changes import Change
from .comparison import Comparison, ComparisonRow, compare
from .totals import Total

__all__ = ["Change", "Comparison", "ComparisonRow", "Total", "compare"]
