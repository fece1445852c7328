"""One POST: no redirect is followed, no answer's body is read, and the whole of it has a time limit."""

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
    problem: str | None  # never with the URL or the receiver's words, which may hold a secret
    status: int | None = None
    retry_after: float | None = None


class _Handler(urllib.request.AbstractHTTPHandler):
    """Keeps its connection, so that a receiver that answers a byte at a time can be cut off."""

    connection: HTTPConnection | None = None
    is_cut = False
    http_request = https_request = urllib.request.AbstractHTTPHandler.do_request_

    def http_open(self, request: urllib.request.Request) -> HTTPResponse:
        def connect(host: str, **options: Any) -> HTTPConnection:
            self.connection = (HTTPSConnection if request.type == "https" else HTTPConnection)(
                host, **options
            )
            return self.connection

        return self.do_open(connect, request)

    https_open = http_open

    def cut(self) -> None:
        self.is_cut = True
        if self.connection and (link := self.connection.sock):
            with suppress(OSError):
                socket.socket.shutdown(link, socket.SHUT_RDWR)


def post(url: str, headers: dict[str, str], body: bytes) -> WebhookResponse:
    opener, handler, seconds = urllib.request.OpenerDirector(), _Handler(), limits.ALERT_SECONDS
    for each in urllib.request.ProxyHandler(), urllib.request.UnknownHandler(), handler:
        opener.add_handler(each)
    late = WebhookResponse(f"no answer within {seconds:g} seconds")
    timer = threading.Timer(seconds, handler.cut)
    timer.daemon = True
    timer.start()
    try:
        with opener.open(urllib.request.Request(url, body, headers), timeout=seconds) as response:
            status, wait = response.status, response.headers.get("retry-after")
    except (OSError, HTTPException, ValueError) as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        if handler.is_cut or isinstance(cause, TimeoutError):
            return late
        return WebhookResponse(getattr(cause, "strerror", None) or f"no HTTP answer ({type(cause).__name__})")
    finally:
        timer.cancel()
    if 200 <= status < 300:
        return WebhookResponse(None, status)
    redirect = ", a redirect, which is never followed" if 300 <= status < 400 else ""
    return WebhookResponse(f"HTTP {status}{redirect}", status, _seconds(wait))


def _seconds(retry_after: str | None) -> float | None:
    text = (retry_after or "").strip()
    try:
        return float(text) if text.isdecimal() else parsedate_to_datetime(text).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
