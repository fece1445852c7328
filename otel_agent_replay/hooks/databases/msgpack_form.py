"""Turns MessagePack into JSON and back, so that redaction sees its names and strings.

Binary data is `{"$bin"}`, an extension `{"$ext", "data"}`, and a map that JSON cannot hold `{"$map"}`. A
float of 32 bits, or one that is not finite, is `{"$raw"}`.
"""

import math
import struct
from collections.abc import Callable
from typing import Any

_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_FIXED_EXTENSIONS = {1: 0xD4, 2: 0xD5, 4: 0xD6, 8: 0xD7, 16: 0xD8}  # by size
# For each first byte of a type, how many bytes after it hold the size or the number.
_BINARY, _EXTENSION = {0xC4: 1, 0xC5: 2, 0xC6: 4}, {0xC7: 1, 0xC8: 2, 0xC9: 4}
_UNSIGNED, _SIGNED = {0xCC: 1, 0xCD: 2, 0xCE: 4, 0xCF: 8}, {0xD0: 1, 0xD1: 2, 0xD2: 4, 0xD3: 8}
_STRING, _ARRAY, _MAP = {0xD9: 1, 0xDA: 2, 0xDB: 4}, {0xDC: 2, 0xDD: 4}, {0xDE: 2, 0xDF: 4}
_WIDTHS = _BINARY | _EXTENSION | _UNSIGNED | _SIGNED | _STRING | _ARRAY | _MAP


def parse(raw: bytes, store: Callable[[bytes], Any]) -> Any:
    """Return the one value that the bytes hold, or raise. `store` is applied to binary data inside it."""
    at = 0

    def take(size: int) -> bytes:
        nonlocal at
        at += size
        if at > len(raw):
            raise ValueError("cut short")
        return raw[at - size : at]

    def value() -> Any:
        nonlocal at
        first = raw[at]
        at += 1
        if 0xA0 <= first < 0xC0:
            return take(first - 0xA0).decode()
        if first < 0x80 or first >= 0xE0:
            return first if first < 0x80 else first - 256
        if first in _CONSTANTS:
            return _CONSTANTS[first]
        if first in (0xCA, 0xCB):
            data = take(4 if first == 0xCA else 8)
            is_plain = first == 0xCB and math.isfinite(number := struct.unpack(">d", data)[0])
            return number if is_plain else {"$raw": f"{first:x}{data.hex()}"}
        if first < 0xA0:
            size = first & 0x0F
        elif 0xD4 <= first <= 0xD8:
            size = 1 << first - 0xD4
        else:
            size = int.from_bytes(take(_WIDTHS[first]), signed=first in _SIGNED)
        if first < 0x90 or first in _MAP:
            pairs = [[value(), value()] for _ in range(size)]
            is_plain = all(type(key) is str and key[:1] != "$" for key, _ in pairs)
            return dict(pairs) if is_plain else {"$map": pairs}
        if first < 0xA0 or first in _ARRAY:
            return [value() for _ in range(size)]
        if first in _STRING:
            return take(size).decode()
        if first in _BINARY:
            return {"$bin": store(take(size))}
        if first in _UNSIGNED or first in _SIGNED:
            return size
        return {"$ext": take(1)[0], "data": store(take(size))}

    parsed = value()
    if at != len(raw):
        raise ValueError("more than one value")
    return parsed


def build(value: Any, load: Callable[[Any], bytes]) -> bytes:
    """Return the shortest MessagePack for what `parse` returned. `load` undoes its `store`."""
    if isinstance(value, str):
        data = value.encode("utf-8", "surrogatepass")
        return (bytes([0xA0 + len(data)]) if len(data) < 32 else _head(_STRING, len(data))) + data
    if value is None or isinstance(value, bool):
        return b"\xc0" if value is None else b"\xc3" if value else b"\xc2"
    if isinstance(value, int):
        return (
            bytes([value & 0xFF]) if -32 <= value < 128 else _head(_SIGNED if value < 0 else _UNSIGNED, value)
        )
    if isinstance(value, float):
        return struct.pack(">Bd", 0xCB, value)
    if isinstance(value, list):
        head = bytes([0x90 + len(value)]) if len(value) < 16 else _head(_ARRAY, len(value))
        return head + b"".join([build(item, load) for item in value])
    if "$raw" in value:
        return bytes.fromhex(value["$raw"])
    if "$bin" in value:
        return _head(_BINARY, len(data := load(value["$bin"]))) + data
    if "$ext" in value:
        fixed = _FIXED_EXTENSIONS.get(len(data := load(value["data"])))
        return (bytes([fixed]) if fixed else _head(_EXTENSION, len(data))) + bytes([value["$ext"]]) + data
    pairs = value.get("$map") or value.items()
    head = bytes([0x80 + len(pairs)]) if len(pairs) < 16 else _head(_MAP, len(pairs))
    return head + b"".join([build(key, load) + build(item, load) for key, item in pairs])


def _head(widths: dict[int, int], number: int) -> bytes:
    bits = number.bit_length() if number >= 0 else (~number).bit_length() + 1
    for first, width in widths.items():
        if bits <= 8 * width:
            return bytes([first]) + number.to_bytes(width, signed=number < 0)
    raise ValueError("too large for MessagePack")
