"""Stands before every HTTP route, and decides from the headers alone."""

import ipaddress

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from otel_agent_replay.admin.tokens import ADMIN, INGEST, READ
from otel_agent_replay.store.writes.inbox import SIGNALS

from . import access, api_audit, otlp_http
from .access import Gate, Keys
from .api_errors import ApiError
from .dashboard import pages, sessions
from .receiver import Receiver
from .refusals import FORBIDDEN, UNAUTHENTICATED, Refusal

_CODES = {401: "unauthenticated", 403: "forbidden", 503: "busy"}
_SIGNALS = {f"/v1/{signal}": signal for signal in SIGNALS}
_READ_ONLY = {
    ("POST", "/api/v1/sql"),
    ("POST", f"/api/v1{api_audit.EXPORTS}"),
    ("POST", sessions.PATH),
    ("DELETE", sessions.PATH),
}


def role_for(method: str, path: str) -> str | None:
    """None where anyone may ask. What is not named here is for admins."""
    if path.startswith("/v1/"):
        return INGEST
    if method in ("GET", "HEAD"):
        if path == "/healthz" or path in pages.ASSET_PATHS:  # the sign-in page is made of those
            return None
        if path == "/metrics" or path.startswith(("/api/", "/ui/")) or pages.is_page(path):
            return READ
    return READ if (method, path) in _READ_ONLY else ADMIN


class RouteGuard:
    """Leaves the caller's `Token` in `request.state.token`, which is None where there is none."""

    def __init__(
        self, app: ASGIApp, gate: Gate, signed_in: sessions.Sessions, receiver: Receiver, host: str | None
    ) -> None:
        self._app, self._gate, self._signed_in, self._receiver = app, gate, signed_in, receiver
        self._own_names = {"localhost", (host or "localhost").lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, keys = HTTPConnection(scope), await self._gate.keys()
        request.state.token = None
        try:
            if not keys.required:
                self._check_local(request)
            elif role := role_for(scope["method"], scope["path"]):
                await self._check_token(request, keys, role)
        except Refusal as refusal:
            await self._refuse(refusal, scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _check_token(self, request: HTTPConnection, keys: Keys, role: str) -> None:
        authorization = request.headers.get("authorization", "")
        # A sign-in only reads, whatever its token's role.
        may_be_signed_in = role == READ and not access.secret_in(authorization)
        if may_be_signed_in and (session := await self._signed_in.of(request)):
            if _is_foreign(request):
                raise access.foreign_page()
            if _is_page(request.scope) or sessions.is_proved(session, request):
                request.state.token = keys.find(session.token_hash)
        request.state.token = request.state.token or keys.bearer(authorization, role)
        access.require(request.state.token, role)

    def _check_local(self, request: HTTPConnection) -> None:
        """A web page can reach loopback, and by pointing its own name there it could read the answers."""
        if not all(map(self._is_own, request.headers.getlist("host"))):
            raise Refusal(
                FORBIDDEN,
                "A collector with no tokens answers only to localhost. Use that name, "
                "or make a token: agent-replay token create --role admin",
            )
        if _is_foreign(request):
            raise access.foreign_page()

    def _is_own(self, host: str) -> bool:
        name, _, port = host.rpartition(":")
        name = (name if port.isdecimal() else host).strip("[]").lower()
        try:
            address = ipaddress.ip_address(name)
        except ValueError:
            return name.removesuffix(".") in self._own_names
        return address.is_loopback

    async def _refuse(self, refusal: Refusal, scope: Scope, receive: Receive, send: Send) -> None:
        exchange, status = otlp_http.OtlpExchange(scope, receive, send), refusal.reason.http_status
        if scope["path"].startswith("/v1/"):
            if signal := _SIGNALS.get(scope["path"]):
                self._receiver.answered("http", signal, refusal)
            await exchange.refuse(refusal)
        elif _is_page(scope) and refusal.reason is UNAUTHENTICATED:
            await exchange.refuse(refusal, pages.page(scope["path"]))  # whose script asks for a token
        else:
            await exchange.refuse(refusal, JSONResponse(ApiError(_CODES[status], str(refusal)).to_json()))


def _is_page(scope: Scope) -> bool:
    return scope["method"] in ("GET", "HEAD") and pages.is_page(scope["path"])


def _is_foreign(request: HTTPConnection) -> bool:
    """Whether a page of another origin sent it. Another port is another origin, though the same site."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site == "same-origin":  # even if a proxy has changed the Host
        return False
    if origin is not None:
        return origin.lower().partition("://")[2] != request.headers.get("host", "?").lower()
    is_link = request.headers.get("sec-fetch-dest") == "document" and _is_page(request.scope)
    return site not in (None, "none") and not is_link
