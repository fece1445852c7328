"""Splits a response body into JSON objects, whatever its framing and even if it is truncated."""

import json
import re
from collections.abc import Iterator

from ..redact.eventstream import frames, is_event_stream, string_headers, unwrap
from .loose_json import JsonObject, as_object, as_text, objects, parse_json

_BETWEEN_VALUES = re.compile(r"[\s,\[\]]*")
_read_value = json.JSONDecoder(strict=False).raw_decode


def events(body: bytes) -> Iterator[JsonObject]:
    """Yield the single object of a whole response, or each object of a stream.

    The framing is detected from the bytes, since gateways and error pages send the wrong content type.
    """
    if is_event_stream(body):
        return _aws_events(body)
    text = body.decode(errors="replace").lstrip("\ufeff \t\r\n")
    return _json_values(text) if text.startswith(("{", "[")) else _server_sent_events(text)


def error_message(event: JsonObject) -> str | None:
    """Return the message of an error body or an error event, in any provider's shape."""
    if error := event.get("error"):
        return as_text(error) or as_text(as_object(error).get("message")) or json.dumps(error)
    if detail := event.get("detail"):
        return as_text(detail) or "; ".join(as_text(item.get("msg")) for item in objects(detail)) or None
    return as_text(event.get("message")) or as_text(event.get("Message")) or None


def _json_values(text: str) -> Iterator[JsonObject]:
    """Yield the objects of a single JSON value, of JSON lines or of an array, up to the first that is cut."""
    position = 0
    while (separator := _BETWEEN_VALUES.match(text, position)) and separator.end() < len(text):
        try:
            value, position = _read_value(text, separator.end())
        except (ValueError, RecursionError):
            return
        if isinstance(value, dict):
            yield value


def _server_sent_events(text: str) -> Iterator[JsonObject]:
    for block in text.replace("\r\n", "\n").replace("\r", "\n").split("\n\n"):
        lines = block.split("\n")
        data = "\n".join(
            [line.removeprefix("data:").removeprefix(" ") for line in lines if line.startswith("data:")]
        )
        # Gemini ends a failed stream with its error as bare JSON, with no `data:` prefix.
        values = list(_json_values(data or block))
        if not values and data and ("event: error" in lines or "event:error" in lines):
            values = [{"error": data}]
        yield from values


def _aws_events(body: bytes) -> Iterator[JsonObject]:
    """Yield each event of an AWS event stream as `{event type: payload}`, as boto3 does.

    A `chunk` event wraps an event of another vendor's protocol, which is yielded as it is.
    """
    for frame in frames(body):
        headers = string_headers(frame.headers)
        payload = as_object(parse_json(unwrap(frame.payload)))
        kind = headers.get(":event-type")
        if kind is None:
            fallback = headers.get(":error-message") or headers.get(":exception-type")
            yield {"error": error_message(payload) or fallback}
        else:
            yield payload if kind == "chunk" else {kind: payload}
