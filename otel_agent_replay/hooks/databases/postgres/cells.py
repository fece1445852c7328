"""Turns Postgres's cells and parameters into JSON values that people and redaction can read, and back.

A value in text format is stored as that text. Common types in binary format are stored as what they mean, and
any other as its bytes.
"""

import math
import operator
import struct
from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

from ....config.limits import BODY_BYTES
from ..cells import raw_cell, stored_cell
from ..queries import TOO_LARGE

_BYTEA = 17
_EPOCH = datetime(2000, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_NEGATIVE = 0x4000
_UNFIT = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error)


class _Codec(NamedTuple):
    """Either function raises one of `_UNFIT` for a value that it cannot convert exactly."""

    read: Callable[[bytes], Any]
    write: Callable[[Any], bytes | None]
    blank: bytes | None = None  # stands in for a value that redaction has made into another type


def _number(layout: str) -> _Codec:
    packer = struct.Struct(layout)

    def read(raw: bytes) -> Any:
        [value] = packer.unpack(raw)
        if not math.isfinite(value):
            raise ValueError("JSON has no such number")
        return value

    return _Codec(read, packer.pack, bytes(packer.size))


def _prefixed(prefix: bytes, read: Callable[[bytes], Any], write: Callable[[Any], bytes]) -> _Codec:
    def read_rest(raw: bytes) -> Any:
        if not raw.startswith(prefix):
            raise ValueError("another format")
        return read(raw[len(prefix) :])

    return _Codec(read_rest, lambda value: prefix + write(value))


def _timestamp(zone: str) -> _Codec:
    return _Codec(
        lambda raw: f"{_EPOCH + struct.unpack('!q', raw)[0] * _MICROSECOND}{zone}",
        lambda text: struct.pack(
            "!q", (datetime.fromisoformat(text.removesuffix(zone)) - _EPOCH) // _MICROSECOND
        ),
        bytes(8),
    )


def _read_numeric(raw: bytes) -> str:
    """Read base-10,000 digits, of which the first has the exponent `weight`."""
    _, weight, sign, scale, *groups = struct.unpack(f"!HhHH{len(raw) // 2 - 4}H", raw)
    digits = "".join(f"{group:04}" for group in groups) or "0"
    value = Decimal(f"{'-' if sign == _NEGATIVE else ''}{digits}e{4 * (weight + 1 - len(groups))}")
    if _write_numeric(text := f"{value:.{scale}f}") != raw:
        raise ValueError("NaN, an infinity, or digits that are padded")
    return text


