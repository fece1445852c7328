"""Gathers a request's body. A large upload goes to the session's buffer as it is sent."""

import re

from ...config.limits import BODY_BYTES, REDACTION_OVERLAP_BYTES, WHOLE_BYTES
from ...wire.own_errors import raise_if_thrown_in
from ..buffers import ByteBuffer
from ..session import Session
from . import codings

_BOUNDARY = re.compile(r'boundary="?([^";]+)')
_MAY_BE_OBJECT = re.compile(rb"[ \t\r\n]*(\{|\Z)")
_OBJECT_PER_LINE = re.compile(rb"\}\r?\n\{")  # which one JSON object cannot hold


class RequestBody:
    """The body of one request, as far as it has been sent."""

    def __init__(self, session: Session, headers: dict[str, str]) -> None:
        self._session, self._headers = session, headers
        self._pieces: list[bytes] = []
        self._size = 0
        self._is_needed_whole = False
        self.buffer: ByteBuffer | None = None  # set once the body is known to be an upload

    def add(self, data: bytes | bytearray | memoryview) -> None:
        is_streamed = self._size > 0
        self._size += len(data)
        if self._size > BODY_BYTES:
            self.discard()
            return
        self._pieces.append(bytes(data))
        is_large = self._size > (2 * REDACTION_OVERLAP_BYTES if is_streamed else WHOLE_BYTES)
        if is_large and self.buffer is None and not self._is_needed_whole:
            start = b"".join(self._pieces)
            self._is_needed_whole = (
                not self._session.is_live  # a replay compares the whole body
                or "content-encoding" in self._headers
                or bool(_MAY_BE_OBJECT.match(start) and not _OBJECT_PER_LINE.search(start))
            )
            self.buffer = None if self._is_needed_whole else self._session.buffer()
        if self.buffer is not None:
            self._pass_on(self.buffer, is_last=False)

    def plain(self) -> bytes | ByteBuffer | None:
        """Return the body, decompressed if possible, or None if it is too large. An upload is a buffer."""
        if self._size > BODY_BYTES:
            return None
        if self.buffer is not None:
            self._pass_on(self.buffer, is_last=True)
            return self.buffer.value()
        body, self._pieces = b"".join(self._pieces), []
        if decode := codings.decoder(self._headers.get("content-encoding", "").lower()):
            try:
                body = decode(body)
            except Exception as error:
                raise_if_thrown_in(error)
                return body
        return body if len(body) <= BODY_BYTES else None

    def discard(self) -> None:
        self._pieces, buffer, self.buffer = [], self.buffer, None
        if buffer is not None:
            buffer.discard()

    def without_boundary(self, data: bytes) -> bytes:
        """Replace a multipart boundary, which is random and would keep a replayed request from matching."""
        boundary = self._boundary()
        return data.replace(boundary, b"BOUNDARY") if boundary else data

    def _boundary(self) -> bytes:
        found = _BOUNDARY.search(self._headers.get("content-type", ""))
        return found[1].encode("latin-1") if found else b""

    def _pass_on(self, buffer: ByteBuffer, *, is_last: bool) -> None:
        """Move the pieces to the buffer, except for an end that may be the start of a boundary."""
        data, boundary, at = b"".join(self._pieces), self._boundary(), 0
        while boundary and (found := data.find(boundary, at)) >= 0:
            buffer.add(memoryview(data)[at:found])
            buffer.add(b"BOUNDARY")
            at = found + len(boundary)
        end = len(data) if is_last else max(at, len(data) - len(boundary))
        buffer.add(memoryview(data)[at:end])
        self._pieces = [data[end:]]
