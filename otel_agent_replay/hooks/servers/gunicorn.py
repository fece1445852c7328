"""Hooks for gunicorn, whose worker class decides what kind of app it serves."""

import asyncio
from importlib import import_module
from typing import Any

from ..patches import patch
from ..session import replay_session
from . import asgi, others, wsgi


def _has_worker(server: Any, *words: str) -> bool:
    """True if one of the words is in the name of the worker class, or of a class that it derives from."""
    worker = server.cfg.settings["worker_class"].get()
    names = [server.cfg.worker_class_str]
    if not isinstance(worker, str) or "." in worker:  # otherwise it is a short name for one of gunicorn's own
        bases = import_module("gunicorn.util").load_class(worker).__mro__
        names += [f"{base.__module__}.{base.__name__}" for base in bases]
    return any(word in name.lower() for word in words for name in names)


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
