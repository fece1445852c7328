"""Puts large content, which the recorder wrote ahead in pieces, back into the attribute that it belongs to.

A *spill* is such content. The attribute's JSON has a reference in its place. Spills exist only in the spool:
every span that is read from it is whole.
"""

import re
from enum import StrEnum
from typing import Any, cast

from ..lossless_json import dumps, pack_bytes, parse_object, unpack_bytes
from .lines import SpillRecord

_REFERENCE_START = '{"$spill":"'
_REFERENCE = r'("body":)?\{"\$spill":"([0-9a-f]{16})/(\d+)/(\w+)(/more)?"\}'


class SpillForm(StrEnum):
    """What a reference is replaced by."""

    BYTES = "bytes"  # packed bytes, as `text` or `base64`
    SEARCHABLE = "searchable"  # packed bytes, as `text` or `latin1`
    ITEMS = "items"  # an array, whose elements the spill holds as JSON with commas between
    REQUEST = "request"  # a request's `body`, which becomes its `json` if it is an object
    TEXT = "text"  # the text of a whole attribute, which may have references of its own


def reference(spill_id: str, size: int, form: SpillForm, *, is_last: bool = True) -> dict[str, str]:
    """Return a reference to a spill. After the last one, readers forget the spill."""
    return {"$spill": f"{spill_id}/{size}/{form}{'' if is_last else '/more'}"}


class Spills:
    """The spills of one spool file that no attribute has referred to yet."""

    def __init__(self) -> None:
        self.contents: dict[str, bytearray] = {}
        self.used: list[str] = []  # the ids of those that the latest record referred to
        self.used_bytes = 0

    def add(self, record: SpillRecord) -> None:
        """Add a piece. Raises `ValueError` if an earlier one is missing."""
        content = self.contents.setdefault(record["spill"], bytearray())
        if not 0 <= record["at"] <= len(content):
            raise ValueError("a piece is missing")
        content[record["at"] :] = unpack_bytes(cast(dict[str, str], record["bytes"]))
        if not content:
            del self.contents[record["spill"]]

    def expand(self, attributes: dict[str, Any]) -> None:
        """Replace the references in a record's attributes. Raises `ValueError` if a spill is not whole."""
        for name, value in attributes.items() if self.contents else ():
            if isinstance(value, str) and _REFERENCE_START in value:
                attributes[name] = re.sub(_REFERENCE, self._json, value)

    def _json(self, found: re.Match[str]) -> str:
        key, spill_id, size, form, has_more = found.groups("")
        if (content := self.contents.get(spill_id)) is None:
            return found[0]  # the app's own data, or a loss that the run already has a gap for
        if len(content) != int(size):
            raise ValueError("a piece is missing")
        if not has_more:
            del self.contents[spill_id]
            self.used.append(spill_id)
        self.used_bytes += len(content)
        if SpillForm(form) == SpillForm.TEXT:
            return re.sub(_REFERENCE, self._json, content.decode())
        if form == SpillForm.ITEMS:
            return f"{key}[{content.decode()}]"
        if form == SpillForm.REQUEST and (document := parse_object(content)) is not None:
            return f'"json":{dumps(document)}'
        return key + dumps(pack_bytes(content, searchable=form != SpillForm.BYTES))
