"""Hooks for a `socket.socket` that the agent connects, and for the `ssl.SSLSocket` that may wrap it.

The same go for the two classes that gevent has in their place.

Only `connect` is hooked for every socket. A socket that is followed gets a subclass of its class, so that
no other pays for the hooks on its reads and writes.
"""

import errno
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary, ref

from ..patches import argument, hide_our_frames, on_import, patch
from ..session import Scope, current, within
from ..unrecorded_calls import is_infrastructure_call, warn_if_outside_tool
from . import outside
from .certificates import RecordedTls, as_tuples, facts_of
from .lookups import address_text
from .peer import Peer
from .tap import Tap
from .turns import Connection, Event, Origin
from .wires import LiveWire, ReplayWire, is_failure

_Socket: Any = socket.socket  # gevent may replace the one in the module
_FAMILIES = (socket.AF_INET, socket.AF_INET6, socket.AF_UNIX)
_TLS_MODULES = ("ssl", "gevent.ssl")
_IN_PROGRESS = (errno.EINPROGRESS, errno.EALREADY)

_Wire = LiveWire | ReplayWire
_wires: WeakKeyDictionary[Any, _Wire] = WeakKeyDictionary()
_by_descriptor: WeakValueDictionary[int, Any] = WeakValueDictionary()  # the sockets among them
_being_wrapped: dict[int, _Wire] = {}  # by descriptor, between a socket and the `SSLSocket` that takes over


