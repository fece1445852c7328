"""Hooks for `http.client`, which carries the requests of urllib, urllib3, requests and botocore.

A recording watches the bytes on the real socket. A replay gives the connection a socket that leads nowhere,
so the library's own parser still builds the response.
"""

import io
import socket
import weakref
from collections.abc import Iterator
from typing import Any

from ...model.effect import Effect, End
from ...model.kinds import Kind
from ...model.requests import HttpRequest
from .. import playback
from ..containment import contained
from ..patches import hide_our_frames, on_import, patch
from ..session import Scope, ServedOutcome, current, within
from . import http1, telemetry
from .exchange import Exchange

_REQUEST_ATTRIBUTE = "_agent_replay_request"  # the attribute that holds a connection's current request
_hooked_classes: weakref.WeakSet[type] = weakref.WeakSet()


class _OutgoingRequest:
    """Parses what a connection sends after `putrequest`, and starts an exchange once it has the headers."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.exchange: Exchange | None = None
        self._head = b""
        self._body: http1.BodyDecoder | None = None

    def feed(self, connection: Any, data: bytes) -> None:
        if self._body is None:
            head, blank, data = (self._head + data).partition(b"\r\n\r\n")
            if not blank:
                self._head = head
                return
            request_line, *lines = head.decode("latin-1").split("\r\n")
            method, target, _ = request_line.split(" ", 2)
            headers = http1.parse_headers(lines)
            url = _origin(connection) + target if target.startswith(("/", "*")) else target
            self.exchange = Exchange(self.scope, method, url, [(name, value) for name, value in headers])
            self._body = http1.BodyDecoder(headers, self.exchange.sent)
        self._body.feed(data)


class _PlaybackSocket(socket.socket):
    """A socket that discards what is sent, and is read from `source`.

    It is a real socket, because libraries poll and configure it.
    """

    source: Iterator[bytes] = iter(())

    def sendall(self, *_: Any) -> None: ...

    def setsockopt(self, *_: Any) -> None: ...

    def makefile(self, *_: Any, **__: Any) -> Any:
        return io.BufferedReader(_PlaybackFile(self.source))


class _PlaybackFile(io.RawIOBase):
    """A raw file that reads from an iterator of bytes."""

    def __init__(self, source: Iterator[bytes]) -> None:
        self._source, self._remaining = source, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._remaining = self._remaining or memoryview(next(filter(None, self._source), b""))
        size = min(len(buffer), len(self._remaining))
        buffer[:size], self._remaining = self._remaining[:size], self._remaining[size:]
        return size


def _origin(connection: Any) -> str:
    """Return the scheme, host and port that the connection's requests are for."""
    # Through a proxy's tunnel, `host` is the proxy, and `set_tunnel` keeps the destination in private
    # attributes.
    host = connection._tunnel_host or connection.host
    port = connection._tunnel_port if connection._tunnel_host else connection.port
    scheme = "https" if connection.default_port == 443 else "http"
    host = f"[{host}]" if ":" in host and not host.startswith("[") else host
    return f"{scheme}://{host}" + ("" if port in (None, connection.default_port) else f":{port}")


