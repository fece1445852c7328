"""Writes GenAI messages as responses in each provider's protocol, and edits requests in it."""

from .frames import WrittenResponse
from .registry import changed, fail, respond

__all__ = ["WrittenResponse", "changed", "fail", "respond"]
