"""`http.client`, which carries urllib, urllib3, requests and botocore.

A recording watches the bytes on the real socket. A replay gives the connection a socket that leads
nowhere, so the library's own parser still builds the response.
"""

import io
import socket
import weakref
from collections.abc import Iterator
from typing import Any

from ...model.effect import Effect
from .. import playback
from ..patches import hide, on_import, patch
from ..session import Scope, ServedOutcome, contained, current, within
from . import http1, telemetry
from .exchange import Exchange

_REQUEST = "_agent_replay_request"


class _Request:
    """What a connection has sent since `putrequest`."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.exchange: Exchange | None = None
        self._head = b""
        self._body: http1.Body | None = None

    def feed(self, connection: Any, data: bytes) -> None:
        if self._body is None:
            head, blank, data = (self._head + data).partition(b"\r\n\r\n")
            if not blank:
                self._head = head
                return
            first, *lines = head.decode("latin-1").split("\r\n")
            method, target, _ = first.split(" ", 2)
            headers = http1.parse_headers(lines)
            url = _origin(connection) + target if target.startswith(("/", "*")) else target
            self.exchange = Exchange(self.scope, method, url, [(name, value) for name, value in headers])
            self._body = http1.Body(headers, self.exchange.sent)
        self._body.feed(data)


class _Nowhere(socket.socket):
    """Swallows what is sent. It is a real socket, because libraries poll and configure it."""

    source: Iterator[bytes] = iter(())

    def sendall(self, *_: Any) -> None: ...

    def setsockopt(self, *_: Any) -> None: ...

    def makefile(self, *_: Any, **__: Any) -> Any:
        return io.BufferedReader(_Playback(self.source))


class _Playback(io.RawIOBase):
    def __init__(self, source: Iterator[bytes]) -> None:
        self._source, self._left = source, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(next(filter(None, self._source), b""))
        size = min(len(buffer), len(self._left))
        buffer[:size], self._left = self._left[:size], self._left[size:]
        return size


def _origin(connection: Any) -> str:
    host = connection._tunnel_host or connection.host
    port = connection._tunnel_port if connection._tunnel_host else connection.port
    scheme = "https" if connection.default_port == 443 else "http"
    host = f"[{host}]" if ":" in host and not host.startswith("[") else host
    return f"{scheme}://{host}" + ("" if port in (None, connection.default_port) else f":{port}")


def _connect(wrapped: Any, connection: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A connection that fails is an effect of its own, since the request may not be known yet."""
    scope = current()
    if scope is None:
        return wrapped(*args, **kwargs)
    origin = _origin(connection)
    if scope.session.live:
        try:
            with within(None):
                return wrapped(*args, **kwargs)
        except BaseException as error:
            if not _is_for_telemetry(connection):
                _failed_to_connect(connection, Exchange(scope, "CONNECT", origin, ()), error)
            raise
    probe = Effect("http", "", {"method": "CONNECT", "url": origin})
    if not _is_for_telemetry(connection) and scope.session.expects(scope, probe):
        failed = Exchange(scope, "CONNECT", origin, ())
        try:
            if answer := failed.begin(whole=False).answer:
                playback.result(answer)
        except BaseException as error:
            _failed_to_connect(connection, failed, error)
            raise
    connection.sock = _Nowhere(socket.AF_UNIX, socket.SOCK_DGRAM)
    connection.is_verified = connection.proxy_is_verified = True  # or urllib3 warns
    return None


def _failed_to_connect(connection: Any, exchange: Exchange, error: BaseException) -> None:
    vars(connection).pop(_REQUEST, None)  # it never left, so it is no effect
    exchange.finish(error)


def _is_for_telemetry(connection: Any) -> bool:
    request = vars(connection).get(_REQUEST)
    return request.exchange.is_telemetry if request and request.exchange else telemetry.is_uploading()


