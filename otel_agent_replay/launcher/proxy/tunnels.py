"""Copies bytes between the agent and another host, and passes that job on to another process if need be."""

import asyncio
import socket
import threading
from contextlib import suppress
from typing import NamedTuple, cast

from .http_connection import ProxyConnection

_READ_BYTES = 256 * 1024
_SETTLE_SECONDS = 0.02


class Tunnel(NamedTuple):
    """Two connections whose bytes are copied to each other."""

    agent: ProxyConnection
    other: ProxyConnection

    @property
    def is_movable(self) -> bool:
        """False if this process holds the state of a TLS connection, as to an https proxy."""
        return not any(end.writer.get_extra_info("ssl_object") for end in self)

    async def detach(self) -> list[socket.socket]:
        """Stop reading, deliver all that has been read, and return copies of the two sockets, if open."""
        transports = [cast(asyncio.Transport, end.writer.transport) for end in self]
        quiet_rounds = 0
        while quiet_rounds < 2:  # a stream's reader resumes its transport by itself when its buffer empties
            for transport in transports:
                transport.pause_reading()
            await asyncio.sleep(_SETTLE_SECONDS)
            if any(each.is_closing() for each in transports):
                return []
            is_busy = any(each.is_reading() or each.get_write_buffer_size() for each in transports)
            quiet_rounds = 0 if is_busy else quiet_rounds + 1
        return [each.get_extra_info("socket").dup() for each in transports]


def resume(first: socket.socket, second: socket.socket) -> None:
    """Go on with a detached tunnel, on threads of its own."""
    for source, target in (first, second), (second, first):
        source.setblocking(True)
        target.setblocking(True)
        threading.Thread(target=_copy, args=[source, target], daemon=True).start()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(_READ_BYTES):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
