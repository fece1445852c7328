"""OTLP/JSON to and from OTLP's protobuf messages.

Protobuf's own JSON parser will not do: it reads hex ids as base64, refuses a whole batch for one lone
surrogate, and is several times slower.
"""

import base64
import json
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import cache, partial
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord, LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import Span, TracesData

from ...config.limits import OTLP_JSON_DEPTH
from ..jsontext import printable

MESSAGES: dict[str, Any] = {"traces": TracesData, "logs": LogsData}

_Setter = Callable[[Any, Any, int], None]

_IDS = ("trace_id", "span_id", "parent_span_id")
_ID_KEYS = {*_IDS, "traceId", "spanId", "parentSpanId"}
# No id has this length and no time is this late, so `problem_of` rejects the one span that holds them.
_BAD_ID, _BAD_TIME = b"\xff", 2**64 - 1
_HEX = re.compile(r"(?:[0-9a-fA-F]{2})*")
_BASE64_ID = re.compile(r"[\w+/-]{22}==|[\w+/-]{11}=", re.ASCII)
# Protobuf refuses to read messages nested more than 100 deep.
_ITEM_DEPTH = 3
_LARGE_BYTES = 2**20


def to_protobuf(document: bytes | dict[str, Any], signal: str) -> bytes:
    """An export request of `traces` or `logs`. Raises `ValueError` if the document is not one."""
    message = MESSAGES[signal]()
    try:
        if isinstance(document, bytes):
            document = json.loads(document, object_hook=packed if len(document) > _LARGE_BYTES else None)
        _fill(message, document, 0)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    encoded: bytes = message.SerializeToString()
    return encoded


def from_protobuf(message: bytes, signal: str) -> dict[str, Any]:
    from google.protobuf.json_format import MessageToJson

    text = MessageToJson(MESSAGES[signal].FromString(message), indent=None, use_integers_for_enums=True)
    document: dict[str, Any] = json.loads(text, object_hook=with_hex_ids)
    return document


def packed(node: dict[str, Any]) -> Any:
    """An object hook that turns each span or record into protobuf at once, at a tenth of the memory."""
    if "startTimeUnixNano" in node or ("body" in node and "traceId" in node):
        message = Span() if "startTimeUnixNano" in node else LogRecord()
        with suppress(ValueError):  # it may lie in a field that is ignored, and if not is refused later
            _fill(message, node, _ITEM_DEPTH)
            return type(message), message.SerializeToString()
    return node


def with_hex_ids(node: dict[str, Any]) -> dict[str, Any]:
    """An object hook that respells the base64 ids which protobuf's own JSON printer writes."""
    for key in node.keys() & _ID_KEYS:
        if isinstance(node[key], str) and _BASE64_ID.fullmatch(node[key]):
            node[key] = _bytes(node[key]).hex()
    return node


class _Malformed(ValueError):
    """Names the innermost field at fault."""


def _fill(message: Any, node: Any, depth: int) -> None:
    if isinstance(node, tuple) and isinstance(message, node[0]):
        message.MergeFromString(node[1])
        return
    if not isinstance(node, dict):
        raise _Malformed(f"a {message.DESCRIPTOR.name} must be a JSON object")
    setters = _setters(message.DESCRIPTOR)
    for key, value in node.items():
        if value is not None and (setter := setters.get(key)):
            try:
                setter(message, value, depth + 1)
            except _Malformed:
                raise
            except (TypeError, ValueError, ArithmeticError):
                raise _Malformed(f"{message.DESCRIPTOR.name}.{key} cannot be {ascii(value)[:60]}") from None


@cache
def _setters(descriptor: Any) -> dict[str, _Setter]:
    # Senders must use camel case, but to ignore the other spelling would acknowledge spans and drop them.
    return {name: _setter(field) for field in descriptor.fields for name in (field.name, field.json_name)}


def _setter(field: Any) -> _Setter:
    name = field.name
    repeated = field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED
    if field.message_type is not None:
        if repeated:
            return partial(_add_pairs if field.message_type.name == "KeyValue" else _add_messages, name)
        return partial(_set_message, name)
    convert = _converter(field)
    if repeated:
        return lambda message, value, _: getattr(message, name).extend(map(convert, _list(value)))
    if name == "int_value":
        return _set_int_value
    return lambda message, value, _: setattr(message, name, convert(value))


def _set_message(name: str, message: Any, node: Any, depth: int) -> None:
    if depth > OTLP_JSON_DEPTH and message.DESCRIPTOR.name == "AnyValue":
        message.string_value = json.dumps(node, default=repr)
        return
    child = getattr(message, name)
    child.SetInParent()
    _fill(child, node, depth)


def _add_messages(name: str, message: Any, nodes: Any, depth: int) -> None:
    add = getattr(message, name).add
    for node in _list(nodes):
        _fill(add(), {} if node is None else node, depth)


def _add_pairs(name: str, message: Any, nodes: Any, depth: int) -> None:
    add = getattr(message, name).add
    for node in _list(nodes):
        pair = add()
        try:  # most of any request is attributes that hold plain text
            pair.key, pair.value.string_value = node["key"], node["value"]["stringValue"]
        except (KeyError, TypeError, ValueError):
            pair.Clear()
            _fill(pair, {} if node is None else node, depth)


def _set_int_value(message: Any, value: Any, depth: int) -> None:
    if -(2**63) <= (number := _integer(value)) < 2**63:
        message.int_value = number
    else:
        message.string_value = str(number)


def _converter(field: Any) -> Callable[[Any], Any]:
    if field.name in _IDS:
        return _id
    if field.name.endswith("_unix_nano"):
        return _time
    if field.enum_type is not None:
        return partial(_enum, {each.name: each.number for each in field.enum_type.values})
    converters: dict[int, Callable[[Any], Any]] = {
        FieldDescriptor.TYPE_STRING: _text,
        FieldDescriptor.TYPE_BYTES: _bytes,
        FieldDescriptor.TYPE_BOOL: _boolean,
        FieldDescriptor.TYPE_DOUBLE: _double,
    }
    return converters.get(field.type, _integer)


def _id(value: Any) -> bytes:
    return bytes.fromhex(value) if isinstance(value, str) and _HEX.fullmatch(value) else _BAD_ID


def _time(value: Any) -> int:
    return number if 0 <= (number := _integer(value)) < _BAD_TIME else _BAD_TIME


def _enum(numbers: dict[str, int], value: Any) -> int:
    if isinstance(value, str) and not value.isdecimal():
        return numbers.get(value, 0)
    return _integer(value)


def _integer(value: Any) -> int:
    if type(value) is int:
        return value
    if not isinstance(value, str | float):
        raise TypeError
    number = Decimal(value)
    if number.adjusted() > 400 or number != number.to_integral_value():
        raise ValueError
    return int(number)


def _double(value: Any) -> float:
    if isinstance(value, bool):
        raise TypeError
    return float(value)


def _boolean(value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError
    return value


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return printable(value)


def _bytes(value: Any) -> bytes:
    return base64.b64decode(_text(value).rstrip("=") + "==", altchars=b"-_")


def _list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError
    return value
