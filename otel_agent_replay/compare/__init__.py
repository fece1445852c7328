"""Compares two runs step by step."""

from .changes import Change
from .comparison import Comparison, ComparisonRow, Total, compare

__all__ = ["Change", "Comparison", "ComparisonRow", "Total", "compare"]
