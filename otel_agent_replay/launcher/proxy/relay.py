"""Handles one request of the agent's: forwards and records it, or answers it from the recording."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple, cast
from urllib.parse import SplitResult, urljoin, urlsplit

import h11

from ... import providers
from ...hooks import playback
from ...hooks.http import codings, telemetry
from ...hooks.http.exchange import Exchange, served_body
from ...hooks.http.model_call import ModelCall, attributes_of, describe
from ...hooks.session import END, Scope, ServedOutcome, Session
from ...model.effect import Effect, End
from . import http_connection
from .http_connection import Headers, HttpResponseHead, ProxyConnection, encoded, end_to_end, header_value
from .routes import Routes

_FRAMING_HEADERS = ("content-length", "transfer-encoding")
# A request that is no larger, and takes no longer to arrive, is sent on and recorded in one piece.
_WHOLE_BYTES, _WHOLE_SECONDS = 1024 * 1024, 0.05


class _ProxiedModelCall(ModelCall):
    """A model call that does not look for its tools' functions, since those are in another process."""

    def __init__(self, session: Session, protocol: providers.WireProtocol, effect: Effect) -> None:
        self._protocol, self._offered = protocol, {}
        describe(protocol, effect)

    def read(self, body: bytes, content_type: str, span_id: str) -> dict[str, Any]:
        return attributes_of(self._protocol.parse_reply(body, content_type))


class Destination(NamedTuple):
    """Where a request is going."""

    url: str
    proxy: SplitResult | None  # the user's own, through which it goes
    is_forwarded: bool  # it came by `http_proxy`, and not under a base URL


class _NoExchange:
    """Takes the place of an `Exchange` for a request that is neither recorded nor replayed."""

    is_telemetry = False

    def _ignore(self, *_: object, **__: object) -> Any: ...

    sent = begin = opened = received = finish = _ignore


