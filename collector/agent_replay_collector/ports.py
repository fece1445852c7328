"""Opens the collector's ports, and explains any failure."""

import errno
import ipaddress
import socket
from typing import Any

import grpc

from otel_agent_replay.errors import AgentReplayError

from .tls import Tls

_ADDRESS_UNAVAILABLE = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)  # such as IPv6 being turned off


def listen(host: str | None, port: int, flag: str) -> list[socket.socket]:
    """Return a listening socket for each address of the host. `flag` names the option for error messages.

    The default is both loopback addresses, since `localhost` may resolve to either. An address that this
    machine lacks is skipped, as long as another works.
    """
    sockets: list[socket.socket] = []
    try:
        addresses = _resolve(host)
        for address in addresses:
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            try:
                listener = socket.create_server(
                    (address, port), family=family, dualstack_ipv6=address == "::"
                )
            except OSError as error:
                if error.errno not in _ADDRESS_UNAVAILABLE or (address == addresses[-1] and not sockets):
                    raise
                continue
            # Asyncio only sets this on sockets that it created. Without it, each reply would be delayed by
            # 40 ms.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sockets.append(listener)
            port = listener.getsockname()[1]  # if it was 0, the other addresses get the same port
    except (OSError, ValueError) as error:
        for listener in sockets:
            listener.close()
        raise _listen_error(error, host, port, flag) from None
    return sockets


def hand_to_grpc(sockets: list[socket.socket], server: Any, tls: Tls | None) -> None:
    """Close the sockets, and have the gRPC server listen on their addresses.

    gRPC must open its own sockets, and gives no reason when it cannot. These were opened first to get a
    useful error.
    """
    for listener in sockets:
        address, port = address_of(listener), listener.getsockname()[1]
        listener.close()
        try:
            if tls:
                server.add_secure_port(address, grpc.ssl_server_credentials([(tls.key, tls.chain)]))
            else:
                server.add_insecure_port(address)
        except RuntimeError:
            raise _listen_error(OSError(errno.EADDRINUSE, ""), None, port, "--grpc-port") from None


def address_of(listener: socket.socket) -> str:
    """Return a socket's address as it appears in a URL."""
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def _resolve(host: str | None) -> list[str]:
    if host is None:
        return ["127.0.0.1", "::1"]
    results = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(result[4][0]) for result in results))


def _listen_error(error: Exception, host: str | None, port: int, flag: str) -> AgentReplayError:
    code = getattr(error, "errno", None)
    if code == errno.EADDRINUSE:
        return AgentReplayError(
            f"Port {port} is in use, perhaps by another collector. Stop that, or choose another with {flag}."
        )
    if code == errno.EACCES:
        return AgentReplayError(f"You may not listen on port {port}. Choose one above 1023 with {flag}.")
    cause = getattr(error, "strerror", None) or error
    return AgentReplayError(
        f"The collector cannot listen on {host or 'loopback'!r} ({cause}). "
        "Give --host an address of this machine, with no port, or 0.0.0.0 for all of them."
    )
