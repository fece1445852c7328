"""The one HTTP client, for collectors, model providers, Git hosts and webhooks.

It never follows a redirect, so that a key or token reaches only the address that it was meant for. It
honours the usual proxy variables. Only the shipper sends without it, through OpenTelemetry's exporter.
"""

import json
import os
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from http.client import (
    HTTPConnection,
    HTTPException,
    HTTPMessage,
    HTTPResponse,
    HTTPSConnection,
    IncompleteRead,
)
from typing import Any
from urllib.error import URLError
from urllib.parse import urlsplit
from urllib.request import (
    AbstractHTTPHandler,
    OpenerDirector,
    ProxyHandler,
    Request,
    UnknownHandler,
)

from ..config.limits import BODY_BYTES
from ..errors import AgentReplayError
from ..version import __version__

_MIN_HIDDEN_KEY_CHARACTERS = 8  # a shorter key is a dummy, and hiding it would garble ordinary words


@dataclass(frozen=True, slots=True)
class HttpResponse:
    """A response with any status, including a redirect or an error."""

    status: int
    reason: str
    headers: HTTPMessage
    body: bytes

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300


def parse_retry_after(retry_after: str | None) -> float | None:
    """Return the seconds to wait. The header holds either a number of seconds or a date."""
    text = (retry_after or "").strip()
    try:
        is_number = text.replace(".", "", 1).isdecimal()
        return float(text) if is_number else parsedate_to_datetime(text).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None


class NoHttpResponse(Exception):
    """A request could not be sent, or no whole response to it arrived.

    `cause` is the underlying error. Its text may quote the URL, a header or what the server sent, any of
    which could hold a secret. The message of this exception quotes none of those.
    """

    def __init__(self, cause: BaseException, *, timed_out: bool) -> None:
        message = getattr(cause, "strerror", None) or f"no HTTP answer ({type(cause).__name__})"
        super().__init__("timed out" if timed_out else message)
        self.cause, self.timed_out = cause, timed_out

    @property
    def detail(self) -> str:
        """The message, or the full text of a network error, which may quote a proxy's refusal."""
        return str(self.cause if isinstance(self.cause, OSError) else self)


def send(
    url: str,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    *,
    timeout: float,
    method: str | None = None,
    deadline: float | None = None,
    tls: ssl.SSLContext | None = None,
    max_bytes: int | None = None,
    max_error_bytes: int | None = None,
) -> HttpResponse:
    """Send one request, and return its response whatever the status. Raises `NoHttpResponse`.

    The method defaults to POST if there is a body, and otherwise to GET. `tls` replaces the system's
    certificate authorities.

    `timeout` limits each wait for the network, in seconds. `deadline` limits the total time, which stops
    a server that answers a byte at a time.

    At most `max_bytes` of the body are read, and the rest is dropped. If the status is not a success,
    `max_error_bytes` takes its place.
    """
    handler = _ConnectionHandler(tls)
    # Unlike `build_opener`, this has no handlers for redirects, error statuses, or `file:` and `ftp:` URLs.
    opener = OpenerDirector()
    for each in ProxyHandler(), UnknownHandler(), handler:
        opener.add_handler(each)
    timer = None if deadline is None else threading.Timer(deadline, handler.abort)
    try:
        if timer:
            timer.daemon = True
            timer.start()
        request = Request(url, body, dict(headers or {}), method=method)
        with closing(opener.open(request, timeout=timeout)) as response:
            is_error = not 200 <= response.status < 300
            limit = max_error_bytes if is_error and max_error_bytes is not None else max_bytes
            # Even `read(0)` would wait for the first chunk of a chunked body.
            content = b"" if limit == 0 else response.read(limit)
            if limit != 0 and handler.is_aborted:  # which looks like the end of a body that has no length
                raise TimeoutError("timed out")
            if limit and response.length and len(content) < limit:  # `read` checks this only with no limit
                raise IncompleteRead(content, response.length)
            return HttpResponse(response.status, response.reason, response.headers, content)
    except (OSError, HTTPException, ValueError) as error:
        cause = _unwrap(error)
        raise NoHttpResponse(cause, timed_out=handler.is_aborted or isinstance(cause, TimeoutError)) from None
    finally:
        if timer:
            timer.cancel()


