"""The route that gives a run as an incident note, test cases or generated checks."""

import json

from starlette.requests import Request
from starlette.responses import Response

from otel_agent_replay.backend import loader
from otel_agent_replay.export.qa.formats import FORMATS
from otel_agent_replay.model.verdict import Verdict
from otel_agent_replay.verify import history

from . import api_requests
from .api_errors import ApiError
from .api_reader import ApiReader, Handler


def handlers(reader: ApiReader) -> list[tuple[str, str, Handler]]:
    async def export(request: Request) -> Response:
        api_requests.only(request, "format")
        if (name := request.query_params.get("format", "")) not in FORMATS:
            raise ApiError("bad_request", f"`format` is one of {', '.join(FORMATS)}.")
        form = FORMATS[name]
        run = await reader.in_turn(lambda: loader.assembled(reader.load(request.path_params["id"])))
        attempts = await _attempts(reader, request, run.trace_id) if form.with_attempts else []

        def build() -> bytes:
            from otel_agent_replay.export.handoff import render

            return render(run, name, run.id, attempts).content

        headers = {
            "content-disposition": f'attachment; filename="{run.id}{form.ending}"',
            "x-content-type-options": "nosniff",
        }
        return Response(await reader.in_turn(build), headers=headers, media_type=form.media_type)

    return [("GET", "/runs/{id}/export", export)]


async def _attempts(reader: ApiReader, request: Request, trace_id: str) -> list[Verdict]:
    asked = {
        "kind": "sql",
        "query": history.ATTEMPTS,
        "parameters": json.dumps([trace_id]),
        "time_zone": None,
    }
    answer = await reader.query(request, asked, is_costly=False)
    return history.verdicts(text for [text] in json.loads(bytes(answer.body))["rows"])
