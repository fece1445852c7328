"""Splits a response body into JSON objects, whichever way it is framed and wherever it is cut."""

import json
import re
from collections.abc import Iterator

from ..redact.eventstream import frames, is_event_stream, string_headers, unwrap
from .loose_json import Object, as_object, as_text, objects, parsed

_BETWEEN_VALUES = re.compile(r"[\s,\[\]]*")
_read_value = json.JSONDecoder(strict=False).raw_decode


def events(body: bytes) -> Iterator[Object]:
    """The one object of a whole response, or each object of a stream.

    The framing is told from the bytes, since gateways and error pages mislabel it.
    """
    if is_event_stream(body):
        return _aws_events(body)
    text = body.decode(errors="replace").lstrip("\ufeff \t\r\n")
    return _json_values(text) if text.startswith(("{", "[")) else _server_sent_events(text)


def error_message(event: Object) -> str | None:
    """The message of an error body or an error event, in any provider's shape."""
    if error := event.get("error"):
        return as_text(error) or as_text(as_object(error).get("message")) or json.dumps(error)
    if detail := event.get("detail"):
        return as_text(detail) or "; ".join(as_text(item.get("msg")) for item in objects(detail)) or None
    return as_text(event.get("message")) or as_text(event.get("Message")) or None


def _json_values(text: str) -> Iterator[Object]:
    """One object, JSON lines, or the elements of an array."""
    at = 0
    while (gap := _BETWEEN_VALUES.match(text, at)) and gap.end() < len(text):
        try:
            value, at = _read_value(text, gap.end())
        except (ValueError, RecursionError):
            return
        if isinstance(value, dict):
            yield value


def _server_sent_events(text: str) -> Iterator[Object]:
    for block in text.replace("\r\n", "\n").replace("\r", "\n").split("\n\n"):
        lines = block.split("\n")
        data = "\n".join([line[5:].removeprefix(" ") for line in lines if line.startswith("data:")])
        # Gemini breaks off a stream with its error as bare JSON.
        found = list(_json_values(data or block))
        if not found and data and ("event: error" in lines or "event:error" in lines):
            found = [{"error": data}]
        yield from found


def _aws_events(body: bytes) -> Iterator[Object]:
    """Each as `{event type: payload}`, the way boto3 gives them; a wrapped event as itself."""
    for frame in frames(body):
        headers = string_headers(frame.headers)
        payload = as_object(parsed(unwrap(frame.payload)))
        kind = headers.get(":event-type")
        if kind is None:
            fallback = headers.get(":error-message") or headers.get(":exception-type")
            yield {"error": error_message(payload) or fallback}
        else:
            yield payload if kind == "chunk" else {kind: payload}
