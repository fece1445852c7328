"""Splits a large OTLP message into small ones by walking protobuf's wire format.

Parsing the message whole would take many times its size in memory. An item is a span or a log record.
"""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

from ...config.limits import MIB, SPAN_VALUES

PART_BYTES = 4 * MIB
_PART_ITEMS = 10_000
_MAX_DEPTH = 100  # protobuf's own limit

# Traces and logs nest alike: resources in field 1, their scopes in field 2, and their items in field 2.
_CHILD_TAGS = (0x0A, 0x12, 0x12)

# A tag is a field's number, followed by three bits for one of these wire types.
_VARINT, _FIXED_64, _LENGTH_DELIMITED, _FIXED_32 = 0, 1, 2, 5
_FIXED_SIZES = {_FIXED_64: 8, _FIXED_32: 4}


def split(message: bytes) -> Iterator[bytes]:
    """Yield messages that together hold the same items. Raises `ValueError` if it is not protobuf."""
    view = memoryview(message)
    if len(message) <= PART_BYTES and not _has_many_fields(view):
        yield message
    else:
        yield from (part for part, _ in _split_children(view, 0))


def _has_many_fields(message: memoryview) -> bool:
    return next(islice(_tags_down_to_items(message, 0), _PART_ITEMS, None), None) is not None


def holds_too_much(part: bytes, descriptor: Any) -> bool:
    """True if a serialised message of this type has more than `SPAN_VALUES` messages nested in it."""
    if len(part) <= 2 * SPAN_VALUES:  # each takes at least two bytes
        return False
    count = 0
    stack = [(_fields(memoryview(part)), _message_types_by_tag(descriptor))]
    while stack and count <= SPAN_VALUES:
        fields, message_types = stack[-1]
        if (field := next(fields, None)) is None:
            stack.pop()
            continue
        tag, _, content = field
        if tag in message_types:
            count += 1
            if len(stack) > _MAX_DEPTH:
                raise ValueError("it is nested too deeply")
            if content:
                stack.append((_fields(content), _message_types_by_tag(message_types[tag])))
    return count > SPAN_VALUES


@cache
def _message_types_by_tag(descriptor: Any) -> dict[int, Any]:
    """Return the descriptor of each field that holds a message."""
    return {
        field.number << 3 | _LENGTH_DELIMITED: field.message_type
        for field in descriptor.fields
        if field.message_type
    }


def read_varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """Return the variable-length integer that starts at `at`, and the offset where it ends."""
    if at < len(data) and data[at] < 0x80:
        return data[at], at + 1
    number = 0
    for count, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, at + count + 1
    raise ValueError("it is cut short")


def _tags_down_to_items(message: memoryview, depth: int) -> Iterator[int]:
    """Yield the tag of each field, entering resources and scopes but not items."""
    for tag, _, content in _fields(message):
        yield tag
        if tag == _CHILD_TAGS[depth] and depth < len(_CHILD_TAGS) - 1:
            yield from _tags_down_to_items(content, depth + 1)


def _split_children(message: memoryview, depth: int) -> Iterator[tuple[bytes, int]]:
    """Yield copies of a message that divide its children among them, each with its number of items.

    Every copy repeats the message's other fields, such as the resource or the scope.
    """
    child_tag = _CHILD_TAGS[depth]
    shared = bytearray()
    for tag, whole, _ in _fields(message) if depth else ():
        if tag != child_tag:
            shared += whole
    children: list[bytes | memoryview] = []
    size = items = 0
    has_yielded = False
    for tag, whole, content in _fields(message):
        if tag != child_tag:
            continue
        is_item = depth == len(_CHILD_TAGS) - 1
        pieces = [(whole, 1)] if is_item else _as_fields(child_tag, _split_children(content, depth + 1))
        for child, count in pieces:
            # The repeated fields make up at most half of a copy, so that the total size stays linear.
            if size > len(shared) and (size + len(child) > PART_BYTES or items + count > _PART_ITEMS):
                yield b"".join([shared, *children]), items
                children, size, items, has_yielded = [], 0, 0, True
            children.append(child)
            size += len(child)
            items += count
    if children or not has_yielded:
        yield b"".join([shared, *children]), items


def _as_fields(tag: int, pieces: Iterator[tuple[bytes, int]]) -> Iterator[tuple[bytes | memoryview, int]]:
    """Put the tag and a varint length in front of each message, which makes it a field of its parent."""
    for content, count in pieces:
        head, size = bytearray([tag]), len(content)
        while size >= 0x80:
            head.append(size & 0x7F | 0x80)
            size >>= 7
        yield bytes([*head, size]) + content, max(count, 1)


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Yield each field's tag, all of its bytes, and the bytes of its value."""
    end = 0
    while end < len(message):
        start = end
        tag, value_start = read_varint(message, start)
        wire_type = tag & 7
        if tag < 8:  # no field has the number 0
            raise ValueError("it is not protobuf")
        if wire_type == _LENGTH_DELIMITED:
            size, value_start = read_varint(message, value_start)
            end = value_start + size
        elif wire_type == _VARINT:
            end = read_varint(message, value_start)[1]
        elif wire_type in _FIXED_SIZES:
            end = value_start + _FIXED_SIZES[wire_type]
        else:
            raise ValueError("it is not protobuf")
        if end > len(message):
            raise ValueError("it is cut short")
        yield tag, message[start:end], message[value_start:end]