def _write_numeric(text: str) -> bytes:
    whole, _, fraction = text.removeprefix("-").partition(".")
    whole = "0" * (-len(whole) % 4) + whole
    digits = whole + fraction + "0" * (-len(fraction) % 4)
    groups = [int(digits[start : start + 4]) for start in range(0, len(digits), 4)]
    used = [index for index, group in enumerate(groups) if group]
    groups, weight = (groups[used[0] : used[-1] + 1], len(whole) // 4 - 1 - used[0]) if used else ([], 0)
    sign = _NEGATIVE if text.startswith("-") else 0
    return struct.pack(f"!HhHH{len(groups)}H", len(groups), weight, sign, len(fraction), *groups)


def _read_array(element_type: int, raw: bytes) -> list[Any]:
    depth, _, found_type = struct.unpack_from("!iiI", raw)
    bounds = struct.unpack_from(f"!{2 * depth}i", raw, 12)
    if found_type != element_type or set(bounds[1::2]) - {1}:
        raise ValueError("it does not count from 1")
    items: list[Any] = []
    position = 12 + 8 * depth
    while position < len(raw):
        [size] = struct.unpack_from("!i", raw, position)
        start, position = position + 4, position + 4 + max(size, 0)
        items.append(None if size < 0 else to_json(raw[start:position], element_type, is_binary=True))
    for length in bounds[-2:0:-2]:
        items = [items[start : start + length] for start in range(0, len(items), length)]
    return items


def _write_array(element_type: int, items: list[Any]) -> bytes:
    if not isinstance(items, list):
        raise TypeError("not an array")
    bounds = [len(items), 1] if items else []
    while items and isinstance(items[0], list):
        bounds += len(items[0]), 1
        items = [item for inner in items for item in inner]
    head = struct.pack(f"!iiI{len(bounds)}i", len(bounds) // 2, None in items, element_type, *bounds)
    return head + b"".join(sized(from_json(item, element_type, is_binary=True)) for item in items)


_BYTES = _Codec(stored_cell, raw_cell)
_TEXT = _Codec(bytes.decode, str.encode)
_HEX = _prefixed(
    b"\\x",
    lambda digits: stored_cell(bytes.fromhex(digits.decode())),
    lambda value: (raw_cell(value) or b"").hex().encode(),
)
# By the id of an array's type, the id of its elements' type.
_ELEMENT_TYPES = {
    1000: 16,
    1001: 17,
    1003: 19,
    1005: 21,
    1007: 23,
    1009: 25,
    1014: 1042,
    1015: 1043,
    1016: 20,
    1021: 700,
    1022: 701,
    1028: 26,
    1115: 1114,
    1182: 1082,
    1185: 1184,
    1231: 1700,
    199: 114,
    2951: 2950,
    3807: 3802,
}
# By the type's id, which is the same on every server for the built-in ones.
_BINARY_CODECS = {
    16: _number("?"),
    20: _number("!q"),
    21: _number("!h"),
    23: _number("!i"),
    26: _number("!I"),
    700: _number("!f"),
    701: _number("!d"),
    **dict.fromkeys((19, 25, 114, 1042, 1043), _TEXT),  # name, text, json, char and varchar
    1082: _Codec(
        lambda raw: str(_EPOCH.date() + timedelta(struct.unpack("!i", raw)[0])),
        lambda text: struct.pack("!i", (date.fromisoformat(text) - _EPOCH.date()).days),
        bytes(4),
    ),
    1114: _timestamp(""),
    1184: _timestamp("+00"),
    1700: _Codec(_read_numeric, _write_numeric, bytes(8)),
    2950: _Codec(lambda raw: str(UUID(bytes=raw)), lambda text: UUID(text).bytes, bytes(16)),
    3802: _prefixed(b"\x01", bytes.decode, str.encode),  # jsonb
    **{
        array: _Codec(partial(_read_array, element), partial(_write_array, element))
        for array, element in _ELEMENT_TYPES.items()
    },
}


def _codec(type_id: int, *, is_binary: bool) -> _Codec:
    if is_binary:
        return _BINARY_CODECS.get(type_id, _BYTES)
    return _HEX if type_id == _BYTEA else _TEXT


def to_json(raw: bytes | None, type_id: int, *, is_binary: bool) -> Any:
    """Return a cell or a parameter as it is stored."""
    try:
        return None if raw is None else _codec(type_id, is_binary=is_binary).read(raw)
    except _UNFIT:
        return {"raw": stored_cell(raw)}


def stored_parameters(typed: list[tuple[Any, int, int]]) -> Any:
    """Return parameters as they are stored. Each is a buffer or None, its type's id, and its format."""
    if sum(len(raw) for raw, _, _ in typed if raw) > BODY_BYTES:
        return TOO_LARGE
    return [
        None if raw is None else to_json(bytes(raw), type_id, is_binary=bool(form))
        for raw, type_id, form in typed
    ]


def row_reader(columns: list[tuple[int, bool]]) -> Callable[[Sequence[bytes | None]], list[Any]]:
    """Return a faster `to_json` for whole rows. A column is its type's id, and whether it is binary."""
    readers = [_codec(type_id, is_binary=is_binary).read for type_id, is_binary in columns]

    def read_row(row: Sequence[Any]) -> list[Any]:
        if None not in row:
            try:
                return list(map(operator.call, readers, row))
            except _UNFIT:
                pass
        typed = zip(row, columns, strict=True)
        return [to_json(raw, type_id, is_binary=is_binary) for raw, (type_id, is_binary) in typed]

    return read_row


def from_json(value: Any, type_id: int, *, is_binary: bool) -> bytes | None:
    """Return the bytes of a stored cell, as redaction left it."""
    if value is None:
        return None
    if isinstance(value, dict) and "raw" in value:
        return raw_cell(value["raw"])
    codec = _codec(type_id, is_binary=is_binary)
    try:
        return codec.write(value)
    except _UNFIT:
        return codec.blank


def sized(raw: bytes | None) -> bytes:
    """Return a cell as the protocol sends it, after its length."""
    return b"\xff\xff\xff\xff" if raw is None else len(raw).to_bytes(4) + raw
