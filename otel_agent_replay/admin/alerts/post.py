"""Posts to a webhook. It follows no redirect, reads no response body, and limits the total time."""

import time
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from ...config import limits
from ...wire import http


class WebhookResponse(NamedTuple):
    """The result of one attempt to post."""

    problem: str | None  # None on success. It never quotes the URL or the response, which may hold a secret
    status: int | None = None
    retry_after: float | None = None  # in seconds


def post(url: str, headers: dict[str, str], body: bytes) -> WebhookResponse:
    seconds = limits.ALERT_SECONDS
    try:
        response = http.send(url, body, headers, timeout=seconds, deadline=seconds, max_bytes=0)
    except http.NoHttpResponse as error:
        return WebhookResponse(f"no answer within {seconds:g} seconds" if error.timed_out else str(error))
    if response.is_success:
        return WebhookResponse(None, response.status)
    redirect = ", a redirect, which is never followed" if 300 <= response.status < 400 else ""
    retry_after = _parse_retry_after(response.headers.get("retry-after"))
    return WebhookResponse(f"HTTP {response.status}{redirect}", response.status, retry_after)


def _parse_retry_after(retry_after: str | None) -> float | None:
    """Return the seconds to wait. The header holds either a number of seconds or a date."""
    text = (retry_after or "").strip()
    try:
        return float(text) if text.isdecimal() else parsedate_to_datetime(text).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
