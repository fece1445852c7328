"""Puts a stand-in on a Unix socket, for the drivers that connect through libpq."""

import _socket
import os
import struct
import sys

from ....wire.own_errors import suppress_own
from ...lanes import start_real_thread
from ...session import Session, within
from .stand_in import StandIn

_ADDRESS_BYTES = 109  # the one length of address that `replay/seccomp.py` lets native code connect to
_FAMILY_BYTES = 2
_ABSTRACT_SOCKETS_SINCE = 140000
# By the release of libpq that added them, the parameters with values that the stand-in can meet.
_PARAMETERS_BY_VERSION = {
    160000: {"require_auth": "", "sslcertmode": "allow"},
    170000: {"sslnegotiation": "postgres"},
    180000: {"min_protocol_version": "3.0", "max_protocol_version": "3.0"},
}


def listen(stand_in: StandIn, session: Session, *, libpq_version: int) -> dict[str, str]:
    """Serve the first connection from this process, and return libpq's parameters for making it."""
    if sys.platform == "linux" and libpq_version < _ABSTRACT_SOCKETS_SINCE:
        session.refuse(
            "connect to Postgres through a libpq older than 14",
            "Replay with psycopg[binary] or psycopg2-binary, which bring their own.",
        )
    with within(None):
        port = str(10000 + int.from_bytes(os.urandom(4)) % 50000)
        file_name = f"/.s.PGSQL.{port}"  # libpq adds this to the host
        if sys.platform == "linux":
            # An abstract socket, because only for those does libpq pass the address's true length, by which
            # the kernel's backstop knows it.
            length = _ADDRESS_BYTES - _FAMILY_BYTES - len(file_name)
            host = f"@agent-replay-{os.urandom(16).hex()}".ljust(length, "-")
            address = f"\0{host[1:]}{file_name}"
        else:  # at the top of the scratch folder, since a socket's path must be short
            host = os.path.dirname(os.path.dirname(session.scratch_file(b"")))
            address = host + file_name
        listener = _socket.socket(_socket.AF_UNIX)  # the hooks and guards are on the subclass in `socket`
        listener.settimeout(None)
        listener.bind(address)
        listener.listen()
    start_real_thread(_serve, (listener, address, stand_in))
    # Everything is spelled out that libpq would otherwise take from this machine's environment.
    address_parameters = {"host": host, "hostaddr": "", "port": port, "target_session_attrs": "any"}
    security = dict.fromkeys(("sslmode", "gssencmode", "channel_binding"), "disable")
    for since, parameters in _PARAMETERS_BY_VERSION.items():
        security |= parameters if libpq_version >= since else {}
    return address_parameters | security | {"password": "none", "sslrootcert": "", "requirepeer": ""}


def _serve(listener: _socket.socket, address: str, stand_in: StandIn) -> None:
    with within(None), suppress_own(OSError):
        client = _accept(listener)
        listener.close()
        if not address.startswith("\0"):
            os.unlink(address)
        try:
            while not stand_in.has_hung_up and (data := client.recv(1 << 16)):
                client.sendall(stand_in.receive(data))
        finally:
            client.close()


def _accept(listener: _socket.socket) -> _socket.socket:
    """Return the first connection from this process. Any process can connect to an abstract socket."""
    while True:
        client = _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
        client.settimeout(None)
        if sys.platform != "linux" or _peer_pid(client) == os.getpid():
            return client
        client.close()


def _peer_pid(client: _socket.socket) -> int:
    return int(struct.unpack("iII", client.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12))[0])
