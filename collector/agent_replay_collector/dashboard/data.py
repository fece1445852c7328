"""The routes that the dashboard's script reads. They are private, and change with it."""

import re
from collections.abc import Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from otel_agent_replay.export.qa.formats import FORMATS
from otel_agent_replay.model.run import is_logged
from otel_agent_replay.wire.strict_json import json_text

from .. import api_requests
from ..api_errors import ApiError
from ..api_reader import JSON, ApiReader, Handler, answering
from . import periods
from .pages import HEADERS

_FILTERS = ("agent", "status", "signature", "label", "session", "user", "release", "grep")


def routes(reader: ApiReader) -> list[BaseRoute]:
    data = _Data(reader)
    handlers: list[tuple[str, Handler]] = [
        ("/overview", data.overview),
        ("/runs", data.runs),
        ("/runs/{id}", data.run),
        ("/runs/{id}/offspring", data.offspring),
        ("/runs/{id}/html", data.html),
        ("/diff/{a}/{b}", data.diff),
    ]
    return [Route(f"/ui{path}", _guarded(answering(handler))) for path, handler in handlers]


class _Data:
    """What makes documents is imported on first use, so that a collector without readers stays small."""

    def __init__(self, reader: ApiReader) -> None:
        self._reader = reader

    async def overview(self, request: Request) -> Response:
        api_requests.only(request, "period", "offset")
        period, minutes = request.query_params.get("period"), request.query_params.get("offset", "0")
        if period not in periods.NAMES:
            raise ApiError("bad_request", f"The period is one of {', '.join(periods.NAMES)}.")
        if not re.fullmatch("-?[0-9]{1,3}", minutes):
            raise ApiError("bad_request", "`offset` is the time zone, in minutes east of UTC.")
        asked = {"kind": "overview", "period": period, "offset": int(minutes) * 60}
        return await self._reader.query(request, asked, is_costly=False)

    async def runs(self, request: Request) -> Response:
        asked = api_requests.listing(request, _FILTERS) | {"kind": "found"}
        return await self._reader.query(request, asked, is_costly=bool(asked["grep"]))

    async def offspring(self, request: Request) -> Response:
        api_requests.only(request, "log")
        asked = {"trace_id": request.path_params["id"], "is_log": api_requests.flag(request, "log")}
        return await self._reader.query(request, asked | {"kind": "offspring"}, is_costly=False)

    async def run(self, request: Request) -> Response:
        def build() -> dict[str, Any]:
            from otel_agent_replay.export.handoff import advice
            from otel_agent_replay.export.html.document import run_document

            from .commands import commands

            run = self._reader.run(request.path_params["id"])
            facts = {name: getattr(run, name) for name in ("id", "trace_id", "agent", "status", "origin")}
            return facts | {
                "is_log": is_logged(run),
                "commands": commands(run),
                "exports": [
                    {
                        "format": name,
                        "title": each.title,
                        "advice": advice(run, name),
                        "file": run.id + each.ending,
                    }
                    for name, each in FORMATS.items()
                ],
                "document": run_document(run),
            }

        return await self._json(build)

    async def diff(self, request: Request) -> Response:
        def build() -> dict[str, Any]:
            from otel_agent_replay.compare import compare
            from otel_agent_replay.export.html.document import diff_document

            a, b = (self._reader.run(request.path_params[side]) for side in "ab")
            return {"a": a.id, "b": b.id, "document": diff_document(compare(a, b))}

        return await self._json(build)

    async def html(self, request: Request) -> Response:
        api_requests.only(request)  # or the audit log would take a `format` for this export's

        def build() -> Response:
            from otel_agent_replay.export.html.document import run_document
            from otel_agent_replay.export.html.page import page

            run = self._reader.run(request.path_params["id"])
            headers = {"content-disposition": f'attachment; filename="{run.id}.html"'}
            return Response(page(run_document(run)), headers=headers, media_type="text/html")

        return await self._reader.in_turn(build)

    async def _json(self, build: Callable[[], Any]) -> Response:
        return await self._reader.in_turn(lambda: Response(json_text(build()), media_type=JSON))


def _guarded(handler: Handler) -> Handler:
    async def answer(request: Request) -> Response:
        response = await handler(request)
        response.headers.update(HEADERS | {"cache-control": "no-store"})
        return response

    return answer
