"""Follows a response that the provider finishes in the background, while the agent polls for it."""

import re
from urllib.parse import urlsplit

from .loose_json import route
from .protocol import ModelReply

_RETRIEVAL_PATH = re.compile(r"/(?:responses|interactions)/([^/]+)\Z")
_STREAM_STARTS = (b"event:", b"data:", b"id:", b":")


def retrieved_id(method: str, url: str) -> str | None:
    """Return the id of the response that a request retrieves, or None if it is another kind of request."""
    found = _RETRIEVAL_PATH.search(route(urlsplit(url).path)) if method == "GET" else None
    return found[1] if found else None


def is_finished(reply: ModelReply) -> bool:
    return any(message.get("finish_reason") for message in reply.messages)


def joined(earlier: bytes, polled: bytes) -> bytes:
    """Return the body that holds a response so far. A stream may resume where an earlier one stopped."""
    are_streams = earlier.startswith(_STREAM_STARTS) and polled.startswith(_STREAM_STARTS)
    return earlier + b"\n\n" + polled if are_streams else polled