def _method(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a method of `_Followed` of a function that takes the wire, the real method and its arguments."""

    def decorate(function: Any) -> Any:
        @wraps(getattr(_Socket, name))
        def method(sock: Any, *args: Any, **kwargs: Any) -> Any:
            real = getattr(super(_Followed, sock), name)
            try:
                if (wire := _wires.get(sock)) is None:
                    return real(*args, **kwargs)
                return function(sock, wire, partial(real, *args, **kwargs), *args, **kwargs)
            except BaseException as error:
                hide_our_frames(error)
                raise

        return method

    return decorate


def write(sock: Any, wire: _Wire, real: Any, data: Any) -> Any:
    if isinstance(wire, LiveWire):
        wire.connected(sock)
        return wire.send(real, data)
    try:
        data = bytes(memoryview(data))
    except TypeError:
        return real()  # which raises it in its own words
    wire.connection.send(data)
    return len(data)


def read(sock: Any, wire: _Wire, real: Any, size: int, flags: int, buffer: Any = None, rest: Any = ()) -> Any:
    """Read `size` bytes, or into `buffer`. `rest` is what the method returns besides, in a replay."""
    if size < 0:
        return real()  # which raises
    view = None if buffer is None else memoryview(buffer).cast("B")
    size = size or (0 if view is None else len(view))
    if isinstance(wire, ReplayWire):
        data = wire.read(size, flags, sock.gettimeout())
        if view is not None:
            view[: len(data)] = data
        result = data if view is None else len(data)
        return (result, *rest) if rest else result
    wire.connected(sock)
    if not size or flags & (socket.MSG_PEEK | socket.MSG_OOB):
        return real()

    def data_of(result: Any) -> bytes:
        result = result[0] if rest else result
        return bytes(result if view is None else view[:result])

    return wire.receive(real, data_of)


def _recorded_address(wire: _Wire, real: Any, name: str) -> Any:
    if isinstance(wire, LiveWire):
        return real()
    return as_tuples(wire.connection.facts.get(name, ("127.0.0.1", 0)))


class _Followed:
    """The methods of a followed socket. In an `SSLSocket`, they lie below those that use TLS."""

    __slots__ = ()

    @_method("send")
    def send(self, wire: _Wire, real: Any, data: Any, *_: Any, **__: Any) -> Any:
        return write(self, wire, real, data)

    @_method("sendall")
    def sendall(self, wire: _Wire, real: Any, data: Any, *_: Any) -> None:
        write(self, wire, real, data)

    @_method("sendto")
    def sendto(self, wire: _Wire, real: Any, data: Any, *_: Any) -> Any:
        return write(self, wire, real, data)

    @_method("sendmsg")
    def sendmsg(self, wire: _Wire, real: Any, buffers: Any, *rest: Any) -> Any:
        buffers = list(buffers)  # it may be an iterator
        return write(self, wire, partial(real.func, buffers, *rest), b"".join(buffers))

    @_method("sendfile")
    def sendfile(self: Any, wire: _Wire, real: Any, *args: Any, **kwargs: Any) -> Any:
        return self._sendfile_use_send(*args, **kwargs)  # what `socket` falls back on, without the kernel

    @_method("recv")
    def recv(self, wire: _Wire, real: Any, size: int, flags: int = 0) -> Any:
        return read(self, wire, real, size, flags)

    @_method("recv_into")
    def recv_into(self, wire: _Wire, real: Any, buffer: Any, nbytes: int = 0, flags: int = 0) -> Any:
        return read(self, wire, real, nbytes, flags, buffer)

    @_method("recvfrom")
    def recvfrom(self, wire: _Wire, real: Any, size: int, flags: int = 0) -> Any:
        return read(self, wire, real, size, flags, rest=[None])

    @_method("recvfrom_into")
    def recvfrom_into(self, wire: _Wire, real: Any, buffer: Any, nbytes: int = 0, flags: int = 0) -> Any:
        return read(self, wire, real, nbytes, flags, buffer, rest=[None])

    @_method("recvmsg")
    def recvmsg(self, wire: _Wire, real: Any, size: int, _: int = 0, flags: int = 0) -> Any:
        return read(self, wire, real, size, flags, rest=[[], 0, None])

    @_method("getpeername")
    def getpeername(self, wire: _Wire, real: Any) -> Any:
        return _recorded_address(wire, real, "peername")

    @_method("getsockname")
    def getsockname(self, wire: _Wire, real: Any) -> Any:
        return _recorded_address(wire, real, "sockname")

    @_method("setsockopt")
    def setsockopt(self, wire: _Wire, real: Any, *_: Any) -> None:
        if isinstance(wire, LiveWire):
            real()

    @_method("getsockopt")
    def getsockopt(self, wire: _Wire, real: Any, level: int, option: int, *size: int) -> Any:
        """Also follow `SO_ERROR`, which gives the result of a connect that did not block."""
        is_error = (level, option) == (socket.SOL_SOCKET, socket.SO_ERROR) and not size
        if isinstance(wire, ReplayWire):
            if is_error or level != socket.SOL_SOCKET:
                return bytes(*size) if size else wire.connect_error if is_error else 0
            return real()
        result = real()
        if is_error:
            wire.connected(self, OSError(result, os.strerror(result)) if result else None)
        return result

    @_method("shutdown")
    def shutdown(self, wire: _Wire, real: Any, how: int) -> None:
        if how != socket.SHUT_WR:  # a thread that is reading now gets an end that is not the other side's
            wire.connection.close()
        elif isinstance(wire, ReplayWire):
            wire.event(Event.SHUTDOWN)
        elif scope := current():
            wire.connection.event(Origin(scope), Event.SHUTDOWN)
        if isinstance(wire, LiveWire):
            real()

    @_method("dup")
    def dup(self, wire: _Wire, real: Any) -> Any:
        _follow(copy := real(), wire)
        wire.users += 1
        return copy

    @_method("detach")
    def detach(self: Any, wire: _Wire, real: Any) -> Any:
        del _wires[self]
        if sys._getframe(2).f_globals.get("__name__") in _TLS_MODULES:  # past `method`, a new `SSLSocket`
            _being_wrapped[self.fileno()] = wire
        elif isinstance(wire, LiveWire):
            wire.connection.lose("was detached from its socket object")
        return real()

    def _agent_replay_release(self) -> bool:
        """End the turns, for an HTTP hook that records the rest. Return False if they had ended."""
        if connection := take_over(self):
            connection.close()
        return connection is not None


class _FollowedStandard(_Followed, _Socket):  # type: ignore[misc]
    __slots__ = ()

    def _real_close(self, *args: Any) -> None:
        """`socket` calls this once the socket and all its files are closed."""
        _close(self)
        super()._real_close(*args)

    def __del__(self) -> None:
        _close(self)
        super().__del__()


def _followed_gevent(root: Any) -> Any:
    """Return what `_FollowedStandard` is for gevent's class of sockets."""

    class FollowedGevent(_Followed, root):  # type: ignore[misc]
        __slots__ = ()
        sendall = root.sendall  # it calls `send`

        def _detach_socket(self, reason: str) -> None:
            """gevent calls this private method to close a socket, with TLS or without."""
            _close(self)
            super()._detach_socket(reason)

        def __del__(self) -> None:
            _close(self)

    return FollowedGevent


_followed_roots: dict[Any, Any] = {_Socket: _FollowedStandard}


def _close(sock: Any) -> None:
    if wire := _wires.pop(sock, None):
        wire.users -= 1
        if isinstance(wire, LiveWire) and wire.connecting:  # the agent gave up on it, unless it has a peer
            try:
                sock.getpeername()
            except OSError:
                wire.connected(sock, TimeoutError(errno.ETIMEDOUT, os.strerror(errno.ETIMEDOUT)))
            wire.connected(sock)
        if not wire.users:
            wire.close()


@cache
def _followed_class(cls: Any) -> Any:
    """Return a subclass with the same name, so that the socket prints as it did."""
    if issubclass(cls, _Followed):
        return cls
    members = {"__slots__": (), "__module__": cls.__module__, "__qualname__": cls.__qualname__}
    root = next(each for each in cls.__mro__ if each in _followed_roots)
    return type(
        cls.__name__, (_followed_roots[root],) if cls is root else (cls, _followed_roots[root]), members
    )


def _follow(sock: Any, wire: _Wire) -> None:
    sock.__class__ = _followed_class(sock.__class__)
    _wires[sock], _by_descriptor[sock.fileno()] = wire, sock


def find(fd: int) -> tuple[Any, _Wire] | None:
    """Return the followed socket that has this descriptor, and its wire."""
    if fd in _by_descriptor and (sock := _by_descriptor.get(fd)) and (wire := _wires.get(sock)):
        return sock, wire
    return None


def take_over(sock: Any) -> Connection | None:
    """Stop following a socket that another hook now reads and writes, and return its connection, if any."""
    if not isinstance(sock, _Followed) or (wire := _wires.get(sock)) is None:
        return None
    if isinstance(wire, LiveWire):
        wire.connected(sock)
    else:
        wire.release()
    del _wires[sock]
    return wire.connection


class _Tls:
    """Stands for an `SSLSocket`'s private `_sslobj`, through which it reads and writes plain text."""

    def __init__(self, sock: Any, wire: _Wire, inner: Any) -> None:
        if isinstance(wire, ReplayWire):
            inner = RecordedTls(wire.connection.facts)
        vars(self).update(_sock=ref(sock), _inner=inner, _is_ready=False)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._inner, name, value)

    def do_handshake(self) -> None:
        wire, scope = _wires.get(self._sock()), current()
        if isinstance(wire, ReplayWire):
            if not self._is_ready:
                wire.event(Event.TLS)
        elif wire is None or scope is None or self._is_ready:
            self._inner.do_handshake()
        else:
            wire.connected(self._sock())
            origin = Origin(scope)
            try:
                self._inner.do_handshake()
            except BaseException as error:
                hide_our_frames(error)
                if is_failure(error):
                    wire.connection.event(origin, Event.TLS, error=error)
                raise
            wire.connection.event(origin, Event.TLS, facts_of(self._inner))
        vars(self)["_is_ready"] = True

    def write(self, data: Any) -> Any:
        return self._transfer("write", (data,), lambda sock, wire, real: write(sock, wire, real, data))

    def read(self, size: int, *buffer: Any) -> Any:
        def follow(sock: Any, wire: _Wire, real: Any) -> Any:
            try:
                return read(sock, wire, real, size, 0, *buffer)
            except BlockingIOError:
                ssl = sys.modules["ssl"]
                raise ssl.SSLWantReadError(
                    ssl.SSL_ERROR_WANT_READ, "The operation did not complete"
                ) from None

        return self._transfer("read", (size, *buffer), follow)

    def _transfer(self, name: str, args: tuple[Any, ...], follow: Any) -> Any:
        def real() -> Any:
            return getattr(self._inner, name)(*args)

        try:
            if (wire := _wires.get(sock := self._sock())) is None:
                return real()
            if not self._is_ready:  # OpenSSL would do this by itself
                self.do_handshake()
            return follow(sock, wire, real)
        except BaseException as error:
            hide_our_frames(error)
            raise

    def shutdown(self) -> Any:
        return self._sock() if isinstance(self._inner, RecordedTls) else self._inner.shutdown()


