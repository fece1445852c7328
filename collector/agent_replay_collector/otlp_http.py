"""OTLP/HTTP."""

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
from otel_agent_replay.store.writes.inbox import SIGNALS

from . import refusals
from .receiver import Receiver
from .refusals import Refusal

_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_MEDIA_TYPES = (_PROTOBUF, "application/protobuf", _JSON)
_CODINGS = {"": None, "identity": None, "gzip": "gzip", "x-gzip": "gzip", "deflate": "deflate"}


def routes(receiver: Receiver) -> list[Route]:
    return [Route(f"/v1/{signal}", _Export(receiver, signal)) for signal in SIGNALS]


async def not_found(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "http":
        message = "There is nothing at this path. OTLP goes to /v1/traces and /v1/logs; metrics are not kept."
        await OtlpExchange(scope, receive, send).refuse(Refusal(refusals.NOT_FOUND, message))


class _Export:
    def __init__(self, receiver: Receiver, signal: str) -> None:
        self._receiver, self._signal = receiver, signal

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = OtlpExchange(scope, receive, send)
        try:
            coding = exchange.check()
            with self._receiver.in_flight.share() as grow:
                response = await self._receiver.export(
                    self._signal, await exchange.body(grow), coding, is_json=exchange.media_type == _JSON
                )
        except ClientDisconnect:
            return
        except Refusal as error:
            refusal = error.with_traceback(None)  # which holds the body
        else:
            self._receiver.answered("http", self._signal, None)
            await exchange.reply(200, response, {})
            return
        self._receiver.answered("http", self._signal, refusal)
        await exchange.refuse(refusal)


class OtlpExchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._method, self._headers = scope["method"], Headers(scope=scope)
        self._receive, self._send = receive, send
        self._more = True
        self.media_type = self._headers.get("content-type", "").partition(";")[0].strip().lower()

    def check(self) -> str | None:
        """Refuse what the headers alone rule out. Gives the body's compression."""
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
        body = io.BytesIO()
        with suppress(TimeoutError):
            async with asyncio.timeout(limits.REQUEST_SECONDS):
                while self._more:
                    chunk = await self._chunk()
                    if body.tell() + len(chunk) > limits.REQUEST_BYTES:
                        raise refusals.too_large()
                    grow(len(chunk))
                    body.write(chunk)
            return body.getvalue()
        self._more = False
        raise refusals.too_slow()

    async def refuse(self, refusal: Refusal, content: Response | None = None) -> None:
        """`content` is for those who do not speak OTLP."""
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
        await self._send({"type": "http.response.body", "body": body, "more_body": self._more})
        if self._more:
            # Most clients read no reply until they have sent everything, and would see only a reset.
            with suppress(TimeoutError, ClientDisconnect):
                async with asyncio.timeout(limits.REQUEST_SECONDS):
                    while self._more:
                        await self._chunk()
            await self._send({"type": "http.response.body"})

    async def _chunk(self) -> bytes:
        event = await self._receive()
        if event["type"] == "http.disconnect":
            raise ClientDisconnect
        self._more = event.get("more_body", False)
        chunk: bytes = event.get("body", b"")
        return chunk
