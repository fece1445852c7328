"""The framer of HTTP/1 on a connection that no HTTP hook knows, such as that of DSPy's own client.

Each request becomes an HTTP or model effect, as it does with any other client, and makes no turn.
"""

import re
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...model.effect import End
from .. import playback
from ..http import http1, telemetry
from ..http.exchange import Exchange
from ..session import END, HEAD, Scope
from .framers import ExchangeFramer, Reply, UnreadableError

_REQUEST_LINE = re.compile(rb"[A-Z]+ \S+ HTTP/1\.[01]\r\n")
_UPGRADE = re.compile(rb"\r\nupgrade:", re.IGNORECASE)
_BLANK_LINE = b"\r\n\r\n"
_MAX_HEAD_BYTES = 1 << 20
_NO_BODY = [["content-length", "0"]]


class _Request(NamedTuple):
    exchange: Exchange
    body: http1.BodyDecoder
    response: http1.ResponseReader
    is_last: bool  # it tells the server to close the connection after its response


class HttpFramer(ExchangeFramer):
    protocol = "http"

    def __init__(self) -> None:
        self._head = b""
        self._sending: _Request | None = None
        self._awaited: deque[_Request] = deque()  # those whose responses have not ended, oldest first
        self._unanswered: deque[_Request] = deque()  # in a replay, those that `replies` has yet to answer
        self._interim = b""

    @staticmethod
    def recognises(sent: bytearray) -> bool:
        end = sent.find(_BLANK_LINE, 0, _MAX_HEAD_BYTES)
        return end > 0 and bool(_REQUEST_LINE.match(sent)) and not _UPGRADE.search(sent, 0, end)

    def send(self, scope: Scope, data: bytes, origin: str) -> None:
        while data:
            if self._sending is None:
                head, blank, data = (self._head + data).lstrip(b"\r\n").partition(_BLANK_LINE)
                self._head = b"" if blank else head
                if not blank and len(head) < _MAX_HEAD_BYTES:
                    return
                if not (blank and _REQUEST_LINE.match(head + blank)):
                    raise UnreadableError("went on with something other than HTTP")
                self._sending = self._start(scope, head, origin)
                self._awaited.append(self._sending)
            request = self._sending
            data = request.body.feed(data)
            if request.body.complete or request.body.broken:
                self._sending = None
                request.exchange.begin(whole=request.body.complete)
                if not scope.session.is_live:
                    self._unanswered.append(request)

    def _start(self, scope: Scope, head: bytes, origin: str) -> _Request:
        request_line, *lines = head.decode("latin-1").split("\r\n")
        method, target, version = request_line.split(" ")
        headers = http1.parse_headers(lines)
        by_name = {name.lower(): value for name, value in headers}
        scheme, _, address = origin.partition("://")
        host = by_name.get("host", address).removesuffix(":443" if scheme == "https" else ":80")
        url = f"{scheme}://{host}{target}" if target.startswith(("/", "*")) else target
        exchange = Exchange(scope, method, url, [(name, value) for name, value in headers])
        has_body = "content-length" in by_name or "transfer-encoding" in by_name
        if by_name.get("expect", "").lower() == "100-continue":
            self._interim = b"HTTP/1.1 100 Continue\r\n\r\n"
        body = http1.BodyDecoder(headers if has_body else _NO_BODY, exchange.sent)
        return _Request(exchange, body, http1.ResponseReader(exchange), _closes(version, headers))

    def receive(self, data: bytes, error: BaseException | None = None) -> None:
        if error or not data:
            self._end(error)
        while data and self._awaited:
            request = self._awaited[0]
            data = request.response.feed(data)
            if request.exchange.finished:
                self._awaited.popleft()

    def _end(self, error: BaseException | None) -> None:
        while self._awaited:
            exchange, _, response, _ = self._awaited.popleft()
            if error:
                response.finish(error)
            else:
                response.at_end_of_file()
            exchange.finish(error or EOFError("The server closed the connection without a response."))

    def close(self) -> None:
        while self._awaited:
            exchange, _, response, _ = self._awaited.popleft()
            response.finish(end=End.CLOSED)
            exchange.finish(end=End.CLOSED)

    @property
    def is_idle(self) -> bool:
        return not (self._awaited or self._head)

    def replies(self) -> Iterator[Reply]:
        interim, self._interim = self._interim, b""
        if interim:
            yield Reply(interim)
        while self._unanswered:
            yield from _replies_to(self._unanswered.popleft())


def _replies_to(request: _Request) -> Iterator[Reply]:
    exchange = request.exchange
    if (answer := exchange.call.answer) is None:
        yield Reply(http1.render_head(telemetry.ACCEPTED, _NO_BODY) if exchange.is_telemetry else b"")
        return
    outcome, terminator, is_last = answer.outcome, b"", request.is_last
    if outcome.times:  # the response had begun
        head, chunks, terminator = http1.render(outcome, exchange.method)
        headers = outcome.value["headers"]
        has_no_length = http1.BodyDecoder(headers, lambda _: None).until_close and bool(chunks)
        is_last = is_last or has_no_length or _closes(outcome.value["version"], headers)
        yield Reply(head, answer, HEAD)
        yield from (Reply(chunk, answer, position) for position, chunk in enumerate(chunks, 1) if chunk)
    if outcome.end == End.CLOSED or playback.was_interrupted(answer):
        return  # the agent gave up here, and has to again
    if terminator:
        yield Reply(terminator, answer, END)
    error = answer.decoder.decode(outcome.error) if outcome.error else None
    if error or outcome.end == End.CUT:
        yield Reply(b"", answer, END, None if isinstance(error, EOFError) else error)
    elif is_last:
        yield Reply(b"")


def _closes(version: str, headers: Any) -> bool:
    """True if a message says that the connection ends with this exchange."""
    wish = next((value.lower() for name, value in headers if name.lower() == "connection"), "")
    return "close" in wish or (version == "HTTP/1.0" and "keep-alive" not in wish)
