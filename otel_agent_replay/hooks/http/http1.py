"""HTTP/1.1 framing, for the clients that are hooked at their socket."""

from collections.abc import Callable
from typing import Any

from ...config.limits import BODY_BYTES
from ...model.effect import Outcome
from ..session import contained
from .exchange import Exchange, served_body

_LONGEST_LINE = 1 << 20


def parse_headers(lines: list[str]) -> list[list[str]]:
    headers: list[list[str]] = []
    for line in lines:
        if line[:1] in (" ", "\t") and headers:
            headers[-1][1] += " " + line.strip()
        elif ":" in line:
            name, _, value = line.partition(":")
            headers.append([name, value.strip()])
    return headers


class Body:
    """Takes the framing off a message body. A chunk stays whole, however the network cuts it up."""

    def __init__(self, headers: list[list[str]], deliver: Callable[[bytes], None]) -> None:
        named = {name.lower(): value for name, value in headers}
        length = named.get("content-length", "")
        self._deliver = deliver
        self._chunked = "chunked" in named.get("transfer-encoding", "").lower()
        self.until_close = not (self._chunked or length.isdecimal())
        self._left = 0 if self._chunked or self.until_close else int(length)
        self._line = b""
        self._chunk = bytearray()
        self._in_trailer = False
        self.complete = not (self._chunked or self.until_close or self._left)
        self.broken = False

    def feed(self, data: bytes) -> None:
        if self.until_close:
            self._deliver(data)
            return
        at = 0
        while at < len(data) and not (self.complete or self.broken):
            if self._left:
                piece = data[at : at + self._left]
                self._left, at = self._left - len(piece), at + len(piece)
                self._chunk += piece
                if not (self._chunked and self._left) or len(self._chunk) > BODY_BYTES:
                    self.flush()
                self.complete = not (self._chunked or self._left)
            elif (end := data.find(b"\n", at)) < 0:
                self._line, at = self._line + data[at:], len(data)
                self.broken = len(self._line) > _LONGEST_LINE
            else:
                line, self._line, at = (self._line + data[at:end]).strip(), b"", end + 1
                self._framing_line(line)

    def flush(self) -> None:
        """Deliver what there is of the current chunk."""
        if self._chunk:
            self._deliver(bytes(self._chunk))
            self._chunk.clear()

    def _framing_line(self, line: bytes) -> None:
        if self._in_trailer:
            self.complete = not line
        elif line:
            try:
                self._left = max(int(line.partition(b";")[0], 16), 0)
            except ValueError:
                self.broken = True
            self._in_trailer = not self._left


class ResponseReader:
    """Follows the raw bytes of a response, and reports them to its exchange."""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self._head = b""
        self._body: Body | None = None

    def feed(self, data: bytes) -> None:
        with contained(self.exchange.scope.session, "following a response"):
            while self._body is None and data and len(self._head) < _LONGEST_LINE:
                data = self._read_head(self._head + data)
            if self._body is not None:
                self._body.feed(data)
                if self._body.complete or self._body.broken:
                    self.exchange.finish(end="complete" if self._body.complete else "cut")

    def at_end_of_file(self) -> None:
        if self._body is not None:
            self.finish(end="complete" if self._body.until_close else "cut")

    def finish(self, error: BaseException | None = None, end: str = "complete") -> None:
        """End a response that has begun. Until then, the client's own exception says what happened."""
        if self._body is not None:
            self._body.flush()
            self.exchange.finish(error, end)

    def _read_head(self, data: bytes) -> bytes:
        ends = [(at, len(blank)) for blank in (b"\r\n\r\n", b"\n\n") if (at := data.find(blank)) >= 0]
        if not ends:
            self._head = data
            return b""
        at, width = min(ends)
        first, *lines = data[:at].decode("latin-1").replace("\r\n", "\n").split("\n")
        version, status, reason = [*first.split(" ", 2), "", ""][:3]
        self._head = b""
        if not status.isdecimal():  # not HTTP: the client is about to raise
            return b""
        if not 100 <= int(status) < 200 or status == "101":
            headers = parse_headers(lines)
            self.exchange.opened(int(status), reason, version, headers)
            empty = _has_no_body(self.exchange.method, int(status))
            self._body = Body([["content-length", "0"]] if empty else headers, self.exchange.received)
        return data[at + width :]


def render_head(head: dict[str, Any], headers: list[list[str]]) -> bytes:
    version = head["version"] if head["version"] == "HTTP/1.0" else "HTTP/1.1"
    lines = [f"{version} {head['status']} {head['reason']}", *(f"{name}: {value}" for name, value in headers)]
    return ("\r\n".join(lines) + "\r\n\r\n").encode("latin-1", "replace")


def render(outcome: Outcome, method: str) -> tuple[bytes, list[bytes], bytes]:
    """A recorded response as raw bytes: its head, each chunk, and what ends it."""
    headers, chunks = served_body(outcome, method)
    named = {name.lower(): value for name, value in headers}
    complete = outcome.end == "complete" and not outcome.error
    ending = b""
    if _has_no_body(method, outcome.value["status"]):
        chunks = []
    elif "chunked" in named.get("transfer-encoding", "").lower():
        chunks = [b"%x\r\n%s\r\n" % (len(chunk), chunk) if chunk else b"" for chunk in chunks]
        ending = b"0\r\n\r\n" if complete else b""
    elif (stated := named.get("content-length", "")).isdecimal():  # redaction and compression change it
        length = sum(map(len, chunks))
        length = length if complete else max(length + 1, int(stated))
        headers = [
            [name, str(length) if name.lower() == "content-length" else text] for name, text in headers
        ]
    return render_head(outcome.value, headers), chunks, ending


def _has_no_body(method: str, status: int) -> bool:
    return method == "HEAD" or status in (101, 204, 304)
