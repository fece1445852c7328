"""Middleware that authorises every HTTP request from its headers alone, before its body is read."""

import asyncio
import ipaddress

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from otel_agent_replay.admin import tokens
from otel_agent_replay.store.access.tokens import TokenRole
from otel_agent_replay.wire.otlp.signals import OtlpSignal

from . import access, api_audit, local_users, otlp_http
from .access import TokenGate, TokenSnapshot
from .api_errors import ApiError, ErrorCode
from .dashboard import pages, sessions
from .receiver import Receiver
from .refusals import FORBIDDEN, UNAUTHENTICATED, Refusal

_ERROR_CODES = {401: ErrorCode.UNAUTHENTICATED, 403: ErrorCode.FORBIDDEN, 503: ErrorCode.BUSY}
_SIGNAL_BY_PATH = {f"/v1/{signal}": signal for signal in OtlpSignal}
# These routes need only the read role, despite their methods.
_READ_ONLY = {
    ("POST", "/api/v1/sql"),
    ("POST", f"/api/v1{api_audit.EXPORTS}"),
    ("POST", sessions.PATH),
    ("DELETE", sessions.PATH),
}
_OTHER_USER_MESSAGE = (
    "A collector with no tokens shows its runs only to the user who started it. "
    "That user can make you a token: agent-replay token create --role read"
)
_NO_OWNER_SECRET_MESSAGE = (
    f"{_OTHER_USER_MESSAGE}\nIf you are that user, unset AGENT_REPLAY_TOKEN, or open the link that "
    "`agent-replay serve` printed."
)


def role_for(method: str, path: str) -> TokenRole | None:
    """Return the role that a route needs, or None if it is public.

    Any route not listed here needs an admin.
    """
    if path.startswith("/v1/"):
        return TokenRole.INGEST
    if method in ("GET", "HEAD"):
        if path == "/healthz" or path in pages.ASSET_PATHS:  # the sign-in page needs the assets
            return None
        if path == "/metrics" or path.startswith(("/api/", "/ui/")) or pages.is_page(path):
            return TokenRole.READ
    return TokenRole.READ if (method, path) in _READ_ONLY else TokenRole.ADMIN


