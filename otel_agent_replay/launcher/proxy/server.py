"""The proxy's HTTP server. It runs on a thread of its own, since the main one waits for signals."""

import asyncio
import json
import signal
import socket
import threading
from collections.abc import Coroutine
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import SplitResult

import h11

from ...hooks.containment import contained
from ...hooks.session import Session
from . import http_connection, peers
from .http_connection import ProxyConnection, header_value
from .relay import Relay
from .routes import Routes

_UNKNOWN_PATH_MESSAGE = "The proxy serves only what lies under the base URLs that it gave the agent."
_OTHER_USER_MESSAGE = "The proxy serves only the user who started it."
_SIGNED_CALL_MESSAGE = "A signed call to AWS cannot pass through the proxy. Send a Bedrock API key instead."


class ProxyServer:
    """Listens on a free loopback port, and hands each request to a `Relay`."""

    def __init__(self, session: Session, addresses: dict[str, str]) -> None:
        self.session = session
        self.call_count = 0  # of requests other than telemetry
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.routes = Routes(addresses, self._socket.getsockname()[1])
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._connection_tasks: set[asyncio.Task[None]] = set()

    def start(self) -> None:
        listening = asyncio.start_server(self._accept, sock=self._socket, backlog=1024)
        self._listener = self.loop.run_until_complete(listening)
        # The thread inherits this mask, which leaves every signal to the main thread.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        self._thread.start()
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    def stop(self) -> None:
        """Stop the server. A request that is still open ends as if the agent had hung up."""
        asyncio.run_coroutine_threadsafe(self._stop(), self.loop).result()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    async def _stop(self) -> None:
        self._listener.close()
        for task in self._connection_tasks:
            task.cancel()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(
            _AgentConnection(self, ProxyConnection(h11.SERVER, reader, writer)).serve()
        )
        self._connection_tasks.add(task)
        task.add_done_callback(self._connection_tasks.discard)


class _AgentConnection:
    """One connection from the agent, with its own connections to providers, which last as long."""

    def __init__(self, server: ProxyServer, agent: ProxyConnection) -> None:
        self._server, self._agent = server, agent
        self._providers: dict[tuple[str, str], ProxyConnection] = {}  # by scheme and host
        self._last_provider: ProxyConnection | None = None

    async def serve(self) -> None:
        """Handle requests one after another, until the connection can carry no more."""
        writer = self._agent.writer
        try:
            with contained(self._server.session, "passing a call on"), suppress(OSError):
                writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                peer = writer.get_extra_info("peername")
                is_another_user = not peer or peers.is_another_user(peer, writer.get_extra_info("sockname"))
                try:
                    while isinstance(request := await self._agent.next_event(), h11.Request):
                        await self._handle(request, is_another_user=is_another_user)
                        if not self._agent.start_next():
                            break
                except h11.RemoteProtocolError as error:
                    self._refuse(error.error_status_hint, "The proxy could not read this as HTTP/1.1.")
        finally:
            for each in self._agent, *self._providers.values():
                each.writer.close()

    async def _handle(self, request: h11.Request, *, is_another_user: bool) -> None:
        server, agent, headers = self._server, self._agent, http_connection.headers_of(request)
        url = server.routes.upstream(request.target.decode("latin-1"))
        if is_another_user or url is None or request.method == b"CONNECT":
            return self._refuse(403, _OTHER_USER_MESSAGE if is_another_user else _UNKNOWN_PATH_MESSAGE)
        if header_value(headers, "authorization").startswith("AWS4"):
            server.session.gap(_SIGNED_CALL_MESSAGE)
            return self._refuse(400, _SIGNED_CALL_MESSAGE)
        if agent.http.they_are_waiting_for_100_continue:
            agent.send(h11.InformationalResponse(status_code=100, reason="Continue", headers=[]))
        body = []
        while isinstance(event := await agent.next_event(), h11.Data):
            body.append(event.data)
        relay = Relay(
            server.session, server.routes, agent, request.method.decode(), url, headers, b"".join(body)
        )
        if not relay.exchange.is_telemetry:
            server.call_count += 1
        await _race(relay.run(self._provider_connection), self._wait_for_hang_up())
        if agent.http.our_state is h11.SWITCHED_PROTOCOL and self._last_provider:
            await _race(agent.pipe_to(self._last_provider), self._last_provider.pipe_to(agent))
        return None

    async def _wait_for_hang_up(self) -> None:
        with suppress(OSError):
            while await self._agent.receive():  # a pipelined request waits in the parser
                pass

    async def _provider_connection(self, url: SplitResult) -> ProxyConnection:
        """Return a connection to the URL's host, reusing the previous one if it is still open."""
        connection = self._providers.get((url.scheme, url.netloc))
        if (
            not (connection and connection.start_next())
            or connection.reader.at_eof()
            or connection.writer.is_closing()
        ):
            if connection:
                connection.writer.close()
            connection = self._providers[url.scheme, url.netloc] = await http_connection.connect(url)
        self._last_provider = connection
        return connection

    def _refuse(self, status: int, message: str) -> None:
        """Send an error response, in the JSON shape whose message the providers' SDKs show."""
        body = json.dumps({"error": {"message": f"agent-replay: {message}"}}).encode()
        headers = [
            ("Content-Type", "application/json"),
            ("Content-Length", str(len(body))),
            ("Connection", "close"),
        ]
        with suppress(h11.LocalProtocolError):  # a response has begun, or may have no body
            self._agent.send(
                h11.Response(status_code=status, reason=HTTPStatus(status).phrase, headers=headers)
            )
            self._agent.send(h11.Data(body), h11.EndOfMessage())


async def _race(*coroutines: Coroutine[Any, Any, None]) -> None:
    """Run the coroutines until one ends, cancel the others, and raise any error of theirs."""
    tasks = list(map(asyncio.create_task, coroutines))
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in tasks:
        if not task.cancelled():
            task.result()
