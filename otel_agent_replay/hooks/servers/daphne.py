"""A hook for Daphne, which is also what `runserver` starts in a project that uses Django Channels."""

import asyncio
from typing import Any

from ..patches import patch
from ..session import replay_session
from . import asgi


def _run(wrapped: Any, server: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    app = asgi.RecordedAsgiApp(server.application)
    if session := replay_session():
        return asyncio.run(asgi.replay_requests(session, app, {}))  # Daphne sends no lifespan events
    server.application = lambda scope, receive, send: app(scope, receive, send)  # it passes these by name
    return wrapped(*args, **kwargs)


def install(module: Any) -> None:
    patch(module.Server, "run", _run)