class RouteGuard:
    """Refuses requests that are not allowed.

    It sets `request.state.token` to the caller's `Token`, or to None, and `request.state.is_admin` to an
    `AdminCheck`. No cache may keep a response, unless its route says so.
    """

    def __init__(
        self,
        app: ASGIApp,
        gate: TokenGate,
        signed_in: sessions.Sessions,
        receiver: Receiver,
        host: str | None,
    ) -> None:
        self._app, self._gate, self._signed_in, self._receiver = app, gate, signed_in, receiver
        self._own_names = {"localhost", (host or "localhost").lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, keys = HTTPConnection(scope), await self._gate.keys()
        request.state.token = None
        request.state.is_admin = lambda: self._is_admin(request, keys)

        async def send_uncached(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).setdefault("cache-control", "no-store")
            await send(message)

        try:
            if not keys.required:
                self._check_local(request)
                await self._check_user(request)
            elif role := role_for(scope["method"], scope["path"]):
                await self._check_token(request, keys, role)
        except Refusal as refusal:
            await self._refuse(refusal, scope, receive, send_uncached)
        else:
            await self._app(scope, receive, send_uncached)

    def _is_admin(self, request: HTTPConnection, keys: TokenSnapshot) -> bool:
        """True for an admin's token or, on a collector without tokens, for the user who started it."""
        if keys.required:
            return bool(request.state.token and request.state.token.role == TokenRole.ADMIN)
        if secret := self._gate.owner_secret:
            given = access.bearer_secret(request.headers.get("authorization", ""))
            return access.owner_snapshot(secret).find(tokens.hash_of(given)) is not None
        client, server = request.scope.get("client"), request.scope.get("server")
        return bool(client and server and local_users.is_own_user(client, server))

    async def _check_token(self, request: HTTPConnection, keys: TokenSnapshot, role: TokenRole) -> None:
        """Authenticate by dashboard sign-in or bearer token, and check the role."""
        authorization = request.headers.get("authorization", "")
        # A dashboard sign-in can only read, whatever its token's role.
        may_be_signed_in = role == TokenRole.READ and not access.bearer_secret(authorization)
        if may_be_signed_in and (session := await self._signed_in.find(request)):
            if _is_cross_origin(request):
                raise access.cross_origin_refusal()
            if _is_page(request.scope) or sessions.is_proved(session, request):
                request.state.token = keys.find(session.token_hash)
        request.state.token = request.state.token or keys.bearer(authorization, role)
        access.require_role(request.state.token, role)

    async def _check_user(self, request: HTTPConnection) -> None:
        """Keep the runs of a collector without tokens from other users, as the store's files are.

        They may still send spans and scrape the metrics, which hold no content.
        """
        scope = request.scope
        role = role_for(scope["method"], scope["path"])
        if role is None or role == TokenRole.INGEST or scope["path"] == "/metrics":
            return
        if secret := self._gate.owner_secret:
            try:
                await self._check_token(request, access.owner_snapshot(secret), role)
            except Refusal as refusal:
                if refusal.reason is UNAUTHENTICATED:
                    raise Refusal(UNAUTHENTICATED, _NO_OWNER_SECRET_MESSAGE) from None
                raise
            return
        client, server = scope.get("client"), scope.get("server")
        if not (client and server and await asyncio.to_thread(local_users.is_own_user, client, server)):
            raise Refusal(FORBIDDEN, _OTHER_USER_MESSAGE)

    def _check_local(self, request: HTTPConnection) -> None:
        """Protect a collector without tokens from web pages.

        Any page can send requests to loopback, and with DNS rebinding it could also read the responses.
        """
        if not all(map(self._is_own_host, request.headers.getlist("host"))):
            raise Refusal(
                FORBIDDEN,
                "A collector with no tokens answers only to localhost. Use that name, "
                "or make a token: agent-replay token create --role admin",
            )
        if _is_cross_origin(request):
            raise access.cross_origin_refusal()

    def _is_own_host(self, host: str) -> bool:
        """True if a `Host` header names loopback, or the host that the collector was started with."""
        name, _, port = host.rpartition(":")
        name = (name if port.isdecimal() else host).strip("[]").lower()
        try:
            address = ipaddress.ip_address(name)
        except ValueError:
            return name.removesuffix(".") in self._own_names
        return address.is_loopback

    async def _refuse(self, refusal: Refusal, scope: Scope, receive: Receive, send: Send) -> None:
        """Send a refusal in the form that the caller expects: OTLP, a page, or the API's JSON."""
        exchange, status = otlp_http.OtlpExchange(scope, receive, send), refusal.reason.http_status
        if scope["path"].startswith("/v1/"):
            if signal := _SIGNAL_BY_PATH.get(scope["path"]):
                self._receiver.count_request("http", signal, refusal)
            await exchange.refuse(refusal)
        elif _is_page(scope) and refusal.reason is UNAUTHENTICATED:
            # The page's script then asks the user for a token.
            await exchange.refuse(refusal, pages.page(scope["path"]))
        else:
            await exchange.refuse(
                refusal, JSONResponse(ApiError(_ERROR_CODES[status], str(refusal)).to_json())
            )


def _is_page(scope: Scope) -> bool:
    return scope["method"] in ("GET", "HEAD") and pages.is_page(scope["path"])


def _is_cross_origin(request: HTTPConnection) -> bool:
    """True if a page of another origin sent the request.

    Another port is the same site, but another origin.
    """
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site == "same-origin":  # even if a proxy has changed the Host
        return False
    if origin is not None:
        return origin.lower().partition("://")[2] != request.headers.get("host", "?").lower()
    # Following a link from another site to a page of the dashboard is allowed.
    is_link = request.headers.get("sec-fetch-dest") == "document" and _is_page(request.scope)
    return site not in (None, "none") and not is_link
