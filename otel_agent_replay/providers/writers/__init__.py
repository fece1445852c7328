"""GenAI messages written in the wire protocols of model providers, and changes to their requests."""

from .frames import WrittenResponse
from .registry import changed, fail, respond

__all__ = ["WrittenResponse", "changed", "fail", "respond"]
