"""Hooks for gunicorn, whose worker class decides what kind of app it serves."""

import asyncio
from importlib import import_module
from typing import Any

from ..patches import patch
from ..session import replay_session
from . import asgi, others, wsgi


def _has_worker(server: Any, *words: str) -> bool:
    return any(word in server.cfg.worker_class_str.lower() for word in words)


def _load_app(wrapped: Any, server: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    app = wrapped(*args, **kwargs)
    if _has_worker(server, "uvicorn"):  # the hooks for uvicorn wrap it
        return app
    if _has_worker(server, "aiohttp") or hasattr(type(app), "start_request"):  # the second is Tornado's
        others.warn()
        return app
    return asgi.RecordedAsgiApp(app) if _has_worker(server, "asgi") else wsgi.wrap_app(app)


def _run(wrapped: Any, server: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (session := replay_session()) is None:
        return wrapped(*args, **kwargs)
    if _has_worker(server, "uvicorn"):
        return import_module("uvicorn").run(server.wsgi())
    if _has_worker(server, "asgi"):
        return asyncio.run(asgi.replay_with_lifespan(session, server.wsgi()))
    return wsgi.replay_requests(session, server.wsgi())


def install(module: Any) -> None:
    patch(module.BaseApplication, "wsgi", _load_app)
    patch(module.BaseApplication, "run", _run)
