"""The routes of the audit log. They are POSTs and need an admin, since using the log adds a row to it."""

import re
from dataclasses import asdict
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from otel_agent_replay.admin.local_backend import LocalAdminBackend
from otel_agent_replay.store.audit.chain import AuditCheckpoint

from .api_errors import ApiError, ErrorCode
from .api_reader import ApiRoute, json_from_thread
from .api_requests import json_fields

EXPORTS = "/audit/exports"
"""The route where a client reports that it is writing a run to a file. A `read` token is enough for it."""


def routes(backend: LocalAdminBackend) -> list[ApiRoute]:
    async def export(request: Request) -> Response:
        cursor = await json_fields(request, after=int, until=int)
        if not all(0 <= number < 2**63 for number in cursor.values()):
            raise ApiError(ErrorCode.BAD_REQUEST, "Send the `next` of the page before, or nothing.")
        return await json_from_thread(lambda: backend.audit_page(**cursor).to_json())

    async def verify(request: Request) -> Response:
        body = await json_fields(request, public_key=str, checkpoint=str)

        def check() -> dict[str, Any]:
            text = body.get("checkpoint")
            expected = None if text is None else AuditCheckpoint.parse(text, "`checkpoint`")
            report = backend.verify_audit_log(body.get("public_key"), expected)
            return {"intact": not report.problems} | asdict(report)

        return await json_from_thread(check)

    async def checkpoint(request: Request) -> Response:
        await json_fields(request)
        return await json_from_thread(lambda: {"checkpoint": str(backend.audit_checkpoint())})

    async def log_export(request: Request) -> Response:
        body = await json_fields(request, trace_id=str, format=str)
        trace_id, export_format = body.get("trace_id", ""), body.get("format", "")
        if not (re.fullmatch("[0-9a-f]{32}", trace_id) and re.fullmatch("[a-z]{1,20}", export_format)):
            raise ApiError(ErrorCode.BAD_REQUEST, "Send a run's `trace_id`, and the name of a `format`.")
        return await json_from_thread(lambda: {"logged": backend.log_export(trace_id, export_format)})

    return [
        ApiRoute("POST", "/audit/export", export),
        ApiRoute("POST", "/audit/verify", verify),
        ApiRoute("POST", "/audit/checkpoint", checkpoint),
        ApiRoute("POST", EXPORTS, log_export),
    ]
