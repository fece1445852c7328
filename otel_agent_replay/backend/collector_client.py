"""An HTTP client for a collector's JSON API and its OTLP endpoint."""

import io
import json
import os
import ssl
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from datetime import datetime
from http.client import HTTPMessage
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

from ..config import limits
from ..errors import AgentReplayError, warn
from ..model.diagnosis import Finding, FindingSource
from ..model.run import Failure, Fidelity, LogEnding, Run, RunSource, Status
from ..shipper.address import CollectorAddress
from ..shipper.errors import CHECK_COLLECTOR_ADVICE, describe_denial, describe_refusal, describe_unreachable
from ..store.query.results import MALFORMED, Parameters, QueryResult, from_cell, to_cell
from ..wire import http
from ..wire.lossless_json import escape_surrogates
from ..wire.terminal import visible
from . import owner_token
from .errors import NoSuchRun, ProtectedRun, command_needs_admin

if TYPE_CHECKING:
    from ..store.query.search import Conditions
    from ..wire.bundle import Bundle

LIVE_HEADER = "agent-replay-live"  # on the bundle of a run that the collector's machine is still recording
WARNINGS_HEADER = "agent-replay-warnings"  # a JSON list of sentences, such as that an answer is not current
TEXT_FILTERS = ("agent", "session", "user", "release", "label", "grep", "where")
IDS_PER_REQUEST = 200  # trace ids travel in the URL, whose length servers limit
QUERY_TOO_LONG = (
    f"The query, with its parameters, is longer than {limits.QUERY_TEXT_BYTES // limits.MIB} MiB, "
    "the limit on a collector. Shorten it."
)

_PROTOBUF = "application/x-protobuf"
_TIMEOUT_SECONDS = 80  # covers a query's wait in the collector's queue, and then its own time limit
_PAGE_SIZE = 1000
_LOCAL_CONDITIONS = ("agent_part", "status", "signature", "traces", "after")  # the API has no such filters
_RUN_FIELDS = {member.name for member in fields(Run)}
_ERRORS_BY_CODE: dict[str, type[AgentReplayError]] = {"no_such_run": NoSuchRun, "protected": ProtectedRun}

_Parsed = TypeVar("_Parsed")


class RunPage(NamedTuple):
    """One page of a list of runs."""

    runs: list[Run]
    next_cursor: str | None  # None on the last page


class BundleResponse(NamedTuple):
    """A run as the collector sent it."""

    bundle: "Bundle"
    is_live: bool  # the collector's own machine is still recording it