def _unwrap(error: BaseException) -> BaseException:
    """Return the error that urllib has wrapped in a `URLError`, or else the error itself."""
    if isinstance(error, URLError) and isinstance(error.reason, BaseException):
        return error.reason
    return error


class _ConnectionHandler(AbstractHTTPHandler):
    """Opens the HTTP or HTTPS connection of one request, and keeps it so that a timer can abort it."""

    # urllib finds a handler's methods by these names. `do_request_` adds `Host` and `Content-Length`.
    http_request = https_request = AbstractHTTPHandler.do_request_

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        super().__init__(debuglevel=0)  # if the app has set a level for all, that would print our token
        self.is_aborted = False
        self._tls = tls
        self._connection: Any = None
        self._body_socket: socket.socket | None = None  # urllib takes it off the connection after the headers

    def http_open(self, request: Request) -> HTTPResponse:
        def connect(host: str, **options: Any) -> HTTPConnection:
            connection: HTTPConnection
            if request.type == "https":
                connection = HTTPSConnection(host, context=self._tls, **options)
            else:
                connection = HTTPConnection(host, **options)
            self._connection = connection
            self._connection.response_class = self._response
            return connection

        return self.do_open(connect, request)

    https_open = http_open

    def _response(self, connected: socket.socket, **options: Any) -> HTTPResponse:
        self._body_socket = connected
        return HTTPResponse(connected, **options)

    def abort(self) -> None:
        """Shut the connection down, which wakes the thread that is waiting on it."""
        self.is_aborted = True
        if self._connection and (connected := self._connection.sock or self._body_socket):
            with suppress(OSError):
                # `SSLSocket.shutdown` would also discard the TLS state, which the other thread is using.
                socket.socket.shutdown(connected, socket.SHUT_RDWR)


@dataclass(slots=True)
class JsonReply:
    """The result of posting to a JSON API."""

    status: int  # 0 if there was no response
    body: Any  # None unless it is JSON
    text: str  # the body with the key hidden, or why there was no response
    retry_after: str = ""

    def describe(self) -> str:
        """Return the status and the start of the text on one line, to quote in an error."""
        excerpt = " ".join(self.text[:2000].split())[:400]
        return f"HTTP {self.status}: {excerpt}" if self.status else excerpt


def url_from_environment(variable: str, default: str = "") -> str:
    """Return the base URL in an environment variable. Raises `AgentReplayError` if it is not a plain one."""
    url = os.environ.get(variable, "").strip() or default
    try:
        parts = urlsplit(url)
        (parts.hostname or "").encode("idna")
        is_plain = url.isascii() and url.isprintable() and not set(url) & set(" ?#@")
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.rstrip("/")
    except ValueError:
        pass
    raise AgentReplayError(f"{variable} is no address. Set it to an http(s) URL with no user or query.")


def key_from_environment(*variables: str) -> str:
    """Return the key in the first of these environment variables that is set, or "" if none is."""
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            if not (value.isascii() and value.isprintable()):
                raise AgentReplayError(f"{variable} holds a character that no key has. Copy it again.")
            return value
    return ""


def post_json(url: str, body: Any, headers: dict[str, str], key: str, seconds: float) -> JsonReply:
    """Post JSON, and return the reply without raising. `seconds` limits each wait for the network.

    `key` is hidden in the reply's text, because servers quote it in their errors.
    """
    headers = {"content-type": "application/json", "user-agent": f"agent-replay/{__version__}", **headers}
    try:
        response = send(url, json.dumps(body).encode(), headers, timeout=seconds, max_bytes=BODY_BYTES)
    except NoHttpResponse as error:
        return JsonReply(status=0, body=None, text=error.detail)
    text = response.body.decode(errors="replace")
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        data = None
    if len(key) >= _MIN_HIDDEN_KEY_CHARACTERS:
        text = text.replace(key, "[the key]")
    return JsonReply(response.status, data, text, retry_after=response.headers.get("retry-after", ""))
