"""Parses and writes HTTP/1.1 framing, for the clients that are hooked at their socket."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ...config.limits import BODY_BYTES
from ...model.effect import End, Outcome
from ..containment import contained
from .exchange import Exchange, served_body

_MAX_LINE_BYTES = 1 << 20


def parse_headers(lines: list[str]) -> list[list[str]]:
    """Return each header as a name and a value.

    A line that starts with white space continues the last one.
    """
    headers: list[list[str]] = []
    for line in lines:
        if line[:1] in (" ", "\t") and headers:
            headers[-1][1] += " " + line.strip()
        elif ":" in line:
            name, _, value = line.partition(":")
            headers.append([name, value.strip()])
    return headers


class BodyDecoder:
    """Removes the framing from a message body, and passes its content to `deliver`.

    A chunk is delivered whole, however the network splits it.
    """

    def __init__(self, headers: list[list[str]], deliver: Callable[[bytes], None]) -> None:
        by_name = {name.lower(): value for name, value in headers}
        length = by_name.get("content-length", "")
        self._deliver = deliver
        self._chunked = "chunked" in by_name.get("transfer-encoding", "").lower()
        # Only the connection's end ends the body.
        self.until_close = not (self._chunked or length.isdecimal())
        # The bytes that are still to come, of the body or of the current chunk.
        self._remaining = 0 if self._chunked or self.until_close else int(length)
        self._line = b""
        self._chunk = bytearray()
        self._in_trailer = False
        self.complete = not (self._chunked or self.until_close or self._remaining)
        self.broken = False  # the framing is invalid

    def feed(self, data: bytes) -> bytes:
        """Return the bytes that lie past the end of the body."""
        if self.until_close:
            self._deliver(data)
            return b""
        at = 0
        while at < len(data) and not (self.complete or self.broken):
            if self._remaining:
                piece = data[at : at + self._remaining]
                self._remaining, at = self._remaining - len(piece), at + len(piece)
                self._chunk += piece
                if not (self._chunked and self._remaining) or len(self._chunk) > BODY_BYTES:
                    self.flush()
                self.complete = not (self._chunked or self._remaining)
            elif (end := data.find(b"\n", at)) < 0:
                self._line, at = self._line + data[at:], len(data)
                self.broken = len(self._line) > _MAX_LINE_BYTES
            else:
                line, self._line, at = (self._line + data[at:end]).strip(), b"", end + 1
                self._framing_line(line)
        return data[at:]

    def flush(self) -> None:
        """Deliver as much of the current chunk as has arrived."""
        if self._chunk:
            self._deliver(bytes(self._chunk))
            self._chunk.clear()

    def _framing_line(self, line: bytes) -> None:
        """Handle a chunk's size line, the blank line after its data, or a line of the trailer."""
        if self._in_trailer:
            self.complete = not line
        elif line:
            try:
                self._remaining = max(int(line.partition(b";")[0], 16), 0)
            except ValueError:
                self.broken = True
            self._in_trailer = not self._remaining


class ResponseReader:
    """Follows the raw bytes of a response, and reports them to its exchange."""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self._head = b""
        self._body: BodyDecoder | None = None

    def feed(self, data: bytes) -> bytes:
        """Return the bytes that lie past the end of the response."""
        rest = b""
        with contained(self.exchange.scope.session, "following a response"):
            while self._body is None and data and len(self._head) < _MAX_LINE_BYTES:
                data = self._read_head(self._head + data)
            if self._body is not None:
                rest = self._body.feed(data)
                if self._body.complete or self._body.broken:
                    self.exchange.finish(end=End.COMPLETE if self._body.complete else End.CUT)
        return rest

    def at_end_of_file(self) -> None:
        """Handle the end of the connection, which cuts the body short unless it has no other framing."""
        if self._body is not None:
            self.finish(end=End.COMPLETE if self._body.until_close else End.CUT)

    def finish(self, error: BaseException | None = None, end: End = End.COMPLETE) -> None:
        """End the exchange if the response has begun. Before that, the client's own exception ends it."""
        if self._body is not None:
            self._body.flush()
            self.exchange.finish(error, end)

    def _read_head(self, data: bytes) -> bytes:
        """Parse the status line and headers if they are complete, and return the bytes that follow."""
        ends = [(at, len(blank)) for blank in (b"\r\n\r\n", b"\n\n") if (at := data.find(blank)) >= 0]
        if not ends:
            self._head = data
            return b""
        at, width = min(ends)
        status_line, *lines = data[:at].decode("latin-1").replace("\r\n", "\n").split("\n")
        version, status, reason = [*status_line.split(" ", 2), "", ""][:3]
        self._head = b""
        if not status.isdecimal():  # not HTTP: the client is about to raise
            return b""
        if not 100 <= int(status) < 200 or status == "101":  # skip an interim response, such as 100 Continue
            headers = parse_headers(lines)
            self.exchange.opened(int(status), reason, version, headers)
            empty = _has_no_body(self.exchange.method, int(status))
            self._body = BodyDecoder([["content-length", "0"]] if empty else headers, self.exchange.received)
        return data[at + width :]


def render_head(head: dict[str, Any], headers: list[list[str]]) -> bytes:
    """Return the status line and headers as raw bytes."""
    version = head["version"] if head["version"] == "HTTP/1.0" else "HTTP/1.1"
    lines = [f"{version} {head['status']} {head['reason']}", *(f"{name}: {value}" for name, value in headers)]
    return ("\r\n".join(lines) + "\r\n\r\n").encode("latin-1", "replace")


class RawResponse(NamedTuple):
    """A response as the bytes that would arrive on a socket."""

    head: bytes
    chunks: list[bytes]
    terminator: bytes  # the last, empty chunk of a complete chunked body


def render(outcome: Outcome, method: str) -> RawResponse:
    """Return a recorded response as raw bytes."""
    headers, chunks = served_body(outcome, method)
    by_name = {name.lower(): value for name, value in headers}
    complete = outcome.end == End.COMPLETE and not outcome.error
    terminator = b""
    if _has_no_body(method, outcome.value["status"]):
        chunks = []
    elif "chunked" in by_name.get("transfer-encoding", "").lower():
        chunks = [b"%x\r\n%s\r\n" % (len(chunk), chunk) if chunk else b"" for chunk in chunks]
        terminator = b"0\r\n\r\n" if complete else b""
    elif (stated := by_name.get("content-length", "")).isdecimal():
        # Redaction and compression change the length. A body that was cut short must still fall short of it.
        length = sum(map(len, chunks))
        length = length if complete else max(length + 1, int(stated))
        headers = [
            [name, str(length) if name.lower() == "content-length" else text] for name, text in headers
        ]
    return RawResponse(render_head(outcome.value, headers), chunks, terminator)


def _has_no_body(method: str, status: int) -> bool:
    return method == "HEAD" or status in (101, 204, 304)
