"""One HTTP/1.1 connection, to the agent or to a provider."""

import asyncio
import base64
import socket
import ssl
import struct
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any, TypedDict
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import h11

from ...config.limits import PROXY_HEAD_BYTES

Headers = list[list[str]]


class HttpResponseHead(TypedDict):
    """The status line and headers of a response, as a recording stores them."""

    status: int
    reason: str
    version: str
    headers: Headers


_READ_BYTES = 256 * 1024
_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "trailer", "upgrade"}
)


class TunnelRefused(ConnectionError):
    """The user's own proxy has answered a CONNECT with an error."""

    def __init__(self, proxy: SplitResult, status: int) -> None:
        super().__init__(f"the proxy at {proxy.hostname} answered {status}")
        self.status = status


class ProxyConnection:
    """An asyncio stream with its h11 parser. `role` is `h11.SERVER` or `h11.CLIENT`."""

    def __init__(self, role: Any, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.http = h11.Connection(role, PROXY_HEAD_BYTES)
        self.reader, self.writer = reader, writer

    async def receive(self) -> bool:
        """Read more data into the parser. Return False once the other end has hung up."""
        data = await self.reader.read(_READ_BYTES)
        self.http.receive_data(data)
        return bool(data)

    async def next_event(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            await self.receive()
        return event

    def send(self, *events: Any) -> None:
        self.writer.write(b"".join(self.http.send(event) or b"" for event in events))

    def reset(self) -> None:
        """End the connection with a TCP reset, which the other end sees as a network error."""
        with suppress(OSError):
            no_linger = struct.pack("ii", 1, 0)
            self.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
        self.writer.transport.abort()

    def start_next(self) -> bool:
        """Prepare for another request, and return False if the connection cannot carry one."""
        if reusable := self.http.our_state is h11.DONE and self.http.their_state is h11.DONE:
            self.http.start_next_cycle()
        return reusable

    async def pipe_to(self, other: "ProxyConnection") -> None:
        """Copy raw bytes to `other` until this end closes. This is for after a switch of protocol."""
        other.writer.write(self.http.trailing_data[0])
        while data := await self.reader.read(_READ_BYTES):
            other.writer.write(data)
            await other.writer.drain()


def headers_of(message: Any) -> Headers:
    """Return the headers of an h11 request or response, with their names in the original case."""
    return [[name.decode("latin-1"), value.decode("latin-1")] for name, value in message.headers.raw_items()]


def encoded(headers: Iterable[list[str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1", "replace")) for name, value in headers]


def header_value(headers: Headers, wanted: str) -> str:
    """Return the values of a header, joined by commas. `wanted` must be in lower case."""
    return ", ".join(value for name, value in headers if name.lower() == wanted)


def end_to_end(headers: Headers, *dropped: str) -> Headers:
    """Return the headers to pass on: all but the hop-by-hop ones, and those named in `dropped`."""
    left_out = {
        *_HOP_BY_HOP,
        *dropped,
        *header_value(headers, "connection").lower().replace(",", " ").split(),
    }
    return [pair for pair in headers if pair[0].lower() not in left_out]


@cache
def tls_context() -> ssl.SSLContext:
    """Return a context that trusts the system's authorities or SSL_CERT_FILE, or failing those, certifi's."""
    context, paths = ssl.create_default_context(), ssl.get_default_verify_paths()
    if not (paths.cafile or paths.capath):
        import certifi

        context.load_verify_locations(certifi.where())
    return context


@cache
def forward_proxy(scheme: str, host: str) -> SplitResult | None:
    """Return the proxy that HTTPS_PROXY or HTTP_PROXY sets for a model's host, if any."""
    address = getproxies().get(scheme)
    if (
        not address
        or proxy_bypass(host)
        or urlsplit(f"//{host}").hostname in ("127.0.0.1", "localhost", "::1")
    ):
        return None
    return urlsplit(address if "://" in address else f"http://{address}")


def proxy_authorization(proxy: SplitResult) -> Headers:
    """Return the header for the user name and password in a proxy's URL, if it has them."""
    pair = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
    return [["Proxy-Authorization", f"Basic {base64.b64encode(pair).decode()}"]] if proxy.username else []


async def connect(url: SplitResult, proxy: SplitResult | None, *, raw: bool = False) -> ProxyConnection:
    """Open a connection for requests to `url`, through the user's forward proxy if there is one.

    A `raw` connection to an https URL is for the agent's own TLS.
    """
    first_hop = proxy or url
    if first_hop.scheme not in ("http", "https"):
        raise ConnectionError(f"a {first_hop.scheme} proxy is not supported")
    secure = first_hop.scheme == "https"
    streams = await asyncio.open_connection(
        first_hop.hostname,
        first_hop.port or (443 if secure else 80),
        ssl=tls_context() if secure and (proxy or not raw) else None,
    )
    if proxy and url.scheme == "https":
        tunnel = ProxyConnection(h11.CLIENT, *streams)
        target = url.netloc if url.port else f"{url.netloc}:443"
        headers = encoded([["Host", target], *proxy_authorization(proxy)])
        tunnel.send(h11.Request(method="CONNECT", target=target, headers=headers), h11.EndOfMessage())
        if (status := (await tunnel.next_event()).status_code) != 200:
            raise TunnelRefused(proxy, status)
        if raw:
            return tunnel
        await tunnel.writer.start_tls(tls_context(), server_hostname=url.hostname)
    return ProxyConnection(h11.CLIENT, *streams)