class Relay:
    """One request and its response, between the agent and either the provider or the recording.

    With no session, it only passes them on.
    """

    def __init__(
        self,
        session: Session | None,
        routes: Routes,
        agent: ProxyConnection,
        method: str,
        destination: Destination,
        headers: Headers,
    ) -> None:
        self._session, self._routes, self._agent = session, routes, agent
        self._method, self._url, self._headers = method, destination.url, headers
        self._destination = destination
        self._has_head = False
        self.was_read, self.was_sent = asyncio.Event(), asyncio.Event()  # the request, as far as it will be
        pairs = [(name, value) for name, value in end_to_end(headers, "expect")]
        self.exchange = (
            Exchange(Scope(session), method, self._url, pairs, model_call=_ProxiedModelCall)
            if session
            else _NoExchange()
        )

    async def run(self, connect: Callable[[Destination], Awaitable[ProxyConnection]]) -> None:
        """Send the agent its response. The caller cancels this if the agent hangs up.

        If the provider fails, the response is left without its end, so that the agent sees the failure too.
        """
        exchange = self.exchange
        try:
            if not self._session or self._session.is_live:
                await self._pass_on(connect)
                return
            await self._read_rest()
            if exchange.is_telemetry:
                self._send_head(cast(HttpResponseHead, telemetry.ACCEPTED | {"headers": []}))
                self._agent.send(h11.EndOfMessage())
            elif answer := await self._match():
                await self._serve(answer)
        except asyncio.CancelledError:
            self._record_hang_up()
            raise
        except (OSError, h11.RemoteProtocolError) as error:
            if self._agent.writer.is_closing():
                self._record_hang_up()
                return
            host = urlsplit(self._url).netloc
            cause = str(error) if isinstance(error, OSError) else "its answer was cut short, or was not HTTP"
            kind = ConnectionResetError if isinstance(error, OSError) else ConnectionError
            failure = kind(f"The call to {host} failed: {cause or type(error).__name__}")
            exchange.begin()
            self._fail(failure)
            if not self._destination.is_forwarded:
                with suppress(OSError):
                    print(f"agent-replay: {failure}", file=sys.stderr)

    async def _pass_on(self, connect: Callable[[Destination], Awaitable[ProxyConnection]]) -> None:
        """Send the request on, and its response back. The provider may answer before the upload ends."""
        start = bytearray()
        with suppress(TimeoutError):
            async with asyncio.timeout(_WHOLE_SECONDS):
                while len(start) < _WHOLE_BYTES and (piece := await self._read_piece()):
                    start += piece
        is_whole = self._is_whole
        try:
            provider = await connect(self._destination)
        except (OSError, h11.RemoteProtocolError):
            await self._read_rest()  # which a replay compares
            raise
        provider.send(self._upstream_request(len(start) if is_whole else None), h11.Data(bytes(start)))
        upload = asyncio.create_task(self._upload(provider))
        try:
            if is_whole:
                await upload
            try:
                await self._forward(provider)
            except (OSError, h11.RemoteProtocolError):
                provider.writer.transport.abort()
                await upload
                raise
            await upload
        finally:
            upload.cancel()

    async def _upload(self, provider: ProxyConnection) -> None:
        """Send the rest of the request, no faster than the provider takes it."""
        while piece := await self._read_piece():
            if not provider.writer.is_closing():
                provider.send(h11.Data(piece))
                with suppress(OSError):  # its response, or the lack of one, says what went wrong
                    await provider.writer.drain()
        if self._agent.writer.is_closing():
            provider.writer.close()
        else:
            provider.send(h11.EndOfMessage())
            self.exchange.begin()  # after sending, so that recording overlaps with the model's work
        self.was_sent.set()

    @property
    def _is_whole(self) -> bool:
        return self._agent.http.their_state not in (h11.SEND_BODY, h11.ERROR)

    async def _read_rest(self) -> None:
        while await self._read_piece():
            pass
        if self._agent.writer.is_closing():
            raise ConnectionAbortedError

    async def _read_piece(self) -> bytes:
        """Read and record a piece of the request's body, or return no bytes at its end.

        If the agent breaks off, its connection is closed.
        """
        try:
            while not self.was_read.is_set() and isinstance(
                event := await self._agent.next_event(), h11.Data
            ):
                if piece := bytes(event.data):
                    self.exchange.sent(piece)
                    return piece
        except (OSError, h11.RemoteProtocolError):
            self._agent.writer.close()
        self.was_read.set()
        return b""

    def _fail(self, error: BaseException) -> None:
        self.exchange.finish(error)
        if isinstance(error, ConnectionResetError) and not self._has_head:
            self._agent.reset()

    async def _match(self) -> ServedOutcome | None:
        """Return the answer to the request, which is matched even if the agent hangs up meanwhile.

        Matching runs on a thread, since it may wait for a live model.
        """
        matching = asyncio.get_running_loop().run_in_executor(None, self.exchange.begin)
        try:
            return (await asyncio.shield(matching)).answer
        finally:
            await matching

    def _record_hang_up(self) -> None:
        self.exchange.begin(whole=self._is_whole)
        self.exchange.finish(end=End.CLOSED if self._has_head else End.UNFINISHED)

    async def _forward(self, provider: ProxyConnection) -> None:
        """Pass the provider's response on to the agent as it arrives, and record it."""
        while (response := await provider.next_event()).status_code < 200 and response.status_code != 101:
            pass  # skip interim responses, except for a switch of protocol
        head: HttpResponseHead = {
            "status": response.status_code,
            "reason": response.reason.decode("latin-1"),
            "version": f"HTTP/{response.http_version.decode()}",
            "headers": http_connection.headers_of(response),
        }
        if response.status_code == 101:
            self._record_head(head)
            self.exchange.finish()
            self._agent.send(response)
            return
        # The agent must not have a whole response before the recording does, so its last piece is held back.
        # With no Content-Length, the count starts below zero and never reaches it.
        bytes_left = (
            0 if self._has_no_body(head) else int(header_value(head["headers"], "content-length") or -1)
        )
        held_back: list[h11.Event] = [self._response(head)]
        if bytes_left:
            self._agent.send(held_back.pop())
        self._record_head(head)
        while isinstance(event := await provider.next_event(), h11.Data):
            bytes_left -= len(event.data)
            if bytes_left or header_value(head["headers"], "transfer-encoding"):
                self._agent.send(event)
            else:
                held_back.append(event)
            self.exchange.received(bytes(event.data))
            await self._agent.writer.drain()
        self.exchange.finish()
        self._agent.send(*held_back, h11.EndOfMessage())

    def _upstream_request(self, length: int | None) -> h11.Request:
        """`length` is the body's, if all of it has come."""
        url, (_, proxy, is_forwarded) = urlsplit(self._url), self._destination
        headers = [
            ["Host", (is_forwarded and header_value(self._headers, "host")) or url.netloc],
            *end_to_end(self._headers, "host", "expect", "accept-encoding", *_FRAMING_HEADERS),
        ]
        is_chunked, declared = (header_value(self._headers, name) for name in _FRAMING_HEADERS[::-1])
        if is_chunked and length is None:
            headers.append(["Transfer-Encoding", "chunked"])
        elif is_chunked or declared:
            headers.append(["Content-Length", str(length) if is_chunked else declared])
        if accepted := header_value(self._headers, "accept-encoding"):
            # Offer only the codings that redaction can read.
            readable = [
                each for each in accepted.split(",") if codings.decoder(each.partition(";")[0].strip())
            ]
            headers.append(["Accept-Encoding", ",".join(readable).strip() or "identity"])
        if header_value(self._headers, "upgrade").lower() == "websocket":
            headers += [["Connection", "Upgrade"], ["Upgrade", "websocket"]]
        target = self._url.removeprefix(f"{url.scheme}://{url.netloc}")
        if url.scheme == "http" and proxy:
            target, headers = self._url, headers + http_connection.proxy_authorization(proxy)
        return h11.Request(method=self._method, target=target, headers=encoded(headers))

    async def _serve(self, answer: ServedOutcome) -> None:
        """Send the agent a recorded response, with each chunk in its turn."""
        outcome = answer.outcome
        if outcome.times:
            head: HttpResponseHead = await playback.async_head(answer)
            headers, chunks = served_body(outcome, self._method)
            if not self._has_no_body(head):  # placeholders and compression have changed its length
                headers = end_to_end(headers, *_FRAMING_HEADERS)
                if (
                    outcome.end == End.COMPLETE
                    and not outcome.error
                    and header_value(head["headers"], "content-length")
                ):
                    headers.append(["Content-Length", str(sum(map(len, chunks)))])
            head = head.copy()
            head["headers"] = headers
            self._record_head(head)
            self._send_head(head)
            for position, chunk in enumerate(chunks, 1):
                await answer.async_wait_for_turn(position)
                self._agent.send(h11.Data(chunk))
                self.exchange.received(chunk)
                await self._agent.writer.drain()
        if outcome.end != End.COMPLETE:  # the agent hung up in the recording, so wait for it to do so again
            await answer.async_stall()
        await answer.async_wait_for_turn(END)
        if outcome.error:
            self._fail(answer.decoder.decode(outcome.error))
        else:
            self.exchange.finish()
            self._agent.send(h11.EndOfMessage())

    def _record_head(self, head: HttpResponseHead) -> None:
        self._has_head = True
        self.exchange.opened(head["status"], head["reason"], head["version"], head["headers"])

    def _has_no_body(self, head: HttpResponseHead) -> bool:
        return self._method == "HEAD" or head["status"] in (204, 304)

    def _send_head(self, head: HttpResponseHead) -> None:
        self._agent.send(self._response(head))

    def _response(self, head: HttpResponseHead) -> h11.Response:
        headers = [
            [name, self._rewrite_location(value, head["status"]) if name.lower() == "location" else value]
            for name, value in end_to_end(head["headers"])
        ]
        reason = head["reason"].encode("latin-1", "replace")
        return h11.Response(status_code=head["status"], reason=reason, headers=encoded(headers))

    def _rewrite_location(self, location: str, status: int) -> str:
        """Return the `Location` to give the agent.

        The proxy follows no redirect, but the agent may. One that stays under a base URL is pointed back at
        the proxy.
        """
        if self._destination.is_forwarded:
            return location
        with suppress(ValueError):
            if local := self._routes.proxied_url(self._url, location):
                return local
            location = urljoin(self._url, location)
            if self._session and 300 <= status < 400:
                self._session.gap(
                    f"A call was redirected to {urlsplit(location).hostname}, outside the base URLs. If the "
                    "agent follows by anything but plain HTTP through the proxy, a replay stops there."
                )
        return location
