"""Stands behind the guard. It names the caller for the audit log, and logs a read before answering it."""

import asyncio
import logging
from contextvars import ContextVar

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from otel_agent_replay.admin.audit import local
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.store.audit.rows import AuditRow
from otel_agent_replay.store.audit.user_actions import acting_as, action

from .api_errors import ApiError

_log = logging.getLogger(__package__)

_NO_TOKEN = "anonymous (no token)"  # which no token can be called
_loaded: ContextVar[list[str]] = ContextVar("loaded")


def saw(trace_id: str) -> None:
    """The request at hand has loaded this run."""
    _loaded.get([]).append(trace_id)


class AccessLog:
    def __init__(self, app: ASGIApp, home: str, assets: list[str]) -> None:
        self._app, self._home, self._without_data = app, home, {"/api/v1/openapi.json", *assets}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not scope["path"].startswith(("/api/", "/ui/")) or scope["path"] in self._without_data:
            await self._app(scope, receive, send)
            return
        loaded: list[str] = []
        is_refused = False

        async def send_once_logged(message: Message) -> None:
            nonlocal is_refused
            if message["type"] == "http.response.start" and (rows := _rows(scope, loaded, message["status"])):
                try:
                    await asyncio.to_thread(local.note, self._home, *rows)
                except (AgentReplayError, OSError) as error:
                    _log.error("agent-replay: A read could not be logged. %s", error)
                    if is_refused := message["status"] < 400:
                        refusal = ApiError("busy", f"The collector cannot write its audit log. {error}")
                        await JSONResponse(refusal.to_json(), refusal.status)(scope, receive, send)
            if not is_refused:
                await send(message)

        token, before = HTTPConnection(scope).state.token, _loaded.set(loaded)
        try:
            with acting_as(token.name if token else _NO_TOKEN):
                await self._app(scope, receive, send_once_logged)
        finally:
            _loaded.reset(before)


def _rows(scope: Scope, loaded: list[str], status: int) -> list[AuditRow]:
    """They name the route, and nothing that the caller typed."""
    method, path, given = scope["method"], scope["path"], scope.get("path_params", {})
    is_read = method in ("GET", "HEAD") or (method, path) == ("POST", "/api/v1/sql")
    if not is_read or "endpoint" not in scope or "rest" in given or status in (307, 405):
        return []
    route = "/".join("ID" if part in given.values() else part for part in path.split("/"))
    event, detail = "read", f"{method} {route}"
    if status == 200 and path.endswith(("/export", "/html")) and loaded:
        event, detail = "export", HTTPConnection(scope).query_params.get("format", "html")
    error = "" if status < 400 else f"HTTP {status}"
    return [action(event, trace_id, detail, error) for trace_id in dict.fromkeys(loaded or [""])]
