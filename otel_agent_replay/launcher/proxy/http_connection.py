"""One HTTP/1.1 connection, to the agent or to a provider."""

import asyncio
import base64
import ssl
from collections.abc import Iterable
from functools import cache
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import h11

from ...config.limits import PROXY_HEAD_BYTES

Headers = list[list[str]]

_READ = 256 * 1024
_OF_ONE_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "trailer", "upgrade"}
)


class ProxyConnection:
    def __init__(self, role: Any, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.http = h11.Connection(role, PROXY_HEAD_BYTES)
        self.reader, self.writer = reader, writer

    async def fill(self) -> bool:
        """Gives False once the other end has hung up."""
        data = await self.reader.read(_READ)
        self.http.receive_data(data)
        return bool(data)

    async def event(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            await self.fill()
        return event

    def send(self, *events: Any) -> None:
        self.writer.write(b"".join(self.http.send(event) or b"" for event in events))

    def start_next(self) -> bool:
        """Gives whether the connection can carry another request."""
        if reusable := self.http.our_state is h11.DONE and self.http.their_state is h11.DONE:
            self.http.start_next_cycle()
        return reusable

    async def pour_into(self, other: "ProxyConnection") -> None:
        """After a switch of protocol."""
        other.writer.write(self.http.trailing_data[0])
        while data := await self.reader.read(_READ):
            other.writer.write(data)
            await other.writer.drain()


def headers_of(message: Any) -> Headers:
    return [[name.decode("latin-1"), value.decode("latin-1")] for name, value in message.headers.raw_items()]


def encoded(headers: Iterable[list[str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1", "replace")) for name, value in headers]


def header(headers: Headers, wanted: str) -> str:
    return ", ".join(value for name, value in headers if name.lower() == wanted)


def passed_on(headers: Headers, *dropped: str) -> Headers:
    """Without those that describe one connection, and without `dropped`."""
    own = {*_OF_ONE_HOP, *dropped, *header(headers, "connection").lower().replace(",", " ").split()}
    return [pair for pair in headers if pair[0].lower() not in own]


@cache
def tls() -> ssl.SSLContext:
    """The system's authorities, or those of SSL_CERT_FILE. A Python that knows none gets Mozilla's."""
    context, paths = ssl.create_default_context(), ssl.get_default_verify_paths()
    if not (paths.cafile or paths.capath):
        import certifi

        context.load_verify_locations(certifi.where())
    return context


@cache
def gateway(scheme: str, host: str) -> SplitResult | None:
    """The company's proxy that HTTPS_PROXY or HTTP_PROXY puts before this host."""
    given = getproxies().get(scheme)
    if not given or proxy_bypass(host) or urlsplit(f"//{host}").hostname in ("127.0.0.1", "localhost", "::1"):
        return None
    return urlsplit(given if "://" in given else f"http://{given}")


def credentials(through: SplitResult) -> Headers:
    pair = unquote(f"{through.username}:{through.password or ''}").encode()
    return [["Proxy-Authorization", f"Basic {base64.b64encode(pair).decode()}"]] if through.username else []


async def connect(url: SplitResult) -> ProxyConnection:
    through = gateway(url.scheme, url.netloc)
    first = through or url
    if first.scheme not in ("http", "https"):
        raise ConnectionError(f"a {first.scheme} proxy is not supported")
    secure = first.scheme == "https"
    streams = await asyncio.open_connection(
        first.hostname, first.port or (443 if secure else 80), ssl=tls() if secure else None
    )
    if through and url.scheme == "https":
        tunnel, target = (
            ProxyConnection(h11.CLIENT, *streams),
            url.netloc if url.port else f"{url.netloc}:443",
        )
        headers = encoded([["Host", target], *credentials(through)])
        tunnel.send(h11.Request(method="CONNECT", target=target, headers=headers), h11.EndOfMessage())
        if (status := (await tunnel.event()).status_code) != 200:
            raise ConnectionError(f"the proxy at {through.hostname} answered {status}")
        await tunnel.writer.start_tls(tls(), server_hostname=url.hostname)
    return ProxyConnection(h11.CLIENT, *streams)
