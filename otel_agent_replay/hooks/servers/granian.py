"""Hooks for Granian's ASGI and WSGI interfaces."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from ..patches import argument, patch, with_argument
from ..session import replay_session
from . import asgi, others, wsgi


def _load_app(interface: str, load: Callable[[], Any]) -> Any:
    """Load the app in a worker, which may get this function by pickle."""
    return wsgi.wrap_app(load()) if interface == "wsgi" else asgi.RecordedAsgiApp(load())


def _serve(wrapped: Any, server: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap the private methods that start the workers, and that are given the function to load the app."""
    if (interface := str(server.interface)) not in ("asgi", "asginl", "wsgi"):
        others.warn()
        return wrapped(*args, **kwargs)
    load = partial(_load_app, interface, argument(args, kwargs, 1, "target_loader"))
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


def install(module: Any) -> None:
    for name in "_serve", "_serve_with_reloader":
        patch(module.AbstractServer, name, _serve)
