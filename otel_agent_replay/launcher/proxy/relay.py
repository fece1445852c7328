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
        body: bytes,
    ) -> None:
        self._session, self._routes, self._agent = session, routes, agent
        self._method, self._url, self._headers, self._body = method, destination.url, headers, body
        self._destination = destination
        self._has_head = False
        self.was_sent = asyncio.Event()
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
            exchange.sent(self._body)
            if not self._session or self._session.is_live:
                try:
                    connection = await connect(self._destination)
                    connection.send(self._upstream_request(), h11.Data(self._body), h11.EndOfMessage())
                    self.was_sent.set()
                finally:
                    exchange.begin()  # after sending, so that recording overlaps with the model's work
                await self._forward(connection)
            elif exchange.is_telemetry:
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
            failure = ConnectionError(f"The call to {host} failed: {cause or type(error).__name__}")
            exchange.finish(failure)
            if not self._destination.is_forwarded:
                with suppress(OSError):
                    print(f"agent-replay: {failure}", file=sys.stderr)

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

    def _upstream_request(self) -> h11.Request:
        url, (_, proxy, is_forwarded) = urlsplit(self._url), self._destination
        headers = [
            ["Host", (is_forwarded and header_value(self._headers, "host")) or url.netloc],
            *end_to_end(self._headers, "host", "expect", "accept-encoding", *_FRAMING_HEADERS),
        ]
        if any(header_value(self._headers, name) for name in _FRAMING_HEADERS):
            headers.append(["Content-Length", str(len(self._body))])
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
            self.exchange.finish(answer.decoder.decode(outcome.error))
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
