"""Hooks for Hypercorn's asyncio and uvloop workers. Its Trio worker is left to `others`."""

import asyncio
from importlib import import_module
from typing import Any

from ..patches import argument, patch
from ..session import replay_session
from . import asgi, wsgi


async def _serve(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Wrap `worker_serve`, which is given an `ASGIWrapper` or a `WSGIWrapper` that holds the app."""
    holder = argument(args, kwargs, 0, "app")
    is_wsgi = type(holder).__name__ == "WSGIWrapper"
    holder.app = wsgi.wrap_app(holder.app) if is_wsgi else asgi.RecordedAsgiApp(holder.app)
    if (session := replay_session()) is None:
        return await wrapped(*args, **kwargs)
    if is_wsgi:  # Hypercorn, too, calls it on a thread that has no event loop
        return await asyncio.to_thread(wsgi.replay_requests, session, holder.app)
    return await asgi.replay_with_lifespan(session, holder.app)


def _run(wrapped: Any, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run a replay's one worker in this process, with no reloader. Only Trio's needs a socket."""
    if not replay_session():
        return wrapped(*args, **kwargs)
    config = argument(args, kwargs, 0, "config")
    if config.worker_class not in ("asyncio", "uvloop"):
        config.workers, config.use_reloader = 0, False
        return wrapped(*args, **kwargs)
    getattr(import_module("hypercorn.asyncio.run"), f"{config.worker_class}_worker")(config)
    return 0


def install_worker(module: Any) -> None:
    import_module("hypercorn.app_wrappers")  # releases before 0.14 lack it, and do not fit
    patch(module, "worker_serve", _serve)


def install_command(module: Any) -> None:
    patch(module, "run", _run)