class CollectorClient:
    """Makes requests to one collector, and turns each failure into an error that says what to check."""

    def __init__(self, server: CollectorAddress) -> None:
        server = replace(server, token=server.token or owner_token.find(server.url))
        self._server, self.timeout = server, _TIMEOUT_SECONDS
        self._tls = ssl.create_default_context(cafile=server.authority) if server.authority else None

    def runs(self, conditions: "Conditions") -> list[Run]:
        """Return the matching runs, from as many pages as it takes."""
        assert all(getattr(conditions, name) is None for name in _LOCAL_CONDITIONS), "Use `where` instead."
        filters = {
            "since": conditions.since and conditions.since.isoformat(),
            "until": conditions.until and conditions.until.isoformat(),
            "failed": "true" if conditions.failed else None,
            "all": "true" if conditions.replays else None,
            "time_zone": _time_zone() if conditions.where else None,
        } | {name: getattr(conditions, name) for name in TEXT_FILTERS}
        runs: list[Run] = []
        cursor = None
        while conditions.limit is None or len(runs) < conditions.limit:
            limit = _PAGE_SIZE if conditions.limit is None else min(_PAGE_SIZE, conditions.limit - len(runs))
            page = self.call("GET", "runs", _parse_page, query=filters | {"cursor": cursor, "limit": limit})
            runs += page.runs
            if page.next_cursor is None or not page.runs:
                break
            cursor = page.next_cursor
        return runs

    def bundle(self, name: str, *, with_earlier: bool = False, with_hosted: bool = True) -> BundleResponse:
        """Fetch a run as a bundle. The flags are those of `LoadedRun.bundle`."""
        from ..wire import bundle

        flags = {"with_earlier": json.dumps(with_earlier), "with_hosted": json.dumps(with_hosted)}
        content, headers = self._api_request("GET", f"runs/{quote(name.strip(), safe='')}/bundle", flags)
        if not content.startswith(bundle.MAGIC):
            raise self._unexpected_response(200)
        decoded = bundle.decode(io.BytesIO(content), f"The bundle from {self._server.url}")
        return BundleResponse(decoded, is_live=LIVE_HEADER in headers)

    def query(self, sql: str, parameters: Parameters) -> QueryResult:
        try:
            values = dict(parameters) if isinstance(parameters, Mapping) else list(parameters or ())
            body = {"query": sql, "parameters": to_cell(values), "time_zone": _time_zone()}
        except TypeError as error:
            raise AgentReplayError(
                f"A parameter cannot be sent to a collector: {error}. Convert it to text or a number."
            ) from None
        if len(json.dumps(body)) > limits.QUERY_TEXT_BYTES:
            raise AgentReplayError(QUERY_TOO_LONG)
        return self.call("POST", "sql", _parse_rows, body=body)

    def erased_among(self, trace_ids: list[str]) -> set[str]:
        """Return those of the traces that were deleted or have expired."""
        return self._traces_that_are("erased", trace_ids)

    def held_back_among(self, trace_ids: list[str]) -> set[str]:
        """Return those of the traces whose new spans cannot be stored for now."""
        return self._traces_that_are("held_back", trace_ids)

    def _traces_that_are(self, state: str, trace_ids: list[str]) -> set[str]:
        found: set[str] = set()
        for start in range(0, len(trace_ids), IDS_PER_REQUEST):
            query = {"traces": ",".join(trace_ids[start : start + IDS_PER_REQUEST])}
            found |= self.call("GET", "erased", lambda data: set(data.get(state, ())), query=query)
        return found

    def call(
        self,
        method: str,
        route: str,
        parse: Callable[[dict[str, Any]], _Parsed],
        *,
        query: Mapping[str, object] | None = None,
        body: object = None,
    ) -> _Parsed:
        """Call a JSON route under `/api/v1/`, pass on the collector's warnings, and parse the response.

        If `parse` raises one of `MALFORMED`, the error says that the server is not a collector.
        """
        content = None if body is None else json.dumps(body).encode()
        try:
            data = json.loads(self._api_request(method, route, query or {}, content)[0])
            _pass_on(data.get("warnings", ()))
            return parse(data)
        except MALFORMED:
            raise self._unexpected_response(200) from None

    def send(self, request: bytes) -> bytes:
        """Post an encoded OTLP request of traces, and return the encoded response."""
        content, headers = self._request("POST", f"{self._server.url}/v1/traces", request, _PROTOBUF)
        if headers.get_content_type() != _PROTOBUF:
            raise self._unexpected_response(200)
        return content

    def _api_request(
        self, method: str, route: str, parameters: Mapping[str, object], body: bytes | None = None
    ) -> tuple[bytes, HTTPMessage]:
        query = urlencode(
            {name: escape_surrogates(str(value)) for name, value in parameters.items() if value is not None}
        )
        url = f"{self._server.url}/api/v1/{route}?{query}".removesuffix("?")
        return self._request(method, url, body, "application/json")

    def _request(
        self, method: str, url: str, body: bytes | None, content_type: str
    ) -> tuple[bytes, HTTPMessage]:
        """Return the body and headers of a successful response, and raise for anything else."""
        try:
            response = http.send(
                url,
                body,
                self._server.headers() | {"content-type": content_type},
                method=method,
                timeout=self.timeout,
                tls=self._tls,
                max_error_bytes=limits.QUERY_TEXT_BYTES,
            )
        except http.NoHttpResponse as error:
            raise AgentReplayError(
                f"{describe_unreachable(self._server.url, error.cause)}. {CHECK_COLLECTOR_ADVICE}"
            ) from None
        # A JSON answer has its warnings in its body, where none is cut short.
        if not response.is_success or response.headers.get_content_type() != "application/json":
            with suppress(*MALFORMED):
                _pass_on(json.loads(response.headers.get(WARNINGS_HEADER, "[]")))
        if not response.is_success:
            raise self._error_from(method, url, response.status, response.body)
        return response.body, response.headers

    def _error_from(self, method: str, url: str, status: int, body: bytes) -> AgentReplayError:
        """Return the error for a response that is not a success, with the API's own message if it has one."""
        try:
            error = json.loads(body)["error"]
            kind, message = _ERRORS_BY_CODE.get(error["code"], AgentReplayError), str(error["message"])
        except MALFORMED:
            kind, message = AgentReplayError, ""
        if status not in (401, 403):
            return kind(message) if message else self._unexpected_response(status)
        only_reads = method == "GET" or url.endswith(("/sql", "/exports"))
        if message and not (only_reads and command_needs_admin.get()):
            return kind(message)
        # Never advise an `ingest` token: a command that sends spans through this client also reads.
        role = "read" if only_reads and not command_needs_admin.get() else "admin"
        return AgentReplayError(
            f"{describe_denial(self._server.url, status, bool(self._server.token), role)}."
        )

    def _unexpected_response(self, status: int) -> AgentReplayError:
        return AgentReplayError(f"{describe_refusal(self._server.url, status)}. {CHECK_COLLECTOR_ADVICE}")


def _pass_on(warnings: Iterable[object]) -> None:
    for warning in warnings:
        warn(visible(f"On the collector: {warning}"))


def _parse_page(data: dict[str, Any]) -> RunPage:
    return RunPage(list(map(_parse_run, data["runs"])), data["next"])


def _parse_run(data: dict[str, Any]) -> Run:
    """Build a run from its JSON, and ignore any field that a newer collector has added."""
    run = Run(**{name: value for name, value in data.items() if name in _RUN_FIELDS})
    run.started_at = datetime.fromisoformat(data["started_at"])
    run.status, run.fidelity = Status(data["status"]), Fidelity(data["fidelity"])
    run.source, run.ending = RunSource(run.source), run.ending and LogEnding(run.ending)
    if error := data["error"]:
        run.error = Failure(error["type"], error["message"], error["step"], error["traceback"])
    run.labels = list(map(_parse_finding, data["labels"]))
    run.root_cause = _parse_finding(data["root_cause"]) if data["root_cause"] else None
    return run


def _parse_finding(data: dict[str, Any]) -> Finding:
    known = {member.name: data[member.name] for member in fields(Finding)}
    known["source"] = FindingSource(data["source"])
    return Finding(**known)


def _parse_rows(data: dict[str, Any]) -> QueryResult:
    result = QueryResult(list(map(str, data["columns"])), [from_cell(list(row)) for row in data["rows"]])
    if any(len(row) != len(result.columns) for row in result.rows):
        raise ValueError("a row does not match the columns")
    return result


def _time_zone() -> str | None:
    """Return this machine's time zone, so that `started_at::DATE` is the same day on the collector."""
    if zone := os.environ.get("TZ", "").lstrip(":"):
        return zone
    return os.path.realpath("/etc/localtime").partition("zoneinfo/")[2] or None
