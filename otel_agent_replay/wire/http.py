"""Posts JSON to someone else's API, with a secret that must reach that address alone."""

import http.client
import json
import os
import urllib.error
import urllib.request
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from ..config.limits import BODY_BYTES
from ..errors import AgentReplayError
from ..version import __version__


@dataclass(slots=True)
class HttpReply:
    status: int  # 0 where nothing answered
    body: Any  # None unless it is JSON
    text: str
    retry_after: str = ""

    def complaint(self) -> str:
        said = " ".join(self.text[:2000].split())[:400]
        return f"HTTP {self.status}: {said}" if self.status else said


class NoRedirects(urllib.request.HTTPRedirectHandler):
    """A key or token goes only where it was addressed."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def address(variable: str, default: str = "") -> str:
    """The base URL in a variable."""
    url = os.environ.get(variable, "").strip() or default
    try:
        parts = urlsplit(url)
        (parts.hostname or "").encode("idna")
        is_plain = url.isascii() and url.isprintable() and not set(url) & set(" ?#@")
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.rstrip("/")
    except ValueError:
        pass
    raise AgentReplayError(f"{variable} is no address. Set it to an http(s) URL with no user or query.")


def secret(*variables: str) -> str:
    """The first of these that is set, or nothing."""
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            if not (value.isascii() and value.isprintable()):
                raise AgentReplayError(f"{variable} holds a character that no key has. Copy it again.")
            return value
    return ""


def post(url: str, body: Any, headers: dict[str, str], key: str, seconds: float) -> HttpReply:
    """`key` is kept out of the reply's text, since servers quote it in their errors."""
    headers = {"content-type": "application/json", "user-agent": f"agent-replay/{__version__}", **headers}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        try:
            response = urllib.request.build_opener(NoRedirects).open(request, timeout=seconds)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            text = response.read(BODY_BYTES).decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        return HttpReply(0, None, str(getattr(error, "reason", error)))
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        data = None
    text = text.replace(key, "[the key]") if len(key) > 7 else text
    return HttpReply(response.status, data, text, response.headers.get("retry-after", ""))
