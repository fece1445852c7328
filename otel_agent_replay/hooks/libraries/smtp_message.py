"""Turns a mail into JSON that people and redaction can read, without what differs each time it is made."""

import hashlib
import re
from email import message_from_bytes
from email.errors import MessageError
from email.header import decode_header, make_header
from email.message import Message
from typing import Any

from ...config.limits import BODY_BYTES

_VARYING_HEADERS = frozenset({"date", "message-id", "resent-date", "resent-message-id", "dkim-signature"})
_BOUNDARY = re.compile(r';\s*boundary=(?:"[^"]*"|[^;\s]*)', re.IGNORECASE)
_CONTENT_LINK = re.compile(r"""(?<=cid:)[^\s"'<>()\[\]]*[^\s"'<>()\[\].,;:!?]""")
_FOLD = re.compile(r"\r?\n(?=[ \t])")


def readable_message(content: bytes | str) -> dict[str, Any]:
    """Return `headers`, and a decoded `body`, `parts` of the same shape, or a binary part's digest."""
    message = message_from_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
    # HTML refers to an inline image by an id, which is usually made as the message's own is.
    ids = [str(part["content-id"]).strip("<> \r\n\t") for part in message.walk() if part["content-id"]]
    return _part(message, {each: f"part-{number}" for number, each in enumerate(ids, 1)})


def _part(part: Message, ids: dict[str, str]) -> dict[str, Any]:
    values: dict[str, list[str]] = {}
    for name, raw in part.raw_items():
        value = _header_text(raw)
        if name.lower() == "content-type":
            value = _BOUNDARY.sub("", value)
        elif name.lower() == "content-id":
            value = ids.get(value.strip("<> "), value)
        if name.lower() not in _VARYING_HEADERS:
            values.setdefault(name, []).append(value)
    headers = {name: "\n".join(each) for name, each in values.items()}
    payload: Any = part.get_payload() if part.is_multipart() else part.get_payload(decode=True)
    if isinstance(payload, list):
        return {"headers": headers, "parts": [_part(each, ids) for each in payload]}
    if (text := _text(payload, part.get_content_charset("utf-8"))) is None:
        return {"headers": headers, "size": len(payload), "sha256": hashlib.sha256(payload).hexdigest()}
    text = _CONTENT_LINK.sub(lambda link: ids.get(link[0], link[0]), text)
    return {"headers": headers, "body": text.replace("\r\n", "\n")}


def _header_text(raw: str) -> str:
    text = _FOLD.sub("", raw).strip().encode(errors="surrogateescape").decode(errors="surrogateescape")
    try:
        return str(make_header(decode_header(text))) if "=?" in text else text
    except (MessageError, LookupError, ValueError):
        return text


def _text(payload: bytes, charset: str) -> str | None:
    try:
        text = payload.decode(charset) if len(payload) <= BODY_BYTES else None
    except (LookupError, ValueError):
        return None
    return None if text is None or "\0" in text else text
