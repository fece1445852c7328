"""Hooks for uvicorn."""

from typing import Any

from ..patches import patch
from ..session import Session, process_session, replay_session
from . import asgi


async def _replay(session: Session, server: Any) -> None:
    """Do what `Server.serve` does, but with the recorded requests in place of a socket."""
    config = server.config
    if not config.loaded:
        config.load()
    server.lifespan = lifespan = config.lifespan_class(config)
    await lifespan.startup()
    if lifespan.should_exit:
        return
    server.started = True
    await asgi.replay_requests(session, config.loaded_app, lifespan.state)
    await lifespan.shutdown()


async def _serve(wrapped: Any, server: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    session = replay_session()
    return await (_replay(session, server) if session else wrapped(*args, **kwargs))


def _configure(wrapped: Any, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Keep a replay in one process, without a reloader or workers."""
    wrapped(*args, **kwargs)
    if replay_session():
        config.reload, config.workers = False, 1


def _load(wrapped: Any, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Wrap the app once uvicorn has imported it and added its own middleware."""
    wrapped(*args, **kwargs)
    if process_session():
        config.loaded_app = asgi.RecordedAsgiApp(config.loaded_app)


def install(uvicorn: Any) -> None:
    patch(uvicorn.Config, "__init__", _configure)
    patch(uvicorn.Config, "load", _load)
    patch(uvicorn.Server, "serve", _serve)
