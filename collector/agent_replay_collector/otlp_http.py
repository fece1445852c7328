"""Receives OTLP over HTTP."""

import asyncio
import io
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from google.protobuf.json_format import MessageToDict
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from otel_agent_replay.config import limits
from otel_agent_replay.wire.otlp.signals import OtlpSignal

from . import refusals
from .compression import Compression
from .receiver import Receiver
from .refusals import Refusal

_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_MEDIA_TYPES = (_PROTOBUF, "application/protobuf", _JSON)
_CODINGS = {
    "": None,
    "identity": None,
    "gzip": Compression.GZIP,
    "x-gzip": Compression.GZIP,
    "deflate": Compression.DEFLATE,
}


def routes(receiver: Receiver) -> list[Route]:
    return [Route(f"/v1/{signal}", _ExportEndpoint(receiver, signal)) for signal in OtlpSignal]


async def not_found(scope: Scope, receive: Receive, send: Send) -> None:
    """Answer a request that matches no route, in a form that OTLP exporters understand."""
    if scope["type"] == "http":
        message = "There is nothing at this path. OTLP goes to /v1/traces and /v1/logs; metrics are not kept."
        await OtlpExchange(scope, receive, send).refuse(Refusal(refusals.NOT_FOUND, message))


class _ExportEndpoint:
    """The ASGI endpoint for one signal."""

    def __init__(self, receiver: Receiver, signal: OtlpSignal) -> None:
        self._receiver, self._signal = receiver, signal

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = OtlpExchange(scope, receive, send)
        try:
            coding = exchange.check_headers()
            with self._receiver.in_flight.share() as grow:
                response = await self._receiver.export(
                    self._signal,
                    await exchange.body(grow),
                    coding,
                    scope["state"]["is_admin"],
                    is_json=exchange.media_type == _JSON,
                )
        except ClientDisconnect:
            return
        except Refusal as error:
            refusal = error.with_traceback(None)  # the traceback would keep the body in memory
        else:
            self._receiver.count_request("http", self._signal, None)
            await exchange.reply(200, response, {})
            return
        self._receiver.count_request("http", self._signal, refusal)
        await exchange.refuse(refusal)


class OtlpExchange:
    """One HTTP request and its response, which uses the same encoding as the request."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._method, self._headers = scope["method"], Headers(scope=scope)
        self._receive, self._send = receive, send
        self._has_more_body = True
        self.media_type = self._headers.get("content-type", "").partition(";")[0].strip().lower()

    def check_headers(self) -> Compression | None:
        """Raise `Refusal` if the headers alone rule the request out. Return the body's compression."""
        if self._method != "POST":
            raise Refusal(refusals.WRONG_METHOD, "OTLP is sent with POST.")
        if self.media_type not in _MEDIA_TYPES:
            raise Refusal(refusals.UNSUPPORTED, f"Content-Type must be {_PROTOBUF} or {_JSON}.")
        coding = ",".join(self._headers.getlist("content-encoding")).strip().lower()
        if coding not in _CODINGS:
            raise Refusal(refusals.UNSUPPORTED, "Content-Encoding must be gzip or deflate, or be left out.")
        length = self._headers.get("content-length", "")
        if length.isdecimal() and int(length) > limits.REQUEST_BYTES:
            raise refusals.too_large()
        return _CODINGS[coding]

    async def body(self, grow: Callable[[int], None]) -> bytes:
        """Read the body within the size and time limits, calling `grow` with the size of each chunk."""
        body = io.BytesIO()
        with suppress(TimeoutError):
            async with asyncio.timeout(limits.REQUEST_SECONDS):
                while self._has_more_body:
                    chunk = await self._read_chunk()
                    if body.tell() + len(chunk) > limits.REQUEST_BYTES:
                        raise refusals.too_large()
                    grow(len(chunk))
                    body.write(chunk)
            return body.getvalue()
        self._has_more_body = False  # do not wait for the rest before replying
        raise refusals.too_slow()

    async def refuse(self, refusal: Refusal, content: Response | None = None) -> None:
        """Send a refusal. `content` replaces the OTLP status message, for callers that are not exporters."""
        headers = {"retry-after": str(refusals.RETRY_SECONDS)} if refusal.reason.retryable else {}
        if refusal.reason is refusals.WRONG_METHOD:
            headers["allow"] = "POST"
        if refusal.reason is refusals.TOO_SLOW:
            headers["connection"] = "close"
        if refusal.reason is refusals.UNAUTHENTICATED:
            headers["www-authenticate"] = "Bearer"
        if content is None:
            await self.reply(refusal.reason.http_status, refusal.status(), headers)
        else:
            await self._write(
                refusal.reason.http_status, bytes(content.body), headers | dict(content.headers)
            )

    async def reply(self, status: int, message: Any, headers: dict[str, str]) -> None:
        """Send a protobuf message, as JSON unless the request was protobuf."""
        media_type = self.media_type if self.media_type in _MEDIA_TYPES else _JSON
        if media_type == _JSON:
            body = json.dumps(MessageToDict(message)).encode()
        else:
            body = message.SerializeToString()
        headers = headers | {"content-type": media_type, "content-length": str(len(body))}
        await self._write(status, body, headers)

    async def _write(self, status: int, body: bytes, headers: dict[str, str]) -> None:
        fields = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": fields})
        await self._send({"type": "http.response.body", "body": body, "more_body": self._has_more_body})
        if self._has_more_body:
            # Drain the request before ending the response. Most clients read no reply until they have sent
            # everything, and would otherwise see only a connection reset.
            with suppress(TimeoutError, ClientDisconnect):
                async with asyncio.timeout(limits.REQUEST_SECONDS):
                    while self._has_more_body:
                        await self._read_chunk()
            await self._send({"type": "http.response.body"})

    async def _read_chunk(self) -> bytes:
        event = await self._receive()
        if event["type"] == "http.disconnect":
            raise ClientDisconnect
        self._has_more_body = event.get("more_body", False)
        chunk: bytes = event.get("body", b"")
        return chunk