def _connect(wrapped: Any, connection: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Record a failure to connect as an effect of its own, since the request may not be known yet.

    A replay raises that failure again if it comes next, and otherwise installs a socket that leads nowhere.
    """
    scope = current()
    if scope is None:
        return wrapped(*args, **kwargs)
    origin = _origin(connection)
    if scope.session.is_live:
        try:
            with within(None):
                return wrapped(*args, **kwargs)
        except BaseException as error:
            if not _is_for_telemetry(connection):
                _failed_to_connect(connection, Exchange(scope, "CONNECT", origin, ()), error)
            raise
    probe = Effect(Kind.HTTP, "", HttpRequest(method="CONNECT", url=origin))
    if not _is_for_telemetry(connection) and scope.session.expects(scope, probe):
        failed = Exchange(scope, "CONNECT", origin, ())
        try:
            if answer := failed.begin(whole=False).answer:
                playback.result(answer)
        except BaseException as error:
            _failed_to_connect(connection, failed, error)
            raise
    connection.sock = _PlaybackSocket(socket.AF_UNIX, socket.SOCK_DGRAM)
    connection.is_verified = connection.proxy_is_verified = True  # or urllib3 warns of unverified HTTPS
    return None


def _failed_to_connect(connection: Any, exchange: Exchange, error: BaseException) -> None:
    vars(connection).pop(_REQUEST_ATTRIBUTE, None)  # the request was never sent, so it is not an effect
    exchange.finish(error)


def _is_for_telemetry(connection: Any) -> bool:
    request = vars(connection).get(_REQUEST_ATTRIBUTE)
    return request.exchange.is_telemetry if request and request.exchange else telemetry.is_uploading()


def _putrequest(wrapped: Any, connection: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    scope = current()
    vars(connection)[_REQUEST_ATTRIBUTE] = _OutgoingRequest(scope) if scope else None
    if scope:
        _hook_connect(type(connection))
        # The agent may have connected a socket itself. From here on, its bytes are this hook's.
        is_followed = hasattr(type(connection.sock), "_agent_replay_release")
        if is_followed and connection.sock._agent_replay_release() and not scope.session.is_live:
            connection.sock.close()
            connection.sock = _PlaybackSocket(socket.AF_UNIX, socket.SOCK_DGRAM)
    return wrapped(*args, **kwargs)


def _send(wrapped: Any, connection: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    request = vars(connection).get(_REQUEST_ATTRIBUTE)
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
            if request.exchange and _REQUEST_ATTRIBUTE in vars(connection) and not has_hung_up:
                request.exchange.finish(error)
            raise
    return None


def _blocks(connection: Any, data: Any) -> Iterator[Any]:
    """Yield the blocks that `HTTPConnection.send` would send for a file, an iterable or bytes."""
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
    request = vars(connection).pop(_REQUEST_ATTRIBUTE, None)
    exchange = request and request.exchange
    if exchange is None or (exchange.is_telemetry and exchange.scope.session.is_live):
        return wrapped(*args, **kwargs)
    playback_socket = connection.sock if isinstance(connection.sock, _PlaybackSocket) else None
    response_class = vars(connection).get("response_class")
    make_response = connection.response_class
    try:
        if exchange.is_telemetry and playback_socket:
            playback_socket.source = iter([http1.render_head(telemetry.ACCEPTED, [["content-length", "0"]])])
            return wrapped(*args, **kwargs)
        answer = exchange.begin().answer
        if answer and playback_socket:
            playback.head(answer)
            playback_socket.source = _raw_bytes(answer, exchange.method)
        # `getresponse` makes the response and reads its head in one go, so this is the only place to start
        # watching it.
        connection.response_class = lambda *a, **k: _watch_response(make_response(*a, **k), exchange)
        return wrapped(*args, **kwargs)
    except BaseException as error:
        exchange.finish(error)
        raise
    finally:
        vars(connection).pop("response_class", None)
        if response_class is not None:
            connection.response_class = response_class
        if playback_socket:  # the next request connects again, as it may have failed to in the recording
            connection.sock = None
            playback_socket.close()


def _raw_bytes(answer: ServedOutcome, method: str) -> Iterator[bytes]:
    head, chunks, terminator = http1.render(answer.outcome, method)
    yield head
    yield from playback.chunks(answer, chunks)
    yield terminator


def _watch_response(response: Any, exchange: Exchange) -> Any:
    """Record the bytes that the response reads, by shadowing the methods of the raw file under its `fp`.

    The methods refer to the file weakly, so that it still closes as soon as the agent drops the response.
    """
    with contained(exchange.scope.session, "following a response"):
        reader = http1.ResponseReader(exchange)
        file_class, raw = type(response.fp.raw), weakref.ref(response.fp.raw)

        def readinto(buffer: Any) -> Any:
            try:
                size = file_class.readinto(raw(), buffer)
            except BaseException as error:
                hide_our_frames(error)
                reader.finish(error)
                raise
            if size:
                reader.feed(bytes(buffer[:size]))
            elif size == 0:
                reader.at_end_of_file()
            return size

        def close() -> None:
            reader.finish(end=End.CLOSED)
            if file := raw():
                file_class.close(file)

        vars(response.fp.raw).update(readinto=readinto, close=close)
    return response


def _install_client(client: Any) -> None:
    patch(client.HTTPConnection, "putrequest", _putrequest)
    patch(client.HTTPConnection, "send", _send)
    patch(client.HTTPConnection, "getresponse", _getresponse)
    _install_connect(client)


def _install_connect(module: Any) -> None:
    for name in "HTTPConnection", "HTTPSConnection":
        _hook_connect(getattr(module, name, object))


def _hook_connect(connection_class: type) -> None:
    """Hook the `connect` that a class uses. An override, such as urllib3's, may not call the base's."""
    for each in connection_class.__mro__:
        if "connect" in vars(each):
            if each not in _hooked_classes:
                _hooked_classes.add(each)
                patch(each, "connect", _connect)
            return


def install() -> None:
    on_import("http.client", _install_client)
    on_import("urllib3.connection", _install_connect)
