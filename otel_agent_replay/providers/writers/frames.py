"""Encodes JSON objects as an HTTP response, in each of the framings that providers use."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...redact.eventstream import encode_frame
from ..loose_json import JsonObject

_STRING_HEADER = b"\x07"


@dataclass(slots=True)
class WrittenResponse:
    """An HTTP response that is ready to send. Each header is a `[name, value]` pair."""

    status: int
    headers: list[list[str]]
    chunks: list[bytes]


def encoded(value: Any) -> bytes:
    """Return compact JSON in ASCII.

    Clients split streams at Unicode line breaks, and UTF-8 cannot hold lone surrogates.
    """
    return json.dumps(value, separators=(",", ":")).encode()


def json_response(value: Any, status: int = 200) -> WrittenResponse:
    return WrittenResponse(status, [["content-type", "application/json"]], [encoded(value)])


def json_lines(events: Iterable[JsonObject]) -> WrittenResponse:
    return _stream("application/x-ndjson", [encoded(event) + b"\n" for event in events])


def data_events(events: Iterable[JsonObject]) -> WrittenResponse:
    """Return a stream of unnamed server-sent events."""
    return _stream("text/event-stream", [b"data: %s\n\n" % encoded(event) for event in events])


def named_events(events: Iterable[JsonObject], name_field: str = "type") -> WrittenResponse:
    """Return a stream of server-sent events, each named after one of its fields."""
    chunks = [b"event: %s\ndata: %s\n\n" % (event[name_field].encode(), encoded(event)) for event in events]
    return _stream("text/event-stream", chunks)


def aws_events(events: Iterable[tuple[str, JsonObject]], error: str | None) -> WrittenResponse:
    """Return an AWS event stream of these `(event type, payload)` pairs, followed by any error."""
    chunks = [_frame("event", kind, payload) for kind, payload in events]
    if error:
        chunks.append(_frame("exception", "modelStreamErrorException", {"message": error}))
    return _stream("application/vnd.amazon.eventstream", chunks)


def _frame(category: str, kind: str, payload: JsonObject) -> bytes:
    fields = {f":{category}-type": kind, ":content-type": "application/json", ":message-type": category}
    headers = b"".join(
        len(name).to_bytes(1) + name.encode() + _STRING_HEADER + len(value).to_bytes(2) + value.encode()
        for name, value in fields.items()
    )
    return encode_frame(headers, encoded(payload))


def _stream(content_type: str, chunks: list[bytes]) -> WrittenResponse:
    return WrittenResponse(200, [["content-type", content_type]], chunks)
