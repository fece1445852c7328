"""Finds the content that a read of a file refers to."""

from collections.abc import Iterable
from typing import Any

from .lossless_json import pack_bytes, unpack_bytes


class FileContents:
    """The contents in a run's reads, by reference. A file that grew is stored as what was added to it."""

    def __init__(self) -> None:
        self.values: dict[str, dict[str, Any]] = {}

    def add(self, values: Iterable[dict[str, Any]]) -> None:
        """Take in the values of `file` or `database` reads."""
        self.values |= {each["ref"]: each for each in values if "content" in each or "added" in each}

    def packed(self, ref: str | None) -> dict[str, str] | None:
        """Return the whole content as packed bytes, or None if any part of it is missing."""
        additions: list[dict[str, Any]] = []
        value = self.values.get(ref or "")
        while value is not None and "added" in value and len(additions) < len(self.values):
            additions.append(value)
            value = self.values.get(value["extends"])
        if value is None or "content" not in value:
            return None
        if not additions:
            return dict(value["content"])
        content = bytearray(unpack_bytes(value["content"]))
        for addition in reversed(additions):
            content[len(content) - addition.get("drops", 0) :] = unpack_bytes(addition["added"])
        return pack_bytes(content)