def _putrequest(wrapped: Any, connection: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = current()
    vars(connection)[_REQUEST] = _Request(scope) if scope else None
    return wrapped(*args, **kwargs)


def _send(wrapped: Any, connection: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    request = vars(connection).get(_REQUEST)
    if request is None or current() is None or len(args) != 1 or isinstance(args[0], str):
        return wrapped(*args, **kwargs)
    for block in _blocks(connection, args[0]):
        with contained(request.scope.session, "following a request"):
            request.feed(connection, bytes(block))
        try:
            wrapped(block)
        except BaseException as error:
            # urllib3 ignores a server that has hung up, and goes on to read the response.
            has_hung_up = isinstance(error, BrokenPipeError | ConnectionResetError)
            if request.exchange and _REQUEST in vars(connection) and not has_hung_up:
                request.exchange.finish(error)
            raise
    return None


def _blocks(connection: Any, data: Any) -> Iterator[Any]:
    if hasattr(data, "read"):
        while block := data.read(connection.blocksize):
            yield block.encode("latin-1") if isinstance(block, str) else block
        return
    try:
        memoryview(data)
    except TypeError:
        yield from data
    else:
        yield data


def _getresponse(wrapped: Any, connection: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if args or kwargs:  # urllib3 1 tries Python 2's `buffering` first, and expects the TypeError
        return wrapped(*args, **kwargs)
    request = vars(connection).pop(_REQUEST, None)
    exchange = request and request.exchange
    if exchange is None or (exchange.is_telemetry and exchange.scope.session.live):
        return wrapped(*args, **kwargs)
    nowhere = connection.sock if isinstance(connection.sock, _Nowhere) else None
    response_class = vars(connection).get("response_class")
    make_response = connection.response_class
    try:
        if exchange.is_telemetry and nowhere:
            nowhere.source = iter([http1.render_head(telemetry.ACCEPTED, [["content-length", "0"]])])
            return wrapped(*args, **kwargs)
        answer = exchange.begin().answer
        if answer and nowhere:
            playback.head(answer)
            nowhere.source = _raw_bytes(answer, exchange.method)
        connection.response_class = lambda *a, **k: _watch(make_response(*a, **k), exchange)
        return wrapped(*args, **kwargs)
    except BaseException as error:
        exchange.finish(error)
        raise
    finally:
        vars(connection).pop("response_class", None)
        if response_class is not None:
            connection.response_class = response_class
        if nowhere:  # the next request connects again, as it may have failed to in the recording
            connection.sock = None
            nowhere.close()


def _raw_bytes(answer: ServedOutcome, method: str) -> Iterator[bytes]:
    head, chunks, ending = http1.render(answer.outcome, method)
    yield head
    yield from playback.chunks(answer, chunks)
    yield ending


def _watch(response: Any, exchange: Exchange) -> Any:
    """Listen in on the response's file. Weak references let it close when the agent drops it."""
    with contained(exchange.scope.session, "following a response"):
        reader = http1.ResponseReader(exchange)
        kind, raw = type(response.fp.raw), weakref.ref(response.fp.raw)

        def readinto(buffer: Any) -> Any:
            try:
                size = kind.readinto(raw(), buffer)
            except BaseException as error:
                hide(error)
                reader.finish(error)
                raise
            if size:
                reader.feed(bytes(buffer[:size]))
            elif size == 0:
                reader.at_end_of_file()
            return size

        def close() -> None:
            reader.finish(end="closed")
            if file := raw():
                kind.close(file)

        vars(response.fp.raw).update(readinto=readinto, close=close)
    return response


def _install_client(client: Any) -> None:
    patch(client.HTTPConnection, "putrequest", _putrequest)
    patch(client.HTTPConnection, "send", _send)
    patch(client.HTTPConnection, "getresponse", _getresponse)
    _install_connect(client)


def _install_connect(module: Any) -> None:
    for name in "HTTPConnection", "HTTPSConnection":
        if "connect" in vars(getattr(module, name, object)):
            patch(getattr(module, name), "connect", _connect)


def install() -> None:
    on_import("http.client", _install_client)
    on_import("urllib3.connection", _install_connect)