def _wrap_socket(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Follow a connection into the `SSLSocket` that has taken its descriptor."""
    wire = _being_wrapped.pop(args[0].fileno(), None) if _being_wrapped else None
    inner = wrapped(*args, **kwargs)
    # gevent passes the socket that its own holds, which refers back to that in the private `_sslsock`.
    sock = args[0]._sslsock() if hasattr(type(args[0]), "_sslsock") else args[0]
    if wire is None:
        if current() is None and not argument(args, kwargs, 1, "server_side"):
            outside.watch(sock)
        return inner
    _follow(sock, wire)
    return _Tls(sock, wire, inner)


def _connect(wrapped: Any, sock: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The hook for `connect`, and for `connect_ex`, which returns an error's number instead of raising."""
    scope, returns_errors = current(), wrapped.__name__ == "connect_ex"
    if scope is None:
        outside.watch(sock)
    if scope is None or is_infrastructure_call():
        return wrapped(*args, **kwargs)
    if isinstance(wire := _wires.get(sock), ReplayWire):
        return _refuse(wire.connect_error or errno.EISCONN, returns_errors=returns_errors)
    address = None
    if sock.type == socket.SOCK_STREAM and sock.family in _FAMILIES and not wire:
        with suppress(TypeError, IndexError):  # the real call raises for a bad address
            address = address_text(args[0])
    elif not wire and scope.session.is_live:
        warn_if_outside_tool(scope, "socket.connect")
    if address is None or not (scope.session.is_live or Peer.is_recorded(scope, address)):
        return wrapped(*args, **kwargs)
    if not scope.session.is_live:
        return _replay_connect(scope, sock, address, returns_errors=returns_errors)
    _start_following(sock, wire := LiveWire(Tap(scope, address)))
    origin = Origin(scope)
    try:
        try:
            with within(None):
                code = wrapped(*args, **kwargs)
        finally:
            wire.connecting = origin  # not earlier, as gevent asks for `SO_ERROR` while it connects
    except BaseException as error:
        if getattr(error, "errno", None) not in _IN_PROGRESS:
            wire.connected(sock, error)
            del _wires[sock]
        raise
    if code not in _IN_PROGRESS:
        wire.connected(sock, OSError(code, os.strerror(code)) if code else None)
        if code:
            del _wires[sock]
    return code


def _start_following(sock: Any, wire: _Wire) -> None:
    _follow(sock, wire)
    if (inner := getattr(sock, "_sslobj", None)) is not None:  # it was wrapped before it was connected
        sock._sslobj = _Tls(sock, wire, inner)


def _replay_connect(scope: Scope, sock: Any, address: str, *, returns_errors: bool) -> Any:
    peer, code = Peer(scope, address), 0
    is_immediate = sock.gettimeout() != 0 or sock.family == socket.AF_UNIX
    try:
        peer.event(scope, Event.CONNECT)
    except OSError as error:
        if is_immediate and returns_errors and not isinstance(error, socket.gaierror):
            return error.errno
        if is_immediate or isinstance(error, socket.gaierror):
            raise
        code = error.errno or errno.ETIMEDOUT
    _start_following(sock, wire := ReplayWire(peer, sock))
    wire.connect_error = code
    peer.on_change()
    if is_immediate:
        return 0 if returns_errors else None
    return _refuse(errno.EINPROGRESS, returns_errors=returns_errors)


def _refuse(code: int, *, returns_errors: bool) -> int:
    if returns_errors:
        return code
    raise OSError(code, os.strerror(code))


def _hook_class(root: Any) -> None:
    for name in "connect", "connect_ex":
        patch(root, name, _connect)


def install_gevent(root: Any) -> None:
    _followed_roots[root] = _followed_gevent(root)
    _hook_class(root)


def install() -> None:
    _hook_class(_Socket)
    outside.install()
    on_import("ssl", lambda ssl: patch(ssl.SSLContext, "_wrap_socket", _wrap_socket))
