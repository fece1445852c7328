"""Undoes gzip and deflate, never holding more than the caller allows."""

import zlib
from collections.abc import Iterator

from otel_agent_replay.config import limits

from .refusals import MALFORMED, Refusal, too_large

_STEP_BYTES = 256 * 1024
_INPUT_BYTES = 16 * 1024
_GZIP, _ZLIB, _RAW = 31, 15, -15


def coding_of(message: bytes) -> str | None:
    """How a gRPC message is compressed. No OTLP request starts as a compressed one does."""
    return "gzip" if message.startswith(b"\x1f\x8b") else "deflate" if _is_zlib(message) else None


def inflate_small(body: bytes, coding: str | None, limit: int) -> bytes | None:
    """None if there is more than `limit`."""
    if coding is None:
        return body if len(body) <= limit else None
    chunks, size = [], 0
    for chunk in _chunks(body, coding):
        if (size := size + len(chunk)) > limit:
            return None
        chunks.append(chunk)
    return b"".join(chunks)


def inflate(body: bytes, coding: str | None) -> bytes:
    """It is measured first, so that a bomb takes no memory."""
    if coding is None:
        return body
    size = 0
    for chunk in _chunks(body, coding):
        if (size := size + len(chunk)) > limits.REQUEST_BYTES:
            raise too_large()
    return b"".join(_chunks(body, coding))


def _chunks(body: bytes, coding: str) -> Iterator[bytes]:
    # HTTP's `deflate` means the zlib container, which some clients leave out.
    container = _GZIP if coding == "gzip" else _ZLIB if _is_zlib(body) else _RAW
    inflater = zlib.decompressobj(container)
    try:
        for start in range(0, len(body), _INPUT_BYTES):
            data, full = body[start : start + _INPUT_BYTES], False
            while data or (full and not inflater.eof):
                if inflater.eof:  # gzip may have several members
                    inflater = zlib.decompressobj(container)
                chunk = inflater.decompress(data, _STEP_BYTES)
                data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                full = len(chunk) == _STEP_BYTES
                if chunk:
                    yield chunk
    except zlib.error as error:
        raise Refusal(MALFORMED, f"The body is not valid {coding} ({error}).") from None
    if body and not inflater.eof:
        raise Refusal(MALFORMED, f"The body's {coding} stream is cut short.")


def _is_zlib(body: bytes) -> bool:
    # 0x08 and 0x78 can also start protobuf, but only with a field that OTLP does not have.
    return len(body) > 1 and body[0] & 0x8F == 8 and int.from_bytes(body[:2]) % 31 == 0
