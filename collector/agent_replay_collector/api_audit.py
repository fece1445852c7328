"""The routes of the audit log. They are POSTs, for admins, since using the log adds to it."""

import re
from dataclasses import asdict

from starlette.requests import Request
from starlette.responses import Response

from otel_agent_replay.admin.audit import local
from otel_agent_replay.admin.retention.run_holds import Json
from otel_agent_replay.store.audit.chain import AuditCheckpoint

from .api_errors import ApiError
from .api_reader import Handler
from .api_retention import answer, fields

EXPORTS = "/audit/exports"
"""Where a client that has read a run says that it is writing it to a file. Readers may use it."""


def handlers(home: str) -> list[tuple[str, str, Handler]]:
    async def export(request: Request) -> Response:
        asked = await fields(request, after=int, until=int)
        if not all(0 <= number < 2**63 for number in asked.values()):
            raise ApiError("bad_request", "Send the `next` of the page before, or nothing.")
        return await answer(local.page, home, **asked)

    async def verify(request: Request) -> Response:
        return await answer(_verify, home, **await fields(request, public_key=str, checkpoint=str))

    async def checkpoint(request: Request) -> Response:
        await fields(request)
        return await answer(lambda: {"checkpoint": str(local.checkpoint(home))})

    async def exported(request: Request) -> Response:
        asked = await fields(request, trace_id=str, format=str)
        trace_id, form = asked.get("trace_id", ""), asked.get("format", "")
        if not (re.fullmatch("[0-9a-f]{32}", trace_id) and re.fullmatch("[a-z]{1,20}", form)):
            raise ApiError("bad_request", "Send a run's `trace_id`, and the name of a `format`.")
        return await answer(lambda: {"logged": local.note_export(home, trace_id, form)})

    return [
        ("POST", "/audit/export", export),
        ("POST", "/audit/verify", verify),
        ("POST", "/audit/checkpoint", checkpoint),
        ("POST", EXPORTS, exported),
    ]


def _verify(home: str, public_key: str | None = None, checkpoint: str | None = None) -> Json:
    given = None if checkpoint is None else AuditCheckpoint.parsed(checkpoint, "`checkpoint`")
    report = local.verify(home, public_key, given)
    return {"intact": not report.problems} | asdict(report)
