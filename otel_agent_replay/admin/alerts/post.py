"""Posts to a webhook. It follows no redirect, reads no response body, and limits the total time."""

import socket
import threading
import time
import urllib.error
import urllib.request
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any, NamedTuple

from ...config import limits


class WebhookResponse(NamedTuple):
    """The result of one attempt to post."""

    problem: str | None  # None on success. It never quotes the URL or the response, which may hold a secret
    status: int | None = None
    retry_after: float | None = None  # in seconds


class _AbortableHandler(urllib.request.AbstractHTTPHandler):
    """Keeps a reference to its connection, so that a timer can abort it.

    A socket timeout alone would never stop a receiver that answers one byte at a time.
    """

    connection: HTTPConnection | None = None
    was_aborted = False
    http_request = https_request = urllib.request.AbstractHTTPHandler.do_request_

    def http_open(self, request: urllib.request.Request) -> HTTPResponse:
        def connect(host: str, **options: Any) -> HTTPConnection:
            self.connection = (HTTPSConnection if request.type == "https" else HTTPConnection)(
                host, **options
            )
            return self.connection

        return self.do_open(connect, request)

    https_open = http_open

    def abort(self) -> None:
        self.was_aborted = True
        if self.connection and (sock := self.connection.sock):
            with suppress(OSError):
                # `SSLSocket.shutdown` would also drop its TLS object, which the reading thread is using.
                socket.socket.shutdown(sock, socket.SHUT_RDWR)


def post(url: str, headers: dict[str, str], body: bytes) -> WebhookResponse:
    opener, handler, seconds = urllib.request.OpenerDirector(), _AbortableHandler(), limits.ALERT_SECONDS
    for each in urllib.request.ProxyHandler(), urllib.request.UnknownHandler(), handler:
        opener.add_handler(each)
    timed_out = WebhookResponse(f"no answer within {seconds:g} seconds")
    timer = threading.Timer(seconds, handler.abort)
    timer.daemon = True
    timer.start()
    try:
        with opener.open(urllib.request.Request(url, body, headers), timeout=seconds) as response:
            status, retry_after = response.status, response.headers.get("retry-after")
    except (OSError, HTTPException, ValueError) as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        if handler.was_aborted or isinstance(cause, TimeoutError):
            return timed_out
        return WebhookResponse(getattr(cause, "strerror", None) or f"no HTTP answer ({type(cause).__name__})")
    finally:
        timer.cancel()
    if 200 <= status < 300:
        return WebhookResponse(None, status)
    redirect = ", a redirect, which is never followed" if 300 <= status < 400 else ""
    return WebhookResponse(f"HTTP {status}{redirect}", status, _parse_retry_after(retry_after))


def _parse_retry_after(retry_after: str | None) -> float | None:
    """Return the seconds to wait. The header holds either a number of seconds or a date."""
    text = (retry_after or "").strip()
    try:
        return float(text) if text.isdecimal() else parsedate_to_datetime(text).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
