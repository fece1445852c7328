"""The loopback endpoint. It runs on a thread of its own, since the main one waits for signals."""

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

from ...hooks.session import Session, contained
from . import http_connection, peers
from .http_connection import ProxyConnection, header
from .relay import Relay
from .routes import Routes

_UNKNOWN = "The proxy serves only what lies under the base URLs that it gave the agent."
_STRANGER = "The proxy serves only the user who started it."
_SIGNED = "A signed call to AWS cannot pass through the proxy. Send a Bedrock API key instead."


class ProxyServer:
    def __init__(self, session: Session, addresses: dict[str, str]) -> None:
        self.session, self.calls = session, 0
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.routes = Routes(addresses, self._socket.getsockname()[1])
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._conversations: set[asyncio.Task[None]] = set()

    def start(self) -> None:
        listening = asyncio.start_server(self._accept, sock=self._socket, backlog=1024)
        self._listener = self.loop.run_until_complete(listening)
        before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        self._thread.start()
        signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def stop(self) -> None:
        """What is still open ends as if the agent had hung up."""
        asyncio.run_coroutine_threadsafe(self._stop(), self.loop).result()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    async def _stop(self) -> None:
        self._listener.close()
        for task in self._conversations:
            task.cancel()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(_Conversation(self, ProxyConnection(h11.SERVER, reader, writer)).hold())
        self._conversations.add(task)
        task.add_done_callback(self._conversations.discard)


class _Conversation:
    """One connection of the agent's. It has connections of its own to providers, which last as long."""

    def __init__(self, server: ProxyServer, agent: ProxyConnection) -> None:
        self._server, self._agent = server, agent
        self._providers: dict[tuple[str, str], ProxyConnection] = {}
        self._latest: ProxyConnection | None = None

    async def hold(self) -> None:
        writer = self._agent.writer
        try:
            with contained(self._server.session, "passing a call on"), suppress(OSError):
                writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                peer = writer.get_extra_info("peername")
                is_stranger = not peer or peers.is_stranger(peer, writer.get_extra_info("sockname"))
                try:
                    while isinstance(request := await self._agent.event(), h11.Request):
                        await self._take(request, is_stranger)
                        if not self._agent.start_next():
                            break
                except h11.RemoteProtocolError as error:
                    self._refuse(error.error_status_hint, "The proxy could not read this as HTTP/1.1.")
        finally:
            for each in self._agent, *self._providers.values():
                each.writer.close()

    async def _take(self, request: h11.Request, is_stranger: bool) -> None:
        server, agent, headers = self._server, self._agent, http_connection.headers_of(request)
        url = server.routes.upstream(request.target.decode("latin-1"))
        if is_stranger or url is None or request.method == b"CONNECT":
            return self._refuse(403, _STRANGER if is_stranger else _UNKNOWN)
        if header(headers, "authorization").startswith("AWS4"):
            server.session.gap(_SIGNED)
            return self._refuse(400, _SIGNED)
        if agent.http.they_are_waiting_for_100_continue:
            agent.send(h11.InformationalResponse(status_code=100, reason="Continue", headers=[]))
        body = []
        while isinstance(event := await agent.event(), h11.Data):
            body.append(event.data)
        relay = Relay(
            server.session, server.routes, agent, request.method.decode(), url, headers, b"".join(body)
        )
        server.calls += not relay.exchange.is_telemetry
        await _first_of(relay.run(self._provider), self._hang_up())
        if agent.http.our_state is h11.SWITCHED_PROTOCOL and self._latest:
            await _first_of(agent.pour_into(self._latest), self._latest.pour_into(agent))
        return None

    async def _hang_up(self) -> None:
        with suppress(OSError):
            while await self._agent.fill():  # what it sends early waits in the parser
                pass

    async def _provider(self, url: SplitResult) -> ProxyConnection:
        kept = self._providers.get((url.scheme, url.netloc))
        if not (kept and kept.start_next()) or kept.reader.at_eof() or kept.writer.is_closing():
            if kept:
                kept.writer.close()
            kept = self._providers[url.scheme, url.netloc] = await http_connection.connect(url)
        self._latest = kept
        return kept

    def _refuse(self, status: int, message: str) -> None:
        """In the shape that the providers' SDKs show."""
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


async def _first_of(*work: Coroutine[Any, Any, None]) -> None:
    """Runs them until one ends, and cancels the others."""
    tasks = list(map(asyncio.create_task, work))
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in tasks:
        if not task.cancelled():
            task.result()
