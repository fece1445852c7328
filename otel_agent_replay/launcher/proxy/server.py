"""The proxy's HTTP server. It runs on a thread of its own, since the main one waits for signals."""

import asyncio
import json
import signal
import socket
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from http.client import responses
from typing import Any, cast
from urllib.parse import SplitResult, urlsplit

import h11

from ...hooks.containment import contained
from ...hooks.session import Session
from . import forward_proxy, http_connection, listeners, peers
from .forward_proxy import ForwardProxy
from .http_connection import ProxyConnection, TunnelRefused, header_value
from .listeners import Owner
from .relay import Destination, Relay
from .routes import Routes
from .tunnels import Tunnel

LOCAL_PORT = "agent_replay.proxy.local_port"
"""A note's attribute: a loopback port that was closed, or on which the command itself listened."""

_DETACH_SECONDS = 2
_TUNNEL_ADVICE = "The proxy cannot record HTTPS, except to a model's address that it is given in a variable."
_NO_PASSWORD_MESSAGE = "The proxy needs the user name and password that `http_proxy` holds."
_UNKNOWN_PATH_MESSAGE = "The proxy serves only what lies under the base URLs that it gave the agent."
_OTHER_USER_MESSAGE = "The proxy serves only the user who started it."
_SIGNED_CALL_MESSAGE = "A signed call to AWS cannot pass through the proxy. Send a Bedrock API key instead."


class ProxyServer:
    """Serves a loopback socket, and hands each request to a `Relay`. With no session, it records nothing."""

    block: Callable[[str, str], None]  # ends a replay, given what the agent tried to do and some advice

    def __init__(
        self, session: Session | None, listening: socket.socket, routes: Routes, forwarding: ForwardProxy
    ) -> None:
        self.session, self.socket, self.routes, self.forwarding = session, listening, routes, forwarding
        self.is_live = session is None or session.is_live
        self.call_count = 0  # of requests other than telemetry
        self.other_ports: set[int] = set()  # the loopback ports of servers that are not the command's
        self.local_ports: set[int] = set()  # in a replay, those that the recording notes as `LOCAL_PORT`
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._connections: dict[asyncio.Task[None], _AgentConnection] = {}
        self.is_draining = False

    def start(self) -> None:
        listening = asyncio.start_server(self._accept, sock=self.socket, backlog=1024)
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

    def detach_tunnels(self) -> list[socket.socket]:
        """Take no new request, and return each tunnel's two sockets, for another process to go on with."""
        return asyncio.run_coroutine_threadsafe(self._detach_tunnels(), self.loop).result()

    async def _detach_tunnels(self) -> list[socket.socket]:
        self.is_draining = True
        self._listener.close()
        sockets: list[socket.socket] = []

        async def detach(task: asyncio.Task[None], tunnel: Tunnel) -> None:
            with suppress(TimeoutError):  # an end has stopped reading, so the tunnel stays here
                sockets.extend(await asyncio.wait_for(tunnel.detach(), _DETACH_SECONDS))
                task.cancel()
                return
            for end in tunnel:
                cast(asyncio.Transport, end.writer.transport).resume_reading()

        tunnels = {task: each.tunnel for task, each in self._connections.items() if each.tunnel}
        await asyncio.gather(*(detach(task, each) for task, each in tunnels.items() if each.is_movable))
        return sockets

    def open_requests(self) -> int:
        """Return how many requests and tunnels are being served."""
        return sum(each.is_busy for each in list(self._connections.values()))

    def gap(self, sentence: str) -> None:
        if self.session:
            self.session.gap(sentence)

    def fault(self, doing: str, error: Exception) -> None:
        if self.session:
            self.session.fault(doing, error)

    async def _stop(self) -> None:
        self._listener.close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = _AgentConnection(self, ProxyConnection(h11.SERVER, reader, writer))
        self._connections[task := asyncio.create_task(connection.serve())] = connection
        task.add_done_callback(self._connections.pop)


