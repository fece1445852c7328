"""Middleware that writes each read to the audit log before its response is sent.

It runs after `RouteGuard`, and also names the caller as the actor for any other audit rows of the
request.
"""

import asyncio
import logging
from contextvars import ContextVar

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from otel_agent_replay.admin.audit import local
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.store.audit.rows import AuditEvent, AuditRow
from otel_agent_replay.store.audit.user_actions import acting_as, action_row

from .api_errors import ApiError, ErrorCode

_log = logging.getLogger(__package__)

_ANONYMOUS = "anonymous (no token)"  # no token can have this name
_loaded: ContextVar[list[str]] = ContextVar("loaded")


def note_run_loaded(trace_id: str) -> None:
    """Record that the current request has loaded a run."""
    _loaded.get([]).append(trace_id)


class AccessLog:
    """Logs reads of the API and dashboard.

    If a read cannot be logged, its response is replaced by an error.
    """

    def __init__(self, app: ASGIApp, home: str, assets: list[str]) -> None:
        self._app, self._home, self._static_paths = app, home, {"/api/v1/openapi.json", *assets}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not scope["path"].startswith(("/api/", "/ui/")) or scope["path"] in self._static_paths:
            await self._app(scope, receive, send)
            return
        loaded: list[str] = []
        is_refused = False

        async def send_once_logged(message: Message) -> None:
            nonlocal is_refused
            if message["type"] == "http.response.start" and (
                rows := _audit_rows(scope, loaded, message["status"])
            ):
                try:
                    await asyncio.to_thread(local.append_rows, self._home, *rows)
                except (AgentReplayError, OSError) as error:
                    _log.error("agent-replay: A read could not be logged. %s", error)
                    is_refused = message["status"] < 400
                    if is_refused:
                        refusal = ApiError(
                            ErrorCode.BUSY, f"The collector cannot write its audit log. {error}"
                        )
                        await JSONResponse(refusal.to_json(), refusal.status)(scope, receive, send)
            if not is_refused:
                await send(message)

        token = HTTPConnection(scope).state.token
        context_token = _loaded.set(loaded)
        try:
            with acting_as(token.name if token else _ANONYMOUS):
                await self._app(scope, receive, send_once_logged)
        finally:
            _loaded.reset(context_token)


def _audit_rows(scope: Scope, loaded: list[str], status: int) -> list[AuditRow]:
    """Return the audit rows for a response. They name the route, and hold nothing that the caller typed."""
    method, path, path_parameters = scope["method"], scope["path"], scope.get("path_params", {})
    is_read = method in ("GET", "HEAD") or (method, path) == ("POST", "/api/v1/sql")
    # Starlette sets `endpoint` for a route that matched. `rest` is the parameter of the catch-all routes.
    reached_handler = "endpoint" in scope and "rest" not in path_parameters and status not in (307, 405)
    if not (is_read and reached_handler):
        return []
    route = "/".join("ID" if part in path_parameters.values() else part for part in path.split("/"))
    event, detail = AuditEvent.READ, f"{method} {route}"
    if status == 200 and path.endswith(("/export", "/html")) and loaded:
        event, detail = AuditEvent.EXPORT, HTTPConnection(scope).query_params.get("format", "html")
    error = "" if status < 400 else f"HTTP {status}"
    return [action_row(event, trace_id, detail, error) for trace_id in dict.fromkeys(loaded or [""])]
