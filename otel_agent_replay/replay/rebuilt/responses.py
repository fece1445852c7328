"""Makes an HTTP response of a traced answer or error, in the protocol that the agent asks in."""

import ast
import re
import sys
from http import HTTPStatus
from typing import Any

from ... import providers
from ...model.effect import Effect, Outcome
from ...providers import writers
from .results import exception

_STATUS = re.compile(
    r"(?:Error code: |status_code: |HTTP |^)([45]\d\d)\b(?: - |, model_name: .*?, body: | [A-Z_]+\. )?(.*)",
    re.DOTALL,
)
_BY_CLASS = {
    "BadRequest": 400,
    "ContextWindow": 400,
    "Validation": 400,
    "Authentication": 401,
    "PermissionDenied": 403,
    "AccessDenied": 403,
    "NotFound": 404,
    "Conflict": 409,
    "RequestTooLarge": 413,
    "Unprocessable": 422,
    "RateLimit": 429,
    "Throttling": 429,
    "ServiceUnavailable": 503,
    "Overloaded": 529,
}


def outcome(traced: dict[str, Any], effect: Effect) -> Outcome:
    protocol, url = effect.details["protocol"], effect.request["url"]
    error = traced.get("error")
    if error and (lost := _without_a_response(error)):
        return Outcome(error=lost)
    if error and not (traced["reply"]["messages"] and not _STATUS.search(error["message"])):
        response = writers.fail(protocol, *_refusal(error), url=url)
    else:  # an error after part of an answer broke a stream
        reply = providers.ModelReply(**traced["reply"], error=error and error["message"])
        response = writers.respond(protocol, url, effect.request["json"], reply)
    reason = next((known.phrase for known in HTTPStatus if known == response.status), "")
    head = {"status": response.status, "reason": reason, "version": "HTTP/1.1", "headers": response.headers}
    return Outcome(head, None, response.chunks, [0] * (len(response.chunks) + 1))


def _without_a_response(error: dict[str, Any]) -> dict[str, Any] | None:
    """What the client library raises beneath an SDK's timeout or connection error."""
    client = next((name for name in ("httpx2", "httpx") if name in sys.modules), None)
    if "Timeout" in error["type"]:
        return exception(f"{client}.ReadTimeout" if client else "TimeoutError", error["message"])
    if "Connect" in error["type"]:
        return exception(f"{client}.ConnectError" if client else "ConnectionError", error["message"])
    return None


def _refusal(error: dict[str, Any]) -> tuple[int, str, dict[str, Any] | None]:
    """The status is only in the text of the SDK's exception, and often the whole body with it."""
    found = _STATUS.search(error["message"]) or _STATUS.search(error["type"])
    by_class = next((status for name, status in _BY_CLASS.items() if name in error["type"]), 500)
    status, rest = (int(found[1]), found[2] or error["message"]) if found else (by_class, error["message"])
    try:
        body = ast.literal_eval(rest) if rest.startswith("{") and len(rest) < 100_000 else None
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        body = None
    if isinstance(body, dict) and "error" not in body and "body: " in error["message"]:
        body = {"error": body}
    return status, rest, body if isinstance(body, dict) else None
