"""Cuts a large OTLP message into small ones without parsing it, which would take many times its size."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

from ...config.limits import MIB, SPAN_VALUES

PART_BYTES = 4 * MIB
_PART_ITEMS = 10_000
_DEEPEST = 100  # as in protobuf

# Traces and logs nest alike: resources in field 1, their scopes in field 2, and their items in field 2.
_NESTING = (0x0A, 0x12, 0x12)
_FIXED_SIZES = {1: 8, 5: 4}


def split(message: bytes) -> Iterator[bytes]:
    """Messages that together hold the same spans or records. Raises `ValueError` if it is not protobuf."""
    view = memoryview(message)
    if len(message) <= PART_BYTES and next(islice(_nested(view, 0), _PART_ITEMS, None), None) is None:
        yield message
    else:
        yield from (part for part, _ in _pieces(view, 0))


def holds_too_much(part: bytes, descriptor: Any) -> bool:
    """Whether it has more than `SPAN_VALUES` messages, each of which takes two bytes at least."""

    if len(part) <= 2 * SPAN_VALUES:
        return False
    count, entered = 0, [(_fields(memoryview(part)), _inner_types(descriptor))]
    while entered and count <= SPAN_VALUES:
        fields, inner = entered[-1]
        if (field := next(fields, None)) is None:
            entered.pop()
        elif field[0] in inner:
            count += 1
            if len(entered) > _DEEPEST:
                raise ValueError("it is nested too deeply")
            if field[2]:
                entered.append((_fields(field[2]), _inner_types(inner[field[0]])))
    return count > SPAN_VALUES


@cache
def _inner_types(descriptor: Any) -> dict[int, Any]:
    """By tag."""
    return {field.number << 3 | 2: field.message_type for field in descriptor.fields if field.message_type}


def varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """The number that starts here, and where it ends."""
    if at < len(data) and data[at] < 0x80:
        return data[at], at + 1
    number = 0
    for count, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, at + count + 1
    raise ValueError("it is cut short")


def _nested(message: memoryview, depth: int) -> Iterator[int]:
    """The tag of each field, down to the items."""
    for tag, _, content in _fields(message):
        yield tag
        if tag == _NESTING[depth] and depth < len(_NESTING) - 1:
            yield from _nested(content, depth + 1)


def _pieces(message: memoryview, depth: int) -> Iterator[tuple[bytes, int]]:
    """Copies of a message that share out its children, each with the number of items in it."""
    tag = _NESTING[depth]
    shared = bytearray()
    for found, whole, _ in _fields(message) if depth else ():
        if found != tag:
            shared += whole
    held: list[bytes | memoryview] = []
    size = items = 0
    given = False
    for found, whole, content in _fields(message):
        if found != tag:
            continue
        is_item = depth == len(_NESTING) - 1
        for child, count in [(whole, 1)] if is_item else _framed(tag, _pieces(content, depth + 1)):
            # What every copy repeats is at most half of it, so that the cost stays linear.
            if size > len(shared) and (size + len(child) > PART_BYTES or items + count > _PART_ITEMS):
                yield b"".join([shared, *held]), items
                held, size, items, given = [], 0, 0, True
            held.append(child)
            size += len(child)
            items += count
    if held or not given:
        yield b"".join([shared, *held]), items


def _framed(tag: int, pieces: Iterator[tuple[bytes, int]]) -> Iterator[tuple[bytes | memoryview, int]]:
    for content, count in pieces:
        head, size = bytearray([tag]), len(content)
        while size >= 0x80:
            head.append(size & 0x7F | 0x80)
            size >>= 7
        yield bytes([*head, size]) + content, max(count, 1)


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Each field's tag, all its bytes, and those of its value."""
    end = 0
    while end < len(message):
        start = end
        tag, value = varint(message, start)
        if tag < 8 or tag & 7 not in (0, 1, 2, 5):
            raise ValueError("it is not protobuf")
        if tag & 7 == 2:
            size, value = varint(message, value)
            end = value + size
        else:
            end = value + _FIXED_SIZES[tag & 7] if tag & 7 else varint(message, value)[1]
        if end > len(message):
            raise ValueError("it is cut short")
        yield tag, message[start:end], message[value:end]
