"""Converts between OTLP/JSON and OTLP's protobuf messages.

Protobuf's own JSON parser is not used, because it reads hex ids as base64, refuses a whole batch for one
lone surrogate, and is several times slower.
"""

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

from ...base64_text import decode_base64
from ...config.limits import OTLP_JSON_DEPTH
from ..lossless_json import escape_surrogates
from .signals import OtlpSignal

MESSAGES: dict[str, Any] = {OtlpSignal.TRACES: TracesData, OtlpSignal.LOGS: LogsData}
"""The protobuf class of each signal. Its export request is encoded in the same way."""

# Sets one field. It takes the message, the field's JSON value and the depth of nesting.
_Setter = Callable[[Any, Any, int], None]

_IDS = ("trace_id", "span_id", "parent_span_id")
_ID_KEYS = {*_IDS, "traceId", "spanId", "parentSpanId"}
# No id has this length and no time is this late, so `problem_of` rejects the one span that holds them.
_BAD_ID, _BAD_TIME = b"\xff", 2**64 - 1
_HEX = re.compile(r"(?:[0-9a-fA-F]{2})*")
_BASE64_ID = re.compile(r"[\w+/-]{22}==|[\w+/-]{11}=", re.ASCII)
_ITEM_DEPTH = 3  # how deep a span or log record lies in a request
_LARGE_BYTES = 2**20  # a larger document is packed while it is parsed, to save memory


def to_protobuf(document: bytes | dict[str, Any], signal: str) -> bytes:
    """Return a JSON export request of an `OtlpSignal` as protobuf. Raises `ValueError` if it is not one."""
    message = MESSAGES[signal]()
    try:
        if isinstance(document, bytes):
            document = json.loads(document, object_hook=pack_early if len(document) > _LARGE_BYTES else None)
        _fill(message, document, 0)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    encoded: bytes = message.SerializeToString()
    return encoded


def from_protobuf(message: bytes, signal: str) -> dict[str, Any]:
    """Return a serialised export request of an `OtlpSignal` as OTLP/JSON."""
    from google.protobuf.json_format import MessageToJson

    text = MessageToJson(MESSAGES[signal].FromString(message), indent=None, use_integers_for_enums=True)
    document: dict[str, Any] = json.loads(text, object_hook=with_hex_ids)
    return document


def pack_early(node: dict[str, Any]) -> Any:
    """Turn a span or log record into protobuf as soon as it is parsed, which takes a tenth of the memory.

    This is an `object_hook` for `json`. It returns the class and the bytes of the message, which `_fill`
    merges in, and returns any other object unchanged.
    """
    if "startTimeUnixNano" in node or ("body" in node and "traceId" in node):
        message = Span() if "startTimeUnixNano" in node else LogRecord()
        # A malformed one may lie in a field that is ignored. If it does not, it is refused later.
        with suppress(ValueError):
            _fill(message, node, _ITEM_DEPTH)
            return type(message), message.SerializeToString()
    return node


def with_hex_ids(node: dict[str, Any]) -> dict[str, Any]:
    """Convert to hex the base64 ids that protobuf's own JSON printer writes. This is an `object_hook`."""
    for key in node.keys() & _ID_KEYS:
        if isinstance(node[key], str) and _BASE64_ID.fullmatch(node[key]):
            node[key] = _as_bytes(node[key]).hex()
    return node


class _MalformedField(ValueError):
    """A field holds a value that it cannot have. The message names the innermost such field."""


def _fill(message: Any, node: Any, depth: int) -> None:
    """Set a protobuf message's fields from a JSON object. Unknown fields and nulls are ignored."""
    if isinstance(node, tuple) and isinstance(message, node[0]):  # from `pack_early`
        message.MergeFromString(node[1])
        return
    if not isinstance(node, dict):
        raise _MalformedField(f"a {message.DESCRIPTOR.name} must be a JSON object")
    setters = _setters(message.DESCRIPTOR)
    for key, value in node.items():
        if value is not None and (setter := setters.get(key)):
            try:
                setter(message, value, depth + 1)
            except _MalformedField:
                raise
            except (TypeError, ValueError, ArithmeticError):
                raise _MalformedField(
                    f"{message.DESCRIPTOR.name}.{key} cannot be {ascii(value)[:60]}"
                ) from None


