"""Reads and checks what an API request asks for."""

import base64
import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from starlette.requests import Request

from otel_agent_replay.backend.collector_client import TEXT_FILTERS, TOO_LONG
from otel_agent_replay.backend.times import parse_time
from otel_agent_replay.config import limits

from .api_errors import ApiError

PAGE, LARGEST_PAGE = 100, 1000


def only(request: Request, *known: str) -> None:
    """A misspelt filter must not pass for no filter."""
    if unknown := [name for name in request.query_params if name not in known]:
        listed = ", ".join(known) or "none"
        raise ApiError("bad_request", f"There is no parameter {unknown[0][:100]!r}. This route's: {listed}.")


def flag(request: Request, name: str, default: bool = False) -> bool:
    given = request.query_params.get(name, str(default)).lower()
    if given not in ("true", "1", "", "false", "0"):
        raise ApiError("bad_request", f"`{name}` is true or false.")
    return given in ("true", "1", "")


def listing(request: Request, filters: Sequence[str] = TEXT_FILTERS) -> dict[str, Any]:
    only(request, *filters, "since", "until", "failed", "all", "limit", "cursor", "time_zone")
    given = request.query_params
    limit = given.get("limit", str(PAGE))
    if not (limit.isdecimal() and len(limit) < 20 and int(limit)):
        raise ApiError("bad_request", "`limit` is a number of runs, from 1.")
    asked: dict[str, Any] = {name: given.get(name) for name in filters}
    asked |= {"failed": flag(request, "failed"), "replays": flag(request, "all")}
    asked |= {
        name: parse_time(given[name], end=name == "until") for name in ("since", "until") if name in given
    }
    asked |= {"limit": min(int(limit), LARGEST_PAGE), "after": _after(given.get("cursor"))}
    return asked | {"kind": "runs", "time_zone": given.get("time_zone")}


async def body(request: Request) -> bytearray:
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > limits.QUERY_TEXT_BYTES:
            raise ApiError("too_long", TOO_LONG)
    return content


async def query(request: Request) -> dict[str, Any]:
    only(request)
    try:
        data = json.loads(await body(request))
        sql, parameters, zone = data["query"], data.get("parameters"), data.get("time_zone")
        if (
            isinstance(sql, str)
            and isinstance(parameters, list | dict | None)
            and isinstance(zone, str | None)
        ):
            # As text, because only the confined process should take them apart.
            return {"kind": "sql", "query": sql, "parameters": json.dumps(parameters), "time_zone": zone}
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise ApiError("bad_request", 'Send JSON such as {"query": "select ?", "parameters": [1]}.')


def _after(cursor: str | None) -> tuple[datetime, str] | None:
    if not cursor:
        return None
    try:
        started, trace_id = base64.urlsafe_b64decode(cursor + "==").decode().split(" ")
        return datetime.fromisoformat(started), trace_id
    except ValueError:
        raise ApiError("bad_request", "That is no cursor. Give the `next` of the page before.") from None
