"""Puts a stand-in on a Unix socket, for the drivers that connect through libpq."""

import _socket
import _thread
import os
import struct
import sys
import tempfile
from contextlib import suppress

from ...session import Session, within
from .stand_in import StandIn

_ADDRESS_BYTES = 109  # the one length of address that `replay/seccomp.py` lets native code connect to
_PORT = "5432"
_FILE_NAME = f"/.s.PGSQL.{_PORT}"  # libpq adds this to the host
_FAMILY_BYTES = 2
_ABSTRACT_SOCKETS_SINCE = 140000


def listen(stand_in: StandIn, session: Session, *, libpq_version: int) -> dict[str, str]:
    """Serve the first connection from this process, and return libpq's parameters for making it."""
    with within(None):
        if sys.platform != "linux":
            host = os.path.realpath(tempfile.mkdtemp(dir=os.path.dirname(session.scratch_file(b""))))
            address = host + _FILE_NAME
        else:
            if libpq_version < _ABSTRACT_SOCKETS_SINCE:
                session.refuse(
                    "connect to Postgres through a libpq older than 14",
                    "Replay with psycopg[binary] or psycopg2-binary, which bring their own.",
                )
            # An abstract socket, because only for those does libpq pass the address's true length, by which
            # the kernel's backstop knows it.
            length = _ADDRESS_BYTES - _FAMILY_BYTES - len(_FILE_NAME)
            host = f"@agent-replay-{os.urandom(16).hex()}".ljust(length, "-")
            address = f"\0{host[1:]}{_FILE_NAME}"
        listener = _socket.socket(_socket.AF_UNIX)  # the hooks and guards are on the subclass in `socket`
        listener.settimeout(None)
        listener.bind(address)
        listener.listen()
    _thread.start_new_thread(_accept, (listener, stand_in))  # unlike a `Thread`, the agent cannot see it
    # Everything is spelled out that libpq would otherwise take from this machine's environment.
    return {
        "host": host,
        "hostaddr": "",
        "port": _PORT,
        "password": "none",
        "target_session_attrs": "any",
        **dict.fromkeys(("sslmode", "gssencmode", "channel_binding"), "disable"),
    }


def _accept(listener: _socket.socket, stand_in: StandIn) -> None:
    is_serving = False
    with within(None), suppress(OSError):
        while True:
            client = _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
            client.settimeout(None)
            if not _is_from_this_process(client):
                client.close()
            elif is_serving:  # it asks to cancel a statement, whose recorded result stands
                client.recv(1024)
                client.close()
            else:
                is_serving = True
                _thread.start_new_thread(_serve, (client, listener, stand_in))
    listener.close()


def _is_from_this_process(client: _socket.socket) -> bool:
    if sys.platform != "linux":  # the socket is in a private folder
        return True
    pid: int = struct.unpack("iII", client.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12))[0]
    return pid == os.getpid()


def _serve(client: _socket.socket, listener: _socket.socket, stand_in: StandIn) -> None:
    try:
        with within(None), suppress(OSError):
            while not stand_in.has_hung_up and (data := client.recv(1 << 16)):
                client.sendall(stand_in.receive(data))
    finally:
        client.close()
        with suppress(OSError):
            listener.shutdown(_socket.SHUT_RDWR)  # wakes `_accept`
