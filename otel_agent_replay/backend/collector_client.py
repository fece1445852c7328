"""Reads runs through a collector's JSON API."""

import io
import json
import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from datetime import datetime
from http.client import HTTPException, HTTPMessage
from typing import TYPE_CHECKING, Any
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import HTTPSHandler, Request, build_opener

from ..config import limits
from ..errors import AgentReplayError, warn
from ..model.diagnosis import Finding
from ..model.run import Failure, Run
from ..shipper.address import CollectorAddress
from ..shipper.errors import ADVICE, denial, refusal, unreachable
from ..store.query.results import MALFORMED, Parameters, QueryResult, from_cell, to_cell
from ..view.text import visible
from ..wire.http import NoRedirects
from ..wire.jsontext import printable

if TYPE_CHECKING:
    from ..store.query.search import Conditions
    from ..wire.bundle import Bundle

LIVE = "agent-replay-live"

_PROTOBUF = "application/x-protobuf"
_TIMEOUT_SECONDS = 80  # a query may wait for its turn, and then take its own time
_PAGE = 1000
_RUN_FIELDS = {member.name for member in fields(Run)}


class NoSuchRun(AgentReplayError):
    pass


TEXT_FILTERS = ("agent", "session", "user", "release", "label", "grep", "where")


class CollectorClient:
    def __init__(self, server: CollectorAddress) -> None:
        self._server, self.timeout = server, _TIMEOUT_SECONDS
        trust = ssl.create_default_context(cafile=server.authority) if server.authority else None
        self._opener = build_opener(NoRedirects, HTTPSHandler(context=trust))

    def runs(self, wanted: "Conditions") -> list[Run]:
        asked = {
            "since": wanted.since and wanted.since.isoformat(),
            "until": wanted.until and wanted.until.isoformat(),
            "failed": "true" if wanted.failed else None,
            "all": "true" if wanted.replays else None,
            "time_zone": _time_zone() if wanted.where else None,
        } | {name: getattr(wanted, name) for name in TEXT_FILTERS}
        found: list[Run] = []
        while (limit := _PAGE if wanted.limit is None else min(_PAGE, wanted.limit - len(found))) > 0:
            with self.understood():
                page = _heard(self._ask("runs", asked | {"limit": limit})[0])
                found += map(_run, page["runs"])
                if page["next"] is None or not page["runs"]:
                    break
                asked["cursor"] = page["next"]
        return found

    def bundle(self, name: str, **options: bool) -> tuple["Bundle", bool]:
        """Also says whether the run is being recorded on the collector's own machine."""
        from ..wire import bundle

        flags = {option: json.dumps(value) for option, value in options.items()}
        content, headers = self._ask(f"runs/{quote(name.strip(), safe='')}/bundle", flags)
        if not content.startswith(bundle.MAGIC):
            raise self._stranger(200)
        return bundle.decode(io.BytesIO(content), f"The bundle from {self._server.url}"), LIVE in headers

    def query(self, sql: str, parameters: Parameters) -> QueryResult:
        try:
            given = dict(parameters) if isinstance(parameters, Mapping) else list(parameters or ())
            asked = {"query": sql, "parameters": to_cell(given), "time_zone": _time_zone()}
        except TypeError as error:
            raise AgentReplayError(f"A parameter is of no use to a collector: {error}.") from None
        if len(body := json.dumps(asked).encode()) > limits.QUERY_TEXT_BYTES:
            raise AgentReplayError(TOO_LONG)
        with self.understood():
            answer = _heard(self._ask("sql", {}, body)[0])
            result = QueryResult(
                list(map(str, answer["columns"])), [from_cell(list(row)) for row in answer["rows"]]
            )
            if any(len(row) != len(result.columns) for row in result.rows):
                raise ValueError
            return result

    def call(
        self, method: str, route: str, field: str, asked: dict[str, Any] | None = None, body: object = None
    ) -> dict[str, Any]:
        """Gives a JSON object, which has this `field` if a collector sent it."""
        content = None if body is None else json.dumps(body).encode()
        with self.understood():
            answer = dict(json.loads(self._ask(route, asked or {}, content, method)[0]))
            return answer | {field: answer[field]}

    def send(self, request: bytes) -> bytes:
        """Post OTLP traces, and give the protobuf response."""
        content, headers = self._open(Request(f"{self._server.url}/v1/traces", request), _PROTOBUF)
        if headers.get_content_type() != _PROTOBUF:
            raise self._stranger(200)
        return content

    def _ask(
        self, route: str, asked: dict[str, Any], body: bytes | None = None, method: str | None = None
    ) -> tuple[bytes, HTTPMessage]:
        query = urlencode({name: printable(str(value)) for name, value in asked.items() if value is not None})
        url = f"{self._server.url}/api/v1/{route}?{query}".removesuffix("?")
        return self._open(Request(url, body, method=method), "application/json")

    def _open(self, request: Request, content_type: str) -> tuple[bytes, HTTPMessage]:
        for name, value in (self._server.headers() | {"content-type": content_type}).items():
            request.add_header(name, value)
        try:
            try:
                with self._opener.open(request, timeout=self.timeout) as response:
                    return response.read(), response.headers
            except HTTPError as error:
                with error:
                    raise self._refusal(request, error.code, error.read(limits.QUERY_TEXT_BYTES)) from None
        except (OSError, HTTPException) as error:
            raise AgentReplayError(f"{unreachable(self._server.url, error)}. {ADVICE}") from None

    def _refusal(self, request: Request, status: int, body: bytes) -> AgentReplayError:
        try:
            error = json.loads(body)["error"]
            return (NoSuchRun if error["code"] == "no_such_run" else AgentReplayError)(str(error["message"]))
        except MALFORMED:
            if status not in (401, 403):
                return self._stranger(status)
        # A command that sends through this client reads too.
        role = (
            "read"
            if request.get_method() == "GET" or request.full_url.endswith(("/sql", "/exports"))
            else "admin"
        )
        return AgentReplayError(f"{denial(self._server.url, status, bool(self._server.token), role)}.")

    def _stranger(self, status: int) -> AgentReplayError:
        return AgentReplayError(f"{refusal(self._server.url, status)}. {ADVICE}")

    @contextmanager
    def understood(self) -> Iterator[None]:
        try:
            yield
        except MALFORMED:
            raise self._stranger(200) from None


