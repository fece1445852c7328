"""Reads and writes the binary framing of AWS event streams, which Bedrock uses for streamed responses."""

import binascii
import json
import struct
from collections.abc import Iterator
from typing import NamedTuple

_PRELUDE = struct.Struct(">III")  # the frame's length, its headers' length, and a CRC of those two
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # of header values, by type
_STRING = 7


class EventFrame(NamedTuple):
    """One frame, with its offsets in the stream."""

    start: int
    end: int
    headers: bytes
    payload: bytes


def is_event_stream(data: bytes) -> bool:
    return len(data) >= _PRELUDE.size and _starts_frame(data, 0)


def frames(data: bytes) -> Iterator[EventFrame]:
    """Yield each whole frame, up to the first that is truncated or damaged."""
    at = 0
    while at + _PRELUDE.size <= len(data) and _starts_frame(data, at):
        length, headers_length, _ = _PRELUDE.unpack_from(data, at)
        headers, end = at + _PRELUDE.size, at + length
        if end > len(data):
            return
        yield EventFrame(
            at, end, data[headers : headers + headers_length], data[headers + headers_length : end - 4]
        )
        at = end


def _starts_frame(data: bytes, at: int) -> bool:
    length, headers_length, crc = _PRELUDE.unpack_from(data, at)
    return bool(length >= headers_length + _PRELUDE.size + 4 and crc == binascii.crc32(data[at : at + 8]))


def encode_frame(headers: bytes, payload: bytes) -> bytes:
    lengths = struct.pack(">II", _PRELUDE.size + len(headers) + len(payload) + 4, len(headers))
    message = lengths + binascii.crc32(lengths).to_bytes(4) + headers + payload
    return message + binascii.crc32(message).to_bytes(4)


def string_headers(headers: bytes) -> dict[str, str]:
    """Return a frame's headers that have string values."""
    found, at = {}, 0
    while at < len(headers) and (type_at := at + 1 + headers[at]) < len(headers):
        name, kind = headers[at + 1 : type_at], headers[type_at]
        if kind in _FIXED_SIZES:
            at = type_at + 1 + _FIXED_SIZES[kind]
            continue
        at = type_at + 3 + int.from_bytes(headers[type_at + 1 : type_at + 3])
        if kind == _STRING:
            found[name.decode("latin-1")] = headers[type_at + 3 : at].decode(errors="replace")
    return found


def unwrap(payload: bytes) -> bytes:
    """Return the model's own event, which InvokeModel sends as base64 under `bytes`, or else the payload."""
    if b'"bytes"' not in payload:
        return payload
    try:
        return binascii.a2b_base64(json.loads(payload)["bytes"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return payload


def rewrap(payload: bytes, event: bytes) -> bytes:
    """Reverse `unwrap`, with `event` in place of the original event."""
    if unwrap(payload) is payload:
        return event
    encoded = binascii.b2a_base64(event, newline=False).decode()
    return json.dumps(json.loads(payload) | {"bytes": encoded}, separators=(",", ":")).encode()
