"""Turns one HTTP request and its response into an effect, whichever client library makes it."""

import re
import sys
import zlib
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, cast
from urllib.parse import SplitResult, urlsplit

from ... import providers
from ...config.limits import BODY_BYTES, MIB, WHOLE_BYTES
from ...model.effect import Effect, End, Outcome
from ...model.kinds import Kind
from ...model.requests import HttpDetails, HttpRequest
from ...redact import is_secret_name
from ...wire.lossless_json import pack_bytes
from .. import callers, real_clock
from ..buffers import ByteBuffer, CompressedBytes
from ..containment import contained
from ..interruptions import is_interruption
from ..lanes import call_site, lane
from ..session import Call, FailedRequest, Scope
from . import codings, telemetry
from .model_call import ModelCall, Poll, may_be_model_call
from .request_body import RequestBody

_now = real_clock.time_ns
_ATTEMPT = re.compile(r"attempt=(\d+)")
_RETRIED_STATUSES = (408, 409, 429)  # statuses below 500 that SDKs retry


class Exchange:
    """One HTTP request and its response. While recording, no method raises.

    A hook calls `sent` with the request's body and then `begin`. For the response it calls `opened`,
    `received` for each piece of the body, and `finish`.
    """

    def __init__(
        self,
        scope: Scope,
        method: str,
        url: str,
        headers: Iterable[tuple[str, str]],
        model_call: type[ModelCall] = ModelCall,
    ) -> None:
        self._model_call_class = model_call
        self.scope, self.method, self.url = scope, method, url
        self.call = Call()
        self.begun = self.finished = False
        self._start_ns = _now()
        self._headers = {name.lower(): value for name, value in headers}
        self.is_telemetry = telemetry.is_upload(method, url, self._headers)
        self._body = RequestBody(scope.session, self._headers)
        self._received_size = 0
        self._effect = Effect(Kind.HTTP, "", HttpRequest(method=method, url=url))
        self._request: dict[str, Any] = {}  # what a retry has in common with this request
        self._lane = lane().name
        self._model: ModelCall | Poll | None = None
        self._status = 0
        self._content_type = ""
        self._decode: Callable[[bytes], bytes] | None = None
        self._model_response = CompressedBytes()
        self._is_lost = False

    def sent(self, data: object) -> None:
        """Add a piece of the request's body."""
        if self.begun or self.is_telemetry or not isinstance(data, bytes | bytearray | memoryview):
            return
        with contained(self.scope.session, "reading a request"):
            self._body.add(data)

    def begin(self, *, whole: bool = True) -> Call:
        """Hand the request to the session, once. `whole` is False if only part of it has been sent."""
        if self.begun or self.is_telemetry:
            return self.call
        self.begun, session = True, self.scope.session
        with contained(session, "describing an HTTP request"):
            for name in filter(is_secret_name, self._headers):
                session.learn_secret(name, self._headers[name])
            self._describe(whole=whole)
            self.call = session.begin(self.scope, self._effect, self._start_ns)
        return self.call

    def opened(self, status: int, reason: str, version: str, headers: list[list[str]]) -> None:
        """Record the response's status and headers."""
        session = self.scope.session
        self.begin(whole=False)  # a server may answer before it has read the request
        with contained(session, "reading a response's headers"):
            by_name = {name.lower(): value for name, value in headers}
            self._status, self._content_type = status, by_name.get("content-type", "")
            coding = by_name.get("content-encoding", "").strip().lower()
            self._decode = codings.decoder(coding)
            head = {"status": status, "reason": reason, "version": version, "headers": headers}
            if self._decode is None:
                self._stop_recording(
                    f"is in the content coding {coding!r}, which could not be read for redaction"
                )
            elif status == 101:
                self._stop_recording("switched to another protocol, such as WebSocket")
            self.call.opened(head)
            session.state.unfinished[id(self)] = lambda: self.finish(end=End.UNFINISHED)
            if self._model and self._model.offers_tools():
                session.state.pending.streams[id(self)] = self._parse_model_response

    def received(self, data: bytes) -> None:
        """Record a piece of the response's body, which may still be compressed."""
        if self._decode is None or self.finished:
            return
        with contained(self.scope.session, "reading a response"):
            try:
                data = self._decode(data)
            except Exception as error:
                if is_interruption(error):
                    raise
                self._stop_recording("could not be decompressed")
                return
            self._received_size += len(data)
            if self._received_size > BODY_BYTES:
                self._stop_recording(f"is larger than {BODY_BYTES // MIB} MiB")
            elif data:
                if self._model:
                    self._model_response.add(data)
                self.call.chunk(data)

    def finish(self, error: BaseException | None = None, end: End = End.COMPLETE) -> None:
        """End the effect. Only the first call counts."""
        if self.finished:
            return
        self.begin(whole=False)
        self.finished, state = True, self.scope.session.state
        state.unfinished.pop(id(self), None)
        state.pending.streams.pop(id(self), None)
        attributes: dict[str, Any] = {"http.response.status_code": self._status or None}
        with contained(self.scope.session, "reading a response"):
            attributes |= self._parse_model_response()
            if self._status >= 400:
                attributes["error.type"] = f"HTTP {self._status}"
            if error or end == End.CUT or self._status in _RETRIED_STATUSES or self._status >= 500:
                first_span_id = self._effect.retry_of or self.call.span_id
                state.last_failure[self._lane] = FailedRequest(self._request, first_span_id)
        self._model_response = CompressedBytes()
        self.call.finish(error=error, end=End.LOST if self._is_lost else end, attributes=attributes)

    def _parse_model_response(self) -> dict[str, Any]:
        """Parse as much of a model's response as has arrived, and return its span attributes."""
        if self._model is None or not self._model_response.size:
            return {}
        return self._model.read(b"".join(self._model_response), self._content_type, self.call.span_id)

    def _describe(self, *, whole: bool) -> None:
        """Fill in the effect from the request, and recognise a model call or a retry."""
        effect, session, url = self._effect, self.scope.session, urlsplit(self.url)
        effect.name = f"{self.method} {url.netloc.rpartition('@')[2]}{url.path}"
        effect.site = call_site(self.scope)
        effect.background = _is_during_import()
        effect.attributes = {
            "http.request.method": self.method,
            "url.full": self.url,
            "server.address": url.hostname,
            "server.port": _port(url),
        }
        request, details = effect.request_as(HttpRequest), effect.details_as(HttpDetails)
        body = self._body.plain() if whole else b""
        if not whole:
            details["partial"] = True
            self._body.discard()
        elif body is None:
            details["partial"] = True
            self._gap(f"request is larger than {BODY_BYTES // MIB} MiB")
        elif not isinstance(body, bytes):
            request["body"] = cast(Any, body)  # the recorder's own buffer, which it packs
        elif session.is_live and len(body) > WHOLE_BYTES and not may_be_model_call(url.path):
            body = self._body.without_boundary(body)
            request["body"] = cast(Any, body)  # the recorder writes it in pieces, and a reader parses it
        elif (document := self._parse(body)) is not None:
            request["json"] = document
            if self.method == "POST" and (protocol := providers.detect(url.path, document)):
                self._model = self._model_call_class(session, protocol, effect)
                effect.sent = None if session.is_live else (self._headers, body)
        elif body:
            request["body"] = pack_bytes(self._body.without_boundary(body))
        else:
            self._model = Poll.of(self.scope, effect)
        if not (session.is_live or effect.changes_world or effect.sent or body):
            effect.sent = self._headers, b""
        upload = {"body": body.fingerprint()} if isinstance(body, ByteBuffer) else {}
        if isinstance(unparsed := request.get("body"), bytes):
            upload = {"body": (len(unparsed), zlib.crc32(unparsed))}
        self._request = {**request, **upload}
        failed = session.state.last_failure.pop(self._lane, None)
        if failed and failed.request == self._request and self._attempt_number() != 0:
            effect.retry_of = failed.first_span_id

    def _parse(self, body: bytes) -> dict[str, Any] | None:
        try:
            return self.scope.session.state.parser.parse(body.decode())
        except UnicodeDecodeError:
            return None

    def _attempt_number(self) -> int | None:
        """Return the attempt's number, from 0, if the SDK states it.

        That tells a retry from a new request.
        """
        # The OpenAI and Anthropic SDKs send the first of these headers, and botocore sends the second.
        if (count := self._headers.get("x-stainless-retry-count", "")).isdecimal():
            return int(count)
        found = _ATTEMPT.search(self._headers.get("amz-sdk-request", ""))
        return int(found[1]) - 1 if found else None

    def _stop_recording(self, problem: str) -> None:
        """Stop recording the response, and add a gap that says why."""
        self._decode, self._model_response, self._is_lost = None, CompressedBytes(), True
        self._gap(f"response {problem}")

    def _gap(self, problem: str) -> None:
        self.scope.session.gap(
            f"{self._effect.name} passed through unrecorded, because its {problem}. "
            "Make the call inside a @tool function that returns only what the agent needs.",
            blocks_replay=self.scope.tool is None,
        )


def served_body(outcome: Outcome, method: str) -> tuple[list[list[str]], list[bytes]]:
    """Return a recorded response's headers and chunks, compressed again if the headers say so."""
    headers, chunks = outcome.value["headers"], outcome.chunks
    by_name = {name.lower(): value for name, value in headers}
    complete = outcome.end == End.COMPLETE and not outcome.error
    coding = by_name.get("content-encoding", "").strip().lower()
    if method == "HEAD" or not chunks:
        return headers, chunks
    encoded = codings.encode(coding, chunks, complete=complete)
    if encoded is None and coding not in ("", "identity"):
        headers = [header for header in headers if header[0].lower() != "content-encoding"]
    return headers, encoded or chunks


def _port(url: SplitResult) -> int | None:
    try:
        return url.port or (443 if url.scheme == "https" else 80)
    except ValueError:  # the client will refuse it
        return None


def _is_during_import() -> bool:
    """True if a library is fetching something for itself, such as a price list, while it is imported."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and callers.classify((code := frame.f_code).co_filename) is not callers.USER:
        if code.co_name == "_find_and_load":  # importlib's private entry point for every import
            return True
        frame = frame.f_back
    return False
