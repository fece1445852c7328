"""Hooks for uvloop, which looks up hosts, opens connections and starts processes in C.

Its tasks are hooked in `lanes`, and its servers in `servers.others`, beside those of asyncio's own loop.
"""

from typing import Any

from ..patches import argument, patch, with_argument
from ..session import current, is_unguarded, replay_session
from ..sockets import lookups, transports
from ..unrecorded_calls import MOVE_INTO_TOOL_ADVICE, refuse_in_replay

_UNRECORDED_METHODS = ("create_datagram_endpoint", "subprocess_exec", "subprocess_shell")


def _guard(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Stop a replay at a connection that no hook has answered, since its guard cannot see uvloop connect."""
    if (session := replay_session()) and not (is_unguarded() or kwargs.get("sock")):
        session.refuse("open a connection through uvloop", MOVE_INTO_TOOL_ADVICE)
    return wrapped(*args, **kwargs)


async def _sock_connect(wrapped: Any, loop: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Look the host up first, where the hooks see it. uvloop then calls the socket's own `connect`."""
    sock, address = argument(args, kwargs, 0, "sock"), argument(args, kwargs, 1, "address")
    if current() and isinstance(address, tuple) and lookups.is_name(address[0]):
        found = await loop.getaddrinfo(*address[:2], family=sock.family, type=sock.type, proto=sock.proto)
        args, kwargs = with_argument(args, kwargs, 1, "address", found[0][4])
    return await wrapped(*args, **kwargs)


def install(uvloop: Any) -> None:
    if (loop_class := getattr(uvloop, "Loop", None)) is None:
        return
    for method in _UNRECORDED_METHODS:
        refuse_in_replay(loop_class, method, f"uvloop.Loop.{method}")
    for method in "create_connection", "create_unix_connection":
        patch(loop_class, method, _guard)
    transports.install_loop(loop_class)
    patch(loop_class, "getaddrinfo", lookups.async_look_up)
    patch(loop_class, "sock_connect", _sock_connect)
