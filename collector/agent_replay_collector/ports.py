"""Opens the collector's ports, and explains why it cannot."""

import errno
import ipaddress
import socket
from typing import Any

import grpc

from otel_agent_replay.errors import AgentReplayError

from .tls import Tls

_ABSENT = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)


def listen(host: str | None, port: int, flag: str) -> list[socket.socket]:
    """A socket for each address of the host. By default both loopbacks, as `localhost` may mean either."""
    sockets: list[socket.socket] = []
    try:
        addresses = _addresses(host)
        for address in addresses:
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            try:
                made = socket.create_server((address, port), family=family, dualstack_ipv6=address == "::")
            except OSError as error:
                if error.errno not in _ABSENT or (address == addresses[-1] and not sockets):
                    raise
                continue
            # Asyncio does this only for sockets that it made, and a reply would wait 40 ms without it.
            made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sockets.append(made)
            port = made.getsockname()[1]
    except (OSError, ValueError) as error:
        for made in sockets:
            made.close()
        raise _explained(error, host, port, flag) from None
    return sockets


def hand_to_grpc(sockets: list[socket.socket], server: Any, tls: Tls | None) -> None:
    """gRPC opens its own sockets, and does not say why it cannot, so these were opened as a test."""
    for made in sockets:
        address, port = address_of(made), made.getsockname()[1]
        made.close()
        try:
            if tls:
                server.add_secure_port(address, grpc.ssl_server_credentials([(tls.key, tls.chain)]))
            else:
                server.add_insecure_port(address)
        except RuntimeError:
            raise _explained(OSError(errno.EADDRINUSE, ""), None, port, "--grpc-port") from None


def address_of(made: socket.socket) -> str:
    host, port = made.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(made: socket.socket) -> bool:
    return ipaddress.ip_address(made.getsockname()[0]).is_loopback


def _addresses(host: str | None) -> list[str]:
    if host is None:
        return ["127.0.0.1", "::1"]
    found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(each[4][0]) for each in found))


def _explained(error: Exception, host: str | None, port: int, flag: str) -> AgentReplayError:
    number = getattr(error, "errno", None)
    if number == errno.EADDRINUSE:
        return AgentReplayError(
            f"Port {port} is in use, perhaps by another collector. Stop that, or choose another with {flag}."
        )
    if number == errno.EACCES:
        return AgentReplayError(f"You may not listen on port {port}. Choose one above 1023 with {flag}.")
    cause = getattr(error, "strerror", None) or error
    return AgentReplayError(
        f"The collector cannot listen on {host or 'loopback'!r} ({cause}). "
        "Give --host an address of this machine, with no port, or 0.0.0.0 for all of them."
    )
