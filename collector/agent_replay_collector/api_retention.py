"""The routes that hold, release, delete and prune."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from otel_agent_replay.admin.retention import erasure, run_holds
from otel_agent_replay.admin.retention.run_holds import Json
from otel_agent_replay.backend.collector_client import NoSuchRun
from otel_agent_replay.store.store import Store
from otel_agent_replay.wire.strict_json import json_text

from . import api_requests
from .api_errors import ApiError
from .api_reader import JSON, Handler

_KINDS = {str: "text", bool: "true or false", int: "a whole number"}


def handlers(home: str) -> list[tuple[str, str, Handler]]:
    def holds(request: Request) -> Awaitable[Response]:
        api_requests.only(request)
        return answer(run_holds.holds, home)

    async def hold(request: Request) -> Response:
        asked = await fields(request, reason=str)
        return await answer(run_holds.hold, home, request.path_params["id"], asked.get("reason"))

    def release(request: Request) -> Awaitable[Response]:
        api_requests.only(request)
        return answer(run_holds.release, home, request.path_params["id"])

    def delete(request: Request) -> Awaitable[Response]:
        api_requests.only(request)
        return answer(erasure.delete, home, request.path_params["id"])

    async def prune(request: Request) -> Response:
        return await answer(
            erasure.prune, home, **await fields(request, older_than=str, agent=str, dry_run=bool)
        )

    def erased(request: Request) -> Awaitable[Response]:
        api_requests.only(request, "traces")
        return answer(_erased, home, request.query_params.get("traces", "").lower().split(","))

    return [
        ("GET", "/holds", holds),
        ("PUT", "/runs/{id}/hold", hold),
        ("DELETE", "/runs/{id}/hold", release),
        ("DELETE", "/runs/{id}", delete),
        ("POST", "/prune", prune),
        ("GET", "/erased", erased),
    ]


def _erased(home: str, trace_ids: list[str]) -> Json:
    with Store(home) as store:
        return {"erased": sorted(store.catalog.tombstones.among(trace_ids))}


async def answer(work: Callable[..., Json], *arguments: Any, **options: Any) -> Response:
    try:
        return Response(json_text(await asyncio.to_thread(work, *arguments, **options)), media_type=JSON)
    except NoSuchRun as error:
        raise ApiError("no_such_run", str(error)) from None
    except erasure.ProtectedRun as error:
        raise ApiError("protected", str(error)) from None
    except erasure.UnfinishedErasure as error:
        raise ApiError("fault", f"On the collector: {error}") from None


async def fields(request: Request, **kinds: type) -> Json:
    """Those that are given. A misspelt `dry_run` must not pass for none."""
    api_requests.only(request)
    try:
        given = json.loads(await api_requests.body(request) or b"{}")
        if all(name in kinds and isinstance(value, kinds[name] | None) for name, value in given.items()):
            return {name: value for name, value in given.items() if value is not None}
    except (ValueError, AttributeError, RecursionError):
        pass
    listed = ", ".join(f"`{name}` ({_KINDS[kind]})" for name, kind in kinds.items()) or "no field"
    raise ApiError("bad_request", f"Send a JSON object. It may have {listed}.")