class _AgentConnection:
    """One connection from the agent, with its own connections to providers, which last as long."""

    def __init__(self, server: ProxyServer, agent: ProxyConnection) -> None:
        self._server, self._agent = server, agent
        self._providers: dict[tuple[str, str], ProxyConnection] = {}  # by host and scheme
        self._last_provider: ProxyConnection | None = None
        self._is_own_user: bool | None = None  # None until that is known
        self.is_busy = False
        self.tunnel: Tunnel | None = None

    async def serve(self) -> None:
        """Handle requests one after another, until the connection can carry no more."""
        writer = self._agent.writer
        try:
            with contained(self._server, "passing a call on"), suppress(OSError):
                writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._ends = writer.get_extra_info("peername"), writer.get_extra_info("sockname")
                if (is_foreign := not self._ends[0] or peers.is_another_user(*self._ends)) is not None:
                    self._is_own_user = not is_foreign
                try:
                    while isinstance(request := await self._agent.next_event(), h11.Request):
                        self.is_busy = True
                        await self._handle(request)
                        self.is_busy = False
                        if self._server.is_draining or not self._agent.start_next():
                            break
                except h11.RemoteProtocolError as error:
                    self._refuse(error.error_status_hint, "The proxy could not read this as HTTP/1.1.")
        finally:
            for each in self._agent, *self._providers.values():
                each.writer.close()

    async def _admits(self, authorization: str) -> bool:
        """True if the connection is from the proxy's own user.

        Where the kernel does not say, the password shows it: `ps` shows others a URL, but no variable.
        """
        if self._is_own_user is None:
            self._is_own_user = self._server.forwarding.admits(authorization) or await asyncio.to_thread(
                peers.is_held_by_own_process, *self._ends
            )
        return self._is_own_user

    async def _handle(self, request: h11.Request) -> None:
        server, headers = self._server, http_connection.headers_of(request)
        target, is_tunnel = request.target.decode("latin-1"), request.method == b"CONNECT"
        if not await self._admits(header_value(headers, "proxy-authorization")):
            return self._refuse(403, _OTHER_USER_MESSAGE)
        if not is_tunnel and (model_url := server.routes.upstream(target)):
            if header_value(headers, "authorization").startswith("AWS4"):
                server.gap(_SIGNED_CALL_MESSAGE)
                return self._refuse(400, _SIGNED_CALL_MESSAGE)
            proxy = http_connection.forward_proxy(*urlsplit(model_url)[:2])
            return await self._relay(request, Destination(model_url, proxy, False), server.session)
        url = forward_proxy.web_address(f"https://{target}" if is_tunnel else target)
        if url is None or (server.routes.is_own(url) and not is_tunnel):
            return self._refuse(403, _UNKNOWN_PATH_MESSAGE)
        if not server.forwarding.admits(header_value(headers, "proxy-authorization")):
            return self._refuse(407, _NO_PASSWORD_MESSAGE)
        proxy = (
            server.forwarding.next_proxy(url) if server.is_live and not server.routes.is_own(url) else None
        )
        owner = await self._owner(url) if forward_proxy.is_loopback(url) and not proxy else Owner.OTHER
        if is_tunnel:
            return await self._tunnel(url, proxy, owner)
        if owner == Owner.NOBODY:
            return self._agent.reset()  # the nearest thing to a refused connection
        path = target.partition(url.netloc)[2].removeprefix("/")
        destination = Destination(f"{url.scheme}://{url.netloc.rpartition('@')[2]}/{path}", proxy, True)
        return await self._relay(request, destination, server.session if owner == Owner.OTHER else None)

    async def _owner(self, url: SplitResult) -> Owner:
        """Say who answers at a loopback address, or did so in the recording.

        Requests to the command's own servers are no steps, since a replay starts those again. Nor are
        those to a closed port: how often a script polls for its server differs each time.
        """
        server, port = self._server, forward_proxy.port_of(url)
        if port in server.other_ports:
            return Owner.OTHER
        owner = listeners.owner(port)
        if not server.is_live and owner != Owner.COMMAND:
            return Owner.NOBODY if port in server.local_ports else Owner.OTHER
        if owner == Owner.NOBODY:  # a firewall rule can still lead somewhere, as to a container
            with suppress(OSError):
                (await http_connection.connect(url, None, raw=True)).writer.close()
                owner = Owner.COMMAND if listeners.owner(port) == Owner.COMMAND else Owner.OTHER
        if owner == Owner.OTHER:
            server.other_ports.add(port)
        elif server.session and server.is_live and not server.routes.is_own(url):
            server.session.note({LOCAL_PORT: port})
        return owner

    async def _relay(self, request: h11.Request, destination: Destination, session: Session | None) -> None:
        server, agent, headers = self._server, self._agent, http_connection.headers_of(request)
        if agent.http.they_are_waiting_for_100_continue:
            agent.send(h11.InformationalResponse(status_code=100, reason="Continue", headers=[]))
        relay = Relay(session, server.routes, agent, request.method.decode(), destination, headers)
        if session and not relay.exchange.is_telemetry:
            server.call_count += 1

        async def wait_for_hang_up() -> None:
            await relay.was_read.wait()
            with suppress(OSError):
                while await agent.receive():  # a pipelined request waits in the parser
                    pass
            if destination.is_forwarded and server.is_live:  # an agent need not wait for the response
                await relay.was_sent.wait()

        await _race(relay.run(self._provider_connection), wait_for_hang_up())
        if agent.http.our_state is h11.SWITCHED_PROTOCOL and self._last_provider:
            await self._copy_both_ways(self._last_provider)

    async def _copy_both_ways(self, other: ProxyConnection) -> None:
        self.tunnel = Tunnel(self._agent, other)
        await _race(self._agent.pipe_to(other), other.pipe_to(self._agent))

    async def _tunnel(self, url: SplitResult, proxy: SplitResult | None, owner: Owner) -> None:
        """Answer a CONNECT, and copy bytes both ways. A replay does so only for the command's own servers."""
        server, agent = self._server, self._agent
        await agent.next_event()  # the end of the request
        if not server.is_live and owner != Owner.COMMAND:
            if owner == Owner.OTHER:
                await asyncio.to_thread(server.block, f"connect to {url.netloc}", _TUNNEL_ADVICE)
            return agent.reset()
        if owner == Owner.OTHER:
            server.gap(
                f"A connection to {url.netloc} was only tunnelled, as HTTPS is, and is not recorded. "
                "A replay stops there."
            )
        try:
            other = self._providers[url.netloc, "tunnel"] = await http_connection.connect(
                url, proxy, raw=True
            )
        except TunnelRefused as error:
            return self._refuse(error.status, f"The connection to {url.netloc} failed: {error}")
        except (OSError, h11.RemoteProtocolError):
            return agent.reset()  # a 502 would be an answer, where the agent would have had none
        agent.send(h11.Response(status_code=200, reason="Connection established", headers=[]))
        return await self._copy_both_ways(other)

    async def _provider_connection(self, destination: Destination) -> ProxyConnection:
        """Return a connection to a request's host, reusing the previous one if it is still open."""
        url = urlsplit(destination.url)
        connection = self._providers.get(key := (url.netloc, url.scheme))
        if (
            not (connection and connection.start_next())
            or connection.reader.at_eof()
            or connection.writer.is_closing()
        ):
            if connection:
                connection.writer.close()
            connection = self._providers[key] = await http_connection.connect(url, destination.proxy)
        self._last_provider = connection
        return connection

    def _refuse(self, status: int, message: str) -> None:
        """Send an error response, in the JSON shape whose message the providers' SDKs show."""
        body = json.dumps({"error": {"message": f"agent-replay: {message}"}}).encode()
        headers = [
            ("Content-Type", "application/json"),
            ("Content-Length", str(len(body))),
            ("Connection", "close"),
            *([("Proxy-Authenticate", 'Basic realm="agent-replay"')] if status == 407 else []),
        ]
        with suppress(h11.LocalProtocolError):  # a response has begun, or may have no body
            self._agent.send(
                h11.Response(status_code=status, reason=responses.get(status, ""), headers=headers)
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