TOO_LONG = (
    f"The query, with its parameters, is longer than {limits.QUERY_TEXT_BYTES // limits.MIB} MiB, "
    "the limit on a collector. Shorten it."
)


def _heard(body: bytes) -> Any:
    """An answer, whose warnings are passed on."""
    answer = json.loads(body)
    for warning in answer.get("warnings", ()) if isinstance(answer, dict) else ():
        warn(visible(f"On the collector: {warning}"))
    return answer


def _run(data: dict[str, Any]) -> Run:
    """A newer collector may know more fields."""
    run = Run(**{name: value for name, value in data.items() if name in _RUN_FIELDS})
    run.started_at = datetime.fromisoformat(data["started_at"])
    if error := data["error"]:
        run.error = Failure(error["type"], error["message"], error["step"], error.get("traceback"))
    run.labels = [_finding(each) for each in data.get("labels") or ()]
    run.root_cause = _finding(cause) if (cause := data.get("root_cause")) else None
    return run


def _finding(data: dict[str, Any]) -> Finding:
    return Finding(**{name: data[name] for name in Finding.__dataclass_fields__})


def _time_zone() -> str | None:
    """The zone that DuckDB would take here, so that `started_at::DATE` is the same day there."""
    if zone := os.environ.get("TZ", "").lstrip(":"):
        return zone
    return os.path.realpath("/etc/localtime").partition("zoneinfo/")[2] or None
