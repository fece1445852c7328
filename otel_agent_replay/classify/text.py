"""Reads content of any shape as text. Where only a part is needed, the cost is bounded."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, cast
from zlib import crc32

from ..model.message import Part, PartType

_TEXT = PartType.TEXT  # bound once, since looking up an enum member is slow in a loop over a large log
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def _is_blob(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == PartType.BLOB and "modality" in part


def text_of(value: Any) -> str:
    """Return a value as text: a string as it is, a list of text parts joined, and anything else as JSON."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if (
        isinstance(value, list)
        and value
        and all(isinstance(part, dict) and part.get("type") == _TEXT for part in value)
    ):
        return "\n".join(str(part.get("text") or part.get("content") or "") for part in value)
    if isinstance(value, list) and any(map(_is_blob, value)):
        # Each image stands as its checksum, so that the rules read no words in it but see when it changes.
        return "\n".join(
            f"[{part['modality']} {crc32(str(part.get('content')).encode(errors='replace')):08x}]"
            if _is_blob(part)
            else text_of([part])
            for part in value
        )
    try:
        return json.dumps(value, ensure_ascii=False, default=str)
    except (TypeError, ValueError, RecursionError):
        return ""


def head_and_tail(text: str, size: int = 2000) -> str:
    """Return the start and the end of a long text, which is where tools and models put their conclusions."""
    return text if len(text) <= 2 * size else f"{text[:size]}\n{text[-size:]}"


def quote(value: Any, size: int = 160) -> str:
    """Return the start of a value as one line in double quotes, for a finding's evidence."""
    text = " ".join(text_of(value)[: size * 4].split())
    text = text if len(text) <= size else text[: size - 1] + "…"
    return '"' + text.encode(errors="backslashreplace").decode() + '"'


def quote_end(text: str, size: int = 160) -> str:
    """Return the last whole words of a text as one line in double quotes."""
    line = " ".join(text[-size * 4 :].split())
    return quote(line if len(line) <= size else "…" + line[1 - size :].split(" ", 1)[-1], size)


def quote_sentence(found: re.Match[str]) -> str:
    """Return the sentence or line that holds a match, in quotes."""
    text, floor = found.string, max(0, found.start() - 80)
    start = max(floor, *(text.rfind(mark, floor, found.start()) + 1 for mark in ("\n", ". ", "? ", "! ")))
    return quote(re.split(r"\n|(?<=[.?!]) ", text[start : found.end() + 160].lstrip())[0])


def split_words(text: str) -> list[str]:
    """Return the lower-case words of prose, or of a name in any case style."""
    return [word.lower() for word in _WORD.findall(text)]


def vocabulary(listed: str) -> frozenset[str]:
    """Return the set of the words in a space-separated string."""
    return frozenset(listed.split())


@lru_cache(maxsize=1024)
def name_words(name: str) -> tuple[str, ...]:
    """Return the words of a tool's name, without the prefix of the server that offers it."""
    return tuple(split_words(name[:200].rpartition("__")[2].rpartition(".")[2]))


def parts_of_type(messages: Any, part_type: PartType) -> list[Part]:
    return [
        cast(Part, part)
        for message in (messages if isinstance(messages, list) else ())
        if isinstance(message, dict) and isinstance(message.get("parts"), list)
        for part in message["parts"]
        if isinstance(part, dict) and part.get("type") == part_type
    ]


def message_text(messages: Any) -> str:
    """Return the text parts of some messages as one string."""
    if isinstance(messages, str):
        return messages
    return "\n".join(text_of(part.get("content")) for part in parts_of_type(messages, _TEXT))


def structured(value: Any) -> Any:
    """Parse a result that is JSON text, as in traces and logs, and return any other unchanged."""
    if isinstance(value, str) and len(value) < 100_000 and value.startswith(("{", "[", "null")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def leaves(value: Any, limit: int = 500) -> Iterator[tuple[str, Any]]:
    """Yield the first scalars and empty containers inside a value, breadth first, each with its key."""
    pending = [("", value)]
    for key, item in islice(pending, limit):
        if isinstance(item, dict) and item:
            pending += ((str(name), member) for name, member in islice(item.items(), limit))
        elif isinstance(item, list) and item:
            pending += ((key, member) for member in item[:limit])
        else:
            yield key, item