@cache
def _setters(descriptor: Any) -> dict[str, _Setter]:
    """Return the setter of each field of a message type, by both spellings of its name."""
    # Senders must use camel case, but ignoring snake case would acknowledge spans and then drop them.
    return {
        name: _make_setter(field) for field in descriptor.fields for name in (field.name, field.json_name)
    }


def _make_setter(field: Any) -> _Setter:
    name = field.name
    # Older protobuf releases have only `label`, and newer ones replace it with `is_repeated`.
    repeated = field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED
    if field.message_type is not None:
        if repeated:
            return partial(_add_pairs if field.message_type.name == "KeyValue" else _add_messages, name)
        return partial(_set_message, name)
    convert = _converter(field)
    if repeated:
        return lambda message, value, _: getattr(message, name).extend(map(convert, _as_list(value)))
    if name == "int_value":
        return _set_int_value
    return lambda message, value, _: setattr(message, name, convert(value))


def _set_message(name: str, message: Any, node: Any, depth: int) -> None:
    # Protobuf refuses to read messages nested more than 100 deep, so a deep value is kept as JSON text.
    if depth > OTLP_JSON_DEPTH and message.DESCRIPTOR.name == "AnyValue":
        message.string_value = json.dumps(node, default=repr)
        return
    child = getattr(message, name)
    child.SetInParent()
    _fill(child, node, depth)


def _add_messages(name: str, message: Any, nodes: Any, depth: int) -> None:
    add = getattr(message, name).add
    for node in _as_list(nodes):
        _fill(add(), {} if node is None else node, depth)


def _add_pairs(name: str, message: Any, nodes: Any, depth: int) -> None:
    add = getattr(message, name).add
    for node in _as_list(nodes):
        pair = add()
        try:  # a fast path, since most of any request is attributes that hold a string
            pair.key, pair.value.string_value = node["key"], node["value"]["stringValue"]
        except (KeyError, TypeError, ValueError):
            pair.Clear()
            _fill(pair, {} if node is None else node, depth)


def _set_int_value(message: Any, value: Any, depth: int) -> None:
    """Set an integer attribute, as a string if it does not fit in 64 bits."""
    if -(2**63) <= (number := _as_integer(value)) < 2**63:
        message.int_value = number
    else:
        message.string_value = str(number)


def _converter(field: Any) -> Callable[[Any], Any]:
    """Return the function that checks a JSON value and converts it for this scalar field."""
    if field.name in _IDS:
        return _as_id
    if field.name.endswith("_unix_nano"):
        return _as_time
    if field.enum_type is not None:
        return partial(_as_enum, {each.name: each.number for each in field.enum_type.values})
    converters: dict[int, Callable[[Any], Any]] = {
        FieldDescriptor.TYPE_STRING: _as_text,
        FieldDescriptor.TYPE_BYTES: _as_bytes,
        FieldDescriptor.TYPE_BOOL: _as_boolean,
        FieldDescriptor.TYPE_DOUBLE: _as_double,
    }
    return converters.get(field.type, _as_integer)


def _as_id(value: Any) -> bytes:
    return bytes.fromhex(value) if isinstance(value, str) and _HEX.fullmatch(value) else _BAD_ID


def _as_time(value: Any) -> int:
    return number if 0 <= (number := _as_integer(value)) < _BAD_TIME else _BAD_TIME


def _as_enum(numbers: dict[str, int], value: Any) -> int:
    if isinstance(value, str) and not value.isdecimal():
        return numbers.get(value, 0)
    return _as_integer(value)


def _as_integer(value: Any) -> int:
    """Return a whole number, which OTLP/JSON may also give as a string or a float."""
    if type(value) is int:
        return value
    if not isinstance(value, str | float):
        raise TypeError
    number = Decimal(value)
    # Without a limit on the exponent, a short text such as "1e999999999" would take very long to convert.
    if number.adjusted() > 400 or number != number.to_integral_value():
        raise ValueError
    return int(number)


def _as_double(value: Any) -> float:
    if isinstance(value, bool):
        raise TypeError
    return float(value)


def _as_boolean(value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError
    return value


def _as_text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return escape_surrogates(value)


def _as_bytes(value: Any) -> bytes:
    return decode_base64(_as_text(value))


def _as_list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError
    return value
