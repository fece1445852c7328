"""Decompresses gzip and deflate bodies, without ever holding more than a limit in memory."""

import zlib
from collections.abc import Iterator

from otel_agent_replay.config import limits
from otel_agent_replay.model.terms import Term

from .refusals import MALFORMED, Refusal, too_large

_OUTPUT_BYTES = 256 * 1024
_INPUT_BYTES = 16 * 1024
_GZIP, _ZLIB, _RAW = 31, 15, -15  # zlib's `wbits` for each container format


class Compression(Term):
    """How a request's body is compressed."""

    GZIP = "gzip"
    DEFLATE = "deflate"


def detect(message: bytes) -> Compression | None:
    """Detect a gRPC message's compression from its first bytes, which no plain OTLP request starts with."""
    if message.startswith(b"\x1f\x8b"):
        return Compression.GZIP
    return Compression.DEFLATE if _is_zlib(message) else None


def inflate_small(body: bytes, coding: Compression | None, limit: int) -> bytes | None:
    """Return the decompressed body, or None if it is larger than `limit`."""
    if coding is None:
        return body if len(body) <= limit else None
    chunks, size = [], 0
    for chunk in _chunks(body, coding):
        if (size := size + len(chunk)) > limit:
            return None
        chunks.append(chunk)
    return b"".join(chunks)


def inflate(body: bytes, coding: Compression | None) -> bytes:
    """Return the decompressed body, or raise `Refusal` if it is too large.

    A first pass only measures it, so that a decompression bomb takes no memory.
    """
    if coding is None:
        return body
    size = 0
    for chunk in _chunks(body, coding):
        if (size := size + len(chunk)) > limits.REQUEST_BYTES:
            raise too_large()
    return b"".join(_chunks(body, coding))


def _chunks(body: bytes, coding: Compression) -> Iterator[bytes]:
    """Yield the decompressed body in pieces of bounded size."""
    # HTTP's `deflate` means the zlib container, which some clients leave out.
    container = _ZLIB if _is_zlib(body) else _RAW
    if coding == Compression.GZIP:
        container = _GZIP
    inflater = zlib.decompressobj(container)
    try:
        for start in range(0, len(body), _INPUT_BYTES):
            data, may_have_more = body[start : start + _INPUT_BYTES], False
            while data or (may_have_more and not inflater.eof):
                if inflater.eof:  # gzip may have several members
                    inflater = zlib.decompressobj(container)
                chunk = inflater.decompress(data, _OUTPUT_BYTES)
                data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                may_have_more = len(chunk) == _OUTPUT_BYTES
                if chunk:
                    yield chunk
    except zlib.error as error:
        raise Refusal(MALFORMED, f"The body is not valid {coding} ({error}).") from None
    if body and not inflater.eof:
        raise Refusal(MALFORMED, f"The body's {coding} stream is cut short.")


def _is_zlib(body: bytes) -> bool:
    """True if the body starts with a valid zlib header."""
    # 0x08 and 0x78 can also start protobuf, but only with a field that OTLP does not have.
    return len(body) > 1 and body[0] & 0x8F == 8 and int.from_bytes(body[:2]) % 31 == 0
