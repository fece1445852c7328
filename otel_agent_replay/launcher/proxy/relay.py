"""One request of the agent's: forwarded and written down, or answered from the recording."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, urljoin, urlsplit

import h11

from ... import providers
from ...hooks import playback
from ...hooks.http import codings, telemetry
from ...hooks.http.exchange import Exchange, served_body
from ...hooks.http.model_call import ModelCall, attributes_of, describe
from ...hooks.session import END, Scope, ServedOutcome, Session
from ...model.effect import Effect
from . import http_connection
from .http_connection import Headers, ProxyConnection, encoded, header, passed_on
from .routes import Routes

_FRAMING = ("content-length", "transfer-encoding")


class _Unhooked(ModelCall):
    """The functions behind its tools are in another process, so none is looked for."""

    def __init__(self, session: Session, protocol: providers.WireProtocol, effect: Effect) -> None:
        self._protocol, self._offered = protocol, {}
        describe(protocol, effect)

    def read(self, body: bytes, content_type: str, span_id: str) -> dict[str, Any]:
        return attributes_of(self._protocol.reply(body, content_type))


class Relay:
    def __init__(
        self,
        session: Session,
        routes: Routes,
        agent: ProxyConnection,
        method: str,
        url: str,
        headers: Headers,
        body: bytes,
    ) -> None:
        self._session, self._routes, self._agent = session, routes, agent
        self._method, self._url, self._headers, self._body = method, url, headers, body
        self._has_head = False
        pairs = [(name, value) for name, value in passed_on(headers, "expect")]
        self.exchange = Exchange(Scope(session), method, url, pairs, model_call=_Unhooked)

    async def run(self, provider: Callable[[SplitResult], Awaitable[ProxyConnection]]) -> None:
        """Cancel it when the agent hangs up. If the provider fails, the response is left without its end."""
        exchange = self.exchange
        try:
            exchange.sent(self._body)
            if self._session.live:
                try:
                    connection = await provider(urlsplit(self._url))
                    connection.send(self._request(), h11.Data(self._body), h11.EndOfMessage())
                finally:
                    exchange.begin()  # while the model thinks
                await self._forward(connection)
            elif exchange.is_telemetry:
                self._send_head(telemetry.ACCEPTED | {"headers": []})
                self._agent.send(h11.EndOfMessage())
            elif answer := await self._match():
                await self._serve(answer)
        except asyncio.CancelledError:
            self._hung_up()
            raise
        except (OSError, h11.RemoteProtocolError) as error:
            if self._agent.writer.is_closing():
                self._hung_up()
                return
            host = urlsplit(self._url).netloc
            why = str(error) if isinstance(error, OSError) else "its answer was cut short, or was not HTTP"
            failure = ConnectionError(f"The call to {host} failed: {why or type(error).__name__}")
            exchange.finish(failure)
            with suppress(OSError):
                print(f"agent-replay: {failure}", file=sys.stderr)

    async def _match(self) -> ServedOutcome | None:
        """On a thread, since it may wait for a live model. A request counts even if the agent hangs up."""
        matching = asyncio.get_running_loop().run_in_executor(None, self.exchange.begin)
        try:
            return (await asyncio.shield(matching)).answer
        finally:
            await matching

    def _hung_up(self) -> None:
        self.exchange.finish(end="closed" if self._has_head else "unfinished")

    async def _forward(self, provider: ProxyConnection) -> None:
        while (response := await provider.event()).status_code < 200 and response.status_code != 101:
            pass
        head = {
            "status": response.status_code,
            "reason": response.reason.decode("latin-1"),
            "version": f"HTTP/{response.http_version.decode()}",
            "headers": http_connection.headers_of(response),
        }
        if response.status_code == 101:
            self._opened(head)
            self.exchange.finish()
            self._agent.send(response)
            return
        # The agent must not hold a whole answer before the recording does, so its last piece waits.
        left = 0 if self._has_no_body(head) else int(header(head["headers"], "content-length") or -1)
        held: list[h11.Event] = [self._head(head)]
        if left:
            self._agent.send(held.pop())
        self._opened(head)
        while isinstance(event := await provider.event(), h11.Data):
            left -= len(event.data)
            if left or header(head["headers"], "transfer-encoding"):
                self._agent.send(event)
            else:
                held.append(event)
            self.exchange.received(bytes(event.data))
            await self._agent.writer.drain()
        self.exchange.finish()
        self._agent.send(*held, h11.EndOfMessage())

    def _request(self) -> h11.Request:
        url = urlsplit(self._url)
        headers = [
            ["Host", url.netloc],
            *passed_on(self._headers, "host", "expect", "accept-encoding", *_FRAMING),
        ]
        if any(header(self._headers, name) for name in _FRAMING):
            headers.append(["Content-Length", str(len(self._body))])
        if accepted := header(self._headers, "accept-encoding"):  # only what redaction can see into
            readable = [
                each for each in accepted.split(",") if codings.decoder(each.partition(";")[0].strip())
            ]
            headers.append(["Accept-Encoding", ",".join(readable).strip() or "identity"])
        if header(self._headers, "upgrade").lower() == "websocket":
            headers += [["Connection", "Upgrade"], ["Upgrade", "websocket"]]
        target = self._url.removeprefix(f"{url.scheme}://{url.netloc}")
        if url.scheme == "http" and (through := http_connection.gateway(url.scheme, url.netloc)):
            target, headers = self._url, headers + http_connection.credentials(through)
        return h11.Request(method=self._method, target=target, headers=encoded(headers))

    async def _serve(self, answer: ServedOutcome) -> None:
        outcome = answer.outcome
        if outcome.times:
            head = await playback.async_head(answer)
            headers, chunks = served_body(outcome, self._method)
            if not self._has_no_body(head):  # placeholders and compression have changed its length
                headers = passed_on(headers, *_FRAMING)
                if outcome.end == "complete" and not outcome.error and header(head["headers"], _FRAMING[0]):
                    headers.append(["Content-Length", str(sum(map(len, chunks)))])
            self._opened(head | {"headers": headers})
            self._send_head(head | {"headers": headers})
            for position, chunk in enumerate(chunks, 1):
                await answer.async_turn(position)
                self._agent.send(h11.Data(chunk))
                self.exchange.received(chunk)
                await self._agent.writer.drain()
        if outcome.end != "complete":  # the agent hung up, and has to again
            await answer.async_stall()
        await answer.async_turn(END)
        if outcome.error:
            self.exchange.finish(answer.decoder.decode(outcome.error))
        else:
            self.exchange.finish()
            self._agent.send(h11.EndOfMessage())

    def _opened(self, head: dict[str, Any]) -> None:
        self._has_head = True
        self.exchange.opened(head["status"], head["reason"], head["version"], head["headers"])

    def _has_no_body(self, head: dict[str, Any]) -> bool:
        return self._method == "HEAD" or head["status"] in (204, 304)

    def _send_head(self, head: dict[str, Any]) -> None:
        self._agent.send(self._head(head))

    def _head(self, head: dict[str, Any]) -> h11.Response:
        headers = [
            [name, self._redirect(value, head["status"]) if name.lower() == "location" else value]
            for name, value in passed_on(head["headers"])
        ]
        reason = head["reason"].encode("latin-1", "replace")
        return h11.Response(status_code=head["status"], reason=reason, headers=encoded(headers))

    def _redirect(self, location: str, status: int) -> str:
        """The proxy follows none. The agent may, and comes back here if that is where it leads."""
        with suppress(ValueError):
            if local := self._routes.local(self._url, location):
                return local
            location = urljoin(self._url, location)
            if 300 <= status < 400:
                self._session.gap(
                    f"A call was redirected to {urlsplit(location).hostname}, past the proxy. If the agent "
                    "follows, that call is not recorded, and a replay makes it for real."
                )
        return location
