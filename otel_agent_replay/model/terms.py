"""Base classes for the enums whose values are stored, sent as JSON and printed."""

from enum import StrEnum
from typing import Any, Self


class Term(StrEnum):
    """A string from a fixed vocabulary. It compares, prints and serialises as that plain string."""

    __repr__ = str.__repr__


class OpenTerm(Term):
    """A term that also accepts strings outside its vocabulary.

    Stored runs can come from a newer release or from another tool, and an unknown value must not make
    them unreadable. Compare with `==`, since such a value is a new object each time.
    """

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, str):
            return None
        unknown = str.__new__(cls, value)
        unknown._name_ = unknown._value_ = value
        return unknown

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        # Some 3.11 releases pickle a member by its name, which an unknown value does not have.
        return type(self), (str(self),)
