"""The JSON API. `openapi.py` describes it, and `docs/remote.md` explains it."""

import json
from collections.abc import Iterator

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import BaseRoute, Route

from otel_agent_replay import __version__
from otel_agent_replay.backend.collector_client import LIVE
from otel_agent_replay.model.run import Run, replay_id
from otel_agent_replay.wire import bundle
from otel_agent_replay.wire.strict_json import json_text

from . import api_audit, api_exports, api_requests, api_retention, openapi
from .api_errors import ApiError
from .api_reader import JSON, ApiReader, Handler, answering


def routes(reader: ApiReader) -> list[BaseRoute]:
    api = _Api(reader)
    handlers: list[tuple[str, str, Handler]] = [
        ("GET", "/runs", api.runs),
        ("GET", "/runs/{id}", api.run),
        ("GET", "/runs/{id}/bundle", api.bundle),
        ("POST", "/sql", api.sql),
        ("GET", "/openapi.json", api.document),
        *api_exports.handlers(reader),
        *api_retention.handlers(reader.home),
        *api_audit.handlers(reader.home),
    ]
    known = [Route(f"/api/v1{path}", answering(handler), methods=[verb]) for verb, path, handler in handlers]
    methods = ["GET", "POST", "PUT", "PATCH", "DELETE"]
    return [*known, Route("/api/{rest:path}", answering(_unknown), methods=methods, include_in_schema=False)]


class _Api:
    def __init__(self, reader: ApiReader) -> None:
        self._reader = reader

    async def runs(self, request: Request) -> Response:
        asked = api_requests.listing(request)
        return await self._reader.query(
            request, asked, is_costly=bool(asked.get("where") or asked.get("grep"))
        )

    async def sql(self, request: Request) -> Response:
        return await self._reader.query(request, await api_requests.query(request), is_costly=True)

    async def run(self, request: Request) -> Response:
        api_requests.only(request)
        run = await self._reader.in_turn(lambda: self._reader.run(request.path_params["id"]))
        return StreamingResponse(_run_json(run), media_type=JSON)

    async def bundle(self, request: Request) -> Response:
        api_requests.only(request, "with_earlier", "with_hosted")
        earlier, hosted = (
            api_requests.flag(request, "with_earlier"),
            api_requests.flag(request, "with_hosted", True),
        )

        def build() -> Response:
            loaded = self._reader.load(request.path_params["id"])
            packed = loaded.bundle(with_earlier=earlier, with_hosted=hosted)
            return Response(
                bundle.encode(packed, f"otel-agent-replay {__version__}"),
                headers={"content-disposition": f'attachment; filename="{replay_id(packed.trace_id)}.bundle"'}
                | ({LIVE: "true"} if loaded.live else {}),
                media_type="application/octet-stream",
            )

        return await self._reader.in_turn(build)

    async def document(self, _: Request) -> Response:
        return Response(json.dumps(openapi.document()), media_type=JSON)


async def _unknown(request: Request) -> Response:
    raise ApiError(
        "no_such_route",
        f"The API has no {request.method} {request.url.path[:200]}. /api/v1/openapi.json lists its routes.",
    )


def _run_json(run: Run) -> Iterator[bytes]:
    """A step at a time, since each model call repeats the conversation."""
    yield json_text(run.to_json(steps=False)).removesuffix("}").encode() + b',"steps":['
    for at, step in enumerate(run.steps):
        yield (b"," if at else b"") + json_text(step.to_json()).encode()
    yield b"]}"
