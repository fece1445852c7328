"""What stands behind the methods of a followed `socket.socket`: the real socket and a tap, or a peer."""

import _socket
import errno
import os
import socket
import threading
from collections.abc import Callable
from typing import Any

from ...wire.own_errors import suppress_own
from .. import real_clock
from ..session import current, within
from .peer import Peer, Piece, ReplyPiece
from .tap import Tap
from .turns import Event, Facts, Origin

# `ssl` raises these where a plain socket that does not block raises `BlockingIOError`.
_RETRY_ERRORS = ("SSLWantReadError", "SSLWantWriteError")


def is_failure(error: BaseException) -> bool:
    """True for an error of the connection, and not one that only means "try again"."""
    is_retry = isinstance(error, BlockingIOError | InterruptedError) or type(error).__name__ in _RETRY_ERRORS
    return isinstance(error, OSError) and not is_retry


def addresses_of(get: Callable[[str], Any]) -> Facts:
    """Return the two ends of a connection. `get` takes `peername` or `sockname`."""
    with suppress_own(OSError):
        peer, own = (
            os.fsdecode(each) if isinstance(each, bytes) else each
            for each in map(get, ("peername", "sockname"))
        )
        return Facts(peername=peer, sockname=own)
    return Facts()


class LiveWire:
    """Makes each real call once, and tells a tap what passed."""

    def __init__(self, tap: Tap) -> None:
        self.connection = tap
        self.connecting: Origin | None = None  # until the result of a connect that did not block is known
        self.users = 1  # the socket objects that share it

    def connected(self, sock: Any, error: BaseException | None = None) -> None:
        origin, self.connecting = self.connecting, None
        if origin:
            facts = addresses_of(lambda name: getattr(sock, f"get{name}")())
            self.connection.event(origin, Event.CONNECT, facts, error)

    def send(self, real: Callable[[], Any], data: Any) -> Any:
        """`real` returns how many bytes it has sent, or None for all."""
        self.connection.will_send()
        try:
            size = real()
        except BaseException as error:
            self.connection.sent(b"", error if is_failure(error) else None)
            raise
        self.connection.sent(memoryview(data).cast("B")[:size])
        return size

    def receive(self, real: Callable[[], Any], data_of: Callable[[Any], bytes]) -> Any:
        try:
            result = real()
        except OSError as error:
            if is_failure(error):
                self.connection.received(b"", error, is_read=True)
            raise
        self.connection.received(data_of(result), is_read=True)
        return result

    def close(self) -> None:
        self.connection.close()


class ReplayWire:
    """Reads from a peer. The socket's descriptor leads to a local pair, so that `select` works on it.

    That pair holds one byte for as long as there is something to read.
    """

    def __init__(self, peer: Peer, sock: Any) -> None:
        self.connection = peer
        self.connect_error = 0  # for `SO_ERROR`
        self.users = 1
        self._rest = memoryview(b"")  # of the piece that is being read
        self._is_at_end = self._is_readable = False
        self._due: tuple[Piece | ReplyPiece, float] | None = None  # the next piece, and when a poll finds it
        self._changed = threading.Condition()
        self._near, self._far = _socket.socketpair()  # gevent may replace the one in `socket`
        is_blocking = os.get_blocking(sock.fileno())
        os.dup2(self._near.fileno(), sock.fileno(), inheritable=False)
        os.set_blocking(sock.fileno(), is_blocking)
        peer.on_change = self._update

    def _update(self) -> None:
        with self._changed:
            self._changed.notify_all()
            peer = self.connection
            is_readable = bool(self._rest) or self._is_at_end or peer.is_closed or self._is_due()
            with suppress_own(OSError):  # the pair has been closed
                if is_readable and not self._is_readable:
                    self._far.send(b".")
                elif self._is_readable and not is_readable:
                    self._near.recv(1)
            self._is_readable = is_readable

    def _is_due(self) -> bool:
        if not (pieces := self.connection.pieces):
            return False
        if self._due is None or self._due[0] is not pieces[0]:
            pause = pieces[0].pause()
            self._due = pieces[0], real_clock.monotonic() + pause
            if pause:
                with within(None):
                    timer = threading.Timer(pause + 0.001, self._update)
                    timer.daemon = True
                    timer.start()
        return bool(real_clock.monotonic() >= self._due[1])

    def read(self, size: int, flags: int, timeout: float | None) -> bytes:
        data = self._read_some(size, flags, timeout)
        while flags & socket.MSG_WAITALL and not flags & socket.MSG_PEEK and len(data) < size:
            if not (self._rest or self.connection.pieces) or not (
                more := self._read_some(size - len(data), 0, timeout)
            ):
                break
            data += more
        return data

    def _read_some(self, size: int, flags: int, timeout: float | None) -> bytes:
        try:
            if size and not self._rest and not self._is_at_end:
                self._take_piece(0 if flags & socket.MSG_DONTWAIT else timeout)
            data = bytes(self._rest[:size])
            if not flags & socket.MSG_PEEK:
                self._rest = self._rest[size:]
            return data
        finally:
            self._update()

    def _take_piece(self, timeout: float | None) -> None:
        peer = self.connection
        peer.will_read(None if timeout == 0 else threading.get_ident())
        with self._changed:
            if timeout == 0 and not self._is_readable:
                raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))
            if not self._changed.wait_for(lambda: peer.pieces or peer.is_closed, timeout):
                raise TimeoutError("timed out")
            piece = Piece(b"") if peer.is_closed else peer.pieces.popleft()
        if piece.answer:
            piece.answer.wait_for_turn(piece.position)
        self._rest = memoryview(piece.deliver())
        self._is_at_end = not self._rest
        peer.will_read(None)

    def event(self, event: Event) -> None:
        if scope := current():
            self.connection.event(scope, event)

    def close(self) -> None:
        self.connection.close()
        self.release()

    def release(self) -> None:
        """Close the pair, and leave the peer to whoever has taken it over."""
        self._near.close()
        self._far.close()
