"""Stores the bytes of a cell or parameter as JSON that redaction can search and change without harm.

A placeholder is not as long as its secret. So a format that writes lengths is stored without them, and they
are worked out again when the bytes are rebuilt.
"""

import re
from typing import Any

from ...redact.placeholders import PLACEHOLDER
from ...wire.lossless_json import pack_bytes, unpack_bytes
from . import msgpack_form, pickle_form

_MIN_STRUCTURE = 6  # shorter bytes hold no secret
_HEX = re.compile(rb"\\x[0-9a-f]*+")  # how Postgres writes bytea as text
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1a]")
_RUN = re.compile(r"([ -~]{6,})")


def stored_cell(raw: bytes | None) -> Any:
    """Return a cell or parameter as JSON: its text, or else an object that `raw_cell` understands."""
    if raw is None:
        return None
    if len(raw) >= _MIN_STRUCTURE:
        if raw[0] >= 0x80 and (structure := _structure(raw)):
            return structure
        if len(raw) % 2 == 0 and _HEX.fullmatch(raw):
            return {"hex": stored_cell(bytes.fromhex(raw[2:].decode()))}
    packed = pack_bytes(raw)
    # The first byte of a text may be a version, as in Postgres's binary form of jsonb.
    if "text" in packed and not _CONTROL.search(raw, 1):
        return packed["text"]
    runs = _RUN.split(raw.decode("latin-1"))
    return {"runs": runs, "sizes": list(map(len, runs))} if len(runs) > 1 else packed.get("text", packed)


def raw_cell(stored: Any) -> bytes | None:
    """Return the bytes that `stored_cell` was given, as redaction left them."""
    return None if stored is None else _raw(stored)


def _structure(raw: bytes) -> dict[str, Any] | None:
    """Return the stored form of a pickle or of MessagePack, if it gives back exactly these bytes."""
    try:
        if raw[0] == 0x80:
            stored = {"pickle": pickle_form.parse(raw, stored_cell)}
        else:
            stored = {"msgpack": msgpack_form.parse(raw, stored_cell)}
        return stored if _raw(stored) == raw else None
    except (ValueError, LookupError, OverflowError, RecursionError):
        return None


def _raw(stored: Any) -> bytes:
    if isinstance(stored, str):
        return stored.encode("utf-8", "surrogatepass")
    if "hex" in stored:
        return b"\\x" + _raw(stored["hex"]).hex().encode()
    if "msgpack" in stored:
        return msgpack_form.build(stored["msgpack"], _raw)
    if "pickle" in stored:
        return pickle_form.build(stored["pickle"], _raw)
    if "parts" in stored:
        return b"".join(map(_raw, stored["parts"]))
    if "sized" in stored:
        return len(raw := _raw(stored["sized"])).to_bytes(4) + raw
    if "runs" in stored:
        return "".join(map(_fitted, stored["runs"], stored["sizes"])).encode("latin-1", "replace")
    return unpack_bytes(stored)


def _fitted(run: str, size: int) -> str:
    """Give text from an unknown binary format its original size, by resizing what replaced its secrets."""
    if len(run) == size:
        return run
    texts = PLACEHOLDER.split(run)  # text and the numbers of placeholders, in turn
    room = max(0, size - sum(map(len, texts[::2])))
    for at in range(1, len(texts), 2):
        width = room // ((len(texts) - at) // 2)
        texts[at], room = texts[at].rjust(width, "x")[:width], room - width
    return "".join(texts).ljust(size, "x")[:size]
