"""Sign-ins to the dashboard.

Browsers send a host's cookies to all its ports, so the cookie is only half of a sign-in. The other half
is a proof that the page keeps in its origin's storage, and sends in a header.
"""

import asyncio
import secrets
import time

from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from otel_agent_replay.admin.tokens import hash_of
from otel_agent_replay.config import limits
from otel_agent_replay.errors import AgentReplayError
from otel_agent_replay.store.access.sign_ins import SharedSignIns, SignIn, SignIns
from otel_agent_replay.store.layout import Layout

from ..access import secret_in, unreadable
from ..api_errors import ApiError
from ..api_reader import answering

PATH = "/ui/session"

_PROOF = "agent-replay-proof"


def is_proved(session: SignIn, request: HTTPConnection) -> bool:
    return hash_of(request.headers.get(_PROOF, "")) == session.proof_hash


class Sessions:
    def __init__(self, home: str) -> None:
        layout = Layout(home)
        self._kept = SharedSignIns(layout) if layout.cluster else SignIns()

    def routes(self) -> list[BaseRoute]:
        return [
            Route(PATH, answering(self._sign_in), methods=["POST"]),
            Route(PATH, answering(self._sign_out), methods=["DELETE"]),
        ]

    async def of(self, request: HTTPConnection) -> SignIn | None:
        """Raises `Refusal`."""
        if _name(request) not in request.cookies:
            return None
        try:
            session = await asyncio.to_thread(self._kept.find, _key(request))
        except AgentReplayError:
            raise unreadable() from None
        return session if session and session.ends_ms > time.time() * 1000 else None

    async def _sign_in(self, request: Request) -> Response:
        token = request.state.token
        if token is None:
            raise ApiError("bad_request", "This collector needs no sign-in. Reload the page.")
        if not secret_in(request.headers.get("authorization", "")):  # or a sign-in could renew itself
            raise ApiError("bad_request", "Sign in with a token.")
        cookie, proof = secrets.token_hex(32), secrets.token_hex(32)
        ends_ms = int((time.time() + limits.SIGN_IN_SECONDS) * 1000)
        await asyncio.to_thread(self._kept.add, hash_of(cookie), SignIn(token.hash, hash_of(proof), ends_ms))
        return _answer(request, {"name": token.name, "proof": proof}, cookie)

    async def _sign_out(self, request: Request) -> Response:
        await asyncio.to_thread(self._kept.remove, _key(request))
        return _answer(request, {}, "")


def _answer(request: Request, said: dict[str, str], cookie: str) -> Response:
    response = JSONResponse(said, headers={"cache-control": "no-store"})
    # The second is for a proxy that ends TLS.
    is_secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    seconds = limits.SIGN_IN_SECONDS if cookie else 0
    response.set_cookie(_name(request), cookie, seconds, secure=is_secure, httponly=True, samesite="strict")
    return response


def _key(request: HTTPConnection) -> str:
    return hash_of(request.cookies.get(_name(request), ""))


def _name(request: HTTPConnection) -> str:
    """With the port, so that two collectors of one host do not replace each other's."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"agent_replay_{port}" if port.isdecimal() else "agent_replay"
