"""Replaces secrets with numbered placeholders, and matches them again on replay."""

from .bindings import Bindings
from .findings import TYPED
from .names import is_secret_label, is_secret_name
from .placeholders import has_placeholder, highest_placeholder
from .redactor import Redactor

__all__ = [
    "TYPED",
    "Bindings",
    "Redactor",
    "has_placeholder",
    "highest_placeholder",
    "is_secret_label",
    "is_secret_name",
]
