"""Hooks for Granian's ASGI and WSGI interfaces. Its other servers get a gap."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakSet

from ..patches import argument, patch, with_argument
from ..session import replay_session
from . import asgi, others, wsgi

_recorded_servers: WeakSet[Any] = WeakSet()


def _load_app(interface: str, load: Callable[[], Any]) -> Any:
    """Load the app in a worker, which may get this function by pickle."""
    return wsgi.wrap_app(load()) if interface == "wsgi" else asgi.RecordedAsgiApp(load())


def _serve(wrapped: Any, server: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap the private methods that start the workers, and that are given the function to load the app."""
    load_plain = argument(args, kwargs, 1, "target_loader")
    if (interface := str(server.interface)) not in ("asgi", "asginl", "wsgi"):
        if replay_session():  # a worker would outlive the replay, so this process loads the app in its place
            server.workers = 0
            load_plain()
        return wrapped(*args, **kwargs)
    _recorded_servers.add(server)
    load = partial(_load_app, interface, load_plain)
    if (session := replay_session()) is None:
        args, kwargs = with_argument(args, kwargs, 1, "target_loader", load)
        return wrapped(*args, **kwargs)
    if getattr(server, "env_files", None):
        server._env_loader(server.env_files)
    if interface == "wsgi":
        return wsgi.replay_requests(session, load())
    if interface == "asginl":  # ASGI with no lifespan
        return asyncio.run(asgi.replay_requests(session, load(), {}))
    return asyncio.run(asgi.replay_with_lifespan(session, load()))


def _open_socket(wrapped: Any, server: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Warn as soon as any other server starts, because Granian accepts connections in Rust, out of sight.

    Those are RSGI, and the embedded and free-threaded servers, which have a `_serve` of their own.
    """
    if server not in _recorded_servers:
        others.warn()
    return wrapped(*args, **kwargs)


def install(module: Any) -> None:
    patch(module.AbstractServer, "_init_shared_socket", _open_socket)
    for name in "_serve", "_serve_with_reloader":
        patch(module.AbstractServer, name, _serve)
